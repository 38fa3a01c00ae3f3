//! LoRA adapters, as PEFT saves them.

#[cfg(feature = "export")]
mod archive;
mod config;
#[cfg(feature = "export")]
mod dora;
mod fill;
mod floats;
#[cfg(feature = "export")]
mod foundation;
mod layer;
mod mix;
mod remedy;
mod slots;
pub(crate) mod tables;
mod targets;
mod tensors;
#[cfg(feature = "export")]
mod write;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use unladen_data_map::{NamedDataMap, SafetensorsMap};
use unladen_tensor::{Limits, Source, Tensor};

use self::config::Config;
#[cfg(feature = "export")]
pub(crate) use self::foundation::HOLDINGS_KEY;
use self::layer::Layer;
#[cfg(feature = "export")]
pub(crate) use self::layer::{Filling, Part};
pub use self::remedy::{Choices, Remedy, Room};
#[cfg(feature = "export")]
pub(crate) use self::slots::{Blanks, Slots};
use self::tensors::Tensors;
use crate::names::{EMBEDDING_TABLE, HEAD_TABLE, is_named};
use crate::text::TextFiles;
use crate::{Error, Result, files};

pub(crate) const CONFIG_FILE: &str = "adapter_config.json";
const WEIGHTS_FILE: &str = "adapter_model.safetensors";

/// The outputs and inputs of each layer that LoRA can adapt, by the layer's name.
pub(crate) type Projections = BTreeMap<String, [usize; 2]>;

/// What an adapter has in place of a model's parameters, by their names.
pub(crate) type Replacements<'a> = BTreeMap<&'a str, &'a Tensor>;

/// How the name of a fixed adapter's own copy of a parameter ends.
#[cfg(feature = "export")]
pub(crate) const COPY_SUFFIX: &str = ".lora_copy";

/// A folder that PEFT's `save_pretrained` wrote. Its weights are mapped unless
/// [`read`](Self::read) is used, so replace the file only by renaming another over it.
#[derive(Clone, Debug)]
pub struct Adapter {
    /// Each folder, with its weight. There is one, unless it is a mix.
    sources: Vec<(PathBuf, f32)>,
    /// The models that it says it was trained on.
    bases: Vec<String>,
    pub(crate) layers: BTreeMap<String, Layer>,
    /// The parameters of its `modules_to_save`, which are no longer tied to any other.
    copies: BTreeMap<String, Tensor>,
    /// Those of its `modules_to_save` that it has no parameter of. PEFT passes over a name that a
    /// model does not have.
    unsaved: Vec<String>,
    /// Whether a head that was tied to the embedding stays tied to its copy after all.
    ties_copies: bool,
    /// What PEFT loads over the model's own parameters: saved tables and trained biases.
    overwritten: BTreeMap<String, Tensor>,
    /// A tensor of a part that is no decoder of text, such as a tower for images, if it had any.
    left_out: Option<String>,
    pub(crate) text: Box<TextFiles>,
}

