//! A checkpoint's tensors, in one safetensors file or in shards.

use std::collections::BTreeMap;
use std::path::Path;

use unladen_data_map::internal::Shards;
use unladen_data_map::{MergedMap, NamedDataMap};
use unladen_exporter::Constant;
use unladen_tensor::{Limits, Source, Tensor};

use crate::names::{self, EMBEDDING_TABLE, HEAD, HEAD_TABLE};
use crate::{Error, Result};

/// Tensors are asked for by the names that they have in a model for text alone.
#[derive(Debug)]
pub(super) struct Weights {
    folder: String,
    tensors: MergedMap,
    /// The key of each of the decoder's tensors, by that name.
    keys: BTreeMap<String, String>,
}

impl Weights {
    /// `file` is the file or the index to read in place of the usual ones.
    pub(super) fn open(folder: &Path, file: Option<&str>, limits: &Limits) -> Result<Self> {
        let shards = match file {
            Some(file) => Some(Shards::at(&folder.join(file), limits)?),
            None => Shards::in_checkpoint(folder, limits)?,
        };
        let Some(shards) = shards else {
            let problem = format!(
                "there is no {} or {}; pickled weights are never read, so load them in \
                 transformers and call save_pretrained",
                Shards::SINGLE_FILE,
                Shards::INDEX_FILE
            );
            return Err(Error::malformed(folder.display(), problem));
        };
        let open = |path| unladen_data_map::open(Source::map(path).limits(*limits));
        let maps = shards.files.into_keys().map(open);
        let tensors = MergedMap::new(maps.collect::<Result<Vec<_>, _>>()?)?;

        let mut keys = BTreeMap::new();
        for key in tensors.keys().into_iter().filter(|key| !names::is_outside_decoder(key)) {
            if let Some(other) = keys.insert(full_name(key), key.to_owned()) {
                let problem = format!("{} are one tensor", names::some_of(&[key, &other]));
                return Err(Error::malformed(folder.display(), problem));
            }
        }
        Ok(Self { folder: folder.display().to_string(), tensors, keys })
    }

    /// The tensor `name`, which must be floats of `shape`.
    pub(super) fn tensor(&self, name: &str, shape: &[usize]) -> Result<Tensor> {
        let key = self.keys.get(name).map_or(name, String::as_str);
        let refuse =
            |problem| Error::malformed(&self.folder, format!("the tensor `{key}` {problem}"));
        let entry = self.tensors.get(key).ok_or_else(|| refuse("is missing".to_owned()))?;
        match entry.layout() {
            Some(layout) if layout.dtype().is_float() && layout.shape()[..] == *shape => {
                Ok(Tensor::from_bytes(*layout, entry.bytes().clone())?)
            }
            Some(layout) => {
                Err(refuse(format!("is {layout}, but config.json implies floats of {shape:?}")))
            }
            None => Err(refuse("has an unknown type".to_owned())),
        }
    }

    /// `tensor` as the parameter that has `names`, and the checkpoint's own keys for them.
    pub(super) fn parameter(&self, tensor: &Tensor, names: &[&str]) -> Result<Constant> {
        let keys = names.iter().filter_map(|&name| self.keys.get(name).filter(|&key| key != name));
        let others = names[1..].iter().map(|&name| name.to_owned()).chain(keys.cloned());
        Ok(Constant::from_tensor(tensor)?.tied(names[0], &Vec::from_iter(others))?)
    }

    /// The name of the one table that is both the embedding and the head, if the config ties them.
    pub(super) fn tied_table(&self) -> Option<&'static str> {
        let entry = |name| self.tensors.get(self.keys.get(name)?);
        match (entry(EMBEDDING_TABLE), entry(HEAD_TABLE)) {
            (None, Some(_)) => Some(HEAD_TABLE),
            // If both are there and differ, transformers unties them too.
            (Some(embedding), Some(head)) if embedding.bytes() != head.bytes() => None,
            _ => Some(EMBEDDING_TABLE),
        }
    }

    /// The keys of the decoder's tensors for which `is_used` does not hold.
    pub(super) fn unused(&self, is_used: impl Fn(&str) -> bool) -> Vec<&str> {
        // Old versions of transformers saved the frequencies, which newer ones compute.
        let is_left = |name: &str| !is_used(name) && !name.ends_with("rotary_emb.inv_freq");
        self.keys.iter().filter(|(name, _)| is_left(name)).map(|(_, key)| key.as_str()).collect()
    }
}

/// A model without a head saves its tensors without the prefix `model.`.
fn full_name(key: &str) -> String {
    let name = names::unwrapped(key);
    if name.starts_with("model.") || name.starts_with(HEAD) {
        name
    } else {
        format!("model.{name}")
    }
}
