//! What happens to a product between the registers and memory.

use super::MatrixMut;
use crate::simd::{Floats, Simd};

/// Values added to a product.
#[derive(Clone, Copy, Debug, Default)]
pub enum Bias<'a> {
    /// No bias.
    #[default]
    None,
    /// One value for each column of the output.
    PerColumn(&'a [f32]),
    /// One value for each row of the output.
    PerRow(&'a [f32]),
}

impl Bias<'_> {
    pub(super) fn transposed(self) -> Self {
        match self {
            Self::None => Self::None,
            Self::PerColumn(bias) => Self::PerRow(bias),
            Self::PerRow(bias) => Self::PerColumn(bias),
        }
    }
}

/// Makes the output `clamp(alpha * product + bias + residual + old output, min, max)`.
///
/// The default stores the product as it is. NaN passes through the clamp.
#[derive(Clone, Copy, Debug)]
pub struct Epilogue<'a> {
    /// Scales the product.
    pub alpha: f32,
    /// Added to every row or column.
    pub bias: Bias<'a>,
    /// Added element by element. It has the output's sizes and strides.
    pub residual: Option<&'a [f32]>,
    /// Whether what the output already holds is added.
    pub accumulate: bool,
    /// The lower bound.
    pub min: f32,
    /// The upper bound.
    pub max: f32,
}

impl Default for Epilogue<'_> {
    fn default() -> Self {
        Self {
            alpha: 1.0,
            bias: Bias::None,
            residual: None,
            accumulate: false,
            min: f32::NEG_INFINITY,
            max: f32::INFINITY,
        }
    }
}

impl Epilogue<'_> {
    /// The epilogue of the rectangle at `[row, column]` of an output with this row stride.
    #[inline(always)]
    pub(crate) fn at(&self, [row, column]: [usize; 2], stride: usize) -> Self {
        let bias = match self.bias {
            Bias::None => Bias::None,
            Bias::PerColumn(bias) => Bias::PerColumn(&bias[column..]),
            Bias::PerRow(bias) => Bias::PerRow(&bias[row..]),
        };
        Self { bias, residual: self.residual.map(|all| &all[row * stride + column..]), ..*self }
    }

    /// The epilogue of one of several partial products that are summed in the output.
    pub(crate) fn of_part(&self, first: bool, last: bool) -> Self {
        let plain = Self { alpha: self.alpha, accumulate: true, ..Self::default() };
        let (start, end) = (if first { self } else { &plain }, if last { self } else { &plain });
        Self { min: end.min, max: end.max, ..*start }
    }

    /// Writes `c` from raw `sums`, whose rows are `stride` apart.
    #[inline(always)]
    pub(crate) fn finish<S: Simd>(
        &self,
        simd: S,
        sums: &[f32],
        stride: usize,
        c: &mut MatrixMut<'_, f32>,
    ) {
        let Self { alpha, bias, residual, accumulate, min, max } = *self;
        let (alpha, min, max) = (simd.splat(alpha), simd.splat(min), simd.splat(max));
        let (rows, columns, c_stride) = (c.rows(), c.columns(), c.stride());
        for start in (0..columns).step_by(S::LANES) {
            let len = S::LANES.min(columns - start);
            let mut offset = match bias {
                Bias::PerColumn(bias) => simd.load_partial(&bias[start..][..len]),
                Bias::None | Bias::PerRow(_) => simd.zero(),
            };
            for row in 0..rows {
                if let Bias::PerRow(bias) = bias {
                    offset = simd.splat(bias[row]);
                }
                let output = &mut c.row(row)[start..][..len];
                let mut value =
                    simd.load_partial(&sums[row * stride + start..][..len]).mul_add(alpha, offset);
                if let Some(residual) = residual {
                    value = value + simd.load_partial(&residual[row * c_stride + start..][..len]);
                }
                if accumulate {
                    value = value + simd.load_partial(output);
                }
                simd.store_partial(value.clamp(min, max), output);
            }
        }
    }
}
