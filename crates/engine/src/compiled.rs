//! A graph with its weights and kernels, which every instance of a method shares.

use std::sync::Arc;

use unladen_backend_api::Error;
use unladen_backend_api::internal::instruction_label;

use crate::graph::{Graph, Node, ValueId};
use crate::kernel::Kernel;
use crate::rewrite::Guarded;
use crate::{Options, Weights};

/// A value that is one of the call's arguments.
pub(crate) struct Argument {
    pub(crate) position: usize,
    pub(crate) value: ValueId,
}

pub(crate) struct Compiled {
    pub(crate) options: Options,
    /// The first `node_count` nodes run in order. The rest stand in for guarded ones.
    pub(crate) graph: Graph,
    pub(crate) node_count: usize,
    /// In the order of their nodes.
    pub(crate) guarded: Vec<Guarded>,
    pub(crate) weights: Vec<Weights>,
    /// For each node. A plan handles moves and float elementwise nodes itself.
    pub(crate) kernels: Vec<Option<Box<dyn Kernel>>>,
    /// See [`Graph::count_uses`].
    pub(crate) uses: Vec<usize>,
    pub(crate) inputs: Vec<Argument>,
    /// By position.
    pub(crate) outputs: Vec<Argument>,
    pub(crate) sources: Sources,
}

impl Compiled {
    /// The position at which a node runs. That of an original is its guarded node's.
    pub(crate) fn place_of(&self, node: usize) -> usize {
        let Some(original) = node.checked_sub(self.node_count) else { return node };
        self.guarded[self.guarded.partition_point(|it| it.originals.end <= original)].node
    }
}

/// The number and the name of each instruction of a spliced graph, by its nodes' debug handle.
#[derive(Default)]
pub(crate) struct Sources(pub(crate) Vec<(usize, Arc<str>)>);

impl Sources {
    /// Says where `error` happened.
    #[cold]
    pub(crate) fn blame(&self, node: &Node, error: Error) -> Error {
        let error = error.within(node.op.name());
        match self.0.get(node.debug_handle as usize) {
            Some((number, name)) => error.within(instruction_label(*number, name)),
            None => error,
        }
    }
}
