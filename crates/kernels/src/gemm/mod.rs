//! Matrix products that read both operands where they lie.
//!
//! ```
//! use unladen_kernels::gemm::{Bias, Epilogue, Matrix, MatrixMut, Product, Values, gemm};
//! use unladen_kernels::simd::Isa;
//! use unladen_threads::Threads;
//!
//! let (input, weights) = ([1.0, 2.0], [1.0, 0.0, 0.0, -1.0, 1.0, 1.0]);
//! let linear = Product {
//!     a: Matrix::new(&input, 1, 2),
//!     b: Matrix::new(Values::F32(&weights), 3, 2).transposed(),
//!     epilogue: Epilogue { bias: Bias::PerColumn(&[0.5; 3]), min: 0.0, ..Epilogue::default() },
//! };
//! let mut output = [0.0; 3];
//! gemm(Isa::best(), &Threads::serial(), &linear, MatrixMut::new(&mut output, 1, 3));
//! assert_eq!(output, [1.5, 0.0, 3.5]);
//! ```
//!
//! A product of many rows copies one cache-sized block of `b` at a time to panels, while the next
//! is prefetched, and multiplies rows of `a` by it in register tiles. If `a` is much the smaller,
//! the two exchange roles. A product of few rows is bound by memory, so it streams `b` straight
//! through the registers. None needs scratch from the caller.

mod batch;
pub(crate) mod blocked;
mod dots;
mod epilogue;
mod few_rows;
mod matrix;
mod method;
mod output;
pub(crate) mod pack;
#[cfg(target_arch = "x86_64")]
mod pairs;
pub(crate) mod prefetch;
#[cfg(target_arch = "x86_64")]
mod rounded;
mod scaled_rows;
mod short_dots;
pub(crate) mod split;
mod swapped;
#[cfg(test)]
mod tests;
pub(crate) mod tile;
pub(crate) mod workspace;

pub use batch::{BatchAxis, batched};
pub use epilogue::{Bias, Epilogue};
pub(crate) use few_rows::add_streamed;
pub use matrix::{Matrix, Values};
pub(crate) use matrix::{span, with_values};
use method::Method;
pub use output::MatrixMut;
use unladen_threads::Threads;

use crate::simd::Isa;

/// The product `a · b`, and what is done to it before it is stored.
#[derive(Clone, Copy, Debug)]
pub struct Product<'a> {
    /// The left operand, `M` by `K`.
    pub a: Matrix<&'a [f32]>,
    /// The right operand, `K` by `N`. Weights stored `N` by `K` are [`Matrix::transposed`].
    pub b: Matrix<Values<'a>>,
    /// Bias, residual and clamp.
    pub epilogue: Epilogue<'a>,
}

impl<'a> Product<'a> {
    /// The same values as one row, if this is a matrix times a column that can be read as one.
    fn as_row(&self) -> Option<Self> {
        let Values::F32(column) = self.b.data else { return None };
        (self.b.columns == 1 && self.b.row_stride == 1).then(|| Self {
            a: self.b.with_data(column).transposed(),
            b: self.a.with_data(Values::F32(self.a.data)).transposed(),
            epilogue: Epilogue { bias: self.epilogue.bias.transposed(), ..self.epilogue },
        })
    }

    fn check_sizes(&self, c: &MatrixMut<'_, f32>) {
        let Self { a, b, .. } = self;
        assert_eq!(
            (a.rows, a.columns, b.columns),
            (c.rows(), b.rows, c.columns()),
            "sizes disagree"
        );
    }

    fn work(&self) -> usize {
        split::work([self.a.rows, self.b.columns], self.a.columns)
    }
}

/// Writes `product` to `c`. Small products, and all on [`Threads::serial`], run on the caller.
///
/// # Panics
/// If the sizes disagree, or a slice is too short for its sizes and strides.
pub fn gemm(isa: Isa, threads: &Threads, product: &Product<'_>, mut c: MatrixMut<'_, f32>) {
    let Product { a, b, epilogue } = product;
    product.check_sizes(&c);
    if c.rows() == 0 || c.columns() == 0 {
        return;
    }
    if c.rows() > 1
        && let Some(product) = product.as_row()
        && let Some(row) = c.column_as_row()
    {
        return gemm(isa, threads, &product, row);
    }
    match Method::choose(isa, product) {
        Method::Blocked => blocked::multiply(isa, threads, a, b, a.columns, epilogue, c),
        Method::Swapped => swapped::multiply(isa, threads, product, &swapped::Exact, c),
        Method::Dots => few_rows::by_dots(isa, threads, product, c),
        Method::ShortDots => short_dots::multiply(isa, product, c),
        Method::ScaledRows => few_rows::by_scaled_rows(isa, threads, product, c),
    }
}

/// Like [`gemm`], but rounds `a` to `bf16` first where that is faster: for many rows, if `b` is a
/// linear layer's `bf16` weights and the CPU multiplies that type.
pub fn gemm_rounding(isa: Isa, threads: &Threads, product: &Product<'_>, c: MatrixMut<'_, f32>) {
    #[cfg(target_arch = "x86_64")]
    if let Some(rounded) = rounded::Rounded::new(isa, product) {
        product.check_sizes(&c);
        return swapped::multiply(isa, threads, product, &rounded, c);
    }
    gemm(isa, threads, product, c);
}
