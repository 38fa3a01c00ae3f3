//! Sorts the tensors of PEFT's file into layers and whole parameters.

use std::collections::BTreeMap;

use unladen_data_map::Entry;
use unladen_tensor::Tensor;

use super::config::Config;
use super::layer::Layer;
use super::mismatch;
use crate::{Result, names};

/// What a tensor is to its module.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Role {
    A,
    B,
    Magnitude,
}

/// How a key ends, less any `.weight` and the adapter's own name.
const ROLES: [(&str, Role); 5] = [
    ("lora_A", Role::A),
    ("lora_B", Role::B),
    ("lora_embedding_A", Role::A),
    ("lora_embedding_B", Role::B),
    ("lora_magnitude_vector", Role::Magnitude),
];

/// A module's tensors, each with its key.
type Group<'a> = BTreeMap<Role, (&'a str, Tensor)>;

/// Everything is by its name in a model for text alone.
#[derive(Default)]
pub(super) struct Tensors {
    pub(super) layers: BTreeMap<String, Layer>,
    pub(super) copies: BTreeMap<String, Tensor>,
    pub(super) overwritten: BTreeMap<String, Tensor>,
    /// One of those that such a model does not have.
    pub(super) left_out: Option<String>,
}

impl Tensors {
    pub(super) fn sort(entries: Vec<(&str, Entry)>, config: &Config, file: &str) -> Result<Self> {
        let mut sorted = Self::default();
        let mut groups: BTreeMap<&str, Group<'_>> = BTreeMap::new();
        let mut left_out = Vec::new();
        for (key, entry) in entries {
            let name = key.strip_prefix("base_model.model.").unwrap_or(key);
            if names::is_outside_decoder(name) {
                sorted.left_out = Some(name.to_owned());
                continue;
            }
            let tensor = floats(file, key, &entry)?;
            let Some((module, role)) = role_of(name) else {
                sorted.add_whole(name, tensor, config).map_err(|why| mismatch(file, key, why))?;
                continue;
            };
            if !config.adapts(module)? || role == Role::Magnitude && !config.uses_dora {
                left_out.push(key);
            } else if groups.entry(module).or_default().insert(role, (key, tensor)).is_some() {
                return Err(mismatch(file, key, "is there under two names"));
            }
        }
        if !left_out.is_empty() {
            let keys = names::some_of(&left_out);
            tracing::warn!(
                "the config of {file} has no use for {keys}, so PEFT leaves them out too"
            );
        }
        for (module, group) in groups {
            sorted.layers.insert(names::unwrapped(module), layer(module, group, config, file)?);
        }
        Ok(sorted)
    }

    /// Adds a tensor that takes the place of a parameter, or says why it cannot.
    fn add_whole(
        &mut self,
        name: &str,
        tensor: Tensor,
        config: &Config,
    ) -> Result<(), &'static str> {
        if name.contains(".lora_") {
            return Err("is no part of LoRA or DoRA");
        }
        let has_part = |wanted: &str| name.split('.').any(|part| part == wanted);
        let wrappers = ["base_layer", "original_module", "modules_to_save", "default"];
        let parts: Vec<&str> = name.split('.').filter(|part| !wrappers.contains(part)).collect();
        let parameter = parts.join(".");
        let module = parameter.rsplit_once('.').map_or("", |(module, _)| module);
        let is_copy =
            has_part("modules_to_save") || config.copies(module) && !has_part("original_module");
        let all = if is_copy { &mut self.copies } else { &mut self.overwritten };
        match all.insert(names::unwrapped(&parameter), tensor.clone()) {
            Some(other) if !super::tables::are_equal(&other, &tensor) => {
                Err("is there under two names")
            }
            _ => Ok(()),
        }
    }
}

fn role_of(name: &str) -> Option<(&str, Role)> {
    let name = name.strip_suffix(".weight").unwrap_or(name);
    let (module, last) = name.strip_suffix(".default").unwrap_or(name).rsplit_once('.')?;
    ROLES.iter().find(|(ending, _)| *ending == last).map(|&(_, role)| (module, role))
}

fn floats(file: &str, key: &str, entry: &Entry) -> Result<Tensor> {
    let layout = entry.layout().filter(|layout| layout.dtype().is_float());
    let layout = layout.ok_or_else(|| mismatch(file, key, "is not floating-point"))?;
    Ok(Tensor::from_bytes(*layout, entry.bytes().clone())?)
}

fn layer(module: &str, mut group: Group<'_>, config: &Config, file: &str) -> Result<Layer> {
    let rank = config.rank(module)?;
    let some_key = group.values().next().map_or(module, |(key, _)| key);
    let mut matrix = |role: Role, rank_axis: usize| {
        let lack = "lacks its partner: a layer needs both lora_A and lora_B";
        let (key, tensor) = group.remove(&role).ok_or_else(|| mismatch(file, some_key, lack))?;
        let layout = tensor.layout();
        if layout.rank() != 2 {
            let problem = format!("is {layout}, but only LoRA on matrices is supported");
            return Err(mismatch(file, key, problem));
        }
        if layout.shape()[rank_axis] != rank || layout.numel() == 0 {
            let problem = format!("is {layout}, but the config gives it rank {rank}");
            return Err(mismatch(file, key, problem));
        }
        Ok(tensor)
    };
    let a = matrix(Role::A, 0)?;
    let b = matrix(Role::B, 1)?;
    let magnitude = match group.remove(&Role::Magnitude) {
        None if config.uses_dora => {
            return Err(mismatch(file, some_key, "lacks the lora_magnitude_vector of DoRA"));
        }
        Some((key, lengths)) if lengths.shape()[..] != b.shape()[..1] => {
            let problem = format!("is {}, but lora_B is {}", lengths.layout(), b.layout());
            return Err(mismatch(file, key, problem));
        }
        found => found.map(|(_, lengths)| lengths),
    };
    Ok(Layer { a, b, scale: config.scale(module)?, magnitude })
}
