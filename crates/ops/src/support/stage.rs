//! Copies, casts, and the row-major slices that most operators work on.
//!
//! A slice is the tensor's own memory where dtype and dim order allow, and otherwise scratch.

use bytemuck::{cast_slice, cast_slice_mut};
use unladen_backend_api::Result;
use unladen_kernels::strided::{self, Strided};
use unladen_tensor::{ScalarType, Shape};

use super::{Call, Element, Int, Truth, View, ViewMut, ensure, with_domain};

/// Up to this many bytes, planning a copy costs more than making it.
const SHORT_COPY: usize = 16 << 10;

impl<'a> Call<'a> {
    /// Copies `source` to `target`, broadcasting and casting it as needed.
    pub(crate) fn copy(&self, source: &View<'_>, mut target: ViewMut<'_>) -> Result<()> {
        if source.dtype != target.dtype {
            return self.convert(source, target);
        }
        if source.shape() != target.shape() {
            return self.copy(&source.expanded(target.shape())?, target);
        }
        if let (Some(from), Some(to)) = (source.as_dense(), target.as_dense_mut())
            && from.len() <= SHORT_COPY
        {
            to.copy_from_slice(from);
            return Ok(());
        }
        let strides = *target.strides();
        strided::copy(
            self.threads,
            source.dtype.size(),
            source.shape(),
            Strided { data: source.bytes(), strides: source.strides() },
            Strided { data: target.bytes_mut(), strides: &strides },
        );
        Ok(())
    }

    fn convert(&self, source: &View<'_>, target: ViewMut<'_>) -> Result<()> {
        if source.numel() < target.numel() {
            return self.copy(&self.cast(source, target.dtype)?, target);
        }
        let inputs = std::array::from_ref(source);
        if target.dtype == ScalarType::Bool {
            return self.map(inputs, target, |[value]: [Truth; 1]| value);
        }
        with_domain!(any target.dtype, |T| self.map(inputs, target, |[value]: [T; 1]| value))
    }

    /// A row-major tensor in scratch memory, with arbitrary contents.
    pub(crate) fn temporary(&self, dtype: ScalarType, shape: &Shape) -> Result<ViewMut<'a>> {
        Ok(ViewMut::dense(dtype, shape, self.take(shape.numel().saturating_mul(dtype.size()))?))
    }

    /// The elements in logical order, as the bytes of `dtype`.
    pub(crate) fn dense_bytes<'v>(&self, view: &View<'v>, dtype: ScalarType) -> Result<&'v [u8]>
    where
        'a: 'v,
    {
        if let Some(bytes) = view.as_dense().filter(|_| view.dtype == dtype) {
            return Ok(bytes);
        }
        let bytes = self.take(view.numel().saturating_mul(dtype.size()))?;
        self.copy(view, ViewMut::dense(dtype, view.shape(), bytes))?;
        Ok(bytes)
    }

    /// The elements in logical order, as `T`.
    pub(crate) fn dense<'v, T: Element>(&self, view: &View<'v>) -> Result<&'v [T]>
    where
        'a: 'v,
    {
        self.dense_bytes(view, T::TYPE).map(cast_slice)
    }

    /// The elements of an optional argument that has to have `shape`.
    pub(crate) fn optional_dense<T: Element>(
        &self,
        position: usize,
        what: &str,
        shape: &[usize],
    ) -> Result<Option<&'a [T]>> {
        let Some(view) = self.optional_input(position)? else { return Ok(None) };
        view.require_shape(what, shape)?;
        self.dense(&view).map(Some)
    }

    /// The elements of a tensor of indices.
    pub(crate) fn indices(&self, view: &View<'a>) -> Result<&'a [i64]> {
        ensure!(view.dtype.is_integer(), "indices should be integers, but are {view}");
        self.dense::<Int>(view).map(cast_slice)
    }

    /// A row-major view of the elements as `dtype`.
    pub(crate) fn cast<'v>(&self, view: &View<'v>, dtype: ScalarType) -> Result<View<'v>>
    where
        'a: 'v,
    {
        Ok(View::dense(dtype, view.shape(), self.dense_bytes(view, dtype)?))
    }

    /// A view whose values, read in the domain of `dtype`, are as if first cast to `dtype`.
    pub(crate) fn rounded(&self, view: &View<'a>, dtype: ScalarType) -> Result<View<'a>> {
        use ScalarType::{C128, F32, F64, I64};
        if view.dtype == dtype || matches!(dtype, I64 | F32 | F64 | C128) {
            return Ok(*view);
        }
        self.cast(view, dtype)
    }

    /// Has `fill` write all of `out` through a row-major view of `dtype`.
    pub(crate) fn produce_bytes(
        &self,
        out: ViewMut<'_>,
        dtype: ScalarType,
        fill: &mut dyn FnMut(ViewMut<'_>) -> Result<()>,
    ) -> Result<()> {
        if out.is_empty() {
            return Ok(());
        }
        if out.dtype == dtype && out.is_dense() {
            return fill(out);
        }
        let mut staged = self.temporary(dtype, out.shape())?;
        fill(staged.reborrow())?;
        self.copy(&staged.view(), out)
    }

    /// Has `fill` write all of `out` in logical order, as `T`.
    ///
    /// If `out` is empty, `fill` is not called: a file can make the other sizes of an empty tensor
    /// as large as it likes, and no loop should run over them.
    pub(crate) fn produce<T: Element>(
        &self,
        out: ViewMut<'_>,
        mut fill: impl FnMut(&mut [T]) -> Result<()>,
    ) -> Result<()> {
        self.produce_bytes(out, T::TYPE, &mut |mut dense| {
            fill(cast_slice_mut(dense.elements_mut()))
        })
    }

    /// Like [`produce`](Self::produce), for two outputs of one size.
    pub(crate) fn produce_pair<T: Element, U: Element>(
        &self,
        [first, mut second]: [ViewMut<'_>; 2],
        mut fill: impl FnMut(&mut [T], &mut [U]) -> Result<()>,
    ) -> Result<()> {
        self.produce(first, |first| self.produce(second.reborrow(), |second| fill(first, second)))
    }

    /// Like [`produce_bytes`](Self::produce_bytes), but `change` finds the present elements.
    pub(crate) fn update_bytes(
        &self,
        mut out: ViewMut<'_>,
        dtype: ScalarType,
        change: &mut dyn FnMut(&mut [u8]) -> Result<()>,
    ) -> Result<()> {
        if out.dtype == dtype && out.is_dense() {
            return change(out.elements_mut());
        }
        let mut staged = self.temporary(dtype, out.shape())?;
        self.copy(&out.view(), staged.reborrow())?;
        change(staged.elements_mut())?;
        self.copy(&staged.view(), out)
    }
}
