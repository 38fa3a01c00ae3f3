//! The conditions under which a fused node gives what its originals would.

use std::sync::OnceLock;

use unladen_kernels::elementwise::Binary;

use crate::Weights;
use crate::graph::{ConstantId, Dims, Op};

#[derive(Clone)]
pub(crate) enum Guard {
    /// The first input is an image with at least one pixel. Padding could have made one of none.
    HasPixels,
    /// The halves of a rotary embedding have this rank, so that they are joined along their rows.
    HalvesHaveRank(usize),
    /// These moves and this pool give the mean of each row of the first input, and the second input
    /// is one number.
    IsRowMean(Vec<Op>),
    /// The second matrix of an adapter is all zeros, and its product has the shape of the first
    /// input. The first plan reads the matrix, as preparing must not.
    SlotIsEmpty { b: ConstantId, is_zero: OnceLock<bool> },
}

impl Guard {
    /// `inputs` are the shapes of the fused node's inputs.
    pub(crate) fn holds(&self, inputs: &[Dims], weights: &[Weights]) -> bool {
        match self {
            Self::HasPixels => matches!(*inputs[0], [_, (1..), (1..), _]),
            &Self::HalvesHaveRank(rank) => inputs[2].len() == rank,
            Self::IsRowMean(ops) => {
                Op::RmsNorm.infer(inputs).is_ok() && is_row_mean(ops, inputs[0])
            }
            Self::SlotIsEmpty { b, is_zero } => {
                slot_result(inputs) == Some(inputs[0])
                    && *is_zero.get_or_init(|| weights[b.0].bytes().iter().all(|&byte| byte == 0))
            }
        }
    }
}

/// The shape of what an adapter adds, from those of `[y, x, A, B]` and perhaps a scale.
fn slot_result(inputs: &[Dims]) -> Option<Dims> {
    let linear = |x, filter| Op::FullyConnected { transposed: false }.infer(&[x, filter]).ok();
    let narrow = linear(inputs[1], inputs[2])?;
    let scaled = match inputs.get(4) {
        Some(&scale) => Op::Binary(Binary::Multiply).infer(&[narrow, scale]).ok()?,
        None => narrow,
    };
    linear(scaled, inputs[3])
}

/// Whether `ops` turn `rows` into the mean of each, with the last dimension kept.
fn is_row_mean(ops: &[Op], rows: Dims) -> bool {
    let Some((&width, leading)) = rows.split_last() else { return false };
    let mut dims = rows;
    for op in ops {
        let suits = match (op, &*dims) {
            (Op::GlobalAveragePool { .. }, &[_, height, across, 1]) => {
                height.checked_mul(across) == Some(width)
            }
            (Op::Mean, _) => dims.width() == width,
            _ => keeps_order(op, &dims),
        };
        match op.infer(&[dims]) {
            Ok(next) if suits => dims = next,
            _ => return false,
        }
    }
    dims.split_last() == Some((&1, leading))
}

/// Whether `op` has one input, and leaves every element of one of this shape where it is.
pub(super) fn keeps_order(op: &Op, dims: &Dims) -> bool {
    match op {
        Op::Reshape { .. }
        | Op::Copy
        | Op::Adapt { .. }
        | Op::Squeeze { .. }
        | Op::Unsqueeze { .. } => true,
        Op::Transpose { permutation } => {
            permutation.iter().filter(|&&axis| dims.get(axis) != Some(&1)).is_sorted()
        }
        _ => false,
    }
}
