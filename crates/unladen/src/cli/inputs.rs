//! Reads the inputs of one call from a file.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use unladen::data::{NamedDataMap, SafetensorsMap};
use unladen::{PortKind, Signature, Source, Tensor};

use crate::npy;

/// The inputs in the order in which the method takes them.
pub(crate) fn read(path: &Path, signature: &Signature) -> Result<Vec<Tensor>> {
    // Read and not mapped, since a script may well write the next input over this one.
    let file = Source::read(path).limits(crate::limits::chosen()).open()?;
    let name = file.name.clone();
    if file.bytes.starts_with(npy::MAGIC) {
        return from_npy(&file.bytes, signature).context(name);
    }
    from_safetensors(&SafetensorsMap::open(file)?, signature).context(name)
}

fn from_npy(bytes: &[u8], signature: &Signature) -> Result<Vec<Tensor>> {
    let inputs = signature.inputs();
    ensure!(
        inputs.len() == 1,
        "a .npy file holds one array, but the method is {signature}; \
         save the inputs as safetensors, with the keys 0, 1, ..."
    );
    let array = npy::read(bytes)?;
    Ok(vec![match &inputs[0].kind {
        PortKind::Tensor(layout) | PortKind::Bounded(layout) => {
            npy::convert(array, layout.dtype())?
        }
        _ => array,
    }])
}

fn from_safetensors(file: &SafetensorsMap, signature: &Signature) -> Result<Vec<Tensor>> {
    let mut named = Vec::new();
    for (name, entry) in file.entries() {
        let layout = entry.layout().with_context(|| format!("{name:?} is not a tensor"))?;
        named.push((name, Tensor::from_bytes(*layout, entry.bytes().clone())?));
    }
    if let ([(name, _)], [_]) = (&mut named[..], signature.inputs()) {
        *name = "0";
    }
    Ok(signature.arrange(named)?)
}
