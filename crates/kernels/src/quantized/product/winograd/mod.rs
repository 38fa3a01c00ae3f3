//! 3x3 convolutions by Winograd's F(4x4, 3x3), in integers.
//!
//! A 4x4 tile of outputs takes 36 products of `i16` for each channel, instead of 144 of bytes. The
//! sums are exactly four times the direct ones, so the results are the same to the bit. The filter
//! is transformed one row of points at a time, just before it is used.

mod transforms;

use std::ops::Range;

use super::Product;
use super::band::{Band, Pixel};
use super::fetch::Fetch;
use super::finish::{Block, Finish, OUTSIDE};
use super::panel::{Panel, firsts, store_line};
use super::plan::{Buffers, Plan};
use super::tile::add_pairs;
use crate::conv::Geometry;
use crate::quantized::packed::{MAX_BYTES, Multiplier, Packed};
use crate::simd::{Ints, Simd};
use transforms::SIDE;

/// The side of a tile of the output.
pub(super) const OUT: usize = transforms::OUT;
/// How much longer staging takes with the input's transform.
pub(super) const STAGING_COST: usize = 10;
/// Packing and transforming a panel takes as long as multiplying this many pixels by it directly.
pub(super) const PACKING_COST: usize = 20;
/// The points of a transformed tile.
const POINTS: usize = SIDE * SIDE;
/// With more channels, four times a sum could leave `i32`.
pub(super) const MOST_CHANNELS: usize = i32::MAX as usize / (4 * 9 * 255 * 128);
/// The size of a band's transformed tiles, which should stay in the second-level cache.
const TILES_BYTES: usize = 512 << 10;
/// Bands outgrow that size to have this many tiles, which share the cost of the filter's transform.
const LEAST_TILES: usize = 28;
/// The most tiles in a band of shallow inputs, since each also takes room for its sums.
const MOST_TILES: usize = 56;

/// The pixels of a tile, the first of which says where its inputs start.
type Tile = [[Pixel; OUT]; OUT];

/// Whether the method applies, and is faster than a direct sum.
pub(super) fn suits(Product { engine, geometry, .. }: &Product) -> bool {
    let Geometry { kernel, stride, dilation, batch, output, .. } = *geometry;
    if (kernel, stride, dilation) != ([3, 3], [1, 1], [1, 1])
        || !(1..=MOST_CHANNELS).contains(&geometry.group_inputs)
    {
        return false;
    }
    // Costs are in products of a vector of pairs, for one such vector of each tap.
    let [inputs, outputs] = [geometry.group_inputs, geometry.group_outputs].map(|len| len as f32);
    let staged = geometry.group_inputs.next_multiple_of(2 * engine.lanes()) as f32 / inputs;
    let each_tile = POINTS as f32 + 400.0 / inputs + 330.0 * staged / outputs;
    let [down, across] = output.map(|len| len.div_ceil(OUT) as f32);
    let bands = (batch as f32 * down * OUT as f32 / band_rows(geometry) as f32).ceil();
    let cost = batch as f32 * down * across * each_tile + bands * (9 * PACKING_COST) as f32;
    let pixels = batch as f32 * output[0] as f32 * output[1] as f32;
    cost * engine.pair_cost() < 9.0 * pixels
}

/// The bytes between two tiles at one point.
fn tile_len(geometry: &Geometry) -> usize {
    (geometry.group_inputs * size_of::<i16>()).next_multiple_of(MAX_BYTES)
}

pub(super) fn band_rows(geometry: &Geometry) -> usize {
    let tiles = (TILES_BYTES / (POINTS * tile_len(geometry))).clamp(LEAST_TILES, MOST_TILES);
    OUT * (tiles / geometry.output[1].div_ceil(OUT).max(1)).max(1)
}

/// The bytes of one point of the transformed inputs, the transformed panel and the sums. An odd
/// number of cache lines keeps the points of a tile in different cache sets.
fn point_lens(plan: &Plan<'_>, tiles: usize) -> [usize; 3] {
    let (geometry, line_len) = (&plan.product.geometry, plan.line_len());
    let lens = [
        tiles.saturating_mul(tile_len(geometry)),
        plan.form.lines(geometry.group_inputs) * line_len,
        tiles.saturating_mul(line_len),
    ];
    lens.map(|len| (len.div_ceil(MAX_BYTES) | 1).saturating_mul(MAX_BYTES))
}

/// The bytes of the transforms for a band of `rows` rows.
pub(super) fn scratch_len(plan: &Plan<'_>, rows: usize) -> usize {
    let tiles = rows.div_ceil(OUT).saturating_mul(plan.product.geometry.output[1].div_ceil(OUT));
    let [inputs, weights, sums] = point_lens(plan, tiles);
    inputs.saturating_add(sums).saturating_mul(POINTS).saturating_add(SIDE * weights)
}

