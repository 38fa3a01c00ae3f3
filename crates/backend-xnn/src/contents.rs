//! What tools see of a blob.

use std::collections::HashSet;

use unladen_backend_api::{BlobConstant, BlobGraph, ConstantPlace, Error, Result};
use unladen_tensor::{Bytes, Layout, Limits, ScalarType};

use crate::blob;
use crate::graph::{Constant, Graph, Node, Quantization, Role, Scales, Value};

pub(crate) struct OpenBlob {
    bytes: Bytes,
    graph: Graph,
    /// The positions of the arguments that are outputs.
    outputs: HashSet<usize>,
    limits: Limits,
}

impl OpenBlob {
    pub(crate) fn new(bytes: &Bytes, limits: &Limits) -> Result<Self> {
        let graph = blob::read(bytes, limits)?;
        let outputs = graph.values.iter().filter_map(|value| match value.role {
            Role::Output(position) => Some(position),
            _ => None,
        });
        Ok(Self { bytes: bytes.clone(), outputs: outputs.collect(), graph, limits: *limits })
    }

    /// For each constant, what the first value that names it takes it for.
    fn layouts(&self) -> Vec<Option<Layout>> {
        let mut layouts = vec![None; self.graph.constants.len()];
        for value in self.graph.values.iter().rev() {
            if let Role::Constant(id) = value.role {
                layouts[id.0] = stored_layout(value);
            }
            let (scales, dtype) = match &value.quantization {
                Some(Quantization::PerChannel { scales, .. }) => (scales, ScalarType::F32),
                Some(Quantization::PerGroup { scales, .. }) => (scales, ScalarType::BF16),
                _ => continue,
            };
            if let Scales::Stored { constant, count } = *scales {
                let rows = value.dims.first().copied().unwrap_or(1);
                layouts[constant.0] = match (dtype, count.checked_div(rows)) {
                    (ScalarType::BF16, Some(groups)) => Layout::new(dtype, [rows, groups]).ok(),
                    _ => Layout::new(dtype, [count]).ok(),
                };
            }
        }
        layouts
    }
}

fn stored_layout(value: &Value) -> Option<Layout> {
    let mut dims = value.dims;
    if let Some(width) = dims.last_mut().filter(|_| value.datatype.is_packed()) {
        *width = width.div_ceil(2);
    }
    Layout::new(value.datatype.storage(), &dims[..]).ok()
}

impl BlobGraph for OpenBlob {
    fn constants(&self) -> Vec<BlobConstant> {
        let describe = |(constant, layout): (&Constant, _)| {
            let place = match constant {
                Constant::Named { key, .. } => ConstantPlace::Named(key.clone()),
                Constant::Inline(bytes) => ConstantPlace::Inline(bytes.clone()),
            };
            BlobConstant::new(place, constant.len(), layout)
        };
        self.graph.constants.iter().zip(self.layouts()).map(describe).collect()
    }

    fn operations(&self) -> Vec<String> {
        self.graph.nodes.iter().map(|node| node.op.name().to_owned()).collect()
    }

    fn writes(&self, position: usize) -> bool {
        self.outputs.contains(&position)
    }

    fn structure(&self) -> Vec<(String, String)> {
        let value = |(index, value): (usize, &Value)| {
            let Value { datatype, dims, role, quantization } = value;
            let quantization =
                quantization.as_ref().map_or(String::new(), |it| format!(", {it:?}"));
            (format!("value {index}"), format!("{datatype:?}{dims:?}, {role:?}{quantization}"))
        };
        let node = |(index, node): (usize, &Node)| {
            let Node { op, inputs, output, clamp, debug_handle: _ } = node;
            let inputs = Vec::from_iter(inputs.iter().map(|input| input.0));
            (format!("node {index}"), format!("{op:?} of {inputs:?} into {}, {clamp:?}", output.0))
        };
        let values = self.graph.values.iter().enumerate().map(value);
        values.chain(self.graph.nodes.iter().enumerate().map(node)).collect()
    }

    fn with_keys(&self, keys: &[Option<&str>]) -> Result<Bytes> {
        let mut constants = self.graph.constants.clone();
        for (constant, key) in constants.iter_mut().zip(keys) {
            if let Some(key) = key {
                *constant = Constant::Named { key: (*key).into(), len: constant.len() };
            }
        }
        let rewritten = blob::rekey(&self.bytes, &constants)?.into();
        match Self::new(&rewritten, &self.limits) {
            Ok(reread) if reread.structure() == self.structure() => Ok(rewritten),
            _ => {
                Err(Error::unsupported("its tables lie in an order that no known exporter writes"))
            }
        }
    }
}
