//! How a product is computed, cut into tasks, and laid out in scratch memory.

use std::cmp::Reverse;

use super::axis::Axis;
use super::band::{Pixel, Run};
use super::{GROUP_UNIT, Kind, Product, Storage, panel, winograd};
use crate::conv::Geometry;
use crate::quantized::packed::{CACHE_LINE, MAX_BYTES};

/// The size of a staged band, which should stay in the second-level cache beside a panel.
const BAND_BYTES: usize = 128 << 10;
/// Bands outgrow that size to have this many pixels, or packing would outweigh multiplying.
const BAND_PIXELS: usize = 64;
/// Longer bands gain nothing, and leave fewer tasks to share.
const MOST_PIXELS: usize = 1024;
/// Panels are packed together up to this size, which stays in the first-level cache.
const PANELS_BYTES: usize = 12 << 10;
/// Packing a panel takes as long as multiplying this many pixels by it.
const PACKING_COST: usize = 5;
/// Handing tasks to other threads takes as long as multiplying this many lines of a panel.
const FORK_COST: usize = 4000;
/// Taking a cache line from another core takes as long as multiplying this many lines of a panel.
const TRANSFER_COST: usize = 8;

/// What the lanes of a panel and of a band hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Form {
    /// Two `i16`. Inputs have their zero point taken off.
    Pairs,
    /// Pairs, transformed so that a 3x3 convolution takes fewer products.
    Winograd,
    /// Four bytes. Inputs have the engine's offset added, and their zero point is taken off the sums.
    Quads,
    /// Quads whose sums are scaled every [`GROUP_UNIT`] weights.
    ScaledQuads,
}

impl Form {
    /// The bytes of a staged input or a packed weight.
    pub(super) fn element_size(self) -> usize {
        match self {
            Self::Pairs | Self::Winograd => 2,
            Self::Quads | Self::ScaledQuads => 1,
        }
    }

    /// The lines of a panel that `weights` weights of each column take.
    pub(super) fn lines(self, weights: usize) -> usize {
        weights.saturating_mul(self.element_size()).div_ceil(4)
    }
}

/// An equivalent geometry that has more rows to share between tasks, where there is one.
pub(super) fn tallest(mut geometry: Geometry) -> Geometry {
    let untouched = |axis: usize| {
        let Geometry { input, output, kernel, stride, padding, .. } = geometry;
        (kernel[axis], stride[axis], padding[axis], output[axis]) == (1, 1, 0, input[axis])
    };
    if untouched(0) && untouched(1) {
        geometry.input = [geometry.input[0].saturating_mul(geometry.input[1]), 1];
        geometry.output = geometry.input;
    } else if untouched(0) && geometry.input[0] == 1 {
        let Geometry { input, output, kernel, stride, dilation, padding, .. } = &mut geometry;
        for pair in [input, output, kernel, stride, dilation, padding] {
            pair.reverse();
        }
    }
    geometry
}

/// One thread's scratch memory.
pub(super) struct Buffers<'a> {
    pub(super) band: &'a mut [u8],
    pub(super) pixels: &'a mut [Pixel],
    pub(super) runs: &'a mut [Run],
    pub(super) panels: &'a mut [u8],
    pub(super) transforms: &'a mut [u8],
}

#[derive(Debug)]
pub(super) struct Plan<'a> {
    pub(super) product: &'a Product,
    pub(super) form: Form,
    pub(super) axes: [Axis; 2],
    /// The columns of a panel.
    pub(super) width: usize,
    /// The most output rows in a band.
    band_rows: usize,
}

