//! Takes out the spaces that a tokenizer of whole words leaves before punctuation.

/// In the order in which they lose their spaces.
const SPACED: [&str; 10] = [" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're"];
/// No pattern reaches further than this past a space.
const REACH: usize = 3;

pub(super) fn tidy(text: &str) -> String {
    let mut text = text.to_owned();
    for spaced in SPACED {
        text = text.replace(spaced, spaced.trim());
    }
    text
}

/// The length of the longest start of `text` that is tidied alike whatever follows.
pub(super) fn settled_len(text: &str) -> usize {
    let is_settled = |&end: &usize| !text[..end].chars().rev().take(REACH).any(|it| it == ' ');
    (0..=text.len()).rev().filter(|&end| text.is_char_boundary(end)).find(is_settled).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_are_tidied_as_the_whole_is() {
        let whole = "où , they do n ' t ! we 've seen  ' re it ' s over .";
        let mut held = String::new();
        let mut tidied = String::new();
        for character in whole.chars() {
            held.push(character);
            tidied += &tidy(held.drain(..settled_len(&held)).as_str());
        }
        assert_eq!(tidied + &tidy(&held), tidy(whole));
    }
}
