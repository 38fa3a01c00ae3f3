//! Operators that rearrange elements. One that would change nothing adds no node.

use unladen_tensor::ScalarType;

use super::{Builder, Dim, resolve_dim};
use crate::graph::error::Result;
use crate::graph::{Arg, GraphError, Op, Size, Value};
use crate::{args, sizes};

impl Builder {
    /// The same elements with other sizes, one of which may be -1.
    pub fn view(&self, x: Value, sizes: Vec<Size>) -> Result<Value> {
        let input = self.tensor(x)?;
        let sizes = input.resolve_view(&sizes);
        if sizes == input.sizes { Ok(x) } else { self.call(Op::View, args![x, sizes]) }
    }

    /// Merges the dimensions from `first` to `last`, both included.
    pub fn flatten(&self, x: Value, first: impl Dim, last: impl Dim) -> Result<Value> {
        let mut sizes = self.sizes(x)?;
        if sizes.is_empty() {
            sizes.push(1.into());
        }
        let first = resolve_dim(first, sizes.len())?;
        let merged = first..=resolve_dim(last, sizes.len())?.max(first);
        let size = Size::product(&sizes[merged.clone()]);
        sizes.splice(merged, [size]);
        self.view(x, sizes)
    }

    /// Splits a dimension into `parts`, one of which may be -1.
    pub fn unflatten(&self, x: Value, dim: impl Dim, parts: Vec<Size>) -> Result<Value> {
        let (dim, mut sizes) = (self.dim(x, dim)?, self.sizes(x)?);
        sizes.splice(dim..=dim, parts);
        self.view(x, sizes)
    }

    /// Adds a dimension of size 1, which becomes dimension `dim` of the result.
    pub fn unsqueeze(&self, x: Value, dim: impl Dim) -> Result<Value> {
        let mut sizes = self.sizes(x)?;
        sizes.insert(resolve_dim(dim, sizes.len() + 1)?, 1.into());
        self.view(x, sizes)
    }

    /// Removes a dimension of size 1.
    pub fn squeeze(&self, x: Value, dim: impl Dim) -> Result<Value> {
        self.unflatten(x, dim, Vec::new())
    }

    /// Makes dimension `dims[i]` of `x` dimension `i` of the result.
    pub fn permute(&self, x: Value, dims: &[impl Dim]) -> Result<Value> {
        let dims: Vec<usize> = dims.iter().map(|&dim| self.dim(x, dim)).collect::<Result<_>>()?;
        let sizes = self.sizes(x)?;
        let is_permutation =
            dims.len() == sizes.len() && (0..dims.len()).all(|dim| dims.contains(&dim));
        if is_permutation && dims.iter().filter(|&&dim| sizes[dim] != 1).is_sorted() {
            return self.view(x, dims.iter().map(|&dim| sizes[dim].clone()).collect());
        }
        self.call(Op::Permute, args![x, dims.iter().map(Size::from).collect::<Vec<_>>()])
    }

    /// Swaps two dimensions.
    pub fn transpose(&self, x: Value, a: impl Dim, b: impl Dim) -> Result<Value> {
        let mut dims: Vec<usize> = (0..self.rank(x)?).collect();
        dims.swap(self.dim(x, a)?, self.dim(x, b)?);
        self.permute(x, &dims)
    }

    /// Moves one dimension, and keeps the others in order.
    pub fn move_dim(&self, x: Value, from: impl Dim, to: impl Dim) -> Result<Value> {
        let mut dims: Vec<usize> = (0..self.rank(x)?).collect();
        let moved = dims.remove(self.dim(x, from)?);
        dims.insert(self.dim(x, to)?, moved);
        self.permute(x, &dims)
    }

    /// Broadcasts `x` to `sizes`, in which -1 keeps a size.
    pub fn expand(&self, x: Value, mut sizes: Vec<Size>) -> Result<Value> {
        let own = self.sizes(x)?;
        for (size, own) in
            sizes.iter_mut().rev().zip(own.iter().rev()).filter(|(size, _)| **size == -1)
        {
            size.clone_from(own);
        }
        if sizes.ends_with(&own) && sizes[..sizes.len() - own.len()].iter().all(|size| *size == 1) {
            return self.view(x, sizes);
        }
        self.call(Op::Expand, args![x, sizes])
    }

