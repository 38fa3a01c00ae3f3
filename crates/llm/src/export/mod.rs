//! Exports a folder that transformers saved.

mod config;
mod decoder;
mod weights;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use unladen_data_map::internal::Key;
use unladen_exporter::graph::{Builder, Method, Model, Op};
use unladen_exporter::{Export, Parameter, WeightFormat, args};
use unladen_schema::FileKind;
use unladen_tensor::Limits;

use self::config::Config;
use self::decoder::{Decoder, is_named};
use self::weights::Weights;
use crate::adapter::Slots;
use crate::adapter::head::{self, HEAD};
use crate::text::TextFiles;
use crate::{Adapter, Error, Result, Tokenizer, files};

/// The longest context that an export has unless it is given one.
const DEFAULT_CONTEXT: usize = 4096;
/// Far above any rank that saves anything.
const MAX_RANK: usize = 4096;

/// What a program has of LoRA. All such parameters have `lora` in their names, and stay `f32`.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub enum Lora {
    /// Nothing.
    #[default]
    None,
    /// This adapter, for good.
    Fixed(Adapter),
    /// Room for any adapter of up to `rank`, which starts as zeros. Only slots that a data file
    /// holds can be filled.
    #[non_exhaustive]
    Slots {
        /// The highest rank that fits.
        rank: usize,
        /// The layers' names or their endings, such as `q_proj`. With none, every projection but
        /// `lm_head` gets a slot.
        targets: Vec<String>,
    },
}

impl Lora {
    /// [`Slots`](Self::Slots) of `rank` in every projection but `lm_head`.
    pub fn slots(rank: usize) -> Self {
        Self::Slots { rank, targets: Vec::new() }
    }

    /// [`Slots`](Self::Slots) of `rank` in the layers that `targets` name.
    pub fn slots_in(rank: usize, targets: impl IntoIterator<Item: Into<String>>) -> Self {
        Self::Slots { rank, targets: targets.into_iter().map(Into::into).collect() }
    }
}

/// A Llama, Qwen2 or Qwen3 checkpoint, with the choices for its export.
///
/// ```no_run
/// use unladen_exporter::Route;
/// use unladen_llm::{Checkpoint, Lora};
///
/// let slots = Lora::slots(16);
/// let export = Checkpoint::open("SmolLM2-135M-Instruct")?.lora(slots).to_export()?;
/// export.weights(Route::rest("smol.ptd")).write("smol.pte")?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
#[must_use]
pub struct Checkpoint {
    folder: PathBuf,
    name: String,
    config: Config,
    weights: Weights,
    limits: Limits,
    context: Option<usize>,
    format: Option<WeightFormat>,
    lora: Lora,
}

