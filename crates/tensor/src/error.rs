use crate::{DimOrder, MAX_RANK, ScalarType};

/// Why a tensor could not be described, allocated or accessed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message explains its variant and fields")]
pub enum TensorError {
    #[error("rank {rank} is above the limit of {MAX_RANK}")]
    RankTooHigh { rank: usize },
    #[error("size {size} is negative or too large")]
    InvalidSize { size: i128 },
    #[error("a {dtype} tensor of shape {shape:?} is too large to address")]
    TooLarge { dtype: ScalarType, shape: Vec<usize> },
    #[error("dim order {order:?} is not a permutation of {rank} dimensions")]
    InvalidDimOrder { order: Vec<i64>, rank: usize },
    #[error("{layout} takes {expected} bytes, but there are {found}")]
    WrongLength { layout: String, expected: usize, found: usize },
    #[error("expected a {expected} tensor, found {found}")]
    WrongType { expected: ScalarType, found: ScalarType },
    #[error("expected a row-major tensor, found dim order {order:?}")]
    NotRowMajor { order: DimOrder },
    #[error("the bytes of a {dtype} tensor are not aligned for that type")]
    Misaligned { dtype: ScalarType },
    #[error("cannot allocate {bytes} bytes")]
    OutOfMemory { bytes: usize },
    #[error("shape {shape:?} does not fit a tensor of the fixed shape {declared:?}")]
    FixedShape { shape: Vec<usize>, declared: Vec<usize> },
    #[error("shape {shape:?} is past the bound {bound:?} that the program was exported with")]
    PastBound { shape: Vec<usize>, bound: Vec<usize> },
    #[error("argument {position} should be {expected}, but is {found}")]
    WrongArgument { position: usize, expected: &'static str, found: &'static str },
    #[error("argument {position} {problem}")]
    Inaccessible { position: usize, problem: &'static str },
}
