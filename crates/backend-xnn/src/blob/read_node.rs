//! Reads one node.

use unladen_backend_api::{Error, Result};
use unladen_kernels::elementwise::{Binary, Clamp, Unary};

use super::read::read_dims;
use super::wire::NodeKind;
use super::{NONE, flag, wire};
use crate::graph::{Convolution, ConvolutionKind, Node, Op, ValueId, Window};

pub(super) struct NodeReader<'a> {
    node: wire::Node<'a>,
    /// Each value under its id in the file, sorted by that.
    ids: &'a [(u32, ValueId)],
}

/// The window of a table that has the usual fields, with this stride and dilation.
macro_rules! window {
    ($table:ident, $stride:expr, $dilation:expr) => {
        Window {
            kernel: pair($table.kernel_height(), $table.kernel_width()),
            stride: $stride,
            dilation: $dilation,
            before: pair($table.pad_top(), $table.pad_left()),
            after: pair($table.pad_bottom(), $table.pad_right()),
        }
    };
}

fn pair(vertical: u32, horizontal: u32) -> [usize; 2] {
    [vertical as usize, horizontal as usize]
}

fn present<T>(table: Option<T>) -> Result<T> {
    table.ok_or_else(|| Error::malformed("it has no operands"))
}

impl<'a> NodeReader<'a> {
    pub(super) fn new(node: wire::Node<'a>, ids: &'a [(u32, ValueId)]) -> Self {
        Self { node, ids }
    }

    pub(super) fn read(&self) -> Result<Node> {
        let node = self.node;
        let function = |table, function| self.unary(table, Op::Unary(function));
        let binary = |table, function| self.binary(table, Op::Binary(function));
        match node.kind_type() {
            NodeKind::Abs => function(node.kind_as_abs(), Unary::Abs),
            NodeKind::ApproxGelu => function(node.kind_as_approx_gelu(), Unary::GeluTanh),
            NodeKind::Ceil => function(node.kind_as_ceil(), Unary::Ceil),
            NodeKind::Cos => function(node.kind_as_cos(), Unary::Cos),
            NodeKind::Exp => function(node.kind_as_exp(), Unary::Exp),
            NodeKind::Floor => function(node.kind_as_floor(), Unary::Floor),
            NodeKind::Gelu => function(node.kind_as_gelu(), Unary::Gelu),
            NodeKind::Hardswish => function(node.kind_as_hardswish(), Unary::HardSwish),
            NodeKind::Log => function(node.kind_as_log(), Unary::Log),
            NodeKind::Negate => function(node.kind_as_negate(), Unary::Negate),
            NodeKind::Rsqrt => function(node.kind_as_rsqrt(), Unary::Rsqrt),
            NodeKind::Sigmoid => function(node.kind_as_sigmoid(), Unary::Sigmoid),
            NodeKind::Sin => function(node.kind_as_sin(), Unary::Sin),
            NodeKind::Sqrt => function(node.kind_as_sqrt(), Unary::Sqrt),
            NodeKind::Square => function(node.kind_as_square(), Unary::Square),
            NodeKind::Tanh => function(node.kind_as_tanh(), Unary::Tanh),
            NodeKind::Elu => self.sloped(node.kind_as_elu(), Unary::Elu),
            NodeKind::LeakyRelu => self.sloped(node.kind_as_leaky_relu(), Unary::LeakyRelu),
            NodeKind::Clamp => self.unary(node.kind_as_clamp(), Op::Clamp),
            NodeKind::Convert => self.unary(node.kind_as_convert(), Op::Convert),
            NodeKind::Copy => self.unary(node.kind_as_copy(), Op::Copy),
            NodeKind::Softmax => self.unary(node.kind_as_softmax(), Op::Softmax),
            NodeKind::Add => binary(node.kind_as_add(), Binary::Add),
            NodeKind::Divide => binary(node.kind_as_divide(), Binary::Divide),
            NodeKind::Maximum => binary(node.kind_as_maximum(), Binary::Maximum),
            NodeKind::Minimum => binary(node.kind_as_minimum(), Binary::Minimum),
            NodeKind::Multiply => binary(node.kind_as_multiply(), Binary::Multiply),
            NodeKind::Prelu => binary(node.kind_as_prelu(), Binary::Prelu),
            NodeKind::Subtract => binary(node.kind_as_subtract(), Binary::Subtract),
            NodeKind::FullyConnected => self.fully_connected(),
            NodeKind::BatchMatMul => self.batch_mat_mul(),
            NodeKind::Conv2d => self.convolution(node.kind_as_conv_2d()),
            NodeKind::DepthwiseConv2d => self.convolution(node.kind_as_depthwise_conv_2d()),
            NodeKind::ConvTranspose2d => self.convolution(node.kind_as_conv_transpose_2d()),
            NodeKind::MaxPool2d => self.pooling(node.kind_as_max_pool_2d(), Op::MaxPool),
            NodeKind::AvgPool2d => self.pooling(node.kind_as_avg_pool_2d(), Op::AveragePool),
            NodeKind::GlobalAvgPool2d => self.global_average_pool(),
            NodeKind::ArgMaxPool2d => self.argmax_pool(),
            NodeKind::ResizeBilinear2d => self.resize(),
            NodeKind::Transpose => self.transpose(),
            NodeKind::Reshape => self.reshape(),
            NodeKind::Slice => self.slice(),
            NodeKind::Pad => self.pad(),
            NodeKind::Concat2 => self.concat(node.kind_as_concat_2(), 2),
            NodeKind::Concat3 => self.concat(node.kind_as_concat_3(), 3),
            NodeKind::Concat4 => self.concat(node.kind_as_concat_4(), 4),
            NodeKind::Concat5 => self.concat(node.kind_as_concat_5(), 5),
            _ => Err(Error::unsupported("this kind of node is not supported")),
        }
    }

