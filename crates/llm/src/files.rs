//! Reads the small files of a model's folder.

use std::path::Path;

use jiter::serde::{Error as JsonError, JiterDeserializer};
use serde::de::DeserializeOwned;
use unladen_schema::FileKind;
use unladen_tensor::{Limit, Limits, Source};

use crate::{Error, Result};

/// Fails unless `folder` has the file `config`, as the folder of `what` does.
pub(crate) fn require_folder(folder: &Path, what: &str, config: &str) -> Result<()> {
    let problem = match folder.metadata().map_err(Error::io(folder))?.is_dir() {
        true if folder.join(config).exists() => return Ok(()),
        true => {
            format!("it has no {config}; name the folder of {what} as save_pretrained wrote it")
        }
        false => format!("it is a file; name the folder of {what}, which has its {config}"),
    };
    Err(Error::malformed(folder.display(), problem))
}

/// The text of a file in UTF-8, or in whatever its byte-order mark says.
pub(crate) fn text(path: &Path, limits: &Limits) -> Result<String> {
    let len = path.metadata().map_err(Error::io(path))?.len().try_into().unwrap_or(usize::MAX);
    let allowed = limits.check(Limit::JsonBytes, len, "bytes of text");
    allowed.map_err(|error| unladen_backend_api::Error::from(error).within(path.display()))?;
    let bytes = Source::read(path).open().map_err(|error| Error::io(path)(error.cause))?.bytes;
    let refuse = |problem| Err(Error::malformed(path.display(), problem));
    match FileKind::of(&bytes) {
        FileKind::Json | FileKind::Text | FileKind::Unknown => {}
        kind => return refuse(format!("this is {kind}{}", kind.advice())),
    }
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into_owned()),
        (_, encoding, true) => {
            refuse(format!("it is not valid {}; save it as UTF-8", encoding.name()))
        }
    }
}

/// The text of a file, unless it does not exist.
pub(crate) fn optional_text(path: &Path, limits: &Limits) -> Result<Option<String>> {
    path.try_exists().map_err(Error::io(path))?.then(|| text(path, limits)).transpose()
}

pub(crate) fn optional_json<T: DeserializeOwned>(
    path: &Path,
    limits: &Limits,
) -> Result<Option<T>> {
    optional_text(path, limits)?.map(|text| parse_json(path.display(), text.as_bytes())).transpose()
}

pub(crate) fn json<T: DeserializeOwned>(path: &Path, limits: &Limits) -> Result<T> {
    parse_json(path.display(), text(path, limits)?.as_bytes())
}

/// JSON as Python writes it, which may hold `NaN` and `Infinity`. An error names the field.
pub(crate) fn parse_json<T: DeserializeOwned>(file: impl ToString, json: &[u8]) -> Result<T> {
    let describe = |error: &JsonError| match error {
        JsonError::Syntax(_) => format!("not valid JSON: {}", error.description(json)),
        _ => error.description(json),
    };
    let mut parser = JiterDeserializer::new(json).with_allow_inf_nan();
    let parsed = serde_path_to_error::deserialize(&mut parser).map_err(|error| {
        let problem = describe(error.inner());
        let path = error.path().to_string();
        // Lists within lists can make a path of any length.
        let path = path.split_once("[0][0]").map_or(path.as_str(), |(field, _)| field);
        match path.trim_matches(['.', '?']) {
            "" => problem,
            field => format!("`{field}`: {problem}"),
        }
    });
    let whole =
        parsed.and_then(|value| parser.finish().map(|()| value).map_err(|it| describe(&it)));
    whole.map_err(|problem| Error::malformed(file, problem))
}
