//! Why a graph is not well formed.

use super::{Op, Size, TensorType, Type, Value};

pub(crate) type Result<T, E = GraphError> = std::result::Result<T, E>;

/// A mistake in building or editing a graph.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message explains its variant and names its fields")]
pub enum GraphError {
    #[error("{op} cannot take ({arguments}): {problem}")]
    Arguments { op: Op, arguments: String, problem: String },
    #[error("expected a tensor, but got {found}")]
    NotATensor { found: Type },
    #[error("dimension {dim} is out of range for a tensor of rank {rank}")]
    Dimension { dim: i64, rank: usize },
    #[error("index {index} is out of range for a dimension of size {size}")]
    Index { index: Size, size: Size },
    #[error("the sizes {left:?} and {right:?} do not broadcast")]
    Broadcast { left: Vec<Size>, right: Vec<Size> },
    #[error("{ty} has more than 16 dimensions, or a size that is negative, unbounded or too large")]
    Unrepresentable { ty: TensorType },
    #[error("{what} should be {expected}, but is {found}")]
    TypeMismatch { what: String, expected: Type, found: Type },
    #[error("{what} should number {expected}, but there are {found}")]
    Count { what: String, expected: usize, found: usize },
    #[error("{value} is read before it is defined, outside its scope, or in another graph")]
    Undefined { value: Value },
    #[error("{value} is defined twice")]
    Redefined { value: Value },
    #[error("{value} is read after {op} overwrote it; use that node's result")]
    Overwritten { value: Value, op: Op },
    #[error("{value} is updated like state, but is not state")]
    NotState { value: Value },
    #[error("the size {size} cannot be worked out from the shapes of the method's inputs")]
    UnknownSize { size: Size },
    #[error("two {what} are named {name:?}")]
    DuplicateName { what: &'static str, name: String },
    #[error("the graph has more than {limit} values")]
    TooLarge { limit: usize },
    #[error("{problem}")]
    Invalid { problem: String },
}

/// A mistake that no other variant describes.
pub(crate) fn invalid(problem: impl Into<String>) -> GraphError {
    GraphError::Invalid { problem: problem.into() }
}
