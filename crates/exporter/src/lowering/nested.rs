//! A partition as a program of its own.

use std::collections::BTreeMap;

use super::{Constants, Lowered, Partition, User};
use crate::emit::{Context, Emittable, StateArena};
use crate::graph::{Graph, ValueTable};
use crate::{Result, passes};

impl Partition<'_> {
    /// Lowers the partition to a whole `.pte` of portable operators, with one method, `forward`.
    ///
    /// Its weights are external tensors, with the keys that an export of it alone would give them.
    #[doc(hidden)]
    pub fn to_program(&self, constants: &mut Constants) -> Result<Lowered> {
        let mut graph = self.to_graph();
        pass_state_as_inputs(&mut graph);
        passes::finish(&mut graph, &constants.rules)?;
        let method = Emittable::new(graph, constants, User::NestedKernel);
        Ok(Lowered::new(move |keys| {
            let context = Context { keys, state: &StateArena::default(), delegates: &[] };
            let mut blob = Vec::new();
            unladen_program::write(
                &[method.emit("forward", &context)?.method],
                &BTreeMap::new(),
                &mut blob,
            )?;
            Ok(blob)
        }))
    }
}

fn pass_state_as_inputs(graph: &mut Graph) {
    let mut replacements = ValueTable::new();
    for position in 0..graph.body.inputs.len() {
        let input = graph.body.inputs[position];
        if graph.state(input).is_some() {
            graph.body.inputs[position] = graph.add_value(graph.ty(input).clone());
            replacements.insert(input, graph.body.inputs[position]);
        }
    }
    graph.replace_uses(&replacements);
}
