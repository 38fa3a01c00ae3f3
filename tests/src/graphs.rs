//! Random graphs for tests and for the fuzzer. They mix nodes that XNNPACK takes, operators that only
//! the engine lifts, operators that stay apart, and state.
//!
//! No node enlarges its input by much, so rounding errors stay far below a wrong result.

use fastrand::Rng;
use unladen::ScalarType;
use unladen::export::graph::{Arg, Builder, GraphError, Method, Op, Size, Value};
use unladen::export::{Constant, args, sizes};

use crate::lowering::{numbers, weight};

type Built = Result<Value, GraphError>;

const MAX_NODES: usize = 14;
const MAX_ELEMENTS: i64 = 6000;
/// On both sides of the widths of vectors and tiles.
const WIDTHS: [usize; 10] = [1, 2, 3, 4, 4, 7, 8, 16, 17, 32];
const UNARY: [Op; 12] = [
    Op::Abs,
    Op::Clone,
    Op::Cos,
    Op::Elu,
    Op::Gelu,
    Op::HardSwish,
    Op::LeakyRelu,
    Op::Neg,
    Op::Relu,
    Op::Sigmoid,
    Op::Sin,
    Op::Tanh,
];

/// A function of images, with the largest and the smallest shape that it takes.
///
/// The first seed chooses the input, and each of the others a node. So a change to one seed leaves
/// the nodes before it alone.
pub fn random_graph(seeds: impl IntoIterator<Item = u64>) -> (Method, [Vec<usize>; 2]) {
    let mut rngs = seeds.into_iter().map(Rng::with_seed);
    let (b, rng) = (Builder::new(), &mut rngs.next().unwrap_or(Rng::with_seed(0)));
    let largest = vec![rng.usize(1..3), width(rng), rng.usize(2..13), rng.usize(2..13)];
    let shrink = |(dim, &size)| if dim != 1 && rng.bool() { rng.usize(1..=size) } else { size };
    let smallest = Vec::from_iter(largest.iter().enumerate().map(shrink));
    let size = |(&least, &most)| b.dynamic(least as i64..=most as i64);
    let sizes: Vec<Size> = smallest.iter().zip(&largest).map(size).collect();

    let mut values = vec![b.input("x", ScalarType::F32, sizes).unwrap()];
    for (number, mut rng) in rngs.enumerate() {
        let x = values[values.len() - 1 - rng.usize(..4) / 3 % values.len()];
        let other = values[rng.usize(..values.len())];
        // A choice that does not fit its operands is refused by the builder.
        let Ok(y) = node(&b, number, x, other, &mut rng) else { continue };
        let tensor = b.tensor(y).unwrap();
        let is_filled = tensor.sizes.iter().all(|size| size.lower() > 0);
        if is_filled && tensor.rank() > 0 && tensor.numel().upper() <= MAX_ELEMENTS {
            values.push(y);
        }
        if values.len() > MAX_NODES {
            break;
        }
    }
    let mut recent = values.iter().rev();
    let outputs = [recent.next(), recent.next().filter(|_| rng.bool()), rng.choice(&values)];
    for (index, &value) in outputs.into_iter().flatten().enumerate() {
        b.output(&format!("y{index}"), value);
    }
    (b.finish("forward").unwrap(), [largest, smallest])
}

fn width(rng: &mut Rng) -> usize {
    WIDTHS[rng.usize(..WIDTHS.len())]
}

/// A weight whose products with numbers of about 1 are of about 1 too.
fn filter(b: &Builder, shape: &[usize], summed: usize) -> Value {
    let values = numbers(shape, (summed as f32).sqrt().recip());
    b.constant(Constant::from_slice(&values, shape).unwrap())
}

