//! Multiplies a few pixels by a panel, in registers.

use super::band::{Pixel, Run};
use super::blocks;
use super::fetch::Fetch;
use super::finish::Block;
use super::panel::{GROUP_LINES, Panel, load_line, load_real_line};
use super::plan::Form;
use super::task::Job;
use crate::quantized::packed::{Multiplier, Packed};
use crate::simd::{Floats, Ints, Simd};

/// How many pixels ahead the lines of the output are claimed.
const CLAIM_AHEAD: usize = 16;

/// Two vectors of sums for each of `R` pixels.
pub(super) type Sums<S, const R: usize> = [[<S as Simd>::I32; 2]; R];

/// The work of multiplying every pixel of a band by some panels.
pub(super) struct Sweep<'a> {
    pub(super) job: &'a Job<'a>,
    pub(super) staged: &'a [u8],
    /// An even number, in the order of their inputs.
    pub(super) pixels: &'a [Pixel],
    pub(super) runs: &'a [Run],
    pub(super) panels: &'a [Panel<'a>],
    /// The columns of each panel that are results.
    pub(super) columns: usize,
    /// What the next panels are packed from, which is fetched meanwhile.
    pub(super) upcoming: [&'a [u8]; 2],
}

impl Sweep<'_> {
    #[inline(always)]
    pub(super) fn run<M: Multiplier>(&self, by: M, block: &mut Block<'_>) {
        match self.job.plan.form {
            Form::ScaledQuads => self.with::<M, ScaledQuads, 4>(by, block),
            _ if M::FULL_RANGE => self.with::<M, Quads, 8>(by, block),
            Form::Quads => self.with::<M, Quads, 4>(by, block),
            Form::Pairs | Form::Winograd => self.with::<M, Pairs, 4>(by, block),
        }
    }

    /// Uses tiles of `R` pixels while they last.
    #[inline(always)]
    fn with<M: Multiplier, T: Tile, const R: usize>(&self, by: M, block: &mut Block<'_>) {
        let (tiles, rest) = self.pixels.as_chunks::<R>();
        by.enter(
            #[inline(always)]
            || self.tiles::<M, T, R>(by, tiles, block),
        );
        by.enter(
            #[inline(always)]
            || self.tiles::<M, T, 2>(by, rest.as_chunks().0, block),
        );
    }

    #[inline(always)]
    fn tiles<M: Multiplier, T: Tile, const R: usize>(
        &self,
        by: M,
        tiles: &[[Pixel; R]],
        block: &mut Block<'_>,
    ) {
        if tiles.is_empty() {
            return;
        }
        let (simd, plan, runs) = (by.simd(), self.job.plan, self.runs);
        let lines = plan.form.lines(plan.runs()[1]);
        let (staged, panels) = (self.staged, self.panels);
        let (columns, mut block) = (self.columns, block.reborrow());
        let writer = self.job.finish.writer(simd);
        let size = self.job.finish.element_size();
        let written = panels[0].first..panels[panels.len() - 1].first + columns;
        let [weights, scales] =
            self.upcoming.map(|bytes| if bytes.is_empty() { &staged[..0] } else { bytes });
        let fetches =
            tiles.len() * panels.len() * (runs.len() * lines).div_ceil(T::LINES_PER_FETCH);
        let mut fetch = Fetch::new(weights, fetches);
        let mut fetch_scales = Fetch::new(scales, 2 * tiles.len());
        let (first_claims, mut claims) = self.pixels.split_at(self.pixels.len().min(CLAIM_AHEAD));
        for pixel in first_claims.iter().take_while(|_| R > 2) {
            block.claim(simd, pixel.row, written.clone(), size);
        }
        for pixels in tiles {
            fetch_scales.next(simd);
            fetch_scales.next(simd);
            if R > 2
                && let Some((ahead, rest)) = claims.split_first_chunk::<R>()
            {
                for pixel in ahead {
                    block.claim(simd, pixel.row, written.clone(), size);
                }
                claims = rest;
            }
            // With one length for all rows, one check of bounds serves them all.
            let mut rows = [staged; R];
            for (row, pixel) in rows.iter_mut().zip(pixels) {
                *row = &staged[pixel.start..][..staged.len() - pixels[R - 1].start];
            }
            for &panel in panels {
                let sums = T::sums(by, Inputs { rows, runs, lines }, panel, &mut fetch);
                writer.store_tile(
                    sums,
                    pixels,
                    panel,
                    &mut block,
                    panel.first..panel.first + columns,
                );
            }
        }
        if R > 2 || self.pixels.len() == R {
            fetch.finish(simd);
            fetch_scales.finish(simd);
        }
    }
}

/// The inputs of a tile.
#[derive(Clone, Copy)]
struct Inputs<'a, const R: usize> {
    /// The band, from the start of each pixel's inputs.
    rows: [&'a [u8]; R],
    runs: &'a [Run],
    /// The lines of the panel that each run meets.
    lines: usize,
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
    /// The lines that it multiplies for each request that it makes of the `fetch`.
    const LINES_PER_FETCH: usize = 1;

    /// Exact sums of the staged inputs, or the bits of floats where groups have scales.
    fn sums<M: Multiplier, const R: usize>(
        multiplier: M,
        inputs: Inputs<'_, R>,
        panel: Panel<'_>,
        fetch: &mut Fetch,
    ) -> Sums<M::Simd, R>;
}

