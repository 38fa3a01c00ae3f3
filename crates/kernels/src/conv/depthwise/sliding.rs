//! Square windows that slide along rows, with the filter of one vector of channels in registers.
//!
//! Each column of the input is loaded once, and added to the sums of all the windows that cover it.

use super::{Line, Slab};
use crate::gemm::{MatrixMut, span};
use crate::simd::{Floats, Simd};

/// A larger image is taken to come from beyond the second-level cache, and so is prefetched.
const CACHED_LEN: usize = 128 * 1024;

/// Convolves `ROWS` like lines that read `INPUTS` rows. The filter is `K` by `K`, and the channels
/// fill a vector. With a stride, it has no dilation along the rows.
pub(super) fn convolve<
    S: Simd,
    const K: usize,
    const STRIDE: usize,
    const ROWS: usize,
    const INPUTS: usize,
>(
    simd: S,
    slab: &Slab<'_>,
    line: Line<'_>,
    c: &mut MatrixMut<'_, f32>,
) {
    let (channels, width) = (c.columns(), slab.geometry.input[1]);
    let filter_step = slab.filter_stride;
    let inputs: [_; INPUTS] = std::array::from_fn(|tap| slab.input_row(line, tap));
    let filter = &slab.operands.filter[..span(K * K, filter_step, channels)];
    let (left, pixels) = (slab.geometry.position(1, line.x, 0), c.rows() / ROWS);
    let ahead =
        (slab.operands.input.len() > CACHED_LEN).then_some(ROWS * STRIDE * width * channels);
    assert!(channels >= S::LANES && channels == slab.geometry.groups);
    simd.vectorize(
        #[inline(always)]
        || {
            // Copies, which the loop can keep in registers.
            let (mut c, inputs, residual) =
                (c.block(0..ROWS * pixels, 0..channels), inputs, line.residual);
            let (channels, width, pixels, ahead) = (channels, width, pixels, ahead);
            let (min, max) = (simd.splat(slab.operands.min), simd.splat(slab.operands.max));
            // `sums[row][age]` belongs to the window that started `age` steps ago.
            let oldest = const { K.div_ceil(STRIDE) - 1 };
            // With a dilation, windows that lie that far apart share their columns.
            let spacing = if const { ROWS * STRIDE == 1 } { slab.geometry.dilation[1] } else { 1 };
            for channel in (0..channels).step_by(S::LANES) {
                // The last vector overlaps the one before it, rather than be cut short.
                let channel = channel.min(channels - S::LANES);
                let mut weights = [[simd.zero(); K]; K];
                for (tap, weight) in weights.as_flattened_mut().iter_mut().enumerate() {
                    let at = tap * filter_step + channel;
                    // SAFETY: `filter` was cut to the end of the last tap's channels.
                    *weight = simd.load(unsafe { filter.get_unchecked(at..at + S::LANES) });
                }
                let bias = match slab.operands.bias {
                    Some(bias) => simd.load(&bias[channel..]),
                    None => simd.zero(),
                };
                for first in 0..spacing.min(pixels) {
                    let (mut sums, mut x) = ([[bias; K]; ROWS], left.wrapping_add(first));
                    let (mut done, mut warming) = (first, oldest);
                    while done < pixels {
                        for phase in 0..STRIDE {
                            if x < width {
                                let at = x * channels + channel;
                                for (y, input) in inputs.iter().enumerate() {
                                    let Some(input) = input else { continue };
                                    // SAFETY: a row has `width` pixels, and the lanes lie within one.
                                    let lanes = unsafe { input.get_unchecked(at..at + S::LANES) };
                                    add::<S, K, STRIDE, ROWS>(
                                        &mut sums,
                                        simd.load(lanes),
                                        &weights,
                                        [y, phase],
                                    );
                                    if let Some(ahead) =
                                        ahead.filter(|_| y + ROWS * STRIDE >= INPUTS)
                                    {
                                        simd.prefetch(lanes.as_ptr().wrapping_add(ahead));
                                    }
                                }
                            }
                            x = x.wrapping_add(spacing);
                        }
                        for (row, sums) in sums.iter_mut().enumerate() {
                            if warming == 0 {
                                let (pixel, mut sum) = (row * pixels + done, sums[oldest]);
                                if let Some(residual) = residual {
                                    sum =
                                        sum + simd.load(&residual[pixel * c.stride() + channel..]);
                                }
                                let to = &mut c.row(pixel)[channel..channel + S::LANES];
                                simd.store(sum.clamp(min, max), to);
                            }
                            // Not a shift in place, which compiles to a copy of memory.
                            let mut younger = bias;
                            for sum in sums {
                                younger = std::mem::replace(sum, younger);
                            }
                        }
                        match warming.checked_sub(1) {
                            Some(left) => warming = left,
                            None => done = done.saturating_add(spacing),
                        }
                    }
                }
            }
        },
    );
}

/// Adds the input in row `y`, `phase` columns into the youngest window, to each that covers it.
#[inline(always)]
fn add<S: Simd, const K: usize, const STRIDE: usize, const ROWS: usize>(
    sums: &mut [[S::F32; K]; ROWS],
    value: S::F32,
    weights: &[[S::F32; K]; K],
    [y, phase]: [usize; 2],
) {
    for (row, sums) in sums.iter_mut().enumerate() {
        let Some(weights) = weights.get(y.wrapping_sub(row * STRIDE)) else { continue };
        for (age, sum) in sums.iter_mut().enumerate() {
            if let Some(&weight) = weights.get(age * STRIDE + phase) {
                *sum = value.mul_add(weight, *sum);
            }
        }
    }
}
