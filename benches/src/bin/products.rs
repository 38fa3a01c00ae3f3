//! Prints the GFLOP/s of an encoder's linear layers on one thread, as JSON, by instruction set and
//! by shape.

use std::collections::BTreeMap;

use unladen_benches::{linear_layer, median, timed, vector_sets};
use unladen_kernels::simd::Isa;

const SHAPES: [[usize; 3]; 3] = [[128, 384, 384], [128, 384, 1536], [128, 1536, 384]];
const CALLS: usize = 200;

fn rate(isa: Isa, [m, k, n]: [usize; 3]) -> (String, f64) {
    let mut call = linear_layer(isa, [m, k, n]);
    let milliseconds = median((0..CALLS).map(|_| timed(&mut call).0).collect());
    (format!("{m} × {k} × {n}"), (2 * m * k * n) as f64 / milliseconds / 1e6)
}

fn main() {
    let rates = |isa: Isa| (isa.name(), BTreeMap::from(SHAPES.map(|shape| rate(isa, shape))));
    println!("{}", serde_json::json!(BTreeMap::from_iter(vector_sets().map(rates))));
}
