//! Checks of dimensions, indices and sizes.

use unladen_backend_api::Result;
use unladen_tensor::Shape;

use super::{ensure, refuse};

/// Resolves a dimension that may count from the end. Rank zero takes the dimensions of rank one.
pub(crate) fn wrap(dim: i64, rank: usize) -> Result<usize> {
    match from_either_end(dim, rank.max(1)) {
        Some(dim) => Ok(dim),
        None => refuse!("dimension {dim} is out of range for a tensor of rank {rank}"),
    }
}

/// Resolves an index into dimension `dim` that may count from the end.
#[inline]
pub(crate) fn wrap_index(index: i64, dim: usize, size: usize) -> Result<usize> {
    from_either_end(index, size).map_or_else(|| check_index(index, dim, size), Ok)
}

/// Checks an index into dimension `dim` that may not be negative.
#[inline]
pub(crate) fn check_index(index: i64, dim: usize, size: usize) -> Result<usize> {
    match usize::try_from(index) {
        Ok(index) if index < size => Ok(index),
        _ => refuse!("index {index} is out of range for dimension {dim} of size {size}"),
    }
}

#[inline]
fn from_either_end(index: i64, size: usize) -> Option<usize> {
    let index = if index < 0 { index + size as i64 } else { index };
    usize::try_from(index).ok().filter(|&index| index < size)
}

pub(crate) fn at_least(value: i64, what: &str, least: usize) -> Result<usize> {
    match usize::try_from(value) {
        Ok(value) if value >= least => Ok(value),
        _ => refuse!("{what} is {value}, but should be at least {least}"),
    }
}

/// The shape to which all of `shapes` broadcast.
pub(crate) fn broadcast<'s>(shapes: impl IntoIterator<Item = &'s [usize]>) -> Result<Shape> {
    let mut joint = Shape::SCALAR;
    for shape in shapes {
        let (long, short) =
            if shape.len() > joint.len() { (shape, &*joint) } else { (&*joint, shape) };
        let mut next = Shape::new(long)?;
        for (size, &other) in next.iter_mut().rev().zip(short.iter().rev()) {
            ensure!(
                *size == other || *size == 1 || other == 1,
                "shapes {joint} and {shape:?} do not broadcast"
            );
            if *size == 1 {
                *size = other;
            }
        }
        joint = next;
    }
    Ok(joint)
}

/// The sizes of all `parts`, one after another.
pub(crate) fn concat(parts: &[&[usize]]) -> Result<Shape> {
    let mut shape = Shape::SCALAR;
    parts.iter().copied().flatten().try_for_each(|&size| shape.push(size))?;
    Ok(shape)
}

/// The product of some sizes of one tensor.
pub(crate) fn product(sizes: &[usize]) -> usize {
    sizes.iter().fold(1, |product, &size| product.saturating_mul(size))
}

pub(crate) fn row_major_strides(shape: &Shape) -> Shape {
    let (mut strides, mut stride) = (*shape, 1_usize);
    for size in strides.iter_mut().rev() {
        (*size, stride) = (stride, stride.saturating_mul((*size).max(1)));
    }
    strides
}

/// The shape that `sizes` describe for the elements of `source`, where one size may be -1.
pub(crate) fn reshaped(source: &Shape, sizes: &[i64]) -> Result<Shape> {
    let open = sizes.iter().position(|&size| size == -1);
    let known =
        sizes.iter().enumerate().map(|(dim, &size)| if open == Some(dim) { 1 } else { size });
    let mut shape = Shape::from_sizes(known)?;
    let numel = source.numel();
    if let Some(dim) = open {
        ensure!(shape.numel() > 0, "the size -1 in {sizes:?} could be anything");
        shape[dim] = numel / shape.numel();
    }
    ensure!(shape.numel() == numel, "shape {source} cannot be viewed as {sizes:?}");
    Ok(shape)
}

/// The shape that `expand` asks for, in which -1 keeps a size of `shape`.
pub(crate) fn expanded(shape: &[usize], sizes: &[i64]) -> Result<Shape> {
    let own = |dim: usize| shape.get((dim + shape.len()).checked_sub(sizes.len())?);
    Ok(Shape::from_sizes(sizes.iter().enumerate().map(|(dim, &size)| match own(dim) {
        Some(&own) if size == -1 => own as i64,
        _ => size,
    }))?)
}

/// Some of a tensor's dimensions.
#[derive(Clone, Copy, Default)]
pub(crate) struct DimSet(u32);

impl DimSet {
    pub(crate) const ALL: Self = Self(u32::MAX);

    pub(crate) fn only(dim: usize) -> Self {
        Self(1 << dim)
    }

    /// Refuses a dimension that is out of range or repeated.
    pub(crate) fn new(dims: &[i64], rank: usize) -> Result<Self> {
        dims.iter().try_fold(Self::default(), |set, &dim| {
            let dim = wrap(dim, rank)?;
            ensure!(!set.contains(dim), "dimension {dim} appears twice in {dims:?}");
            Ok(Self(set.0 | 1 << dim))
        })
    }

    pub(crate) fn complement(self) -> Self {
        Self(!self.0)
    }

    pub(crate) fn contains(self, dim: usize) -> bool {
        self.0 & (1 << dim) != 0
    }

    /// The members below `rank`, in order.
    pub(crate) fn iter(self, rank: usize) -> impl Iterator<Item = usize> {
        (0..rank).filter(move |&dim| self.contains(dim))
    }
}
