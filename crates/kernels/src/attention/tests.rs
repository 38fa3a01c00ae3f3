use half::f16;
use proptest::prelude::*;

use super::few::KEY_BLOCK;
use super::*;
use crate::gemm::Values;
use crate::testing::{assert_close, noise, setups};

fn vector(sequence: &Sequence<'_>, position: usize, head: usize, dim: usize) -> Vec<f64> {
    let index = position * sequence.heads + head;
    let element = |at: usize| match sequence.vectors {
        Vectors::Float(Values::F32(values)) => f64::from(values[at]),
        Vectors::Float(Values::F16(values)) => f64::from(values[at]),
        Vectors::Float(Values::Bf16(values)) => f64::from(values[at]),
        Vectors::Int8 { values, zero_points, scales } => {
            (f64::from(values[at]) - f64::from(zero_points[index])) * f64::from(scales[index])
        }
    };
    (index * dim..(index + 1) * dim).map(element).collect()
}

fn plain(attention: &Attention<'_>, position: usize, head: usize) -> Vec<f64> {
    let Attention { queries, keys, values, dim, scale, visibility } = *attention;
    let (query, head) =
        (vector(&queries, position, head, dim), head / (queries.heads / keys.heads));
    let score = |key: usize| {
        let dot: f64 = query.iter().zip(vector(&keys, key, head, dim)).map(|(q, k)| q * k).sum();
        dot * f64::from(scale)
            + match visibility {
                Visibility::Causal { start } if key > start + position => f64::NEG_INFINITY,
                Visibility::Mask(mask) => f64::from(mask[position * keys.len + key]),
                _ => 0.0,
            }
    };
    let weights: Vec<f64> = (0..keys.len).map(|key| score(key).exp()).collect();
    let total = weights.iter().sum::<f64>().max(f64::MIN_POSITIVE);
    let mut result = vec![0.0; dim];
    for (key, weight) in weights.iter().enumerate() {
        let value = vector(&values, key, head, dim);
        result.iter_mut().zip(value).for_each(|(sum, value)| *sum += value * weight / total);
    }
    result
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(24))]

    #[test]
    fn attention_matches_a_plain_one(
        (len, key_len) in prop_oneof![(0..40_usize, 0..30_usize), (1..4_usize, 250..530_usize), (9..25_usize, 60..140_usize)],
        (key_heads, group, dim) in (1..3_usize, prop_oneof![6 => 1..4_usize, 1 => 5..7_usize], 1..20_usize),
        (storage, visibility, seed) in (0..3_usize, 0..3_usize, 0..1000_u64),
    ) {
        let count = (len * group).max(key_len) * key_heads;
        let floats = noise((count + 2) * dim, seed);
        let halves: Vec<f16> = floats.iter().map(|&value| f16::from_f32(value)).collect();
        let ints: Vec<i8> = floats.iter().map(|value| (value * 32.0) as i8).collect();
        let scales: Vec<f32> = floats.iter().map(|value| 0.02 + value / 400.0).collect();
        let sequence = |skip: usize, len, heads| {
            let vectors = [
                Vectors::Float(Values::F32(&floats[skip..])),
                Vectors::Float(Values::F16(&halves[skip..])),
                Vectors::Int8 { values: &ints[skip..], zero_points: &ints, scales: &scales },
            ];
            Sequence { vectors: vectors[storage], len, heads }
        };
        // The first query sees nothing, and the second nothing in its first block of keys.
        let mut mask = noise(len * key_len, seed + 1);
        mask.iter_mut().take(key_len + KEY_BLOCK.min(key_len / 2 + 130)).for_each(|m| *m = f32::NEG_INFINITY);
        // With an even seed, no query sees the first keys, as behind a sliding window.
        for row in mask.chunks_exact_mut(key_len.max(1)).filter(|_| seed % 2 == 0) {
            row[..key_len / 3].fill(f32::NEG_INFINITY);
        }
        let start = key_len.saturating_sub(len);
        let attention = Attention {
            queries: sequence(0, len, key_heads * group),
            keys: sequence(1, key_len, key_heads),
            values: sequence(2, key_len, key_heads),
            dim,
            scale: 0.1,
            visibility: [Visibility::All, Visibility::Causal { start }, Visibility::Mask(&mask)][visibility],
        };
        let heads = key_heads * group;
        let expected: Vec<f64> =
            (0..len * heads).flat_map(|query| plain(&attention, query / heads, query % heads)).collect();
        for (isa, threads) in setups() {
            let mut output = vec![f32::NAN; expected.len()];
            attention.run(isa, threads, &mut output, &mut vec![f32::NAN; attention.scratch_len(threads)]);
            assert_close(&output, &expected, 5e-5);
        }
    }
}
