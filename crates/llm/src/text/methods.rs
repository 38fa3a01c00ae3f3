//! The methods of Python's strings and lists that templates call, where minijinja's `pycompat` lacks
//! them or counts bytes for characters.

use minijinja::value::{ValueKind, from_args};
use minijinja::{Error, State, Value};
use minijinja_contrib::pycompat;

use super::python::invalid;

pub(super) fn call(
    state: &State<'_, '_>,
    value: &Value,
    method: &str,
    args: &[Value],
) -> Result<Value, Error> {
    let own = match value.as_str() {
        Some(text) => of_string(text, method, args)?,
        None if value.kind() == ValueKind::Seq && method == "index" => {
            let (wanted,): (&Value,) = from_args(args)?;
            let position = value.try_iter()?.position(|item| item == *wanted);
            Some(position.ok_or_else(|| invalid(format!("{wanted} is not in the list")))?.into())
        }
        None => None,
    };
    own.map_or_else(|| pycompat::unknown_method_callback(state, value, method, args), Ok)
}

fn of_string(text: &str, method: &str, args: &[Value]) -> Result<Option<Value>, Error> {
    let part = || from_args::<(&str,)>(args).map(|(part,)| part);
    let from_end = method.starts_with('r');
    Ok(Some(match method {
        "removeprefix" => text.strip_prefix(part()?).unwrap_or(text).into(),
        "removesuffix" => text.strip_suffix(part()?).unwrap_or(text).into(),
        "count" => text.matches(part()?).count().into(),
        "find" | "rfind" => find(text, from_end, args)?.map_or(Value::from(-1), Value::from),
        "index" | "rindex" => {
            find(text, from_end, args)?.ok_or_else(|| invalid("substring not found"))?.into()
        }
        "partition" | "rpartition" => {
            let separator = nonempty(part()?)?;
            let halves =
                if from_end { text.rsplit_once(separator) } else { text.split_once(separator) };
            Value::from_iter(match halves {
                Some((before, after)) => [before, separator, after],
                None if from_end => ["", "", text],
                None => [text, "", ""],
            })
        }
        "rsplit" => rsplit(text, args)?,
        _ => return Ok(None),
    }))
}

/// Where a part is, in characters, between optional bounds that count as those of a slice do.
fn find(text: &str, from_end: bool, args: &[Value]) -> Result<Option<usize>, Error> {
    let (part, start, end): (&str, Option<isize>, Option<isize>) = from_args(args)?;
    let len = text.chars().count();
    let bound = |at: isize| usize::try_from(at).unwrap_or_else(|_| len.saturating_add_signed(at));
    let (start, end) = (start.map_or(0, bound), end.map_or(len, bound).min(len));
    let window: String = text.chars().take(end).skip(start).collect();
    let found = if from_end { window.rfind(part) } else { window.find(part) };
    Ok(found.filter(|_| start <= end).map(|at| start + window[..at].chars().count()))
}

fn rsplit(text: &str, args: &[Value]) -> Result<Value, Error> {
    let (separator, most): (Option<&str>, Option<i64>) = from_args(args)?;
    let most = most.and_then(|most| usize::try_from(most).ok()).unwrap_or(usize::MAX);
    let mut parts = Vec::new();
    if let Some(separator) = separator {
        parts.extend(text.rsplitn(most.saturating_add(1), nonempty(separator)?));
    } else {
        let mut rest = text.trim_end();
        while !rest.is_empty() {
            let halves = rest.rsplit_once(char::is_whitespace).filter(|_| parts.len() < most);
            let (before, word) = halves.unwrap_or(("", rest));
            parts.push(word);
            rest = before.trim_end();
        }
    }
    Ok(parts.into_iter().rev().collect())
}

fn nonempty(separator: &str) -> Result<&str, Error> {
    if separator.is_empty() { Err(invalid("empty separator")) } else { Ok(separator) }
}

#[cfg(test)]
mod tests {
    use minijinja::Environment;

    fn evaluate(expression: &str) -> Result<String, minijinja::Error> {
        let mut environment = Environment::new();
        environment.set_unknown_method_callback(super::call);
        environment.render_str(&format!("{{{{ ({expression}) | tojson }}}}"), ())
    }

    #[test]
    fn results_are_pythons() {
        for (expression, expected) in [
            ("'a,b,c'.rsplit(',', 1)", r#"["a,b","c"]"#),
            ("'a,,b'.rsplit(',')", r#"["a","","b"]"#),
            ("' a  b c '.rsplit(none, 1)", r#"[" a  b","c"]"#),
            ("' a  b '.rsplit()", r#"["a","b"]"#),
            ("'où où'.index(' ')", "2"),
            ("'où où'.find('o', 1)", "3"),
            ("'où où'.rfind('ù')", "4"),
            ("'où où'.rindex('ù', 0, -1)", "1"),
            ("'où'.find('x')", "-1"),
            ("'où'.find('', 3)", "-1"),
            ("'où'.count('')", "3"),
            ("'aab'.removeprefix('a').removesuffix('x')", r#""ab""#),
            ("'a=b=c'.partition('=')", r#"["a","=","b=c"]"#),
            ("'abc'.rpartition('=')", r#"["","","abc"]"#),
            ("['x', 'y'].index('y')", "1"),
            ("' a '.strip()", r#""a""#),
        ] {
            assert_eq!(evaluate(expression).unwrap(), expected, "{expression}");
        }
    }

    #[test]
    fn what_python_raises_is_an_error() {
        for expression in ["'a'.index('b')", "[1].index(2)", "'a'.rsplit('')", "'a'.novel()"] {
            assert!(evaluate(expression).is_err(), "{expression}");
        }
    }
}
