//! Three-dimensional convolution, as a two-dimensional one over a batch of slices.
//!
//! A filter's depth follows its channels in memory, so the taps in depth can pass for channels.

use unladen_backend_api::Result;
use unladen_tensor::Shape;

use super::{Convolution, Operands, fill_with_bias};
use crate::support::{Call, Number, View, ViewMut, with_domain};

impl Convolution {
    pub(super) fn on_volumes(
        &self,
        call: &Call<'_>,
        operands: Operands<'_>,
        out: ViewMut<'_>,
    ) -> Result<()> {
        let [first, second, taps, height, width] = operands.filter.sizes("the filter")?;
        let filter = call.cast(&operands.filter, operands.filter.dtype)?;
        let filter = filter.reshaped(&[first, second * taps, height, width].into());
        let operands = Operands { filter, ..operands };
        match self.is_transposed {
            false => self.gather_slices(call, operands, taps, out),
            true => with_domain!(any filter.dtype, |T| {
                let shape = *out.shape();
                call.produce(out, |sums| self.spread_slices::<T>(call, operands, taps, &shape, sums))
            }),
        }
    }

    /// The slice of a volume of `depth` that a window and a tap meet, unless they meet padding.
    fn slice(&self, window: usize, tap: usize, depth: usize) -> Option<usize> {
        let padded = window * self.stride[0] + tap * self.dilation[0];
        padded.checked_sub(self.padding[0]).filter(|&slice| slice < depth)
    }

    /// Stacks the input slices that each output slice depends on.
    fn gather_slices(
        &self,
        call: &Call<'_>,
        operands: Operands<'_>,
        taps: usize,
        mut out: ViewMut<'_>,
    ) -> Result<()> {
        let (input, windows) = (operands.input, out.shape()[2]);
        let [batch, channels, depth, height, width] = input.sizes("the input")?;
        let shape = [batch, channels, taps, height, width].into();
        let (mut stack, zero) = (call.temporary(input.dtype, &shape)?, call.number(0)?);
        for window in 0..windows {
            call.scoped(|call| {
                for tap in 0..taps {
                    let slice = self.slice(window, tap, depth);
                    let source = slice.map_or(zero, |slice| input.selected(2, slice));
                    call.copy(&source, stack.reborrow().selected(2, tap))?;
                }
                let input = stack.view().reshaped(&[batch, channels * taps, height, width].into());
                let out = out.reborrow().selected(2, window);
                self.on_planes(call, Operands { input, ..operands }, out)
            })?;
        }
        Ok(())
    }

    /// Adds what each input slice gives to the output slices that it reaches.
    fn spread_slices<T: Number>(
        &self,
        call: &Call<'_>,
        operands: Operands<'_>,
        taps: usize,
        shape: &Shape,
        sums: &mut [T],
    ) -> Result<()> {
        fill_with_bias(call, operands.bias, ViewMut::of_slice(sums, shape))?;
        let [batch, channels, depth, height, width] =
            View::of_slice(sums, shape).sizes("the output")?;
        let (stacked, area) =
            (Shape::from([batch, channels * taps, height, width]), height * width);
        let stack: &mut [T] = call.take(stacked.numel())?;
        for window in 0..operands.input.shape()[2] {
            let input = operands.input.selected(2, window);
            let operands = Operands { input, bias: None, ..operands };
            call.scoped(|call| self.on_planes(call, operands, ViewMut::of_slice(stack, &stacked)))?;
            for (index, terms) in stack.chunks_exact(area).enumerate() {
                let Some(slice) = self.slice(window, index % taps, depth) else { continue };
                let plane = &mut sums[(index / taps * depth + slice) * area..];
                plane.iter_mut().zip(terms).for_each(|(sum, &term)| *sum += term);
            }
        }
        Ok(())
    }
}
