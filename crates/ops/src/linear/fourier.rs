//! Discrete Fourier transforms of any length, in `O(n log n)`.

use std::f64::consts::PI;

use unladen_backend_api::Result;
use unladen_tensor::{ScalarType, Shape};

use crate::support::dims::{self, DimSet};
use crate::support::{Call, Complex, View, ensure, refuse, refuse_dtype};
use crate::table::Row;

pub(crate) const OPERATORS: &[Row] =
    &[Row::out("aten::_fft_r2c.out", 4, from_real), Row::out("aten::_fft_c2r.out", 4, to_real)];

/// The transformed dimensions but the last, and that last, of which a real signal needs only half.
fn axes(call: &Call<'_>, input: &View<'_>) -> Result<(DimSet, usize)> {
    let all = call.ints(1)?;
    let Some((&last, others)) = all.split_last().filter(|_| input.rank() > 0) else {
        refuse!("dimensions {all:?} of {input} cannot be transformed");
    };
    DimSet::new(all, input.rank())?;
    Ok((DimSet::new(others, input.rank())?, dims::wrap(last, input.rank())?))
}

/// The power of the length by which each transform is divided.
fn normalization(call: &Call<'_>) -> Result<f64> {
    let mode = call.int(2)?;
    ensure!((0..=2).contains(&mode), "normalization {mode} is not 0, 1 or 2");
    Ok(mode as f64 / 2.0)
}

fn from_real(call: &Call<'_>) -> Result<()> {
    let (mut signal, power) = (call.input(0)?, normalization(call)?);
    if !signal.dtype.is_float() {
        return refuse_dtype(signal.dtype);
    }
    let ((others, last), mut shape) = (axes(call, &signal)?, *signal.shape());
    let len = shape[last];
    ensure!(len > 0, "dimension {last} of {signal} has no points");
    shape[last] = if call.bool(3)? { len / 2 + 1 } else { len };
    let out = call.result(&shape)?;
    if out.is_empty() {
        return Ok(());
    }
    let pass = Pass { is_inverse: false, power };
    signal = pass.along(call, &signal, last, len)?.narrowed(last, 0, shape[last]);
    for dim in others.iter(shape.len()) {
        signal = pass.along(call, &signal, dim, shape[dim])?;
    }
    call.copy(&signal, out)
}

fn to_real(call: &Call<'_>) -> Result<()> {
    let (mut signal, power) = (call.input(0)?, normalization(call)?);
    let ((others, last), mut shape) = (axes(call, &signal)?, *signal.shape());
    let len = call.count(3, "the length", 1)?;
    ensure!(shape[last] > len / 2, "dimension {last} of {signal} is too short for {len} points");
    shape[last] = len;
    let out = call.result(&shape)?;
    if out.is_empty() {
        return Ok(());
    }
    let pass = Pass { is_inverse: true, power };
    signal = signal.narrowed(last, 0, len / 2 + 1);
    for dim in others.iter(shape.len()).chain([last]) {
        signal = pass.along(call, &signal, dim, shape[dim])?;
    }
    call.copy(&signal, out)
}

#[derive(Clone, Copy)]
struct Pass {
    is_inverse: bool,
    power: f64,
}

impl Pass {
    /// Transforms `len` points along `dim`. Those that `signal` lacks mirror those that it has.
    fn along<'a>(
        self,
        call: &Call<'a>,
        signal: &View<'a>,
        dim: usize,
        len: usize,
    ) -> Result<View<'a>> {
        let (end, given) = (signal.rank() - 1, signal.shape()[dim]);
        let rows = signal.transposed(dim, end);
        let (source, mut shape): (&[Complex], Shape) = (call.dense(&rows)?, *rows.shape());
        shape[end] = len;
        let (plan, target) = (Plan::new(call, len)?, call.take(shape.numel())?);
        let scale = (len as f64).powf(-self.power);
        // The inverse is the conjugate of the transform of the conjugate.
        let mirror = |z: Complex| if self.is_inverse { z.conj() } else { z };
        let (sizes, cost) = ([len, plan.response.len()], 64 * len);
        call.for_each_row_with(target, sizes, cost, |index, row: &mut [Complex], spare| {
            let source = &source[index * given..][..given];
            for (at, point) in row.iter_mut().enumerate() {
                *point = mirror(source.get(at).copied().unwrap_or_else(|| source[len - at].conj()));
            }
            plan.transform(row, spare);
            row.iter_mut().for_each(|point| *point = mirror(*point) * scale);
        })?;
        let bytes = bytemuck::cast_slice(target);
        Ok(View::dense(ScalarType::C128, &shape, bytes).transposed(dim, end))
    }
}

/// The tables for one length. Any but a power of two becomes a convolution, after Bluestein.
struct Plan<'a> {
    roots: &'a [Complex],
    /// Empty for a power of two.
    chirp: &'a [Complex],
    /// The spectrum that the convolution multiplies by, divided by its length.
    response: &'a [Complex],
}

impl<'a> Plan<'a> {
    fn new(call: &Call<'a>, len: usize) -> Result<Self> {
        let padded = if len.is_power_of_two() { len } else { (2 * len).next_power_of_two() };
        let turn = |part: f64, whole: usize| Complex::cis(-PI * part / whole as f64);
        let roots = &*call.tabulate(padded / 2, |k| turn(k as f64, padded / 2))?;
        if padded == len {
            return Ok(Self { roots, chirp: &[], response: &[] });
        }
        let square = |k: usize| ((k as u128).pow(2) % (2 * len as u128)) as f64;
        let chirp = &*call.tabulate(len, |k| turn(square(k), len))?;
        let response = call.tabulate(padded, |k| {
            chirp.get(k.min(padded - k)).map_or(Complex::ZERO, |z| z.conj() / padded as f64)
        })?;
        butterflies(response, roots);
        Ok(Self { roots, chirp, response })
    }

    fn transform(&self, points: &mut [Complex], spare: &mut [Complex]) {
        if self.chirp.is_empty() {
            return butterflies(points, self.roots);
        }
        spare.fill(Complex::ZERO);
        for ((to, point), chirp) in spare.iter_mut().zip(&*points).zip(self.chirp) {
            *to = point * chirp;
        }
        butterflies(spare, self.roots);
        spare.iter_mut().zip(self.response).for_each(|(z, response)| *z = (*z * response).conj());
        butterflies(spare, self.roots);
        for ((point, from), chirp) in points.iter_mut().zip(&*spare).zip(self.chirp) {
            *point = from.conj() * chirp;
        }
    }
}

/// Transforms a power of two of points in place.
fn butterflies(points: &mut [Complex], roots: &[Complex]) {
    let levels = points.len().ilog2();
    for index in 1..points.len() {
        let reversed = index.reverse_bits() >> (usize::BITS - levels);
        if index < reversed {
            points.swap(index, reversed);
        }
    }
    for half in (0..levels).map(|level| 1 << level) {
        for group in points.chunks_exact_mut(2 * half) {
            let (low, high) = group.split_at_mut(half);
            let roots = roots.iter().step_by(roots.len() / half);
            for ((a, b), root) in low.iter_mut().zip(high).zip(roots) {
                let turned = *b * root;
                (*a, *b) = (*a + turned, *a - turned);
            }
        }
    }
}