fn list_tiles<'t>(band: &Band<'_>, table: &'t mut [Pixel]) -> &'t [Tile] {
    let table: &mut [Tile] = table.as_chunks_mut().0.as_chunks_mut().0;
    let (row_len, pixel_len, width) = (band.row_len(), band.pixel_len(), band.across.outputs);
    let mut len = 0;
    for piece in band.pieces() {
        let first = band.first_pixel(&piece);
        for top in (0..piece.down.outputs).step_by(OUT) {
            for left in (0..width).step_by(OUT) {
                let start = first.start + top * row_len + left * pixel_len;
                for (pixels, y) in table[len].iter_mut().zip(top..) {
                    for (pixel, x) in pixels.iter_mut().zip(left..) {
                        let inside = y < piece.down.outputs && x < width;
                        let row = if inside { first.row + y * width + x } else { OUTSIDE };
                        *pixel = Pixel { start, row, ..first };
                    }
                }
                len += 1;
            }
        }
    }
    &table[..len]
}

/// Computes `columns` of a band that is already staged.
#[inline(always)]
pub(super) fn multiply<M: Multiplier>(
    multiplier: M,
    band: &Band<'_>,
    columns: Range<usize>,
    buffers: &mut Buffers<'_>,
    block: &mut Block<'_>,
) {
    let (job, plan, simd) = (band.job, band.job.plan, multiplier.simd());
    let (tiles, runs) = (list_tiles(band, buffers.pixels), band.list_runs(buffers.runs));
    let [inputs_len, weights_len, sums_len] = point_lens(plan, tiles.len());
    let (inputs, rest) = buffers.transforms.split_at_mut(POINTS * inputs_len);
    let (weights, rest) = rest.split_at_mut(SIDE * weights_len);
    let sums = &mut rest[..POINTS * sums_len];
    let room = &mut buffers.panels[..plan.panel_len(runs.len())];
    let tile_len = tile_len(&plan.product.geometry);
    let used = plan.form.lines(plan.product.geometry.group_inputs) * plan.line_len();

    multiplier.enter(
        #[inline(always)]
        || transform_inputs(simd, band, buffers.band, tiles, inputs),
    );
    for first in firsts(columns.clone(), plan.width) {
        let panel = job.panel(runs, first, room);
        let next = if first + plan.width < columns.end { first + plan.width } else { first };
        let [upcoming, _] = job.sources(next, usize::from(next != first));
        for point in 0..POINTS {
            if point % SIDE == 0 {
                transform_weights(simd, point / SIDE, panel.weights, weights);
            }
            let mut product = PointProduct {
                inputs: &inputs[point * inputs_len..][..tiles.len() * tile_len],
                tile_len,
                weights: &weights[point % SIDE * weights_len..][..used],
                sums: &mut sums[point * sums_len..],
            };
            let share = |point: usize| upcoming.len() * point / POINTS;
            multiplier.enter(
                #[inline(always)]
                || product.run(multiplier, &upcoming[share(point)..share(point + 1)]),
            );
        }
        let columns = first..columns.end.min(first + plan.width);
        multiplier.enter(
            #[inline(always)]
            || {
                let results = Results { sums, point_len: sums_len, panel, columns };
                results.store(simd, job.finish, tiles, block.reborrow());
            },
        );
    }
}

/// The tiles that are still to be multiplied at one point.
struct PointProduct<'a> {
    inputs: &'a [u8],
    tile_len: usize,
    weights: &'a [u8],
    sums: &'a mut [u8],
}

impl PointProduct<'_> {
    /// Multiplies all the tiles, and meanwhile fetches `upcoming`.
    #[inline(always)]
    fn run<M: Multiplier>(&mut self, by: M, upcoming: &[u8]) {
        if !upcoming.is_empty() {
            Fetch::new(upcoming, 1).finish(by.simd());
        }
        if const { M::Simd::REGISTERS >= 32 } {
            self.take::<M, 8>(by);
        }
        self.take::<M, 4>(by);
        self.take::<M, 1>(by);
    }

    /// Multiplies groups of `R` tiles while they last.
    #[inline(always)]
    fn take<M: Multiplier, const R: usize>(&mut self, by: M) {
        let (simd, line_len) = (by.simd(), 2 * M::Simd::BYTES);
        while let Some((inputs, rest)) = self.inputs.split_at_checked(R * self.tile_len) {
            let mut rows = [inputs; R];
            for (index, row) in rows.iter_mut().enumerate() {
                *row = &inputs[index * self.tile_len..][..self.tile_len];
            }
            let products = add_pairs(by, [[simd.splat_i32(0); 2]; R], rows, self.weights);
            let lines;
            (lines, self.sums) = std::mem::take(&mut self.sums).split_at_mut(R * line_len);
            for (index, vectors) in products.into_iter().enumerate() {
                store_line(simd, vectors, &mut lines[index * line_len..]);
            }
            self.inputs = rest;
        }
    }
}

/// The sums of every tile at every point, for one panel.
struct Results<'a> {
    sums: &'a [u8],
    point_len: usize,
    panel: Panel<'a>,
    columns: Range<usize>,
}

