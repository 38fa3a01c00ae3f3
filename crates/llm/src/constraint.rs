//! Replies that are made to follow a JSON schema or a regular expression.

use std::sync::Arc;

use llguidance::api::TopLevelGrammar;
use llguidance::toktrie::{ApproximateTokEnv, TokEnv, TokRxInfo, TokTrie};
use llguidance::{Matcher, ParserFactory};
use serde_json::{Map, Value, json};

use crate::{Error, Json, Result, Tokenizer};

/// The white space between two parts of JSON. With no bound, a model could write it for ever.
const JSON_SPACE: &str = r"[\x20\x0A\x0D\x09]{1,24}";
/// Each takes a kilobyte or two, and every reply has its own.
const MAX_LEXER_STATES: usize = 50_000;

/// llguidance holds numbers as `f64`, which has every integer up to this.
const LARGEST_INTEGER: i64 = (1 << 53) - 1;

/// The form that a reply must have. A reply that a limit cuts short is only the start of that form.
///
/// ```
/// use unladen_llm::{Constraint, Options};
///
/// let mut options = Options::default();
/// options.constraint = Some(Constraint::regex("yes|no"));
/// let schema = r#"{"type": "array", "items": {"type": "integer"}}"#.parse()?;
/// options.constraint = Some(Constraint::json_schema(&schema)?);
/// # Ok::<(), unladen_llm::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Constraint {
    /// What an error calls it.
    kind: &'static str,
    grammar: Arc<TopLevelGrammar>,
}

impl Constraint {
    /// JSON that is valid under `schema`, with properties in the schema's order. A keyword that
    /// cannot be enforced is refused when a reply begins.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if `schema` is no object.
    pub fn json_schema(schema: &Json) -> Result<Self> {
        let grammar = TopLevelGrammar::from_json_schema(enforceable(schema)?);
        Ok(Self { kind: "JSON schema", grammar: Arc::new(grammar) })
    }

    /// Text of which `pattern` matches the whole. The syntax is that of the `regex` crate.
    pub fn regex(pattern: &str) -> Self {
        let grammar = TopLevelGrammar::from_regex(pattern);
        Self { kind: "regular expression", grammar: Arc::new(grammar) }
    }

    /// A grammar in llguidance's dialect of Lark.
    #[doc(hidden)]
    pub fn lark(grammar: String) -> Self {
        Self { kind: "schema", grammar: Arc::new(TopLevelGrammar::from_lark(grammar)) }
    }

    /// What stands in a [`lark`](Self::lark) grammar for JSON that is valid under `schema`.
    #[doc(hidden)]
    pub fn lark_for(schema: &Json) -> Result<String> {
        Ok(format!("%json {}", enforceable(schema)?))
    }
}

fn enforceable(schema: &Json) -> Result<Value> {
    let Ok(Value::Object(mut schema)) = serde_json::to_value(schema) else {
        return Err(Error::InvalidArgument("a JSON schema must be an object".into()));
    };
    keep_numbers_exact(&mut schema)?;
    schema.insert("x-guidance".into(), json!({ "whitespace_pattern": JSON_SPACE }));
    Ok(schema.into())
}

/// Narrows the bounds that are wider than [`LARGEST_INTEGER`], as those of 64-bit types are, and
/// refuses a larger integer that a reply would have to keep to.
fn keep_numbers_exact(schema: &mut Map<String, Value>) -> Result<()> {
    for (keyword, value) in schema {
        let number = value.as_f64().filter(|number| number.abs() > LARGEST_INTEGER as f64);
        match (keyword.as_str(), number) {
            ("maximum" | "exclusiveMaximum", Some(0.0..)) => *value = LARGEST_INTEGER.into(),
            ("minimum" | "exclusiveMinimum", Some(..0.0)) => *value = (-LARGEST_INTEGER).into(),
            ("default", Some(_)) => {}
            ("const" | "enum", _) | (_, Some(_)) => require_exact(keyword, value)?,
            (_, None) => {
                let parts = match value {
                    Value::Array(items) => &mut items[..],
                    other => std::slice::from_mut(other),
                };
                parts
                    .iter_mut()
                    .filter_map(Value::as_object_mut)
                    .try_for_each(keep_numbers_exact)?;
            }
        }
    }
    Ok(())
}

