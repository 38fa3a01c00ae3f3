//! Functions applied element by element, alone or several in one pass over memory.

mod binary;
mod convert;
pub(crate) mod math;
mod rotary;
#[cfg(test)]
mod tests;
mod unary;

use unladen_threads::{Chunks, Threads};

pub(crate) use binary::Cursor;
pub use binary::{Binary, Operand};
pub use convert::{Half, narrow, widen};
pub use rotary::{Rotation, rotate};
pub use unary::Unary;
pub(crate) use unary::map;

use crate::rows::{self, softmax};
use crate::simd::{Isa, MAX_LANES};
use crate::split::{image_rows_per_task, rows_per_task};

/// Elements that go through all stages together, while they are in the first-level cache.
const BLOCK: usize = 2048;

/// A tensor of this rank is taken for a batch of images.
const IMAGE_RANK: usize = 4;

/// A range that results are limited to. NaN passes through.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Clamp {
    /// The lowest result.
    pub min: f32,
    /// The highest result, which wins if it is below `min`.
    pub max: f32,
}

impl Clamp {
    /// Changes nothing.
    pub const NONE: Self = Self { min: f32::NEG_INFINITY, max: f32::INFINITY };
}

/// One step of a [`Chain`], applied to the result so far.
#[derive(Clone, Copy, Debug)]
pub enum Stage<'a> {
    /// A function of the result so far.
    Unary(Unary),
    /// A function of the result so far and an operand.
    Binary {
        /// The function.
        function: Binary,
        /// Its other operand.
        operand: Operand<'a>,
        /// Whether `operand` is on the left.
        swapped: bool,
        /// Limits the result.
        clamp: Clamp,
    },
    /// The [`softmax`] along the last dimension.
    Softmax,
    /// The same, but a row of nothing but `-∞` gives zeros.
    GuardedSoftmax,
    /// A [`layer_norm`](rows::layer_norm) along the last dimension.
    LayerNorm {
        /// The scale and the bias.
        affine: Option<[&'a [f32]; 2]>,
        /// Is added to the variance.
        epsilon: f32,
    },
    /// Divides each row by the root of its mean square.
    RmsNorm {
        /// Is added to the mean square.
        epsilon: f32,
    },
}

/// Writes `function` of each element of `source` to `target`, which has the same length.
pub fn unary(isa: Isa, threads: &Threads, function: Unary, source: &[f32], target: &mut [f32]) {
    let shape = &[target.len()];
    let first = Some(Operand { data: source, shape });
    Chain { first, stages: &[Stage::Unary(function)], shape }.run(isa, threads, target);
}

/// Replaces each element with `function` of it.
pub fn unary_in_place(isa: Isa, threads: &Threads, function: Unary, values: &mut [f32]) {
    let (stages, shape) = (&[Stage::Unary(function)], &[values.len()]);
    Chain { first: None, stages, shape }.run(isa, threads, values);
}

/// Writes `function` of two operands, each broadcast to `shape`, to `target`.
pub fn binary(
    isa: Isa,
    threads: &Threads,
    function: Binary,
    clamp: Clamp,
    [left, right]: [Operand<'_>; 2],
    shape: &[usize],
    target: &mut [f32],
) {
    let stage = Stage::Binary { function, operand: right, swapped: false, clamp };
    Chain { first: Some(left), stages: &[stage], shape }.run(isa, threads, target);
}

/// Several stages that make one pass over memory.
#[derive(Clone, Copy, Debug)]
pub struct Chain<'a> {
    /// What the first stage is applied to, if not to the target itself.
    pub first: Option<Operand<'a>>,
    /// One or more.
    pub stages: &'a [Stage<'a>],
    /// The shape of the result, to which every operand is broadcast.
    pub shape: &'a [usize],
}

impl Chain<'_> {
    /// Computes all of the result.
    pub fn run(&self, isa: Isa, threads: &Threads, target: &mut [f32]) {
        let cost = self.stages.iter().map(|stage| match stage {
            Stage::Unary(function) => function.cost(),
            Stage::Binary { .. } => 1,
            Stage::Softmax | Stage::GuardedSoftmax => softmax::COST,
            Stage::LayerNorm { .. } => 3,
            Stage::RmsNorm { .. } => 2,
        });
        let unit = self.row_len().unwrap_or(MAX_LANES).max(1);
        let per_task = match (self.shape.len(), self.row_len()) {
            (IMAGE_RANK, None) => image_rows_per_task(threads, target.len(), 1, cost.sum()),
            _ => rows_per_task(threads, target.len(), cost.sum()),
        };
        let per_task = per_task.next_multiple_of(unit);
        threads.for_each(Chunks::new(target, per_task), |task, part| {
            self.apply(isa, task * per_task, part);
        });
    }

    /// Computes the elements of the result from `start` on: whole rows, if a stage works on rows.
    pub fn apply(&self, isa: Isa, mut start: usize, part: &mut [f32]) {
        let (len, row_len) = (self.shape.iter().product(), self.row_len().unwrap_or(1));
        let is_single = self.stages.len() == 1;
        let block_len = if is_single { part.len() } else { BLOCK.next_multiple_of(row_len) };
        for block in part.chunks_mut(block_len) {
            let cursor = |operand| Cursor::new(operand, self.shape, len, start);
            let mut source = self.first.map(cursor);
            for stage in self.stages {
                match *stage {
                    Stage::Unary(function) => {
                        let dense = source.take().and_then(|source| source.dense_or_copy(block));
                        unary::apply(isa, function, dense, block);
                    }
                    Stage::Binary { function, operand, swapped, clamp } => {
                        let mut sides = [source.take(), Some(cursor(operand))];
                        if swapped {
                            sides.reverse();
                        }
                        binary::apply(isa, function, clamp, sides, block);
                    }
                    Stage::Softmax | Stage::GuardedSoftmax => {
                        let dense = source.take().and_then(|source| source.dense_or_copy(block));
                        let is_guarded = matches!(stage, Stage::GuardedSoftmax);
                        softmax::apply(isa, row_len, is_guarded, dense, block);
                    }
                    Stage::LayerNorm { affine, epsilon } => {
                        let dense = source.take().and_then(|source| source.dense_or_copy(block));
                        let scale = affine.map(|[scale, _]| scale);
                        let bias = affine.map(|[_, bias]| bias);
                        let norm = rows::LayerNorm { width: row_len, scale, bias, epsilon };
                        rows::normalize_each(isa, norm, dense, block);
                    }
                    Stage::RmsNorm { epsilon } => {
                        let dense = source.take().and_then(|source| source.dense_or_copy(block));
                        rows::rms_norm(isa, row_len, epsilon, dense, block);
                    }
                }
            }
            start += block.len();
        }
    }

    /// The length of a row, if some stage needs whole rows.
    fn row_len(&self) -> Option<usize> {
        let is_elementwise =
            |stage: &Stage<'_>| matches!(stage, Stage::Unary(_) | Stage::Binary { .. });
        let needed = !self.stages.iter().all(is_elementwise);
        needed.then(|| self.shape.last().copied().unwrap_or(1))
    }
}
