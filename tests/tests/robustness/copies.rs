//! A copy that is left out changes no result, whatever the shapes.

use unladen::{Limit, Limits, Module, TensorView};

use crate::*;

/// Expands its input to `[3, 2]`, which is also the input's bound, and returns both.
fn expanding() -> Method {
    let bounded = |offset| match floats(&[3, 2], Some(offset), Data::None) {
        Value::Tensor(tensor) => Value::Tensor(Box::new(Tensor { dynamic: true, ..*tensor })),
        other => other,
    };
    let [rows, columns] = [3_i64, 2].map(|size| Value::Scalar(size.into()));
    let (sizes, implicit) = (Value::Ints(vec![1, 2]), Value::Scalar(false.into()));
    let values = vec![bounded(0), rows, columns, sizes, implicit, bounded(64)];
    let mut method = calling("aten::expand_copy.out", values, &[0, 3, 4, 5, 5]);
    (method.inputs, method.outputs, method.arena_sizes) = (vec![0], vec![5, 0], vec![0, 128]);
    method
}

#[test]
fn a_dynamic_expansion_that_is_left_out_still_expands() {
    let mut session = Module::open(program(expanding())).unwrap().session();

    let (row, whole) = ([1.0_f32, 2.0], [1.0_f32, 2.0, 3.0, 4.0, 5.0, 6.0]);
    for (call, input) in [&whole[..], &row, &whole, &row].into_iter().enumerate() {
        let outputs =
            session.run("forward", [TensorView::new(input, [input.len() / 2, 2]).unwrap()]);
        let outputs = outputs.unwrap();
        let [copy, source] = [0, 1].map(|at| outputs.get(at).unwrap().as_slice::<f32>().unwrap());
        assert_eq!((copy, source), (&input.repeat(6 / input.len())[..], input));
        assert_eq!(copy.as_ptr() == source.as_ptr(), call == 0);
    }
}

#[test]
fn copies_that_are_made_after_all_count_together_as_scratch_memory() {
    let run = |arena_bytes| {
        let mut limits = Limits::default();
        limits.arena_bytes = arena_bytes;
        let (mut method, call) = (expanding(), expanding().instructions.remove(0));
        // Each result takes the slot of the one before.
        for result in 6..16 {
            method.values.push(method.values[5].clone());
            let Instruction::Kernel { operator, .. } = call else { unreachable!() };
            let args = vec![0, 3, 4, result, result];
            method.instructions.push(Instruction::Kernel { operator, args });
        }
        method.outputs = vec![15, 0];
        let module = Module::builder(program(method)).limits(limits).open()?;
        let row = TensorView::new(&[1.0_f32, 2.0], [1, 2])?;
        module.session().run("forward", [row]).map(drop)
    };
    run(11 * 24).unwrap();
    assert_eq!(run(10 * 24).unwrap_err().limit(), Some(Limit::ArenaBytes));
}