impl Checkpoint {
    /// Reads the config and maps the weights. Whatever is not implemented is refused here.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self> {
        Self::open_with_limits(folder, Limits::default())
    }

    /// Like [`open`](Self::open), under other limits than the default ones.
    pub fn open_with_limits(folder: impl AsRef<Path>, limits: Limits) -> Result<Self> {
        let folder = folder.as_ref();
        files::require_folder(folder, "a checkpoint", "config.json")?;
        Ok(Self {
            config: Config::read(&folder.join("config.json"), &limits)?,
            weights: Weights::open(folder, &limits)?,
            limits,
            name: last_name(folder),
            folder: folder.to_owned(),
            context: None,
            format: None,
            lora: Lora::None,
        })
    }

    /// Each field of the config at `path` that changes a result, for a refit to compare.
    #[doc(hidden)]
    pub fn computation(path: &Path, limits: &Limits) -> Result<BTreeMap<String, String>> {
        Ok(Config::read(path, limits)?.computation())
    }

    /// Sets the name that the program records, to compare with an adapter's base model. The
    /// default is the folder's own name, without the path to it.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Sets how many tokens the cache holds. The default is the model's own limit, up to 4,096.
    pub fn context(self, tokens: usize) -> Self {
        Self { context: Some(tokens), ..self }
    }

    /// Stores the projections and the embedding in `format`, not as `f32`.
    pub fn format(self, format: WeightFormat) -> Self {
        Self { format: Some(format), ..self }
    }

    /// Adds an adapter, or slots for one.
    pub fn lora(self, lora: Lora) -> Self {
        Self { lora, ..self }
    }

    /// An export that carries the tokenizer, and still needs its partitioners and its files.
    pub fn to_export(&self) -> Result<Export> {
        let context = self.checked_context()?;
        let rank = match self.lora {
            Lora::Slots { rank: rank @ 1..=MAX_RANK, .. } => rank,
            Lora::Slots { rank, .. } => {
                return Err(Error::InvalidArgument(format!(
                    "a rank must be from 1 to {MAX_RANK}, not {rank}"
                )));
            }
            _ => 0,
        };
        let (forward, projections, layers) =
            Decoder::build(&self.config, &self.weights, &self.lora, context)?;
        let may_bring_head = match &self.lora {
            Lora::Fixed(adapter) => adapter.saved_head.is_some(),
            _ => layers.contains(HEAD),
        };
        let head = may_bring_head.then(|| self.weights.stored_head()).transpose()?;
        let head = head.as_ref().map(head::fingerprints).unwrap_or_default();
        let slots = Slots {
            source: self.name.clone(),
            flags: self.flags(),
            projections,
            rank,
            layers,
            head,
        };
        self.check_lora(&slots)?;
        let text = self.text()?;
        let model: Model = [forward].into_iter().chain(self.metadata(context, &text)?).collect();

        let is_lora = |parameter: &Parameter| Key(parameter.name()).is_adapter_slot();
        let format = self.format;
        let mut export =
            Export::new(model).compress_with(move |it| format.filter(|_| !is_lora(it)));
        export = export.rotate_quantized(true).config(self.config.computation());
        if rank > 0 {
            export = export.swappable_where(is_lora);
        }
        let slots =
            serde_json::to_vec(&slots).map_err(|error| Error::malformed(Slots::KEY, error))?;
        for (key, bytes) in text.entries()?.into_iter().chain([(Slots::KEY, slots.into())]) {
            export = export.attach(key, bytes);
        }
        let adapter =
            if let Lora::Fixed(adapter) = &self.lora { Some(&adapter.folder) } else { None };
        let sources =
            [&self.folder].into_iter().chain(adapter).flat_map(|folder| source_files(folder));
        Ok(sources.fold(export, Export::protect))
    }

    fn checked_context(&self) -> Result<usize> {
        let limit = self.config.max_context;
        match self.context.unwrap_or(limit.min(DEFAULT_CONTEXT)) {
            context @ 2.. if context <= limit => Ok(context),
            context => Err(Error::InvalidArgument(format!(
                "the context must be from 2 to the model's limit of {limit} tokens, not {context}"
            ))),
        }
    }

    fn check_lora(&self, slots: &Slots) -> Result<()> {
        match &self.lora {
            Lora::None => Ok(()),
            Lora::Fixed(adapter) => {
                adapter.check(&self.name, &slots.projections)?;
                adapter.check_head(&slots.head)
            }
            Lora::Slots { targets, .. } => {
                let is_stray =
                    |target: &&String| !slots.layers.iter().any(|layer| is_named(layer, target));
                let Some(stray) = targets.iter().find(is_stray) else { return Ok(()) };
                let known = Slots::targets(slots.projections.keys());
                Err(Error::InvalidArgument(format!(
                    "no layer is called {stray:?}; there are {known}"
                )))
            }
        }
    }

    fn text(&self) -> Result<TextFiles> {
        let mut text = TextFiles::in_folder(&self.folder, &self.limits)?;
        if text.chat.stop_ids.is_empty() {
            text.chat.stop_ids.clone_from(&self.config.stop_ids);
        }
        let mut folder = &self.folder;
        if let Lora::Fixed(adapter) = &self.lora {
            text = text.overridden_by(&adapter.text);
            folder = if adapter.text.has_vocabulary() { &adapter.folder } else { folder };
        }
        if text.has_vocabulary() {
            // Otherwise a damaged file would first show on a device.
            Tokenizer::new(text.clone(), folder.join("tokenizer.json").display())?;
        } else {
            let is_older = folder.join("tokenizer.model").exists();
            let advice = if is_older { FileKind::TokenizerModel.advice() } else { "" };
            tracing::warn!(
                "{} has no tokenizer.json, so generating will need one{advice}",
                self.folder.display()
            );
        }
        Ok(text)
    }

    /// How the command line spells these choices.
    fn flags(&self) -> Vec<String> {
        let format = self.format.map(|format| match format {
            WeightFormat::Int4 => ["--quantize", "8da4w"],
            WeightFormat::Int8 => ["--quantize", "8da8w"],
            _ => ["--dtype", "bf16"],
        });
        let context = self.context.map(|tokens| ["--context".to_owned(), tokens.to_string()]);
        format
            .into_iter()
            .flatten()
            .map(str::to_owned)
            .chain(context.into_iter().flatten())
            .collect()
    }

    /// The constant methods that ExecuTorch's runner asks for.
    fn metadata(&self, context: usize, text: &TextFiles) -> Result<Vec<Method>> {
        let ids = |ids: &[u32]| ids.iter().map(|&id| id as usize).collect::<Vec<_>>();
        // An adapter may name its end token without giving its id.
        let stop_ids = match &text.chat.stop_ids[..] {
            [] => Tokenizer::new(text.clone(), "tokenizer.json")
                .map_or(Vec::new(), |it| it.stop_tokens()),
            given => given.to_vec(),
        };
        let numbers = [
            ("get_max_seq_len", vec![context]),
            ("get_max_context_len", vec![context]),
            ("get_n_layers", vec![self.config.layers]),
            ("get_vocab_size", vec![self.config.vocabulary]),
            ("get_bos_id", ids(&self.config.start_ids)),
            ("get_eos_ids", ids(&stop_ids)),
        ];
        let mut methods = Vec::new();
        for (name, numbers) in numbers.into_iter().filter(|(_, numbers)| !numbers.is_empty()) {
            let b = Builder::new();
            for (index, number) in numbers.into_iter().enumerate() {
                b.output(&format!("value{index}"), b.call(Op::ScalarAdd, args![number, 0])?);
            }
            methods.push(b.finish(name)?);
        }
        for name in ["use_kv_cache", "use_sdpa_with_kv_cache", "enable_dynamic_shape"] {
            let b = Builder::new();
            b.output("value0", b.call(Op::ScalarEq, args![1, 1])?);
            methods.push(b.finish(name)?);
        }
        Ok(methods)
    }
}

/// The last part of a path. The rest is the exporting machine's affair, and stays out of files.
fn last_name(folder: &Path) -> String {
    let last = folder.components().next_back();
    last.map(|part| part.as_os_str().to_string_lossy().into_owned()).unwrap_or_default()
}

/// What transformers and PEFT save into a folder, and an export must not replace.
pub(crate) fn source_files(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let files = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    files.filter(|file| {
        file.extension().is_some_and(|end| end == "safetensors" || end == "json" || end == "jinja")
    })
}

#[cfg(feature = "download")]
pub(crate) fn check_config(path: &Path) -> Result<()> {
    Config::read(path, &Limits::default()).map(drop)
}
