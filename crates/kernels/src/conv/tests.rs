use proptest::prelude::*;

use super::*;
use crate::gemm::blocked::MAX_DEPTH;
use crate::gemm::split::even_size;
use crate::simd::MAX_LANES;
use crate::testing::{main_setups, noise};

const KINDS: [Kind; 6] = [
    Kind::Nhwc,
    Kind::NhwcPlanarFilter,
    Kind::NhwcDepthwise,
    Kind::NhwcTransposed,
    Kind::Nchw,
    Kind::NchwTransposed,
];

fn is_transposed(kind: Kind) -> bool {
    matches!(kind, Kind::NhwcTransposed | Kind::NchwTransposed)
}

/// The definition, in double precision.
fn plain(g: &Geometry, kind: Kind, operands: &Operands<'_>) -> Vec<f32> {
    let (inputs, outputs, taps) = (g.group_inputs, g.group_outputs, g.taps());
    let element =
        |image: usize, pixel: usize, pixels: usize, channel: usize, channels: usize| match kind {
            Kind::Nchw | Kind::NchwTransposed => (image * channels + channel) * pixels + pixel,
            _ => (image * pixels + pixel) * channels + channel,
        };
    let source = |axis: usize, at: usize, tap: usize| {
        let (reach, stride) = (tap * g.dilation[axis], g.stride[axis]);
        let found = if is_transposed(kind) {
            (at + g.padding[axis])
                .checked_sub(reach)
                .filter(|n| n % stride == 0)
                .map(|n| n / stride)
        } else {
            (at * stride + reach).checked_sub(g.padding[axis])
        };
        found.filter(|&found| found < g.input[axis])
    };
    let (pixels, channels) = (g.output_pixels(), g.output_channels());
    let mut output = vec![0.0; g.batch * pixels * channels];
    for index in 0..output.len() {
        let (image, pixel, channel) =
            (index / channels / pixels, index / channels % pixels, index % channels);
        let at = element(image, pixel, pixels, channel, channels);
        let mut sum = f64::from(operands.bias.map_or(0.0, |bias| bias[channel]));
        sum += f64::from(operands.residual.map_or(0.0, |residual| residual[at]));
        for tap in 0..taps {
            let Some(y) = source(0, pixel / g.output[1], tap / g.kernel[1]) else { continue };
            let Some(x) = source(1, pixel % g.output[1], tap % g.kernel[1]) else { continue };
            for i in 0..inputs {
                let from = channel / outputs * inputs + i;
                let weight = match kind {
                    Kind::Nhwc | Kind::NhwcTransposed => (channel * taps + tap) * inputs + i,
                    Kind::NhwcDepthwise => tap * channels + channel,
                    Kind::Nchw | Kind::NhwcPlanarFilter => (channel * inputs + i) * taps + tap,
                    Kind::NchwTransposed => (from * outputs + channel % outputs) * taps + tap,
                };
                let from =
                    element(image, y * g.input[1] + x, g.input_pixels(), from, g.input_channels());
                sum += f64::from(operands.input[from]) * f64::from(operands.filter[weight]);
            }
        }
        output[at] = (sum as f32).clamp(operands.min, operands.max);
    }
    output
}

/// Each of the main setups without copies of filters, and with them if they `apply`.
fn setups(apply: bool) -> impl Iterator<Item = (Isa, &'static Threads, bool)> {
    let modes = [false, true].into_iter().filter(move |&keeps| apply || !keeps);
    modes.flat_map(|keeps| main_setups().map(move |(isa, threads)| (isa, threads, keeps)))
}

fn prepacked(isa: Isa, filter: &[f32], outputs: usize, len: Option<usize>) -> Option<Vec<f32>> {
    let mut copy = vec![f32::NAN; len?];
    prepack(isa, filter, outputs, &mut copy);
    Some(copy)
}

