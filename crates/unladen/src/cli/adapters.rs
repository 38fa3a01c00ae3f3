//! Adapters that the command line names, each with its weight in a mix.

use std::convert::Infallible;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use clap::builder::TypedValueParser;
use clap_lex::OsStrExt;
use unladen::llm::{Adapter, Limits, Result};

use crate::cli::{limits, paths};

/// `PEFT_DIR[:WEIGHT]`
#[derive(Clone)]
pub(crate) struct Weighted {
    pub(crate) path: PathBuf,
    pub(crate) weight: Option<f32>,
}

pub(crate) fn parser() -> impl TypedValueParser<Value = Weighted> {
    paths::parser(|text| Ok::<_, Infallible>(parse(text)))
}

/// A folder's own name may end like a weight, as `runs/12:30` does.
fn parse(text: &OsStr) -> Weighted {
    let mut parts: Vec<&OsStr> = text.split(":").collect();
    let weight = parts.pop().and_then(|last| last.to_str()?.parse().ok());
    if weight.is_none() || parts.is_empty() || Path::new(text).exists() {
        return Weighted { path: text.into(), weight: None };
    }
    Weighted { path: parts.join(OsStr::new(":")).into(), weight }
}

/// The mix of all that are `given`, if any are. `open` opens one of them.
pub(crate) fn mix<'a>(
    given: &'a [Weighted],
    open: fn(&'a PathBuf, Limits) -> Result<Adapter>,
) -> Result<Option<Adapter>> {
    if given.is_empty() {
        return Ok(None);
    }
    let adapters = given.iter().map(|it| open(&it.path, limits::chosen()));
    let adapters = adapters.collect::<Result<Vec<_>>>()?;
    let weights = given.iter().map(|it| it.weight.unwrap_or(1.0));
    Adapter::mix(adapters.iter().zip(weights)).map(Some)
}
