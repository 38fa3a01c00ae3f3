//! Copies blocks of a matrix into panels, widening and transposing as needed.
#![allow(unsafe_code)]

use std::ops::Range;

use super::blocked::Right;
use super::matrix::{Element, tail, with_values};
use super::prefetch::Prefetch;
use super::{Matrix, Values, tile};
use crate::simd::{Isa, Simd, dispatch};

impl Right for Matrix<Values<'_>> {
    fn pack(&self, isa: Isa, depth: Range<usize>, columns: Range<usize>, panels: &mut [f32]) {
        for (panel, width) in tile::panels(isa, columns.len()) {
            let to = &mut panels[panel.start * depth.len()..][..width * depth.len()];
            with_values!(self.data, |values| {
                let values = &values[self.offset(depth.start, columns.start + panel.start)..];
                let block =
                    Matrix { rows: depth.len(), columns: panel.len(), ..self.with_data(values) };
                dispatch!(isa, |simd| pack(simd, &block, to, width));
            });
        }
    }

    fn prefetch(&self, depth: Range<usize>, columns: Range<usize>) -> Prefetch {
        let columns = columns.start..columns.end.min(self.columns);
        with_values!(self.data, |values| {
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
#[inline(always)]
fn pack<S: Simd, T: Element>(simd: S, block: &Matrix<&[T]>, panel: &mut [f32], width: usize) {
    let columns = block.columns;
    if block.row_stride == 1 {
        for lane in (0..columns).step_by(S::LANES) {
            let values = &block.data[lane * block.column_stride..];
            let size = [S::LANES.min(columns - lane), block.rows];
            transpose(simd, values, block.column_stride, size, &mut panel[lane..], width);
        }
        return;
    }
    for (row, to) in panel.chunks_exact_mut(width).enumerate() {
        let from = &block.data[row * block.row_stride..];
        if block.column_stride == 1 {
            for (from, to) in from[..columns].chunks(S::LANES).zip(to.chunks_exact_mut(S::LANES)) {
                simd.store(T::load(simd, from), to);
            }
        } else {
            for (column, to) in to[..columns].iter_mut().enumerate() {
                *to = from[column * block.column_stride].into();
            }
        }
    }
}

/// Turns `count` runs of `len` values, `stride` apart, into `len` vectors that are `width` apart.
/// Neither number is zero. Lanes from `count` on repeat the last run.
#[inline(always)]
pub(crate) fn transpose<S: Simd, T: Element>(
    simd: S,
    from: &[T],
    stride: usize,
    [count, len]: [usize; 2],
    to: &mut [f32],
    width: usize,
) {
    assert!(from.len() >= (count - 1) * stride + len && to.len() >= (len - 1) * width + S::LANES);
    let (whole, last) = (len / S::LANES * S::LANES, (count - 1) * stride);
    macro_rules! square {
        ($at:expr, $len:expr) => {{
            let (mut square, mut start) = (simd.square(), 0);
            for vector in square.as_mut() {
                // SAFETY: these lanes lie in one of the runs, whose end was checked above.
                *vector =
                    T::load(simd, unsafe { from.get_unchecked(start + $at..start + $at + $len) });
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
