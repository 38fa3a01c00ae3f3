//! Packs the weights of two vectors of output channels.
//!
//! A panel is a sequence of *lines* of two vectors, with one lane for each channel: the bias, the
//! scale, the sum of the weights, then the scales of groups, then the weights, a pair or a quad to
//! a lane. Runs start on new lines, and end in zeros where they do not fill their last.
//! For instructions that multiply matrices, [`blocks::arrange`] then reorders the quads.

use std::ops::Range;

use super::band::Run;
use super::finish::Channels;
use super::plan::Plan;
use super::task::Job;
use super::{GROUP_UNIT, Scales, Storage, blocks};
use crate::quantized::packed::{MAX_BYTES, Multiplier, Packed, Vector, engage};
use crate::simd::{Floats, Ints, MAX_LANES, Simd};

/// The lines before the scales of groups.
pub(super) const HEADER_LINES: usize = 3;
/// The lines of quads that share a scale.
pub(super) const GROUP_LINES: usize = GROUP_UNIT / 4;

/// The first column of each panel that covers `columns`. Where they do not fill the last panel, it
/// overlaps the one before, since computing a result twice is faster than storing part of a vector.
pub(super) fn firsts(columns: Range<usize>, width: usize) -> impl Iterator<Item = usize> {
    let last = columns.end.saturating_sub(width).max(columns.start);
    columns.step_by(width).map(move |first| first.min(last))
}

#[inline(always)]
pub(super) fn load_line<S: Packed>(simd: S, line: &[u8]) -> [S::I32; 2] {
    [simd.load_bytes(line), simd.load_bytes(&line[S::BYTES..])]
}

#[inline(always)]
pub(super) fn load_real_line<S: Packed>(simd: S, line: &[u8]) -> [S::F32; 2] {
    let [low, high] = load_line(simd, line);
    [low.bits_to_float(), high.bits_to_float()]
}

#[inline(always)]
pub(super) fn store_line<S: Packed>(simd: S, vectors: [S::I32; 2], line: &mut [u8]) {
    simd.store_bytes(vectors[0], line);
    simd.store_bytes(vectors[1], &mut line[S::BYTES..]);
}

/// The parts of a packed panel.
#[derive(Clone, Copy, Default)]
pub(super) struct Panel<'a> {
    /// The output channel of its first lane.
    pub(super) first: usize,
    header: &'a [u8],
    pub(super) scales: &'a [u8],
    pub(super) weights: &'a [u8],
}

impl<'a> Panel<'a> {
    /// `header` and `body` may be two copies, of which only the first was [`complete`]d.
    pub(super) fn new(plan: &Plan<'_>, first: usize, header: &'a [u8], body: &'a [u8]) -> Self {
        let (scales, weights) =
            body[plan.header_len()..].split_at(plan.scale_lines() * plan.line_len());
        Self { first, header: &header[..plan.header_len()], scales, weights }
    }

    #[inline(always)]
    pub(super) fn channels<S: Packed>(&self, simd: S) -> Channels<S> {
        let scale = load_real_line(simd, &self.header[2 * S::BYTES..]);
        Channels { bias: load_real_line(simd, self.header), scale }
    }

    /// What the sums hold for each step that zero is from the staged inputs' zero: the sum of each
    /// channel's quads, as a float if they are scaled. Zero where nothing is left to take off.
    #[inline(always)]
    pub(super) fn weight_sums<S: Packed>(&self, simd: S) -> [S::I32; 2] {
        load_line(simd, &self.header[4 * S::BYTES..])
    }
}

