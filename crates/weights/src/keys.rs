//! Keys as messages show them.

/// A few of `keys`, for a message.
pub(crate) fn sample(keys: &[impl AsRef<str>]) -> String {
    const SHOWN: usize = 3;
    let shown = Vec::from_iter(keys.iter().take(SHOWN).map(|key| quoted(key.as_ref()))).join(", ");
    match keys.len().saturating_sub(SHOWN) {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// A name from a file, for a message. It stays on one line, whatever it holds.
pub(crate) fn quoted(name: &str) -> String {
    format!("`{}`", name.escape_debug())
}
