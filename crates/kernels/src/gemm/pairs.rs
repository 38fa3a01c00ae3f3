//! The register tile for `bf16` operands, on CPUs that multiply two pairs of them in each lane.
//!
//! Two neighbouring steps of the sum travel as the bits of one `f32`, so that packing treats them
//! as one step.
#![allow(unsafe_code)]

use std::arch::x86_64::*;

use super::MatrixMut;
use super::prefetch::Prefetch;
use super::split::ranges;
use super::tile::{BURST_STEPS, ROWS, Rows};
use crate::simd::{Avx512, Isa, Simd};

const LANES: usize = Avx512::LANES;

/// Proof that this CPU runs AVX-512 with BF16.
#[derive(Clone, Copy)]
pub(super) struct Pairs(Avx512);

impl Pairs {
    pub(super) fn detect(isa: Isa) -> Option<Self> {
        let Isa::Avx512(simd) = isa else { return None };
        is_x86_feature_detected!("avx512bf16").then_some(Self(simd))
    }

    /// Rounds `from` to the nearest `bf16`, and fills `to`, which is half as long, with the pairs.
    pub(super) fn round(self, from: &[f32], to: &mut [f32]) {
        // SAFETY: `self` exists only if `detect` found the features.
        unsafe { round(self.0, from, to) }
    }

    /// Writes the product of `left` and one panel to `c`, or adds it if `accumulate`. A row of `c`
    /// is one to four whole vectors, and the rows of `left` are single runs.
    pub(super) fn multiply(
        self,
        left: &Rows<'_>,
        panel: &[f32],
        accumulate: bool,
        c: &mut MatrixMut<'_, f32>,
        ahead: &mut Prefetch,
    ) {
        let multiply = match c.columns() / LANES {
            1 => multiply::<1>,
            2 => multiply::<2>,
            3 => multiply::<3>,
            _ => multiply::<4>,
        };
        // SAFETY: `self` exists only if `detect` found the features.
        unsafe { multiply(self.0, left, panel, accumulate, c, ahead) }
    }
}

#[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512bf16")]
fn round(simd: Avx512, from: &[f32], to: &mut [f32]) {
    for (from, to) in from.chunks(2 * LANES).zip(to.chunks_mut(LANES)) {
        let (low, high) = from.split_at(from.len().min(LANES));
        let pairs =
            _mm512_cvtne2ps_pbh(simd.load_partial(high).into(), simd.load_partial(low).into());
        // SAFETY: both types are any 64 bytes.
        simd.store_partial(
            simd.floats(unsafe { std::mem::transmute::<__m512bh, __m512>(pairs) }),
            to,
        );
    }
}

#[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512bf16")]
fn multiply<const V: usize>(
    simd: Avx512,
    left: &Rows<'_>,
    panel: &[f32],
    accumulate: bool,
    c: &mut MatrixMut<'_, f32>,
    ahead: &mut Prefetch,
) {
    // SAFETY: both types are any 64 bytes.
    let as_pairs = |vector: __m512| unsafe { std::mem::transmute::<__m512, __m512bh>(vector) };
    let panel = &panel[..left.run_len * V * LANES];
    for rows in ranges(c.rows(), ROWS) {
        // A short tile repeats its last row.
        let runs: [&[f32]; ROWS] = std::array::from_fn(|row| {
            &left.values[(rows.start + row).min(rows.end - 1) * left.row_stride..][..left.run_len]
        });
        let mut sums = [[_mm512_setzero_ps(); V]; ROWS];
        let mut step = 0;
        for burst in panel.chunks(BURST_STEPS * V * LANES) {
            ahead.advance(simd);
            for panel_row in burst.chunks_exact(V * LANES) {
                let mut right = [_mm512_setzero_ps(); V];
                for (v, vector) in right.iter_mut().enumerate() {
                    *vector = simd.load(&panel_row[v * LANES..]).into();
                }
                for (sums, run) in sums.iter_mut().zip(runs) {
                    // SAFETY: the panel was cut to as many rows as a run has values.
                    let left = as_pairs(_mm512_set1_ps(unsafe { *run.get_unchecked(step) }));
                    for (sum, right) in sums.iter_mut().zip(right) {
                        *sum = _mm512_dpbf16_ps(*sum, left, as_pairs(right));
                    }
                }
                step += 1;
            }
        }
        for (row, sums) in rows.zip(sums) {
            for (to, sum) in c.row(row).chunks_exact_mut(LANES).zip(sums) {
                let old = if accumulate { simd.load(to) } else { simd.zero() };
                simd.store(simd.floats(sum) + old, to);
            }
        }
    }
}
