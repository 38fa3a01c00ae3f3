//! Reads the small files of a model's folder.

use std::io::ErrorKind;
use std::path::Path;

use serde::de::DeserializeOwned;

use crate::{Error, Result};

/// The text of a file, unless it does not exist.
pub(crate) fn optional_text(path: &Path) -> Result<Option<String>> {
    match std::fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        text => text.map(Some).map_err(Error::io(path)),
    }
}

pub(crate) fn optional_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    optional_text(path)?.map(|text| parse_json(path.display(), text.as_bytes())).transpose()
}

pub(crate) fn json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    parse_json(path.display(), &std::fs::read(path).map_err(Error::io(path))?)
}

pub(crate) fn parse_json<T: DeserializeOwned>(file: impl ToString, bytes: &[u8]) -> Result<T> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    serde_json::from_slice(bytes).map_err(|error| Error::malformed(file, error))
}
