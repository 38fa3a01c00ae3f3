//! The room that a program keeps for adapters.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use unladen_data_map::NamedDataMap;
use unladen_runtime::Model;
use unladen_tensor::{Bytes, Layout, Limit, Limits, ScalarType, Tensor};

use super::layer::Filling;
use super::tables::Fingerprints;
use super::{Adapter, Choices, Projections, Remedy, Room};
use crate::model::carried;
use crate::{Error, Result, files};

/// What a program records of its checkpoint and its slots.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Slots {
    /// The checkpoint's name.
    pub(crate) source: String,
    pub(crate) choices: Option<Choices>,
    pub(crate) projections: Projections,
    pub(crate) rank: usize,
    /// The projections that have a slot.
    pub(crate) layers: BTreeSet<String>,
    /// Whether the slots have the gains that DoRA needs. Those of release 0.1.0 do not.
    pub(crate) has_gains: bool,
    /// The layers with a slot that have a bias too.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) biased: BTreeSet<String>,
    /// Whether the embedding and the head are one table.
    pub(crate) is_tied: bool,
    /// Of the head's table, which an adapter may bring a copy of.
    #[serde(skip_serializing_if = "Fingerprints::is_empty")]
    pub(crate) head: Fingerprints,
    /// The same for an embedding that is not the head.
    #[serde(skip_serializing_if = "Fingerprints::is_empty")]
    pub(crate) embedding: Fingerprints,
}

/// Runs of the numbers that change nothing, which all empty slots share.
pub(crate) struct Blanks {
    zeros: Bytes,
    ones: Bytes,
    /// Adding these keeps even the sign of a zero, so the runtime may leave that out.
    negative_zeros: Bytes,
}

impl Blanks {
    /// Enough for a slot of `rank` in any layer of up to these outputs and inputs.
    pub(crate) fn new(rank: usize, [outputs, inputs]: [usize; 2]) -> Result<Self> {
        let largest = Layout::new(ScalarType::F32, [rank.max(1), outputs.max(inputs)])?;
        let zeros = Bytes::build(largest.byte_len(), |_| {})?;
        let [ones, negative_zeros] = [1.0_f32, -0.0].map(|it| Bytes::from_vec(vec![it; outputs]));
        Ok(Self { zeros, ones, negative_zeros })
    }
}

impl Slots {
    pub(crate) const KEY: &str = "unladen.llm.slots";

    /// What `model` records, unless it was not exported from a checkpoint.
    pub(super) fn of(model: &Model) -> Result<Option<Self>> {
        let recorded = carried(model)?.get(Self::KEY);
        recorded.map(|entry| files::parse_json(entry.source(), entry.bytes())).transpose()
    }

    /// What all the slots can be cut from.
    pub(super) fn blanks(&self, limits: &Limits) -> Result<Blanks> {
        let sizes = self.layers.iter().filter_map(|layer| self.projections.get(layer));
        let widest = sizes.flatten().copied().fold(1, usize::max);
        let len = Layout::new(ScalarType::F32, [self.rank.max(1), widest])?.byte_len();
        let allowed = limits.check(Limit::ArenaBytes, len, "bytes in a slot");
        allowed.map_err(unladen_backend_api::Error::from)?;
        Blanks::new(self.rank, [widest; 2])
    }

    /// A filling that changes nothing, for the layer `name` with these outputs and inputs.
    pub(crate) fn empty(
        &self,
        name: &str,
        [outputs, inputs]: [usize; 2],
        blanks: &Blanks,
    ) -> Result<Filling> {
        let cut = |run: &Bytes, shape: &[usize]| -> Result<Tensor> {
            let layout = Layout::new(ScalarType::F32, shape)?;
            Ok(Tensor::from_bytes(layout, run.slice(0, layout.byte_len()).unwrap_or_default())?)
        };
        Ok(Filling {
            a: cut(&blanks.zeros, &[self.rank, inputs])?,
            b: cut(&blanks.zeros, &[outputs, self.rank])?,
            scale: cut(&blanks.zeros, &[1])?,
            gain: self.has_gains.then(|| cut(&blanks.ones, &[outputs])).transpose()?,
            shift: self
                .biased
                .contains(name)
                .then(|| cut(&blanks.negative_zeros, &[outputs]))
                .transpose()?,
        })
    }

    /// The distinct endings of layers' names.
    pub(crate) fn targets<'a>(layers: impl Iterator<Item = &'a String>) -> Vec<String> {
        let endings: BTreeSet<&str> = layers.filter_map(|layer| layer.rsplit('.').next()).collect();
        endings.into_iter().map(str::to_owned).collect()
    }

    /// Fails unless each layer of `adapter` has a slot that it fits.
    pub(super) fn require_room(&self, adapter: &Adapter, model: &Model) -> Result<()> {
        let Some(problem) = self.shortfall(adapter) else { return Ok(()) };
        let rank = adapter.layers.values().map(|layer| layer.rank()).fold(self.rank, usize::max);
        let targets = Self::targets(self.layers.iter().chain(adapter.layers.keys()));
        let remedy = self.remedy(adapter, model, Room::Slots { rank, targets });
        Err(Error::SlotsTooSmall { problem, remedy })
    }

    /// The error for an adapter that no slot or name can hold, for the reason `problem`.
    #[cfg(feature = "export")]
    pub(super) fn must_be_built_in(
        &self,
        adapter: &Adapter,
        model: &Model,
        problem: &str,
    ) -> Error {
        let room = Room::BuiltIn { adapters: adapter.sources.clone() };
        let problem = format!("{} {problem}", adapter.name());
        Error::SlotsTooSmall { problem, remedy: self.remedy(adapter, model, room) }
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
            _ if matrices.magnitude.is_some() && !self.has_gains => {
                Some(format!("{name} uses DoRA, but the program's slots are too old for that"))
            }
            _ => None,
        })
    }

    fn remedy(&self, adapter: &Adapter, model: &Model, room: Room) -> Box<Remedy> {
        let mut names = [&self.source].into_iter().chain(&adapter.bases);
        Box::new(Remedy {
            room,
            checkpoint: names.find(|name| !name.is_empty()).cloned(),
            program: model.program().name().to_owned(),
            choices: self.choices.clone(),
        })
    }
}
