//! PyTorch's rules for the dtype of a result.

use unladen_backend_api::Result;
use unladen_tensor::ScalarType::{self, *};

use super::{View, ensure};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Category {
    Bool,
    Integer,
    Float,
    Complex,
}

fn category(dtype: ScalarType) -> Category {
    match dtype {
        Bool => Category::Bool,
        _ if dtype.is_complex() => Category::Complex,
        _ if dtype.is_float() => Category::Float,
        _ => Category::Integer,
    }
}

/// The narrowest dtype that holds both.
fn pair(a: ScalarType, b: ScalarType) -> ScalarType {
    let key = |dtype: ScalarType| (category(dtype), dtype.size());
    let (low, high) = if key(a) <= key(b) { (a, b) } else { (b, a) };
    match (low, high) {
        (U8, I8) | (I8, U8) => I16,
        (F16, BF16) | (BF16, F16) => F32,
        (F64, C32 | C64) => C128,
        (F32 | BF16, C32) => C64,
        _ => high,
    }
}

/// Joins operands of two ranks, where those of the lower count only if their category is higher.
fn outrank(upper: ScalarType, lower: ScalarType) -> ScalarType {
    match upper {
        _ if category(lower) <= category(upper) => upper,
        F16 => C32,
        F32 | BF16 => C64,
        F64 => C128,
        _ => lower,
    }
}

/// The dtype in which `operands` are combined.
///
/// Tensors with dimensions outrank those without, which outrank numbers.
pub(crate) fn common<'v>(operands: impl IntoIterator<Item = &'v View<'v>>) -> ScalarType {
    let mut ranks = [Bool; 3];
    for operand in operands {
        let (rank, dtype) = match operand.dtype {
            F64 if operand.is_number() => (2, F32),
            dtype if operand.is_number() => (2, dtype),
            dtype => (usize::from(operand.rank() == 0), dtype),
        };
        ranks[rank] = pair(ranks[rank], dtype);
    }
    outrank(ranks[0], outrank(ranks[1], ranks[2]))
}

/// The dtype of a function that turns integers and bools into floats.
pub(crate) fn floating(dtype: ScalarType) -> ScalarType {
    if category(dtype) < Category::Float { F32 } else { dtype }
}

/// Refuses an output that would lose the kind of a result, such as its fractions.
pub(crate) fn require_fits(result: ScalarType, output: ScalarType) -> Result<()> {
    ensure!(
        category(result) <= category(output),
        "a {result} result cannot be stored in a {output} output"
    );
    Ok(())
}
