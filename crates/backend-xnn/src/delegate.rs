//! A graph with its weights and kernels, which every instance of a method shares.

use std::sync::Arc;

use unladen_backend_api::{Delegate, DelegateInstance, InitContext, Result};
use unladen_tensor::Bytes;

use crate::graph::{Graph, Role, ValueId};
use crate::instance::Instance;
use crate::kernel::{Kernel, Prepare};
use crate::options::Options;
use crate::{float, quantized, rewrite, weights};

/// A value that is one of the delegate call's arguments.
pub(crate) struct Argument {
    pub(crate) position: usize,
    pub(crate) value: ValueId,
}

pub(crate) struct XnnDelegate {
    pub(crate) options: Options,
    pub(crate) graph: Graph,
    /// The bytes of each of the graph's constants.
    pub(crate) constants: Vec<Bytes>,
    /// For each node. A plan handles moves and float elementwise nodes itself.
    pub(crate) kernels: Vec<Option<Box<dyn Kernel>>>,
    /// See [`Graph::count_uses`].
    pub(crate) uses: Vec<usize>,
    pub(crate) inputs: Vec<Argument>,
    /// By position.
    pub(crate) outputs: Vec<Argument>,
}

impl XnnDelegate {
    /// `graph` must be checked.
    pub(crate) fn new(mut graph: Graph, init: &InitContext<'_>) -> Result<Self> {
        let options = Options::read(init)?;
        let constants = weights::resolve(&graph, init)?;
        rewrite::split_argmax(&mut graph);
        if options.fusion {
            rewrite::fuse(&mut graph);
        }

        let prepare = Prepare { isa: options.isa, graph: &graph, constants: &constants, init };
        let kernels = graph.nodes.iter().map(|node| match node.op {
            op if op.moves() => Ok(None),
            op if graph.is_quantized(node) => quantized::prepare(node, &prepare)
                .map(Some)
                .map_err(|error| error.within(op.name())),
            _ => Ok(float::prepare(node, &prepare, options)),
        });
        let kernels = kernels.collect::<Result<_>>()?;

        let (mut inputs, mut outputs) = (Vec::new(), Vec::new());
        for (index, value) in graph.values.iter().enumerate() {
            match value.role {
                Role::Input(position) => inputs.push(Argument { position, value: ValueId(index) }),
                Role::Output(position) => {
                    outputs.push(Argument { position, value: ValueId(index) })
                }
                Role::Internal | Role::Constant(_) => {}
            }
        }
        outputs.sort_unstable_by_key(|output| output.position);
        Ok(Self { options, uses: graph.count_uses(), graph, constants, kernels, inputs, outputs })
    }
}

impl Delegate for XnnDelegate {
    fn writes(&self, position: usize) -> bool {
        self.outputs.binary_search_by_key(&position, |output| output.position).is_ok()
    }

    fn instantiate(self: Arc<Self>) -> Result<Box<dyn DelegateInstance>> {
        Ok(Box::new(Instance::new(self)))
    }
}
