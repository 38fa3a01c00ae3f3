//! What the benchmarks share.

use std::time::Instant;

use unladen_kernels::gemm::{Epilogue, Matrix, MatrixMut, Product, Values, gemm};
use unladen_kernels::simd::Isa;
use unladen_threads::Threads;

/// Floats that start on a cache line, as those in files and arenas do.
pub fn floats(len: usize) -> &'static mut [f32] {
    let all =
        (0..len + 16).map(|index| (index % 13) as f32 / 8.0 - 0.75).collect::<Vec<_>>().leak();
    let start = all.as_ptr().align_offset(64);
    &mut all[start..start + len]
}

/// The instruction sets of this CPU that are worth timing.
pub fn vector_sets() -> impl Iterator<Item = Isa> {
    Isa::available().filter(|&isa| isa != Isa::PORTABLE || isa == Isa::best())
}

/// One call of a linear layer on one thread, with its weights in place and packing included.
pub fn linear_layer(isa: Isa, [m, k, n]: [usize; 3]) -> impl FnMut() {
    let product = Product {
        a: Matrix::new(floats(m * k), m, k),
        b: Matrix::new(Values::F32(floats(n * k)), n, k).transposed(),
        epilogue: Epilogue::default(),
    };
    let output = floats(m * n);
    move || gemm(isa, &Threads::serial(), &product, MatrixMut::new(output, m, n))
}

/// Runs `work`, and gives its milliseconds beside its result.
pub fn timed<T>(work: impl FnOnce() -> T) -> (f64, T) {
    let start = Instant::now();
    let result = work();
    (start.elapsed().as_secs_f64() * 1e3, result)
}

/// The middle of some values, or the higher of the middle two.
pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
