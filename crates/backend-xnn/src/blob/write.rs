//! Writes a graph as a blob that ExecuTorch's runtime reads too.

use flatbuffers::{FlatBufferBuilder, UnionWIPOffset, Vector, WIPOffset};
use unladen_backend_api::{Error, Result};
use unladen_kernels::elementwise::{Binary, Clamp, Unary};
use unladen_schema::XnnHeader;

use super::rekey::constant_table;
use super::wire::NodeKind;
use super::{DATATYPES, NONE, flag, wire};
use crate::graph::{
    ConstantId, ConvolutionKind, Graph, Node, Op, Quantization, Role, Scales, Value, ValueId,
};

/// A pattern for the nodes that no blob holds.
macro_rules! engine_only {
    () => {
        Op::GuardedSoftmax
            | Op::LayerNorm { .. }
            | Op::Mean
            | Op::Any
            | Op::Where
            | Op::Rotary { .. }
            | Op::EmptySlot
            | Op::RmsNorm
            | Op::Bottleneck(_)
            | Op::View(_)
            | Op::Expand(_)
            | Op::ExpandLike
            | Op::Narrow { .. }
            | Op::Squeeze { .. }
            | Op::Unsqueeze { .. }
            | Op::Adapt { .. }
    };
}

/// Builds a table from its arguments. Unnamed fields keep their defaults.
macro_rules! table {
    ($writer:ident, $table:ident, $args:ident { $($field:ident $(: $value:expr)?),* $(,)? }) => {{
        #[allow(clippy::needless_update)]
        let args = wire::$args { $($field $(: $value)?,)* ..Default::default() };
        wire::$table::create(&mut $writer.builder, &args)
    }};
}

/// As `table!`, with the fields that every kind of window has.
macro_rules! windowed {
    ($writer:ident, $table:ident, $args:ident, $window:expr, { $($fields:tt)* }) => {
        table!($writer, $table, $args {
            kernel_height: narrow($window.kernel[0])?,
            kernel_width: narrow($window.kernel[1])?,
            pad_top: narrow($window.before[0])?,
            pad_left: narrow($window.before[1])?,
            pad_bottom: narrow($window.after[0])?,
            pad_right: narrow($window.after[1])?,
            $($fields)*
        })
        .as_union_value()
    };
}

/// Verifies `graph` and serialises it. Value ids in the blob are the graph's own.
pub(crate) fn write(graph: &Graph) -> Result<Vec<u8>> {
    graph.check()?;
    let mut writer = Writer { builder: FlatBufferBuilder::new(), inline: Vec::new() };
    writer.graph(graph)?;
    Ok(XnnHeader::assemble(writer.builder.finished_data(), &writer.inline))
}

fn narrow<T: TryFrom<usize>>(size: usize) -> Result<T> {
    size.try_into().map_err(|_| Error::unsupported(format!("{size} does not fit in 32 bits")))
}

fn id(value: ValueId) -> u32 {
    value.0 as u32
}

fn constant_index(constant: ConstantId) -> u32 {
    constant.0 as u32 + 1
}

struct Writer<'a> {
    builder: FlatBufferBuilder<'a>,
    inline: Vec<u8>,
}

type Table = WIPOffset<UnionWIPOffset>;

impl<'a> Writer<'a> {
    fn graph(&mut self, graph: &Graph) -> Result<()> {
        let nodes: Vec<_> =
            graph.nodes.iter().map(|node| self.node(node)).collect::<Result<_>>()?;
        let (mut values, mut inputs, mut outputs) = (Vec::new(), Vec::new(), Vec::new());
        let mut external_count = 0;
        for (index, value) in graph.values.iter().enumerate() {
            values.push(self.value(narrow(index)?, value)?);
            let (list, position) = match value.role {
                Role::Input(position) => (&mut inputs, position),
                Role::Output(position) => (&mut outputs, position),
                _ => continue,
            };
            list.push(index);
            external_count = external_count.max(position + 1);
        }
        let constants = constant_table(&mut self.builder, &graph.constants, &mut self.inline);
        let root = table!(
            self,
            Graph,
            GraphArgs {
                version: Some(self.builder.create_string("0")),
                nodes: Some(self.builder.create_vector(&nodes)),
                values: Some(self.builder.create_vector(&values)),
                external_count: narrow(external_count)?,
                input_ids: self.list(&inputs)?,
                output_ids: self.list(&outputs)?,
                constants: Some(constants),
            }
        );
        wire::finish_graph_buffer(&mut self.builder, root);
        Ok(())
    }