impl<'a> Plan<'a> {
    pub(super) fn new(product: &'a Product) -> Self {
        let Geometry { batch, output: [height, width], .. } = product.geometry;
        let form = match (product.storage, product.kind) {
            (Storage::NibbleGroups, _) => Form::ScaledQuads,
            (Storage::Nibbles, _) => Form::Quads,
            (Storage::Rows, Kind::Forward) if winograd::suits(product) => Form::Winograd,
            _ if product.engine.full_range() => Form::Quads,
            _ => Form::Pairs,
        };
        let least_rows = BAND_PIXELS.div_ceil(width);
        let axes = [Axis::new(product, 0, height), Axis::new(product, 1, width)];
        let mut plan =
            Self { product, form, axes, width: 2 * product.engine.lanes(), band_rows: 1 };
        let step = axes[0].staged_steps()[0];
        let row = plan.staged_row_len().saturating_mul(step);
        plan.band_rows = match form {
            Form::Winograd => winograd::band_rows(&product.geometry),
            _ => BAND_BYTES / row.saturating_add(width.saturating_mul(size_of::<Pixel>())),
        };
        plan.band_rows = plan
            .band_rows
            .min(MOST_PIXELS / width)
            .max(least_rows)
            .min(batch.saturating_mul(height));
        plan.band_rows = plan.staged_outputs(plan.band_rows);
        if axes[0].most_staged(plan.band_rows, 1) / 2 > plan.band_rows.saturating_mul(step) {
            // The band is mostly overlap, as with a large dilation, so gathering may be shorter.
            plan.axes[0] = Axis::new(product, 0, plan.band_rows.min(height));
        }
        plan
    }

    /// Bands hold a multiple of this many rows.
    fn row_unit(&self) -> usize {
        if self.form == Form::Winograd { winograd::OUT } else { 1 }
    }

    /// The outputs that are staged along an axis, in whole tiles of Winograd's.
    pub(super) fn staged_outputs(&self, outputs: usize) -> usize {
        outputs.checked_next_multiple_of(self.row_unit()).unwrap_or(usize::MAX)
    }

    fn staged_row_len(&self) -> usize {
        let outputs = self.product.geometry.output[1].div_ceil(self.axes[1].phases());
        let pixel = self.product.geometry.group_inputs.saturating_mul(self.form.element_size());
        self.axes[1].staged(self.staged_outputs(outputs)).saturating_mul(pixel)
    }

    /// The most runs of a pixel, and the length of each.
    pub(super) fn runs(&self) -> [usize; 2] {
        let [down, across] = self.axes.map(|axis| axis.most_taps());
        let inputs = self.product.geometry.group_inputs;
        if self.runs_are_kernel_rows() {
            [down, across.saturating_mul(inputs)]
        } else {
            [down.saturating_mul(across), inputs]
        }
    }

    pub(super) fn runs_are_kernel_rows(&self) -> bool {
        self.axes[1].taps_adjoin() && self.form != Form::Winograd
    }

    /// The lines of weights in a panel for `runs` runs.
    pub(super) fn weight_lines(&self, runs: usize) -> usize {
        runs.saturating_mul(self.form.lines(self.runs()[1]))
    }

    /// The lines of scales in a panel.
    pub(super) fn scale_lines(&self) -> usize {
        let grouped = self.form == Form::ScaledQuads;
        if grouped { self.product.geometry.group_inputs / GROUP_UNIT } else { 0 }
    }

    pub(super) fn line_len(&self) -> usize {
        4 * self.width
    }

    pub(super) fn header_len(&self) -> usize {
        panel::HEADER_LINES * self.line_len()
    }

    pub(super) fn panel_len(&self, runs: usize) -> usize {
        let lines = self.weight_lines(runs).saturating_add(self.scale_lines());
        lines.saturating_add(panel::HEADER_LINES).saturating_mul(self.line_len())
    }

    /// The bytes of each of the [`Buffers`].
    fn buffer_lens(&self) -> [usize; 5] {
        let Geometry { batch, output: [height, width], .. } = self.product.geometry;
        let images = (self.band_rows / height).saturating_add(2).min(batch);
        let rows = self.band_rows.saturating_add((self.row_unit() - 1) * images);
        let band = self.axes[0].most_staged(rows, images).saturating_mul(self.staged_row_len());
        let runs = self.runs()[0];
        let transforms = match self.form {
            Form::Winograd => winograd::scratch_len(self, rows),
            _ => 0,
        };
        // One more than there are, to make their number even.
        let pixels = rows.saturating_mul(self.staged_outputs(width)).saturating_add(1);
        let lens = [
            // Whole vectors are read and written, also where a row ends inside one.
            band.saturating_add(MAX_BYTES),
            pixels.saturating_mul(size_of::<Pixel>()),
            runs.saturating_mul(size_of::<Run>()),
            self.panel_len(runs).max(PANELS_BYTES),
            transforms,
        ];
        lens.map(|len| len.checked_next_multiple_of(CACHE_LINE).unwrap_or(usize::MAX))
    }

    /// The bytes that each thread needs.
    pub(super) fn scratch_len(&self) -> usize {
        self.buffer_lens().into_iter().fold(0, usize::saturating_add)
    }

