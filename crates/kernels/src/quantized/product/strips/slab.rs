//! Multiplies every row of the input by the weights that are in registers.

use super::coding::{Coding, Record, SLAB_VECTORS};
use super::matrices;
use crate::quantized::packed::{ByLane, Multiplier, Packed, Vector};
use crate::simd::{Floats, Ints, Simd};

/// The rows that are multiplied together.
const TILE_ROWS: usize = 4;

/// The weights that are in registers: `W` vectors of a strip, from its `half` on.
#[derive(Clone, Copy)]
pub(super) struct Slab<M: Multiplier, const W: usize> {
    pub(super) by: M,
    pub(super) weights: [[Vector<M>; SLAB_VECTORS]; W],
    pub(super) scales: [<M::Simd as Simd>::F32; W],
    pub(super) half: usize,
}

impl<M: Multiplier, const W: usize> Slab<M, W> {
    /// Adds its products with each record to that row's `sums`.
    #[inline(always)]
    pub(super) fn add<C: Coding, const GROUPED: bool>(&self, records: &[Record], sums: &mut [u8]) {
        if let Some(unit) = self.by.matrices() {
            return matrices::add::<M, C, W, GROUPED>(unit, self, records, sums);
        }
        // A dot product instruction is slow to give its sum, so several rows take turns.
        let tiled = if M::FULL_RANGE { records.len() / TILE_ROWS * TILE_ROWS } else { 0 };
        let (tiled_sums, other_sums) = sums.split_at_mut(tiled * 2 * M::Simd::BYTES);
        self.add_tiles::<C, GROUPED, TILE_ROWS>(&records[..tiled], tiled_sums);
        self.add_tiles::<C, GROUPED, 1>(&records[tiled..], other_sums);
    }

    #[inline(always)]
    fn add_tiles<C: Coding, const GROUPED: bool, const R: usize>(
        &self,
        records: &[Record],
        sums: &mut [u8],
    ) {
        let by = self.by;
        let simd = by.simd();
        let line_len = 2 * M::Simd::BYTES;
        let tiles = records.as_chunks::<R>().0;
        for (records, sums) in tiles.iter().zip(sums.chunks_exact_mut(R * line_len)) {
            let mut partials = [[simd.splat_i32(0); W]; R];
            for (partials, record) in partials.iter_mut().zip(records) {
                *partials = [C::start(by, record); W];
            }
            if let Some(unit) = by.by_lane() {
                self.add_by_lane(unit, records, &mut partials);
            } else {
                for index in 0..SLAB_VECTORS {
                    for (partials, record) in partials.iter_mut().zip(records) {
                        let inputs = simd.splat_i32(record.words[index]);
                        for (partial, weights) in partials.iter_mut().zip(&self.weights) {
                            *partial = C::add(by, *partial, inputs, weights[index]);
                        }
                    }
                }
            }
            for row in 0..R {
                for (vector, partial) in partials[row].into_iter().enumerate() {
                    let half = if W == 1 { self.half % 2 } else { vector };
                    let sum = &mut sums[row * line_len + half * M::Simd::BYTES..];
                    let total = C::total(by, partial, &records[row]);
                    let old = simd.load_bytes(sum);
                    let new = if GROUPED {
                        total.to_float().mul_add(self.scales[vector], old.bits_to_float()).to_bits()
                    } else {
                        old + total
                    };
                    simd.store_bytes(new, sum);
                }
            }
        }
    }

    #[inline(always)]
    fn add_by_lane<const R: usize>(
        &self,
        unit: impl ByLane<M::Simd>,
        records: &[Record; R],
        partials: &mut [[Vector<M>; W]; R],
    ) {
        // Written out, since the compiler finds a loop too long to unroll, and a lane is a constant.
        macro_rules! vectors {
            ($($index:literal)*) => {$(
                let lane = $index % M::Simd::LANES;
                for (partials, record) in partials.iter_mut().zip(records) {
                    let inputs = self.by.simd().load_i32(&record.words[$index - lane..]);
                    for (partial, weights) in partials.iter_mut().zip(&self.weights) {
                        *partial = unit.add(*partial, weights[$index], inputs, lane);
                    }
                }
            )*};
        }
        const { assert!(SLAB_VECTORS == 8) };
        vectors!(0 1 2 3 4 5 6 7);
    }
}
