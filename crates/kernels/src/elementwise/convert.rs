//! Conversions between `f32` and the 16-bit floats.

use half::{bf16, f16};
use unladen_threads::{Chunks, Threads};

use crate::simd::{Isa, MAX_LANES, Simd, dispatch};
use crate::split::rows_per_task;

/// `f16` or `bf16`.
pub trait Half: Copy + Send + Sync {
    /// Loads up to a whole vector.
    fn load<S: Simd>(simd: S, from: &[Self]) -> S::F32;
    /// Rounds up to a whole vector of `from` into as many elements of `to`.
    fn round<S: Simd>(simd: S, from: &[f32], to: &mut [Self]);
}

impl Half for f16 {
    #[inline(always)]
    fn load<S: Simd>(simd: S, from: &[Self]) -> S::F32 {
        simd.load_f16_partial(from)
    }

    #[inline(always)]
    fn round<S: Simd>(simd: S, from: &[f32], to: &mut [Self]) {
        simd.store_f16_partial(simd.load_partial(from), to);
    }
}

impl Half for bf16 {
    #[inline(always)]
    fn load<S: Simd>(simd: S, from: &[Self]) -> S::F32 {
        simd.load_bf16_partial(from)
    }

    #[inline(always)]
    fn round<S: Simd>(_: S, from: &[f32], to: &mut [Self]) {
        for (to, &from) in to.iter_mut().zip(from) {
            *to = Self::from_f32(from);
        }
    }
}

/// Converts exactly, between slices of one length.
pub fn widen<H: Half>(isa: Isa, threads: &Threads, source: &[H], target: &mut [f32]) {
    for_each_part(threads, source, target, |source, target| {
        dispatch!(isa, |simd| widen_part(simd, source, target));
    });
}

/// Rounds to the nearest value, ties to even, between slices of one length.
pub fn narrow<H: Half>(isa: Isa, threads: &Threads, source: &[f32], target: &mut [H]) {
    for_each_part(threads, source, target, |source, target| {
        dispatch!(isa, |simd| narrow_part(simd, source, target));
    });
}

fn for_each_part<A: Sync, B: Send>(
    threads: &Threads,
    source: &[A],
    target: &mut [B],
    convert: impl Fn(&[A], &mut [B]) + Sync,
) {
    assert_eq!(source.len(), target.len());
    let per_task = rows_per_task(threads, target.len(), 1).next_multiple_of(MAX_LANES);
    threads.for_each(Chunks::new(target, per_task), |task, part| {
        convert(&source[task * per_task..][..part.len()], part);
    });
}

#[inline(always)]
fn widen_part<S: Simd, H: Half>(simd: S, source: &[H], target: &mut [f32]) {
    let (mut from, mut to) = (source.chunks_exact(S::LANES), target.chunks_exact_mut(S::LANES));
    for (from, to) in (&mut from).zip(&mut to) {
        simd.store(H::load(simd, from), to);
    }
    simd.store_partial(H::load(simd, from.remainder()), to.into_remainder());
}

#[inline(always)]
fn narrow_part<S: Simd, H: Half>(simd: S, source: &[f32], target: &mut [H]) {
    let (mut from, mut to) = (source.chunks_exact(S::LANES), target.chunks_exact_mut(S::LANES));
    for (from, to) in (&mut from).zip(&mut to) {
        H::round(simd, from, to);
    }
    H::round(simd, from.remainder(), to.into_remainder());
}
