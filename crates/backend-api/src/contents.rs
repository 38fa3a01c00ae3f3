//! What a backend may tell tools about its blobs, so that they can show, compare and move weights.

use std::fmt;

use unladen_tensor::{Bytes, Layout};

use crate::Result;

/// What a blob is made of.
#[non_exhaustive]
pub enum Contents {
    /// Tools carry the blob over untouched, and keep every key that it might need.
    Opaque,
    /// The blob is a whole `.pte`, and any program that computes the same may replace it.
    Program,
    /// The blob is a graph in the backend's own format.
    Graph(Box<dyn BlobGraph>),
}

impl fmt::Debug for Contents {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Opaque => f.write_str("Opaque"),
            Self::Program => f.write_str("Program"),
            Self::Graph(graph) => f.debug_tuple("Graph").field(&graph.operations()).finish(),
        }
    }
}

/// Where a constant's bytes are. There will be no third place.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ConstantPlace {
    /// With their user.
    Inline(Bytes),
    /// In the named data, under this key.
    Named(String),
}

/// A weight, or anything else that a blob could hold either inline or by key.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BlobConstant {
    /// Where it is now.
    pub place: ConstantPlace,
    /// How many bytes it has.
    pub len: usize,
    /// What the bytes mean, if a layout can say so.
    pub layout: Option<Layout>,
}

impl BlobConstant {
    /// A constant of `len` bytes. A layout of another length is ignored.
    pub fn new(place: ConstantPlace, len: usize, layout: Option<Layout>) -> Self {
        Self { place, len, layout: layout.filter(|layout| layout.byte_len() == len) }
    }
}

/// A verified blob.
pub trait BlobGraph: Send + Sync {
    /// Its constants, in an order that depends on the graph and not on their values.
    fn constants(&self) -> Vec<BlobConstant>;

    /// The name of each operation, in the order in which they run.
    fn operations(&self) -> Vec<String>;

    /// Whether the argument at `position` is an output.
    fn writes(&self, position: usize) -> bool;

    /// Everything but the constants' bytes and places, as labels such as `"node 3"` with a line
    /// about each. Blobs that agree on this and on those bytes must compute the same.
    fn structure(&self) -> Vec<(String, String)>;

    /// The same graph with the constant at each position named by that key, if there is one, and
    /// otherwise left where it is.
    fn with_keys(&self, keys: &[Option<&str>]) -> Result<Bytes>;
}
