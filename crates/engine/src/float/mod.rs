//! The kernels of float nodes. All compute in `f32`.

mod attention;
mod bottleneck;
mod convolution;
mod positions;
mod prepacked;
mod product;
mod reduction;
mod rotary;
mod rows;

use unladen_kernels::pool::Pooling;

pub(crate) use self::attention::{Attention, AttentionShapes};
use self::reduction::{Reduce, Reduction};
use crate::graph::{Node, Op};
use crate::kernel::{Kernel, Prepare};
use crate::options::Options;

/// The kernel of a node, unless the plan handles it without one.
pub(crate) fn prepare(
    node: &Node,
    context: &Prepare<'_>,
    options: Options,
) -> Option<Box<dyn Kernel>> {
    let Options { isa, bf16_activations, .. } = options;
    let reduction = match node.op {
        Op::FullyConnected { transposed } => {
            return Some(Box::new(product::FullyConnected { isa, transposed, bf16_activations }));
        }
        Op::BatchMatMul { transposed } => {
            return Some(Box::new(product::BatchMatMul { isa, transposed }));
        }
        Op::Convolution(convolution) => {
            return Some(Box::new(convolution::Convolve::new(convolution, node, context)));
        }
        Op::Bottleneck(bottleneck) => {
            return Some(Box::new(bottleneck::Block::new(bottleneck, node, context)));
        }
        Op::Rotary { sign } => return Some(Box::new(rotary::Rotary { isa, sign })),
        Op::MaxPool(ref window) => Reduction::Pool(Pooling::Max, window.into()),
        Op::AveragePool(ref window) => Reduction::Pool(Pooling::Average, window.into()),
        Op::GlobalAveragePool { .. } => Reduction::GlobalAverage,
        Op::ArgMaxPool { ref window, .. } => Reduction::ArgMax(window.into()),
        Op::ResizeBilinear { align_corners, .. } => Reduction::Resize { align_corners },
        Op::Mean => return Some(Box::new(rows::Mean { isa })),
        Op::Any => return Some(Box::new(rows::Any)),
        Op::Unary(_)
        | Op::Binary(_)
        | Op::Clamp
        | Op::Softmax
        | Op::GuardedSoftmax
        | Op::LayerNorm { .. }
        | Op::RmsNorm
        | Op::Where
        | Op::Convert
        | Op::Copy
        | Op::EmptySlot
        | Op::Transpose { .. }
        | Op::Reshape { .. }
        | Op::Slice { .. }
        | Op::Pad { .. }
        | Op::Concat { .. }
        | Op::View(_)
        | Op::Expand(_)
        | Op::ExpandLike
        | Op::Narrow { .. }
        | Op::Squeeze { .. }
        | Op::Unsqueeze { .. }
        | Op::Adapt { .. } => return None,
    };
    Some(Box::new(Reduce { isa, reduction }))
}
