//! Checks that a graph is well formed after it has been built or edited.

use super::error::Result;
use super::infer::{Call, infer};
use super::model::expect_distinct;
use super::{Body, Graph, GraphError, Node, Op, Origin, Type, Value};

#[derive(Clone)]
enum Status<'a> {
    Unseen,
    Live,
    OutOfScope,
    Overwritten(&'a Op),
}

impl Graph {
    /// Checks that every value is defined once and before its uses, that nothing reads what an
    /// in-place operator overwrote, and that each node's results have the types that it gives.
    pub fn validate(&self) -> Result<()> {
        let initial = |(_, origin): &(Type, Origin)| match origin {
            Origin::Computed => Status::Unseen,
            Origin::Constant(_) | Origin::State(_) => Status::Live,
        };
        let mut scope = Scope { graph: self, status: self.values.iter().map(initial).collect() };
        scope.check_body(&self.body)?;
        for &(state, next) in &self.updates {
            let expected = self.checked_type(state)?;
            let name = &self.state(state).ok_or(GraphError::NotState { value: state })?.name;
            scope.read(next)?;
            expect_type(&format!("the next value of {name:?}"), expected, self.ty(next))?;
        }
        let states = (0..self.values.len()).filter_map(|index| self.state(Value(index)));
        expect_distinct("states", states.map(|state| &state.name))
    }
}

struct Scope<'a> {
    graph: &'a Graph,
    status: Vec<Status<'a>>,
}

impl<'a> Scope<'a> {
    fn read(&self, value: Value) -> Result<()> {
        match self.status.get(value.0) {
            Some(Status::Live) => Ok(()),
            Some(Status::Overwritten(op)) => {
                Err(GraphError::Overwritten { value, op: (*op).clone() })
            }
            _ => Err(GraphError::Undefined { value }),
        }
    }

    fn define(&mut self, value: Value) -> Result<()> {
        expect_representable(self.graph.checked_type(value)?)?;
        match std::mem::replace(&mut self.status[value.0], Status::Live) {
            Status::Unseen => Ok(()),
            _ => Err(GraphError::Redefined { value }),
        }
    }

    fn check_body(&mut self, body: &'a Body) -> Result<()> {
        body.inputs.iter().try_for_each(|&input| self.define(input))?;
        body.nodes.iter().try_for_each(|node| self.check_node(node))?;
        body.outputs.iter().try_for_each(|&output| self.read(output))
    }

    fn check_node(&mut self, node: &'a Node) -> Result<()> {
        node.operands().into_iter().try_for_each(|operand| self.read(operand))?;
        for body in &node.bodies {
            self.check_body(body)?;
            for value in body.inputs.iter().chain(body.nodes.iter().flat_map(|node| &node.results))
            {
                self.status[value.0] = Status::OutOfScope;
            }
        }
        for written in self.graph.written(&node.op, &node.args)? {
            self.status[written.0] = Status::Overwritten(&node.op);
        }
        node.results.iter().try_for_each(|&result| self.define(result))?;
        self.check_types(node)
    }

    fn check_types(&self, node: &Node) -> Result<()> {
        let Self { graph, .. } = self;
        let result = node.results.first().copied().unwrap_or(Value(graph.value_count()));
        let expected = match node.op {
            Op::Assert | Op::Custom(_) | Op::Delegate(_) => return Ok(()),
            Op::Cond | Op::Scan => graph.control_flow_types(node, result)?,
            _ => {
                let dtype = graph.tensor(result).map(|ty| ty.dtype);
                infer(&Call { graph, op: &node.op, args: &node.args, dtype, result })?
            }
        };
        let what = || format!("the results of {}", node.op);
        expect_count(&what(), expected.len(), node.results.len())?;
        let mut pairs = expected.iter().zip(&node.results);
        pairs.try_for_each(|(expected, &result)| expect_type(&what(), expected, graph.ty(result)))
    }
}

pub(super) fn expect_representable(ty: &Type) -> Result<()> {
    match ty.as_tensor() {
        Some(ty) if !ty.is_representable() => Err(GraphError::Unrepresentable { ty: ty.clone() }),
        _ => Ok(()),
    }
}

pub(super) fn expect_count(what: &str, expected: usize, found: usize) -> Result<()> {
    if expected == found {
        Ok(())
    } else {
        Err(GraphError::Count { what: what.into(), expected, found })
    }
}

pub(super) fn expect_type(what: &str, expected: &Type, found: &Type) -> Result<()> {
    if expected.may_equal(found) {
        return Ok(());
    }
    Err(GraphError::TypeMismatch {
        what: what.into(),
        expected: expected.clone(),
        found: found.clone(),
    })
}
