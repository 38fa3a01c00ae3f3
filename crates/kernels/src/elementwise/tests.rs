use half::{bf16, f16};
use proptest::prelude::*;

use super::*;
use crate::testing::{assert_close, noise, setups};

/// How the error of a function is measured.
#[derive(Clone, Copy, PartialEq)]
enum Measure {
    Result,
    Flushing,
    Argument,
}

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

type Reference = fn(f64) -> f64;

/// Each function, its definition, and the bound in ULPs that `Unary` documents.
const FUNCTIONS: [(Unary, Reference, f64, Measure); 25] = {
    use Measure::*;
    use std::f64::consts::{FRAC_2_PI, SQRT_2};
    [
        (Unary::Abs, f64::abs, 0.0, Result),
        (Unary::Negate, |x| -x, 0.0, Result),
        (Unary::Square, |x| x * x, 0.5, Result),
        (Unary::Sqrt, f64::sqrt, 0.5, Result),
        (Unary::Rsqrt, |x| 1.0 / x.sqrt(), 2.0, Result),
        (Unary::Reciprocal, f64::recip, 0.5, Result),
        (Unary::Floor, f64::floor, 0.0, Result),
        (Unary::Ceil, f64::ceil, 0.0, Result),
        (Unary::Trunc, f64::trunc, 0.0, Result),
        (Unary::Round, f64::round_ties_even, 0.0, Result),
        (Unary::Clamp(Clamp { min: -1.0, max: 2.0 }), |x| x.clamp(-1.0, 2.0), 0.0, Result),
        (Unary::LeakyRelu(0.375), |x| if x > 0.0 { x } else { 0.375 * x }, 0.5, Result),
        (Unary::Elu(0.75), |x| if x > 0.0 { x } else { 0.75 * x.exp_m1() }, 3.0, Result),
        (Unary::HardSigmoid, |x| (x + 3.0).clamp(0.0, 6.0) / 6.0, 2.0, Result),
        (Unary::HardSwish, |x| x * (x + 3.0).clamp(0.0, 6.0) / 6.0, 3.0, Result),
        (Unary::Exp, f64::exp, 2.0, Result),
        (Unary::Log, f64::ln, 2.0, Result),
        (Unary::Sin, f64::sin, 3.0, Result),
        (Unary::Cos, f64::cos, 3.0, Result),
        (Unary::Tanh, f64::tanh, 3.0, Result),
        (Unary::Erf, libm::erf, 4.0, Result),
        (Unary::Sigmoid, sigmoid, 3.0, Flushing),
        (Unary::Silu, |x| x * sigmoid(x), 4.0, Flushing),
        (Unary::Gelu, |x| x * libm::erfc(-x / SQRT_2) / 2.0, 3.0, Argument),
        (
            Unary::GeluTanh,
            |x| x * (1.0 + (FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3))).tanh()) / 2.0,
            3.0,
            Argument,
        ),
    ]
};

/// The spacing of `f32` values around `value`.
fn ulp(value: f64) -> f64 {
    let exponent = (value.abs().max(f32::MIN_POSITIVE.into()).to_bits() >> 52) - 23;
    f64::from_bits(exponent << 52)
}

fn check_bounds(arguments: &[f32]) {
    let mut results = vec![0.0; arguments.len()];
    for (function, reference, bound, measure) in FUNCTIONS {
        for isa in Isa::available() {
            unary(isa, &Threads::serial(), function, arguments, &mut results);
            for (&x, &actual) in arguments.iter().zip(&results) {
                let expected = reference(x.into());
                let same = actual == expected as f32 || actual.is_nan() && expected.is_nan();
                if same || measure == Measure::Flushing && actual == 0.0 && expected.abs() < 1e-36 {
                    continue;
                }
                let scale = if measure == Measure::Argument { x.into() } else { expected };
                let error = (f64::from(actual) - expected).abs() / ulp(scale);
                assert!(error <= bound, "{function:?}({x:e}) is {error} ULPs off on {isa:?}");
            }
        }
    }
}

#[test]
fn unary_functions_keep_their_bounds() {
    let edges = [0.0, 1e-45, f32::MIN_POSITIVE, 1.0, 3.0, 87.4, 88.72, 88.73, 103.9, 104.0, 8192.0];
    let mut arguments = [&edges[..], &[f32::MAX, f32::INFINITY, f32::NAN]].concat();
    arguments.extend((0..=i32::MAX as u32).step_by(400_009).map(f32::from_bits));
    arguments.extend((0..5000).map(|step| step as f32 * 0.002_01));
    arguments.extend((1..5300).map(|step| (f64::from(step) * std::f64::consts::FRAC_PI_2) as f32));
    arguments.extend(arguments.clone().iter().map(|x| -x));
    check_bounds(&arguments);
}

#[test]
#[ignore = "takes minutes unless optimised"]
fn unary_functions_keep_their_bounds_on_a_dense_sweep() {
    for high in 0..256_u32 {
        let bits = (0..1 << 24).step_by(499).map(|low| high << 24 | low);
        check_bounds(&bits.map(f32::from_bits).collect::<Vec<_>>());
    }
}

