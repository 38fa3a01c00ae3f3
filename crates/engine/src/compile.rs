//! Rewrites a graph, and prepares a kernel for each node.

use std::sync::Arc;

use unladen_backend_api::internal::{Compiler, Region};
use unladen_backend_api::{Delegate, InitContext, Result};

use crate::compiled::{Argument, Compiled, Sources};
use crate::graph::{Node, Role, ValueId};
use crate::kernel::{Kernel, Prepare};
use crate::{Fragment, Options, float, quantized, rewrite, splice};

/// Compiles neighbouring instructions into one graph.
#[derive(Clone, Copy, Debug)]
pub struct Engine;

impl Compiler for Engine {
    fn compile(&self, region: Region<'_>, context: &InitContext<'_>) -> Result<Arc<dyn Delegate>> {
        let (whole, sources) = splice::splice(region)?;
        compile(whole, sources, context)
    }
}

impl Fragment {
    /// Compiles a checked graph by itself, for a call whose arguments are its operands.
    pub fn compile(self, context: &InitContext<'_>) -> Result<Arc<dyn Delegate>> {
        compile(self, Sources::default(), context)
    }
}

fn compile(
    Fragment { mut graph, weights }: Fragment,
    sources: Sources,
    init: &InitContext<'_>,
) -> Result<Arc<dyn Delegate>> {
    let options = Options::read(init)?;
    rewrite::split_argmax(&mut graph);
    let mut fused = rewrite::Fused::default();
    if options.fusion {
        fused = rewrite::fuse(&mut graph, &weights);
    }
    let mut uses = graph.count_uses();
    let node_count = graph.nodes.len();
    if !fused.originals.is_empty() {
        graph.nodes.append(&mut fused.originals);
        // The values between originals have no other reader. A plan needs their counts to fuse them.
        for (uses, with_originals) in uses.iter_mut().zip(graph.count_uses()) {
            if *uses == 0 {
                *uses = with_originals;
            }
        }
    }

    let mut kernels = Vec::with_capacity(graph.nodes.len());
    for (position, node) in graph.nodes.iter().enumerate() {
        // Originals that could use a derived copy hardly ever run, so they get none.
        let budget = (position < node_count).then_some(init);
        let context = Prepare { isa: options.isa, graph: &graph, weights: &weights, budget };
        let kernel = prepare(node, &context, options);
        kernels.push(kernel.map_err(|error| sources.blame(node, error))?);
    }

    let mut inputs = Vec::new();
    let mut outputs = Vec::new();
    for (index, value) in graph.values.iter().enumerate() {
        match value.role {
            Role::Input(position) => inputs.push(Argument { position, value: ValueId(index) }),
            Role::Output(position) => outputs.push(Argument { position, value: ValueId(index) }),
            Role::Internal | Role::Constant(_) => {}
        }
    }
    outputs.sort_unstable_by_key(|output| output.position);
    Ok(Arc::new(Compiled {
        options,
        graph,
        node_count,
        guarded: fused.guarded,
        weights,
        kernels,
        uses,
        inputs,
        outputs,
        sources,
    }))
}

fn prepare(
    node: &Node,
    context: &Prepare<'_>,
    options: Options,
) -> Result<Option<Box<dyn Kernel>>> {
    if node.op.moves() {
        Ok(None)
    } else if context.graph.is_quantized(node) {
        quantized::prepare(node, context).map(Some)
    } else {
        Ok(float::prepare(node, context, options))
    }
}
