//! Turns symbolic arguments into the nodes that compute them at run time.

use std::collections::{HashMap, HashSet};

use super::error::Result;
use super::size::{Atom, Function, Symbol, SymbolSource};
use super::{Arg, Body, Graph, GraphError, Node, Op, Size, Type, Value};
use crate::args;

impl Graph {
    /// Adds the nodes that read and combine dynamic sizes, so that every integer argument is either
    /// [fixed](Size::fixed) or a value. This comes last, since other passes are
    /// simpler without such nodes.
    pub fn compute_sizes(&mut self) -> Result<()> {
        let mut body = std::mem::take(&mut self.body);
        let outcome = Scope::default().compute_in(self, &mut body);
        self.body = body;
        outcome
    }
}

#[derive(Default)]
struct Scope {
    /// Sizes that a value holds by now, each as a size that names the value.
    held: HashMap<Size, Size>,
    /// The first tensor and dimension that had each dynamic size, inputs first.
    dimensions: Vec<(Size, Value, usize)>,
    /// The sizes in `dimensions`.
    seen: HashSet<Size>,
    /// Each change to `held` with what it replaced, so that the end of a body can undo its own.
    changes: Vec<(Size, Option<Size>)>,
}

impl Scope {
    fn compute_in(&mut self, graph: &mut Graph, body: &mut Body) -> Result<()> {
        let (changes, dimensions) = (self.changes.len(), self.dimensions.len());
        body.inputs.iter().for_each(|&input| self.learn(graph, input));
        for mut node in std::mem::take(&mut body.nodes) {
            leave_one_size_open(&mut node);
            for size in node.args.iter_mut().flat_map(Arg::sizes_mut) {
                *size = Emitter { scope: self, graph, nodes: &mut body.nodes }.compute(size)?;
            }
            node.bodies.iter_mut().try_for_each(|body| self.compute_in(graph, body))?;
            node.results.iter().for_each(|&result| self.learn(graph, result));
            body.nodes.push(node);
        }
        for (size, earlier) in self.changes.drain(changes..).rev() {
            self.held.remove(&size);
            self.held.extend(earlier.map(|earlier| (size, earlier)));
        }
        for (size, ..) in self.dimensions.drain(dimensions..) {
            self.seen.remove(&size);
        }
        Ok(())
    }

    /// Notes that `value` holds `size`, and gives the size that names it.
    fn hold(&mut self, size: &Size, value: Value) -> Size {
        let held = Size::symbol(SymbolSource::Integer(value), size.lower(), size.upper());
        self.changes.push((size.clone(), self.held.insert(size.clone(), held.clone())));
        held
    }

    fn learn(&mut self, graph: &Graph, value: Value) {
        match graph.ty(value) {
            Type::Int(size) => drop(self.hold(size, value)),
            Type::Tensor(tensor) => {
                for (dim, size) in tensor.sizes.iter().enumerate() {
                    if size.fixed().is_none() && self.seen.insert(size.clone()) {
                        self.dimensions.push((size.clone(), value, dim));
                    }
                }
            }
            Type::Float | Type::Bool => {}
        }
    }
}

/// A view works out one size by itself, which saves the instructions that would compute it.
fn leave_one_size_open(node: &mut Node) {
    if let (Op::View, [_, Arg::Ints(sizes)]) = (&node.op, &mut node.args[..]) {
        let mut unknown = sizes.iter_mut().filter(|size| size.fixed() <= Some(0));
        if let (Some(size), None) = (unknown.next(), unknown.next())
            && size.fixed().is_none()
        {
            *size = (-1).into();
        }
    }
}

struct Emitter<'a> {
    scope: &'a mut Scope,
    graph: &'a mut Graph,
    nodes: &'a mut Vec<Node>,
}

