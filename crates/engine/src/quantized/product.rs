//! Linear layers and convolutions with quantized weights.

use bytemuck::cast_slice_mut;
use unladen_backend_api::Result;
use unladen_kernels::quantized::{
    Affine, Encoding, Engine, Kind, Operands, Output, Product, Storage,
};
use unladen_tensor::Derived;
use unladen_threads::Threads;

use super::filter::Filter;
use super::{affine, convert, encoding};
use crate::graph::{Convolution, ConvolutionKind, Datatype, Dims, Node, Op};
use crate::kernel::{Call, Divisible, Input, Kernel, Prepare, Shapes};

struct Multiply {
    engine: Engine,
    /// `None` for a linear layer.
    convolution: Option<Convolution>,
    filter: Filter,
    /// The filter as the kernel would pack it in each call, if that pays and the budget has room.
    prepacked: Option<Derived>,
    /// `None` where the input is quantized at run time, and the output is a float.
    fixed: Option<(Affine, Encoding)>,
}

pub(super) fn prepare(node: &Node, context: &Prepare<'_>) -> Result<Box<dyn Kernel>> {
    let input = context.value(node.inputs[0]);
    let convolution = match node.op {
        Op::Convolution(convolution) => Some(convolution),
        _ => None,
    };
    convert::check_tokens(input, if convolution.is_some() { 3 } else { 1 })?;
    let fixed = match input.datatype {
        Datatype::Qint8 => Some((affine(input)?, encoding(node, context)?)),
        _ => None,
    };
    let (engine, filter) = (Engine::best(context.isa), Filter::new(node, context)?);
    let mut kernel = Multiply { engine, convolution, filter, prepacked: None, fixed };
    kernel.prepacked = convolution.and_then(|_| kernel.claim(node, context));
    Ok(Box::new(kernel))
}

impl Multiply {
    /// Decides by the largest input that the graph declares.
    fn claim(&self, node: &Node, context: &Prepare<'_>) -> Option<Derived> {
        let shapes = [0, 1].map(|position| context.value(node.inputs[position]).dims);
        let output = node.op.infer(&shapes).ok()?;
        let len = self.product(&shapes[0], &output).prepacked_len()?;
        let form = format!("xnn.int8-panels/{}/{}", context.isa.name(), shapes[1][0]);
        context.budget?.claim(&self.filter.weights, &form, len)
    }

    fn product(&self, input: &Dims, output: &Dims) -> Product {
        let (engine, storage) = (self.engine, self.filter.storage);
        let Some(convolution) = self.convolution else {
            // Each row is an image if it may have a scale of its own.
            let rows = if self.fixed.is_some() { [1, input.rows()] } else { [input.rows(), 1] };
            return Product::linear(engine, rows, [input.width(), output.width()], storage);
        };
        let kind = match convolution.kind {
            ConvolutionKind::ConvTranspose2d { .. } => Kind::Transposed,
            ConvolutionKind::Conv2d
            | ConvolutionKind::PlanarFilter
            | ConvolutionKind::DepthwiseConv2d => Kind::Forward,
        };
        Product::convolution(engine, convolution.geometry(input, output), kind, storage)
    }
}

impl Kernel for Multiply {
    fn stacks_rows(&self) -> bool {
        self.convolution.is_none()
    }

    fn divisible(&self) -> Option<&dyn Divisible> {
        let is_linear = self.convolution.is_none() && self.filter.storage != Storage::Columns;
        (is_linear && self.fixed.is_none()).then_some(self)
    }

    fn scales_address(&self) -> usize {
        self.filter.scales_address
    }

    fn scratch(&self, shapes: &Shapes<'_>, threads: &Threads) -> usize {
        self.product(&shapes.inputs[0], shapes.output).scratch_len(threads.count())
    }

    fn run(&self, call: Call<'_>) -> Result<()> {
        let Call { inputs, output, dims, clamp, scratch, threads, .. } = call;
        let bias = inputs.get(2);
        let ((input, affines), output) = match &self.fixed {
            Some((affine, encoding)) => {
                let (values, bias) = (cast_slice_mut(output), bias.map(Input::elements));
                let input = (inputs[0].elements(), std::slice::from_ref(affine));
                (input, Output::Int8 { values, bias, encoding: *encoding })
            }
            None => {
                let (values, bias) = (cast_slice_mut(output), bias.map(Input::elements));
                let bounds = clamp.min..=clamp.max;
                (convert::tokens(&inputs[0]), Output::Float { values, bias, bounds })
            }
        };
        let (product, filter) = (self.product(inputs[0].dims, dims), &self.filter.weights);
        let prepacked = match self.prepacked.as_ref().filter(|_| product.prepacked_len().is_some())
        {
            Some(copy) => Some(&**copy.get_or_build(|filter, to| product.prepack(filter, to))?),
            None => None,
        };
        let operands = Operands { input, affines, filter, scales: self.filter.scales(), prepacked };
        product.run(threads, operands, output, scratch);
        Ok(())
    }
}

impl Divisible for Multiply {
    fn run_from(&self, first: usize, call: Call<'_>) -> Result<()> {
        let Call { inputs, output, dims, clamp, scratch, threads, .. } = call;
        let (filter, scales) = self.filter.rows(first..first + dims.width(), inputs[1].dims[0]);
        let (input, affines) = convert::tokens(&inputs[0]);
        let operands = Operands { input, affines, filter, scales, prepacked: None };
        let output = Output::Float {
            values: cast_slice_mut(output),
            bias: inputs.get(2).map(|bias| &bias.elements()[first..]),
            bounds: clamp.min..=clamp.max,
        };
        self.product(inputs[0].dims, dims).run(threads, operands, output, scratch);
        Ok(())
    }
}
