//! Strided views of byte handles, and the arithmetic on their strides.

use unladen_kernels::strided::{self, Strided};
use unladen_tensor::{Bytes, ScalarType};
use unladen_threads::Threads;

use crate::{Error, Result};

/// Elements of `dtype`, with the first at the start of `bytes`. The holder knows the shape.
#[derive(Clone)]
pub(super) struct View {
    pub(super) dtype: ScalarType,
    pub(super) bytes: Bytes,
    pub(super) strides: Vec<usize>,
}

impl View {
    /// Checks that every element lies within `bytes`, and keeps only the bytes that they span.
    pub(super) fn new(
        dtype: ScalarType,
        shape: &[usize],
        strides: &[usize],
        bytes: &Bytes,
    ) -> Result<Self> {
        let span = span(shape, strides).and_then(|elements| elements.checked_mul(dtype.size()));
        let Some(bytes) = span.and_then(|len| bytes.slice(0, len)) else {
            return Err(Error::Constant(format!(
                "{dtype} {shape:?} with strides {strides:?} does not fit in {} bytes",
                bytes.len()
            )));
        };
        // The stride of an axis that is never stepped along may be anything, so it is not trusted.
        let stepped = |size: usize| size > 1 && !bytes.is_empty();
        let strides = shape.iter().zip(strides);
        let strides = strides.map(|(&size, &stride)| if stepped(size) { stride } else { 0 });
        Ok(Self { dtype, strides: strides.collect(), bytes })
    }

    pub(super) fn dense(dtype: ScalarType, shape: &[usize], bytes: &Bytes) -> Result<Self> {
        Self::new(dtype, shape, &dense_strides(shape), bytes)
    }

    /// The bytes, if they already are the elements of `shape` in row-major order.
    pub(super) fn as_dense(&self, shape: &[usize]) -> Option<Bytes> {
        let mut axes = shape.iter().zip(&self.strides).zip(dense_strides(shape));
        let is_dense = axes.all(|((&size, &stride), dense)| size <= 1 || stride == dense);
        let len = shape.iter().product::<usize>() * self.dtype.size();
        is_dense.then(|| self.bytes.slice(0, len)).flatten()
    }

    /// Moves the first element to position `start` of `axis`.
    pub(super) fn skip(&mut self, axis: usize, start: usize) {
        let offset = start * self.strides[axis] * self.dtype.size();
        if let Some(rest) = self.bytes.slice(offset, self.bytes.len().saturating_sub(offset)) {
            self.bytes = rest;
        }
    }

    /// Copies the box of `shape` whose first element is at the index `corner`, densely.
    pub(super) fn gather(&self, corner: &[usize], shape: &[usize], into: &mut Vec<u8>) {
        let size = self.dtype.size();
        let first: usize = corner.iter().zip(&self.strides).map(|(at, stride)| at * stride).sum();
        into.resize(shape.iter().product::<usize>() * size, 0);
        let source = Strided { data: &self.bytes[first * size..], strides: &self.strides };
        let target = Strided { data: &mut into[..], strides: &dense_strides(shape) };
        strided::copy(&Threads::serial(), size, shape, source, target);
    }
}

/// How many elements lie between the first of a view and its last, both included.
fn span(shape: &[usize], strides: &[usize]) -> Option<usize> {
    if shape.len() != strides.len() {
        return None;
    }
    if shape.contains(&0) {
        return Some(0);
    }
    let mut axes = shape.iter().zip(strides);
    axes.try_fold(1_usize, |span, (size, &stride)| {
        span.checked_add((size - 1).checked_mul(stride)?)
    })
}

pub(super) fn dense_strides(shape: &[usize]) -> Vec<usize> {
    let mut strides = vec![1_usize; shape.len()];
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = strides[axis].saturating_mul(shape[axis]);
    }
    strides
}

pub(super) fn pick(values: &[usize], indices: &[usize]) -> Vec<usize> {
    indices.iter().map(|&index| values[index]).collect()
}

/// Strides that walk the shape `to` in the order in which `strides` walk `from`, if there are any.
pub(crate) fn restride(from: &[usize], strides: &[usize], to: &[usize]) -> Option<Vec<usize>> {
    // Axes that continue one another merge into runs, and a new axis must lie within one run.
    let mut runs: Vec<(usize, usize)> = Vec::new();
    for (&size, &stride) in from.iter().zip(strides).filter(|&(&size, _)| size > 1) {
        match runs.last_mut() {
            Some(run) if run.1 == size * stride => *run = (run.0 * size, stride),
            _ => runs.push((size, stride)),
        }
    }
    let mut result = vec![0; to.len()];
    for (axis, &size) in to.iter().enumerate().rev().filter(|&(_, &size)| size > 1) {
        let (len, stride) = runs.pop().filter(|run| run.0 % size == 0)?;
        result[axis] = stride;
        if len > size {
            runs.push((len / size, stride * size));
        }
    }
    Some(result)
}
