//! Text for a terminal.

/// Escapes control characters, so that a name from a file cannot drive the terminal.
pub(crate) fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            control if control.is_control() && control != '\n' => {
                shown.extend(control.escape_default());
            }
            other => shown.push(other),
        }
    }
    shown
}

/// Such as `1 key` or `2 keys`.
pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A key on one line, after the parameters that are behind it.
pub(crate) fn key_with_names(key: &str, names: &[String]) -> String {
    let key = key.escape_debug();
    match names {
        [] => key.to_string(),
        _ => format!("{} ({key})", names.join(", ").escape_debug()),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn escapes_are_shown_and_other_scripts_kept() {
        assert_eq!(super::printable("重み\x1b[2J\nb"), "重み\\u{1b}[2J\nb");
    }
}
