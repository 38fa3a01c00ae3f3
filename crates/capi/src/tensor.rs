//! Tensors and buffers as C describes them.

use std::ffi::{c_char, c_void};
use std::ops::Range;
use std::ptr;

use unladen::{Layout, Result, ScalarType, Tensor, TensorView};

use crate::dtype::UnladenDtype;
use crate::pointers::list;
use crate::status::refuse;

/// Elements in row-major order. A number has rank 0, and a string is its UTF-8 bytes.
#[repr(C)]
pub struct UnladenTensor {
    dtype: UnladenDtype,
    shape: *const usize,
    rank: usize,
    data: *const c_void,
    /// The length of `data`, which must be just what the type and the shape take.
    byte_len: usize,
    /// An input's name, or null to go by its position. The library leaves this null.
    pub(crate) name: *const c_char,
}

/// The caller's memory for one output, which fills it from the start.
///
/// If it is aligned and has room for the output's largest shape, the output is computed in it. A
/// smaller one gets a copy, and the call fails if that does not fit.
#[repr(C)]
pub struct UnladenBuffer {
    /// The output's position.
    pub(crate) output: usize,
    pub(crate) data: *mut c_void,
    pub(crate) byte_len: usize,
}

pub(crate) fn code(dtype: ScalarType) -> UnladenDtype {
    dtype.code().into()
}

pub(crate) fn addresses(first: *const c_void, len: usize) -> Range<usize> {
    first.addr()..first.addr().saturating_add(len)
}

pub(crate) fn overlap(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}

impl UnladenTensor {
    pub(crate) fn addresses(&self) -> Range<usize> {
        addresses(self.data, self.byte_len)
    }

    /// # Safety
    /// The crate's contract, and the data does not change during `'a`.
    pub(crate) unsafe fn view<'a>(&self) -> Result<TensorView<'a>> {
        let dtype = ScalarType::from_code(self.dtype.into());
        let dtype = dtype.ok_or_else(|| refuse(format!("{} is no dtype", self.dtype)))?;
        // SAFETY: as the caller promises.
        let shape = unsafe { list(self.shape, self.rank, "shape") }?;
        let layout = Layout::new(dtype, shape).map_err(|error| refuse(error.to_string()))?;
        if layout.byte_len() != self.byte_len {
            let needed = layout.byte_len();
            return Err(refuse(format!("{layout} takes {needed} bytes, not {}", self.byte_len)));
        }
        // SAFETY: as the caller promises.
        let bytes = unsafe { list(self.data.cast::<u8>(), self.byte_len, "data") }?;
        Ok(TensorView::from_bytes(layout, bytes)?)
    }
}

/// The tensors that a session has shown its caller, until its next call.
#[derive(Default)]
pub(crate) struct Shown {
    pub(crate) tensors: Vec<UnladenTensor>,
    /// The memory of those that are not in the caller's own buffers.
    lent: Vec<Range<usize>>,
    shapes: Vec<Vec<usize>>,
    /// Of those that are stored in another order.
    copies: Vec<Tensor>,
}

impl Shown {
    pub(crate) fn push(&mut self, view: TensorView<'_>, is_callers: bool) -> Result<()> {
        let mut bytes = view.bytes();
        if !view.layout().is_row_major() {
            self.copies.push(view.to_tensor()?);
            bytes = self.copies[self.copies.len() - 1].bytes();
        }
        let shape = view.shape().to_vec();
        let tensor = UnladenTensor {
            dtype: code(view.dtype()),
            shape: shape.as_ptr(),
            rank: shape.len(),
            data: bytes.as_ptr().cast(),
            byte_len: bytes.len(),
            name: ptr::null(),
        };
        if !is_callers {
            self.lent.push(tensor.addresses());
        }
        self.shapes.push(shape);
        self.tensors.push(tensor);
        Ok(())
    }

    /// Whether some of this memory is the session's, which a call may write to.
    pub(crate) fn reaches(&self, memory: &Range<usize>) -> bool {
        self.lent.iter().any(|lent| overlap(lent, memory))
    }
}
