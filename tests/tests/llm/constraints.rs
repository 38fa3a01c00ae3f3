//! Replies that must have a given form. The checkpoint's random weights would never give one.

use serde_json::{Value, json};
use unladen::llm::{Completion, Constraint, Json, LanguageModel, Result, Stop};

use crate::{Exported, assert_refused, at_most, checkpoint};

fn model() -> LanguageModel {
    Exported::new(&checkpoint("llama")).model()
}

fn reply(model: &LanguageModel, constraint: Constraint, seed: u64) -> Result<Completion> {
    let mut options = at_most(90);
    options.constraint = Some(constraint);
    options.sampling.temperature = 2.0;
    options.sampling.seed = Some(seed);
    // White space would only fill the context.
    options
        .sampling
        .logit_bias
        .extend(["Ġ", "Ċ", "ĉ", "č"].map(|it| (model.tokenizer().token_id(it).unwrap(), -50.0)));
    model.session().generate("x", &options)
}

fn schema(schema: Value) -> Constraint {
    Constraint::json_schema(&Json::new(&schema).unwrap()).unwrap()
}

#[test]
fn a_reply_matches_its_regular_expression() {
    let model = model();
    for seed in 0..4 {
        let reply = reply(&model, Constraint::regex(r"[0-9]{2}/(où|🌍)"), seed).unwrap();
        let (digits, word) = reply.text.split_once('/').unwrap();
        assert!(digits.len() == 2 && digits.parse::<u8>().is_ok() && ["où", "🌍"].contains(&word));
        assert_eq!(reply.stop, Stop::EndToken);
    }
}

#[test]
fn a_stop_token_comes_only_where_the_form_may_end() {
    let mut options = at_most(20);
    options.constraint = Some(Constraint::regex("a{3,}"));
    options.sampling.logit_bias.insert(257, 100.0);
    let reply = model().session().generate("x", &options).unwrap();
    assert_eq!((reply.text.as_str(), reply.tokens.last()), ("aaa", Some(&257)));
}

#[test]
fn a_reply_is_valid_under_its_schema() {
    let model = model();
    let constraint = schema(json!({
        "type": "object",
        "properties": { "size": { "$ref": "#/$defs/size" }, "name": { "type": "string", "maxLength": 3 } },
        "required": ["size", "name"],
        "additionalProperties": false,
        "$defs": { "size": { "type": "integer", "minimum": 10, "maximum": 12 } },
    }));
    for seed in 0..4 {
        let text = reply(&model, constraint.clone(), seed).unwrap().text;
        let value: Value = serde_json::from_str(&text).unwrap();
        assert!(text.starts_with("{\"size\""), "{text}");
        assert!((10..=12).contains(&value["size"].as_i64().unwrap()));
        assert!(value["name"].as_str().unwrap().chars().count() <= 3);
    }
}

#[test]
fn what_cannot_be_enforced_is_refused() {
    let model = model();
    let refused = |constraint, words| assert_refused(reply(&model, constraint, 0), words);
    refused(Constraint::regex("(a"), "the regular expression cannot be enforced");
    refused(schema(json!({ "type": "array", "uniqueItems": true })), "uniqueItems");
    refused(schema(json!({ "$ref": "other.json" })), "other.json");
    assert_refused(Constraint::json_schema(&"[]".parse().unwrap()), "must be an object");
}

#[test]
fn a_large_integer_is_refused_unless_it_is_a_loose_bound() {
    let exact = json!({"properties": {"id": {"enum": [1, 1_234_567_890_123_456_789_i64]}}});
    for refused in [exact, json!({"type": "integer", "minimum": (1_i64 << 53) + 1})] {
        assert_refused(Constraint::json_schema(&Json::new(&refused).unwrap()), "past 2^53");
    }
    let any = schema(json!({"type": "integer", "minimum": i64::MIN, "maximum": i64::MAX}));
    let text = reply(&model(), any, 1).unwrap().text;
    assert!(text.trim().parse::<i64>().is_ok(), "{text:?}");
}

#[test]
fn a_form_that_no_text_has_is_named_as_such() {
    assert_refused(reply(&model(), Constraint::regex(r"[^\s\S]"), 1), "no text has that form");
}
