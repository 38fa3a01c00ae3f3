//! A linear layer on too few rows to repay packing. Each row reads the weights in place: the first
//! at the pace of memory, and any others from the cache.

use half::bf16;
use unladen_threads::Threads;

use super::finish::Finish;
use super::step::{Bytes, Nibbles, STEP_VECTORS, Step};
use super::{GROUP_UNIT, Operands, Product, Scales, Storage, lines};
use crate::gemm::MatrixMut;
use crate::quantized::Affine;
use crate::quantized::packed::{
    BLOCK_BYTES, CACHE_LINE, MAX_BYTES, Multiplier, Packed, Vector, engage,
};
use crate::simd::{Floats, Ints, MAX_LANES, Simd};
use crate::split::per_task;

const MOST_INPUT_ROWS: usize = 4;
/// The rows of weights that are read at once. Each is from its own part of a task's rows, since
/// memory serves several distant streams much faster than one.
pub(super) const ROWS: usize = 4;
/// How far ahead of their use weights are fetched.
pub(super) const PREFETCH_BYTES: usize = 1536;
/// The bytes of weights that are worth a thread.
const THREAD_BYTES: usize = 12 << 10;
/// Threads have more than one task only if each is this long, since a stream is slow to start.
/// This much also stays in the cache from one row of the input to the next.
const TASK_BYTES: usize = 256 << 10;

pub(super) fn suits(product: &Product) -> bool {
    product.reads_rows_in_place() && product.input_rows() <= MOST_INPUT_ROWS
}

pub(super) fn scratch_len(product: &Product) -> usize {
    steps_room(product).saturating_mul(product.input_rows())
}

/// A bound on the bytes of one row's steps, in whole vectors.
fn steps_room(product: &Product) -> usize {
    // The shortest groups are half padding in the widest vectors that read them apart.
    product.row_len().div_ceil(MAX_BYTES).saturating_mul(2 * STEP_VECTORS * MAX_BYTES)
}

