//! Borrowed operands.

use half::{bf16, f16};

use crate::simd::Simd;

/// Floats of any width that a product reads in place.
#[derive(Clone, Copy, Debug)]
pub enum Values<'a> {
    /// Single precision.
    F32(&'a [f32]),
    /// Half precision.
    F16(&'a [f16]),
    /// Brain floating point.
    Bf16(&'a [bf16]),
}

/// Evaluates `body` with `slice` bound to the typed contents of some [`Values`].
macro_rules! with_values {
    ($values:expr, |$slice:ident| $body:expr) => {
        match $values {
            $crate::gemm::Values::F32($slice) => $body,
            $crate::gemm::Values::F16($slice) => $body,
            $crate::gemm::Values::Bf16($slice) => $body,
        }
    };
}
pub(crate) use with_values;

impl Values<'_> {
    /// All but the first `count` values.
    pub(crate) fn skip(self, count: usize) -> Self {
        with_values!(self, |values| tail(values, count).into())
    }
}

/// What follows the first `count` values. An empty operand may start past the end of its slice.
pub(super) fn tail<T>(values: &[T], count: usize) -> &[T] {
    values.get(count..).unwrap_or_default()
}

/// The elements from the start of the first of `count` runs to the end of the last. It saturates,
/// so that a bound which guards unchecked access cannot wrap around.
#[inline(always)]
pub(crate) fn span(count: usize, stride: usize, len: usize) -> usize {
    count.checked_sub(1).map_or(0, |last| last.saturating_mul(stride).saturating_add(len))
}

/// A float that widens to `f32` as it is loaded.
pub(crate) trait Element: Copy + Into<f32> {
    /// Loads up to a whole vector, with zeros past the end of `from`.
    fn load<S: Simd>(simd: S, from: &[Self]) -> S::F32;
}

macro_rules! elements {
    ($($element:ident $variant:ident $load:ident;)*) => {$(
        impl Element for $element {
            #[inline(always)]
            fn load<S: Simd>(simd: S, from: &[Self]) -> S::F32 {
                simd.$load(from)
            }
        }

        impl<'a> From<&'a [$element]> for Values<'a> {
            fn from(values: &'a [$element]) -> Self {
                Self::$variant(values)
            }
        }
    )*};
}

elements! {
    f32 F32 load_partial;
    f16 F16 load_f16_partial;
    bf16 Bf16 load_bf16_partial;
}

/// A matrix over a slice or over [`Values`], with strides in elements.
///
/// Any strides work, zero included. Products are fastest when one of them is 1.
#[derive(Clone, Copy, Debug)]
pub struct Matrix<D> {
    pub(super) data: D,
    pub(super) rows: usize,
    pub(super) columns: usize,
    pub(super) row_stride: usize,
    pub(super) column_stride: usize,
}

impl<D> Matrix<D> {
    /// A dense row-major matrix.
    pub fn new(data: D, rows: usize, columns: usize) -> Self {
        Self::strided(data, rows, columns, columns, 1)
    }

    /// The matrix whose element `(i, j)` is `data[i * row_stride + j * column_stride]`.
    pub fn strided(
        data: D,
        rows: usize,
        columns: usize,
        row_stride: usize,
        column_stride: usize,
    ) -> Self {
        // The stride of a single row or column is never used, and 1 selects the fast paths.
        let row_stride = if rows > 1 { row_stride } else { 1 };
        let column_stride = if columns > 1 { column_stride } else { 1 };
        Self { data, rows, columns, row_stride, column_stride }
    }

    /// The same elements with rows and columns exchanged.
    #[must_use]
    pub fn transposed(self) -> Self {
        Self::strided(self.data, self.columns, self.rows, self.column_stride, self.row_stride)
    }

    pub(super) fn with_data<E>(&self, data: E) -> Matrix<E> {
        Matrix::strided(data, self.rows, self.columns, self.row_stride, self.column_stride)
    }

    pub(super) fn offset(&self, row: usize, column: usize) -> usize {
        row * self.row_stride + column * self.column_stride
    }
}
