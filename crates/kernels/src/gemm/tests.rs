use half::{bf16, f16};
use proptest::prelude::*;

use super::*;
use crate::testing::main_setups;

/// Small integers, which every float type holds and whose sums are exact in any order.
fn integers(random: &mut fastrand::Rng, len: usize) -> Vec<f32> {
    (0..len).map(|_| f32::from(random.i8(-4..=4))).collect()
}

/// Row and column strides: by rows, by columns, scattered or broadcast, with or without gaps.
fn strides(random: &mut fastrand::Rng, rows: usize, columns: usize) -> [usize; 2] {
    let gap = random.usize(0..2) * 3;
    match random.usize(0..10) {
        0..4 => [columns + gap, 1],
        4..8 => [1, rows + gap],
        8 => [2 * columns + gap, 2],
        _ => [0, 1],
    }
}

fn span([rows, columns]: [usize; 2], [down, across]: [usize; 2]) -> usize {
    if rows == 0 || columns == 0 { 0 } else { (rows - 1) * down + (columns - 1) * across + 1 }
}

/// Compares `count` products with a plain loop, on slices that end at their last element.
fn check([m, n, k]: [usize; 3], count: usize, seed: u64) {
    let random = &mut fastrand::Rng::with_seed(seed);
    let ([a_down, a_across], [b_down, b_across]) = (strides(random, m, k), strides(random, k, n));
    let (a_len, b_len) = (span([m, k], [a_down, a_across]), span([k, n], [b_down, b_across]));
    let gap = random.usize(0..2);
    // Outputs follow one another, or interleave as attention heads do.
    let (c_down, c) = if random.bool() { (n + gap, m * (n + gap)) } else { (n * count + gap, n) };
    let axis = BatchAxis {
        len: count,
        a: [0, a_len, m * a_down][random.usize(0..3)],
        b: b_len * random.usize(0..2),
        c,
    };
    let c_len = span([m, n], [c_down, 1]);
    let a = integers(random, a_len + (count - 1) * axis.a);
    let b = integers(random, b_len + (count - 1) * axis.b);
    let before = integers(random, c_len + (count - 1) * axis.c);
    let residual = integers(random, before.len());
    let (per_row, per_column) = (integers(random, m), integers(random, n));
    let biases = [Bias::None, Bias::PerRow(&per_row), Bias::PerColumn(&per_column)];
    let (min, max) = if random.bool() { (-20.0, 30.0) } else { (f32::NEG_INFINITY, f32::INFINITY) };
    let epilogue = Epilogue {
        alpha: if random.bool() { 1.0 } else { -0.5 },
        bias: biases[random.usize(0..3)],
        residual: random.bool().then_some(&residual),
        accumulate: random.bool(),
        min,
        max,
    };

    let mut expected = before.clone();
    for (item, i, j) in (0..count * m * n).map(|at| (at / (m * n), at / n % m, at % n)) {
        let (a_at, b_at) = (item * axis.a + i * a_down, item * axis.b + j * b_across);
        let sum: f32 = (0..k).map(|s| a[a_at + s * a_across] * b[b_at + s * b_down]).sum();
        let at = item * axis.c + i * c_down + j;
        let bias = match epilogue.bias {
            Bias::None => 0.0,
            Bias::PerRow(bias) => bias[i],
            Bias::PerColumn(bias) => bias[j],
        };
        let old = if epilogue.accumulate { before[at] } else { 0.0 };
        let residual = epilogue.residual.map_or(0.0, |residual| residual[at]);
        expected[at] = (epilogue.alpha * sum + bias + residual + old).clamp(min, max);
    }

    let halves: Vec<_> = b.iter().copied().map(f16::from_f32).collect();
    let brains: Vec<_> = b.iter().copied().map(bf16::from_f32).collect();
    let widths = [Values::F32(&b), Values::F32(&b), Values::F16(&halves), Values::Bf16(&brains)];
    let product = Product {
        a: Matrix::strided(&a, m, k, a_down, a_across),
        b: Matrix::strided(widths[random.usize(0..4)], k, n, b_down, b_across),
        epilogue,
    };
    for (isa, threads) in main_setups() {
        let mut output = before.clone();
        batched(isa, threads, &product, &[axis], MatrixMut::strided(&mut output, m, n, c_down));
        assert!(output == expected, "{isa:?}, {threads:?}, {m}x{n}x{k}, {axis:?}, seed {seed}");
        if count == 1 {
            let (mut output, mut product) = (before.clone(), product);
            product.b.data = Values::Bf16(&brains);
            gemm_rounding(isa, threads, &product, MatrixMut::strided(&mut output, m, n, c_down));
            assert!(output == expected, "rounding, {isa:?}, {threads:?}, {m}x{n}x{k}, seed {seed}");
        }
    }
}

#[cfg(target_arch = "x86_64")]
fn multiplies_bf16(isa: Isa) -> bool {
    pairs::Pairs::detect(isa).is_some()
}

#[cfg(not(target_arch = "x86_64"))]
fn multiplies_bf16(_: Isa) -> bool {
    false
}

