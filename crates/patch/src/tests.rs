#![allow(clippy::unwrap_used, reason = "helpers fail as the tests that call them do")]

use std::io::Cursor;

use proptest::collection::vec;
use proptest::prelude::*;
use sha2::{Digest, Sha256};

use crate::format::{BLOCK_LEN, Header};
use crate::write::{Pair, write};
use crate::{Patch, PatchError};

fn patch(base: &[u8], result: &[u8], pairs: Vec<Pair>) -> Vec<u8> {
    let mut patch = Vec::new();
    write(base, result, pairs, &mut patch, &|_| {}).unwrap();
    patch
}

fn applied(base: &[u8], patch: &[u8]) -> Result<Vec<u8>, PatchError> {
    let mut result = Vec::new();
    Patch::read(patch)?.apply(Cursor::new(base), &mut result)?;
    Ok(result)
}

fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// 16-bit elements that each moved by one of 16 amounts, which is a quarter of their bits.
fn nudged(base: &[u8]) -> Vec<u8> {
    let mut rng = fastrand::Rng::with_seed(7);
    let elements = base.as_chunks().0.iter().map(|&element| i16::from_le_bytes(element));
    elements.flat_map(|element| element.wrapping_add(rng.i16(-8..8)).to_le_bytes()).collect()
}

/// A base, a result and a patch with a step of each kind.
fn example() -> [Vec<u8>; 3] {
    let base = noise(1, 600);
    let result = [&base[..200], &nudged(&base[200..]), &[5; 50]].concat();
    let pair = Pair { new: 200..600, old: 200..600, width: Some(2) };
    let patch = patch(&base, &result, vec![pair]);
    [base, result, patch]
}

proptest! {
    #[test]
    fn any_pairs_give_the_result_exactly(
        base in vec(any::<u8>(), 0..300),
        result in vec(prop_oneof![Just(0), Just(255), any::<u8>()], 0..300),
        pairs in vec((any::<[usize; 4]>(), proptest::option::of(0..10_usize)), 0..5),
    ) {
        let range = |a: usize, b: usize, len: usize| {
            let [a, b] = [a % (len + 1), b % (len + 1)];
            a.min(b)..a.max(b)
        };
        let pairs = pairs.into_iter().map(|([a, b, c, d], width)| {
            Pair { new: range(a, b, result.len()), old: range(c, d, base.len()), width }
        });
        prop_assert_eq!(applied(&base, &patch(&base, &result, pairs.collect())).unwrap(), result);
    }
}

#[test]
fn differences_of_every_width_are_undone() {
    let (old, new) = (noise(1, 4096), noise(2, 4096));
    for width in crate::format::WIDTHS {
        let mut elements = crate::planes::subtract(&new, &old, width);
        crate::planes::add(&mut elements, &old, width);
        assert_eq!(elements, new, "{width}");
    }
}

#[test]
fn small_changes_cost_their_entropy_whether_or_not_the_width_is_known() {
    let base = noise(1, BLOCK_LEN + 5000);
    let result = nudged(&base);
    for width in [Some(2), None] {
        let patch =
            patch(&base, &result, vec![Pair { new: 0..base.len(), old: 0..base.len(), width }]);
        assert!(patch.len() < base.len() * 26 / 100, "{width:?}: {}", patch.len());
        assert!(applied(&base, &patch).unwrap() == result);
    }
}

#[test]
fn noise_costs_hardly_more_than_its_length_and_what_is_unchanged_one_step() {
    let (base, result) = (noise(1, 2 * BLOCK_LEN), noise(2, 2 * BLOCK_LEN));
    let unrelated = patch(&base, &result, Vec::new());
    assert!(unrelated.len() < result.len() + 1000);
    assert!(applied(&base, &unrelated).unwrap() == result);

    let same = patch(&base, &base, Vec::new());
    assert_eq!(same.len(), Header::LEN + 17 + 32);
    assert!(applied(&base, &same).unwrap() == base);
}

#[test]
fn another_base_is_refused_before_anything_is_written() {
    let [mut base, result, patch] = example();
    assert!(matches!(applied(&result, &patch), Err(PatchError::AlreadyApplied)));
    base[599] ^= 1;
    let mut output = Vec::new();
    let refusal = Patch::read(&patch[..]).unwrap().apply(Cursor::new(base), &mut output);
    assert!(matches!(refusal, Err(PatchError::WrongBase { .. })) && output.is_empty());
}

#[test]
fn every_cut_every_flipped_bit_and_any_addition_is_refused() {
    let [base, result, patch] = example();
    assert_eq!(applied(&base, &patch).unwrap(), result);
    for len in 0..patch.len() {
        assert!(matches!(applied(&base, &patch[..len]), Err(PatchError::Truncated)), "{len}");
    }
    for bit in 0..8 * patch.len() {
        let mut damaged = patch.clone();
        damaged[bit / 8] ^= 1 << (bit % 8);
        let error = applied(&base, &damaged).unwrap_err();
        let blames_patch = matches!(
            error,
            PatchError::Damaged(_) | PatchError::Truncated | PatchError::WrongKind(_)
        );
        assert!(blames_patch, "bit {bit}: {error}");
    }
    let longer = [&patch[..], &[0]].concat();
    assert!(matches!(applied(&base, &longer), Err(PatchError::Damaged(_))));
}

#[test]
fn a_later_version_and_a_false_result_are_told_from_damage() {
    let [base, _, patch] = example();
    let resealed = |at: usize| {
        let mut patch = patch.clone();
        patch[at] ^= 3;
        let check = Sha256::digest(&patch[..Header::LEN - 8]);
        patch[Header::LEN - 8..Header::LEN].copy_from_slice(&check[..8]);
        let end = patch.len() - 32;
        let checksum = Sha256::digest(&patch[..end]);
        patch[end..].copy_from_slice(&checksum);
        applied(&base, &patch)
    };
    assert!(matches!(resealed(8), Err(PatchError::Version(2))));
    assert!(matches!(resealed(Header::LEN - 9), Err(PatchError::WrongResult)));
}