/// Packs the channels from `first` on, with only the sums in the header. Lanes past the last
/// channel hold other weights.
pub(super) fn pack(
    plan: &Plan<'_>,
    stored: (&[u8], Scales<'_>),
    runs: &[Run],
    first: usize,
    to: &mut [u8],
) {
    engage!(plan.product.engine, |by| pack_by(by, plan, stored, runs, first, to));
}

#[inline(always)]
fn pack_by<M: Multiplier>(
    by: M,
    plan: &Plan<'_>,
    (filter, group_scales): (&[u8], Scales<'_>),
    runs: &[Run],
    first: usize,
    to: &mut [u8],
) {
    let (simd, line_len) = (by.simd(), 2 * M::Simd::BYTES);
    let (header, rest) = to.split_at_mut(HEADER_LINES * line_len);
    let (scales, weights) = rest.split_at_mut(plan.scale_lines() * line_len);
    let pairs = plan.form.element_size() == 2;
    let packer = Packer { simd, plan, filter, first, pairs };
    let run_len = plan.runs()[1];
    let run_lines = plan.form.lines(run_len);
    let adjoin = |pair: &[Run]| pair[1].weight == pair[0].weight + run_len;
    let (runs, run_len) = match runs {
        [_, ..]
            if 4 * run_lines == run_len * plan.form.element_size()
                && runs.windows(2).all(adjoin) =>
        {
            (&runs[..1], run_len * runs.len())
        }
        _ => (runs, run_len),
    };
    if run_len > 0 {
        let chunks = weights.chunks_exact_mut(plan.form.lines(run_len) * line_len);
        for (run, lines) in runs.iter().zip(chunks) {
            match plan.product.storage {
                Storage::Columns => packer.interleave(run.weight, run_len, lines),
                _ => packer.transpose(run.weight, run_len, lines),
            }
        }
    }
    if let Scales::Groups(all) = group_scales {
        packer.gather_scales(all, scales);
    }
    let sums = if pairs { [simd.splat_i32(0); 2] } else { sum_quads(by, weights, scales) };
    store_line(simd, sums, &mut header[2 * line_len..]);
    if !pairs {
        blocks::arrange(by, weights, run_lines);
    }
}

/// Adds what depends on the call to the header that [`pack`] left.
#[inline(always)]
pub(super) fn complete<S: Packed>(simd: S, job: &Job<'_>, first: usize, header: &mut [u8]) {
    let line_len = 2 * S::BYTES;
    let Channels { bias, scale } = job.finish.channels::<_, 2>(simd, first);
    let mut bias = [bias[0].to_bits(), bias[1].to_bits()];
    let mut sums = load_line(simd, &header[2 * line_len..]);
    if job.finish.is_int8() {
        // All pixels have the same zero, so it is taken off with the bias.
        let zero = simd.splat_i32(job.zero(job.affine(0)));
        (bias, sums) =
            ([bias[0] - zero * sums[0], bias[1] - zero * sums[1]], [simd.splat_i32(0); 2]);
    }
    store_line(simd, bias, header);
    store_line(simd, [scale[0].to_bits(), scale[1].to_bits()], &mut header[line_len..]);
    store_line(simd, sums, &mut header[2 * line_len..]);
}

struct Packer<'a, S> {
    simd: S,
    plan: &'a Plan<'a>,
    filter: &'a [u8],
    first: usize,
    /// Whether lanes hold pairs, or else quads.
    pairs: bool,
}

impl<S: Packed> Packer<'_, S> {
    /// One weight of each channel as halves, from [`Storage::Columns`]. Zeros for `None`.
    #[inline(always)]
    fn stored_row(&self, weight: Option<usize>) -> S::I32 {
        let Some(weight) = weight else { return self.simd.splat_i32(0) };
        let start = weight * self.plan.product.channels() + self.first;
        self.simd.load_widened_partial(&self.filter[start..])
    }

    /// Packs a run from [`Storage::Columns`].
    #[inline(always)]
    fn interleave(&self, start: usize, len: usize, lines: &mut [u8]) {
        let simd = self.simd;
        let at = |index: usize| (index < len).then_some(start + index);
        for (index, line) in lines.chunks_exact_mut(2 * S::BYTES).enumerate() {
            let lanes = if self.pairs {
                simd.zip_halves(self.stored_row(at(2 * index)), self.stored_row(at(2 * index + 1)))
            } else {
                let mut bytes = [simd.splat_i32(0); 4];
                for (place, row) in bytes.iter_mut().enumerate() {
                    *row = self.stored_row(at(4 * index + place)) & simd.splat_halves(0xff);
                }
                let [a, b, c, d] = bytes;
                simd.zip_halves(a | b.shift_left(8), c | d.shift_left(8))
            };
            store_line(simd, simd.order_zipped(lanes), line);
        }
    }

    /// Packs a run from weights that are stored as rows.
    #[inline(always)]
    fn transpose(&self, start: usize, len: usize, lines: &mut [u8]) {
        let (simd, plan) = (self.simd, self.plan);
        let rows = Rows { bytes: self.filter, len: plan.product.row_len(), start };
        match plan.product.storage {
            Storage::Rows if self.pairs => {
                self.transpose_with(
                    rows,
                    lines,
                    #[inline(always)]
                    |quads| simd.split_quads(quads),
                );
            }
            Storage::Rows => self.transpose_with(
                rows,
                lines,
                #[inline(always)]
                |quads| [quads],
            ),
            _ => self.transpose_with(
                rows,
                lines,
                #[inline(always)]
                |nibbles| simd.split_nibbles(nibbles),
            ),
        }
        let used = len * plan.form.element_size() % 4;
        if used > 0 {
            let mask = simd.splat_i32((1 << (8 * used)) - 1);
            let last = lines.len() - 2 * S::BYTES;
            let [low, high] = load_line(simd, &lines[last..]);
            store_line(simd, [low & mask, high & mask], &mut lines[last..]);
        }
    }

    /// Transposes squares of stored words, each of which `split` turns into `N` lines.
    #[inline(always)]
    fn transpose_with<const N: usize>(
        &self,
        rows: Rows<'_>,
        lines: &mut [u8],
        split: impl Fn(S::I32) -> [S::I32; N],
    ) {
        let (simd, line_len) = (self.simd, 2 * S::BYTES);
        let square_len = N * S::LANES * line_len;
        for half in 0..2 {
            for (index, lines) in lines.chunks_mut(square_len).enumerate() {
                let corner =
                    (self.first + half * S::LANES) * rows.len + rows.start + index * S::BYTES;
                let padded;
                let (from, stride) =
                    match rows.bytes.get(corner..corner + (S::LANES - 1) * rows.len + S::BYTES) {
                        Some(from) => (from, rows.len),
                        None => {
                            padded = rows.padded(corner, S::BYTES);
                            (&padded[..], MAX_BYTES)
                        }
                    };
                let mut square = simd.square();
                for (row, vector) in square.as_mut().iter_mut().enumerate() {
                    *vector = simd.load_bytes(&from[row * stride..]).bits_to_float();
                }
                let square = simd.transpose(square);
                if lines.len() == square_len {
                    store_square(simd, &square, &split, &mut lines[half * S::BYTES..]);
                    continue;
                }
                // A copy, so that only the last square of a row goes through the stack.
                let spilled = square;
                for (lines, words) in lines.chunks_mut(N * line_len).zip(spilled.as_ref()) {
                    for (line, lanes) in
                        lines.chunks_exact_mut(line_len).zip(split(words.to_bits()))
                    {
                        simd.store_bytes(lanes, &mut line[half * S::BYTES..]);
                    }
                }
            }
        }
    }

    /// Writes a line of scales for every [`GROUP_UNIT`] weights.
    #[inline(always)]
    fn gather_scales(&self, all: &[half::bf16], to: &mut [u8]) {
        let (simd, line_len) = (self.simd, 2 * S::BYTES);
        let groups = all.len() / self.plan.product.channels();
        let rows = Rows { bytes: bytemuck::cast_slice(all), len: 2 * groups, start: 0 };
        self.transpose_with(
            rows,
            &mut to[..groups * line_len],
            #[inline(always)]
            |two| [two.shift_left(16), two & simd.splat_i32(-1 << 16)],
        );
        let (lines, copies) = (to.len() / line_len, to.len() / line_len / groups.max(1));
        for line in (0..lines).rev().take_while(|_| copies > 1) {
            let scales = load_line(simd, &to[line / copies * line_len..]);
            store_line(simd, scales, &mut to[line * line_len..]);
        }
    }
}

