//! Calls that are written as in Python: `[f(x=1, y='a'), g()]`.

use serde_json::{Map, Value};

use super::{Call, is_part_of_name};

const MAX_DEPTH: usize = 64;

/// The list of calls with which `text` begins, and the text that follows it.
pub(super) fn calls(text: &str) -> Option<(Vec<Call>, &str)> {
    let mut cursor = Cursor(text);
    cursor.eat('[')?;
    let calls = cursor.items(']', Cursor::call)?;
    Some((calls, cursor.0))
}

/// The value of `text`, if all of it is one literal.
pub(super) fn literal(text: &str) -> Option<Value> {
    let mut cursor = Cursor(text);
    cursor.value(0).filter(|_| cursor.0.trim().is_empty())
}

/// The text that is still to be read.
struct Cursor<'a>(&'a str);

impl<'a> Cursor<'a> {
    fn eat(&mut self, sign: char) -> Option<()> {
        self.0 = self.0.trim_start().strip_prefix(sign)?;
        Some(())
    }

    fn word(&mut self) -> &'a str {
        let text = self.0.trim_start();
        let end = text.find(|it| !is_part_of_name(it) && it != '+').unwrap_or(text.len());
        self.0 = &text[end..];
        &text[..end]
    }

    /// Items with commas between them, up to `close`.
    fn items<T>(&mut self, close: char, item: impl Fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let mut items = Vec::new();
        while self.eat(close).is_none() {
            items.push(item(self)?);
            if self.eat(',').is_none() {
                self.eat(close)?;
                break;
            }
        }
        Some(items)
    }

    fn call(&mut self) -> Option<Call> {
        let name = self.word().to_owned();
        self.eat('(')?;
        let arguments = self.items(')', |cursor| {
            let key = cursor.word().to_owned();
            cursor.eat('=')?;
            Some((key, cursor.value(0)?))
        })?;
        Some(Call { name, arguments: Map::from_iter(arguments) })
    }

    fn value(&mut self, depth: usize) -> Option<Value> {
        if depth > MAX_DEPTH {
            return None;
        }
        for (open, close) in [('[', ']'), ('(', ')')] {
            if self.eat(open).is_some() {
                return self.items(close, |cursor| cursor.value(depth + 1)).map(Value::Array);
            }
        }
        if self.eat('{').is_some() {
            let entries = self.items('}', |cursor| {
                let key = cursor.string()?;
                cursor.eat(':')?;
                Some((key, cursor.value(depth + 1)?))
            });
            return entries.map(Value::from_iter);
        }
        match self.word() {
            "" => self.string().map(Value::String),
            "True" => Some(true.into()),
            "False" => Some(false.into()),
            "None" => Some(Value::Null),
            other => serde_json::from_str(other).ok(),
        }
    }

    fn string(&mut self) -> Option<String> {
        let mut letters = self.0.trim_start().chars();
        let quote = letters.next().filter(|it| matches!(it, '"' | '\''))?;
        let mut text = String::new();
        loop {
            match letters.next()? {
                letter if letter == quote => break,
                '\\' => unescape(&mut letters, &mut text)?,
                letter => text.push(letter),
            }
        }
        self.0 = letters.as_str();
        Some(text)
    }
}

/// Reads what follows a backslash.
fn unescape(letters: &mut std::str::Chars<'_>, text: &mut String) -> Option<()> {
    let letter = letters.next()?;
    let mut coded = |digits: usize| {
        char::from_u32(u32::from_str_radix(&String::from_iter(letters.take(digits)), 16).ok()?)
    };
    match letter {
        'n' => text.push('\n'),
        'r' => text.push('\r'),
        't' => text.push('\t'),
        'x' => text.push(coded(2)?),
        'u' => text.push(coded(4)?),
        'U' => text.push(coded(8)?),
        '\\' | '"' | '\'' => text.push(letter),
        _ => text.extend(['\\', letter]),
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn literals_become_json() {
        let text = r#"{'a': [1, -2.5e+3, None, (True,)], "b": 'it\'s \u00e9\n\d', 'c': {}}"#;
        let value = json!({ "a": [1, -2500.0, null, [true]], "b": "it's é\n\\d", "c": {} });
        assert_eq!(literal(text), Some(value));
    }

    #[test]
    fn anything_else_is_refused() {
        for text in ["", "x", "1 2", "'open", "[1,", "{1: 2}", "f(1)", &"[".repeat(100_000)] {
            assert_eq!(literal(text), None);
        }
    }
}
