//! LoRA adapters, as PEFT saves them.

mod config;
pub(crate) mod head;
mod slots;
#[cfg(feature = "export")]
mod write;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use unladen_data_map::{Entry, MemoryMap, NamedDataMap, SafetensorsMap};
use unladen_runtime::Model;
use unladen_tensor::{Limits, Source, Tensor};

use self::config::Config;
use self::head::{Fingerprints, SAVED_HEAD};
#[cfg(feature = "export")]
pub(crate) use self::slots::{Slots, parameter_names};
use crate::text::TextFiles;
use crate::{Error, Result, files};

const CONFIG_FILE: &str = "adapter_config.json";
const WEIGHTS_FILE: &str = "adapter_model.safetensors";

/// The outputs and inputs of each linear layer of a model, by the layer's name.
pub(crate) type Projections = BTreeMap<String, [usize; 2]>;

/// A folder that PEFT's `save_pretrained` wrote. Its weights are mapped unless
/// [`read`](Self::read) is used, so replace the file only by renaming another over it.
#[derive(Clone, Debug)]
pub struct Adapter {
    pub(crate) folder: PathBuf,
    /// The model that it was trained on, if it says.
    base: Option<String>,
    pub(crate) layers: BTreeMap<String, Layer>,
    /// The weight under its `lm_head`, if it has a copy of that.
    pub(crate) saved_head: Option<Box<Tensor>>,
    pub(crate) text: TextFiles,
}

/// Adds `scale * B(A x)` to a projection.
#[derive(Clone, Debug)]
pub(crate) struct Layer {
    /// `[rank, inputs]`
    pub(crate) a: Tensor,
    /// `[outputs, rank]`
    pub(crate) b: Tensor,
    pub(crate) scale: f32,
}

impl Layer {
    fn rank(&self) -> usize {
        self.a.shape()[0]
    }

    /// The outputs and inputs of the projection that it fits.
    pub(crate) fn sizes(&self) -> [usize; 2] {
        [self.b.shape()[0], self.a.shape()[1]]
    }
}

impl Adapter {
    /// Opens an adapter, and refuses one that uses anything but plain or rank-stabilized LoRA.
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
        let tensors = SafetensorsMap::open(source(file).limits(limits))?;
        let (heads, matrices): (Vec<_>, _) =
            tensors.entries().into_iter().partition(|(key, _)| without_wrapper(key) == SAVED_HEAD);
        let saved_head = heads.first().map(|(key, entry)| matrix(&name, key, entry)).transpose()?;
        let layers = read_layers(matrices, &config, &name)?;
        if layers.is_empty() {
            return Err(Error::malformed(name, "the adapter has no tensors"));
        }
        Ok(Self {
            folder: folder.to_owned(),
            base: config.base,
            layers,
            saved_head: saved_head.map(Box::new),
            text: TextFiles::in_folder(folder, &limits)?,
        })
    }

    pub(crate) fn name(&self) -> String {
        self.folder.display().to_string()
    }

    /// An entry for every slot of `model`. Only matrices of a lower rank or another type are copied.
    pub(crate) fn weights_for(&self, model: &Model) -> Result<MemoryMap> {
        slots::fill(self, model)
    }

    /// Checks that each of the adapter's layers is one of `projections`, those of the model `base`.
    pub(crate) fn check(&self, base: &str, projections: &Projections) -> Result<()> {
        let last_part = |name: &str| {
            name.rsplit(['/', '\\']).find(|part| !part.is_empty()).map(str::to_lowercase)
        };
        if let Some(own) = self.base.as_deref()
            && !base.trim_matches('.').is_empty()
            && last_part(own) != last_part(base)
        {
            tracing::warn!("{} was trained on {own}, but the foundation is {base}", self.name());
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

    /// Checks that its copy of `lm_head`'s weight, if it has one, is the foundation's.
    pub(crate) fn check_head(&self, foundation: &Fingerprints) -> Result<()> {
        if self.saved_head.as_ref().is_none_or(|saved| head::is_unchanged(saved, foundation)) {
            return Ok(());
        }
        let problem = "is not the foundation's, and only LoRA matrices are applied; merge the \
                       adapter into its base model with `merge_and_unload`, and export that";
        Err(mismatch(&self.name(), SAVED_HEAD, problem))
    }
}

fn mismatch(file: &str, tensor: &str, problem: impl Into<String>) -> Error {
    Error::AdapterMismatch { file: file.into(), tensor: tensor.into(), problem: problem.into() }
}

fn without_wrapper(key: &str) -> &str {
    key.strip_prefix("base_model.model.").unwrap_or(key)
}

fn matrix(file: &str, key: &str, entry: &Entry) -> Result<Tensor> {
    let layout = entry.layout().filter(|layout| layout.rank() == 2 && layout.dtype().is_float());
    let layout = layout.ok_or_else(|| mismatch(file, key, "is not a floating-point matrix"))?;
    Ok(Tensor::from_bytes(*layout, entry.bytes().clone())?)
}

/// The layer that a tensor adapts, and whether it is A (0) or B (1).
fn parse_key(key: &str) -> Option<(&str, usize)> {
    let key = without_wrapper(key).strip_suffix(".weight")?;
    let (layer, matrix) = key.strip_suffix(".default").unwrap_or(key).rsplit_once('.')?;
    Some((layer, ["lora_A", "lora_B"].iter().position(|name| *name == matrix)?))
}

fn why_no_matrix(key: &str) -> &'static str {
    let is_table = ["lm_head", "embed_tokens"].iter().any(|table| key.contains(table));
    if key.ends_with(".bias") {
        "is a trained bias, which is not supported; train with `bias=\"none\"`, or export the model \
         that `merge_and_unload` gives"
    } else if is_table && !key.contains(".lora_") {
        "is no LoRA matrix of a linear layer; if training did not change it, save the adapter with \
         `save_embedding_layers=False`"
    } else {
        "is no LoRA matrix of a linear layer"
    }
}

fn read_layers(
    tensors: Vec<(&str, Entry)>,
    config: &Config,
    file: &str,
) -> Result<BTreeMap<String, Layer>> {
    let mut pairs: BTreeMap<&str, (&str, [Option<Tensor>; 2])> = BTreeMap::new();
    for (key, entry) in tensors {
        let (layer, side) =
            parse_key(key).ok_or_else(|| mismatch(file, key, why_no_matrix(key)))?;
        let rank = config.rank(layer);
        let tensor = matrix(file, key, &entry)?;
        let layout = tensor.layout();
        if layout.shape()[side] != rank || layout.numel() == 0 {
            return Err(mismatch(
                file,
                key,
                format!("is {layout}, but the config gives it rank {rank}"),
            ));
        }
        if pairs.entry(layer).or_insert((key, [None, None])).1[side].replace(tensor).is_some() {
            return Err(mismatch(file, key, "is there under two names"));
        }
    }
    let layer = |(name, (key, pair)): (&str, (&str, [Option<Tensor>; 2]))| match pair {
        [Some(a), Some(b)] => Ok((name.to_owned(), Layer { a, b, scale: config.scale(name) })),
        _ => Err(mismatch(file, key, "lacks its partner: a layer needs both lora_A and lora_B")),
    };
    pairs.into_iter().map(layer).collect()
}
