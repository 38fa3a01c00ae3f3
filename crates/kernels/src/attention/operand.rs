//! Queries, keys and values as they are stored.

use std::ops::Range;

use crate::gemm::prefetch::Prefetch;
use crate::gemm::{Matrix, Values, pack, with_values};
use crate::simd::{Isa, dispatch};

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

    /// Writes the vector at each position and head as a row of `f32`.
    pub(super) fn widen(
        &self,
        isa: Isa,
        places: impl Iterator<Item = (usize, usize)>,
        dim: usize,
        rows: &mut [f32],
    ) {
        for ((position, head), to) in places.zip(rows.chunks_exact_mut(dim)) {
            match self.vectors.skip(position * self.heads + head, dim) {
                Vectors::Float(values) => pack::widen(isa, values, to),
                Vectors::Int8 { values, zero_points, scales } => {
                    dequantize(isa, &values[..dim], zero_points[0], scales[0], to);
                }
            }
        }
    }

    /// One head at `positions`, a row for each: in place if it is float, and otherwise in `room`.
    pub(super) fn matrix<'s>(
        &'s self,
        isa: Isa,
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
        Matrix::new(Values::F32(self.floats(isa, positions, head, dim, room).0), rows, dim)
    }

    /// One head at `positions` as `f32`, in place or in `room`, and the distance between its rows.
    pub(super) fn floats<'s>(
        &'s self,
        isa: Isa,
        positions: Range<usize>,
        head: usize,
        dim: usize,
        room: &'s mut [f32],
    ) -> (&'s [f32], usize) {
        if let Vectors::Float(Values::F32(values)) = self.vectors {
            return (&values[(positions.start * self.heads + head) * dim..], self.heads * dim);
        }
        self.widen(isa, positions.map(|position| (position, head)), dim, room);
        (room, dim)
    }

    /// The memory of one head at `positions`, which may lie past the end.
    pub(super) fn prefetch(&self, positions: Range<usize>, head: usize, dim: usize) -> Prefetch {
        let rows = (positions.start..positions.end.min(self.len)).len();
        if rows == 0 {
            return Prefetch::default();
        }
        let stride = self.heads * dim;
        match self.vectors.skip(positions.start * self.heads + head, dim) {
            Vectors::Float(values) => {
                with_values!(values, |all| Prefetch::new(all, rows, dim, stride))
            }
            Vectors::Int8 { values, .. } => Prefetch::new(values, rows, dim, stride),
        }
    }
}

fn dequantize(isa: Isa, from: &[i8], zero_point: i8, scale: f32, to: &mut [f32]) {
    dispatch!(isa, |_simd| for (to, &value) in to.iter_mut().zip(from) {
        *to = (f32::from(value) - f32::from(zero_point)) * scale;
    });
}
