//! No declaration, however wrong, yields a slice that is out of bounds or aliases a written one.

use std::sync::Arc;

use proptest::prelude::*;
use unladen_tensor::store::{Arena, Argument, Storage, Store, Values};
use unladen_tensor::{Access, Bytes, Layout, Scalar, ScalarType, TensorError};

fn floats(values: &mut Values, offset: usize, shape: &[usize], dynamic: bool) -> usize {
    let layout = Layout::new(ScalarType::F32, shape).expect("a small layout");
    values.push_tensor(layout, dynamic, Storage::Arena { arena: 0, offset })
}

fn store(values: Values) -> Store {
    Store::new(Arc::new(values), vec![Arena::new(64).expect("64 bytes")])
}

fn arguments<const N: usize>(list: [(usize, Access); N]) -> [Argument; N] {
    list.map(|(value, access)| Argument { value, access })
}

#[track_caller]
fn assert_refused<T>(result: Result<T, TensorError>, message: &str) {
    assert_eq!(result.err().map(|error| error.to_string()).as_deref(), Some(message));
}

#[test]
fn bad_storage_is_refused_by_name() {
    let mut values = Values::default();
    let (first, overlapping) =
        (floats(&mut values, 0, &[4], false), floats(&mut values, 12, &[4], false));
    let (outside, askew) =
        (floats(&mut values, 52, &[4], false), floats(&mut values, 18, &[4], false));
    let layout = Layout::new(ScalarType::U8, [2]).unwrap();
    let constant = values.push_tensor(layout, false, Storage::Constant(Bytes::from(vec![1, 2])));
    let nowhere = values.push_tensor(layout, false, Storage::None);
    let mut store = store(values);
    for (value, problem) in [
        (overlapping, "overlaps another output"),
        (outside, "lies outside its arena"),
        (askew, "is not aligned for its type"),
        (constant, "is a constant, but is written"),
        (nowhere, "has no storage"),
        (99, "names no value"),
    ] {
        let call = arguments([(first, Access::Write), (value, Access::Write)]);
        assert_refused(store.args(&call), &format!("argument 1 {problem}"));
    }

    let call = arguments([(first, Access::Write), (overlapping, Access::Read)]);
    let args = store.args(&call).unwrap();
    assert_refused(args.tensor(1), "argument 1 overlaps an output");
    assert_refused(args.in_place(1), "argument 1 is not declared as an output of that size");
    assert_refused(args.int(0), "argument 0 should be an int, but is a tensor");
    assert_refused(args.tensor(2), "argument 2 is missing");
    args.in_place(0).unwrap();
    assert_refused(args.in_place(0), "argument 0 is taken for writing twice");
}

#[test]
fn only_a_dynamic_tensor_resizes_and_only_within_its_bound() {
    let mut values = Values::default();
    let (fixed, dynamic) =
        (floats(&mut values, 0, &[2, 2], false), floats(&mut values, 16, &[2, 3], true));
    let (mut store, call) =
        (store(values), arguments([(fixed, Access::Write), (dynamic, Access::Write)]));
    let args = store.args(&call).unwrap();
    assert!(matches!(args.output(0, &[1, 4]), Err(TensorError::FixedShape { .. })));
    assert!(matches!(args.output(1, &[7, 1]), Err(TensorError::PastBound { .. })));
    assert!(matches!(args.output(1, &[6]), Err(TensorError::PastBound { .. })));
    assert_eq!(args.output(1, &[5, 1]).unwrap().bytes_mut().len(), 20);
    store.restore();
    assert_eq!(**store.args(&call).unwrap().layout(1).unwrap().shape(), [2, 3]);
}

#[test]
fn lists_views_and_moves_follow_later_changes() {
    let mut values = Values::default();
    let (source, size) = (floats(&mut values, 16, &[4], false), values.push_scalar(Scalar::Int(0)));
    let (sizes, moved) = (values.push_ints([size, size]), values.push_none());
    let view =
        values.push_tensor(Layout::new(ScalarType::F32, [4, 4]).unwrap(), true, Storage::None);
    let mut store = store(values);
    let call = arguments([(source, Access::Write), (view, Access::View), (size, Access::Assign)]);
    let args = store.args(&call).unwrap();
    args.in_place(0).unwrap().as_slice_mut().unwrap().copy_from_slice(&[1.0_f32, 2.0, 3.0, 4.0]);
    assert!(matches!(args.view(1, &[3, 2]), Err(TensorError::WrongLength { .. })));
    args.view(1, &[2, 2]).unwrap();
    args.assign(2, 7).unwrap();
    store.alias(view, moved).unwrap();

    let call = arguments([(moved, Access::Read), (sizes, Access::Read)]);
    let args = store.args(&call).unwrap();
    assert_eq!(args.tensor(0).unwrap().as_slice::<f32>().unwrap(), [1.0, 2.0, 3.0, 4.0]);
    assert_eq!(args.ints(1).unwrap(), [7, 7]);
}

proptest! {
    #[test]
    fn what_is_lent_for_writing_overlaps_nothing_else(
        tensors in prop::collection::vec((0..18_usize, 1..5_usize, 1..6_usize, any::<bool>()), 1..5),
    ) {
        let mut values = Values::default();
        let declare = |&(offset, bound, _, written): &(usize, usize, usize, bool)| Argument {
            value: floats(&mut values, 4 * offset, &[bound], true),
            access: if written { Access::Write } else { Access::Read },
        };
        let call: Vec<Argument> = tensors.iter().map(declare).collect();
        let mut store = store(values);
        let arena = store.arenas_mut()[0].as_ptr_range();
        let Ok(args) = store.args(&call) else { return Ok(()) };
        let mut lent = Vec::new();
        for (position, &(_, _, len, _)) in tensors.iter().enumerate() {
            lent.extend(args.tensor(position).map(|tensor| (tensor.bytes().as_ptr_range(), false)));
            lent.extend(args.output(position, &[len]).map(|tensor| (tensor.into_bytes().as_ptr_range(), true)));
        }
        for (index, (range, written)) in lent.iter().enumerate() {
            prop_assert!(arena.start <= range.start && range.end <= arena.end);
            for (other, also_written) in &lent[..index] {
                let overlap = other.start < range.end && range.start < other.end;
                prop_assert!(!overlap || !(written | also_written));
            }
        }
    }
}
