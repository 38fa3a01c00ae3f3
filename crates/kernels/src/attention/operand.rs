//! Queries, keys, values and masks as they are stored.

use std::ops::Range;

use super::Block;
use crate::gemm::prefetch::Prefetch;
use crate::gemm::{Matrix, Values, pack, with_values};
use crate::simd::{Isa, dispatch};

/// The storage of a [`Sequence`].
#[derive(Clone, Copy, Debug)]
pub enum Vectors<'a> {
    /// Floats of any width.
    Float(Values<'a>),
    /// Integers that stand for `(value - zero_point) * scale`, in vectors without gaps.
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
    /// All but the first `count` elements, of vectors that have `dim`.
    #[must_use]
    pub fn skip(self, count: usize, dim: usize) -> Self {
        match self {
            Self::Float(values) => Self::Float(values.skip(count)),
            Self::Int8 { values, zero_points, scales } => Self::Int8 {
                values: &values[count..],
                zero_points: &zero_points[count / dim..],
                scales: &scales[count / dim..],
            },
        }
    }
}

/// The distances in elements between neighbours in a [`Sequence`].
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Strides {
    pub position: usize,
    pub head: usize,
    pub element: usize,
}

/// A vector for each head at each position. The storage may go on past them.
#[derive(Clone, Copy, Debug)]
pub struct Sequence<'a> {
    /// The elements.
    pub vectors: Vectors<'a>,
    /// The positions that count.
    pub len: usize,
    /// The heads at each position.
    pub heads: usize,
    /// The elements in a vector, which are at least one.
    pub dim: usize,
    /// Where they are.
    pub strides: Strides,
}

/// Terms for the scores: for each query, a run with one for each key.
#[derive(Clone, Copy, Debug)]
pub struct Mask<'a> {
    /// The terms.
    pub values: &'a [f32],
    /// What each is multiplied by.
    pub factor: f32,
    /// The distance between the runs of neighbouring positions, which may be zero.
    pub position_stride: usize,
    /// The same for heads.
    pub head_stride: usize,
}

impl<'a> Mask<'a> {
    /// Those of `keys` from the first to the last that it shows to a query of the block.
    pub(super) fn shown(&self, block: &Block, keys: Range<usize>) -> Range<usize> {
        let distinct = |all: &Range<usize>, stride: usize| match stride {
            0 => all.start..all.start + 1,
            _ => all.clone(),
        };
        let positions = distinct(&block.positions, self.position_stride);
        let heads = distinct(&block.heads, self.head_stride);
        let shows = |&term: &f32| term * self.factor != f32::NEG_INFINITY;
        let mut start = keys.end;
        let mut end = keys.start;
        for head in heads {
            for position in positions.clone() {
                let earlier = self.row(position, head, keys.start..start);
                start = earlier.iter().position(shows).map_or(start, |first| keys.start + first);
            }
            for position in positions.clone().rev() {
                let later = self.row(position, head, end..keys.end);
                end += later.iter().rposition(shows).map_or(0, |last| last + 1);
            }
        }
        start.min(end)..end
    }

    #[inline]
    pub(super) fn row(&self, position: usize, head: usize, keys: Range<usize>) -> &'a [f32] {
        &self.values[position * self.position_stride + head * self.head_stride..][keys]
    }
}

impl<'a> Sequence<'a> {
    #[inline]
    fn from(&self, position: usize, head: usize) -> Vectors<'a> {
        self.vectors.skip(position * self.strides.position + head * self.strides.head, self.dim)
    }

    /// Writes the vector at each position and head as a row of `f32`.
    pub(super) fn widen(
        &self,
        isa: Isa,
        places: impl Iterator<Item = (usize, usize)>,
        rows: &mut [f32],
    ) {
        let step = self.strides.element;
        for ((position, head), row) in places.zip(rows.chunks_exact_mut(self.dim)) {
            match self.from(position, head) {
                Vectors::Float(values) if step == 1 => pack::widen(isa, values, row),
                Vectors::Float(values) => with_values!(values, |values| gather(values, step, row)),
                Vectors::Int8 { values, zero_points, scales } => {
                    dequantize(isa, &values[..self.dim], zero_points[0], scales[0], row);
                }
            }
        }
    }

    /// The vectors of a block as rows of `f32`, in place or in `room`, and the distance between them.
    pub(super) fn rows<'s>(
        &'s self,
        isa: Isa,
        block: &Block,
        room: &'s mut [f32],
    ) -> (&'s [f32], usize) {
        if let Vectors::Float(Values::F32(values)) =
            self.from(block.positions.start, block.heads.start)
            && block.heads.len() == 1
            && self.strides.element == 1
        {
            return (values, self.strides.position);
        }
        self.widen(isa, block.queries(), room);
        (room, self.dim)
    }

    /// One head at `positions`, a row for each: in place if it is float, and otherwise in `room`.
    pub(super) fn matrix<'s>(
        &'s self,
        isa: Isa,
        positions: Range<usize>,
        head: usize,
        room: &'s mut [f32],
    ) -> Matrix<Values<'s>> {
        let rows = positions.len();
        if let Vectors::Float(values) = self.from(positions.start, head) {
            let Strides { position, element, .. } = self.strides;
            return Matrix::strided(values, rows, self.dim, position, element);
        }
        Matrix::new(Values::F32(self.floats(isa, positions, head, room).0), rows, self.dim)
    }

    /// One head at `positions` as `f32`, in place or in `room`, with its strides there.
    pub(super) fn floats<'s>(
        &'s self,
        isa: Isa,
        positions: Range<usize>,
        head: usize,
        room: &'s mut [f32],
    ) -> (&'s [f32], Strides) {
        if let Vectors::Float(Values::F32(values)) = self.from(positions.start, head) {
            return (values, self.strides);
        }
        self.widen(isa, positions.map(|position| (position, head)), room);
        (room, Strides { position: self.dim, head: 0, element: 1 })
    }

    /// The memory of one head at `positions`, which may lie past the end.
    pub(super) fn prefetch(&self, positions: Range<usize>, head: usize) -> Prefetch {
        let count = (positions.start..positions.end.min(self.len)).len();
        let (runs, len, stride) = match self.strides {
            _ if count == 0 => return Prefetch::default(),
            Strides { element: 1, position, .. } => (count, self.dim, position),
            Strides { element, .. } => (self.dim, count, element),
        };
        match self.from(positions.start, head) {
            Vectors::Float(values) => {
                with_values!(values, |all| Prefetch::new(all, runs, len, stride))
            }
            Vectors::Int8 { values, .. } => Prefetch::new(values, runs, len, stride),
        }
    }
}

fn gather<T: Copy + Into<f32>>(from: &[T], step: usize, to: &mut [f32]) {
    for (index, element) in to.iter_mut().enumerate() {
        *element = from[index * step].into();
    }
}

fn dequantize(isa: Isa, from: &[i8], zero_point: i8, scale: f32, to: &mut [f32]) {
    dispatch!(isa, |_simd| for (to, &value) in to.iter_mut().zip(from) {
        *to = (f32::from(value) - f32::from(zero_point)) * scale;
    });
}
