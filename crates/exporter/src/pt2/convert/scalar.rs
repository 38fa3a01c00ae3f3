//! Sizes, and Python's arithmetic on them.

use super::shared::require;
use super::*;
use crate::graph::Type;

pub(super) const OPERATORS: Table = &[
    ("sym_size", Scalar(|b, a| Ok(b.size(a.x()?, a.int("dim", 0))?.into()))),
    ("sym_numel", Scalar(|b, a| Ok(b.tensor(a.x()?)?.numel().into()))),
    (
        "sym_stride",
        Scalar(|b, a| {
            let dim = b.dim(a.x()?, a.int("dim", 0))?;
            Ok(a.resolve(a.input()?.strides.get(dim))?.into())
        }),
    ),
    (
        "sym_storage_offset",
        Scalar(|_, a| Ok(a.ignore(&["self"]).resolve(Some(&a.input()?.storage_offset))?.into())),
    ),
    ("sym_is_contiguous", Scalar(is_contiguous)),
    ("item _local_scalar_dense", Scalar(|b, a| item(b, a.x()?))),
    ("is_nonzero", Scalar(|b, a| item(b, b.cast(a.x()?, ScalarType::Bool)?))),
    ("_operator.add", Scalar(|b, a| combine(b, a, Op::Add))),
    ("_operator.sub", Scalar(|b, a| combine(b, a, Op::Sub))),
    ("_operator.mul", Scalar(|b, a| combine(b, a, Op::Mul))),
    ("_operator.truediv", Scalar(|b, a| combine(b, a, Op::Div))),
    ("_operator.floordiv", Scalar(|b, a| combine(b, a, Op::DivRounded))),
    ("_operator.mod", Scalar(|b, a| combine(b, a, Op::Remainder))),
    ("_operator.pow", Scalar(|b, a| combine(b, a, Op::Pow))),
    ("_operator.lshift", Scalar(|b, a| combine(b, a, Op::ShiftLeft))),
    ("_operator.rshift", Scalar(|b, a| combine(b, a, Op::ShiftRight))),
    ("_operator.and_", Scalar(|b, a| combine(b, a, Op::BitwiseAnd))),
    ("_operator.or_", Scalar(|b, a| combine(b, a, Op::BitwiseOr))),
    ("_operator.eq", Scalar(|b, a| combine(b, a, Op::Eq))),
    ("_operator.ne", Scalar(|b, a| combine(b, a, Op::Ne))),
    ("_operator.ge", Scalar(|b, a| combine(b, a, Op::Ge))),
    ("_operator.gt", Scalar(|b, a| combine(b, a, Op::Gt))),
    ("_operator.le", Scalar(|b, a| combine(b, a, Op::Le))),
    ("_operator.lt", Scalar(|b, a| combine(b, a, Op::Lt))),
    ("torch.sym_max", Scalar(|b, a| combine(b, a, Op::Maximum))),
    ("torch.sym_min", Scalar(|b, a| combine(b, a, Op::Minimum))),
    (
        "torch.sym_sum",
        Scalar(|_, a| {
            Ok(a.all().iter().flat_map(Arg::sizes).fold(Size::from(0), |sum, n| sum + n).into())
        }),
    ),
    (
        "_operator.neg",
        Scalar(|b, a| match &a.all()[..] {
            [Arg::Int(size)] => Ok((-size).into()),
            _ => apply(b, a, Op::Neg, ScalarType::F64),
        }),
    ),
    ("_operator.pos", Scalar(|_, a| Ok(a.all().pop().unwrap_or(Arg::None)))),
    ("torch.sym_not _operator.not_", Scalar(|b, a| apply(b, a, Op::LogicalNot, ScalarType::Bool))),
    ("torch.sym_float", Scalar(|b, a| b.call(Op::ScalarToFloat, a.all()).map(Arg::Value))),
    ("torch.sym_int math.trunc", Scalar(|b, a| apply(b, a, Op::Trunc, ScalarType::I64))),
    ("math.floor", Scalar(|b, a| apply(b, a, Op::Floor, ScalarType::I64))),
    ("math.ceil", Scalar(|b, a| apply(b, a, Op::Ceil, ScalarType::I64))),
    ("builtins.round", Scalar(|b, a| apply(b, a, Op::Round, ScalarType::I64))),
    ("torch._sym_sqrt", Scalar(|b, a| apply(b, a, Op::Sqrt, ScalarType::F64))),
    (
        "torch.sym_ite",
        Scalar(|b, a| {
            let [condition, yes, no] = as_tensors(b, a.all())?;
            item(b, b.choose(condition, yes, no)?)
        }),
    ),
];

