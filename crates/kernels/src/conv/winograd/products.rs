//! The product at each point, for one panel of output channels.

use std::ops::Range;

use super::transforms::{self, SCALES, SIDE};
use super::{Filter, GAP, MAX_TILES, POINTS, Winograd};
use crate::conv::Call;
use crate::gemm::blocked::{self, Right};
use crate::gemm::prefetch::Prefetch;
use crate::gemm::split::ranges;
use crate::gemm::tile::{self, ROWS, Segment, Strip};
use crate::gemm::{Epilogue, Matrix, MatrixMut, Values};
use crate::simd::{Simd, dispatch};

const TAPS: usize = 9;

/// Floats for one thread: a slice's taps, one row of its points, and the sums.
pub(super) fn scratch_len(plan: &Winograd, width: usize) -> usize {
    (TAPS + SIDE) * (plan.slice * width + GAP)
        + POINTS * (plan.band_tiles.min(MAX_TILES) * width + GAP)
}

/// Sums as `[point][tile][output channel]`.
#[derive(Clone, Copy)]
pub(super) struct Sums<'a> {
    pub(super) values: &'a [f32],
    pub(super) point_stride: usize,
}

pub(super) struct Task<'a> {
    pub(super) plan: &'a Winograd,
    pub(super) call: &'a Call<'a>,
    pub(super) filter: Filter,
    /// The transformed input of the pass.
    pub(super) points: &'a [f32],
    /// The panel's first output channel.
    pub(super) column: usize,
}

impl Task<'_> {
    /// Sums over all input channels, for these tiles of the pass.
    pub(super) fn multiply<'s>(&self, tiles: Range<usize>, scratch: &'s mut [f32]) -> Sums<'s> {
        let (plan, isa) = (self.plan, self.call.isa);
        let width = tile::width_of(isa);
        let (panel_stride, point_stride) = (plan.slice * width + GAP, tiles.len() * width + GAP);
        let (taps, scratch) = scratch.split_at_mut(TAPS * panel_stride);
        let (panels, sums) = scratch.split_at_mut(SIDE * panel_stride);

        for (slice, channels) in ranges(self.call.geometry.group_inputs, plan.slice).enumerate() {
            let strides = self.pack(channels.clone(), width, taps);
            let (mut ahead, depth) = (self.prefetch(channels.end, width), channels.len());
            for down in 0..SIDE {
                dispatch!(isa, |simd| transform_row(simd, down, taps, strides, depth, panels));
                for (across, panels) in panels.chunks_exact(panel_stride).enumerate() {
                    let point = down * SIDE + across;
                    let at =
                        (slice * POINTS + point) * plan.point_stride() + tiles.start * plan.slice;
                    let alpha = SCALES[down] * SCALES[across];
                    let epilogue =
                        &Epilogue { alpha, accumulate: slice > 0, ..Epilogue::default() };
                    let mut c =
                        MatrixMut::new(&mut sums[point * point_stride..], tiles.len(), width);
                    for rows in blocked::tiles(0..tiles.len()) {
                        let mut segment = Segment { rows: [&[]; ROWS], len: depth };
                        for (values, row) in segment.rows.iter_mut().zip(rows.clone()) {
                            *values = &self.points[at + row * plan.slice..];
                        }
                        let strip =
                            Strip { segments: &[segment], step: 1, panels, depth, epilogue };
                        let mut c = c.block(rows, 0..width);
                        dispatch!(isa, |simd| tile::multiply(simd, &strip, &mut c, &mut ahead));
                    }
                }
            }
        }
        Sums { values: sums, point_stride }
    }

    /// Packs the taps of these input channels, and returns the strides of a tap and of a channel.
    fn pack(&self, channels: Range<usize>, width: usize, taps: &mut [f32]) -> [usize; 2] {
        let Call { isa, geometry, operands, .. } = *self.call;
        let (inputs, outputs) = (geometry.group_inputs, geometry.group_outputs);
        let filter = Matrix::new(Values::F32(operands.filter), outputs, TAPS * inputs).transposed();
        let columns = self.column..outputs.min(self.column + width);
        match self.filter {
            Filter::Ohwi => {
                let stride = taps.len() / TAPS;
                for (tap, panel) in taps.chunks_exact_mut(stride).enumerate() {
                    let depth = tap * inputs + channels.start..tap * inputs + channels.end;
                    filter.pack(isa, depth, columns.clone(), panel);
                }
                [stride, width]
            }
            Filter::Oihw => {
                filter.pack(isa, TAPS * channels.start..TAPS * channels.end, columns, taps);
                [width, TAPS * width]
            }
        }
    }

    /// The slice of the filter from `channel` on, or after the last, the next panel's first.
    fn prefetch(&self, channel: usize, width: usize) -> Prefetch {
        let (inputs, outputs) = (self.call.geometry.group_inputs, self.call.geometry.group_outputs);
        let (column, channel) =
            if channel < inputs { (self.column, channel) } else { (self.column + width, 0) };
        if column >= outputs {
            return Prefetch::default();
        }
        let filter = &self.call.operands.filter[column * TAPS * inputs..];
        let (columns, len) = (width.min(outputs - column), self.plan.slice.min(inputs - channel));
        match self.filter {
            Filter::Ohwi => Prefetch::new(&filter[channel..], TAPS * columns, len, inputs),
            Filter::Oihw => {
                Prefetch::new(&filter[TAPS * channel..], columns, TAPS * len, TAPS * inputs)
            }
        }
    }
}

/// Makes the panels of row `down` of the points from packed taps. One row at a time keeps them small.
#[inline(always)]
fn transform_row<S: Simd>(
    simd: S,
    down: usize,
    taps: &[f32],
    [tap_stride, channel_stride]: [usize; 2],
    depth: usize,
    panels: &mut [f32],
) {
    let (width, panel_stride) = (tile::width::<S>(), panels.len() / SIDE);
    macro_rules! by_row {
        ($($down:literal)*) => {
            match down {
                $($down => for channel in 0..depth {
                    let mut row = [[simd.zero(); 3]; tile::MAX_VECTORS];
                    let row = &mut row[..width / S::LANES];
                    for (vector, row) in row.iter_mut().enumerate() {
                        for (across, value) in row.iter_mut().enumerate() {
                            let mut column = [simd.zero(); 3];
                            for (tap, value) in column.iter_mut().enumerate() {
                                let at = (3 * tap + across) * tap_stride + channel * channel_stride;
                                *value = simd.load(&taps[at..at + width][vector * S::LANES..]);
                            }
                            *value = transforms::filter(simd, column)[$down];
                        }
                    }
                    for (vector, &row) in row.iter().enumerate() {
                        for (across, value) in transforms::filter(simd, row).into_iter().enumerate() {
                            let at = across * panel_stride + channel * width;
                            simd.store(value, &mut panels[at..at + width][vector * S::LANES..]);
                        }
                    }
                },)*
                _ => unreachable!("a tile has {SIDE} rows"),
            }
        };
    }
    by_row!(0 1 2 3 4 5);
}
