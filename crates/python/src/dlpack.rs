//! DLPack, through which arrays come in and go out without a copy. This follows `dlpack.h` 1.3.

#![allow(unsafe_code, reason = "DLPack is a C interface")]

use std::ffi::{CStr, c_void};
use std::ptr::{self, NonNull};
use std::slice;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyCapsule};
use pyo3::{ffi, intern};
use unladen::{Layout, Shape};

use crate::dtype::Dtype;
use crate::error::{Failure, Result};

/// `kDLCPU`, and its only device.
pub(crate) const CPU: [i32; 2] = [1, 0];
/// The first version that has a code for each of our types.
const VERSION: [u32; 2] = [1, 1];

#[repr(C)]
struct RawTensor {
    data: *mut c_void,
    device: [i32; 2],
    rank: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

/// `DLManagedTensorVersioned`
#[repr(C)]
struct Versioned {
    version: [u32; 2],
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Self)>,
    flags: u64,
    tensor: RawTensor,
}

/// `DLManagedTensor`, which older libraries still use.
#[repr(C)]
struct Legacy {
    tensor: RawTensor,
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Self)>,
}

trait Managed: Sized {
    /// What a capsule that holds one is called until a consumer takes it.
    const NAME: &CStr;

    fn new(tensor: RawTensor, deleter: unsafe extern "C" fn(*mut Self)) -> Self;
}

impl Managed for Versioned {
    const NAME: &CStr = c"dltensor_versioned";

    fn new(tensor: RawTensor, deleter: unsafe extern "C" fn(*mut Self)) -> Self {
        Self {
            version: VERSION,
            context: ptr::null_mut(),
            deleter: Some(deleter),
            flags: 0,
            tensor,
        }
    }
}

impl Managed for Legacy {
    const NAME: &CStr = c"dltensor";

    fn new(tensor: RawTensor, deleter: unsafe extern "C" fn(*mut Self)) -> Self {
        Self { tensor, context: ptr::null_mut(), deleter: Some(deleter) }
    }
}

/// Another library's array. The capsule stays unconsumed, so dropping it gives the array back.
pub(crate) struct Foreign<'py> {
    _capsule: Bound<'py, PyCapsule>,
    layout: Layout,
    strides: Vec<isize>,
    first: *const u8,
}

impl<'py> Foreign<'py> {
    pub(crate) fn borrow(array: &Bound<'py, PyAny>) -> PyResult<Self> {
        let capsule = ask_for_capsule(array)?;
        // SAFETY: the capsule keeps its structure alive.
        let tensor = unsafe { tensor_in(&capsule)?.as_ref() };
        if tensor.device[0] != CPU[0] {
            return Err(Failure::input("it is not in the CPU's memory").into());
        }
        let layout = tensor.layout()?;
        if tensor.data.is_null() && layout.numel() > 0 {
            return Err(Failure::input("it has no memory").into());
        }
        let size = layout.dtype().size() as isize;
        let strides = match tensor.list(tensor.strides) {
            Some(strides) => strides.iter().map(|&it| (it as isize).wrapping_mul(size)).collect(),
            None => layout.strides().iter().map(|&it| (it as isize).wrapping_mul(size)).collect(),
        };
        let first = tensor.data.cast::<u8>().wrapping_add(tensor.byte_offset as usize);
        Ok(Self { _capsule: capsule, layout, strides, first })
    }

    /// The type and the shape. The [`strides`](Self::strides) say how the elements are stored.
    pub(crate) fn layout(&self) -> &Layout {
        &self.layout
    }

    /// In bytes.
    pub(crate) fn strides(&self) -> &[isize] {
        &self.strides
    }

    /// From the lowest address of any element to the highest.
    pub(crate) fn bytes(&self) -> &[u8] {
        if self.layout.numel() == 0 {
            return &[];
        }
        let len = self.reach(|_| true) + self.layout.dtype().size();
        // SAFETY: the lender vouches that all elements lie in one allocation, which the capsule keeps
        // alive. As with any library that releases the GIL, no thread may write to it meanwhile.
        unsafe { slice::from_raw_parts(self.first.sub(self.start()), len) }
    }

    /// Where the first element is in the [`bytes`](Self::bytes).
    pub(crate) fn start(&self) -> usize {
        self.reach(|stride| stride < 0)
    }

    /// How many bytes the dimensions span whose strides count.
    fn reach(&self, counts: impl Fn(isize) -> bool) -> usize {
        let dims = self.layout.shape().iter().zip(&self.strides).filter(|(_, it)| counts(**it));
        dims.map(|(len, stride)| len.saturating_sub(1) * stride.unsigned_abs()).sum()
    }
}

