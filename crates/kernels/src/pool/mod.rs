//! Pooling and resizing of NHWC images.

mod resize;
#[cfg(test)]
mod tests;
mod window;

use std::ops::Add;

use unladen_threads::{Chunks, Threads};

pub use resize::resize_bilinear;
pub use window::{Taps, Window};

use crate::gemm::workspace::Workspace;
use crate::rows::{self, Reduction};
use crate::simd::{Floats, Isa, Simd, dispatch};
use crate::split::{image_rows_per_task, rows_per_task};

/// Vectors of channels that are folded together, which share the work of finding each tap.
const GROUP: usize = 4;

/// The sizes of a source and its result, as height and width. The slices give the batch size.
#[derive(Clone, Copy, Debug)]
pub struct Images {
    /// Of the source. Not zero.
    pub input: [usize; 2],
    /// Of the result.
    pub output: [usize; 2],
    /// Of both.
    pub channels: usize,
}

impl Images {
    /// Calls `row` with the source image, the index and the elements of each row of the result.
    pub(crate) fn for_each_row<T: Send + Sync>(
        &self,
        threads: &Threads,
        element_cost: usize,
        source: &[T],
        target: &mut [T],
        row: impl Fn(&[T], usize, &mut [T]) + Sync,
    ) {
        if target.is_empty() {
            return;
        }
        let (len, height) = (self.output[1] * self.channels, self.output[0]);
        let per_task = rows_per_task(threads, target.len() / len, len.saturating_mul(element_cost));
        threads.for_each(Chunks::new(target, per_task * len), |task, part| {
            for (target, index) in part.chunks_exact_mut(len).zip(task * per_task..) {
                row(self.image(source, index / height), index % height, target);
            }
        });
    }

    fn image<'a, T>(&self, source: &'a [T], index: usize) -> &'a [T] {
        let len = self.input[0] * self.input[1] * self.channels;
        &source[index * len..][..len]
    }
}

/// What a window is reduced to. Padding takes no part in either.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pooling {
    /// The largest value, or NaN if any is.
    Max,
    /// The mean.
    Average,
}

/// Pools each window.
pub fn pool(
    isa: Isa,
    threads: &Threads,
    pooling: Pooling,
    window: &Window,
    images: &Images,
    source: &[f32],
    target: &mut [f32],
) {
    let cost = window.kernel[0].saturating_mul(window.kernel[1]);
    images.for_each_row(threads, cost, source, target, |image, y, row| {
        let rows = window.taps(0, y, images.input[0]);
        dispatch!(isa, |simd| {
            for (x, pixel) in row.chunks_exact_mut(images.channels).enumerate() {
                let patch = Patch::new(images, image, [rows, window.taps(1, x, images.input[1])]);
                match pooling {
                    Pooling::Max => patch.max(simd, pixel),
                    Pooling::Average => patch.average(simd, pixel),
                }
            }
        });
    });
}

/// Averages each channel over a whole image of `size`.
pub fn global_average(
    isa: Isa,
    threads: &Threads,
    size: [usize; 2],
    channels: usize,
    source: &[f32],
    target: &mut [f32],
) {
    /// Keeps tasks on separate cache lines.
    const TASK_CHANNELS: usize = 32;
    if channels == 1 {
        return rows::reduce(isa, threads, Reduction::Mean, size[0] * size[1], source, target);
    }
    let images = Images { input: size, output: [1, 1], channels };
    let taps = |first, count| Taps { first, step: 1, count, skipped: 0 };
    let (whole, sums_len) = (size.map(|count| taps(0, count)), size[0] * channels);
    let rows = image_rows_per_task(threads, size[0], size[1] * channels, 1);
    if rows < size[0] && target.len() == channels && sums_len <= Workspace::LEN {
        // Each thread sums the rows that it has most likely just written. The order stays the same.
        let mut room = Workspace::borrow();
        let sums = &mut room.floats()[..sums_len];
        threads.for_each(Chunks::new(sums, rows * channels), |task, part| {
            for (sums, y) in part.chunks_exact_mut(channels).zip(task * rows..) {
                let row = Patch::new(&images, source, [taps(y, 1), whole[1]]);
                dispatch!(isa, |simd| row.sum(simd, 1.0, sums));
            }
        });
        let column = Images { input: [size[0], 1], ..images };
        let column = Patch::new(&column, sums, [whole[0], taps(0, 1)]);
        return dispatch!(isa, |simd| column.sum(simd, 1.0 / (size[0] * size[1]) as f32, target));
    }
    let per_task = rows_per_task(threads, target.len(), size[0] * size[1]);
    let per_task = per_task.next_multiple_of(TASK_CHANNELS);
    threads.for_each(Chunks::new(target, per_task), |task, mut part| {
        let mut index = task * per_task;
        while !part.is_empty() {
            let (image, channel) = (images.image(source, index / channels), index % channels);
            let means;
            (means, part) = part.split_at_mut(part.len().min(channels - channel));
            index += means.len();
            dispatch!(isa, |simd| Patch::new(&images, &image[channel..], whole)
                .average(simd, means));
        }
    });
}

