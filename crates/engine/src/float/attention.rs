//! Two batches of products with a softmax between them, as a call of the attention kernel.

use unladen_kernels::attention::{self, Batch, Mask, Sequence, Sizes, Strides, Vectors};
use unladen_kernels::simd::Isa;
use unladen_threads::Threads;

use super::positions::Positions;
use super::product::floats;
use crate::graph::Dims;
use crate::kernel::Input;

/// `softmax(scale * queries · keysᵀ + masks) · values`. Each operand ends in positions and elements,
/// and broadcasts along the dimensions before them.
pub(crate) struct Attention<'a> {
    pub(crate) queries: Input<'a>,
    pub(crate) keys: Input<'a>,
    pub(crate) values: Input<'a>,
    /// Multiplies the queries.
    pub(crate) factor: f32,
    pub(crate) scale: f32,
    /// Dense, and each broadcasts to `weights`.
    pub(crate) masks: [Option<Input<'a>>; 2],
    /// How many of the masks are added before the scale is applied.
    pub(crate) scaled_masks: usize,
    pub(crate) is_guarded: bool,
    pub(crate) shapes: AttentionShapes,
}

/// The three shapes have equally many matrices, but reshapes may have come between them.
#[derive(Clone, Copy)]
pub(crate) struct AttentionShapes {
    /// That of the first product, of the softmax, and of the second product.
    pub(crate) scores: Dims,
    pub(crate) weights: Dims,
    pub(crate) result: Dims,
    /// How many neighbouring matrices lie side by side in the result. This divides the dimension
    /// before the matrices in each shape.
    pub(crate) heads: usize,
    /// Whether those all have the same keys and values.
    pub(crate) shares_keys: bool,
    pub(crate) key_dim: usize,
}

impl AttentionShapes {
    fn sizes(&self) -> Sizes {
        let positions = self.scores[self.scores.len() - 2];
        Sizes {
            items: self.scores.rows() / positions / self.heads,
            queries: [positions, self.heads],
            keys: [self.scores.width(), if self.shares_keys { 1 } else { self.heads }],
            dims: [self.key_dim, self.result.width()],
        }
    }

    /// In bytes.
    pub(crate) fn scratch(&self, threads: &Threads) -> usize {
        self.sizes().scratch_len(threads).saturating_mul(size_of::<f32>())
    }
}

impl<'a> Attention<'a> {
    pub(crate) fn run(&self, isa: Isa, threads: &Threads, output: &mut [f32], scratch: &mut [f32]) {
        let sizes = self.shapes.sizes();
        let batch = Batch { len: sizes.items, item: &|index| self.item(index, &sizes) };
        batch.run(isa, threads, output, scratch);
    }

    fn item(&self, index: usize, sizes: &Sizes) -> attention::Attention<'a> {
        let AttentionShapes { scores, weights, result, heads, .. } = &self.shapes;
        let matrix = index * heads;
        let mask = |position: usize| {
            let mask = self.masks[position].as_ref()?;
            let factor = if position < self.scaled_masks { self.scale } else { 1.0 };
            let (start, head_stride) = locate(mask, weights, matrix);
            let position_stride = mask.broadcast_stride(weights.len(), weights.len() - 2);
            Some(Mask { values: &mask.elements()[start..], factor, position_stride, head_stride })
        };
        attention::Attention {
            queries: sequence(&self.queries, scores, matrix, *heads),
            keys: sequence(&self.keys, scores, matrix, sizes.keys[1]),
            values: sequence(&self.values, result, matrix, sizes.keys[1]),
            query_scale: self.factor,
            scale: self.scale,
            masks: [mask(0), mask(1)],
            causal_from: None,
            blind: if self.is_guarded { 0.0 } else { f32::NAN },
        }
    }
}

/// Where `input` has a matrix of the shape that it broadcasts to, and how far on it has the next.
fn locate(input: &Input<'_>, dims: &Dims, matrix: usize) -> (usize, usize) {
    let [start] = Positions::new([input], dims, 2, matrix).starts();
    let axis = dims.len().checked_sub(3);
    (start, axis.map_or(0, |axis| input.broadcast_stride(dims.len(), axis)))
}

fn sequence<'a>(input: &Input<'a>, dims: &Dims, matrix: usize, heads: usize) -> Sequence<'a> {
    let (start, head) = locate(input, dims, matrix);
    let rows = input.dims.len() - 2;
    Sequence {
        vectors: Vectors::Float(floats(&input.skip(start))),
        len: input.dims[rows],
        heads,
        dim: input.dims.width(),
        strides: Strides { position: input.strides[rows], head, element: input.strides.width() },
    }
}
