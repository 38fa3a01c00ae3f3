use proptest::prelude::*;

use super::*;

fn counting(name: &str, shape: &[usize]) -> Constant {
    let values: Vec<f32> = (1..=shape.iter().product()).map(|at: usize| at as f32).collect();
    Constant::from_slice(&values, shape).unwrap().named(name).unwrap()
}

fn values(constant: &Constant, chunk: usize) -> Vec<f32> {
    let (mut bytes, mut values) = (Vec::new(), Vec::new());
    constant.write_chunks(chunk, &mut bytes).unwrap();
    assert_eq!(bytes.len(), constant.byte_len());
    float::decode(constant.dtype(), &bytes, &mut values);
    values
}

/// Picks each element of `shape` from `source`, one at a time.
fn gather(source: &[f32], first: usize, shape: &[usize], strides: &[usize]) -> Vec<f32> {
    let dense = view::dense_strides(shape);
    let offset = |at: usize, axis: usize| at / dense[axis] % shape[axis] * strides[axis];
    let element = |at| source[first + (0..shape.len()).map(|axis| offset(at, axis)).sum::<usize>()];
    (0..shape.iter().product()).map(element).collect()
}

proptest! {
    #[test]
    fn any_chain_of_views_streams_its_elements(
        shape in prop::collection::vec(1_usize..5, 1..5),
        steps in prop::collection::vec((0..4, any::<prop::sample::Index>()), 0..7),
        chunk in 1_usize..40,
    ) {
        let mut constant = counting("w", &shape);
        let mut expected = values(&constant, 1000);
        for (kind, choice) in steps {
            let mut shape = constant.shape().to_vec();
            let (axis, mut strides) = (choice.index(shape.len()), view::dense_strides(&shape));
            match kind {
                0 => {
                    let mut axes: Vec<usize> = (0..shape.len()).collect();
                    axes.swap(axis, shape.len() - 1);
                    constant = constant.permute(&axes).unwrap();
                    expected = gather(&expected, 0, constant.shape(), &view::pick(&strides, &axes));
                }
                1 => {
                    shape.rotate_left(axis);
                    constant = constant.reshape(&shape).unwrap();
                }
                2 if shape[axis] > 1 => {
                    constant = constant.slice(axis, 1, shape[axis] / 2, 2).unwrap();
                    let first = strides[axis];
                    strides[axis] *= 2;
                    expected = gather(&expected, first, constant.shape(), &strides);
                }
                _ => constant = constant.cast([ScalarType::F16, ScalarType::F64][axis % 2]).unwrap(),
            }
        }
        prop_assert_eq!(values(&constant, chunk), expected);
    }
}

fn norm() -> BatchNorm {
    let vector =
        |name, values: [f32; 2]| Constant::from_slice(&values, &[2]).unwrap().named(name).unwrap();
    BatchNorm {
        weight: Some(vector("bn.weight", [4.0, 9.0])),
        bias: Some(vector("bn.bias", [10.0, 20.0])),
        mean: vector("bn.mean", [1.0, 2.0]),
        variance: vector("bn.var", [3.0, 8.0]),
        epsilon: 1.0,
    }
}

#[test]
fn a_folded_filter_keeps_its_scales_through_a_permute() {
    let filter = counting("conv.weight", &[2, 2, 1, 2]);
    let folded = norm().fold_filter(&filter, &[2, 1, 1, 1]).unwrap();
    let stored = folded.permute(&[0, 2, 3, 1]).unwrap();
    assert_eq!(values(&stored, 3), [2.0, 6.0, 4.0, 8.0, 15.0, 21.0, 18.0, 24.0]);
    assert_eq!(stored.label().unwrap(), "conv.weight#bn.ohwi");
    assert_eq!(values(&norm().fold_bias(None).unwrap(), 3), [8.0, 14.0]);
}

#[test]
fn a_form_makes_the_same_constant_again() {
    let (filter, norm) = (counting("conv.weight", &[2, 3]), norm());
    let folded = norm.fold_filter(&filter, &[2, 1]).unwrap();
    let stored = folded.permute(&[1, 0]).unwrap().cast(ScalarType::BF16).unwrap();
    let form: unladen_program::description::Form =
        serde_json::from_str(&serde_json::to_string(&stored.form().unwrap()).unwrap()).unwrap();
    let all = [filter, norm.weight.unwrap(), norm.bias.unwrap(), norm.mean, norm.variance];
    let lookup =
        |name: &str| Ok(all.iter().find(|it| it.label().unwrap() == name).unwrap().clone());
    assert_eq!(Constant::from_form(&form, &lookup).unwrap(), stored);
    assert!(!stored.slice(0, 0, 1, 1).unwrap().is_swappable());
}

#[test]
fn a_view_that_leaves_its_bytes_is_refused() {
    let bytes = || Bytes::from(vec![0_u8; 24]);
    assert!(Constant::strided(ScalarType::F32, &[2, 3], &[1, 2], bytes()).is_ok());
    assert!(Constant::strided(ScalarType::F32, &[2, 3], &[2, 2], bytes()).is_err());
    assert!(Constant::strided(ScalarType::F32, &[2, 3], &[usize::MAX, 1], bytes()).is_err());
    assert!(Constant::literal(ScalarType::F32, &[5], bytes()).is_err());
}

#[test]
fn only_a_literal_shows_its_value() {
    let literal = Constant::from_slice(&[2.5_f32], &[]).unwrap();
    assert!(literal.literal_scalar().is_some());
    assert!(literal.named("scale").unwrap().literal_scalar().is_none());
}

#[test]
fn four_bit_values_are_packed_low_half_first() {
    let levels: Vec<f32> = (0..32).map(|at| (at % 16 - 8) as f32 * 0.25).collect();
    let matrix = Constant::from_slice(&levels, &[1, 32]).unwrap();
    let [packed, scales] = matrix.quantize(Scheme::Int4, false).unwrap();
    assert_eq!(packed.to_bytes().unwrap()[..3], [0x10, 0x32, 0x54]);
    assert_eq!(values(&scales, 8), [0.25]);
}

#[test]
fn a_searched_scale_beats_the_one_that_spans_the_values() {
    let bell = |at: usize| (1..5).map(|wave| ((at * at * wave) as f32).sin()).sum::<f32>();
    let weights: Vec<f32> = (0..64 * 32).map(bell).collect();
    let [_, scales] =
        Constant::from_slice(&weights, &[64, 32]).unwrap().quantize(Scheme::Int4, false).unwrap();
    let error = |group: &[f32], scale: f32| -> f32 {
        group.iter().map(|x| (x - (x / scale).round().clamp(-8.0, 7.0) * scale).powi(2)).sum()
    };
    let spanning =
        |group: &[f32]| group.iter().fold(0.0, |scale, x| (x / 7.0).max(x / -8.0).max(scale));
    let plain: f32 = weights.chunks(32).map(|group| error(group, spanning(group))).sum();
    let searched: f32 =
        weights.chunks(32).zip(values(&scales, 64)).map(|(it, scale)| error(it, scale)).sum();
    assert!(searched < 0.95 * plain, "{searched} against {plain}");
}

#[test]
fn zeros_get_a_scale_that_is_a_normal_number() {
    for scheme in [Scheme::Int4, Scheme::Int8] {
        let [_, scales] = Constant::from_slice(&[0.0_f32; 32], &[1, 32])
            .unwrap()
            .quantize(scheme, false)
            .unwrap();
        assert!(values(&scales, 8)[0].is_normal());
    }
}