/// Finds the largest value of each window, and which tap holds it.
///
/// Taps are numbered down each column in turn, padding included, and the first of equals wins.
pub fn argmax(
    window: &Window,
    images: &Images,
    source: &[f32],
    values: &mut [f32],
    indices: &mut [i32],
) {
    let Images { input, output: [height, width], channels } = *images;
    let pixels = values.chunks_mut(channels.max(1)).zip(indices.chunks_mut(channels.max(1)));
    for (pixel, (values, indices)) in pixels.enumerate() {
        let image = images.image(source, pixel / width / height);
        let rows = window.taps(0, pixel / width % height, input[0]);
        let columns = window.taps(1, pixel % width, input[1]);
        values.fill(f32::NEG_INFINITY);
        indices.fill(0);
        for (x, column) in columns.positions().zip(columns.skipped..) {
            for (y, row) in rows.positions().zip(rows.skipped..) {
                let tap = &image[(y * input[1] + x) * channels..][..channels];
                for ((best, index), &value) in values.iter_mut().zip(&mut *indices).zip(tap) {
                    if value > *best || value.is_nan() && !best.is_nan() {
                        (*best, *index) = (value, (column * window.kernel[0] + row) as i32);
                    }
                }
            }
        }
    }
}

/// The pixels of an image that one window covers.
struct Patch<'a> {
    image: &'a [f32],
    start: usize,
    counts: [usize; 2],
    strides: [usize; 2],
}

impl<'a> Patch<'a> {
    #[inline(always)]
    fn new(images: &Images, image: &'a [f32], [rows, columns]: [Taps; 2]) -> Self {
        let (pixel, row) = (images.channels, images.input[1] * images.channels);
        Self {
            image,
            start: rows.first * row + columns.first * pixel,
            counts: [rows.count, columns.count],
            strides: [rows.step * row, columns.step * pixel],
        }
    }

    #[inline(always)]
    fn max<S: Simd>(&self, simd: S, pixel: &mut [f32]) {
        self.fold(simd, f32::NEG_INFINITY, 1.0, pixel, Floats::max);
    }

    #[inline(always)]
    fn average<S: Simd>(&self, simd: S, pixel: &mut [f32]) {
        self.sum(simd, 1.0 / (self.counts[0] * self.counts[1]) as f32, pixel);
    }

    #[inline(always)]
    fn sum<S: Simd>(&self, simd: S, scale: f32, pixel: &mut [f32]) {
        self.fold(simd, 0.0, scale, pixel, Add::add);
    }

    #[inline(always)]
    fn fold<S: Simd>(
        &self,
        simd: S,
        identity: f32,
        scale: f32,
        pixel: &mut [f32],
        combine: impl Fn(S::F32, S::F32) -> S::F32,
    ) {
        let (identity, scale) = (simd.splat(identity), simd.splat(scale));
        let mut channel = 0;
        let mut groups = pixel.chunks_exact_mut(GROUP * S::LANES);
        for group in &mut groups {
            let results =
                self.fold_group::<S, GROUP>(simd, identity, channel, group.len(), &combine);
            for (index, result) in results.into_iter().enumerate() {
                simd.store(result * scale, &mut group[index * S::LANES..]);
            }
            channel += group.len();
        }
        for chunk in groups.into_remainder().chunks_mut(S::LANES) {
            let [result] = self.fold_group(simd, identity, channel, chunk.len(), &combine);
            simd.store_partial(result * scale, chunk);
            channel += chunk.len();
        }
    }

    /// Folds `len` channels in `N` vectors. Each row is folded alone, so long sums drift less.
    #[inline(always)]
    fn fold_group<S: Simd, const N: usize>(
        &self,
        simd: S,
        identity: S::F32,
        channel: usize,
        len: usize,
        combine: &impl Fn(S::F32, S::F32) -> S::F32,
    ) -> [S::F32; N] {
        let mut results = [identity; N];
        for row in 0..self.counts[0] {
            let mut partial = [identity; N];
            for column in 0..self.counts[1] {
                let start = self.start + row * self.strides[0] + column * self.strides[1] + channel;
                let tap = &self.image[start..start + len];
                for (index, partial) in partial.iter_mut().enumerate() {
                    *partial = (*combine)(*partial, simd.load_partial(&tap[index * S::LANES..]));
                }
            }
            for (result, partial) in results.iter_mut().zip(partial) {
                *result = (*combine)(*result, partial);
            }
        }
        results
    }
}
