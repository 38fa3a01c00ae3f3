//! Random graphs of the nodes whose lowering depends on the order of dimensions.

use fastrand::Rng;
use unladen::export::graph::{Arg, Builder, Op, Size, Value};
use unladen::export::{args, sizes};

use crate::{Built, weight};

const NODES: usize = 14;
const MAX_ELEMENTS: i64 = 4000;

/// Adds nodes that start from `input`, and makes some of their results outputs.
pub(crate) fn grow(b: &Builder, input: Value, seed: u64) {
    let (mut rng, mut values) = (Rng::with_seed(seed), vec![input]);
    while values.len() <= NODES {
        let x = values[values.len() - 1 - rng.usize(..values.len().min(2))];
        let other = values[rng.usize(..values.len())];
        // A choice that does not fit its operands is refused by the builder, and tried again.
        let Ok(y) = node(b, x, other, &mut rng) else { continue };
        let tensor = b.tensor(y).unwrap();
        let is_filled = tensor.sizes.iter().all(|size| size.lower() > 0);
        if is_filled && tensor.rank() > 0 && tensor.numel().upper() <= MAX_ELEMENTS {
            values.push(y);
        }
    }
    for index in [NODES, NODES - 1, rng.usize(1..NODES - 1)] {
        b.output(&format!("y{index}"), values[index]);
    }
}

fn node(b: &Builder, x: Value, other: Value, rng: &mut Rng) -> Built {
    let (rank, shape) = (b.rank(x)?, b.tensor(x)?.upper_shape());
    let dim = rng.usize(..rank);
    let fixed = |dim: usize| b.size(x, dim).is_ok_and(|size| size.fixed().is_some());
    let same_size = |dim: usize| b.size(x, dim).ok() == b.size(other, dim).ok();
    match rng.usize(..20) {
        0..=2 if rank == 4 && fixed(1) => convolution(b, x, shape[1], rng),
        3 if rank == 4 => pool(b, x, rng),
        4 => {
            let mut dims: Vec<usize> = (0..rank).collect();
            rng.shuffle(&mut dims);
            b.permute(x, &dims)
        }
        5 => b.flatten(x, dim, dim + 1),
        6 if fixed(dim) && shape[dim] % 2 == 0 => b.unflatten(x, dim, sizes![2, -1]),
        7 => b.unsqueeze(x, dim),
        8 if b.sizes(x)? == b.sizes(other)? => b.sub(x, other),
        9 => b.mul(x, b.mean(x, &[dim], true)?),
        10 => {
            let size = |dim: usize| if fixed(dim) && rng.bool() { shape[dim] } else { 1 };
            b.add(weight(b, &Vec::from_iter((dim..rank).map(size))), x)
        }
        11 => b.along(Op::Softmax, x, dim),
        12 if fixed(rank - 1) => {
            b.linear(x, weight(b, &[4, shape[rank - 1]]), rng.bool().then(|| weight(b, &[4])))
        }
        13 => b.matmul(x, b.transpose(b.unary(Op::Tanh, x)?, -1, -2)?),
        14 if (0..rank).all(|at| at == dim || same_size(at)) => b.cat(&[x, other], dim),
        15 => b.slice(x, dim, 1, rng.i64(2..5), 1),
        16 => b.pad(x, dim, rng.i64(0..2), 1, 0.5),
        17 if rank == 4 => b.mean(x, &[2, 3], rng.bool()),
        18 if rank > 1 && fixed(1) => b.call(Op::Prelu, args![x, weight(b, &shape[1..2])]),
        19 if rank > 1 => b.add(x, b.mean(x, &[0], false)?),
        _ => b.clamp(x, -0.75, 1.5),
    }
}

fn convolution(b: &Builder, x: Value, channels: usize, rng: &mut Rng) -> Built {
    let groups = [1, 1, channels][rng.usize(..3)];
    let (outputs, transposed) = (groups * rng.usize(1..3), rng.usize(..4) == 0);
    let (height, width) = (rng.usize(1..4), rng.usize(1..3));
    let shape = match transposed {
        true => [channels, outputs / groups, height, width],
        false => [outputs, channels / groups, height, width],
    };
    let (filter, bias) = (weight(b, &shape), rng.bool().then(|| weight(b, &[outputs])));
    let (stride, padding) = ([rng.i64(1..3), 1], [height as i64 / 2, rng.i64(0..2)]);
    b.call(
        Op::Convolution,
        args![x, filter, bias, stride, padding, [1, 1], transposed, [0, 0], groups],
    )
}

fn pool(b: &Builder, x: Value, rng: &mut Rng) -> Built {
    let (kernel, stride, padding) = ([rng.i64(2..4), 2], [2, rng.i64(1..3)], [1, rng.i64(0..2)]);
    if b.size(x, 2)?.lower() < 2 || b.size(x, 3)?.lower() < 2 {
        return b
            .call(Op::UpsampleBilinear2d, args![x, [3, 4].map(Size::from).to_vec(), rng.bool()]);
    }
    match rng.bool() {
        true => b.call(Op::MaxPool2d, args![x, kernel, stride, padding, [1, 1], rng.bool()]),
        false => {
            let (round_up, counts_padding) = (rng.bool(), rng.bool());
            b.call(
                Op::AvgPool2d,
                args![x, kernel, stride, padding, round_up, counts_padding, Arg::None],
            )
        }
    }
}
