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
    let channels = c.columns();
    let width = slab.geometry.input[1];
    assert!(channels >= S::LANES && channels == slab.geometry.groups);
    let is_far = slab.operands.input.len() > CACHED_LEN;
    let rows = InputRows::<INPUTS> {
        rows: std::array::from_fn(|tap| slab.input_row(line, tap)),
        width,
        channels,
        ahead: is_far.then_some(ROWS * STRIDE * width * channels),
    };
    let left = slab.geometry.position(1, line.x, 0);
    let pixels = c.rows() / ROWS;
    simd.vectorize(
        #[inline(always)]
        || {
            // Copies, which the loop can keep in registers.
            let (rows, pixels) = (rows, pixels);
            let mut output = Output {
                pixels: c.block(0..ROWS * pixels, 0..channels),
                residual: line.residual,
                bounds: [simd.splat(slab.operands.min), simd.splat(slab.operands.max)],
            };
            // `sums[row][age]` belongs to the window that started `age` steps ago.
            let oldest = const { K.div_ceil(STRIDE) - 1 };
            // With a dilation, windows that lie that far apart share their columns.
            let spacing = if const { ROWS * STRIDE == 1 } { slab.geometry.dilation[1] } else { 1 };
            for channel in (0..channels).step_by(S::LANES) {
                // The last vector overlaps the one before it, rather than be cut short.
                let channel = channel.min(channels - S::LANES);
                let weights = load_filter::<S, K>(simd, slab, channel);
                let bias = match slab.operands.bias {
                    Some(bias) => simd.load(&bias[channel..]),
                    None => simd.zero(),
                };
                for first in 0..spacing.min(pixels) {
                    let mut sums = [[bias; K]; ROWS];
                    let mut x = left.wrapping_add(first);
                    let mut pixel = first;
                    // No window is complete until the oldest has seen all its columns.
                    let mut steps_to_first = oldest;
                    while pixel < pixels {
                        for phase in 0..STRIDE {
                            rows.add_column::<S, K, STRIDE, ROWS>(
                                simd,
                                [x, channel],
                                phase,
                                &weights,
                                &mut sums,
                            );
                            x = x.wrapping_add(spacing);
                        }
                        for (row, sums) in sums.iter_mut().enumerate() {
                            if steps_to_first == 0 {
                                output.store(simd, row * pixels + pixel, channel, sums[oldest]);
                            }
                            age(sums, bias);
                        }
                        match steps_to_first.checked_sub(1) {
                            Some(steps) => steps_to_first = steps,
                            None => pixel = pixel.saturating_add(spacing),
                        }
                    }
                }
            }
        },
    );
}

/// The taps of one vector of channels.
#[inline(always)]
fn load_filter<S: Simd, const K: usize>(
    simd: S,
    slab: &Slab<'_>,
    channel: usize,
) -> [[S::F32; K]; K] {
    let filter = &slab.operands.filter[channel..][..span(K * K, slab.filter_stride, S::LANES)];
    let mut weights = [[simd.zero(); K]; K];
    for (tap, weight) in weights.as_flattened_mut().iter_mut().enumerate() {
        let at = tap * slab.filter_stride;
        // SAFETY: `filter` was cut to the end of the last tap's lanes.
        *weight = simd.load(unsafe { filter.get_unchecked(at..at + S::LANES) });
    }
    weights
}

/// The rows of the input under the windows. Those in the padding are `None`.
#[derive(Clone, Copy)]
struct InputRows<'a, const INPUTS: usize> {
    /// Each has `width` pixels of `channels`.
    rows: [Option<&'a [f32]>; INPUTS],
    width: usize,
    channels: usize,
    /// The distance to the same place under the next lines, if that is to be prefetched.
    ahead: Option<usize>,
}

impl<const INPUTS: usize> InputRows<'_, INPUTS> {
    /// Adds column `x`, unless it is padding. A whole vector of channels must follow `channel`.
    #[inline(always)]
    fn add_column<S: Simd, const K: usize, const STRIDE: usize, const ROWS: usize>(
        &self,
        simd: S,
        [x, channel]: [usize; 2],
        phase: usize,
        weights: &[[S::F32; K]; K],
        sums: &mut [[S::F32; K]; ROWS],
    ) {
        if x >= self.width {
            return;
        }
        let at = x * self.channels + channel;
        for (y, row) in self.rows.iter().enumerate() {
            let Some(row) = row else { continue };
            // SAFETY: a row has `width` pixels, and the lanes lie within one.
            let lanes = unsafe { row.get_unchecked(at..at + S::LANES) };
            add::<S, K, STRIDE, ROWS>(sums, simd.load(lanes), weights, [y, phase]);
            let is_new_to_next_lines = y + ROWS * STRIDE >= INPUTS;
            if let Some(ahead) = self.ahead.filter(|_| is_new_to_next_lines) {
                simd.prefetch(lanes.as_ptr().wrapping_add(ahead));
            }
        }
    }
}

struct Output<'a, V> {
    pixels: MatrixMut<'a, f32>,
    residual: Option<&'a [f32]>,
    bounds: [V; 2],
}

impl<V: Floats> Output<'_, V> {
    #[inline(always)]
    fn store<S: Simd<F32 = V>>(&mut self, simd: S, pixel: usize, channel: usize, mut sum: V) {
        if let Some(residual) = self.residual {
            sum = sum + simd.load(&residual[pixel * self.pixels.stride() + channel..]);
        }
        let [min, max] = self.bounds;
        simd.store(sum.clamp(min, max), &mut self.pixels.row(pixel)[channel..channel + S::LANES]);
    }
}

/// Makes each window one step older, and starts a new one from `bias`.
#[inline(always)]
fn age<V: Copy, const K: usize>(sums: &mut [V; K], bias: V) {
    // Not a shift in place, which compiles to a copy of memory.
    let mut younger = bias;
    for sum in sums {
        younger = std::mem::replace(sum, younger);
    }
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
