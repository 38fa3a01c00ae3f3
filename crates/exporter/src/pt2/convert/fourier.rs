//! Fourier transforms, as products with matrices of cosines and sines. That is quadratic, but at
//! the lengths that models use it runs on the fastest kernels there are.

use std::f64::consts::TAU;

use super::complex::Rule::Whole;
use super::movement::roll_dim;
use super::shared::{accumulate, pick, positions, require, window_count, window_positions};
use super::*;

pub(super) const OPERATORS: Table = &[
    ("fft_fftshift", One(|b, a| shift(b, a, |length| length.floor_div(2)))),
    ("fft_ifftshift", One(|b, a| shift(b, a, |length| length.ceil_div(2)))),
    ("fft_rfftfreq", One(|b, a| frequencies(b, a, false))),
    ("fft_fftfreq", One(|b, a| frequencies(b, a, true))),
    // With `return_complex=False`, neither the input nor the result is complex.
    ("stft", One(|b, a| b.stack(&short_time(b, a)?, -1))),
];

pub(super) const COMPLEX_OPERATORS: complex::Table = &[
    ("fft_fft fft_fft2 fft_fftn", Whole(|b, a| transform(b, a, Kind::Forward))),
    ("fft_ifft fft_ifft2 fft_ifftn", Whole(|b, a| transform(b, a, Kind::Inverse))),
    ("fft_rfft fft_rfft2 fft_rfftn", Whole(|b, a| transform(b, a, Kind::FromReal))),
    ("fft_irfft fft_irfft2 fft_irfftn _fft_c2r", Whole(|b, a| transform(b, a, Kind::ToReal))),
    (
        "_fft_r2c",
        Whole(|b, a| {
            transform(b, a, if a.flag("onesided") { Kind::FromReal } else { Kind::Forward })
        }),
    ),
    (
        "_fft_c2c",
        Whole(|b, a| {
            transform(b, a, if a.flag("forward") { Kind::Forward } else { Kind::Inverse })
        }),
    ),
    ("stft", Whole(short_time)),
    ("istft", Whole(|b, a| Ok(vec![from_short_time(b, a)?]))),
];

/// The longest transform. Its two matrices take 128 MiB.
const MAX_LENGTH: i64 = 4096;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Forward,
    Inverse,
    /// Forward, keeping only the half that does not mirror the other.
    FromReal,
    /// Inverse, from such a half.
    ToReal,
}

fn shift(b: &Builder, a: &Arguments, amount: fn(Size) -> Size) -> Result<Value> {
    let x = a.x()?;
    let dims = if a.has("dim") { a.ints("dim") } else { (0..b.rank(x)? as i64).collect() };
    dims.into_iter().try_fold(x, |x, dim| roll_dim(b, x, &amount(b.size(x, dim)?), dim))
}

fn frequencies(b: &Builder, a: &Arguments, signed: bool) -> Result<Value> {
    let length = a.size_or("n", 1);
    let half = length.floor_div(2);
    let mut cycles = b.arange(if signed { length.clone() } else { &half + 1 }, ScalarType::F64)?;
    if signed {
        cycles = roll_dim(b, b.sub(cycles, &half)?, &-&half, 0)?;
    }
    b.div(b.div(cycles, length)?, a.float("d", 1.0))
}

/// The one part of a real input, or the two of a complex one.
fn signal(b: &Builder, a: &Arguments) -> Result<Vec<Value>> {
    let parts = a.arg("self").values();
    require(matches!(parts.len(), 1 | 2), "the input must be a tensor")?;
    parts.into_iter().map(|part| b.cast(part, a.dtype()?)).collect()
}

/// One transform of `length` along `dim`, times `length` to the power of `-damping`. The input is
/// cut, or taken to go on with zeros.
fn along(
    b: &Builder,
    z: &[Value],
    dim: i64,
    length: &Size,
    kind: Kind,
    damping: f64,
) -> Result<Vec<Value>> {
    require(length.upper() <= MAX_LENGTH, "transforms of over 4096 points are not supported")?;
    let half = length.floor_div(2) + 1;
    let inputs = b.size(z[0], dim)?.at_most(if kind == Kind::ToReal { &half } else { length });
    let outputs = if kind == Kind::FromReal { &half } else { length };
    let index = positions(b, &inputs, 0)?;
    let steps = b.binary(Op::Remainder, b.mul(positions(b, outputs, 1)?, index)?, length)?;
    let turn = if matches!(kind, Kind::Forward | Kind::FromReal) { -TAU } else { TAU };
    let angles = b.div(b.mul(b.cast(steps, ScalarType::F64)?, turn)?, length)?;
    let mut scale = b.binary(Op::Pow, b.operand(length, ScalarType::F64)?, -damping)?;
    if kind == Kind::ToReal {
        // All but the first and the middle frequency also stand for their mirror images.
        let is_alone = b.binary(Op::Eq, b.binary(Op::Remainder, b.mul(index, 2)?, length)?, 0)?;
        scale = b.choose(is_alone, scale, b.mul(scale, 2.0)?)?;
    }
    let dtype = b.dtype(z[0])?;
    let [cosines, sines] =
        [Op::Cos, Op::Sin].map(|op| b.cast(b.mul(b.unary(op, angles)?, scale)?, dtype));
    let (cosines, sines) = (cosines?, sines?);
    let term =
        |x, matrix| b.linear(b.move_dim(b.narrow(x, dim, 0, &inputs)?, dim, -1)?, matrix, None);
    let mut parts = vec![term(z[0], cosines)?, term(z[0], sines)?];
    if let Some(&imaginary) = z.get(1) {
        parts = vec![
            b.sub(parts[0], term(imaginary, sines)?)?,
            b.add(parts[1], term(imaginary, cosines)?)?,
        ];
    }
    parts.truncate(if kind == Kind::ToReal { 1 } else { 2 });
    parts.into_iter().map(|part| b.move_dim(part, -1, dim)).collect()
}