    pub(super) fn buffers<'s>(&self, mut scratch: &'s mut [u8]) -> Buffers<'s> {
        let [band, pixels, runs, panels, transforms] = self.buffer_lens().map(|len| {
            let (buffer, rest) = std::mem::take(&mut scratch).split_at_mut(len);
            scratch = rest;
            buffer
        });
        Buffers { band, pixels: table(pixels), runs: table(runs), panels, transforms }
    }

    /// The output rows and columns of a task. Each task packs its columns and stages its rows, so
    /// cutting either way repeats the other's work.
    pub(super) fn task_size(&self, threads: usize, element_size: usize, packs: bool) -> [usize; 2] {
        // Of two cuts that cost the same, the one with longer bands wins.
        let rate = |size @ [rows, columns]: [usize; 2], across: usize| {
            let task = self.task_cost(size, packs) + self.transfer_cost(size, across, element_size);
            (self.total_cost(size, task, threads), Reverse(rows), columns)
        };
        let mut best = rate(self.cut(1, 1), 1);
        for tasks in [threads, 2 * threads, 4 * threads] {
            for across in (1..=tasks).filter(|&across| threads > 1 && tasks % across == 0) {
                best = best.min(rate(self.cut(tasks / across, across), across));
            }
        }
        let (_, Reverse(rows), columns) = best;
        [rows, columns]
    }

    fn output_rows(&self) -> usize {
        self.product.geometry.batch * self.product.geometry.output[0]
    }

    /// The size of a task, if a multiple of `down` bands is cut into `across` runs of columns each.
    fn cut(&self, down: usize, across: usize) -> [usize; 2] {
        let Geometry { groups, group_outputs, .. } = self.product.geometry;
        let bands = self.output_rows().div_ceil(self.band_rows).next_multiple_of(down);
        let rows = self.output_rows().div_ceil(bands).next_multiple_of(self.row_unit());
        let column_unit = if groups > 1 { group_outputs } else { self.width };
        [rows, self.product.channels().div_ceil(across).next_multiple_of(column_unit)]
    }

    /// Staging, packing and multiplying, counted in lines of a panel that are multiplied.
    fn task_cost(&self, [rows, columns]: [usize; 2], packs: bool) -> usize {
        let Geometry { output: [_, width], group_outputs, .. } = self.product.geometry;
        let pixels = rows * width;
        let staged_row = self.staged_row_len() / (2 * self.width);
        let groups = columns.div_ceil(group_outputs);
        let mut staging = self.axes[0].most_staged(rows, 1) * staged_row * groups;
        let passes = if self.form == Form::Winograd {
            staging *= winograd::STAGING_COST;
            pixels / 4 + winograd::PACKING_COST
        } else {
            let phases = self.axes[0].phases() * self.axes[1].phases().min(width);
            pixels.next_multiple_of(4) + phases * if packs { PACKING_COST } else { 1 }
        };
        let lines = self.weight_lines(self.runs()[0]) + panel::HEADER_LINES;
        passes * lines * columns.div_ceil(self.width) + staging
    }

    /// Other kernels share out rows, so a share of the columns reads and writes other cores' lines.
    fn transfer_cost(
        &self,
        [rows, columns]: [usize; 2],
        across: usize,
        element_size: usize,
    ) -> usize {
        if columns >= self.product.channels() {
            return 0;
        }
        let read = self.axes[0].most_staged(rows, 1) * self.staged_row_len() / across;
        let written = rows * self.product.geometry.output[1] * columns * element_size;
        (read + written) / CACHE_LINE * TRANSFER_COST
    }

    /// The time until all tasks of this size are done, if each costs `task`.
    fn total_cost(&self, [rows, columns]: [usize; 2], task: usize, threads: usize) -> usize {
        let count = self.output_rows().div_ceil(rows) * self.product.channels().div_ceil(columns);
        if threads == 1 || count == 1 {
            return task * count;
        }
        // Threads differ in speed, and wait for a share of the slowest one's last task.
        task * count.div_ceil(threads) + task / 16 + FORK_COST
    }
}

fn table<T: bytemuck::Pod>(bytes: &mut [u8]) -> &mut [T] {
    let len = bytes.len() - bytes.len() % size_of::<T>();
    bytemuck::cast_slice_mut(&mut bytes[..len])
}
