//! Panels that are packed once and kept, for convolutions with too few pixels to hide the packing.
//!
//! They are those that tasks would pack: one for every two vectors of channels, and then the one
//! that ends with the last channel.

use super::band::Run;
use super::plan::Plan;
use super::{Kind, Product, Scales, Storage, few_rows, panel, winograd};
use crate::conv::Geometry;
use crate::quantized::packed::BLOCK_BYTES;

/// With more pixels than this, packing is under a hundredth of the work.
const MOST_PIXELS: usize = 1024;

impl Product {
    /// The bytes that [`Self::prepack`] writes, or `None` if that would not pay. Where it does,
    /// the result serves inputs of any size.
    pub fn prepacked_len(&self) -> Option<usize> {
        let Geometry { batch, output: [height, width], groups, group_inputs, .. } = self.geometry;
        // With whole quads at each tap, panels do not depend on how taps are joined into runs.
        // Matrices reorder each block of a run, so they need whole blocks.
        let has_taps = self.geometry.kernel != [1, 1];
        let unit = if has_taps && self.engine.has_matrices() { BLOCK_BYTES } else { 4 };
        let suits = (self.kind, self.storage, groups) == (Kind::Forward, Storage::Rows, 1)
            && self.engine.full_range()
            && group_inputs.is_multiple_of(unit)
            && batch.saturating_mul(height).saturating_mul(width) <= MOST_PIXELS
            && !self.is_empty()
            && !few_rows::suits(self)
            && !winograd::suits(self);
        suits.then(|| {
            let linear = self.as_linear();
            let plan = Plan::new(&linear);
            plan.panel_len(1).saturating_mul(firsts(&plan).count())
        })
    }

    /// Packs `filter` for [`Operands::prepacked`](super::Operands::prepacked).
    pub fn prepack(&self, filter: &[u8], to: &mut [u8]) {
        assert_eq!(Some(to.len()), self.prepacked_len());
        let linear = self.as_linear();
        let (plan, runs) = (Plan::new(&linear), [Run { offset: 0, weight: 0 }]);
        for (first, to) in firsts(&plan).zip(to.chunks_exact_mut(plan.panel_len(1))) {
            panel::pack(&plan, (filter, Scales::Tensor(1.0)), &runs, first, to);
        }
    }

    /// A linear layer with the same filter.
    fn as_linear(&self) -> Self {
        Self::linear(self.engine, [1, 1], [self.row_len(), self.channels()], self.storage)
    }
}

fn firsts(plan: &Plan<'_>) -> impl Iterator<Item = usize> {
    let channels = plan.product.channels();
    let overlapping = (channels > plan.width && !channels.is_multiple_of(plan.width))
        .then(|| channels - plan.width);
    (0..channels).step_by(plan.width).chain(overlapping)
}

/// The place of the panel that starts at the channel `first`.
pub(super) fn index(plan: &Plan<'_>, first: usize) -> usize {
    if first.is_multiple_of(plan.width) {
        first / plan.width
    } else {
        plan.product.channels().div_ceil(plan.width)
    }
}
