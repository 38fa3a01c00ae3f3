//! What computes one node, other than a move or a float elementwise function.
//!
//! Shapes are inferred and checked before a kernel sees them, and its output is never empty.

use bytemuck::Pod;
use unladen_backend_api::{InitContext, Result};
use unladen_kernels::elementwise::Clamp;
use unladen_kernels::simd::Isa;
use unladen_tensor::Bytes;
use unladen_threads::Threads;

use crate::Weights;
use crate::graph::{ConstantId, Datatype, Dims, Graph, Role, Value, ValueId};

/// What a kernel is prepared with.
pub(crate) struct Prepare<'a> {
    pub(crate) isa: Isa,
    pub(crate) graph: &'a Graph,
    pub(crate) weights: &'a [Weights],
    /// What derived copies are claimed from, if the node may have any.
    pub(crate) budget: Option<&'a InitContext<'a>>,
}

impl<'a> Prepare<'a> {
    pub(crate) fn value(&self, id: ValueId) -> &'a Value {
        &self.graph[id]
    }

    /// May be longer than the values and scales that name it need.
    pub(crate) fn constant(&self, id: ConstantId) -> Option<&'a Bytes> {
        self.weights[id.0].mapped()
    }

    /// The bytes of a value, if it is a constant.
    pub(crate) fn weights(&self, id: ValueId) -> Option<Bytes> {
        let value = self.value(id);
        let Role::Constant(constant) = value.role else { return None };
        self.constant(constant)?.slice(0, value.byte_len(&value.dims))
    }
}

/// How a kernel can take an input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Form {
    pub(crate) order: Order,
    /// Whether 16-bit floats come as they are, instead of widened to `f32`.
    pub(crate) half: bool,
}

impl Form {
    pub(crate) const DENSE: Self = Self { order: Order::Dense, half: false };
}

/// The strides that an input may have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Order {
    /// Row-major, without gaps.
    Dense,
    /// Any, if the last is 1.
    DenseRows,
    /// Any, if one of the last two is 1.
    DenseRowsOrColumns,
}

/// The shapes of one call.
pub(crate) struct Shapes<'a> {
    pub(crate) inputs: &'a [Dims],
    pub(crate) output: &'a Dims,
}

#[derive(Clone, Copy)]
pub(crate) struct Input<'a> {
    /// From the first element to the last, and aligned for them.
    pub(crate) bytes: &'a [u8],
    pub(crate) datatype: Datatype,
    pub(crate) dims: &'a Dims,
    /// In elements.
    pub(crate) strides: &'a Dims,
}

impl<'a> Input<'a> {
    pub(crate) fn elements<T: Pod>(&self) -> &'a [T] {
        if self.bytes.is_empty() { &[] } else { bytemuck::cast_slice(self.bytes) }
    }

    /// The stride along `axis` of a result of `rank` that this is broadcast to.
    pub(crate) fn broadcast_stride(&self, rank: usize, axis: usize) -> usize {
        if self.dims.aligned(rank, axis) == 1 { 0 } else { self.strides.aligned(rank, axis) }
    }

    /// The same shape and strides, from `count` elements further on.
    pub(crate) fn skip(&self, count: usize) -> Self {
        Self { bytes: &self.bytes[count * self.datatype.storage().size()..], ..*self }
    }
}

pub(crate) struct Call<'a> {
    /// In the node's order, constants included.
    pub(crate) inputs: &'a [Input<'a>],
    /// Dense. A float result is `f32`, whatever its value's datatype.
    pub(crate) output: &'a mut [u8],
    pub(crate) dims: &'a Dims,
    /// Added to the result before `clamp`. Only if [`Kernel::adds_residual`].
    pub(crate) residual: Option<&'a [f32]>,
    /// The node's own, unless [`Kernel::adds_residual`].
    pub(crate) clamp: Clamp,
    /// Aligned to 64 bytes, with arbitrary contents.
    pub(crate) scratch: &'a mut [u8],
    pub(crate) threads: &'a Threads,
}

pub(crate) trait Kernel: Send + Sync {
    /// How the input at `position` must be given.
    fn form(&self, _position: usize) -> Form {
        Form::DENSE
    }

    /// Whether it applies the call's `residual` and `clamp`, so that later nodes can join it.
    fn adds_residual(&self) -> bool {
        false
    }

    /// Whether it multiplies each row of its first input by itself, so that a batch may stack them.
    fn stacks_rows(&self) -> bool {
        false
    }

    /// Itself, if it is a linear layer whose outputs can be computed apart.
    fn divisible(&self) -> Option<&dyn Divisible> {
        None
    }

    /// Where the scales of its filter are, if other weights can bring other scales.
    fn scales_address(&self) -> usize {
        0
    }

    /// The bytes of scratch that a call needs.
    fn scratch(&self, _shapes: &Shapes<'_>, _threads: &Threads) -> usize {
        0
    }

    fn run(&self, call: Call<'_>) -> Result<()>;
}

/// A linear layer with `f32` results, whose filter has a row for each.
pub(crate) trait Divisible {
    /// Computes as many outputs from `first` on as `call.dims` has. The inputs are whole.
    fn run_from(&self, first: usize, call: Call<'_>) -> Result<()>;
}
