//! Stores the weights of linear layers and embeddings in fewer bits.

use std::collections::HashMap;
use std::fmt;

use unladen_tensor::ScalarType;

use crate::constant::Scheme;
use crate::graph::{Arg, Builder, Graph, Node, Op, Value};
use crate::{Constant, Parameter, Result, args, sizes};

/// A smaller form for the weight of a linear layer or an embedding. The layer computes in `f32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WeightFormat {
    /// `bf16`, which keeps the range of `f32` and two to three digits.
    BFloat16,
    /// Eight bits, with a scale for each output. XNNPACK also quantizes the layer's input to eight
    /// bits in each call, so this is known as `8da8w`.
    Int8,
    /// Four bits, with a scale for each 32 inputs of each output, known as `8da4w`. A layer whose
    /// inputs are not a multiple of 32 gets eight bits.
    Int4,
}

/// The format's usual name, such as `8da4w`.
impl fmt::Display for WeightFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::BFloat16 => "bf16",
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

    fn weight(&mut self, b: &Builder, matrix: &Constant) -> Result<Option<Compressed>> {
        let is_eligible = matrix.dtype().is_float() && matrix.byte_len() > 0;
        let format = matrix.parameters().first().and_then(|&parameter| (self.choose)(parameter));
        let scheme = match (format.filter(|_| is_eligible), matrix.shape()) {
            (Some(WeightFormat::BFloat16), [_, _]) if matrix.dtype().size() > 2 => {
                return Ok(Some(Compressed::Cast(b.constant(matrix.cast(ScalarType::BF16)?))));
            }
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
                b.dequantize(b.embedding(values, indices)?, b.embedding(scales, indices)?)?;
            if rotated { rotate(b, rows)? } else { rows }
        }
    })
}
