//! The loop of every elementwise operator.
//!
//! It walks the output in the order of its memory. Operands that are not already dense and of the
//! right type are converted a block at a time on the stack, so an operator is compiled once for
//! each type that it computes in, and not for each combination of dtypes.

use bytemuck::cast_slice_mut;
use unladen_backend_api::Result;
use unladen_threads::Chunks;

use super::reader::{Reader, store};
use super::{Call, Domain, Element, View, ViewMut, dims, vectorized};

/// Elements that are converted at a time.
const BLOCK: usize = 256;

/// Computes a run of results from equally long runs of `N` operands.
type Block<'f, T, U, const N: usize> = dyn Fn([&[T]; N], &mut [U]) + Sync + 'f;

impl<'a> Call<'a> {
    /// Gives the result the shape to which `inputs` broadcast.
    pub(crate) fn broadcast_result(&self, inputs: &[View<'_>]) -> Result<ViewMut<'a>> {
        self.result(&dims::broadcast(inputs.iter().map(|input| &**input.shape()))?)
    }

    /// Writes `function` of the elements of `inputs`, which broadcast, to `out`.
    pub(crate) fn map<T: Element, U: Element, const N: usize>(
        &self,
        inputs: &[View<'_>; N],
        out: ViewMut<'_>,
        function: impl Fn([T; N]) -> U + Sync,
    ) -> Result<()> {
        let isa = self.isa;
        self.map_blocks(inputs, out, N, &|inputs: [&[T]; N], results: &mut [U]| {
            vectorized!(isa, T, apply(&function, inputs, results));
        })
    }

    /// Like [`map`](Self::map), for a function of slices that costs `cost` additions an element.
    pub(crate) fn map_blocks<T: Element, U: Element, const N: usize>(
        &self,
        inputs: &[View<'_>; N],
        out: ViewMut<'_>,
        cost: usize,
        block: &Block<'_, T, U, N>,
    ) -> Result<()> {
        let mut inputs = *inputs;
        let mut out = align(&mut inputs, out)?;
        let (dtype, len) = (out.dtype, out.numel());
        if len == 0 {
            return Ok(());
        }
        let Some(target) = out.as_dense_mut() else {
            return self.produce_bytes(out, dtype, &mut |dense| {
                self.map_blocks(&inputs, dense, cost, block)
            });
        };
        let (isa, size) = (self.isa, dtype.size());
        let readers = inputs.each_ref().map(|input| Reader::new(isa, input));
        let is_direct = dtype == U::TYPE && readers.iter().all(Reader::is_direct::<T>);
        let per_task = self.rows_per_task(len, cost).next_multiple_of(BLOCK);
        // Blocks that end where long rows do can borrow a broadcast or sliced operand.
        let rows = readers.iter().map(Reader::row_len);
        let row_len = rows.filter(|&len| len >= BLOCK / 4).min().unwrap_or(len);
        self.threads.for_each(Chunks::new(target, per_task * size), |task, mut part| {
            let mut start = task * per_task;
            if is_direct {
                let results: &mut [U] = cast_slice_mut(part);
                let len = results.len();
                return block(readers.each_ref().map(|reader| reader.borrow(start, len)), results);
            }
            let (mut buffers, mut results) = ([[T::zeroed(); BLOCK]; N], [U::zeroed(); BLOCK]);
            let mut filled = [None; N];
            while !part.is_empty() {
                let len = BLOCK.min(part.len() / size).min(row_len - start % row_len);
                let target;
                (target, part) = part.split_at_mut(len * size);
                let mut operands = [&[][..]; N];
                for (n, (operand, buffer)) in operands.iter_mut().zip(&mut buffers).enumerate() {
                    *operand = readers[n].borrow_or_read(start, len, buffer, &mut filled[n]);
                }
                start += len;
                if dtype == U::TYPE {
                    block(operands, cast_slice_mut(target));
                } else {
                    block(operands, &mut results[..len]);
                    store(isa, &results[..len], dtype, target);
                }
            }
        });
        Ok(())
    }
}

#[inline(always)]
fn apply<T: Copy, U, const N: usize>(
    function: &impl Fn([T; N]) -> U,
    inputs: [&[T]; N],
    results: &mut [U],
) {
    // With the lengths known to be equal, the loop has no checks and is vectorised.
    let inputs: [&[T]; N] = std::array::from_fn(|n| &inputs[n][..results.len()]);
    for index in 0..results.len() {
        results[index] = function(std::array::from_fn(|n| inputs[n][index]));
    }
}

/// Broadcasts `inputs` to the output, and permutes them all into the order of its memory.
fn align<'o>(inputs: &mut [View<'_>], out: ViewMut<'o>) -> Result<ViewMut<'o>> {
    Domain::of(out.dtype)?;
    for input in inputs.iter_mut() {
        Domain::of(input.dtype)?;
        if input.shape() != out.shape() {
            *input = input.expanded(out.shape())?;
        }
    }
    if out.is_dense() {
        return Ok(out);
    }
    let order = out.storage_order();
    inputs.iter_mut().for_each(|input| *input = input.permuted(order.iter().copied()));
    Ok(out.permuted(order.iter().copied()))
}
