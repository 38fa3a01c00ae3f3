//! Exports a folder that transformers saved.

mod blocks;
mod config;
mod decoder;
mod families;
mod fields;
mod rope;
mod weights;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use unladen_data_map::internal::Key;
use unladen_exporter::graph::{Builder, Method, Model, Op};
use unladen_exporter::{Export, Formats, Parameter, args};
use unladen_schema::FileKind;
use unladen_tensor::{Limits, ScalarType};

use self::config::Config;
use self::decoder::{Inventory, Lengths, Parameters};
use self::weights::Weights;
use crate::adapter::{self, COPY_SUFFIX, Choices, HOLDINGS_KEY, Slots};
use crate::convention::SHORT_CONTEXT;
use crate::names::{self, is_named};
use crate::text::TextFiles;
use crate::{Adapter, Error, Result, Tokenizer, files};

/// The longest context that an export has unless it is given one.
const DEFAULT_CONTEXT: usize = 4096;
/// Far above any rank that saves anything.
const MAX_RANK: usize = 4096;

/// What a program has of LoRA. All such parameters have `lora` in their names, and its
/// matrices stay `f32`.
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
        /// The layers' names or their endings, such as `q_proj`. With none, every projection gets a
        /// slot, but not `lm_head` or `embed_tokens`.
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