/// A matrix of stored bytes with a row for each channel, from one column on.
#[derive(Clone, Copy)]
struct Rows<'a> {
    bytes: &'a [u8],
    len: usize,
    start: usize,
}

impl Rows<'_> {
    /// The `len` bytes of each row from the one at `corner` on, with zeros past the last.
    #[cold]
    fn padded(self, corner: usize, len: usize) -> [u8; MAX_LANES * MAX_BYTES] {
        let mut padded = [0; MAX_LANES * MAX_BYTES];
        for (row, to) in padded.chunks_exact_mut(MAX_BYTES).enumerate() {
            let Some(from) = self.bytes.get(corner + row * self.len..) else { break };
            let len = len.min(from.len());
            to[..len].copy_from_slice(&from[..len]);
        }
        padded
    }
}

/// Stores each word of a transposed square in the first vector of `N` lines.
#[inline(always)]
fn store_square<S: Packed, const N: usize>(
    simd: S,
    square: &S::Square,
    split: &impl Fn(S::I32) -> [S::I32; N],
    to: &mut [u8],
) {
    let to = &mut to[..(2 * N * S::LANES - 1) * S::BYTES];
    for (word, vector) in square.as_ref().iter().enumerate() {
        for (part, lanes) in split(vector.to_bits()).into_iter().enumerate() {
            simd.store_bytes(lanes, &mut to[(word * N + part) * 2 * S::BYTES..]);
        }
    }
}

/// See [`Panel::weight_sums`].
#[inline(always)]
fn sum_quads<M: Multiplier>(by: M, weights: &[u8], scales: &[u8]) -> [Vector<M>; 2] {
    let (simd, line_len) = (by.simd(), 2 * M::Simd::BYTES);
    let (mut exact, mut scaled) = ([simd.splat_i32(0); 2], [simd.zero(); 2]);
    for (index, group) in weights.chunks(GROUP_LINES * line_len).enumerate() {
        let mut partials = [simd.splat_i32(0); 2];
        for line in group.chunks_exact(line_len) {
            for (partial, quads) in partials.iter_mut().zip(load_line(simd, line)) {
                *partial = by.add_quads(*partial, simd.splat_bytes(1), quads);
            }
        }
        for half in 0..2 {
            let sum = by.total(partials[half]);
            exact[half] = exact[half] + sum;
            if !scales.is_empty() {
                let scale = load_real_line(simd, &scales[index * line_len..])[half];
                scaled[half] = sum.to_float().mul_add(scale, scaled[half]);
            }
        }
    }
    if scales.is_empty() { exact } else { [scaled[0].to_bits(), scaled[1].to_bits()] }
}
