//! Integer kernels for tensors quantized to 8 and 4 bits.
//!
//! Weights are read as files store them. A product rearranges the few that it is about to use in
//! scratch memory, which costs about as much as five more rows of input, unless its caller keeps
//! them prepacked. Sums are exact in `i32` on every instruction set, and wrap beyond it.

mod convert;
mod elementwise;
mod packed;
mod pool;
mod product;
#[cfg(test)]
mod tests;

use std::ops::RangeInclusive;

use bytemuck::{Pod, Zeroable};

pub use convert::{dequantize, quantize, quantize_rows};
pub use elementwise::{Binary, Table, binary, requantize};
pub use packed::Engine;
pub use pool::{global_average, max_pool};
pub use product::{GROUP_UNIT, Kind, Operands, Output, Product, Scales, Storage};

/// The meaning of an int8 value `q`, which is `(q - zero_point) * scale`.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Affine {
    /// The distance between neighbouring values.
    pub scale: f32,
    /// The value that stands for zero, within the range of `i8`.
    pub zero_point: i32,
}

impl Affine {
    /// The nearest value to `real`, ties to even.
    pub fn quantize(self, real: f32) -> i8 {
        ((real * self.scale.recip()).round_ties_even() + self.zero_point as f32) as i8
    }

    /// What `value` stands for.
    pub fn dequantize(self, value: i8) -> f32 {
        (i32::from(value) - self.zero_point) as f32 * self.scale
    }
}

/// How results become int8: their meaning, and the range to which they are limited.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Encoding {
    affine: Affine,
    min: i8,
    max: i8,
}

impl Encoding {
    /// Limits results to `bounds`, which are real numbers and may be infinite.
    pub fn new(affine: Affine, bounds: RangeInclusive<f32>) -> Self {
        let (min, max) = (affine.quantize(*bounds.start()), affine.quantize(*bounds.end()));
        Self { affine, min: min.min(max), max }
    }

    fn encode(self, real: f32) -> i8 {
        self.affine.quantize(real).clamp(self.min, self.max)
    }
}

impl From<Affine> for Encoding {
    fn from(affine: Affine) -> Self {
        Self { affine, min: i8::MIN, max: i8::MAX }
    }
}
