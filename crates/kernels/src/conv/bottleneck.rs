//! A dense, a depthwise and a pointwise convolution in one pass, as mobile networks chain them.
//!
//! The two images between them are the largest in such a network, and take little arithmetic. Here
//! they exist only in pieces that stay in one core's cache. Results do not depend on the cuts.

use std::ops::Range;

use unladen_threads::Threads;

use super::depthwise::Slab;
use super::{Call, Geometry, Operands, patches, prepacked};
use crate::gemm::MatrixMut;
use crate::gemm::split::{task_count, work};
use crate::gemm::workspace::{room_for, split};
use crate::simd::{Isa, MAX_LANES};

/// About how many floats of the first result a thread holds.
const PIECE_LEN: usize = 64 * 1024;

/// With fewer rows than this for each thread, too many at the seams would be computed twice.
const MIN_ROWS: usize = 6;

/// Channels in a piece, when small images are cut by channels.
const SLAB: usize = prepacked::GROUP;

/// The plan of three channels-last convolutions. Making one is cheap and allocates nothing.
#[derive(Clone, Copy, Debug)]
pub struct Bottleneck {
    expand: Geometry,
    spatial: Geometry,
    project: Geometry,
}

/// One thread's rows of the two inner images.
struct Bands<'a> {
    /// A ring of `ring` rows, as a [`Slab`] reads it.
    expanded: &'a mut [f32],
    ring: usize,
    /// The image and the rows in `expanded`.
    holds: (usize, Range<usize>),
    filtered: &'a mut [f32],
}

impl Bottleneck {
    /// Plans convolutions of the kinds `Nhwc`, `NhwcDepthwise` and `Nhwc`.
    ///
    /// # Panics
    /// Unless each reads the one before, the first and last have one group, the second keeps its
    /// channels, and the last is pointwise.
    pub fn new([expand, spatial, project]: [Geometry; 3]) -> Self {
        let channels = [spatial.groups, spatial.output_channels(), project.group_inputs];
        assert!(channels == [expand.group_outputs; 3] && [expand.groups, project.groups] == [1; 2]);
        assert!(
            [expand.output, spatial.output] == [spatial.input, project.input]
                && project.is_pointwise()
        );
        Self { expand, spatial, project }
    }

    /// Floats of scratch that [`run`](Self::run) needs on this many threads. Saturates.
    pub fn scratch_len(&self, threads: usize) -> usize {
        if self.cuts_channels(threads) {
            room_for([self.filtered_len(), room_for([self.slab_len()]).saturating_mul(threads)])
        } else {
            room_for(self.band_lens(self.band_rows(threads))).saturating_mul(threads)
        }
    }

    /// The floats that [`prepack`](super::prepack) makes of the first filter and of the last, if
    /// that pays.
    pub fn prepacked_lens(&self) -> [Option<usize>; 2] {
        [&self.expand, &self.project].map(prepacked::len)
    }

    /// Writes every element of `output`. Only the first of `operands` has an input, and only the
    /// last a residual.
    ///
    /// # Panics
    /// If a slice is shorter than the geometries need.
    pub fn run(
        &self,
        isa: Isa,
        threads: &Threads,
        operands: &[Operands<'_>; 3],
        output: &mut [f32],
        scratch: &mut [f32],
    ) {
        if self.project.output_is_empty() {
            return;
        }
        let scratch = &mut scratch[..self.scratch_len(threads.count())];
        let run = Run { plan: self, isa, operands };
        let cost =
            |of: &Geometry| work([of.batch * of.output_pixels(), of.group_outputs], of.depth());
        let repays =
            task_count(threads, cost(&self.expand).saturating_add(cost(&self.project))) > 1;
        let team = if repays { threads } else { &Threads::serial() };
        if self.cuts_channels(threads.count()) {
            run.by_channels(team, output, scratch);
        } else {
            run.by_rows(team, self.band_rows(threads.count()), output, scratch);
        }
    }

    fn channels(&self) -> usize {
        self.spatial.groups
    }

    /// Whether the last product is better done whole, by a method that does not pack its filter.
    fn is_small(&self) -> bool {
        self.project.batch.saturating_mul(self.project.output_pixels()) <= patches::FEW_PATCHES
    }

    fn cuts_channels(&self, threads: usize) -> bool {
        (self.is_small()
            || self.spatial.batch.saturating_mul(self.spatial.output[0]) < MIN_ROWS * threads)
            && self.slab_len() <= PIECE_LEN
            && self.channels() > SLAB
            // Less than a vector of channels would be summed in another order.
            && !(1..MAX_LANES).contains(&(self.channels() % SLAB))
    }

    /// The floats in the whole result of the depthwise convolution.
    fn filtered_len(&self) -> usize {
        self.spatial
            .output_pixels()
            .saturating_mul(self.spatial.batch)
            .saturating_mul(self.channels())
    }

    /// The floats in a slab of the first result.
    fn slab_len(&self) -> usize {
        self.spatial.input_pixels().saturating_mul(self.spatial.batch).saturating_mul(SLAB)
    }

    /// Rows of the output in a band: as many as fit a piece, in a number of bands that the threads
    /// share evenly.
    fn band_rows(&self, threads: usize) -> usize {
        let Geometry { batch, input, output, stride, .. } = self.spatial;
        let fit = PIECE_LEN / input[1].saturating_mul(self.channels()).max(1);
        let most = (fit.saturating_sub(self.spatial.reach(0)) / stride[0]).max(1);
        let bands = output[0].div_ceil(most).next_multiple_of(threads.div_ceil(batch.max(1)));
        output[0].div_ceil(bands.max(1)).max(1)
    }

    /// The most rows of the first result that a band reads.
    fn ring(&self, rows: usize) -> usize {
        let Geometry { input, stride, .. } = self.spatial;
        let read = (rows - 1).saturating_mul(stride[0]).saturating_add(self.spatial.reach(0));
        read.saturating_add(1).min(input[0]).max(1)
    }

    fn band_lens(&self, rows: usize) -> [usize; 2] {
        [[self.ring(rows), self.spatial.input[1]], [rows, self.spatial.output[1]]]
            .map(|[rows, width]| rows.saturating_mul(width).saturating_mul(self.channels()))
    }
}

struct Run<'a> {
    plan: &'a Bottleneck,
    isa: Isa,
    operands: &'a [Operands<'a>; 3],
}

