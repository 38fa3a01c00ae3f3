//! The conversions, elementwise functions and pools against plain arithmetic.

use proptest::collection::vec;
use proptest::prelude::*;

use super::*;
use crate::elementwise::{Operand, Unary};
use crate::pool::{Images, Window};
use crate::testing::{noise, setups};

/// Random values, half of them at the ends of the range.
pub(super) fn bytes(len: usize, seed: u64) -> Vec<i8> {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..len).map(|_| [i8::MIN, i8::MAX, rng.i8(..), rng.i8(..)][rng.usize(..4)]).collect()
}

pub(super) fn affine() -> impl Strategy<Value = Affine> {
    let zero_point = prop_oneof![Just(-128), Just(127), -128..128];
    (0.01_f32..0.1, zero_point).prop_map(|(scale, zero_point)| Affine { scale, zero_point })
}

pub(super) fn encoding() -> impl Strategy<Value = Encoding> {
    let bounds = prop_oneof![Just(f32::NEG_INFINITY..=f32::INFINITY), Just(0.0..=6.0_f32)];
    (affine(), bounds).prop_map(|(affine, bounds)| Encoding::new(affine, bounds))
}

fn real(affine: Affine, value: i8) -> f64 {
    f64::from(i32::from(value) - affine.zero_point) * f64::from(affine.scale)
}

/// Asserts that each result is a nearest value to the real one, give or take float rounding.
#[track_caller]
fn assert_nearest(actual: &[i8], expected: impl IntoIterator<Item = f64>, encoding: Encoding) {
    let expected: Vec<f64> = expected.into_iter().collect();
    assert_eq!(actual.len(), expected.len());
    for (index, (&actual, real)) in actual.iter().zip(expected).enumerate() {
        let steps = real / f64::from(encoding.affine.scale) + f64::from(encoding.affine.zero_point);
        let steps = steps.clamp(encoding.min.into(), encoding.max.into());
        assert!((f64::from(actual) - steps).abs() < 0.501, "at {index}: {actual} for {steps}");
    }
}

