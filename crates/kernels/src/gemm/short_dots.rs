//! One row times short columns, as in the second product of an adapter. Other methods take longer
//! to set up than this takes in all.

use super::matrix::{Element, with_values};
use super::{Matrix, MatrixMut, Product};
use crate::simd::{Floats, Isa, Simd, dispatch};

/// The most values in a column, and in the whole right operand. More are worth several threads.
const MAX_DEPTH: usize = 16;
const MAX_VALUES: usize = 64 << 10;
/// The sums that wait for their epilogue.
const BLOCK: usize = 256;
/// How many columns ahead to prefetch.
const LOOKAHEAD: usize = 64;

pub(super) fn suits(Product { a, b, .. }: &Product<'_>) -> bool {
    a.rows == 1 && (1..=MAX_DEPTH).contains(&a.columns) && a.columns * b.columns <= MAX_VALUES
}

/// The row of `a` and the columns of `b` must be runs.
pub(super) fn multiply(isa: Isa, product: &Product<'_>, mut c: MatrixMut<'_, f32>) {
    let Product { a, b, epilogue } = product;
    let row = &a.data[..a.columns];
    let mut sums = [0.0; BLOCK];
    with_values!(b.data, |values| {
        let b = b.with_data(values);
        dispatch!(isa, |simd| for first in (0..b.columns).step_by(BLOCK) {
            let len = BLOCK.min(b.columns - first);
            let fours = sums[..len.next_multiple_of(4)].as_chunks_mut().0;
            for (sums, column) in fours.iter_mut().zip((first..).step_by(4)) {
                *sums = four_dots(simd, row, &b, column);
            }
            let epilogue = epilogue.at([0, first], c.stride());
            epilogue.finish(simd, &sums, BLOCK, &mut c.block(0..1, first..first + len));
        });
    });
}

/// The products of `row` with the columns from `first` on. Those past the last repeat it.
#[inline(always)]
fn four_dots<S: Simd, T: Element>(
    simd: S,
    row: &[f32],
    b: &Matrix<&[T]>,
    first: usize,
) -> [f32; 4] {
    let mut lanes = [simd.zero(); 4];
    for (lanes, column) in lanes.iter_mut().zip(first..) {
        let run = &b.data[column.min(b.columns - 1) * b.column_stride..][..row.len()];
        simd.prefetch(run.as_ptr().wrapping_add(LOOKAHEAD * b.column_stride));
        for start in (0..MAX_DEPTH).step_by(S::LANES).take_while(|&start| start < row.len()) {
            *lanes = simd.load_partial(&row[start..]).mul_add(T::load(simd, &run[start..]), *lanes);
        }
    }
    simd.sums(lanes)
}
