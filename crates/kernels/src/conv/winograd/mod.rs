//! Winograd's F(4x4, 3x3), which takes a quarter of the multiplications of a 3x3 convolution.
//!
//! Tiles of the input are transformed to 36 points, each point is a matrix product over channels,
//! and the results are transformed back. The filter is transformed on every call, a block at a
//! time: that costs about as much as reading a stored copy four times its size, and takes no memory.
//!
//! Rounding errors are a few times those of a direct sum, and an infinity or NaN in the input
//! makes NaN of up to a whole tile.

mod few_tiles;
mod filter;
mod images;
mod points;
mod products;
mod transforms;

use std::ops::Range;

pub(super) use filter::Order;
use transforms::{OUT, SIDE};

use super::{Call, Geometry};
use crate::gemm::MatrixMut;
use crate::gemm::split::{even_size, ranges};
use crate::gemm::workspace::{room_for, split};
use crate::simd::{MAX_LANES, dispatch};

const POINTS: usize = SIDE * SIDE;

/// The most input channels that are multiplied at a time.
const SLICE: usize = 64;

/// The most output channels that are multiplied at a time.
const COLUMNS: usize = 2 * MAX_LANES;

/// The most tiles that share one transform of the filter.
const MAX_TILES: usize = 64;

/// A filter of this many blocks is transformed once by each thread, and stays in its cache. Then
/// tiles are taken in small batches, which leave it room.
const KEPT_BLOCKS: usize = 2;
const SMALL_BATCH: usize = 24;

/// The fewest tiles that are worth transforming the filter again for, on an idle thread.
const LEAST_TILES: usize = 6;

/// Floats between buffers that are walked together, so that they fall in different cache sets.
const GAP: usize = MAX_LANES;

/// How the work is cut up. Tiles count along rows, then down, then through the batch.
#[derive(Clone, Copy, Debug)]
pub(super) struct Winograd {
    /// Tiles down and across an image.
    grid: [usize; 2],
    /// Input channels in a slice, and the number of slices.
    slice: usize,
    slices: usize,
    /// Tiles and output pixels in one task's band: whole images, or rows of tiles of one image.
    band_tiles: usize,
    band_pixels: usize,
    /// Images in a stretch that is cut into equal bands: the whole batch, or one.
    stretch: usize,
    /// The most tiles that are transformed at once: a band, unless one row of tiles is more.
    batch: usize,
    method: Method,
}

/// Where the transformed filter is held.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Method {
    /// In registers, which suits very few tiles.
    FewTiles,
    /// One block at a time.
    Streamed,
    /// All of its blocks.
    Kept { blocks: usize },
}

/// One thread's scratch, and what its last task left there.
struct Buffers<'a> {
    /// The transformed input, as `[slice][point][tile][channel]`.
    points: &'a mut [f32],
    /// The first tile in `points`.
    holds: Option<usize>,
    /// Taps with output channels in lanes.
    taps: &'a mut [f32],
    /// Blocks of the transformed filter, and whether it is all there.
    blocks: &'a mut [f32],
    has_filter: bool,
    /// The products, as `[point][tile][output channel]`.
    sums: &'a mut [f32],
}

impl Winograd {
    /// A plan, if the method applies and is clearly faster than a direct sum.
    pub(super) fn plan(geometry: &Geometry) -> Option<Self> {
        let Geometry { kernel, stride, dilation, groups, batch: images, .. } = *geometry;
        let inputs = geometry.group_inputs;
        if (kernel, stride, dilation, groups) != ([3; 2], [1; 2], [1; 2], 1) || inputs < MAX_LANES {
            return None;
        }
        let grid = geometry.output.map(|size| size.div_ceil(OUT));
        let (tiles, slices) = (grid[0] * grid[1], inputs.div_ceil(SLICE));
        let slice = SLICE.min(inputs.next_multiple_of(MAX_LANES));
        let blocks = slices * geometry.group_outputs.div_ceil(COLUMNS);
        let (method, most) = if images * tiles <= few_tiles::TILES && slice == SLICE {
            (Method::FewTiles, few_tiles::TILES)
        } else if blocks * slice <= KEPT_BLOCKS * SLICE && images * tiles > SMALL_BATCH {
            (Method::Kept { blocks }, SMALL_BATCH)
        } else {
            (Method::Streamed, MAX_TILES)
        };
        let (band_tiles, band_pixels, stretch) = if tiles <= most {
            let together = even_size(images, most / tiles, 1);
            (together * tiles, together * geometry.output_pixels(), images)
        } else {
            let rows = even_size(grid[0], (most / grid[1]).max(1), 1);
            (rows * grid[1], rows * OUT * geometry.output[1], 1)
        };
        let batch = if method == Method::FewTiles { most } else { even_size(band_tiles, most, 1) };
        let plan = Self { grid, slice, slices, band_tiles, band_pixels, stretch, batch, method };
        plan.pays(geometry).then_some(plan)
    }

