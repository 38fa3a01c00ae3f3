//! A linear layer on one row. It uses each weight once, so it reads them in place, and memory
//! sets its pace.

use half::bf16;
use unladen_threads::{Chunks, Threads};

use super::finish::Finish;
use super::step::{Bytes, Nibbles, STEP_VECTORS, Step};
use super::{GROUP_UNIT, Kind, Operands, Product, Scales, Storage};
use crate::conv::Geometry;
use crate::quantized::packed::{BLOCK_BYTES, MAX_BYTES, Multiplier, Packed, Vector, engage};
use crate::simd::{Floats, Ints, MAX_LANES, Simd};
use crate::split::per_task;

/// The rows of weights that are read at once. Each is from its own part of a task's rows, since
/// memory serves several distant streams much faster than one.
const ROWS: usize = 4;
/// How far ahead of their use weights are fetched.
const PREFETCH_BYTES: usize = 1536;
/// The bytes of weights that are worth a thread.
const THREAD_BYTES: usize = 12 << 10;
/// Threads have more than one task only if each is this long, since a stream is slow to start.
const TASK_BYTES: usize = 256 << 10;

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
    let (engine, width) = (product.engine, 2 * product.engine.lanes());
    let (inputs, channels) = (product.geometry.group_inputs, product.channels());
    let groups = match operands.scales {
        Scales::Groups(scales) => scales.len() / channels,
        _ => 1,
    };
    let segment = if inputs / groups == GROUP_UNIT { inputs } else { inputs / groups };
    let row =
        Row { operands, storage: product.storage, row_len: product.row_len(), segment, groups };
    let steps = engage!(engine, |by| row.prepare(by, &operands.input[..inputs], scratch));
    let steps = &scratch[..steps];

    let bytes = operands.filter.len();
    let worth = (bytes / THREAD_BYTES).min(threads.count()).max(bytes / TASK_BYTES);
    let columns = per_task(threads, channels.div_ceil(width), worth) * width;
    threads.for_each(Chunks::new(output, columns * finish.element_size()), |task, output| {
        engage!(engine, |by| row.multiply(by, steps, finish, task * columns, output));
    });
}

impl Row<'_> {
    /// Lays the input out in steps, padded with zeros, and returns their length.
    #[inline(always)]
    fn prepare<M: Multiplier>(&self, by: M, input: &[i8], to: &mut [u8]) -> usize {
        let zero_point = self.zero_point();
        match self.storage {
            Storage::Rows => self.prepare_for(Bytes::new(by, zero_point), input, to),
            _ => self.prepare_for(Nibbles::new(by, zero_point), input, to),
        }
    }

    #[inline(always)]
    fn prepare_for<M: Multiplier, T: Step<M>>(
        &self,
        kind: T,
        input: &[i8],
        to: &mut [u8],
    ) -> usize {
        let zero_point = self.zero_point().cast_unsigned();
        let mut len = 0;
        for segment in bytemuck::cast_slice::<i8, u8>(input).chunks(self.segment) {
            let mut whole = segment.chunks_exact(T::INPUTS);
            let mut padded = [zero_point; 2 * MAX_BYTES];
            let rest = whole.remainder();
            padded[..rest.len()].copy_from_slice(rest);
            for inputs in whole.by_ref().chain((!rest.is_empty()).then_some(&padded[..T::INPUTS])) {
                kind.prepare(inputs, &mut to[len..][..T::LEN]);
                len += T::LEN;
            }
        }
        len
    }

    /// Computes the output channels from `first` on.
    #[inline(always)]
    fn multiply<M: Multiplier>(
        &self,
        by: M,
        steps: &[u8],
        finish: &Finish<'_>,
        first: usize,
        to: &mut [u8],
    ) {
        let (simd, size, width) = (by.simd(), finish.element_size(), M::Simd::HALVES);
        let (count, scale) = (to.len() / size, self.operands.affines[0].scale);
        let part = count.div_ceil(ROWS);
        let mut lanes = [[simd.zero(); 2 * MAX_LANES]; ROWS];
        for start in (0..part).step_by(width) {
            let len = width.min(part - start);
            for index in 0..len {
                let rows =
                    std::array::from_fn(|row| first + (count - 1).min(row * part + start + index));
                for (lanes, product) in lanes.iter_mut().zip(self.dot(by, steps, rows)) {
                    lanes[index] = product;
                }
            }
            for (lanes, column) in lanes.iter().zip((start..count).step_by(part)) {
                let mut sums = [simd.splat_i32(0); 2];
                for (sum, lanes) in sums
                    .iter_mut()
                    .zip(lanes[..len.next_multiple_of(M::Simd::LANES)].chunks_exact(M::Simd::LANES))
                {
                    *sum = self.add_up::<M>(simd, lanes);
                }
                let to = &mut to[column * size..count.min(column + len) * size];
                finish.store(simd, sums, scale, &finish.channels(simd, first + column), to);
            }
        }
    }

    /// The sum of the lanes of each of a square of vectors.
    #[inline(always)]
    fn add_up<M: Multiplier>(
        &self,
        simd: M::Simd,
        vectors: &[<M::Simd as Simd>::F32],
    ) -> Vector<M> {
        let mut square = simd.square();
        square.as_mut().copy_from_slice(vectors);
        let square = simd.transpose(square);
        let negated = self.storage != Storage::Rows && Nibbles::<M>::negates(self.zero_point());
        let (mut real, mut whole) = (simd.zero(), simd.splat_i32(0));
        if self.storage == Storage::NibbleGroups {
            for &term in square.as_ref() {
                real = real + term;
            }
            return if negated { -real } else { real }.to_bits();
        }
        for term in square.as_ref() {
            whole = whole + term.to_bits();
        }
        if negated { simd.splat_i32(0) - whole } else { whole }
    }

    #[inline(always)]
    fn zero_point(&self) -> i8 {
        self.operands.affines[0].zero_point as i8
    }

    /// Lanes that add up to each row's product: scaled floats for groups, else integers' bits.
    #[inline(always)]
    fn dot<M: Multiplier>(&self, by: M, steps: &[u8], rows: [usize; ROWS]) -> Reals<M> {
        let simd = by.simd();
        let mut weights = [self.operands.filter; ROWS];
        for (weights, row) in weights.iter_mut().zip(rows) {
            *weights = &weights[row * self.row_len..];
        }
        let nibbles = Nibbles::new(by, self.zero_point());
        let mut lanes = [simd.zero(); ROWS];
        let Scales::Groups(scales) = self.operands.scales else {
            let sums = match self.storage {
                Storage::Rows => {
                    dot_steps(by, Bytes::new(by, self.zero_point()), steps, weights, 0)
                }
                _ => dot_steps(by, nibbles, steps, weights, 0),
            };
            for (lanes, sum) in lanes.iter_mut().zip(sums) {
                *lanes = sum.bits_to_float();
            }
            return lanes;
        };
        let mut scales = [scales; ROWS];
        for (scales, row) in scales.iter_mut().zip(rows) {
            *scales = &scales[row * self.groups..];
        }
        if self.row_len * 2 == self.groups * GROUP_UNIT {
            return dot_short_groups(by, nibbles, steps, weights, scales);
        }
        let steps_len = self.segment.div_ceil(Nibbles::<M>::INPUTS) * Nibbles::<M>::LEN;
        for group in 0..self.groups {
            let steps = &steps[group * steps_len..][..steps_len];
            let sums = dot_steps(by, nibbles, steps, weights, group * self.segment / 2);
            for row in 0..ROWS {
                let scale =
                    simd.splat(f32::from_bits(u32::from(scales[row][group].to_bits()) << 16));
                lanes[row] = sums[row].to_float().mul_add(scale, lanes[row]);
            }
        }
        lanes
    }
}

