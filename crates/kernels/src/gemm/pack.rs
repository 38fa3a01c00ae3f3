//! Copies blocks of a matrix into panels, widening and transposing as needed.
#![allow(unsafe_code)]

use std::ops::Range;

use super::blocked::Right;
use super::matrix::{Element, span, tail, with_values};
use super::prefetch::Prefetch;
use super::split::ranges;
use super::{Matrix, Values, tile};
use crate::simd::{Isa, Simd, dispatch};

/// Files mostly hold weights in the order of their use, so a product's last block prefetches up to
/// this many of the values that follow, as the next layer's first.
const NEXT_LAYER_LEN: usize = 32 * 1024;

impl Right for Matrix<Values<'_>> {
    fn pack(&self, isa: Isa, depth: Range<usize>, columns: Range<usize>, panels: &mut [f32]) {
        for (panel, width) in tile::panels(isa, columns.len()) {
            let to = &mut panels[panel.start * depth.len()..][..width * depth.len()];
            with_values!(self.data, |values| {
                let values = &values[self.offset(depth.start, columns.start + panel.start)..];
                let block =
                    Matrix { rows: depth.len(), columns: panel.len(), ..self.with_data(values) };
                pack(isa, &block, to, width);
            });
        }
    }

    fn prefetch(&self, depth: Range<usize>, columns: Range<usize>) -> Prefetch {
        with_values!(self.data, |values| {
            if columns.start >= self.columns
                && (self.row_stride, self.column_stride) == (1, self.rows)
            {
                let len = NEXT_LAYER_LEN.min(4 * self.rows * columns.len());
                return Prefetch::after(&values[..self.rows * self.columns], len);
            }
            let columns = columns.start..columns.end.min(self.columns);
            let values = tail(values, self.offset(depth.start, columns.start));
            match (self.row_stride, self.column_stride) {
                (1, stride) => Prefetch::new(values, columns.len(), depth.len(), stride),
                (stride, 1) => Prefetch::new(values, depth.len(), columns.len(), stride),
                _ => Prefetch::default(),
            }
        })
    }
}

/// Fills one panel, whose rows are `width` long.
fn pack<T: Element>(isa: Isa, block: &Matrix<&[T]>, panel: &mut [f32], width: usize) {
    let columns = block.columns;
    if block.row_stride == 1 {
        transpose(isa, block.data, block.column_stride, [columns, block.rows], panel, width);
    } else if block.column_stride == 1 {
        dispatch!(isa, |simd| for (row, to) in panel.chunks_exact_mut(width).enumerate() {
            widen_row(simd, &block.data[row * block.row_stride..][..columns], to);
        });
    } else {
        for (row, to) in panel.chunks_exact_mut(width).enumerate() {
            for (column, to) in to[..columns].iter_mut().enumerate() {
                *to = block.data[block.offset(row, column)].into();
            }
        }
    }
}

/// Fills `to` from the start of `from`.
pub(crate) fn widen(isa: Isa, from: Values<'_>, to: &mut [f32]) {
    with_values!(from, |from| dispatch!(isa, |simd| widen_row(simd, &from[..to.len()], to)));
}

/// Copies `from`, and fills the rest of its last vector with zeros as far as `to` goes.
#[inline(always)]
fn widen_row<S: Simd, T: Element>(simd: S, from: &[T], to: &mut [f32]) {
    let whole = from.len() / S::LANES * S::LANES;
    for (from, to) in from.chunks_exact(S::LANES).zip(to.chunks_exact_mut(S::LANES)) {
        simd.store(T::load(simd, from), to);
    }
    if whole < from.len() {
        simd.store_partial(T::load(simd, &from[whole..]), &mut to[whole..]);
    }
}

/// Turns `count` rows of `len` values, `stride` apart, into `len` rows that are `width` apart.
/// `len` is not zero. Rows are written in whole vectors, whose spare lanes repeat the last value.
pub(crate) fn transpose<T: Element>(
    isa: Isa,
    from: &[T],
    stride: usize,
    [count, len]: [usize; 2],
    to: &mut [f32],
    width: usize,
) {
    for rows in ranges(count, isa.lanes()) {
        let (from, to) = (&from[rows.start * stride..], &mut to[rows.start..]);
        dispatch!(isa, |simd| transpose_squares(simd, from, stride, [rows.len(), len], to, width));
    }
}

/// Transposes at most one vector's worth of rows.
#[inline(always)]
fn transpose_squares<S: Simd, T: Element>(
    simd: S,
    from: &[T],
    stride: usize,
    [count, len]: [usize; 2],
    to: &mut [f32],
    width: usize,
) {
    assert!(from.len() >= span(count, stride, len) && to.len() >= span(len, width, S::LANES));
    let (whole, last) = (len / S::LANES * S::LANES, (count - 1) * stride);
    macro_rules! square {
        ($at:expr, $len:expr) => {{
            let (mut square, mut start) = (simd.square(), 0);
            for vector in square.as_mut() {
                let lanes = start + $at..start + $at + $len;
                // SAFETY: these lanes lie in one of the runs, whose end was checked above.
                *vector = T::load(simd, unsafe { from.get_unchecked(lanes) });
                start = last.min(start + stride);
            }
            for (index, &vector) in simd.transpose(square).as_ref().iter().enumerate() {
                if index < $len {
                    let at = ($at + index) * width;
                    // SAFETY: this is one of the `len` vectors, whose end was checked above.
                    simd.store(vector, unsafe { to.get_unchecked_mut(at..at + S::LANES) });
                }
            }
        }};
    }
    for at in (0..whole).step_by(S::LANES) {
        square!(at, S::LANES);
    }
    if whole < len {
        square!(whole, len - whole);
    }
}