    fn value(&self, id: u32) -> Result<ValueId> {
        let found = self.ids.binary_search_by_key(&id, |&(id, _)| id);
        found
            .map(|at| self.ids[at].1)
            .map_err(|_| Error::malformed(format!("no value has the id {id}")))
    }

    /// `flags` are those that the node's own reader did not take.
    fn finish(&self, op: Op, inputs: &[u32], output: u32, flags: u32) -> Result<Node> {
        if flags != 0 {
            return Err(Error::unsupported(format!("the flags {flags:#x} are not supported")));
        }
        let bounds = self.node.bounds().filter(|_| op.clamps());
        Ok(Node {
            op,
            inputs: inputs.iter().map(|&id| self.value(id)).collect::<Result<_>>()?,
            output: self.value(output)?,
            clamp: bounds
                .map_or(Clamp::NONE, |bounds| Clamp { min: bounds.min(), max: bounds.max() }),
            debug_handle: self.node.debug_handle(),
        })
    }

    fn product(&self, op: Op, inputs: [u32; 3], output: u32, flags: u32) -> Result<Node> {
        self.finish(op, if inputs[2] == NONE { &inputs[..2] } else { &inputs }, output, flags)
    }

    fn unary(&self, table: Option<wire::Unary<'_>>, op: Op) -> Result<Node> {
        let table = present(table)?;
        self.finish(op, &[table.input()], table.output(), table.flags())
    }

    fn sloped(&self, table: Option<wire::SlopedUnary<'_>>, with: fn(f32) -> Unary) -> Result<Node> {
        let table = present(table)?;
        self.finish(Op::Unary(with(table.alpha())), &[table.input()], table.output(), table.flags())
    }

    fn binary(&self, table: Option<wire::Binary<'_>>, op: Op) -> Result<Node> {
        let table = present(table)?;
        self.finish(op, &[table.lhs(), table.rhs()], table.output(), table.flags())
    }

    fn fully_connected(&self) -> Result<Node> {
        let table = present(self.node.kind_as_fully_connected())?;
        let (transposed, flags) = take_flag(table.flags(), flag::TRANSPOSED);
        let inputs = [table.input(), table.filter(), table.bias()];
        self.product(Op::FullyConnected { transposed }, inputs, table.output(), flags)
    }

    fn batch_mat_mul(&self) -> Result<Node> {
        let table = present(self.node.kind_as_batch_mat_mul())?;
        let (transposed, flags) = take_flag(table.flags(), flag::TRANSPOSED);
        let inputs = [table.lhs(), table.rhs()];
        self.finish(Op::BatchMatMul { transposed }, &inputs, table.output(), flags)
    }