/// Combines every line of `weights` with one word of each row, repeated in every lane.
#[inline(always)]
fn accumulate<S: Packed, const R: usize>(
    simd: S,
    mut sums: Sums<S, R>,
    rows: [&[u8]; R],
    weights: &[u8],
    mut fetch: Option<&mut Fetch>,
    add: impl Fn(S::I32, S::I32, S::I32) -> S::I32,
) -> Sums<S, R> {
    let lines = weights.len() / (2 * S::BYTES);
    let mut words: [&[[u8; 4]]; R] = [&[]; R];
    for (words, row) in words.iter_mut().zip(rows) {
        *words = &row.as_chunks().0[..lines];
    }
    for (index, line) in (0..lines).zip(weights.chunks_exact(2 * S::BYTES)) {
        if let Some(fetch) = &mut fetch {
            fetch.next(simd);
        }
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
pub(super) fn add_pairs<M: Multiplier, const R: usize>(
    multiplier: M,
    sums: Sums<M::Simd, R>,
    rows: [&[u8]; R],
    weights: &[u8],
) -> Sums<M::Simd, R> {
    accumulate(
        multiplier.simd(),
        sums,
        rows,
        weights,
        None,
        #[inline(always)]
        |sum, inputs, weights| multiplier.add_pairs(sum, inputs, weights),
    )
}

/// Adds the products of `rows` and lines of quads to partial sums.
#[inline(always)]
fn add_quads<M: Multiplier, const R: usize>(
    multiplier: M,
    partials: Sums<M::Simd, R>,
    rows: [&[u8]; R],
    weights: &[u8],
    fetch: Option<&mut Fetch>,
) -> Sums<M::Simd, R> {
    accumulate(
        multiplier.simd(),
        partials,
        rows,
        weights,
        fetch,
        #[inline(always)]
        |partial, inputs, weights| multiplier.add_quads(partial, inputs, weights),
    )
}

/// The products of `rows` and as many lines of quads as a partial sum holds.
#[inline(always)]
fn dot_quads<M: Multiplier, const R: usize>(
    multiplier: M,
    rows: [&[u8]; R],
    weights: &[u8],
) -> Sums<M::Simd, R> {
    let zeros = [[multiplier.simd().splat_i32(0); 2]; R];
    let mut sums = add_quads(multiplier, zeros, rows, weights, None);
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
        _: &mut Fetch,
    ) -> Sums<M::Simd, R> {
        let simd = multiplier.simd();
        let mut sums = [[simd.splat_i32(0); 2]; R];
        let mut rest = panel.weights;
        for run in inputs.runs {
            let weights;
            (weights, rest) = rest.split_at(inputs.lines * 2 * M::Simd::BYTES);
            sums = add_pairs(multiplier, sums, inputs.at(run.offset, 4 * inputs.lines), weights);
        }
        sums
    }
}

struct Quads;

impl Tile for Quads {
    #[inline(always)]
    fn sums<M: Multiplier, const R: usize>(
        multiplier: M,
        inputs: Inputs<'_, R>,
        panel: Panel<'_>,
        fetch: &mut Fetch,
    ) -> Sums<M::Simd, R> {
        let simd = multiplier.simd();
        let mut sums = [[simd.splat_i32(0); 2]; R];
        let (mut rest, line_len) = (panel.weights, 2 * M::Simd::BYTES);
        for run in inputs.runs {
            let weights;
            (weights, rest) = rest.split_at(inputs.lines * line_len);
            if M::FULL_RANGE {
                let rows = inputs.at(run.offset, 4 * inputs.lines);
                let done = blocks::add(multiplier, &mut sums, rows, weights, Some(fetch));
                let rows = inputs.at(run.offset + 4 * done, 4 * (inputs.lines - done));
                sums = add_quads(multiplier, sums, rows, &weights[done * line_len..], Some(fetch));
                continue;
            }
            for (index, weights) in weights.chunks(GROUP_LINES * line_len).enumerate() {
                let rows =
                    inputs.at(run.offset + index * 4 * GROUP_LINES, 4 * (weights.len() / line_len));
                let parts = dot_quads(multiplier, rows, weights);
                for (sum, &part) in sums.as_flattened_mut().iter_mut().zip(parts.as_flattened()) {
                    *sum = *sum + part;
                }
            }
        }
        sums
    }
}

struct ScaledQuads;

impl Tile for ScaledQuads {
    const LINES_PER_FETCH: usize = GROUP_LINES;

    #[inline(always)]
    fn sums<M: Multiplier, const R: usize>(
        multiplier: M,
        inputs: Inputs<'_, R>,
        panel: Panel<'_>,
        fetch: &mut Fetch,
    ) -> Sums<M::Simd, R> {
        let (simd, line_len) = (multiplier.simd(), 2 * M::Simd::BYTES);
        let mut sums = [[simd.zero(); 2]; R];
        let groups = panel.weights.chunks_exact(GROUP_LINES * line_len);
        for (index, (weights, scales)) in
            groups.zip(panel.scales.chunks_exact(line_len)).enumerate()
        {
            fetch.next(simd);
            let rows = inputs.at(index * 4 * GROUP_LINES, 4 * GROUP_LINES);
            // A group is whole blocks, so they take all of it or none.
            let mut parts = [[simd.splat_i32(0); 2]; R];
            if blocks::add(multiplier, &mut parts, rows, weights, None) == 0 {
                parts = dot_quads(multiplier, rows, weights);
            }
            let scales = load_real_line(simd, scales);
            for (sums, parts) in sums.iter_mut().zip(parts) {
                for half in 0..2 {
                    sums[half] = parts[half].to_float().mul_add(scales[half], sums[half]);
                }
            }
        }
        let mut bits = [[simd.splat_i32(0); 2]; R];
        for (bits, sum) in bits.as_flattened_mut().iter_mut().zip(sums.as_flattened()) {
            *bits = sum.to_bits();
        }
        bits
    }
}
