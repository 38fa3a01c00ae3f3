//! A linear layer on some rows, straight from the stored weights.
//!
//! A *strip* is two vectors of output channels. Its weights are transposed a cache line of each
//! channel at a time, so that a lane is a channel. A *slab* of them then stays in registers while
//! every row of the input passes by, and the rows' sums stay in the cache. So no panel is packed,
//! and the next strip is fetched at an even pace.
//!
//! One more row, of ones, gives the sums of the weights, by which zero points are taken off.

mod coding;
mod matrices;
mod slab;
mod stored;

use unladen_threads::Threads;

use self::coding::{Coding, MOST_INPUTS, Nibbles, Pairs, Quads, Record, SLAB_VECTORS};
use self::slab::Slab;
use self::stored::{LINE_WORDS, Stored};
use super::finish::Finish;
use super::panel::load_line;
use super::{Operands, Product, Scales, Storage};
use crate::gemm::MatrixMut;
use crate::quantized::Affine;
use crate::quantized::packed::{CACHE_LINE, MAX_BYTES, Multiplier, Packed, engage};
use crate::simd::{Floats, Ints, Simd};
use crate::split::per_task;

/// The sums of this many rows stay in the first-level cache.
const MOST_ROWS: usize = 128;
/// The multiply-adds that are worth a thread, and those that are worth a task of its several.
const THREAD_WORK: usize = 48 << 10;
const TASK_WORK: usize = 8 << 20;

pub(super) fn suits(product: &Product) -> bool {
    // Fewer rows do not repay the transposition. More go faster through packed panels, and sooner
    // without dot products, where a slab is only one vector wide.
    let rows = match (product.engine.full_range(), product.storage) {
        (true, Storage::Rows) => 3..=MOST_ROWS,
        (true, _) => 2..=MOST_ROWS,
        (false, Storage::Rows) => 5..=32,
        (false, _) => 2..=32,
    };
    product.is_linear && product.reads_rows_in_place() && rows.contains(&product.input_rows())
}

/// The bytes that each thread needs.
pub(super) fn scratch_len(product: &Product) -> usize {
    let slabs = product.geometry.group_inputs.div_ceil(Pairs::INPUTS);
    let row = slabs.saturating_mul(size_of::<Record>()).saturating_add(2 * MAX_BYTES);
    let len = row.saturating_mul(product.input_rows() + 2);
    len.checked_next_multiple_of(CACHE_LINE).unwrap_or(usize::MAX)
}

pub(super) fn run(
    product: &Product,
    threads: &Threads,
    operands: &Operands<'_>,
    finish: &Finish<'_>,
    output: &mut [u8],
    scratch: &mut [u8],
) {
    let rows = product.input_rows();
    let channels = product.channels();
    let width = 2 * product.engine.lanes();
    let work = (rows + 1).saturating_mul(channels * product.geometry.group_inputs);
    let worth = (work / THREAD_WORK).min(threads.count()).max(work / TASK_WORK);
    let columns = per_task(threads, channels.div_ceil(width), worth) * width;

    let size = finish.element_size();
    MatrixMut::new(output, rows, channels * size).for_each_block_init(
        threads,
        [rows, columns * size],
        &mut scratch[..scratch_len(product) * threads.count()],
        |scratch| Staged { scratch, has_records: false },
        |[_, byte], block, staged| {
            let task = Task { product, operands, finish, rows, first: byte / size };
            engage!(product.engine, |by| task.run(by, block, staged));
        },
    );
}

/// A thread's scratch memory, which keeps the rows' records from one task to the next.
struct Staged<'a> {
    scratch: &'a mut [u8],
    has_records: bool,
}

/// All rows, and the channels from `first` on.
struct Task<'a> {
    product: &'a Product,
    operands: &'a Operands<'a>,
    finish: &'a Finish<'a>,
    rows: usize,
    first: usize,
}

