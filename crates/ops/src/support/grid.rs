//! Moves elements through tables of offsets, which is what every indexing operator comes down to.

use bytemuck::cast_slice_mut;
use unladen_backend_api::Result;
use unladen_threads::Chunks;

use super::{Call, View, ViewMut, dims, with_domain};

/// Positions in a row-major tensor: for each row and each column, the `run` elements that start
/// at the sum of their two offsets. All of them lie inside the tensor.
#[derive(Clone, Copy)]
pub(crate) struct Grid<'a> {
    pub(crate) rows: &'a [usize],
    pub(crate) columns: &'a [usize],
    pub(crate) run: usize,
}

/// Evaluates `body` with `len` as a constant if it is a small power of two, so that copying that
/// many bytes compiles to one move.
macro_rules! with_short_len {
    ($len:ident, $body:expr) => {
        with_short_len!($len, $body, 1 2 4 8)
    };
    ($len:ident, $body:expr, $($short:literal)+) => {
        match $len {
            $($short => {
                let $len: usize = $short;
                $body
            })+
            _ => $body,
        }
    };
}

impl<'a> Grid<'a> {
    /// Single elements at `offsets`.
    pub(crate) fn points(offsets: &'a [usize]) -> Self {
        Self { rows: &[0], columns: offsets, run: 1 }
    }

    /// Fills `out`, in logical order, with the elements of `source` at these positions.
    pub(crate) fn gather(
        &self,
        call: &Call<'a>,
        source: &View<'a>,
        out: ViewMut<'_>,
    ) -> Result<()> {
        let dtype = source.dtype;
        let (source, size) = (call.dense_bytes(source, dtype)?, dtype.size());
        call.produce_bytes(out, dtype, &mut |mut out| {
            let (len, width) = (self.run * size, self.columns.len());
            let per_task = call.rows_per_task(self.rows.len() * width, 2 + len / 4);
            let parts = Chunks::new(out.elements_mut(), per_task * len);
            call.threads.for_each(parts, |task, mut part| {
                let (mut row, mut column) = (task * per_task / width, task * per_task % width);
                while !part.is_empty() {
                    let (source, columns) =
                        (&source[self.rows[row] * size..], &self.columns[column..]);
                    let runs;
                    (runs, part) = part.split_at_mut(part.len().min(columns.len() * len));
                    with_short_len!(len, {
                        for (run, &offset) in runs.chunks_exact_mut(len).zip(columns) {
                            run.copy_from_slice(&source[offset * size..][..len]);
                        }
                    });
                    (row, column) = (row + 1, 0);
                }
            });
            Ok(())
        })
    }

    /// Writes `values`, in logical order, to these positions of `out`. The last write wins.
    pub(crate) fn scatter(
        &self,
        call: &Call<'a>,
        values: &View<'a>,
        out: ViewMut<'_>,
    ) -> Result<()> {
        let (dtype, size) = (out.dtype, out.dtype.size());
        let (values, len) = (call.dense_bytes(values, dtype)?, self.run * size);
        call.update_bytes(out, dtype, &mut |target| {
            with_short_len!(len, {
                for (offset, run) in self.offsets().zip(values.chunks_exact(len)) {
                    target[offset * size..][..len].copy_from_slice(run);
                }
            });
            Ok(())
        })
    }

    /// Adds `values`, in logical order, to these positions of `out`.
    pub(crate) fn add(&self, call: &Call<'a>, values: &View<'a>, out: ViewMut<'_>) -> Result<()> {
        with_domain!(any out.dtype, |T| {
            let values = call.dense::<T>(values)?;
            call.update_bytes(out, <T as super::Element>::TYPE, &mut |target| {
                let target: &mut [T] = cast_slice_mut(target);
                for (offset, run) in self.offsets().zip(values.chunks_exact(self.run)) {
                    target[offset..].iter_mut().zip(run).for_each(|(sum, value)| *sum += *value);
                }
                Ok(())
            })
        })
    }

    fn offsets(&self) -> impl Iterator<Item = usize> {
        self.rows.iter().flat_map(|row| self.columns.iter().map(move |column| row + column))
    }
}

impl<'a> Call<'a> {
    /// For each position in `sizes`, in row-major order, the sum of `offset(dim, index)` over its
    /// dimensions.
    pub(crate) fn offsets(
        &self,
        sizes: &[usize],
        offset: &dyn Fn(usize, usize) -> usize,
    ) -> Result<&'a mut [usize]> {
        let table = self.take(dims::product(sizes))?;
        let Some(first) = table.first_mut() else { return Ok(table) };
        *first = 0;
        let mut len = 1;
        for (dim, &size) in sizes.iter().enumerate().rev() {
            let (inner, rest) = table[..len * size].split_at_mut(len);
            for (index, copy) in (1..).zip(rest.chunks_exact_mut(len)) {
                let shift = offset(dim, index);
                copy.iter_mut().zip(&*inner).for_each(|(to, from)| *to = from + shift);
            }
            let shift = offset(dim, 0);
            inner.iter_mut().for_each(|entry| *entry += shift);
            len *= size;
        }
        Ok(table)
    }

    /// Fills `out` from `source`, which has its rank. Position `index` of dimension `dim` comes
    /// from `origin(dim, index)`, and dimensions after `last` stay as they are.
    pub(crate) fn remap(
        &self,
        source: &View<'a>,
        out: ViewMut<'_>,
        last: usize,
        origin: &dyn Fn(usize, usize) -> usize,
    ) -> Result<()> {
        if out.is_empty() {
            return Ok(());
        }
        let source = self.cast(source, source.dtype)?;
        let offset = |dim, index| origin(dim, index) * source.strides()[dim];
        let grid = Grid {
            rows: self.offsets(&out.shape()[..last], &offset)?,
            columns: self.tabulate(out.shape()[last], |index| offset(last, index))?,
            run: dims::product(&out.shape()[last + 1..]),
        };
        grid.gather(self, &source, out)
    }
}
