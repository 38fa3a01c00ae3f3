//! The traits through which a backend takes over parts of a graph.
//!
//! A [`Partitioner`] says which nodes its backend can run. The exporter groups those into the
//! fewest partitions that form no cycle, and hands them all, from every method, to the backend's
//! [`Lowering`] in one call. Lowering has two steps, since a key may be the hash of bytes that are
//! not written yet: the backend first registers its constants and gets ids, and serializes each
//! blob once the [`Keys`] are known.
//!
//! ```
//! use unladen_exporter::Result;
//! use unladen_exporter::graph::{Graph, Node, Op};
//! use unladen_exporter::lowering::{Constants, Declined, Lowered, Lowering, Partition, Partitioner};
//!
//! /// A backend whose blob lists the keys of the constants that it adds.
//! struct Adder;
//!
//! impl Partitioner for Adder {
//!     fn lowering(&self) -> &dyn Lowering {
//!         self
//!     }
//!
//!     fn check(&self, _: &Graph, node: &Node) -> Result<(), Declined> {
//!         if node.op == Op::Add { Ok(()) } else { Err("it only adds".into()) }
//!     }
//! }
//!
//! impl Lowering for Adder {
//!     fn id(&self) -> &str {
//!         "Adder"
//!     }
//!
//!     fn lower(&self, all: &[Partition<'_>], constants: &mut Constants) -> Result<Vec<Lowered>> {
//!         let lower = |partition: &Partition<'_>| {
//!             let read = partition.body().captures();
//!             let read = read.iter().filter_map(|&value| partition.graph().constant(value));
//!             let ids: Vec<_> = read.map(|constant| constants.register(constant)).collect();
//!             Lowered::new(move |keys| Ok(ids.iter().flat_map(|&id| keys[id].bytes()).collect()))
//!         };
//!         Ok(all.iter().map(lower).collect())
//!     }
//! }
//! ```

mod constants;
mod nested;
mod partition;

use std::borrow::Cow;
use std::fmt;

pub use constants::{ConstantId, Constants, Keys};
pub(crate) use constants::{Stored, User};
pub(crate) use partition::cut;

use crate::graph::{Body, Graph, Node};
use crate::{Constant, Result};

/// Chooses the nodes that one backend runs.
pub trait Partitioner: Send + Sync {
    /// What lowers the partitions. Partitioners whose lowerings have one id share one call.
    fn lowering(&self) -> &dyn Lowering;

    /// Rewrites the graph into nodes that the backend likes better, before any is checked.
    ///
    /// The results must not change, since whatever is not delegated still runs on portable
    /// operators. Constants are folded again afterwards. The graph may hold the delegate nodes of
    /// earlier partitioners.
    fn prepare(&self, _graph: &mut Graph) -> Result<()> {
        Ok(())
    }

    /// Whether the backend can run `node` exactly, and if not, why.
    ///
    /// Nodes that write in place, or read or give a scalar, are never offered. If a control-flow
    /// node is declined, the nodes of its bodies are offered.
    fn check(&self, graph: &Graph, node: &Node) -> Result<(), Declined>;

    /// Whether a partition is small enough for one delegate call. If not, its halves are offered.
    fn fits(&self, _partition: &Partition<'_>) -> bool {
        true
    }

    /// Whether a finished partition is worth a delegate call. If not, its nodes stay as they are.
    fn review(&self, _partition: &Partition<'_>) -> Result<(), Declined> {
        Ok(())
    }
}

/// Turns partitions into one backend's blobs.
pub trait Lowering: Send + Sync {
    /// The name under which a runtime finds the backend.
    fn id(&self) -> &str;

    /// Lowers all of the backend's partitions, and gives one result for each, in order.
    ///
    /// Whatever comes from a parameter must be registered in `constants`, so that it reaches the
    /// file it belongs in; only a [literal](crate::Constant::is_literal) may go into a blob.
    fn lower(
        &self,
        partitions: &[Partition<'_>],
        constants: &mut Constants,
    ) -> Result<Vec<Lowered>>;
}

/// Why a node was not delegated. The report counts nodes by operator and reason.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Declined(Cow<'static, str>);

impl From<&'static str> for Declined {
    fn from(reason: &'static str) -> Self {
        Self(reason.into())
    }
}

impl From<String> for Declined {
    fn from(reason: String) -> Self {
        Self(reason.into())
    }
}

impl fmt::Display for Declined {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Nodes that one delegate call runs.
#[derive(Clone, Copy, Debug)]
pub struct Partition<'a> {
    pub(crate) method: &'a str,
    pub(crate) graph: &'a Graph,
    pub(crate) body: &'a Body,
}

impl<'a> Partition<'a> {
    /// The name of the method that it was cut from.
    pub fn method(&self) -> &'a str {
        self.method
    }

    /// The method's graph, which knows the type and origin of each value.
    pub fn graph(&self) -> &'a Graph {
        self.graph
    }

    /// The nodes, in order. The call's arguments are the body's inputs and then its outputs.
    ///
    /// All of them are distinct tensors, and each output is the result of one of the nodes. Any
    /// other value that the nodes read is a constant.
    pub fn body(&self) -> &'a Body {
        self.body
    }

    /// A graph of its own to edit, whose values have other numbers than the method's.
    pub fn to_graph(&self) -> Graph {
        self.graph.extract(self.body)
    }
}

type Serialize = Box<dyn FnOnce(&Keys) -> Result<Vec<u8>> + Send>;

/// A lowered partition that waits for the keys of its constants.
pub struct Lowered {
    pub(crate) serialize: Serialize,
    pub(crate) compile_specs: Vec<(String, Vec<u8>)>,
    pub(crate) constant_inputs: Vec<Constant>,
}

impl Lowered {
    /// `serialize` gives the blob. It is called once, after the data files are written.
    pub fn new(serialize: impl FnOnce(&Keys) -> Result<Vec<u8>> + Send + 'static) -> Self {
        Self {
            serialize: Box::new(serialize),
            compile_specs: Vec::new(),
            constant_inputs: Vec::new(),
        }
    }

    /// Has the program pass `constants` to each call, after the body's inputs and before its
    /// outputs. They are stored as those of portable operators are.
    pub fn with_constant_inputs(mut self, constants: Vec<Constant>) -> Self {
        self.constant_inputs = constants;
        self
    }

    /// Adds a setting that the backend receives beside the blob.
    pub fn with_compile_spec(mut self, key: &str, value: impl Into<Vec<u8>>) -> Self {
        self.compile_specs.push((key.to_owned(), value.into()));
        self
    }
}

impl fmt::Debug for Lowered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lowered").finish_non_exhaustive()
    }
}
