//! The nodes and weights of quantized layers.

use unladen_exporter::graph::{Arg, Size};
use unladen_exporter::{Constant, Result};
use unladen_tensor::ScalarType;

use super::translate::Translator;
use crate::graph::{Datatype, Op, Quantization, Role, Scales, ValueId};

/// What the elements of an int8 value stand for.
#[derive(Clone, Copy)]
pub(super) struct Encoding {
    pub(super) scale: f32,
    pub(super) zero_point: i32,
}

impl Encoding {
    /// Those of a layer's input and result, if they are fixed.
    pub(super) fn pair(encodings: Option<&Arg>) -> Option<[Self; 2]> {
        let Arg::Floats(numbers) = encodings? else { return None };
        let (&[input, output], _) = numbers.as_chunks() else { return None };
        let encoding =
            |[scale, zero]: [f64; 2]| Self { scale: scale as f32, zero_point: zero as i32 };
        Some([input, output].map(encoding))
    }

    fn quantization(self) -> Quantization {
        Quantization::PerTensor { scale: self.scale, zero_point: self.zero_point }
    }
}

/// A linear layer or a convolution with an integer filter.
pub(super) struct QuantizedLayer {
    /// A `FullyConnected` or a `Convolution`.
    pub(super) op: Op,
    /// As XNNPACK stores it.
    pub(super) filter: Constant,
    /// The axis of the filter along which the outputs lie.
    pub(super) axis: usize,
    pub(super) scales: Constant,
    pub(super) bias: Option<Constant>,
    /// Without them, the input is quantized over its own range in each call.
    pub(super) encodings: Option<[Encoding; 2]>,
}

impl Translator<'_> {
    /// Adds a layer from the floats `input` to floats that have `sizes` in memory.
    pub(super) fn quantized_layer(
        &mut self,
        input: ValueId,
        layer: &QuantizedLayer,
        sizes: Vec<Size>,
    ) -> Result<ValueId> {
        let Some([from, to]) = layer.encodings else {
            let token_dims = if matches!(layer.op, Op::Convolution(_)) { 3 } else { 1 };
            let quantization = Quantization::PerToken { token_dims };
            let input = self.convert(input, Datatype::Qdint8, Some(quantization));
            let mut inputs = vec![input, self.filter(layer)];
            inputs.extend(layer.bias.as_ref().map(|bias| self.weight(bias)));
            let output = self.add_node(layer.op, inputs, sizes);
            self.graph.values[output.0].datatype = Datatype::F32;
            return Ok(output);
        };
        let input = self.convert(input, Datatype::Qint8, Some(from.quantization()));
        let mut inputs = vec![input, self.filter(layer)];
        if let Some(bias) = &layer.bias {
            let [values, scales] = bias.quantize_bias(&layer.scales, from.scale)?;
            let bias = self.weight(&values);
            let quantization = Quantization::PerChannel { axis: 0, scales: self.scales(&scales) };
            self.graph.values[bias.0].datatype = Datatype::Qcint32;
            self.graph.values[bias.0].quantization = Some(quantization);
            inputs.push(bias);
        }
        let output = self.add_node(layer.op, inputs, sizes);
        self.graph.values[output.0].quantization = Some(to.quantization());
        Ok(self.convert(output, Datatype::F32, None))
    }

    /// The floats nearest to `input` that int8 with this encoding can hold.
    pub(super) fn round(&mut self, input: ValueId, encoding: Encoding) -> ValueId {
        let integers = self.convert(input, Datatype::Qint8, Some(encoding.quantization()));
        self.convert(integers, Datatype::F32, None)
    }

    /// `input` in another datatype. Each conversion is made once.
    fn convert(
        &mut self,
        input: ValueId,
        datatype: Datatype,
        quantization: Option<Quantization>,
    ) -> ValueId {
        let is_same = |id: &&ValueId| {
            self.graph[**id].datatype == datatype && self.graph[**id].quantization == quantization
        };
        if let Some(&earlier) = self.conversions.get(&input).into_iter().flatten().find(is_same) {
            return earlier;
        }
        let output = self.add_like(Op::Convert, input);
        self.graph.values[output.0].datatype = datatype;
        self.graph.values[output.0].quantization = quantization;
        self.conversions.entry(input).or_default().push(output);
        output
    }

    fn filter(&mut self, layer: &QuantizedLayer) -> ValueId {
        let role = Role::Constant(self.store(&layer.filter));
        let scales = self.scales(&layer.scales);
        let axis = layer.axis;
        let mut shape = layer.filter.shape().to_vec();
        let (datatype, quantization) = if layer.filter.dtype() == ScalarType::U8 {
            shape[1] *= 2;
            let group_size = shape[1] / layer.scales.shape()[1];
            (Datatype::Qbint4, Quantization::PerGroup { axis, group_size, scales })
        } else {
            (Datatype::Qcint8, Quantization::PerChannel { axis, scales })
        };
        let filter = self.add_value(datatype, shape.iter().map(Size::from).collect(), role);
        self.graph.values[filter.0].quantization = Some(quantization);
        filter
    }

    fn scales(&mut self, scales: &Constant) -> Scales {
        Scales::Stored { constant: self.store(scales), count: scales.layout().numel() }
    }
}