/// Runs a convolution whose outputs are of order one, and holds it to 2e-5.
fn check(g: Geometry, kind: Kind, seed: u64) {
    let random = &mut fastrand::Rng::with_seed(seed);
    let (has_bias, has_residual, clamped) = (random.bool(), random.u8(0..3) == 0, random.bool());
    let mut values = |len, scale: f32| -> Vec<f32> {
        (0..len).map(|_| (random.f32() * 2.0 - 1.0) * scale).collect()
    };
    let input = values(g.batch * g.input_pixels() * g.input_channels(), 1.0);
    let filter = values(g.output_channels() * g.depth(), 3.0 / (g.depth() as f32).sqrt());
    let bias = values(g.output_channels(), 1.0);
    let residual = values(g.batch * g.output_pixels() * g.output_channels(), 1.0);
    let mut operands = Operands::new(&input, &filter);
    (operands.bias, operands.residual) =
        (has_bias.then_some(&bias[..]), has_residual.then_some(&residual[..]));
    if clamped {
        (operands.min, operands.max) = (-0.5, 1.0);
    }
    let (conv, expected) = (Conv::new(g, kind), plain(&g, kind, &operands));
    for (isa, threads, keeps) in setups(conv.prepacked_len().is_some()) {
        let copy = prepacked(isa, &filter, g.group_outputs, conv.prepacked_len().filter(|_| keeps));
        let operands = Operands { prepacked: copy.as_deref(), ..operands };
        let mut scratch = vec![f32::NAN; conv.scratch_len(threads.count())];
        let mut output = vec![f32::NAN; expected.len()];
        conv.run(isa, threads, operands, &mut output, &mut scratch);
        for (at, (got, expected)) in output.iter().zip(&expected).enumerate() {
            assert!(
                (got - expected).abs() < 2e-5,
                "{got} for {expected} at {at}: {isa:?}, {threads:?}, {conv:?}"
            );
        }
    }
}

/// A geometry with "same" padding.
fn square(
    batch: usize,
    input: [usize; 2],
    kernel: usize,
    stride: usize,
    channels: [usize; 3],
) -> Geometry {
    let [groups, group_inputs, group_outputs] = channels;
    let output = input.map(|size| size.div_ceil(stride));
    let (kernel, stride, padding) = ([kernel; 2], [stride; 2], [kernel / 2; 2]);
    Geometry {
        batch,
        input,
        output,
        kernel,
        stride,
        dilation: [1; 2],
        padding,
        groups,
        group_inputs,
        group_outputs,
    }
}

prop_compose! {
    /// Any sizes, whether or not windows stay near the input.
    fn geometry()(
        batch in 0..3_usize,
        input in [0..7_usize, 0..12_usize],
        output in [1..5_usize, 1..12_usize],
        kernel in [1..4_usize, 1..6_usize],
        stride in [1..4_usize, 1..4_usize],
        dilation in [1..3_usize, 1..3_usize],
        padding in [0..3_usize, 0..4_usize],
        [groups, group_inputs, group_outputs] in prop_oneof![
            [1..3_usize, 0..20_usize, 0..20_usize],
            [1..20_usize, 1..2_usize, 1..2_usize],
            [1..6_usize, 1..4_usize, 1..4_usize],
        ],
    ) -> Geometry {
        Geometry { batch, input, output, kernel, stride, dilation, padding, groups, group_inputs, group_outputs }
    }
}

proptest! {
    #[test]
    fn every_kind_matches_its_definition(g in geometry(), seed: u64) {
        for kind in KINDS {
            let group_inputs = if kind == Kind::NhwcDepthwise { 1 } else { g.group_inputs };
            check(Geometry { group_inputs, ..g }, kind, seed);
        }
    }
}

#[test]
fn common_shapes_match_their_definition() {
    let shapes = [
        square(2, [9, 11], 1, 1, [1, 24, 20]),
        square(1, [9, 11], 1, 1, [3, 5, 17]),
        square(1, [21, 20], 7, 2, [1, 3, 16]),
        square(2, [5, 37], 3, 2, [1, 5, 50]),
        square(1, [4, 17], 3, 1, [1, 272, 1]),
        square(1, [3, 40], 1, 2, [2, 7, 9]),
        Geometry { dilation: [2, 1], ..square(1, [7, 30], 5, 1, [1, 2, 3]) },
        Geometry { dilation: [1, 2], ..square(1, [5, 24], 3, 1, [3, 2, 3]) },
        square(1, [6, 5], 7, 2, [1, 13, 5]),
        square(1, [7, 7], 3, 2, [1, 70, 33]),
        square(2, [15, 14], 3, 1, [4, 4, 4]),
        Geometry { kernel: [3, 1], padding: [1, 0], ..square(2, [40, 1], 1, 1, [2, 3, 9]) },
    ];
    for (g, seed) in shapes.into_iter().zip(0..) {
        for kind in KINDS.into_iter().filter(|&kind| kind != Kind::NhwcDepthwise) {
            check(g, kind, seed);
        }
    }
}

