//! What XNNPACK does for each node of the exporter, or why it cannot.

use unladen_exporter::Constant;
use unladen_exporter::graph::{Arg, Graph, Node, Op, Size, TensorType, Value};
use unladen_exporter::lowering::Declined;
use unladen_kernels::elementwise::{Binary, Clamp, Unary};
use unladen_tensor::ScalarType;

use super::layout::can_reshape_to;
use super::quantized::{Encoding, QuantizedLayer};
use super::windows;
use crate::graph::{self as xnn, Convolution, ConvolutionKind, MAX_RANK};

/// The most copies of each element that an expansion makes, by multiplying with that many ones.
const MAX_COPIES: usize = 256;

/// A node's work, with dimensions in logical order. Unless named, its operand is its first tensor.
pub(super) enum Step {
    /// The same elements, with the result's sizes.
    View,
    Permute(Vec<usize>),
    /// A broadcast to the result's sizes, with this many copies along each dimension.
    Expand(Vec<usize>),
    /// A function of each element, which cares about no order.
    Map(xnn::Op, Clamp),
    Binary(Binary, [Value; 2]),
    Prelu {
        slopes: Value,
    },
    Softmax {
        dim: usize,
    },
    /// The filter is `[inputs, outputs]` if `transposed`.
    Linear {
        input: Value,
        filter: Value,
        bias: Option<Value>,
        transposed: bool,
    },
    Quantized(Box<QuantizedLayer>),
    /// To the nearest numbers that int8 holds.
    Round(Encoding),
    MatMul([Value; 2]),
    Convolution {
        convolution: Convolution,
        filter: Constant,
        bias: Option<Constant>,
    },
    /// A node over NHWC images, after a border of zeros has been put around them.
    Image {
        op: xnn::Op,
        border: [usize; 2],
    },
    /// Over the second and third dimensions in this order.
    Mean {
        order: [usize; 4],
    },
    /// Over one dimension.
    RowMean {
        dim: usize,
    },
    Slice {
        dim: usize,
        start: usize,
    },
    Pad {
        before: Vec<usize>,
        after: Vec<usize>,
        value: f32,
    },
    Concat {
        parts: Vec<Value>,
        dim: usize,
    },
}

pub(super) fn require(condition: bool, reason: &'static str) -> Result<(), Declined> {
    if condition { Ok(()) } else { Err(reason.into()) }
}

impl Step {
    pub(super) fn of(graph: &Graph, node: &Node) -> Result<Self, Declined> {
        let operands = node.operands();
        let tensor = |value: Option<&Value>| value.and_then(|&value| graph.tensor(value));
        let (Some(input), Some(output)) = (tensor(operands.first()), tensor(node.results.first()))
        else {
            return Err(NO_SUCH_NODE.into());
        };
        let step = Reader { graph, node, input: &input.sizes, output: &output.sizes }.step()?;
        require(output.rank() > 0, "its result has no dimensions")?;
        let varies = |&value: &Value| graph.constant(value).is_none();
        require(operands.iter().any(varies), "it reads only weights")?;
        let narrow = step.narrow_weights(graph, node);
        let tensors = operands.iter().chain(&node.results);
        for &value in tensors.filter(|value| !narrow.contains(value)) {
            check_tensor(graph.tensor(value).ok_or("it reads a scalar")?)?;
        }
        Ok(step)
    }

    /// The weights that have a type of their own, in a layer that computes in `f32`.
    fn narrow_weights(&self, graph: &Graph, node: &Node) -> Vec<Value> {
        let is_narrow =
            |filter| graph.constant(filter).is_some_and(|it| it.dtype() == ScalarType::BF16);
        match *self {
            Self::Linear { filter, .. } if is_narrow(filter) => vec![filter],
            Self::Convolution { .. } => node.args[1].values(),
            Self::Quantized(_) => {
                let weights = ["weight", "scales"].into_iter().filter_map(|name| node.arg(name));
                weights.flat_map(Arg::values).collect()
            }
            _ => Vec::new(),
        }
    }
}

