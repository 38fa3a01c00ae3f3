//! The named tensors whose values are built into a program, so that no refit can change them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use unladen_data_map::internal::sha256;
use unladen_tensor::Layout;

use super::description::LayoutRecord;
use crate::graph::Model;
use crate::{Constant, Result};

/// The initial values of state, and the tensors of a source that are no parameters. Methods may
/// give one name several values.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Fixed(BTreeMap<String, Vec<Record>>);

#[derive(PartialEq, Serialize, Deserialize)]
struct Record {
    #[serde(flatten)]
    layout: LayoutRecord,
    /// Absent for state that starts as zeros.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    sha256: Option<String>,
}

impl Fixed {
    pub(super) fn of(model: &Model) -> Result<Self> {
        let mut fixed = Self::default();
        for method in &model.methods {
            for (name, literal) in &method.literals {
                fixed.add(name, literal.layout(), Some(literal))?;
            }
            for (state, ty) in method.graph.states() {
                let layout = Layout::new(ty.dtype, ty.upper_shape())?;
                fixed.add(&state.name, layout, state.initial.as_ref())?;
            }
        }
        Ok(fixed)
    }

    fn add(&mut self, name: &str, layout: Layout, value: Option<&Constant>) -> Result<()> {
        let sha256 = value.map(Constant::to_bytes).transpose()?.map(|bytes| sha256(&bytes));
        let record = Record { layout: LayoutRecord::new(layout), sha256 };
        let records = self.0.entry(name.into()).or_default();
        if !records.contains(&record) {
            records.push(record);
        }
        Ok(())
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// Whether `value` is what the program has for `name`.
    pub(super) fn agrees(&self, name: &str, value: &Constant) -> Result<bool> {
        for record in self.0.get(name).into_iter().flatten() {
            let layout = record.layout.parse()?;
            let cast = value.cast(layout.dtype()).ok().filter(|cast| cast.layout() == layout);
            let Some(bytes) = cast.map(|cast| cast.to_bytes()).transpose()? else { continue };
            let is_zero = || bytes.iter().all(|&byte| byte == 0);
            if record.sha256.as_ref().map_or_else(is_zero, |hash| *hash == sha256(&bytes)) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
