//! Lowering to nested programs.

use unladen_exporter::Result;
use unladen_exporter::graph::{Graph, Node};
use unladen_exporter::lowering::{Constants, Declined, Lowered, Lowering, Partition, Partitioner};

use crate::ExecutorBackend;

/// Wraps portable operators in a nested program, whose weights stay in the outer one's data files.
///
/// It takes every node that it is offered. Those data files are the ones that a portable export of
/// the same model writes.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct ExecutorPartitioner;

impl Partitioner for ExecutorPartitioner {
    fn lowering(&self) -> &dyn Lowering {
        self
    }

    fn check(&self, _: &Graph, _: &Node) -> Result<(), Declined> {
        Ok(())
    }

    fn review(&self, partition: &Partition<'_>) -> Result<(), Declined> {
        let sizes = partition.to_graph().compute_sizes();
        sizes.map_err(|_| "its sizes do not follow from the partition's inputs".into())
    }
}

impl Lowering for ExecutorPartitioner {
    fn id(&self) -> &str {
        ExecutorBackend::ID
    }

    fn lower(&self, all: &[Partition<'_>], constants: &mut Constants) -> Result<Vec<Lowered>> {
        all.iter().map(|partition| partition.to_program(constants)).collect()
    }
}
