//! The gated delta rule: linear attention, whose whole memory is one matrix for each head.
//!
//! For each token, the matrix decays, is corrected so that the token's key recalls something nearer
//! to its value, and is read by the token's query. No column depends on another, so a strip of
//! columns goes through all the tokens while it lies in the first-level cache.

use crate::simd::{Floats, Isa, Simd, dispatch};

/// The vectors in a strip. Twice as many stay in registers.
const STRIP: usize = 4;

/// The inputs of one or more heads, each with a row for every token.
#[derive(Clone, Copy, Debug)]
pub struct DeltaRule<'a> {
    /// Rows of `depth`. Several heads of queries may read one matrix.
    pub queries: &'a [f32],
    /// Rows of `depth`.
    pub keys: &'a [f32],
    /// Rows of `width`.
    pub values: &'a [f32],
    /// What the matrix is multiplied by: rows of one number, or of one for each of its rows.
    pub decay: &'a [f32],
    /// How much of each correction is made.
    pub beta: &'a [f32],
    /// The rows of a matrix.
    pub depth: usize,
    /// Its columns.
    pub width: usize,
}

impl<'a> DeltaRule<'a> {
    /// The inputs of one of `heads`.
    pub fn head(&self, index: usize, heads: usize) -> Self {
        let share = |all: &'a [f32]| &all[index * (all.len() / heads)..][..all.len() / heads];
        Self {
            queries: share(self.queries),
            keys: share(self.keys),
            values: share(self.values),
            decay: share(self.decay),
            beta: share(self.beta),
            ..*self
        }
    }

    /// Advances one head's `state`, and writes a row of `results` for each query. No size is zero.
    pub fn run(&self, isa: Isa, state: &mut [f32], results: &mut [f32]) {
        dispatch!(isa, |simd| self.run_strips(simd, state, results));
    }

    #[inline(always)]
    fn run_strips<S: Simd>(&self, simd: S, state: &mut [f32], results: &mut [f32]) {
        let whole = self.width - self.width % (STRIP * S::LANES);
        for first in (0..whole).step_by(STRIP * S::LANES) {
            self.run_strip(
                Strip::<S, STRIP> { simd, first, len: STRIP * S::LANES },
                state,
                results,
            );
        }
        for first in (whole..self.width).step_by(S::LANES) {
            let len = S::LANES.min(self.width - first);
            self.run_strip(Strip::<S, 1> { simd, first, len }, state, results);
        }
    }

    #[inline(always)]
    fn run_strip<S: Simd, const N: usize>(
        &self,
        strip: Strip<S, N>,
        state: &mut [f32],
        results: &mut [f32],
    ) {
        let Self { depth, width, .. } = *self;
        let simd = strip.simd;
        let tokens = self.beta.len();
        let decays = self.decay.len() / tokens;
        for token in 0..tokens {
            let key = &self.keys[token * depth..][..depth];
            let decay = &self.decay[token * decays..][..decays];
            let decay_of = |row: usize| decay[row.min(decays - 1)];

            let mut correction = strip.recall(state, width, |row| key[row] * decay_of(row));
            let value = strip.load(&self.values[token * width..]);
            for at in 0..N {
                correction[at] = (value[at] - correction[at]) * simd.splat(self.beta[token]);
            }

            let query = &self.queries[token * depth..][..depth];
            let mut result = [simd.zero(); N];
            for (row, entries) in state.chunks_exact_mut(width).enumerate() {
                let mut vectors = strip.load(entries);
                for at in 0..N {
                    let kept = vectors[at] * simd.splat(decay_of(row));
                    vectors[at] = correction[at].mul_add(simd.splat(key[row]), kept);
                    result[at] = vectors[at].mul_add(simd.splat(query[row]), result[at]);
                }
                strip.store(vectors, entries);
            }
            strip.store(result, &mut results[token * width..]);

            for other in (token + tokens..self.queries.len() / depth).step_by(tokens) {
                let query = &self.queries[other * depth..][..depth];
                let result = strip.recall(state, width, |row| query[row]);
                strip.store(result, &mut results[other * width..]);
            }
        }
    }
}

