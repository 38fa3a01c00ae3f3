//! Constants as lazy recipes over byte handles.
//!
//! Deriving a constant costs nothing: no weight is read until the result is written, and then it
//! is evaluated a chunk at a time. A constant remembers the parameters it comes from, which decide
//! the file it goes to and let `refit` make it again from another checkpoint.

mod batch_norm;
mod float;
mod form;
mod label;
mod quantize;
mod rotation;
mod stream;
#[cfg(test)]
mod tests;
mod view;

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use unladen_tensor::{Bytes, Element, Layout, Scalar, ScalarType, Tensor};

pub use batch_norm::BatchNorm;
pub(crate) use form::{Form, parse_dtype};
pub(crate) use quantize::Scheme;

use crate::{Error, Result};
use quantize::Quantization;
use view::View;
pub(crate) use view::restride;

/// A tensor whose value is known at export. Its elements are always in row-major order.
///
/// Clones are cheap. Two constants are equal if they are made in the same way from the same
/// parameters, or from literals with the same bytes.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Constant(Arc<Inner>);

#[derive(PartialEq, Eq, Hash)]
struct Inner {
    layout: Layout,
    recipe: Recipe,
}

#[derive(PartialEq, Eq, Hash)]
enum Recipe {
    Stored(Stored),
    Reshape(Constant),
    Permute(Constant, Vec<usize>),
    Cast(Constant),
    Slice {
        source: Constant,
        axis: usize,
        start: usize,
        step: usize,
    },
    /// A filter times a batch norm's scale, which has the shape `channels` and is broadcast.
    NormalizedFilter {
        filter: Constant,
        norm: BatchNorm,
        channels: Vec<usize>,
    },
    NormalizedBias {
        bias: Option<Constant>,
        norm: BatchNorm,
    },
    QuantizedValues(Arc<Quantization>),
    QuantizedScales(Arc<Quantization>),
    Computed(Computed),
}

/// A tensor that a checkpoint holds: one of PyTorch's parameters or persistent buffers.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Parameter {
    names: Vec<String>,
}

impl Parameter {
    /// Its name in a `state_dict`, such as `conv1.weight`.
    pub fn name(&self) -> &str {
        &self.names[0]
    }

    /// Its name, and then those of the parameters that are tied to it.
    pub fn names(&self) -> &[String] {
        &self.names
    }
}

struct Stored {
    view: View,
    parameter: Option<Parameter>,
}

impl PartialEq for Stored {
    fn eq(&self, other: &Self) -> bool {
        self.parameter == other.parameter
            && self.view.strides == other.view.strides
            && self.view.bytes == other.view.bytes
    }
}

impl Eq for Stored {}

impl Hash for Stored {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match &self.parameter {
            Some(parameter) => parameter.hash(state),
            None => self.view.bytes[..self.view.bytes.len().min(256)].hash(state),
        }
    }
}

/// Evaluates a whole tensor.
pub(crate) type Compute = Arc<dyn Fn() -> Result<Bytes> + Send + Sync>;

/// The result of an arbitrary computation, which `refit` cannot repeat.
struct Computed {
    /// The stored parameters that went into it.
    sources: Vec<Constant>,
    /// A hash of the call, and of how its inputs are made.
    fingerprint: String,
    compute: Compute,
}

impl PartialEq for Computed {
    fn eq(&self, other: &Self) -> bool {
        self.fingerprint == other.fingerprint && self.sources == other.sources
    }
}

impl Eq for Computed {}

impl Hash for Computed {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.fingerprint.hash(state);
    }
}

impl Constant {
    fn new(dtype: ScalarType, shape: &[usize], recipe: Recipe) -> Result<Self> {
        Ok(Self(Arc::new(Inner { layout: Layout::new(dtype, shape)?, recipe })))
    }

    /// A constant that no checkpoint holds, from its bytes in row-major order.
    pub fn literal(dtype: ScalarType, shape: &[usize], bytes: Bytes) -> Result<Self> {
        let expected = Layout::new(dtype, shape)?.byte_len();
        if bytes.len() != expected {
            return Err(Error::Constant(format!(
                "{dtype} {shape:?} takes {expected} bytes, but {} were given",
                bytes.len()
            )));
        }
        Self::strided(dtype, shape, &view::dense_strides(shape), bytes)
    }

    /// A literal that holds a copy of `values`.
    pub fn from_slice<T: Element>(values: &[T], shape: &[usize]) -> Result<Self> {
        Self::literal(T::TYPE, shape, Bytes::from_vec(values.to_vec()))
    }

    /// A literal whose neighbours along each axis are `strides` elements apart in `bytes`.
    pub fn strided(
        dtype: ScalarType,
        shape: &[usize],
        strides: &[usize],
        bytes: Bytes,
    ) -> Result<Self> {
        let view = View::new(dtype, shape, strides, &bytes)?;
        Self::new(dtype, shape, Recipe::Stored(Stored { view, parameter: None }))
    }

    /// The parameter `name`, from its bytes in row-major order.
    pub fn parameter(name: &str, dtype: ScalarType, shape: &[usize], bytes: Bytes) -> Result<Self> {
        Self::literal(dtype, shape, bytes)?.named(name, &[])
    }

