//! Streaming, reusing the cache, and each reason to stop.

use std::ops::ControlFlow;

use serde_json::json;
use unladen::llm::{Checkpoint, Error, LanguageModel, Message, Options, Stop, Tokenizer};

use crate::{Expected, Exported, at_most, checkpoint, edited, fixture};

fn llama() -> LanguageModel {
    Exported::new(&checkpoint("llama")).model()
}

#[test]
fn the_pieces_of_a_stream_make_up_the_reply() {
    let (expected, mut pieces) = (Expected::of("llama"), Vec::new());
    let receive = |piece: &str| {
        pieces.push(piece.to_owned());
        ControlFlow::Continue(())
    };
    let reply = llama().session().stream(&expected.messages(), &at_most(24), receive).unwrap();
    assert!(pieces.len() > 1);
    assert_eq!((pieces.concat(), reply.stop), (expected.reply, Stop::MaxTokens));
}

#[test]
fn a_reply_says_why_it_stopped() {
    let (expected, mut session) = (Expected::of("llama"), llama().session());
    let cancelled = session.stream(&expected.messages(), &at_most(24), |_| ControlFlow::Break(()));
    assert_eq!(cancelled.unwrap().stop, Stop::Cancelled);

    let (mut options, letter) =
        (at_most(24), expected.reply.chars().rfind(char::is_ascii).unwrap());
    options.stop_strings = vec![letter.into()];
    let reply = session.generate(&expected.messages(), &options).unwrap();
    assert_eq!(
        (reply.stop, &*reply.text),
        (Stop::StopString, expected.reply.split(letter).next().unwrap())
    );

    assert_eq!(session.generate("a", &at_most(0)).unwrap().tokens, [0_u32; 0]);
    let reply = session.generate(&[9_u32; 94], &Options::default()).unwrap();
    assert_eq!((reply.stop, reply.tokens.len()), (Stop::ContextFull, 3));
}

#[test]
fn bad_prompts_are_refused_and_the_session_goes_on() {
    let mut session = llama().session();
    assert!(matches!(
        session.logits(&[9_u32; 97]),
        Err(Error::PromptTooLong { tokens: 97, context: 96, .. })
    ));
    assert!(matches!(session.logits(&[0_u32; 0]), Err(Error::InvalidArgument(_))));
    assert!(session.logits(&[1_u32, 260]).is_err());
    Expected::of("llama").check(&mut session);
}

#[test]
fn a_common_prefix_is_reused_and_changes_nothing() {
    let (model, mut messages) = (llama(), vec![Message::user("one")]);
    let mut session = model.session();
    let first = session.generate(&messages, &at_most(4)).unwrap();
    messages.extend([Message::assistant("two"), Message::user("three")]);
    let second = session.generate(&messages, &at_most(8)).unwrap();
    assert!(first.reused_tokens == 0 && second.reused_tokens >= first.prompt_tokens);
    assert_eq!(second.tokens, model.session().generate(&messages, &at_most(8)).unwrap().tokens);
}

#[test]
fn a_long_prompt_is_read_in_chunks() {
    let folder = edited("qwen3", "config.json", json!({"max_position_embeddings": 600}));
    let model = Exported::new(&Checkpoint::open(folder.path()).unwrap()).model();
    let prompt: Vec<u32> = (0..530).map(|position| position * 7 % 256).collect();
    let (mut whole, mut halves) = (model.session(), model.session());
    halves.logits(&prompt[..265]).unwrap();
    let mut pairs = whole.logits(&prompt).unwrap().iter().zip(halves.logits(&prompt).unwrap());
    assert!(pairs.all(|(whole, halves)| (whole - halves).abs() < 1e-4));
}

#[test]
fn a_seed_repeats_its_sample() {
    let mut session = llama().session();
    let mut sample = |seed| {
        let mut options = at_most(12);
        (options.sampling.temperature, options.sampling.seed) = (1.5, Some(seed));
        session.generate("text", &options).unwrap().tokens
    };
    assert!(sample(1) == sample(1) && sample(1) != sample(2));
}

#[test]
fn a_program_without_a_tokenizer_takes_one() {
    let folder = edited("llama", "config.json", json!({}));
    for file in ["tokenizer.json", "tokenizer_config.json", "chat_template.jinja"] {
        std::fs::remove_file(folder.path().join(file)).unwrap();
    }
    let module = Exported::new(&Checkpoint::open(folder.path()).unwrap()).module();
    assert!(matches!(LanguageModel::new(&module), Err(Error::NoTokenizer)));
    let tokenizer = Tokenizer::open(fixture("llama/tokenizer.json")).unwrap();
    assert_eq!(tokenizer.encode("!").unwrap(), [256, 0]);
    Expected::of("llama")
        .check(&mut LanguageModel::with_tokenizer(&module, &tokenizer).unwrap().session());
}

#[test]
fn a_token_cancels_the_prompt_or_the_reply_and_the_session_goes_on() {
    let (expected, mut session) = (Expected::of("llama"), llama().session());
    let (mut options, token) = (at_most(24), unladen::CancelToken::new());
    options.cancel_token = Some(token.clone());
    let cancel = |_: &str| {
        token.cancel();
        ControlFlow::Continue(())
    };
    let begun = session.stream(&expected.messages(), &options, cancel).unwrap();
    assert!(begun.stop == Stop::Cancelled && (1..24).contains(&begun.tokens.len()));
    let unread = session.generate("Another prompt", &options).unwrap();
    assert!(unread.stop == Stop::Cancelled && unread.tokens.is_empty());
    assert_eq!(session.generate(&expected.messages(), &at_most(24)).unwrap().text, expected.reply);
}
