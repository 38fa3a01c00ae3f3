//! The part of `unladen export` that concerns language models.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::ValueHint;
use unladen::data::internal::Routes;
use unladen::export::{Export, Formats, Route};
use unladen::llm::{Adapter, Checkpoint, Hub, Lora};

use crate::cli::adapters::{self, Weighted};
use crate::cli::limits;
use crate::cli::progress::Progress;
use crate::cli::text::one_line;

/// A file with one of these endings is missing, not a model to download.
const FILE_ENDINGS: &[&str] = &[
    "bin",
    "ckpt",
    "gguf",
    "json",
    "model",
    "npy",
    "npz",
    "onnx",
    "pt",
    "pt2",
    "ptd",
    "pte",
    "pth",
    "safetensors",
    "tflite",
];

#[derive(clap::Args)]
#[group(id = "checkpoint")]
#[command(next_help_heading = "For a Hugging Face checkpoint")]
pub(crate) struct CheckpointArgs {
    /// The branch, tag or commit to download; the source is then a name even if it is a folder too
    /// [default: main]
    #[arg(long, value_name = "REVISION")]
    revision: Option<String>,
    /// How many tokens the cache holds [default: the model's limit, up to 4096]
    #[arg(long, value_name = "N")]
    context: Option<usize>,
    /// Keep the cache as f16, in half the memory; ExecuTorch cannot run that
    #[arg(long)]
    half_cache: bool,
    /// Build in a LoRA adapter, as PEFT saves it; repeat to mix several
    #[arg(long, value_name = "PEFT_DIR[:WEIGHT]", value_parser = adapters::parser(), value_hint = ValueHint::DirPath)]
    #[arg(conflicts_with_all = ["lora_rank", "lora_targets"])]
    adapter: Vec<Weighted>,
    /// Reserve slots for any LoRA adapter of up to this rank
    #[arg(long, value_name = "N", requires = "weights", help_heading = "Slots for adapters")]
    lora_rank: Option<usize>,
    /// The layers that get a slot, such as q_proj,v_proj [default: every linear layer but a
    /// checkpoint's lm_head]
    #[arg(help_heading = "Slots for adapters")]
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', requires = "lora_rank")]
    lora_targets: Vec<String>,
}

fn is_adapter(folder: &Path) -> bool {
    folder.join("adapter_config.json").exists()
}

impl CheckpointArgs {
    /// Whether `source` is a folder, or has the form of a name on Hugging Face.
    pub(crate) fn covers(&self, source: &Path) -> bool {
        source.is_dir() || self.revision.is_some() || hub_name(source).is_some()
    }

    pub(crate) fn are_given(&self) -> bool {
        self.context.is_some() || self.half_cache || !self.adapter.is_empty()
    }

    /// Gives the export of a `.pt2` the slots that were asked for.
    pub(crate) fn add_slots(&self, export: Export) -> Export {
        match self.lora_rank {
            Some(rank) => export.lora_slots(rank, &self.lora_targets),
            None => export,
        }
    }

    pub(crate) fn has_slots(&self) -> bool {
        self.lora_rank.is_some()
    }

    pub(crate) fn to_export(
        &self,
        source: &Path,
        formats: Option<Formats>,
        routes: &[Route],
    ) -> Result<Export> {
        let lora = match (adapters::mix(&self.adapter, Adapter::open_with_limits)?, self.lora_rank)
        {
            (Some(adapter), _) => Lora::Fixed(adapter),
            (None, Some(rank)) => Lora::slots_in(rank, &self.lora_targets),
            (None, None) => Lora::None,
        };
        let scale = ["model.layers.0.self_attn.q_proj.lora_scale"];
        ensure!(
            !self.has_slots() || Routes::new(routes.to_vec())?.file_for(&scale).is_some(),
            "only slots in a data file can be filled; add --weights FILE or --weights '*lora*=FILE'"
        );
        ensure!(
            source.join("config.json").exists() || !is_adapter(source),
            "{} is an adapter; export its base model, with --adapter or --lora-rank",
            source.display()
        );
        let mut checkpoint = match self.name_to_download(source)? {
            Some(name) => {
                let folder = download(name, self.revision.as_deref())?;
                Checkpoint::open_with_limits(folder, limits::chosen())?.name(name)
            }
            None => Checkpoint::open_with_limits(source, limits::chosen())?,
        };
        checkpoint = self.context.into_iter().fold(checkpoint, Checkpoint::context);
        checkpoint = formats.into_iter().fold(checkpoint, Checkpoint::format);
        Ok(checkpoint.half_cache(self.half_cache).lora(lora).to_export()?)
    }

    /// A mistyped path is not sent to a server, and does not fetch a stranger's model.
    fn name_to_download<'s>(&self, source: &'s Path) -> Result<Option<&'s str>> {
        if self.revision.is_some() {
            let Some(name) = source.to_str().filter(|name| Hub::is_name(name)) else {
                crate::cli::wrong_usage("--revision is for a Hugging Face name, as in owner/model");
            };
            return Ok(Some(name));
        }
        let Some(name) = hub_name(source) else { return Ok(None) };
        ensure!(
            !source.parent().is_some_and(Path::exists),
            "there is no folder {name}; if it is a name on Hugging Face, add --revision main"
        );
        Ok(Some(name))
    }
}

fn hub_name(source: &Path) -> Option<&str> {
    let is_file = source.extension().is_some_and(|end| FILE_ENDINGS.iter().any(|it| end == *it));
    source.to_str().filter(|name| Hub::is_name(name) && !is_file && !source.exists())
}

fn download(name: &str, revision: Option<&str>) -> Result<PathBuf> {
    let hub = Hub::from_env();
    if revision.is_none() && !hub.offline {
        let _ = writeln!(std::io::stderr(), "There is no folder {name}; looking on Hugging Face");
    }
    let mut shown: Option<(String, Progress)> = None;
    let folder = hub.checkpoint_at(name, revision.unwrap_or("main"), |transfer| {
        shown.take_if(|(file, _)| file != transfer.file);
        let (_, progress) = shown.get_or_insert_with(|| {
            let _ = writeln!(std::io::stderr(), "Downloading {name}/{}", one_line(transfer.file));
            (transfer.file.to_owned(), Progress::new("Downloading"))
        });
        progress.reporter()(transfer.done, transfer.total.unwrap_or(transfer.done));
    });
    if revision.is_some() {
        return Ok(folder?);
    }
    folder.with_context(|| {
        format!("there is no folder {name}, so it was taken for a Hugging Face name")
    })
}
