//! Stores the weights of linear layers, convolutions and embeddings in fewer bits.

use std::collections::HashMap;
use std::fmt;

use unladen_data_map::internal::Key;
use unladen_tensor::ScalarType;

use crate::constant::Scheme;
use crate::graph::{Arg, Builder, Graph, Node, Op, Value};
use crate::{Constant, Parameter, Result, args, sizes};

/// A smaller form for the weight of a linear layer, a convolution or an embedding. The layer
/// computes in `f32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WeightFormat {
    /// `bf16`, which keeps the range of `f32` and two to three digits.
    BFloat16,
    /// Eight bits, with a scale for each output. XNNPACK also quantizes the layer's input to eight
    /// bits in each call, so this is known as `8da8w`.
    Int8,
    /// Four bits, with a scale for each 32 inputs of each output, known as `8da4w`. A layer whose
    /// inputs are not a multiple of 32 gets eight bits, and so does a convolution.
    Int4,
    /// `f16`, which keeps three to four digits of numbers up to 65504.
    Float16,
}

impl WeightFormat {
    /// The type of the stored numbers, unless they are integers.
    fn float_type(self) -> Option<ScalarType> {
        match self {
            Self::BFloat16 => Some(ScalarType::BF16),
            Self::Float16 => Some(ScalarType::F16),
            Self::Int8 | Self::Int4 => None,
        }
    }
}

/// The format's usual name, such as `8da4w`.
impl fmt::Display for WeightFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::BFloat16 => "bf16",
            Self::Float16 => "f16",
            Self::Int8 => "8da8w",
            Self::Int4 => "8da4w",
        })
    }
}

/// The format for a parameter, unless it stays as it is.
pub(crate) type Choice = dyn Fn(&Parameter) -> Option<WeightFormat> + Send + Sync;

/// Remembers what it has quantized, so that all users of a weight share one search for its scales.
pub(crate) struct Compressor<'a> {
    choose: &'a Choice,
    rotates: bool,
    quantized: HashMap<Constant, [Constant; 2]>,
}

enum Compressed {
    Cast(Value),
    Quantized { values: Value, scales: Value, rotated: bool },
}

impl<'a> Compressor<'a> {
    pub(crate) fn new(choose: &'a Choice, rotates: bool) -> Self {
        Self { choose, rotates, quantized: HashMap::new() }
    }

    pub(crate) fn run(&mut self, graph: &mut Graph) -> Result<()> {
        graph.rewrite(|b, node| {
            let Some(result) = self.compress(b, node)? else { return Ok(None) };
            Ok(Some(vec![b.cast(result, b.dtype(node.results[0])?)?]))
        })
    }

    fn compress(&mut self, b: &Builder, node: &Node) -> Result<Option<Value>> {
        let is_one = |arg: &Arg| arg.as_float() == Some(1.0);
        let (x, weight, bias) = match (&node.op, &node.args[..]) {
            (Op::Embedding, [Arg::Value(table), Arg::Value(indices), ..]) => {
                let Some(table) = b.as_constant(*table) else { return Ok(None) };
                return self
                    .weight(b, &table)?
                    .map(|table| look_up(b, table, *indices))
                    .transpose();
            }
            (Op::Convolution, &[Arg::Value(x), Arg::Value(filter), ..]) => {
                let Some(filter) = b.as_constant(filter) else { return Ok(None) };
                return self.convolution(b, node, x, &filter);
            }
            (Op::WeightOnlyLinear, _) => return self.round_input(b, node),
            (Op::Linear, [Arg::Value(x), Arg::Value(weight), bias]) => {
                (*x, b.as_constant(*weight), bias.as_value())
            }
            (Op::Mm | Op::MatMul, [Arg::Value(x), Arg::Value(weight)]) => {
                (*x, transposed(b, *weight), None)
            }
            (Op::Addmm, [Arg::Value(bias), Arg::Value(x), Arg::Value(weight), beta, alpha])
                if is_one(beta) && is_one(alpha) && b.sizes(*bias)? == [b.size(*weight, 1)?] =>
            {
                (*x, transposed(b, *weight), Some(*bias))
            }
            _ => return Ok(None),
        };
        let Some(weight) = weight.map(|it| self.weight(b, &it)).transpose()?.flatten() else {
            return Ok(None);
        };
        let x = b.cast(x, ScalarType::F32)?;
        let bias = bias.map(|bias| b.cast(bias, ScalarType::F32)).transpose()?;
        Ok(Some(match weight {
            Compressed::Cast(weight) => b.linear(x, weight, bias)?,
            Compressed::Quantized { values, scales, rotated } => {
                let x = if rotated { rotate(b, x)? } else { x };
                b.call(Op::QuantizedLinear, args![x, values, scales, bias])?
            }
        }))
    }

    fn format(&self, weight: &Constant) -> Option<WeightFormat> {
        let &parameter = weight.parameters().first().filter(|_| weight.byte_len() > 0)?;
        // An adapter's matrices are small, and each of their bits counts.
        (self.choose)(parameter).filter(|_| !Key(parameter.name()).is_adapter_slot())
    }

