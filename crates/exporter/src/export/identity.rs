//! Works out a model's identity, and what each of its data files says that it belongs to.

#![allow(clippy::mutable_key_type, reason = "the caches in a constant are not hashed or compared")]

use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::Hasher;
use std::io::{self, Write};

use twox_hash::XxHash3_64;
use unladen_data_map::internal::{Key, Origin, sha256, short_hash};
use unladen_program::description::{Computation, Description};

use super::storage::Outcome;
use crate::graph::Model;
use crate::{Constant, Result};

/// All of the computation but the parameters that stay in the program.
pub(super) fn computation(
    model: &Model,
    config: BTreeMap<String, String>,
    description: &Description,
) -> Computation {
    let mut computation = Computation { config, ..Computation::default() };
    let graphs = model.methods.iter().filter_map(|method| method.source.graph.clone());
    computation.graphs.extend(graphs);
    // With a config, these follow from it, and from choices such as the context's length.
    if !computation.graphs.is_empty() {
        for (name, records) in &description.fixed {
            for hash in records.iter().filter_map(|record| record.sha256.as_ref()) {
                let value = sha256(format!("{name} {hash}").as_bytes());
                let values = computation.kept.entry(Computation::UNMOVABLE.into()).or_default();
                values.insert(short_hash(&value).into());
            }
        }
    }
    computation
}

/// Completes the identity, and records the bytes that the program is exported with.
pub(super) fn add_constants(description: &mut Description, outcomes: &[Outcome<'_>]) -> Result<()> {
    if !description.swappable {
        for graph in &mut description.computation.graphs {
            graph.steps.clear();
        }
    }
    if description.computation.is_unknown() {
        return Ok(());
    }
    let mut hashes = ParameterHashes::default();
    for outcome in outcomes {
        let stored = short_hash(outcome.segment.sha256());
        if outcome.is_read_by_key && Key(&outcome.key).hash().is_none() {
            description.exported.insert(outcome.key.clone(), stored.into());
        }
        if outcome.in_program {
            for parameter in outcome.constant.sources() {
                let values = description.computation.kept.entry(stored.into()).or_default();
                values.insert(hashes.of(parameter)?.clone());
            }
        }
    }

    let parameters = outcomes.iter().flat_map(|outcome| outcome.constant.sources());
    let (slots, others): (HashSet<_>, HashSet<_>) = parameters.partition(|it| is_slot(it));
    if !slots.is_empty() {
        let mut values = Vec::new();
        for parameter in others {
            values.push(hashes.of(parameter)?.clone());
        }
        description.foundation = Some(description.computation.hash_with(&values));
    }
    Ok(())
}

/// What a data file with these keys says of itself.
pub(super) fn origin<'a>(
    description: &Description,
    mut keys: impl Iterator<Item = &'a str>,
) -> Result<Origin> {
    let mut origin = Origin::default();
    origin.identities.extend(description.identity());
    if keys.all(|key| Key(key).is_adapter_slot()) {
        origin.foundation = description.foundation_with(&unladen_data_map::MemoryMap::default())?;
    }
    Ok(origin)
}

fn is_slot(parameter: &Constant) -> bool {
    parameter.as_parameter().is_some_and(|it| Key(it.name()).is_adapter_slot())
}

/// Hashes of parameters as their checkpoint has them, so that it does not matter how a backend or
/// a release stores them.
#[derive(Default)]
struct ParameterHashes<'a>(HashMap<&'a Constant, String>);

impl<'a> ParameterHashes<'a> {
    fn of(&mut self, parameter: &'a Constant) -> Result<&String> {
        if !self.0.contains_key(parameter) {
            let name = parameter.as_parameter().map_or("", |it| it.name());
            let mut sink = HashingSink(XxHash3_64::new());
            writeln!(sink, "{name}")?;
            parameter.write_to(&mut sink)?;
            self.0.insert(parameter, format!("{:016x}", sink.0.finish()));
        }
        Ok(&self.0[parameter])
    }
}

struct HashingSink(XxHash3_64);

impl Write for HashingSink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
