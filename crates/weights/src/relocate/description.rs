//! Keeps true what a program from our exporter says about where its weights are.

use std::collections::{BTreeMap, HashMap};

use unladen_program::description::{ConstantRecord, Description, LayoutRecord};

use super::inventory::Weight;
use super::rewrite::Home;
use crate::output::Item;

/// `description`, after `weights` have gone to these homes.
///
/// A refit writes each weight under its old key, so the program stops being swappable as soon as
/// it no longer reads one of them.
pub(super) fn update(description: &Description, weights: &[Weight], homes: &[Home]) -> Description {
    let mut description = description.clone();
    description.swappable &= follow_moves(&mut description.constants, weights, homes);
    if description.swappable {
        for (weight, home) in weights.iter().zip(homes) {
            if let Home::External(key) = home {
                let record = description.constants.entry(key.clone());
                record.or_insert_with(|| literal_record(&weight.item));
            }
        }
    }
    description
}

/// Updates the records that there are, and tells whether all that have a form kept their keys.
fn follow_moves(
    constants: &mut BTreeMap<String, ConstantRecord>,
    weights: &[Weight],
    homes: &[Home],
) -> bool {
    let homes: HashMap<_, _> = weights.iter().map(|it| &it.item.key).zip(homes).collect();
    let mut has_its_keys = true;
    constants.retain(|key, record| {
        match homes.get(key) {
            Some(Home::External(new)) if new == key => record.in_program = None,
            Some(Home::Unmoved) | None => {}
            _ if record.form.is_none() => return false,
            _ => has_its_keys = false,
        }
        true
    });
    has_its_keys
}

/// No checkpoint holds this constant, so a refit has to copy it from the present data.
fn literal_record(item: &Item) -> ConstantRecord {
    let layout = match item.layout {
        Some(layout) => LayoutRecord::new(layout),
        None => LayoutRecord::bytes(item.contents.bytes().len()),
    };
    ConstantRecord { layout, form: None, in_program: None }
}
