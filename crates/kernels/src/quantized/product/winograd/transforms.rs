//! The one-dimensional transforms of F(4, 3), which evaluate at 0, 1, -1, 2, -1/2 and infinity.
//!
//! Sums wrap, so dividing by an odd number is multiplying by its inverse, and only a factor of two
//! costs a bit of range. These points leave one such factor, where the usual 2 and -2 leave three.
//! Along both axes, inputs grow to 100 times their range or 196 times half of it, and weights to
//! 49 times their size, so both fit `i16`.

use crate::quantized::packed::Packed;
use crate::simd::Ints;

/// The side of a tile of the output, and of the input that it needs.
pub(super) const OUT: usize = 4;
pub(super) const SIDE: usize = OUT + 2;

/// The inverses of 3 and 15 modulo 2³².
const THIRD: i32 = 0xaaaa_aaab_u32.cast_signed();
const FIFTEENTH: i32 = 0xeeee_eeef_u32.cast_signed();

/// `2 * a + b`, in halves.
#[inline(always)]
fn twice_plus<S: Packed>(simd: S, a: S::I32, b: S::I32) -> S::I32 {
    simd.add_halves(simd.add_halves(a, a), b)
}

#[inline(always)]
pub(super) fn input<S: Packed>(simd: S, d: [S::I32; SIDE]) -> [S::I32; SIDE] {
    let (odd, even) = (simd.sub_halves(d[3], d[1]), simd.sub_halves(d[4], d[2]));
    let (sum, difference) = (simd.add_halves(d[2], d[3]), simd.sub_halves(d[2], d[3]));
    let at_two = twice_plus(simd, even, odd);
    let at_half = simd.sub_halves(even, simd.add_halves(odd, odd));
    let at_one = simd.sub_halves(simd.add_halves(even, odd), sum);
    let at_minus_one = simd.add_halves(simd.sub_halves(even, odd), difference);
    [
        twice_plus(simd, simd.add_halves(simd.sub_halves(d[0], d[2]), at_half), odd),
        simd.sub_halves(simd.add_halves(at_one, at_one), sum),
        twice_plus(simd, at_minus_one, difference),
        at_two,
        at_half,
        twice_plus(simd, simd.sub_halves(simd.sub_halves(d[5], d[3]), at_two), even),
    ]
}

#[inline(always)]
pub(super) fn filter<S: Packed>(simd: S, [a, b, c]: [S::I32; 3]) -> [S::I32; SIDE] {
    let ends = simd.add_halves(a, c);
    [
        a,
        simd.add_halves(ends, b),
        simd.sub_halves(ends, b),
        twice_plus(simd, twice_plus(simd, c, b), a),
        twice_plus(simd, simd.sub_halves(simd.add_halves(a, a), b), c),
        c,
    ]
}

/// Twice the direct sums.
#[inline(always)]
pub(super) fn output<S: Packed>(simd: S, m: [S::I32; SIDE]) -> [S::I32; OUT] {
    let (third, fifteenth) = (simd.splat_i32(THIRD), simd.splat_i32(FIFTEENTH));
    let (even, minus_odd) = ((m[2] - m[1]) * third, (m[2] + m[1]) * third);
    let (two, half) = (m[3] * fifteenth, m[4] * fifteenth);
    [
        m[0] + even + two - half.shift_left(3),
        two.shift_left(1) + half.shift_left(2) - minus_odd,
        even + two.shift_left(2) - half.shift_left(1),
        m[5] + two.shift_left(3) + half - minus_odd,
    ]
}
