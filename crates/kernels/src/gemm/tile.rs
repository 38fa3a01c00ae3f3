//! The register tile: a few rows of the left operand times packed panels of the right.
//!
//! A panel holds [`width`] columns, and the last as few whole vectors as will do. Its rows follow
//! one another, so each step of the sum loads whole vectors from it, and broadcasts one value from
//! each row of the left operand.
#![allow(unsafe_code)]

use std::ops::Range;

use super::prefetch::Prefetch;
use super::{Bias, Epilogue, MatrixMut};
use crate::simd::{Floats, Isa, MAX_LANES, Simd, with_token};

/// The most rows in a tile. In WebAssembly each row's broadcast and a product take a register too,
/// and with a fifth row V8 spills a sum, which halves the speed.
pub(crate) const ROWS: usize = if cfg!(target_family = "wasm") { 4 } else { 6 };

/// The most columns in a panel.
pub(crate) const MAX_WIDTH: usize = 4 * MAX_LANES;

/// Steps of the sum between bursts of prefetches.
pub(super) const BURST_STEPS: usize = 32;

/// The steps that one vector of a row serves, where products can take a lane of it.
const LANE_STEPS: usize = 4;

/// After a sum of so few steps, the next would not hide the wait for the output's cache lines.
const SHORT_DEPTH: usize = 192;

/// Vectors in a row of a panel: as many as leave registers for that row and a broadcast.
const fn vectors(registers: usize) -> usize {
    if registers >= 32 { 4 } else { 2 }
}

/// Columns in a whole panel.
pub(crate) fn width(isa: Isa) -> usize {
    isa.lanes() * vectors(isa.registers())
}

/// The panels of a block: the columns of each, and the length of its rows.
pub(crate) fn panels(isa: Isa, columns: usize) -> impl Iterator<Item = (Range<usize>, usize)> {
    let lanes = isa.lanes();
    super::split::ranges(columns, width(isa))
        .map(move |panel| (panel.clone(), (panel.len() + lanes - 1) & !(lanes - 1)))
}

/// How many times a product of these sizes lets a [`Prefetch`] advance.
pub(crate) fn bursts(isa: Isa, [rows, columns]: [usize; 2], depth: usize) -> usize {
    rows.div_ceil(ROWS) * columns.div_ceil(width(isa)) * depth.div_ceil(BURST_STEPS)
}

/// Rows of the left operand where they lie. Each is a grid of runs of steps of the sum, as a patch
/// of an image is.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rows<'a> {
    pub(crate) values: &'a [f32],
    pub(crate) row_stride: usize,
    pub(crate) lines: Option<Lines>,
    /// The runs down and across the grid, and the distances between them.
    pub(crate) runs: [usize; 2],
    pub(crate) run_strides: [usize; 2],
    /// The values in a run, and the distance between them.
    pub(crate) run_len: usize,
    pub(crate) step: usize,
}

/// Rows that come in lines, as the pixels of an image do.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Lines {
    /// The rows in a line, and the distance between lines.
    pub(crate) len: usize,
    pub(crate) stride: usize,
    /// How many rows of the first line are left out.
    pub(crate) skipped: usize,
}

/// Gives where each row starts, in turn.
struct Starts {
    next: usize,
    row_stride: usize,
    /// The rows left in this line, and in a whole one.
    left: usize,
    line_len: usize,
    /// From where a line would go on to the start of the next. It may wrap around.
    gap: usize,
}

impl Starts {
    #[inline(always)]
    fn take<const R: usize>(&mut self) -> [usize; R] {
        let mut starts = [0; R];
        for start in &mut starts {
            *start = self.next;
            self.next = self.next.wrapping_add(self.row_stride);
            self.left -= 1;
            if self.left == 0 {
                self.next = self.next.wrapping_add(self.gap);
                self.left = self.line_len;
            }
        }
        starts
    }
}

impl<'a> Rows<'a> {
    /// Rows of `len` adjacent values.
    pub(crate) fn new(values: &'a [f32], row_stride: usize, len: usize) -> Self {
        let (runs, run_strides) = ([1; 2], [0; 2]);
        Self { values, row_stride, lines: None, runs, run_strides, run_len: len, step: 1 }
    }