impl Task<'_> {
    #[inline(always)]
    fn run<M: Multiplier>(&self, by: M, block: MatrixMut<'_, u8>, staged: &mut Staged<'_>) {
        match self.product.storage {
            Storage::NibbleGroups => self.run_as::<M, Nibbles, true>(by, block, staged),
            Storage::Nibbles => self.run_as::<M, Nibbles, false>(by, block, staged),
            _ if M::FULL_RANGE => self.run_as::<M, Quads, false>(by, block, staged),
            _ => self.run_as::<M, Pairs, false>(by, block, staged),
        }
    }

    /// Sums are floats if the weights are `GROUPED`, and otherwise exact.
    #[inline(always)]
    fn run_as<M: Multiplier, C: Coding, const GROUPED: bool>(
        &self,
        by: M,
        mut block: MatrixMut<'_, u8>,
        staged: &mut Staged<'_>,
    ) {
        let simd = by.simd();
        let width = M::Simd::HALVES;
        let rows = self.staged_rows(by);
        let slabs = self.product.geometry.group_inputs.div_ceil(C::INPUTS);
        let (sums, records) = staged.scratch.split_at_mut(rows * 2 * M::Simd::BYTES);
        let records = bytemuck::cast_slice_mut(&mut records[..slabs * rows * size_of::<Record>()]);
        if !staged.has_records {
            self.stage::<M::Simd, C>(records, rows);
            if by.matrices().is_some() {
                matrices::pair_records::<GROUPED>(records);
            }
            staged.has_records = true;
        }

        let size = self.finish.element_size();
        for start in (0..block.columns()).step_by(width * size) {
            let first = self.first + start / size;
            let columns = start..block.columns().min(start + width * size);
            let mut block = block.block(0..block.rows(), columns);
            for row in 0..block.rows() {
                block
                    .row(row)
                    .chunks(CACHE_LINE)
                    .for_each(|line| simd.prefetch_for_write(line.as_ptr()));
            }
            sums.fill(0);
            by.enter(
                #[inline(always)]
                || {
                    if M::Simd::REGISTERS > 2 * SLAB_VECTORS {
                        self.multiply::<M, C, GROUPED, 2>(by, first, 0, records, sums);
                    } else {
                        for half in 0..2 {
                            self.multiply::<M, C, GROUPED, 1>(by, first, half, records, sums);
                        }
                    }
                },
            );
            if let Some(unit) = by.matrices() {
                matrices::separate_sums(simd, unit, sums);
            }
            let sums = &sums[..(self.rows + 1) * 2 * M::Simd::BYTES];
            self.store::<M::Simd, C, GROUPED>(simd, first, sums, &mut block);
        }
    }

    /// The rows of the input and the row of ones. Matrices take two rows, so they may need another.
    #[inline(always)]
    fn staged_rows<M: Multiplier>(&self, by: M) -> usize {
        let rows = self.rows + 1;
        if by.matrices().is_some() { rows.next_multiple_of(2) } else { rows }
    }

    fn affine(&self, row: usize) -> Affine {
        match self.operands.affines {
            &[shared] => shared,
            each if each.len() == self.rows => each[row],
            each => each[row * each.len() / self.rows],
        }
    }

    /// Writes the records of each slab: one for each row, and then that of the ones.
    #[inline(always)]
    fn stage<S: Packed, C: Coding>(&self, records: &mut [Record], rows: usize) {
        let len = self.product.geometry.group_inputs;
        for row in 0..self.rows {
            let zero_point = self.affine(row).zero_point as i8;
            let mut whole = self.operands.input[row * len..][..len].chunks_exact(C::INPUTS);
            let mut records = records[row..].iter_mut().step_by(rows);
            for (inputs, record) in whole.by_ref().zip(&mut records) {
                *record = C::stage::<S>(inputs, zero_point);
            }
            // Inputs past the end stand for zero, so whatever weights they meet add nothing.
            if let Some(record) = records.next() {
                let mut inputs = [zero_point; MOST_INPUTS];
                inputs[..whole.remainder().len()].copy_from_slice(whole.remainder());
                *record = C::stage::<S>(&inputs, zero_point);
            }
        }
        for place in self.rows..rows {
            records[place..].iter_mut().step_by(rows).for_each(|record| *record = C::ones());
        }
    }

    /// Adds up `W` vectors of the strip that starts at the channel `first`, from its `half` on.
    #[inline(always)]
    fn multiply<M: Multiplier, C: Coding, const GROUPED: bool, const W: usize>(
        &self,
        by: M,
        first: usize,
        half: usize,
        records: &[Record],
        sums: &mut [u8],
    ) {
        let simd = by.simd();
        let channel = first + half * M::Simd::LANES;
        let weights = Stored { bytes: self.operands.filter, row_len: self.product.row_len() };
        let scales = match self.operands.scales {
            Scales::Groups(scales) if GROUPED => bytemuck::cast_slice(scales),
            _ => &[][..],
        };
        let scales = Stored { bytes: scales, row_len: scales.len() / self.product.channels() };
        let rows = self.staged_rows(by);
        let slabs_per_group = records.len() / rows / (scales.row_len / 2).max(1);

        let ahead = channel + M::Simd::HALVES;
        let mut fetched = weights.bytes.as_ptr().wrapping_add(ahead * weights.row_len);
        let upcoming = scales.bytes.as_ptr().wrapping_add(ahead * scales.row_len);
        for offset in (0..W * M::Simd::LANES * scales.row_len).step_by(CACHE_LINE) {
            simd.prefetch(upcoming.wrapping_add(offset));
        }

        let mut words = [[simd.splat_i32(0); LINE_WORDS]; W];
        let mut scale_words = words;
        let mut scale = [simd.zero(); W];
        let mut next_group = 0;
        for (slab, records) in records.chunks_exact(rows).enumerate() {
            for _ in 0..(W * C::WORDS * M::Simd::BYTES).div_ceil(CACHE_LINE) {
                simd.prefetch(fetched);
                fetched = fetched.wrapping_add(CACHE_LINE);
            }
            let word = slab * C::WORDS;
            if word.is_multiple_of(LINE_WORDS) {
                weights.transpose(simd, channel, word, &mut words);
            }
            if GROUPED && slab == next_group * slabs_per_group {
                if next_group.is_multiple_of(2 * LINE_WORDS) {
                    scales.transpose(simd, channel, next_group / 2, &mut scale_words);
                }
                for (scale, words) in scale.iter_mut().zip(&scale_words) {
                    let two = words[next_group / 2 % LINE_WORDS];
                    let is_first = next_group.is_multiple_of(2);
                    let bits =
                        if is_first { two.shift_left(16) } else { two & simd.splat_i32(-1 << 16) };
                    *scale = bits.bits_to_float();
                }
                next_group += 1;
            }
            let mut vectors = [[simd.splat_i32(0); SLAB_VECTORS]; W];
            for (vectors, words) in vectors.iter_mut().zip(&words) {
                *vectors = C::split(simd, &words[word % LINE_WORDS..]);
            }
            Slab { by, weights: vectors, scales: scale, half }.add::<C, GROUPED>(records, sums);
        }
    }

    /// Takes the zero points off the sums of a strip, and stores its results.
    #[inline(always)]
    fn store<S: Packed, C: Coding, const GROUPED: bool>(
        &self,
        simd: S,
        first: usize,
        sums: &[u8],
        block: &mut MatrixMut<'_, u8>,
    ) {
        let channels = self.finish.channels(simd, first);
        let (sums, weight_sums) = sums.split_at(sums.len() - 2 * S::BYTES);
        let weight_sums = load_line(simd, weight_sums);
        for (row, line) in sums.chunks_exact(2 * S::BYTES).enumerate() {
            let affine = self.affine(row);
            let zero = C::zero::<S>(affine.zero_point as i8);
            let mut sums = load_line(simd, line);
            for (sum, weights) in sums.iter_mut().zip(weight_sums) {
                *sum = if GROUPED {
                    let zero = simd.splat(-zero as f32);
                    weights.bits_to_float().mul_add(zero, sum.bits_to_float()).to_bits()
                } else {
                    *sum - weights * simd.splat_i32(zero)
                };
            }
            self.finish.store(simd, sums, affine.scale, &channels, block.row(row));
        }
    }
}