    fn convolution(
        &self,
        b: &Builder,
        node: &Node,
        x: Value,
        filter: &Constant,
    ) -> Result<Option<Value>> {
        let Some(format) = self.format(filter).filter(|_| filter.dtype().is_float()) else {
            return Ok(None);
        };
        let mut args = node.args.clone();
        let op = if let Some(dtype) = format.float_type() {
            let Some(filter) = narrowed(filter, dtype)? else { return Ok(None) };
            args[1] = b.constant(filter).into();
            Op::Convolution
        } else {
            let Some([values, scales]) = quantize_filter(node, filter)? else { return Ok(None) };
            args[1] = b.constant(values).into();
            args.push(b.constant(scales).into());
            Op::QuantizedConvolution
        };
        args[0] = b.cast(x, ScalarType::F32)?.into();
        if let Some(bias) = args[2].as_value() {
            args[2] = b.cast(bias, ScalarType::F32)?.into();
        }
        Ok(Some(b.call(op, args)?))
    }

    /// A layer that came with integer weights keeps them, and may now have its input quantized.
    fn round_input(&self, b: &Builder, node: &Node) -> Result<Option<Value>> {
        let [x, Arg::Value(values), Arg::Value(scales), Arg::None, bias] = &node.args[..] else {
            return Ok(None);
        };
        let scales = || {
            let matrix = b.as_constant(*values)?;
            self.format(&matrix).filter(|format| format.float_type().is_none())?;
            matrix.scales_for_integer_product(&b.as_constant(*scales)?)
        };
        let Some(scales) = scales() else { return Ok(None) };
        let args = args![x.clone(), *values, b.constant(scales), bias.clone()];
        Ok(Some(b.call(Op::QuantizedLinear, args)?))
    }

    fn weight(&mut self, b: &Builder, matrix: &Constant) -> Result<Option<Compressed>> {
        let is_eligible = matrix.dtype().is_float() && matrix.shape().len() == 2;
        let format = self.format(matrix).filter(|_| is_eligible);
        if let Some(dtype) = format.and_then(WeightFormat::float_type) {
            return Ok(narrowed(matrix, dtype)?.map(|it| Compressed::Cast(b.constant(it))));
        }
        let scheme = match (format, matrix.shape()) {
            (Some(WeightFormat::Int4), [_, len]) if len % Scheme::GROUP == 0 => Scheme::Int4,
            (Some(WeightFormat::Int4 | WeightFormat::Int8), [_, _]) => Scheme::Int8,
            _ => return Ok(None),
        };
        let rotated = self.rotates && matrix.shape()[1].is_multiple_of(Scheme::GROUP);
        let fresh = matrix.quantize(scheme, rotated)?;
        let parts = self.quantized.entry(matrix.clone()).or_insert(fresh).clone();
        let [values, scales] = parts.map(|part| b.constant(part));
        Ok(Some(Compressed::Quantized { values, scales, rotated }))
    }
}

/// `weight` in the 16-bit `dtype`, unless it is no wider than that already.
fn narrowed(weight: &Constant, dtype: ScalarType) -> Result<Option<Constant>> {
    if weight.dtype().size() <= dtype.size() {
        return Ok(None);
    }
    if dtype == ScalarType::F16 {
        weight.require_range_of_f16()?;
    }
    weight.cast(dtype).map(Some)
}

/// The values and the scales of a filter. XNNPACK has no depthwise convolution with a quantized
/// filter and a float input, and such filters are small.
fn quantize_filter(node: &Node, filter: &Constant) -> Result<Option<[Constant; 2]>> {
    let is_grouped = node.arg("groups").and_then(Arg::as_int) != Some(1);
    let transposed = node.arg("transposed") == Some(&Arg::Bool(true));
    if is_grouped && (transposed || filter.shape()[1] == 1) {
        return Ok(None);
    }
    let mut outputs_first = Vec::from_iter(0..filter.shape().len());
    outputs_first.swap(0, usize::from(transposed));
    let filter = filter.permute(&outputs_first)?;
    let shape = filter.shape();
    let matrix = filter.reshape(&[shape[0], shape[1..].iter().product()])?;
    let [values, scales] = matrix.quantize(Scheme::Int8, false)?;
    Ok(Some([values.reshape(shape)?.permute(&outputs_first)?, scales]))
}

fn transposed(b: &Builder, weight: Value) -> Option<Constant> {
    b.as_constant(weight)?.permute(&[1, 0]).ok()
}

fn rotate(b: &Builder, x: Value) -> Result<Value> {
    let runs = b.view(x, sizes![-1, Scheme::GROUP])?;
    Ok(b.view(b.linear(runs, b.constant(Constant::rotation()?), None)?, b.sizes(x)?)?)
}

/// Picks rows first and widens them afterwards, from the very bytes that a tied layer reads.
fn look_up(b: &Builder, table: Compressed, indices: Value) -> Result<Value> {
    Ok(match table {
        Compressed::Cast(table) => b.embedding(table, indices)?,
        Compressed::Quantized { values, scales, rotated } => {
            let scales = if b.rank(scales)? == 1 { b.unsqueeze(scales, 1)? } else { scales };
            let rows =
                b.dequantize(b.embedding(values, indices)?, b.embedding(scales, indices)?, None)?;
            if rotated { rotate(b, rows)? } else { rows }
        }
    })
}
