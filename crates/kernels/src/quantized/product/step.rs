//! Multiplies one vector of stored weights by the *step* of prepared inputs that it meets.

use crate::quantized::packed::{MAX_BYTES, Multiplier, Packed, Vector};
use crate::simd::Simd;

/// The most vectors in a step.
pub(super) const STEP_VECTORS: usize = 3;

pub(super) trait Step<M: Multiplier>: Copy {
    /// The inputs in a step.
    const INPUTS: usize;
    /// The bytes of a step.
    const LEN: usize;

    fn prepare(self, inputs: &[u8], step: &mut [u8]);
    /// Lanes that add up to the product. `weights` may end early, where the inputs are padding.
    fn dot(self, step: &[u8], weights: &[u8]) -> Vector<M>;
    /// Adds [`Self::dot`] of a whole vector to the difference of two `sums`. It needs
    /// [`Multiplier::FULL_RANGE`].
    fn accumulate(self, sums: [Vector<M>; 2], step: &[u8], weights: &[u8]) -> [Vector<M>; 2];
}

/// For 8-bit weights. A step is a vector of inputs or, without an instruction for quads, two of
/// halves less their zero point.
#[derive(Clone, Copy)]
pub(super) struct Bytes<M> {
    by: M,
    zero_point: i8,
}

impl<M: Multiplier> Bytes<M> {
    #[inline(always)]
    pub(super) fn new(by: M, zero_point: i8) -> Self {
        Self { by, zero_point }
    }
}

impl<M: Multiplier> Step<M> for Bytes<M> {
    const INPUTS: usize = M::Simd::BYTES;
    const LEN: usize = if M::FULL_RANGE { Self::INPUTS } else { 2 * Self::INPUTS };

    #[inline(always)]
    fn prepare(self, inputs: &[u8], step: &mut [u8]) {
        let simd = self.by.simd();
        if M::FULL_RANGE {
            let offset = simd.splat_bytes(M::Simd::INPUT_OFFSET);
            return simd.store_bytes(simd.load_bytes(inputs) ^ offset, step);
        }
        let zero_point = simd.splat_halves(self.zero_point.into());
        for (from, to) in
            inputs.chunks_exact(M::Simd::HALVES).zip(step.chunks_exact_mut(Self::INPUTS))
        {
            simd.store_bytes(simd.sub_halves(simd.load_widened(from), zero_point), to);
        }
    }

    #[inline(always)]
    fn dot(self, step: &[u8], weights: &[u8]) -> Vector<M> {
        let (by, simd) = (self.by, self.by.simd());
        if M::FULL_RANGE {
            let (weights, start) = (simd.load_bytes_partial(weights), simd.splat_i32(0));
            let zero = simd.splat_bytes(self.zero_point.cast_unsigned() ^ M::Simd::INPUT_OFFSET);
            return by.add_quads(start, simd.load_bytes(step), weights)
                - by.add_quads(start, zero, weights);
        }
        let (low, high) = weights.split_at(weights.len().min(M::Simd::HALVES));
        simd.dot_pairs(simd.load_bytes(step), simd.load_widened_partial(low))
            + simd
                .dot_pairs(simd.load_bytes(&step[Self::INPUTS..]), simd.load_widened_partial(high))
    }

    #[inline(always)]
    fn accumulate(self, sums: [Vector<M>; 2], step: &[u8], weights: &[u8]) -> [Vector<M>; 2] {
        let simd = self.by.simd();
        let weights = simd.load_bytes(weights);
        let zero = simd.splat_bytes(self.zero_point.cast_unsigned() ^ M::Simd::INPUT_OFFSET);
        let gross = self.by.add_quads(sums[0], simd.load_bytes(step), weights);
        [gross, self.by.add_quads(sums[1], zero, weights)]
    }
}

/// For 4-bit weights, whose stored nibbles take the place of the unsigned operand. A step is the
/// even inputs, the odd ones, and a partial sum that cancels the eight added to each weight.
#[derive(Clone, Copy)]
pub(super) struct Nibbles<M: Multiplier> {
    by: M,
    /// All ones if [`Self::negates`], else zeros.
    flip: u8,
    minus_zero: Vector<M>,
}

impl<M: Multiplier> Nibbles<M> {
    #[inline(always)]
    pub(super) fn new(by: M, zero_point: i8) -> Self {
        let flip = if Self::negates(zero_point) { u8::MAX } else { 0 };
        let minus_zero = by.simd().splat_bytes((zero_point.cast_unsigned() ^ flip).wrapping_neg());
        Self { by, flip, minus_zero }
    }

    /// Whether products come out negated. A byte cannot hold minus this zero point, so it and the
    /// inputs have their bits flipped, which negates their differences.
    #[inline(always)]
    pub(super) fn negates(zero_point: i8) -> bool {
        zero_point == i8::MIN
    }

    /// Adds the products of the inputs, less their zero point, and two vectors of nibbles.
    #[inline(always)]
    fn add(
        self,
        partial: Vector<M>,
        [even, odd]: [Vector<M>; 2],
        inputs: [Vector<M>; 2],
    ) -> Vector<M> {
        let partial = self.by.add_quads(partial, even, inputs[0]);
        let partial = self.by.add_quads(partial, odd, inputs[1]);
        self.by.add_quads(partial, even + odd, self.minus_zero)
    }
}

impl<M: Multiplier> Step<M> for Nibbles<M> {
    const INPUTS: usize = 2 * M::Simd::BYTES;
    const LEN: usize = STEP_VECTORS * M::Simd::BYTES;

    #[inline(always)]
    fn prepare(self, inputs: &[u8], step: &mut [u8]) {
        let (simd, bytes) = (self.by.simd(), M::Simd::BYTES);
        let (mut even, mut odd) = ([0; MAX_BYTES], [0; MAX_BYTES]);
        for (index, pair) in inputs[..Self::INPUTS].chunks_exact(2).enumerate() {
            (even[index], odd[index]) = (pair[0] ^ self.flip, pair[1] ^ self.flip);
        }
        let (inputs, zero) = ([simd.load_bytes(&even), simd.load_bytes(&odd)], simd.splat_i32(0));
        let eights = self.add(zero, [simd.splat_bytes(8); 2], inputs);
        simd.store_bytes(inputs[0], step);
        simd.store_bytes(inputs[1], &mut step[bytes..]);
        let start = if M::FULL_RANGE { zero - eights } else { simd.sub_halves(zero, eights) };
        simd.store_bytes(start, &mut step[2 * bytes..]);
    }

    #[inline(always)]
    fn dot(self, step: &[u8], weights: &[u8]) -> Vector<M> {
        let (simd, bytes) = (self.by.simd(), M::Simd::BYTES);
        let nibbles = simd.mask_nibbles(simd.load_bytes_partial(weights));
        let inputs = [simd.load_bytes(step), simd.load_bytes(&step[bytes..])];
        self.by.total(self.add(simd.load_bytes(&step[2 * bytes..]), nibbles, inputs))
    }

    #[inline(always)]
    fn accumulate(self, sums: [Vector<M>; 2], step: &[u8], weights: &[u8]) -> [Vector<M>; 2] {
        let simd = self.by.simd();
        let bytes = M::Simd::BYTES;
        let nibbles = simd.mask_nibbles(simd.load_bytes(weights));
        let inputs = [simd.load_bytes(step), simd.load_bytes(&step[bytes..])];
        [self.add(sums[0], nibbles, inputs), sums[1] - simd.load_bytes(&step[2 * bytes..])]
    }
}
