use half::{bf16, f16};
use proptest::prelude::*;

use super::*;

fn lanes<S: Simd>(simd: S, vector: S::F32) -> Vec<f32> {
    let mut values = vec![0.0; S::LANES];
    simd.store(vector, &mut values);
    values
}

fn int_lanes<S: Simd>(simd: S, vector: S::I32) -> Vec<i32> {
    let mut values = vec![0; S::LANES];
    simd.store_i32(vector, &mut values);
    values
}

fn same(a: f32, b: f32) -> bool {
    a == b || (a.is_nan() && b.is_nan())
}

fn check_floats<S: Simd>(simd: S, a: &[f32], b: &[f32]) {
    let check = |name: &str, got: S::F32, plain: fn(f32, f32) -> f32| {
        for ((got, &a), &b) in lanes(simd, got).into_iter().zip(a).zip(b) {
            assert!(same(got, plain(a, b)), "{simd:?} {name}({a}, {b}) gave {got}");
        }
    };
    let (x, y) = (simd.load(a), simd.load(b));
    check("arithmetic", (x + y) * -x / (x - y), |a, b| (a + b) * -a / (a - b));
    check("sqrt", x.abs().sqrt(), |a, _| a.abs().sqrt());
    check("floor", x.floor(), |a, _| a.floor());
    check("ceil", x.ceil(), |a, _| a.ceil());
    check("trunc", x.trunc(), |a, _| a.trunc());
    check("round_even", x.round_even(), |a, _| a.round_ties_even());
    check("at_most", x.at_most(y), |a, b| if a > b { b } else { a });
    check("at_least", x.at_least(y), |a, b| if a < b { b } else { a });
    check("min", x.min(y), |a, b| if a.is_nan() || b.is_nan() { f32::NAN } else { a.min(b) });
    check("max", x.max(y), |a, b| if a.is_nan() || b.is_nan() { f32::NAN } else { a.max(b) });
    check("ge", x.select(x.ge(y), y), |a, b| if a >= b { a } else { b });
    let any_nan = a[..S::LANES].iter().any(|a| a.is_nan());
    assert_eq!(x.is_nan().any(), any_nan);
    let largest = a[..S::LANES].iter().copied().fold(f32::NEG_INFINITY, f32::max);
    assert!(same(x.max_lane(), if any_nan { f32::NAN } else { largest }));
    let mut halves = vec![f16::ZERO; S::LANES];
    simd.store_f16(x, &mut halves);
    check("f16", simd.load_f16(&halves), |a, _| f16::from_f32(a).to_f32());
}

fn check_ints<S: Simd>(simd: S, a: &[i32], b: &[i32]) {
    let check = |name: &str, got: S::I32, plain: fn(i32, i32) -> i32| {
        let expected: Vec<_> = (0..S::LANES).map(|i| plain(a[i], b[i])).collect();
        assert_eq!(int_lanes(simd, got), expected, "{simd:?} {name}");
    };
    let (x, y) = (simd.load_i32(a), simd.load_i32(b));
    check("arithmetic", (x + y) * y - x, |a, b| a.wrapping_add(b).wrapping_mul(b).wrapping_sub(a));
    check("shifts", x.shift_left(3) ^ y.shift_right(5), |a, b| (a << 3) ^ (b >> 5));
    check("logical shift", x.shift_right_logical(7), |a, _| (a as u32 >> 7) as i32);
    check("select", x.select(x.gt(y), y), Ord::max);
    check("min", x.min(y), Ord::min);
    check("float", x.shift_right(8).to_float().round_to_int(), |a, _| a >> 8);
    let mut bytes = vec![0; S::LANES];
    simd.store_i8(x.shift_right(23), &mut bytes);
    check("i8", simd.load_i8(&bytes), |a, _| (a >> 23).clamp(-128, 127));
    assert_eq!(x.sum(), a[..S::LANES].iter().copied().fold(0, i32::wrapping_add));
}

fn check_movement<S: Simd>(simd: S) {
    let values: Vec<f32> = (1..=S::LANES * S::LANES).map(|i| i as f32).collect();
    for len in 0..=S::LANES + 1 {
        let kept = len.min(S::LANES);
        let mut expected = values[..kept].to_vec();
        expected.resize(S::LANES + 1, 0.0);
        assert_eq!(lanes(simd, simd.load_partial(&values[..len])), expected[..S::LANES]);
        let masked = simd.load(&values).select(simd.first_lanes(len), simd.zero());
        assert_eq!(masked.sum(), expected.iter().sum::<f32>());
        let mut stored = vec![0.0; S::LANES + 1];
        simd.store_partial(simd.load(&values), &mut stored[..len]);
        assert_eq!(stored, expected);
    }
    let sources: [i32; MAX_LANES] = std::array::from_fn(|lane| 5 * lane as i32 - 3);
    let picked = sources[..S::LANES].iter().map(|&source| values[source as usize % S::LANES]);
    let permuted = simd.permute(simd.load(&values), simd.load_i32(&sources));
    assert_eq!(lanes(simd, permuted), Vec::from_iter(picked));
    let mut square = simd.square();
    for (row, from) in square.as_mut().iter_mut().zip(values.chunks(S::LANES)) {
        *row = simd.load(from);
    }
    for (i, &column) in simd.transpose(square).as_ref().iter().enumerate() {
        let expected: Vec<f32> = values.iter().copied().skip(i).step_by(S::LANES).collect();
        assert_eq!(lanes(simd, column), expected);
    }
}

fn float() -> impl Strategy<Value = f32> {
    prop_oneof![prop::num::f32::ANY, (-20..20).prop_map(|halves| halves as f32 / 2.0)]
}

proptest! {
    #[test]
    fn float_lanes_match_scalars(a in prop::array::uniform16(float()), b in prop::array::uniform16(float())) {
        for isa in Isa::available() {
            dispatch!(isa, |simd| check_floats(simd, &a, &b));
        }
    }

    #[test]
    fn integer_lanes_match_scalars(a: [i32; MAX_LANES], b: [i32; MAX_LANES]) {
        for isa in Isa::available() {
            dispatch!(isa, |simd| check_ints(simd, &a, &b));
        }
    }
}

#[test]
fn partial_accesses_and_transposes_move_the_right_lanes() {
    for isa in Isa::available() {
        dispatch!(isa, |simd| check_movement(simd));
    }
}

#[test]
fn every_16_bit_float_widens_exactly() {
    for isa in Isa::available() {
        for bits in 0..=u16::MAX {
            let (half, brain) = (f16::from_bits(bits), bf16::from_bits(bits));
            dispatch!(isa, |simd| {
                assert!(same(lanes(simd, simd.load_f16_partial(&[half]))[0], half.to_f32()));
                assert!(same(lanes(simd, simd.load_bf16_partial(&[brain]))[0], brain.to_f32()));
            });
        }
    }
}

#[test]
fn names_find_their_instruction_sets() {
    assert!(Isa::available().all(|isa| Isa::by_name(isa.name()) == Some(isa)));
    assert_eq!(Isa::by_name("abacus"), None);
}
