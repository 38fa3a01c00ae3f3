//! Bilinear resizing.

use unladen_threads::Threads;

use super::Images;
use crate::simd::{Floats, Isa, Simd, dispatch};

/// Resizes each image, sampling at pixel centres or, with `align_corners`, from corner to corner.
pub fn resize_bilinear(
    isa: Isa,
    threads: &Threads,
    align_corners: bool,
    images: &Images,
    source: &[f32],
    target: &mut [f32],
) {
    let [down, across] =
        [0, 1].map(|axis| Sampler::new(images.input[axis], images.output[axis], align_corners));
    let (channels, row_len) = (images.channels, images.input[1] * images.channels);
    images.for_each_row(threads, 4, source, target, |image, y, row| {
        let (rows, lower_share) = down.sample(y);
        let rows = rows.map(|row| &image[row * row_len..][..row_len]);
        dispatch!(isa, |simd| {
            for (x, pixel) in row.chunks_exact_mut(channels).enumerate() {
                let (columns, right_share) = across.sample(x);
                for (index, chunk) in pixel.chunks_mut(lanes(simd)).enumerate() {
                    let at = columns.map(|column| column * channels + index * lanes(simd));
                    let upper = blend_row(simd, rows[0], at, right_share);
                    let lower = blend_row(simd, rows[1], at, right_share);
                    simd.store_partial(blend(simd, upper, lower, lower_share), chunk);
                }
            }
        });
    });
}

#[inline(always)]
fn lanes<S: Simd>(_: S) -> usize {
    S::LANES
}

#[inline(always)]
fn blend_row<S: Simd>(simd: S, row: &[f32], [left, right]: [usize; 2], share: f32) -> S::F32 {
    blend(simd, simd.load_partial(&row[left..]), simd.load_partial(&row[right..]), share)
}

#[inline(always)]
fn blend<S: Simd>(simd: S, first: S::F32, second: S::F32, share: f32) -> S::F32 {
    second.mul_add(simd.splat(share), first * simd.splat(1.0 - share))
}

/// Maps positions of the result to the source along one axis.
#[derive(Clone, Copy)]
struct Sampler {
    scale: f32,
    centre: f32,
    last: usize,
}

impl Sampler {
    fn new(input: usize, output: usize, align_corners: bool) -> Self {
        let last = input.saturating_sub(1);
        if align_corners {
            Self { scale: last as f32 / output.saturating_sub(1).max(1) as f32, centre: 0.0, last }
        } else {
            Self { scale: input as f32 / output as f32, centre: 0.5, last }
        }
    }

    /// The two neighbours of a position, and the share of the second.
    #[inline(always)]
    fn sample(self, index: usize) -> ([usize; 2], f32) {
        let position = ((index as f32 + self.centre) * self.scale - self.centre).max(0.0);
        let first = (position as usize).min(self.last);
        ([first, (first + 1).min(self.last)], (position - first as f32).min(1.0))
    }
}
