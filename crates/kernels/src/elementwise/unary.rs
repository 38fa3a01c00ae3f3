//! Functions of one element.

use super::{Clamp, math};
use crate::simd::{Floats, Isa, Simd, dispatch};

/// A function of one `f32`.
///
/// NaN gives NaN, and infinities give what the defining formula does. Those with no stated bound
/// are correctly rounded. A bound in ULPs holds for every argument, except that a function marked
/// as flushing may give zero for a result below `1e-36`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unary {
    /// `|x|`.
    Abs,
    /// `-x`.
    Negate,
    /// `x²`.
    Square,
    /// `√x`.
    Sqrt,
    /// `1 / √x`, within 2 ULPs.
    Rsqrt,
    /// `1 / x`.
    Reciprocal,
    /// Rounds down.
    Floor,
    /// Rounds up.
    Ceil,
    /// Rounds towards zero.
    Trunc,
    /// Rounds to the nearest integer, ties to even.
    Round,
    /// Limits to a range.
    Clamp(Clamp),
    /// `x` times a slope where it is negative.
    LeakyRelu(f32),
    /// `alpha (e^x - 1)` where `x` is negative, within 3 ULPs.
    Elu(f32),
    /// `clamp(x + 3, 0, 6) / 6`, within 2 ULPs.
    HardSigmoid,
    /// `x clamp(x + 3, 0, 6) / 6`, within 3 ULPs.
    HardSwish,
    /// `e^x`, within 2 ULPs.
    Exp,
    /// `ln x`, within 2 ULPs.
    Log,
    /// `sin x`, within 3 ULPs.
    Sin,
    /// `cos x`, within 3 ULPs.
    Cos,
    /// `tanh x`, within 3 ULPs.
    Tanh,
    /// The error function, within 4 ULPs.
    Erf,
    /// `1 / (1 + e^-x)`, within 3 ULPs. Flushes.
    Sigmoid,
    /// `x sigmoid x`, within 4 ULPs. Flushes.
    Silu,
    /// `x (1 + erf(x / √2)) / 2`, within 3 ULPs of `x`.
    Gelu,
    /// The `tanh` approximation of GELU, within 3 ULPs of `x`.
    GeluTanh,
}

impl Unary {
    /// A name for errors and profiles.
    pub fn name(self) -> &'static str {
        match self {
            Self::Abs => "Abs",
            Self::Negate => "Negate",
            Self::Square => "Square",
            Self::Sqrt => "Sqrt",
            Self::Rsqrt => "Rsqrt",
            Self::Reciprocal => "Reciprocal",
            Self::Floor => "Floor",
            Self::Ceil => "Ceil",
            Self::Trunc => "Trunc",
            Self::Round => "Round",
            Self::Clamp(_) => "Clamp",
            Self::LeakyRelu(_) => "LeakyRelu",
            Self::Elu(_) => "Elu",
            Self::HardSigmoid => "HardSigmoid",
            Self::HardSwish => "HardSwish",
            Self::Exp => "Exp",
            Self::Log => "Log",
            Self::Sin => "Sin",
            Self::Cos => "Cos",
            Self::Tanh => "Tanh",
            Self::Erf => "Erf",
            Self::Sigmoid => "Sigmoid",
            Self::Silu => "Silu",
            Self::Gelu => "Gelu",
            Self::GeluTanh => "GeluTanh",
        }
    }

    /// The time for one element, in additions.
    pub(super) fn cost(self) -> usize {
        use Unary::*;
        match self {
            Abs | Negate | Square | Floor | Ceil | Trunc | Round => 1,
            Clamp(_) | LeakyRelu(_) | HardSigmoid | HardSwish => 1,
            Sqrt | Rsqrt | Reciprocal => 2,
            Elu(_) | Exp | Log | Sin | Cos | Tanh | Erf | Sigmoid | Silu | Gelu | GeluTanh => 5,
        }
    }
}

