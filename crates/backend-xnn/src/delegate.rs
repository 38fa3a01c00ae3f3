//! A graph with its weights and kernels, which every instance of a method shares.

use std::sync::Arc;

use unladen_backend_api::{Delegate, DelegateInstance, InitContext, Result};
use unladen_tensor::Bytes;

use crate::graph::{Graph, Role, ValueId};
use crate::instance::Instance;
use crate::kernel::{Kernel, Prepare};
use crate::options::Options;
use crate::rewrite::RowMean;
use crate::unfused::Unfused;
use crate::{blob, float, quantized, rewrite, weights};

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
    /// What the fused norms take for granted, which each plan checks.
    pub(crate) row_means: Vec<RowMean>,
    pub(crate) unfused: Unfused,
}

impl XnnDelegate {
    pub(crate) fn new(blob: &Bytes, init: &InitContext<'_>) -> Result<Self> {
        let mut graph = blob::read(blob, &init.settings().limits)?;
        let options = Options::read(init)?;
        let constants = weights::resolve(&graph, init)?;
        rewrite::split_argmax(&mut graph);
        let row_means = if options.fusion { rewrite::fuse(&mut graph) } else { Vec::new() };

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
        let (uses, unfused) = (graph.count_uses(), Unfused::new(blob));
        Ok(Self { options, uses, graph, constants, kernels, inputs, outputs, row_means, unfused })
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
