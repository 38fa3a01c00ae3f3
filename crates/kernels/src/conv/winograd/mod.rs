//! Winograd's F(4x4, 3x3), which takes a quarter of the multiplications of a 3x3 convolution.
//!
//! Tiles of the input are transformed to 36 points, each point is a matrix product over channels,
//! and the results are transformed back. The filter is transformed as it is packed, on every call:
//! that costs about as much as reading a stored copy four times its size, and takes no memory.
//!
//! Rounding errors are a few times those of a direct sum, and an infinity or NaN in the input
//! makes NaN of up to a whole tile.

mod images;
mod products;
mod transforms;

use std::ops::Range;

use transforms::{OUT, SIDE};

use super::{Call, Geometry};
use crate::gemm::MatrixMut;
use crate::gemm::split::{even_size, ranges, task_count};
use crate::gemm::tile::{self, MAX_WIDTH};
use crate::simd::{MAX_LANES, dispatch};

const POINTS: usize = SIDE * SIDE;

/// The most input channels that are multiplied at a time.
const MAX_SLICE: usize = 128;

/// The most tiles whose sums a task holds, and so that share one transform of the filter.
const MAX_TILES: usize = 72;

/// Floats of transformed input to aim for in one pass.
const PASS_LEN: usize = 1 << 19;

/// Floats between buffers that are walked together, so that they fall in different cache sets.
const GAP: usize = MAX_LANES;

/// The order of a filter's dimensions.
#[derive(Clone, Copy)]
pub(super) enum Filter {
    Ohwi,
    Oihw,
}

/// How the tiles are cut up. Tiles count along rows, then down, then through the batch.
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
    /// Tiles whose input is transformed at once: whole bands.
    pass_tiles: usize,
}

impl Winograd {
    /// A plan, if the method applies and is clearly faster than a direct sum.
    pub(super) fn plan(geometry: &Geometry) -> Option<Self> {
        let Geometry { kernel, stride, dilation, groups, batch, .. } = *geometry;
        let inputs = geometry.group_inputs;
        if (kernel, stride, dilation, groups) != ([3; 2], [1; 2], [1; 2], 1) || inputs < MAX_LANES {
            return None;
        }
        let grid = geometry.output.map(|size| size.div_ceil(OUT));
        let tiles = grid[0] * grid[1];
        let (band_tiles, band_pixels, stretch) = if tiles <= MAX_TILES {
            let images = even_size(batch, MAX_TILES / tiles, 1);
            (images * tiles, images * geometry.output_pixels(), batch)
        } else {
            let rows = even_size(grid[0], (MAX_TILES / grid[1]).max(1), 1);
            (rows * grid[1], rows * OUT * geometry.output[1], 1)
        };
        let slice = even_size(inputs, MAX_SLICE, MAX_LANES);
        let bands = (PASS_LEN / POINTS / inputs / band_tiles).max(1);
        let pass_tiles = even_size(stretch * tiles, bands * band_tiles, band_tiles);
        let slices = inputs.div_ceil(slice);
        let plan = Self { grid, slice, slices, band_tiles, band_pixels, stretch, pass_tiles };
        plan.pays(geometry).then_some(plan)
    }

    /// Compares costs in multiply-adds for each pair of an input and an output channel.
    fn pays(&self, geometry: &Geometry) -> bool {
        const FILTER_COST: f32 = 130.0;
        const TILE_COST: f32 = 500.0;
        let images = geometry.batch as f32;
        let tiles = images * (self.grid[0] * self.grid[1]) as f32;
        let channels = [geometry.group_inputs, geometry.group_outputs];
        let transforms: f32 = channels.iter().map(|&count| TILE_COST / count as f32).sum();
        let filters = FILTER_COST * (tiles / self.band_tiles.min(MAX_TILES) as f32).ceil();
        // A register tile of fewer than four rows takes as long as one of four.
        let cost = tiles.max(4.0) * POINTS as f32 + tiles * transforms + filters;
        cost < 0.85 * 9.0 * images * geometry.output_pixels() as f32
    }

