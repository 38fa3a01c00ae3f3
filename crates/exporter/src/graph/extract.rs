//! A part of a graph as a graph of its own.

use std::collections::{BTreeSet, HashMap};

use super::{Arg, Body, Graph, Size, Type, Value};

impl Graph {
    /// A graph that runs `body`, with only the values that it mentions. They keep their order and
    /// get new numbers, so the cost does not depend on the rest of this graph.
    pub(crate) fn extract(&self, body: &Body) -> Self {
        let mut mentioned = BTreeSet::new();
        let mut pending = Vec::new();
        list_values(body, &mut pending);
        while let Some(value) = pending.pop() {
            if mentioned.insert(value) {
                let mut ty = self.ty(value).clone();
                sizes_mut(&mut ty).iter().for_each(|size| size.list_sources(&mut pending));
            }
        }
        let numbers: HashMap<_, _> = mentioned.iter().copied().zip((0..).map(Value)).collect();
        let renumber = |value| numbers[&value];

        let values = mentioned.iter().map(|value| {
            let (mut ty, origin) = self.values[value.0].clone();
            sizes_mut(&mut ty).iter_mut().for_each(|size| *size = size.renumbered(&renumber));
            (ty, origin)
        });
        let fixed = |&value: &Value| Some((renumber(value), self.fixed_input(value)?));
        let mut body = body.clone();
        body.map_uses(&renumber);
        renumber_definitions(&mut body, &renumber);
        Self {
            body,
            updates: Vec::new(),
            values: values.collect(),
            declared_sizes: self.declared_sizes,
            fixed_inputs: mentioned.iter().filter_map(fixed).collect(),
        }
    }
}

fn list_values(body: &Body, values: &mut Vec<Value>) {
    values.extend(body.inputs.iter().chain(&body.outputs));
    for node in &body.nodes {
        values.extend(node.args.iter().flat_map(Arg::values).chain(node.results.iter().copied()));
        node.list_size_sources(values);
        node.bodies.iter().for_each(|body| list_values(body, values));
    }
}

/// Renumbers all that [`Body::map_uses`] does not.
fn renumber_definitions(body: &mut Body, renumber: &dyn Fn(Value) -> Value) {
    body.inputs.iter_mut().for_each(|value| *value = renumber(*value));
    for node in &mut body.nodes {
        node.results.iter_mut().for_each(|value| *value = renumber(*value));
        let sizes = node.args.iter_mut().flat_map(Arg::sizes_mut);
        sizes.for_each(|size| *size = size.renumbered(renumber));
        node.bodies.iter_mut().for_each(|body| renumber_definitions(body, renumber));
    }
}

fn sizes_mut(ty: &mut Type) -> &mut [Size] {
    match ty {
        Type::Tensor(tensor) => &mut tensor.sizes,
        Type::Int(size) => std::slice::from_mut(size),
        Type::Float | Type::Bool => &mut [],
    }
}