#[test]
fn prepacked_filters_match_the_definition_across_groups_stretches_and_tasks() {
    let shapes = [
        square(1, [4, 4], 1, 1, [1, 790, 70]),
        square(1, [5, 8], 1, 1, [1, 130, 135]),
        square(1, [20, 20], 1, 1, [1, 9, 200]),
        square(2, [5, 5], 3, 2, [1, 90, 66]),
    ];
    for (g, seed) in shapes.into_iter().zip(0..) {
        assert!(Conv::new(g, Kind::Nhwc).prepacked_len().is_some(), "{g:?}");
        check(g, Kind::Nhwc, seed);
    }
}

#[test]
fn patches_in_bands_match_the_definition_across_bands_images_and_stretches() {
    let unpadded =
        Geometry { padding: [0; 2], output: [9, 7], ..square(2, [20, 15], 3, 2, [1, 5, 9]) };
    let shapes = [
        // Several bands for each image.
        square(2, [41, 38], 7, 2, [1, 3, 10]),
        square(1, [23, 90], 5, 1, [1, 15, 3]),
        // Each stretch of the sum is a row of the filter, or a part of one.
        square(1, [9, 9], 5, 1, [1, 144, 2]),
        square(1, [17, 17], 1, 2, [1, 800, 2]),
        Geometry { dilation: [2, 1], padding: [2, 1], ..square(2, [12, 7], 3, 1, [1, 6, 20]) },
        unpadded,
    ];
    for (g, seed) in shapes.into_iter().zip(0..) {
        let stretch = 0..even_size(g.depth(), MAX_DEPTH, MAX_LANES).min(g.depth());
        assert!(bands::Bands::new(&g, &stretch, g.output_pixels()).is_some(), "{g:?}");
        check(g, Kind::Nhwc, seed);
    }
}

#[test]
fn every_depthwise_width_and_stride_matches_its_definition() {
    for (seed, [kernel, stride]) in (0..).zip([[1, 1], [3, 1], [3, 2], [5, 1], [5, 2], [7, 1]]) {
        for kind in [Kind::NhwcDepthwise, Kind::Nchw] {
            check(square(2, [13, 21], kernel, stride, [35, 1, 1]), kind, seed);
        }
    }
}

#[test]
fn dilated_depthwise_windows_match_their_definition() {
    for (seed, [kernel, dilation, width]) in (0..).zip([[3, 2, 11], [5, 2, 6], [3, 7, 5]]) {
        let (dilation, padding) = ([dilation; 2], [kernel / 2 * dilation; 2]);
        let g = Geometry { dilation, padding, ..square(1, [9, width], kernel, 1, [19, 1, 1]) };
        check(g, Kind::NhwcDepthwise, seed);
    }
}

#[test]
fn narrow_groups_match_their_definition() {
    let shapes = [
        square(2, [15, 13], 3, 1, [9, 4, 4]),
        square(1, [9, 8], 3, 2, [5, 8, 8]),
        square(1, [4, 5], 5, 1, [11, 2, 2]),
        square(1, [5, 5], 1, 1, [7, 3, 4]),
    ];
    for (g, seed) in shapes.into_iter().zip(0..) {
        assert!(narrow_groups::suits(Isa::best(), &g) || Isa::best().lanes() < 8, "{g:?}");
        check(g, Kind::Nhwc, seed);
    }
}

