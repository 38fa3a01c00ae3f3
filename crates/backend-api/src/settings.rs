//! What the caller chooses when a program is loaded.

use std::collections::BTreeMap;

use crate::{Limits, Registry};

/// The value of a backend's option.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum OptionValue {
    /// A switch.
    Bool(bool),
    /// A number.
    Int(i64),
    /// A name.
    Text(String),
}

impl From<bool> for OptionValue {
    fn from(value: bool) -> Self {
        Self::Bool(value)
    }
}

impl From<i64> for OptionValue {
    fn from(value: i64) -> Self {
        Self::Int(value)
    }
}

impl From<&str> for OptionValue {
    fn from(value: &str) -> Self {
        Self::Text(value.into())
    }
}

impl From<String> for OptionValue {
    fn from(value: String) -> Self {
        Self::Text(value)
    }
}

/// What every method of a program, and every program nested in it, is prepared with.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Settings {
    /// The operators and backends.
    pub registry: Registry,
    /// The bounds.
    pub limits: Limits,
    options: BTreeMap<String, BTreeMap<String, OptionValue>>,
}

impl Settings {
    /// The default limits and no options.
    pub fn new(registry: Registry) -> Self {
        Self { registry, ..Self::default() }
    }

    /// Sets an option for the backend with this id. Backends ignore options that they do not know.
    pub fn set_option(&mut self, backend: &str, key: &str, value: impl Into<OptionValue>) {
        self.options.entry(backend.into()).or_default().insert(key.into(), value.into());
    }

    /// An option of the backend with this id.
    pub fn option(&self, backend: &str, key: &str) -> Option<&OptionValue> {
        self.options.get(backend)?.get(key)
    }
}