fn transform(b: &Builder, a: &Arguments, kind: Kind) -> Result<Vec<Value>> {
    let mut z = signal(b, a)?;
    let (mut dims, given) = (a.ints("dim"), [a.sizes("n"), a.sizes("s")].concat());
    if dims.is_empty() {
        let count = match a.operator.as_bytes().last() {
            Some(b'2') => 2,
            Some(b'n') if given.is_empty() => b.rank(z[0])?,
            _ => given.len().max(1),
        };
        dims.extend(-(count as i64)..0);
    }
    let is_forward = matches!(kind, Kind::Forward | Kind::FromReal);
    let damping = match a.text("norm", "backward") {
        _ if a.has("normalization") => a.int("normalization", 0) as f64 / 2.0,
        "ortho" => 0.5,
        scaled_direction => f64::from((scaled_direction == "forward") == is_forward),
    };
    // Only the last dimension is halved: first on the way forward, and last on the way back.
    let mut order: Vec<usize> = (0..dims.len()).collect();
    if is_forward {
        order.reverse();
    }
    for index in order {
        let own = b.size(z[0], dims[index])?;
        let (kind, whole) = match kind {
            Kind::ToReal if index + 1 == dims.len() => {
                (kind, a.size_or("last_dim_size", (own - 1) * 2))
            }
            _ if index + 1 == dims.len() => (kind, own),
            _ => (if is_forward { Kind::Forward } else { Kind::Inverse }, own),
        };
        let length = given.get(index).filter(|length| **length != -1).unwrap_or(&whole);
        z = along(b, &z, dims[index], length, kind, damping)?;
    }
    Ok(z)
}

/// How a signal is cut into overlapping frames.
struct Framing {
    length: i64,
    hop: i64,
    window: Value,
    normalized: bool,
}

impl Framing {
    fn read(b: &Builder, a: &Arguments) -> Result<Self> {
        let length = a.ignore(&["return_complex"]).int("n_fft", 1);
        let width = a.int("win_length", length);
        let window =
            a.optional("window").map_or_else(|| b.full(sizes![width], 1, a.dtype()?), Ok)?;
        let before = (length - width) / 2;
        Ok(Self {
            length,
            hop: a.int("hop_length", length / 4),
            window: b.pad(window, 0, before, length - width - before, 0)?,
            normalized: a.flag("normalized"),
        })
    }

    fn positions(&self, b: &Builder, count: &Size) -> Result<Value> {
        window_positions(b, (count, self.hop), (&self.length.into(), 1))
    }
}

fn short_time(b: &Builder, a: &Arguments) -> Result<Vec<Value>> {
    let (framing, signal) = (Framing::read(b, a)?, signal(b, a)?);
    let length = Size::from(framing.length);
    let frames = |&x: &Value| {
        let count = window_count(&b.size(x, -1)?, &length, 1, framing.hop);
        b.mul(pick(b, x, b.dim(x, -1)?, framing.positions(b, &count)?)?, framing.window)
    };
    let frames = signal.iter().map(frames).collect::<Result<Vec<_>>>()?;
    let kind =
        if a.flag_or("onesided", signal.len() == 1) { Kind::FromReal } else { Kind::Forward };
    let spectra = along(b, &frames, -1, &length, kind, if framing.normalized { 0.5 } else { 0.0 })?;
    spectra.into_iter().map(|part| b.transpose(part, -1, -2)).collect()
}

fn from_short_time(b: &Builder, a: &Arguments) -> Result<Value> {
    require(!a.ignore(&["onesided"]).flag("return_complex"), "the result must be real")?;
    let (framing, spectra) = (Framing::read(b, a)?, signal(b, a)?);
    let damping = if framing.normalized { 0.5 } else { 1.0 };
    let frames = along(b, &spectra, -2, &framing.length.into(), Kind::ToReal, damping)?[0];
    let (frames, count) = (b.transpose(frames, -1, -2)?, b.size(frames, -1)?);
    let (places, whole) =
        (framing.positions(b, &count)?, (count - 1) * framing.hop + framing.length);
    let overlap =
        |x| accumulate(b, b.mul(x, framing.window)?, b.dim(x, -2)?, places, whole.clone());
    let x = b.div(overlap(frames)?, overlap(b.expand(framing.window, b.sizes(places)?)?)?)?;
    let margin = if a.flag_or("center", true) { framing.length / 2 } else { 0 };
    let length = a.size_or("length", &whole - 2 * margin);
    b.narrow(b.pad(x, -1, 0, (&length + margin - whole).at_least(0), 0)?, -1, margin, length)
}