const NO_SUCH_NODE: &str = "XNNPACK has no such node";

fn check_tensor(tensor: &TensorType) -> Result<(), Declined> {
    if !matches!(tensor.dtype, ScalarType::F32 | ScalarType::F16) {
        return Err(format!("it works on {}", tensor.dtype).into());
    }
    require(tensor.rank() <= MAX_RANK, "it has more than six dimensions")?;
    require(tensor.numel().upper() > 0, "a tensor is empty")
}

struct Reader<'a> {
    graph: &'a Graph,
    node: &'a Node,
    input: &'a [Size],
    output: &'a [Size],
}

impl Reader<'_> {
    fn step(&self) -> Result<Step, Declined> {
        let Self { node, input, output, .. } = *self;
        if let Some(function) = self.function()? {
            return Ok(Step::Map(xnn::Op::Unary(function), Clamp::NONE));
        }
        Ok(match node.op {
            Op::Clone | Op::View => {
                require(input == output || can_reshape_to(output), "several of its sizes vary")?;
                Step::View
            }
            Op::Permute => Step::Permute(self.indices("dims")?),
            Op::Expand => self.expand()?,
            Op::Cast => Step::Map(xnn::Op::Convert, Clamp::NONE),
            Op::Relu => Step::Map(xnn::Op::Clamp, Clamp { min: 0.0, ..Clamp::NONE }),
            Op::Clamp => self.clamp()?,
            Op::Add | Op::Sub if self.number("alpha")? != 1.0 => return Err("it scales".into()),
            Op::Add => self.binary(Binary::Add)?,
            Op::Sub => self.binary(Binary::Subtract)?,
            Op::Mul => self.binary(Binary::Multiply)?,
            Op::Div => self.binary(Binary::Divide)?,
            Op::Maximum => self.binary(Binary::Maximum)?,
            Op::Minimum => self.binary(Binary::Minimum)?,
            Op::Prelu => Step::Prelu { slopes: self.value(1)? },
            Op::Softmax => Step::Softmax { dim: self.index("dim")? },
            Op::Linear => self.linear([0, 1], node.args[2].as_value(), false)?,
            Op::QuantizedLinear => self.quantized_linear()?,
            Op::QuantizedConvolution => self.quantized_convolution()?,
            Op::WeightOnlyLinear => return Err("XNNPACK would round its input".into()),
            Op::FakeQuantize => Step::Round(Encoding {
                scale: self.number("scale")?,
                zero_point: self.number("zero_point")? as i32,
            }),
            Op::Mm | Op::MatMul if output.len() == 2 => self.linear([0, 1], None, true)?,
            Op::Bmm | Op::MatMul => Step::MatMul([self.value(0)?, self.value(1)?]),
            Op::Addmm => {
                let plain = self.number("alpha")? == 1.0 && self.number("beta")? == 1.0;
                require(plain && input == &output[1..], "its addend is not a plain bias")?;
                self.linear([1, 2], Some(self.value(0)?), true)?
            }
            Op::Convolution => self.convolution()?,
            Op::MaxPool2d => {
                let window = windows::pool(node, input, output)?;
                Step::Image { op: xnn::Op::MaxPool(window), border: [0, 0] }
            }
            Op::AvgPool2d => {
                let (window, border) = windows::average_pool(node, input, output)?;
                Step::Image { op: xnn::Op::AveragePool(window), border }
            }
            Op::UpsampleBilinear2d => self.resize()?,
            Op::Mean => self.mean()?,
            Op::Slice => self.slice()?,
            Op::ConstantPad => self.pad()?,
            Op::Cat => Step::Concat { parts: node.args[0].values(), dim: self.index("dim")? },
            _ => return Err(NO_SUCH_NODE.into()),
        })
    }

    fn function(&self) -> Result<Option<Unary>, Declined> {
        Ok(Some(match self.node.op {
            Op::Abs => Unary::Abs,
            Op::Ceil => Unary::Ceil,
            Op::Cos => Unary::Cos,
            Op::Exp => Unary::Exp,
            Op::Floor => Unary::Floor,
            Op::Gelu if self.node.args[1] == Arg::from("tanh") => Unary::GeluTanh,
            Op::Gelu => Unary::Gelu,
            Op::HardSwish => Unary::HardSwish,
            Op::Log => Unary::Log,
            Op::Neg => Unary::Negate,
            Op::Rsqrt => Unary::Rsqrt,
            Op::Sigmoid => Unary::Sigmoid,
            Op::Sin => Unary::Sin,
            Op::Sqrt => Unary::Sqrt,
            Op::Tanh => Unary::Tanh,
            Op::Mul if self.node.args[0] == self.node.args[1] => Unary::Square,
            Op::LeakyRelu => {
                let slope = self.number("negative_slope")?;
                require(slope.is_finite(), "its slope is not finite")?;
                Unary::LeakyRelu(slope)
            }
            Op::Elu => {
                let alpha = self.number("alpha")?;
                let plain = self.number("scale")? == 1.0 && self.number("input_scale")? == 1.0;
                require(plain && alpha.is_normal() && alpha > 0.0, "it is scaled")?;
                Unary::Elu(alpha)
            }
            _ => return Ok(None),
        }))
    }

    fn value(&self, position: usize) -> Result<Value, Declined> {
        Ok(self.node.args[position].as_value().ok_or("an operand is not a tensor")?)
    }

    fn read<T>(&self, name: &str, read: impl Fn(&Arg) -> Option<T>) -> Result<T, Declined> {
        self.node.arg(name).and_then(read).ok_or_else(|| format!("its {name} varies").into())
    }

    fn number(&self, name: &str) -> Result<f32, Declined> {
        self.read(name, |arg| Some(arg.as_float()? as f32))
    }

    fn index(&self, name: &str) -> Result<usize, Declined> {
        self.read(name, |arg| arg.as_int()?.try_into().ok())
    }

    fn indices(&self, name: &str) -> Result<Vec<usize>, Declined> {
        let ints = self.read(name, Arg::as_ints)?;
        let indices = ints.into_iter().map(usize::try_from).collect::<Result<_, _>>();
        indices.map_err(|_| format!("its {name} is negative").into())
    }

    fn binary(&self, function: Binary) -> Result<Step, Declined> {
        Ok(Step::Binary(function, [self.value(0)?, self.value(1)?]))
    }

    fn clamp(&self) -> Result<Step, Declined> {
        let bound = |name, open| match self.node.arg(name) {
            Some(Arg::None) => Ok(open),
            _ => self.number(name),
        };
        let (min, max) = (bound("min", Clamp::NONE.min)?, bound("max", Clamp::NONE.max)?);
        require(min < max, "its bounds leave no range")?;
        Ok(Step::Map(xnn::Op::Clamp, Clamp { min, max }))
    }

    fn expand(&self) -> Result<Step, Declined> {
        let added = self.output.len() - self.input.len();
        let copies = self.output.iter().enumerate().map(|(dim, size)| {
            let kept = dim.checked_sub(added).is_some_and(|dim| self.input[dim] == *size);
            if kept { Some(1) } else { usize::try_from(size.fixed()?).ok() }
        });
        let copies: Vec<usize> = copies.collect::<Option<_>>().ok_or("its copies vary")?;
        require(copies.iter().product::<usize>() <= MAX_COPIES, "it makes many copies")?;
        Ok(Step::Expand(copies))
    }

    fn linear(
        &self,
        [input, filter]: [usize; 2],
        bias: Option<Value>,
        transposed: bool,
    ) -> Result<Step, Declined> {
        Ok(Step::Linear {
            input: self.value(input)?,
            filter: self.value(filter)?,
            bias,
            transposed,
        })
    }

    fn weight(&self, position: usize) -> Result<Constant, Declined> {
        Ok(self.graph.constant(self.value(position)?).ok_or("its weights are computed")?.clone())
    }

    fn bias(&self, position: usize) -> Result<Option<Constant>, Declined> {
        (self.node.args[position] != Arg::None).then(|| self.weight(position)).transpose()
    }

    fn quantized_linear(&self) -> Result<Step, Declined> {
        let (filter, scales, bias) = (self.weight(1)?, self.weight(2)?, self.bias(3)?);
        if let (&[_, bytes], &[_, groups @ (1..)]) = (filter.shape(), scales.shape()) {
            require((2 * bytes / groups).is_multiple_of(32), "its groups are not multiples of 32")?;
        }
        let op = xnn::Op::FullyConnected { transposed: false };
        let encodings = Encoding::pair(self.node.arg("encodings"));
        Ok(Step::Quantized(QuantizedLayer { op, filter, axis: 0, scales, bias, encodings }.into()))
    }

    fn quantized_convolution(&self) -> Result<Step, Declined> {
        let filter = self.weight(1)?;
        let convolution = windows::convolution(self.node, &filter)?;
        let encodings = Encoding::pair(self.node.arg("encodings"));
        let is_depthwise = convolution.kind == ConvolutionKind::DepthwiseConv2d;
        require(!is_depthwise || encodings.is_some(), "it is depthwise, with no fixed scales")?;
        let layer = QuantizedLayer {
            op: xnn::Op::Convolution(convolution),
            filter: windows::stored_filter(&convolution, &filter).map_err(|it| it.to_string())?,
            axis: if is_depthwise { 3 } else { 0 },
            scales: self.weight(9)?,
            bias: self.bias(2)?,
            encodings,
        };
        Ok(Step::Quantized(layer.into()))
    }

    fn convolution(&self) -> Result<Step, Declined> {
        let (filter, bias) = (self.weight(1)?, self.bias(2)?);
        let convolution = windows::convolution(self.node, &filter)?;
        Ok(Step::Convolution { convolution, filter, bias })
    }

    fn resize(&self) -> Result<Step, Declined> {
        require(self.node.arg("scale_factors") == Some(&Arg::None), "it has its own scale")?;
        let size = self.indices("output_size")?;
        let align_corners = self.read("align_corners", Arg::as_bool)?;
        let op = xnn::Op::ResizeBilinear { size: [size[0], size[1]], align_corners };
        Ok(Step::Image { op, border: [0, 0] })
    }

    fn mean(&self) -> Result<Step, Declined> {
        require(can_reshape_to(self.output), "several of its sizes vary")?;
        let dims = self.indices("dim")?;
        if let [dim] = dims[..] {
            require(self.input[dim].fixed().is_some(), "its length varies")?;
            return Ok(Step::RowMean { dim });
        }
        let kept: Vec<usize> = (0..self.input.len()).filter(|dim| !dims.contains(dim)).collect();
        let (&[batch, channels], &[height, width]) = (&kept[..], &dims[..]) else {
            return Err("it is over neither rows nor images".into());
        };
        Ok(Step::Mean { order: [batch, height, width, channels] })
    }

    fn slice(&self) -> Result<Step, Declined> {
        require(self.index("step")? == 1, "it has a step")?;
        let dim = self.index("dim")?;
        let start =
            if self.node.arg("start") == Some(&Arg::None) { 0 } else { self.index("start")? };
        require(self.output[dim].fixed().is_some(), "its length varies")?;
        Ok(Step::Slice { dim, start })
    }

    fn pad(&self) -> Result<Step, Declined> {
        // PyTorch lists pairs from the last dimension on.
        let amounts = self.indices("pad")?;
        let side = |side: usize| {
            let amount = |dim: usize| amounts.get(2 * dim + side).copied().unwrap_or(0);
            (0..self.input.len()).rev().map(amount).collect()
        };
        Ok(Step::Pad { before: side(0), after: side(1), value: self.number("value")? })
    }
}
