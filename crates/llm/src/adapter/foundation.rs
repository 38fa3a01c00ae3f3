//! The foundation's own weights, which DoRA reads and an adapter's whole modules replace.

use unladen_data_map::NamedDataMap;
use unladen_exporter::Holdings;
use unladen_runtime::Model;
use unladen_tensor::{Bytes, Layout, Tensor};

use super::layer::{Filling, Layer};
use super::slots::Slots;
use super::{Adapter, Replacements, mismatch};
use crate::model::carried;
use crate::names::{EMBEDDING, EMBEDDING_TABLE, HEAD_TABLE};
use crate::{Error, Result, files};

/// The key under which a program with slots carries its [`Holdings`].
pub(crate) const HOLDINGS_KEY: &str = "unladen.llm.holdings";

pub(super) struct Foundation<'a> {
    model: &'a Model,
    slots: &'a Slots,
    /// Absent in a program of release 0.1.0.
    holdings: Option<Holdings>,
}

impl<'a> Foundation<'a> {
    pub(super) fn of(model: &'a Model, slots: &'a Slots) -> Result<Self> {
        let entry = carried(model)?.get(HOLDINGS_KEY);
        let holdings = entry.map(|it| files::parse_json(it.source(), it.bytes())).transpose()?;
        Ok(Self { model, slots, holdings })
    }

    /// All that `layer` of `adapter` does to the layer `name`.
    pub(super) fn filling(
        &self,
        adapter: &Adapter,
        name: &str,
        layer: &Layer,
        replacements: &Replacements<'_>,
    ) -> Result<Filling> {
        let values = |part: &str, shape: &[usize]| {
            let parameter = format!("{name}.{part}");
            let tensor = match replacements.get(parameter.as_str()) {
                Some(&saved) => saved.clone(),
                None => self.values(adapter, &parameter)?,
            };
            adapter.check_shape(&parameter, &tensor, Some(shape)).map(|()| tensor)
        };
        let [outputs, inputs] = layer.sizes();
        let shape = if name == EMBEDDING { [inputs, outputs] } else { [outputs, inputs] };
        let bias = self.slots.biased.contains(name).then(|| values("bias", &[outputs]));
        layer.filling(name, &values("weight", &shape)?, bias.transpose()?.as_ref())
    }

    /// The entries that give the parameter `name` the values `saved`, unless the program has no
    /// name for it.
    pub(super) fn overlay(
        &self,
        adapter: &Adapter,
        name: &str,
        saved: &Tensor,
    ) -> Result<Option<Vec<(&str, Tensor)>>> {
        let Some(holdings) = &self.holdings else { return Ok(None) };
        let held = self.held_as(name);
        // A longer table is no mistake, though only another export can hold it.
        let is_table = held == EMBEDDING_TABLE || held == HEAD_TABLE;
        if is_table && holdings.shape(held) != Some(saved.shape()) {
            return Ok(None);
        }
        adapter.check_shape(name, saved, holdings.shape(held))?;
        Ok(holdings.overlay(held, saved)?)
    }

    fn values(&self, adapter: &Adapter, name: &str) -> Result<Tensor> {
        let find = |key: &str, layout: &Layout| self.bytes(adapter, key, layout);
        let holdings = self.holdings.as_ref();
        let values = holdings.map(|it| it.values(self.held_as(name), &find)).transpose()?;
        let problem = "is needed for DoRA, but the program holds it in no form that can be read";
        values.flatten().ok_or_else(|| mismatch(&adapter.name(), name, problem))
    }

    fn bytes(&self, adapter: &Adapter, key: &str, layout: &Layout) -> Result<Bytes> {
        let Some(entry) = self.model.attachment(key)? else {
            return Err(Error::InvalidArgument(format!(
                "{} uses DoRA, which is worked out from the foundation's weights; give the \
                 program's data files too",
                adapter.name()
            )));
        };
        Ok(entry.require_layout(key, layout)?)
    }

    fn held_as<'n>(&self, name: &'n str) -> &'n str {
        if self.slots.is_tied && name == HEAD_TABLE { EMBEDDING_TABLE } else { name }
    }
}
