//! Recognises a batch norm that is written out as arithmetic, as detectors freeze theirs.

use std::collections::{HashMap, HashSet};

use crate::graph::{Body, Graph, Node, Op, Value};
use crate::{BatchNorm, Constant};

pub(super) struct Scope<'a> {
    pub(super) graph: &'a Graph,
    pub(super) body: &'a Body,
    pub(super) producers: &'a HashMap<Value, usize>,
    pub(super) uses: &'a [usize],
    pub(super) pinned: &'a HashSet<Value>,
}

impl Scope<'_> {
    /// The convolution's result that `last` normalizes, and the norm.
    pub(super) fn frozen_norm(&self, last: &Node) -> Option<(Value, BatchNorm)> {
        for [scaled, shift] in either_order(operands(last, Op::Add)?) {
            let Some(factors) = self.private(scaled, Op::Mul) else { continue };
            for [x, scale] in either_order(factors) {
                let found = self
                    .with_joined_factors(x, scale, shift)
                    .or_else(|| self.step_by_step(x, scale, shift))
                    .or_else(|| self.precomputed(x, scale, shift));
                if found.is_some() {
                    return found;
                }
            }
        }
        None
    }

    /// `x * scale + (bias - mean * scale)`, where `scale` is `weight / sqrt(variance + epsilon)`.
    fn with_joined_factors(
        &self,
        x: Value,
        scale: Value,
        shift: Value,
    ) -> Option<(Value, BatchNorm)> {
        let channels = self.channels(x, &[scale, shift])?;
        let scale = self.unviewed(scale);
        let (weight, variance, epsilon) = self.over_deviation(scale)?;
        let [bias, scaled_mean] = self.made_by(self.unviewed(shift), Op::Sub)?;
        let [mean, _] = either_order(self.made_by(self.unviewed(scaled_mean), Op::Mul)?)
            .find(|&[_, factor]| self.unviewed(factor) == scale)?;
        Some((x, self.norm([weight, bias, mean, variance], epsilon, channels)?))
    }

    /// `(x - mean) / sqrt(variance + epsilon) * weight + bias`.
    fn step_by_step(
        &self,
        normal: Value,
        weight: Value,
        bias: Value,
    ) -> Option<(Value, BatchNorm)> {
        let (centred, variance, epsilon) = self.over_deviation(normal)?;
        let [x, mean] = self.private(centred, Op::Sub)?;
        let quotient = self.private(normal, Op::Div).or_else(|| self.private(normal, Op::Mul))?;
        let [_, deviation] = either_order(quotient).find(|&[first, _]| first == centred)?;
        let channels = self.channels(x, &[mean, deviation, weight, bias])?;
        Some((x, self.norm([weight, bias, mean, variance], epsilon, channels)?))
    }

    /// `x * scale + shift`, with constants for both.
    fn precomputed(&self, x: Value, scale: Value, shift: Value) -> Option<(Value, BatchNorm)> {
        let channels = self.channels(x, &[scale, shift])?;
        let filled = |number: f32| Constant::from_slice(&vec![number; channels], &[channels]).ok();
        let norm = BatchNorm {
            weight: Some(self.vector(scale, channels)?),
            bias: Some(self.vector(shift, channels)?),
            mean: filled(0.0)?,
            variance: filled(1.0)?,
            epsilon: 0.0,
        };
        Some((x, norm))
    }

    /// The numerator, the variance and epsilon of `numerator / sqrt(variance + epsilon)`.
    fn over_deviation(&self, value: Value) -> Option<(Value, Value, f64)> {
        let root = |root: Value, op: Op| self.made_by(self.unviewed(root), op).map(|[sum]| sum);
        let (numerator, sum) = match self.made_by(value, Op::Div) {
            Some([numerator, divisor]) => (numerator, root(divisor, Op::Sqrt)?),
            None => either_order(self.made_by(value, Op::Mul)?)
                .find_map(|[numerator, factor]| Some((numerator, root(factor, Op::Rsqrt)?)))?,
        };
        either_order(self.made_by(self.unviewed(sum), Op::Add)?)
            .find_map(|[variance, epsilon]| Some((numerator, variance, self.number(epsilon)?)))
    }

    /// A number of Python's, which is a filled tensor until constants have been folded.
    fn number(&self, value: Value) -> Option<f64> {
        match self.producer(value).filter(|node| node.op == Op::Full) {
            Some(full) => full.arg("fill_value")?.as_float(),
            None => Some(self.graph.constant(value)?.literal_scalar()?.to_f64()),
        }
    }

    /// The channels of `x`, if it is a convolution's result and each of `vectors` runs along them.
    fn channels(&self, x: Value, vectors: &[Value]) -> Option<usize> {
        self.producer(x).filter(|layer| layer.op == Op::Convolution)?;
        let image = self.graph.tensor(x)?;
        let channels = image.upper_shape()[1];
        let mut along_channels = vec![1; image.rank()];
        along_channels[1] = channels;
        let fits = |&vector: &Value| {
            let shape = self.graph.tensor(vector).and_then(|ty| ty.fixed_shape());
            shape.is_some_and(|shape| shape == along_channels || shape == along_channels[1..])
        };
        vectors.iter().all(fits).then_some(channels)
    }

    fn norm(&self, vectors: [Value; 4], epsilon: f64, channels: usize) -> Option<BatchNorm> {
        let [weight, bias, mean, variance] = vectors.map(|vector| self.vector(vector, channels));
        let (weight, bias) = (Some(weight?), Some(bias?));
        Some(BatchNorm { weight, bias, mean: mean?, variance: variance?, epsilon })
    }

    fn vector(&self, value: Value, channels: usize) -> Option<Constant> {
        self.graph.constant(self.unviewed(value))?.reshape(&[channels]).ok()
    }

    fn unviewed(&self, mut value: Value) -> Value {
        while let Some([source]) = self.made_by(value, Op::View) {
            value = source;
        }
        value
    }

    fn producer(&self, value: Value) -> Option<&Node> {
        let position = self.producers.get(&value).filter(|_| !self.pinned.contains(&value))?;
        Some(&self.body.nodes[*position])
    }

    fn made_by<const N: usize>(&self, value: Value, op: Op) -> Option<[Value; N]> {
        operands(self.producer(value)?, op)
    }

    /// The same, if only one node reads `value`.
    fn private<const N: usize>(&self, value: Value, op: Op) -> Option<[Value; N]> {
        self.made_by(value, op).filter(|_| self.uses[value.index()] == 1)
    }
}

/// The tensors that `node` takes, if it calls `op` and scales none of them.
fn operands<const N: usize>(node: &Node, op: Op) -> Option<[Value; N]> {
    let is_plain = node.arg("alpha").is_none_or(|alpha| alpha.as_float() == Some(1.0));
    if node.op != op || !is_plain {
        return None;
    }
    let tensors: Vec<_> = node.args.iter().filter_map(|arg| arg.as_value()).collect();
    tensors.try_into().ok()
}

fn either_order([left, right]: [Value; 2]) -> impl Iterator<Item = [Value; 2]> {
    [[left, right], [right, left]].into_iter()
}