#[test]
fn odd_functions_keep_the_sign_of_zero() {
    for (isa, threads) in setups() {
        for function in [Unary::Sin, Unary::Tanh, Unary::Erf, Unary::Silu, Unary::Gelu] {
            let mut zeros = [0.0, -0.0];
            unary_in_place(isa, threads, function, &mut zeros);
            assert_eq!(zeros.map(f32::to_bits), [0, 1 << 31], "{function:?}");
        }
    }
}

type Plain = fn(f32, f32) -> f32;

const BINARY: [(Binary, Plain); 13] = [
    (Binary::Add, |a, b| a + b),
    (Binary::Subtract, |a, b| a - b),
    (Binary::Multiply, |a, b| a * b),
    (Binary::Divide, |a, b| a / b),
    (Binary::Minimum, |a, b| if a < b || a.is_nan() { a } else { b }),
    (Binary::Maximum, |a, b| if a > b || a.is_nan() { a } else { b }),
    (Binary::Prelu, |a, b| if a > 0.0 { a } else { a * b }),
    (Binary::Equal, |a, b| (a == b).into()),
    (Binary::NotEqual, |a, b| (a != b).into()),
    (Binary::Less, |a, b| (a < b).into()),
    (Binary::LessEqual, |a, b| (a <= b).into()),
    (Binary::KeepWhere, |a, b| if b != 0.0 { a } else { -0.0 }),
    (Binary::KeepUnless, |a, b| if b == 0.0 { a } else { -0.0 }),
];

/// A random operand that broadcasts to `shape`: its shape, its data, and the data expanded.
fn operand(shape: &[usize], rng: &mut fastrand::Rng) -> (Vec<usize>, Vec<f32>, Vec<f32>) {
    let own: Vec<usize> = shape.iter().map(|&len| if rng.u8(..3) == 0 { 1 } else { len }).collect();
    let mut data = noise(own.iter().product(), rng.u64(..));
    data.iter_mut().filter(|_| rng.u8(..20) == 0).for_each(|value| *value = f32::NAN);
    let expanded = (0..shape.iter().product()).map(|mut index: usize| {
        let (mut offset, mut stride) = (0, 1);
        for (len, own) in shape.iter().zip(&own).rev() {
            offset += index % len % own * stride;
            (index, stride) = (index / len, stride * own);
        }
        data[offset]
    });
    let expanded = expanded.collect();
    (own.iter().copied().skip_while(|&len| len == 1).collect(), data, expanded)
}

/// Checks `function(a, b)` alone, and `function(b, |a|)` as a chain.
fn check_binary(shape: &[usize], function: usize, seed: u64) {
    let (function, reference) = BINARY[function];
    let mut rng = fastrand::Rng::with_seed(seed);
    let (a, b) = (operand(shape, &mut rng), operand(shape, &mut rng));
    let operands = [&a, &b].map(|(shape, data, _)| Operand { data, shape });
    let expect = |of: &dyn Fn(f32, f32) -> f32| -> Vec<f64> {
        a.2.iter().zip(&b.2).map(|(&a, &b)| of(a, b).clamp(-3.0, 5.0).into()).collect()
    };
    let clamp = Clamp { min: -3.0, max: 5.0 };
    let last = Stage::Binary { function, operand: operands[1], swapped: true, clamp };
    let stages = [Stage::Unary(Unary::Abs), last];
    for (isa, threads) in setups() {
        let mut actual = vec![0.0; a.2.len()];
        binary(isa, threads, function, clamp, operands, shape, &mut actual);
        assert_close(&actual, &expect(&reference), 0.0);
        Chain { first: Some(operands[0]), stages: &stages, shape }.run(isa, threads, &mut actual);
        assert_close(&actual, &expect(&|a, b| reference(b, a.abs())), 0.0);
    }
}

proptest! {
    #[test]
    fn binary_functions_broadcast(
        outer in prop::collection::vec(0..5_usize, 0..5),
        inner in prop::option::of(1..20_usize),
        function in 0..BINARY.len(),
        seed: u64,
    ) {
        check_binary(&outer.into_iter().chain(inner).collect::<Vec<_>>(), function, seed);
    }

    #[test]
    fn conversions_match_the_scalar_ones(bits in prop::collection::vec(any::<u32>(), 0..40)) {
        let values: Vec<f32> = bits.into_iter().map(f32::from_bits).collect();
        check_round_trip(&values, |x| f16::from_f32(x).into(), f16::ZERO);
        check_round_trip(&values, |x| bf16::from_f32(x).into(), bf16::ZERO);
    }
}

fn check_round_trip<H: Half>(values: &[f32], round: fn(f32) -> f64, zero: H) {
    for (isa, threads) in setups() {
        let (mut halves, mut widened) = (vec![zero; values.len()], vec![0.0; values.len()]);
        narrow(isa, threads, values, &mut halves);
        widen(isa, threads, &halves, &mut widened);
        assert_close(&widened, &values.iter().map(|&x| round(x)).collect::<Vec<_>>(), 0.0);
    }
}

#[test]
fn large_work_is_split_within_rows() {
    (0..BINARY.len()).for_each(|seed| check_binary(&[3, 7, 19, 101], seed, seed as u64));
    check_round_trip(&noise(40_001, 1), |x| f16::from_f32(x).into(), f16::ZERO);
}
