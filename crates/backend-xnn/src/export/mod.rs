//! Lowers parts of the exporter's graphs to XNNPACK graphs.
//!
//! [`step`] says what each node becomes, or why it stays portable, and so serves both to partition
//! and to lower. [`translate`] tracks the order in which each tensor lies in memory, and [`emit`]
//! writes each step's nodes in the order that needs the fewest transposes.

mod emit;
mod layout;
mod narrow;
mod prepare;
mod quantized;
mod step;
mod translate;
mod windows;

use std::fmt::Display;

use unladen_exporter::graph::{Arg, Graph, Node, Op, Value};
use unladen_exporter::lowering::{Constants, Declined, Lowered, Lowering, Partition, Partitioner};
use unladen_exporter::{Error, Result};

use self::step::Step;
use self::translate::Translator;
use crate::XnnBackend;
use crate::graph::MAX_ARGUMENTS;

/// Gives XNNPACK every floating-point or quantized node that it computes exactly.
///
/// The blobs run on [`XnnBackend`] and on ExecuTorch's own XNNPACK delegate.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct XnnPartitioner;

impl Partitioner for XnnPartitioner {
    fn lowering(&self) -> &dyn Lowering {
        self
    }

    fn prepare(&self, graph: &mut Graph) -> Result<()> {
        Ok(graph.rewrite(prepare::rewrite)?)
    }

    fn check(&self, graph: &Graph, node: &Node) -> Result<(), Declined> {
        Step::of(graph, node).map(drop)
    }

    fn fits(&self, partition: &Partition<'_>) -> bool {
        // Each use of a constant may become an argument, and so may the ones of an expansion.
        let constants = |node: &Node| {
            let is_constant = |&value: &Value| partition.graph().constant(value).is_some();
            node.args.iter().flat_map(Arg::values).filter(is_constant).count()
                + usize::from(node.op == Op::Expand)
        };
        let body = partition.body();
        let constants: usize = body.nodes.iter().map(constants).sum();
        body.inputs.len() + body.outputs.len() + constants <= MAX_ARGUMENTS
    }

    fn review(&self, partition: &Partition<'_>) -> Result<(), Declined> {
        let only_copies = |node: &Node| matches!(node.op, Op::View | Op::Clone | Op::Expand);
        if partition.body().nodes.iter().all(only_copies) {
            return Err("alone, it is not worth a delegate call".into());
        }
        Ok(())
    }
}

impl Lowering for XnnPartitioner {
    fn id(&self) -> &str {
        XnnBackend::ID
    }

    fn lower(&self, all: &[Partition<'_>], constants: &mut Constants) -> Result<Vec<Lowered>> {
        all.iter().map(|partition| Translator::translate(partition, constants)).collect()
    }
}

fn failure(problem: impl Display) -> Error {
    Error::lowering(XnnBackend::ID, problem)
}
