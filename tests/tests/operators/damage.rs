//! Changes to a call's arguments. Most keep it plausible, so that it gets past the first checks.

use fastrand::Rng;
use unladen_tensor::{DimOrder, Layout, MAX_RANK, Scalar, ScalarType};

use crate::call::{Arg, Call, MAX_ELEMENTS};

const LARGE: [i64; 8] =
    [i64::MIN, i64::MAX, i64::MIN + 1, 1 << 62, 1 << 40, -1 << 40, (1 << 31) - 1, 1 << 30];
const FLOATS: [f64; 9] =
    [0.0, -1.0, 0.3, 2.5, 1e-30, 1e30, f64::NAN, f64::INFINITY, f64::NEG_INFINITY];

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn int(rng: &mut Rng) -> i64 {
    if rng.u8(..4) == 0 { pick(rng, &LARGE) } else { rng.i64(-3..6) }
}

/// A source of tensor elements: small numbers, with or without wild ones among them.
pub(crate) fn contents(mut rng: Rng) -> impl FnMut() -> i128 {
    let kind = rng.u8(..6);
    move || match kind {
        0 | 1 => 0,
        2 => 1,
        3 => rng.i128(..),
        4 => int(&mut rng).into(),
        _ => rng.i128(0..2),
    }
}

pub(crate) fn damage(call: &mut Call, rng: &mut Rng) {
    for _ in 0..rng.usize(1..4) {
        let at = rng.usize(..call.args.len());
        match rng.u8(..18) {
            0 => call.args[at].1 = Arg::None,
            1 => call.args[at].1 = call.args[rng.usize(..call.args.len())].1.clone(),
            2 | 3 => change_dtype(call, rng),
            4..=6 => {
                let size = rng.usize(..3);
                change_size(call, rng, size);
            }
            7 | 8 => {
                // Only an empty tensor can have a huge size.
                change_size(call, rng, 0);
                let size = pick(rng, &[1 << 20, 1 << 31, 1 << 45]);
                change_size(call, rng, size);
            }
            9 | 10 => enlarge_ints(call, rng),
            _ => change_argument(&mut call.args[at].1, rng),
        }
    }
}

fn layouts(call: &mut Call) -> impl Iterator<Item = &mut Layout> {
    call.args.iter_mut().flat_map(|(_, arg)| arg.layouts())
}

fn any_dtype(rng: &mut Rng) -> ScalarType {
    ScalarType::from_code(rng.i64(0..=16)).expect("every number up to 16 is a dtype")
}

fn replace(layout: &mut Layout, dtype: ScalarType, shape: &[usize]) {
    let new = Layout::new(dtype, shape).ok().filter(|new| new.numel() <= MAX_ELEMENTS);
    *layout = new.map_or(*layout, |new| new.with_dim_order(layout.dim_order()).unwrap_or(new));
}

/// Replaces one dtype wherever it appears.
fn change_dtype(call: &mut Call, rng: &mut Rng) {
    let dtypes: Vec<_> = layouts(call).map(|layout| layout.dtype()).collect();
    let (old, new) = (rng.choice(dtypes), any_dtype(rng));
    for layout in layouts(call).filter(|layout| Some(layout.dtype()) == old) {
        replace(layout, new, &{ *layout.shape() });
    }
}

fn ints(call: &mut Call) -> impl Iterator<Item = &mut i64> {
    call.args.iter_mut().flat_map(|(_, arg)| match arg {
        Arg::Scalar(Scalar::Int(value)) => std::slice::from_mut(value),
        Arg::Ints(items) => items,
        _ => &mut [],
    })
}

/// Large numbers that may cancel out, as a large padding does with a large stride.
fn enlarge_ints(call: &mut Call, rng: &mut Rng) {
    let large = pick(rng, &LARGE);
    for value in ints(call) {
        *value = pick(rng, &[*value, *value, *value, large, large / 2, large.wrapping_neg()]);
    }
}

/// Replaces one size wherever it appears.
fn change_size(call: &mut Call, rng: &mut Rng, new: usize) {
    let sizes: Vec<_> = layouts(call).flat_map(|layout| layout.shape().to_vec()).collect();
    let Some(old) = rng.choice(sizes) else { return };
    if rng.bool() {
        ints(call).filter(|value| **value == old as i64).for_each(|value| *value = new as i64);
    }
    for layout in layouts(call) {
        let mut shape = *layout.shape();
        shape.iter_mut().filter(|size| **size == old).for_each(|size| *size = new);
        replace(layout, layout.dtype(), &shape);
    }
}

fn change_list<T>(items: &mut Vec<T>, item: T, rng: &mut Rng) {
    match (rng.u8(..6), items.len()) {
        (0, _) | (_, 0) => items.push(item),
        (1, len) => items.truncate(rng.usize(..len)),
        (_, len) => items[rng.usize(..len)] = item,
    }
}

fn change_argument(arg: &mut Arg, rng: &mut Rng) {
    match arg {
        Arg::Scalar(Scalar::Bool(value)) => *value = !*value,
        Arg::Scalar(Scalar::Double(value)) => *value = pick(rng, &FLOATS),
        Arg::Scalar(value) if rng.u8(..8) == 0 => *value = pick(rng, &FLOATS).into(),
        Arg::Scalar(_) | Arg::None => *arg = Arg::Scalar(int(rng).into()),
        Arg::Text(text) => text.push('?'),
        Arg::Ints(items) => change_list(items, int(rng), rng),
        Arg::Doubles(items) => change_list(items, pick(rng, &FLOATS), rng),
        Arg::Bools(items) => change_list(items, rng.bool(), rng),
        Arg::Tensor(layout) => change_layout(layout, rng),
        Arg::Tensors(items) => {
            let mut item = rng.choice(&*items).copied().flatten().filter(|_| rng.u8(..8) > 0);
            item.iter_mut().for_each(|layout| change_layout(layout, rng));
            change_list(items, item, rng);
        }
    }
}

fn change_layout(layout: &mut Layout, rng: &mut Rng) {
    let (mut dtype, mut shape) = (layout.dtype(), layout.shape().to_vec());
    match rng.u8(..8) {
        0 => dtype = any_dtype(rng),
        1 => shape.resize(MAX_RANK, 1),
        2 | 3 => {
            let mut order = layout.dim_order().to_vec();
            rng.shuffle(&mut order);
            let order = DimOrder::new(&order).expect("a permutation");
            *layout = layout.with_dim_order(order).expect("the same rank");
        }
        _ => change_list(&mut shape, rng.usize(..5), rng),
    }
    replace(layout, dtype, &shape);
}
