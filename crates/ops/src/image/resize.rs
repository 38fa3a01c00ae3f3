//! Resizing, one axis after the other.
//!
//! Positions are computed in the precision of the pixels, as PyTorch computes them. Bytes follow
//! its fixed-point arithmetic, which `f64` reproduces exactly.

use unladen_backend_api::{Args, Result};
use unladen_tensor::ScalarType;

use super::Planes;
use crate::support::{Call, Real, add_scaled, ensure, refuse, with_domain};
use crate::table::Row;

pub(crate) const OPERATORS: &[Row] = &[
    Row::out("aten::upsample_nearest2d.vec_out", 3, nearest),
    Row::out("aten::upsample_bilinear2d.vec_out", 4, |call| {
        let planes = Planes::new(call, 0)?;
        interpolate(call, &planes, sizes_or_factors(call, &planes, 3)?, Filter::Linear)
    }),
    Row::out("aten::_upsample_bilinear2d_aa.out", 5, |call| smooth(call, Filter::SmoothLinear)),
    Row::out("aten::_upsample_bicubic2d_aa.out", 5, |call| smooth(call, Filter::SmoothCubic)),
];

/// The lengths of one axis, and the factor that the caller gave in place of their ratio.
#[derive(Clone, Copy)]
struct Axis {
    before: usize,
    after: usize,
    factor: Option<f64>,
}

impl Axis {
    /// The distance in the input between neighbours in the output.
    fn step<T: Real>(self, align_corners: bool) -> T {
        let ratio = |before, after| T::from_count(before) / T::from_count(after);
        match self.factor {
            _ if align_corners && self.after == 1 => T::zero(),
            _ if align_corners => ratio(self.before - 1, self.after - 1),
            Some(factor) if factor > 0.0 => T::from_f64(factor.recip()),
            _ => ratio(self.before, self.after),
        }
    }
}

fn sizes_or_factors(call: &Call<'_>, planes: &Planes<'_>, factors_at: usize) -> Result<[Axis; 2]> {
    match (call.is_none(1), call.optional(factors_at, Args::doubles)?) {
        (false, None) => sized_axes(call, planes, [None; 2]),
        (true, Some(factors @ [_, _])) => {
            let axes = [0, 1].map(|axis| {
                let (before, factor) = (planes.size[axis], factors[axis]);
                Axis { before, after: (before as f64 * factor) as usize, factor: Some(factor) }
            });
            let has_pixels = axes.iter().all(|axis| axis.after > 0);
            ensure!(has_pixels, "the factors {factors:?} leave nothing of {}", planes.view);
            Ok(axes)
        }
        (_, factors) => {
            refuse!("needs either a size or two factors, but the factors are {factors:?}")
        }
    }
}

fn sized_axes(
    call: &Call<'_>,
    planes: &Planes<'_>,
    factors: [Option<f64>; 2],
) -> Result<[Axis; 2]> {
    let size: [usize; 2] = call.per_axis(1, 2, ("the output size", 1))?;
    Ok([0, 1].map(|at| Axis { before: planes.size[at], after: size[at], factor: factors[at] }))
}

fn nearest(call: &Call<'_>) -> Result<()> {
    let planes = Planes::new(call, 0)?;
    let (axes, first) = (sizes_or_factors(call, &planes, 2)?, planes.view.rank() - 2);
    let out = call.result(&planes.resized(axes.map(|axis| axis.after)))?;
    call.remap(&planes.view, out, first + 1, &|dim, index| match dim
        .checked_sub(first)
        .map(|axis| axes[axis])
    {
        Some(axis) if axis.after == 2 * axis.before => index / 2,
        Some(axis) if axis.after != axis.before => {
            ((index as f32 * axis.step::<f32>(false)) as usize).min(axis.before - 1)
        }
        _ => index,
    })
}

#[derive(Clone, Copy, PartialEq)]
enum Filter {
    Linear,
    /// Widened when shrinking, so that every pixel counts.
    SmoothLinear,
    SmoothCubic,
}

/// Keys' cubic at a distance of `x`, with slope `a` at a distance of one.
pub(super) fn cubic<T: Real>(x: T, a: f64) -> T {
    let polynomial = |terms: [f64; 4]| terms.iter().fold(T::zero(), |y, &c| y * x + T::from_f64(c));
    match x.cast::<f64>() {
        ..1.0 => polynomial([a + 2.0, -(a + 3.0), 0.0, 1.0]),
        ..2.0 => polynomial([a, -5.0 * a, 8.0 * a, -4.0 * a]),
        _ => T::zero(),
    }
}

fn smooth(call: &Call<'_>, filter: Filter) -> Result<()> {
    let planes = Planes::new(call, 0)?;
    let factors = [call.optional(3, Args::double)?, call.optional(4, Args::double)?];
    interpolate(call, &planes, sized_axes(call, &planes, factors)?, filter)
}

fn interpolate<'a>(
    call: &Call<'a>,
    planes: &Planes<'a>,
    [down, across]: [Axis; 2],
    filter: Filter,
) -> Result<()> {
    let (align_corners, is_bytes) = (call.bool(2)?, planes.view.dtype == ScalarType::U8);
    let out = call.result(&planes.resized([down.after, across.after]))?;
    let dtype = if is_bytes { ScalarType::F64 } else { planes.view.dtype };
    with_domain!(real dtype, |T| call.produce(out, |target: &mut [T]| {
        let weights = |axis| Weights::<T>::new(call, axis, filter, align_corners, is_bytes);
        let source = call.dense::<T>(&planes.view)?;
        let rows = call.take((source.len() / across.before).saturating_mul(across.after))?;
        weights(across)?.mix_columns(call, source, rows);
        weights(down)?.mix_rows(call, rows, across.after, target);
        Ok(())
    }))
}

