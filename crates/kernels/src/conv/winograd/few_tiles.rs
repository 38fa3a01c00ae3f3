//! The products for so few tiles that storing the transformed filter would cost more than they do.
//!
//! The sums of some points of one row stay in registers, while each input channel's taps are
//! transformed to just those points and used at once.

use std::ops::Range;

use super::filter::{Filter, TAPS};
use super::transforms::{self, FILTER_ROOTS, SCALES, SIDE};
use super::{Buffers, COLUMNS, GAP, POINTS, SLICE, Winograd};
use crate::gemm::prefetch::Prefetch;
use crate::gemm::split::ranges;
use crate::simd::{Floats, Isa, Simd, with_token};

pub(super) const TILES: usize = 4;

/// The plan's strides, as constants so that they take no registers.
const POINT_STRIDE: usize = TILES * SLICE + GAP;
const SUM_STRIDE: usize = TILES * COLUMNS + GAP;

/// Input channels between bursts of prefetches.
const BURST_STEPS: usize = 4;

/// Fills the sums of these output channels.
pub(super) fn multiply(
    isa: Isa,
    plan: &Winograd,
    filter: &Filter<'_>,
    outputs: Range<usize>,
    buffers: &mut Buffers<'_>,
) {
    assert_eq!((plan.point_stride(), plan.sum_stride()), (POINT_STRIDE, SUM_STRIDE));
    for lanes in ranges(outputs.len(), isa.lanes()) {
        let outputs = outputs.start + lanes.start..outputs.start + lanes.end;
        for (slice, inputs) in ranges(filter.inputs, SLICE).enumerate() {
            let mut ahead =
                filter.next(&inputs, &outputs).spread_over(SIDE * inputs.len() / BURST_STEPS);
            let len = inputs.len() * TAPS * isa.lanes();
            filter.gather(isa, inputs, outputs.clone(), buffers.taps);
            for down in 0..SIDE {
                let row = Row {
                    down,
                    taps: &buffers.taps[..len],
                    points: &buffers.points[(slice * POINTS + down * SIDE) * POINT_STRIDE..],
                    accumulate: slice > 0,
                };
                let sums = &mut buffers.sums[down * SIDE * SUM_STRIDE + lanes.start..];
                with_token!(isa, |simd| row.multiply(simd, sums, &mut ahead));
            }
        }
    }
}

/// One row of points, in one slice.
struct Row<'a> {
    down: usize,
    taps: &'a [f32],
    points: &'a [f32],
    accumulate: bool,
}

impl Row<'_> {
    fn multiply<S: Simd>(&self, simd: S, sums: &mut [f32], ahead: &mut Prefetch) {
        if const { S::REGISTERS >= 32 } {
            self.multiply_points::<S, 0, SIDE>(simd, sums, ahead);
        } else {
            self.multiply_points::<S, 0, { SIDE / 2 }>(simd, sums, ahead);
            self.multiply_points::<S, { SIDE / 2 }, { SIDE / 2 }>(simd, sums, ahead);
        }
    }

    fn multiply_points<S: Simd, const FIRST: usize, const COUNT: usize>(
        &self,
        simd: S,
        sums: &mut [f32],
        ahead: &mut Prefetch,
    ) {
        simd.vectorize(
            #[inline(always)]
            || {
                let totals = if self.down == 0 || self.down == SIDE - 1 {
                    self.sum::<S, FIRST, COUNT, false>(simd, ahead)
                } else {
                    self.sum::<S, FIRST, COUNT, true>(simd, ahead)
                };
                let sums = &mut sums[..(SIDE - 1) * SUM_STRIDE + (TILES - 1) * COLUMNS + S::LANES];
                for (across, totals) in (FIRST..).zip(totals) {
                    let scale = simd.splat(SCALES[self.down] * SCALES[across]);
                    for (tile, total) in totals.into_iter().enumerate() {
                        let to = &mut sums[across * SUM_STRIDE + tile * COLUMNS..];
                        let old = if self.accumulate { simd.load(to) } else { simd.zero() };
                        simd.store(total.mul_add(scale, old), to);
                    }
                }
            },
        );
    }

    /// An `INNER` row of points mixes the rows of the filter. The others each take one as it is.
    #[inline(always)]
    fn sum<S: Simd, const FIRST: usize, const COUNT: usize, const INNER: bool>(
        &self,
        simd: S,
        ahead: &mut Prefetch,
    ) -> [[S::F32; TILES]; COUNT] {
        let mut totals = [[simd.zero(); TILES]; COUNT];
        let points = &self.points[..SIDE * POINT_STRIDE];
        let root = simd.splat(FILTER_ROOTS[self.down]);
        let start = if self.down == SIDE - 1 { 6 * S::LANES } else { 0 };
        for (input, taps) in (0..SLICE).zip(self.taps.chunks_exact(TAPS * S::LANES)) {
            if input % BURST_STEPS == 0 {
                ahead.advance(simd);
            }
            let mut row = [simd.zero(); 3];
            for (across, value) in row.iter_mut().enumerate() {
                let taps = &taps[across * S::LANES..];
                *value = if INNER {
                    let upper = simd
                        .load(&taps[6 * S::LANES..])
                        .mul_add(root, simd.load(&taps[3 * S::LANES..]));
                    upper.mul_add(root, simd.load(taps))
                } else {
                    simd.load(&taps[start..])
                };
            }
            let weights = transforms::filter(simd, row);
            for (across, totals) in (FIRST..).zip(&mut totals) {
                for (tile, total) in totals.iter_mut().enumerate() {
                    let point = simd.splat(points[across * POINT_STRIDE + tile * SLICE + input]);
                    *total = point.mul_add(weights[across], *total);
                }
            }
        }
        totals
    }
}