    /// The distance between points in the transformed input, which is `[slice][point][tile][channel]`.
    fn point_stride(&self) -> usize {
        self.pass_tiles.saturating_mul(self.slice).saturating_add(GAP)
    }

    fn points_len(&self) -> usize {
        self.point_stride().saturating_mul(self.slices * POINTS)
    }

    pub(super) fn scratch_len(&self, threads: usize) -> usize {
        let each = products::scratch_len(self, MAX_WIDTH);
        self.points_len().saturating_add(threads * each + MAX_LANES)
    }

    pub(super) fn run(
        &self,
        call: &Call<'_>,
        filter: Filter,
        output: &mut [f32],
        scratch: &mut [f32],
    ) {
        let Call { isa, threads, geometry, .. } = *call;
        let (width, outputs) = (tile::width_of(isa), geometry.group_outputs);
        let misalignment = scratch.as_ptr().addr().wrapping_neg() / size_of::<f32>() % MAX_LANES;
        let (points, scratch) = scratch[misalignment..].split_at_mut(self.points_len());
        let scratch = &mut scratch[..threads.count() * products::scratch_len(self, width)];
        let mut output = MatrixMut::new(output, geometry.batch * geometry.output_pixels(), outputs);

        let stretch_tiles = self.stretch * self.grid[0] * self.grid[1];
        for stretch in 0..geometry.batch / self.stretch {
            for pass in ranges(stretch_tiles, self.pass_tiles) {
                let pass = stretch * stretch_tiles + pass.start..stretch * stretch_tiles + pass.end;
                self.transform_input(call, pass.clone(), points);
                let top = self.first_pixel(geometry, pass.start);
                let mut pixels =
                    output.block(top..self.first_pixel(geometry, pass.end), 0..outputs);
                let size = [self.band_pixels, width];
                pixels.for_each_block_with(
                    threads,
                    size,
                    scratch,
                    |[row, column], mut c, scratch| {
                        let first = row / self.band_pixels * self.band_tiles;
                        let count = self.band_tiles.min(pass.len() - first);
                        let task = products::Task { plan: self, call, filter, points, column };
                        for tiles in ranges(count, even_size(count, MAX_TILES, 1)) {
                            let sums =
                                task.multiply(first + tiles.start..first + tiles.end, scratch);
                            let tiles =
                                pass.start + first + tiles.start..pass.start + first + tiles.end;
                            let at = [top + row, column];
                            dispatch!(isa, |simd| images::store(
                                simd, self, call, tiles, sums, at, &mut c
                            ));
                        }
                    },
                );
            }
        }
    }

    fn transform_input(&self, call: &Call<'_>, pass: Range<usize>, points: &mut [f32]) {
        const WORK_PER_POINT: usize = 16;
        let work = pass.len() * POINTS * WORK_PER_POINT * call.geometry.group_inputs;
        let rows = self.slices * POINTS;
        let size = [rows, pass.len().div_ceil(task_count(call.threads, work)) * self.slice];
        let mut points =
            MatrixMut::strided(points, rows, pass.len() * self.slice, self.point_stride());
        points.for_each_block(call.threads, size, |[_, at], mut points| {
            let first = pass.start + at / self.slice;
            dispatch!(call.isa, |simd| images::load(simd, self, call, first, &mut points));
        });
    }

    /// The image of a tile, and the output position of its corner.
    fn locate(&self, tile: usize) -> (usize, [usize; 2]) {
        let row = tile / self.grid[1];
        (row / self.grid[0], [row % self.grid[0] * OUT, tile % self.grid[1] * OUT])
    }

    /// The output pixel at a tile's corner, counted through the batch.
    fn first_pixel(&self, geometry: &Geometry, tile: usize) -> usize {
        let (image, [y, x]) = self.locate(tile);
        (image * geometry.output[0] + y) * geometry.output[1] + x
    }
}
