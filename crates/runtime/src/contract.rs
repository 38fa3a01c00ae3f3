//! What a method asks of its inputs beyond their types: conditions on their sizes, and assertions
//! on what it computes from them.

use std::collections::BTreeSet;

use unladen_backend_api::{Error, ErrorKind, Result};
use unladen_program::description::{AssertionRecord, Expression, Variable};
use unladen_tensor::Access;
use unladen_tensor::store::{Argument, Store};

use crate::Signature;

/// Checks the inputs that have been bound to the values `inputs`.
pub(crate) fn check_conditions(
    signature: &Signature,
    inputs: &[usize],
    store: &mut Store,
) -> Result<()> {
    let mut lookup = |Variable { input, dim }| {
        let argument = [Argument { value: *inputs.get(input)?, access: Access::Read }];
        let args = store.args(&argument).ok()?;
        match dim {
            Some(dim) => args.borrow_layout(0).ok()?.shape().get(dim).map(|&size| size as i64),
            None => args.int(0).ok(),
        }
    };
    for condition in signature.condition_expressions() {
        if !condition.holds(&mut lookup) {
            return Err(unmet_condition(signature, condition, &mut lookup));
        }
    }
    Ok(())
}

#[cold]
fn unmet_condition(
    signature: &Signature,
    condition: &Expression,
    lookup: &mut dyn FnMut(Variable) -> Option<i64>,
) -> Error {
    let mut variables = BTreeSet::new();
    condition.for_each_variable(&mut |variable| {
        variables.insert(variable);
    });
    let mut facts = Vec::new();
    for &variable in &variables {
        let value = lookup(variable).map_or("absent".into(), |value| value.to_string());
        facts.push(format!("{} is {value}", signature.variable_text(variable)));
    }
    let mut problem =
        format!("the program holds only where {}", signature.condition_text(condition));
    if !facts.is_empty() {
        problem += &format!(", but {}", facts.join(" and "));
    }
    let inputs: BTreeSet<_> = variables.iter().map(|variable| variable.input).collect();
    blame(signature, inputs, problem)
}

#[cold]
pub(crate) fn failed_assertion(signature: &Signature, assertion: &AssertionRecord) -> Error {
    let problem = format!("an assertion of the model fails: {}", assertion.text.escape_debug());
    blame(signature, assertion.inputs.iter().copied(), problem)
}

fn blame(signature: &Signature, inputs: impl IntoIterator<Item = usize>, problem: String) -> Error {
    let labels: Vec<_> = inputs.into_iter().map(|input| signature.input_label(input)).collect();
    let error = Error::new(ErrorKind::InvalidInput, problem);
    if labels.is_empty() { error } else { error.within(labels.join(" and ")) }
}
