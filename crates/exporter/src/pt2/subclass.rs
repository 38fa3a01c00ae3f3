//! Weights that are tensor subclasses, as torchao's are.
//!
//! The archive holds each as a file of `torch.save`, and its graph reads only the plain tensors
//! inside. Those become weights of their own, with names such as `fc.weight.qdata`.

use std::collections::{HashMap, HashSet};
use std::io::Cursor;

use unladen_tensor::{Bytes, Limit, Limits, ScalarType};
use zip::read::{ArchiveOffset, Config};
use zip::{CompressionMethod, ZipArchive};

use super::pickle::{Id, Item, Pickle};
use super::schema::{Argument, GraphModule, InputSpec, Named, Node};
use crate::Constant;

const ACCESS: &str = "export.access_subclass_inner_tensor.default";

/// Makes an input of each tensor that the graph takes out of a weight, in place of that weight.
pub(super) fn flatten(module: &mut GraphModule) {
    let graph = &mut module.graph;
    let specs = &mut module.signature.input_specs;
    if graph.inputs.len() != specs.len() {
        return;
    }
    let mut paths: HashMap<String, (String, Vec<String>)> = HashMap::new();
    for (input, spec) in graph.inputs.iter().zip(&*specs) {
        if let (Some(value), InputSpec::Stored { name, .. }) = (input.name(), spec) {
            paths.insert(value.into(), (name.clone(), Vec::new()));
        }
    }
    let mut opened = HashSet::new();
    graph.nodes.retain(|node| {
        let Some([source, attribute, result]) = access(node) else { return true };
        let Some((name, mut attributes)) = paths.get(source).cloned() else { return true };
        if attributes.len() == MAX_NESTING {
            return true;
        }
        attributes.push(attribute.into());
        opened.insert(source.to_owned());
        graph.inputs.push(Argument::Tensor(Named { name: result.into() }));
        specs.push(InputSpec::Stored { name: name.clone(), attributes: attributes.clone() });
        paths.insert(result.into(), (name, attributes));
        false
    });
    let is_kept = |input: &Argument| input.name().is_none_or(|name| !opened.contains(name));
    let mut inputs = graph.inputs.iter();
    specs.retain(|_| inputs.next().is_some_and(is_kept));
    graph.inputs.retain(is_kept);
}

/// How many subclasses may lie within each other.
const MAX_NESTING: usize = 8;

/// The subclass, the attribute and the result of a node that takes a tensor out of a subclass.
fn access(node: &Node) -> Option<[&str; 3]> {
    let ([source, attribute], [result]) = (&node.inputs[..], &node.outputs[..]) else {
        return None;
    };
    let Argument::Text(attribute) = &attribute.arg else { return None };
    (node.operator() == ACCESS).then_some([source.arg.name()?, attribute, result.name()?])
}

/// The plain tensor that `attributes` lead to in `file`, which `torch.save` wrote.
pub(super) fn inner_tensor(
    file: &Bytes,
    attributes: &[String],
    limits: &Limits,
) -> Option<Constant> {
    let config = Config { archive_offset: ArchiveOffset::Known(0) };
    let mut zip = ZipArchive::with_config(config, Cursor::new(file.clone())).ok()?;
    let root =
        zip.file_names().flatten().find_map(|it| Some(it.strip_suffix("data.pkl")?.to_owned()))?;
    let mut entry = |path: &str| {
        let index = zip.index_for_name(&format!("{root}{path}"))?;
        let entry = zip.by_index_raw(index).ok()?;
        let start = usize::try_from(entry.data_start()?).ok()?;
        let bytes = file.slice(start, usize::try_from(entry.size()).ok()?);
        bytes.filter(|_| entry.compression() == CompressionMethod::Stored)
    };
    let description = entry("data.pkl")?;
    limits.check(Limit::Tables, description.len(), "bytes in a pickle").ok()?;
    let (pickle, mut id) = Pickle::read(&description)?;
    for name in attributes {
        id = attribute(&pickle, id, name)?;
    }

    let ("_rebuild_tensor_v2", &[storage, offset, shape, strides, ..]) = pickle.call(id)? else {
        return None;
    };
    let (dtype, key) = storage_of(&pickle, storage)?;
    let counts = |id| -> Option<Vec<usize>> {
        pickle.sequence(id)?.iter().map(|&count| pickle.count(count)).collect()
    };
    let bytes = entry(&format!("data/{key}"))?;
    let start = pickle.count(offset)?.checked_mul(dtype.size())?;
    let bytes = bytes.slice(start, bytes.len().checked_sub(start)?)?;
    Constant::strided(dtype, &counts(shape)?, &counts(strides)?, bytes).ok()
}

fn attribute(pickle: &Pickle<'_>, subclass: Id, name: &str) -> Option<Id> {
    let ("_rebuild_from_type_v2", &[_, _, _, state]) = pickle.call(subclass)? else { return None };
    let is_name = |key: Id| matches!(pickle.item(key), Item::Text(text) if *text == name);
    let (pairs, _) = pickle.sequence(state)?.as_chunks();
    pairs.iter().find_map(|&[key, value]| is_name(key).then_some(value))
}

/// The element type of a storage, and the name of the entry that holds it.
fn storage_of<'a>(pickle: &Pickle<'a>, storage: Id) -> Option<(ScalarType, &'a str)> {
    let Item::Persistent(reference) = pickle.item(storage) else { return None };
    let &[_, class, key, ..] = pickle.sequence(*reference)? else { return None };
    let (Item::Global(class), Item::Text(key)) = (pickle.item(class), pickle.item(key)) else {
        return None;
    };
    let dtype = match *class {
        "BoolStorage" => ScalarType::Bool,
        "ByteStorage" => ScalarType::U8,
        "CharStorage" => ScalarType::I8,
        "ShortStorage" => ScalarType::I16,
        "IntStorage" => ScalarType::I32,
        "LongStorage" => ScalarType::I64,
        "HalfStorage" => ScalarType::F16,
        "BFloat16Storage" => ScalarType::BF16,
        "FloatStorage" => ScalarType::F32,
        "DoubleStorage" => ScalarType::F64,
        _ => return None,
    };
    Some((dtype, key))
}
