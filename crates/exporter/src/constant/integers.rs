//! Constants that follow from weights which are quantized already.

use std::io::Write;
use std::sync::Arc;

use unladen_tensor::{Bytes, Layout, ScalarType};

use super::{Constant, Recipe, Scheme, float};
use crate::{Error, Result};

fn is_nibble(byte: u8) -> bool {
    (-8..=7).contains(&byte.cast_signed())
}

impl Constant {
    /// Whether each of its `i8` values is from -8 to 7.
    pub(crate) fn fits_in_nibbles(&self) -> Result<bool> {
        Ok(self.to_bytes()?.iter().copied().all(is_nibble))
    }

    /// An `i8` matrix of such values, packed as [`Scheme::Int4`] says.
    pub(crate) fn nibbles(&self) -> Result<Self> {
        match *self.shape() {
            [rows, len] if self.dtype() == ScalarType::I8 && len.is_multiple_of(2) => {
                Self::new(ScalarType::U8, &[rows, len / 2], Recipe::Nibbles(self.clone()))
            }
            _ => Err(Error::Constant(format!("{self:?} cannot be packed two to a byte"))),
        }
    }

    pub(super) fn write_nibbles(&self, sink: &mut dyn Write) -> Result<()> {
        const CHUNK_LEN: usize = 1 << 18;
        for chunk in self.to_bytes()?.chunks(CHUNK_LEN) {
            if !chunk.iter().copied().all(is_nibble) {
                return Err(Error::Constant(format!("{self:?} has values of more than four bits")));
            }
            let pairs = chunk.as_chunks::<2>().0.iter();
            let nibbles = pairs.map(|pair| pair.map(|value| value.wrapping_add(8)));
            sink.write_all(&Vec::from_iter(nibbles.map(|[low, high]| high << 4 | low)))?;
        }
        Ok(())
    }

    /// The `[outputs, groups]` of `scales` as a [`QuantizedLinear`](crate::graph::Op) takes them with
    /// this matrix, if it does.
    pub(crate) fn scales_for_integer_product(&self, scales: &Self) -> Option<Self> {
        let (&[outputs, bytes], &[_, groups]) = (self.shape(), scales.shape()) else { return None };
        match self.dtype() {
            ScalarType::I8 => scales.reshape(&[outputs]).ok()?.cast(ScalarType::F32).ok(),
            _ if (2 * bytes).checked_div(groups)?.is_multiple_of(Scheme::GROUP) => {
                scales.cast(ScalarType::BF16).ok()
            }
            _ => None,
        }
    }

    /// This bias as the `i32` that a layer adds to its sums, and the `f32` scales of those. The
    /// layer's weight has `scales`, and its input `input_scale`.
    pub fn quantize_bias(&self, scales: &Self, input_scale: f32) -> Result<[Self; 2]> {
        if self.shape() != scales.shape() {
            return Err(Error::Constant(format!("{self:?} does not fit the scales {scales:?}")));
        }
        let weight_scales = scales.clone();
        let sum_scales = Self::computed(
            Layout::new(ScalarType::F32, self.shape())?,
            &format!("scale by {input_scale:e}"),
            std::slice::from_ref(scales),
            Arc::new(move || {
                let products = floats(&weight_scales)?.into_iter().map(|it| it * input_scale);
                Ok(Bytes::from_vec(products.collect()))
            }),
        )?;
        let inputs = [self.clone(), sum_scales.clone()];
        let [bias, divisors] = inputs.clone();
        let values = Self::computed(
            Layout::new(ScalarType::I32, self.shape())?,
            "quantize",
            &inputs,
            Arc::new(move || {
                let pairs = floats(&bias)?.into_iter().zip(floats(&divisors)?);
                let levels = pairs.map(|(bias, scale)| (bias / scale).round_ties_even() as i32);
                Ok(Bytes::from_vec(levels.collect()))
            }),
        )?;
        Ok([values, sum_scales])
    }
}

fn floats(constant: &Constant) -> Result<Vec<f32>> {
    let mut values = Vec::new();
    float::decode(ScalarType::F32, &constant.cast(ScalarType::F32)?.to_bytes()?, &mut values);
    Ok(values)
}
