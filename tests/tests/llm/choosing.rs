//! Penalties, biases and log-probabilities, single steps, and chats that outgrow the context.

use serde_json::json;
use unladen::llm::{Chat, Checkpoint, Error, LanguageModel, Message, Options, Stop};

use crate::{Expected, Exported, assert_refused, at_most, checkpoint, edited};

fn llama() -> LanguageModel {
    Exported::new(&checkpoint("llama")).model()
}

fn reply(model: &LanguageModel, options: &Options) -> Vec<u32> {
    model.session().generate(&Expected::of("llama").messages(), options).unwrap().tokens
}

#[test]
fn the_callers_repetition_penalty_replaces_the_checkpoints() {
    let folder = edited("llama", "generation_config.json", json!({"repetition_penalty": 1.5}));
    let penalised = Exported::new(&Checkpoint::open(folder.path()).unwrap()).model();
    let plain = Expected::of("llama").reply_tokens;
    let mut options = at_most(24);
    let by_default = reply(&penalised, &options);
    assert_ne!(by_default, plain);

    options.sampling.repetition_penalty = Some(1.0);
    assert_eq!(reply(&penalised, &options), plain);
    options.sampling.repetition_penalty = Some(1.5);
    assert_eq!(reply(&llama(), &options), by_default);
}

#[test]
fn a_bias_forces_a_token_and_a_penalty_wears_it_out() {
    let model = llama();
    let mut options = at_most(4);
    options.sampling.logit_bias = [(7, 2500.0), (8, 1000.0)].into();
    assert_eq!(reply(&model, &options), [7; 4]);
    options.sampling.frequency_penalty = 700.0;
    assert_eq!(reply(&model, &options), [7, 7, 7, 8]);
    options.sampling.frequency_penalty = 0.0;
    options.sampling.presence_penalty = 2000.0;
    assert_eq!(reply(&model, &options), [7, 8, 7, 7]);

    options.sampling.logit_bias = (0..260).map(|token| (token, f32::NEG_INFINITY)).collect();
    assert_refused(model.session().generate("a", &options), "every token is ruled out");
    options.sampling.logit_bias = [(260, 1.0)].into();
    assert_refused(model.session().generate("a", &options), "the token 260");
}

#[test]
fn log_probabilities_are_those_of_transformers_logits() {
    let expected = Expected::of("llama");
    let mut session = llama().session();
    let mut options = at_most(1);
    options.log_probabilities = Some(3);
    options.sampling.logit_bias = [(7, 100.0)].into();
    for (&len, logits) in &expected.logits {
        let normaliser = logits.iter().map(|logit| logit.exp()).sum::<f32>().ln();
        let mut order = Vec::from_iter(0..logits.len() as u32);
        order.sort_by(|&a, &b| logits[b as usize].total_cmp(&logits[a as usize]));

        let reply = session.generate(&expected.tokens[..len], &options).unwrap();
        let [choice] = &reply.choices[..] else { panic!("{reply:?}") };
        assert_eq!(choice.chosen.token, 7);
        assert_eq!(Vec::from_iter(choice.likeliest.iter().map(|it| it.token)), order[..3]);
        for found in choice.likeliest.iter().chain([&choice.chosen]) {
            let wanted = logits[found.token as usize] - normaliser;
            assert!((found.log_probability - wanted).abs() < 1e-3, "{found:?} is not {wanted}");
        }
    }
}

#[test]
fn generations_can_take_turns_in_any_session() {
    let expected = Expected::of("llama");
    let model = llama();
    let other = model.session().generate("Another prompt", &at_most(24)).unwrap();
    let mut sessions = [model.session(), model.session(), model.session()];
    let mut generations = [
        model.begin(&expected.messages(), &at_most(24)).unwrap(),
        model.begin("Another prompt", &at_most(24)).unwrap(),
    ];
    let mut texts = [String::new(), String::new()];
    for turn in 0..60 {
        texts[turn % 2] += &sessions[turn % 3].step(&mut generations[turn % 2]).unwrap();
    }
    assert!(generations.iter().all(|generation| generation.has_ended()));
    assert_eq!(texts, [expected.reply, other.text]);
    assert_eq!(generations[0].reply().tokens, expected.reply_tokens);
    assert_eq!(generations[0].reply().stop, Stop::MaxTokens);
}

#[test]
fn a_long_chat_loses_no_more_of_its_oldest_turns_than_it_must() {
    let model = llama();
    let mut messages = vec![Message::system("S")];
    for turn in 0..9 {
        messages.extend([Message::user(format!("{turn}?")), Message::assistant("a")]);
    }
    messages.push(Message::user("last"));
    let without = |turns: usize| [&messages[..1], &messages[1 + 2 * turns..]].concat();
    let len = |messages: &[Message]| model.tokenizer().encode_chat(messages).unwrap().len();
    for room in [0, 10, 40, 1000] {
        let fits = |&turns: &usize| len(&without(turns)) + room <= model.context();
        let needed = (0..9).find(fits).unwrap_or(9);
        let mut chat = Chat::new(messages.clone());
        assert_eq!(model.make_room(&mut chat, room).unwrap(), needed);
        assert_eq!(chat.messages, without(needed));
        assert_eq!(model.make_room(&mut chat, room).unwrap(), 0);
    }

    messages.push(Message::user("x".repeat(100)));
    let mut chat = Chat::new(messages.clone());
    assert!(matches!(model.make_room(&mut chat, 0), Err(Error::PromptTooLong { .. })));
    assert_eq!(chat.messages, messages);
}
