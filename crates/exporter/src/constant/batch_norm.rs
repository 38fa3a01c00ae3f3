//! Folding a batch norm into the filter and bias that come before it.

use std::hash::{Hash, Hasher};

use unladen_tensor::ScalarType;

use super::{Constant, Recipe, float};
use crate::{Error, Result};

/// The constants of a batch norm at inference, each with one element per channel.
#[derive(Clone, Debug)]
pub(crate) struct BatchNorm {
    /// The learned scale; one if absent.
    pub(crate) weight: Option<Constant>,
    /// The learned shift; zero if absent.
    pub(crate) bias: Option<Constant>,
    /// The running mean.
    pub(crate) mean: Constant,
    /// The running variance.
    pub(crate) variance: Constant,
    /// Added to the variance.
    pub(crate) epsilon: f64,
}

impl BatchNorm {
    /// `filter` with each output channel scaled.
    ///
    /// `channels` is the filter's shape with 1 for each axis that does not select a channel.
    pub(crate) fn fold_filter(&self, filter: &Constant, channels: &[usize]) -> Result<Constant> {
        self.check(Some(filter), None)?;
        let shape = filter.shape();
        let broadcasts = channels.len() == shape.len()
            && channels.iter().zip(shape).all(|(&ours, &size)| ours == 1 || ours == size);
        if !broadcasts || [channels.iter().product::<usize>()] != self.mean.shape() {
            return Err(Error::Constant(format!(
                "the channels {channels:?} do not fit both {filter:?} and {:?}",
                self.mean
            )));
        }
        let (norm, channels) = (self.clone(), channels.to_vec());
        let recipe = Recipe::NormalizedFilter { filter: filter.clone(), norm, channels };
        Constant::new(filter.dtype(), shape, recipe)
    }

    /// The bias that goes with the folded filter, as `f32`, given the one it had.
    pub(crate) fn fold_bias(&self, bias: Option<&Constant>) -> Result<Constant> {
        self.check(None, bias)?;
        let recipe = Recipe::NormalizedBias { bias: bias.cloned(), norm: self.clone() };
        Constant::new(ScalarType::F32, self.mean.shape(), recipe)
    }

    fn check(&self, filter: Option<&Constant>, bias: Option<&Constant>) -> Result<()> {
        let vectors = || self.tensors().into_iter().chain([bias]).flatten();
        // The arithmetic is in `f32`, which would cost an `f64` model its precision.
        let is_narrow = |dtype: ScalarType| dtype.is_float() && dtype != ScalarType::F64;
        let is_per_channel = |shape: &[usize]| shape.len() == 1 && shape == self.mean.shape();
        let misfit = vectors()
            .find(|vector| !is_per_channel(vector.shape()))
            .or_else(|| vectors().chain(filter).find(|tensor| !is_narrow(tensor.dtype())));
        misfit.map_or(Ok(()), |tensor| {
            Err(Error::Constant(format!("{tensor:?} does not fit the batch norm {:?}", self.mean)))
        })
    }

    fn tensors(&self) -> [Option<&Constant>; 4] {
        [self.weight.as_ref(), self.bias.as_ref(), Some(&self.mean), Some(&self.variance)]
    }

    /// What each channel is multiplied by.
    pub(super) fn scales(&self) -> Result<Vec<f32>> {
        let weights = self.values(self.weight.as_ref(), 1.0)?;
        let variances = self.values(Some(&self.variance), 1.0)?;
        let scale = |(weight, variance): (f32, f32)| {
            (f64::from(weight) / (f64::from(variance) + self.epsilon).sqrt()) as f32
        };
        Ok(weights.into_iter().zip(variances).map(scale).collect())
    }

    /// What is added to each channel after scaling.
    pub(super) fn shifts(&self, bias: Option<&Constant>) -> Result<Vec<f32>> {
        let (before, mean) = (self.values(bias, 0.0)?, self.values(Some(&self.mean), 0.0)?);
        let (scales, after) = (self.scales()?, self.values(self.bias.as_ref(), 0.0)?);
        Ok((0..mean.len()).map(|c| (before[c] - mean[c]) * scales[c] + after[c]).collect())
    }

    fn values(&self, vector: Option<&Constant>, absent: f32) -> Result<Vec<f32>> {
        let mut values = Vec::new();
        match vector {
            Some(vector) => float::decode(vector.dtype(), &vector.to_bytes()?, &mut values),
            None => values.resize(self.mean.shape()[0], absent),
        }
        Ok(values)
    }
}

impl PartialEq for BatchNorm {
    fn eq(&self, other: &Self) -> bool {
        self.tensors() == other.tensors() && self.epsilon.to_bits() == other.epsilon.to_bits()
    }
}

impl Eq for BatchNorm {}

impl Hash for BatchNorm {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.tensors().hash(state);
    }
}
