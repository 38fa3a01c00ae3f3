//! Sources, byte handles, derived copies and layouts.

use std::io::Write;

use proptest::prelude::*;
use unladen_tensor::{Bytes, DimOrder, Layout, ScalarType, Shape, Source, TensorError, TensorView};

#[test]
fn every_kind_of_source_gives_the_same_bytes() {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(b"weights").unwrap();
    let range = |offset, len| Source::file_range(file.reopen().unwrap(), offset, len).open();
    for source in [Source::map(file.path()), Source::read(file.path()), Source::memory(b"weights")]
    {
        assert_eq!(&*source.open().unwrap().bytes, b"weights");
    }
    assert_eq!(&*range(1, 5).unwrap().bytes, b"eight");
    assert!(range(7, 0).unwrap().bytes.is_empty());
    let error = range(3, 5).unwrap_err().to_string();
    assert!(error.ends_with("5 bytes are wanted at offset 3, but the file has 7"), "{error}");
    let error = Source::map(file.path().parent().unwrap()).open().unwrap_err();
    assert_eq!(error.cause.kind(), std::io::ErrorKind::IsADirectory);
}

#[test]
fn only_misaligned_bytes_are_copied_and_only_once() {
    let bytes = Bytes::build(12, |bytes| bytes[1..5].copy_from_slice(b"abcd")).unwrap();
    let aligned = |offset| bytes.slice(offset, 4).unwrap().aligned(4).unwrap();
    assert_eq!(aligned(4).as_ptr(), bytes[4..].as_ptr());
    let copy = aligned(1);
    assert_eq!((&*copy, copy.as_ptr().addr() % 4), (&b"abcd"[..], 0));
    assert_eq!(aligned(1).as_ptr(), copy.as_ptr());
    assert!(bytes.slice(9, 4).is_none() && bytes.slice(usize::MAX, 2).is_none());
}

#[test]
fn derived_copies_are_shared_by_range_and_form() {
    let bytes = Bytes::from(vec![1, 2, 3, 4]);
    let first_byte = |offset, form, add: u8| {
        let derived = bytes.slice(offset, 2).unwrap().derive(form, 1);
        derived.get_or_build(|source, copy| copy[0] = source[0] + add).unwrap()[0]
    };
    assert_eq!(first_byte(0, "plus", 10), 11);
    assert_eq!(first_byte(0, "plus", 20), 11);
    assert_eq!(first_byte(0, "other", 20), 21);
    assert_eq!(first_byte(2, "plus", 10), 13);
}

#[test]
fn impossible_layouts_are_errors() {
    assert!(matches!(
        Layout::new(ScalarType::F32, [1; 17]),
        Err(TensorError::RankTooHigh { rank: 17, .. })
    ));
    let huge = usize::MAX / 4;
    assert!(matches!(Layout::new(ScalarType::F32, [0, huge]), Err(TensorError::TooLarge { .. })));
    assert!(matches!(Shape::from_sizes([2, -1]), Err(TensorError::InvalidSize { size: -1, .. })));
    for order in [&[0, 0][..], &[1, 2], &[-1, 0], &[0; 40]] {
        assert!(DimOrder::new(order).is_err(), "{order:?}");
    }
    assert!(matches!(Bytes::build(usize::MAX / 2, |_| {}), Err(TensorError::OutOfMemory { .. })));
}

proptest! {
    #[test]
    fn any_dim_order_copies_to_logical_order(
        (shape, order) in prop::collection::vec(0..4_usize, 0..5).prop_flat_map(|shape| {
            let order: Vec<u8> = (0..shape.len() as u8).collect();
            (Just(shape), Just(order).prop_shuffle())
        }),
    ) {
        let stored: Vec<i32> = (0..shape.iter().product::<usize>() as i32).collect();
        let view = TensorView::new(&stored, &shape)?.with_dim_order(DimOrder::new(&order)?)?;
        let offset = |flat: usize| {
            let index = |dim: usize| flat / shape[dim + 1..].iter().product::<usize>() % shape[dim];
            order.iter().map(|&dim| usize::from(dim)).fold(0, |at, dim| at * shape[dim] + index(dim))
        };
        let expected: Vec<i32> = (0..stored.len()).map(|flat| offset(flat) as i32).collect();
        let copy = view.to_tensor()?;
        prop_assert_eq!(copy.as_slice::<i32>()?, &expected);
        prop_assert_eq!(view.as_slice::<i32>().is_ok(), expected == stored);
    }
}
