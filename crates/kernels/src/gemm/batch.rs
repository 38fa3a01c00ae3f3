//! Many products of one size.

use unladen_threads::Threads;

use super::matrix::tail;
use super::{Bias, Matrix, MatrixMut, Product, gemm, split};
use crate::simd::Isa;

/// One dimension of a batch, with each operand's stride in elements. Zero broadcasts an input.
#[derive(Clone, Copy, Debug, Default)]
pub struct BatchAxis {
    /// The number of positions.
    pub len: usize,
    /// The stride of the left operand.
    pub a: usize,
    /// The stride of the right operand.
    pub b: usize,
    /// The stride of the output, and of the residual.
    pub c: usize,
}

impl BatchAxis {
    /// Where the operands of product number `index` start, counting the last axis fastest.
    pub(super) fn offsets(axes: &[Self], mut index: usize) -> Self {
        let mut sum = Self::default();
        for axis in axes.iter().rev() {
            let at = index % axis.len;
            index /= axis.len;
            (sum.a, sum.b, sum.c) = (sum.a + at * axis.a, sum.b + at * axis.b, sum.c + at * axis.c);
        }
        sum
    }
}

/// Repeats `first` at every position of `axes`. All products share the bias.
///
/// The matrices describe the first product, and their slices reach to the end of the last.
///
/// # Panics
/// As [`gemm`] does, and if outputs overlap.
pub fn batched(
    isa: Isa,
    threads: &Threads,
    first: &Product<'_>,
    mut axes: &[BatchAxis],
    mut c: MatrixMut<'_, f32>,
) {
    if c.rows() == 0 || c.columns() == 0 || axes.iter().any(|axis| axis.len == 0) {
        return;
    }
    // Products that share `b` and whose rows follow on are one taller product.
    let mut first = *first;
    while let [outer @ .., axis] = axes {
        if axis.len > 1 {
            let Some(a) = stacked(&first, axis).filter(|_| c.extend_rows(*axis)) else { break };
            first.a = a;
        }
        axes = outer;
    }

    let count: usize = axes.iter().map(|axis| axis.len).product();
    let alone = split::task_count(threads, first.work());
    let whole_products = alone < threads.count()
        || count.is_multiple_of(threads.count())
        || count >= 4 * threads.count();
    let serial = Threads::serial();
    let (across, within) = if whole_products { (threads, &serial) } else { (&serial, threads) };
    let chunk = count.div_ceil(split::task_count(across, first.work().saturating_mul(count)));
    c.for_each_repeat(across, axes, chunk, |offsets, c| {
        let mut product = first;
        product.a.data = tail(first.a.data, offsets.a);
        product.b.data = first.b.data.skip(offsets.b);
        product.epilogue.residual = first.epilogue.residual.map(|all| &all[offsets.c..]);
        gemm(isa, within, &product, c);
    });
}

/// The left operands along `axis` as one matrix, if they form one and share all else.
fn stacked<'a>(product: &Product<'a>, axis: &BatchAxis) -> Option<Matrix<&'a [f32]>> {
    let a = product.a;
    let stride = if a.rows == 1 { axis.a } else { a.row_stride };
    let shared = axis.b == 0 && !matches!(product.epilogue.bias, Bias::PerRow(_));
    (shared && axis.a == a.rows * stride)
        .then(|| Matrix::strided(a.data, a.rows * axis.len, a.columns, stride, a.column_stride))
}
