//! Turns queries and keys by their positions.

use std::sync::Arc;

use unladen_exporter::graph::{Op, Value};
use unladen_exporter::{Constant, sizes};
use unladen_tensor::ScalarType::F32;

use super::{Decoder, width_of};
use crate::Result;
use crate::export::rope::Rope;

/// Each is `[1, tokens, 1, turned elements]`. The first half of the sines is negated.
#[derive(Clone, Copy)]
pub(super) struct Angles {
    cos: Value,
    sin: Value,
}

impl Decoder<'_> {
    /// Pairs each element in the first half of a head's turned part with one in the second.
    pub(super) fn rotate(&self, heads: Value, rope: &Arc<Rope>) -> Result<Value> {
        let b = self.b;
        let Angles { cos, sin } = self.angles(rope)?;
        let pairs = rope.frequencies.len();
        let part = b.narrow(heads, 3, 0, 2 * pairs)?;
        let [first, second] = self.split(part, [pairs; 2])?;
        let swapped = b.cat(&[second, first], 3)?;
        let turned = b.add(b.mul(part, cos)?, b.mul(swapped, sin)?)?;
        match width_of(b, heads)? - 2 * pairs {
            0 => Ok(turned),
            still => Ok(b.cat(&[turned, b.narrow(heads, 3, 2 * pairs, still)?], 3)?),
        }
    }

    fn angles(&self, rope: &Arc<Rope>) -> Result<Angles> {
        if let Some(&(_, angles)) = self.angles.borrow().iter().find(|(known, _)| known == rope) {
            return Ok(angles);
        }
        let b = self.b;
        let mut frequencies = self.signed(&rope.frequencies)?;
        if let Some(long) = rope.long.as_ref().filter(|long| long.after < self.context) {
            let last = b.narrow(self.positions, 0, &self.length - 1, 1)?;
            let is_long = b.binary(Op::Ge, last, long.after as i64)?;
            frequencies = b.choose(is_long, self.signed(&long.frequencies)?, frequencies)?;
        }
        let positions = b.view(b.cast(self.positions, F32)?, sizes![1, &self.length, 1, 1])?;
        let radians = b.mul(positions, frequencies)?;
        let angles = Angles {
            cos: self.scaled(b.unary(Op::Cos, radians)?, rope.magnitude)?,
            sin: self.scaled(b.unary(Op::Sin, radians)?, rope.magnitude)?,
        };
        self.angles.borrow_mut().push((Arc::clone(rope), angles));
        Ok(angles)
    }

    /// The frequencies negated, and then as they are.
    fn signed(&self, frequencies: &[f32]) -> Result<Value> {
        let mut signed: Vec<f32> = frequencies.iter().map(|frequency| -frequency).collect();
        signed.extend(frequencies);
        Ok(self.b.constant(Constant::from_slice(&signed, &[signed.len()])?))
    }
}