impl Adapter {
    /// Opens an adapter. An option that changes its result and is not implemented is refused by name.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self> {
        Self::open_with_limits(folder, Limits::default())
    }

    /// Like [`open`](Self::open), under other limits than the default ones.
    pub fn open_with_limits(folder: impl AsRef<Path>, limits: Limits) -> Result<Self> {
        Self::load(folder.as_ref(), Source::map, limits)
    }

    /// Reads an adapter into private memory, so that later changes to its files do no harm.
    pub fn read(folder: impl AsRef<Path>, limits: Limits) -> Result<Self> {
        Self::load(folder.as_ref(), Source::read, limits)
    }

    fn load(folder: &Path, source: fn(PathBuf) -> Source, limits: Limits) -> Result<Self> {
        let name = folder.display().to_string();
        files::require_folder(folder, "an adapter", CONFIG_FILE)?;
        let config = Config::read(&folder.join(CONFIG_FILE), &limits)?;
        let file = folder.join(WEIGHTS_FILE);
        if !file.exists() && folder.join("adapter_model.bin").exists() {
            let feature = "a pickled adapter_model.bin (save it with `safe_serialization=True`)";
            return Err(Error::unsupported(name, feature));
        }
        let file = SafetensorsMap::open(source(file).limits(limits))?;
        let Tensors { layers, copies, overwritten, left_out } =
            Tensors::sort(file.entries(), &config, &name)?;
        if layers.is_empty() {
            let problem = "the adapter has no LoRA matrices for the layers that its config targets";
            return Err(Error::malformed(name, problem));
        }
        Ok(Self {
            unsaved: config.unsaved(copies.keys().chain(overwritten.keys())),
            sources: vec![(folder.to_owned(), 1.0)],
            bases: Vec::from_iter(config.base),
            layers,
            copies,
            ties_copies: config.keeps_tie,
            overwritten,
            left_out,
            text: Box::new(TextFiles::in_folder(folder, &limits)?),
        })
    }

    pub(crate) fn folders(&self) -> impl DoubleEndedIterator<Item = &Path> {
        self.sources.iter().map(|(folder, _)| folder.as_path())
    }

    pub(crate) fn name(&self) -> String {
        let names = self.folders().map(|folder| folder.display().to_string());
        Vec::from_iter(names).join(" + ")
    }

    /// Its whole parameters, for a model whose head `is_tied` to its embedding or not.
    pub(crate) fn replacements(&self, is_tied: bool) -> Replacements<'_> {
        fn by_name(saved: &BTreeMap<String, Tensor>) -> impl Iterator<Item = (&str, &Tensor)> {
            saved.iter().map(|(name, tensor)| (name.as_str(), tensor))
        }
        let mut all: Replacements<'_> = by_name(&self.overwritten).collect();
        // PEFT loads both into one tensor, the head last.
        let shared = all.get(HEAD_TABLE).or(all.get(EMBEDDING_TABLE)).copied();
        if let Some(table) = shared.filter(|_| is_tied) {
            all.extend([(EMBEDDING_TABLE, table), (HEAD_TABLE, table)]);
        }
        all.extend(by_name(&self.copies));
        if let Some(table) =
            self.copies.get(EMBEDDING_TABLE).filter(|_| is_tied && self.ties_copies)
        {
            all.insert(HEAD_TABLE, table);
        }
        all
    }

    /// Checks that each of the adapter's layers is one of `projections`, those of the model `base`.
    pub(crate) fn check(&self, base: &str, projections: &Projections) -> Result<()> {
        let last_part = |name: &str| {
            name.rsplit(['/', '\\']).find(|part| !part.is_empty()).map(str::to_lowercase)
        };
        let has_name = !base.trim_matches('.').is_empty();
        for own in self.bases.iter().filter(|own| has_name && last_part(own) != last_part(base)) {
            tracing::warn!("{} was trained on {own}, but the foundation is {base}", self.name());
        }
        let is_unsaved = |layer: &&String| self.unsaved.iter().any(|saved| is_named(layer, saved));
        if let Some(layer) = projections.keys().find(is_unsaved) {
            let problem = "is missing, though `modules_to_save` names its layer";
            return Err(mismatch(&self.name(), &format!("{layer}.weight"), problem));
        }
        for (name, layer) in &self.layers {
            let found = layer.sizes();
            let problem = match projections.get(name) {
                None => "matches no layer of the model".to_owned(),
                Some(sizes) if *sizes != found => {
                    format!("adapts a {found:?} layer, but the model's is {sizes:?}")
                }
                Some(_) => continue,
            };
            return Err(mismatch(&self.name(), &format!("{name}.lora_A.weight"), problem));
        }
        Ok(())
    }

    /// Checks that `saved` fits the parameter `name`, which has `shape` if the model has it.
    #[cfg(feature = "export")]
    pub(crate) fn check_shape(
        &self,
        name: &str,
        saved: &Tensor,
        shape: Option<&[usize]>,
    ) -> Result<()> {
        let problem = match shape {
            None => "matches no parameter of the model".to_owned(),
            Some(shape) if saved.shape()[..] == *shape => return Ok(()),
            Some(shape) => format!("is {}, but the model needs {shape:?}", saved.layout()),
        };
        Err(mismatch(&self.name(), name, problem))
    }

    /// Checks the embedding and the head that a model has with this adapter. They may have more rows
    /// than before, for tokens that were added.
    #[cfg(feature = "export")]
    pub(crate) fn check_tables(&self, [embedding, head]: [&Tensor; 2], width: usize) -> Result<()> {
        let shape = [embedding.shape().first().map_or(1, |&rows| rows.max(1)), width];
        self.check_shape(EMBEDDING_TABLE, embedding, Some(&shape))?;
        self.check_shape(HEAD_TABLE, head, Some(&shape))
    }
}

fn mismatch(file: &str, tensor: &str, problem: impl Into<String>) -> Error {
    Error::AdapterMismatch { file: file.into(), tensor: tensor.into(), problem: problem.into() }
}
