//! A writable matrix that tasks share by rectangles.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;

use unladen_threads::Threads;

use super::BatchAxis;
use super::matrix::span;

/// A writable row-major matrix whose rows may have gaps between them.
#[derive(Debug)]
pub struct MatrixMut<'a, T> {
    start: *mut T,
    rows: usize,
    columns: usize,
    stride: usize,
    /// Elements from `start` that this may hand out, gaps included. Zero in a part of a matrix,
    /// whose gaps belong to others.
    owned: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: this is an exclusive borrow of its elements, as `&mut [T]` is.
unsafe impl<T: Send> Send for MatrixMut<'_, T> {}
// SAFETY: no safe method reaches an element through a shared reference.
unsafe impl<T: Send> Sync for MatrixMut<'_, T> {}

impl<'a, T: Send> MatrixMut<'a, T> {
    /// A dense matrix at the start of `data`.
    pub fn new(data: &'a mut [T], rows: usize, columns: usize) -> Self {
        Self::strided(data, rows, columns, columns)
    }

    /// A matrix whose rows start `stride` elements apart.
    ///
    /// # Panics
    /// If rows overlap or `data` is too short.
    pub fn strided(data: &'a mut [T], rows: usize, columns: usize, stride: usize) -> Self {
        let stride = if rows > 1 && columns > 0 { stride } else { columns };
        let matrix = Self {
            start: data.as_mut_ptr(),
            rows,
            columns,
            stride,
            owned: data.len(),
            borrow: PhantomData,
        };
        assert!(
            stride >= columns && span(rows, stride, columns) <= data.len(),
            "{rows} rows of {columns} do not fit {}",
            data.len()
        );
        matrix
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The number of columns.
    pub fn columns(&self) -> usize {
        self.columns
    }

    /// The distance between the starts of rows, in elements.
    pub fn stride(&self) -> usize {
        self.stride
    }

    /// One row.
    #[inline(always)]
    pub fn row(&mut self, index: usize) -> &mut [T] {
        assert!(index < self.rows);
        // SAFETY: every row lies inside the borrowed slice, and is this value's alone.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(index * self.stride), self.columns) }
    }

    /// A rectangle of this matrix.
    #[inline(always)]
    pub fn block(&mut self, rows: Range<usize>, columns: Range<usize>) -> MatrixMut<'_, T> {
        // SAFETY: the result borrows `self` exclusively.
        unsafe { self.block_unguarded(rows, columns) }
    }

