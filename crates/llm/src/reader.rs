//! A method that reads tokens and gives logits: how it wants to be called.

use std::ops::RangeInclusive;

use half::{bf16, f16};
use unladen_backend_api::CancelToken;
use unladen_runtime::{CallOptions, Model, Outputs, Port, PortKind, Session};
use unladen_tensor::{Layout, ScalarType, Tensor, TensorView};

use crate::{Error, Result};

/// Turns tokens into what a decoder takes that also reads images or sound.
pub(crate) const TOKEN_EMBEDDING: &str = "token_embedding";

/// What goes with the tokens in a call.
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
pub(crate) struct Reader {
    pub(crate) method: String,
    pub(crate) positions: Positions,
    /// Which input takes the positions.
    pub(crate) positions_input: usize,
    /// How many tokens one call may have.
    pub(crate) lengths: RangeInclusive<usize>,
    /// The most tokens that the method's own input has room for.
    pub(crate) capacity: usize,
    /// How many logits there are for each token.
    pub(crate) vocabulary: usize,
    /// Whether the tokens go through [`TOKEN_EMBEDDING`] first.
    pub(crate) takes_embeddings: bool,
}

impl Reader {
    /// # Errors
    /// [`Error::NotALanguageModel`] if the method has another signature.
    pub(crate) fn of(model: &Model, method: &str) -> Result<Self> {
        let signature = model.signature(method)?;
        let refuse = |problem: &str| {
            let method = method.escape_debug();
            Error::NotALanguageModel(format!("`{method}` is {signature}, {problem}"))
        };
        let unusable = || refuse("not tokens and a position");
        let (text, position, positions_input) = match signature.inputs() {
            [text] => (text, None, 1),
            [position, text] if position_counts(position).is_some() => (text, Some(position), 0),
            [text, position] => (text, Some(position), 1),
            _ => return Err(unusable()),
        };

        let takes_embeddings = embedding_counts(text).is_some();
        let mut lengths = token_counts(text).or(embedding_counts(text)).ok_or_else(unusable)?;
        let capacity = *lengths.end();
        if takes_embeddings {
            let missing = || refuse(&format!("and no `{TOKEN_EMBEDDING}` turns tokens into that"));
            lengths = overlap(lengths, embedded_counts(model).ok_or_else(missing)?);
        }
        let positions = match position.map(position_counts) {
            None if lengths.start() < lengths.end() => Positions::None,
            None | Some(None) => return Err(unusable()),
            Some(Some(counts)) if *counts.end() == 1 => Positions::Start,
            Some(Some(counts)) => {
                lengths = overlap(lengths, counts);
                Positions::Each
            }
        };
        if lengths.is_empty() {
            return Err(unusable());
        }
        let vocabulary = signature.outputs().first().and_then(vocabulary);
        let vocabulary = vocabulary.ok_or_else(|| refuse("which gives no logits"))?;
        let method = method.to_owned();
        Ok(Self {
            method,
            positions,
            positions_input,
            lengths,
            capacity,
            vocabulary,
            takes_embeddings,
        })
    }

    /// Whether it can write a reply, which grows by one token at a time.
    pub(crate) fn takes_any_length(&self) -> bool {
        self.positions == Positions::None || self.lengths.contains(&1)
    }

    /// The inputs with which the method reads `tokens` from the position `start` on.
    pub(crate) fn inputs(
        &self,
        session: &mut Session,
        tokens: &[u32],
        start: usize,
        cancel: Option<&CancelToken>,
    ) -> Result<Vec<Tensor>> {
        let ids: Vec<i64> = tokens.iter().copied().map(i64::from).collect();
        let mut text = Tensor::new(ids, [1, tokens.len()])?;
        if self.takes_embeddings {
            let outputs = session.run_with(TOKEN_EMBEDDING, [&text], call_options(cancel))?;
            text = first_output(&outputs)?.to_tensor()?;
        }

        let count = match self.positions {
            Positions::None => 0,
            Positions::Start => 1,
            Positions::Each => tokens.len(),
        };
        let positions: Vec<i64> = (start as i64..).take(count).collect();
        let mut inputs = vec![text];
        if count > 0 {
            inputs.insert(self.positions_input, Tensor::new(positions, [count])?);
        }
        Ok(inputs)
    }
}

