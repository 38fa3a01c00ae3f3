//! Inputs, outputs, loops and limits.

use unladen_backend_api::{ErrorKind, Limits};
use unladen_program::model::{Data, Instruction, Method, Value};
use unladen_tensor::{Tensor, TensorView};

use crate::programs::*;

fn adder(name: &str) -> Method {
    method(
        name,
        vec![planned(0), planned(16), planned(32)],
        (&[0, 1], &[2]),
        vec![call(ADD, &[0, 1, 2, 2])],
    )
}

/// Adds its input to a copy of itself `count` times, as `map` and `scan` loop.
fn looper(step: i64) -> Method {
    let zeros = pair(None, Data::Stored(vector(&[0, 0]).bytes().clone()));
    let values = vec![planned(0), int(0), planned(16), zeros, int(0), int(step), int(0), int(-3)];
    let [input, count, total, zeros, turn, step, done, back] = std::array::from_fn(|value| value);
    let instructions = vec![
        call(ADD, &[zeros, zeros, total]),
        call(SUM, &[turn, step, turn]),
        call(ACCUMULATE, &[total, input]),
        call(EQUAL, &[turn, count, done]),
        Instruction::JumpIfFalse { condition: done, target: 1 },
        call(SUM, &[turn, back, turn]),
    ];
    method("loop", values, (&[input, count], &[total, turn]), instructions)
}

#[test]
fn inputs_and_outputs_can_go_by_name() {
    let model = model(&[adder("named")]);
    let signature = model.signature("named").unwrap();
    assert_eq!(signature.to_string(), "(a: i64[2], b: i64[2]) -> (sum: i64[2])");
    assert_eq!(signature.arrange([("b", 'y'), ("0", 'x')]).unwrap(), ['x', 'y']);
    for (names, problem) in [
        (&["a"][..], "input 1 (\"b\") is missing"),
        (&["a", "0"], "input \"0\" is given twice"),
        (&["a", "b", "2"], "there is no input \"2\""),
    ] {
        let error = signature.arrange(names.iter().map(|&name| (name, ()))).unwrap_err();
        assert!(error.to_string().starts_with(problem), "{error}");
    }
    let mut session = model.session();
    let outputs = session.run("named", &[vector(&[1, 2]), vector(&[3, 4])]).unwrap();
    assert_eq!(outputs.named("sum").unwrap().as_slice::<i64>().unwrap(), [4, 6]);
}

#[test]
fn inputs_that_do_not_fit_are_refused_by_position() {
    let add = model(&[adder("forward")]).method("forward").unwrap();
    let (good, floats) = (vector(&[1, 2]), Tensor::new(vec![1.0_f32, 2.0], [2]).unwrap());
    for (inputs, problem) in [
        (vec![&good], "the number of inputs is 1, not 2"),
        (vec![&good, &good, &good], "the number of inputs is 3, not 2"),
        (vec![&good, &floats], "input 1: expected i64[2], but got f32[2]"),
        (vec![&vector(&[1]), &good], "input 0: expected i64[2], but got i64[1]"),
    ] {
        let error = add.run(inputs).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        assert!(error.to_string().contains(problem), "{error}");
    }
    assert_eq!(add.run([&good, &good]).unwrap(), [vector(&[2, 4])]);
}

#[test]
fn unplanned_tensors_get_storage_and_outputs_may_be_anything() {
    let unplanned = || pair(None, Data::None);
    let weight = pair(None, Data::External("w".into()));
    let values =
        vec![unplanned(), weight, unplanned(), int(7), Value::Text("é".into()), Value::None];
    let all = method("all", values, (&[0], &[2, 2, 0, 1, 3, 4, 5]), vec![call(ADD, &[0, 1, 2])]);
    let outputs = model(&[all]).method("all").unwrap().run([&vector(&[1, 2])]).unwrap();
    let bytes = |bytes: &[u8]| Tensor::new(bytes.to_vec(), [bytes.len()]).unwrap();
    let tensors = [[11, 22], [11, 22], [1, 2], [10, 20]].map(|values| vector(&values));
    assert_eq!(outputs, [&tensors[..], &[number(7), bytes("é".as_bytes()), bytes(&[])]].concat());
}

#[test]
fn a_number_that_was_fixed_at_export_must_be_repeated() {
    let fixed =
        method("fixed", vec![int(7), Value::Scalar(0.1.into())], (&[0, 1], &[]), Vec::new());
    let fixed = model(&[fixed]).method("fixed").unwrap();
    let tenth = TensorView::new(&[0.1_f32], []).unwrap();
    assert!(fixed.run([number(7).view(), tenth]).is_ok());
    let error = fixed.run([number(8).view(), tenth]).unwrap_err().to_string();
    assert!(
        error.ends_with("input 0: the program was exported for the value 7, but got 8"),
        "{error}"
    );
}

#[test]
fn a_loop_works_after_a_call_that_failed_inside_it() {
    let repeat = model(&[looper(1)]).method("loop").unwrap();
    assert!(!repeat.keeps_state());
    let error = repeat.run(&[vector(&[1, -1]), number(3)]).unwrap_err().to_string();
    assert_eq!(
        error,
        "test.pte, method \"loop\": instruction 2 (test::accumulate): a term is negative"
    );
    for _ in 0..2 {
        assert_eq!(
            repeat.run(&[vector(&[1, 2]), number(3)]).unwrap(),
            [vector(&[3, 6]), number(0)]
        );
    }
}

#[test]
fn endless_loops_end() {
    let mut limits = Limits::default();
    limits.instructions = 1000;
    let stuck = model_with(&[looper(0)], &[], limits).method("loop").unwrap();
    assert_eq!(stuck.run(&[vector(&[1, 2]), number(3)]).unwrap_err().kind(), ErrorKind::Limit);

    let mut unchanging = looper(1);
    unchanging.instructions[3] = Instruction::Free { value: 0 };
    assert_eq!(model(&[unchanging]).method("loop").unwrap_err().kind(), ErrorKind::Malformed);
}

#[test]
fn arenas_past_the_limit_are_refused_before_they_are_allocated() {
    let greedy = Method { arena_sizes: vec![0, 1 << 50], ..adder("forward") };
    let error = model(&[greedy]).method("forward").unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Limit);
    assert!(error.to_string().contains("1125899906842624 bytes"), "{error}");
}

#[test]
fn an_output_that_overlaps_an_input_is_refused() {
    let mut lying = adder("forward");
    // Only tensors outside the arena of activations are sure to stay where the program puts them.
    lying.values[1] = pair(Some((2, 16)), Data::None);
    lying.values[2] = pair(Some((2, 24)), Data::None);
    let add = model(&[lying]).method("forward").unwrap();
    let error = add.run(&[vector(&[1, 2]), vector(&[3, 4])]).unwrap_err();
    assert!(error.to_string().ends_with("argument 1 overlaps an output"), "{error}");
}

#[test]
fn an_unknown_method_is_answered_with_those_there_are() {
    let error = model(&[adder("encode"), adder("decode")]).method("forward").unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NoSuchMethod);
    assert_eq!(error.to_string(), r#"test.pte has no method "forward", only ["encode", "decode"]"#);
}
