//! The names of inputs and outputs, which our exporter records and ExecuTorch's does not.

use std::collections::HashMap;

use serde::Deserialize;
use unladen_program::Program;
use unladen_program::model::DESCRIPTION_KEY;

#[derive(Default, Deserialize)]
pub(crate) struct Names {
    #[serde(default)]
    pub(crate) methods: HashMap<String, MethodNames>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct MethodNames {
    pub(crate) inputs: Vec<String>,
    pub(crate) outputs: Vec<String>,
}

impl Names {
    /// A program runs without its names, so an entry that cannot be read is only logged.
    pub(crate) fn read(program: &Program) -> Self {
        let Some(entry) = program.named_data().get(DESCRIPTION_KEY) else { return Self::default() };
        serde_json::from_slice(entry).unwrap_or_else(|error| {
            tracing::warn!(program = program.name(), %error, "ignoring the entry {DESCRIPTION_KEY}");
            Self::default()
        })
    }
}
