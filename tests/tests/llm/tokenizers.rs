//! Tokenizers, chat templates and generation configs, against what `scripts/text_cases.py` recorded
//! of transformers.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use unladen::Limits;
use unladen::llm::{Chat, Checkpoint, Json, Message, Options, Tokenizer};

use crate::{Exported, assert_refused, edited, fixture};

fn recorded(name: &str) -> PathBuf {
    fixture("../text").join(name)
}

fn cases<T: DeserializeOwned>(name: &str) -> Vec<T> {
    let lines = fs::read_to_string(recorded(name)).unwrap();
    let cases = Vec::from_iter(lines.lines().map(|line| serde_json::from_str(line).unwrap()));
    assert!(!cases.is_empty());
    cases
}

#[derive(Deserialize)]
struct TokenizerCase {
    vocabulary: String,
    files: BTreeMap<String, String>,
    texts: Vec<String>,
    tokens: Vec<Vec<u32>>,
    decoded: Vec<String>,
}

#[test]
fn tokenizers_split_and_join_as_in_transformers() {
    for case in cases::<TokenizerCase>("tokenizers.jsonl") {
        let folder = tempfile::tempdir().unwrap();
        let vocabulary = recorded(&format!("{}.json", case.vocabulary));
        fs::copy(vocabulary, folder.path().join("tokenizer.json")).unwrap();
        for (name, text) in &case.files {
            fs::write(folder.path().join(name), text).unwrap();
        }
        let tokenizer = Tokenizer::open(folder.path()).unwrap();
        let tokens = Vec::from_iter(case.texts.iter().map(|text| tokenizer.encode(text).unwrap()));
        assert_eq!(tokens, case.tokens, "{} with {:?}", case.vocabulary, case.files);
        let decoded = Vec::from_iter(tokens.iter().map(|ids| tokenizer.decode(ids).unwrap()));
        assert_eq!(decoded, case.decoded, "{} with {:?}", case.vocabulary, case.files);
    }
}

#[test]
fn a_program_carries_all_that_its_tokenizer_was_made_of() {
    let folder =
        edited("llama", "added_tokens.json", json!({"<a>": 258, "<b>": 259, "<tool>": 260}));
    let exported = Exported::new(&Checkpoint::open(folder.path()).unwrap());
    let model = exported.model();
    assert_eq!(model.tokenizer().encode("<tool>").unwrap(), [256, 260]);
    assert_refused(model.session().logits("<tool>"), "the token 260, but the model has only 260");
}

fn with_template(template: &str) -> Tokenizer {
    let folder = edited("llama", "config.json", json!({}));
    fs::write(folder.path().join("chat_template.jinja"), template).unwrap();
    Tokenizer::open(folder.path()).unwrap()
}

#[derive(Deserialize)]
struct TemplateCase {
    template: String,
    text: String,
}

#[test]
fn templates_render_as_in_transformers() {
    let objects = |name| Json::read_objects(&recorded(name), &Limits::default()).unwrap();
    let mut chat = Chat::default();
    chat.messages.extend(objects("messages.json").iter().map(|it| Message::from_json(it).unwrap()));
    chat.tools = objects("tools.json");
    for (name, json) in cases::<(String, String)>("variables.jsonl") {
        chat.variables.insert(name, json.parse().unwrap());
    }
    let mut wrong = Vec::new();
    for case in cases::<TemplateCase>("templates.jsonl") {
        let found = with_template(&case.template).render(&chat).map_err(|it| it.to_string());
        if found.as_ref() != Ok(&case.text) {
            wrong.push(format!("{}\n{found:?}\n{:?}", case.template, case.text));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n\n"));
}

#[test]
fn tools_get_their_own_template_and_are_never_left_out() {
    let mut chat = Chat::new([Message::user("Hi")]);
    chat.tools.push(r#"{"name": "f"}"#.parse().unwrap());
    assert_refused(with_template("{{ messages[0].tools }}").render(&chat), "no place for tools");

    let folder = edited("llama", "config.json", json!({}));
    let templates = folder.path().join("additional_chat_templates");
    fs::create_dir(&templates).unwrap();
    fs::write(templates.join("tool_use.jinja"), "{{ tools[0].name }}").unwrap();
    let model = Exported::new(&Checkpoint::open(folder.path()).unwrap()).model();
    assert_eq!(model.tokenizer().render(&chat).unwrap(), "f");
    assert!(model.tokenizer().render_chat(&chat.messages).unwrap().contains("Hi"));
}

#[derive(Deserialize)]
struct GenerationCase {
    file: String,
    fields: Value,
    tokens: Vec<u32>,
}

#[test]
fn a_generation_config_gives_transformers_greedy_reply() {
    for case in cases::<GenerationCase>("generation.jsonl") {
        let folder = edited("llama", &case.file, case.fields.clone());
        if case.file == "config.json" {
            fs::remove_file(folder.path().join("generation_config.json")).unwrap();
        }
        let mut session =
            Exported::new(&Checkpoint::open(folder.path()).unwrap()).model().session();
        let reply = session.generate(&[Message::user("hi there")], &Options::default()).unwrap();
        assert_eq!(reply.tokens, case.tokens, "{}", case.fields);
    }
}

#[test]
fn a_field_that_cannot_be_honoured_is_named() {
    for (file, field, value) in [
        ("generation_config.json", "num_beams", json!(4)),
        ("generation_config.json", "guidance_scale", json!(1.5)),
        ("generation_config.json", "forced_eos_token_id", json!(2)),
        ("generation_config.json", "repetition_penalty", json!(-1)),
        ("generation_config.json", "suppress_tokens", json!("a")),
        ("tokenizer_config.json", "legacy", json!("false")),
        ("added_tokens.json", "<tool>", json!("260")),
    ] {
        let folder = edited("llama", file, json!({ field: value }));
        let export = || Checkpoint::open(folder.path()).and_then(|it| it.to_export());
        assert_refused(export(), &format!("{file}: `{field}`"));
    }
}
