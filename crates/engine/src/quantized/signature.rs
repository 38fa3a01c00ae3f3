//! Which nodes compute on which quantized datatypes.

use std::fmt;

use unladen_backend_api::{Error, Result};

use crate::graph::Datatype::{self, F32, Qbint4, Qcint4, Qcint8, Qcint32, Qdint8, Qint8, Qint32};
use crate::graph::{Graph, Node, Op, ValueId};

/// A node's name, the datatypes of its inputs less any bias, and that of its output.
pub type Row = (&'static str, &'static [Datatype], Datatype);

/// `F32` stands for every float, since kernels see the others widened.
pub const SUPPORTED: &[Row] = &[
    ("Convert", &[F32], Qint8),
    ("Convert", &[F32], Qdint8),
    ("Convert", &[Qint8], F32),
    ("FullyConnected", &[Qint8, Qint8], Qint8),
    ("FullyConnected", &[Qint8, Qcint8], Qint8),
    ("FullyConnected", &[Qint8, Qcint4], Qint8),
    ("FullyConnected", &[Qdint8, Qcint8], F32),
    ("FullyConnected", &[Qdint8, Qcint4], F32),
    ("FullyConnected", &[Qdint8, Qbint4], F32),
    ("Conv2d", &[Qint8, Qint8], Qint8),
    ("Conv2d", &[Qint8, Qcint8], Qint8),
    ("Conv2d", &[Qdint8, Qcint8], F32),
    ("DepthwiseConv2d", &[Qint8, Qint8], Qint8),
    ("DepthwiseConv2d", &[Qint8, Qcint8], Qint8),
    ("ConvTranspose2d", &[Qint8, Qint8], Qint8),
    ("ConvTranspose2d", &[Qint8, Qcint8], Qint8),
    ("ConvTranspose2d", &[Qdint8, Qcint8], F32),
    ("Add", &[Qint8, Qint8], Qint8),
    ("Subtract", &[Qint8, Qint8], Qint8),
    ("Multiply", &[Qint8, Qint8], Qint8),
    ("Clamp", &[Qint8], Qint8),
    ("Unary", &[Qint8], Qint8),
    ("MaxPool", &[Qint8], Qint8),
    ("GlobalAveragePool", &[Qint8], Qint8),
];

/// The [`Row`] of a node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Signature {
    name: &'static str,
    inputs: Vec<Datatype>,
    output: Datatype,
}

impl Signature {
    /// That of `node`.
    pub fn of(node: &Node, graph: &Graph) -> Self {
        let datatype = |&id: &ValueId| match graph[id].datatype {
            float if float.is_float() => F32,
            other => other,
        };
        let operands = if is_product(node) { 2 } else { node.inputs.len() };
        let inputs = node.inputs.iter().take(operands).map(datatype).collect();
        // Every function of one element is the same lookup in a table.
        let name = if matches!(node.op, Op::Unary(_)) { "Unary" } else { node.op.name() };
        Self { name, inputs, output: datatype(&node.output) }
    }

    /// Whether it is this row.
    pub fn matches(&self, &(name, inputs, output): &Row) -> bool {
        self.name == name && self.inputs == inputs && self.output == output
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} from {:?} to {:?}", self.name, self.inputs, self.output)
    }
}

/// Refuses a node whose datatypes no kernel takes.
pub(super) fn check(node: &Node, graph: &Graph) -> Result<()> {
    let signature = Signature::of(node, graph);
    if !SUPPORTED.iter().any(|row| signature.matches(row)) {
        return Err(Error::unsupported(format!("{signature} is not supported")));
    }
    let Some(&bias) = node.inputs.get(2).filter(|_| is_product(node)) else { return Ok(()) };
    match (graph[bias].datatype, signature.output) {
        (Qint32 | Qcint32, Qint8) => Ok(()),
        (bias, F32) if bias.is_float() => Ok(()),
        (bias, _) => Err(Error::unsupported(format!("{signature} cannot take a {bias:?} bias"))),
    }
}

fn is_product(node: &Node) -> bool {
    matches!(node.op, Op::FullyConnected { .. } | Op::Convolution(_))
}
