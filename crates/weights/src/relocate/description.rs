//! Keeps true what a program from our exporter says about where its weights are.

use std::collections::{BTreeMap, HashMap, HashSet};

use unladen_data_map::internal::{Key, short_hash};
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
    if !description.computation.is_unknown() {
        follow_identity(&mut description, weights, homes);
    }
    description
}

/// The identity counts the weights in the program and no others, and the program is now exported
/// with the bytes that it has been given.
fn follow_identity(description: &mut Description, weights: &[Weight], homes: &[Home]) {
    let digest = |weight: &Weight| short_hash(weight.item.contents.sha256()).to_owned();
    let (external, inside): (Vec<_>, Vec<_>) =
        weights.iter().zip(homes).partition(|(_, home)| matches!(home, Home::External(_)));
    let still_inside = HashSet::<_>::from_iter(inside.iter().map(|(weight, _)| digest(weight)));
    let kept = &mut description.computation.kept;
    for (weight, _) in external.iter().filter(|(it, _)| !still_inside.contains(&digest(it))) {
        kept.remove(&digest(weight));
    }
    for (weight, _) in inside.iter().filter(|(weight, _)| weight.was_external) {
        kept.entry(digest(weight)).or_default().insert(digest(weight));
    }

    let mut exported = BTreeMap::new();
    for (weight, home) in weights.iter().zip(homes) {
        let key = match home {
            Home::External(key) => key,
            Home::Unmoved if description.exported.contains_key(&weight.item.key) => {
                &weight.item.key
            }
            Home::Unmoved | Home::Embedded => continue,
        };
        if Key(key).hash() != Some(weight.item.contents.sha256()) {
            exported.insert(key.clone(), digest(weight));
        }
    }
    description.exported = exported;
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
