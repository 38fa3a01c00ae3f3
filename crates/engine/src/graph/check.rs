//! Everything that can be verified of a graph before its inputs' shapes are known.

use unladen_backend_api::{Error, Result};

use super::{
    Convolution, ConvolutionKind, Datatype, Graph, Node, Op, Quantization, Role, Scales, Value,
    ValueId, Window,
};

/// The most arguments that a delegate call has.
pub const MAX_ARGUMENTS: usize = 4096;

macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err(Error::malformed(format!($($message)+)));
        }
    };
}

impl Graph {
    /// Verifies a graph whose ids are in range and whose nodes have the right number of inputs.
    pub fn check(&self) -> Result<()> {
        for (index, value) in self.values.iter().enumerate() {
            self.check_value(value).map_err(|error| error.within(format_args!("value {index}")))?;
        }
        self.check_arguments()?;
        let given = |value: &Value| matches!(value.role, Role::Input(_) | Role::Constant(_));
        let mut defined: Vec<bool> = self.values.iter().map(given).collect();
        for (index, node) in self.nodes.iter().enumerate() {
            check_order(node, &mut defined)
                .and_then(|()| check_op(&node.op))
                .and_then(|()| self.check_types(node))
                .and_then(|()| self.check_weights(node))
                .map_err(|error| error.within(format_args!("node {index} ({})", node.op.name())))?;
        }
        for (index, value) in self.values.iter().enumerate() {
            let is_output = matches!(value.role, Role::Output(_));
            require!(defined[index] || !is_output, "no node computes the output value {index}");
        }
        Ok(())
    }

    fn check_value(&self, value: &Value) -> Result<()> {
        let Value { datatype, dims, role, quantization } = value;
        require!(dims.suits_a_graph(), "the shape {dims:?} is too large");
        let suits = match (datatype, quantization) {
            (Datatype::Qint8 | Datatype::Quint8 | Datatype::Qint32, quantization) => {
                matches!(quantization, Some(Quantization::PerTensor { .. }))
            }
            (
                Datatype::Qcint8 | Datatype::Qcint32 | Datatype::Qcint4,
                Some(Quantization::PerChannel { axis, scales }),
            ) => self.check_scales(scales, size_of::<f32>()).map(|()| *axis < dims.len())?,
            (Datatype::Qbint4, Some(Quantization::PerGroup { axis, scales, .. })) => {
                self.check_scales(scales, size_of::<u16>()).map(|()| *axis < dims.len())?
            }
            (Datatype::Qdint8, Some(Quantization::PerToken { .. })) => *role == Role::Internal,
            (datatype, quantization) => !datatype.is_quantized() && quantization.is_none(),
        };
        require!(suits, "its quantization does not suit {datatype:?} {dims:?} as {role:?}");
        match *role {
            Role::Constant(id) => {
                let (needed, len) = (value.byte_len(dims), self[id].len());
                require!(
                    needed <= len,
                    "{datatype:?} {dims:?} needs {needed} bytes, but has {len}"
                );
            }
            Role::Input(position) | Role::Output(position) => {
                require!(position < MAX_ARGUMENTS, "argument {position} is past the last possible");
                require!(!datatype.is_packed(), "an argument cannot be {datatype:?}");
            }
            Role::Internal => {}
        }
        Ok(())
    }

    fn check_scales(&self, scales: &Scales, size: usize) -> Result<()> {
        if let Scales::Stored { constant, count } = *scales {
            let len = self[constant].len();
            require!(count <= len / size, "{count} scales do not fit in {len} bytes");
        }
        Ok(())
    }

    fn check_arguments(&self) -> Result<()> {
        let arguments = self.values.iter().filter_map(|value| match value.role {
            Role::Input(position) => Some((position, false)),
            Role::Output(position) => Some((position, true)),
            _ => None,
        });
        let mut arguments: Vec<_> = arguments.collect();
        arguments.sort_unstable();
        for (&(first, _), &(second, written)) in arguments.iter().zip(arguments.iter().skip(1)) {
            require!(first != second || !written, "the output argument {first} has two values");
        }
        Ok(())
    }