/// Applies `function` to `source`, or in place if there is none.
pub(super) fn apply(isa: Isa, function: Unary, source: Option<&[f32]>, target: &mut [f32]) {
    macro_rules! each {
        (|$simd:ident, $x:ident| $result:expr) => {
            dispatch!(isa, |$simd| map(
                $simd,
                source,
                target,
                #[inline(always)]
                |$x| $result
            ))
        };
    }
    match function {
        Unary::Abs => each!(|simd, x| x.abs()),
        Unary::Negate => each!(|simd, x| -x),
        Unary::Square => each!(|simd, x| x * x),
        Unary::Sqrt => each!(|simd, x| x.sqrt()),
        Unary::Rsqrt => each!(|simd, x| simd.splat(1.0) / x.sqrt()),
        Unary::Reciprocal => each!(|simd, x| simd.splat(1.0) / x),
        Unary::Floor => each!(|simd, x| x.floor()),
        Unary::Ceil => each!(|simd, x| x.ceil()),
        Unary::Trunc => each!(|simd, x| x.trunc()),
        Unary::Round => each!(|simd, x| x.round_even()),
        Unary::Clamp(Clamp { min, max }) => {
            each!(|simd, x| x.clamp(simd.splat(min), simd.splat(max)));
        }
        Unary::LeakyRelu(slope) => {
            each!(|simd, x| x.select(x.gt(simd.zero()), x * simd.splat(slope)));
        }
        Unary::Elu(alpha) => each!(|simd, x| elu(simd, x, alpha)),
        Unary::HardSigmoid => each!(|simd, x| hard_sigmoid(simd, x)),
        Unary::HardSwish => each!(|simd, x| x * hard_sigmoid(simd, x)),
        Unary::Exp => each!(|simd, x| math::exp(simd, x)),
        Unary::Log => each!(|simd, x| math::log(simd, x)),
        Unary::Sin => each!(|simd, x| math::sin(simd, x)),
        Unary::Cos => each!(|simd, x| math::cos(simd, x)),
        Unary::Tanh => each!(|simd, x| math::tanh(simd, x)),
        Unary::Erf => each!(|simd, x| math::erf(simd, x)),
        Unary::Sigmoid => each!(|simd, x| math::sigmoid(simd, x)),
        Unary::Silu => each!(|simd, x| x * math::sigmoid(simd, x)),
        Unary::Gelu => each!(|simd, x| math::gelu(simd, x)),
        Unary::GeluTanh => each!(|simd, x| math::gelu_tanh(simd, x)),
    }
}

#[inline(always)]
fn elu<S: Simd>(simd: S, x: S::F32, alpha: f32) -> S::F32 {
    x.select(x.gt(simd.zero()), math::exp_m1_nonpositive(simd, x) * simd.splat(alpha))
}

#[inline(always)]
fn hard_sigmoid<S: Simd>(simd: S, x: S::F32) -> S::F32 {
    (x + simd.splat(3.0)).clamp(simd.zero(), simd.splat(6.0)) * simd.splat(1.0 / 6.0)
}

/// Writes `function` of `source` to `target`, or of `target` itself if there is no source.
#[inline(always)]
pub(crate) fn map<S: Simd>(
    simd: S,
    source: Option<&[f32]>,
    target: &mut [f32],
    mut function: impl FnMut(S::F32) -> S::F32,
) {
    let mut at = 0;
    let mut chunks = target.chunks_exact_mut(S::LANES);
    for chunk in &mut chunks {
        let from = source.map_or(&*chunk, |source| &source[at..at + S::LANES]);
        simd.store(function(simd.load(from)), chunk);
        at += S::LANES;
    }
    let rest = chunks.into_remainder();
    if !rest.is_empty() {
        let from = source.map_or(&*rest, |source| &source[at..]);
        simd.store_partial(function(simd.load_partial(from)), rest);
    }
}
