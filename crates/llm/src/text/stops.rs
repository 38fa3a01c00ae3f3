//! Cuts streamed text at the first stop string.

/// Holds text back while it could be the beginning of a stop string.
pub(crate) struct StopStrings {
    stops: Vec<String>,
    held: String,
}

impl StopStrings {
    pub(crate) fn new(mut stops: Vec<String>) -> Self {
        stops.retain(|stop| !stop.is_empty());
        Self { stops, held: String::new() }
    }

    /// The text that is now certain to be part of the reply, and whether a stop string follows it.
    pub(crate) fn push(&mut self, piece: &str) -> (String, bool) {
        self.held.push_str(piece);
        if let Some(end) = self.stops.iter().filter_map(|stop| self.held.find(stop)).min() {
            self.held.truncate(end);
            return (self.flush(), true);
        }
        let begins_stop =
            |&at: &usize| self.stops.iter().any(|stop| stop.starts_with(&self.held[at..]));
        let certain = self.held.char_indices().map(|(at, _)| at).find(begins_stop);
        (self.held.drain(..certain.unwrap_or(self.held.len())).collect(), false)
    }

    /// What is still held when the text ends.
    pub(crate) fn flush(&mut self) -> String {
        std::mem::take(&mut self.held)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stop_string_is_found_across_pieces_and_never_shown() {
        let stops = vec!["é!!".to_owned(), "END".to_owned()];
        let mut filter = StopStrings::new(stops);
        assert_eq!(filter.push("café"), ("caf".into(), false));
        assert_eq!(filter.push("!"), (String::new(), false));
        assert_eq!(filter.push(" E"), ("é! ".into(), false));
        assert_eq!(filter.push("ND é!!"), (String::new(), true));
    }
}
