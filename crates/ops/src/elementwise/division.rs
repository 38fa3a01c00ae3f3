//! Quotients and remainders that round as Python's do.

use crate::support::Real;

/// The divisor is not zero.
pub(crate) fn floor_divide_int(a: i64, b: i64) -> i64 {
    let is_rounded_up = a.wrapping_rem(b) != 0 && (a < 0) != (b < 0);
    a.wrapping_div(b) - i64::from(is_rounded_up)
}

/// Has the sign of the divisor, which is not zero.
pub(super) fn remainder_int(a: i64, b: i64) -> i64 {
    a.wrapping_sub(floor_divide_int(a, b).wrapping_mul(b))
}

/// Starts from the exact remainder, since `a / b` may round up to the next integer.
pub(crate) fn floor_divide_float<T: Real>(a: T, b: T) -> T {
    if b.is_zero() {
        return a / b;
    }
    let rest = a % b;
    let quotient = (a - rest) / b - if opposes(rest, b) { T::one() } else { T::zero() };
    match quotient.floor() {
        _ if quotient.is_zero() => T::zero().copysign(a / b),
        floor if quotient - floor > T::from_f64(0.5) => floor + T::one(),
        floor => floor,
    }
}

/// Has the sign of the divisor.
pub(super) fn remainder_float<T: Real>(a: T, b: T) -> T {
    let rest = a % b;
    if opposes(rest, b) { rest + b } else { rest }
}

fn opposes<T: Real>(rest: T, divisor: T) -> bool {
    !rest.is_zero() && (rest < T::zero()) != (divisor < T::zero())
}
