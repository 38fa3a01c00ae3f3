//! What the caller chooses when a program is loaded.

use std::collections::BTreeMap;

use crate::{Error, Limits, Registry, Result};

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
    /// Whether weights are used without verifying their checksums, as suits files that something
    /// else vouches for, such as an app's signature.
    pub unchecked: bool,
    options: BTreeMap<String, BTreeMap<String, OptionValue>>,
}

impl Settings {
    /// The default limits and no options.
    pub fn new(registry: Registry) -> Self {
        Self { registry, ..Self::default() }
    }

    /// Sets an option for the backend with this id. Preparing a method fails if there is no such
    /// backend, or if the key is not among its [`option_keys`](crate::Backend::option_keys).
    pub fn set_option(&mut self, backend: &str, key: &str, value: impl Into<OptionValue>) {
        self.options.entry(backend.into()).or_default().insert(key.into(), value.into());
    }

    /// An option of the backend with this id.
    pub fn option(&self, backend: &str, key: &str) -> Option<&OptionValue> {
        self.options.get(backend)?.get(key)
    }

    /// Refuses an option that nothing would read. `own` has the id and the keys of the runtime's.
    #[doc(hidden)]
    pub fn check_options(&self, own: (&str, &[&str])) -> Result<()> {
        for (id, options) in &self.options {
            let known = match self.registry.backend(id) {
                Some(backend) => backend.option_keys(),
                None if id == own.0 => own.1,
                None => {
                    let ids = [self.registry.backend_ids(), vec![own.0]].concat();
                    let problem =
                        format!("there is an option for {id:?}, which is none of {ids:?}");
                    return Err(Error::unsupported(problem));
                }
            };
            if let Some(key) = options.keys().find(|key| !known.contains(&key.as_str())) {
                return Err(Error::unsupported(format!(
                    "{id} has no option {key:?}, only {known:?}"
                )));
            }
        }
        Ok(())
    }
}
