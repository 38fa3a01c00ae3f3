//! Between real numbers and int8.

use unladen_threads::{Chunks, Threads};

use super::packed::{Encoder, Packed, scaled};
use super::{Affine, Encoding};
use crate::simd::{Floats, Isa, dispatch};
use crate::split::rows_per_task;

/// Calls `task` on parts of `target` that start on cache lines, each with the index of its start.
pub(super) fn for_each_part<T: Send>(
    threads: &Threads,
    target: &mut [T],
    task: impl Fn(usize, &mut [T]) + Sync,
) {
    let len = rows_per_task(threads, target.len(), 1).next_multiple_of(64);
    threads.for_each(Chunks::new(target, len), |index, part| task(index * len, part));
}

/// Rounds each value to the nearest that `encoding` has, ties to even.
pub fn quantize(
    isa: Isa,
    threads: &Threads,
    source: &[f32],
    encoding: Encoding,
    target: &mut [i8],
) {
    assert_eq!(source.len(), target.len());
    let factor = encoding.affine.scale.recip();
    for_each_part(threads, target, |start, part| {
        dispatch!(isa, |simd| scale_to_int8(simd, &source[start..], factor, encoding, part));
    });
}

#[inline(always)]
fn scale_to_int8<S: Packed>(simd: S, from: &[f32], factor: f32, encoding: Encoding, to: &mut [i8]) {
    let (encoder, factor) = (Encoder::new(simd, encoding), simd.splat(factor));
    for (from, to) in from.chunks(S::BYTES).zip(to.chunks_mut(S::BYTES)) {
        encoder.store(scaled::<S>(simd.load_floats(from), factor), to);
    }
}

/// Writes what each value stands for.
pub fn dequantize(isa: Isa, threads: &Threads, source: &[i8], affine: Affine, target: &mut [f32]) {
    #[inline(always)]
    fn body<S: Packed>(simd: S, from: &[i8], affine: Affine, to: &mut [f32]) {
        let (zero_point, scale) = (simd.splat_i32(affine.zero_point), simd.splat(affine.scale));
        for (from, to) in from.chunks(S::BYTES).zip(to.chunks_mut(S::BYTES)) {
            simd.store_floats(scaled::<S>(simd.load_centered(from, zero_point), scale), to);
        }
    }
    assert_eq!(source.len(), target.len());
    for_each_part(threads, target, |start, part| {
        dispatch!(isa, |simd| body(simd, &source[start..], affine, part));
    });
}

/// Quantizes each of `affines.len()` rows over its own range, widened to hold zero exactly.
///
/// A row with a NaN or an infinity gets a scale that is not finite, and so do its products.
pub fn quantize_rows(
    isa: Isa,
    threads: &Threads,
    source: &[f32],
    target: &mut [i8],
    affines: &mut [Affine],
) {
    assert_eq!(source.len(), target.len());
    if target.is_empty() {
        return affines.fill(Affine { scale: 1.0, zero_point: 0 });
    }
    let len = target.len() / affines.len();
    let rows = rows_per_task(threads, affines.len(), 2 * len);
    let parts = (Chunks::new(target, rows * len), Chunks::new(affines, rows));
    threads.for_each(parts, |task, (target, affines)| {
        let sources = source[task * rows * len..].chunks_exact(len);
        dispatch!(isa, |simd| {
            for ((from, to), affine) in sources.zip(target.chunks_exact_mut(len)).zip(affines) {
                let (factor, zero_point) = fit(range(simd, from));
                *affine = Affine { scale: factor.recip(), zero_point };
                scale_to_int8(simd, from, factor, Encoding::from(*affine), to);
            }
        });
    });
}

/// The least and the greatest of `values` and zero.
#[inline(always)]
fn range<S: Packed>(simd: S, values: &[f32]) -> [f32; 2] {
    let (mut low, mut high, mut poison) = (simd.zero(), simd.zero(), simd.zero());
    for chunk in values.chunks(S::HALVES) {
        let [a, b] = simd.load_floats(chunk);
        (low, high) = (low.at_most(a.at_most(b)), high.at_least(a.at_least(b)));
        // Zero for numbers, and NaN for anything else.
        poison = poison | (a * simd.zero()) | (b * simd.zero());
    }
    [low.min_lane(), high.max_lane() + poison.sum()]
}

/// The reciprocal of the scale, and the zero point, that ExecuTorch gives a range.
fn fit([low, high]: [f32; 2]) -> (f32, i32) {
    let factor = if low == high { 1.0 } else { (255.0 / (high - low)).clamp(0.0, f32::MAX) };
    let (low, high) = (low * factor, high * factor);
    let zero_point = if low + high > 1.0 { -128.0 - low } else { 127.0 - high };
    (factor, (zero_point.round_ties_even() as i8).into())
}
