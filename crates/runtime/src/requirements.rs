//! Lists what a method needs from outside its program, without preparing it.

use unladen_backend_api::{Blob, InitContext, Missing, Requirements, Result};
use unladen_program::Program;
use unladen_program::model::{Data, Method, Operator, Value};

/// Adds the keys, operators and backends of `method` and of its blobs, less the keys that
/// `program` carries itself. The needs of a blob whose backend is not registered are unknown.
pub fn add_requirements(
    program: &Program,
    method: &Method,
    context: &InitContext<'_>,
    requirements: &mut Requirements,
) -> Result<()> {
    let mut of_blobs = Requirements::default();
    for delegate in &method.delegates {
        requirements.backends.insert(delegate.backend.clone());
        if let Some(backend) = context.settings().registry.backend(&delegate.backend) {
            let blob = Blob::new(&delegate.blob, &delegate.compile_specs);
            context.count_blob(backend, blob)?;
            backend.requirements(blob, context, &mut of_blobs)?;
        }
    }
    for tensor in method.values.iter().filter_map(Value::as_tensor) {
        if let Data::External(key) = &tensor.data {
            requirements.add_tensor(key, tensor.layout);
        }
    }
    for (key, required) in of_blobs.keys {
        if !program.named_data().contains_key(&key) {
            requirements.keys.entry(key).or_insert(required);
        }
    }
    requirements.operators.extend(method.operators.iter().map(Operator::full_name));
    requirements.operators.append(&mut of_blobs.operators);
    requirements.backends.append(&mut of_blobs.backends);
    Ok(())
}

/// The part of `requirements` that `context` does not meet.
pub(crate) fn missing(requirements: Requirements, context: &InitContext<'_>) -> Missing {
    let (registry, data) = (&context.settings().registry, context.data());
    let Requirements { keys, operators, backends, .. } = requirements;
    let mut missing = Missing::default();
    missing.keys.extend(keys.into_keys().filter(|key| data.get(key).is_none()));
    missing
        .operators
        .extend(operators.into_iter().filter(|name| registry.operator(name).is_none()));
    missing.backends.extend(backends.into_iter().filter(|id| registry.backend(id).is_none()));
    missing.searched.extend(data.sources().into_iter().map(String::from));
    missing
}