#[test]
fn activations_are_rounded_to_their_nearest_bf16_only_where_the_cpu_multiplies_those() {
    let random = &mut fastrand::Rng::with_seed(1);
    for [m, n, k] in [[8, 2, 2], [17, 13, 34], [40, 50, 70], [70, 7, 1570]] {
        // Ten bits, of which rounding keeps eight. Sums stay exact.
        let a: Vec<_> = (0..m * k).map(|_| f32::from(random.i16(-1023..1024))).collect();
        let b: Vec<_> = integers(random, n * k).into_iter().map(bf16::from_f32).collect();
        let plain = |round: fn(f32) -> f32| -> Vec<f32> {
            let dot = |i: usize, j: usize| {
                (0..k).map(|s| round(a[i * k + s]) * b[j * k + s].to_f32()).sum()
            };
            (0..m * n).map(|at| dot(at / n, at % n)).collect()
        };
        let product = Product {
            a: Matrix::new(&a, m, k),
            b: Matrix::new(Values::Bf16(&b), n, k).transposed(),
            epilogue: Epilogue::default(),
        };
        let (exact, rounded) = (plain(|value| value), plain(|value| bf16::from_f32(value).into()));
        for (isa, threads) in main_setups() {
            let mut output = vec![f32::NAN; m * n];
            gemm_rounding(isa, threads, &product, MatrixMut::new(&mut output, m, n));
            let expected = if multiplies_bf16(isa) { &rounded } else { &exact };
            assert!(output == *expected, "{isa:?}, {threads:?}, {m}x{n}x{k}");
        }
    }
}

proptest! {
    #[test]
    fn small_products_are_exact(m in 0..15_usize, n in 0..40_usize, k in 0..40_usize, count in 1..4_usize, seed: u64) {
        check([m, n, k], count, seed);
    }

    #[test]
    fn products_of_one_row_or_column_are_exact(len in 0..70_usize, k in 0..90_usize, seed: u64) {
        check([1, len, k], 1, seed);
        check([len, 1, k], 1, seed);
    }
}

#[test]
fn products_that_span_blocks_and_tasks_are_exact() {
    let sizes = [[31, 35, 1100], [400, 37, 30], [7, 700, 100], [1, 4200, 70], [14, 21, 530]];
    for (size, seed) in sizes.into_iter().cycle().zip(0..20) {
        check(size, 1 + usize::from(seed >= 15), seed);
    }
}

#[test]
fn products_that_pack_the_left_operand_are_exact() {
    for (size, seed) in
        [[16, 110, 130], [31, 150, 200], [16, 160, 1540]].into_iter().cycle().zip(0..12)
    {
        let [m, n, k] = size;
        let (a, b) = (Matrix::new(&[][..], m, k), Matrix::new(Values::F32(&[]), n, k).transposed());
        let product = Product { a, b, epilogue: Epilogue::default() };
        assert!(
            Isa::available().all(|isa| Method::choose(isa, &product) == Method::Swapped),
            "{size:?}"
        );
        check(size, 1, seed);
    }
}

#[test]
fn a_nan_reaches_its_own_row_only_and_survives_the_clamp() {
    for (isa, m) in Isa::available().flat_map(|isa| [(isa, 2), (isa, 40)]) {
        let (n, k) = (19, 37);
        let (mut a, b, mut c) = (vec![1.0; m * k], vec![1.0; n * k], vec![f32::NAN; m * n]);
        a[k] = f32::NAN;
        let product = Product {
            a: Matrix::new(&a, m, k),
            b: Matrix::new(Values::F32(&b), n, k).transposed(),
            epilogue: Epilogue { min: 0.0, max: 6.0, ..Epilogue::default() },
        };
        gemm(isa, &Threads::serial(), &product, MatrixMut::new(&mut c, m, n));
        assert!(c.iter().enumerate().all(|(at, &x)| if at / n == 1 {
            x.is_nan()
        } else {
            x == 6.0
        }));
    }
}

#[test]
#[should_panic = "overlap"]
fn overlapping_outputs_are_refused() {
    let product = Product {
        a: Matrix::new(&[0.0; 4], 2, 2),
        b: Matrix::new(Values::F32(&[0.0; 8]), 2, 2),
        epilogue: Epilogue::default(),
    };
    let axes = [BatchAxis { len: 2, a: 0, b: 4, c: 3 }];
    batched(Isa::best(), &Threads::serial(), &product, &axes, MatrixMut::new(&mut [0.0; 8], 2, 2));
}

#[test]
#[should_panic(expected = "span(a.rows")]
fn a_stride_that_wraps_around_is_refused() {
    let a = Matrix::strided(&[0.0; 64][..], 3, 64, 1 << (usize::BITS - 1), 1);
    let b = Matrix::new(&[0.0_f32; 64][..], 1, 64).transposed();
    crate::with_token!(Isa::PORTABLE, |simd| {
        dots::multiply(simd, &a, &b, ([0; 4], 1), 0, &mut [0.0; 12])
    });
}