    fn list(&mut self, sizes: &[usize]) -> Result<Option<WIPOffset<Vector<'a, u32>>>> {
        let sizes: Vec<u32> = sizes.iter().map(|&size| narrow(size)).collect::<Result<_>>()?;
        Ok(Some(self.builder.create_vector(&sizes)))
    }

    fn value(&mut self, id: u32, value: &Value) -> Result<WIPOffset<wire::Value<'a>>> {
        let (flags, external_id, constant) = match value.role {
            Role::Internal => (0, NONE, 0),
            Role::Input(position) => (flag::INPUT, narrow(position)?, 0),
            Role::Output(position) => (flag::OUTPUT, narrow(position)?, 0),
            Role::Constant(constant) => (0, NONE, constant_index(constant)),
        };
        let datatype = DATATYPES.iter().find(|pair| pair.1 == value.datatype);
        let tensor = table!(
            self,
            Tensor,
            TensorArgs {
                datatype: datatype.map_or(wire::Datatype::Invalid, |pair| pair.0),
                rank: narrow(value.dims.len())?,
                dims: self.list(&value.dims)?,
                constant,
                external_id,
                flags,
                id,
            }
        );
        let (kind_type, kind) = match &value.quantization {
            None => (wire::ValueKind::Tensor, tensor.as_union_value()),
            Some(quantization) => {
                let (quantization_type, parameters) = self.quantization(quantization)?;
                let table = table!(
                    self,
                    QuantizedTensor,
                    QuantizedTensorArgs {
                        tensor: Some(tensor),
                        quantization_type,
                        quantization: Some(parameters),
                    }
                );
                (wire::ValueKind::QuantizedTensor, table.as_union_value())
            }
        };
        Ok(table!(self, Value, ValueArgs { kind_type, kind: Some(kind) }))
    }

    fn quantization(&mut self, quantization: &Quantization) -> Result<(wire::Quantization, Table)> {
        let mut fields = |scales: &Scales| -> Result<_> {
            let (inline, constant, count) = match *scales {
                Scales::Inline(ref scales) => (&scales[..], 0, scales.len()),
                Scales::Stored { constant, count } => (&[][..], constant_index(constant), count),
            };
            Ok((Some(self.builder.create_vector(inline)), constant, narrow(count)?))
        };
        Ok(match *quantization {
            Quantization::PerTensor { scale, zero_point } => {
                let table = table!(self, PerTensor, PerTensorArgs { scale, zero_point });
                (wire::Quantization::PerTensor, table.as_union_value())
            }
            Quantization::PerChannel { axis, ref scales } => {
                let (scales, scale_constant, scale_count) = fields(scales)?;
                let table = table!(
                    self,
                    PerChannel,
                    PerChannelArgs {
                        scales,
                        scale_constant,
                        scale_count,
                        channel_dim: narrow(axis)?,
                    }
                );
                (wire::Quantization::PerChannel, table.as_union_value())
            }
            Quantization::PerGroup { axis, group_size, ref scales } => {
                let (scales, scale_constant, scale_count) = fields(scales)?;
                let table = table!(
                    self,
                    PerGroup,
                    PerGroupArgs {
                        scales,
                        scale_constant,
                        scale_count,
                        channel_dim: narrow(axis)?,
                        group_size: narrow(group_size)?,
                    }
                );
                (wire::Quantization::PerGroup, table.as_union_value())
            }
            Quantization::PerToken { token_dims } => {
                let table =
                    table!(self, PerToken, PerTokenArgs { token_dims: narrow(token_dims)? });
                (wire::Quantization::PerToken, table.as_union_value())
            }
        })
    }

    fn node(&mut self, node: &Node) -> Result<WIPOffset<wire::Node<'a>>> {
        let kind_type = kind(node).ok_or_else(|| {
            let (name, count) = (node.op.name(), node.inputs.len());
            Error::unsupported(format!("the format has no {name} node with {count} inputs"))
        })?;
        let Clamp { min, max } = node.clamp;
        let bounded = node.clamp != Clamp::NONE;
        let bounds = bounded.then(|| table!(self, Bounds, BoundsArgs { min, max }));
        let (kind, debug_handle) = (Some(self.operands(node)?), node.debug_handle);
        Ok(table!(self, Node, NodeArgs { kind_type, kind, debug_handle, bounds }))
    }

    fn operands(&mut self, node: &Node) -> Result<Table> {
        let inputs: [u32; 5] =
            std::array::from_fn(|at| node.inputs.get(at).map_or(NONE, |&v| id(v)));
        let ([input, filter, bias, ..], output, flags) = (inputs, id(node.output), flags(&node.op));
        macro_rules! plain {
            ($table:ident, $args:ident { $($fields:tt)* }) => {
                table!(self, $table, $args { output, flags, $($fields)* }).as_union_value()
            };
        }
        Ok(match node.op {
            Op::Unary(Unary::Elu(alpha) | Unary::LeakyRelu(alpha)) => {
                plain!(SlopedUnary, SlopedUnaryArgs { input, alpha })
            }
            Op::Unary(_)
            | Op::Clamp
            | Op::Softmax
            | Op::Convert
            | Op::Copy
            | Op::GlobalAveragePool { .. } => plain!(Unary, UnaryArgs { input }),
            engine_only!() => return Err(Error::unsupported("a blob has no such node")),
            Op::Binary(_) | Op::BatchMatMul { .. } => {
                plain!(Binary, BinaryArgs { lhs: inputs[0], rhs: inputs[1] })
            }
            Op::FullyConnected { .. } => {
                plain!(FullyConnected, FullyConnectedArgs { input, filter, bias })
            }
            Op::Convolution(convolution) => {
                let window = convolution.window;
                let extra = match convolution.kind {
                    ConvolutionKind::ConvTranspose2d { extra } => extra,
                    _ => [0, 0],
                };
                windowed!(self, Convolution, ConvolutionArgs, window, {
                    stride_height: narrow(window.stride[0])?,
                    stride_width: narrow(window.stride[1])?,
                    dilation_height: narrow(window.dilation[0])?,
                    dilation_width: narrow(window.dilation[1])?,
                    group_input_channels: narrow(convolution.group_inputs)?,
                    group_output_channels: narrow(convolution.group_outputs)?,
                    groups: narrow(convolution.groups)?,
                    extra_height: narrow(extra[0])?,
                    extra_width: narrow(extra[1])?,
                    input, filter, bias, output,
                })
            }
            Op::MaxPool(window) | Op::AveragePool(window) => {
                windowed!(self, Pooling, PoolingArgs, window, {
                    stride_height: narrow(window.stride[0])?,
                    stride_width: narrow(window.stride[1])?,
                    dilation_height: narrow(window.dilation[0])?,
                    dilation_width: narrow(window.dilation[1])?,
                    input, output,
                })
            }
            Op::ArgMaxPool { window, indices } => {
                windowed!(self, ArgMaxPooling, ArgMaxPoolingArgs, window, {
                    input, output, indices: id(indices),
                })
            }
            Op::ResizeBilinear { size: [height, width], .. } => {
                plain!(Resize, ResizeArgs { input, height: narrow(height)?, width: narrow(width)? })
            }
            Op::Transpose { permutation } => {
                let (rank, permutation) = (narrow(permutation.len())?, self.list(&permutation)?);
                plain!(Transpose, TransposeArgs { input, rank, permutation })
            }
            Op::Reshape { shape } => {
                let (rank, shape) = (narrow(shape.len())?, self.list(&shape)?);
                plain!(Reshape, ReshapeArgs { input, rank, shape })
            }
            Op::Slice { offsets, sizes } => {
                let rank = narrow(sizes.len())?;
                let (offsets, sizes) = (self.list(&offsets)?, self.list(&sizes)?);
                plain!(Slice, SliceArgs { input, rank, offsets, sizes })
            }
            Op::Pad { before, after, value } => {
                let (before, after) = (self.list(&before)?, self.list(&after)?);
                plain!(Pad, PadArgs { input, before, after, value })
            }
            Op::Concat { axis } => {
                let ([input1, input2, input3, input4, input5], axis) = (inputs, narrow(axis)?);
                plain!(Concat, ConcatArgs { axis, input1, input2, input3, input4, input5 })
            }
        })
    }
}