/// A row of weights is cut into *segments* that share a scale, and those into *steps* of a vector.
#[derive(Clone, Copy)]
struct Row<'a> {
    operands: &'a Operands<'a>,
    /// Of the row of the input that is being multiplied.
    affine: Affine,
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
    let (count, row_len, room) = (product.input_rows(), product.row_len(), steps_room(product));
    let row = |index: usize| {
        let affine = operands.affines[index * operands.affines.len() / count];
        Row { operands, affine, storage: product.storage, row_len, segment, groups }
    };
    let mut steps_len = 0;
    for (index, input) in operands.input.chunks_exact(inputs).enumerate() {
        steps_len =
            engage!(engine, |by| row(index).prepare(by, input, &mut scratch[index * room..]));
    }

    let (bytes, size) = (operands.filter.len(), finish.element_size());
    let worth = (count * bytes / THREAD_BYTES).min(threads.count()).max(bytes / TASK_BYTES);
    let columns = per_task(threads, channels.div_ceil(width), worth) * width;
    let at_once =
        if count == 1 { columns } else { (TASK_BYTES / row_len).max(1).next_multiple_of(width) };
    let mut output = MatrixMut::new(output, count, channels * size);
    output.for_each_block(threads, [count, columns * size], |[_, byte], mut block| {
        for start in (0..block.columns()).step_by(at_once * size) {
            let (first, end) = ((byte + start) / size, block.columns().min(start + at_once * size));
            for index in 0..count {
                let (steps, to) =
                    (&scratch[index * room..][..steps_len], &mut block.row(index)[start..end]);
                let row = row(index);
                engage!(engine, |by| row.multiply(by, steps, finish, first, to));
            }
        }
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
        let (count, scale) = (to.len() / size, self.affine.scale);
        let part = count.div_ceil(ROWS);
        // The last streams overlap where the rows do not divide evenly.
        let columns: [usize; ROWS] =
            std::array::from_fn(|stream| (stream * part).min(count - part));
        let scales = match self.operands.scales {
            Scales::Groups(scales) => scales,
            _ => &[],
        };
        let groups = self.groups.min(scales.len());
        let weights =
            streams(self.operands.filter, columns.map(|column| (first + column) * self.row_len));
        let scales = streams(scales, columns.map(|column| (first + column) * groups));
        for distance in (0..PREFETCH_BYTES).step_by(CACHE_LINE) {
            prefetch(simd, weights, distance);
        }
        let mut lanes = [[simd.zero(); 2 * MAX_LANES]; ROWS];
        for start in (0..part).step_by(width) {
            let len = width.min(part - start);
            let (weights, scales) =
                (skip(weights, start * self.row_len), skip(scales, start * groups));
            self.dot_rows(by, steps, weights, scales, len, &mut lanes);
            for (lanes, column) in lanes.iter().zip(columns.map(|column| column + start)) {
                let mut sums = [simd.splat_i32(0); 2];
                for (sum, lanes) in sums
                    .iter_mut()
                    .zip(lanes[..len.next_multiple_of(M::Simd::LANES)].chunks_exact(M::Simd::LANES))
                {
                    *sum = self.add_up::<M>(simd, lanes);
                }
                let to = &mut to[column * size..(column + len) * size];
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
        self.affine.zero_point as i8
    }

    /// Multiplies the first `len` rows of each stream. The `lanes` of a row add up to its product:
    /// they are scaled floats for groups, and otherwise the bits of integers.
    #[inline(always)]
    fn dot_rows<M: Multiplier>(
        &self,
        by: M,
        steps: &[u8],
        weights: [&[u8]; ROWS],
        scales: [&[bf16]; ROWS],
        len: usize,
        lanes: &mut [[<M::Simd as Simd>::F32; 2 * MAX_LANES]; ROWS],
    ) {
        let (Self { row_len, groups, segment, .. }, simd) = (*self, by.simd());
        let (bytes, nibbles) =
            (Bytes::new(by, self.zero_point()), Nibbles::new(by, self.zero_point()));
        // A loop for each case, since rows are short enough for a choice in each to show.
        macro_rules! each_row {
            (|$row:ident, $weights:ident| $products:expr) => {
                for $row in 0..len.min(2 * MAX_LANES) {
                    let $weights = skip(weights, $row * row_len);
                    for (lanes, product) in lanes.iter_mut().zip($products) {
                        lanes[$row] = product;
                    }
                }
            };
        }
        match self.storage {
            Storage::Rows => {
                each_row!(|row, weights| bits::<M>(dot_steps(by, bytes, steps, weights)))
            }
            Storage::NibbleGroups if row_len * 2 == groups * GROUP_UNIT => {
                each_row!(|row, weights| dot_short_groups(
                    by,
                    nibbles,
                    steps,
                    weights,
                    skip(scales, row * groups)
                ));
            }
            Storage::NibbleGroups => each_row!(|row, weights| {
                let (mut products, scales) =
                    ([simd.zero(); ROWS], cut(scales, row * groups, groups));
                for (group, steps) in steps.chunks_exact(steps.len() / groups).enumerate() {
                    let sums = dot_steps(by, nibbles, steps, skip(weights, group * segment / 2));
                    for stream in 0..ROWS {
                        let scale =
                            f32::from_bits(u32::from(scales[stream][group].to_bits()) << 16);
                        products[stream] =
                            sums[stream].to_float().mul_add(simd.splat(scale), products[stream]);
                    }
                }
                products
            }),
            _ => each_row!(|row, weights| bits::<M>(dot_steps(by, nibbles, steps, weights))),
        }
    }
}

#[inline(always)]
fn bits<M: Multiplier>([a, b, c, d]: [Vector<M>; ROWS]) -> Reals<M> {
    [a.bits_to_float(), b.bits_to_float(), c.bits_to_float(), d.bits_to_float()]
}

/// `all` from each of `starts` on, which ascend. With one length, one check serves them all.
#[inline(always)]
fn streams<T>(all: &[T], starts: [usize; ROWS]) -> [&[T]; ROWS] {
    let mut streams = [all; ROWS];
    for (stream, start) in streams.iter_mut().zip(starts) {
        *stream = &all[start..][..all.len() - starts[ROWS - 1]];
    }
    streams
}

#[inline(always)]
fn skip<T>(rows: [&[T]; ROWS], count: usize) -> [&[T]; ROWS] {
    cut(rows, count, rows[0][count..].len())
}

/// A vector of floats for each row.
pub(super) type Reals<M> = [<<M as Multiplier>::Simd as Simd>::F32; ROWS];

/// Asks for the bytes `distance` past the start of each row.
#[inline(always)]
pub(super) fn prefetch<S: Packed, T>(simd: S, rows: [&[T]; ROWS], distance: usize) {
    for row in rows {
        simd.prefetch(row.as_ptr().wrapping_byte_add(distance));
    }
}

/// The same range of each row.
#[inline(always)]
pub(super) fn cut<T>(mut rows: [&[T]; ROWS], start: usize, len: usize) -> [&[T]; ROWS] {
    for row in &mut rows {
        *row = &row[start..][..len];
    }
    rows
}

/// Multiplies `steps` by the weights of each row.
#[inline(always)]
fn dot_steps<M: Multiplier, T: Step<M>>(
    by: M,
    kind: T,
    steps: &[u8],
    weights: [&[u8]; ROWS],
) -> [Vector<M>; ROWS] {
    let (simd, bytes) = (by.simd(), M::Simd::BYTES);
    // Only a stream's last row can end inside a vector.
    let whole = (steps.len() / T::LEN).min(weights[0].len() / bytes);
    let (steps, last) = steps.split_at(whole * T::LEN);
    let rows = cut(weights, 0, whole * bytes);
    let mut sums = [simd.splat_i32(0); ROWS];
    let done = lines::covered::<M>(whole);
    if done > 0 {
        sums = lines::dot_steps(by, kind, &steps[..done * T::LEN], rows);
    }
    for (index, step) in steps[done * T::LEN..].chunks_exact(T::LEN).enumerate() {
        let index = done + index;
        prefetch(simd, rows, index * bytes + PREFETCH_BYTES);
        for (sum, weights) in sums.iter_mut().zip(cut(rows, index * bytes, bytes)) {
            *sum = *sum + kind.dot(step, weights);
        }
    }
    if !last.is_empty() {
        for (sum, weights) in sums.iter_mut().zip(weights) {
            *sum = *sum + kind.dot(last, &weights[whole * bytes..]);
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
    let whole = (steps.len() / step_len).min(scales[0].len() / per_step);
    let (steps, last) = steps.split_at(whole * step_len);
    let (rows, row_scales) = (cut(weights, 0, whole * bytes), cut(scales, 0, whole * per_step));
    let mut sums = [simd.zero(); ROWS];
    // The scales of a long row are several lines.
    for scales in row_scales {
        for offset in (0..size_of_val(scales) + 1).step_by(CACHE_LINE) {
            simd.prefetch_nearest(scales.as_ptr().wrapping_byte_add(offset + PREFETCH_BYTES / 4));
        }
    }
    let done = lines::covered::<M>(whole);
    if done > 0 {
        sums = lines::dot_short_groups(by, nibbles, &steps[..done * step_len], rows, row_scales);
    }
    for (index, step) in steps[done * step_len..].chunks_exact(step_len).enumerate() {
        let index = done + index;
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