/// Mostly short and ragged, and sometimes long enough for several tasks.
fn length() -> impl Strategy<Value = usize> {
    prop_oneof![9 => 0_usize..70, 1 => 25_000_usize..25_100]
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(48))]

    #[test]
    fn conversions_match_the_scalar_ones(
        len in length(), from in affine(), to in encoding(), seed: u64,
    ) {
        let (reals, values) = (noise(len, seed), bytes(len, seed));
        for (isa, threads) in setups() {
            let (mut quantized, mut dequantized) = (vec![0; len], vec![0.0; len]);
            quantize(isa, threads, &reals, to, &mut quantized);
            prop_assert!(quantized.iter().copied().eq(reals.iter().map(|&x| to.encode(x))));
            dequantize(isa, threads, &values, from, &mut dequantized);
            prop_assert!(dequantized.into_iter().eq(values.iter().map(|&q| from.dequantize(q))));
            requantize(isa, threads, &values, from, to, &mut quantized);
            assert_nearest(&quantized, values.iter().map(|&q| real(from, q)), to);
            Table::new(isa, from, to, Unary::Abs).apply(threads, &values, &mut quantized);
            assert_nearest(&quantized, values.iter().map(|&q| real(from, q).abs()), to);
        }
    }

    #[test]
    fn each_row_is_quantized_over_its_own_range(
        rows in 1_usize..5, len in length(), shift in -6.0_f32..6.0, seed: u64,
    ) {
        let reals: Vec<f32> = noise(rows * len, seed).iter().map(|x| x + shift).collect();
        for (isa, threads) in setups() {
            let (mut values, mut affines) = (vec![0; rows * len], vec![Affine::zeroed(); rows]);
            quantize_rows(isa, threads, &reals, &mut values, &mut affines);
            let each = reals.chunks(len.max(1)).zip(values.chunks(len.max(1))).zip(affines);
            for ((reals, values), affine) in each {
                let low = reals.iter().copied().fold(0.0, f32::min);
                let high = reals.iter().copied().fold(0.0, f32::max);
                prop_assert!((affine.scale * 255.0 / (high - low) - 1.0).abs() < 1e-5);
                prop_assert!((affine.dequantize(-128) - low).abs() <= 0.501 * affine.scale);
                assert_nearest(values, reals.iter().map(|&x| x.into()), affine.into());
            }
        }
    }

    #[test]
    fn binary_functions_broadcast(
        axes in vec((1_usize..20, 0_usize..4), 3),
        affines in [affine(), affine()],
        to in encoding(),
        seed: u64,
    ) {
        let shape: Vec<usize> = axes.iter().map(|axis| axis.0).collect();
        let shapes = [0, 1].map(|side| -> Vec<usize> {
            axes.iter().map(|&(len, repeats)| if repeats == side { 1 } else { len }).collect()
        });
        let data = [0, 1].map(|side| bytes(shapes[side].iter().product(), seed ^ side as u64));
        let at = |side: usize, index: usize| {
            let own = &shapes[side];
            let [z, y, x] = [index / shape[2] / shape[1], index / shape[2] % shape[1], index % shape[2]];
            real(affines[side], data[side][(z % own[0] * own[1] + y % own[1]) * own[2] + x % own[2]])
        };
        let operands =
            [0, 1].map(|side| (Operand { data: &data[side][..], shape: &shapes[side] }, affines[side]));
        let mut target = vec![0; shape.iter().product()];
        for (isa, threads) in setups() {
            for function in [Binary::Add, Binary::Subtract, Binary::Multiply] {
                binary(isa, threads, function, operands, &shape, to, &mut target);
                let expected = (0..target.len()).map(|index| match function {
                    Binary::Add => at(0, index) + at(1, index),
                    Binary::Subtract => at(0, index) - at(1, index),
                    Binary::Multiply => at(0, index) * at(1, index),
                });
                assert_nearest(&target, expected, to);
            }
        }
    }

    #[test]
    fn max_pool_ignores_padding(
        kernel in [1_usize..4, 1_usize..4],
        stride in [1_usize..3, 1_usize..3],
        dilation in [1_usize..3, 1_usize..3],
        padding in [0_usize..2, 0_usize..2],
        channels in 1_usize..100,
        to in encoding(),
        seed: u64,
    ) {
        let (input, output) = ([5, 6], [3, 4]);
        let source = bytes(2 * input[0] * input[1] * channels, seed);
        let expected = (0..2 * output[0] * output[1] * channels).map(|index| {
            let (pixel, channel) = (index / channels, index % channels);
            let place = [pixel / output[1] % output[0], pixel % output[1]];
            let taps = |axis: usize| {
                let tap = move |tap| place[axis] * stride[axis] + tap * dilation[axis];
                let inside = move |at: usize| at.checked_sub(padding[axis]).filter(|&at| at < input[axis]);
                (0..kernel[axis]).map(tap).filter_map(inside)
            };
            let image = pixel / (output[0] * output[1]);
            let pixels = taps(0).flat_map(|y| taps(1).map(move |x| (image * input[0] + y) * input[1] + x));
            pixels.map(|pixel| source[pixel * channels + channel]).fold(to.min, i8::max).min(to.max)
        });
        let expected: Vec<i8> = expected.collect();
        let (window, images) =
            (Window { kernel, stride, dilation, padding }, Images { input, output, channels });
        for (isa, threads) in setups() {
            let mut target = vec![0; expected.len()];
            max_pool(isa, threads, &window, &images, &source, to, &mut target);
            prop_assert_eq!(&target, &expected);
        }
    }

    #[test]
    fn global_average_rounds_the_mean(
        pixels in 1_usize..120, channels in 1_usize..90, from in affine(), to in encoding(), seed: u64,
    ) {
        let source = bytes(3 * pixels * channels, seed);
        for (isa, threads) in setups() {
            let mut target = vec![0; 3 * channels];
            global_average(isa, threads, [pixels, channels], &source, from, to, &mut target);
            let expected = (0..target.len()).map(|index| {
                let first = index / channels * pixels * channels + index % channels;
                let values = source[first..].iter().step_by(channels).take(pixels);
                values.map(|&value| real(from, value)).sum::<f64>() / pixels as f64
            });
            assert_nearest(&target, expected, to);
        }
    }
}

#[test]
fn quantizing_sends_ties_to_even_and_saturates() {
    let encoding = Affine { scale: 0.5, zero_point: 1 }.into();
    let reals = [0.25, 0.75, -0.25, 1e30, f32::INFINITY, f32::NEG_INFINITY, f32::NAN];
    for (isa, threads) in setups() {
        let mut values = [0; 7];
        quantize(isa, threads, &reals, encoding, &mut values);
        assert_eq!(values, [1, 3, 1, 127, 127, -128, -128]);
    }
}

#[test]
fn rows_without_a_usable_range_say_so_in_their_scale() {
    let reals = [0.0, 0.0, 1e-44, 0.0, 1.0, f32::NAN, f32::NEG_INFINITY, 1.0];
    for (isa, threads) in setups() {
        let (mut values, mut affines) = ([0; 8], [Affine::zeroed(); 4]);
        quantize_rows(isa, threads, &reals, &mut values, &mut affines);
        assert_eq!(affines.map(|affine| affine.scale.is_finite()), [true, true, false, false]);
        assert_eq!([affines[0].dequantize(values[0]), affines[1].dequantize(values[3])], [0.0; 2]);
    }
}
