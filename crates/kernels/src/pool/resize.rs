//! Bilinear resizing.

use std::ops::Range;

use unladen_threads::{Chunks, Threads};

use super::Images;
use crate::gemm::split::ranges;
use crate::simd::{Floats, Isa, MAX_LANES, Simd, dispatch};
use crate::split::image_rows_per_task;

/// The most floats of a row of the result that are computed at a time.
const STRIP_LEN: usize = 1024;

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
    if target.is_empty() {
        return;
    }
    let (Images { output: [height, width], channels, .. }, input) = (*images, images.input);
    let (len, source_len) = (width * channels, input[1] * channels);
    let per_task = image_rows_per_task(threads, target.len() / len, len, 1);
    threads.for_each(Chunks::new(target, per_task * len), |task, part| {
        let mut stretched = [[0.0; STRIP_LEN + MAX_LANES]; 2];
        for pixels in ranges(width, (STRIP_LEN / channels).max(1)) {
            for lanes in ranges(channels, STRIP_LEN) {
                let start = pixels.start * channels + lanes.start;
                let strip = Strip { across, channels, pixels: pixels.clone(), lanes };
                // Rows of the source are stretched once, and kept by their parity.
                let mut held = [None; 2];
                for (row, index) in part.chunks_exact_mut(len).zip(task * per_task..) {
                    let (rows, share) = down.sample(index % height);
                    let rows = rows.map(|row| index / height * input[0] + row);
                    dispatch!(isa, |simd| {
                        for row in rows {
                            if held[row % 2].replace(row) != Some(row) {
                                strip.stretch(
                                    simd,
                                    &source[row * source_len..],
                                    &mut stretched[row % 2],
                                );
                            }
                        }
                        let to = &mut row[start..][..strip.pixels.len() * strip.lanes.len()];
                        blend_rows(simd, rows.map(|row| &stretched[row % 2][..]), share, to);
                    });
                }
            }
        }
    });
}

/// A run of a row of the result: whole pixels, or some channels of one.
struct Strip {
    across: Sampler,
    channels: usize,
    pixels: Range<usize>,
    lanes: Range<usize>,
}

impl Strip {
    /// Resizes a row of the source along its width. Whole vectors are written, which may overhang.
    #[inline(always)]
    fn stretch<S: Simd>(&self, simd: S, row: &[f32], to: &mut [f32]) {
        for (index, x) in self.pixels.clone().enumerate() {
            let (columns, share) = self.across.sample(x);
            let [left, right] =
                columns.map(|column| &row[column * self.channels + self.lanes.start..]);
            let to =
                &mut to[index * self.lanes.len()..][..self.lanes.len().next_multiple_of(S::LANES)];
            blend_rows(simd, [left, right], share, to);
        }
    }
}

#[inline(always)]
fn blend_rows<S: Simd>(simd: S, [first, second]: [&[f32]; 2], share: f32, to: &mut [f32]) {
    for (index, chunk) in to.chunks_mut(S::LANES).enumerate() {
        let at = index * S::LANES;
        let (first, second) = (simd.load_partial(&first[at..]), simd.load_partial(&second[at..]));
        simd.store_partial(blend(simd, first, second, share), chunk);
    }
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