    /// Compares costs in multiply-adds for each pair of an input and an output channel.
    fn pays(&self, geometry: &Geometry) -> bool {
        const TILE_COST: f32 = 300.0;
        let images = geometry.batch as f32;
        let tiles = images * (self.grid[0] * self.grid[1]) as f32;
        let batches = (tiles / self.batch as f32).ceil();
        let channels = [geometry.group_inputs, geometry.group_outputs.next_multiple_of(MAX_LANES)];
        let transforms: f32 = channels.iter().map(|&count| TILE_COST / count as f32).sum();
        let filter = match self.method {
            Method::FewTiles => 180.0,
            Method::Streamed => 400.0 * batches,
            Method::Kept { .. } => 400.0,
        };
        // A register tile of fewer than four rows takes as long as one of four.
        let cost = tiles.max(4.0) * POINTS as f32 + tiles * transforms + filter;
        cost < 9.0 * images * geometry.output_pixels() as f32
    }

    /// The distance between points in the transformed input.
    fn point_stride(&self) -> usize {
        self.batch * self.slice + GAP
    }

    /// The distance between points in the sums.
    fn sum_stride(&self) -> usize {
        self.batch * COLUMNS + GAP
    }

    /// The distance between points in a block of the transformed filter.
    fn panel_stride(&self) -> usize {
        self.slice * COLUMNS + GAP
    }

    /// The lengths of the slices in [`Buffers`].
    fn buffer_lens(&self) -> [usize; 4] {
        let blocks = match self.method {
            Method::FewTiles => 0,
            Method::Streamed => 1,
            Method::Kept { blocks } => blocks,
        };
        [
            self.slices.saturating_mul(POINTS * self.point_stride()),
            filter::TAPS * SLICE * MAX_LANES,
            blocks * POINTS * self.panel_stride(),
            POINTS * self.sum_stride(),
        ]
    }

    pub(super) fn scratch_len(&self, threads: usize) -> usize {
        room_for(self.buffer_lens()).saturating_mul(threads)
    }

    fn buffers<'a>(&self, scratch: &'a mut [f32]) -> Buffers<'a> {
        let [points, taps, blocks, sums] = split(scratch, self.buffer_lens());
        Buffers { points, holds: None, taps, blocks, has_filter: false, sums }
    }

    pub(super) fn run(
        &self,
        call: &Call<'_>,
        order: Order,
        output: &mut [f32],
        scratch: &mut [f32],
    ) {
        let (geometry, outputs) = (call.geometry, call.geometry.group_outputs);
        let filter = &filter::Filter::new(call, order);
        let width = match self.method {
            Method::FewTiles => MAX_LANES,
            Method::Streamed if self.band_tiles == self.batch => COLUMNS,
            Method::Streamed | Method::Kept { .. } => outputs,
        };
        let (mut band_tiles, mut band_pixels) = (self.band_tiles, self.band_pixels);
        let rows = self.grid[0].div_ceil(call.threads.count().div_ceil(outputs.div_ceil(width)));
        if self.stretch == 1 && (LEAST_TILES..band_tiles).contains(&(rows * self.grid[1])) {
            // Otherwise some threads would have no task.
            (band_tiles, band_pixels) = (rows * self.grid[1], rows * OUT * geometry.output[1]);
        }
        let (tiles, pixels) =
            (self.stretch * self.grid[0] * self.grid[1], self.stretch * geometry.output_pixels());
        for stretch in 0..geometry.batch / self.stretch {
            let mut output =
                MatrixMut::new(&mut output[stretch * pixels * outputs..], pixels, outputs);
            let task = |[row, column]: [usize; 2],
                        c: MatrixMut<'_, f32>,
                        buffers: &mut Buffers<'_>| {
                let first = row / band_pixels * band_tiles;
                let band = stretch * tiles + first..stretch * tiles + tiles.min(first + band_tiles);
                self.convolve(call, filter, band, [stretch * pixels + row, column], c, buffers);
            };
            let size = [band_pixels, width];
            output.for_each_block_init(call.threads, size, scratch, |all| self.buffers(all), task);
        }
    }

    /// Writes a band to `c`, which starts at this pixel and channel of the output.
    fn convolve(
        &self,
        call: &Call<'_>,
        filter: &filter::Filter<'_>,
        band: Range<usize>,
        [top, left]: [usize; 2],
        mut c: MatrixMut<'_, f32>,
        buffers: &mut Buffers<'_>,
    ) {
        let isa = call.isa;
        for tiles in ranges(band.len(), self.batch) {
            let tiles = band.start + tiles.start..band.start + tiles.end;
            if buffers.holds.replace(tiles.start) != Some(tiles.start) {
                dispatch!(isa, |simd| images::load(
                    simd,
                    self,
                    call,
                    tiles.clone(),
                    buffers.points
                ));
            }
            for columns in ranges(c.columns(), COLUMNS) {
                let channels = left + columns.start..left + columns.end;
                if self.method == Method::FewTiles {
                    few_tiles::multiply(isa, self, filter, channels.clone(), buffers);
                } else {
                    products::multiply(isa, self, filter, tiles.len(), channels.clone(), buffers);
                }
                let (mut c, at) = (c.block(0..c.rows(), columns), [top, channels.start]);
                let (tiles, sums) = (tiles.clone(), &*buffers.sums);
                dispatch!(isa, |simd| images::store(simd, self, call, tiles, sums, at, &mut c));
            }
            buffers.has_filter = matches!(self.method, Method::Kept { .. });
        }
    }

    /// The image of a tile, and the output position of its corner.
    fn locate(&self, tile: usize) -> (usize, [usize; 2]) {
        let row = tile / self.grid[1];
        (row / self.grid[0], [row % self.grid[0] * OUT, tile % self.grid[1] * OUT])
    }
}
