//! Padding with a number, or with the tensor's own elements.

use super::shared::{positions, require};
use super::*;

pub(super) const OPERATORS: Table = &[
    ("pad constant_pad_nd", One(|b, a| pad(b, a, a.text("mode", "constant")))),
    ("reflection_pad1d reflection_pad2d reflection_pad3d", One(|b, a| pad(b, a, "reflect"))),
    ("replication_pad1d replication_pad2d replication_pad3d", One(|b, a| pad(b, a, "replicate"))),
    ("_pad_circular", One(|b, a| pad(b, a, "circular"))),
];

fn pad(b: &Builder, a: &Arguments, mode: &str) -> Result<Value> {
    let (x, number) = (a.x()?, a.arg_or("value", 0));
    let amounts = [a.sizes("pad"), a.sizes("padding")].concat();
    let ((pairs, odd), rank) = (amounts.as_chunks::<2>(), b.rank(x)?);
    require(odd.is_empty() && pairs.len() <= rank, "the padding does not fit the input")?;
    let mut each = (0..rank).rev().zip(pairs).filter(|(_, pair)| **pair != [0, 0]);
    let is_image = rank == 4 && pairs.len() == 2 && amounts.iter().all(|it| it.lower() >= 0);
    match mode {
        "constant" => {
            // The kernel cannot take positions away.
            let kept = each.try_fold(x, |x, (dim, [before, after])| {
                let (before, after) = (before.at_most(0), after.at_most(0));
                b.narrow(x, dim, -&before, b.size(x, dim)? + before + after)
            })?;
            let added: Vec<Size> = amounts.iter().map(|amount| amount.at_least(0)).collect();
            if added.iter().all(|amount| *amount == 0) {
                return Ok(kept);
            }
            b.call(Op::ConstantPad, args![kept, added, number])
        }
        "reflect" if is_image => b.call(Op::ReflectionPad2d, args![x, amounts]),
        "replicate" if is_image => b.call(Op::ReplicationPad2d, args![x, amounts]),
        _ => each.try_fold(x, |x, (dim, pair)| {
            b.index_select(x, dim, sources(b, b.size(x, dim)?, pair, mode)?)
        }),
    }
}

/// The position that each one of the padded dimension copies.
fn sources(b: &Builder, length: Size, [before, after]: &[Size; 2], mode: &str) -> Result<Value> {
    let (place, last) = (b.sub(positions(b, &length + before + after, 0)?, before)?, &length - 1);
    match mode {
        "reflect" => b.sub(&last, b.unary(Op::Abs, b.sub(&last, b.unary(Op::Abs, place)?)?)?),
        "replicate" => b.clamp(place, 0, last),
        "circular" => {
            // What a negative amount takes away does not wrap around.
            let first = -&before.at_most(0);
            let kept = length - &first + after.at_most(0);
            b.add(b.binary(Op::Remainder, b.sub(place, &first)?, kept)?, first)
        }
        _ => Err(invalid(format!("the mode {mode:?} is unknown"))),
    }
}