    /// Weights that are computed in each call have only bounds here, and a plan checks them.
    fn check_weights(&self, node: &Node) -> Result<()> {
        let weights = &node.inputs[1..];
        if !weights.iter().all(|&id| matches!(self[id].role, Role::Constant(_))) {
            return Ok(());
        }
        let shapes: Vec<_> = weights.iter().map(|&id| self[id].dims).collect();
        node.op.check_weights(&shapes).map_err(|problem| {
            let needed = match node.op {
                Op::Convolution(it) => format!(", for a filter of {:?}", it.filter_dims()),
                _ => String::new(),
            };
            Error::malformed(format!("{problem}; its weights are {shapes:?}{needed}"))
        })
    }

    fn check_types(&self, node: &Node) -> Result<()> {
        let output = &self[node.output];
        for input in node.inputs.iter().map(|&id| &self[id]) {
            let (from, to) = (input.datatype, output.datatype);
            let floats = from.is_float() && to.is_float();
            let supported = match node.op {
                op if op.moves() => {
                    let same = from == to && input.quantization == output.quantization;
                    floats || same && from.is_movable()
                }
                Op::ArgMaxPool { indices, .. } => {
                    floats && self[indices].datatype == Datatype::Int32
                }
                // The quantized kernels check their own.
                _ => floats || self.is_quantized(node),
            };
            if !supported {
                let scaled =
                    if from == to && from.is_quantized() { " of another scale" } else { "" };
                return Err(Error::unsupported(format!(
                    "it cannot turn {from:?} into {to:?}{scaled}"
                )));
            }
        }
        Ok(())
    }
}

fn check_order(node: &Node, defined: &mut [bool]) -> Result<()> {
    for &ValueId(input) in &node.inputs {
        require!(defined[input], "it reads value {input} before any node computes it");
    }
    let indices = match node.op {
        Op::ArgMaxPool { indices, .. } => Some(indices),
        _ => None,
    };
    for ValueId(output) in indices.into_iter().chain([node.output]) {
        require!(!defined[output], "it writes value {output}, which is already defined");
        defined[output] = true;
    }
    require!(!node.clamp.min.is_nan() && !node.clamp.max.is_nan(), "a bound is NaN");
    Ok(())
}

fn check_op(op: &Op) -> Result<()> {
    match op {
        Op::Convolution(Convolution { kind, window, groups, group_inputs, group_outputs }) => {
            check_window(window)?;
            require!(
                *groups > 0 && *group_inputs > 0 && *group_outputs > 0,
                "it has {groups} groups of {group_inputs} inputs and {group_outputs} outputs"
            );
            let is_depthwise = *kind == ConvolutionKind::DepthwiseConv2d;
            require!(!is_depthwise || *group_inputs == 1, "a group has {group_inputs} inputs");
        }
        Op::MaxPool(window) | Op::AveragePool(window) | Op::ArgMaxPool { window, .. } => {
            check_window(window)?;
        }
        Op::Transpose { permutation } => {
            let complete = (0..permutation.len()).all(|axis| permutation.contains(&axis));
            require!(complete, "{permutation:?} is not a permutation");
        }
        Op::Reshape { shape } => {
            let inferred = shape.iter().filter(|&&size| size == 0).count();
            require!(inferred <= 1, "{shape:?} leaves more than one size to be inferred");
        }
        Op::Slice { offsets: first, sizes: second }
        | Op::Pad { before: first, after: second, .. } => {
            require!(first.len() == second.len(), "{first:?} and {second:?} differ in length");
        }
        _ => {}
    }
    Ok(())
}

fn check_window(&Window { kernel, stride, dilation, .. }: &Window) -> Result<()> {
    require!(
        ![kernel, stride, dilation].as_flattened().contains(&0),
        "the kernel {kernel:?}, stride {stride:?} or dilation {dilation:?} has a zero"
    );
    Ok(())
}
