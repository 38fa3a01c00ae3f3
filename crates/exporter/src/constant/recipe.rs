//! How a constant is made, and when two are made alike.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use unladen_tensor::Bytes;

use super::quantize::Quantization;
use super::view::View;
use super::{BatchNorm, Constant, Parameter};
use crate::Result;

#[derive(PartialEq, Eq, Hash)]
pub(super) enum Recipe {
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
    /// Bytes that hold four bits each, packed two to a byte.
    Nibbles(Constant),
    Computed(Computed),
}

pub(super) struct Stored {
    pub(super) view: View,
    pub(super) parameter: Option<Parameter>,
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
pub(super) struct Computed {
    /// The stored parameters that went into it.
    pub(super) sources: Vec<Constant>,
    /// A hash of the call, and of how its inputs are made.
    pub(super) fingerprint: String,
    pub(super) compute: Compute,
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
    /// The constants that it is directly made from.
    pub(super) fn inputs(&self) -> Vec<&Constant> {
        match &self.0.recipe {
            Recipe::Stored(_) => Vec::new(),
            Recipe::Reshape(source)
            | Recipe::Permute(source, _)
            | Recipe::Cast(source)
            | Recipe::Nibbles(source)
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
}
