//! Packs the weights of two vectors of output channels.
//!
//! A panel is a sequence of *lines* of two vectors, with one lane for each channel: the bias, the
//! scale, the sum of the weights, then the scales of groups, then the weights, a pair or a quad to
//! a lane. Runs start on new lines, and end in zeros where they do not fill their last.

use std::ops::Range;

use super::band::Run;
use super::finish::Channels;
use super::plan::Form;
use super::task::Job;
use super::{GROUP_UNIT, Scales, Storage};
use crate::quantized::packed::Packed;
use crate::simd::{Floats, Ints};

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
#[derive(Clone, Copy)]
pub(super) struct Panel<'a> {
    header: &'a [u8],
    pub(super) scales: &'a [u8],
    pub(super) weights: &'a [u8],
}

impl<'a> Panel<'a> {
    #[inline(always)]
    pub(super) fn new<S: Packed>(bytes: &'a [u8], scale_lines: usize) -> Self {
        let (header, rest) = bytes.split_at(HEADER_LINES * 2 * S::BYTES);
        let (scales, weights) = rest.split_at(scale_lines * 2 * S::BYTES);
        Self { header, scales, weights }
    }

    #[inline(always)]
    pub(super) fn channels<S: Packed>(&self, simd: S) -> Channels<S> {
        let scale = load_real_line(simd, &self.header[2 * S::BYTES..]);
        Channels { bias: load_real_line(simd, self.header), scale }
    }

    /// The sum of each channel's quads: an integer, or a float if they are scaled.
    #[inline(always)]
    pub(super) fn weight_sums<S: Packed>(&self, simd: S) -> [S::I32; 2] {
        load_line(simd, &self.header[4 * S::BYTES..])
    }
}

/// Packs the channels from `first` on. Lanes past the last channel hold other weights.
#[inline(always)]
pub(super) fn pack<S: Packed>(simd: S, job: &Job<'_>, runs: &[Run], first: usize, to: &mut [u8]) {
    let (plan, line_len) = (job.plan, 2 * S::BYTES);
    let (header, rest) = to.split_at_mut(HEADER_LINES * line_len);
    let (scales, weights) = rest.split_at_mut(plan.scale_lines() * line_len);
    let packer = Packer { simd, job, first };
    let run_len = plan.runs()[1];
    if plan.form == Form::Depthwise {
        for (taps, line) in runs.chunks(2).zip(weights.chunks_exact_mut(line_len)) {
            let second = packer.stored_row(taps.get(1).map(|tap| tap.weight));
            let pairs = simd.zip_halves(packer.stored_row(Some(taps[0].weight)), second);
            store_line(simd, pairs, line);
        }
    } else if run_len > 0 {
        let chunks = weights.chunks_exact_mut(plan.form.lines(run_len) * line_len);
        for (run, lines) in runs.iter().zip(chunks) {
            match plan.product.storage {
                Storage::Columns => packer.interleave(run.weight, run_len, lines),
                _ => packer.transpose(run.weight, run_len, lines),
            }
        }
    }
    if let Scales::Groups(all) = job.operands.scales {
        packer.gather_scales(all, bytemuck::cast_slice_mut(scales));
    }

    let Channels { bias, scale } = job.finish.channels(simd, first);
    store_line(simd, [bias[0].to_bits(), bias[1].to_bits()], header);
    store_line(simd, [scale[0].to_bits(), scale[1].to_bits()], &mut header[line_len..]);
    if plan.form.element_size() == 1 {
        store_line(simd, sum_quads(simd, weights, scales), &mut header[2 * line_len..]);
    }
}

struct Packer<'a, S> {
    simd: S,
    job: &'a Job<'a>,
    first: usize,
}