#[test]
fn winograd_matches_the_definition_across_slices_bands_and_batches() {
    let shapes = [
        square(1, [7, 7], 3, 1, [1, 70, 37]),
        square(5, [11, 10], 3, 1, [1, 17, 35]),
        square(2, [22, 19], 3, 1, [1, 16, 17]),
        square(1, [12, 14], 3, 1, [1, 66, 34]),
        square(1, [4, 102], 3, 1, [1, 17, 16]),
        Geometry { output: [12, 16], padding: [0, 2], ..square(1, [14, 14], 3, 1, [1, 24, 24]) },
        square(1, [20, 56], 3, 1, [1, 130, 1]),
    ];
    for (g, seed) in shapes.into_iter().zip(0..) {
        assert!(Winograd::plan(&g).is_some(), "{g:?}");
        check(g, Kind::Nhwc, seed);
        if g.input_pixels() < 200 {
            check(g, Kind::Nchw, seed + 10);
            check(g, Kind::NhwcPlanarFilter, seed + 20);
        }
    }
}

/// Compares a fused chain with its three definitions, and its results on different threads.
fn check_bottleneck(expand: Geometry, spatial: Geometry, outputs: usize, seed: u64) {
    let (batch, groups) = (expand.batch, expand.group_outputs);
    let spatial = Geometry {
        batch,
        input: expand.output,
        groups,
        group_inputs: 1,
        group_outputs: 1,
        ..spatial
    };
    let stages = [expand, spatial, square(batch, spatial.output, 1, 1, [1, groups, outputs])];
    let values = |len, scale: f32| -> Vec<f32> {
        noise(len, seed ^ len as u64).into_iter().map(|value| value * scale / 4.0).collect()
    };
    let input = values(batch * expand.input_pixels() * expand.group_inputs, 1.0);
    let filters =
        stages.map(|g| values(g.output_channels() * g.depth(), 2.0 / (g.depth() as f32).sqrt()));
    let biases = stages.map(|g| values(g.output_channels(), 0.5));
    let residual = values(batch * spatial.output_pixels() * outputs, 1.0);
    let operands = [0, 1, 2].map(|stage| Operands {
        bias: Some(&biases[stage][..]),
        residual: (stage == 2).then_some(&residual[..]),
        min: -0.5 - stage as f32,
        ..Operands::new(&input, &filters[stage])
    });
    let kinds = [Kind::Nhwc, Kind::NhwcDepthwise, Kind::Nhwc];
    let expected = (0..3).fold(input.clone(), |input, stage| {
        plain(&stages[stage], kinds[stage], &Operands { input: &input, ..operands[stage] })
    });
    let (chain, mut best) = (Bottleneck::new(stages), [None, None]);
    for (isa, threads, keeps) in setups(true) {
        let [first, last] = chain.prepacked_lens().map(|len| len.filter(|_| keeps));
        let copies = [
            prepacked(isa, &filters[0], groups, first),
            None,
            prepacked(isa, &filters[2], outputs, last),
        ];
        let operands =
            [0, 1, 2].map(|at| Operands { prepacked: copies[at].as_deref(), ..operands[at] });
        let mut output = vec![f32::NAN; expected.len()];
        let scratch = &mut vec![f32::NAN; chain.scratch_len(threads.count())];
        chain.run(isa, threads, &operands, &mut output, scratch);
        assert!(
            output.iter().zip(&expected).all(|(a, b)| (a - b).abs() < 2e-5),
            "{isa:?}, {threads:?}, {chain:?}"
        );
        if isa == Isa::best() {
            assert!(
                *best[usize::from(keeps)].get_or_insert_with(|| output.clone()) == output,
                "{chain:?}"
            );
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]

    #[test]
    fn any_bottleneck_matches_its_three_stages(expand in geometry(), spatial in geometry(), outputs in 0..4_usize, seed: u64) {
        check_bottleneck(Geometry { groups: 1, ..expand }, spatial, outputs, seed);
    }
}

#[test]
fn bottlenecks_match_their_three_stages_across_bands_and_slabs() {
    for (size, channels, stride) in [
        ([7, 6], 150, 1),
        ([9, 9], 70, 1),
        ([9, 9], 82, 1),
        ([9, 7], 80, 2),
        ([23, 130], 64, 2),
        ([20, 100], 64, 1),
    ] {
        let spatial = square(1, size, 3, stride, [1; 3]);
        check_bottleneck(square(1, size, 1, 1, [1, 2, channels]), spatial, 2, 0);
    }
    check_bottleneck(
        square(2, [40, 30], 3, 2, [1, 3, 16]),
        square(2, [20, 15], 5, 1, [1; 3]),
        3,
        1,
    );
}
