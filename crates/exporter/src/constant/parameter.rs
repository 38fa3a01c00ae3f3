//! The parameters behind a constant.

use std::collections::HashSet;

use unladen_tensor::Bytes;

use super::{Constant, Recipe};

/// A tensor that a checkpoint holds: one of PyTorch's parameters or persistent buffers.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Parameter {
    pub(super) names: Vec<String>,
}

impl Parameter {
    /// Its name in a `state_dict`, such as `conv1.weight`.
    pub fn name(&self) -> &str {
        &self.names[0]
    }

    /// Its name, and then those of the parameters that are tied to it.
    pub fn names(&self) -> &[String] {
        &self.names
    }
}

impl Constant {
    /// The parameters that it is made from, each once, with the main one first.
    pub fn parameters(&self) -> Vec<&Parameter> {
        self.sources().into_iter().filter_map(Self::as_parameter).collect()
    }

    /// Its [parameters](Self::parameters), as constants.
    pub(crate) fn sources(&self) -> Vec<&Self> {
        let mut sources = Vec::new();
        self.collect_sources(&mut sources);
        distinct(sources)
    }

    /// The [sources](Self::sources) of all of `constants`, each once.
    pub(super) fn sources_of(constants: &[Self]) -> Vec<Self> {
        let mut sources = Vec::new();
        constants.iter().for_each(|constant| constant.collect_sources(&mut sources));
        distinct(sources).into_iter().cloned().collect()
    }

    /// Every name of every parameter that it is made from.
    pub(crate) fn names(&self) -> Vec<&str> {
        self.parameters().into_iter().flat_map(Parameter::names).map(String::as_str).collect()
    }

    /// The parameter that this constant is, unchanged.
    pub fn as_parameter(&self) -> Option<&Parameter> {
        match &self.0.recipe {
            Recipe::Stored(stored) => stored.parameter.as_ref(),
            _ => None,
        }
    }

    /// Where its bytes lie, if it is a parameter or a literal as its source has it.
    pub(crate) fn stored_bytes(&self) -> Option<&Bytes> {
        match &self.0.recipe {
            Recipe::Stored(stored) => Some(&stored.view.bytes),
            _ => None,
        }
    }

    /// Whether it comes from no parameter, so that a pass may rely on its values.
    pub fn is_literal(&self) -> bool {
        self.parameters().is_empty()
    }

    fn collect_sources<'a>(&'a self, sources: &mut Vec<&'a Constant>) {
        if self.as_parameter().is_some() {
            sources.push(self);
        }
        self.inputs().into_iter().for_each(|input| input.collect_sources(sources));
    }
}

#[allow(clippy::mutable_key_type, reason = "the caches in a constant are not hashed or compared")]
fn distinct(mut constants: Vec<&Constant>) -> Vec<&Constant> {
    if constants.len() > 1 {
        let mut seen = HashSet::new();
        constants.retain(|&constant| seen.insert(constant));
    }
    constants
}