    fn depth(&self) -> usize {
        self.runs[0].saturating_mul(self.runs[1]).saturating_mul(self.run_len)
    }

    /// The line that a row is in, and its place there.
    fn place(&self, row: usize) -> [usize; 2] {
        self.lines.map_or([0, row], |Lines { len, skipped, .. }| {
            [(row + skipped) / len, (row + skipped) % len]
        })
    }

    /// Where the row at a [`place`](Self::place) starts. Saturates.
    fn start(&self, [line, row]: [usize; 2]) -> usize {
        let line_start = line.saturating_mul(self.lines.map_or(0, |lines| lines.stride));
        line_start.saturating_add(row.saturating_mul(self.row_stride))
    }

    #[inline(always)]
    fn starts_from(&self, first: usize) -> Starts {
        let Lines { len, stride, .. } =
            self.lines.unwrap_or(Lines { len: usize::MAX, stride: 0, skipped: 0 });
        let place = self.place(first);
        Starts {
            next: self.start(place),
            row_stride: self.row_stride,
            left: len - place[1],
            line_len: len,
            gap: stride.wrapping_sub(len.wrapping_mul(self.row_stride)),
        }
    }

    /// Whether `values` holds this many rows.
    fn holds(&self, rows: usize) -> bool {
        let Some(last_row) = rows.checked_sub(1) else { return true };
        let place = self.place(last_row);
        // Lines may overlap, so the end of the one before can lie further on.
        let before = self.lines.filter(|_| place[0] > 0).map(|it| [place[0] - 1, it.len - 1]);
        let furthest = self.start(place).max(before.map_or(0, |place| self.start(place)));
        let lens = [self.runs[0], self.runs[1], self.run_len];
        let strides = [self.run_strides[0], self.run_strides[1], self.step];
        let last = lens.into_iter().zip(strides).try_fold(furthest, |sum, (len, stride)| {
            Some(sum.saturating_add(len.checked_sub(1)?.saturating_mul(stride)))
        });
        last.is_none_or(|last| last < self.values.len())
    }
}

/// Writes the product of `left` and `panels` to `c`.
pub(crate) fn multiply(
    isa: Isa,
    left: &Rows<'_>,
    panels: &[f32],
    epilogue: &Epilogue<'_>,
    c: &mut MatrixMut<'_, f32>,
    ahead: &mut Prefetch,
) {
    assert!(left.holds(c.rows()), "the left operand is too short");
    // Tiles of like height, since a very low one cannot keep the FMA units busy.
    let (rows, columns) = (c.rows(), c.columns());
    let count = rows.div_ceil(ROWS).max(1);
    let (height, taller) = (rows / count, rows % count);
    let (middle, whole) = (taller * (height + 1), columns & !(width(isa) - 1));
    for (height, rows) in [(height + 1, 0..middle), (height, middle..rows)] {
        for columns in [0..whole, whole..columns] {
            if !rows.is_empty() && !columns.is_empty() {
                let area = Area { left, panels, epilogue, rows: rows.clone(), columns };
                with_token!(isa, |simd| area.choose_tile(simd, height, c, ahead));
            }
        }
    }
}

/// A rectangle of the output whose tiles have one size. `left` holds all of its rows.
struct Area<'a> {
    left: &'a Rows<'a>,
    panels: &'a [f32],
    epilogue: &'a Epilogue<'a>,
    rows: Range<usize>,
    columns: Range<usize>,
}

