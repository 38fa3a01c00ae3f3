//! One run of an operator: its arguments, threads and working memory.

use std::ops::Deref;

use bytemuck::Pod;
use unladen_backend_api::{Args, Result, RunContext};
use unladen_kernels::simd::Isa;
use unladen_kernels::split::rows_per_task;
use unladen_tensor::{Scalar, ScalarType, Shape};
use unladen_threads::{Chunks, Threads};

use super::scratch::{Overflow, Pieces};
use super::{View, ViewMut, dims, ensure, refuse};

/// What an operator is given. It dereferences to the [`Args`], for those that are not tensors.
pub(crate) struct Call<'a> {
    args: &'a Args<'a>,
    pub(crate) threads: &'a Threads,
    pub(crate) isa: Isa,
    scratch: Pieces<'a>,
}

impl<'a> Deref for Call<'a> {
    type Target = Args<'a>;

    fn deref(&self) -> &Args<'a> {
        self.args
    }
}

impl<'a> Call<'a> {
    pub(crate) fn run(
        isa: Isa,
        args: &Args<'_>,
        context: &mut RunContext<'_>,
        operator: fn(&Call<'_>) -> Result<()>,
    ) -> Result<()> {
        let (threads, limits, available) =
            (context.threads(), context.limits(), context.scratch_len());
        let needed = {
            let mut overflow = Overflow::default();
            let scratch = Pieces::new(context.scratch(available)?, &mut overflow, limits);
            let call = Call { args, threads, isa, scratch };
            operator(&call)?;
            call.scratch.peak()
        };
        if needed > available {
            context.scratch::<u8>(needed)?;
        }
        Ok(())
    }

    /// Working memory with arbitrary contents, which lasts until the operator returns.
    pub(crate) fn take<T: Pod>(&self, len: usize) -> Result<&'a mut [T]> {
        Ok(bytemuck::cast_slice_mut(self.scratch.take(len.saturating_mul(size_of::<T>()))?))
    }

    /// Runs one step of a loop. The working memory that it takes is free again afterwards.
    pub(crate) fn scoped(&self, step: impl FnOnce(&Call<'_>) -> Result<()>) -> Result<()> {
        self.scratch.lend(self, |&Call { args, threads, isa, .. }, scratch| {
            let call = Call { args, threads, isa, scratch };
            step(&call).map(|()| call.scratch.peak())
        })
    }

    /// Working memory in which element `i` is `value(i)`.
    pub(crate) fn tabulate<T: Pod>(
        &self,
        len: usize,
        mut value: impl FnMut(usize) -> T,
    ) -> Result<&'a mut [T]> {
        let table = self.take(len)?;
        table.iter_mut().enumerate().for_each(|(index, entry)| *entry = value(index));
        Ok(table)
    }

