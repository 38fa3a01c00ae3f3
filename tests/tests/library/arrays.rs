//! Conversions between tensors and the arrays of `ndarray`.

use ndarray::{Array, Array2, Array3, Array4, ArrayView2, ArrayView3, ArrayViewD, Axis, arr0, s};
use unladen::{Module, Tensor, TensorError, TensorView};

fn counting() -> Array3<i32> {
    Array::from_iter(0..24).into_shape_with_order((2, 3, 4)).unwrap()
}

#[test]
fn a_dense_array_is_borrowed_in_any_order_of_its_axes() {
    let array = counting();
    for axes in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
        let permuted = array.view().permuted_axes(axes);
        let tensor = TensorView::try_from(permuted).unwrap();
        assert_eq!(tensor.bytes().as_ptr(), array.as_ptr().cast());
        let logical = Vec::from_iter(permuted.iter().copied());
        assert_eq!(tensor.to_tensor().unwrap().as_slice::<i32>().unwrap(), logical);
        assert_eq!(ArrayView3::<i32>::try_from(tensor).unwrap(), permuted);

        let padded = permuted.insert_axis(Axis(1)).into_dyn();
        let tensor = TensorView::try_from(padded.view()).unwrap();
        assert_eq!(ArrayViewD::<i32>::try_from(tensor).unwrap(), padded);
    }
}

#[test]
fn an_array_that_is_not_dense_is_refused_or_copied() {
    for part in [s![.., .., ..;2], s![.., ..;-1, ..], s![.., 1.., ..]] {
        let array = counting().slice_move(part);
        assert!(matches!(TensorView::try_from(&array), Err(TensorError::NotDense { .. })));
        let tensor = Tensor::try_from(array.clone()).unwrap();
        assert_eq!(ArrayView3::<i32>::try_from(&tensor).unwrap(), array);
    }
    let array = counting();
    assert!(TensorView::try_from(array.broadcast((2, 2, 3, 4)).unwrap()).is_err());
}

#[test]
fn an_owned_array_gives_up_its_elements_and_no_others() {
    let array = counting();
    let start = array.as_ptr();
    assert_eq!(Tensor::try_from(array).unwrap().bytes().as_ptr(), start.cast());
    let row = Tensor::try_from(counting().slice_move(s![0, 1, ..])).unwrap();
    assert_eq!(row.as_slice::<i32>().unwrap(), [4, 5, 6, 7]);
}

#[test]
fn empty_arrays_and_numbers_convert() {
    for array in [Array2::<f32>::zeros((0, 3)).into_dyn(), arr0(2.5).into_dyn()] {
        let tensor = Tensor::try_from(array.clone()).unwrap();
        assert_eq!(ArrayViewD::<f32>::try_from(&tensor).unwrap(), array);
        assert_eq!(TensorView::try_from(&array).unwrap().layout(), tensor.layout());
    }
}

#[test]
fn another_type_or_rank_is_refused() {
    let tensor = Tensor::try_from(counting()).unwrap();
    assert!(matches!(ArrayView3::<f32>::try_from(&tensor), Err(TensorError::WrongType { .. })));
    assert!(matches!(
        ArrayView2::<i32>::try_from(&tensor),
        Err(TensorError::WrongRank { expected: 2, found: 3, .. })
    ));
}

#[test]
fn a_model_reads_a_transposed_array_in_logical_order() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/digits");
    let module = Module::builder(format!("{folder}/digits.pte"));
    let method = module.data(format!("{folder}/digits.ptd")).open().unwrap().method("forward");
    let seven = unladen::data::open(format!("{folder}/seven.safetensors")).unwrap();
    let seven = seven.tensor(seven.keys()[0]).unwrap();
    let pixels = seven.as_slice::<f32>().unwrap();

    let stored = Array4::from_shape_fn((8, 8, 1, 1), |(x, y, ..)| pixels[8 * y + x]);
    let outputs = method.unwrap().run([TensorView::try_from(stored.t()).unwrap()]).unwrap();
    assert!(ArrayView2::<f32>::try_from(&outputs[0]).unwrap()[[0, 7]] > 0.5);
}
