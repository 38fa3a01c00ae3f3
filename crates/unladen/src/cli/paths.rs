//! Arguments that hold a path beside something else. Only the path need not be UTF-8.

use std::ffi::{OsStr, OsString};

use clap::builder::{OsStringValueParser, TypedValueParser};
use clap_lex::OsStrExt;
use unladen::export::Route;

/// A parser that, unlike clap's for a function, takes any bytes.
pub(crate) fn parser<T, E>(parse: fn(&OsStr) -> Result<T, E>) -> impl TypedValueParser<Value = T>
where
    T: Clone + Send + Sync + 'static,
    E: Into<Box<dyn std::error::Error + Send + Sync>> + 'static,
{
    OsStringValueParser::new().try_map(move |text: OsString| parse(&text))
}

/// Splits `NAME=PATH`.
pub(crate) fn split_name(text: &OsStr) -> Option<(&str, &OsStr)> {
    let (name, path) = text.split_once("=")?;
    Some((name.to_str()?, path))
}

/// Parses `[GLOB=]FILE`.
pub(crate) fn route(text: &OsStr) -> Result<Route, unladen::data::write::WriteError> {
    let is_glob = |(glob, _): &(&str, _)| !glob.contains(std::path::is_separator);
    match (text.to_str(), split_name(text).filter(is_glob)) {
        (Some(text), _) => text.parse(),
        (None, Some((glob, file))) => Route::matching(glob, file),
        (None, None) => Ok(Route::rest(text)),
    }
}
