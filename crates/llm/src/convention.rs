//! How a language model's program wants to be called, as its signature and metadata tell.

use unladen_runtime::{Model, PortKind};
use unladen_tensor::ScalarType;

use crate::{Error, Result};

pub(crate) const FORWARD: &str = "forward";

/// The most tokens in one call. More would be no faster, and would take more memory.
const MAX_CHUNK: usize = 512;

/// What follows the tokens in a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Positions {
    /// Nothing: the program has no cache, and takes the whole text each time.
    None,
    /// The position of the first token.
    Start,
    /// The position of every token.
    Each,
}

#[derive(Clone, Debug)]
pub(crate) struct Convention {
    pub(crate) positions: Positions,
    /// The most tokens to give in one call.
    pub(crate) chunk: usize,
    pub(crate) context: usize,
    pub(crate) stop_tokens: Vec<u32>,
}

impl Convention {
    pub(crate) fn of(model: &Model) -> Result<Self> {
        let refuse = |problem: String| Error::NotALanguageModel(problem);
        let signature = model.signature(FORWARD).map_err(|error| refuse(error.to_string()))?;
        // The shape of each integer input, and whether that is only a bound.
        let integers = signature.inputs().iter().map(|port| match &port.kind {
            PortKind::Tensor(layout) | PortKind::Bounded(layout) => {
                let varies = matches!(port.kind, PortKind::Bounded(_));
                (layout.dtype() == ScalarType::I64).then(|| (&layout.shape()[..], varies))
            }
            _ => None,
        });
        let (positions, bound) = match integers.collect::<Vec<_>>()[..] {
            [Some((&[1, bound @ (1..)], true))] => (Positions::None, bound),
            [Some((&[1, bound @ (1..)], varies)), Some((&[count], _))] if varies || bound == 1 => {
                match count {
                    2.. => (Positions::Each, bound.min(count)),
                    _ => (Positions::Start, bound),
                }
            }
            _ => {
                return Err(refuse(format!("`forward` is {signature}, not tokens and a position")));
            }
        };
        let mut limits = metadata(model, "get_max_context_len")?;
        limits.extend(metadata(model, "get_max_seq_len")?);
        let context = limits.first().map_or(bound, |&limit| limit as usize);
        let (chunk, context) = match positions {
            Positions::None => (bound, bound),
            _ => (bound.min(MAX_CHUNK), context),
        };
        let mut stop_tokens = metadata(model, "get_eos_ids")?;
        stop_tokens.extend(metadata(model, "get_eos_id")?);
        Ok(Self { positions, chunk, context, stop_tokens })
    }
}

/// The counts or ids that a constant method gives, or none if the program lacks it.
fn metadata(model: &Model, method: &str) -> Result<Vec<u32>> {
    if !model.method_names().any(|name| name == method) {
        return Ok(Vec::new());
    }
    let outputs = model.method(method)?.run(&[] as &[unladen_tensor::Tensor])?;
    let numbers = outputs.iter().flat_map(|output| output.as_slice::<i64>().unwrap_or_default());
    Ok(numbers.filter_map(|&number| number.try_into().ok()).collect())
}
