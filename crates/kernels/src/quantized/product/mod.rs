//! Linear layers and convolutions of int8 inputs with 8-bit or 4-bit weights.
//!
//! Each task owns a rectangle of the output, whose rows are pixels and whose columns are channels.
//! It *stages* the band of input that those pixels read, with padding written out, then packs a
//! *panel* of weights two vectors wide and multiplies the band by it, a *tile* of pixels at a time.
//! A pixel's inputs are a few *runs* of the band, so there is no im2col buffer.
//!
//! Linear layers mostly need no panels: see [`few_rows`] and [`strips`].

mod axis;
mod band;
mod blocks;
mod depthwise;
mod fetch;
mod few_rows;
mod finish;
mod lines;
mod panel;
mod plan;
mod prepacked;
mod step;
mod strips;
mod task;
#[cfg(test)]
mod tests;
mod tile;
mod winograd;

use std::ops::RangeInclusive;

use half::bf16;
use unladen_threads::Threads;

use super::{Affine, Encoding, Engine};
use crate::conv::Geometry;
use crate::gemm::MatrixMut;
use finish::{Block, Finish};
use plan::Plan;
use task::Job;

/// The number of weights that share a scale is a multiple of this.
pub const GROUP_UNIT: usize = 32;

/// Which pixels and channels of an NHWC input each output reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// An ordinary convolution, in groups.
    Forward,
    /// A transposed convolution, whose filter is not flipped.
    Transposed,
}

/// How weights are stored. An output channel has one for each kernel row, kernel column and input
/// channel of its group, in that order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage {
    /// One row of `i8` for each output channel.
    Rows,
    /// One column of `i8` for each output channel, as depthwise filters have.
    Columns,
    /// One row of `weight + 8` for each output channel, two to a byte with the first in the low
    /// half, and padded to a whole byte. Only for linear layers.
    Nibbles,
    /// [`Self::Nibbles`] with [`Scales::Groups`], and so only for [`Output::Float`].
    NibbleGroups,
}

/// What weights are multiplied by to give real numbers.
#[derive(Clone, Copy, Debug)]
pub enum Scales<'a> {
    /// One scale for all.
    Tensor(f32),
    /// One for each output channel.
    Channels(&'a [f32]),
    /// The same number for each output channel, each for a multiple of [`GROUP_UNIT`] weights.
    Groups(&'a [bf16]),
}

/// What a product reads.
#[derive(Clone, Copy, Debug)]
pub struct Operands<'a> {
    /// The NHWC input.
    pub input: &'a [i8],
    /// One for the whole input or, with [`Output::Float`], one for each equal run of images.
    pub affines: &'a [Affine],
    /// The weights.
    pub filter: &'a [u8],
    /// Their scales.
    pub scales: Scales<'a>,
    /// What [`Product::prepack`] made of the weights, if the caller keeps that.
    pub prepacked: Option<&'a [u8]>,
}

/// Where results go, and what is done to them first.
#[derive(Debug)]
pub enum Output<'a> {
    /// Requantized.
    Int8 {
        /// The NHWC output.
        values: &'a mut [i8],
        /// Added to each channel's integer sums.
        bias: Option<&'a [i32]>,
        /// The output's meaning and bounds.
        encoding: Encoding,
    },
    /// Real numbers.
    Float {
        /// The NHWC output.
        values: &'a mut [f32],
        /// Added to each channel.
        bias: Option<&'a [f32]>,
        /// Limits on the results.
        bounds: RangeInclusive<f32>,
    },
}

/// The sizes and formats of a linear layer or a convolution.
#[derive(Clone, Copy, Debug)]
pub struct Product {
    engine: Engine,
    geometry: Geometry,
    kind: Kind,
    storage: Storage,
    /// Whether it is no convolution, and so never has prepacked weights.
    is_linear: bool,
}

impl Product {
    /// A linear layer over `images` runs of `rows` rows.
    pub fn linear(
        engine: Engine,
        [images, rows]: [usize; 2],
        [inputs, outputs]: [usize; 2],
        storage: Storage,
    ) -> Self {
        let geometry = Geometry {
            batch: images,
            input: [rows, 1],
            output: [rows, 1],
            kernel: [1, 1],
            stride: [1, 1],
            dilation: [1, 1],
            padding: [0, 0],
            groups: 1,
            group_inputs: inputs,
            group_outputs: outputs,
        };
        Self { engine, geometry, kind: Kind::Forward, storage, is_linear: true }
    }

