//! Operators on complex tensors, in terms of their real and imaginary parts.

use super::shared::square;
use super::*;

#[derive(Clone, Copy)]
pub(in crate::pt2) enum Rule {
    /// It is the real operator, on each part alone.
    Linear,
    /// It is a sum of products of its operands' elements.
    Product,
    /// It gets a complex tensor as the list of its parts, and gives one real tensor or two parts.
    Whole(Run<Vec<Value>>),
    /// It views one part.
    Part(usize),
    /// It views the pairs in the last dimension of a real tensor as complex numbers.
    Split,
    /// It does the opposite.
    Join,
}

pub(super) type Table = &'static [(&'static str, Rule)];
use self::Rule::{Join, Linear, Part, Product, Split, Whole};

const OPERATORS: Table = &[
    ("alias detach contiguous to _to_copy type_as clone copy lift_fresh resolve_conj", Linear),
    ("view _unsafe_view reshape flatten unflatten squeeze unsqueeze expand repeat", Linear),
    (
        "permute transpose t mT movedim flip roll fft_fftshift fft_ifftshift pad constant_pad_nd",
        Linear,
    ),
    (
        "slice narrow select split split_with_sizes chunk unbind slice_scatter select_scatter",
        Linear,
    ),
    ("cat stack index index_select index_put gather neg sum mean cumsum", Linear),
    ("zeros zeros_like new_zeros empty empty_like new_empty _assert_tensor_metadata", Linear),
    ("sym_size sym_numel", Linear),
    ("matmul mm bmm einsum outer", Product),
    ("real", Part(0)),
    ("imag", Part(1)),
    ("view_as_complex", Split),
    ("view_as_real", Join),
    ("complex", Whole(|b, a| movement::broadcast_all(b, &[a.x()?, a.tensor("imag")?]))),
    ("polar", Whole(|b, a| polar(b, a.x()?, a.tensor("angle")?))),
    (
        "full full_like new_full",
        Whole(|b, a| {
            let sizes = if a.has("size") {
                a.ignore(&["self"]).sizes("size")
            } else {
                b.sizes(parts(b, a, "self")?[0])?
            };
            parts(b, a, "fill_value")?
                .into_iter()
                .map(|part| b.expand(part, sizes.clone()))
                .collect()
        }),
    ),
    (
        "conj _conj conj_physical _conj_physical",
        Whole(|b, a| Ok(conjugate(b, parts(b, a, "self")?)?.into())),
    ),
    ("add", Whole(|b, a| add(b, a, Op::Add))),
    ("sub", Whole(|b, a| add(b, a, Op::Sub))),
    ("mul", Whole(|b, a| Ok(multiply(b, parts(b, a, "self")?, parts(b, a, "other")?)?.into()))),
    ("div", Whole(divide)),
    (
        "exp",
        Whole(|b, a| {
            let [real, imaginary] = parts(b, a, "self")?;
            polar(b, b.unary(Op::Exp, real)?, imaginary)
        }),
    ),
    ("abs", Whole(|b, a| Ok(vec![b.unary(Op::Sqrt, squared_size(b, parts(b, a, "self")?)?)?]))),
    (
        "angle",
        Whole(|b, a| {
            let [real, imaginary] = parts(b, a, "self")?;
            Ok(vec![b.binary(Op::Atan2, imaginary, real)?])
        }),
    ),
];

/// The rule of an operator such as `aten.mul_.Tensor`, and whether it works in place.
pub(in crate::pt2) fn find(operator: &str) -> Option<(Rule, bool)> {
    let name = operator.strip_prefix("aten.")?.split('.').next()?;
    let stem = name.strip_suffix('_').unwrap_or(name);
    let lookup = |wanted: &str| {
        let mut rows = OPERATORS.iter().chain(fourier::COMPLEX_OPERATORS);
        rows.find(|(names, _)| names.split_whitespace().any(|name| name == wanted)).map(|row| row.1)
    };
    Some((lookup(stem).or_else(|| lookup(stem.strip_suffix("_copy")?))?, stem != name))
}

/// The two parts of a tensor or a number, which may be real.
pub(super) fn parts(b: &Builder, a: &Arguments, name: &str) -> Result<[Value; 2]> {
    let dtype = a.dtype()?;
    match a.arg(name) {
        Arg::Tensors(parts) if parts.len() == 2 => Ok([parts[0], parts[1]]),
        Arg::Floats(parts) if parts.len() == 2 => {
            Ok([b.operand(parts[0], dtype)?, b.operand(parts[1], dtype)?])
        }
        real => {
            let real = b.operand(real, dtype)?;
            Ok([real, b.full(b.sizes(real)?, 0, dtype)?])
        }
    }
}

fn polar(b: &Builder, size: Value, angle: Value) -> Result<Vec<Value>> {
    [Op::Cos, Op::Sin].into_iter().map(|op| b.mul(size, b.unary(op, angle)?)).collect()
}

fn conjugate(b: &Builder, [real, imaginary]: [Value; 2]) -> Result<[Value; 2]> {
    Ok([real, b.unary(Op::Neg, imaginary)?])
}

fn squared_size(b: &Builder, [real, imaginary]: [Value; 2]) -> Result<Value> {
    b.add(square(b, real)?, square(b, imaginary)?)
}

fn add(b: &Builder, a: &Arguments, op: Op) -> Result<Vec<Value>> {
    let pairs = parts(b, a, "self")?.into_iter().zip(parts(b, a, "other")?);
    let alpha = a.float("alpha", 1.0);
    pairs
        .map(|(x, y)| b.binary(op.clone(), x, shared::scaled(b, y, alpha.into(), a.dtype()?)?))
        .collect()
}

fn multiply(b: &Builder, x: [Value; 2], y: [Value; 2]) -> Result<[Value; 2]> {
    let term = |left: usize, right: usize| b.mul(x[left], y[right]);
    Ok([b.sub(term(0, 0)?, term(1, 1)?)?, b.add(term(0, 1)?, term(1, 0)?)?])
}

fn divide(b: &Builder, a: &Arguments) -> Result<Vec<Value>> {
    let divisor = parts(b, a, "other")?;
    let (above, below) =
        (multiply(b, parts(b, a, "self")?, conjugate(b, divisor)?)?, squared_size(b, divisor)?);
    above.into_iter().map(|part| b.div(part, below)).collect()
}
