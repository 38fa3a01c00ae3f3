//! The results of one call, lent from the instance that computed them.

use std::fmt;

use unladen_backend_api::{Args, Error, Result};
use unladen_tensor::{Tensor, TensorView};

use crate::number::Number;
use crate::{OutputBuffer, PortKind, Signature};

/// The results of a call in a [`Session`](crate::Session), valid until its next call.
///
/// A tensor has the dim order that the program gives it, which is nearly always row-major.
pub struct Outputs<'a> {
    signature: &'a Signature,
    values: Args<'a>,
    numbers: &'a [Number],
    buffers: &'a [OutputBuffer<'a>],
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
        Ok(Self { signature, values, numbers, buffers: &[] })
    }

    /// Completes the caller's buffers, and shows their outputs from there.
    pub(crate) fn deliver(self, buffers: &'a mut [OutputBuffer<'_>]) -> Result<Self> {
        for buffer in &mut *buffers {
            if let Some(output) = self.get(buffer.position) {
                buffer.receive(&output)?;
            }
        }
        Ok(Self { buffers, ..self })
    }

    fn buffer(&self, position: usize) -> Option<&'a OutputBuffer<'a>> {
        self.buffers.iter().find(|buffer| buffer.position == position)
    }

    /// Row-major copies of those that are in none of the caller's buffers.
    pub(crate) fn copy_the_rest(&self) -> Result<Vec<Tensor>> {
        let rest = (0..self.len()).filter(|&position| self.buffer(position).is_none());
        rest.filter_map(|position| self.get(position)).map(|it| Ok(it.to_tensor()?)).collect()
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
        if let Some(buffer) = self.buffer(position) {
            return buffer.view();
        }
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