impl Area<'_> {
    fn choose_tile<S: Simd>(
        &self,
        simd: S,
        height: usize,
        c: &mut MatrixMut<'_, f32>,
        ahead: &mut Prefetch,
    ) {
        let needed = self.columns.len().div_ceil(S::LANES);
        macro_rules! by_height {
            ($($rows:literal)*) => {
                match height {
                    $($rows => match needed {
                        1 => self.fill::<S, $rows, 1>(simd, c, ahead),
                        3.. if const { vectors(S::REGISTERS) == 4 } => match needed {
                            3 => self.fill::<S, $rows, 3>(simd, c, ahead),
                            _ => self.fill::<S, $rows, 4>(simd, c, ahead),
                        },
                        _ => self.fill::<S, $rows, 2>(simd, c, ahead),
                    },)*
                    _ => unreachable!("a tile of {height} rows"),
                }
            };
        }
        by_height!(1 2 3 4 5 6);
    }

    /// Covers the area with tiles of `R` rows and `V` vectors.
    fn fill<S: Simd, const R: usize, const V: usize>(
        &self,
        simd: S,
        c: &mut MatrixMut<'_, f32>,
        ahead: &mut Prefetch,
    ) {
        simd.vectorize(
            #[inline(always)]
            || {
                let (left, epilogue) = (*self.left, *self.epilogue);
                let (depth, width) = (left.depth(), V * S::LANES);
                let mut row = self.rows.start;
                let mut later_starts = left.starts_from(row);
                while row + R <= self.rows.end {
                    let starts = later_starts.take();
                    let mut column = self.columns.start;
                    while column < self.columns.end {
                        let panel = &self.panels[column * depth..][..width.saturating_mul(depth)];
                        if depth <= SHORT_DEPTH {
                            let mut start = c.row(row).as_ptr().wrapping_add(column);
                            for _ in 0..R {
                                for line in (0..width).step_by(MAX_LANES) {
                                    simd.prefetch_for_write(start.wrapping_add(line));
                                }
                                start = start.wrapping_add(c.stride());
                            }
                        }
                        // SAFETY: `multiply` checked that `left` holds these rows.
                        let sums = unsafe { sum::<S, R, V>(simd, &left, starts, panel, ahead) };
                        finish(simd, sums, &epilogue, [row, column], c);
                        column += width;
                    }
                    row += R;
                }
            },
        );
    }
}

/// The raw sums of a tile.
///
/// # Safety
/// `starts` must be those of rows that `left` holds, and `panel` have `V` vectors for each of their steps.
#[inline(always)]
unsafe fn sum<S: Simd, const R: usize, const V: usize>(
    simd: S,
    left: &Rows<'_>,
    starts: [usize; R],
    panel: &[f32],
    ahead: &mut Prefetch,
) -> [[S::F32; V]; R] {
    let mut sums = [[simd.zero(); V]; R];
    let mut rows = [left.values.as_ptr(); R];
    for (row, start) in rows.iter_mut().zip(starts) {
        *row = row.wrapping_add(start);
    }
    let mut panel = panel.as_ptr();
    let (mut down, mut across) = (0, 0);
    for _ in 0..left.runs[0] * left.runs[1] {
        let mut at = down * left.run_strides[0] + across * left.run_strides[1];
        (down, across) =
            if across + 1 == left.runs[1] { (down + 1, 0) } else { (down, across + 1) };
        let mut steps = left.run_len;
        while steps > 0 {
            ahead.advance(simd);
            let burst = steps.min(BURST_STEPS);
            steps -= burst;
            // Not unrolled: the compiler then keeps a pointer for each row and step, and spills.
            let end = panel.wrapping_add(burst * V * S::LANES);
            if S::MULTIPLIES_BY_LANE && left.step == 1 {
                for _ in 0..burst / LANE_STEPS {
                    // SAFETY: these are steps of the sum, for which the caller vouches.
                    unsafe { add_by_lane(simd, &mut sums, rows, at, panel) };
                    at = at.wrapping_add(LANE_STEPS);
                    panel = panel.wrapping_add(LANE_STEPS * V * S::LANES);
                }
            }
            while panel != end {
                // SAFETY: this is a step of the sum, for which the caller vouches.
                let panel_row = unsafe { std::slice::from_raw_parts(panel, V * S::LANES) };
                let mut right = [simd.zero(); V];
                for (v, vector) in right.iter_mut().enumerate() {
                    *vector = simd.load(&panel_row[v * S::LANES..]);
                }
                for (sums, row) in sums.iter_mut().zip(rows) {
                    // SAFETY: likewise.
                    let left = simd.splat(unsafe { *row.add(at) });
                    for (sum, right) in sums.iter_mut().zip(right) {
                        *sum = left.mul_add(right, *sum);
                    }
                }
                (at, panel) = (at.wrapping_add(left.step), panel.wrapping_add(V * S::LANES));
            }
        }
    }
    sums
}

