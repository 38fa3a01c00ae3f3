use proptest::prelude::*;

use super::*;
use crate::testing::{assert_close, noise, setups};

/// `function` of each row, computed in `f64`.
fn per_row(source: &[f32], width: usize, function: impl Fn(&[f64]) -> Vec<f64>) -> Vec<f64> {
    let wide: Vec<f64> = source.iter().map(|&x| x.into()).collect();
    wide.chunks(width).flat_map(function).collect()
}

fn plain_log_softmax(row: &[f64]) -> Vec<f64> {
    let max = row.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let shift = row.iter().map(|x| (x - max).exp()).sum::<f64>().ln();
    row.iter().map(|x| x - max - shift).collect()
}

fn mean(row: &[f64]) -> f64 {
    row.iter().sum::<f64>() / row.len() as f64
}

fn inverse_deviation(row: &[f64]) -> f64 {
    let centre = mean(row);
    let squares: Vec<f64> = row.iter().map(|x| (x - centre).powi(2)).collect();
    1.0 / (mean(&squares) + 0.125).sqrt()
}

fn check_softmax(source: &[f32], width: usize) {
    let logs = per_row(source, width, plain_log_softmax);
    for (isa, threads) in setups() {
        let mut actual = vec![0.0; source.len()];
        log_softmax(isa, threads, width, source, &mut actual);
        assert_close(&actual, &logs, 1e-6);
        softmax(isa, threads, width, source, &mut actual);
        assert_close(&actual, &logs.iter().map(|x| x.exp()).collect::<Vec<_>>(), 2e-7);
    }
}

fn check_all(rows: usize, width: usize, seed: u64) {
    let source = noise(rows * width, seed);
    check_softmax(&source, width);
    let (scale, bias) = (noise(width, !seed), noise(width, seed ^ 1));
    let (scale, bias) =
        ((seed & 1 == 0).then_some(&scale[..]), (seed & 2 == 0).then_some(&bias[..]));
    let normalized = per_row(&source, width, |row| {
        let (centre, factor) = (mean(row), inverse_deviation(row));
        let at = |values: Option<&[f32]>, index: usize, or| values.map_or(or, |v| v[index].into());
        (0..width)
            .map(|i| (row[i] - centre) * factor * at(scale, i, 1.0) + at(bias, i, 0.0))
            .collect()
    });
    let reduced = |function: fn(&[f64]) -> f64| per_row(&source, width, |row| vec![function(row)]);
    for (isa, threads) in setups() {
        let mut actual = vec![0.0; source.len()];
        let (mut first, mut second) = (vec![0.0; rows], vec![0.0; rows]);
        let norm = LayerNorm { width, scale, bias, epsilon: 0.125 };
        layer_norm(isa, threads, norm, &source, &mut actual, [&mut first, &mut second]);
        assert_close(&actual, &normalized, 1e-5);
        assert_close(&first, &reduced(mean), 1e-6);
        assert_close(&second, &reduced(inverse_deviation), 1e-6);

        reduce(isa, threads, Reduction::Mean, width, &source, &mut first);
        assert_close(&first, &reduced(mean), 1e-6);
        reduce(isa, threads, Reduction::Sum, width, &source, &mut first);
        assert_close(&first, &reduced(|row| row.iter().sum()), 1e-4);
        reduce(isa, threads, Reduction::SumOfSquares, width, &source, &mut first);
        assert_close(&first, &reduced(|row| row.iter().map(|x| x * x).sum()), 1e-6);
    }
}

proptest! {
    #[test]
    fn rows_match_double_precision(rows in 0..4_usize, width in 1..80_usize, seed: u64) {
        check_all(rows, width, seed);
    }
}

#[test]
fn long_rows_are_shared_among_threads() {
    check_all(29, 2500, 4);
}

#[test]
fn softmax_takes_extreme_logits() {
    let (infinity, nan) = (f32::INFINITY, f32::NAN);
    let rows = [
        [-1e30, -1e30, -infinity],
        [500.0, 499.0, -500.0],
        [-infinity, -infinity, -infinity],
        [1.0, infinity, 2.0],
        [1.0, nan, 2.0],
    ];
    check_softmax(rows.as_flattened(), 3);
}

#[test]
fn long_sums_do_not_drift() {
    let (source, mut mean) = (vec![0.1; 1 << 20], [0.0]);
    reduce(Isa::best(), &Threads::serial(), Reduction::Mean, source.len(), &source, &mut mean);
    assert_close(&mean, &[0.1], 1e-7);
}
