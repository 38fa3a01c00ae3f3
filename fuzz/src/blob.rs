//! Puts a program around a bare XNNPACK blob.

use std::collections::BTreeMap;

use unladen::{Layout, ScalarType};
use unladen_program::model::{Data, Delegate, Instruction, Method, Slot, Tensor, Value};
use unladen_schema::{XnnHeader, xnn};

use crate::limits;

pub(crate) const BACKEND: &str = "XnnpackBackend";

const INPUT: u32 = 1;
const OUTPUT: u32 = 2;
/// An output has this much room at least, so that a node which was changed can make it larger.
const OUTPUT_ELEMENTS: usize = 4096;

/// A program whose arguments are whatever the blob declares, or `None` if this is no blob.
pub(crate) fn wrap(blob: &[u8]) -> Option<Vec<u8>> {
    let header = XnnHeader::parse(blob).ok()?;
    let graph =
        unladen_schema::verify::<xnn::Graph>(&blob[header.flatbuffer], limits().tables).ok()?;
    let tensors = graph.values()?.iter().filter_map(|value| {
        value.kind_as_tensor().or_else(|| value.kind_as_quantized_tensor()?.tensor())
    });
    let mut arguments = Vec::from_iter(tensors.filter(|it| matches!(it.flags(), INPUT | OUTPUT)));
    arguments.sort_by_key(|tensor| tensor.external_id());

    let mut method = Method { name: "forward".into(), arena_sizes: vec![0], ..Method::default() };
    for (position, tensor) in arguments.iter().enumerate() {
        let mut shape = Vec::from_iter(tensor.dims().iter().flatten().map(|size| size as usize));
        if tensor.flags() == INPUT {
            method.inputs.push(position);
        } else {
            method.outputs.push(position);
            let numel = shape.iter().fold(1_usize, |numel, &size| numel.saturating_mul(size));
            shape.fill(1);
            shape.iter_mut().take(1).for_each(|size| *size = numel.max(OUTPUT_ELEMENTS));
        }
        let layout = Layout::new(storage(tensor.datatype()), shape).ok()?;
        let slot = Some(Slot { arena: method.arena_sizes.len(), offset: 0 });
        method.arena_sizes.push(layout.byte_len());
        let tensor = Tensor { layout, dynamic: true, slot, data: Data::None, name: None };
        method.values.push(Value::Tensor(Box::new(tensor)));
    }
    let (blob, args) = (blob.to_vec().into(), (0..arguments.len()).collect());
    method.delegates.push(Delegate { backend: BACKEND.into(), blob, compile_specs: Vec::new() });
    method.instructions.push(Instruction::Delegate { delegate: 0, args, scratch: Vec::new() });
    let mut file = Vec::new();
    unladen_program::write(&[method], &BTreeMap::new(), &mut file).ok()?;
    Some(file)
}

fn storage(datatype: xnn::Datatype) -> ScalarType {
    match datatype {
        xnn::Datatype::F32 => ScalarType::F32,
        xnn::Datatype::F16 => ScalarType::F16,
        xnn::Datatype::Bf16 => ScalarType::BF16,
        xnn::Datatype::Int32 | xnn::Datatype::Qint32 | xnn::Datatype::Qcint32 => ScalarType::I32,
        xnn::Datatype::Quint8 | xnn::Datatype::Qcint4 | xnn::Datatype::Qbint4 => ScalarType::U8,
        _ => ScalarType::I8,
    }
}
