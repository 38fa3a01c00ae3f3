//! Convolutions in one to three dimensions, and their gradients.

mod gradient;
mod planes;
mod volumes;

use unladen_backend_api::{Parameters, Result};
use unladen_kernels::conv::Geometry;
use unladen_tensor::Shape;

use crate::lift;
use crate::support::{Call, View, ViewMut, ensure, refuse};
use crate::table::Row;

pub(crate) const OPERATORS: &[Row] = &[
    Row::out("aten::convolution.out", 9, convolution).lifted(lift::convolution),
    Row::new(
        "aten::convolution_backward.out",
        Parameters::new().read(11).write(3),
        gradient::gradients,
    ),
];

fn convolution(call: &Call<'_>) -> Result<()> {
    let (input, filter, bias) = (call.input(0)?, call.input(1)?, call.optional_input(2)?);
    let (convolution, shape) = Convolution::new(call, &input, &filter, 3)?;
    if let Some(bias) = &bias {
        bias.require_shape("the bias", &shape[1..2])?;
    }
    convolution.apply(call, Operands { input, filter, bias }, call.result(&shape)?)
}

#[derive(Clone, Copy)]
struct Operands<'a> {
    input: View<'a>,
    filter: View<'a>,
    bias: Option<View<'a>>,
}

/// How a filter moves over depth, height and width.
#[derive(Clone, Copy)]
struct Convolution {
    stride: [usize; 3],
    padding: [usize; 3],
    dilation: [usize; 3],
    groups: usize,
    is_transposed: bool,
}

impl Convolution {
    /// Reads the six arguments from the stride on, and works out the shape of the result.
    fn new(
        call: &Call<'_>,
        input: &View<'_>,
        filter: &View<'_>,
        first: usize,
    ) -> Result<(Self, Shape)> {
        ensure!(
            (3..=5).contains(&input.rank()) && filter.rank() == input.rank(),
            "{input} and the filter {filter} should both have 3, 4 or 5 dimensions"
        );
        ensure!(input.dtype == filter.dtype, "{input} and {filter} should have one dtype");
        let axes = input.rank() - 2;
        let this = Self {
            stride: call.per_axis(first, axes, ("the stride", 1))?,
            padding: call.per_axis(first + 1, axes, ("the padding", 0))?,
            dilation: call.per_axis(first + 2, axes, ("the dilation", 1))?,
            is_transposed: call.bool(first + 3)?,
            groups: call.count(first + 5, "the number of groups", 1)?,
        };
        let (groups, mut shape) = (this.groups, *input.shape());
        let [whole, grouped] = [filter.shape()[0], filter.shape()[1].saturating_mul(groups)];
        let [inputs, outputs] =
            if this.is_transposed { [whole, grouped] } else { [grouped, whole] };
        ensure!(
            shape[1] == inputs && whole % groups == 0,
            "the filter {filter} in {groups} group(s) does not fit the channels of {input}"
        );
        shape[1] = outputs;
        let extra: [usize; 3] = match this.is_transposed {
            true => call.per_axis(first + 4, axes, ("the output padding", 0))?,
            false => [0; 3],
        };
        for (dim, axis) in (2..shape.len()).zip(3 - axes..) {
            let Some(size) = this.result_size(axis, shape[dim], filter.shape()[dim], extra[axis])
            else {
                refuse!(
                    "the filter {filter} with dilation {} does not fit dimension {dim} of {input} \
                     with padding {}",
                    this.dilation[axis],
                    this.padding[axis]
                );
            };
            shape[dim] = size;
        }
        Ok((this, shape))
    }

    fn result_size(&self, axis: usize, size: usize, taps: usize, extra: usize) -> Option<usize> {
        let (stride, padding) = (self.stride[axis], 2 * self.padding[axis]);
        let reach = taps.checked_sub(1)?.checked_mul(self.dilation[axis])?.checked_add(1)?;
        if self.is_transposed {
            let last_start = size.checked_sub(1)?.checked_mul(stride)?;
            last_start.checked_add(reach)?.checked_add(extra)?.checked_sub(padding)
        } else {
            Some(size.checked_add(padding)?.checked_sub(reach)? / stride + 1)
        }
    }

    /// Fills `out`, whose channels fit the filter. Its other sizes imply the far padding.
    fn apply(&self, call: &Call<'_>, operands: Operands<'_>, out: ViewMut<'_>) -> Result<()> {
        let Operands { input, filter, bias } = operands;
        if out.is_empty() || input.is_empty() || filter.is_empty() {
            return fill_with_bias(call, bias, out);
        }
        match input.rank() {
            3 => {
                let (input, filter) = (input.with_dim(2, 1, 0)?, filter.with_dim(2, 1, 0)?);
                self.on_planes(call, Operands { input, filter, bias }, out.with_dim(2, 1, 0)?)
            }
            4 => self.on_planes(call, operands, out),
            _ => self.on_volumes(call, operands, out),
        }
    }

    /// The sizes of a convolution over the last two axes of tensors of these shapes.
    fn geometry(&self, [input, filter, output]: [&[usize]; 3]) -> Geometry {
        let plane = |sizes: &[usize]| [sizes[sizes.len() - 2], sizes[sizes.len() - 1]];
        Geometry {
            batch: input[0],
            input: plane(input),
            output: plane(output),
            kernel: plane(filter),
            stride: plane(&self.stride),
            dilation: plane(&self.dilation),
            padding: plane(&self.padding),
            groups: self.groups,
            group_inputs: input[1] / self.groups,
            group_outputs: output[1] / self.groups,
        }
    }
}

fn fill_with_bias(call: &Call<'_>, bias: Option<View<'_>>, out: ViewMut<'_>) -> Result<()> {
    let last = out.rank() - 1;
    call.copy(&bias.map_or_else(|| call.number(0), Ok)?, out.transposed(1, last))
}
