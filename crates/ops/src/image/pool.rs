//! Maxima and means over windows.

use std::hint::select_unpredictable;

use bytemuck::{Pod, Zeroable};
use unladen_backend_api::{Args, Parameters, Result};
use unladen_kernels::pool::Window;

use super::Planes;
use crate::lift;
use crate::support::dims::{self, DimSet};
use crate::support::{Call, Element, Number, Ordered, ensure, refuse, vectorized, with_domain};
use crate::table::Row;

pub(crate) const OPERATORS: &[Row] = &[
    Row::new("aten::max_pool2d_with_indices.out", Parameters::new().read(6).write(2), maximum)
        .lifted(lift::max_pool),
    Row::out("aten::max_pool2d_with_indices_backward.grad_input", 8, maximum_gradient),
    Row::out("aten::avg_pool2d.out", 7, average).lifted(lift::average_pool),
    Row::out("aten::_adaptive_avg_pool2d.out", 2, adaptive_average)
        .lifted(lift::adaptive_average_pool),
];

/// The pixels that one window covers along one axis.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Span {
    first: usize,
    count: usize,
    step: usize,
    /// What the window counts for in the divisor of a mean.
    weight: usize,
}

impl Span {
    fn positions(self) -> impl Iterator<Item = usize> {
        (0..self.count).map(move |tap| self.first + tap * self.step)
    }
}

/// A sliding window, and how often it fits along each axis.
struct Sliding {
    window: Window,
    size: [usize; 2],
}

impl Sliding {
    /// Reads the kernel size, stride and padding from `first` on, then perhaps a dilation, and then
    /// whether a last window may overhang.
    fn new(call: &Call<'_>, planes: &Planes<'_>, first: usize, is_dilated: bool) -> Result<Self> {
        let kernel = call.per_axis(first, 2, ("the kernel size", 1))?;
        let stride = match call.ints(first + 1)? {
            [] => kernel,
            _ => call.per_axis(first + 1, 2, ("the stride", 1))?,
        };
        let padding: [usize; 2] = call.per_axis(first + 2, 2, ("the padding", 0))?;
        let dilation =
            if is_dilated { call.per_axis(first + 3, 2, ("the dilation", 1))? } else { [1; 2] };
        let (overhangs, mut size) = (call.bool(first + 3 + usize::from(is_dilated))?, planes.size);
        for (axis, size) in size.iter_mut().enumerate() {
            let (stride, before) = (stride[axis], padding[axis]);
            let reach = (kernel[axis] - 1).saturating_mul(dilation[axis]).saturating_add(1);
            ensure!(before <= reach / 2, "padding {padding:?} is over half the kernel {kernel:?}");
            let room = *size + 2 * before + if overhangs { stride - 1 } else { 0 };
            let Some(slack) = room.checked_sub(reach) else {
                refuse!("the kernel {kernel:?} does not fit {} padded by {padding:?}", planes.view);
            };
            *size = (slack / stride + 1).min((*size + before).div_ceil(stride));
        }
        Ok(Self { window: Window { kernel, stride, dilation, padding }, size })
    }

    fn spans<'a>(
        &self,
        call: &Call<'a>,
        planes: &Planes<'_>,
        counts_padding: bool,
    ) -> Result<[&'a [Span]; 2]> {
        let Window { kernel, stride, padding, .. } = self.window;
        let spans = |axis: usize| {
            call.tabulate(self.size[axis], |index| {
                let taps = self.window.taps(axis, index, planes.size[axis]);
                let padded = planes.size[axis] + 2 * padding[axis] - index * stride[axis];
                let weight = if counts_padding { padded.min(kernel[axis]) } else { taps.count };
                Span { first: taps.first, count: taps.count, step: taps.step, weight }
            })
        };
        Ok([spans(0)?, spans(1)?])
    }
}

fn maximum(call: &Call<'_>) -> Result<()> {
    let planes = Planes::new(call, 0)?;
    let sliding = Sliding::new(call, &planes, 1, true)?;
    let shape = planes.resized(sliding.size);
    // Channels go last, so that neighbouring lanes do the same work whatever the window.
    let (dim, isa) = (shape.len() - 3, call.isa);
    let (last, channels, width) = (DimSet::only(dim), shape[dim], planes.size[1]);
    let outs = [call.out(6, &shape)?.with_last(last), call.out(7, &shape)?.with_last(last)];
    with_domain!(ordered planes.view.dtype, |T| call.produce_pair(outs, |values, places| {
        let source = call.dense::<T>(&planes.view.with_last(last))?;
        let [rows, columns] = sliding.spans(call, &planes, false)?;
        let len = columns.len() * channels;
        let cost = len.saturating_mul(dims::product(&sliding.window.kernel));
        call.for_each_row_pair((values, places), [len; 2], cost, |row, values, places| {
            let pixels = &source[row / rows.len() * planes.area() * channels..];
            let results = values.chunks_exact_mut(channels).zip(places.chunks_exact_mut(channels));
            vectorized!(isa, T, for (results, &columns) in results.zip(columns) {
                let spans = [rows[row % rows.len()], columns];
                Patch { pixels, channels, width, spans }.maxima(results);
            });
        });
        Ok(())
    }))
}

