use half::f16;
use proptest::prelude::*;

use super::*;
use crate::gemm::Values;
use crate::testing::{assert_close, noise, setups};

fn vector(sequence: &Sequence<'_>, position: usize, head: usize) -> Vec<f64> {
    let start = position * sequence.strides.position + head * sequence.strides.head;
    let element = |at: usize| match sequence.vectors {
        Vectors::Float(Values::F32(values)) => f64::from(values[at]),
        Vectors::Float(Values::F16(values)) => f64::from(values[at]),
        Vectors::Float(Values::Bf16(values)) => f64::from(values[at]),
        Vectors::Int8 { values, zero_points, scales } => {
            let index = start / sequence.dim;
            (f64::from(values[at]) - f64::from(zero_points[index])) * f64::from(scales[index])
        }
    };
    (0..sequence.dim).map(|index| element(start + index * sequence.strides.element)).collect()
}

fn plain(attention: &Attention<'_>, position: usize, head: usize) -> Vec<f64> {
    let Attention { queries, keys, values, query_scale, scale, masks, causal_from, blind } =
        *attention;
    let query = vector(&queries, position, head);
    let key_head = head / (queries.heads / keys.heads);
    let weight = |key: usize| {
        if causal_from.is_some_and(|first| key > first + position) {
            return 0.0;
        }
        let dot: f64 = query.iter().zip(vector(&keys, key, key_head)).map(|(q, k)| q * k).sum();
        let terms = masks
            .iter()
            .flatten()
            .map(|mask| mask.row(position, head, key..key + 1)[0] * mask.factor);
        (dot * f64::from(query_scale * scale) + terms.map(f64::from).sum::<f64>()).exp()
    };
    let weights: Vec<f64> = (0..keys.len).map(weight).collect();
    let total: f64 = weights.iter().sum();
    if total == 0.0 {
        return vec![blind.into(); values.dim];
    }
    let mut result = vec![0.0; values.dim];
    for (key, weight) in weights.iter().enumerate() {
        for (sum, value) in result.iter_mut().zip(vector(&values, key, key_head)) {
            *sum += value * weight / total;
        }
    }
    result
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(48))]

    #[test]
    fn attention_matches_a_plain_one(
        (len, key_len) in prop_oneof![(0..40_usize, 0..30_usize), (1..4_usize, 250..530_usize), (9..25_usize, 60..140_usize)],
        (key_heads, group) in (1..3_usize, prop_oneof![6 => 1..4_usize, 1 => 5..7_usize]),
        (key_dim, value_dim, items) in (1..20_usize, prop_oneof![4 => 1..20_usize, 1 => 64..70_usize], 1..3_usize),
        (storage, orders, seed) in (0..3_usize, [0..3_usize, 0..3_usize, 0..3_usize], 0..1000_u64),
        (mask_kinds, is_causal) in ([0..6_usize, 0..12_usize], any::<bool>()),
    ) {
        let heads = key_heads * group;
        let floats = noise(((len * group).max(key_len) * key_heads + 2) * key_dim.max(value_dim) + 4, seed);
        let halves: Vec<f16> = floats.iter().map(|&value| f16::from_f32(value)).collect();
        let ints: Vec<i8> = floats.iter().map(|value| (value * 32.0) as i8).collect();
        let scales: Vec<f32> = floats.iter().map(|value| 0.02 + value / 400.0).collect();
        let sequence = |skip: usize, order: usize, len: usize, heads: usize, dim: usize| {
            let vectors = [
                Vectors::Float(Values::F32(&floats[skip..])),
                Vectors::Float(Values::F16(&halves[skip..])),
                Vectors::Int8 { values: &ints[skip..], zero_points: &ints, scales: &scales },
            ];
            let strides = match order {
                0 => Strides { position: heads * dim, head: dim, element: 1 },
                1 if storage != 2 => Strides { position: 1, head: len * dim, element: len },
                _ => Strides { position: dim, head: len * dim, element: 1 },
            };
            Sequence { vectors: vectors[storage], len, heads, dim, strides }
        };
        // The first query sees nothing, and the second nothing among its first keys.
        let mut terms = noise((len * heads + 2) * key_len, seed + 1);
        terms.iter_mut().take(key_len + key_len / 2).for_each(|term| *term = f32::NEG_INFINITY);
        // With an even seed, no query sees the first keys, as behind a sliding window.
        for row in terms.chunks_exact_mut(key_len.max(1)).filter(|_| seed % 2 == 0) {
            row[..key_len / 3].fill(f32::NEG_INFINITY);
        }
        let mask = |kind: usize| {
            let (skip, position_stride, head_stride) = match kind {
                0 => (0, key_len, 0),
                1 => (0, key_len, len * key_len),
                2 => (key_len, 0, 0),
                _ => return None,
            };
            Some(Mask { values: &terms[skip..], factor: if seed % 3 == 0 { 0.5 } else { 1.0 }, position_stride, head_stride })
        };
        let item = |index: usize| Attention {
            queries: sequence(index, orders[0], len, heads, key_dim),
            keys: sequence(index + 1, orders[1], key_len, key_heads, key_dim),
            values: sequence(index + 2, orders[2], key_len, key_heads, value_dim),
            query_scale: if seed % 5 < 2 { -0.5 } else { 1.0 },
            scale: 0.1,
            masks: mask_kinds.map(mask),
            causal_from: is_causal.then(|| key_len.saturating_sub(len)),
            blind: 7.0,
        };
        let result = |query: usize| plain(&item(query / heads / len), query / heads % len, query % heads);
        let expected: Vec<f64> = (0..items * len * heads).flat_map(result).collect();
        let batch = Batch { len: items, item: &item };
        for (isa, threads) in setups() {
            let mut output = vec![f32::NAN; expected.len()];
            let mut scratch = vec![f32::NAN; batch.sizes().scratch_len(threads)];
            batch.run(isa, threads, &mut output, &mut scratch);
            assert_close(&output, &expected, 5e-5);
        }
    }
}
