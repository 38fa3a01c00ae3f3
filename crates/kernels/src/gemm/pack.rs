//! Copies blocks of a matrix into panels, widening and transposing as needed.

use std::ops::Range;

use super::blocked::Right;
use super::matrix::{Element, tail, with_values};
use super::prefetch::Prefetch;
use super::{Matrix, Values, tile};
use crate::simd::{Isa, Simd, dispatch};

impl Right for Matrix<Values<'_>> {
    fn pack(&self, isa: Isa, depth: Range<usize>, columns: Range<usize>, panels: &mut [f32]) {
        with_values!(self.data, |values| {
            let values = &values[self.offset(depth.start, columns.start)..];
            let block =
                Matrix { rows: depth.len(), columns: columns.len(), ..self.with_data(values) };
            dispatch!(isa, |simd| pack(simd, &block, panels));
        });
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

#[inline(always)]
fn pack<S: Simd, T: Element>(simd: S, block: &Matrix<&[T]>, panels: &mut [f32]) {
    let width = tile::width::<S>();
    let panels = panels.chunks_exact_mut(block.rows * width);
    for (first, panel) in (0..block.columns).step_by(width).zip(panels) {
        let values = &block.data[first * block.column_stride..];
        let columns = width.min(block.columns - first);
        if block.row_stride == 1 {
            for lane in (0..columns).step_by(S::LANES) {
                let values = &values[lane * block.column_stride..];
                let count = S::LANES.min(columns - lane);
                let size = [count, block.rows];
                transpose(simd, values, block.column_stride, size, &mut panel[lane..], width);
            }
            continue;
        }
        for (row, to) in panel.chunks_exact_mut(width).enumerate() {
            let from = &values[row * block.row_stride..];
            if block.column_stride != 1 {
                for (column, to) in to[..columns].iter_mut().enumerate() {
                    *to = from[column * block.column_stride].into();
                }
            } else if columns == width {
                for lane in (0..width).step_by(S::LANES) {
                    simd.store(T::load(simd, &from[..width][lane..][..S::LANES]), &mut to[lane..]);
                }
            } else {
                for lane in (0..columns).step_by(S::LANES) {
                    simd.store(T::load(simd, &from[lane..columns]), &mut to[lane..]);
                }
            }
        }
    }
}

/// Turns `count` runs of `len` values, `stride` apart, into `len` vectors that are `width` apart.
/// Lanes from `count` on repeat the last run.
#[inline(always)]
pub(crate) fn transpose<S: Simd, T: Element>(
    simd: S,
    from: &[T],
    stride: usize,
    [count, len]: [usize; 2],
    to: &mut [f32],
    width: usize,
) {
    let mut runs = [&from[..len]; crate::simd::MAX_LANES];
    for (index, run) in runs[..S::LANES].iter_mut().enumerate() {
        *run = &from[index.min(count - 1) * stride..][..len];
    }
    let mut square = simd.square();
    let mut at = 0;
    while at + S::LANES <= len {
        for (vector, run) in square.as_mut().iter_mut().zip(&runs) {
            *vector = T::load(simd, &run[..len][at..at + S::LANES]);
        }
        let to = &mut to[at * width..][..(S::LANES - 1) * width + S::LANES];
        for (index, &vector) in simd.transpose(square).as_ref().iter().enumerate() {
            simd.store(vector, &mut to[index * width..]);
        }
        at += S::LANES;
    }
    if at < len {
        for (vector, run) in square.as_mut().iter_mut().zip(&runs) {
            *vector = T::load(simd, &run[at..]);
        }
        for (index, &vector) in (at..len).zip(simd.transpose(square).as_ref()) {
            simd.store(vector, &mut to[index * width..]);
        }
    }
}
