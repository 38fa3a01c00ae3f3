//! Symmetric integer weights, with scales that are searched for the least squared error.

use std::hash::{Hash, Hasher};
use std::io::{self, Write};
use std::sync::{Arc, OnceLock};

use unladen_tensor::{Bytes, ScalarType, bf16};

use super::{Constant, Recipe, Scheme, float, rotation};
use crate::{Error, Result};

/// The fractions of the scale that just spans a group's values, among which its scale is chosen.
/// A smaller scale clips the extremes, and rounds the rest more finely.
const FRACTIONS: [f32; 12] = [1.0, 0.98, 0.96, 0.94, 0.92, 0.9, 0.87, 0.84, 0.8, 1.03, 1.06, 1.1];
/// Keeps a product of scales clear of subnormal numbers, and the scale of zeros above zero.
const MIN_SCALE: f32 = 1e-20;

fn scheme_name(scheme: Scheme) -> &'static str {
    match scheme {
        Scheme::Int4 => "int4",
        Scheme::Int8 => "int8",
    }
}

fn range(scheme: Scheme) -> (f32, f32) {
    match scheme {
        Scheme::Int4 => (-8.0, 7.0),
        Scheme::Int8 => (-127.0, 127.0),
    }
}

fn scale_dtype(scheme: Scheme) -> ScalarType {
    match scheme {
        Scheme::Int4 => ScalarType::BF16,
        Scheme::Int8 => ScalarType::F32,
    }
}

fn group_len(scheme: Scheme, matrix: &Constant) -> usize {
    match scheme {
        Scheme::Int4 => Scheme::GROUP,
        Scheme::Int8 => matrix.shape()[1],
    }
}

/// The nearest level to `scaled`.
#[inline]
fn level(scheme: Scheme, scaled: f32) -> f32 {
    // Adding this leaves no bits for a fraction. Unlike `round`, it vectorizes on any CPU.
    const ROUNDER: f32 = 12_582_912.0;
    let (low, high) = range(scheme);
    let raised = if scaled < low { low } else { scaled };
    (if raised > high { high } else { raised }) + ROUNDER - ROUNDER
}

fn best_scale(scheme: Scheme, group: &[f32]) -> f32 {
    let (low, high) = range(scheme);
    let (least, most) = group.iter().fold((0.0_f32, 0.0_f32), |(a, b), &x| (a.min(x), b.max(x)));
    let spanning = (least / low).max(most / high).max(MIN_SCALE);
    let stored =
        |scale| if scheme == Scheme::Int4 { bf16::from_f32(scale).to_f32() } else { scale };
    let scored = FRACTIONS.map(|fraction| {
        let scale = stored(spanning * fraction);
        (squared_error(scheme, group, scale) * fraction * fraction, scale)
    });
    scored.into_iter().fold(scored[0], |best, next| if next.0 < best.0 { next } else { best }).1
}

/// In units of the scale, so that it can neither overflow nor vanish.
fn squared_error(scheme: Scheme, group: &[f32], scale: f32) -> f32 {
    let inverse = scale.recip();
    let error = |value: f32| (value * inverse - level(scheme, value * inverse)).powi(2);
    let (blocks, rest) = group.as_chunks::<8>();
    let mut sums = [0.0; 8];
    for block in blocks {
        sums.iter_mut().zip(block).for_each(|(sum, &value)| *sum += error(value));
    }
    sums.into_iter().chain(rest.iter().copied().map(error)).sum()
}

/// A matrix and its scheme. It keeps the scales once they are found, since the values need them.
pub(super) struct Quantization {
    pub(super) matrix: Constant,
    pub(super) scheme: Scheme,
    /// Whether the rows are [rotated](rotation) first.
    pub(super) rotated: bool,
    scales: OnceLock<Bytes>,
}

impl Constant {
    /// The integer values and the scales of a floating-point matrix.
    pub(crate) fn quantize(&self, scheme: Scheme, rotated: bool) -> Result<[Self; 2]> {
        let is_whole = |len: usize| {
            len > 0 && (scheme == Scheme::Int8 && !rotated || len.is_multiple_of(Scheme::GROUP))
        };
        let (rows, len) = match *self.shape() {
            [rows, len] if self.dtype().is_float() && is_whole(len) => (rows, len),
            _ => {
                return Err(Error::Constant(format!("{self:?} cannot be quantized to {scheme:?}")));
            }
        };
        let (dtype, values, scales) = match scheme {
            Scheme::Int4 => (ScalarType::U8, [rows, len / 2], vec![rows, len / Scheme::GROUP]),
            Scheme::Int8 => (ScalarType::I8, [rows, len], vec![rows]),
        };
        let how = Arc::new(Quantization {
            matrix: self.clone(),
            scheme,
            rotated,
            scales: OnceLock::new(),
        });
        Ok([
            Self::new(dtype, &values, Recipe::QuantizedValues(how.clone()))?,
            Self::new(scale_dtype(scheme), &scales, Recipe::QuantizedScales(how))?,
        ])
    }

