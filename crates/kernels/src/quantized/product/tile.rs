//! Multiplies a few pixels by a panel, in registers.

use super::band::{Band, Pixel, Run};
use super::finish::Block;
use super::panel::{GROUP_LINES, Panel, load_line, load_real_line};
use super::plan::Form;
use super::task::Job;
use crate::quantized::packed::{Multiplier, Packed, WithMultiplier};
use crate::simd::{Floats, Ints, Simd};

/// The pixels in a tile. Larger tiles measure no faster, since the multipliers are then the limit.
pub(super) const TILE: usize = 4;

/// Two vectors of sums for each of `R` pixels.
pub(super) type Sums<S, const R: usize> = [[<S as Simd>::I32; 2]; R];

/// The work of multiplying every pixel of a band by some panels.
pub(super) struct Sweep<'a, 'b> {
    pub(super) job: &'a Job<'a>,
    pub(super) band: &'a Band<'a>,
    pub(super) staged: &'a [u8],
    /// In the order of their inputs.
    pub(super) pixels: &'a [Pixel],
    pub(super) runs: &'a [Run],
    pub(super) panels: &'a [u8],
    /// The first column of each panel.
    pub(super) firsts: &'a [usize],
    /// The columns of each panel that are results.
    pub(super) columns: usize,
    pub(super) block: &'a mut Block<'b>,
}

impl WithMultiplier for Sweep<'_, '_> {
    fn run<M: Multiplier>(self, multiplier: M) {
        let simd = multiplier.simd();
        match self.job.plan.form {
            Form::Pairs | Form::Winograd => self.with::<_, Pairs>(simd),
            Form::Depthwise => self.with::<_, Depthwise>(simd),
            Form::Quads => self.with::<_, Quads>(multiplier),
            Form::ScaledQuads => self.with::<_, ScaledQuads>(multiplier),
        }
    }
}

impl Sweep<'_, '_> {
    fn with<M: Multiplier, T: Tile>(mut self, multiplier: M) {
        let (tiles, rest) = self.pixels.as_chunks::<TILE>();
        multiplier.enter(
            #[inline(always)]
            || self.tiles::<M, T, TILE>(multiplier, tiles),
        );
        multiplier.enter(
            #[inline(always)]
            || self.tiles::<M, T, 1>(multiplier, rest.as_chunks().0),
        );
    }

    #[inline(always)]
    fn tiles<M: Multiplier, T: Tile, const R: usize>(&mut self, by: M, tiles: &[[Pixel; R]]) {
        let (simd, plan, runs) = (by.simd(), self.job.plan, self.runs);
        let (panel_len, scale_lines) = (plan.panel_len(runs.len()), plan.scale_lines());
        let lines = plan.form.lines(plan.runs()[1]);
        let (staged, firsts, first_channel) = (self.staged, self.firsts, self.band.channels.start);
        let (columns, mut block) = (self.columns, self.block.reborrow());
        let writer = self.job.finish.writer(simd);
        for pixels in tiles {
            // With one length for all rows, one check of bounds serves them all.
            let mut rows = [staged; R];
            for (row, pixel) in rows.iter_mut().zip(pixels) {
                *row = &staged[pixel.start..][..staged.len() - pixels[R - 1].start];
            }
            for (index, &first) in firsts.iter().enumerate() {
                let panel = &self.panels[index * panel_len..][..panel_len];
                let panel = Panel::new::<M::Simd>(panel, scale_lines);
                let channel = first.wrapping_sub(first_channel);
                let sums = T::sums(by, Inputs { rows, pixels, runs, lines, channel }, panel);
                writer.store_tile(sums, pixels, panel, &mut block, first..first + columns);
            }
        }
    }
}

/// The inputs of a tile.
#[derive(Clone, Copy)]
struct Inputs<'a, const R: usize> {
    /// The band, from the start of each pixel's inputs.
    rows: [&'a [u8]; R],
    pixels: &'a [Pixel; R],
    runs: &'a [Run],
    /// The lines of the panel that each run meets.
    lines: usize,
    /// In a depthwise convolution, the staged channel that the panel's first column reads.
    channel: usize,
}

