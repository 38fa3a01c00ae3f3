//! Text for a terminal.

use std::io::{self, Write};

/// Whether a terminal would act on `character`, or reorder the text around it.
fn is_active(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Escapes control characters, so that a name from a file cannot drive the terminal.
pub(crate) fn one_line(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if is_active(character) {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// Like [`one_line`], for a message that may have several. All but the first are indented, so that
/// a name with a line break in it cannot pass for another message.
pub(crate) fn printable(text: &str) -> String {
    let mut lines = text.split('\n').map(one_line);
    let mut shown = lines.next().unwrap_or_default();
    for line in lines {
        shown += if line.is_empty() || line.starts_with("  ") { "\n" } else { "\n  " };
        shown += &line;
    }
    shown
}

/// Escapes the control characters in all that is written, but for line feeds and tabs. It spells
/// them as JSON does, so JSON keeps its meaning.
pub(crate) struct Inert<W>(pub(crate) W);

impl<W: Write> Write for Inert<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let needs_escape = |character| is_active(character) && !matches!(character, '\n' | '\t');
        let text = String::from_utf8_lossy(bytes);
        let mut start = 0;
        for (at, character) in text.char_indices().filter(|&(_, it)| needs_escape(it)) {
            write!(self.0, "{}\\u{:04x}", &text[start..at], u32::from(character))?;
            start = at + character.len_utf8();
        }
        self.0.write_all(text[start..].as_bytes())?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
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
    use super::*;

    #[test]
    fn escapes_are_shown_and_other_scripts_kept() {
        assert_eq!(one_line("重み\x1b[2J\r\n\u{202e}"), r"重み\u{1b}[2J\r\n\u{202e}");
        assert_eq!(printable("a:\n  b\nerror: c\r"), "a:\n  b\n  error: c\\r");
    }

    #[test]
    fn escaped_json_means_the_same() {
        let value = serde_json::json!({ "重\u{9b}2J": ["\\\u{7f}\x1b\n"] });
        let mut out = Inert(Vec::new());
        write!(out, "{value:#}").unwrap();
        let text = String::from_utf8(out.0).unwrap();
        assert!(!text.contains(['\u{9b}', '\u{7f}', '\x1b']), "{text}");
        assert_eq!(serde_json::from_str::<serde_json::Value>(&text).unwrap(), value);
    }
}
