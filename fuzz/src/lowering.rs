//! Compares fused results with the plain interpreter's, on a valid graph.

use unladen_tests::{compare_exports, random_graph};

use crate::{any_isa, choices};

/// Each four bytes choose a node.
pub fn compare_lowerings(input: &[u8]) {
    let seeds = input.as_chunks().0.iter().map(|&bytes| u32::from_le_bytes(bytes).into());
    let (method, shapes) = random_graph(seeds);
    compare_exports(&method, &shapes, Some(any_isa(&mut choices(input))));
}
