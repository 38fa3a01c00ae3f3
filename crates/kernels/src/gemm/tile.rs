//! The register tile: a few rows of the left operand times packed panels of the right.
//!
//! A panel holds [`width`] columns. Its rows follow one another, so each step of the sum loads whole
//! vectors from it, and broadcasts one value from each row of the left operand.
#![allow(unsafe_code)]

use super::prefetch::Prefetch;
use super::{Bias, Epilogue, MatrixMut};
use crate::simd::{Floats, Isa, MAX_LANES, Simd, dispatch};

/// The most rows in a tile.
pub(crate) const ROWS: usize = 6;

/// The most vectors in a row of a tile.
pub(crate) const MAX_VECTORS: usize = 4;

/// The most columns in a panel.
pub(crate) const MAX_WIDTH: usize = MAX_VECTORS * MAX_LANES;

/// Steps of the sum between prefetches.
const UNROLL: usize = 4;

/// Columns in a panel: as many as leave registers for one of its rows and a broadcast.
pub(crate) const fn width<S: Simd>() -> usize {
    S::LANES * if S::REGISTERS >= 32 { MAX_VECTORS } else { 2 }
}

/// [`width`] for an instruction set chosen at run time.
pub(crate) fn width_of(isa: Isa) -> usize {
    fn of<S: Simd>(_: S) -> usize {
        width::<S>()
    }
    dispatch!(isa, |simd| of(simd))
}

/// Consecutive steps of the sum, over which each row of the left operand has one stride.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Segment<'a> {
    /// Each row from its first value on. Those beyond the tile's height are ignored.
    pub(crate) rows: [&'a [f32]; ROWS],
    /// The number of steps.
    pub(crate) len: usize,
}

/// One tile's rows of the left operand, and the panels that they multiply.
pub(crate) struct Strip<'a> {
    /// The steps of the sum, in order. Their lengths add up to `depth`.
    pub(crate) segments: &'a [Segment<'a>],
    /// The distance between the values of a row.
    pub(crate) step: usize,
    /// Whole panels of `depth` rows, one after another.
    pub(crate) panels: &'a [f32],
    pub(crate) depth: usize,
    pub(crate) epilogue: &'a Epilogue<'a>,
}

/// Writes the product to `c`, which has at most [`ROWS`] rows.
#[inline(always)]
pub(crate) fn multiply<S: Simd>(
    simd: S,
    strip: &Strip<'_>,
    c: &mut MatrixMut<'_, f32>,
    ahead: &mut Prefetch,
) {
    macro_rules! by_height {
        ($($rows:literal)*) => {
            match c.rows() {
                $($rows => of_height::<S, $rows>(simd, strip, c, ahead),)*
                rows => unreachable!("a tile of {rows} rows"),
            }
        };
    }
    by_height!(1 2 3 4 5 6);
}

#[inline(always)]
fn of_height<S: Simd, const R: usize>(
    simd: S,
    strip: &Strip<'_>,
    c: &mut MatrixMut<'_, f32>,
    ahead: &mut Prefetch,
) {
    // A last panel that is half empty gets a tile of half the width.
    let (width, columns) = (width::<S>(), c.columns());
    let wide = if columns % width > width / 2 { columns } else { columns / width * width };
    macro_rules! tiles {
        ($vectors:expr, $columns:expr) => {
            if !$columns.is_empty() {
                simd.vectorize(
                    #[inline(always)]
                    || {
                        for column in $columns.step_by(self::width::<S>()) {
                            let sums = sum::<S, R, { $vectors }>(simd, strip, column, ahead);
                            finish(simd, sums, strip.epilogue, column, c);
                        }
                    },
                );
            }
        };
    }
    if const { S::REGISTERS >= 32 } {
        tiles!(MAX_VECTORS, 0..wide);
        tiles!(MAX_VECTORS / 2, wide..columns);
    } else {
        tiles!(2, 0..wide);
        tiles!(1, wide..columns);
    }
}

