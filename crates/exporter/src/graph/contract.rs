//! What a graph takes for granted of its inputs, as ranges and conditions that a runtime can check.
//!
//! A graph has symbols where a caller has only inputs. So each symbol is spelled in terms of the
//! first input that tells its value, and every other size must then agree with that.

use std::collections::HashMap;

use indexmap::IndexSet;
use unladen_program::description::{Expression, Function, Variable};

use super::size::{self, Atom};
use super::{Method, Size, Type};

impl Method {
    /// For each input, the least and the most of each of its sizes; none for one that cannot vary.
    pub(crate) fn input_ranges(&self) -> Vec<Vec<[i64; 2]>> {
        let mut ranges = vec![Vec::new(); self.graph.body.inputs.len()];
        for (variable, size) in self.variables() {
            ranges[variable.input].push(match self.source.ranges.get(size) {
                Some(range) => [*range.start(), *range.end()],
                None => [size.lower(), size.upper()],
            });
        }
        for (ranges, &input) in ranges.iter_mut().zip(&self.graph.body.inputs) {
            let is_static = match self.graph.ty(input) {
                Type::Tensor(tensor) => tensor.fixed_shape().is_some(),
                _ => self.graph.fixed_input(input).is_some(),
            };
            if is_static {
                ranges.clear();
            }
        }
        if ranges.iter().all(Vec::is_empty) { Vec::new() } else { ranges }
    }

    /// How the inputs' sizes are tied to each other, and the guards of the source.
    pub(crate) fn input_conditions(&self) -> Vec<Expression> {
        let mut variables = self.variables();
        variables.retain(|(_, size)| size.fixed().is_none());
        // A symbol is best told by a size that is nothing else.
        variables.sort_by_key(|(_, size)| match size.as_linear() {
            Some((_, 1, 0)) => 0,
            Some(_) => 1,
            None => 2,
        });
        let mut known = Known::default();
        let mut conditions = IndexSet::new();
        for (variable, size) in variables {
            conditions.extend(known.learn(variable, size));
        }
        for guard in &self.source.guards {
            if !mirrored(guard).is_some_and(|mirrored| conditions.contains(&mirrored)) {
                conditions.insert(guard.clone());
            }
        }
        conditions.into_iter().collect()
    }

    /// Each dimension of each input, and each input that is an integer.
    fn variables(&self) -> Vec<(Variable, &Size)> {
        let mut variables = Vec::new();
        for (input, &value) in self.graph.body.inputs.iter().enumerate() {
            match self.graph.ty(value) {
                Type::Tensor(tensor) => {
                    for (dim, size) in tensor.sizes.iter().enumerate() {
                        variables.push((Variable { input, dim: Some(dim) }, size));
                    }
                }
                Type::Int(size) => variables.push((Variable { input, dim: None }, size)),
                Type::Float | Type::Bool => {}
            }
        }
        variables
    }
}

/// `b == a`, if `condition` is `a == b`.
fn mirrored(condition: &Expression) -> Option<Expression> {
    let Expression::Call(Function::Eq, operands) = condition else { return None };
    Some(Expression::Call(Function::Eq, operands.iter().rev().cloned().collect()))
}

/// Sizes in terms of the inputs.
#[derive(Default)]
struct Known(HashMap<Size, Expression>);

impl Known {
    /// Notes that `variable` is `size`, and gives the condition that this puts on it.
    fn learn(&mut self, variable: Variable, size: &Size) -> Option<Expression> {
        let given = Expression::Of(variable);
        if let Some(expected) = self.spell(size) {
            return Some(given.with(Function::Eq, expected));
        }
        self.0.insert(size.clone(), given.clone());
        let (symbol, scale, offset) = size.as_linear()?;
        let multiple = plus(given, offset.checked_neg()?);
        if scale == 1 {
            self.0.insert(symbol, multiple);
            return None;
        }
        self.0.insert(symbol, multiple.clone().with(Function::FloorDiv, Expression::Int(scale)));
        let remainder = multiple.with(Function::Mod, Expression::Int(scale));
        Some(remainder.with(Function::Eq, Expression::Int(0)))
    }

    fn spell(&self, size: &Size) -> Option<Expression> {
        if let Some(known) = self.0.get(size) {
            return Some(known.clone());
        }
        let mut terms = size.terms()?;
        let offset = terms.remove(&Vec::new()).unwrap_or(0);
        let mut products = Vec::new();
        for (atoms, coefficient) in terms {
            let mut factors =
                Vec::from_iter((coefficient != 1).then_some(Expression::Int(coefficient)));
            for atom in atoms {
                factors.push(self.spell_atom(atom)?);
            }
            products.extend(factors.into_iter().reduce(|a, b| a.with(Function::Mul, b)));
        }
        let sum = products.into_iter().reduce(|a, b| a.with(Function::Add, b));
        Some(sum.map_or(Expression::Int(offset), |sum| plus(sum, offset)))
    }

    fn spell_atom(&self, atom: Atom) -> Option<Expression> {
        let Atom::Apply(function, a, b) = atom else {
            return self.0.get(&Size::atom(atom)).cloned();
        };
        let function = match function {
            size::Function::FloorDiv => Function::FloorDiv,
            size::Function::Mod => Function::Mod,
            size::Function::Min => Function::Min,
            size::Function::Max => Function::Max,
        };
        Some(self.spell(&a)?.with(function, self.spell(&b)?))
    }
}

fn plus(expression: Expression, offset: i64) -> Expression {
    match offset.checked_neg() {
        Some(0) => expression,
        Some(less @ 1..) => expression.with(Function::Sub, Expression::Int(less)),
        _ => expression.with(Function::Add, Expression::Int(offset)),
    }
}