/// `len` columns from `first` on, as `N` vectors. Only a single vector may be partial.
#[derive(Clone, Copy)]
struct Strip<S, const N: usize> {
    simd: S,
    first: usize,
    len: usize,
}

impl<S: Simd, const N: usize> Strip<S, N> {
    #[inline(always)]
    fn load(self, row: &[f32]) -> [S::F32; N] {
        if N == 1 {
            return [self.simd.load_partial(&row[self.first..][..self.len]); N];
        }
        let mut vectors = [self.simd.zero(); N];
        let chunks = row[self.first..][..N * S::LANES].chunks_exact(S::LANES);
        for (vector, chunk) in vectors.iter_mut().zip(chunks) {
            *vector = self.simd.load(chunk);
        }
        vectors
    }

    #[inline(always)]
    fn store(self, vectors: [S::F32; N], row: &mut [f32]) {
        if N == 1 {
            return self.simd.store_partial(vectors[0], &mut row[self.first..][..self.len]);
        }
        let chunks = row[self.first..][..N * S::LANES].chunks_exact_mut(S::LANES);
        for (vector, chunk) in vectors.into_iter().zip(chunks) {
            self.simd.store(vector, chunk);
        }
    }

    /// The sum of the rows of `state`, each times its `factor`.
    #[inline(always)]
    fn recall(self, state: &[f32], width: usize, factor: impl Fn(usize) -> f32) -> [S::F32; N] {
        let mut sums = [self.simd.zero(); N];
        for (row, entries) in state.chunks_exact(width).enumerate() {
            let factor = self.simd.splat(factor(row));
            for (sum, vector) in sums.iter_mut().zip(self.load(entries)) {
                *sum = vector.mul_add(factor, *sum);
            }
        }
        sums
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{assert_close, noise};

    /// Advances `state`, and gives the results.
    fn plain(rule: &DeltaRule<'_>, state: &mut [f64]) -> Vec<f64> {
        let DeltaRule { depth, width, .. } = *rule;
        let tokens = rule.beta.len();
        let decays = rule.decay.len() / tokens;
        let mut results = vec![0.0; rule.queries.len() / depth * width];
        for (token, column) in (0..tokens).flat_map(|it| (0..width).map(move |at| (it, at))) {
            let recall = |state: &[f64], by: &[f32]| -> f64 {
                (0..depth).map(|row| state[row * width + column] * f64::from(by[row])).sum()
            };
            for row in 0..depth {
                state[row * width + column] *= f64::from(rule.decay[token * decays + row % decays]);
            }
            let key = &rule.keys[token * depth..];
            let error = f64::from(rule.values[token * width + column]) - recall(state, key);
            for row in 0..depth {
                state[row * width + column] += error * f64::from(rule.beta[token] * key[row]);
            }
            for query in (token..rule.queries.len() / depth).step_by(tokens) {
                results[query * width + column] = recall(state, &rule.queries[query * depth..]);
            }
        }
        results
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(32))]

        #[test]
        fn the_rule_matches_a_plain_one(
            (tokens, depth, width) in (1..6_usize, 1..10_usize, 1..150_usize),
            (readers, is_per_row, seed) in (1..3_usize, any::<bool>(), 0..1000_u64),
        ) {
            let small = |len, seed| Vec::from_iter(noise(len, seed).iter().map(|it| it / 8.0));
            let rule = DeltaRule {
                queries: &small(readers * tokens * depth, seed),
                keys: &small(tokens * depth, seed + 1),
                values: &noise(tokens * width, seed + 2),
                decay: &small(if is_per_row { tokens * depth } else { tokens }, seed + 3),
                beta: &small(tokens, seed + 4),
                depth,
                width,
            };
            let first = noise(depth * width, seed + 5);
            let mut last: Vec<f64> = first.iter().copied().map(f64::from).collect();
            let expected = plain(&rule, &mut last);
            for isa in Isa::available() {
                let mut state = first.clone();
                let mut results = vec![f32::NAN; expected.len()];
                rule.run(isa, &mut state, &mut results);
                assert_close(&results, &expected, 1e-5);
                assert_close(&state, &last, 1e-5);
            }
        }
    }
}