impl Run<'_> {
    fn by_rows(&self, threads: &Threads, rows: usize, output: &mut [f32], scratch: &mut [f32]) {
        let project = &self.plan.project;
        let row_len = project.output[1] * project.group_outputs;
        let init = |scratch| {
            let [expanded, filtered] = split(scratch, self.plan.band_lens(rows));
            Bands { expanded, ring: self.plan.ring(rows), holds: (0, 0..0), filtered }
        };
        let mut images = MatrixMut::new(output, project.batch, project.output[0] * row_len);
        images.for_each_block_init(
            threads,
            [1, rows * row_len],
            scratch,
            init,
            |[image, at], mut c, bands| {
                let rows = at / row_len..(at + c.columns()) / row_len;
                let (spatial, channels) = (self.plan.spatial, self.plan.channels());
                self.expand_rows(image, spatial.band(rows.clone()).0, bands);
                let (serial, [_, filter, last]) = (&Threads::serial(), *self.operands);
                let slab = Slab {
                    geometry: spatial,
                    operands: Operands { input: bands.expanded, ..filter },
                    filter_stride: channels,
                    ring: bands.ring,
                };
                let filtered =
                    MatrixMut::new(bands.filtered, rows.len() * spatial.output[1], channels);
                if channels > 0 {
                    slab.convolve(self.isa, rows.start * spatial.output[1], filtered);
                }
                let residual =
                    last.residual.map(|all| &all[image * project.output[0] * row_len + at..]);
                let operands = Operands { input: bands.filtered, residual, ..last };
                self.dense(serial, &project.band(rows).1, operands, c.row(0));
            },
        );
    }

    /// Makes `bands` hold these rows of the first result, keeping those that it has.
    fn expand_rows(&self, image: usize, rows: Range<usize>, bands: &mut Bands<'_>) {
        let (expand, first) = (&self.plan.expand, self.operands[0]);
        let row_len = expand.output[1] * expand.group_outputs;
        let (held_image, held) = std::mem::replace(&mut bands.holds, (image, rows.clone()));
        let keeps = held_image == image && held.contains(&rows.start);
        let mut next = if keeps { held.end } else { rows.start };
        while next < rows.end {
            let place = next % bands.ring;
            let end = rows.end.min(next + bands.ring - place);
            let (read, geometry) = expand.band(next..end);
            let start =
                (image * expand.input[0] + read.start) * expand.input[1] * expand.group_inputs;
            let operands = Operands { input: &first.input[start..], ..first };
            self.dense(
                &Threads::serial(),
                &geometry,
                operands,
                &mut bands.expanded[place * row_len..],
            );
            next = end;
        }
    }

    fn by_channels(&self, threads: &Threads, output: &mut [f32], scratch: &mut [f32]) {
        let Bottleneck { expand, spatial, project } = self.plan;
        let (channels, [first, filter, last]) = (self.plan.channels(), *self.operands);
        let lens = [self.plan.slab_len()];
        let [whole, scratch] =
            split(scratch, [self.plan.filtered_len(), room_for(lens) * threads.count()]);
        let pixels = spatial.batch * spatial.output_pixels();
        let mut c = MatrixMut::new(whole, pixels, channels);
        c.for_each_block_with(threads, [pixels, SLAB], scratch, |[_, at], c, scratch| {
            let ([expanded], len) = (split(scratch, lens), c.columns());
            let (geometry, operands) = (
                Geometry { group_outputs: len, ..*expand },
                first.skip_channels(at, expand.depth()),
            );
            self.dense(&Threads::serial(), &geometry, operands, expanded);
            let slab = Slab {
                geometry: Geometry { groups: len, ..*spatial },
                operands: Operands { input: expanded, ..filter.skip_channels(at, 1) },
                filter_stride: channels,
                ring: usize::MAX,
            };
            slab.convolve(self.isa, 0, c);
        });
        let operands = Operands { input: whole, ..last };
        let plain = self.plan.is_small() && last.prepacked.is_none();
        let convolve = if plain { patches::run } else { patches::in_order };
        convolve(&Call { isa: self.isa, threads, geometry: project, operands }, output);
    }

    fn dense(
        &self,
        threads: &Threads,
        geometry: &Geometry,
        operands: Operands<'_>,
        output: &mut [f32],
    ) {
        if !geometry.output_is_empty() {
            patches::in_order(&Call { isa: self.isa, threads, geometry, operands }, output);
        }
    }
}
