//! Interpolation to another size.

use super::super::expression;
use super::pointwise::lerp;
use super::shared::{dims_after, require, with_trailing};
use super::*;

pub(super) const OPERATORS: Table = &[
    (
        "upsample_nearest1d upsample_nearest2d upsample_nearest3d",
        One(|b, a| resize(b, a, Mode::Nearest)),
    ),
    (
        "_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d",
        One(|b, a| resize(b, a, Mode::NearestCentre)),
    ),
    (
        "upsample_linear1d upsample_bilinear2d upsample_trilinear3d",
        Wide(|b, a| resize(b, a, Mode::Linear)),
    ),
    ("upsample_bicubic2d", Wide(|b, a| resize(b, a, Mode::Cubic))),
    ("_upsample_bilinear2d_aa", One(|b, a| antialiased(b, a, Op::UpsampleBilinear2dAa))),
    ("_upsample_bicubic2d_aa", One(|b, a| antialiased(b, a, Op::UpsampleBicubic2dAa))),
];

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Nearest,
    NearestCentre,
    Linear,
    Cubic,
}

/// One spatial dimension.
struct Axis {
    from: Size,
    to: Size,
    /// The factor that the caller gave, unless it is just the ratio of the two sizes.
    factor: Option<f64>,
}

fn axes(b: &Builder, a: &Arguments) -> Result<Vec<Axis>> {
    let own = b.sizes(a.x()?)?;
    let own = own.get(2..).unwrap_or_default();
    let names = ["scale_factors", "scales", "scales_d", "scales_h", "scales_w"];
    let (factors, wanted) = (names.map(|name| a.floats(name)).concat(), a.sizes("output_size"));
    let fits = |len: usize| len == 0 || len == own.len();
    require(fits(factors.len()) && fits(wanted.len()), "a size or a factor is missing")?;
    let axis = |(index, from): (usize, &Size)| {
        let factor = factors.get(index).copied().filter(|factor| *factor > 0.0);
        let to = wanted.get(index).cloned().or_else(|| expression::scale(from, factor?));
        let to = to.ok_or_else(|| invalid("the size of the result cannot be worked out"))?;
        let is_ratio = |factor: &f64| match (from.fixed(), to.fixed()) {
            (Some(from), Some(to)) => from as f64 * factor == to as f64,
            _ => factor.fract() == 0.0 && to == from * (*factor as i64),
        };
        Ok(Axis { from: from.clone(), factor: factor.filter(|factor| !is_ratio(factor)), to })
    };
    own.iter().enumerate().map(axis).collect()
}

fn resize(b: &Builder, a: &Arguments, mode: Mode) -> Result<Value> {
    let (x, axes, corners) = (a.x()?, axes(b, a)?, a.flag("align_corners"));
    if let [height, width] = &axes[..]
        && (corners || (height.factor, width.factor) == (None, None))
    {
        let sizes = sizes![&height.to, &width.to];
        match mode {
            Mode::Nearest => return b.call(Op::UpsampleNearest2d, args![x, sizes]),
            Mode::Linear => {
                return b.call(Op::UpsampleBilinear2d, args![b.floating(x)?, sizes, corners]);
            }
            Mode::NearestCentre | Mode::Cubic => {}
        }
    }
    axes.iter()
        .enumerate()
        .rev()
        .try_fold(x, |x, (index, axis)| axis.resize(b, x, index + 2, mode, corners))
}

impl Axis {
    /// Where each output position lies in the input, rounded as PyTorch rounds it.
    fn places(&self, b: &Builder, mode: Mode, corners: bool, dtype: ScalarType) -> Result<Value> {
        let step = match self.factor {
            _ if corners => b.div(b.operand(&self.from - 1, dtype)?, (&self.to - 1).at_least(1))?,
            Some(factor) => b.operand(factor.recip(), dtype)?,
            None => b.div(b.operand(&self.from, dtype)?, &self.to)?,
        };
        let index = b.arange(&self.to, dtype)?;
        if corners || mode == Mode::Nearest {
            return b.mul(index, step);
        }
        let centre = b.mul(b.add(index, 0.5)?, step)?;
        match mode {
            Mode::Linear => b.unary(Op::Relu, b.sub(centre, 0.5)?),
            Mode::Cubic => b.sub(centre, 0.5),
            _ => Ok(centre),
        }
    }

    fn resize(
        &self,
        b: &Builder,
        x: Value,
        dim: usize,
        mode: Mode,
        corners: bool,
    ) -> Result<Value> {
        if self.from == self.to && (self.factor.is_none() || mode == Mode::Linear) {
            return Ok(x);
        }
        let dtype = if b.dtype(x)? == ScalarType::F64 { ScalarType::F64 } else { ScalarType::F32 };
        let places = self.places(b, mode, corners, dtype)?;
        let whole = b.unary(Op::Floor, places)?;
        let fraction = with_trailing(b, b.sub(places, whole)?, dims_after(b, x, dim)?)?;
        let neighbour = |offset: i64| {
            let index = b.add(b.cast(whole, ScalarType::I64)?, offset)?;
            b.index_select(x, dim, b.clamp(index, 0, &self.from - 1)?)
        };
        match mode {
            Mode::Nearest | Mode::NearestCentre => neighbour(0),
            Mode::Linear => {
                lerp(b, b.floating(neighbour(0)?)?, b.floating(neighbour(1)?)?, fraction)
            }
            Mode::Cubic => {
                let term = |offset| b.mul(neighbour(offset)?, cubic_weight(b, fraction, offset)?);
                (0..3).try_fold(term(-1)?, |sum, offset| b.add(sum, term(offset)?))
            }
        }
    }
}

/// The weight of the neighbour `offset` in Keys' cubic convolution.
fn cubic_weight(b: &Builder, fraction: Value, offset: i64) -> Result<Value> {
    const A: f64 = -0.75;
    let distance = b.unary(Op::Abs, b.sub(fraction, offset)?)?;
    let [highest, rest @ ..] = match offset {
        0 | 1 => [A + 2.0, -A - 3.0, 0.0, 1.0],
        _ => [A, -5.0 * A, 8.0 * A, -4.0 * A],
    };
    let start = b.operand(highest, b.dtype(fraction)?)?;
    rest.into_iter().try_fold(start, |sum, coefficient| b.add(b.mul(sum, distance)?, coefficient))
}

fn antialiased(b: &Builder, a: &Arguments, op: Op) -> Result<Value> {
    let [height, width] = &axes(b, a)?[..] else { return Err(invalid("the input must be images")) };
    let sizes = sizes![&height.to, &width.to];
    b.call(op, args![a.x()?, sizes, a.flag("align_corners"), height.factor, width.factor])
}