impl Results<'_> {
    #[inline(always)]
    fn store<S: Packed>(self, simd: S, finish: &Finish<'_>, tiles: &[Tile], mut block: Block<'_>) {
        let (writer, size) = (finish.writer(simd), finish.element_size());
        let mut columns = [[[simd.splat_i32(0); OUT]; SIDE]; 2];
        for (index, tile) in tiles.iter().enumerate() {
            for pixel in tile.as_flattened().iter().filter(|pixel| pixel.row != OUTSIDE) {
                block.claim(simd, pixel.row, self.columns.clone(), size);
            }
            for (half, columns) in columns.iter_mut().enumerate() {
                for (x, column) in columns.iter_mut().enumerate() {
                    let sums = &self.sums[x * self.point_len + (2 * index + half) * S::BYTES..];
                    *column = transforms::output(simd, load(simd, sums, SIDE * self.point_len));
                }
            }
            for (y, pixels) in tile.iter().enumerate() {
                let mut sums = [[simd.splat_i32(0); 2]; OUT];
                for (half, [a, b, c, d, e, f]) in columns.iter().enumerate() {
                    let row = transforms::output(simd, [a[y], b[y], c[y], d[y], e[y], f[y]]);
                    for (sums, sum) in sums.iter_mut().zip(row) {
                        sums[half] = sum.shift_right(2);
                    }
                }
                writer.store_tile(sums, pixels, self.panel, &mut block, self.columns.clone());
            }
        }
    }
}

/// Loads vectors that lie `stride` apart.
#[inline(always)]
fn load<S: Packed, const N: usize>(simd: S, from: &[u8], stride: usize) -> [S::I32; N] {
    let mut vectors = [simd.splat_i32(0); N];
    for (index, vector) in vectors.iter_mut().enumerate() {
        *vector = simd.load_bytes(&from[index * stride..]);
    }
    vectors
}

#[inline(always)]
fn transform_inputs<S: Packed>(
    simd: S,
    band: &Band<'_>,
    staged: &[u8],
    tiles: &[Tile],
    to: &mut [u8],
) {
    let (row_len, pixel_len) = (band.row_len(), band.pixel_len());
    let (tile_len, point_len) = (tile_len(&band.job.plan.product.geometry), to.len() / POINTS);
    let mut rows = [[simd.splat_i32(0); SIDE]; SIDE];
    for (index, tile) in tiles.iter().enumerate() {
        for offset in (0..pixel_len).step_by(S::BYTES) {
            for (y, row) in rows.iter_mut().enumerate() {
                let from = &staged[tile[0][0].start + y * row_len + offset..];
                *row = transforms::input(simd, load(simd, from, pixel_len));
            }
            let ([a, b, c, d, e, f], to) = (&rows, &mut to[index * tile_len + offset..]);
            for x in 0..SIDE {
                let column = transforms::input(simd, [a[x], b[x], c[x], d[x], e[x], f[x]]);
                for (y, point) in column.into_iter().enumerate() {
                    simd.store_bytes(point, &mut to[(SIDE * y + x) * point_len..]);
                }
            }
        }
    }
}

/// Writes one row of the points of a panel.
fn transform_weights<S: Packed>(simd: S, down: usize, weights: &[u8], to: &mut [u8]) {
    let transform = match down {
        0 => transform_row::<S, 0>,
        1 => transform_row::<S, 1>,
        2 => transform_row::<S, 2>,
        3 => transform_row::<S, 3>,
        4 => transform_row::<S, 4>,
        _ => transform_row::<S, 5>,
    };
    transform(simd, weights, to);
}

fn transform_row<S: Packed, const DOWN: usize>(simd: S, weights: &[u8], to: &mut [u8]) {
    let (tap_len, point_len) = (weights.len() / 9, to.len() / SIDE);
    simd.vectorize(
        #[inline(always)]
        || {
            let taps: [_; 9] = std::array::from_fn(|tap| &weights[tap * tap_len..][..tap_len]);
            let mut points = to.chunks_exact_mut(point_len);
            let mut points: [_; SIDE] =
                std::array::from_fn(|_| &mut points.next().unwrap_or_default()[..tap_len]);
            for index in 0..tap_len / S::BYTES {
                let at = index * S::BYTES;
                let mut row = [simd.splat_i32(0); 3];
                for (x, value) in row.iter_mut().enumerate() {
                    let mut column = [simd.splat_i32(0); 3];
                    for (y, tap) in column.iter_mut().enumerate() {
                        *tap = simd.load_bytes(&taps[3 * y + x][at..at + S::BYTES]);
                    }
                    *value = transforms::filter(simd, column)[DOWN];
                }
                for (to, point) in points.iter_mut().zip(transforms::filter(simd, row)) {
                    simd.store_bytes(point, &mut to[at..at + S::BYTES]);
                }
            }
        },
    );
}
