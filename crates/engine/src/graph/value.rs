//! The tensors of a graph, and the constants behind some of them.

use unladen_backend_api::{Error, Result};
use unladen_tensor::{Bytes, ScalarType};

use super::Dims;

/// An index into [`Graph::values`](super::Graph::values).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ValueId(pub usize);

/// An index into [`Graph::constants`](super::Graph::constants).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ConstantId(pub usize);

#[derive(Clone, Debug, PartialEq)]
pub struct Value {
    pub datatype: Datatype,
    /// Exact for a constant. Of the others, only the element count matters, as an upper bound.
    pub dims: Dims,
    pub role: Role,
    /// Present exactly if the datatype is quantized.
    pub quantization: Option<Quantization>,
}

/// Where a value comes from or goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Internal,
    /// The call's argument at this position.
    Input(usize),
    /// Likewise. Later nodes may read it too.
    Output(usize),
    Constant(ConstantId),
}

/// In the quantized types, `c` is per channel, `b` per block and `d` dynamic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Datatype {
    F32,
    F16,
    Bf16,
    Int32,
    Qint8,
    Quint8,
    Qint32,
    Qcint8,
    Qcint32,
    Qcint4,
    Qdint8,
    Qbint4,
    /// Bytes of 0 or 1. Nodes compute on them as `f32`, as they do on 16-bit floats.
    Bool,
    /// A number that a program computes, which is the value's one dimension. It has no bytes.
    Size,
}

impl Datatype {
    pub fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F16 | Self::Bf16)
    }

    pub fn is_quantized(self) -> bool {
        !self.is_computed_as_f32() && !matches!(self, Self::Int32 | Self::Size)
    }

    pub fn is_half(self) -> bool {
        matches!(self, Self::F16 | Self::Bf16)
    }

    pub fn is_computed_as_f32(self) -> bool {
        self.is_float() || self == Self::Bool
    }

    /// Fails unless a program's tensor of `dtype` holds such elements.
    pub fn require_stored_as(self, dtype: ScalarType) -> Result<()> {
        let plain = match dtype {
            ScalarType::QI8 => ScalarType::I8,
            ScalarType::QU8 => ScalarType::U8,
            ScalarType::QI32 => ScalarType::I32,
            other => other,
        };
        let expected = self.storage();
        if plain != expected {
            let problem = format!("it is {dtype}, but the graph has {expected}");
            return Err(Error::invalid_argument(problem));
        }
        Ok(())
    }

    /// The same for an output, which may be indices that the program holds as `i64`.
    pub fn require_written_as(self, dtype: ScalarType) -> Result<()> {
        match (self, dtype) {
            (Self::Int32, ScalarType::I64) => Ok(()),
            _ => self.require_stored_as(dtype),
        }
    }

    /// The type of the elements, or of the bytes that hold two each.
    pub fn storage(self) -> ScalarType {
        match self {
            Self::F32 => ScalarType::F32,
            Self::F16 => ScalarType::F16,
            Self::Bf16 => ScalarType::BF16,
            Self::Int32 | Self::Qint32 | Self::Qcint32 => ScalarType::I32,
            Self::Qint8 | Self::Qcint8 | Self::Qdint8 => ScalarType::I8,
            Self::Quint8 | Self::Qcint4 | Self::Qbint4 => ScalarType::U8,
            Self::Bool => ScalarType::Bool,
            Self::Size => ScalarType::I64,
        }
    }

    /// Whether an element means the same wherever it is moved.
    pub fn is_movable(self) -> bool {
        self.is_float() || matches!(self, Self::Int32 | Self::Qint8 | Self::Quint8 | Self::Qint32)
    }

    pub fn is_packed(self) -> bool {
        matches!(self, Self::Qcint4 | Self::Qbint4)
    }
}

#[derive(Clone, Debug, PartialEq)]
#[allow(clippy::enum_variant_names, reason = "these are the usual terms")]
pub enum Quantization {
    PerTensor {
        scale: f32,
        zero_point: i32,
    },
    /// Stored scales are `f32`.
    PerChannel {
        axis: usize,
        scales: Scales,
    },
    /// Stored scales are `bf16`.
    PerGroup {
        axis: usize,
        group_size: usize,
        scales: Scales,
    },
    /// Found at run time. The last `token_dims` dimensions share a scale and a zero point.
    PerToken {
        token_dims: usize,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Scales {
    Inline(Vec<f32>),
    Stored { constant: ConstantId, count: usize },
}

impl Value {
    /// A value that is not quantized, and that only nodes see.
    pub fn internal(datatype: Datatype, dims: Dims) -> Self {
        Self { datatype, dims, role: Role::Internal, quantization: None }
    }

    /// The bytes that this value takes when it has `dims`.
    ///
    /// Rows of 4-bit elements are padded to whole bytes. Dynamically quantized elements are padded
    /// to a multiple of eight bytes, and followed by eight bytes of parameters for each token.
    pub fn byte_len(&self, dims: &Dims) -> usize {
        match self.quantization {
            _ if self.datatype == Datatype::Size => 0,
            _ if self.datatype.is_packed() => dims.rows() * dims.width().div_ceil(2),
            Some(Quantization::PerToken { token_dims }) => {
                let tokens: usize = dims.iter().rev().skip(token_dims).product();
                dims.numel().next_multiple_of(8) + 8 * tokens
            }
            _ => dims.numel() * self.datatype.storage().size(),
        }
    }
}

/// The bytes of a weight or of its scales.
#[derive(Clone, Debug, PartialEq)]
pub enum Constant {
    /// In the named data.
    Named { key: String, len: usize },
    /// In the blob.
    Inline(Bytes),
}

impl Constant {
    #[allow(clippy::len_without_is_empty, reason = "an empty one is nothing special")]
    pub fn len(&self) -> usize {
        match self {
            Self::Named { len, .. } => *len,
            Self::Inline(bytes) => bytes.len(),
        }
    }
}
