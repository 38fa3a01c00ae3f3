use proptest::prelude::*;

use super::*;
use crate::testing::pools;

/// Strides that lay `shape` out in a random order, with gaps if `gaps` is set.
fn random_strides(rng: &mut fastrand::Rng, shape: &[usize], gaps: bool) -> (Vec<usize>, usize) {
    let mut order: Vec<usize> = (0..shape.len()).collect();
    rng.shuffle(&mut order);
    let (mut strides, mut len) = (vec![0; shape.len()], 1);
    for axis in order {
        strides[axis] = len + usize::from(gaps && rng.bool());
        len = strides[axis] * shape[axis].max(1);
    }
    (strides, len)
}

fn check(shape: &[usize], size: usize, gaps: bool, seed: u64) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let (mut from, source_len) = random_strides(&mut rng, shape, gaps);
    let (to, target_len) = random_strides(&mut rng, shape, gaps);
    from.iter_mut().filter(|_| gaps && rng.u8(..4) == 0).for_each(|stride| *stride = 0);
    let source: Vec<u8> = (0..source_len * size).map(|_| rng.u8(..)).collect();

    let mut expected = vec![7; target_len * size];
    for mut index in 0..shape.iter().product() {
        let (mut read, mut write) = (0, 0);
        for (axis, len) in shape.iter().enumerate() {
            read += index % len * from[axis] * size;
            write += index % len * to[axis] * size;
            index /= len;
        }
        expected[write..write + size].copy_from_slice(&source[read..read + size]);
    }
    for threads in pools() {
        let mut actual = vec![7; expected.len()];
        let target = Strided { data: &mut actual[..], strides: &to };
        copy(threads, size, shape, Strided { data: &source, strides: &from }, target);
        assert!(actual == expected, "{shape:?} of {size} bytes, {from:?} to {to:?}");
    }
}

proptest! {
    #[test]
    fn matches_an_element_by_element_copy(
        shape in prop_oneof![
            prop::collection::vec(0..5_usize, 0..6),
            prop::collection::vec(1..40_usize, 2..4),
        ],
        size in 0..5_u32,
        gaps: bool,
        seed: u64,
    ) {
        check(&shape, 1 << size, gaps, seed);
    }
}

#[test]
fn large_copies_are_split_into_blocks_and_tasks() {
    for (seed, size) in [1, 2, 4, 8, 16].repeat(2).into_iter().enumerate() {
        check(&[2, 301, 263], size, seed % 3 == 0, seed as u64);
    }
}

#[test]
fn transposes_by_a_permutation() {
    let mut target = [0; 6];
    transpose(&Threads::serial(), 1, &[1, 2, 3], &[2, 0, 1], &[1, 2, 3, 4, 5, 6], &mut target);
    assert_eq!(target, [1, 4, 2, 5, 3, 6]);
}

#[test]
#[should_panic(expected = "overlaps itself")]
fn refuses_a_target_that_overlaps_itself() {
    let source = Strided { data: &[0; 4][..], strides: &[2, 1] };
    copy(&Threads::serial(), 1, &[2, 2], source, Strided { data: &mut [0; 4], strides: &[1, 1] });
}

#[test]
#[should_panic(expected = "overruns")]
fn refuses_a_view_longer_than_its_data() {
    transpose(&Threads::serial(), 2, &[2, 2], &[1, 0], &[0; 7], &mut [0; 8]);
}

#[test]
fn the_planes_of_color_images_are_interleaved() {
    let (images, pixels) = (2, 2101);
    for size in [1, 2, 4, 8] {
        let planes: Vec<u8> = (0..images * 3 * pixels * size).map(|at| (at % 251) as u8).collect();
        let mut target = vec![0; planes.len()];
        transpose(&Threads::serial(), size, &[images, 3, pixels], &[0, 2, 1], &planes, &mut target);
        for (at, element) in target.chunks(size).enumerate() {
            let from = (at / 3 / pixels * 3 + at % 3) * pixels + at / 3 % pixels;
            assert_eq!(element, &planes[from * size..][..size]);
        }
    }
}
