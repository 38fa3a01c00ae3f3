//! What a value can be.

use std::fmt;

use unladen_tensor::ScalarType;

use super::Size;

/// The type of a [`Value`](super::Value).
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Type {
    /// A tensor, always in row-major order.
    Tensor(TensorType),
    /// An integer, with what is known about it.
    Int(Size),
    /// A double-precision number.
    Float,
    /// A truth value.
    Bool,
}

/// The element type and the sizes of a tensor.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct TensorType {
    /// The element type.
    pub dtype: ScalarType,
    /// The size of each dimension, outermost first.
    pub sizes: Vec<Size>,
}

impl TensorType {
    /// The most dimensions that a program file allows.
    pub(crate) const MAX_RANK: usize = 16;

    /// A tensor type from anything that lists sizes.
    pub fn new(dtype: ScalarType, sizes: impl IntoIterator<Item: Into<Size>>) -> Self {
        Self { dtype, sizes: sizes.into_iter().map(Into::into).collect() }
    }

    /// The number of dimensions.
    pub fn rank(&self) -> usize {
        self.sizes.len()
    }

    /// The number of elements.
    pub fn numel(&self) -> Size {
        Size::product(&self.sizes)
    }

    /// The shape, if it is the same in every call.
    pub fn fixed_shape(&self) -> Option<Vec<usize>> {
        self.sizes.iter().map(|size| usize::try_from(size.fixed()?).ok()).collect()
    }

    /// The upper bound of each dimension, for which memory must be planned.
    pub fn upper_shape(&self) -> Vec<usize> {
        self.sizes.iter().map(|size| usize::try_from(size.upper()).unwrap_or(0)).collect()
    }

    /// `sizes` with a -1 replaced by whatever keeps the number of elements.
    pub(crate) fn resolve_view(&self, sizes: &[Size]) -> Vec<Size> {
        let mut sizes = sizes.to_vec();
        if let Some(open) = sizes.iter().position(|size| *size == -1) {
            // Cancelling equal sizes first keeps the expression small.
            let (mut whole, mut divisor) = (self.sizes.clone(), Size::from(1));
            for size in sizes.iter().filter(|size| **size != -1) {
                match whole.iter().position(|other| other == size) {
                    Some(same) => drop(whole.swap_remove(same)),
                    None => divisor = divisor * size,
                }
            }
            sizes[open] = Size::product(&whole).floor_div(divisor);
        }
        sizes
    }

    /// Whether a program file can describe the tensor, and its bytes can be counted.
    pub(super) fn is_representable(&self) -> bool {
        let limits = 0..=i64::from(i32::MAX);
        let bytes =
            self.sizes.iter().try_fold(16_i64, |n, size| n.checked_mul(size.upper().max(1)));
        self.rank() <= Self::MAX_RANK
            && self.sizes.iter().all(|size| limits.contains(&size.upper()))
            && bytes.is_some()
    }

    /// Whether the two could be the same at run time.
    pub(crate) fn may_equal(&self, other: &Self) -> bool {
        self.dtype == other.dtype && may_equal(&self.sizes, &other.sizes)
    }
}

pub(super) fn may_equal(a: &[Size], b: &[Size]) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(a, b)| !a.differs_from(b))
}

impl Type {
    /// The tensor type, if this is one.
    pub fn as_tensor(&self) -> Option<&TensorType> {
        if let Self::Tensor(tensor) = self { Some(tensor) } else { None }
    }

    pub(super) fn may_equal(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Tensor(a), Self::Tensor(b)) => a.may_equal(b),
            (Self::Int(a), Self::Int(b)) => !a.differs_from(b),
            _ => self == other,
        }
    }
}

impl From<TensorType> for Type {
    fn from(tensor: TensorType) -> Self {
        Self::Tensor(tensor)
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.sizes)
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tensor(tensor) => tensor.fmt(f),
            Self::Int(size) => write!(f, "int({size})"),
            Self::Float => f.write_str("float"),
            Self::Bool => f.write_str("bool"),
        }
    }
}

/// The sizes that two shapes broadcast to. A dynamic size is taken not to be a broadcast 1.
pub(crate) fn broadcast(a: &[Size], b: &[Size]) -> Option<Vec<Size>> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut sizes = long.to_vec();
    for (size, other) in sizes.iter_mut().rev().zip(short.iter().rev()) {
        if *other == 1 {
            continue;
        }
        if *size != 1 && size.differs_from(other) {
            return None;
        }
        if *size == 1 || other.fixed().is_some() {
            size.clone_from(other);
        }
    }
    Some(sizes)
}
