//! Finds the likeliest tokens in time that grows with the vocabulary, and never sorts it.

use std::cmp::Ordering;

/// A token with its logit, or with its weight, which is its probability times any constant.
#[derive(Clone, Copy)]
pub(super) struct Scored {
    pub(super) token: u32,
    pub(super) score: f32,
}

pub(super) fn best_first(a: &Scored, b: &Scored) -> Ordering {
    b.score.total_cmp(&a.score).then(a.token.cmp(&b.token))
}

/// Fills `best` with the `count` tokens of the highest logits above `floor`, in no order.
pub(super) fn highest(logits: &[f32], count: usize, mut floor: f32, best: &mut Vec<Scored>) {
    best.clear();
    if count == 0 {
        return;
    }
    let room = count.saturating_mul(2).max(64);
    for (token, &score) in (0..).zip(logits) {
        if score > floor {
            best.push(Scored { token, score });
            if best.len() == room {
                floor = keep_best(best, count);
            }
        }
    }
    if best.len() > count {
        keep_best(best, count);
    }
}

/// Gives the lowest score that is kept.
fn keep_best(tokens: &mut Vec<Scored>, count: usize) -> f32 {
    let lowest = tokens.select_nth_unstable_by(count - 1, best_first).1.score;
    tokens.truncate(count);
    lowest
}

/// Keeps the fewest tokens whose weights add up to `share` of all.
pub(super) fn keep_nucleus(tokens: &mut Vec<Scored>, share: f64) {
    let mass = total(tokens);
    // Tokens this unlikely cannot reach the nucleus even together.
    let negligible = (1.0 - share) * mass / tokens.len() as f64;
    tokens.retain(|it| f64::from(it.score) >= negligible.min(1.0));

    // All before `start` are in, all from `end` on are out, and the last to be in lies between.
    let mut start = 0;
    let mut end = tokens.len();
    let mut wanted = share * mass;
    while end - start > 1 {
        let middle = start.midpoint(end);
        tokens[start..end].select_nth_unstable_by(middle - start, best_first);
        let better = total(&tokens[start..middle]);
        if better >= wanted {
            end = middle;
        } else {
            wanted -= better;
            start = middle;
        }
    }
    tokens.truncate(end);
}

pub(super) fn total(tokens: &[Scored]) -> f64 {
    tokens.iter().map(|it| f64::from(it.score)).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sorted_tokens(mut scored: Vec<Scored>) -> Vec<u32> {
        scored.sort_by(best_first);
        scored.iter().map(|it| it.token).collect()
    }

    #[test]
    fn selecting_gives_what_sorting_does() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            // Few distinct values, so that there are ties and sums are exact.
            let len = random.usize(1..700);
            let scores = Vec::from_iter((0..len).map(|_| 0.5_f32.powi(random.i32(0..12))));
            let all = (0..).zip(&scores).map(|(token, &score)| Scored { token, score });
            let mut all = Vec::from_iter(all);
            let order = sorted_tokens(all.clone());

            let count = random.usize(0..len + 2);
            let mut best = Vec::new();
            highest(&scores, count, f32::NEG_INFINITY, &mut best);
            assert_eq!(sorted_tokens(best), order[..count.min(len)]);

            let share = random.f64();
            let mut wanted = share * total(&all);
            let inside = order.iter().take_while(|&&token| {
                let is_inside = wanted > 0.0;
                wanted -= f64::from(scores[token as usize]);
                is_inside
            });
            let inside = Vec::from_iter(inside.copied());
            keep_nucleus(&mut all, share);
            assert_eq!(sorted_tokens(all), inside);
        }
    }
}
