//! Why a graph is not well formed.

use super::{Op, Size, TensorType, Type, Value};

pub(crate) type Result<T, E = GraphError> = std::result::Result<T, E>;

/// A mistake in building or editing a graph.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum GraphError {
    /// An operator's arguments do not fit it.
    #[error("{op} cannot take ({arguments}): {problem}")]
    #[non_exhaustive]
    Arguments {
        /// The operator.
        op: Op,
        /// The arguments, as they are displayed.
        arguments: String,
        /// What is wrong.
        problem: String,
    },
    /// A scalar stands where a tensor must.
    #[error("expected a tensor, but got {found}")]
    #[non_exhaustive]
    NotATensor {
        /// Its type.
        found: Type,
    },
    /// A tensor has no such dimension.
    #[error("dimension {dim} is out of range for a tensor of rank {rank}")]
    #[non_exhaustive]
    Dimension {
        /// The dimension.
        dim: i64,
        /// The tensor's rank.
        rank: usize,
    },
    /// A dimension has no such position.
    #[error("index {index} is out of range for a dimension of size {size}")]
    #[non_exhaustive]
    Index {
        /// The position.
        index: Size,
        /// The dimension's size.
        size: Size,
    },
    /// Two shapes do not broadcast.
    #[error("the sizes {left:?} and {right:?} do not broadcast")]
    #[non_exhaustive]
    Broadcast {
        /// The first.
        left: Vec<Size>,
        /// The second.
        right: Vec<Size>,
    },
    /// No program file can hold a tensor of this type.
    #[error("{ty} has more than 16 dimensions, or a size that is negative, unbounded or too large")]
    #[non_exhaustive]
    Unrepresentable {
        /// The type.
        ty: TensorType,
    },
    /// A value has the wrong type.
    #[error("{what} should be {expected}, but is {found}")]
    #[non_exhaustive]
    TypeMismatch {
        /// Which value.
        what: String,
        /// The type that it needs.
        expected: Type,
        /// Its type.
        found: Type,
    },
    /// A list has the wrong length.
    #[error("{what} should number {expected}, but there are {found}")]
    #[non_exhaustive]
    Count {
        /// Which list.
        what: String,
        /// The length that it needs.
        expected: usize,
        /// Its length.
        found: usize,
    },
    /// A value is read where it does not exist.
    #[error("{value} is read before it is defined, outside its scope, or in another graph")]
    #[non_exhaustive]
    Undefined {
        /// The value.
        value: Value,
    },
    /// A value has two definitions.
    #[error("{value} is defined twice")]
    #[non_exhaustive]
    Redefined {
        /// The value.
        value: Value,
    },
    /// A value is read after an operator changed it in place.
    #[error("{value} is read after {op} overwrote it; use that node's result")]
    #[non_exhaustive]
    Overwritten {
        /// The value.
        value: Value,
        /// The operator.
        op: Op,
    },
    /// A value that is not state is updated.
    #[error("{value} is updated like state, but is not state")]
    #[non_exhaustive]
    NotState {
        /// The value.
        value: Value,
    },
    /// A dynamic size is part of no input's shape.
    #[error("the size {size} cannot be worked out from the shapes of the method's inputs")]
    #[non_exhaustive]
    UnknownSize {
        /// The size.
        size: Size,
    },
    /// Two methods, inputs or outputs have one name.
    #[error("two {what} are named {name:?}")]
    #[non_exhaustive]
    DuplicateName {
        /// Which of those they are.
        what: &'static str,
        /// The name.
        name: String,
    },
    /// The graph has too many values.
    #[error("the graph has more than {limit} values")]
    #[non_exhaustive]
    TooLarge {
        /// The most that it may have.
        limit: usize,
    },
    /// Any other mistake.
    #[error("{problem}")]
    #[non_exhaustive]
    Invalid {
        /// What it is.
        problem: String,
    },
}

/// A mistake that no other variant describes.
pub(crate) fn invalid(problem: impl Into<String>) -> GraphError {
    GraphError::Invalid { problem: problem.into() }
}
