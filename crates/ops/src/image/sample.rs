//! Sampling images at the points of a grid.

use unladen_backend_api::Result;

use super::Planes;
use super::resize::cubic;
use crate::support::{Call, Real, add_scaled, ensure, refuse, with_domain};
use crate::table::Row;

pub(crate) const OPERATORS: &[Row] = &[Row::out("aten::grid_sampler_2d.out", 5, sample)];

#[derive(Clone, Copy)]
enum Interpolation {
    Linear,
    Nearest,
    Cubic,
}

/// What lies outside the image.
#[derive(Clone, Copy)]
enum Outside {
    Zeros,
    Border,
    Reflection,
}

#[derive(Clone, Copy)]
struct Sampler {
    interpolation: Interpolation,
    outside: Outside,
    align_corners: bool,
}

/// Up to four positions along one axis, with their weights.
type Taps<T> = [Option<(usize, T)>; 4];

fn sample(call: &Call<'_>) -> Result<()> {
    let (planes, grid) = (Planes::new(call, 0)?, call.input(1)?);
    let [batch, channels, height, width] = planes.view.sizes("the input")?;
    let [grids, rows, columns, coordinates] = grid.sizes("the grid")?;
    ensure!((grids, coordinates) == (batch, 2), "{grid} is not a grid for {}", planes.view);
    let sampler = Sampler::new(call)?;
    // Channels go last, since they share the work of finding a point's taps.
    let out = call.result(&[batch, channels, rows, columns])?.permuted([0, 2, 3, 1]);
    with_domain!(real planes.view.dtype, |T| call.produce(out, |target: &mut [T]| {
        let source = call.dense::<T>(&planes.view.permuted([0, 2, 3, 1]))?;
        let points = call.dense::<T>(&grid)?.as_chunks().0;
        call.for_each_row(target, channels, 64 + 4 * channels, |point, sums| {
            let (image, [x, y]) = (point / (rows * columns), points[point]);
            let (down, across) = (sampler.taps(y, height), sampler.taps(x, width));
            sums.fill(0.0);
            for (row, row_weight) in down.into_iter().flatten() {
                for (column, weight) in across.into_iter().flatten() {
                    let pixel = &source[((image * height + row) * width + column) * channels..];
                    add_scaled(sums, weight * row_weight, pixel);
                }
            }
        });
        Ok(())
    }))
}

impl Sampler {
    fn new(call: &Call<'_>) -> Result<Self> {
        let interpolation = match call.int(2)? {
            0 => Interpolation::Linear,
            1 => Interpolation::Nearest,
            2 => Interpolation::Cubic,
            other => refuse!("interpolation mode {other} is not 0, 1 or 2"),
        };
        let outside = match call.int(3)? {
            0 => Outside::Zeros,
            1 => Outside::Border,
            2 => Outside::Reflection,
            other => refuse!("padding mode {other} is not 0, 1 or 2"),
        };
        Ok(Self { interpolation, outside, align_corners: call.bool(4)? })
    }

    /// For a coordinate that runs from -1 to 1 over `len` pixels.
    fn taps<T: Real>(self, coordinate: T, len: usize) -> Taps<T> {
        let (one, half) = (T::one(), T::from_f64(0.5));
        let position = match self.align_corners {
            true => (coordinate + one) * (T::from_count(len - 1) * half),
            false => (coordinate + one) * (T::from_count(len) * half) - half,
        };
        let tap = |position: T, weight: T| {
            Some((position.to_usize().filter(|&pixel| pixel < len)?, weight))
        };
        match self.interpolation {
            Interpolation::Nearest => {
                let nearest = self.fold(position, len).cast::<f64>().round_ties_even();
                [tap(T::from_f64(nearest), one), None, None, None]
            }
            Interpolation::Linear => {
                let position = self.fold(position, len);
                let (first, share) = (position.floor(), position - position.floor());
                [tap(first, one - share), tap(first + one, share), None, None]
            }
            Interpolation::Cubic => [-1, 0, 1, 2].map(|offset| {
                let pixel = position.floor() + T::from_i32(offset);
                tap(self.fold(pixel, len), cubic((position - pixel).abs(), -0.75))
            }),
        }
    }

    /// Brings a position back into the image, unless there are zeros around that.
    fn fold<T: Real>(self, position: T, len: usize) -> T {
        let last = T::from_count(len - 1);
        let position = match self.outside {
            Outside::Zeros => return position,
            Outside::Border => position,
            Outside::Reflection => {
                let margin = T::from_f64(if self.align_corners { 0.0 } else { 0.5 });
                let period = (last + margin + margin) * T::from_i32(2);
                let phase = (position + margin).abs() % period;
                phase.min(period - phase) - margin
            }
        };
        position.max(T::zero()).min(last)
    }
}