fn item(b: &Builder, x: Value) -> Result<Arg> {
    b.call(Op::Item, args![x]).map(Arg::Value)
}

/// Python's scalars as tensors of rank 0, since few scalar kernels exist.
fn as_tensors<const N: usize>(b: &Builder, scalars: Vec<Arg>) -> Result<[Value; N]> {
    let tensor = |scalar: Arg| {
        let ty = scalar.as_value().map(|value| b.ty(value)).transpose()?;
        let dtype = match (&scalar, ty) {
            (Arg::Int(_), _) | (_, Some(Type::Int(_))) => ScalarType::I64,
            (Arg::Bool(_), _) | (_, Some(Type::Bool)) => ScalarType::Bool,
            _ => ScalarType::F64,
        };
        b.operand(scalar, dtype)
    };
    let tensors = scalars.into_iter().map(tensor).collect::<Result<Vec<_>>>()?;
    tensors.try_into().map_err(|_| invalid(format!("it takes {N} arguments")))
}

fn apply(b: &Builder, a: &Arguments, op: Op, dtype: ScalarType) -> Result<Arg> {
    let [x] = as_tensors(b, a.all())?;
    item(b, b.cast(b.unary(op, b.cast(x, ScalarType::F64)?)?, dtype)?)
}

/// The kernel that compares two integers as `op` compares tensors.
fn scalar_comparison(op: &Op) -> Option<Op> {
    Some(match op {
        Op::Eq => Op::ScalarEq,
        Op::Ge => Op::ScalarGe,
        Op::Gt => Op::ScalarGt,
        Op::Le => Op::ScalarLe,
        Op::Lt => Op::ScalarLt,
        _ => return None,
    })
}

fn combine(b: &Builder, a: &Arguments, op: Op) -> Result<Arg> {
    // Two fixed integers go the way of tensors, which are folded.
    if let (Some(comparison), [Arg::Int(x), Arg::Int(y)]) = (scalar_comparison(&op), &a.all()[..])
        && x.fixed().and(y.fixed()).is_none()
    {
        return b.call(comparison, args![x, y]).map(Arg::Value);
    }
    let size = match (&op, &a.all()[..]) {
        (Op::Add, [Arg::Int(x), Arg::Int(y)]) => x + y,
        (Op::Sub, [Arg::Int(x), Arg::Int(y)]) => x - y,
        (Op::Mul, [Arg::Int(x), Arg::Int(y)]) => x * y,
        (Op::DivRounded, [Arg::Int(x), Arg::Int(y)]) => x.floor_div(y),
        (Op::Remainder, [Arg::Int(x), Arg::Int(y)]) => x.modulo(y),
        (Op::Maximum, [Arg::Int(x), Arg::Int(y)]) => x.at_least(y),
        (Op::Minimum, [Arg::Int(x), Arg::Int(y)]) => x.at_most(y),
        _ => {
            let [x, y] = as_tensors(b, a.all())?;
            let x = if op == Op::Div { b.cast(x, ScalarType::F64)? } else { x };
            return item(b, b.binary(op, x, y)?);
        }
    };
    Ok(size.into())
}

/// Whether the tensor was row-major in PyTorch, where code may have branched on that.
fn is_contiguous(b: &Builder, a: &Arguments) -> Result<Arg> {
    let (sizes, strides) = (b.sizes(a.x()?)?, &a.input()?.strides);
    require(!a.names("memory_format"), "only the row-major format can be asked about")?;
    let mut is_dense = true;
    for (dim, _) in sizes.iter().enumerate().filter(|(_, size)| **size != 1) {
        is_dense &= a.resolve(strides.get(dim))? == Size::product(&sizes[dim + 1..]);
    }
    Ok(is_dense.into())
}
