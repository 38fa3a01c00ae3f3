//! One table row for each of PyTorch's operators, which says how to build it from the graph's.
//!
//! A row serves all overloads of its names, unless one has a row of its own such as `max.other`.
//! The forms `NAME_`, which works in place, and `NAME_copy` of a view need no rows.

mod activation;
pub(super) mod assertion;
mod attention;
pub(super) mod complex;
mod convolution;
mod einsum;
mod factory;
mod fourier;
mod index;
mod loss;
mod matrix;
mod movement;
mod norm;
mod order;
mod pad;
mod pointwise;
mod pool;
mod quantize;
mod random;
mod recurrent;
mod reduce;
mod resize;
mod sample;
mod scalar;
mod scatter;
mod shared;
mod view;

use std::collections::HashMap;
use std::sync::LazyLock;

use unladen_tensor::ScalarType;

use self::Rule::*;
use super::alias::Sharing;
use super::arguments::Arguments;
use crate::graph::{Arg, Builder, Op, Result, Size, Value, invalid};
use crate::{args, sizes};

type Run<T> = fn(&Builder, &Arguments<'_>) -> Result<T>;

/// How to convert an operator. Results are cast to their recorded element types afterwards.
#[derive(Clone, Copy)]
pub(super) enum Rule {
    /// It changes nothing, and needs no check.
    Skip,
    One(Run<Value>),
    Many(Run<Vec<Value>>),
    /// It takes several steps, and gets 16-bit floats as `f32` so that it rounds once, as in PyTorch.
    Wide(Run<Value>),
    WideMany(Run<Vec<Value>>),
    /// The result shares storage with the first argument, and is built from it by moves alone.
    View(Run<Value>),
    MaybeView(Sharing, Run<Value>),
    Views(Run<Vec<Value>>),
    /// The result is a number or a flag.
    Scalar(Run<Arg>),
}

/// Names, separated by spaces, with their rule.
type Table = &'static [(&'static str, Rule)];

const TABLES: &[Table] = &[
    activation::OPERATORS,
    assertion::OPERATORS,
    attention::OPERATORS,
    convolution::OPERATORS,
    einsum::OPERATORS,
    factory::OPERATORS,
    fourier::OPERATORS,
    index::OPERATORS,
    loss::OPERATORS,
    matrix::OPERATORS,
    movement::OPERATORS,
    norm::OPERATORS,
    order::OPERATORS,
    pad::OPERATORS,
    pointwise::OPERATORS,
    pool::OPERATORS,
    quantize::OPERATORS,
    random::OPERATORS,
    recurrent::OPERATORS,
    reduce::OPERATORS,
    resize::OPERATORS,
    sample::OPERATORS,
    scalar::OPERATORS,
    scatter::OPERATORS,
    view::OPERATORS,
];

fn rows() -> impl Iterator<Item = (&'static str, Rule)> {
    let rows = TABLES.iter().copied().flatten();
    rows.flat_map(|(names, rule)| names.split_whitespace().map(|name| (name, *rule)))
}

pub(super) struct Converter {
    pub(super) rule: Rule,
    /// Whether the result is written to the first argument.
    pub(super) in_place: bool,
    /// Whether the result has storage of its own, even if the rule is that of a view.
    pub(super) copies: bool,
}

/// The converter of an operator such as `aten.add_.Tensor` or `_operator.floordiv`.
pub(super) fn find(operator: &str) -> Option<Converter> {
    static RULES: LazyLock<HashMap<&str, Rule>> = LazyLock::new(|| rows().collect());
    let plain = |rule| Converter { rule, in_place: false, copies: false };
    let Some((name, overload)) = operator.strip_prefix("aten.").and_then(|it| it.split_once('.'))
    else {
        return RULES.get(operator).filter(|_| operator.contains('.')).copied().map(plain);
    };
    let lookup =
        |name: &str| RULES.get(&*format!("{name}.{overload}")).or(RULES.get(name)).copied();
    if let Some(rule) = lookup(name) {
        return Some(plain(rule));
    }
    if let Some(view) = name.strip_suffix("_copy") {
        return Some(Converter { rule: lookup(view)?, in_place: false, copies: true });
    }
    let rule = match name.strip_prefix("__i") {
        Some(rest) => lookup(&format!("__{rest}")),
        None => lookup(name.strip_suffix('_')?),
    };
    Some(Converter { rule: rule?, in_place: true, copies: false })
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_name_has_two_rows() {
        let mut seen = std::collections::HashSet::new();
        for (name, _) in super::rows() {
            assert!(seen.insert(name), "{name}");
        }
    }
}
