//! 3x3 convolutions by Winograd's F(2x2, 3x3), in integers.
//!
//! A 2x2 tile of outputs takes 16 products for each channel instead of 36. The filter's transform
//! is doubled along both axes to avoid its halves, so everything fits `i16`, the sums are exactly
//! four times the direct ones, and the results are the same to the bit.

use std::ops::Range;

use super::band::{Band, Pixel};
use super::finish::{Block, Finish, OUTSIDE};
use super::panel::{Panel, firsts, store_line};
use super::plan::{Buffers, Plan};
use super::tile::add_pairs;
use crate::conv::Geometry;
use crate::quantized::packed::{MAX_BYTES, Multiplier, Packed};
use crate::simd::Ints;

/// How much longer staging takes with the input's transform.
pub(super) const STAGING_COST: usize = 10;
/// The tiles that are multiplied together.
const TILE: usize = 4;
/// The points of a transformed tile.
const POINTS: usize = 16;
/// With fewer channels the transforms cost more than they save. With more, four times a sum
/// could leave `i32`.
pub(super) const CHANNELS: Range<usize> = 16..i32::MAX as usize / (4 * 9 * 255 * 128);
/// The size of a band's transformed tiles, which should stay in the second-level cache.
const TILES_BYTES: usize = 256 << 10;
/// Bands outgrow that size to have this many tiles, which share the cost of the filter's transform.
const LEAST_TILES: usize = 24;
/// The most tiles in a band of shallow inputs, since each also takes room for its sums.
const MOST_TILES: usize = 128;

pub(super) fn suits(geometry: &Geometry) -> bool {
    (geometry.kernel, geometry.stride, geometry.dilation) == ([3, 3], [1, 1], [1, 1])
        && CHANNELS.contains(&geometry.group_inputs)
        && geometry.group_outputs >= 8
        && geometry.output.iter().all(|&len| len >= 4)
}

/// The bytes between two tiles at one point.
fn tile_len(geometry: &Geometry) -> usize {
    (geometry.group_inputs * size_of::<i16>()).next_multiple_of(MAX_BYTES)
}

pub(super) fn band_rows(geometry: &Geometry) -> usize {
    let tiles = (TILES_BYTES / (POINTS * tile_len(geometry))).clamp(LEAST_TILES, MOST_TILES);
    2 * (tiles / geometry.output[1].div_ceil(2)).max(1)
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
    let tiles = rows.div_ceil(2).saturating_mul(plan.product.geometry.output[1].div_ceil(2));
    point_lens(plan, tiles).into_iter().fold(0, usize::saturating_add).saturating_mul(POINTS)
}

