//! Parts a streamed reply into what is said and what is called.

use super::dialect::DIALECTS;
use super::{Call, Tools, parse};

/// Lets text through until a call may have begun, and holds all from there to the end.
pub(crate) struct CallReader {
    tools: Tools,
    held: String,
    has_spoken: bool,
    is_in_call: bool,
}

impl CallReader {
    pub(crate) fn new(tools: Tools) -> Self {
        Self { tools, held: String::new(), has_spoken: false, is_in_call: false }
    }

    /// The text that is now certain to be no part of a call.
    pub(crate) fn push(&mut self, piece: &str) -> String {
        self.held += piece;
        self.is_in_call |= !self.has_spoken && self.held.trim_start().starts_with('{');
        if self.is_in_call {
            return String::new();
        }
        let marker = DIALECTS.iter().filter_map(|dialect| self.held.find(dialect.open)).min();
        self.is_in_call = marker.is_some();
        let begins_marker =
            |&at: &usize| DIALECTS.iter().any(|it| it.open.starts_with(&self.held[at..]));
        let partial = || self.held.char_indices().map(|(at, _)| at).find(begins_marker);
        let end = marker.or_else(partial).unwrap_or(self.held.len());
        // White space before a call belongs to it.
        let certain = self.held[..end].trim_end().len();
        self.has_spoken |= certain > 0;
        self.held.drain(..certain).collect()
    }

    /// The rest of the text, and the calls. What is no valid call of an offered function is text.
    pub(crate) fn finish(self) -> (String, Vec<Call>) {
        let parsed = self.is_in_call.then(|| parse::calls(&self.held, &self.tools)).flatten();
        let Some((mut calls, rest)) = parsed else { return (self.held, Vec::new()) };
        if !self.tools.allows_several {
            calls.truncate(1);
        }
        (rest.to_owned(), calls)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::request::Fields;

    /// The text and the calls of `reply`, when it comes one character at a time.
    fn read(reply: &str) -> (String, Value) {
        let properties = json!({ "city": { "type": "string" }, "days": { "type": "integer" } });
        let weather = json!({ "name": "weather", "parameters": { "properties": properties } });
        let request =
            json!({ "tools": [{ "function": weather }, { "function": { "name": "now" } }] });
        let mut fields = Fields::parse(request.to_string().as_bytes()).unwrap();
        let mut reader = CallReader::new(Tools::read(&mut fields).unwrap().unwrap());
        let text = String::from_iter(reply.chars().map(|it| reader.push(&it.to_string())));
        let (rest, calls) = reader.finish();
        (text + &rest, calls.iter().map(|call| json!([call.name, call.arguments])).collect())
    }

    #[test]
    fn every_familys_calls_are_read() {
        let weather = r#"{"name": "weather", "arguments": {"city": "42", "days": 2}}"#;
        let now = r#"{"name": "now", "arguments": {}}"#;
        let replies = [
            format!("<tool_call>\n{weather}\n</tool_call>\n<tool_call>\n{now}\n</tool_call>"),
            format!("<|tool_call|>[{weather}, {now}]"),
            format!("<|tool_call|>[{weather}, {now}]<|/tool_call|>"),
            format!("[TOOL_CALLS] [{weather}, {now}]"),
            r#"[TOOL_CALLS]weather{"city": "42", "days": 2}[TOOL_CALLS]now[ARGS]{}"#.into(),
            format!(" {}; {now}", weather.replace("arguments", "parameters")),
            "<|tool_call_start|>[weather(city='42', days=2), now()]<|tool_call_end|>".into(),
            "<tool_call>\n<function=weather>\n<parameter=city>\n42\n</parameter>\n<parameter=days>\n2\n\
             </parameter>\n</function>\n</tool_call>\n<tool_call>\n<function=now>\n</function>\n</tool_call>"
                .into(),
        ];
        let calls = json!([["weather", { "city": "42", "days": 2 }], ["now", {}]]);
        for reply in replies {
            assert_eq!(read(&reply), (String::new(), calls.clone()), "{reply}");
        }
    }

    #[test]
    fn text_around_a_call_is_kept() {
        let reply = "Où? <b>\n<|tool_call_start|>[now()]<|tool_call_end|> Checking.";
        assert_eq!(read(reply), ("Où? <b> Checking.".into(), json!([["now", {}]])));
    }

    #[test]
    fn a_marker_inside_an_argument_is_text() {
        let call = r#"<tool_call>{"name": "weather", "arguments": {"city": "</tool_call>"}}"#;
        assert_eq!(read(call).1, json!([["weather", { "city": "</tool_call>" }]]));
    }

    #[test]
    fn what_is_no_call_comes_out_unchanged() {
        let replies = [
            "Plain text, with {braces} and <tool ",
            r#"{"name": "Ada", "age": 36}"#,
            r#"{"name": "now", "age": 36}"#,
            r#"<tool_call>{"name": "unknown", "arguments": {}}</tool_call>"#,
            "See:\n<tool_call>\n{\"name\": \"now\", \"argu",
            "[TOOL_CALLS][]",
        ];
        for reply in replies {
            assert_eq!(read(reply), (reply.to_owned(), json!([])));
        }
    }
}
