//! Draws a token in a few passes over the logits, each of which the compiler turns into SIMD.
//!
//! A *weight* is a token's probability times any constant. The *nucleus* is the fewest tokens whose
//! probabilities add up to top-p.

use std::f32::consts::{LN_2, LOG2_E};

use super::Sampling;

/// How many sums run side by side.
const LANES: usize = 16;
/// So few weights that their sum loses little in `f32`.
const BLOCK: usize = 512;

/// Replaces logits by their weights, of which that of `highest` is 1.
pub(super) fn weigh(logits: &mut [f32], highest: f32, temperature: f32) {
    for logit in logits {
        *logit = exp((*logit - highest) / temperature);
    }
}

/// The position of a weight that top-p and min-p allow, drawn in proportion to it.
///
/// Finding the nucleus would take a selection. Instead this draws from all, and looks whether the
/// token is inside. If not, neither is any that ranks behind it, so those go before the next draw.
pub(super) fn draw(weights: &mut [f32], settings: &Sampling, random: &mut fastrand::Rng) -> usize {
    let mut remaining = sum_where(weights, |_| true);
    let nucleus = f64::from(settings.top_p) * remaining;
    if settings.min_p > 0.0 {
        keep_where(weights, |weight| weight >= settings.min_p);
        remaining = sum_where(weights, |_| true);
    }
    loop {
        let position = position_at(weights, random.f64() * remaining);
        if settings.top_p == 1.0 {
            return position;
        }
        // Of equal weights, the earlier ranks ahead.
        let own = weights[position];
        let (earlier, rest) = weights.split_at_mut(position);
        remaining = sum_where(earlier, |it| it >= own) + sum_where(rest, |it| it > own);
        if remaining < nucleus {
            return position;
        }
        keep_where(earlier, |it| it >= own);
        keep_where(rest, |it| it > own);
    }
}

/// Where the running sum passes `point`. Rounding never makes that a weight of zero.
fn position_at(weights: &[f32], mut point: f64) -> usize {
    let mut start = 0;
    for block in weights.chunks(BLOCK) {
        let sum = sum_where(block, |_| true);
        if point < sum {
            break;
        }
        point -= sum;
        start += block.len();
    }
    let passed = weights[start..].iter().position(|&weight| {
        point -= f64::from(weight);
        point < 0.0
    });
    let last = || weights.iter().rposition(|&weight| weight > 0.0);
    passed.map(|offset| start + offset).or_else(last).unwrap_or(0)
}

fn sum_where(weights: &[f32], counts: impl Fn(f32) -> bool) -> f64 {
    let counted = |weight: f32| if counts(weight) { weight } else { 0.0 };
    let mut total = 0.0;
    for block in weights.chunks(BLOCK) {
        let (rows, rest) = block.as_chunks::<LANES>();
        let mut sums = [0.0; LANES];
        for row in rows {
            for lane in 0..LANES {
                sums[lane] += counted(row[lane]);
            }
        }
        total += f64::from(rest.iter().copied().map(counted).chain(sums).sum::<f32>());
    }
    total
}

fn keep_where(weights: &mut [f32], stays: impl Fn(f32) -> bool) {
    for weight in weights {
        *weight = if stays(*weight) { *weight } else { 0.0 };
    }
}

/// For `x` of at most 0, to a relative 1e-5. The standard library's takes one number at a time.
fn exp(x: f32) -> f32 {
    /// Below this, the result would be subnormal.
    const LOWEST: f32 = -87.0;
    /// Adding this leaves a small number's nearest integer in the low bits.
    const ROUNDER: f32 = 12_582_912.0;
    const TAYLOR: [f32; 6] = [1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0];

    let shifted = x * LOG2_E + ROUNDER;
    let rest = x - (shifted - ROUNDER) * LN_2;
    let power_of_two = f32::from_bits(shifted.to_bits().wrapping_add(127) << 23);
    let series = TAYLOR[1..].iter().fold(TAYLOR[0], |sum, term| sum * rest + term);
    if x > LOWEST { series * power_of_two } else { 0.0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exp_is_close_to_the_true_one() {
        for x in (0..86_000).map(|step| step as f32 * -0.001) {
            assert!((f64::from(exp(x)) / f64::from(x).exp() - 1.0).abs() < 1e-5, "{x}");
        }
        assert_eq!([0.0, -88.0, f32::MIN, f32::NEG_INFINITY].map(exp), [1.0, 0.0, 0.0, 0.0]);
    }

    #[test]
    fn draws_come_from_all_of_the_nucleus_that_sorting_finds_and_from_nowhere_else() {
        let mut random = fastrand::Rng::with_seed(1);
        for len in [1, 7, 100, BLOCK + 1, 2 * BLOCK + 19] {
            // Few distinct values, so that there are ties and sums are exact.
            let weights = Vec::from_iter((0..len).map(|_| 0.5_f32.powi(random.i32(0..12))));
            let top_p = (9.5 / weights.iter().sum::<f32>()).min(0.7);
            let mut order = Vec::from_iter(0..len);
            order.sort_by(|&a, &b| weights[b].total_cmp(&weights[a]));
            let mut wanted = f64::from(top_p) * f64::from(weights.iter().sum::<f32>());
            order.retain(|&position| {
                let is_inside = wanted > 0.0;
                wanted -= f64::from(weights[position]);
                is_inside
            });
            order.sort_unstable();

            let settings = Sampling { top_p, ..Sampling::default() };
            let draws = (0..400).map(|_| draw(&mut weights.clone(), &settings, &mut random));
            assert_eq!(Vec::from_iter(std::collections::BTreeSet::from_iter(draws)), order);
        }
    }
}
