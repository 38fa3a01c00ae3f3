//! Channels-last convolution in groups so narrow that several fill one vector.
//!
//! A vector of the input is loaded once for each tap. For each of a group's input channels, a
//! permutation then hands that channel to all the lanes of its group.

use super::{Call, Geometry};
use crate::gemm::split::{ranges, task_count, work};
use crate::gemm::workspace::Workspace;
use crate::gemm::{Bias, MatrixMut, pack};
use crate::simd::{Floats, Isa, MAX_LANES, Simd, dispatch};

/// Output pixels that are summed together, and share loads of the filter.
const PIXELS: usize = 6;

/// The most taps, whose places are listed on the stack.
const MOST_TAPS: usize = 25;

/// The widest group. Vectors that hold less have no fast permutation either.
const MOST_OUTPUTS: usize = 8;

/// Where each pixel of a tile finds one tap in the input. For padding, that is past its end.
type Places = [usize; PIXELS];

pub(super) fn suits(isa: Isa, geometry: &Geometry) -> bool {
    let Geometry { groups, group_inputs, group_outputs, .. } = *geometry;
    let width = geometry.output_channels().next_multiple_of(MAX_LANES);
    (groups > 1 && isa.lanes() >= MOST_OUTPUTS && MOST_OUTPUTS.is_multiple_of(group_outputs))
        && (1..=group_outputs).contains(&group_inputs)
        // A plain product is faster for groups that fill a vector and need no patches.
        && (group_outputs < isa.lanes() || geometry.taps() > 1)
        && (1..=MOST_TAPS).contains(&geometry.taps())
        && width.saturating_mul(geometry.depth() + PIXELS) <= Workspace::LEN
}

pub(super) fn run(call: &Call<'_>, output: &mut [f32]) {
    let Call { isa, threads, geometry, operands } = *call;
    let (pixels, channels) =
        (geometry.batch * geometry.output_pixels(), geometry.output_channels());
    let (depth, width) = (geometry.depth(), channels.next_multiple_of(isa.lanes()));
    let per_task = pixels.div_ceil(task_count(threads, work([pixels, channels], depth)));
    let pack = |_| {
        let mut room = Workspace::borrow();
        for lanes in ranges(channels, isa.lanes()) {
            let (at, size) = (lanes.start * depth, [lanes.len(), depth]);
            let to = &mut room.floats()[at..];
            pack::transpose(isa, &operands.filter[at..], depth, size, to, isa.lanes());
        }
        room
    };
    let task = |[top, _]: [usize; 2], mut c: MatrixMut<'_, f32>, room: &mut Workspace| {
        let (filter, sums) = room.floats().split_at_mut(width * depth);
        let places = &mut [[0; PIXELS]; MOST_TAPS][..geometry.taps()];
        for tile in ranges(c.rows(), PIXELS) {
            for (slot, pixel) in tile.clone().enumerate() {
                locate(geometry, top + pixel, slot, places);
            }
            let epilogue = operands.epilogue(Bias::PerColumn).at([top + tile.start, 0], channels);
            let mut c = c.block(tile, 0..channels);
            dispatch!(isa, |simd| {
                multiply(simd, call, places, filter, sums);
                epilogue.finish(simd, sums, width, &mut c);
            });
        }
    };
    let mut c = MatrixMut::new(output, pixels, channels);
    c.for_each_block_init(threads, [per_task, channels], &mut [(); 0], pack, task);
}

/// Lists the taps of a pixel in one `slot` of a tile.
fn locate(geometry: &Geometry, pixel: usize, slot: usize, places: &mut [Places]) {
    let ([height, width], [rows, columns]) = (geometry.input, geometry.output);
    let (image, row, column) = (pixel / columns / rows, pixel / columns % rows, pixel % columns);
    for (down, places) in places.chunks_exact_mut(geometry.kernel[1]).enumerate() {
        for (across, places) in places.iter_mut().enumerate() {
            let (y, x) = (geometry.position(0, row, down), geometry.position(1, column, across));
            let pixel = (y < height && x < width).then(|| (image * height + y) * width + x);
            places[slot] = pixel.map_or(usize::MAX, |pixel| pixel * geometry.input_channels());
        }
    }
}

/// Writes the raw sums of a tile, in rows of whole vectors.
#[inline(always)]
fn multiply<S: Simd>(simd: S, call: &Call<'_>, places: &[Places], filter: &[f32], to: &mut [f32]) {
    let Geometry { group_inputs, group_outputs, .. } = *call.geometry;
    let (depth, shift) = (call.geometry.depth(), group_outputs.trailing_zeros());
    let first_input = |output: usize| (output >> shift) * group_inputs;
    let firsts: [i32; MAX_LANES] = std::array::from_fn(|lane| first_input(lane) as i32);
    let (firsts, width) = (simd.load_i32(&firsts), filter.len() / depth);
    for (index, mut filter) in filter.chunks_exact(depth * S::LANES).enumerate() {
        let input = call.operands.input.get(first_input(index * S::LANES)..).unwrap_or_default();
        let mut sums = [simd.zero(); PIXELS];
        for places in places {
            let mut values = [simd.zero(); PIXELS];
            for (value, &place) in values.iter_mut().zip(places) {
                if place < input.len() {
                    *value = simd.load_partial(&input[place..]);
                }
            }
            let (weights, mut sources);
            ((weights, filter), sources) = (filter.split_at(group_inputs * S::LANES), firsts);
            for weights in weights.chunks_exact(S::LANES) {
                let weights = simd.load(weights);
                for (sum, value) in sums.iter_mut().zip(values) {
                    *sum = simd.permute(value, sources).mul_add(weights, *sum);
                }
                sources = sources + simd.splat_i32(1);
            }
        }
        for (pixel, sum) in sums.into_iter().enumerate() {
            simd.store(sum, &mut to[pixel * width + index * S::LANES..]);
        }
    }
}