    pub(crate) fn input(&self, position: usize) -> Result<View<'a>> {
        Ok(View::of(&*self.borrow_layout(position)?, self.tensor_bytes(position)?))
    }

    pub(crate) fn optional_input(&self, position: usize) -> Result<Option<View<'a>>> {
        if self.is_none(position) { Ok(None) } else { self.input(position).map(Some) }
    }

    /// A tensor, or a number as a tensor of rank zero. Overloads that differ only in which of the
    /// two they take can thus share a function.
    pub(crate) fn operand(&self, position: usize) -> Result<View<'a>> {
        if self.is_tensor(position) {
            self.input(position)
        } else {
            self.number(self.scalar(position)?)
        }
    }

    /// A number as a tensor of rank zero.
    pub(crate) fn number(&self, value: impl Into<Scalar>) -> Result<View<'a>> {
        let (dtype, bytes) = match value.into() {
            Scalar::Bool(value) => (ScalarType::Bool, [value.into(); 8]),
            Scalar::Int(value) => (ScalarType::I64, value.to_ne_bytes()),
            Scalar::Double(value) => (ScalarType::F64, value.to_ne_bytes()),
        };
        let data = self.take(bytes.len())?;
        data.copy_from_slice(&bytes);
        Ok(View::number(dtype, data))
    }

    /// Gives an output its shape.
    pub(crate) fn out(&self, position: usize, shape: &[usize]) -> Result<ViewMut<'a>> {
        let bytes = self.output_bytes(position, shape)?;
        Ok(ViewMut::of(&*self.borrow_layout(position)?, bytes))
    }

    /// Gives the last argument, which is the output of most operators, its shape.
    #[inline]
    pub(crate) fn result(&self, shape: &[usize]) -> Result<ViewMut<'a>> {
        self.out(self.len().saturating_sub(1), shape)
    }

    /// The dtype that the program gives the last argument.
    pub(crate) fn result_dtype(&self) -> Result<ScalarType> {
        Ok(self.borrow_layout(self.len().saturating_sub(1))?.dtype())
    }

    /// A dimension of a tensor of `rank`, which may be counted from the end.
    pub(crate) fn dim(&self, position: usize, rank: usize) -> Result<usize> {
        dims::wrap(self.int(position)?, rank)
    }

    /// A list of sizes.
    pub(crate) fn sizes(&self, position: usize) -> Result<Shape> {
        Ok(Shape::from_sizes(self.ints(position)?.iter().copied())?)
    }

    /// An integer that is at least `least`.
    pub(crate) fn count(&self, position: usize, what: &str, least: usize) -> Result<usize> {
        dims::at_least(self.int(position)?, what, least)
    }

    /// One length in pixels for each of `rank` axes, or one for all. Axes before those get
    /// the least length allowed.
    pub(crate) fn per_axis<const N: usize>(
        &self,
        position: usize,
        rank: usize,
        (what, least): (&str, usize),
    ) -> Result<[usize; N]> {
        let values = self.ints(position)?;
        ensure!(
            values.len() == 1 || values.len() == rank,
            "{what} {values:?} should have 1 or {rank} entries"
        );
        let mut lengths = [least; N];
        for (length, &value) in lengths[N - rank..].iter_mut().zip(values.iter().cycle()) {
            // The cap keeps every sum and product of two lengths from overflowing.
            if value > i32::MAX.into() {
                refuse!("{what} {values:?} is too large");
            }
            *length = dims::at_least(value, what, least)?;
        }
        Ok(lengths)
    }

    /// How many of `rows` each task should take, when one costs about `cost` additions.
    pub(crate) fn rows_per_task(&self, rows: usize, cost: usize) -> usize {
        rows_per_task(self.threads, rows, cost)
    }

    /// Calls `task` with the index and the elements of each row of `target`, on all threads.
    pub(crate) fn for_each_row<T: Send>(
        &self,
        target: &mut [T],
        width: usize,
        cost: usize,
        task: impl Fn(usize, &mut [T]) + Sync,
    ) {
        let Some(rows) = target.len().checked_div(width) else { return };
        let per_task = self.rows_per_task(rows, cost);
        self.threads.for_each(Chunks::new(target, per_task * width), |index, part| {
            for (row, index) in part.chunks_exact_mut(width).zip(index * per_task..) {
                task(index, row);
            }
        });
    }

    /// Like [`for_each_row`](Self::for_each_row), and lends each task `spare` elements.
    pub(crate) fn for_each_row_with<T: Send, S: Pod + Send>(
        &self,
        target: &mut [T],
        [width, spare]: [usize; 2],
        cost: usize,
        task: impl Fn(usize, &mut [T], &mut [S]) + Sync,
    ) -> Result<()> {
        let Some(rows @ 1..) = target.len().checked_div(width) else { return Ok(()) };
        let per_task = self.rows_per_task(rows, cost);
        let scratch = self.take(spare.saturating_mul(self.threads.count()))?;
        let parts = Chunks::new(target, per_task * width);
        self.threads.for_each_with(parts, scratch, |index, part, spare| {
            for (row, index) in part.chunks_exact_mut(width).zip(index * per_task..) {
                task(index, row, spare);
            }
        });
        Ok(())
    }

    /// Like [`for_each_row`](Self::for_each_row), for two targets with equally many rows.
    pub(crate) fn for_each_row_pair<T: Send, U: Send>(
        &self,
        (first, second): (&mut [T], &mut [U]),
        widths: [usize; 2],
        cost: usize,
        task: impl Fn(usize, &mut [T], &mut [U]) + Sync,
    ) {
        let Some(rows) = first.len().checked_div(widths[0]) else { return };
        let per_task = self.rows_per_task(rows, cost);
        let parts =
            (Chunks::new(first, per_task * widths[0]), Chunks::new(second, per_task * widths[1]));
        self.threads.for_each(parts, |index, (first, second)| {
            let rows = first.chunks_exact_mut(widths[0]).zip(second.chunks_exact_mut(widths[1]));
            for ((first, second), index) in rows.zip(index * per_task..) {
                task(index, first, second);
            }
        });
    }
}
