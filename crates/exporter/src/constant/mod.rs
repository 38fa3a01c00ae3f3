//! Constants as lazy recipes over byte handles.
//!
//! Deriving a constant costs nothing: no weight is read until the result is written, and then it
//! is evaluated a chunk at a time. A constant remembers the parameters it comes from, which decide
//! the file it goes to and let `refit` make it again from another checkpoint.

mod batch_norm;
mod derive;
mod float;
mod form;
mod integers;
mod label;
mod parameter;
mod quantize;
mod recipe;
mod rotation;
mod stream;
#[cfg(test)]
mod tests;
mod view;

use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use unladen_tensor::{Bytes, Element, Layout, Scalar, ScalarType, Tensor};

pub(crate) use batch_norm::BatchNorm;
pub use parameter::Parameter;
pub(crate) use recipe::Compute;
pub(crate) use unladen_program::description::Scheme;

use crate::{Error, Result};
use recipe::{Computed, Recipe, Stored};
use view::View;
pub(crate) use view::restride;

/// A tensor whose value is known at export. Its elements are always in row-major order.
///
/// Clones are cheap. Two constants are equal if they are made in the same way from the same
/// parameters, or from literals with the same bytes.
#[derive(Clone, PartialEq, Eq)]
pub struct Constant(Arc<Inner>);

#[derive(PartialEq, Eq)]
struct Inner {
    /// Of the other fields. Every pass looks constants up, and a recipe is spread over the heap.
    hash: u64,
    layout: Layout,
    recipe: Recipe,
}

impl Constant {
    fn new(dtype: ScalarType, shape: &[usize], recipe: Recipe) -> Result<Self> {
        let (layout, mut hasher) = (Layout::new(dtype, shape)?, DefaultHasher::new());
        (layout, &recipe).hash(&mut hasher);
        Ok(Self(Arc::new(Inner { hash: hasher.finish(), layout, recipe })))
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

    /// A literal that shares the bytes of `tensor`, in whatever dim order they are.
    pub fn from_tensor(tensor: &Tensor) -> Result<Self> {
        Self::strided(
            tensor.dtype(),
            tensor.shape(),
            &tensor.layout().strides(),
            tensor.bytes().clone(),
        )
    }

    /// A literal whose neighbours along each axis are `strides` elements apart in `bytes`.
    pub(crate) fn strided(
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
        Self::literal(dtype, shape, bytes)?.named(name)
    }

    /// The same values as the parameter `name`.
    pub fn named(&self, name: &str) -> Result<Self> {
        self.tied(name, &[])
    }

    /// The same values as the parameter `name`, to which the parameters `tied` are tied.
    pub fn tied(&self, name: &str, tied: &[String]) -> Result<Self> {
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
        let sources = Self::sources_of(inputs);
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

    /// Whether both have the same layout and bytes, however they are made.
    pub(crate) fn has_values_of(&self, other: &Self) -> bool {
        let same_bytes = || matches!((self.to_bytes(), other.to_bytes()), (Ok(a), Ok(b)) if a == b);
        self == other || (self.layout() == other.layout() && same_bytes())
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
}

impl Hash for Constant {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.0.hash);
    }
}

impl fmt::Debug for Constant {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let label = self.label().unwrap_or_else(|| "a literal".to_owned());
        write!(formatter, "{label} ({} {:?})", self.dtype(), self.shape())
    }
}
