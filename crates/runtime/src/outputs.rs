//! The results of one call, lent from the instance that computed them.

use std::fmt;

use unladen_backend_api::{Args, Error, Result};
use unladen_tensor::{Tensor, TensorView};

use crate::number::Number;
use crate::{PortKind, Signature};

/// The results of a call in a [`Session`](crate::Session), valid until its next call.
///
/// A tensor has the dim order that the program gives it, which is nearly always row-major.
pub struct Outputs<'a> {
    signature: &'a Signature,
    values: Args<'a>,
    numbers: &'a [Number],
}

impl<'a> Outputs<'a> {
    pub(crate) fn new(
        signature: &'a Signature,
        values: Args<'a>,
        numbers: &'a mut [Number],
    ) -> Result<Self> {
        for (position, number) in numbers.iter_mut().enumerate() {
            let ready = match signature.outputs()[position].kind {
                PortKind::Fixed(_) => Ok(()),
                _ if values.is_tensor(position) => values.tensor(position).map(drop),
                _ => values.scalar(position).map(|value| *number = value.into()),
            };
            ready.map_err(|error| Error::malformed(error).within("the outputs"))?;
        }
        Ok(Self { signature, values, numbers })
    }

    /// The number of outputs.
    pub fn len(&self) -> usize {
        self.numbers.len()
    }

    /// Whether the method gives nothing.
    pub fn is_empty(&self) -> bool {
        self.numbers.is_empty()
    }

    /// The output at `position`.
    pub fn get(&self, position: usize) -> Option<TensorView<'a>> {
        match &self.signature.outputs().get(position)?.kind {
            PortKind::Fixed(value) => Some(value.view()),
            _ if self.values.is_tensor(position) => self.values.tensor(position).ok(),
            _ => self.numbers[position].view().ok(),
        }
    }

    /// The output with this name.
    pub fn named(&self, name: &str) -> Option<TensorView<'a>> {
        self.get(self.signature.output_position(name)?)
    }

    /// Each output in turn.
    pub fn iter(&self) -> impl Iterator<Item = TensorView<'a>> {
        (0..self.len()).filter_map(|position| self.get(position))
    }

    /// Row-major copies of them all.
    pub fn to_tensors(&self) -> Result<Vec<Tensor>> {
        self.iter().map(|output| Ok(output.to_tensor()?)).collect()
    }
}

impl fmt::Debug for Outputs<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}
