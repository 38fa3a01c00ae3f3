//! Kinds of product that only some [`Multiplier`](super::Multiplier)s have. Both take signed bytes
//! of any size, in vectors of four lanes.

use std::convert::Infallible;

use super::Packed;

/// Dot products that need no broadcast, so that one load of inputs serves four of them.
pub(in crate::quantized) trait ByLane<S: Packed>: Copy {
    /// Adds the product of each quad of `weights` and the quad in one `lane` of `inputs`.
    fn add(self, sums: S::I32, weights: S::I32, inputs: S::I32, lane: usize) -> S::I32;
}

/// Products of two channels by two rows, eight bytes deep: twice the work of a dot product.
pub(in crate::quantized) trait Matrices<S: Packed>: Copy {
    /// `weights` has eight bytes of each of two channels, and `inputs` of each of two rows. `sums`
    /// has both rows of the first channel, and then both of the second.
    fn add(self, sums: S::I32, weights: S::I32, inputs: S::I32) -> S::I32;
    /// Takes lanes from `a` and `b` in turn. Where a lane is a channel, this turns two successive
    /// vectors of weights, or the sums of two rows, into what [`Self::add`] takes.
    fn zip(self, a: S::I32, b: S::I32) -> [S::I32; 2];
    /// Undoes [`Self::zip`].
    fn unzip(self, low: S::I32, high: S::I32) -> [S::I32; 2];
    /// The first eight bytes of both rows, and then the last eight.
    fn pair_rows(self, a: S::I32, b: S::I32) -> [S::I32; 2];
    /// Sums that start from one value for each row.
    fn spread(self, rows: [i32; 2]) -> S::I32;
}

impl<S: Packed> ByLane<S> for Infallible {
    fn add(self, _: S::I32, _: S::I32, _: S::I32, _: usize) -> S::I32 {
        match self {}
    }
}

impl<S: Packed> Matrices<S> for Infallible {
    fn add(self, _: S::I32, _: S::I32, _: S::I32) -> S::I32 {
        match self {}
    }

    fn zip(self, _: S::I32, _: S::I32) -> [S::I32; 2] {
        match self {}
    }

    fn unzip(self, _: S::I32, _: S::I32) -> [S::I32; 2] {
        match self {}
    }

    fn spread(self, _: [i32; 2]) -> S::I32 {
        match self {}
    }

    fn pair_rows(self, _: S::I32, _: S::I32) -> [S::I32; 2] {
        match self {}
    }
}
