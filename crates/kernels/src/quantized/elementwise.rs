//! Functions of one or two int8 elements.

use unladen_threads::Threads;

use super::convert::for_each_part;
use super::packed::{Encoder, Packed, scaled};
use super::{Affine, Encoding};
use crate::elementwise::{Cursor, Operand, Unary, unary_in_place};
use crate::simd::{Floats, Isa, dispatch};

/// The elements of a broadcast operand that are written out at a time.
const BLOCK: usize = 2048;

/// A function of two real numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binary {
    /// `a + b`.
    Add,
    /// `a - b`.
    Subtract,
    /// `a * b`.
    Multiply,
}

/// Applies `function` to what two operands stand for, broadcast to `shape`.
pub fn binary(
    isa: Isa,
    threads: &Threads,
    function: Binary,
    operands: [(Operand<'_, i8>, Affine); 2],
    shape: &[usize],
    encoding: Encoding,
    target: &mut [i8],
) {
    let len = target.len();
    let affines = operands.map(|(_, affine)| affine);
    for_each_part(threads, target, |start, part| {
        let mut blocks = [[0; BLOCK]; 2];
        for (to, at) in part.chunks_mut(BLOCK).zip((start..).step_by(BLOCK)) {
            let mut sides: [&[i8]; 2] = [&[]; 2];
            for ((side, (operand, _)), block) in sides.iter_mut().zip(operands).zip(&mut blocks) {
                let block = &mut block[..to.len()];
                *side = Cursor::new(operand, shape, len, at).dense_or_copy(block).unwrap_or(block);
            }
            dispatch!(isa, |simd| combine(simd, function, sides, affines, encoding, to));
        }
    });
}

#[inline(always)]
fn combine<S: Packed>(
    simd: S,
    function: Binary,
    [left, right]: [&[i8]; 2],
    [a, b]: [Affine; 2],
    encoding: Encoding,
    to: &mut [i8],
) {
    let (encoder, step) = (Encoder::new(simd, encoding), encoding.affine.scale);
    let (a_factor, b_factor) = match function {
        Binary::Add => (a.scale / step, b.scale / step),
        Binary::Subtract => (a.scale / step, -b.scale / step),
        Binary::Multiply => (a.scale * b.scale / step, 1.0),
    };
    let (a_factor, b_factor) = (simd.splat(a_factor), simd.splat(b_factor));
    let (a_zero, b_zero) = (simd.splat_i32(a.zero_point), simd.splat_i32(b.zero_point));
    let sides = left.chunks(S::BYTES).zip(right.chunks(S::BYTES));
    for ((left, right), to) in sides.zip(to.chunks_mut(S::BYTES)) {
        let mut results = simd.load_centered(left, a_zero);
        for (a, b) in results.iter_mut().zip(simd.load_centered(right, b_zero)) {
            *a = match function {
                Binary::Multiply => *a * b * a_factor,
                Binary::Add | Binary::Subtract => a.mul_add(a_factor, b * b_factor),
            };
        }
        encoder.store(results, to);
    }
}

/// Writes the same real numbers in another encoding, whose bounds make this a clamp.
pub fn requantize(
    isa: Isa,
    threads: &Threads,
    source: &[i8],
    affine: Affine,
    encoding: Encoding,
    target: &mut [i8],
) {
    #[inline(always)]
    fn body<S: Packed>(simd: S, from: &[i8], affine: Affine, encoding: Encoding, to: &mut [i8]) {
        let (encoder, zero_point) =
            (Encoder::new(simd, encoding), simd.splat_i32(affine.zero_point));
        let factor = simd.splat(affine.scale / encoding.affine.scale);
        for (from, to) in from.chunks(S::BYTES).zip(to.chunks_mut(S::BYTES)) {
            encoder.store(scaled::<S>(simd.load_centered(from, zero_point), factor), to);
        }
    }
    assert_eq!(source.len(), target.len());
    for_each_part(threads, target, |start, part| {
        dispatch!(isa, |simd| body(simd, &source[start..], affine, encoding, part));
    });
}

/// Any function of one element, as its result for each of the 256 values.
#[derive(Clone, Debug)]
pub struct Table([i8; 256]);

impl Table {
    /// Tabulates a `function` of real numbers.
    pub fn new(isa: Isa, affine: Affine, encoding: Encoding, function: Unary) -> Self {
        let mut reals = std::array::from_fn(|byte| affine.dequantize(byte as i8));
        unary_in_place(isa, &Threads::serial(), function, &mut reals);
        Self(reals.map(|real| encoding.encode(real)))
    }

    /// Looks up each element.
    pub fn apply(&self, threads: &Threads, source: &[i8], target: &mut [i8]) {
        assert_eq!(source.len(), target.len());
        for_each_part(threads, target, |start, part| {
            for (to, from) in part.iter_mut().zip(&source[start..]) {
                *to = self.0[usize::from(from.cast_unsigned())];
            }
        });
    }
}
