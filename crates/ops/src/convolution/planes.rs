//! Two-dimensional convolution: the kernels for `f32`, and plain sums for the other domains.

use unladen_backend_api::Result;
use unladen_kernels::conv::{self, Conv, Geometry, Kind};
use unladen_tensor::Shape;

use super::{Convolution, Operands};
use crate::support::{Call, Domain, Number, ViewMut, with_domain};

const CHANNELS_LAST: [usize; 4] = [0, 2, 3, 1];

impl Convolution {
    pub(super) fn on_planes(
        &self,
        call: &Call<'_>,
        operands: Operands<'_>,
        out: ViewMut<'_>,
    ) -> Result<()> {
        let Operands { input, filter, .. } = operands;
        let geometry =
            self.geometry([input.shape(), filter.shape(), out.shape()].map(Shape::as_ref));
        if Domain::of(input.dtype)? != Domain::Single {
            return with_domain!([Int Double Complex] input.dtype, |T| {
                call.produce(out, |target: &mut [T]| self.sum(call, &geometry, operands, target))
            });
        }
        let pixels = input.permuted(CHANNELS_LAST);
        if self.is_transposed || input.is_dense() || !pixels.is_dense() {
            let kind = if self.is_transposed { Kind::NchwTransposed } else { Kind::Nchw };
            return with_kernel(call, Conv::new(geometry, kind), operands, out);
        }
        let (kind, filter) = match geometry.group_inputs {
            1 if geometry.groups > 1 => (Kind::NhwcDepthwise, filter.permuted([2, 3, 0, 1])),
            _ => (Kind::Nhwc, filter.permuted(CHANNELS_LAST)),
        };
        let operands = Operands { input: pixels, filter, ..operands };
        with_kernel(call, Conv::new(geometry, kind), operands, out.permuted(CHANNELS_LAST))
    }

    fn sum<T: Number>(
        &self,
        call: &Call<'_>,
        geometry: &Geometry,
        operands: Operands<'_>,
        target: &mut [T],
    ) -> Result<()> {
        let (input, filter) = (call.dense::<T>(&operands.input)?, call.dense(&operands.filter)?);
        let bias = operands.bias.map(|bias| call.dense::<T>(&bias)).transpose()?;
        let Geometry { groups, group_inputs: inputs, group_outputs: outputs, .. } = *geometry;
        let [before, after, taps] = [geometry.input, geometry.output, geometry.kernel]
            .map(|[rows, columns]| rows * columns);
        call.for_each_row(target, after, after.saturating_mul(inputs * taps), |plane, sums| {
            let channel = plane % (groups * outputs);
            sums.fill(bias.map_or(T::zero(), |bias| bias[channel]));
            for member in 0..inputs {
                let source = &input[(plane / outputs * inputs + member) * before..][..before];
                let kernel = match self.is_transposed {
                    true => (channel / outputs * inputs + member) * outputs + channel % outputs,
                    false => channel * inputs + member,
                };
                for (tap, &weight) in filter[kernel * taps..][..taps].iter().enumerate() {
                    self.add_tap(geometry, tap, weight, source, sums);
                }
            }
        });
        Ok(())
    }

    /// Adds what one tap makes of one input plane to an output plane.
    fn add_tap<T: Number>(&self, at: &Geometry, tap: usize, weight: T, from: &[T], to: &mut [T]) {
        let (windows, image) =
            if self.is_transposed { (at.input, at.output) } else { (at.output, at.input) };
        let tap = [tap / at.kernel[1], tap % at.kernel[1]];
        let meetings = |axis: usize| {
            (0..windows[axis]).filter_map(move |window| {
                let padded = window * at.stride[axis] + tap[axis] * at.dilation[axis];
                Some((window, padded.checked_sub(at.padding[axis]).filter(|&p| p < image[axis])?))
            })
        };
        for (window_row, row) in meetings(0) {
            for (window_column, column) in meetings(1) {
                let (window, pixel) =
                    (window_row * windows[1] + window_column, row * image[1] + column);
                match self.is_transposed {
                    true => to[pixel] += weight * from[window],
                    false => to[window] += weight * from[pixel],
                }
            }
        }
    }
}

fn with_kernel(
    call: &Call<'_>,
    plan: Conv,
    Operands { input, filter, bias }: Operands<'_>,
    out: ViewMut<'_>,
) -> Result<()> {
    let operands = conv::Operands {
        bias: bias.map(|bias| call.dense(&bias)).transpose()?,
        ..conv::Operands::new(call.dense(&input)?, call.dense(&filter)?)
    };
    call.produce(out, |target| {
        let scratch = call.take(plan.scratch_len(call.threads.count()))?;
        plan.run(call.isa, call.threads, operands, target, scratch);
        Ok(())
    })
}
