//! Methods, and the state that they keep between calls.

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;

use unladen_program::description::{Expression, GraphRecord};

use super::error::Result;
use super::validate::expect_count;
use super::{Graph, GraphError, Size, Value};
use crate::Constant;

/// A tensor that keeps its contents between calls, such as a cache or a counter.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct State {
    /// Methods share state that has the same name, type and initial contents.
    pub name: String,
    /// The contents before the first call; zeros if there is none.
    pub initial: Option<Constant>,
}

/// A graph that callers know by name.
#[derive(Clone, Debug)]
pub struct Method {
    /// The method's name.
    pub name: String,
    /// What it computes.
    pub graph: Graph,
    /// One name for each input of the graph.
    pub input_names: Vec<String>,
    /// One name for each output of the graph.
    pub output_names: Vec<String>,
    /// The tensors of its source that have names but are no parameters.
    pub(crate) literals: Vec<(String, Constant)>,
    pub(crate) source: SourceFacts,
}

/// What an archive says of a method, and its graph does not show.
#[derive(Clone, Debug, Default)]
pub(crate) struct SourceFacts {
    /// The archive's own graph, which is a part of the model's identity.
    pub(crate) graph: Option<GraphRecord>,
    /// What callers may give for a size of an input, where that is not the size's own range.
    pub(crate) ranges: HashMap<Size, RangeInclusive<i64>>,
    /// The conditions under which the graph was traced.
    pub(crate) guards: Vec<Expression>,
    /// The stored tensors that this method does not write, by name. Another method might.
    pub(crate) unwritten: Vec<(String, Value)>,
}

impl Method {
    /// Checks the graph, and that its inputs and outputs have distinct names.
    pub fn validate(&self) -> Result<()> {
        let body = &self.graph.body;
        expect_count("the input names", body.inputs.len(), self.input_names.len())?;
        expect_count("the output names", body.outputs.len(), self.output_names.len())?;
        expect_distinct("inputs", &self.input_names)?;
        expect_distinct("outputs", &self.output_names)?;
        self.graph.validate()
    }
}

/// The methods of one program.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Model {
    /// The methods, in the order in which the program lists them.
    pub methods: Vec<Method>,
}

impl Model {
    /// Checks every method, and that their names are distinct.
    pub fn validate(&self) -> Result<()> {
        expect_distinct("methods", self.methods.iter().map(|method| &method.name))?;
        self.methods.iter().try_for_each(Method::validate)
    }
}

impl From<Method> for Model {
    fn from(method: Method) -> Self {
        Self { methods: vec![method] }
    }
}

impl FromIterator<Method> for Model {
    fn from_iter<I: IntoIterator<Item = Method>>(methods: I) -> Self {
        Self { methods: methods.into_iter().collect() }
    }
}

pub(super) fn expect_distinct<'a>(
    what: &'static str,
    names: impl IntoIterator<Item = &'a String>,
) -> Result<()> {
    let mut seen = HashSet::new();
    match names.into_iter().find(|name| !seen.insert(*name)) {
        Some(name) => Err(GraphError::DuplicateName { what, name: name.clone() }),
        None => Ok(()),
    }
}
