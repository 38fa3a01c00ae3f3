//! Constants that are another in a new shape, order or type.

use std::io::{self, Write};

use unladen_tensor::{Layout, ScalarType, f16};

use super::{Constant, Recipe, float, view};
use crate::{Error, Result};

impl Constant {
    /// The same elements in another shape.
    pub fn reshape(&self, shape: &[usize]) -> Result<Self> {
        if shape == self.shape() {
            return Ok(self.clone());
        }
        if Layout::new(self.dtype(), shape)?.byte_len() != self.byte_len() {
            return Err(Error::Constant(format!("{self:?} cannot take the shape {shape:?}")));
        }
        match &self.0.recipe {
            Recipe::Reshape(source) => source.reshape(shape),
            _ => Self::new(self.dtype(), shape, Recipe::Reshape(self.clone())),
        }
    }

    /// Reorders the axes: axis `i` of the result is axis `axes[i]` of this constant.
    pub fn permute(&self, axes: &[usize]) -> Result<Self> {
        let rank = self.shape().len();
        if axes.len() != rank || !(0..rank).all(|axis| axes.contains(&axis)) {
            return Err(Error::Constant(format!("{axes:?} does not permute the axes of {self:?}")));
        }
        if let Recipe::Permute(source, first) = &self.0.recipe {
            return source.permute(&view::pick(first, axes));
        }
        if axes.is_sorted() {
            return Ok(self.clone());
        }
        let shape = view::pick(self.shape(), axes);
        Self::new(self.dtype(), &shape, Recipe::Permute(self.clone(), axes.to_vec()))
    }

    /// Converts from one floating-point type to another.
    pub fn cast(&self, dtype: ScalarType) -> Result<Self> {
        if dtype == self.dtype() {
            return Ok(self.clone());
        }
        // Widening loses nothing, so what follows it can start from the original.
        if let Recipe::Cast(source) = &self.0.recipe
            && self.dtype() == ScalarType::F32
            && source.dtype().size() == 2
        {
            return source.cast(dtype);
        }
        if !dtype.is_float() || !self.dtype().is_float() {
            return Err(Error::Constant(format!(
                "{self:?} cannot be cast to {dtype}: both types must be floating-point"
            )));
        }
        Self::new(dtype, self.shape(), Recipe::Cast(self.clone()))
    }

    /// Fails if a cast to `f16` would make an infinity of one of its numbers.
    pub(crate) fn require_range_of_f16(&self) -> Result<()> {
        let mut finder = OverflowFinder { dtype: self.dtype(), values: Vec::new(), found: None };
        self.write_to(&mut finder)?;
        match finder.found {
            None => Ok(()),
            Some(value) => Err(Error::Constant(format!(
                "{self:?} holds {value}, which is too large for f16; store it as bf16"
            ))),
        }
    }

    /// Takes `len` positions along `axis`, `step` apart and beginning at `start`.
    pub fn slice(&self, axis: usize, start: usize, len: usize, step: usize) -> Result<Self> {
        let last = len.saturating_sub(1).checked_mul(step).and_then(|span| span.checked_add(start));
        let fits = |size: usize| len == 0 || last.is_some_and(|last| last < size);
        if step == 0 || !self.shape().get(axis).is_some_and(|&size| fits(size)) {
            return Err(Error::Constant(format!(
                "axis {axis} of {self:?} has no {len} positions from {start} in steps of {step}"
            )));
        }
        if len == self.shape()[axis] {
            return Ok(self.clone());
        }
        let mut shape = self.shape().to_vec();
        shape[axis] = len;
        let step = if len > 1 { step } else { 1 };
        Self::new(self.dtype(), &shape, Recipe::Slice { source: self.clone(), axis, start, step })
    }
}

/// Looks at floats, which are written in whole elements.
struct OverflowFinder {
    dtype: ScalarType,
    values: Vec<f32>,
    found: Option<f32>,
}

impl Write for OverflowFinder {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        float::decode(self.dtype, bytes, &mut self.values);
        let overflows = |value: &f32| value.is_finite() && value.abs() > f16::MAX.to_f32();
        self.found = self.found.or_else(|| self.values.iter().copied().find(overflows));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
