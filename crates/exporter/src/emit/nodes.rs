//! The instructions for each kind of node.

use unladen_program::model::{self, Instruction};
use unladen_tensor::Scalar;

use super::values::bounds;
use super::{Emitter, Id};
use crate::Result;
use crate::graph::{Arg, Body, Graph, GraphError, Node, Op, Type};
use crate::passes::written_by;

impl Emitter<'_> {
    pub(super) fn emit_nodes(&mut self, body: &Body) -> Result<()> {
        body.nodes.iter().try_for_each(|node| self.emit_node(node))
    }

    fn emit_node(&mut self, node: &Node) -> Result<()> {
        if let Some(scalar) = known_scalar(self.graph, node) {
            let id = self.literal(scalar);
            self.ids.insert(node.results[0], id);
            return Ok(());
        }
        match node.op {
            Op::Cond => self.emit_cond(node),
            Op::Scan => self.emit_scan(node),
            Op::Assert => self.emit_assertion(node),
            Op::Delegate(number) => self.emit_delegate(node, number),
            Op::View if self.can_alias(node) => self.emit_alias(node),
            _ => self.emit_kernel(node),
        }
    }

    fn arguments(&mut self, node: &Node) -> Result<Vec<Id>> {
        node.args.iter().map(|arg| self.argument(arg)).collect()
    }

    fn emit_kernel(&mut self, node: &Node) -> Result<()> {
        let Some((name, overload)) = node.op.kernel() else {
            return Err(refusal(node, "it has no kernel").into());
        };
        let mut args = self.arguments(node)?;
        let written = self.all_ids(&written_by(node).collect::<Vec<_>>())?;
        let (outputs, rewritten) =
            node.results.split_at(node.results.len().saturating_sub(written.len()));
        self.ids.extend(rewritten.iter().copied().zip(written.iter().copied()));
        let outputs = self.define_all(outputs)?;
        args.extend(&outputs);
        // A kernel's last argument stands for what it returns.
        match (&outputs[..], written.first()) {
            _ if node.op.is_primitive() => {}
            (&[only], _) | ([], Some(&only)) => args.push(only),
            _ => args.push(self.add(model::Value::Tensors(outputs))),
        }
        self.call(name, overload, args);
        Ok(())
    }

    /// A view is a value of its own, so it must not share bytes that are later overwritten.
    fn can_alias(&self, node: &Node) -> bool {
        let mut tensors = node.args[0].values().into_iter().chain([node.results[0]]);
        !tensors.any(|value| self.written.contains(&value))
    }

    fn emit_alias(&mut self, node: &Node) -> Result<()> {
        let result = node.results[0];
        let ty = self.graph.tensor(result).ok_or_else(|| refusal(node, "it gives no tensor"))?;
        let ((layout, dynamic), source) = (bounds(ty)?, self.argument(&node.args[0])?);
        let home = self.homes[source];
        let id = if home.is_some() && !dynamic {
            self.tensor(layout, false, home)
        } else {
            let (sizes, id) = (self.argument(&node.args[1])?, self.tensor(layout, true, None));
            self.homes[id] = home;
            self.call("executorch_prim::et_view", "default", vec![source, sizes, id]);
            id
        };
        self.ids.insert(result, id);
        Ok(())
    }

    fn emit_delegate(&mut self, node: &Node, number: usize) -> Result<()> {
        let call = self.context.delegates.get(number);
        let call = call.ok_or_else(|| refusal(node, "no partition has its number"))?;
        let mut args = self.arguments(node)?;
        for &(layout, id) in &call.constants {
            args.push(self.constant(layout, id));
        }
        args.extend(self.define_all(&node.results)?);
        let delegate = self.method.delegates.len();
        self.method.delegates.push(call.delegate.clone());
        self.push(
            Instruction::Delegate { delegate, args: args.clone(), scratch: Vec::new() },
            &args,
        );
        Ok(())
    }
}

/// The result of a node that only stands for a literal, and so needs no instruction.
fn known_scalar(graph: &Graph, node: &Node) -> Option<Scalar> {
    match (&node.op, &node.args[..], graph.ty(*node.results.first()?)) {
        (op, _, Type::Int(size)) if op.is_primitive() => size.fixed().map(Scalar::Int),
        (Op::ScalarToFloat, [number], _) => number.as_float().map(Scalar::Double),
        (Op::ScalarEq, [a, b], _) => Some(Scalar::Bool(a.as_int()? == b.as_int()?)),
        _ => None,
    }
}

pub(super) fn refusal(node: &Node, problem: &str) -> GraphError {
    let arguments: Vec<String> = node.args.iter().map(|arg: &Arg| format!("{arg:?}")).collect();
    GraphError::Arguments {
        op: node.op.clone(),
        arguments: arguments.join(", "),
        problem: problem.into(),
    }
}
