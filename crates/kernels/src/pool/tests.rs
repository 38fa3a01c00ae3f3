use proptest::array::uniform2;
use proptest::prelude::*;

use super::*;
use crate::testing::{assert_close, noise, setups};

const BATCH: usize = 2;

/// `function` of each result position, given a reader of that image's channel.
fn per_element(
    images: &Images,
    source: &[f32],
    function: impl Fn([usize; 2], &dyn Fn(usize, usize) -> f64) -> f64,
) -> Vec<f64> {
    let Images { input, output: [height, width], channels } = *images;
    let element = |index: usize| {
        let (pixel, channel) = (index / channels, index % channels);
        let image = images.image(source, pixel / width / height);
        let read = |y: usize, x: usize| f64::from(image[(y * input[1] + x) * channels + channel]);
        function([pixel / width % height, pixel % width], &read)
    };
    (0..BATCH * height * width * channels).map(element).collect()
}

fn check_pooling(window: Window, images: Images, seed: u64) {
    let mut source = noise(BATCH * images.input[0] * images.input[1] * images.channels, seed);
    source[0] = f32::NAN;
    let reduce = |function: fn(Vec<(usize, f64)>) -> f64| {
        per_element(&images, &source, |at, read| {
            let position = |axis: usize, tap| {
                let padded: usize = at[axis] * window.stride[axis] + tap * window.dilation[axis];
                padded.checked_sub(window.padding[axis]).filter(|&at| at < images.input[axis])
            };
            let [height, width] = window.kernel;
            let tap =
                |tap| Some((tap, read(position(0, tap % height)?, position(1, tap / height)?)));
            function((0..height * width).filter_map(tap).collect())
        })
    };
    fn best(taps: Vec<(usize, f64)>) -> (usize, f64) {
        let best = taps.into_iter().rev().max_by(|a, b| a.1.total_cmp(&b.1));
        best.unwrap_or((0, f64::NEG_INFINITY))
    }
    let maxima = reduce(|taps| best(taps).1);
    let means = reduce(|taps| taps.iter().map(|tap| tap.1).sum::<f64>() / taps.len() as f64);
    let mut actual = vec![0.0; maxima.len()];
    for (isa, threads) in setups() {
        pool(isa, threads, Pooling::Max, &window, &images, &source, &mut actual);
        assert_close(&actual, &maxima, 0.0);
        pool(isa, threads, Pooling::Average, &window, &images, &source, &mut actual);
        assert_close(&actual, &means, 1e-6);
    }
    let mut indices = vec![-1; maxima.len()];
    argmax(&window, &images, &source, &mut actual, &mut indices);
    assert_close(&actual, &maxima, 0.0);
    assert!(indices.into_iter().map(f64::from).eq(reduce(|taps| best(taps).0 as f64)));
}

fn check_whole_images(images: Images, align_corners: bool, seed: u64) {
    let Images { input, output, channels } = images;
    let source = noise(BATCH * input[0] * input[1] * channels, seed);
    let pixels = || (0..input[0]).flat_map(|y| (0..input[1]).map(move |x| (y, x)));
    let means = per_element(&Images { output: [1, 1], ..images }, &source, |_, read| {
        pixels().map(|(y, x)| read(y, x)).sum::<f64>() / pixels().count() as f64
    });
    let resized = per_element(&images, &source, |at, read| {
        let weight = |axis: usize, pixel: usize| {
            let (from, to, at) = (input[axis] as f64, output[axis] as f64, at[axis] as f64);
            let position = match align_corners {
                true => at * (from - 1.0) / (to - 1.0).max(1.0),
                false => ((at + 0.5) * from / to - 0.5).clamp(0.0, from - 1.0),
            };
            (1.0 - (position - pixel as f64).abs()).max(0.0)
        };
        pixels().map(|(y, x)| read(y, x) * weight(0, y) * weight(1, x)).sum()
    });
    for (isa, threads) in setups() {
        let mut actual = vec![0.0; means.len()];
        global_average(isa, threads, input, channels, &source, &mut actual);
        assert_close(&actual, &means, 1e-6);
        actual.resize(resized.len(), 0.0);
        resize_bilinear(isa, threads, align_corners, &images, &source, &mut actual);
        assert_close(&actual, &resized, 2e-5);
    }
}

fn images() -> impl Strategy<Value = Images> {
    (uniform2(1..6_usize), uniform2(1..5_usize), 1..44_usize)
        .prop_map(|(input, output, channels)| Images { input, output, channels })
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]

    #[test]
    fn pooling_matches_plain_loops(
        images in images(),
        kernel in uniform2(1..4_usize),
        stride in uniform2(1..3_usize),
        dilation in uniform2(1..3_usize),
        padding in uniform2(0..3_usize),
        seed: u64,
    ) {
        check_pooling(Window { kernel, stride, dilation, padding }, images, seed);
    }

    #[test]
    fn resizing_and_means_match_plain_loops(images in images(), align_corners: bool, seed: u64) {
        check_whole_images(images, align_corners, seed);
    }
}

#[test]
fn large_images_are_shared_among_threads() {
    let window = Window { kernel: [3, 3], stride: [2, 2], dilation: [1, 1], padding: [1, 1] };
    check_pooling(window, Images { input: [13, 13], output: [7, 7], channels: 70 }, 1);
    check_whole_images(Images { input: [9, 8], output: [4, 4], channels: 300 }, false, 2);
}

#[test]
fn rows_are_resized_in_strips_of_pixels_or_of_channels() {
    check_whole_images(Images { input: [2, 5], output: [5, 230], channels: 5 }, false, 3);
    check_whole_images(Images { input: [3, 2], output: [2, 3], channels: 1030 }, true, 4);
}

#[test]
fn threads_that_share_the_rows_of_one_image_find_the_same_means() {
    let (size, channels) = ([11, 7], 300);
    let source = noise(size[0] * size[1] * channels, 5);
    for (isa, threads) in setups() {
        let [alone, shared] = [&Threads::serial(), threads].map(|threads| {
            let mut means = vec![f32::NAN; channels];
            global_average(isa, threads, size, channels, &source, &mut means);
            means
        });
        assert_eq!(alone, shared);
    }
}
