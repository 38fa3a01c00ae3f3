//! The product at each point, from blocks of the transformed filter.

use std::ops::Range;

use super::filter::{self, Filter, TAPS};
use super::transforms::{SCALES, SIDE};
use super::{Buffers, COLUMNS, Method, POINTS, Winograd};
use crate::gemm::prefetch::Prefetch;
use crate::gemm::split::ranges;
use crate::gemm::tile::{self, Rows};
use crate::gemm::{Epilogue, MatrixMut};
use crate::simd::{Isa, MAX_LANES, dispatch};

/// Fills the sums of these output channels for the first `tiles` in the buffers.
pub(super) fn multiply(
    isa: Isa,
    plan: &Winograd,
    filter: &Filter<'_>,
    tiles: usize,
    outputs: Range<usize>,
    buffers: &mut Buffers<'_>,
) {
    let (size, block_len) = ([tiles, outputs.len()], POINTS * plan.panel_stride());
    for (slice, inputs) in ranges(filter.inputs, plan.slice).enumerate() {
        let slot = match plan.method {
            Method::Kept { .. } => outputs.start / COLUMNS * plan.slices + slice,
            Method::Streamed | Method::FewTiles => 0,
        };
        let block = &mut buffers.blocks[slot * block_len..][..block_len];
        let mut ahead = Prefetch::default();
        if !buffers.has_filter {
            ahead = filter
                .next(&inputs, &outputs)
                .spread_over(POINTS * tile::bursts(isa, size, inputs.len()));
            transform(isa, plan, filter, [&inputs, &outputs], buffers.taps, block);
        }
        for (point, panels) in block.chunks_exact(plan.panel_stride()).enumerate() {
            let points = &buffers.points[(slice * POINTS + point) * plan.point_stride()..];
            let left = Rows::new(points, plan.slice, inputs.len());
            let alpha = SCALES[point / SIDE] * SCALES[point % SIDE];
            let epilogue = Epilogue { alpha, accumulate: slice > 0, ..Epilogue::default() };
            let sums = &mut buffers.sums[point * plan.sum_stride()..];
            let mut c = MatrixMut::strided(sums, tiles, outputs.len(), COLUMNS);
            tile::multiply(isa, &left, panels, &epilogue, &mut c, &mut ahead);
        }
    }
}

/// Fills `block` with the panels of each point, through few enough taps to stay in the nearest cache.
fn transform(
    isa: Isa,
    plan: &Winograd,
    filter: &Filter<'_>,
    [inputs, outputs]: [&Range<usize>; 2],
    taps: &mut [f32],
    block: &mut [f32],
) {
    let (lanes, stride) = (isa.lanes(), plan.panel_stride());
    for (panel, width) in tile::panels(isa, outputs.len()) {
        for steps in ranges(inputs.len(), MAX_LANES) {
            for lane in (0..panel.len()).step_by(lanes) {
                let first = outputs.start + panel.start + lane;
                let channels = inputs.start + steps.start..inputs.start + steps.end;
                filter.gather(isa, channels, first..outputs.end.min(first + lanes), taps);
                let taps = &taps[..steps.len() * TAPS * lanes];
                let to = &mut block[panel.start * inputs.len() + steps.start * width + lane..];
                dispatch!(isa, |simd| filter::transform(simd, taps, to, width, stride));
            }
        }
    }
}
