//! Every product, on every engine, against the definition.

use proptest::prelude::*;

use super::*;
use crate::quantized::tests::{affine, bytes, encoding};
use crate::simd::Isa;
use crate::testing::{noise, pools};

#[derive(Clone, Debug)]
struct Case {
    geometry: Geometry,
    kind: Kind,
    storage: Storage,
    /// Weights that share a scale, with [`Storage::NibbleGroups`].
    group: usize,
    input: Vec<i8>,
    /// One row for each output channel.
    weights: Vec<i8>,
    seed: u64,
    is_linear: bool,
}

impl Case {
    fn new(geometry: Geometry, kind: Kind, storage: Storage, seed: u64) -> Self {
        let Geometry { batch, input, kernel, groups, group_inputs, group_outputs, .. } = geometry;
        let mut weights =
            bytes(groups * group_outputs * kernel[0] * kernel[1] * group_inputs, !seed);
        if matches!(storage, Storage::Nibbles | Storage::NibbleGroups) {
            weights.iter_mut().for_each(|weight| *weight >>= 4);
        }
        let input = bytes(batch * input[0] * input[1] * groups * group_inputs, seed);
        Self { geometry, kind, storage, group: usize::MAX, input, weights, seed, is_linear: false }
    }

    fn linear(rows: [usize; 2], sizes: [usize; 2], storage: Storage, seed: u64) -> Self {
        let product = Product::linear(Engine::best(Isa::PORTABLE), rows, sizes, storage);
        Self { is_linear: true, ..Self::new(product.geometry, Kind::Forward, storage, seed) }
    }

    fn channels(&self) -> usize {
        self.geometry.groups * self.geometry.group_outputs
    }

    fn takes_winograd(&self, isa: Isa) -> bool {
        winograd::suits(&Product::convolution(
            Engine::best(isa),
            self.geometry,
            self.kind,
            self.storage,
        ))
    }

    fn stored(&self) -> Vec<u8> {
        let (channels, len) = (self.channels(), self.weights.len());
        let nibbles = |pair: &[i8]| {
            (pair[0] + 8) as u8 | pair.get(1).map_or(15, |w| w + 8).cast_unsigned() << 4
        };
        match self.storage {
            Storage::Rows => bytemuck::cast_slice(&self.weights).to_vec(),
            Storage::Columns => (0..len)
                .map(|at| self.weights[at % channels * (len / channels) + at / channels] as u8)
                .collect(),
            _ => self
                .weights
                .chunks(len / channels)
                .flat_map(|row| row.chunks(2).map(nibbles))
                .collect(),
        }
    }

    /// The input that `tap` of `output` reads along `axis`.
    fn source(&self, axis: usize, output: usize, tap: usize) -> Option<usize> {
        let Geometry { input, stride, dilation, padding, .. } = self.geometry;
        let (stride, reach) = (stride[axis], tap * dilation[axis]);
        let source = match self.kind {
            Kind::Forward => (output * stride + reach).checked_sub(padding[axis])?,
            Kind::Transposed => {
                (output + padding[axis]).checked_sub(reach).filter(|at| at % stride == 0)? / stride
            }
        };
        (source < input[axis]).then_some(source)
    }

    /// For each output, the exact sum of each group of its weights.
    fn sums(&self, affines: &[Affine]) -> Vec<Vec<i32>> {
        let Geometry { batch, input, output, kernel, groups, group_inputs, group_outputs, .. } =
            self.geometry;
        let (channels, len) = (self.channels(), kernel[0] * kernel[1] * group_inputs);
        let each = |index: usize| {
            let (pixel, channel) = (index / channels, index % channels);
            let image = pixel / (output[0] * output[1]);
            let zero_point = affines[image % affines.len()].zero_point;
            let mut sums = vec![0; len.div_ceil(self.group).max(1)];
            for tap in 0..kernel[0] * kernel[1] {
                let y = self.source(0, pixel / output[1] % output[0], tap / kernel[1]);
                let Some((y, x)) = y.zip(self.source(1, pixel % output[1], tap % kernel[1])) else {
                    continue;
                };
                let group =
                    ((image * input[0] + y) * input[1] + x) * groups + channel / group_outputs;
                for (at, weight) in (0..group_inputs).zip(tap * group_inputs..) {
                    let value = i32::from(self.input[group * group_inputs + at]) - zero_point;
                    sums[weight / self.group] +=
                        value * i32::from(self.weights[channel * len + weight]);
                }
            }
            sums
        };
        (0..batch * output[0] * output[1] * channels).map(each).collect()
    }