pub(crate) fn call_options<'a>(cancel: Option<&'a CancelToken>) -> CallOptions<'a, 'a, 'static> {
    match cancel {
        Some(token) => CallOptions::new().cancel_token(token),
        None => CallOptions::new(),
    }
}

fn first_output<'s>(outputs: &Outputs<'s>) -> Result<TensorView<'s>> {
    let first = outputs.get(0).filter(|output| output.numel() > 0);
    first.ok_or_else(|| Error::NotALanguageModel("its result is empty".into()))
}

/// Fills `row` with the logits of the last token. Some programs give them for every position.
pub(crate) fn copy_logits(outputs: &Outputs<'_>, row: &mut Vec<f32>) -> Result<()> {
    let rows = first_output(outputs)?;
    let last = rows.numel() - rows.shape().last().unwrap_or(&1)..;
    row.clear();
    match rows.dtype() {
        ScalarType::F16 => row.extend(rows.as_slice::<f16>()?[last].iter().map(|x| x.to_f32())),
        ScalarType::BF16 => row.extend(rows.as_slice::<bf16>()?[last].iter().map(|x| x.to_f32())),
        _ => row.extend(&rows.as_slice::<f32>()?[last]),
    }
    Ok(())
}

/// How many tokens the program's [`TOKEN_EMBEDDING`] takes, if it has one.
fn embedded_counts(model: &Model) -> Option<RangeInclusive<usize>> {
    let signature = model.signature(TOKEN_EMBEDDING).ok()?;
    let [tokens] = signature.inputs() else { return None };
    token_counts(tokens)
}

/// The `n` of `i64[1, n]`.
fn token_counts(port: &Port) -> Option<RangeInclusive<usize>> {
    let layout = layout(port)?;
    let fits = layout.dtype() == ScalarType::I64 && layout.rank() == 2;
    (fits && sizes(port, 0)?.contains(&1)).then(|| sizes(port, 1))?
}

/// The `n` of floats of the shape `[1, n, width]`.
fn embedding_counts(port: &Port) -> Option<RangeInclusive<usize>> {
    let layout = layout(port)?;
    let fits = holds_floats(layout) && layout.rank() == 3;
    (fits && sizes(port, 0)?.contains(&1)).then(|| sizes(port, 1))?
}

/// The `n` of `i64[n]`.
fn position_counts(port: &Port) -> Option<RangeInclusive<usize>> {
    let layout = layout(port)?;
    (layout.dtype() == ScalarType::I64 && layout.rank() == 1).then(|| sizes(port, 0))?
}

fn vocabulary(port: &Port) -> Option<usize> {
    let layout = layout(port).filter(|layout| holds_floats(layout))?;
    layout.shape().last().copied().filter(|&size| size > 0)
}

/// The sizes above zero that one dimension of an input may have.
fn sizes(port: &Port, dim: usize) -> Option<RangeInclusive<usize>> {
    let bound = *layout(port)?.shape().get(dim)?;
    let allowed = match (&port.kind, port.ranges.get(dim)) {
        (PortKind::Tensor(_), _) => bound..=bound,
        (_, Some(range)) => (*range.start()).try_into().ok()?..=(*range.end()).try_into().ok()?,
        (_, None) => 1..=bound,
    };
    Some(overlap(allowed, 1..=bound)).filter(|sizes| !sizes.is_empty())
}

fn layout(port: &Port) -> Option<&Layout> {
    match &port.kind {
        PortKind::Tensor(layout) | PortKind::Bounded(layout) => Some(layout),
        _ => None,
    }
}

fn holds_floats(layout: &Layout) -> bool {
    matches!(layout.dtype(), ScalarType::F32 | ScalarType::F16 | ScalarType::BF16)
}

fn overlap(a: RangeInclusive<usize>, b: RangeInclusive<usize>) -> RangeInclusive<usize> {
    *a.start().max(b.start())..=*a.end().min(b.end())
}