    /// The `f32` matrix that these quantized values and their `scales` stand for.
    pub(crate) fn dequantize(&self, scales: &Self, scheme: Scheme, rotated: bool) -> Result<Self> {
        let bytes = self.to_bytes()?;
        let mut values: Vec<f32> = match scheme {
            Scheme::Int8 => bytes.iter().map(|&byte| f32::from(byte as i8)).collect(),
            Scheme::Int4 => {
                let nibbles = bytes.iter().flat_map(|byte| [byte & 15, byte >> 4]);
                nibbles.map(|nibble| f32::from(nibble) - 8.0).collect()
            }
        };
        let mut factors = Vec::new();
        float::decode(ScalarType::F32, &scales.cast(ScalarType::F32)?.to_bytes()?, &mut factors);
        let Some(group_len @ 1..) = values.len().checked_div(factors.len()) else {
            return Err(Error::Constant(format!("{scales:?} are not the scales of {self:?}")));
        };
        for (group, factor) in values.chunks_mut(group_len).zip(factors) {
            group.iter_mut().for_each(|value| *value *= factor);
        }
        if rotated {
            rotation::rotate(&mut values);
        }
        Self::literal(ScalarType::F32, &[values.len()], Bytes::from_vec(values))
    }
}

impl Quantization {
    pub(super) fn name(&self) -> String {
        format!("{}{}", if self.rotated { "rotated." } else { "" }, scheme_name(self.scheme))
    }

    pub(super) fn scales(&self) -> Result<Bytes> {
        if let Some(scales) = self.scales.get() {
            return Ok(scales.clone());
        }
        let (mut scales, mut is_finite) = (Vec::new(), true);
        self.for_each_group(&mut |group| {
            is_finite &= group.iter().fold(true, |all, value| all & value.is_finite());
            scales.push(best_scale(self.scheme, group));
            Ok(())
        })?;
        if !is_finite {
            let problem = "holds an infinity or a NaN, and cannot be quantized";
            return Err(Error::Constant(format!("{:?} {problem}", self.matrix)));
        }
        let mut bytes = Vec::new();
        float::encode(scale_dtype(self.scheme), &scales, &mut bytes);
        Ok(self.scales.get_or_init(|| bytes.into()).clone())
    }

    pub(super) fn write_values(&self, sink: &mut dyn Write) -> Result<()> {
        let mut scales = Vec::new();
        float::decode(scale_dtype(self.scheme), &self.scales()?, &mut scales);
        let (mut scales, mut bytes) = (scales.into_iter(), Vec::new());
        let mut sink = io::BufWriter::with_capacity(1 << 18, sink);
        self.for_each_group(&mut |group| {
            let inverse = scales.next().map_or(0.0, f32::recip);
            let level = |value: f32| level(self.scheme, value * inverse) as i8;
            bytes.clear();
            match self.scheme {
                Scheme::Int8 => bytes.extend(group.iter().map(|&value| level(value) as u8)),
                Scheme::Int4 => {
                    let pairs = group.as_chunks::<2>().0.iter();
                    let nibbles = pairs.map(|pair| pair.map(|value| (level(value) + 8) as u8));
                    bytes.extend(nibbles.map(|[low, high]| high << 4 | low));
                }
            }
            sink.write_all(&bytes)
        })?;
        Ok(sink.flush()?)
    }

    fn for_each_group(&self, visit: Visit<'_>) -> Result<()> {
        let (dtype, len) = (self.matrix.dtype(), group_len(self.scheme, &self.matrix));
        let (partial, values) = (Vec::new(), Vec::new());
        self.matrix.write_to(&mut Groups {
            dtype,
            bytes: len * dtype.size(),
            rotated: self.rotated,
            partial,
            values,
            visit,
        })
    }
}

type Visit<'a> = &'a mut dyn FnMut(&[f32]) -> io::Result<()>;

/// Cuts a stream of floats into groups of equal length.
struct Groups<'a> {
    dtype: ScalarType,
    bytes: usize,
    rotated: bool,
    partial: Vec<u8>,
    values: Vec<f32>,
    visit: Visit<'a>,
}

impl Write for Groups<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let taken = bytes.len().min(self.bytes - self.partial.len());
        self.partial.extend_from_slice(&bytes[..taken]);
        if self.partial.len() == self.bytes {
            float::decode(self.dtype, &self.partial, &mut self.values);
            self.partial.clear();
            if self.rotated {
                rotation::rotate(&mut self.values);
            }
            (self.visit)(&self.values)?;
        }
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl PartialEq for Quantization {
    fn eq(&self, other: &Self) -> bool {
        self.matrix == other.matrix && (self.scheme, self.rotated) == (other.scheme, other.rotated)
    }
}

impl Eq for Quantization {}

impl Hash for Quantization {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.matrix.hash(state);
    }
}
