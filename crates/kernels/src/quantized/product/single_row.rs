//! A linear layer on one row. It uses each weight once, so it reads them in place, and memory
//! sets its pace.

use half::bf16;
use unladen_threads::{Chunks, Threads};

use super::finish::Finish;
use super::{GROUP_UNIT, Kind, Operands, Product, Scales, Storage};
use crate::conv::Geometry;
use crate::quantized::packed::dispatch;
use crate::quantized::packed::{MAX_BYTES, Packed};
use crate::simd::{Floats, Ints, MAX_LANES};
use crate::split::per_task;

/// The rows of weights that share each load of the input.
const ROWS: usize = 4;
/// The bytes of weights that are worth a task.
const TASK_BYTES: usize = 12 << 10;
/// How far ahead of their use weights are fetched.
const PREFETCH_BYTES: usize = 4 << 10;
const CACHE_LINE: usize = 64;
/// The vectors of prepared input that meet one vector of weights, at most.
const STEP_VECTORS: usize = 3;

pub(super) fn suits(product: &Product) -> bool {
    let Geometry { batch, input, output, kernel, padding, groups, group_inputs, .. } =
        product.geometry;
    (batch, groups, product.kind) == (1, 1, Kind::Forward)
        && [input, output, kernel, padding] == [[1, 1], [1, 1], [1, 1], [0, 0]]
        && product.storage != Storage::Columns
        && group_inputs > 0
}

pub(super) fn scratch_len(product: &Product) -> usize {
    // The shortest groups are half padding in the widest vectors that read them apart.
    product.row_len().saturating_add(MAX_BYTES).saturating_mul(2 * STEP_VECTORS)
}

/// A row of weights is cut into *segments* that share a scale, and those into *steps* of a vector.
#[derive(Clone, Copy)]
struct Row<'a> {
    operands: &'a Operands<'a>,
    storage: Storage,
    row_len: usize,
    /// The inputs of a segment. The shortest groups count as one, since a vector may span several.
    segment: usize,
    /// The scales of each row.
    groups: usize,
}

pub(super) fn run(
    product: &Product,
    threads: &Threads,
    operands: &Operands<'_>,
    finish: &Finish<'_>,
    output: &mut [u8],
    scratch: &mut [u8],
) {
    let (isa, width) = (product.engine.isa(), product.engine.halves());
    let (inputs, channels) = (product.geometry.group_inputs, product.channels());
    let groups = match operands.scales {
        Scales::Groups(scales) => scales.len() / channels,
        _ => 1,
    };
    let segment = if inputs / groups == GROUP_UNIT { inputs } else { inputs / groups };
    let row =
        Row { operands, storage: product.storage, row_len: product.row_len(), segment, groups };
    let steps = dispatch!(isa, |simd| row.prepare(simd, &operands.input[..inputs], scratch));
    let steps = &scratch[..steps];

    let worth = operands.filter.len() / TASK_BYTES;
    let columns = per_task(threads, channels.div_ceil(width), worth) * width;
    let size = finish.element_size();
    threads.for_each(Chunks::new(output, columns * size), |task, output| {
        dispatch!(isa, |simd| {
            for (index, to) in output.chunks_mut(width * size).enumerate() {
                row.multiply(simd, steps, finish, task * columns + index * width, to);
            }
        });
    });
}