/// What each position of the output takes from which positions of the input, along one axis.
struct Weights<'a, T> {
    before: usize,
    /// The first position, and how many there are.
    spans: &'a mut [[usize; 2]],
    /// `support` entries for each span.
    values: &'a mut [T],
    support: usize,
    is_bytes: bool,
}

impl<'a, T: Real> Weights<'a, T> {
    fn new(
        call: &Call<'a>,
        axis: Axis,
        filter: Filter,
        align_corners: bool,
        is_bytes: bool,
    ) -> Result<Self> {
        let (step, half) = (axis.step::<T>(align_corners), T::from_f64(0.5));
        let zoom = if filter == Filter::Linear { T::one() } else { step.max(T::one()) };
        let radius = if filter == Filter::SmoothCubic { zoom + zoom } else { zoom };
        let index = |position: T| (position.cast::<f64>() as usize).min(axis.before);
        let support = 2 * index(radius.ceil()) + 1;
        let (spans, values) =
            (call.take(axis.after)?, call.take::<T>(axis.after.saturating_mul(support))?);
        values.fill(T::zero());
        for (at, (span, values)) in spans.iter_mut().zip(values.chunks_mut(support)).enumerate() {
            let centre = step * (T::from_count(at) + half);
            if axis.before == axis.after {
                (*span, values[0]) = ([at, 1], T::one());
            } else if filter == Filter::Linear {
                let position = if align_corners { step * T::from_count(at) } else { centre - half };
                let first = index(position).min(axis.before - 1);
                let count = (axis.before - first).min(2);
                let share = (position - T::from_count(first)).max(T::zero()).min(T::one());
                values[1] = if count == 2 { share } else { T::zero() };
                (*span, values[0]) = ([first, count], T::one() - values[1]);
            } else {
                let first = index(centre - radius + half);
                let count = index(centre + radius + half).saturating_sub(first).min(support);
                let distance = |tap| ((T::from_count(tap) - centre + half) * zoom.recip()).abs();
                spread(filter, &mut values[..count], |tap| distance(first + tap));
                *span = [first, count];
            }
        }
        if is_bytes {
            round_to_15_bits(values);
        }
        Ok(Self { before: axis.before, spans, values, support, is_bytes })
    }

    /// The first position that output `at` depends on, and the weights from there on.
    fn of(&self, at: usize) -> (usize, &[T]) {
        let [first, count] = self.spans[at];
        (first, &self.values[at * self.support..][..count])
    }

    fn finish(&self, results: &mut [T]) {
        if self.is_bytes {
            let (half, most) = (T::from_f64(0.5), T::from_i32(u8::MAX.into()));
            results.iter_mut().for_each(|x| *x = (*x + half).floor().max(T::zero()).min(most));
        }
    }

    fn mix_columns(&self, call: &Call<'_>, source: &[T], target: &mut [T]) {
        call.for_each_row(target, self.spans.len(), 2 * self.values.len(), |row, results| {
            let row = &source[row * self.before..][..self.before];
            for (at, result) in results.iter_mut().enumerate() {
                let (first, weights) = self.of(at);
                let terms = weights.iter().zip(&row[first..]);
                *result = terms.fold(T::zero(), |sum, (&weight, &pixel)| sum + weight * pixel);
            }
            self.finish(results);
        });
    }

    fn mix_rows(&self, call: &Call<'_>, source: &[T], width: usize, target: &mut [T]) {
        call.for_each_row(target, width, width * self.support, |row, sums| {
            let (first, weights) = self.of(row % self.spans.len());
            let rows =
                source[(row / self.spans.len() * self.before + first) * width..].chunks(width);
            sums.fill(T::zero());
            for (&weight, row) in weights.iter().zip(rows) {
                add_scaled(sums, weight, row);
            }
            self.finish(sums);
        });
    }
}

/// Samples a smooth filter at the `distance` of each tap, and scales the samples to a sum of one.
fn spread<T: Real>(filter: Filter, weights: &mut [T], distance: impl Fn(usize) -> T) {
    let mut total = T::zero();
    for (tap, weight) in weights.iter_mut().enumerate() {
        *weight = match filter {
            Filter::SmoothCubic => cubic(distance(tap), -0.5),
            _ => (T::one() - distance(tap)).max(T::zero()),
        };
        total += *weight;
    }
    if !total.is_zero() {
        weights.iter_mut().for_each(|weight| *weight = *weight / total);
    }
}

/// Rounds to the finest power of two at which the largest weight still fits an `i16`.
fn round_to_15_bits<T: Real>(weights: &mut [T]) {
    let largest = weights.iter().fold(0.0, |largest, weight| weight.cast::<f64>().max(largest));
    let fits = |bits: &i32| largest * 2_f64.powi(*bits) + 0.5 < 32768.0;
    let scale = T::from_f64(2_f64.powi((0..=22).rev().find(fits).unwrap_or(0)));
    weights.iter_mut().for_each(|weight| *weight = (*weight * scale).round() / scale);
}
