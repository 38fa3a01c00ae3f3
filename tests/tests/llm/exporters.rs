//! Programs that other exporters wrote. `scripts/exporters.py` makes those that are files.

use std::fs;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::json;
use unladen::export::graph::{Builder, Method, Model, Op};
use unladen::export::{Constant, Export, XnnPartitioner, args, pt2, sizes};
use unladen::llm::{Error, LanguageModel, Options, Stop, Tokenizer};
use unladen::{Module, ScalarType};

use crate::{assert_refused, at_most, edited, fixture};

fn file(name: &str) -> PathBuf {
    fixture("../exporters").join(name)
}

fn open(program: &Path) -> Module {
    Module::builder(program).threads(1).open().unwrap()
}

fn exported(export: Export) -> Module {
    let folder = tempfile::tempdir().unwrap();
    export.write(folder.path().join("model.pte")).unwrap();
    open(&folder.path().join("model.pte"))
}

fn tokenizer() -> Tokenizer {
    Tokenizer::open(fixture("llama")).unwrap()
}

fn model(module: &Module) -> LanguageModel {
    LanguageModel::with_tokenizer(module, &tokenizer()).unwrap()
}

/// What transformers computes, with a reply that fills the cache.
#[derive(Deserialize)]
struct Expected {
    prompt: Vec<u32>,
    logits: Vec<f32>,
    reply: Vec<u32>,
}

/// Checks the results, and gives how many calls it takes to read the prompt's 11 tokens.
#[track_caller]
fn calls_for_the_prompt(model: &LanguageModel) -> usize {
    let expected: Expected =
        serde_json::from_slice(&fs::read(file("expected.json")).unwrap()).unwrap();
    assert_eq!(model.context(), 24);
    let mut session = model.session();
    for _ in 0..2 {
        let found = session.logits(&expected.prompt).unwrap();
        let is_close = found.iter().zip(&expected.logits).all(|(a, b)| (a - b).abs() < 1e-4);
        assert!(is_close, "{found:?} is not {:?}", expected.logits);
        let reply = session.generate(&expected.prompt, &Options::default()).unwrap();
        assert_eq!(reply.tokens, expected.reply);
        assert_eq!(reply.stop, Stop::ContextFull);
        assert_eq!(reply.reused_tokens, 10);
    }

    session.clear();
    let mut generation = model.begin(&expected.prompt, &at_most(1)).unwrap();
    let mut calls = 0;
    while !generation.has_ended() {
        session.step(&mut generation).unwrap();
        calls += 1;
    }
    assert_eq!(generation.reply().tokens, expected.reply[..1]);
    calls
}

#[test]
fn transformers_static_cache_sets_the_context() {
    for (name, calls) in [("one_step.pt2", 11), ("several_tokens.pt2", 2)] {
        let export =
            || Export::new(pt2::import(file(name), "forward", &Default::default()).unwrap());
        for export in [export(), export().partitioner(XnnPartitioner::default())] {
            assert_eq!(calls_for_the_prompt(&model(&exported(export))), calls, "{name}");
        }
    }
}

#[test]
fn prefill_reads_for_decode_only_if_they_share_a_cache() {
    // `prefill` takes exactly four tokens.
    assert_eq!(calls_for_the_prompt(&model(&open(&file("shared.pte")))), 2 + 3);
    assert_eq!(calls_for_the_prompt(&model(&open(&file("apart.pte")))), 11);

    let methods = [("several_tokens.pt2", "prefill"), ("one_step.pt2", "decode")];
    let import = |(name, method)| pt2::import(file(name), method, &Default::default()).unwrap();
    let ours = exported(Export::new(Model::from_iter(methods.map(import))));
    assert_eq!(calls_for_the_prompt(&model(&ours)), 2);
}

#[test]
fn a_decoder_of_embeddings_gets_them_from_its_own_method() {
    let module = open(&file("embedded.pte"));
    assert_eq!(calls_for_the_prompt(&model(&module)), 2);
    let embedding = LanguageModel::with_method(&module, "token_embedding", Some(&tokenizer()));
    assert_refused(embedding, "gives embeddings, not logits");
}

/// It has no cache, and always finds `token` likeliest.
fn always(token: usize, name: &str) -> unladen::export::Result<Method> {
    let b = Builder::new();
    let length = b.dynamic(1..=8);
    let tokens = b.input("tokens", ScalarType::I64, sizes![1, &length])?;
    let mut row = [0.0_f32; 260];
    row[token] = 1.0;
    let table = b.constant(Constant::from_slice(&[row; 4].concat(), &[4, 260])?);
    b.output("logits", b.embedding(table, tokens)?);
    Ok(b.finish(name)?)
}

fn number(value: i64, name: &str) -> Method {
    let b = Builder::new();
    b.output("value", b.call(Op::ScalarAdd, args![value, 0]).unwrap());
    b.finish(name).unwrap()
}

fn program(methods: impl IntoIterator<Item = Method>) -> Module {
    exported(Export::new(Model::from_iter(methods)))
}

#[test]
fn a_method_is_chosen_by_name_or_for_being_the_only_one() {
    let reply = |model: LanguageModel| model.session().generate(&[0], &at_most(2)).unwrap().tokens;
    assert_eq!(reply(model(&program([always(1, "plain").unwrap()]))), [1, 1]);

    let both = program([always(1, "plain").unwrap(), always(2, "pirate").unwrap()]);
    let unchosen = LanguageModel::with_tokenizer(&both, &tokenizer());
    assert!(matches!(unchosen, Err(Error::SeveralMethods(names)) if names.len() == 2));
    let chosen = |method| LanguageModel::with_method(&both, method, Some(&tokenizer()));
    assert_eq!(reply(chosen("pirate").unwrap()), [2, 2]);
    assert_refused(chosen("parrot"), "parrot");

    let fixed = LanguageModel::with_method(&open(&file("shared.pte")), "prefill", None);
    assert_refused(fixed, "no fewer than 4 tokens");
}

#[test]
fn a_programs_end_tokens_count_beside_those_of_a_generation_config() {
    let folder = edited("llama", "generation_config.json", json!({"eos_token_id": 2}));
    let tokenizer = Tokenizer::open(folder.path()).unwrap();
    for (token, stop) in [(1, Stop::EndToken), (2, Stop::EndToken), (3, Stop::MaxTokens)] {
        let module = program([always(token, "forward").unwrap(), number(1, "get_eos_ids")]);
        let mut session = LanguageModel::with_tokenizer(&module, &tokenizer).unwrap().session();
        assert_eq!(session.generate(&[0], &at_most(3)).unwrap().stop, stop);
    }
}