impl Row<'_> {
    /// Lays the input out in steps, padded with zeros, and returns their length.
    ///
    /// For bytes, a step is two vectors of inputs less their zero point. For nibbles it is the even
    /// inputs, the odd ones, and what the weights' offset of eight adds to their products.
    #[inline(always)]
    fn prepare<S: Packed>(&self, simd: S, input: &[i8], to: &mut [u8]) -> usize {
        let zero_point = self.operands.affines[0].zero_point;
        let input: &[u8] = bytemuck::cast_slice(input);
        let mut len = 0;

        let inputs_per_step = if self.storage == Storage::Rows { S::BYTES } else { 2 * S::BYTES };
        for segment in input.chunks(self.segment) {
            for inputs in segment.chunks(inputs_per_step) {
                let mut padded = [zero_point as u8; 2 * MAX_BYTES];
                padded[..inputs.len()].copy_from_slice(inputs);
                if self.storage == Storage::Rows {
                    for half in [&padded, &padded[S::HALVES..]] {
                        let zero_point = simd.splat_halves(zero_point as i16);
                        let centered = simd.sub_halves(simd.load_widened(half), zero_point);
                        simd.store_bytes(centered, &mut to[len..]);
                        len += S::BYTES;
                    }
                    continue;
                }
                let mut split = [[0; MAX_BYTES]; 2];
                for at in 0..S::BYTES {
                    (split[0][at], split[1][at]) = (padded[2 * at], padded[2 * at + 1]);
                }
                let (even, odd) = (simd.load_bytes(&split[0]), simd.load_bytes(&split[1]));
                let eight = simd.splat_bytes(8);
                let sum = simd.add_halves(simd.dot_bytes(eight, even), simd.dot_bytes(eight, odd));
                let offset = simd.sub_halves(sum, simd.splat_halves(32 * zero_point as i16));
                for vector in [even, odd, offset] {
                    simd.store_bytes(vector, &mut to[len..]);
                    len += S::BYTES;
                }
            }
        }
        len
    }

    /// Computes up to two vectors of output channels, from `first` on.
    #[inline(always)]
    fn multiply<S: Packed>(
        &self,
        simd: S,
        steps: &[u8],
        finish: &Finish<'_>,
        first: usize,
        to: &mut [u8],
    ) {
        let last = first + to.len() / finish.element_size() - 1;
        let mut lanes = [simd.zero(); 2 * MAX_LANES];
        for (index, lanes) in lanes[..S::HALVES].as_chunks_mut().0.iter_mut().enumerate() {
            let rows = std::array::from_fn(|row| last.min(first + ROWS * index + row));
            *lanes = self.dot(simd, steps, rows);
        }
        // Transposing puts the lanes of each row in one place of every vector.
        let mut sums = [simd.splat_i32(0); 2];
        for (sum, lanes) in sums.iter_mut().zip(lanes.chunks_exact(S::LANES)) {
            let mut square = simd.square();
            square.as_mut().copy_from_slice(lanes);
            for &vector in simd.transpose(square).as_ref() {
                *sum = match self.storage {
                    Storage::NibbleGroups => (sum.bits_to_float() + vector).to_bits(),
                    _ => *sum + vector.to_bits(),
                };
            }
        }
        let scale = self.operands.affines[0].scale;
        finish.store(simd, sums, scale, &finish.channels(simd, first), to);
    }

    /// Lanes that add up to each row's product: scaled floats for groups, else integers' bits.
    #[inline(always)]
    fn dot<S: Packed>(&self, simd: S, steps: &[u8], rows: [usize; ROWS]) -> [S::F32; ROWS] {
        let mut weights = [self.operands.filter; ROWS];
        for (weights, row) in weights.iter_mut().zip(rows) {
            *weights = &weights[row * self.row_len..];
        }
        let nibbles = Nibbles::new(simd, self.operands.affines[0].zero_point);
        let mut lanes = [simd.zero(); ROWS];
        let Scales::Groups(scales) = self.operands.scales else {
            let sums = match self.storage {
                Storage::Rows => dot_steps(simd, Bytes(simd), steps, weights, 0),
                _ => dot_steps(simd, nibbles, steps, weights, 0),
            };
            for (lanes, sum) in lanes.iter_mut().zip(sums) {
                *lanes = sum.bits_to_float();
            }
            return lanes;
        };
        let mut scales = [scales; ROWS];
        for (scales, row) in scales.iter_mut().zip(rows) {
            *scales = &scales[row * self.groups..][..self.groups];
        }
        if self.row_len * 2 == self.groups * GROUP_UNIT {
            return dot_short_groups(simd, nibbles, steps, weights, scales);
        }
        let steps_len = (self.segment / 2).div_ceil(S::BYTES) * STEP_VECTORS * S::BYTES;
        for group in 0..self.groups {
            let steps = &steps[group * steps_len..][..steps_len];
            let sums = dot_steps(simd, nibbles, steps, weights, group * self.segment / 2);
            for row in 0..ROWS {
                let scale =
                    simd.splat(f32::from_bits(u32::from(scales[row][group].to_bits()) << 16));
                lanes[row] = sums[row].to_float().mul_add(scale, lanes[row]);
            }
        }
        lanes
    }
}

/// Multiplies a step by a vector of stored weights.
trait Step<S: Packed>: Copy {
    const VECTORS: usize;

    /// `weights` may end early, where the step is padding.
    fn dot(self, step: &[u8], weights: &[u8]) -> S::I32;
}

#[derive(Clone, Copy)]
struct Bytes<S>(S);

impl<S: Packed> Step<S> for Bytes<S> {
    const VECTORS: usize = 2;

    #[inline(always)]
    fn dot(self, step: &[u8], weights: &[u8]) -> S::I32 {
        let Self(simd) = self;
        let (low, high) = weights.split_at(weights.len().min(S::HALVES));
        simd.dot_pairs(simd.load_bytes(step), simd.load_widened_partial(low))
            + simd.dot_pairs(simd.load_bytes(&step[S::BYTES..]), simd.load_widened_partial(high))
    }
}

#[derive(Clone, Copy)]
struct Nibbles<S: Packed> {
    simd: S,
    zero_point: S::I32,
}

impl<S: Packed> Nibbles<S> {
    #[inline(always)]
    fn new(simd: S, zero_point: i32) -> Self {
        Self { simd, zero_point: simd.splat_bytes(zero_point as u8) }
    }
}

