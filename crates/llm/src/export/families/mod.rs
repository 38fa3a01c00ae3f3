//! The families of decoders. Each reads its config, and says which blocks it is made of.

mod common;
mod gemma3;
mod granite;
mod lfm2;
mod llama;
mod mistral;
mod phi3;
mod qwen;
mod qwen3_5;
mod smollm3;

use super::blocks::Architecture;
use super::fields::Fields;
use crate::Result;

pub(super) struct Family {
    /// What people call it.
    pub(super) name: &'static str,
    /// Its configs' `model_type`. The first stands for all.
    pub(super) model_types: &'static [&'static str],
    /// The type of a model that also takes images, and has this decoder as its `text_config`.
    pub(super) wrapper: Option<&'static str>,
    pub(super) read: fn(&mut Fields) -> Result<Architecture>,
}

impl Family {
    const fn new(
        name: &'static str,
        model_types: &'static [&'static str],
        read: fn(&mut Fields) -> Result<Architecture>,
    ) -> Self {
        Self { name, model_types, wrapper: None, read }
    }

    const fn also_inside(self, wrapper: &'static str) -> Self {
        Self { wrapper: Some(wrapper), ..self }
    }
}

pub(super) const FAMILIES: &[Family] = &[
    Family::new("Gemma 3", &["gemma3_text"], gemma3::read).also_inside("gemma3"),
    Family::new("Granite 3", &["granite"], granite::read_granite3),
    Family::new("Granite 4", &["granitemoehybrid"], granite::read_granite4),
    Family::new("LFM2", &["lfm2"], lfm2::read),
    Family::new("Llama", &["llama"], llama::read),
    Family::new("Mistral", &["mistral", "ministral"], mistral::read),
    Family::new("Phi-3", &["phi3"], phi3::read),
    Family::new("Qwen2", &["qwen2"], qwen::read_qwen2),
    Family::new("Qwen3", &["qwen3"], qwen::read_qwen3),
    Family::new("Qwen3.5", &["qwen3_5_text"], qwen3_5::read).also_inside("qwen3_5"),
    Family::new("SmolLM3", &["smollm3"], smollm3::read),
];