impl<'a, const R: usize> Inputs<'a, R> {
    /// `len` bytes of each pixel's inputs.
    #[inline(always)]
    fn at(&self, offset: usize, len: usize) -> [&'a [u8]; R] {
        let mut rows = self.rows;
        for row in &mut rows {
            *row = &row[offset..][..len];
        }
        rows
    }
}

trait Tile {
    /// Exact sums, or the bits of floats where groups have scales.
    fn sums<M: Multiplier, const R: usize>(
        multiplier: M,
        inputs: Inputs<'_, R>,
        panel: Panel<'_>,
    ) -> Sums<M::Simd, R>;
}

/// Combines every line of `weights` with one word of each row, repeated in every lane.
#[inline(always)]
fn accumulate<S: Packed, const R: usize>(
    simd: S,
    mut sums: Sums<S, R>,
    rows: [&[u8]; R],
    weights: &[u8],
    add: impl Fn(S::I32, S::I32, S::I32) -> S::I32,
) -> Sums<S, R> {
    let lines = weights.len() / (2 * S::BYTES);
    let mut words: [&[[u8; 4]]; R] = [&[]; R];
    for (words, row) in words.iter_mut().zip(rows) {
        *words = &row.as_chunks().0[..lines];
    }
    for (index, line) in weights.chunks_exact(2 * S::BYTES).enumerate().take(lines) {
        let [low, high] = load_line(simd, line);
        for (sums, words) in sums.iter_mut().zip(words) {
            let word = simd.splat_i32(i32::from_ne_bytes(words[index]));
            *sums = [add(sums[0], word, low), add(sums[1], word, high)];
        }
    }
    sums
}

/// Adds the products of `rows` and lines of pairs.
#[inline(always)]
pub(super) fn add_pairs<S: Packed, const R: usize>(
    simd: S,
    sums: Sums<S, R>,
    rows: [&[u8]; R],
    weights: &[u8],
) -> Sums<S, R> {
    accumulate(
        simd,
        sums,
        rows,
        weights,
        #[inline(always)]
        |sum, inputs, weights| sum + simd.dot_pairs(inputs, weights),
    )
}

/// The products of `rows` and as many lines of quads as a partial sum holds.
#[inline(always)]
fn dot_quads<M: Multiplier, const R: usize>(
    multiplier: M,
    rows: [&[u8]; R],
    weights: &[u8],
) -> Sums<M::Simd, R> {
    let simd = multiplier.simd();
    let mut sums = accumulate(
        simd,
        [[simd.splat_i32(0); 2]; R],
        rows,
        weights,
        #[inline(always)]
        |partial, inputs, weights| multiplier.add_quads(partial, inputs, weights),
    );
    for sum in sums.as_flattened_mut() {
        *sum = multiplier.total(*sum);
    }
    sums
}

struct Pairs;

impl Tile for Pairs {
    #[inline(always)]
    fn sums<M: Multiplier, const R: usize>(
        multiplier: M,
        inputs: Inputs<'_, R>,
        panel: Panel<'_>,
    ) -> Sums<M::Simd, R> {
        let simd = multiplier.simd();
        let mut sums = [[simd.splat_i32(0); 2]; R];
        let mut rest = panel.weights;
        for run in inputs.runs {
            let weights;
            (weights, rest) = rest.split_at(inputs.lines * 2 * M::Simd::BYTES);
            sums = add_pairs(simd, sums, inputs.at(run.offset, 4 * inputs.lines), weights);
        }
        sums
    }
}

struct Depthwise;

