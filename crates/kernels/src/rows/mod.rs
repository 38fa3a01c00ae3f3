//! Reductions and normalisations along the last dimension of a row-major tensor.
//!
//! Sums keep `f32` partial results over short runs only, so their error does not grow with the
//! row's length.

pub(crate) mod softmax;
#[cfg(test)]
mod tests;

use std::convert::identity;
use std::ops::Add;

use unladen_threads::{Chunks, Threads};

pub use self::softmax::{log_softmax, softmax};
use crate::elementwise::map;
use crate::simd::{Floats, Isa, Simd, dispatch};
use crate::split::rows_per_task;

/// Elements that are summed in `f32` before the result is added in `f64`.
const RUN: usize = 1024;

/// What a row is reduced to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reduction {
    /// The sum.
    Sum,
    /// The mean, which is NaN for an empty row.
    Mean,
    /// The sum of the squares.
    SumOfSquares,
}

/// Reduces each row of `width` elements in `source` to one element of `target`.
pub fn reduce(
    isa: Isa,
    threads: &Threads,
    reduction: Reduction,
    width: usize,
    source: &[f32],
    target: &mut [f32],
) {
    let per_task = rows_per_task(threads, target.len(), width / 2);
    threads.for_each(Chunks::new(target, per_task), |task, results| {
        dispatch!(isa, |simd| {
            for (result, row) in results.iter_mut().zip(task * per_task..) {
                let row = &source[row * width..][..width];
                *result = match reduction {
                    Reduction::Sum => sum(simd, row, identity),
                    Reduction::Mean => sum(simd, row, identity) / width as f64,
                    Reduction::SumOfSquares => sum_of_squares(simd, row),
                } as f32;
            }
        });
    });
}

/// Divides each row of `source`, or else of `target`, by `sqrt(mean(x²) + epsilon)`.
pub(crate) fn rms_norm(
    isa: Isa,
    width: usize,
    epsilon: f32,
    source: Option<&[f32]>,
    target: &mut [f32],
) {
    dispatch!(isa, |simd| {
        for (index, target) in target.chunks_exact_mut(width).enumerate() {
            let row = source.map(|source| &source[index * width..][..width]);
            let mean = (sum_of_squares(simd, row.unwrap_or(target)) / width as f64) as f32;
            let factor = simd.splat(1.0 / (mean + epsilon).sqrt());
            map(
                simd,
                row,
                target,
                #[inline(always)]
                |x| x * factor,
            );
        }
    });
}

/// The parameters of a layer norm.
#[derive(Clone, Copy, Debug)]
pub struct LayerNorm<'a> {
    /// Elements in a row, and in `scale` and `bias`.
    pub width: usize,
    /// Multiplies each normalised row.
    pub scale: Option<&'a [f32]>,
    /// Is added last.
    pub bias: Option<&'a [f32]>,
    /// Is added to the variance.
    pub epsilon: f32,
}

/// Normalises each row, and records its mean and the reciprocal of its standard deviation.
///
/// The variance is taken around the mean, so rows far from zero lose no precision.
pub fn layer_norm(
    isa: Isa,
    threads: &Threads,
    norm: LayerNorm<'_>,
    source: &[f32],
    target: &mut [f32],
    [means, inverse_deviations]: [&mut [f32]; 2],
) {
    let (rows, width) = (means.len(), norm.width);
    assert!(target.len() == rows * width && inverse_deviations.len() == rows);
    let per_task = rows_per_task(threads, rows, 3 * width);
    let parts = (
        Chunks::new(target, per_task * width),
        Chunks::new(means, per_task),
        Chunks::new(inverse_deviations, per_task),
    );
    threads.for_each(parts, |task, (target, means, inverse_deviations)| {
        let source = source[task * per_task * width..].chunks_exact(width);
        dispatch!(isa, |simd| {
            for (index, (row, target)) in source.zip(target.chunks_exact_mut(width)).enumerate() {
                (means[index], inverse_deviations[index]) =
                    normalize(simd, norm, Some(row), target);
            }
        });
    });
}

/// Normalises each row of `source`, or else of `target`, on one thread.
pub(crate) fn normalize_each(
    isa: Isa,
    norm: LayerNorm<'_>,
    source: Option<&[f32]>,
    target: &mut [f32],
) {
    dispatch!(isa, |simd| {
        for (index, target) in target.chunks_exact_mut(norm.width).enumerate() {
            let row = source.map(|source| &source[index * norm.width..][..norm.width]);
            normalize(simd, norm, row, target);
        }
    });
}

/// Gives the mean, and the reciprocal of the standard deviation.
#[inline(always)]
fn normalize<S: Simd>(
    simd: S,
    norm: LayerNorm<'_>,
    source: Option<&[f32]>,
    target: &mut [f32],
) -> (f32, f32) {
    let row = source.unwrap_or(target);
    let count = row.len() as f64;
    let mean = (sum(simd, row, identity) / count) as f32;
    let centre = simd.splat(mean);
    let variance = sum(
        simd,
        row,
        #[inline(always)]
        |x| (x - centre) * (x - centre),
    ) / count;
    let inverse_deviation = 1.0 / (variance as f32 + norm.epsilon).sqrt();
    let factor = simd.splat(inverse_deviation);
    let mut at = 0;
    map(
        simd,
        source,
        target,
        #[inline(always)]
        |x| {
            let mut y = (x - centre) * factor;
            if let Some(scale) = norm.scale {
                y = y * simd.load_partial(&scale[at..]);
            }
            if let Some(bias) = norm.bias {
                y = y + simd.load_partial(&bias[at..]);
            }
            at += S::LANES;
            y
        },
    );
    (mean, inverse_deviation)
}

/// The sum of `term` of each element.
#[inline(always)]
fn sum<S: Simd>(simd: S, row: &[f32], term: impl Fn(S::F32) -> S::F32) -> f64 {
    let mut total = 0.0;
    for run in row.chunks(RUN) {
        total += f64::from(fold(simd, run, 0.0, &term, Add::add).sum());
    }
    total
}

#[inline(always)]
fn sum_of_squares<S: Simd>(simd: S, row: &[f32]) -> f64 {
    sum(
        simd,
        row,
        #[inline(always)]
        |x| x * x,
    )
}

/// The largest element that is not NaN.
#[inline(always)]
fn max<S: Simd>(simd: S, row: &[f32]) -> f32 {
    fold(simd, row, f32::NEG_INFINITY, &identity, Floats::at_least).max_lane()
}

/// Combines `term` of each element lane by lane, in four chains that hide the latency.
#[inline(always)]
fn fold<S: Simd>(
    simd: S,
    row: &[f32],
    neutral: f32,
    term: &impl Fn(S::F32) -> S::F32,
    combine: impl Fn(S::F32, S::F32) -> S::F32,
) -> S::F32 {
    let neutral = simd.splat(neutral);
    let mut chains = [neutral; 4];
    let mut groups = row.chunks_exact(4 * S::LANES);
    for group in &mut groups {
        for (index, chain) in chains.iter_mut().enumerate() {
            *chain = combine(*chain, (*term)(simd.load(&group[index * S::LANES..])));
        }
    }
    let mut result = combine(combine(chains[0], chains[1]), combine(chains[2], chains[3]));
    for chunk in groups.remainder().chunks(S::LANES) {
        let terms = (*term)(simd.load_partial(chunk));
        result = combine(result, terms.select(simd.first_lanes(chunk.len()), neutral));
    }
    result
}