fn flags(op: &Op) -> u32 {
    match op {
        Op::FullyConnected { transposed: true } | Op::BatchMatMul { transposed: true } => {
            flag::TRANSPOSED
        }
        Op::GlobalAveragePool { keep_dims: true } => flag::KEEP_DIMS,
        Op::ResizeBilinear { align_corners: true, .. } => flag::ALIGN_CORNERS,
        _ => 0,
    }
}

fn kind(node: &Node) -> Option<NodeKind> {
    Some(match node.op {
        Op::Unary(Unary::Abs) => NodeKind::Abs,
        Op::Unary(Unary::Ceil) => NodeKind::Ceil,
        Op::Unary(Unary::Cos) => NodeKind::Cos,
        Op::Unary(Unary::Elu(_)) => NodeKind::Elu,
        Op::Unary(Unary::Exp) => NodeKind::Exp,
        Op::Unary(Unary::Floor) => NodeKind::Floor,
        Op::Unary(Unary::Gelu) => NodeKind::Gelu,
        Op::Unary(Unary::GeluTanh) => NodeKind::ApproxGelu,
        Op::Unary(Unary::HardSwish) => NodeKind::Hardswish,
        Op::Unary(Unary::LeakyRelu(_)) => NodeKind::LeakyRelu,
        Op::Unary(Unary::Log) => NodeKind::Log,
        Op::Unary(Unary::Negate) => NodeKind::Negate,
        Op::Unary(Unary::Rsqrt) => NodeKind::Rsqrt,
        Op::Unary(Unary::Sigmoid) => NodeKind::Sigmoid,
        Op::Unary(Unary::Sin) => NodeKind::Sin,
        Op::Unary(Unary::Sqrt) => NodeKind::Sqrt,
        Op::Unary(Unary::Square) => NodeKind::Square,
        Op::Unary(Unary::Tanh) => NodeKind::Tanh,
        Op::Unary(_) => return None,
        Op::Binary(Binary::Add) => NodeKind::Add,
        Op::Binary(Binary::Divide) => NodeKind::Divide,
        Op::Binary(Binary::Maximum) => NodeKind::Maximum,
        Op::Binary(Binary::Minimum) => NodeKind::Minimum,
        Op::Binary(Binary::Multiply) => NodeKind::Multiply,
        Op::Binary(Binary::Prelu) => NodeKind::Prelu,
        Op::Binary(Binary::Subtract) => NodeKind::Subtract,
        Op::Binary(_) => return None,
        Op::Clamp => NodeKind::Clamp,
        Op::Softmax => NodeKind::Softmax,
        engine_only!() => return None,
        Op::Convert => NodeKind::Convert,
        Op::FullyConnected { .. } => NodeKind::FullyConnected,
        Op::BatchMatMul { .. } => NodeKind::BatchMatMul,
        Op::Convolution(convolution) => match convolution.kind {
            ConvolutionKind::Conv2d => NodeKind::Conv2d,
            ConvolutionKind::DepthwiseConv2d => NodeKind::DepthwiseConv2d,
            ConvolutionKind::ConvTranspose2d { .. } => NodeKind::ConvTranspose2d,
            ConvolutionKind::PlanarFilter => return None,
        },
        Op::MaxPool(_) => NodeKind::MaxPool2d,
        Op::AveragePool(_) => NodeKind::AvgPool2d,
        Op::GlobalAveragePool { .. } => NodeKind::GlobalAvgPool2d,
        Op::ArgMaxPool { .. } => NodeKind::ArgMaxPool2d,
        Op::ResizeBilinear { .. } => NodeKind::ResizeBilinear2d,
        Op::Copy => NodeKind::Copy,
        Op::Transpose { .. } => NodeKind::Transpose,
        Op::Reshape { .. } => NodeKind::Reshape,
        Op::Slice { .. } => NodeKind::Slice,
        Op::Pad { .. } => NodeKind::Pad,
        Op::Concat { .. } => {
            let kinds =
                [NodeKind::Concat2, NodeKind::Concat3, NodeKind::Concat4, NodeKind::Concat5];
            *kinds.get(node.inputs.len().checked_sub(2)?)?
        }
    })
}