    /// Python's `start:end:step` along one dimension, with a positive step.
    pub fn slice(
        &self,
        x: Value,
        dim: impl Dim,
        start: impl Into<Size>,
        end: impl Into<Size>,
        step: i64,
    ) -> Result<Value> {
        let length = self.size(x, dim)?;
        let (start, end) = length.clamp_range(Some(&start.into()), Some(&end.into()));
        if start == 0 && end == length && step == 1 {
            return Ok(x);
        }
        let end = (end != length || end.fixed().is_some()).then_some(end);
        self.call(Op::Slice, args![x, self.dim(x, dim)?, start, end, step])
    }

    /// `length` positions from `start`, all of which must exist.
    pub fn narrow(
        &self,
        x: Value,
        dim: impl Dim,
        start: impl Into<Size>,
        length: impl Into<Size>,
    ) -> Result<Value> {
        let (dim, mut ty, length) = (self.dim(x, dim)?, self.tensor(x)?, length.into());
        let (index, size) = (start.into(), ty.sizes[dim].clone());
        let start = index.wrapped(&size);
        if start.upper() < 0 || (&size - &start - &length).upper() < 0 {
            return Err(GraphError::Index {
                index: if start.upper() < 0 { index } else { start + length - 1 },
                size,
            });
        }
        if start == 0 && length == size {
            return Ok(x);
        }
        let part = self.call(Op::Slice, args![x, dim, &start, &start + &length])?;
        ty.sizes[dim] = length;
        self.refine(part, ty.into())?;
        Ok(part)
    }

    /// One position of a dimension, which is removed.
    pub fn select(&self, x: Value, dim: impl Dim, index: impl Into<Size>) -> Result<Value> {
        self.squeeze(self.narrow(x, dim, index, 1)?, dim)
    }

    /// Joins tensors along a dimension that they have.
    pub fn cat(&self, parts: &[Value], dim: impl Dim) -> Result<Value> {
        let dtype =
            self.result_type(&Op::Cat, &parts.iter().copied().map(Arg::from).collect::<Vec<_>>())?;
        let mut filled = Vec::new();
        for &part in parts {
            // PyTorch lets an empty vector stand for nothing, whatever the rank of the rest.
            if self.sizes(part)? != sizes![0] && self.size(part, dim)? != 0 {
                filled.push(self.cast(part, dtype)?);
            }
        }
        match filled[..] {
            [] => match parts.iter().max_by_key(|&&part| self.rank(part).ok()) {
                Some(&part) => self.cast(part, dtype),
                None => self.call(Op::Cat, args![filled, 0]),
            },
            [only] => Ok(only),
            [first, ..] => self.call(Op::Cat, args![filled, self.dim(first, dim)?]),
        }
    }

    /// Joins tensors along a new dimension.
    pub fn stack(&self, parts: &[Value], dim: impl Dim) -> Result<Value> {
        let parts: Vec<_> =
            parts.iter().map(|&part| self.unsqueeze(part, dim)).collect::<Result<_>>()?;
        self.cat(&parts, dim)
    }

    /// Adds `before` and `after` positions that hold `number` to one dimension.
    pub fn pad(
        &self,
        x: Value,
        dim: impl Dim,
        before: impl Into<Size>,
        after: impl Into<Size>,
        number: impl Into<Arg>,
    ) -> Result<Value> {
        let mut amounts = vec![Size::from(0); 2 * (self.rank(x)? - 1 - self.dim(x, dim)?)];
        amounts.extend([before.into(), after.into()]);
        if amounts.iter().all(|amount| *amount == 0) {
            return Ok(x);
        }
        self.call(Op::ConstantPad, args![x, amounts, number.into()])
    }

    /// The positions of one dimension that `index` lists, as a vector.
    pub fn index_select(&self, x: Value, dim: impl Dim, index: Value) -> Result<Value> {
        let index = self.flatten(self.cast(index, ScalarType::I64)?, 0, -1)?;
        self.call(Op::IndexSelect, args![x, self.dim(x, dim)?, index])
    }
}
