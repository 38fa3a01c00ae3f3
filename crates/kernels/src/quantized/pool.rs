//! Pooling of int8 NHWC images.

use unladen_threads::{Chunks, Threads};

use super::packed::{Encoder, Packed, scaled};
use super::{Affine, Encoding};
use crate::pool::{Images, Taps, Window};
use crate::simd::{Isa, dispatch};
use crate::split::rows_per_task;

/// Takes the largest value of each window, limited to the bounds of `encoding`, which source and
/// target share. Padding takes no part.
pub fn max_pool(
    isa: Isa,
    threads: &Threads,
    window: &Window,
    images: &Images,
    source: &[i8],
    encoding: Encoding,
    target: &mut [i8],
) {
    let cost = window.kernel[0].saturating_mul(window.kernel[1]).div_ceil(4);
    images.for_each_row(threads, cost, source, target, |image, y, row| {
        let rows = window.taps(0, y, images.input[0]);
        dispatch!(isa, |_simd| {
            for (x, pixel) in row.chunks_exact_mut(images.channels).enumerate() {
                let taps = [rows, window.taps(1, x, images.input[1])];
                // Fixed lengths let the compiler keep the maxima in vector registers.
                let done = largest::<64>(images, image, taps, encoding, pixel, 0);
                let done = largest::<16>(images, image, taps, encoding, pixel, done);
                largest::<1>(images, image, taps, encoding, pixel, done);
            }
        });
    });
}

/// Computes whole groups of `N` channels from `first` on, and returns the first that is left.
#[inline(always)]
fn largest<const N: usize>(
    images: &Images,
    image: &[i8],
    [rows, columns]: [Taps; 2],
    encoding: Encoding,
    pixel: &mut [i8],
    mut first: usize,
) -> usize {
    for to in pixel[first..].as_chunks_mut::<N>().0 {
        let mut best = [encoding.min; N];
        for y in rows.positions() {
            for x in columns.positions() {
                let values = &image[(y * images.input[1] + x) * images.channels + first..][..N];
                for at in 0..N {
                    best[at] = best[at].max(values[at]);
                }
            }
        }
        for at in 0..N {
            to[at] = best[at].min(encoding.max);
        }
        first += N;
    }
    first
}

/// Averages each of `channels` channels over the `pixels` pixels of each image.
pub fn global_average(
    isa: Isa,
    threads: &Threads,
    [pixels, channels]: [usize; 2],
    source: &[i8],
    affine: Affine,
    encoding: Encoding,
    target: &mut [i8],
) {
    let factor = affine.scale / (encoding.affine.scale * pixels as f32);
    let per_task = rows_per_task(threads, target.len(), pixels).next_multiple_of(64);
    threads.for_each(Chunks::new(target, per_task), |task, mut part| {
        let mut index = task * per_task;
        while !part.is_empty() {
            let (image, first) = (index / channels, index % channels);
            let means;
            (means, part) = part.split_at_mut(part.len().min(channels - first));
            index += means.len();
            let from = source.get(image * pixels * channels + first..).unwrap_or_default();
            let sizes = [pixels, channels];
            dispatch!(isa, |simd| sum(simd, from, sizes, affine, factor, encoding, means));
        }
    });
}

#[inline(always)]
fn sum<S: Packed>(
    simd: S,
    from: &[i8],
    [pixels, channels]: [usize; 2],
    affine: Affine,
    factor: f32,
    encoding: Encoding,
    to: &mut [i8],
) {
    /// Floats add this many values exactly; longer sums are rounded between such blocks only.
    const EXACT: usize = (1 << f32::MANTISSA_DIGITS) / 256;
    let (encoder, zero_point) = (Encoder::new(simd, encoding), simd.splat_i32(affine.zero_point));
    for (index, to) in to.chunks_mut(S::BYTES).enumerate() {
        let mut totals = [simd.zero(); 4];
        for first in (0..pixels).step_by(EXACT) {
            let mut sums = [simd.zero(); 4];
            for pixel in first..pixels.min(first + EXACT) {
                let from = &from[pixel * channels + index * S::BYTES..];
                add::<S>(&mut sums, simd.load_centered(from, zero_point));
            }
            add::<S>(&mut totals, sums);
        }
        encoder.store(scaled::<S>(totals, simd.splat(factor)), to);
    }
}

#[inline(always)]
fn add<S: Packed>(sums: &mut [S::F32; 4], terms: [S::F32; 4]) {
    for (sum, term) in sums.iter_mut().zip(terms) {
        *sum = *sum + term;
    }
}
