//! Fills in what a program says about itself.

use std::collections::BTreeSet;

use unladen_program::Program;
use unladen_program::description::{
    ConstantRecord, Description, Expression, LayoutRecord, MethodRecord, ParameterRecord,
};

use super::fixed;
use super::storage::Outcome;
use crate::graph::{Method, Model};
use crate::{Error, Result};

/// All that is known before any pass has run. `sharing` names the methods that share state.
pub(super) fn of_model(model: &Model, sharing: &BTreeSet<String>) -> Result<Description> {
    let mut description = Description::default();
    for method in &model.methods {
        let record = method_record(method, sharing.contains(&method.name))?;
        description.methods.insert(method.name.clone(), record);
    }
    description.swappable = true;
    description.fixed = fixed::records(model)?;
    Ok(description)
}

fn method_record(method: &Method, shares_state: bool) -> Result<MethodRecord> {
    let conditions = method.input_conditions();
    if conditions.iter().any(|condition| condition.depth() > Expression::MAX_DEPTH) {
        return Err(Error::ContractTooDeep { method: method.name.clone() });
    }
    Ok(MethodRecord {
        inputs: method.input_names.clone(),
        outputs: method.output_names.clone(),
        ranges: method.input_ranges(),
        conditions,
        assertions: Vec::new(),
        shares_state,
    })
}

/// Records how a refit can make each constant again.
pub(super) fn add_constants(description: &mut Description, outcomes: &[Outcome<'_>]) {
    for Outcome { constant, key, segment, is_named, in_program, .. } in outcomes {
        let form = constant.form().filter(|_| *is_named);
        description.swappable &= form.is_some() || constant.is_literal();
        if form.is_none() && (*in_program || !constant.is_literal()) {
            continue;
        }
        for source in constant.sources() {
            let Some([name, tied @ ..]) = source.as_parameter().map(|it| it.names()) else {
                continue;
            };
            let layout = LayoutRecord::new(source.layout());
            let record = ParameterRecord { layout, tied: tied.to_vec() };
            description.parameters.insert(name.clone(), record);
        }
        let record = ConstantRecord {
            layout: LayoutRecord::new(constant.layout()),
            form,
            in_program: in_program.then(|| segment.sha256().into()),
        };
        description.constants.insert(key.clone(), record);
    }
}

/// The description of a program that can be refitted.
pub(super) fn of_swappable(program: &Program) -> Result<&Description> {
    let refuse = |reason: &str| Error::NotSwappable {
        program: program.name().into(),
        reason: reason.into(),
    };
    let description = program.description().ok_or_else(|| refuse("unladen did not export it"))?;
    if !description.swappable {
        return Err(refuse("it does not find all of its weights by name"));
    }
    Ok(description)
}
