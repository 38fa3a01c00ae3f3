//! Two batches of products with a softmax between them, a block of rows at a time.
//!
//! The scores of a block never leave the cache of the thread that computes them. The arithmetic is
//! that of the separate nodes, whatever they are, so no kind of mask or scaling is special here.

use unladen_kernels::elementwise::{Chain, Clamp};
use unladen_kernels::gemm::{Epilogue, Matrix, MatrixMut, Product, gemm};
use unladen_kernels::simd::{Isa, MAX_LANES};
use unladen_kernels::split::rows_per_task;
use unladen_threads::Threads;

use super::positions::Positions;
use super::product::right_operand;
use crate::graph::Dims;
use crate::kernel::Input;

/// Scores in a block, so that it stays in the second-level cache.
const BLOCK_SCORES: usize = 32 * 1024;
/// Fewer rows would not repay packing the keys and values for each block.
const LEAST_ROWS: usize = 48;

/// `weigh(queries · keys) · values`.
pub(crate) struct Attention<'a> {
    pub(crate) queries: Input<'a>,
    /// Each with whether its matrices are transposed.
    pub(crate) keys: (Input<'a>, bool),
    pub(crate) values: (Input<'a>, bool),
    /// The shape of the first product, what is added to it, and its bounds.
    pub(crate) scores: &'a Dims,
    pub(crate) residual: Option<&'a [f32]>,
    pub(crate) clamp: Clamp,
    pub(crate) weigh: Chain<'a>,
    /// The shape of the second product.
    pub(crate) result: Dims,
    /// Whether the result is stored with its rows outside the dimension before them.
    pub(crate) interleaved: bool,
}

/// The rows in a block of `scores`.
fn block_rows(scores: &Dims, threads: &Threads) -> usize {
    let (rows, keys) = (scores[scores.len() - 2], scores.width());
    let most = (BLOCK_SCORES / keys).max(LEAST_ROWS).min(scores.rows().div_ceil(threads.count()));
    rows.div_ceil(rows.div_ceil(most))
}

impl Attention<'_> {
    /// The bytes of scratch for `scores`, which must not be empty.
    pub(crate) fn scratch(scores: &Dims, threads: &Threads) -> usize {
        let share = (block_rows(scores, threads) * scores.width()).next_multiple_of(MAX_LANES);
        share.saturating_mul(threads.count() * size_of::<f32>())
    }

    pub(crate) fn run(&self, isa: Isa, threads: &Threads, output: &mut [f32], scratch: &mut [f32]) {
        let (rank, width) = (self.result.len(), self.result.width());
        let (rows, heads) = (self.result[rank - 2], self.heads());
        let size = [block_rows(self.scores, threads), width];
        let scratch = &mut scratch[..Self::scratch(self.scores, threads) / size_of::<f32>()];

        let row_cost = self.scores.width().saturating_mul(8 + width / 4);
        let is_small = rows_per_task(threads, self.scores.rows(), row_cost) == self.scores.rows();
        let threads = if is_small { &Threads::serial() } else { threads };
        let mut output = MatrixMut::new(output, self.result.rows() / heads, heads * width);
        output.for_each_block_with(threads, size, scratch, |[top, column], mut block, scratch| {
            // A block may reach from one matrix into the next.
            let mut done = 0;
            while done < block.rows() {
                let (outer, row) = ((top + done) / rows, (top + done) % rows);
                let end = block.rows().min(done + rows - row);
                let matrix = outer * heads + column / width;
                self.attend(isa, [matrix, row], block.block(done..end, 0..width), scratch);
                done = end;
            }
        });
    }

    /// How many matrices of the result lie side by side.
    fn heads(&self) -> usize {
        if self.interleaved { self.result[self.result.len() - 3] } else { 1 }
    }

    fn attend(
        &self,
        isa: Isa,
        [matrix, row]: [usize; 2],
        output: MatrixMut<'_, f32>,
        scratch: &mut [f32],
    ) {
        let (queries, (keys, keys_transposed), (values, values_transposed)) =
            (&self.queries, &self.keys, &self.values);
        let [query, key] = Positions::new([queries, keys], self.scores, 2, matrix).starts();
        let [value] = Positions::new([values], &self.result, 2, matrix).starts();
        let (count, width, serial) = (output.rows(), self.scores.width(), Threads::serial());
        let start = (matrix * self.result[self.result.len() - 2] + row) * width;
        let scores = &mut scratch[..count * width];

        let (down, across) = (queries.strides[queries.dims.len() - 2], queries.strides.width());
        let elements = &queries.elements()[query + row * down..];
        let first = Product {
            a: Matrix::strided(elements, count, queries.dims.width(), down, across),
            b: right_operand(&keys.skip(key), *keys_transposed),
            epilogue: Epilogue {
                residual: self.residual.map(|all| &all[start..]),
                min: self.clamp.min,
                max: self.clamp.max,
                ..Epilogue::default()
            },
        };
        gemm(isa, &serial, &first, MatrixMut::new(scores, count, width));
        self.weigh.apply(isa, start, scores);
        let second = Product {
            a: Matrix::new(&*scores, count, width),
            b: right_operand(&values.skip(value), *values_transposed),
            epilogue: Epilogue::default(),
        };
        gemm(isa, &serial, &second, output);
    }
}
