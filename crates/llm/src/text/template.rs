//! Renders chat templates in the environment that transformers gives them.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use minijinja::value::ValueKind;
use minijinja::{Environment, Value};
use regex::Regex;

use super::python::{self, invalid};
use super::{Chat, ChatSettings, Json, Message};
use crate::{Error, Result};

/// Far more instructions than any real template runs, and a second's worth at most.
const FUEL: u64 = 10_000_000;

/// The template for this chat.
pub(super) fn source<'a>(settings: &'a ChatSettings, chat: &Chat) -> Option<&'a str> {
    let for_tools = settings.tool_template.as_deref().filter(|_| !chat.tools.is_empty());
    for_tools.or(settings.template.as_deref())
}

pub(super) fn render(settings: &ChatSettings, chat: &Chat) -> Result<String> {
    let template = source(settings, chat).ok_or(Error::NoChatTemplate)?;
    // Jinja takes any line end for a newline.
    let template = without_generation_tags(template).replace("\r\n", "\n").replace('\r', "\n");
    let failed = |error: minijinja::Error| Error::Template(error.to_string());
    let environment = environment();
    let template =
        environment.template_from_named_str("chat_template", &template).map_err(failed)?;
    let mut variables = variables(settings, chat)?;
    let text = template.render(&variables).map_err(failed)?;
    if !chat.tools.is_empty() {
        // Otherwise the model would never hear of them, and nobody would be told.
        variables.insert("tools", ().into());
        if template.render(&variables).is_ok_and(|without| without == text) {
            return Err(Error::Template("it has no place for tools".into()));
        }
    }
    Ok(text)
}

fn variables<'a>(settings: &'a ChatSettings, chat: &'a Chat) -> Result<BTreeMap<&'a str, Value>> {
    let mut variables = BTreeMap::<&str, Value>::new();
    for (name, token) in &settings.special_tokens {
        variables.insert(name.as_str(), token.as_str().into());
    }
    let messages = chat.messages.iter().map(Message::to_value).collect::<Result<Vec<_>>>()?;
    let tools = chat.tools.iter().map(Json::to_value).collect::<Result<Vec<_>>>()?;
    variables.insert("messages", messages.into());
    variables.insert("tools", if tools.is_empty() { ().into() } else { tools.into() });
    variables.insert("documents", ().into());
    variables.insert("add_generation_prompt", true.into());
    for (name, json) in &chat.variables {
        if name == "messages" || name == "tools" {
            let problem = format!("`{name}` is part of the chat, and cannot be set as a variable");
            return Err(Error::InvalidArgument(problem));
        }
        variables.insert(name, json.to_value()?);
    }
    Ok(variables.into_iter().map(|(name, value)| (name, python::as_printed(&value))).collect())
}

fn environment<'a>() -> Environment<'a> {
    let mut environment = Environment::new();
    environment.set_trim_blocks(true);
    environment.set_lstrip_blocks(true);
    environment.set_fuel(Some(FUEL));
    environment.set_unknown_method_callback(super::methods::call);
    environment.set_formatter(|out, _, value| Ok(out.write_str(&python::to_text(value)?)?));
    environment.add_function("raise_exception", |message: String| Err::<(), _>(invalid(message)));
    environment.add_function("strftime_now", |format: &str| {
        jiff::fmt::strtime::format(format, &jiff::Zoned::now())
            .map_err(|error| invalid(error.to_string()))
    });
    add_filters(&mut environment);
    add_tests(&mut environment);
    environment
}

/// Those that minijinja has, but with other results than Jinja's.
fn add_filters(environment: &mut Environment<'_>) {
    environment.add_filter("tojson", python::to_json);
    environment.add_filter("string", python::to_text);
    environment.add_filter("trim", |value: &Value, characters: Option<&str>| {
        let is_trimmed = |it: char| characters.map_or(it.is_whitespace(), |all| all.contains(it));
        python::to_text(value).map(|text| text.trim_matches(is_trimmed).to_owned())
    });
    environment.add_filter("join", |items: &Value, separator: Option<&str>| {
        let parts = items.try_iter()?.map(|item| python::to_text(&item));
        parts.collect::<Result<Vec<_>, _>>().map(|parts| parts.join(separator.unwrap_or_default()))
    });
    environment.add_filter("length", |value: &Value| match value.is_undefined() {
        true => Ok(0),
        false => minijinja::filters::length(value),
    });
    environment.add_filter("items", |value: &Value| match value.is_undefined() {
        true => Ok(Vec::<Value>::new().into()),
        false => minijinja::filters::items(value),
    });
}

fn add_tests(environment: &mut Environment<'_>) {
    use ValueKind::{Bool, Iterable, Map, Number, Seq, String, Undefined};
    environment.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
    environment.add_test("number", |value: &Value| matches!(value.kind(), Number | Bool));
    // In Jinja, that is whatever has a length and can be indexed.
    environment.add_test("sequence", |value: &Value| {
        matches!(value.kind(), Seq | Iterable | Map | String | Undefined)
    });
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
        render(&chat, &Chat::new([Message::system(" Be brief. "), Message::user("a<b")]))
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
