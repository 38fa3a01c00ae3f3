//! The moves of PyTorch, whose sizes a program may compute in each call.
//!
//! Such a size is an input of the node: a value of [`Datatype::Size`](super::Datatype::Size), whose
//! one dimension is the number. A new number therefore makes a new plan, as a new shape does.

use super::shape::{Inferred, require};
use super::{Dims, MAX_RANK};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Size {
    Fixed(i64),
    /// The node's next input.
    Given,
}

impl Size {
    /// The shape that carries a given size. That may be negative, or too large for 32 bits.
    pub(crate) fn to_dims(size: i64) -> Dims {
        let size = size.clamp(isize::MIN as i64, isize::MAX as i64) as isize;
        Dims::from([size.cast_unsigned()])
    }

    fn resolve<'a>(self, given: &mut impl Iterator<Item = &'a Dims>) -> i64 {
        match self {
            Self::Fixed(size) => size,
            Self::Given => given.next().map_or(0, |number| number.width().cast_signed() as i64),
        }
    }
}

/// A size for each dimension of a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sizes {
    items: [Size; MAX_RANK],
    rank: usize,
}

impl Sizes {
    /// Returns `None` for more than [`MAX_RANK`] sizes.
    pub fn new(sizes: &[Size]) -> Option<Self> {
        let mut items = [Size::Fixed(1); MAX_RANK];
        items.get_mut(..sizes.len())?.copy_from_slice(sizes);
        Some(Self { items, rank: sizes.len() })
    }

    pub fn fixed(dims: &Dims) -> Self {
        let size = |axis| Size::Fixed(dims.get(axis).map_or(1, |&size| size as i64));
        Self { items: std::array::from_fn(size), rank: dims.len() }
    }

    pub(super) fn rank(&self) -> usize {
        self.rank
    }

    /// The sizes of one call, and whether each is -1. Those that are count as 1.
    fn resolve(&self, given: &[Dims]) -> Inferred<(Dims, [bool; MAX_RANK])> {
        let mut given = given.iter();
        let mut dims = Dims::from_fn(self.rank, |_| 1);
        let mut is_open = [false; MAX_RANK];
        for axis in 0..self.rank {
            match self.items[axis].resolve(&mut given) {
                -1 => is_open[axis] = true,
                size => dims[axis] = size.try_into().map_err(|_| "a size is negative")?,
            }
        }
        Ok((dims, is_open))
    }

    /// The shape of a view of `inputs[0]`, in which one size of -1 is inferred.
    pub(super) fn view(&self, inputs: &[Dims]) -> Inferred {
        let (mut dims, is_open) = self.resolve(&inputs[1..])?;
        let count = inputs[0].numel();
        let mut open = (0..self.rank).filter(|&axis| is_open[axis]);
        if let Some(axis) = open.next() {
            require(open.next().is_none(), "more than one size is left to be inferred")?;
            dims[axis] = count.checked_div(dims.numel()).ok_or("no size can be inferred")?;
        }
        require(dims.numel() == count, "the new shape has another number of elements")?;
        Ok(dims)
    }

    /// The shape that `inputs[0]` is broadcast to, in which a size of -1 stays as it is.
    pub(super) fn expand(&self, inputs: &[Dims]) -> Inferred {
        let (mut dims, is_open) = self.resolve(&inputs[1..])?;
        let input = &inputs[0];
        let added = self.rank.checked_sub(input.len()).ok_or("the rank would shrink")?;
        for axis in 0..self.rank {
            if is_open[axis] {
                require(axis >= added, "a new dimension needs a size")?;
                dims[axis] = input[axis - added];
            }
        }
        expand_to(input, dims)
    }
}

pub(super) fn expand_to(input: &Dims, dims: Dims) -> Inferred {
    let rank = dims.len();
    let fits = |axis| [1, dims[axis]].contains(&input.aligned(rank, axis));
    require(input.len() <= rank && (0..rank).all(fits), "the shapes do not broadcast")?;
    Ok(dims)
}

/// Where a slice of Python's that starts or ends at `index` does so among `len` elements.
pub fn slice_bound(index: i64, len: usize) -> usize {
    let len = len as i64;
    let index = if index < 0 { index + len } else { index };
    index.clamp(0, len) as usize
}

pub(super) fn narrow(inputs: &[Dims], axis: usize, start: i64, end: Size, step: usize) -> Inferred {
    let mut dims = inputs[0];
    let len = *dims.get(axis).ok_or("the axis is out of range")?;
    let end = slice_bound(end.resolve(&mut inputs[1..].iter()), len);
    dims[axis] = end.saturating_sub(slice_bound(start, len)).div_ceil(step);
    Ok(dims)
}

pub(super) fn squeeze(input: &Dims, axis: usize) -> Inferred {
    require(input.get(axis) == Some(&1), "the index is out of range, or the size is not one")?;
    Ok(Dims::from_fn(input.len() - 1, |at| input[if at < axis { at } else { at + 1 }]))
}

pub(super) fn unsqueeze(input: &Dims, axis: usize) -> Inferred {
    require(axis <= input.len() && input.len() < MAX_RANK, "the axis is out of range")?;
    Ok(Dims::from_fn(input.len() + 1, |at| match at.cmp(&axis) {
        std::cmp::Ordering::Less => input[at],
        std::cmp::Ordering::Equal => 1,
        std::cmp::Ordering::Greater => input[at - 1],
    }))
}