/// A checkpoint of a decoder, with the choices for its export.
///
/// The families are Gemma 3, Granite, LFM2, Llama, Mistral, Phi-3, Qwen2, Qwen3, Qwen3.5 and SmolLM3.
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
    /// The adapter in its folder, which transformers applies.
    own_adapter: Option<Adapter>,
    limits: Limits,
    context: Option<usize>,
    half_cache: bool,
    formats: Option<Formats>,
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
        let config = Config::read(&folder.join("config.json"), &limits)?;
        let has_adapter = folder.join(adapter::CONFIG_FILE).exists();
        Ok(Self {
            weights: Weights::open(folder, config.weights_file.as_deref(), &limits)?,
            own_adapter: has_adapter
                .then(|| Adapter::open_with_limits(folder, limits))
                .transpose()?,
            config,
            limits,
            name: last_name(folder),
            folder: folder.to_owned(),
            context: None,
            half_cache: false,
            formats: None,
            lora: Lora::None,
        })
    }

    /// Each field of the config at `path` that changes a result, for a refit to compare.
    #[doc(hidden)]
    pub fn computation(path: &Path, limits: &Limits) -> Result<BTreeMap<String, String>> {
        Ok(Config::read(path, limits)?.computation())
    }

    /// The weights that the config at `path` names in place of the usual ones, for a refit to read.
    #[doc(hidden)]
    pub fn named_weights(path: &Path, limits: &Limits) -> Result<Option<PathBuf>> {
        Ok(Config::read(path, limits)?.weights_file.map(|name| path.with_file_name(name)))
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

    /// Keeps attention's keys and values as `f16`, which halves their memory and speeds up the steps
    /// of a long text. ExecuTorch cannot run such a program.
    pub fn half_cache(self, half_cache: bool) -> Self {
        Self { half_cache, ..self }
    }

    /// Stores the projections and the embedding in one [`WeightFormat`](unladen_exporter::WeightFormat)
    /// or in several [`Formats`], not as `f32`. The most sensitive layers keep eight bits.
    pub fn format(self, formats: impl Into<Formats>) -> Self {
        Self { formats: Some(formats.into()), ..self }
    }

    /// Adds an adapter, or slots for one.
    pub fn lora(self, lora: Lora) -> Self {
        Self { lora, ..self }
    }

    /// An export that carries the tokenizer, and still needs its partitioners and its files.
    pub fn to_export(&self) -> Result<Export> {
        let architecture = &self.config.architecture;
        let lengths = Lengths::new(architecture, self.checked_context()?);
        let lora = &*self.checked_lora()?;
        let parameters = Parameters::new(architecture, &self.weights, lora)?;
        let cache = if self.half_cache { ScalarType::F16 } else { ScalarType::F32 };
        let (forward, inventory) = decoder::build(architecture, parameters, lengths, cache)?;
        self.check_inventory(&inventory, lora)?;
        let text = self.text(lora)?;
        let metadata = self.metadata(lengths, inventory.vocabulary, &text)?;
        let model: Model = [forward].into_iter().chain(metadata).collect();

        let mut export = Export::new(model).config(self.config.computation());
        if let Some(formats) = self.formats.clone() {
            export = export.compress(formats.sparing(stays_wide));
        }
        export = export.rotate_quantized(true);
        if matches!(lora, Lora::Slots { .. }) {
            export = export.swappable_where(is_adapters);
            export = export.attach_holdings(HOLDINGS_KEY, |it| !is_adapters(it));
        }
        let slots =
            Slots { source: self.name.clone(), choices: Some(self.choices()), ..inventory.slots };
        let slots =
            serde_json::to_vec(&slots).map_err(|error| Error::malformed(Slots::KEY, error))?;
        for (key, bytes) in text.entries()?.into_iter().chain([(Slots::KEY, slots.into())]) {
            export = export.attach(key, bytes);
        }
        let mut folders = vec![self.folder.as_path()];
        if let Lora::Fixed(adapter) = lora {
            folders.extend(adapter.folders());
        }
        Ok(folders.into_iter().flat_map(source_files).fold(export, Export::protect))
    }

    fn checked_context(&self) -> Result<usize> {
        let limit = self.config.architecture.max_context;
        match self.context.unwrap_or(limit.min(DEFAULT_CONTEXT)) {
            context @ 2.. if context <= limit => Ok(context),
            context => Err(Error::InvalidArgument(format!(
                "the context must be from 2 to the model's limit of {limit} tokens, not {context}"
            ))),
        }
    }

    /// What was asked for, or else the adapter in the checkpoint's folder.
    fn checked_lora(&self) -> Result<Cow<'_, Lora>> {
        if let Lora::Slots { rank, .. } = self.lora
            && !(1..=MAX_RANK).contains(&rank)
        {
            let problem = format!("a rank must be from 1 to {MAX_RANK}, not {rank}");
            return Err(Error::InvalidArgument(problem));
        }
        let place = |folder: &Path| folder.canonicalize().ok();
        match (&self.own_adapter, &self.lora) {
            (None, lora) => Ok(Cow::Borrowed(lora)),
            (Some(own), Lora::None) => Ok(Cow::Owned(Lora::Fixed(own.clone()))),
            (_, lora @ Lora::Fixed(adapter))
                if adapter.folders().any(|it| place(it) == place(&self.folder)) =>
            {
                Ok(Cow::Borrowed(lora))
            }
            _ => Err(Error::InvalidArgument(format!(
                "{} has an adapter of its own, in {}, which transformers applies; to export it with \
                 slots or another adapter, give that one a folder of its own",
                self.folder.display(),
                adapter::CONFIG_FILE
            ))),
        }
    }

    /// Names whatever the graph had no place for.
    fn check_inventory(&self, inventory: &Inventory, lora: &Lora) -> Result<()> {
        let Inventory { used, slots, .. } = inventory;
        let unused = self.weights.unused(|name| used.contains(name));
        if !unused.is_empty() {
            tracing::warn!(
                "the config of {} does not account for {}, so transformers leaves them out too; \
                 is it the config of these weights?",
                self.folder.display(),
                names::some_of(&unused)
            );
        }
        match lora {
            Lora::None => Ok(()),
            Lora::Fixed(adapter) => {
                adapter.check(&self.name, &slots.projections)?;
                let mut saved = adapter.replacements(slots.is_tied).into_iter();
                let stray = saved.find(|(name, _)| !used.contains(*name));
                stray.map_or(Ok(()), |(name, saved)| adapter.check_shape(name, saved, None))
            }
            Lora::Slots { targets, .. } => {
                let is_stray =
                    |target: &&String| !slots.layers.iter().any(|layer| is_named(layer, target));
                let Some(stray) = targets.iter().find(is_stray) else { return Ok(()) };
                let known = Slots::targets(slots.projections.keys()).join(",");
                Err(Error::InvalidArgument(format!(
                    "no layer is called {stray:?}; there are {known}"
                )))
            }
        }
    }

    fn text(&self, lora: &Lora) -> Result<TextFiles> {
        let mut text = TextFiles::in_folder(&self.folder, &self.limits)?;
        if text.chat.stop_ids.is_empty() {
            text.chat.stop_ids.clone_from(&self.config.stop_ids);
        }
        let mut folder = self.folder.as_path();
        if let Lora::Fixed(adapter) = lora {
            text = text.overridden_by(&adapter.text);
            let has_own = |folder: &&Path| folder.join("tokenizer.json").exists();
            folder = adapter.folders().rfind(has_own).unwrap_or(folder);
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

    fn choices(&self) -> Choices {
        let formats = self.formats.clone().unwrap_or_default();
        let mut layers = Vec::new();
        for (glob, format) in formats.rules() {
            layers.push((glob.to_owned(), format.map(|format| format.to_string())));
        }
        let format = formats.usual().map(|format| format.to_string());
        Choices { context: self.context, half_cache: self.half_cache, format, layers }
    }

    /// The constant methods that ExecuTorch's runner asks for.
    fn metadata(
        &self,
        lengths: Lengths,
        vocabulary: usize,
        text: &TextFiles,
    ) -> Result<Vec<Method>> {
        let architecture = &self.config.architecture;
        let short_context = architecture.short_context().filter(|&short| short < lengths.context);
        let ids = |ids: &[u32]| ids.iter().map(|&id| id as usize).collect::<Vec<_>>();
        // An adapter may name its end token without giving its id.
        let stop_ids = match &text.chat.stop_ids[..] {
            [] => Tokenizer::new(text.clone(), "tokenizer.json")
                .map_or(Vec::new(), |it| it.stop_tokens()),
            given => given.to_vec(),
        };
        let numbers = [
            ("get_max_seq_len", vec![lengths.call]),
            ("get_max_context_len", vec![lengths.context]),
            (SHORT_CONTEXT, Vec::from_iter(short_context)),
            ("get_n_layers", vec![architecture.mixers.len()]),
            ("get_vocab_size", vec![vocabulary]),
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

fn is_adapters(parameter: &Parameter) -> bool {
    Key(parameter.name()).is_adapter_slot()
}

/// LoRA's matrices and the delta rule's two gates, which are tiny and sensitive.
fn stays_wide(parameter: &Parameter) -> bool {
    let name = parameter.name();
    let is_low_rank = is_adapters(parameter) && !name.ends_with(COPY_SUFFIX);
    is_low_rank || name.contains(".in_proj_a.") || name.contains(".in_proj_b.")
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

/// Fails unless the config can be exported. Gives the file of weights that it names, if any.
#[cfg(feature = "download")]
pub(crate) fn check_config(path: &Path) -> Result<Option<String>> {
    Ok(Config::read(path, &Limits::default())?.weights_file)
}