fn ask_for_capsule<'py>(array: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyCapsule>> {
    let py = array.py();
    let lend = array.getattr(intern!(py, "__dlpack__"))?;
    // torch lends a view whose negation is pending as if it were not.
    if let Some(is_negated) = array.getattr_opt(intern!(py, "is_neg"))?
        && is_negated.call0()?.is_truthy()?
    {
        return ask_for_capsule(&array.call_method0("resolve_neg")?);
    }
    let newest = [(intern!(py, "max_version"), (VERSION[0], VERSION[1]))].into_py_dict(py)?;
    let capsule = match lend.call((), Some(&newest)) {
        // Older libraries do not know that argument.
        Err(error) if error.is_instance_of::<PyTypeError>(py) => lend.call0()?,
        outcome => outcome?,
    };
    Ok(capsule.cast_into()?)
}

fn tensor_in(capsule: &Bound<'_, PyCapsule>) -> PyResult<NonNull<RawTensor>> {
    if !capsule.is_valid_checked(Some(Versioned::NAME)) {
        return Ok(capsule.pointer_checked(Some(Legacy::NAME))?.cast());
    }
    let managed = capsule.pointer_checked(Some(Versioned::NAME))?.cast::<Versioned>();
    // SAFETY: a capsule of that name holds a structure that starts with its version.
    if unsafe { managed.cast::<u32>().read() } != VERSION[0] {
        return Err(Failure::input("it has another version of DLPack than 1").into());
    }
    // SAFETY: with that version it is a `Versioned`.
    Ok(NonNull::from(unsafe { &managed.as_ref().tensor }))
}

impl RawTensor {
    fn layout(&self) -> Result<Layout> {
        let dtype = Dtype::of_dlpack(self.code, self.bits).filter(|_| self.lanes == 1);
        let dtype = dtype.ok_or_else(|| Failure::input("no program takes its type of element"))?;
        let shape = Shape::from_sizes(self.list(self.shape).unwrap_or_default().iter().copied())?;
        Ok(Layout::new(dtype.scalar, &shape[..])?)
    }

    /// Its own shape or strides.
    fn list(&self, numbers: *const i64) -> Option<&[i64]> {
        let rank = usize::try_from(self.rank).ok().filter(|_| !numbers.is_null())?;
        // SAFETY: unless they are null, each has a number for each dimension.
        Some(unsafe { slice::from_raw_parts(numbers, rank) })
    }
}

/// One of our arrays in another library's hands. A pointer to this is one to `managed`.
#[repr(C)]
struct Loan<M> {
    managed: M,
    shape: Vec<i64>,
    strides: Vec<i64>,
    owner: Box<dyn Send>,
}

/// A capsule for the elements at `data`, which `owner` keeps alive.
pub(crate) fn lend<'py>(
    py: Python<'py>,
    layout: &Layout,
    data: *mut u8,
    owner: Box<dyn Send>,
    is_versioned: bool,
) -> Result<Bound<'py, PyCapsule>> {
    let dtype = Dtype::of(layout.dtype())?;
    let shape = Vec::from_iter(layout.shape().iter().map(|&len| len as i64));
    let strides = Vec::from_iter(layout.strides().iter().map(|&stride| stride as i64));
    let tensor = RawTensor {
        data: data.cast(),
        device: CPU,
        rank: layout.rank() as i32,
        code: dtype.dlpack_code,
        bits: dtype.bits(),
        lanes: 1,
        shape: shape.as_ptr(),
        strides: strides.as_ptr(),
        byte_offset: 0,
    };
    Ok(if is_versioned {
        capsule(py, Loan { managed: Versioned::new(tensor, end_loan), shape, strides, owner })?
    } else {
        capsule(py, Loan { managed: Legacy::new(tensor, end_loan), shape, strides, owner })?
    })
}

fn capsule<M: Managed>(py: Python<'_>, loan: Loan<M>) -> PyResult<Bound<'_, PyCapsule>> {
    let loan = NonNull::from(Box::leak(Box::new(loan))).cast();
    // SAFETY: the loan lives until its consumer ends it, or else until the destructor does.
    unsafe {
        PyCapsule::new_with_pointer_and_destructor(py, loan, M::NAME, Some(drop_capsule::<M>))
    }
}

/// A consumer may call this from any thread, without the GIL.
unsafe extern "C" fn end_loan<M>(managed: *mut M) {
    // SAFETY: `capsule` leaked this box, and DLPack has its deleter called once.
    drop(unsafe { Box::from_raw(managed.cast::<Loan<M>>()) });
}

unsafe extern "C" fn drop_capsule<M: Managed>(capsule: *mut ffi::PyObject) {
    // SAFETY: Python passes the capsule. It still has its name only if no consumer owns the loan.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, M::NAME.as_ptr()) == 1 {
            end_loan::<M>(ffi::PyCapsule_GetPointer(capsule, M::NAME.as_ptr()).cast());
        }
    }
}
