//! A checkpoint's tensors, in one safetensors file or in shards.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path};

use serde::Deserialize;
use unladen_data_map::{MergedMap, NamedDataMap};
use unladen_exporter::Constant;
use unladen_tensor::{Limits, ScalarType, Source, Tensor};

use crate::{Error, Result, files};

pub(crate) const SINGLE_FILE: &str = "model.safetensors";
pub(crate) const INDEX_FILE: &str = "model.safetensors.index.json";

const EMBEDDING: &str = "model.embed_tokens.weight";
const HEAD: &str = "lm_head.weight";

#[derive(Deserialize)]
struct Index {
    weight_map: BTreeMap<String, String>,
}

/// The files that an index lists, all of which are beside it.
pub(crate) fn shards(index: &Path, limits: &Limits) -> Result<BTreeSet<String>> {
    let shards: BTreeSet<String> =
        files::json::<Index>(index, limits)?.weight_map.into_values().collect();
    let is_plain = |name: &str| {
        matches!(Vec::from_iter(Path::new(name).components())[..], [Component::Normal(_)])
    };
    match shards.iter().find(|name| !is_plain(name)) {
        Some(name) => {
            Err(Error::malformed(index.display(), format!("{name:?} is not a file's name")))
        }
        None => Ok(shards),
    }
}

#[derive(Debug)]
pub(super) struct Weights {
    folder: String,
    tensors: MergedMap,
}

impl Weights {
    pub(super) fn open(folder: &Path, limits: &Limits) -> Result<Self> {
        let names = if folder.join(SINGLE_FILE).exists() {
            [SINGLE_FILE.to_owned()].into()
        } else if folder.join(INDEX_FILE).exists() {
            shards(&folder.join(INDEX_FILE), limits)?
        } else {
            let problem = format!(
                "there is no {SINGLE_FILE} or {INDEX_FILE}; pickled weights are never read, so \
                 load them in transformers and call save_pretrained"
            );
            return Err(Error::malformed(folder.display(), problem));
        };
        let maps = names
            .iter()
            .map(|name| unladen_data_map::open(Source::map(folder.join(name)).limits(*limits)));
        let tensors = MergedMap::new(maps.collect::<Result<Vec<_>, _>>()?)?;
        Ok(Self { folder: folder.display().to_string(), tensors })
    }

    /// The parameter `name` as `f32`.
    pub(super) fn get(&self, name: &str, shape: &[usize]) -> Result<Constant> {
        Ok(self.stored(name, shape)?.cast(ScalarType::F32)?)
    }

    /// The embedding and the output projection.
    pub(super) fn tables(&self, tied: bool, shape: &[usize]) -> Result<[Constant; 2]> {
        let [embedding, head] = [EMBEDDING, HEAD].map(|name| self.tensors.get(name));
        let stored = match (&embedding, &head) {
            (None, Some(_)) if tied => HEAD,
            // If both are there and differ, transformers unties them too.
            (Some(embedding), head)
                if tied && head.as_ref().is_none_or(|head| head.bytes() == embedding.bytes()) =>
            {
                EMBEDDING
            }
            _ => return Ok([self.get(EMBEDDING, shape)?, self.get(HEAD, shape)?]),
        };
        let table =
            self.stored(stored, shape)?.tied(EMBEDDING, &[HEAD.into()])?.cast(ScalarType::F32)?;
        Ok([table.clone(), table])
    }

    /// The output projection as it is stored, once [`tables`](Self::tables) has found it.
    pub(super) fn stored_head(&self) -> Result<Tensor> {
        let entry = self.tensors.get(HEAD).map_or_else(|| self.tensors.require(EMBEDDING), Ok)?;
        let layout =
            entry.layout().ok_or_else(|| Error::malformed(&self.folder, "the head has no type"))?;
        Ok(Tensor::from_bytes(*layout, entry.bytes().clone())?)
    }

    fn stored(&self, name: &str, shape: &[usize]) -> Result<Constant> {
        let refuse =
            |problem| Error::malformed(&self.folder, format!("the tensor `{name}` {problem}"));
        let entry = self.tensors.get(name).ok_or_else(|| refuse("is missing".to_owned()))?;
        match entry.layout() {
            Some(layout) if layout.dtype().is_float() && layout.shape()[..] == *shape => {
                Ok(Constant::parameter(name, layout.dtype(), shape, entry.bytes().clone())?)
            }
            Some(layout) => {
                Err(refuse(format!("is {layout}, but config.json implies floats of {shape:?}")))
            }
            None => Err(refuse("has an unknown type".to_owned())),
        }
    }
}
