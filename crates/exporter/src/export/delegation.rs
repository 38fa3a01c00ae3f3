//! Runs the partitioners in turn, and then has each backend lower all of its partitions at once.

use std::collections::BTreeMap;
use std::rc::Rc;

use indexmap::IndexMap;
use unladen_program::model::Delegate;
use unladen_tensor::Layout;

use super::{DelegatedNodes, PortableNodes};
use crate::emit::DelegateCall;
use crate::graph::{Body, Graph, Op};
use crate::lowering::{
    self, ConstantId, Constants, Keys, Lowered, Lowering, Partition, Partitioner, User,
};
use crate::passes::{self, Rules};
use crate::{Constant, Error, Result};

pub(super) struct Delegation<'a> {
    partitioners: &'a [Box<dyn Partitioner>],
    /// By the number of their delegates.
    partitions: Vec<Pending<'a>>,
    /// How many nodes of each operator were declined for each reason.
    declined: BTreeMap<(String, String), usize>,
}

struct Pending<'a> {
    lowering: &'a dyn Lowering,
    method: String,
    /// As it was when the partition was cut, since later passes may make an input a constant.
    graph: Rc<Graph>,
    body: Body,
}

impl<'a> Delegation<'a> {
    pub(super) fn new(partitioners: &'a [Box<dyn Partitioner>]) -> Self {
        Self { partitioners, partitions: Vec::new(), declined: BTreeMap::new() }
    }

    pub(super) fn partition(
        &mut self,
        method: &str,
        graph: &mut Graph,
        rules: &Rules,
    ) -> Result<()> {
        let mut reasons = IndexMap::new();
        for partitioner in self.partitioners {
            let lowering = partitioner.lowering();
            let _span =
                tracing::debug_span!("partition", method, backend = lowering.id()).entered();
            partitioner.prepare(graph)?;
            graph.validate()?;
            passes::tidy(graph, rules)?;
            let cut = lowering::cut(method, graph, partitioner.as_ref(), self.partitions.len());
            let graph = Rc::new(graph.clone());
            let pending =
                |body| Pending { lowering, method: method.into(), graph: graph.clone(), body };
            self.partitions.extend(cut.bodies.into_iter().map(pending));
            reasons.extend(cut.declined);
        }
        // A view that stays outside a delegate costs nothing.
        for node in graph.body.all_nodes().into_iter().filter(|node| node.op != Op::View) {
            let reason = node.results.first().and_then(|result| reasons.get(result));
            if let Some(reason) = reason.filter(|_| !matches!(node.op, Op::Delegate(_))) {
                *self.declined.entry((node.op.to_string(), reason.to_string())).or_default() += 1;
            }
        }
        Ok(())
    }

    /// The numbers of each backend's partitions.
    fn by_backend(&self) -> BTreeMap<&'a str, Vec<usize>> {
        let mut backends: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (number, partition) in self.partitions.iter().enumerate() {
            backends.entry(partition.lowering.id()).or_default().push(number);
        }
        backends
    }

    pub(super) fn lower(&self, constants: &mut Constants) -> Result<AllLowered> {
        let mut all = BTreeMap::new();
        for (backend, numbers) in self.by_backend() {
            let _span = tracing::debug_span!("lower", backend).entered();
            let partition = |&number: &usize| {
                let Pending { method, graph, body, .. } = &self.partitions[number];
                Partition { method, graph, body }
            };
            let partitions: Vec<_> = numbers.iter().map(partition).collect();
            let lowered = self.partitions[numbers[0]].lowering.lower(&partitions, constants)?;
            if lowered.len() != numbers.len() {
                let problem =
                    format!("it gave {} results for {} partitions", lowered.len(), numbers.len());
                return Err(Error::lowering(backend, problem));
            }
            for (number, lowered) in numbers.into_iter().zip(lowered) {
                let register = |constant: &Constant| {
                    (constant.layout(), constants.register_for(User::Kernel, constant.unshaped()))
                };
                let inputs = lowered.constant_inputs.iter().map(register).collect();
                all.insert(number, Waiting { backend: backend.into(), lowered, inputs });
            }
        }
        Ok(AllLowered(all.into_values().collect()))
    }

    pub(super) fn into_counts(self) -> (Vec<DelegatedNodes>, Vec<PortableNodes>) {
        let delegated = |(backend, numbers): (&str, Vec<usize>)| DelegatedNodes {
            backend: backend.into(),
            partitions: numbers.len(),
            nodes: numbers.iter().map(|&at| self.partitions[at].body.all_nodes().len()).sum(),
        };
        let delegated = self.by_backend().into_iter().map(delegated).collect();
        let portable = |((operator, reason), nodes)| PortableNodes { operator, reason, nodes };
        let mut portable: Vec<_> = self.declined.into_iter().map(portable).collect();
        portable.sort_by_key(|group| std::cmp::Reverse(group.nodes));
        (delegated, portable)
    }
}

struct Waiting {
    backend: String,
    lowered: Lowered,
    inputs: Vec<(Layout, ConstantId)>,
}

/// Every partition of an export, waiting for the keys.
pub(super) struct AllLowered(Vec<Waiting>);

impl AllLowered {
    pub(super) fn serialize(self, keys: &Keys) -> Result<Vec<DelegateCall>> {
        let serialize = |Waiting { backend, lowered, inputs }| {
            let (blob, compile_specs) = ((lowered.serialize)(keys)?.into(), lowered.compile_specs);
            Ok(DelegateCall {
                delegate: Delegate { backend, blob, compile_specs },
                constants: inputs,
            })
        };
        self.0.into_iter().map(serialize).collect()
    }
}