    /// Calls `check` with a function that runs the product, for each engine and pool.
    fn for_each_setup(
        &self,
        affines: &[Affine],
        scales: Scales<'_>,
        mut check: impl FnMut(&mut dyn FnMut(Output<'_>), &str),
    ) {
        let filter = self.stored();
        for engine in Engine::available() {
            let Geometry { batch, input, group_inputs, group_outputs, .. } = self.geometry;
            let product = if self.is_linear {
                let sizes = [group_inputs, group_outputs];
                Product::linear(engine, [batch, input[0]], sizes, self.storage)
            } else {
                Product::convolution(engine, self.geometry, self.kind, self.storage)
            };
            let prepacked = product.prepacked_len().map(|len| {
                let mut panels = vec![0; len];
                product.prepack(&filter, &mut panels);
                panels
            });
            let forms = std::iter::once(None).chain(prepacked.as_deref().map(Some));
            for (threads, prepacked) in
                forms.flat_map(|form| pools().iter().map(move |threads| (threads, form)))
            {
                let mut scratch =
                    vec![u64::MAX / 3; product.scratch_len(threads.count()).div_ceil(8)];
                let operands =
                    Operands { input: &self.input, affines, filter: &filter, scales, prepacked };
                let mut run = |output: Output<'_>| {
                    product.run(threads, operands, output, bytemuck::cast_slice_mut(&mut scratch));
                };
                check(&mut run, &format!("{engine:?} on {threads:?}"));
            }
        }
    }

    /// With scales of one and no bias, real results are the integer sums themselves.
    fn check_sums(&self, affine: Affine) {
        let zero_point = |image| (affine.zero_point as i8).wrapping_add(image as i8).into();
        let affines: Vec<_> = (0..self.geometry.batch)
            .map(|image| Affine { scale: 1.0, zero_point: zero_point(image) })
            .collect();
        let expected: Vec<f32> = self.sums(&affines).iter().map(|sums| sums[0] as f32).collect();
        self.for_each_setup(&affines, Scales::Tensor(1.0), |run, setup| {
            let mut values = vec![f32::NAN; expected.len()];
            run(Output::Float { values: &mut values, bias: None, bounds: f32::MIN..=f32::MAX });
            let wrong = values.iter().zip(&expected).enumerate().find(|(_, (a, b))| a != b);
            assert_eq!(wrong, None, "{setup}");
        });
    }

    fn check_requantized(&self, affine: Affine, encoding: Encoding) {
        let channels = self.channels();
        let scales: Vec<f32> =
            noise(channels, self.seed).iter().map(|x| 1e-3 * (x + 4.1)).collect();
        let bias: Vec<i32> = noise(channels, !self.seed).iter().map(|x| (x * 1e3) as i32).collect();
        let requantize = |(index, sums): (usize, &Vec<i32>)| {
            let scale = affine.scale * scales[index % channels] / encoding.affine.scale;
            let steps = ((sums[0] + bias[index % channels]) as f32 * scale).round_ties_even();
            ((steps + encoding.affine.zero_point as f32) as i8).clamp(encoding.min, encoding.max)
        };
        let expected: Vec<i8> = self.sums(&[affine]).iter().enumerate().map(requantize).collect();
        self.for_each_setup(&[affine], Scales::Channels(&scales), |run, setup| {
            let mut values = vec![0; expected.len()];
            run(Output::Int8 { values: &mut values, bias: Some(&bias), encoding });
            assert!(values == expected, "{setup}");
        });
    }

    fn check_groups(&self, affine: Affine) {
        let (channels, groups) = (self.channels(), self.geometry.group_inputs / self.group);
        let scales = noise(channels * groups, self.seed);
        let scales: Vec<bf16> = scales.iter().map(|x| bf16::from_f32(1e-2 * (x + 4.1))).collect();
        let bias = noise(channels, !self.seed);
        let real = |(index, sums): (usize, &Vec<i32>)| {
            let scales = &scales[index % channels * groups..];
            let sum: f64 =
                sums.iter().zip(scales).map(|(&sum, s)| f64::from(sum) * s.to_f64()).sum();
            (sum * f64::from(affine.scale) + f64::from(bias[index % channels])).min(30.0)
        };
        let expected: Vec<f64> = self.sums(&[affine]).iter().enumerate().map(real).collect();
        self.for_each_setup(&[affine], Scales::Groups(&scales), |run, _| {
            let mut values = vec![f32::NAN; expected.len()];
            run(Output::Float { values: &mut values, bias: Some(&bias), bounds: f32::MIN..=30.0 });
            crate::testing::assert_close(&values, &expected, 1e-4);
        });
    }
}

fn pair(range: std::ops::Range<usize>) -> impl Strategy<Value = [usize; 2]> {
    [range.clone(), range]
}

prop_compose! {
    /// Output sizes are free, which stands for any padding at the bottom and the right.
    fn geometry(channels: impl Strategy<Value = (usize, usize, usize)>)(
        batch in 1_usize..3,
        input in pair(1..8),
        output in pair(1..7),
        kernel in pair(1..4),
        stride in pair(1..4),
        dilation in prop_oneof![3 => Just([1, 1]), 2 => pair(1..5)],
        padding in pair(0..4),
        (groups, group_inputs, group_outputs) in channels,
    ) -> Geometry {
        Geometry { batch, input, output, kernel, stride, dilation, padding, groups, group_inputs, group_outputs }
    }
}

fn three_by_three(batch: usize, size: [usize; 2], [inputs, outputs]: [usize; 2]) -> Geometry {
    Geometry {
        batch,
        input: size,
        output: size,
        kernel: [3, 3],
        stride: [1, 1],
        dilation: [1, 1],
        padding: [1, 1],
        groups: 1,
        group_inputs: inputs,
        group_outputs: outputs,
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(48))]