/// Lists the pixels of each tile, the first of which says where the tile's inputs start.
fn list_tiles<'t>(band: &Band<'_>, table: &'t mut [Pixel]) -> &'t [[Pixel; 4]] {
    let (table, width) = (table.as_chunks_mut().0, band.across.outputs);
    let (row_len, pixel_len) = (band.row_len(), band.pixel_len());
    let mut len = 0;
    for piece in band.pieces() {
        let first = band.first_pixel(&piece);
        for top in (0..piece.down.outputs).step_by(2) {
            for left in (0..width).step_by(2) {
                let start = first.start + top * row_len + left * pixel_len;
                table[len] = std::array::from_fn(|corner| {
                    let (y, x) = (top + corner / 2, left + corner % 2);
                    let inside = y < piece.down.outputs && x < width;
                    let row = if inside { first.row + y * width + x } else { OUTSIDE };
                    Pixel { start, row, ..first }
                });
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
    if M::FULL_RANGE {
        unreachable!("quads are as fast without a transform");
    }
    let (job, plan) = (band.job, band.job.plan);
    let (simd, geometry) = (multiplier.simd(), &plan.product.geometry);
    let (tiles, runs) = (list_tiles(band, buffers.pixels), band.list_runs(buffers.runs));
    let [inputs_len, weights_len, sums_len] = point_lens(plan, tiles.len());
    let (inputs, rest) = buffers.transforms.split_at_mut(POINTS * inputs_len);
    let (weights, rest) = rest.split_at_mut(POINTS * weights_len);
    let sums = &mut rest[..POINTS * sums_len];
    let room = &mut buffers.panels[..plan.panel_len(runs.len())];
    let tile_len = tile_len(geometry);
    let line_len = plan.line_len();
    let used = plan.form.lines(geometry.group_inputs) * line_len;

    multiplier.enter(
        #[inline(always)]
        || transform_inputs(simd, band, buffers.band, tiles, inputs),
    );
    for first in firsts(columns.clone(), plan.width) {
        let panel = job.panel(runs, first, room);
        multiplier.enter(
            #[inline(always)]
            || transform_weights(simd, panel.weights, weights),
        );
        for point in 0..POINTS {
            let inputs = &inputs[point * inputs_len..][..tiles.len() * tile_len];
            let weights = &weights[point * weights_len..][..used];
            let sums = &mut sums[point * sums_len..];
            multiplier.enter(
                #[inline(always)]
                || {
                    let done = multiply_point::<_, TILE>(simd, inputs, tile_len, weights, sums);
                    let (inputs, sums) = (&inputs[done * tile_len..], &mut sums[done * line_len..]);
                    multiply_point::<_, 1>(simd, inputs, tile_len, weights, sums);
                },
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

/// The sums of every tile at every point, for one panel.
struct Results<'a> {
    sums: &'a [u8],
    point_len: usize,
    panel: Panel<'a>,
    columns: Range<usize>,
}

impl Results<'_> {
    #[inline(always)]
    fn store<S: Packed>(
        self,
        simd: S,
        finish: &Finish<'_>,
        tiles: &[[Pixel; 4]],
        mut block: Block<'_>,
    ) {
        let (writer, panel) = (finish.writer(simd), self.panel);
        for (index, tile) in tiles.iter().enumerate() {
            let sums = &self.sums[index * 2 * S::BYTES..];
            let [a, b, c, d] = transform_sums(simd, sums, self.point_len);
            let [e, f, g, h] = transform_sums(simd, &sums[S::BYTES..], self.point_len);
            let sums = [[a, e], [b, f], [c, g], [d, h]];
            writer.store_tile(sums, tile, panel, &mut block, self.columns.clone());
        }
    }
}

#[inline(always)]
fn spread_inputs<S: Packed>(simd: S, [a, b, c, d]: [S::I32; 4]) -> [S::I32; 4] {
    [simd.sub_halves(a, c), simd.add_halves(b, c), simd.sub_halves(c, b), simd.sub_halves(b, d)]
}

#[inline(always)]
fn spread_weights<S: Packed>(simd: S, [a, b, c]: [S::I32; 3]) -> [S::I32; 4] {
    let ends = simd.add_halves(a, c);
    let (first, last) = (simd.add_halves(a, a), simd.add_halves(c, c));
    [first, simd.add_halves(ends, b), simd.sub_halves(ends, b), last]
}

#[inline(always)]
fn collect_sums<V: Ints>([a, b, c, d]: [V; 4]) -> [V; 2] {
    [a + b + c, b - c - d]
}

#[inline(always)]
fn transform_inputs<S: Packed>(
    simd: S,
    band: &Band<'_>,
    staged: &[u8],
    tiles: &[[Pixel; 4]],
    to: &mut [u8],
) {
    let (row_len, pixel_len) = (band.row_len(), band.pixel_len());
    let (tile_len, point_len) = (tile_len(&band.job.plan.product.geometry), to.len() / POINTS);
    for (index, tile) in tiles.iter().enumerate() {
        for offset in (0..pixel_len).step_by(S::BYTES) {
            let mut rows = [[simd.splat_i32(0); 4]; 4];
            for (y, row) in rows.iter_mut().enumerate() {
                let from = &staged[tile[0].start + y * row_len + offset..];
                for (x, input) in row.iter_mut().enumerate() {
                    *input = simd.load_bytes(&from[x * pixel_len..]);
                }
                *row = spread_inputs(simd, *row);
            }
            let to = &mut to[index * tile_len + offset..];
            for x in 0..4 {
                let column = spread_inputs(simd, [rows[0][x], rows[1][x], rows[2][x], rows[3][x]]);
                for (y, point) in column.into_iter().enumerate() {
                    simd.store_bytes(point, &mut to[(4 * y + x) * point_len..]);
                }
            }
        }
    }
}

#[inline(always)]
fn transform_weights<S: Packed>(simd: S, weights: &[u8], to: &mut [u8]) {
    let (tap_len, point_len) = (weights.len() / 9, to.len() / POINTS);
    for offset in (0..tap_len).step_by(S::BYTES) {
        let mut rows = [[simd.splat_i32(0); 4]; 3];
        for (y, row) in rows.iter_mut().enumerate() {
            let mut taps = [simd.splat_i32(0); 3];
            for (x, tap) in taps.iter_mut().enumerate() {
                *tap = simd.load_bytes(&weights[(3 * y + x) * tap_len + offset..]);
            }
            *row = spread_weights(simd, taps);
        }
        for x in 0..4 {
            let column = spread_weights(simd, [rows[0][x], rows[1][x], rows[2][x]]);
            for (y, point) in column.into_iter().enumerate() {
                simd.store_bytes(point, &mut to[(4 * y + x) * point_len + offset..]);
            }
        }
    }
}

/// Multiplies one point of whole groups of `R` tiles, and returns how many tiles that was.
#[inline(always)]
fn multiply_point<S: Packed, const R: usize>(
    simd: S,
    inputs: &[u8],
    tile_len: usize,
    weights: &[u8],
    sums: &mut [u8],
) -> usize {
    let line_len = 2 * S::BYTES;
    let mut done = 0;
    while let Some(inputs) = inputs.get(done * tile_len..(done + R) * tile_len) {
        let mut rows = [inputs; R];
        for (index, row) in rows.iter_mut().enumerate() {
            *row = &inputs[index * tile_len..];
        }
        let products = add_pairs(simd, [[simd.splat_i32(0); 2]; R], rows, weights);
        let lines = sums[done * line_len..][..R * line_len].chunks_exact_mut(line_len);
        for (vectors, line) in products.into_iter().zip(lines) {
            store_line(simd, vectors, line);
        }
        done += R;
    }
    done
}

/// One vector of sums for each of a tile's four pixels.
#[inline(always)]
fn transform_sums<S: Packed>(simd: S, points: &[u8], point_len: usize) -> [S::I32; 4] {
    let mut rows = [[simd.splat_i32(0); 2]; 4];
    for (y, row) in rows.iter_mut().enumerate() {
        let mut sums = [simd.splat_i32(0); 4];
        for (x, sum) in sums.iter_mut().enumerate() {
            *sum = simd.load_bytes(&points[(4 * y + x) * point_len..]);
        }
        *row = collect_sums(sums);
    }
    let left = collect_sums([rows[0][0], rows[1][0], rows[2][0], rows[3][0]]);
    let right = collect_sums([rows[0][1], rows[1][1], rows[2][1], rows[3][1]]);
    let mut pixels = [left[0], right[0], left[1], right[1]];
    for pixel in &mut pixels {
        *pixel = pixel.shift_right(2);
    }
    pixels
}