impl Emitter<'_> {
    fn compute(&mut self, size: &Size) -> Result<Size> {
        if size.fixed().is_some() {
            return Ok(size.clone());
        }
        if let Some(held) = self.scope.held.get(size) {
            return Ok(held.clone());
        }
        // An expression over what the inputs tell needs no other tensor to stay alive.
        let mut solvable = true;
        size.for_each_symbol(&mut |symbol| solvable &= self.has_source(symbol));
        if let Some((source, scale, offset)) = self.find_source(size)
            && (!solvable || matches!(size.as_atom(), Some(Atom::Symbol(_))))
        {
            let (whole, tensor, dim) = source;
            let whole = self.emit(Op::SymSize, args![tensor, dim], &whole);
            let scaled = self.combine(Op::ScalarSub, whole, offset.into(), &(size * scale));
            return Ok(self.combine(Op::ScalarFloorDiv, scaled, scale.into(), size));
        }
        match size.as_atom() {
            Some(Atom::Symbol(_)) if size.value().is_some() => Ok(size.clone()),
            Some(Atom::Symbol(_)) => Err(GraphError::UnknownSize { size: size.clone() }),
            Some(Atom::Apply(function, a, b)) => self.apply(*function, a, b, size),
            None => self.sum(size),
        }
    }

    fn has_source(&self, symbol: Symbol) -> bool {
        let size = Size::atom(Atom::Symbol(symbol));
        self.scope.held.contains_key(&size) || self.find_source(&size).is_some()
    }

    /// The first dimension that is `scale * size + offset`.
    fn find_source(&self, size: &Size) -> Option<((Size, Value, usize), i64, i64)> {
        let (atoms, coefficient) = size.terms()?.pop_last()?;
        self.scope.dimensions.iter().find_map(|source| {
            let scale = source
                .0
                .terms()?
                .get(&atoms)?
                .checked_div(coefficient)
                .filter(|scale| *scale != 0)?;
            Some((source.clone(), scale, (&source.0 - size * scale).fixed()?))
        })
    }

    fn apply(&mut self, function: Function, a: &Size, b: &Size, size: &Size) -> Result<Size> {
        let op = match function {
            // The runtime's own remainder truncates, which is wrong for negative numbers.
            Function::Mod => return self.compute(&(a - a.floor_div(b) * b)),
            Function::FloorDiv => Op::ScalarFloorDiv,
            Function::Min => Op::ScalarMin,
            Function::Max => Op::ScalarMax,
        };
        let (a, b) = (self.compute(a)?, self.compute(b)?);
        Ok(self.combine(op, a, b, size))
    }

    fn sum(&mut self, size: &Size) -> Result<Size> {
        let terms = size.terms().ok_or_else(|| GraphError::UnknownSize { size: size.clone() })?;
        // Each pair is a partial result as an expression, and as it is held at run time.
        let mut sum = (Size::from(0), Size::from(0));
        for (atoms, coefficient) in terms {
            let mut term = (Size::from(coefficient), Size::from(coefficient));
            for factor in atoms.into_iter().map(Size::atom) {
                let (product, held) = (term.0 * &factor, self.compute(&factor)?);
                term = (product.clone(), self.combine(Op::ScalarMul, held, term.1, &product));
            }
            let total = sum.0 + term.0;
            sum = (total.clone(), self.combine(Op::ScalarAdd, term.1, sum.1, &total));
        }
        Ok(sum.1)
    }

    /// `a op b`, which is known to be `size`.
    fn combine(&mut self, op: Op, a: Size, b: Size, size: &Size) -> Size {
        match (&op, b.fixed()) {
            (Op::ScalarAdd | Op::ScalarSub, Some(0))
            | (Op::ScalarMul | Op::ScalarFloorDiv, Some(1)) => a,
            _ => self.emit(op, args![a, b], size),
        }
    }

    fn emit(&mut self, op: Op, args: Vec<Arg>, size: &Size) -> Size {
        if let Some(held) = self.scope.held.get(size) {
            return held.clone();
        }
        let value = self.graph.add_value(Type::Int(size.clone()));
        self.nodes.push(Node::new(op, args, vec![value]));
        self.scope.hold(size, value)
    }
}
