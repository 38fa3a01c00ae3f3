//! The parameters that say how each token is chosen, and when a reply ends.

use std::collections::BTreeMap;
use std::num::NonZero;

use serde_json::{Number, Value};
use unladen_llm::Options;

use super::Fields;
use crate::failure::Outcome;
use crate::limits::{STOP_STRING_BYTES, STOP_STRINGS};

pub(super) fn options(fields: &mut Fields) -> Outcome<Options> {
    let mut options = Options::default();
    options.max_tokens = max_tokens(fields)?;
    options.stop_strings = stop_strings(fields)?;
    options.ignores_end = fields.take("ignore_eos")?.unwrap_or(false);

    let sampling = &mut options.sampling;
    sampling.temperature = fields.take("temperature")?.unwrap_or(1.0);
    sampling.top_p = fields.take("top_p")?.unwrap_or(1.0);
    sampling.top_k = top_k(fields)?;
    sampling.min_p = fields.take("min_p")?.unwrap_or(0.0);
    sampling.seed = seed(fields)?;
    sampling.repetition_penalty = fields.take("repetition_penalty")?;
    sampling.presence_penalty = fields.take("presence_penalty")?.unwrap_or(0.0);
    sampling.frequency_penalty = fields.take("frequency_penalty")?.unwrap_or(0.0);
    sampling.logit_bias = fields.take::<BTreeMap<u32, f32>>("logit_bias")?.unwrap_or_default();
    options.check()?;
    Ok(options)
}

fn max_tokens(fields: &mut Fields) -> Outcome<Option<usize>> {
    let old: Option<NonZero<usize>> = fields.take("max_tokens")?;
    let new: Option<NonZero<usize>> = fields.take("max_completion_tokens")?;
    Ok(old.into_iter().chain(new).min().map(NonZero::get))
}

/// As in vLLM, -1 means all tokens, like 0.
fn top_k(fields: &mut Fields) -> Outcome<usize> {
    match fields.take::<i64>("top_k")? {
        None | Some(-1) => Ok(0),
        Some(count) => count.try_into().map_err(|_| fields.invalid("top_k", "must be -1 or more")),
    }
}

fn seed(fields: &mut Fields) -> Outcome<Option<u64>> {
    let Some(number) = fields.take::<Number>("seed")? else { return Ok(None) };
    let seed = number.as_u64().or(number.as_i64().map(i64::cast_unsigned));
    seed.map(Some).ok_or_else(|| fields.invalid("seed", "must be an integer of 64 bits"))
}

fn stop_strings(fields: &mut Fields) -> Outcome<Vec<String>> {
    let strings: Vec<String> = match fields.peek().get("stop") {
        Some(Value::String(_)) => vec![fields.require("stop")?],
        _ => fields.take("stop")?.unwrap_or_default(),
    };
    if strings.len() > STOP_STRINGS || strings.iter().any(|it| it.len() > STOP_STRING_BYTES) {
        let problem =
            format!("may have at most {STOP_STRINGS} strings of {STOP_STRING_BYTES} bytes");
        return Err(fields.invalid("stop", problem));
    }
    Ok(strings)
}
