//! Queries, keys and values as they are stored.

use std::ops::Range;

use crate::gemm::{Matrix, Values};

/// The storage of a [`Sequence`].
#[derive(Clone, Copy, Debug)]
pub enum Vectors<'a> {
    /// Floats of any width.
    Float(Values<'a>),
    /// Integers that stand for `(value - zero_point) * scale`.
    Int8 {
        /// The integers.
        values: &'a [i8],
        /// One for each vector.
        zero_points: &'a [i8],
        /// One for each vector.
        scales: &'a [f32],
    },
}

impl Vectors<'_> {
    /// All but the first `count` vectors of `dim` elements.
    #[must_use]
    pub fn skip(self, count: usize, dim: usize) -> Self {
        match self {
            Self::Float(values) => Self::Float(values.skip(count * dim)),
            Self::Int8 { values, zero_points, scales } => Self::Int8 {
                values: &values[count * dim..],
                zero_points: &zero_points[count..],
                scales: &scales[count..],
            },
        }
    }
}

/// Vectors laid out as `[position, head, dim]`. The storage may go on past `len` positions.
#[derive(Clone, Copy, Debug)]
pub struct Sequence<'a> {
    /// The elements.
    pub vectors: Vectors<'a>,
    /// The positions that count.
    pub len: usize,
    /// The heads at each position.
    pub heads: usize,
}

impl Sequence<'_> {
    pub(super) fn is_float(&self) -> bool {
        matches!(self.vectors, Vectors::Float(_))
    }

    /// Writes one vector as `f32`.
    pub(super) fn widen(&self, position: usize, head: usize, to: &mut [f32]) {
        fn convert<T: Copy>(from: &[T], to: &mut [f32], widen: impl Fn(T) -> f32) {
            to.iter_mut().zip(from).for_each(|(to, &from)| *to = widen(from));
        }
        let vector = position * self.heads + head;
        let range = vector * to.len()..(vector + 1) * to.len();
        match self.vectors {
            Vectors::Float(Values::F32(from)) => to.copy_from_slice(&from[range]),
            Vectors::Float(Values::F16(from)) => convert(&from[range], to, f32::from),
            Vectors::Float(Values::Bf16(from)) => convert(&from[range], to, f32::from),
            Vectors::Int8 { values, zero_points, scales } => {
                let (zero, scale) = (f32::from(zero_points[vector]), scales[vector]);
                convert(&values[range], to, |value| (f32::from(value) - zero) * scale);
            }
        }
    }

    /// One head at `positions`, a row for each: in place if it is float, and otherwise in `room`.
    pub(super) fn matrix<'s>(
        &'s self,
        positions: Range<usize>,
        head: usize,
        dim: usize,
        room: &'s mut [f32],
    ) -> Matrix<Values<'s>> {
        let rows = positions.len();
        if let Vectors::Float(values) = self.vectors {
            let values = values.skip((positions.start * self.heads + head) * dim);
            return Matrix::strided(values, rows, dim, self.heads * dim, 1);
        }
        positions.zip(room.chunks_exact_mut(dim)).for_each(|(at, to)| self.widen(at, head, to));
        Matrix::new(Values::F32(room), rows, dim)
    }
}
