//! The part of `unladen export` that concerns language models.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use unladen::data::internal::Routes;
use unladen::export::{Export, Route, WeightFormat};
use unladen::llm::{Adapter, Checkpoint, Hub, Lora};

use crate::limits;
use crate::progress::Progress;
use crate::text::printable;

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
    /// How many tokens the cache holds [default: the model's limit, up to 4096]
    #[arg(long, value_name = "N")]
    context: Option<usize>,
    /// Build in a LoRA adapter, as PEFT saves it
    #[arg(long, value_name = "PEFT_DIR", conflicts_with_all = ["lora_rank", "lora_targets"])]
    adapter: Option<PathBuf>,
    /// Reserve slots for any LoRA adapter of up to this rank
    #[arg(long, value_name = "N", requires = "weights")]
    lora_rank: Option<usize>,
    /// The layers that get a slot, such as q_proj,v_proj [default: every projection but lm_head]
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', requires = "lora_rank")]
    lora_targets: Vec<String>,
}

/// Whether `source` is a folder, or the name of one on Hugging Face.
pub(crate) fn is_checkpoint(source: &Path) -> bool {
    source.is_dir() || hub_name(source).is_some()
}

pub(crate) fn is_adapter(folder: &Path) -> bool {
    folder.join("adapter_config.json").exists()
}

fn hub_name(source: &Path) -> Option<&str> {
    let is_file = source.extension().is_some_and(|end| FILE_ENDINGS.iter().any(|it| end == *it));
    source.to_str().filter(|name| Hub::is_name(name) && !is_file && !source.exists())
}

impl CheckpointArgs {
    pub(crate) fn are_given(&self) -> bool {
        self.context.is_some() || self.adapter.is_some() || self.has_slots()
    }

    pub(crate) fn has_slots(&self) -> bool {
        self.lora_rank.is_some()
    }

    pub(crate) fn to_export(
        &self,
        source: &Path,
        format: Option<WeightFormat>,
        routes: &[Route],
    ) -> Result<Export> {
        let lora = match (&self.adapter, self.lora_rank) {
            (Some(folder), _) => Lora::Fixed(Adapter::open_with_limits(folder, limits::chosen())?),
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
        let mut checkpoint = match hub_name(source) {
            Some(name) => {
                Checkpoint::open_with_limits(download(name)?, limits::chosen())?.name(name)
            }
            None => Checkpoint::open_with_limits(source, limits::chosen())?,
        };
        checkpoint = self.context.into_iter().fold(checkpoint, Checkpoint::context);
        checkpoint = format.into_iter().fold(checkpoint, Checkpoint::format);
        Ok(checkpoint.lora(lora).to_export()?)
    }
}

fn download(name: &str) -> Result<PathBuf> {
    let mut shown: Option<(String, Progress)> = None;
    let folder = Hub::from_env().checkpoint(name, |transfer| {
        shown.take_if(|(file, _)| file != transfer.file);
        let (_, progress) = shown.get_or_insert_with(|| {
            let _ = writeln!(std::io::stderr(), "Downloading {name}/{}", printable(transfer.file));
            (transfer.file.to_owned(), Progress::new("Downloading"))
        });
        progress.reporter()(transfer.done, transfer.total.unwrap_or(transfer.done));
    });
    folder.with_context(|| {
        format!("there is no folder {name}, so it was taken for a Hugging Face name")
    })
}
