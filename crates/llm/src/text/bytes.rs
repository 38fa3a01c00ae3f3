//! The bytes of a token that holds only part of a character.

/// The bytes that a vocabulary spells as `<0xC3>`, or in the alphabet of byte-level BPE.
pub(super) fn spelled_by(spelling: &str) -> Option<Vec<u8>> {
    match spelling.strip_prefix("<0x").and_then(|rest| rest.strip_suffix('>')) {
        Some(digits) => hex::decode(digits).ok(),
        None => spelling.chars().map(byte_of).collect(),
    }
}

/// A visible character of Latin-1 stands for itself. The other bytes follow U+00FF, in order.
fn byte_of(letter: char) -> Option<u8> {
    let is_visible = |byte: &u8| matches!(byte, 0x21..=0x7E | 0xA1..=0xAC | 0xAE..=0xFF);
    match u8::try_from(letter) {
        Ok(byte) => Some(byte).filter(is_visible),
        Err(_) => (0..=u8::MAX).filter(|byte| !is_visible(byte)).nth(letter as usize - 0x100),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_spellings_give_their_bytes() {
        assert_eq!(spelled_by("<0xC3>"), Some(vec![0xC3]));
        assert_eq!(spelled_by("ĠðŁ"), Some(vec![b' ', 0xF0, 0x9F]));
        assert_eq!(spelled_by("\u{FFFD}"), None);
    }
}