/// One window of a channels-last image.
struct Patch<'a, T> {
    pixels: &'a [T],
    channels: usize,
    width: usize,
    spans: [Span; 2],
}

impl<T: Ordered> Patch<'_, T> {
    /// In each channel, the first of the largest values or else the last NaN, and its pixel.
    #[inline(always)]
    fn maxima(&self, (values, places): (&mut [T], &mut [i64])) {
        let [rows, columns] = self.spans;
        values.fill(T::from_f64(f64::NEG_INFINITY));
        places.fill((rows.first * self.width + columns.first) as i64);
        for row in rows.positions() {
            for column in columns.positions() {
                let at = row * self.width + column;
                challenge(&self.pixels[at * self.channels..], at as i64, values, places);
            }
        }
    }
}

#[inline(always)]
fn challenge<T: Ordered>(pixel: &[T], at: i64, values: &mut [T], places: &mut [i64]) {
    for ((best, place), &value) in values.iter_mut().zip(places).zip(pixel) {
        let wins = (value > *best) | value.is_unordered();
        *best = select_unpredictable(wins, value, *best);
        *place = select_unpredictable(wins, at, *place);
    }
}

fn maximum_gradient(call: &Call<'_>) -> Result<()> {
    let (gradient, planes, indices) = (call.input(0)?, Planes::new(call, 1)?, call.input(7)?);
    let size = Sliding::new(call, &planes, 2, true)?.size;
    gradient.require_shape("the gradient", &planes.resized(size))?;
    indices.require_shape("the indices", gradient.shape())?;
    let (out, area) = (call.result(planes.view.shape())?, planes.area());
    with_domain!(real gradient.dtype, |T| call.produce(out, |sums: &mut [T]| {
        sums.fill(0.0);
        let terms = call.dense::<T>(&gradient)?.iter().zip(call.indices(&indices)?);
        for (window, (term, &index)) in terms.enumerate() {
            let plane = window / (size[0] * size[1]);
            sums[plane * area + dims::check_index(index, gradient.rank() - 1, area)?] += term;
        }
        Ok(())
    }))
}

fn average(call: &Call<'_>) -> Result<()> {
    let planes = Planes::new(call, 0)?;
    let (sliding, divisor) = (Sliding::new(call, &planes, 1, false)?, call.optional(6, Args::int)?);
    ensure!(divisor != Some(0), "the divisor is zero");
    means(call, &planes, sliding.size, divisor, &|| sliding.spans(call, &planes, call.bool(5)?))
}

fn adaptive_average(call: &Call<'_>) -> Result<()> {
    let (planes, size) = (Planes::new(call, 0)?, call.per_axis(1, 2, ("the output size", 0))?);
    let spans = |axis: usize| {
        let (before, after) = (planes.size[axis], size[axis]);
        call.tabulate(after, |index| {
            let first = index * before / after;
            let count = ((index + 1) * before).div_ceil(after) - first;
            Span { first, count, step: 1, weight: count }
        })
    };
    means(call, &planes, size, None, &|| Ok([spans(0)?, spans(1)?]))
}

/// Asks for the `spans` only once the result is known to have room for `size`.
fn means<'a>(
    call: &Call<'a>,
    planes: &Planes<'a>,
    size: [usize; 2],
    divisor: Option<i64>,
    spans: &dyn Fn() -> Result<[&'a [Span]; 2]>,
) -> Result<()> {
    let (out, [_, width]) = (call.result(&planes.resized(size))?, planes.size);
    with_domain!(ordered planes.view.dtype, |T| call.produce(out, |target: &mut [T]| {
        let (source, [rows, columns]) = (call.dense::<T>(&planes.view)?, spans()?);
        let (sizes, cost) = ([size[1], width], width * (rows[0].count + 4));
        call.for_each_row_with(target, sizes, cost, |row, results, sums: &mut [T]| {
            let (plane, rows) = (&source[row / size[0] * planes.area()..], rows[row % size[0]]);
            sum_rows(&plane[rows.first * width..][..rows.count * width], sums);
            for (result, columns) in results.iter_mut().zip(columns) {
                let terms = &sums[columns.first..][..columns.count];
                let divisor = divisor.unwrap_or((rows.weight * columns.weight).max(1) as i64);
                *result = total(terms) / T::from_i64(divisor);
            }
        })
    }))
}

fn sum_rows<T: Number>(rows: &[T], sums: &mut [T]) {
    sums.fill(T::zero());
    for row in rows.chunks_exact(sums.len()) {
        sums.iter_mut().zip(row).for_each(|(sum, &term)| *sum += term);
    }
}

fn total<T: Number>(terms: &[T]) -> T {
    terms.iter().fold(T::zero(), |sum, &term| sum + term)
}