    #[test]
    fn linear_layers_are_exact(
        rows in prop_oneof![Just([1, 1]), pair(1..3), pair(2..7)],
        sizes in [1_usize..150, 1_usize..40],
        storage in prop_oneof![Just(Storage::Rows), Just(Storage::Columns), Just(Storage::Nibbles)],
        from in affine(), to in encoding(), seed: u64,
    ) {
        let case = Case::linear(rows, sizes, storage, seed);
        case.check_sums(from);
        case.check_requantized(from, to);
    }

    #[test]
    fn grouped_scales_apply_to_their_own_weights(
        rows in prop_oneof![Just(1), 2_usize..12],
        units in prop_oneof![Just(1), 1_usize..5],
        groups in 1_usize..6,
        outputs in 1_usize..40,
        from in affine(), seed: u64,
    ) {
        let group = units * GROUP_UNIT;
        let case = Case::linear([rows, 1], [groups * group, outputs], Storage::NibbleGroups, seed);
        Case { group, ..case }.check_groups(from);
    }

    #[test]
    fn convolutions_are_exact(
        geometry in geometry((1_usize..3, 1_usize..14, 1_usize..20)),
        kind in prop_oneof![Just(Kind::Forward), Just(Kind::Transposed)],
        from in affine(), seed: u64,
    ) {
        Case::new(geometry, kind, Storage::Rows, seed).check_sums(from);
    }

    #[test]
    fn prepacked_convolutions_are_exact(
        geometry in geometry((Just(1), (1_usize..9).prop_map(|quads| 4 * quads), 1_usize..72)),
        from in affine(), to in encoding(), seed: u64,
    ) {
        Case::new(geometry, Kind::Forward, Storage::Rows, seed).check_requantized(from, to);
    }

    #[test]
    fn depthwise_convolutions_are_exact(
        geometry in geometry((1_usize..80, Just(1), prop_oneof![Just(1), 1_usize..4])),
        taller in 0_usize..4,
        from in affine(), to in encoding(), seed: u64,
    ) {
        let kernel = [geometry.kernel[0] + taller, geometry.kernel[1]];
        let case = Case::new(Geometry { kernel, ..geometry }, Kind::Forward, Storage::Columns, seed);
        case.check_requantized(from, to);
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(3))]

    #[test]
    fn winograd_is_exact(
        batch in 1_usize..3, size in pair(11..14), channels in [13_usize..20, 16_usize..21],
        from in affine(), to in encoding(), seed: u64,
    ) {
        let case = Case::new(three_by_three(batch, size, channels), Kind::Forward, Storage::Rows, seed);
        prop_assume!(case.takes_winograd(Isa::PORTABLE));
        case.check_sums(from);
        case.check_requantized(from, to);
    }
}

#[test]
fn winograd_is_exact_where_it_beats_products_of_quads() {
    let case = Case::new(three_by_three(1, [20, 20], [62, 40]), Kind::Forward, Storage::Rows, 1);
    assert!(case.takes_winograd(Isa::best()) || cfg!(target_arch = "aarch64"));
    let affine = Affine { scale: 0.02, zero_point: -128 };
    case.check_requantized(affine, Affine { scale: 0.05, zero_point: 3 }.into());
}

#[test]
fn the_transforms_of_extreme_values_do_not_overflow() {
    // The signs of the rows of the input's transform whose magnitudes have the largest sums.
    for signs in [[1, 1, -1, -1, 1, 1], [-1, -1, -1, -1, -1, -1], [1, -1, -1, -1, 1, 1]] {
        let geometry =
            Geometry { input: [10, 10], padding: [0; 2], ..three_by_three(1, [8, 8], [16, 16]) };
        let mut case = Case::new(geometry, Kind::Forward, Storage::Rows, 0);
        assert!(case.takes_winograd(Isa::PORTABLE));
        for (at, pixel) in case.input.chunks_mut(16).enumerate() {
            pixel.fill(if signs[at / 10 % 6] == signs[at % 10 % 6] { i8::MAX } else { i8::MIN });
        }
        case.weights.fill(i8::MIN);
        for zero_point in [-128, 127] {
            case.check_sums(Affine { scale: 1.0, zero_point });
        }
    }
}