    /// Cuts the matrix into rectangles of at most `[rows, columns]`, and runs `task` on each with
    /// the position of its first element. Neighbouring tasks share rows.
    pub fn for_each_block(
        &mut self,
        threads: &Threads,
        size: [usize; 2],
        task: impl Fn([usize; 2], MatrixMut<'_, T>) + Sync,
    ) {
        self.for_each_block_with(threads, size, &mut [(); 0], |at, block, _| task(at, block));
    }

    /// Like [`for_each_block`](Self::for_each_block), and lends each task its thread's share of
    /// `scratch`.
    pub fn for_each_block_with<S: Send>(
        &mut self,
        threads: &Threads,
        size: [usize; 2],
        scratch: &mut [S],
        task: impl Fn([usize; 2], MatrixMut<'_, T>, &mut [S]) + Sync,
    ) {
        self.for_each_block_init(threads, size, scratch, |share| share, |at, c, s| task(at, c, s));
    }

    /// Like [`for_each_block`](Self::for_each_block), with state as [`Threads::for_each_init`] has.
    pub fn for_each_block_init<'s, S: Send, W>(
        &mut self,
        threads: &Threads,
        [rows, columns]: [usize; 2],
        scratch: &'s mut [S],
        init: impl Fn(&'s mut [S]) -> W + Sync,
        task: impl Fn([usize; 2], MatrixMut<'_, T>, &mut W) + Sync,
    ) {
        let (rows, columns) = (rows.max(1), columns.max(1));
        let across = self.columns.div_ceil(columns);
        let whole = &*self;
        threads.for_each_init(
            self.rows.div_ceil(rows) * across,
            scratch,
            init,
            |index, _, state| {
                let [row, column] = [index / across * rows, index % across * columns];
                let rows = row..row + rows.min(whole.rows - row);
                let columns = column..column + columns.min(whole.columns - column);
                // SAFETY: each index comes once, and names a rectangle of its own.
                task([row, column], unsafe { whole.block_unguarded(rows, columns) }, state);
            },
        );
    }

    /// Like [`for_each_block_with`](Self::for_each_block_with), but no rectangle crosses from one
    /// band of `band` rows into the next, and neighbouring tasks share columns.
    pub(crate) fn for_each_block_of_bands<S: Send>(
        &mut self,
        threads: &Threads,
        band: usize,
        [rows, columns]: [usize; 2],
        scratch: &mut [S],
        task: impl Fn([usize; 2], MatrixMut<'_, T>, &mut [S]) + Sync,
    ) {
        let down = band.div_ceil(rows);
        let across = self.columns.div_ceil(columns);
        let whole = &*self;
        threads.for_each_with(self.rows / band * across * down, scratch, |index, _, share| {
            let top = index / down / across * band;
            let row = top + index % down * rows;
            let column = index / down % across * columns;
            let rows = row..(row + rows).min(top + band);
            let columns = column..(column + columns).min(whole.columns);
            // SAFETY: each index comes once, and names a rectangle of its own.
            task([row, column], unsafe { whole.block_unguarded(rows, columns) }, share);
        });
    }

    /// Cuts the columns into `N` equal bands, and those into pieces of `width`. A task gets the
    /// same piece of every band that reaches so far, each with its first column.
    pub(crate) fn for_each_stripe<const N: usize>(
        &mut self,
        threads: &Threads,
        width: usize,
        task: impl Fn([Option<(usize, MatrixMut<'_, T>)>; N]) + Sync,
    ) {
        let (whole, band) = (&*self, self.columns.div_ceil(N));
        threads.for_each(band.div_ceil(width), |index, _| {
            task(std::array::from_fn(|at| {
                let start = at * band + index * width;
                let end = (start + width).min((at + 1) * band).min(whole.columns);
                // SAFETY: each index comes once, and names its own columns of each band.
                (start < end)
                    .then(|| (start, unsafe { whole.block_unguarded(0..whole.rows, start..end) }))
            }));
        });
    }

    /// Runs `task` on the copy of this matrix at each position of `axes`, `chunk` copies to a task.
    pub(super) fn for_each_repeat(
        &mut self,
        threads: &Threads,
        axes: &[BatchAxis],
        chunk: usize,
        task: impl Fn(BatchAxis, MatrixMut<'_, T>) + Sync,
    ) {
        assert!(self.repeats_fit(axes), "the outputs of a batch overlap or do not fit");
        let count: usize = axes.iter().map(|axis| axis.len).product();
        let first = &*self;
        threads.for_each(count.div_ceil(chunk), |part, _| {
            for index in (part * chunk..count).take(chunk) {
                let offsets = BatchAxis::offsets(axes, index);
                // The check above shows that the copies are disjoint and inside the slice.
                task(
                    offsets,
                    Self { start: first.start.wrapping_add(offsets.c), owned: 0, ..*first },
                );
            }
        });
    }

    /// A single dense column as a single row.
    pub(super) fn column_as_row(&mut self) -> Option<MatrixMut<'_, T>> {
        let (columns, stride) = (self.rows, self.rows);
        (self.columns == 1 && self.stride == 1).then_some(Self {
            rows: 1,
            columns,
            stride,
            ..*self
        })
    }

    /// Continues the rows through `axis`, if each of its copies starts where the last one ends.
    pub(super) fn extend_rows(&mut self, axis: BatchAxis) -> bool {
        let stride = if self.rows == 1 { axis.c } else { self.stride };
        let continues = self.rows.checked_mul(stride) == Some(axis.c) && self.repeats_fit(&[axis]);
        if continues {
            (self.rows, self.stride) = (self.rows * axis.len, stride);
        }
        continues
    }

    /// # Safety
    /// Nothing else may reach the rectangle while the result lives.
    #[inline(always)]
    unsafe fn block_unguarded(&self, rows: Range<usize>, columns: Range<usize>) -> Self {
        assert!(rows.start < rows.end && rows.end <= self.rows);
        assert!(columns.start < columns.end && columns.end <= self.columns);
        let start = self.start.wrapping_add(rows.start * self.stride + columns.start);
        Self { start, rows: rows.len(), columns: columns.len(), owned: 0, ..*self }
    }

    /// Whether all elements of all copies along `axes` are distinct and owned. They are if each
    /// dimension steps over everything that those of smaller stride span.
    fn repeats_fit(&self, axes: &[BatchAxis]) -> bool {
        let own = [(1, self.columns), (self.stride, self.rows)];
        let all = || own.into_iter().chain(axes.iter().map(|axis| (axis.c, axis.len)));
        let long = || all().filter(|&(_, len)| len > 1).enumerate();
        let span = |within: (usize, usize)| {
            let mut inner = long().filter(|&(index, (stride, _))| (stride, index) < within);
            inner.try_fold(1_usize, |span, (_, (stride, len))| {
                span.checked_add(stride.checked_mul(len - 1)?)
            })
        };
        let fits = |within, room| span(within).is_some_and(|span| span <= room);
        all().any(|(_, len)| len == 0)
            || (long().all(|(index, (stride, _))| fits((stride, index), stride))
                && fits((usize::MAX, usize::MAX), self.owned))
    }
}