    /// The same values as the parameter `name`, to which the parameters `tied` are tied.
    pub fn named(&self, name: &str, tied: &[String]) -> Result<Self> {
        let names = std::iter::once(name.to_owned()).chain(tied.iter().cloned()).collect();
        let stored = Stored { view: self.to_view()?, parameter: Some(Parameter { names }) };
        Self::new(self.dtype(), self.shape(), Recipe::Stored(stored))
    }

    /// The result of `compute`, which is called whenever the bytes are needed. `call` says in full
    /// what it does with `inputs`.
    pub(crate) fn computed(
        layout: Layout,
        call: &str,
        inputs: &[Constant],
        compute: Compute,
    ) -> Result<Self> {
        let mut sources = Vec::new();
        inputs.iter().for_each(|input| input.collect_sources(&mut sources));
        let sources = sources.into_iter().cloned().collect();
        let fingerprint = label::fingerprint(call, layout, inputs);
        let computed = Computed { sources, fingerprint, compute };
        Self::new(layout.dtype(), layout.shape(), Recipe::Computed(computed))
    }

    /// The type of its elements.
    pub fn dtype(&self) -> ScalarType {
        self.0.layout.dtype()
    }

    /// Its size along each axis.
    pub fn shape(&self) -> &[usize] {
        self.0.layout.shape()
    }

    /// Its dtype and shape, in row-major order.
    pub fn layout(&self) -> Layout {
        self.0.layout
    }

    /// How many bytes it takes when stored.
    pub fn byte_len(&self) -> usize {
        self.0.layout.byte_len()
    }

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

    /// The parameters that it is made from, each once, with the main one first.
    pub fn parameters(&self) -> Vec<&Parameter> {
        self.sources().into_iter().filter_map(Self::as_parameter).collect()
    }

    /// Its [parameters](Self::parameters), as constants.
    pub(crate) fn sources(&self) -> Vec<&Self> {
        let mut sources = Vec::new();
        self.collect_sources(&mut sources);
        sources
    }

    /// Every name of every parameter that it is made from.
    pub(crate) fn names(&self) -> Vec<&str> {
        self.parameters().into_iter().flat_map(Parameter::names).map(String::as_str).collect()
    }

    /// Whether both have the same layout and bytes, however they are made.
    pub(crate) fn has_values_of(&self, other: &Self) -> bool {
        let same_bytes = || matches!((self.to_bytes(), other.to_bytes()), (Ok(a), Ok(b)) if a == b);
        self == other || (self.layout() == other.layout() && same_bytes())
    }

    /// The parameter that this constant is, unchanged.
    pub fn as_parameter(&self) -> Option<&Parameter> {
        match &self.0.recipe {
            Recipe::Stored(stored) => stored.parameter.as_ref(),
            _ => None,
        }
    }

    /// Whether it comes from no parameter, so that a pass may rely on its values.
    pub fn is_literal(&self) -> bool {
        self.parameters().is_empty()
    }

    /// The value of a literal that has one element.
    ///
    /// A parameter gives `None`, since a program must not depend on values that may be swapped.
    pub fn literal_scalar(&self) -> Option<Scalar> {
        if self.byte_len() != self.dtype().size() || !self.is_literal() {
            return None;
        }
        float::scalar(self.dtype(), &self.to_bytes().ok()?)
    }

    /// Evaluates it whole. The tensor shares the source's bytes if they need no change.
    pub fn to_tensor(&self) -> Result<Tensor> {
        Ok(Tensor::from_bytes(self.layout(), self.to_bytes()?)?)
    }

    /// The constant whose bytes this one only gives another shape, or else itself.
    pub(crate) fn unshaped(&self) -> &Self {
        match &self.0.recipe {
            Recipe::Reshape(source) => source,
            _ => self,
        }
    }

    fn inputs(&self) -> Vec<&Constant> {
        match &self.0.recipe {
            Recipe::Stored(_) => Vec::new(),
            Recipe::Reshape(source)
            | Recipe::Permute(source, _)
            | Recipe::Cast(source)
            | Recipe::Slice { source, .. } => vec![source],
            Recipe::NormalizedFilter { filter, norm, .. } => {
                [filter].into_iter().chain(&norm.weight).chain([&norm.variance]).collect()
            }
            Recipe::NormalizedBias { bias, norm } => {
                let learned = bias.iter().chain(&norm.bias).chain(&norm.weight);
                learned.chain([&norm.mean, &norm.variance]).collect()
            }
            Recipe::QuantizedValues(how) | Recipe::QuantizedScales(how) => vec![&how.matrix],
            Recipe::Computed(computed) => computed.sources.iter().collect(),
        }
    }

    fn collect_sources<'a>(&'a self, sources: &mut Vec<&'a Constant>) {
        if self.as_parameter().is_some() && !sources.contains(&self) {
            sources.push(self);
        }
        self.inputs().into_iter().for_each(|input| input.collect_sources(sources));
    }
}

impl fmt::Debug for Constant {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let label = self.label().unwrap_or_else(|| "a literal".to_owned());
        write!(formatter, "{label} ({} {:?})", self.dtype(), self.shape())
    }
}
