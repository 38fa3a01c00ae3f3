//! Renders chat templates in the environment that transformers gives them.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use minijinja::{Environment, ErrorKind, Value};
use regex::Regex;
use serde::Serialize;

use super::ChatSettings;
use crate::{Error, Result};

/// Far more instructions than any real template runs, and a second's worth at most.
const FUEL: u64 = 10_000_000;

/// One turn of a conversation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Message {
    /// Who speaks: `system`, `user`, `assistant`, or any other role that the template knows.
    pub role: String,
    /// What is said.
    pub content: String,
}

impl Message {
    /// A message of any role.
    pub fn new(role: impl Into<String>, content: impl Into<String>) -> Self {
        Self { role: role.into(), content: content.into() }
    }

    /// Instructions that come before the conversation.
    pub fn system(content: impl Into<String>) -> Self {
        Self::new("system", content)
    }

    /// What the user says.
    pub fn user(content: impl Into<String>) -> Self {
        Self::new("user", content)
    }

    /// What the model said.
    pub fn assistant(content: impl Into<String>) -> Self {
        Self::new("assistant", content)
    }
}

pub(super) fn render(chat: &ChatSettings, messages: &[Message]) -> Result<String> {
    let template = chat.template.as_deref().ok_or(Error::NoChatTemplate)?;
    let tokens = chat.special_tokens.iter();
    let mut variables: BTreeMap<&str, Value> =
        tokens.map(|(name, token)| (name.as_str(), token.as_str().into())).collect();
    variables.extend([
        ("messages", Value::from_serialize(messages)),
        ("add_generation_prompt", true.into()),
        ("tools", ().into()),
        ("documents", ().into()),
    ]);
    // Jinja takes any line end for a newline.
    let template = without_generation_tags(template).replace("\r\n", "\n").replace('\r', "\n");
    let rendered = environment().render_named_str("chat_template", &template, variables);
    rendered.map_err(|error| Error::Template(error.to_string()))
}

fn environment() -> Environment<'static> {
    let invalid = |message: String| minijinja::Error::new(ErrorKind::InvalidOperation, message);
    let mut environment = Environment::new();
    environment.set_trim_blocks(true);
    environment.set_lstrip_blocks(true);
    environment.set_fuel(Some(FUEL));
    environment.set_unknown_method_callback(super::methods::call);
    environment
        .add_function("raise_exception", move |message: String| Err::<(), _>(invalid(message)));
    environment.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
    environment.add_filter("tojson", super::json::to_json);
    environment.add_function("strftime_now", move |format: &str| {
        jiff::fmt::strtime::format(format, &jiff::Zoned::now())
            .map_err(|error| invalid(error.to_string()))
    });
    environment
}

/// `{% generation %}` marks the assistant's text for trainers, and renders its body as it is.
fn without_generation_tags(template: &str) -> String {
    static TAG: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(\{%[-+]?\s*(?:end)?)generation(\s*[-+]?%\})").expect("the pattern is valid")
    });
    TAG.replace_all(template, "${1}with${2}").into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rendered(template: &str) -> Result<String> {
        let special_tokens = [("bos_token".into(), "<s>".into())].into();
        let chat =
            ChatSettings { template: Some(template.into()), special_tokens, ..Default::default() };
        render(&chat, &[Message::system(" Be brief. "), Message::user("a<b")])
    }

    #[test]
    fn blocks_are_trimmed_and_python_methods_work() {
        let template = "{{ bos_token }}\n{% for m in messages[::-1] %}\n  {% if m.role.startswith('s') %}\n\
            [{{ m['content'].strip() }}]\n  {% break %}\n  {% endif %}\n\
            {% generation %}{{ m.content }}{% endgeneration %}\n{% endfor %}\n\
            {% if add_generation_prompt and tools is none %}>{% endif %}";
        assert_eq!(rendered(template).expect("text"), "<s>\na<b[Be brief.]\n>");
    }

    #[test]
    fn line_ends_none_and_json_are_as_in_transformers() {
        let template = "{% if tools is not iterable %}\r\n{{ [messages[1].content, 'é'] | tojson }}\r\n\
            {% endif %}{{ {'a': 1} | tojson(ensure_ascii=False) }}{{ [1] | tojson(indent=2) }}";
        assert_eq!(rendered(template).expect("text"), "[\"a<b\", \"é\"]\n{\"a\": 1}[\n  1\n]");
    }

    #[test]
    fn a_template_knows_the_year() {
        let year: i16 =
            rendered("{{ strftime_now('%Y') }}").expect("text").parse().expect("a year");
        assert!(year >= 2025);
    }

    #[test]
    fn refusals_and_endless_loops_are_errors() {
        let refusal =
            rendered("{{ raise_exception('Roles must alternate') }}").expect_err("refused");
        assert!(refusal.to_string().contains("Roles must alternate"));
        let endless =
            "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}";
        assert!(matches!(rendered(endless), Err(Error::Template(_))));
    }
}