impl<S: Packed> Packer<'_, S> {
    /// One weight of each channel as halves, from [`Storage::Columns`]. Zeros for `None`.
    #[inline(always)]
    fn stored_row(&self, weight: Option<usize>) -> S::I32 {
        let Some(weight) = weight else { return self.simd.splat_i32(0) };
        let start = weight * self.job.plan.product.channels() + self.first;
        self.simd.load_widened_partial(&self.job.operands.filter[start..])
    }

    /// Packs a run from [`Storage::Columns`].
    #[inline(always)]
    fn interleave(&self, start: usize, len: usize, lines: &mut [u8]) {
        let simd = self.simd;
        let at = |index: usize| (index < len).then_some(start + index);
        for (index, line) in lines.chunks_exact_mut(2 * S::BYTES).enumerate() {
            let lanes = if self.job.plan.form.element_size() == 2 {
                simd.zip_halves(self.stored_row(at(2 * index)), self.stored_row(at(2 * index + 1)))
            } else {
                let mut bytes = [simd.splat_i32(0); 4];
                for (place, row) in bytes.iter_mut().enumerate() {
                    *row = self.stored_row(at(4 * index + place)) & simd.splat_halves(0xff);
                }
                let [a, b, c, d] = bytes;
                simd.zip_halves(a | b.shift_left(8), c | d.shift_left(8))
            };
            store_line(simd, simd.restore_order(lanes), line);
        }
    }

    /// Packs a run from weights that are stored as rows.
    #[inline(always)]
    fn transpose(&self, start: usize, len: usize, lines: &mut [u8]) {
        let (simd, plan) = (self.simd, self.job.plan);
        match (plan.product.storage, plan.form) {
            (Storage::Rows, Form::Quads) => self.transpose_with(
                start,
                lines,
                #[inline(always)]
                |quads| [quads],
            ),
            (Storage::Rows, _) => self.transpose_with(
                start,
                lines,
                #[inline(always)]
                |quads| simd.split_quads(quads),
            ),
            _ => self.transpose_with(
                start,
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
        start: usize,
        lines: &mut [u8],
        split: impl Fn(S::I32) -> [S::I32; N],
    ) {
        let (simd, product) = (self.simd, self.job.plan.product);
        let (filter, row_len) = (self.job.operands.filter, product.row_len());
        let line_len = 2 * S::BYTES;
        for (index, lines) in lines.chunks_mut(N * S::LANES * line_len).enumerate() {
            for half in 0..2 {
                let corner = (self.first + half * S::LANES) * row_len + start + index * S::BYTES;
                let mut square = simd.square();
                for (row, vector) in square.as_mut().iter_mut().enumerate() {
                    let from = filter.get(corner + row * row_len..).unwrap_or_default();
                    *vector = simd.load_bytes_partial(from).bits_to_float();
                }
                for (word, vector) in simd.transpose(square).as_ref().iter().enumerate() {
                    for (part, lanes) in split(vector.to_bits()).into_iter().enumerate() {
                        let at = (word * N + part) * line_len + half * S::BYTES;
                        if let Some(to) = lines.get_mut(at..at + S::BYTES) {
                            simd.store_bytes(lanes, to);
                        }
                    }
                }
            }
        }
    }

    /// Writes a line of scales for every [`GROUP_UNIT`] weights.
    #[inline(always)]
    fn gather_scales(&self, all: &[half::bf16], to: &mut [u32]) {
        let groups = all.len() / self.job.plan.product.channels();
        if groups == 0 {
            return;
        }
        let group_len = to.len() / groups;
        for (lane, scales) in all[self.first * groups..].chunks(groups).take(S::HALVES).enumerate()
        {
            for (scale, group) in scales.iter().zip(to.chunks_exact_mut(group_len)) {
                group[lane] = u32::from(scale.to_bits()) << 16;
            }
        }
        if group_len > S::HALVES {
            for group in to.chunks_exact_mut(group_len) {
                let (first, rest) = group.split_at_mut(S::HALVES);
                rest.chunks_exact_mut(S::HALVES).for_each(|line| line.copy_from_slice(first));
            }
        }
    }
}

/// See [`Panel::weight_sums`].
#[inline(always)]
fn sum_quads<S: Packed>(simd: S, weights: &[u8], scales: &[u8]) -> [S::I32; 2] {
    let line_len = 2 * S::BYTES;
    let (mut exact, mut scaled) = ([simd.splat_i32(0); 2], [simd.zero(); 2]);
    for (index, group) in weights.chunks(GROUP_LINES * line_len).enumerate() {
        let mut pairs = [simd.splat_i32(0); 2];
        for line in group.chunks_exact(line_len) {
            for (pairs, quads) in pairs.iter_mut().zip(load_line(simd, line)) {
                *pairs = simd.add_halves(*pairs, simd.dot_bytes(simd.splat_bytes(1), quads));
            }
        }
        for half in 0..2 {
            let sum = simd.sum_pairs(pairs[half]);
            exact[half] = exact[half] + sum;
            if !scales.is_empty() {
                let scale = load_real_line(simd, &scales[index * line_len..])[half];
                scaled[half] = sum.to_float().mul_add(scale, scaled[half]);
            }
        }
    }
    if scales.is_empty() { exact } else { [scaled[0].to_bits(), scaled[1].to_bits()] }
}
