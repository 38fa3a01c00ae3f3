//! Which entries hold each parameter, so that an adapter can read or replace a few of them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use unladen_data_map::internal::Key;
use unladen_program::description::{Form, LayoutRecord};
use unladen_tensor::{Bytes, Layout, ScalarType, Tensor};

use super::storage::Outcome;
use crate::{Constant, Error, Parameter, Result};

/// The entries that each parameter went into, whether they are found by name or by hash.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Holdings(BTreeMap<String, Held>);

#[derive(Debug, Serialize, Deserialize)]
struct Held {
    shape: Vec<usize>,
    entries: Vec<Holder>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Holder {
    key: String,
    layout: LayoutRecord,
    /// Absent for the result of an arbitrary computation.
    form: Option<Form>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    in_program: bool,
}

/// Gives the bytes under a key, which have this layout.
type Find<'a, E> = &'a dyn Fn(&str, &Layout) -> Result<Bytes, E>;

impl Holdings {
    pub(super) fn of(outcomes: &[Outcome<'_>], chosen: &dyn Fn(&Parameter) -> bool) -> Self {
        let mut all = BTreeMap::new();
        for outcome in outcomes {
            for source in outcome.constant.sources() {
                let Some(parameter) = source.as_parameter().filter(|it| chosen(it)) else {
                    continue;
                };
                let held = || Held { shape: source.shape().to_vec(), entries: Vec::new() };
                all.entry(parameter.name().to_owned()).or_insert_with(held).entries.push(Holder {
                    key: outcome.key.clone(),
                    layout: LayoutRecord::new(outcome.constant.layout()),
                    form: outcome.constant.form(),
                    in_program: outcome.in_program,
                });
            }
        }
        Self(all)
    }

    pub(super) fn to_bytes(&self) -> Result<Bytes> {
        Ok(serde_json::to_vec(self).map_err(std::io::Error::from)?.into())
    }

    /// The shape of the parameter `name`, if the program has it.
    pub fn shape(&self, name: &str) -> Option<&[usize]> {
        self.0.get(name).map(|held| &held.shape[..])
    }

    /// The floats that the program computes with for the parameter `name`, unless it holds them in
    /// no form that can be undone.
    pub fn values<E: From<Error>>(
        &self,
        name: &str,
        find: Find<'_, E>,
    ) -> Result<Option<Tensor>, E> {
        let Some(held) = self.0.get(name) else { return Ok(None) };
        let stored = |holder: &Holder| -> Result<Constant, E> {
            let layout = holder.layout.parse().map_err(Error::from)?;
            Ok(Constant::literal(layout.dtype(), layout.shape(), find(&holder.key, &layout)?)?)
        };
        let is_scales = |it: &&Holder| matches!(it.form, Some(Form::QuantizedScales { .. }));
        for holder in &held.entries {
            let values = match (&holder.form, held.entries.iter().find(is_scales)) {
                (Some(form), _) if keeps_order(form) => stored(holder)?,
                (Some(Form::QuantizedValues { of, scheme, rotated }), Some(scales))
                    if keeps_order(of) =>
                {
                    stored(holder)?.dequantize(&stored(scales)?, *scheme, *rotated)?
                }
                _ => continue,
            };
            return Ok(Some(values.reshape(&held.shape)?.to_tensor()?));
        }
        Ok(None)
    }

    /// The entries of an overlay that gives the parameter `name` other `values`, unless the program
    /// does not find all of them by name in a data file.
    pub fn overlay(&self, name: &str, values: &Tensor) -> Result<Option<Vec<(&str, Tensor)>>> {
        let Some(held) = self.0.get(name) else { return Ok(None) };
        let source = Constant::from_tensor(values)?.cast(ScalarType::F32)?;
        let mut entries = Vec::new();
        for Holder { key, layout, form, in_program } in &held.entries {
            let is_open = !in_program && Key(key).parameter().is_some();
            let Some(form) = form.as_ref().filter(|it| is_open && it.parameters().len() == 1)
            else {
                return Ok(None);
            };
            let made = Constant::from_form(form, &|_| Ok(source.clone()))?;
            entries.push((key.as_str(), made.cast(layout.parse()?.dtype())?.to_tensor()?));
        }
        Ok(Some(entries))
    }
}

/// Whether each element is the parameter's at the same place, but for rounding.
fn keeps_order(form: &Form) -> bool {
    match form {
        Form::Parameter(_) => true,
        Form::Cast { of, .. } | Form::Reshape { of, .. } => keeps_order(of),
        _ => false,
    }
}
