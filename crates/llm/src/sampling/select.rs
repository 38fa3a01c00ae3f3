//! Finds the likeliest tokens in time that grows with the vocabulary, and never sorts it.

use std::cmp::Ordering;

/// A token with its logit.
#[derive(Clone, Copy)]
pub(super) struct Scored {
    pub(super) token: u32,
    pub(super) score: f32,
}

pub(super) fn best_first(a: &Scored, b: &Scored) -> Ordering {
    b.score.total_cmp(&a.score).then(a.token.cmp(&b.token))
}

/// Fills `best` with the `count` tokens of the highest logits, in no order. Banned ones stay out.
pub(super) fn highest(logits: &[f32], count: usize, best: &mut Vec<Scored>) {
    best.clear();
    if count == 0 {
        return;
    }
    let mut floor = f32::NEG_INFINITY;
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
            // Few distinct values, so that there are ties.
            let len = random.usize(1..700);
            let scores = Vec::from_iter((0..len).map(|_| 0.5_f32.powi(random.i32(0..12))));
            let all = (0..).zip(&scores).map(|(token, &score)| Scored { token, score });
            let order = sorted_tokens(all.collect());

            let count = random.usize(0..len + 2);
            let mut best = Vec::new();
            highest(&scores, count, &mut best);
            assert_eq!(sorted_tokens(best), order[..count.min(len)]);
        }
    }
}
