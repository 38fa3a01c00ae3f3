//! Convolutions of each channel over the last few tokens.

use unladen_exporter::args;
use unladen_exporter::graph::{Op, Value};
use unladen_tensor::ScalarType::F32;

use super::{Decoder, Layer, width_of};
use crate::Result;
use crate::export::blocks::ShortConvolution;

impl Decoder<'_> {
    pub(super) fn short_convolution(
        &self,
        x: Value,
        layer: &Layer,
        block: &ShortConvolution,
    ) -> Result<Value> {
        let b = self.b;
        let width = self.architecture.width;
        let all = self.linear(x, &layer.part("conv.in_proj"), 3 * width, block.has_bias)?;
        let [input_gate, output_gate, x] = self.split(all, [width; 3])?;
        let convolved = self.convolve(b.mul(input_gate, x)?, &layer.part("conv.conv"), block)?;
        let gated = self.needed(b.mul(output_gate, convolved)?, layer)?;
        self.linear(gated, &layer.part("conv.out_proj"), width, block.has_bias)
    }

    /// The convolution `name`, which keeps the inputs that the next call needs.
    pub(super) fn convolve(&self, x: Value, name: &str, block: &ShortConvolution) -> Result<Value> {
        let b = self.b;
        let channels = width_of(b, x)?;
        let filter =
            self.parameters.get(b, &format!("{name}.weight"), &[channels, 1, block.taps])?;
        let bias = self.parameters.bias(b, name, channels, block.has_bias)?;
        let extended = self.after_history(x, name, block.taps - 1)?;
        let by_channel = b.transpose(extended, 1, 2)?;
        let args = args![by_channel, filter, bias, [1], [0], [1], false, [0], channels as i64];
        Ok(b.transpose(b.call(Op::Convolution, args)?, 1, 2)?)
    }

    /// `x` after the `len` tokens that came before it, which are zeros at the start of a text.
    fn after_history(&self, x: Value, name: &str, len: usize) -> Result<Value> {
        if len == 0 {
            return Ok(x);
        }
        let b = self.b;
        let history =
            b.zeroed_state(&format!("{name}.history"), F32, &[1, len, width_of(b, x)?])?;
        let extended = b.cat(&[b.mul(history, self.follows_a_token(self.start)?)?, x], 1)?;
        b.update(history, b.narrow(extended, 1, &self.length, len)?)?;
        Ok(extended)
    }

    /// 0 for position 0, and 1 for any other. State is multiplied by it, so that a caller starts a
    /// new text as with a cache: by going back to position 0.
    pub(super) fn follows_a_token(&self, positions: Value) -> Result<Value> {
        Ok(self.b.cast(self.b.binary(Op::Gt, positions, 0)?, F32)?)
    }
}
