//! The room that a program keeps for adapters, and how an adapter is laid into it.

use std::collections::BTreeSet;
use std::path::Path;

use half::{bf16, f16};
use serde::{Deserialize, Serialize};
use unladen_data_map::{MemoryMap, NamedDataMap};
use unladen_runtime::Model;
use unladen_tensor::{Bytes, Element, Layout, Limit, ScalarType, Tensor};

use super::head::Fingerprints;
use super::{Adapter, Projections};
use crate::model::carried;
use crate::{Error, Result, files};

const RECORDED_FLAGS: [&str; 3] = ["--context", "--dtype", "--quantize"];

/// What a program records of its checkpoint and its slots.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Slots {
    /// The checkpoint's name.
    pub(crate) source: String,
    /// The flags of the export, other than those for files and adapters.
    pub(crate) flags: Vec<String>,
    pub(crate) projections: Projections,
    pub(crate) rank: usize,
    /// The projections that have a slot.
    pub(crate) layers: BTreeSet<String>,
    /// Of `lm_head`'s weight, if an adapter may bring a copy of that.
    #[serde(skip_serializing_if = "Fingerprints::is_empty")]
    pub(crate) head: Fingerprints,
}

/// The names of a layer's A, B and scale.
pub(crate) fn parameter_names(layer: &str) -> [String; 3] {
    ["lora_A.weight", "lora_B.weight", "lora_scale"].map(|part| format!("{layer}.{part}"))
}

impl Slots {
    pub(crate) const KEY: &str = "unladen.llm.slots";

    /// The distinct endings of layers' names, as `--lora-targets` takes them.
    pub(crate) fn targets<'a>(layers: impl Iterator<Item = &'a String>) -> String {
        let endings: BTreeSet<&str> = layers.filter_map(|layer| layer.rsplit('.').next()).collect();
        Vec::from_iter(endings).join(",")
    }

    /// Why `adapter` does not fit, if it does not.
    fn shortfall(&self, adapter: &Adapter) -> Option<String> {
        let name = adapter.name();
        adapter.layers.iter().find_map(|(layer, matrices)| match matrices.rank() {
            _ if self.layers.is_empty() => Some(format!("the program has no slots for {name}")),
            _ if !self.layers.contains(layer) => {
                Some(format!("{name} adapts {layer}, which has no slot"))
            }
            rank if rank > self.rank => Some(format!(
                "{name} has rank {rank} in {layer}, but the slots have rank {}",
                self.rank
            )),
            _ => None,
        })
    }

    /// An export whose slots take `adapter`, and every adapter that these take. It writes only
    /// new files, since nothing tells what the present ones are needed for.
    fn command(&self, adapter: &Adapter, model: &Model) -> String {
        let names = [Some(&self.source), adapter.base.as_ref()].into_iter().flatten();
        let mut names = names.filter(|name| !name.is_empty() && !name.starts_with('-'));
        let source = names.next().map_or("CHECKPOINT", String::as_str);
        let rank = adapter.layers.values().map(|layer| layer.rank()).fold(self.rank, usize::max);
        let rank = rank.to_string();
        let targets = Self::targets(self.layers.iter().chain(adapter.layers.keys()));
        let [program, weights] = unused_names(model.program().name());

        let mut words = vec!["unladen", "export", source];
        words.extend(["--output", &program, "--weights", &weights]);
        for pair in self.flags.chunks_exact(2) {
            // The flags come from a file, which must not get to name an output.
            if RECORDED_FLAGS.contains(&pair[0].as_str()) && !pair[1].starts_with('-') {
                words.extend(pair.iter().map(String::as_str));
            }
        }
        words.extend(["--lora-rank", &rank, "--lora-targets", &targets]);
        shell_words::join(words)
    }
}

/// Names beside `program` for another program and its weights, neither of which exists.
fn unused_names(program: &str) -> [String; 2] {
    let stem = Path::new(program).with_extension("");
    let mut number = 2;
    loop {
        let names = ["pte", "ptd"].map(|ending| format!("{}-{number}.{ending}", stem.display()));
        if names.iter().all(|name| Path::new(name).symlink_metadata().is_err()) {
            return names;
        }
        number += 1;
    }
}

/// An entry for every slot of `model`. Those that `adapter` leaves empty share one run of zeros.
pub(super) fn fill(adapter: &Adapter, model: &Model) -> Result<MemoryMap> {
    let recorded = carried(model)?.get(Slots::KEY);
    let slots: Option<Slots> =
        recorded.map(|it| files::parse_json(it.source(), it.bytes())).transpose()?;
    if let Some(slots) = &slots {
        adapter.check(&slots.source, &slots.projections)?;
    }
    let slots = slots.unwrap_or_default();
    if let Some(problem) = slots.shortfall(adapter) {
        return Err(Error::SlotsTooSmall { problem, command: slots.command(adapter, model) });
    }
    adapter.check_head(&slots.head)?;
    let widest = slots.projections.values().flatten().copied().fold(1, usize::max);
    let zeros_len = Layout::new(ScalarType::F32, [slots.rank, widest])?.byte_len();
    let allowed = model.settings().limits.check(Limit::ArenaBytes, zeros_len, "bytes in a slot");
    allowed.map_err(unladen_backend_api::Error::from)?;
    let zeros = Bytes::build(zeros_len, |_| {})?;
    let mut overlay = MemoryMap::new(adapter.name());
    let slotted = slots.projections.iter().filter(|(name, _)| slots.layers.contains(*name));
    for (name, &[outputs, inputs]) in slotted {
        let layer = adapter.layers.get(name);
        let [a, b, scale] = parameter_names(name);
        for (key, shape, matrix) in [
            (a, [slots.rank, inputs], layer.map(|layer| &layer.a)),
            (b, [outputs, slots.rank], layer.map(|layer| &layer.b)),
        ] {
            let layout = Layout::new(ScalarType::F32, shape)?;
            let bytes = match matrix {
                Some(matrix) if *matrix.layout() == layout => matrix.bytes().clone(),
                Some(matrix) => padded(matrix, &layout)?,
                None => zeros.slice(0, layout.byte_len()).unwrap_or_default(),
            };
            overlay.insert(key, bytes, Some(layout));
        }
        let value = Bytes::from_vec(vec![layer.map_or(0.0, |layer| layer.scale)]);
        overlay.insert(scale, value, Some(Layout::new(ScalarType::F32, [1])?));
    }
    Ok(overlay)
}

/// `matrix` as `f32`, in the top left corner of zeros of `layout`.
fn padded(matrix: &Tensor, layout: &Layout) -> Result<Bytes> {
    fn with<T: Element + Copy>(
        matrix: &Tensor,
        layout: &Layout,
        widen: fn(T) -> f32,
    ) -> Result<Bytes> {
        let rows = matrix.as_slice::<T>()?.chunks_exact(matrix.shape()[1]);
        Ok(Bytes::build(layout.byte_len(), |bytes| {
            let targets =
                bytemuck::cast_slice_mut::<u8, f32>(bytes).chunks_exact_mut(layout.shape()[1]);
            for (target, row) in targets.zip(rows) {
                target.iter_mut().zip(row).for_each(|(target, &value)| *target = widen(value));
            }
        })?)
    }
    match matrix.dtype() {
        ScalarType::F16 => with(matrix, layout, f16::to_f32),
        ScalarType::BF16 => with(matrix, layout, bf16::to_f32),
        ScalarType::F64 => with(matrix, layout, |value: f64| value as f32),
        _ => with(matrix, layout, |value: f32| value),
    }
}
