//! Finds out whether a method keeps state, which a program does not record.
//!
//! State is arena bytes that a call reads before it has written them, and then writes.

use unladen_program::model::Method;
use unladen_tensor::Access;

use super::extent::{Extent, Extents};
use super::{Step, Steps};

pub(super) fn keeps_state(method: &Method, steps: &Steps) -> bool {
    if steps.delegates.iter().any(|delegate| delegate.keeps_state()) {
        return true;
    }
    let mut extents: Vec<_> = method.values.iter().map(Extent::of).collect();
    let (mut written, mut carried) = (Extents::default(), Extents::default());
    method
        .inputs
        .iter()
        .filter_map(|&input| extents[input])
        .for_each(|input| written.insert(input));

    for step in &steps.steps {
        let arguments = steps.arguments_of(step);
        if let &Step::Move { source, target } = step {
            extents[target] = extents[source];
        }
        // Making a view reads no byte.
        if let Some(view) = arguments.iter().find(|argument| argument.access == Access::View) {
            extents[view.value] = extents[arguments[0].value];
            continue;
        }
        let extents_with = |access: [Access; 2]| {
            let chosen = steps.values_of(method, step).filter(move |pair| access.contains(&pair.1));
            chosen.filter_map(|(value, _)| extents[value])
        };
        for read in extents_with([Access::Read, Access::Update]) {
            if written.overlapping(read).is_none() {
                carried.insert(read);
            }
        }
        for write in extents_with([Access::Write, Access::Update]) {
            if carried.overlapping(write).is_some() {
                return true;
            }
            written.insert(write);
        }
    }
    false
}
