//! Small programs that ask for too much.

use std::collections::BTreeMap;

use unladen::{ErrorKind, Limits, Module, Source, TensorView};
use unladen_program::model::{Delegate, Instruction, Method};
use unladen_tests::Case;

/// A program with an arena of 1 KiB that calls the next one `calls` times, `depth` levels down.
fn nest(depth: usize, calls: usize) -> Vec<u8> {
    let mut method =
        Method { name: "forward".into(), arena_sizes: vec![0, 1024], ..Method::default() };
    if depth > 0 {
        let blob = nest(depth - 1, calls).into();
        method.delegates =
            vec![Delegate { backend: "ExecutorBackend".into(), blob, compile_specs: Vec::new() }];
        method.instructions =
            vec![
                Instruction::Delegate { delegate: 0, args: Vec::new(), scratch: Vec::new() };
                calls
            ];
    }
    let mut file = Vec::new();
    unladen_program::write(&[method], &BTreeMap::new(), &mut file)
        .expect("a program that can be written");
    file
}

#[test]
fn nested_programs_share_the_limits_of_their_method() {
    let prepare = |depth, calls, arena_bytes| {
        let mut limits = Limits::default();
        limits.arena_bytes = arena_bytes;
        Module::builder(Source::memory(nest(depth, calls)))
            .limits(limits)
            .open()?
            .memory_use("forward")
    };
    assert_eq!(prepare(2, 2, 7 << 10).unwrap().arenas, 7 << 10);
    for (error, words) in [
        (prepare(2, 2, 6 << 10), "7168 bytes of planned memory"),
        (prepare(9, 1, 1 << 30), "`nesting` allows (8)"),
        (prepare(8, 20, 1 << 30), "`nested_programs` allows (10000)"),
    ] {
        let error = error.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Limit);
        assert!(error.to_string().contains(words), "{error}");
    }
}

#[test]
fn a_dimension_past_its_bound_is_blamed_for_the_failure_that_it_causes() {
    let case = Case::load("flow/dynamic_shapes");
    let method = case.builder().open().unwrap().method("forward").unwrap();
    let error = method.run([TensorView::new(&[0.0_f32; 84], [6, 2, 7]).unwrap()]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
    assert!(
        error.to_string().contains("input 0: f32[6, 2, 7] is past the bound [5, 9, 7]"),
        "{error}"
    );
}
