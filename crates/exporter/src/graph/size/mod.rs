//! Integers that may be known only at run time, with bounds that are known now.

mod quotient;
mod traits;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::Value;

/// The most symbols and operations in one expression. Repeated squaring would otherwise let a
/// small file take any amount of memory.
const MAX_WEIGHT: usize = 400;

/// An integer expression over a method's dynamic dimensions.
///
/// Expressions are kept as sums of products, so `2 * (n + 1) - n` equals `n + 2`. Equal
/// expressions have equal values; unequal ones may too. Arithmetic never panics: after an overflow
/// or a division by zero the size is invalid, and a builder refuses it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Size(Repr);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Repr {
    Fixed(i64),
    Sum(Arc<Sum>),
    Invalid,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Sum {
    terms: Terms,
    bounds: Bounds,
    weight: usize,
}

/// Sorted products of atoms, each with its coefficient. The empty product is the constant term.
pub(super) type Terms = BTreeMap<Vec<Atom>, i64>;
type Bounds = (i64, i64);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Atom {
    Symbol(Symbol),
    Apply(Function, Size, Size),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Function {
    FloorDiv,
    Mod,
    Min,
    Max,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Symbol {
    pub(super) source: SymbolSource,
    pub(super) bounds: Bounds,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum SymbolSource {
    /// Set by the shapes of the method's inputs.
    Declared(u32),
    /// The contents of an integer value.
    Integer(Value),
    /// The dimension of a result that depends on the operator's data.
    Extent(Value, usize),
}

impl Size {
    pub(super) fn symbol(source: SymbolSource, min: i64, max: i64) -> Self {
        Self::atom(Atom::Symbol(Symbol { source, bounds: (min, max) }))
    }

    pub(super) fn atom(atom: Atom) -> Self {
        Self::from_terms(Terms::from([(vec![atom], 1)]))
    }

    pub(super) fn from_terms(mut terms: Terms) -> Self {
        terms.retain(|_, coefficient| *coefficient != 0);
        if terms.keys().all(Vec::is_empty) {
            return Self(Repr::Fixed(terms.into_values().next().unwrap_or(0)));
        }
        let weight = terms.keys().flatten().map(Atom::weight).sum();
        if weight > MAX_WEIGHT {
            return Self(Repr::Invalid);
        }
        let bounds = terms.iter().fold((0_i64, 0_i64), |sum, (atoms, &coefficient)| {
            let term = atoms.iter().map(Atom::bounds).fold((coefficient, coefficient), product);
            (sum.0.saturating_add(term.0), sum.1.saturating_add(term.1))
        });
        Self(Repr::Sum(Arc::new(Sum { terms, bounds, weight })))
    }

    /// The terms of a valid size.
    pub(super) fn terms(&self) -> Option<Terms> {
        match &self.0 {
            Repr::Fixed(0) => Some(Terms::new()),
            Repr::Fixed(value) => Some(Terms::from([(Vec::new(), *value)])),
            Repr::Sum(sum) => Some(sum.terms.clone()),
            Repr::Invalid => None,
        }
    }

    /// The value, if it is the same in every call.
    pub fn fixed(&self) -> Option<i64> {
        match self.0 {
            Repr::Fixed(value) => Some(value),
            _ => None,
        }
    }

    /// The integer value that holds this size, if it is exactly one. After
    /// [`Graph::compute_sizes`](super::Graph::compute_sizes), that is so for every argument that is
    /// not [`fixed`](Self::fixed).
    pub(crate) fn value(&self) -> Option<Value> {
        match self.as_atom()? {
            Atom::Symbol(Symbol { source: SymbolSource::Integer(value), .. }) => Some(*value),
            _ => None,
        }
    }

    pub(super) fn as_atom(&self) -> Option<&Atom> {
        let Repr::Sum(sum) = &self.0 else { return None };
        match sum.terms.first_key_value() {
            Some((atoms, 1)) if sum.terms.len() == 1 && atoms.len() == 1 => atoms.first(),
            _ => None,
        }
    }

    /// A number that the size is never below.
    pub fn lower(&self) -> i64 {
        self.bounds().0
    }

    /// A number that the size is never above.
    pub fn upper(&self) -> i64 {
        self.bounds().1
    }

    fn bounds(&self) -> Bounds {
        match &self.0 {
            Repr::Fixed(value) => (*value, *value),
            Repr::Sum(sum) => sum.bounds,
            Repr::Invalid => (i64::MIN, i64::MAX),
        }
    }

    /// Whether no step of the expression overflowed or divided by zero.
    pub(crate) fn is_valid(&self) -> bool {
        self.0 != Repr::Invalid
    }

    /// Whether the bounds prove that this is never above `other`.
    pub(crate) fn is_at_most(&self, other: &Self) -> bool {
        self.is_valid() && (self.upper() <= other.lower() || (other - self).lower() >= 0)
    }

    /// Whether the bounds prove that this never equals `other`.
    pub(crate) fn differs_from(&self, other: &Self) -> bool {
        let difference = self - other;
        difference.lower() > 0 || difference.upper() < 0
    }

    /// The product of `sizes`, which is 1 for none.
    pub fn product<'a>(sizes: impl IntoIterator<Item = &'a Self>) -> Self {
        sizes.into_iter().fold(1.into(), |product, size| product * size)
    }

    /// The quotient, rounded down.
    pub fn floor_div(&self, divisor: impl Into<Self>) -> Self {
        let divisor = divisor.into();
        self.simplified_quotient(&divisor)
            .unwrap_or_else(|| self.apply(Function::FloorDiv, divisor))
    }

    /// The quotient by a positive divisor, rounded up.
    pub fn ceil_div(&self, divisor: impl Into<Self>) -> Self {
        let divisor = divisor.into();
        (self + &divisor - 1).floor_div(divisor)
    }

    /// The remainder, which has the sign of the divisor.
    pub fn modulo(&self, divisor: impl Into<Self>) -> Self {
        let divisor = divisor.into();
        let remainder = self - self.floor_div(&divisor) * &divisor;
        if remainder.fixed().is_some() || remainder == *self || divisor.lower() < 1 {
            return remainder;
        }
        self.apply(Function::Mod, divisor)
    }

    /// The smaller of the two.
    pub fn at_most(&self, other: impl Into<Self>) -> Self {
        self.extreme(Function::Min, other.into())
    }

    /// The larger of the two.
    pub fn at_least(&self, other: impl Into<Self>) -> Self {
        self.extreme(Function::Max, other.into())
    }

    /// A position in a dimension of `length`, where negative ones count from the end.
    pub(crate) fn wrapped(&self, length: &Self) -> Self {
        if self.lower() >= 0 {
            return self.clone();
        }
        let is_negative = if self.upper() < 0 { 1.into() } else { (-self).at_least(0).at_most(1) };
        self + length * is_negative
    }

    /// The start and end of a Python slice of a dimension of this length, each within it.
    pub(crate) fn clamp_range(&self, start: Option<&Self>, end: Option<&Self>) -> (Self, Self) {
        let clamp = |position: &Self| position.wrapped(self).at_least(0).at_most(self);
        (start.map_or(0.into(), clamp), end.map_or_else(|| self.clone(), clamp))
    }

    fn extreme(&self, function: Function, other: Self) -> Self {
        let (smaller, larger) = if self.is_at_most(&other) {
            (self, &other)
        } else if other.is_at_most(self) {
            (&other, self)
        } else {
            return self.min(&other).apply(function, self.max(&other).clone());
        };
        if function == Function::Min { smaller.clone() } else { larger.clone() }
    }

    fn apply(&self, function: Function, other: Self) -> Self {
        if !self.is_valid() || !other.is_valid() {
            return Self(Repr::Invalid);
        }
        let atom = Atom::Apply(function, self.clone(), other);
        match atom.bounds() {
            (low, high) if low == high => low.into(),
            _ => Self::atom(atom),
        }
    }

    /// The symbol, the scale and the offset, if it is `scale * symbol + offset`.
    pub(crate) fn as_linear(&self) -> Option<(Self, i64, i64)> {
        let mut terms = self.terms()?;
        let offset = terms.remove(&Vec::new()).unwrap_or(0);
        let (atoms, scale) = terms.pop_first().filter(|_| terms.is_empty())?;
        match &atoms[..] {
            [symbol @ Atom::Symbol(_)] => Some((Self::atom(symbol.clone()), scale, offset)),
            _ => None,
        }
    }

    /// Whether the shapes of the method's inputs do not settle it.
    pub(crate) fn depends_on_data(&self) -> bool {
        let mut depends = false;
        self.for_each_symbol(&mut |it| depends |= !matches!(it.source, SymbolSource::Declared(_)));
        depends
    }

    /// Its value where each symbol has the one in `symbols`.
    pub(crate) fn evaluate(&self, symbols: &HashMap<Self, i64>) -> Option<i64> {
        let Repr::Sum(sum) = &self.0 else { return self.fixed() };
        let factor = |atom: &Atom| {
            let Atom::Apply(function, a, b) = atom else {
                return symbols.get(&Self::atom(atom.clone())).copied();
            };
            let (a, b) = (Self::from(a.evaluate(symbols)?), b.evaluate(symbols)?);
            match function {
                Function::FloorDiv => a.floor_div(b),
                Function::Mod => a.modulo(b),
                Function::Min => a.at_most(b),
                Function::Max => a.at_least(b),
            }
            .fixed()
        };
        sum.terms.iter().try_fold(0_i64, |sum, (atoms, &coefficient)| {
            sum.checked_add(atoms.iter().try_fold(coefficient, |n, it| n.checked_mul(factor(it)?))?)
        })
    }

    /// The same expression over other values. `renumber` must keep their order.
    pub(super) fn renumbered(&self, renumber: &dyn Fn(Value) -> Value) -> Self {
        let Repr::Sum(sum) = &self.0 else { return self.clone() };
        let atom = |atom: &Atom| match *atom {
            Atom::Apply(function, ref a, ref b) => {
                Atom::Apply(function, a.renumbered(renumber), b.renumbered(renumber))
            }
            Atom::Symbol(Symbol { source, bounds }) => {
                let source = match source {
                    SymbolSource::Integer(value) => SymbolSource::Integer(renumber(value)),
                    SymbolSource::Extent(value, dim) => SymbolSource::Extent(renumber(value), dim),
                    SymbolSource::Declared(_) => source,
                };
                Atom::Symbol(Symbol { source, bounds })
            }
        };
        let terms = sum.terms.iter().map(|(atoms, &n)| (atoms.iter().map(atom).collect(), n));
        Self(Repr::Sum(Arc::new(Sum { terms: terms.collect(), ..**sum })))
    }

    /// Adds the values that it is read from.
    pub(super) fn list_sources(&self, values: &mut Vec<Value>) {
        self.for_each_symbol(&mut |symbol| match symbol.source {
            SymbolSource::Integer(value) | SymbolSource::Extent(value, _) => values.push(value),
            SymbolSource::Declared(_) => {}
        });
    }

    /// Calls `visit` with each symbol in the expression.
    pub(super) fn for_each_symbol(&self, visit: &mut dyn FnMut(Symbol)) {
        let Repr::Sum(sum) = &self.0 else { return };
        for atom in sum.terms.keys().flatten() {
            match atom {
                Atom::Symbol(symbol) => visit(*symbol),
                Atom::Apply(_, a, b) => [a, b].iter().for_each(|size| size.for_each_symbol(visit)),
            }
        }
    }

    fn plus(&self, other: &Self) -> Option<Self> {
        if let (Some(a), Some(b)) = (self.fixed(), other.fixed()) {
            return a.checked_add(b).map(Self::from);
        }
        let mut terms = self.terms()?;
        for (atoms, coefficient) in other.terms()? {
            accumulate(&mut terms, atoms, coefficient)?;
        }
        Some(Self::from_terms(terms))
    }

    fn minus(&self, other: &Self) -> Option<Self> {
        self.plus(&-other)
    }

    fn times(&self, other: &Self) -> Option<Self> {
        if let (Some(a), Some(b)) = (self.fixed(), other.fixed()) {
            return a.checked_mul(b).map(Self::from);
        }
        let (mut terms, right) = (Terms::new(), other.terms()?);
        for (left_atoms, left) in self.terms()? {
            for (right_atoms, right) in &right {
                let mut atoms = [&left_atoms[..], right_atoms].concat();
                atoms.sort();
                accumulate(&mut terms, atoms, left.checked_mul(*right)?)?;
            }
        }
        Some(Self::from_terms(terms))
    }

    fn weight(&self) -> usize {
        if let Repr::Sum(sum) = &self.0 { sum.weight } else { 0 }
    }
}

impl Atom {
    fn weight(&self) -> usize {
        match self {
            Self::Symbol(_) => 1,
            Self::Apply(_, a, b) => 1 + a.weight() + b.weight(),
        }
    }

    fn bounds(&self) -> Bounds {
        let (function, a, b) = match self {
            Self::Symbol(symbol) => return symbol.bounds,
            Self::Apply(function, a, b) => (function, a.bounds(), b.bounds()),
        };
        match function {
            // A divisor of zero fails at run time, so it need not widen the bounds.
            Function::FloorDiv if b.0 >= 0 => corners(a, (b.0.max(1), b.1.max(1)), floor_div),
            Function::FloorDiv => product(a, (-1, 1)),
            Function::Mod => (0, b.1.saturating_sub(1)),
            Function::Min => (a.0.min(b.0), a.1.min(b.1)),
            Function::Max => (a.0.max(b.0), a.1.max(b.1)),
        }
    }
}

fn accumulate(terms: &mut Terms, atoms: Vec<Atom>, coefficient: i64) -> Option<()> {
    let total = terms.entry(atoms).or_insert(0);
    *total = total.checked_add(coefficient)?;
    Some(())
}

fn corners(a: Bounds, b: Bounds, function: fn(i64, i64) -> i64) -> Bounds {
    let values = [(a.0, b.0), (a.0, b.1), (a.1, b.0), (a.1, b.1)].map(|(a, b)| function(a, b));
    values.iter().fold((i64::MAX, i64::MIN), |(low, high), &v| (low.min(v), high.max(v)))
}

fn product(a: Bounds, b: Bounds) -> Bounds {
    corners(a, b, i64::saturating_mul)
}

fn floor_div(a: i64, b: i64) -> i64 {
    a.saturating_div(b) - i64::from(a.wrapping_rem(b) != 0 && (a < 0) != (b < 0))
}
