//! PyTorch's tensors, which can be written and can share storage, as values that never change.
//!
//! A view remembers the nodes that made it from its parent. A write undoes those nodes up to the
//! root, and a view that is read after a write runs them again.

use std::collections::HashSet;

use super::schema::{SymInt, TensorMeta};
use crate::args;
use crate::constant::restride;
use crate::graph::{Arg, Builder, Node, Op, Result, Size, Value, invalid};

/// One of PyTorch's tensors.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct TensorId(usize);

struct Cell {
    value: Value,
    root: usize,
    /// How many writes the root had seen when `value` was made.
    version: usize,
    /// The parent, and the nodes that lead from it to this view.
    view: Option<(usize, Vec<Node>)>,
}

#[derive(Default)]
pub(super) struct Tensors {
    cells: Vec<Cell>,
    /// Roots that share storage in PyTorch, but not here.
    forbidden: HashSet<usize>,
}

impl Tensors {
    /// A tensor with storage of its own.
    pub(super) fn add(&mut self, value: Value) -> TensorId {
        self.cells.push(Cell { value, root: self.cells.len(), version: 0, view: None });
        TensorId(self.cells.len() - 1)
    }

    /// A view, whose `value` has just been built from the contents of `parent`.
    pub(super) fn add_view(&mut self, b: &Builder, parent: TensorId, value: Value) -> TensorId {
        let Cell { value: source, root, version, .. } = self.cells[parent.0];
        let Some(steps) = moves_between(b, source, value) else { return self.add(value) };
        self.cells.push(Cell { value, root, version, view: Some((parent.0, steps)) });
        TensorId(self.cells.len() - 1)
    }

    /// Makes later writes to the tensor's storage fail.
    pub(super) fn forbid_writes(&mut self, id: TensorId) {
        self.forbidden.insert(self.cells[id.0].root);
    }

    pub(super) fn was_written(&self, id: TensorId) -> bool {
        self.cells[self.cells[id.0].root].version > 0
    }

    /// The present contents.
    pub(super) fn read(&mut self, b: &Builder, id: TensorId) -> Result<Value> {
        let version = self.cells[self.cells[id.0].root].version;
        let (mut stale, mut at) = (Vec::new(), id.0);
        while let Cell { view: Some((parent, _)), version: own, .. } = self.cells[at]
            && own != version
        {
            stale.push(at);
            at = parent;
        }
        let mut value = self.cells[at].value;
        for index in stale.into_iter().rev() {
            let cell = &mut self.cells[index];
            let mut steps = cell.view.iter().flat_map(|(_, steps)| steps);
            value = steps.try_fold(value, |value, step| redo(b, step, value))?;
            (cell.value, cell.version) = (value, version);
        }
        Ok(value)
    }

    /// Replaces the contents by `value`, which has the tensor's type.
    pub(super) fn write(&mut self, b: &Builder, id: TensorId, mut value: Value) -> Result<()> {
        if self.forbidden.contains(&self.cells[id.0].root) {
            return Err(invalid("it writes to what view_as_real took or gave; clone that first"));
        }
        // This brings every ancestor up to date.
        self.read(b, id)?;
        let version = self.cells[self.cells[id.0].root].version + 1;
        let mut at = id.0;
        loop {
            (self.cells[at].value, self.cells[at].version) = (value, version);
            let Some((parent, steps)) = &self.cells[at].view else { return Ok(()) };
            value = undo_all(b, steps, self.cells[*parent].value, value)?;
            at = *parent;
        }
    }
}

/// The nodes that made `view` from `source`, if they only move elements.
fn moves_between(b: &Builder, source: Value, mut view: Value) -> Option<Vec<Node>> {
    let mut steps = Vec::new();
    while view != source {
        let is_move = |node: &Node| {
            matches!(node.op, Op::View | Op::Permute | Op::Slice | Op::IndexSelect | Op::Expand)
        };
        let node = b.producer(view).filter(is_move)?;
        view = node.args.first()?.as_value()?;
        steps.insert(0, node);
    }
    Some(steps)
}

/// `whole` with `contents` in place of the elements of `view`, which has just been built from it.
pub(super) fn replace_view(
    b: &Builder,
    whole: Value,
    view: Value,
    contents: Value,
) -> Result<Value> {
    let steps =
        moves_between(b, whole, view).ok_or_else(|| invalid("the view cannot be written"))?;
    undo_all(b, &steps, whole, b.expand(b.cast(contents, b.dtype(view)?)?, b.sizes(view)?)?)
}

fn redo(b: &Builder, step: &Node, input: Value) -> Result<Value> {
    let value = b.call(step.op.clone(), [&[input.into()], &step.args[1..]].concat())?;
    b.refine(value, b.ty(step.results[0])?)?;
    Ok(value)
}

/// `whole` with `part` in place of the elements that `steps` pick from it.
fn undo_all(b: &Builder, steps: &[Node], whole: Value, part: Value) -> Result<Value> {
    let Some((step, rest)) = steps.split_first() else { return Ok(part) };
    let part = if rest.is_empty() { part } else { undo_all(b, rest, redo(b, step, whole)?, part)? };
    let sizes = b.sizes(whole)?;
    match (&step.op, &step.args[1..]) {
        (Op::View, _) => b.view(part, sizes),
        (Op::Permute, [Arg::Ints(dims)]) => {
            let mut inverse: Vec<usize> = (0..dims.len()).collect();
            inverse.sort_by_key(|&dim| dims[dim].fixed());
            b.permute(part, &inverse)
        }
        (Op::Slice, range) => {
            b.call(Op::SliceScatter, [&[whole.into(), part.into()], range].concat())
        }
        (Op::IndexSelect, [Arg::Int(dim), Arg::Value(index)]) => {
            let mut indices = vec![None; dim.upper() as usize];
            indices.push(Some(*index));
            b.call(Op::IndexPut, args![whole, indices, part])
        }
        // What is left is an expansion. PyTorch refuses writes in which copies of one element could differ.
        _ => {
            let added = b.rank(part)? - sizes.len();
            let padded = std::iter::repeat_n(Size::from(1), added).chain(sizes.iter().cloned());
            let first = padded.enumerate().try_fold(part, |x, (dim, n)| b.narrow(x, dim, 0, n))?;
            b.view(first, sizes)
        }
    }
}

/// When a result shares storage with the first argument.
#[derive(Clone, Copy)]
pub(super) enum Sharing {
    Always,
    /// If the element type and the strides stay as they are.
    IfUnchanged,
    /// If strides can express the new shape.
    IfStridesAllow,
}

impl Sharing {
    /// Whether PyTorch made a view, as the recorded strides show, where it could have made a copy.
    pub(super) fn holds(self, input: Option<&TensorMeta>, result: Option<&TensorMeta>) -> bool {
        let (Some(input), Some(result)) = (input, result) else { return true };
        match self {
            Self::Always => true,
            Self::IfUnchanged => input.dtype == result.dtype && input.strides == result.strides,
            Self::IfStridesAllow => can_restride(input, result).unwrap_or(true),
        }
    }
}

fn can_restride(input: &TensorMeta, result: &TensorMeta) -> Option<bool> {
    let (from, to) = (SymInt::examples(&input.sizes)?, SymInt::examples(&result.sizes)?);
    let strides = SymInt::examples(&input.strides)?;
    // No product that `restride` forms can overflow unless this one does.
    from.iter().try_fold(*strides.iter().max()?.max(&1), |n, &size| n.checked_mul(size.max(1)))?;
    Some(restride(&from, &strides, &to).is_some())
}
