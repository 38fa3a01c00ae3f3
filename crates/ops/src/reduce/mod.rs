//! Operators that work along whole dimensions.
//!
//! Each moves those dimensions to the end, which costs a copy unless they are there already, and
//! then works on rows.

pub(crate) mod order;
pub(crate) mod softmax;
pub(crate) mod sum;

use unladen_backend_api::{Args, Result};
use unladen_tensor::Shape;

use crate::support::dims::DimSet;
use crate::support::{Call, Element, View, ViewMut};

/// A tensor as rows, each of which becomes one element of a result.
struct Reduction<'a> {
    rows: View<'a>,
    width: usize,
    /// The shape of the result.
    shape: Shape,
}

impl<'a> Reduction<'a> {
    fn new(input: View<'a>, dims: DimSet, keep: bool) -> Self {
        let (mut shape, mut width) = (*input.shape(), 1);
        for dim in (0..input.rank()).rev().filter(|&dim| dims.contains(dim)) {
            width *= if keep { std::mem::replace(&mut shape[dim], 1) } else { shape.remove(dim) };
        }
        Self { rows: input.with_last(dims), width, shape }
    }

    /// Reduces the whole of the first argument.
    fn whole(call: &Call<'a>) -> Result<Self> {
        Ok(Self::new(call.input(0)?, DimSet::ALL, false))
    }

    /// Reduces the first argument over the dimension that the second names, or else over all.
    fn over_dim(call: &Call<'a>) -> Result<Self> {
        let dim = call.optional(1, Args::int)?;
        Self::over(call, dim.as_slice(), 2)
    }

    /// Reduces the first argument over the dimensions that the second lists, or else over all.
    fn over_dims(call: &Call<'a>, keepdim: usize) -> Result<Self> {
        Self::over(call, call.optional(1, Args::ints)?.unwrap_or_default(), keepdim)
    }

    fn over(call: &Call<'a>, dims: &[i64], keepdim: usize) -> Result<Self> {
        let input = call.input(0)?;
        let dims = if dims.is_empty() { DimSet::ALL } else { DimSet::new(dims, input.rank())? };
        Ok(Self::new(input, dims, call.bool(keepdim)?))
    }

    /// Writes `function` of each row to the call's result.
    fn fold<T: Element, U: Element>(
        &self,
        call: &Call<'a>,
        function: impl Fn(&[T]) -> U + Sync,
    ) -> Result<()> {
        let (source, width) = (call.dense(&self.rows)?, self.width);
        call.produce(call.result(&self.shape)?, |results| {
            call.for_each_row(results, 1, width, |index, result| {
                result[0] = function(&source[index * width..][..width]);
            });
            Ok(())
        })
    }
}

/// A tensor as rows along one dimension, each of which becomes a row of a result.
struct Lanes<'a> {
    input: View<'a>,
    dim: usize,
    width: usize,
}

impl<'a> Lanes<'a> {
    /// The first argument, along the dimension that the argument at `position` names.
    fn new(call: &Call<'a>, position: usize) -> Result<Self> {
        let input = call.input(0)?;
        let dim = call.dim(position, input.rank())?;
        Ok(Self { input, dim, width: input.shape().get(dim).copied().unwrap_or(1) })
    }

    fn rows(&self) -> View<'a> {
        self.input.with_last(DimSet::only(self.dim))
    }

    /// The output at `position`, as rows of `width`.
    fn out(&self, call: &Call<'a>, position: usize, width: usize) -> Result<ViewMut<'a>> {
        let mut shape = *self.input.shape();
        if let Some(size) = shape.get_mut(self.dim) {
            *size = width;
        }
        Ok(call.out(position, &shape)?.with_last(DimSet::only(self.dim)))
    }
}
