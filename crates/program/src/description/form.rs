//! How a constant follows from the parameters of a checkpoint.

use serde::{Deserialize, Serialize};

use super::Dtype;

/// The closed set of derivations that a refit can repeat on another checkpoint.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs, reason = "each variant explains its fields")]
pub enum Form {
    /// The parameter of this name, unchanged.
    Parameter(String),
    /// The same elements in another shape.
    Reshape { of: Box<Form>, shape: Vec<usize> },
    /// The axes in another order.
    Permute { of: Box<Form>, axes: Vec<usize> },
    /// The same values in another type.
    Cast { of: Box<Form>, dtype: Dtype },
    /// A filter times a batch norm's scale, which has the shape `channels` and is broadcast.
    BatchNormFilter { of: Box<Form>, norm: Box<NormForm>, channels: Vec<usize> },
    /// What a batch norm makes of a bias, or of zeros.
    BatchNormBias { of: Option<Box<Form>>, norm: Box<NormForm> },
    /// The integers of a quantized matrix, whose rows may be `rotated` first.
    QuantizedValues { of: Box<Form>, scheme: Scheme, rotated: bool },
    /// The scales that go with those.
    QuantizedScales { of: Box<Form>, scheme: Scheme, rotated: bool },
    /// An `i8` matrix of values from -8 to 7, packed as [`Scheme::Int4`] has them.
    Nibbles { of: Box<Form> },
}

/// The operands of a batch norm.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NormForm {
    /// The learned scale.
    pub weight: Option<Form>,
    /// The learned shift.
    pub bias: Option<Form>,
    /// The running mean.
    pub mean: Form,
    /// The running variance.
    pub variance: Form,
    /// As text, which JSON libraries cannot round.
    pub epsilon: String,
}

/// How a matrix is quantized. Both are layouts that XNNPACK reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scheme {
    /// Two values to a `u8`, the first in its low half and each plus 8, with a `bf16` scale for
    /// each [`GROUP`](Self::GROUP) of a row.
    Int4,
    /// `i8`, with an `f32` scale for each row.
    Int8,
}

impl Scheme {
    /// How many 4-bit values share a scale.
    pub const GROUP: usize = 32;
}

impl Form {
    /// The names of the parameters that it reads, with the main one first.
    pub fn parameters(&self) -> Vec<&str> {
        let mut operands: Vec<&Self> = Vec::new();
        match self {
            Self::Parameter(name) => return vec![name],
            Self::Reshape { of, .. }
            | Self::Permute { of, .. }
            | Self::Cast { of, .. }
            | Self::Nibbles { of }
            | Self::QuantizedValues { of, .. }
            | Self::QuantizedScales { of, .. } => operands.push(of),
            Self::BatchNormFilter { of, norm, .. } => {
                operands.push(of);
                operands.extend(norm.operands());
            }
            Self::BatchNormBias { of, norm } => {
                operands.extend(of.as_deref());
                operands.extend(norm.operands());
            }
        }
        operands.into_iter().flat_map(Self::parameters).collect()
    }
}

impl NormForm {
    fn operands(&self) -> impl Iterator<Item = &Form> {
        self.bias.iter().chain(&self.weight).chain([&self.mean, &self.variance])
    }
}