impl Tile for Depthwise {
    #[inline(always)]
    fn sums<M: Multiplier, const R: usize>(
        multiplier: M,
        inputs: Inputs<'_, R>,
        panel: Panel<'_>,
    ) -> Sums<M::Simd, R> {
        let (simd, bytes) = (multiplier.simd(), M::Simd::BYTES);
        let mut sums = [[simd.splat_i32(0); 2]; R];
        let start = inputs.channel * size_of::<i16>();
        let (pairs, odd) = inputs.runs.as_chunks();
        let mut lines = panel.weights.chunks_exact(2 * bytes);
        for ([first, second], line) in pairs.iter().zip(&mut lines) {
            let taps =
                [inputs.at(start + first.offset, bytes), inputs.at(start + second.offset, bytes)];
            add_taps(simd, &mut sums, taps, line);
        }
        if let ([last], Some(line)) = (odd, lines.next()) {
            // It is paired with itself, and with a weight of zero.
            add_taps(simd, &mut sums, [inputs.at(start + last.offset, bytes); 2], line);
        }
        for sums in &mut sums {
            *sums = simd.restore_order(*sums);
        }
        sums
    }
}

/// Adds the products of two taps, channel by channel.
#[inline(always)]
fn add_taps<S: Packed, const R: usize>(
    simd: S,
    sums: &mut Sums<S, R>,
    [first, second]: [[&[u8]; R]; 2],
    line: &[u8],
) {
    let weights = load_line(simd, line);
    for (row, sums) in sums.iter_mut().enumerate() {
        let pairs = simd.zip_halves(simd.load_bytes(first[row]), simd.load_bytes(second[row]));
        for half in 0..2 {
            sums[half] = sums[half] + simd.dot_pairs(pairs[half], weights[half]);
        }
    }
}

struct Quads;

impl Tile for Quads {
    #[inline(always)]
    fn sums<M: Multiplier, const R: usize>(
        multiplier: M,
        inputs: Inputs<'_, R>,
        panel: Panel<'_>,
    ) -> Sums<M::Simd, R> {
        let simd = multiplier.simd();
        let mut sums = [panel.weight_sums(simd); R];
        for (sums, pixel) in sums.iter_mut().zip(inputs.pixels) {
            let zero = simd.splat_i32(-pixel.zero);
            *sums = [sums[0] * zero, sums[1] * zero];
        }
        let mut rest = panel.weights;
        for run in inputs.runs {
            let mut done = 0;
            while done < inputs.lines {
                let left = inputs.lines - done;
                let lines = if M::FULL_RANGE { left } else { left.min(GROUP_LINES) };
                let weights;
                (weights, rest) = rest.split_at(lines * 2 * M::Simd::BYTES);
                let rows = inputs.at(run.offset + 4 * done, 4 * lines);
                let parts = dot_quads(multiplier, rows, weights);
                for (sum, &part) in sums.as_flattened_mut().iter_mut().zip(parts.as_flattened()) {
                    *sum = *sum + part;
                }
                done += lines;
            }
        }
        sums
    }
}

struct ScaledQuads;

impl Tile for ScaledQuads {
    #[inline(always)]
    fn sums<M: Multiplier, const R: usize>(
        multiplier: M,
        inputs: Inputs<'_, R>,
        panel: Panel<'_>,
    ) -> Sums<M::Simd, R> {
        let (simd, line_len) = (multiplier.simd(), 2 * M::Simd::BYTES);
        let mut sums = [[simd.zero(); 2]; R];
        let groups = panel.weights.chunks_exact(GROUP_LINES * line_len);
        for (index, (weights, scales)) in
            groups.zip(panel.scales.chunks_exact(line_len)).enumerate()
        {
            let rows = inputs.at(index * 4 * GROUP_LINES, 4 * GROUP_LINES);
            let parts = dot_quads(multiplier, rows, weights);
            let scales = load_real_line(simd, scales);
            for (sums, parts) in sums.iter_mut().zip(parts) {
                for half in 0..2 {
                    sums[half] = parts[half].to_float().mul_add(scales[half], sums[half]);
                }
            }
        }
        let mut bits = [panel.weight_sums(simd); R];
        for ((bits, sums), pixel) in bits.iter_mut().zip(sums).zip(inputs.pixels) {
            let zero = simd.splat(-pixel.zero as f32);
            for half in 0..2 {
                bits[half] = bits[half].bits_to_float().mul_add(zero, sums[half]).to_bits();
            }
        }
        bits
    }
}
