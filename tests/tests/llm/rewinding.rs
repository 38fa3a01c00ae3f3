//! Going back to an earlier token, with state that allows it and with state that does not.

use std::path::Path;

use unladen::export::graph::{Builder, Op};
use unladen::export::{ExecutorPartitioner, Export, args, sizes};
use unladen::llm::{LanguageModel, Tokenizer};
use unladen::{Module, ScalarType};

use crate::{at_most, checkpoint, fixture};

pub(crate) fn open(program: &Path) -> LanguageModel {
    let module = Module::builder(program).threads(1).open().unwrap();
    let tokenizer = Tokenizer::open(fixture("llama/tokenizer.json")).unwrap();
    LanguageModel::with_tokenizer(&module, &tokenizer).unwrap()
}

fn exported(export: Export) -> LanguageModel {
    let folder = tempfile::tempdir().unwrap();
    export.write(folder.path().join("model.pte")).unwrap();
    open(&folder.path().join("model.pte"))
}

/// Checks that one session answers each prompt as a new one does. Gives how many tokens it reused
/// of a prompt that branches off after five, and of one that only goes on from there to eight.
#[track_caller]
pub(crate) fn reused_tokens(model: &LanguageModel) -> [usize; 2] {
    let long: Vec<u32> = (0..22).map(|position| position * 7 % 16).collect();
    let branch = [&long[..5], &[1, 2, 3]].concat();
    let sequel = [&branch[..], &[4, 5]].concat();

    let mut session = model.session();
    let check = |session: &mut unladen::llm::Session, prompt: &[u32]| {
        let expected = model.session().logits(prompt).unwrap().to_vec();
        let found = session.logits(prompt).unwrap();
        let is_close = found.iter().zip(&expected).all(|(a, b)| (a - b).abs() < 1e-4);
        assert!(is_close, "{prompt:?}: {found:?} is not {expected:?}");
    };
    for prompt in [&long, &long, &branch, &sequel, &long] {
        check(&mut session, prompt);
    }
    session.clear();
    check(&mut session, &branch);
    session.switch(model).unwrap();
    check(&mut session, &sequel);
    // No such token exists, so the call fails part of the way.
    assert!(session.logits(&[&sequel[..], &[1, 9999]].concat()).is_err());
    check(&mut session, &long);

    [branch, sequel].map(|prompt| session.generate(&prompt, &at_most(0)).unwrap().reused_tokens)
}

#[test]
fn executorchs_caches_are_rewound_and_its_other_state_is_read_again() {
    for (name, reused) in [
        ("indexed", 5),
        ("one_token", 5),
        ("custom", 5),
        ("quantized", 5),
        ("ring", 0),
        ("convolution", 0),
    ] {
        let model = open(&fixture(&format!("../caches/{name}.pte")));
        assert_eq!(reused_tokens(&model), [reused, 8], "{name}");
    }
}

#[test]
fn our_own_caches_are_rewound() {
    let export = || checkpoint("llama").to_export().unwrap();
    for export in [export(), export().partitioner(ExecutorPartitioner::default())] {
        assert_eq!(reused_tokens(&exported(export)), [5, 8]);
    }
}

/// Its logits are the sum of all rows of a cache, with no mask that would hide stale ones.
/// `period` makes a ring of the cache.
fn summing_model(period: Option<i64>) -> unladen::export::Result<Export> {
    let b = Builder::new();
    let length = b.dynamic(1..=32);
    let tokens = b.input("tokens", ScalarType::I64, sizes![1, &length])?;
    let start = b.input("start", ScalarType::I64, [1])?;
    let table = b.view(b.arange(64, ScalarType::F32)?, sizes![16, 4])?;
    let rows = b.embedding(table, b.view(tokens, sizes![&length])?)?;
    let mut positions = b.add(b.arange(&length, ScalarType::I64)?, start)?;
    if let Some(period) = period {
        positions = b.binary(Op::Remainder, positions, period)?;
    }
    let cache = b.state("cache", unladen::export::Constant::from_slice(&[0.5_f32; 128], &[32, 4])?);
    let next = b.call(Op::IndexPut, args![cache, vec![Some(positions)], rows])?;
    b.update(cache, next)?;
    b.output("logits", b.sum(next, &[0], true)?);
    Ok(Export::new(b.finish("forward")?))
}

#[test]
fn rewinding_puts_back_what_the_later_rows_held_at_first() {
    assert_eq!(reused_tokens(&exported(summing_model(None).unwrap())), [5, 8]);
    assert_eq!(reused_tokens(&exported(summing_model(Some(4)).unwrap())), [0, 8]);
}
