//! The softmax of rows, and its logarithm.

use unladen_threads::{Chunks, Threads};

use super::{RUN, max, sum};
use crate::elementwise::{map, math};
use crate::simd::{Floats, Isa, Simd, dispatch};
use crate::split::rows_per_task;

/// The time for one element, in additions.
pub(crate) const COST: usize = 6;
/// Rows that go through each pass together. One short row alone would wait for its reductions.
const GROUP: usize = 8;

/// The softmax of each row of `width` elements. A row with NaN, `+∞` or only `-∞` gives NaN.
pub fn softmax(isa: Isa, threads: &Threads, width: usize, source: &[f32], target: &mut [f32]) {
    for_each_band(threads, width, source, target, |source, target| {
        apply(isa, width, false, Some(source), target);
    });
}

/// As [`softmax`] on one thread, and in place if there is no `source`. If it `is_guarded`, a row
/// of nothing but `-∞` gives zeros.
pub(crate) fn apply(
    isa: Isa,
    width: usize,
    is_guarded: bool,
    source: Option<&[f32]>,
    target: &mut [f32],
) {
    let len = width * (RUN / width).clamp(1, GROUP);
    dispatch!(isa, |simd| {
        for (index, rows) in target.chunks_mut(len).enumerate() {
            let source = source.map(|source| &source[index * len..][..rows.len()]);
            apply_to_group(simd, width, is_guarded, source, rows);
        }
    });
}

#[inline(always)]
fn apply_to_group<S: Simd>(
    simd: S,
    width: usize,
    is_guarded: bool,
    source: Option<&[f32]>,
    target: &mut [f32],
) {
    let mut maxima = [0.0; GROUP];
    let mut totals = [0.0; GROUP];
    let mut is_hidden = [false; GROUP];
    let rows = target.len() / width;
    for row in 0..rows {
        let elements = &source.unwrap_or(target)[row * width..][..width];
        maxima[row] = max(simd, elements);
        // The maximum passes over NaN, which is not hidden.
        is_hidden[row] = is_guarded
            && maxima[row] == f32::NEG_INFINITY
            && !elements.iter().any(|element| element.is_nan());
    }
    for (row, total) in totals[..rows].iter_mut().enumerate() {
        for start in (row * width..(row + 1) * width).step_by(RUN) {
            let run = start..(start + RUN).min((row + 1) * width);
            let source = source.map(|source| &source[run.clone()]);
            *total += f64::from(exponentiate(simd, maxima[row], source, &mut target[run]));
        }
    }
    for (row, &total) in totals[..rows].iter().enumerate() {
        if is_hidden[row] {
            target[row * width..][..width].fill(0.0);
            continue;
        }
        let scale = simd.splat(1.0 / total as f32);
        map(
            simd,
            None,
            &mut target[row * width..][..width],
            #[inline(always)]
            |x| x * scale,
        );
    }
}

/// Writes `e^(x - max)` of each element, and returns the sum of those.
#[inline(always)]
fn exponentiate<S: Simd>(simd: S, max: f32, source: Option<&[f32]>, target: &mut [f32]) -> f32 {
    let (max, mut total, mut at) = (simd.splat(max), simd.zero(), 0);
    let mut chunks = target.chunks_exact_mut(S::LANES);
    for chunk in &mut chunks {
        let x = simd.load(source.map_or(&*chunk, |source| &source[at..at + S::LANES]));
        let power = math::exp_nonpositive(simd, x - max);
        simd.store(power, chunk);
        (total, at) = (total + power, at + S::LANES);
    }
    let rest = chunks.into_remainder();
    if !rest.is_empty() {
        let x = simd.load_partial(source.map_or(&*rest, |source| &source[at..]));
        let lanes = simd.first_lanes(rest.len());
        let power = math::exp_nonpositive(simd, (x - max).select(lanes, simd.zero()));
        simd.store_partial(power, rest);
        total = total + power.select(lanes, simd.zero());
    }
    total.sum()
}

/// The logarithm of [`softmax`], without its underflow.
pub fn log_softmax(isa: Isa, threads: &Threads, width: usize, source: &[f32], target: &mut [f32]) {
    for_each_band(threads, width, source, target, |source, target| {
        dispatch!(isa, |simd| {
            for (row, target) in source.chunks_exact(width).zip(target.chunks_exact_mut(width)) {
                let max = simd.splat(max(simd, row));
                let total = sum(
                    simd,
                    row,
                    #[inline(always)]
                    |x| math::exp_nonpositive(simd, x - max),
                );
                let shift = simd.splat(total.ln() as f32);
                map(
                    simd,
                    Some(row),
                    target,
                    #[inline(always)]
                    |x| x - max - shift,
                );
            }
        });
    });
}

/// Calls `band` with runs of whole rows, each of which costs about an exponential per element.
fn for_each_band(
    threads: &Threads,
    width: usize,
    source: &[f32],
    target: &mut [f32],
    band: impl Fn(&[f32], &mut [f32]) + Sync,
) {
    assert_eq!(source.len(), target.len());
    let len = width * rows_per_task(threads, target.len() / width.max(1), COST * width);
    threads.for_each(Chunks::new(target, len), |task, part| {
        band(&source[task * len..][..part.len()], part);
    });
}
