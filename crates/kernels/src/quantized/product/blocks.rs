//! Multiplies a tile by a *block* of four lines of quads at a time, where instructions can take a
//! whole vector of each pixel's inputs. The lines of a run that fill no block are left to the caller.

use super::fetch::Fetch;
use super::panel::{load_line, store_line};
use super::tile::Sums;
use crate::quantized::packed::{BLOCK_BYTES, ByLane, Matrices, Multiplier, Packed};

const BLOCK_LINES: usize = BLOCK_BYTES / 4;

/// Puts the blocks of each run of `run_lines` lines in the order that [`add`] reads.
#[inline(always)]
pub(super) fn arrange<M: Multiplier>(by: M, weights: &mut [u8], run_lines: usize) {
    let Some(unit) = by.matrices() else { return };
    if run_lines < BLOCK_LINES {
        return;
    }
    let simd = by.simd();
    let line_len = 2 * M::Simd::BYTES;
    let blocks_len = run_lines / BLOCK_LINES * BLOCK_LINES * line_len;
    for run in weights.chunks_exact_mut(run_lines * line_len) {
        for lines in run[..blocks_len].chunks_exact_mut(2 * line_len) {
            let first = load_line(simd, lines);
            let second = load_line(simd, &lines[line_len..]);
            store_line(simd, unit.zip(first[0], second[0]), lines);
            store_line(simd, unit.zip(first[1], second[1]), &mut lines[line_len..]);
        }
    }
}

/// Adds the products of `rows` and the blocks of a run's `weights`. Returns how many lines that was.
#[inline(always)]
pub(super) fn add<M: Multiplier, const R: usize>(
    by: M,
    sums: &mut Sums<M::Simd, R>,
    rows: [&[u8]; R],
    weights: &[u8],
    fetch: Option<&mut Fetch>,
) -> usize {
    let simd = by.simd();
    let count = weights.len() / (BLOCK_LINES * 2 * M::Simd::BYTES);
    if count == 0 {
        return 0;
    }
    if let Some(unit) = by.matrices() {
        add_matrices(simd, unit, sums, cut(rows, count), weights, fetch);
    } else if let Some(unit) = by.by_lane() {
        add_by_lane(simd, unit, sums, cut(rows, count), weights, fetch);
    } else {
        return 0;
    }
    count * BLOCK_LINES
}

/// What each block meets of each pixel's inputs.
type Inputs<'a, const R: usize> = [&'a [[u8; BLOCK_BYTES]]; R];

#[inline(always)]
fn cut<const R: usize>(rows: [&[u8]; R], count: usize) -> Inputs<'_, R> {
    let mut inputs: Inputs<'_, R> = [&[]; R];
    for (inputs, row) in inputs.iter_mut().zip(rows) {
        *inputs = &row.as_chunks().0[..count];
    }
    inputs
}

#[inline(always)]
fn add_by_lane<S: Packed, const R: usize>(
    simd: S,
    unit: impl ByLane<S>,
    sums: &mut Sums<S, R>,
    rows: Inputs<'_, R>,
    weights: &[u8],
    mut fetch: Option<&mut Fetch>,
) {
    let line_len = 2 * S::BYTES;
    for (index, block) in (0..rows[0].len()).zip(weights.chunks_exact(BLOCK_LINES * line_len)) {
        if let Some(fetch) = &mut fetch {
            fetch.next_for(simd, BLOCK_LINES);
        }
        let mut inputs = [simd.splat_i32(0); R];
        for (inputs, row) in inputs.iter_mut().zip(rows) {
            *inputs = simd.load_bytes(&row[index]);
        }
        // Written out, since the compiler finds a loop too long to unroll, and a lane is a constant.
        macro_rules! lanes {
            ($($lane:literal)*) => {$(
                let [low, high] = load_line(simd, &block[$lane * line_len..]);
                for (sums, inputs) in sums.iter_mut().zip(inputs) {
                    sums[0] = unit.add(sums[0], low, inputs, $lane);
                    sums[1] = unit.add(sums[1], high, inputs, $lane);
                }
            )*};
        }
        lanes!(0 1 2 3);
    }
}

#[inline(always)]
fn add_matrices<S: Packed, const R: usize>(
    simd: S,
    unit: impl Matrices<S>,
    sums: &mut Sums<S, R>,
    rows: Inputs<'_, R>,
    weights: &[u8],
    mut fetch: Option<&mut Fetch>,
) {
    const { assert!(R.is_multiple_of(2)) };
    let line_len = 2 * S::BYTES;
    let pairs = sums.as_chunks_mut::<2>().0;
    for pair in pairs.iter_mut() {
        let [a, b] = *pair;
        *pair = [unit.zip(a[0], b[0]), unit.zip(a[1], b[1])];
    }
    for (index, block) in (0..rows[0].len()).zip(weights.chunks_exact(BLOCK_LINES * line_len)) {
        if let Some(fetch) = &mut fetch {
            fetch.next_for(simd, BLOCK_LINES);
        }
        let mut lines = [[simd.splat_i32(0); 2]; BLOCK_LINES];
        for (place, line) in lines.iter_mut().enumerate() {
            *line = load_line(simd, &block[place * line_len..]);
        }
        for (pair, [a, b]) in pairs.iter_mut().zip(rows.as_chunks::<2>().0) {
            let inputs = unit.pair_rows(simd.load_bytes(&a[index]), simd.load_bytes(&b[index]));
            for (place, line) in lines.into_iter().enumerate() {
                let sums = &mut pair[place % 2];
                sums[0] = unit.add(sums[0], line[0], inputs[place / 2]);
                sums[1] = unit.add(sums[1], line[1], inputs[place / 2]);
            }
        }
    }
    for pair in pairs {
        let low = unit.unzip(pair[0][0], pair[0][1]);
        let high = unit.unzip(pair[1][0], pair[1][1]);
        *pair = [[low[0], high[0]], [low[1], high[1]]];
    }
}
