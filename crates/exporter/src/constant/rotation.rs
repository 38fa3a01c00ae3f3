//! The Hadamard rotation of each run of 32 numbers, which is its own inverse.
//!
//! Rotating both a layer's input and its weight leaves their product as it is, and spreads each
//! outlier over its run, so that eight bits round the rest more finely.

use super::{Constant, Scheme};
use crate::Result;

const RUN: usize = Scheme::GROUP;

/// Rotates each whole run of `values` in place.
pub(super) fn rotate(values: &mut [f32]) {
    #[inline(always)]
    fn butterflies<const HALF: usize>(run: &mut [f32; RUN]) {
        let old = *run;
        *run = std::array::from_fn(|at| {
            if at & HALF == 0 { old[at] + old[at ^ HALF] } else { old[at ^ HALF] - old[at] }
        });
    }
    for run in values.as_chunks_mut::<RUN>().0 {
        butterflies::<1>(run);
        butterflies::<2>(run);
        butterflies::<4>(run);
        butterflies::<8>(run);
        butterflies::<16>(run);
        *run = run.map(|value| value * (RUN as f32).sqrt().recip());
    }
}

impl Constant {
    /// The matrix that rotates one run.
    pub(crate) fn rotation() -> Result<Self> {
        let mut rows: Vec<f32> = (0..RUN * RUN).map(|at| f32::from(at / RUN == at % RUN)).collect();
        rotate(&mut rows);
        Self::from_slice(&rows, &[RUN, RUN])
    }
}