    fn convolution(&self, table: Option<wire::Convolution<'_>>) -> Result<Node> {
        let table = present(table)?;
        let stride = pair(table.stride_height(), table.stride_width());
        let dilation = pair(table.dilation_height(), table.dilation_width());
        let extra = pair(table.extra_height(), table.extra_width());
        let op = Op::Convolution(Convolution {
            kind: match self.node.kind_type() {
                NodeKind::DepthwiseConv2d => ConvolutionKind::DepthwiseConv2d,
                NodeKind::ConvTranspose2d => ConvolutionKind::ConvTranspose2d { extra },
                _ => ConvolutionKind::Conv2d,
            },
            window: window!(table, stride, dilation),
            groups: table.groups() as usize,
            group_inputs: table.group_input_channels() as usize,
            group_outputs: table.group_output_channels() as usize,
        });
        let inputs = [table.input(), table.filter(), table.bias()];
        self.product(op, inputs, table.output(), table.flags())
    }

    fn pooling(&self, table: Option<wire::Pooling<'_>>, with: fn(Window) -> Op) -> Result<Node> {
        let table = present(table)?;
        let stride = pair(table.stride_height(), table.stride_width());
        // Average pooling has no dilation, and writes zeros.
        let dilation = match self.node.kind_type() {
            NodeKind::AvgPool2d => [1, 1],
            _ => pair(table.dilation_height(), table.dilation_width()),
        };
        let op = with(window!(table, stride, dilation));
        self.finish(op, &[table.input()], table.output(), table.flags() & !flag::KEEP_DIMS)
    }

    fn global_average_pool(&self) -> Result<Node> {
        let table = present(self.node.kind_as_global_avg_pool_2d())?;
        let (keep_dims, flags) = take_flag(table.flags(), flag::KEEP_DIMS);
        self.finish(Op::GlobalAveragePool { keep_dims }, &[table.input()], table.output(), flags)
    }

    fn argmax_pool(&self) -> Result<Node> {
        let table = present(self.node.kind_as_arg_max_pool_2d())?;
        let window = window!(table, pair(table.kernel_height(), table.kernel_width()), [1, 1]);
        let op = Op::ArgMaxPool { window, indices: self.value(table.indices())? };
        self.finish(op, &[table.input()], table.output(), table.flags())
    }

    fn resize(&self) -> Result<Node> {
        let table = present(self.node.kind_as_resize_bilinear_2d())?;
        let (align_corners, flags) = take_flag(table.flags(), flag::ALIGN_CORNERS);
        let op = Op::ResizeBilinear { size: pair(table.height(), table.width()), align_corners };
        self.finish(op, &[table.input()], table.output(), flags)
    }

    fn transpose(&self) -> Result<Node> {
        let table = present(self.node.kind_as_transpose())?;
        let op = Op::Transpose { permutation: read_dims(table.permutation(), Some(table.rank()))? };
        self.finish(op, &[table.input()], table.output(), table.flags())
    }

    fn reshape(&self) -> Result<Node> {
        let table = present(self.node.kind_as_reshape())?;
        let op = Op::Reshape { shape: read_dims(table.shape(), Some(table.rank()))? };
        self.finish(op, &[table.input()], table.output(), table.flags())
    }

    fn slice(&self) -> Result<Node> {
        let table = present(self.node.kind_as_slice())?;
        let offsets = read_dims(table.offsets(), Some(table.rank()))?;
        let op = Op::Slice { offsets, sizes: read_dims(table.sizes(), None)? };
        self.finish(op, &[table.input()], table.output(), table.flags())
    }

    fn pad(&self) -> Result<Node> {
        let table = present(self.node.kind_as_pad())?;
        let (before, after) = (read_dims(table.before(), None)?, read_dims(table.after(), None)?);
        let op = Op::Pad { before, after, value: table.value() };
        self.finish(op, &[table.input()], table.output(), table.flags())
    }

    fn concat(&self, table: Option<wire::Concat<'_>>, count: usize) -> Result<Node> {
        let table = present(table)?;
        let inputs =
            [table.input1(), table.input2(), table.input3(), table.input4(), table.input5()];
        let op = Op::Concat { axis: table.axis() as usize };
        self.finish(op, &inputs[..count], table.output(), table.flags())
    }
}

/// Whether `flag` is set, and the other flags.
fn take_flag(flags: u32, flag: u32) -> (bool, u32) {
    (flags & flag != 0, flags & !flag)
}