    /// A convolution, whose padding stands for zero. A depthwise one gives [`Output::Int8`] only.
    pub fn convolution(engine: Engine, geometry: Geometry, kind: Kind, storage: Storage) -> Self {
        assert!(matches!(storage, Storage::Rows | Storage::Columns));
        let product = Self { engine, geometry, kind, storage, is_linear: false };
        let depthwise = depthwise::suits(&product);
        let geometry = if depthwise { geometry.with_long_rows() } else { plan::tallest(geometry) };
        Self { geometry, ..product }
    }

    /// The bytes of scratch that [`Self::run`] needs on `threads` threads. Saturates.
    pub fn scratch_len(&self, threads: usize) -> usize {
        if self.is_empty() {
            0
        } else if strips::suits(self) {
            strips::scratch_len(self).saturating_mul(threads)
        } else if few_rows::suits(self) {
            few_rows::scratch_len(self)
        } else if depthwise::suits(self) {
            depthwise::scratch_len(self).saturating_mul(threads)
        } else {
            Plan::new(self).scratch_len().saturating_mul(threads)
        }
    }

    /// Computes the product. `scratch` is aligned to eight bytes at least, and best to 64.
    pub fn run(
        &self,
        threads: &Threads,
        operands: Operands<'_>,
        output: Output<'_>,
        scratch: &mut [u8],
    ) {
        if self.is_empty() {
            return;
        }
        let grouped = matches!(operands.scales, Scales::Groups(_));
        assert_eq!(grouped, self.storage == Storage::NibbleGroups);
        let (finish, values) = Finish::new(&operands, output);
        if strips::suits(self) {
            return strips::run(self, threads, &operands, &finish, values, scratch);
        }
        if few_rows::suits(self) {
            return few_rows::run(self, threads, &operands, &finish, values, scratch);
        }
        if depthwise::suits(self) {
            return depthwise::run(self, threads, &operands, &finish, values, scratch);
        }
        let plan = Plan::new(self);
        let job = Job { plan: &plan, operands: &operands, finish: &finish };
        let [band_rows, columns] =
            plan.task_size(threads.count(), finish.element_size(), operands.prepacked.is_none());
        let (size, pixels) = (finish.element_size(), band_rows * self.geometry.output[1]);
        let row_len = self.channels() * size;
        let scratch = &mut scratch[..plan.scratch_len() * threads.count()];
        MatrixMut::new(values, values.len() / row_len, row_len).for_each_block_with(
            threads,
            [pixels, columns * size],
            scratch,
            |[pixel, byte], block, scratch| job.run(Block::new(block, pixel, byte, size), scratch),
        );
    }

    /// Whether it is a plain product of matrices whose weights have a row for each output channel.
    fn reads_rows_in_place(&self) -> bool {
        let Geometry { groups, group_inputs, .. } = self.geometry;
        (groups, self.kind) == (1, Kind::Forward)
            && self.geometry.is_pointwise()
            && self.storage != Storage::Columns
            && group_inputs > 0
    }

    /// The pixels of a pointwise product.
    fn input_rows(&self) -> usize {
        self.geometry.output.into_iter().fold(self.geometry.batch, usize::saturating_mul)
    }

    /// Output channels.
    fn channels(&self) -> usize {
        self.geometry.groups * self.geometry.group_outputs
    }

    /// The bytes of one output channel's weights, when they are stored as rows.
    fn row_len(&self) -> usize {
        let Geometry { kernel, group_inputs, .. } = self.geometry;
        match self.storage {
            Storage::Rows | Storage::Columns => kernel[0] * kernel[1] * group_inputs,
            Storage::Nibbles | Storage::NibbleGroups => group_inputs.div_ceil(2),
        }
    }

    fn is_empty(&self) -> bool {
        let Geometry { batch, output: [height, width], .. } = self.geometry;
        [batch, height, width, self.channels()].contains(&0)
    }
}
