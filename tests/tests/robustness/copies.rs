//! A copy that is left out changes no result, whatever the shapes.

use unladen::{Module, TensorView};

use crate::*;

#[test]
fn a_dynamic_expansion_that_is_left_out_still_expands() {
    let bounded = |offset| match floats(&[3, 2], Some(offset), Data::None) {
        Value::Tensor(tensor) => Value::Tensor(Box::new(Tensor { dynamic: true, ..*tensor })),
        other => other,
    };
    let [rows, columns] = [3_i64, 2].map(|size| Value::Scalar(size.into()));
    let (sizes, implicit) = (Value::Ints(vec![1, 2]), Value::Scalar(false.into()));
    let values = vec![bounded(0), rows, columns, sizes, implicit, bounded(64)];
    let mut method = calling("aten::expand_copy.out", values, &[0, 3, 4, 5, 5]);
    (method.inputs, method.outputs, method.arena_sizes) = (vec![0], vec![5, 0], vec![0, 128]);
    let mut session = Module::open(program(method)).unwrap().session();

    let (row, whole) = ([1.0_f32, 2.0], [1.0_f32, 2.0, 3.0, 4.0, 5.0, 6.0]);
    for input in [&row[..], &whole, &row, &whole] {
        let outputs =
            session.run("forward", [TensorView::new(input, [input.len() / 2, 2]).unwrap()]);
        let outputs = outputs.unwrap();
        let [copy, source] = [0, 1].map(|at| outputs.get(at).unwrap().as_slice::<f32>().unwrap());
        assert_eq!((copy, source), (&input.repeat(6 / input.len())[..], input));
        assert_eq!(copy.as_ptr() == source.as_ptr(), input.len() == 6);
    }
}
