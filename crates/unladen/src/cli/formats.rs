//! The flags of `unladen export` that choose how weights are stored.

use anyhow::Result;
use unladen::export::{Formats, WeightFormat};

/// `[GLOB=]FORMAT`
#[derive(Clone)]
pub(crate) struct Quantize {
    glob: Option<String>,
    /// Absent for `none`.
    format: Option<WeightFormat>,
}

pub(crate) fn parse(text: &str) -> Result<Quantize, &'static str> {
    let (glob, name) = match text.rsplit_once('=') {
        Some(("", _)) => return Err("the glob before `=` is empty"),
        Some((glob, name)) => (Some(glob.to_owned()), name),
        None => (None, text),
    };
    let format = match name {
        "8da4w" => Some(WeightFormat::Int4),
        "8da8w" => Some(WeightFormat::Int8),
        "none" => None,
        _ => return Err("the formats are 8da4w, 8da8w and none"),
    };
    Ok(Quantize { glob, format })
}

/// What `quantize` asks for, with `unquantized` for the layers that it leaves, unless all weights
/// stay as they are.
pub(crate) fn chosen(
    quantize: &[Quantize],
    unquantized: Option<WeightFormat>,
) -> Result<Option<Formats>> {
    if quantize.is_empty() && unquantized.is_none() {
        return Ok(None);
    }
    let mut plain = quantize.iter().filter(|it| it.glob.is_none());
    let usual = plain.next().and_then(|it| it.format);
    if plain.next().is_some() {
        crate::cli::wrong_usage("only one --quantize can be without a GLOB=");
    }
    let quantizes_all = usual.is_some() && quantize.iter().all(|it| it.format.is_some());
    if quantizes_all && unquantized.is_some() {
        crate::cli::wrong_usage(
            "--quantize leaves no weights for --dtype; give one, or add --quantize GLOB=none",
        );
    }
    let mut formats = usual.or(unquantized).map_or_else(Formats::default, Formats::from);
    for Quantize { glob, format } in quantize {
        if let Some(glob) = glob {
            formats = formats.layers(glob, format.or(unquantized))?;
        }
    }
    Ok(Some(formats))
}