/// Adds [`LANE_STEPS`] steps, with one load from each row.
///
/// # Safety
/// Each row must have that many values from `at` on, and `panel` have `V` vectors for each.
#[inline(always)]
unsafe fn add_by_lane<S: Simd, const R: usize, const V: usize>(
    simd: S,
    sums: &mut [[S::F32; V]; R],
    rows: [*const f32; R],
    at: usize,
    panel: *const f32,
) {
    // SAFETY: the caller vouches for the length.
    let panel = unsafe { std::slice::from_raw_parts(panel, LANE_STEPS * V * S::LANES) };
    let mut left = [simd.zero(); R];
    for (left, row) in left.iter_mut().zip(rows) {
        // SAFETY: likewise.
        *left = simd.load(unsafe { std::slice::from_raw_parts(row.add(at), LANE_STEPS) });
    }
    // Written out, since the compiler finds a loop too long to unroll, and a lane is a constant.
    macro_rules! lanes {
        ($($lane:literal)*) => {$(
            let panel_row = &panel[$lane * V * S::LANES..];
            for vector in 0..V {
                let right = simd.load(&panel_row[vector * S::LANES..]);
                for (sums, left) in sums.iter_mut().zip(left) {
                    sums[vector] = simd.mul_add_lane(right, left, $lane, sums[vector]);
                }
            }
        )*};
    }
    lanes!(0 1 2 3);
}

/// Applies the epilogue to a tile, and stores it. The output's edge may cut its last vector short.
#[inline(always)]
fn finish<S: Simd, const R: usize, const V: usize>(
    simd: S,
    mut tile: [[S::F32; V]; R],
    epilogue: &Epilogue<'_>,
    [top, column]: [usize; 2],
    c: &mut MatrixMut<'_, f32>,
) {
    let (len, stride) = ((c.columns() - column).min(V * S::LANES), c.stride());
    assert!(len > (V - 1) * S::LANES);
    let mut c = c.block(top..top + R, column..column + len);
    // One test for each stage, with every index a constant, keeps the sums in registers.
    macro_rules! each {
        (|$value:ident, $row:pat_param, $lanes:pat_param| $body:expr) => {
            for (row, values) in tile.iter_mut().enumerate() {
                for (vector, $value) in values.iter_mut().enumerate() {
                    let end = if vector + 1 == V { len } else { (vector + 1) * S::LANES };
                    let ($row, $lanes) = (row, vector * S::LANES..end);
                    $body;
                }
            }
        };
    }
    if epilogue.alpha != 1.0 {
        each!(|value, _, _| *value = *value * simd.splat(epilogue.alpha));
    }
    match epilogue.bias {
        Bias::None => {}
        Bias::PerColumn(bias) => {
            let bias = &bias[column..column + len];
            each!(|value, _, lanes| *value = *value + simd.load_partial(&bias[lanes]));
        }
        Bias::PerRow(bias) => {
            let bias = &bias[top..][..R];
            each!(|value, row, _| *value = *value + simd.splat(bias[row]));
        }
    }
    if let Some(residual) = epilogue.residual {
        let residual = &residual[top * stride + column..][..(R - 1) * stride + len];
        each!(|value, row, lanes| {
            // SAFETY: `residual` was cut to the end of the tile's last row.
            let row = unsafe { residual.get_unchecked(row * stride..row * stride + len) };
            *value = *value + simd.load_partial(&row[lanes])
        });
    }
    if epilogue.accumulate {
        each!(|value, row, lanes| *value = *value + simd.load_partial(&c.row(row)[lanes]));
    }
    if epilogue.min != f32::NEG_INFINITY || epilogue.max != f32::INFINITY {
        let (min, max) = (simd.splat(epilogue.min), simd.splat(epilogue.max));
        each!(|value, _, _| *value = value.clamp(min, max));
    }
    each!(|value, row, lanes| simd.store_partial(*value, &mut c.row(row)[lanes]));
}