impl<S: Packed> Step<S> for Nibbles<S> {
    const VECTORS: usize = STEP_VECTORS;

    #[inline(always)]
    fn dot(self, step: &[u8], weights: &[u8]) -> S::I32 {
        let Self { simd, zero_point } = self;
        let (stored, mask) = (simd.load_bytes_partial(weights), simd.splat_bytes(0x0f));
        let (even, odd) = (stored & mask, stored.shift_right_logical(4) & mask);
        let products = simd.add_halves(
            simd.dot_bytes(even, simd.load_bytes(step)),
            simd.dot_bytes(odd, simd.load_bytes(&step[S::BYTES..])),
        );
        let offsets = simd.add_halves(
            simd.dot_bytes(even + odd, zero_point),
            simd.load_bytes(&step[2 * S::BYTES..]),
        );
        simd.sum_pairs(simd.sub_halves(products, offsets))
    }
}

/// Asks for as many bytes as one step of all rows reads, further on in the filter. The processor
/// does not see these short, interleaved rows as the one stream that they are.
#[inline(always)]
fn prefetch<S: Packed>(simd: S, first_row: &[u8], offset: usize) {
    for line in (0..ROWS * S::BYTES).step_by(CACHE_LINE) {
        simd.prefetch(first_row.as_ptr().wrapping_add(PREFETCH_BYTES + ROWS * offset + line));
    }
}

/// The same range of each row.
#[inline(always)]
fn cut<T>(mut rows: [&[T]; ROWS], start: usize, len: usize) -> [&[T]; ROWS] {
    for row in &mut rows {
        *row = &row[start..][..len];
    }
    rows
}

/// Multiplies `steps` by the weights from byte `start` of each row.
#[inline(always)]
fn dot_steps<S: Packed, T: Step<S>>(
    simd: S,
    kind: T,
    steps: &[u8],
    weights: [&[u8]; ROWS],
    start: usize,
) -> [S::I32; ROWS] {
    let step_len = T::VECTORS * S::BYTES;
    // Only the filter's last rows can end inside a vector.
    let whole = (steps.len() / step_len).min((weights[ROWS - 1].len() - start) / S::BYTES);
    let (steps, last) = steps.split_at(whole * step_len);
    let rows = cut(weights, start, whole * S::BYTES);
    let mut sums = [simd.splat_i32(0); ROWS];
    for (index, step) in steps.chunks_exact(step_len).enumerate() {
        prefetch(simd, weights[0], start + index * S::BYTES);
        for (sum, weights) in sums.iter_mut().zip(cut(rows, index * S::BYTES, S::BYTES)) {
            *sum = *sum + kind.dot(step, weights);
        }
    }
    if !last.is_empty() {
        for (sum, weights) in sums.iter_mut().zip(weights) {
            *sum = *sum + kind.dot(last, &weights[start + whole * S::BYTES..]);
        }
    }
    sums
}

/// Multiplies `steps` by rows in which every four lanes have a scale of their own.
#[inline(always)]
fn dot_short_groups<S: Packed>(
    simd: S,
    nibbles: Nibbles<S>,
    steps: &[u8],
    weights: [&[u8]; ROWS],
    scales: [&[bf16]; ROWS],
) -> [S::F32; ROWS] {
    let (per_step, step_len) = (S::LANES / 4, STEP_VECTORS * S::BYTES);
    let whole = scales[0].len() / per_step;
    let (steps, last) = steps.split_at(whole * step_len);
    let (rows, row_scales) = (cut(weights, 0, whole * S::BYTES), cut(scales, 0, whole * per_step));
    let mut sums = [simd.zero(); ROWS];
    for (index, step) in steps.chunks_exact(step_len).enumerate() {
        prefetch(simd, weights[0], index * S::BYTES);
        simd.prefetch(
            scales[0].as_ptr().wrapping_add(PREFETCH_BYTES / 8 + ROWS * index * per_step),
        );
        let weights = cut(rows, index * S::BYTES, S::BYTES);
        let scales = cut(row_scales, index * per_step, per_step);
        for row in 0..ROWS {
            let dot = nibbles.dot(step, weights[row]).to_float();
            sums[row] = dot.mul_add(simd.load_spread(scales[row]), sums[row]);
        }
    }
    if !last.is_empty() {
        for row in 0..ROWS {
            let mut padded = [bf16::ZERO; MAX_LANES / 4];
            for (to, &scale) in padded.iter_mut().zip(&scales[row][whole * per_step..]) {
                *to = scale;
            }
            let dot = nibbles.dot(last, &weights[row][whole * S::BYTES..]);
            sums[row] = dot.to_float().mul_add(simd.load_spread(&padded), sums[row]);
        }
    }
    sums
}
