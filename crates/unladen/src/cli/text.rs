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

#[cfg(test)]
mod tests {
    #[test]
    fn escapes_are_shown_and_other_scripts_kept() {
        assert_eq!(super::printable("重み\x1b[2J\nb"), "重み\\u{1b}[2J\nb");
    }
}