/// A vector of floats for each row.
type Reals<M> = [<<M as Multiplier>::Simd as Simd>::F32; ROWS];

/// Asks for the bytes `distance` past the start of each row.
#[inline(always)]
fn prefetch<S: Packed, T>(simd: S, rows: [&[T]; ROWS], distance: usize) {
    for row in rows {
        simd.prefetch(row.as_ptr().wrapping_byte_add(distance));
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
fn dot_steps<M: Multiplier, T: Step<M>>(
    by: M,
    kind: T,
    steps: &[u8],
    weights: [&[u8]; ROWS],
    start: usize,
) -> [Vector<M>; ROWS] {
    let (simd, bytes) = (by.simd(), M::Simd::BYTES);
    // Only the filter's last rows can end inside a vector.
    let whole = (steps.len() / T::LEN).min((weights[ROWS - 1].len() - start) / bytes);
    let (steps, last) = steps.split_at(whole * T::LEN);
    let rows = cut(weights, start, whole * bytes);
    let mut sums = [simd.splat_i32(0); ROWS];
    for (index, step) in steps.chunks_exact(T::LEN).enumerate() {
        prefetch(simd, rows, index * bytes + PREFETCH_BYTES);
        for (sum, weights) in sums.iter_mut().zip(cut(rows, index * bytes, bytes)) {
            *sum = *sum + kind.dot(step, weights);
        }
    }
    if !last.is_empty() {
        for (sum, weights) in sums.iter_mut().zip(weights) {
            *sum = *sum + kind.dot(last, &weights[start + whole * bytes..]);
        }
    }
    sums
}

/// Multiplies `steps` by rows in which every block of a vector has a scale of its own. Past the
/// end of a row, the weights and scales of the next meet inputs of zero.
#[inline(always)]
fn dot_short_groups<M: Multiplier>(
    by: M,
    nibbles: Nibbles<M>,
    steps: &[u8],
    weights: [&[u8]; ROWS],
    scales: [&[bf16]; ROWS],
) -> Reals<M> {
    let (simd, bytes, step_len) = (by.simd(), M::Simd::BYTES, Nibbles::<M>::LEN);
    let per_step = bytes / BLOCK_BYTES;
    let whole = (steps.len() / step_len).min(scales[ROWS - 1].len() / per_step);
    let (steps, last) = steps.split_at(whole * step_len);
    let (rows, row_scales) = (cut(weights, 0, whole * bytes), cut(scales, 0, whole * per_step));
    let mut sums = [simd.zero(); ROWS];
    prefetch(simd, scales, PREFETCH_BYTES / 4);
    for (index, step) in steps.chunks_exact(step_len).enumerate() {
        prefetch(simd, rows, index * bytes + PREFETCH_BYTES);
        let weights = cut(rows, index * bytes, bytes);
        let scales = cut(row_scales, index * per_step, per_step);
        for row in 0..ROWS {
            let dot = nibbles.dot(step, weights[row]).to_float();
            sums[row] = dot.mul_add(simd.load_spread(scales[row]), sums[row]);
        }
    }
    if !last.is_empty() {
        for row in 0..ROWS {
            let mut padded = [bf16::ZERO; MAX_BYTES / BLOCK_BYTES];
            for (to, &scale) in padded.iter_mut().zip(&scales[row][whole * per_step..]) {
                *to = scale;
            }
            let dot = nibbles.dot(last, &weights[row][whole * bytes..]);
            sums[row] = dot.to_float().mul_add(simd.load_spread(&padded), sums[row]);
        }
    }
    sums
}
