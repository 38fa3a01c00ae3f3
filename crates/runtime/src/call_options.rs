//! What a caller can ask of one call.

use unladen_backend_api::{CancelToken, Error, ErrorKind, Profile, Result};
use unladen_tensor::{Element, Layout, ScalarType, TensorMut, TensorView};

use crate::{PortKind, Signature};

/// The options of one call, for [`Session::run_with`](crate::Session::run_with) and
/// [`Method::run_with`](crate::Method::run_with). Any of them go together.
#[derive(Debug, Default)]
#[must_use]
pub struct CallOptions<'a, 'outputs, 'memory> {
    pub(crate) token: Option<&'a CancelToken>,
    pub(crate) profile: Option<&'a Profile>,
    pub(crate) buffers: &'outputs mut [OutputBuffer<'memory>],
}

impl<'a, 'outputs, 'memory> CallOptions<'a, 'outputs, 'memory> {
    /// No options.
    pub fn new() -> Self {
        Self::default()
    }

    /// Fails with [`ErrorKind::Cancelled`] before the next step once another thread cancels `token`.
    pub fn cancel_token(self, token: &'a CancelToken) -> Self {
        Self { token: Some(token), ..self }
    }

    /// Records the time of each step in `profile`.
    pub fn profile(self, profile: &'a Profile) -> Self {
        Self { profile: Some(profile), ..self }
    }

    /// Writes some outputs into the caller's memory.
    pub fn output_buffers(self, buffers: &'outputs mut [OutputBuffer<'memory>]) -> Self {
        Self { buffers, ..self }
    }
}

/// The caller's memory for one output, which fills it from the start in row-major order.
///
/// If it has room for the output's largest shape, the step that computes the output writes straight
/// into it. A smaller one gets a copy, and the call fails if that does not fit. After a call that
/// fails, its contents mean nothing.
pub struct OutputBuffer<'a> {
    pub(crate) position: usize,
    /// What the caller takes the bytes for.
    dtype: Option<ScalarType>,
    pub(crate) bytes: &'a mut [u8],
    /// What the last call left in it.
    pub(crate) layout: Option<Layout>,
    /// Whether the steps of the current call write it themselves.
    pub(crate) is_lent: bool,
}

impl<'a> OutputBuffer<'a> {
    /// Memory for the output at `position`, which must have elements of type `T`.
    pub fn new<T: Element>(position: usize, memory: &'a mut [T]) -> Self {
        Self {
            dtype: Some(T::TYPE),
            ..Self::from_bytes(position, bytemuck::cast_slice_mut(memory))
        }
    }

    /// Memory for the output at `position`, whatever its type.
    pub fn from_bytes(position: usize, bytes: &'a mut [u8]) -> Self {
        Self { position, dtype: None, bytes, layout: None, is_lent: false }
    }

    /// The output with its shape, if the last call succeeded.
    pub fn view(&self) -> Option<TensorView<'_>> {
        let layout = self.layout?;
        TensorView::from_bytes(layout, self.bytes.get(..layout.byte_len())?).ok()
    }

    /// Whether a tensor with this bound can lie in it.
    pub(crate) fn can_hold(&self, bound: &Layout) -> bool {
        let is_aligned = self.bytes.as_ptr().addr().is_multiple_of(bound.dtype().size());
        is_aligned && self.bytes.len() >= bound.byte_len()
    }

    /// Takes the result of a call, which is a copy unless the buffer was lent.
    pub(crate) fn receive(&mut self, output: &TensorView<'_>) -> Result<()> {
        let layout = output.layout().to_row_major();
        self.require_room(&layout)?;
        if !self.is_lent {
            TensorMut::from_bytes(layout, &mut self.bytes[..layout.byte_len()])?
                .copy_from(output)?;
        }
        self.layout = Some(layout);
        Ok(())
    }

    fn require_room(&self, layout: &Layout) -> Result<()> {
        self.require_type(layout)?;
        let (needed, len) = (layout.byte_len(), self.bytes.len());
        if len < needed {
            return Err(self.refuse(&format!("has {len} bytes, but {layout} takes {needed}")));
        }
        Ok(())
    }

    fn require_type(&self, layout: &Layout) -> Result<()> {
        match self.dtype {
            Some(dtype) if dtype != layout.dtype() => {
                Err(self.refuse(&format!("holds {dtype}, but the output is {layout}")))
            }
            _ => Ok(()),
        }
    }

    fn refuse(&self, problem: &str) -> Error {
        let problem = format!("the buffer for output {} {problem}", self.position);
        Error::new(ErrorKind::InvalidInput, problem)
    }
}

/// Forgets the last call, and refuses what cannot suit the next, before that changes any state.
pub(crate) fn check_buffers(signature: &Signature, buffers: &mut [OutputBuffer<'_>]) -> Result<()> {
    for buffer in &mut *buffers {
        buffer.layout = None;
        buffer.is_lent = false;
    }
    for (index, buffer) in buffers.iter().enumerate() {
        if buffers[..index].iter().any(|other| other.position == buffer.position) {
            return Err(buffer.refuse("is given twice"));
        }
        match signature.outputs().get(buffer.position).map(|port| &port.kind) {
            None => return Err(buffer.refuse(&format!("is too many; the method is {signature}"))),
            Some(PortKind::Tensor(layout)) => buffer.require_room(layout)?,
            Some(PortKind::Bounded(layout)) => buffer.require_type(layout)?,
            Some(PortKind::Number(_) | PortKind::Fixed(_)) => {}
        }
    }
    Ok(())
}

impl std::fmt::Debug for OutputBuffer<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "OutputBuffer({}, {} bytes)", self.position, self.bytes.len())
    }
}
