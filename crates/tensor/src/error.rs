use crate::ErrorKind;
use crate::{DimOrder, MAX_RANK, ScalarType};

/// Why a tensor could not be described, allocated or accessed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TensorError {
    /// A shape has more than [`MAX_RANK`] dimensions.
    #[error("rank {rank} is above the limit of {MAX_RANK}")]
    #[non_exhaustive]
    RankTooHigh {
        /// How many it has.
        rank: usize,
    },
    /// A size is negative, or does not fit a `usize`.
    #[error("size {size} is negative or too large")]
    #[non_exhaustive]
    InvalidSize {
        /// The size.
        size: i128,
    },
    /// A tensor's length in bytes overflows.
    #[error("a {dtype} tensor of shape {shape:?} is too large to address")]
    #[non_exhaustive]
    TooLarge {
        /// Its type.
        dtype: ScalarType,
        /// Its shape.
        shape: Vec<usize>,
    },
    /// A dim order does not name each dimension once.
    #[error("dim order {order:?} is not a permutation of {rank} dimensions")]
    #[non_exhaustive]
    InvalidDimOrder {
        /// The dim order.
        order: Vec<i64>,
        /// The tensor's rank.
        rank: usize,
    },
    /// The bytes do not fill the layout exactly.
    #[error("{layout} takes {expected} bytes, but there are {found}")]
    #[non_exhaustive]
    WrongLength {
        /// The layout, as it is displayed.
        layout: String,
        /// The bytes that it takes.
        expected: usize,
        /// The bytes that were given.
        found: usize,
    },
    /// A tensor has another element type.
    #[error("expected a {expected} tensor, found {found}")]
    #[non_exhaustive]
    WrongType {
        /// The type that was asked for.
        expected: ScalarType,
        /// The tensor's type.
        found: ScalarType,
    },
    /// A tensor has another number of dimensions.
    #[error("expected a tensor of rank {expected}, found rank {found}")]
    #[non_exhaustive]
    WrongRank {
        /// The rank that was asked for.
        expected: usize,
        /// The tensor's rank.
        found: usize,
    },
    /// An array with gaps, repeats or reversed axes cannot be borrowed as a tensor.
    #[error("an array of shape {shape:?} and strides {strides:?} is not dense; copy it first")]
    #[non_exhaustive]
    NotDense {
        /// Its shape.
        shape: Vec<usize>,
        /// Its strides, in elements.
        strides: Vec<isize>,
    },
    /// A slice in logical order was asked of a tensor that is stored in another.
    #[error("expected a row-major tensor, found dim order {order:?}")]
    #[non_exhaustive]
    NotRowMajor {
        /// The tensor's dim order.
        order: DimOrder,
    },
    /// A slice was asked of bytes that are not aligned for its elements.
    #[error("the bytes of a {dtype} tensor are not aligned for that type")]
    #[non_exhaustive]
    Misaligned {
        /// The tensor's type.
        dtype: ScalarType,
    },
    /// Aligned copies of a file's tensors would take several times the file's length.
    #[error("its misaligned tensors overlap many times over")]
    Overlapping,
    /// The system refused an allocation.
    #[error("cannot allocate {bytes} bytes")]
    #[non_exhaustive]
    OutOfMemory {
        /// Its size.
        bytes: usize,
    },
    /// A tensor that is not dynamic was given another shape.
    #[error("shape {shape:?} does not fit a tensor of the fixed shape {declared:?}")]
    #[non_exhaustive]
    FixedShape {
        /// The shape that it was given.
        shape: Vec<usize>,
        /// The shape that it has.
        declared: Vec<usize>,
    },
    /// A dynamic tensor was given another rank, or more elements than its bound.
    #[error("shape {shape:?} is past the bound {bound:?} that the program was exported with")]
    #[non_exhaustive]
    PastBound {
        /// The shape that it was given.
        shape: Vec<usize>,
        /// The bound.
        bound: Vec<usize>,
    },
    /// An instruction's argument is another kind of value.
    #[error("argument {position} should be {expected}, but is {found}")]
    #[non_exhaustive]
    WrongArgument {
        /// Its position.
        position: usize,
        /// The kind that was asked for.
        expected: &'static str,
        /// The kind that it is.
        found: &'static str,
    },
    /// An instruction's argument cannot be lent safely.
    #[error("argument {position} {problem}")]
    #[non_exhaustive]
    Inaccessible {
        /// Its position.
        position: usize,
        /// Why not.
        problem: &'static str,
    },
}

impl TensorError {
    /// What went wrong, in terms that a caller can act on.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::RankTooHigh { .. }
            | Self::InvalidSize { .. }
            | Self::TooLarge { .. }
            | Self::InvalidDimOrder { .. }
            | Self::WrongLength { .. }
            | Self::WrongType { .. }
            | Self::WrongRank { .. }
            | Self::NotDense { .. }
            | Self::NotRowMajor { .. }
            | Self::Misaligned { .. }
            | Self::FixedShape { .. }
            | Self::PastBound { .. }
            | Self::WrongArgument { .. } => ErrorKind::InvalidArgument,
            Self::Overlapping | Self::Inaccessible { .. } => ErrorKind::Malformed,
            Self::OutOfMemory { .. } => ErrorKind::Limit,
        }
    }
}