#[test]
fn the_largest_products_do_not_saturate() {
    let deep = three_by_three(1, [4, 12], [winograd::MOST_CHANNELS, 8]);
    let mut cases = vec![Case::new(deep, Kind::Forward, Storage::Rows, 0)];
    assert!(cases[0].takes_winograd(Isa::PORTABLE));
    for storage in [Storage::Rows, Storage::Columns, Storage::Nibbles] {
        cases.extend([1, 5].map(|rows| Case::linear([1, rows], [1000, 3], storage, 0)));
    }
    for mut case in cases {
        case.input.fill(i8::MAX);
        case.weights.fill(if case.storage == Storage::Nibbles { -8 } else { i8::MIN });
        case.check_sums(Affine { scale: 1.0, zero_point: -128 });
    }
}

#[test]
fn large_products_span_bands_and_tasks() {
    let affine = Affine { scale: 0.02, zero_point: -3 };
    let tall = three_by_three(3, [601, 5], [2, 3]);
    let cases = [
        Case::new(tall, Kind::Forward, Storage::Rows, 1),
        Case::new(Geometry { stride: [2, 2], ..tall }, Kind::Transposed, Storage::Rows, 2),
        Case::new(three_by_three(3, [43, 8], [8, 8]), Kind::Forward, Storage::Rows, 3),
        Case::linear([5, 1], [300, 200], Storage::Rows, 5),
        Case::linear([5, 1], [1200, 100], Storage::Rows, 4),
        Case::linear([2, 1], [4100, 70], Storage::Rows, 7),
        Case::linear([1, 1], [400, 300], Storage::Nibbles, 6),
    ];
    for case in cases {
        case.check_sums(affine);
    }
}

#[test]
fn large_depthwise_convolutions_span_stretches_and_tasks() {
    let affine = Affine { scale: 0.02, zero_point: -3 };
    let wide = Geometry { groups: 70, ..three_by_three(2, [9, 31], [1, 1]) };
    let column =
        Geometry { input: [70, 1], output: [70, 1], kernel: [7, 1], padding: [3, 0], ..wide };
    for geometry in [wide, Geometry { input: [18, 62], stride: [2, 2], groups: 5, ..wide }, column]
    {
        Case::new(geometry, Kind::Forward, Storage::Columns, 4)
            .check_requantized(affine, affine.into());
    }
}

#[test]
fn empty_sums_leave_the_bias() {
    let affine = Affine { scale: 0.02, zero_point: -3 };
    for storage in [Storage::Rows, Storage::Columns] {
        for (rows, sizes) in
            [([1, 1], [0, 5]), ([1, 6], [0, 5]), ([1, 0], [4, 5]), ([1, 3], [4, 0])]
        {
            Case::linear(rows, sizes, storage, 0).check_requantized(affine, affine.into());
        }
    }
}

#[test]
fn sparse_windows_need_little_scratch() {
    let far = 1 << 30;
    let geometry = three_by_three(1, [4, 4], [8, 8]);
    for geometry in [
        Geometry { dilation: [far, far], padding: [far, far], ..geometry },
        Geometry { stride: [far, far], padding: [far, far], ..geometry },
    ] {
        let engine = Engine::best(Isa::best());
        let product = Product::convolution(engine, geometry, Kind::Forward, Storage::Rows);
        assert!(product.scratch_len(1) < 1 << 16);
        Case::new(geometry, Kind::Forward, Storage::Rows, 0)
            .check_sums(Affine { scale: 1.0, zero_point: 5 });
    }
}

#[test]
fn linear_layers_of_many_rows_or_many_groups_are_exact() {
    let affine = Affine { scale: 0.5, zero_point: -128 };
    for storage in [Storage::Rows, Storage::Nibbles] {
        for rows in [128, 131] {
            Case::linear([rows, 1], [70, 37], storage, 1).check_sums(affine);
        }
    }
    for (rows, groups) in [(1, 35), (3, 35), (40, 2), (131, 2)] {
        let case = Case::linear([rows, 1], [groups * GROUP_UNIT, 67], Storage::NibbleGroups, 2);
        Case { group: GROUP_UNIT, ..case }.check_groups(affine);
    }
}

#[test]
fn the_largest_sums_of_groups_become_floats_exactly() {
    for (input, weight) in [(i8::MIN, -8), (i8::MIN, 7), (i8::MAX, -8)] {
        let mut case = Case::linear([6, 1], [2 * GROUP_UNIT, 9], Storage::NibbleGroups, 3);
        case.input.fill(input);
        case.weights.fill(weight);
        Case { group: GROUP_UNIT, ..case }.check_groups(Affine { scale: 1.0, zero_point: 0 });
    }
}
