//! Functions applied element by element, alone or several in one pass over memory.

mod binary;
mod convert;
pub(crate) mod math;
#[cfg(test)]
mod tests;
mod unary;

use unladen_threads::{Chunks, Threads};

pub(crate) use binary::Cursor;
pub use binary::{Binary, Operand};
pub use convert::{Half, narrow, widen};
pub use unary::Unary;
pub(crate) use unary::map;

use crate::simd::{Isa, MAX_LANES};
use crate::split::rows_per_task;

/// Elements that go through all stages together, while they are in the first-level cache.
const BLOCK: usize = 2048;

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

/// One step of a [`chain`], applied to the result so far.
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
}

/// Writes `function` of each element of `source` to `target`, which has the same length.
pub fn unary(isa: Isa, threads: &Threads, function: Unary, source: &[f32], target: &mut [f32]) {
    let shape = &[target.len()];
    let first = Some(Operand { data: source, shape });
    chain(isa, threads, first, &[Stage::Unary(function)], shape, target);
}

/// Replaces each element with `function` of it.
pub fn unary_in_place(isa: Isa, threads: &Threads, function: Unary, values: &mut [f32]) {
    chain(isa, threads, None, &[Stage::Unary(function)], &[values.len()], values);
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
    chain(isa, threads, Some(left), &[stage], shape, target);
}

/// Applies one or more `stages` in turn, starting from `first` or else from `target` itself.
///
/// `target` has `shape`, and every operand is broadcast to it.
pub fn chain(
    isa: Isa,
    threads: &Threads,
    first: Option<Operand<'_>>,
    stages: &[Stage<'_>],
    shape: &[usize],
    target: &mut [f32],
) {
    let cost = stages.iter().map(|stage| match stage {
        Stage::Unary(function) => function.cost(),
        Stage::Binary { .. } => 1,
    });
    let len = target.len();
    let per_task = rows_per_task(threads, len, cost.sum()).next_multiple_of(MAX_LANES);
    let block_len = if stages.len() == 1 { per_task } else { BLOCK };
    threads.for_each(Chunks::new(target, per_task), |task, part| {
        for (index, block) in part.chunks_mut(block_len).enumerate() {
            let start = task * per_task + index * block_len;
            let cursor = |operand| Cursor::new(operand, shape, len, start);
            let mut source = first.map(cursor);
            for stage in stages {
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
                }
            }
        }
    });
}
