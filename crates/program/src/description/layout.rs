//! Types and shapes, as a description spells them.

use serde::{Deserialize, Serialize};
use unladen_tensor::{Layout, ScalarType, TensorError};

/// An element type, spelled by its name, such as `f32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "&'static str")]
pub struct Dtype(pub ScalarType);

impl TryFrom<String> for Dtype {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let mut all = (0..=i8::MAX).filter_map(|code| ScalarType::from_code(code.into()));
        let dtype = all.find(|dtype| dtype.name() == name);
        dtype.map(Self).ok_or_else(|| format!("{name:?} is not an element type"))
    }
}

impl From<Dtype> for &'static str {
    fn from(dtype: Dtype) -> Self {
        dtype.0.name()
    }
}

/// The type and the shape of a tensor in row-major order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LayoutRecord {
    dtype: Dtype,
    shape: Vec<usize>,
}

impl LayoutRecord {
    /// The record of `layout`, whatever its dim order.
    pub fn new(layout: Layout) -> Self {
        Self { dtype: Dtype(layout.dtype()), shape: layout.shape().to_vec() }
    }

    /// The record of `len` plain bytes.
    pub fn bytes(len: usize) -> Self {
        Self { dtype: Dtype(ScalarType::U8), shape: vec![len] }
    }

    /// The layout, unless no tensor can have that shape.
    pub fn parse(&self) -> Result<Layout, TensorError> {
        Layout::new(self.dtype.0, &self.shape)
    }
}
