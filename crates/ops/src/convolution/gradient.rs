//! The gradients of a convolution, which are convolutions themselves.

use unladen_backend_api::Result;

use super::{Convolution, Operands};
use crate::reduce::sum::pairwise;
use crate::support::with_domain;
use crate::support::{Call, View, ViewMut, dims, ensure, refuse};

/// `(gradient, input, filter, bias_sizes, ..six options, wanted, ..three outputs)`
pub(super) fn gradients(call: &Call<'_>) -> Result<()> {
    let (gradient, input, filter) = (call.input(0)?, call.input(1)?, call.input(2)?);
    let (forward, shape) = Convolution::new(call, &input, &filter, 4)?;
    gradient.require_shape("the gradient", &shape)?;
    ensure!(gradient.dtype == input.dtype, "{gradient} and {input} should have one dtype");
    let &[of_input, of_filter, of_bias] = call.bools(10)? else {
        refuse!("the mask {:?} should have 3 entries", call.bools(10)?);
    };
    if of_input {
        let backward = Convolution { is_transposed: !forward.is_transposed, ..forward };
        let operands = Operands { input: gradient, filter, bias: None };
        backward.apply(call, operands, call.out(11, input.shape())?)?;
    }
    if of_filter {
        let sides = if forward.is_transposed { [gradient, input] } else { [input, gradient] };
        correlate(call, &forward, sides, call.out(12, filter.shape())?)?;
    }
    if of_bias {
        let out = call.out(13, &shape[1..2])?;
        with_domain!(any gradient.dtype, |T| call.produce(out, |sums: &mut [T]| {
            let terms = call.dense::<T>(&gradient.transposed(0, 1))?;
            let len = terms.len() / sums.len();
            call.for_each_row(sums, 1, len, |channel, sum| {
                sum[0] = pairwise(&terms[channel * len..][..len], &|term| term);
            });
            Ok(())
        }))?;
    }
    Ok(())
}

/// Slides `windows` over `images`, with the batch in the place of the channels.
fn correlate(
    call: &Call<'_>,
    forward: &Convolution,
    [images, windows]: [View<'_>; 2],
    out: ViewMut<'_>,
) -> Result<()> {
    let (batch, groups, members) = (images.shape()[0], forward.groups, out.shape()[1]);
    let grouped = images.unflattened(1, [groups, members])?.transposed(0, 2);
    let shape = dims::concat(&[&[members, groups.saturating_mul(batch)], &images.shape()[2..]])?;
    let input = call.cast(&grouped, images.dtype)?.reshaped(&shape);
    let (stride, dilation) = (forward.dilation, forward.stride);
    let operands = Operands { input, filter: windows.transposed(0, 1), bias: None };
    Convolution { stride, dilation, is_transposed: false, ..*forward }.apply(
        call,
        operands,
        out.transposed(0, 1),
    )
}
