//! An output's memory, which NumPy and DLPack borrow for as long as they like.

#![allow(unsafe_code, reason = "other libraries write to the memory through a pointer")]

use std::ptr::NonNull;
use std::sync::Arc;

use pyo3::exceptions::{PyAttributeError, PyBufferError, PyTypeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyCapsule, PyDict, PyTuple};
use unladen::{Layout, ScalarType, TensorMut, TensorView, bf16};

use crate::dlpack;
use crate::dtype::Dtype;
use crate::error::{LimitError, Result};

/// A row-major tensor that only Rust has seen so far.
pub(crate) struct Fresh {
    layout: Layout,
    /// Aligned for any type of element.
    words: Box<[u128]>,
}

impl Fresh {
    pub(crate) fn zeroed(layout: &Layout) -> Result<Self> {
        // Even an empty array gets an address.
        let len = layout.byte_len().div_ceil(size_of::<u128>()).max(1);
        let words = bytemuck::try_zeroed_slice_box(len)
            .map_err(|()| LimitError::new_err(format!("there is no memory for {layout}")))?;
        Ok(Self { layout: layout.to_row_major(), words })
    }

    pub(crate) fn copy_of(view: &TensorView<'_>) -> Result<Self> {
        let mut copy = Self::zeroed(view.layout())?;
        TensorMut::from_bytes(copy.layout, copy.bytes_mut())?.copy_from(view)?;
        Ok(copy)
    }

    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        &mut bytemuck::cast_slice_mut(&mut self.words)[..self.layout.byte_len()]
    }

    /// A NumPy array, or a [`Tensor`] if NumPy lacks the type.
    pub(crate) fn into_array(self, py: Python<'_>) -> Result<Bound<'_, PyAny>> {
        static AS_ARRAY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let tensor = Bound::new(py, Tensor::new(self)?)?;
        if tensor.get().dtype.numpy.is_none() {
            return Ok(tensor.into_any());
        }
        Ok(AS_ARRAY.import(py, "numpy", "asarray")?.call1((tensor,))?)
    }
}

/// Memory that is reached only through its pointer.
struct Shared(NonNull<[u128]>);

// SAFETY: it owns plain numbers. Whoever is given the pointer answers for their own accesses.
unsafe impl Send for Shared {}
// SAFETY: as above.
unsafe impl Sync for Shared {}

impl Drop for Shared {
    fn drop(&mut self) {
        // SAFETY: `Tensor::new` leaked this box, and every borrower holds a reference to `self`.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

/// An array of a type that NumPy lacks, such as bfloat16.
///
/// It can be an input again, and `torch.from_dlpack` takes it without a copy. `numpy.asarray`
/// widens bfloat16 to float32.
#[pyclass(frozen, module = "unladen")]
pub(crate) struct Tensor {
    layout: Layout,
    dtype: Dtype,
    memory: Arc<Shared>,
}

impl Tensor {
    fn new(Fresh { layout, words }: Fresh) -> Result<Self> {
        let memory = Arc::new(Shared(Box::leak(words).into()));
        Ok(Self { layout, dtype: Dtype::of(layout.dtype())?, memory })
    }

    fn data(&self) -> *mut u8 {
        self.memory.0.as_ptr().cast()
    }

    fn view(&self) -> Result<TensorView<'_>> {
        // SAFETY: the memory has that many bytes. As for an input, no thread may write to it meanwhile.
        let bytes = unsafe { std::slice::from_raw_parts(self.data(), self.layout.byte_len()) };
        Ok(TensorView::from_bytes(self.layout, bytes)?)
    }
}

#[pymethods]
impl Tensor {
    /// The size of each dimension.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.layout.shape().iter())
    }

    /// The name of the elements' type, as in PyTorch.
    #[getter]
    fn dtype(&self) -> &'static str {
        self.dtype.name
    }

    /// NumPy keeps this object for as long as it uses the pointer.
    #[getter]
    fn __array_interface__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let Some(typestr) = self.dtype.numpy else {
            return Err(PyAttributeError::new_err("__array_interface__"));
        };
        let is_read_only = false;
        let interface = PyDict::new(py);
        interface.set_item(intern!(py, "version"), 3)?;
        interface.set_item(intern!(py, "shape"), self.shape(py)?)?;
        interface.set_item(intern!(py, "typestr"), typestr)?;
        interface.set_item(intern!(py, "data"), (self.data().expose_provenance(), is_read_only))?;
        Ok(interface)
    }

    #[pyo3(signature = (dtype=None, copy=None))]
    fn __array__<'py>(
        &self,
        py: Python<'py>,
        dtype: Option<Bound<'py, PyAny>>,
        copy: Option<bool>,
    ) -> Result<Bound<'py, PyAny>> {
        if self.dtype.scalar != ScalarType::BF16 {
            let problem = format!("NumPy has no {}; use torch.from_dlpack", self.dtype.name);
            return Err(PyTypeError::new_err(problem).into());
        }
        if copy == Some(false) {
            return Err(PyValueError::new_err("widening bfloat16 takes a copy").into());
        }
        let mut wide = Fresh::zeroed(&Layout::new(ScalarType::F32, &self.layout.shape()[..])?)?;
        let floats: &mut [f32] = bytemuck::cast_slice_mut(wide.bytes_mut());
        for (float, narrow) in floats.iter_mut().zip(self.view()?.as_slice::<bf16>()?) {
            *float = narrow.to_f32();
        }
        let array = wide.into_array(py)?;
        Ok(match dtype {
            Some(dtype) => array.call_method1("astype", (dtype,))?,
            None => array,
        })
    }

    #[pyo3(signature = (*, stream=None, max_version=None, dl_device=None, copy=None))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Option<Bound<'py, PyAny>>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<[i32; 2]>,
        copy: Option<bool>,
    ) -> Result<Bound<'py, PyCapsule>> {
        if stream.is_some() || dl_device.is_some_and(|device| device != dlpack::CPU) {
            return Err(PyBufferError::new_err("the tensor is in the CPU's memory").into());
        }
        if copy == Some(true) {
            let copy = Self::new(Fresh::copy_of(&self.view()?)?)?;
            return copy.__dlpack__(py, None, max_version, None, None);
        }
        let is_versioned = max_version.is_some_and(|(major, _)| major >= 1);
        let owner = Box::new(Arc::clone(&self.memory));
        dlpack::lend(py, &self.layout, self.data(), owner, is_versioned)
    }

    fn __dlpack_device__(&self) -> (i32, i32) {
        dlpack::CPU.into()
    }

    fn __repr__(&self) -> String {
        format!("<unladen.Tensor {}>", self.layout)
    }
}