fn require_exact(keyword: &str, value: &Value) -> Result<()> {
    match value {
        Value::Number(number)
            if number.as_f64().is_some_and(|it| it.abs() > LARGEST_INTEGER as f64) =>
        {
            let keyword = keyword.escape_debug();
            Err(unusable("JSON schema", format!("`{keyword}` has {number}, which is past 2^53")))
        }
        Value::Array(items) => items.iter().try_for_each(|item| require_exact(keyword, item)),
        Value::Object(fields) => fields.values().try_for_each(|item| require_exact(keyword, item)),
        _ => Ok(()),
    }
}

/// A tokenizer's tokens, indexed by their bytes.
pub(crate) struct Vocabulary {
    parsers: ParserFactory,
    len: u32,
}

impl Vocabulary {
    pub(crate) fn of(tokenizer: &Tokenizer) -> Result<Self> {
        let len = tokenizer.token_count();
        let mut words = Vec::new();
        for token in 0..len {
            let mut bytes = tokenizer.token_bytes(token)?;
            if tokenizer.is_special(token) {
                bytes.insert(0, TokTrie::SPECIAL_TOKEN_MARKER);
            } else if bytes.contains(&TokTrie::SPECIAL_TOKEN_MARKER) {
                // No text has that byte.
                bytes.clear();
            }
            words.push(bytes);
        }
        // Adapters have their own stop tokens, so one more token stands for them all.
        words.push([&[TokTrie::SPECIAL_TOKEN_MARKER], &b"<end of reply>"[..]].concat());
        let index = || {
            let trie = TokTrie::from(&TokRxInfo::new(len + 1, len), &words);
            ParserFactory::new_simple(&(Arc::new(ApproximateTokEnv::new(trie)) as TokEnv))
        };
        let parsers = llguidance::panic_utils::catch_unwind(index);
        let mut parsers = parsers.map_err(|error| Error::Tokenizer(error.to_string()))?;
        let limits = parsers.quiet().limits_mut();
        limits.verbose_errors = false;
        limits.max_lexer_states = MAX_LEXER_STATES;
        Ok(Self { parsers, len })
    }
}

/// Follows one reply through its constraint.
pub(crate) struct Guide {
    kind: &'static str,
    matcher: Matcher,
    /// The token that stands for the end, which is one past the tokenizer's last.
    end: u32,
}

impl Guide {
    pub(crate) fn new(constraint: &Constraint, tokenizer: &Tokenizer) -> Result<Self> {
        let Constraint { kind, grammar } = constraint;
        let vocabulary = tokenizer.indexed()?;
        let parser = vocabulary.parsers.create_parser(TopLevelGrammar::clone(grammar));
        let parser = parser.map_err(|error| unusable(kind, error))?;
        Ok(Self { kind, matcher: Matcher::new(Ok(parser)), end: vocabulary.len })
    }

    /// Rules out each token that may not come next.
    pub(crate) fn restrict(&mut self, scores: &mut [f32], stop_tokens: &[u32]) -> Result<()> {
        let mask = self.matcher.compute_mask_or_eos().map_err(|it| unusable(self.kind, it))?;
        for (token, score) in (0..).zip(scores) {
            let is_allowed = match stop_tokens.contains(&token) {
                true => mask.is_allowed(self.end),
                false => token < self.end && mask.is_allowed(token),
            };
            if !is_allowed {
                *score = f32::NEG_INFINITY;
            }
        }
        Ok(())
    }

    /// Moves past `token`, and tells whether nothing may follow it.
    pub(crate) fn advance(&mut self, token: u32) -> Result<bool> {
        self.matcher.consume_token(token).map_err(|error| unusable(self.kind, error))?;
        Ok(self.matcher.is_stopped())
    }
}

fn unusable(kind: &str, error: impl std::fmt::Display) -> Error {
    let problem = format!("{error:#}");
    // Where llguidance has caught a panic of its own, it adds a backtrace.
    let problem = problem.split("<backtrace>").next().unwrap_or_default().trim();
    let problem =
        if problem.starts_with("NoExtension") { "no text has that form" } else { problem };
    Error::InvalidArgument(format!("the {kind} cannot be enforced: {problem}"))
}