/// The raw sums of the tile whose panel starts at `column`.
#[inline(always)]
fn sum<S: Simd, const R: usize, const V: usize>(
    simd: S,
    strip: &Strip<'_>,
    column: usize,
    ahead: &mut Prefetch,
) -> [[S::F32; V]; R] {
    let width = width::<S>();
    let mut sums = [[simd.zero(); V]; R];
    let mut panel = &strip.panels[column * strip.depth..];
    for segment in strip.segments {
        let Some(last) = segment.len.checked_sub(1) else { continue };
        let reach = last.saturating_mul(strip.step);
        let mut rows = [std::ptr::null(); R];
        for (start, row) in rows.iter_mut().zip(&segment.rows) {
            assert!(reach < row.len(), "the left operand is too short");
            *start = row.as_ptr();
        }
        let (steps, later) = panel.split_at(segment.len.saturating_mul(width));
        panel = later;

        let mut at = 0;
        let mut add_step = {
            #[inline(always)]
            |panel_row: &[f32]| {
                let mut right = [simd.zero(); V];
                for (v, vector) in right.iter_mut().enumerate() {
                    *vector = simd.load(&panel_row[v * S::LANES..]);
                }
                for (sums, row) in sums.iter_mut().zip(rows) {
                    // SAFETY: `steps` has `segment.len` rows, so `at` is at most `reach`.
                    let left = simd.splat(unsafe { *row.add(at) });
                    for (sum, right) in sums.iter_mut().zip(right) {
                        *sum = left.mul_add(right, *sum);
                    }
                }
                at += strip.step;
            }
        };
        let mut groups = steps.chunks_exact(UNROLL * width);
        for group in &mut groups {
            ahead.step(simd);
            for index in 0..UNROLL {
                add_step(&group[index * width..][..width]);
            }
        }
        for panel_row in groups.remainder().chunks_exact(width) {
            add_step(panel_row);
        }
    }
    sums
}

/// Applies the epilogue to a tile, and stores it at `column`.
#[inline(always)]
fn finish<S: Simd, const R: usize, const V: usize>(
    simd: S,
    mut tile: [[S::F32; V]; R],
    epilogue: &Epilogue<'_>,
    column: usize,
    c: &mut MatrixMut<'_, f32>,
) {
    macro_rules! each {
        (|$value:ident, $row:ident, $lane:ident| $body:expr) => {
            for $row in 0..R {
                for vector in 0..V {
                    let ($value, $lane) = (&mut tile[$row][vector], vector * S::LANES);
                    $body;
                }
            }
        };
    }
    let columns = column..column + V * S::LANES;
    if columns.end > c.columns() {
        let mut sums = [[0.0; MAX_WIDTH]; R];
        each!(|value, row, lane| simd.store(*value, &mut sums[row][lane..]));
        return finish_ragged(simd, &sums, epilogue, column, c);
    }

    let (alpha, stride) = (simd.splat(epilogue.alpha), c.stride());
    match epilogue.bias {
        Bias::None => each!(|value, _row, _lane| *value = *value * alpha),
        Bias::PerColumn(bias) => {
            let bias = &bias[columns.clone()];
            each!(|value, _row, lane| *value = value.mul_add(alpha, simd.load(&bias[lane..])));
        }
        Bias::PerRow(bias) => {
            each!(|value, row, _lane| *value = value.mul_add(alpha, simd.splat(bias[row])));
        }
    }
    if let Some(residual) = epilogue.residual {
        each!(|value, row, lane| {
            *value = *value + simd.load(&residual[row * stride + column..][..V * S::LANES][lane..])
        });
    }
    if epilogue.accumulate {
        each!(|value, row, lane| *value = *value + simd.load(&c.row(row)[columns.clone()][lane..]));
    }
    if epilogue.min != f32::NEG_INFINITY || epilogue.max != f32::INFINITY {
        let (min, max) = (simd.splat(epilogue.min), simd.splat(epilogue.max));
        each!(|value, _row, _lane| *value = value.clamp(min, max));
    }
    each!(|value, row, lane| simd.store(*value, &mut c.row(row)[columns.clone()][lane..]));
}

/// Finishes a tile that the output's edge cuts short. One copy of this serves tiles of all sizes.
#[inline(always)]
fn finish_ragged<S: Simd>(
    simd: S,
    sums: &[[f32; MAX_WIDTH]],
    epilogue: &Epilogue<'_>,
    column: usize,
    c: &mut MatrixMut<'_, f32>,
) {
    simd.vectorize(
        #[inline(always)]
        || {
            for (row, sums) in sums.iter().enumerate() {
                let epilogue = epilogue.at([row, column], c.stride());
                epilogue.finish_row(simd, sums, &mut c.row(row)[column..]);
            }
        },
    );
}
