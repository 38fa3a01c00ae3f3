//! What the tests of the memory-bound kernels share.

use std::sync::LazyLock;

use unladen_threads::Threads;

use crate::simd::Isa;

/// One thread, and a count that divides nothing evenly.
pub(crate) fn pools() -> &'static [Threads] {
    static POOLS: LazyLock<[Threads; 2]> = LazyLock::new(|| [Threads::serial(), Threads::new(3)]);
    &*POOLS
}

/// Every instruction set with every pool.
pub(crate) fn setups() -> impl Iterator<Item = (Isa, &'static Threads)> {
    Isa::available().flat_map(|isa| pools().iter().map(move |threads| (isa, threads)))
}

/// Fewer [`setups`], for costly checks: how work is shared depends little on the instruction set.
pub(crate) fn main_setups() -> impl Iterator<Item = (Isa, &'static Threads)> {
    setups().filter(|&(isa, threads)| threads.count() > 1 || isa == Isa::best())
}

/// `len` values between -4 and 4.
pub(crate) fn noise(len: usize, seed: u64) -> Vec<f32> {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..len).map(|_| rng.f32() * 8.0 - 4.0).collect()
}

/// Asserts that each value is within `tolerance * (1 + |expected|)`, or is the same non-number.
#[track_caller]
pub(crate) fn assert_close(actual: &[f32], expected: &[f64], tolerance: f64) {
    assert_eq!(actual.len(), expected.len());
    for (index, (&actual, &expected)) in actual.iter().zip(expected).enumerate() {
        let actual = f64::from(actual);
        let close = if expected.is_finite() {
            (actual - expected).abs() <= tolerance * (1.0 + expected.abs())
        } else {
            actual == expected || actual.is_nan() && expected.is_nan()
        };
        assert!(close, "element {index} is {actual}, not {expected}");
    }
}