fn node(b: &Builder, number: usize, x: Value, other: Value, rng: &mut Rng) -> Built {
    let (rank, shape) = (b.rank(x)?, b.tensor(x)?.upper_shape());
    let (dim, last) = (rng.usize(..rank), shape[rank - 1]);
    let fixed = |dim: usize| b.size(x, dim).is_ok_and(|size| size.fixed().is_some());
    let same_size = |dim: usize| b.size(x, dim).ok() == b.size(other, dim).ok();
    let same_sizes = b.sizes(x)? == b.sizes(other)?;
    let similarity = || {
        let keys = b.transpose(b.unary(Op::Tanh, x)?, -1, -2)?;
        b.mul(b.matmul(x, keys)?, 1.0 / last as f64)
    };
    match rng.usize(..44) {
        0..=4 if rank == 4 && fixed(1) => convolution(b, x, shape[1], rng),
        5 | 6 if rank == 4 => pool(b, x, rng),
        7 | 8 => {
            let mut dims: Vec<usize> = (0..rank).collect();
            rng.shuffle(&mut dims);
            b.permute(x, &dims)
        }
        9 => b.flatten(x, dim, dim + 1),
        10 if fixed(dim) && shape[dim] % 2 == 0 => b.unflatten(x, dim, sizes![2, -1]),
        11 => b.unsqueeze(x, dim),
        12 | 13 if same_sizes => {
            let op = rng.choice([Op::Add, Op::Sub, Op::Minimum, Op::Maximum]).unwrap();
            b.binary(op, x, other)
        }
        14 => b.mul(x, b.unary(Op::Sigmoid, b.mean(x, &[dim], true)?)?),
        15 => {
            let size = |dim: usize| if fixed(dim) && rng.bool() { shape[dim] } else { 1 };
            let constant = weight(b, &Vec::from_iter((dim..rank).map(size)));
            b.binary(rng.choice([Op::Add, Op::Sub, Op::Mul]).unwrap(), constant, x)
        }
        16 => b.along(Op::Softmax, x, dim),
        17 if fixed(rank - 1) => {
            let outputs = width(rng);
            b.linear(
                x,
                filter(b, &[outputs, last], last),
                rng.bool().then(|| weight(b, &[outputs])),
            )
        }
        18 => similarity(),
        19 => b.matmul(b.along(Op::Softmax, similarity()?, -1)?, x),
        20 if (0..rank).all(|at| at == dim || same_size(at)) => b.cat(&[x, other], dim),
        21 => b.slice(x, dim, rng.i64(0..3), rng.i64(2..9), 1),
        22 => b.pad(x, dim, rng.i64(0..3), rng.i64(0..3), [0.0, 0.5][rng.usize(..2)]),
        23 if rank == 4 => b.mean(x, &[2, 3], rng.bool()),
        24 if rank > 1 && fixed(1) => b.call(Op::Prelu, args![x, weight(b, &shape[1..2])]),
        25 if rank > 1 => b.add(x, b.mean(x, &[0], false)?),
        26 => b.select(x, dim, rng.i64(0..b.size(x, dim)?.lower())),
        27 => b.div(x, b.add(b.unary(Op::Abs, x)?, 1.0)?),
        28 => b.silu(x),
        29 => b.clamp(x, -0.75, 1.5),
        30 => b.choose(b.binary(Op::Gt, step(b, x, dim)?, 0.5)?, x, b.unary(Op::Tanh, x)?),
        31 if rank > 1 => masked_attention(b, x, similarity()?, rng),
        32 if fixed(rank - 1) && last > 2 => {
            let [scale, bias] = [(); 2].map(|()| rng.bool().then(|| weight(b, &[last])));
            b.call(Op::LayerNorm, args![x, sizes![last as i64], scale, bias, 0.1])
        }
        33 => b.rms_norm(x, 0.1),
        34 => b.call(Op::Flip, args![x, [dim as i64]]),
        35 => b.unary(Op::Atan, x),
        36 if rank < 5 => {
            let mut sizes = b.sizes(x)?;
            sizes.insert(dim, 2.into());
            b.expand(b.unsqueeze(x, dim)?, sizes)
        }
        37 => b.slice(x, dim, rng.i64(0..2), i64::MAX, 2),
        38 | 39 if fixed(rank - 1) => with_state(b, number, x, last, rng),
        40 if rank > 1 && fixed(1) => {
            let vector = weight(b, &shape[1..2]);
            let variance = b.unary(Op::Exp, vector)?;
            b.call(Op::BatchNorm, args![x, vector, vector, vector, variance, 1e-3])
        }
        _ => b.unary(rng.choice(UNARY).unwrap(), x),
    }
}

