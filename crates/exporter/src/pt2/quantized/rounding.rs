//! Recognizes how a layer's input and result are rounded to eight bits.

use crate::graph::{Arg, Node, Op, Trace, Value};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Rounding {
    /// In no way that a kernel has.
    None,
    /// The input is this value, rounded over a range that each call finds.
    Dynamic(Value),
    /// The scale and the zero point of the input, and those of the result.
    Static([f64; 4]),
}

impl Rounding {
    pub(super) fn of(trace: &Trace<'_>, input: Value, result: Value) -> Self {
        match (encoding_before(trace, input), encoding_after(trace, result)) {
            (Some([a, b]), Some([c, d])) => Self::Static([a, b, c, d]),
            _ => before_dynamic_rounding(trace, input).map_or(Self::None, Self::Dynamic),
        }
    }
}

fn encoding(rounding: &Node) -> Option<[f64; 2]> {
    Some([rounding.args[1].as_float()?, rounding.args[2].as_float()?])
}

fn encoding_before(trace: &Trace<'_>, input: Value) -> Option<[f64; 2]> {
    let source = trace.before(input, |node| matches!(node.op, Op::View | Op::Permute | Op::Clone));
    encoding(trace.made_by(source, &Op::FakeQuantize)?)
}

/// Rounding before a clamp as well as after it changes nothing.
fn encoding_after(trace: &Trace<'_>, mut result: Value) -> Option<[f64; 2]> {
    for _ in 0..Trace::MAX_SKIPPED {
        let (first, others) = trace.readers(result)?.split_first()?;
        // PyTorch dequantizes a value once for each of its readers.
        if others.iter().any(|other| other.op != first.op || other.args != first.args) {
            return None;
        }
        match first.op {
            Op::FakeQuantize => return encoding(first),
            Op::View | Op::Relu | Op::Clamp if others.is_empty() => result = first.results[0],
            _ => return None,
        }
    }
    None
}

/// `x`, if `input` is `(clamp(round(x * _) + _, -128, 127) - _) * scale`, and the scale is a 255th
/// of the range of `x`.
fn before_dynamic_rounding(trace: &Trace<'_>, input: Value) -> Option<Value> {
    let source = |arg: &Arg| {
        let is_skipped = |node: &Node| matches!(node.op, Op::View | Op::Cast | Op::Clone);
        Some(trace.before(arg.as_value()?, is_skipped))
    };
    let made_by = |arg: &Arg, op: Op| Some(&trace.made_by(source(arg)?, &op)?.args);
    let is_number = |arg: &Arg, number: f64| {
        let scalar = || trace.constant(arg.as_value()?)?.literal_scalar();
        arg.as_float().or_else(|| Some(scalar()?.to_f64())) == Some(number)
    };

    let dequantized = made_by(&input.into(), Op::Mul)?;
    let centered = made_by(&dequantized[0], Op::Sub)?;
    let clamped = made_by(&centered[0], Op::Clamp)?;
    let shifted = made_by(&clamped[0], Op::Add)?;
    let rounded = made_by(&shifted[0], Op::Round)?;
    let scaled = made_by(&rounded[0], Op::Mul)?;

    let scale = made_by(&dequantized[1], Op::Clamp)?;
    let step = made_by(&scale[0], Op::Div)?;
    let span = made_by(&step[0], Op::Sub)?;
    let top = made_by(&span[0], Op::Maximum)?;
    let greatest = made_by(&top[0], Op::Amax)?;

    let is_int8 = is_number(&clamped[1], -128.0) && is_number(&clamped[2], 127.0);
    let is_own_range = is_number(&step[1], 255.0) && source(&greatest[0]) == source(&scaled[0]);
    // A kernel has one scale for a whole row, which is coarser than one for each part of it.
    let row = trace.graph.tensor(input)?.sizes.last()?;
    let spans_rows = trace.graph.tensor(greatest[0].as_value()?)?.sizes.last()? == row;
    (is_int8 && is_own_range && spans_rows).then_some(scaled[0].as_value()?)
}
