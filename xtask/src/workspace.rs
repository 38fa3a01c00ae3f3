//! What Cargo says of the workspace's packages.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::{capture, cargo};

#[derive(Deserialize)]
pub(crate) struct Workspace {
    pub(crate) packages: Vec<Package>,
    pub(crate) target_directory: PathBuf,
}

#[derive(Deserialize)]
pub(crate) struct Package {
    pub(crate) name: String,
    pub(crate) version: String,
    pub(crate) features: BTreeMap<String, Vec<String>>,
    /// The other fields of `cargo metadata`.
    #[serde(flatten)]
    pub(crate) fields: Map<String, Value>,
}

impl Workspace {
    /// With only the packages that are published.
    pub(crate) fn published() -> Result<Self> {
        let mut workspace = Self::read("--no-deps")?;
        workspace.packages.retain(|package| package.field("publish").is_null());
        Ok(workspace)
    }

    /// With every dependency too.
    pub(crate) fn resolved() -> Result<Self> {
        Self::read("--locked --all-features")
    }

    fn read(flags: &str) -> Result<Self> {
        let metadata = capture(&mut cargo(&format!("metadata --format-version 1 {flags}")))?;
        Ok(serde_json::from_str(&metadata)?)
    }

    /// The arguments that choose these packages.
    pub(crate) fn selection(&self) -> impl Iterator<Item = &str> {
        self.packages.iter().flat_map(|package| ["-p", &package.name])
    }
}

impl Package {
    pub(crate) fn field(&self, name: &str) -> &Value {
        self.fields.get(name).unwrap_or(&Value::Null)
    }
}
