//! A checkpoint's tensors, in one safetensors file or in shards.

use std::path::Path;

use unladen_data_map::internal::Shards;
use unladen_data_map::{MergedMap, NamedDataMap};
use unladen_exporter::Constant;
use unladen_tensor::{Limits, ScalarType, Source, Tensor};

use crate::{Error, Result};

const EMBEDDING: &str = "model.embed_tokens.weight";
const HEAD: &str = "lm_head.weight";

#[derive(Debug)]
pub(super) struct Weights {
    folder: String,
    tensors: MergedMap,
}

impl Weights {
    pub(super) fn open(folder: &Path, limits: &Limits) -> Result<Self> {
        let Some(shards) = Shards::in_checkpoint(folder, limits)? else {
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
