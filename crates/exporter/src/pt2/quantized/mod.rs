//! Finds the layers of a quantized model, so that they compute on its integers.
//!
//! PyTorch writes such a layer as a float layer whose weight is dequantized in each call, and whose
//! input and result may be rounded. Whatever is not recognized here runs just so, and its weights
//! are still stored as integers.

mod rounding;
mod weight;

use std::collections::HashMap;

use unladen_tensor::ScalarType;

use self::rounding::Rounding;
use self::weight::{Channels, Weight};
use crate::graph::{Arg, Builder, Method, Node, Op, Trace, Value};
use crate::{Result, args};

/// A linear layer, a convolution or a table, with integer weights.
struct Layer {
    /// For a table, the indices.
    input: Value,
    weight: Weight,
    bias: Option<Value>,
    rounding: Rounding,
}

pub(super) fn find_layers(method: &mut Method) -> Result<()> {
    if !method.graph.constants().any(|constant| constant.dtype() == ScalarType::I8) {
        return Ok(());
    }
    method.graph.remove_dead_nodes();
    let trace = Trace::new(&method.graph);
    let mut layers = HashMap::new();
    for node in method.graph.body.all_nodes() {
        let Some(layer) = Layer::of(&trace, node) else { continue };
        // The program relies on these being zeros, so a refit must not change them.
        if let Some(zeros) = &layer.weight.omitted {
            for source in zeros.sources() {
                let names = source.names().into_iter();
                method.literals.extend(names.map(|name| (name.to_owned(), source.clone())));
            }
        }
        layers.insert(node.results[0], layer);
    }
    method.graph.rewrite(|b, node| -> Result<_> {
        let Some(layer) = node.results.first().and_then(|result| layers.get(result)) else {
            return Ok(None);
        };
        let result = match node.op {
            Op::Embedding => layer.look_up(b)?,
            Op::Convolution => layer.convolution(b, node)?,
            _ => layer.linear(b)?,
        };
        Ok(Some(vec![b.cast(result, b.dtype(node.results[0])?)?]))
    })?;
    method.graph.remove_dead_nodes();
    Ok(())
}

impl Layer {
    fn of(trace: &Trace<'_>, node: &Node) -> Option<Self> {
        let is_wide = |&result: &Value| trace.dtype(result) == Some(ScalarType::F64);
        if node.results.first().is_none_or(is_wide) {
            return None;
        }
        if node.op == Op::Embedding {
            let weight = Weight::of(trace, node.args[0].as_value()?, Channels::Rows)?;
            let input = node.args[1].as_value()?;
            return Some(Self { input, weight, bias: None, rounding: Rounding::None });
        }
        let (input, weight, bias) = if node.op == Op::Convolution {
            let channels = match node.arg("transposed")?.as_bool()? {
                true => Channels::OfTransposedFilter { groups: node.arg("groups")?.as_int()? },
                false => Channels::Rows,
            };
            let weight = Weight::of(trace, node.args[1].as_value()?, channels)?;
            (node.args[0].as_value()?, weight, node.args[2].as_value())
        } else {
            let product = trace.graph.product(node)?;
            let channels = if product.transposed { Channels::Columns } else { Channels::Rows };
            (product.input, Weight::of(trace, product.weight, channels)?, product.bias)
        };
        let rounding = Rounding::of(trace, input, node.results[0]);
        let has_kernel = weight.is_per_channel() && rounding != Rounding::None;
        (has_kernel || node.op != Op::Convolution).then_some(Self { input, weight, bias, rounding })
    }

    /// The input, without the rounding that a quantized layer does by itself.
    fn unrounded_input(&self, b: &Builder) -> Result<Value> {
        let x = match self.rounding {
            Rounding::Dynamic(unrounded) => b.view(unrounded, b.sizes(self.input)?)?,
            Rounding::None | Rounding::Static(_) => self.input,
        };
        Ok(b.cast(x, ScalarType::F32)?)
    }

    fn bias(&self, b: &Builder) -> Result<Option<Value>> {
        Ok(self.bias.map(|bias| b.cast(bias, ScalarType::F32)).transpose()?)
    }

    fn encodings(&self) -> Arg {
        match self.rounding {
            Rounding::Static(encodings) => encodings.to_vec().into(),
            Rounding::None | Rounding::Dynamic(_) => Arg::None,
        }
    }

    fn linear(&self, b: &Builder) -> Result<Value> {
        let bias = self.bias(b)?;
        let is_static = matches!(self.rounding, Rounding::Static(_));
        if is_static && self.weight.is_per_channel() {
            let values = b.constant(self.weight.values.clone());
            let scales = b.constant(self.weight.channel_scales()?);
            let args = args![self.unrounded_input(b)?, values, scales, bias, self.encodings()];
            return Ok(b.call(Op::QuantizedLinear, args)?);
        }
        let values = self.weight.narrowest()?;
        if matches!(self.rounding, Rounding::Dynamic(_))
            && self.weight.zero_points.is_none()
            && let Some(scales) = values.scales_for_integer_product(&self.weight.scales)
        {
            let args =
                args![self.unrounded_input(b)?, b.constant(values), b.constant(scales), bias];
            return Ok(b.call(Op::QuantizedLinear, args)?);
        }
        let x = b.cast(self.input, ScalarType::F32)?;
        let scales = b.constant(self.weight.scales.clone());
        let zero_points = self.weight.zero_points.clone().map(|it| b.constant(it));
        Ok(b.call(Op::WeightOnlyLinear, args![x, b.constant(values), scales, zero_points, bias])?)
    }

    fn convolution(&self, b: &Builder, node: &Node) -> Result<Value> {
        let values = b.constant(self.weight.values.clone());
        let mut args = args![self.unrounded_input(b)?, values, self.bias(b)?];
        args.extend_from_slice(&node.args[3..]);
        args.extend(args![b.constant(self.weight.channel_scales()?), self.encodings()]);
        Ok(b.call(Op::QuantizedConvolution, args)?)
    }

    fn look_up(&self, b: &Builder) -> Result<Value> {
        let rows = |table| b.embedding(b.constant(table), self.input);
        let values = rows(self.weight.narrowest()?)?;
        let zero_points = self.weight.zero_points.clone().map(rows).transpose()?;
        Ok(b.dequantize(values, rows(self.weight.scales.clone())?, zero_points)?)
    }
}
