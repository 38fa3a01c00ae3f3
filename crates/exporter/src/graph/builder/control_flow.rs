//! Branches and loops.

use unladen_tensor::ScalarType;

use super::Builder;
use crate::args;
use crate::graph::error::Result;
use crate::graph::size::SymbolSource;
use crate::graph::validate::{expect_count, expect_type};
use crate::graph::{Arg, Body, Graph, GraphError, Node, Op, Size, TensorType, Type, Value};

impl Builder {
    /// Runs one of two branches. `branch` is called for `true` and then for `false`, and returns
    /// that branch's tensors, which must agree in element type and rank.
    pub fn cond<E: From<GraphError>>(
        &self,
        condition: Value,
        mut branch: impl FnMut(bool) -> Result<Vec<Value>, E>,
    ) -> Result<Vec<Value>, E> {
        let bodies = vec![
            self.body(Vec::new(), |_| branch(true))?,
            self.body(Vec::new(), |_| branch(false))?,
        ];
        Ok(self.add_control_flow(Op::Cond, args![condition], bodies)?)
    }

    /// Loops over the first dimension of `sequences`, which must not be empty. `step` gets the
    /// carries and then one row of each sequence, and returns the next carries and then any rows to
    /// stack. The results are the last carries and then the stacks.
    pub fn scan<E: From<GraphError>>(
        &self,
        carries: &[Value],
        sequences: &[Value],
        step: impl FnOnce(&[Value]) -> Result<Vec<Value>, E>,
    ) -> Result<Vec<Value>, E> {
        let inputs = self.graph().step_types(carries, sequences)?;
        let body = self.body(inputs, step)?;
        Ok(self.add_control_flow(Op::Scan, args![carries, sequences], vec![body])?)
    }

    fn body<E>(
        &self,
        inputs: Vec<Type>,
        build: impl FnOnce(&[Value]) -> Result<Vec<Value>, E>,
    ) -> Result<Body, E> {
        let inputs: Vec<_> =
            inputs.into_iter().map(|ty| self.graph.borrow_mut().add_value(ty)).collect();
        let outer = self.take_nodes();
        let outputs = build(&inputs);
        let nodes = std::mem::replace(&mut self.graph.borrow_mut().body.nodes, outer);
        Ok(Body { inputs, nodes, outputs: outputs? })
    }

    fn add_control_flow(&self, op: Op, args: Vec<Arg>, bodies: Vec<Body>) -> Result<Vec<Value>> {
        let node = Node { op, args, results: Vec::new(), bodies };
        let types = self.graph().control_flow_types(&node, self.next_value())?;
        self.add_node(node, types)
    }
}

impl Graph {
    fn tensor_types(&self, values: &[Value]) -> Result<Vec<TensorType>> {
        let tensor = |&value: &Value| match self.checked_type(value)? {
            Type::Tensor(tensor) => Ok(tensor.clone()),
            other => Err(GraphError::NotATensor { found: other.clone() }),
        };
        values.iter().map(tensor).collect()
    }

    fn step_types(&self, carries: &[Value], sequences: &[Value]) -> Result<Vec<Type>> {
        let mut types = self.tensor_types(carries)?;
        for sequence in self.tensor_types(sequences)? {
            let row = sequence.sizes.get(1..).ok_or(GraphError::Dimension { dim: 0, rank: 0 })?;
            types.push(TensorType::new(sequence.dtype, row));
        }
        Ok(types.into_iter().map(Type::from).collect())
    }

    /// The result types of a `Cond` or a `Scan` whose first result is `first`.
    pub(in crate::graph) fn control_flow_types(
        &self,
        node: &Node,
        first: Value,
    ) -> Result<Vec<Type>> {
        let refuse = |problem: &str| self.refusal(&node.op, &node.args, problem.into());
        match (&node.op, &node.args[..], &node.bodies[..]) {
            (Op::Cond, [Arg::Value(condition)], [yes, no]) => {
                match self.checked_type(*condition)? {
                    Type::Bool => self.cond_types(yes, no, first),
                    Type::Tensor(ty) if ty.dtype == ScalarType::Bool && ty.numel() == 1 => {
                        self.cond_types(yes, no, first)
                    }
                    _ => Err(refuse("the condition must be one bool")),
                }
            }
            (Op::Scan, [Arg::Tensors(carries), Arg::Tensors(sequences)], [step]) => {
                let types = self.tensor_types(sequences)?;
                let steps = types.first().and_then(|ty| ty.sizes.first()).filter(|&steps| {
                    let agrees =
                        |ty: &TensorType| ty.sizes.first().is_some_and(|n| !n.differs_from(steps));
                    steps.upper() > 0 && types.iter().all(agrees)
                });
                let steps =
                    steps.ok_or_else(|| refuse("the sequences must have one length, above 0"))?;
                self.scan_types(carries, step, steps)
            }
            _ => Err(refuse("the arguments or the bodies are not those of the operator")),
        }
    }

    fn cond_types(&self, yes: &Body, no: &Body, first: Value) -> Result<Vec<Type>> {
        expect_count("the results of the second branch", yes.outputs.len(), no.outputs.len())?;
        let pairs =
            self.tensor_types(&yes.outputs)?.into_iter().zip(self.tensor_types(&no.outputs)?);
        let merge = |(index, (mut a, b)): (usize, (TensorType, TensorType))| {
            if a.dtype != b.dtype || a.rank() != b.rank() {
                let what = format!("result {index} of the second branch");
                return Err(GraphError::TypeMismatch { what, expected: a.into(), found: b.into() });
            }
            for (dim, (a, b)) in
                a.sizes.iter_mut().zip(&b.sizes).enumerate().filter(|(_, (a, b))| a != b)
            {
                let source = SymbolSource::Extent(Value(first.0 + index), dim);
                *a = Size::symbol(source, a.lower().min(b.lower()), a.upper().max(b.upper()));
            }
            Ok(a.into())
        };
        pairs.enumerate().map(merge).collect()
    }

    fn scan_types(&self, carries: &[Value], step: &Body, steps: &Size) -> Result<Vec<Type>> {
        let (next, rows) = step.outputs.split_at(carries.len().min(step.outputs.len()));
        expect_count("the next carries", carries.len(), next.len())?;
        let mut types = Vec::new();
        for (&carry, &next) in carries.iter().zip(next) {
            expect_type("the next carry", self.checked_type(carry)?, self.checked_type(next)?)?;
            types.push(self.ty(carry).clone());
        }
        for mut row in self.tensor_types(rows)? {
            row.sizes.insert(0, steps.clone());
            types.push(row.into());
        }
        Ok(types)
    }
}