/// The position along `dim` of each element of `x`. Comparisons of these do not depend on rounding.
fn step(b: &Builder, x: Value, dim: usize) -> Built {
    let mut positions = b.arange(b.size(x, dim)?, ScalarType::F32)?;
    for _ in dim + 1..b.rank(x)? {
        positions = b.unsqueeze(positions, -1)?;
    }
    Ok(positions)
}

/// Causal attention as PyTorch writes it, in which the first query may see no key.
fn masked_attention(b: &Builder, x: Value, scores: Value, rng: &mut Rng) -> Built {
    let rank = b.rank(scores)?;
    let comparison = if rng.bool() { Op::Lt } else { Op::Le };
    let sees = b.binary(comparison, step(b, scores, rank - 1)?, step(b, scores, rank - 2)?)?;
    let [zero, hidden] = [0.0, f64::NEG_INFINITY].map(|it| b.operand(it, ScalarType::F32));
    let scores = b.add(scores, b.choose(sees, zero?, hidden?)?)?;
    let is_seen = b.unary(Op::LogicalNot, b.binary(Op::Eq, scores, f64::NEG_INFINITY)?)?;
    let is_blind = b.unary(Op::LogicalNot, b.reduce(Op::Any, is_seen, &[-1], true)?)?;
    b.matmul(b.choose(is_blind, 0.0, b.along(Op::Softmax, scores, -1)?)?, x)
}

/// Adds a row that is kept between calls, from before or after its update.
fn with_state(b: &Builder, number: usize, x: Value, width: usize, rng: &mut Rng) -> Built {
    let state = b.zeroed_state(&format!("state{number}"), ScalarType::F32, &[width])?;
    let rows = b.unsqueeze(x, 0)?;
    let mean = b.mean(rows, &Vec::from_iter(0..b.rank(x)?), false)?;
    let next = b.unary(Op::Tanh, b.add(state, mean)?)?;
    b.update(state, next)?;
    b.add(x, if rng.bool() { state } else { next })
}

fn convolution(b: &Builder, x: Value, channels: usize, rng: &mut Rng) -> Built {
    let groups = [1, 1, 1, channels, channels, 2 - channels % 2][rng.usize(..6)];
    let outputs = if groups == 1 { width(rng) } else { groups * rng.usize(1..3) };
    let transposed = rng.usize(..5) == 0;
    let kernel = pair(rng, &[1, 1, 2, 3, 3, 3, 5]);
    let [height, width] = kernel.map(|size| size as usize);
    let shape = match transposed {
        true => [channels, outputs / groups, height, width],
        false => [outputs, channels / groups, height, width],
    };
    let filter = filter(b, &shape, channels / groups * height * width);
    let bias = rng.bool().then(|| weight(b, &[outputs]));
    let (stride, dilation) = (pair(rng, &[1, 1, 1, 2, 3]), pair(rng, &[1, 1, 1, 1, 2]));
    let padding = if rng.bool() { kernel.map(|size| size / 2) } else { pair(rng, &[0, 1, 2]) };
    let extra = stride.map(|stride| if transposed { rng.i64(0..stride) } else { 0 });
    b.call(
        Op::Convolution,
        args![x, filter, bias, stride, padding, dilation, transposed, extra, groups],
    )
}

/// Two of `choices`, which are mostly equal.
fn pair(rng: &mut Rng, choices: &[i64]) -> [i64; 2] {
    let [first, second] = [(); 2].map(|()| choices[rng.usize(..choices.len())]);
    [first, if rng.usize(..3) == 0 { second } else { first }]
}

fn pool(b: &Builder, x: Value, rng: &mut Rng) -> Built {
    let (kernel, stride) = (pair(rng, &[1, 2, 3, 3]), pair(rng, &[1, 2, 2, 3]));
    let padding = kernel.map(|size| rng.i64(0..=size / 2));
    let (round_up, counts_padding) = (rng.bool(), rng.bool());
    match rng.usize(..5) {
        0 => {
            let sizes = pair(rng, &[1, 3, 4, 9]).map(Size::from);
            b.call(Op::UpsampleBilinear2d, args![x, sizes.to_vec(), rng.bool()])
        }
        1 | 2 => b.call(Op::MaxPool2d, args![x, kernel, stride, padding, [1, 1], round_up]),
        _ => b.call(
            Op::AvgPool2d,
            args![x, kernel, stride, padding, round_up, counts_padding, Arg::None],
        ),
    }
}
