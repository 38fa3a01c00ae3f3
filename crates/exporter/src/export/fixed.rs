//! The named tensors whose values are built into a program, so that no refit can change them.

use std::collections::BTreeMap;

use unladen_data_map::internal::sha256;
use unladen_program::description::{FixedRecord, LayoutRecord};
use unladen_tensor::Layout;

use crate::graph::Model;
use crate::{Constant, Result};

type Records = BTreeMap<String, Vec<FixedRecord>>;

/// The initial values of state, and the tensors of a source that are no parameters.
pub(super) fn records(model: &Model) -> Result<Records> {
    let mut records = Records::new();
    for method in &model.methods {
        for (name, literal) in &method.literals {
            add(&mut records, name, literal.layout(), Some(literal))?;
        }
        for (state, ty) in method.graph.states() {
            let layout = Layout::new(ty.dtype, ty.upper_shape())?;
            add(&mut records, &state.name, layout, state.initial.as_ref())?;
        }
    }
    Ok(records)
}

fn add(records: &mut Records, name: &str, layout: Layout, value: Option<&Constant>) -> Result<()> {
    let sha256 = value.map(Constant::to_bytes).transpose()?.map(|bytes| sha256(&bytes));
    let record = FixedRecord { layout: LayoutRecord::new(layout), sha256 };
    let namesakes = records.entry(name.into()).or_default();
    if !namesakes.contains(&record) {
        namesakes.push(record);
    }
    Ok(())
}

/// Whether `value` is one of those that `records` describe.
pub(super) fn agrees(records: &[FixedRecord], value: &Constant) -> Result<bool> {
    for record in records {
        let layout = record.layout.parse()?;
        let cast = value.cast(layout.dtype()).ok().filter(|cast| cast.layout() == layout);
        let Some(cast) = cast else { continue };
        let bytes = cast.to_bytes()?;
        let is_same = match &record.sha256 {
            Some(hash) => *hash == sha256(&bytes),
            None => bytes.iter().all(|&byte| byte == 0),
        };
        if is_same {
            return Ok(true);
        }
    }
    Ok(false)
}
