//! `unladen.program`: what a program that we export says about itself.
//!
//! It is JSON in the program's named data, which ExecuTorch ignores. This module follows that
//! format and promises no stable interface.

mod expression;
mod form;
mod identity;
mod layout;
mod method;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use unladen_tensor::Bytes;

pub use self::expression::{Expression, Float, Function, Variable};
pub use self::form::{Form, NormForm, Scheme};
pub use self::identity::{Computation, GraphRecord};
pub use self::layout::{Dtype, LayoutRecord};
pub use self::method::{AssertionRecord, MethodRecord};
use crate::Fault;

/// What our exporter knew of a program, and the format has no place for.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default)]
pub struct Description {
    version: u32,
    /// By name.
    pub methods: BTreeMap<String, MethodRecord>,
    /// Whether `constants` has everything that comes from a parameter.
    pub swappable: bool,
    /// The sources of `constants`, by name.
    pub parameters: BTreeMap<String, ParameterRecord>,
    /// What a refit has to write or to compare, by key.
    pub constants: BTreeMap<String, ConstantRecord>,
    /// The named tensors that no refit can change: the initial values of state, and the tensors of
    /// a source that are no parameters. Methods may give one name several values.
    pub fixed: BTreeMap<String, Vec<FixedRecord>>,
    /// What the model's identity is made of.
    pub computation: Computation,
    /// The short hash of the bytes that it was exported with, for each key that is no hash itself.
    pub exported: BTreeMap<String, String>,
    /// A hash of the model with all its parameters but an adapter's, if it has those.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub foundation: Option<String>,
    /// What the graph of an archive multiplies each LoRA layer by, under the name of its `B`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub lora_scales: BTreeMap<String, f64>,
}

/// A tensor of the checkpoint, as it was at export.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ParameterRecord {
    /// Its type and shape.
    #[serde(flatten)]
    pub layout: LayoutRecord,
    /// Its other names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tied: Vec<String>,
}

/// A tensor that the program reads.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ConstantRecord {
    /// Its type and shape.
    #[serde(flatten)]
    pub layout: LayoutRecord,
    /// Absent for a constant in a data file that no checkpoint holds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub form: Option<Form>,
    /// The SHA-256 of the bytes, if they are in the program itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub in_program: Option<String>,
}

/// A value that is built into the program.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FixedRecord {
    /// Its type and shape.
    #[serde(flatten)]
    pub layout: LayoutRecord,
    /// Absent for state that starts as zeros.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sha256: Option<String>,
}

impl Description {
    /// Its key in the program's named data.
    pub const KEY: &str = "unladen.program";
    const VERSION: u32 = 2;

    pub(crate) fn parse(json: &[u8]) -> Result<Self, Fault> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let parsed = serde_json::from_slice::<Self>(json);
        // A newer one may not parse, and is better reported as newer than as damaged.
        let version = match &parsed {
            Ok(description) => description.version,
            Err(_) => serde_json::from_slice::<Versioned>(json).map_or(0, |it| it.version),
        };
        if version > Self::VERSION {
            // It may hold the program to conditions that this release would not check.
            return Err(Fault::Unsupported(format!(
                "a newer unladen exported it, with version {version} of {}; update unladen",
                Self::KEY
            )));
        }
        parsed
            .map_err(|error| Fault::Damaged(format!("its entry {} is invalid: {error}", Self::KEY)))
    }

    /// The JSON to store.
    pub fn to_bytes(&self) -> Bytes {
        serde_json::to_vec(self).expect("every key is a string").into()
    }
}

impl Default for Description {
    fn default() -> Self {
        Self {
            version: Self::VERSION,
            methods: BTreeMap::new(),
            swappable: false,
            parameters: BTreeMap::new(),
            constants: BTreeMap::new(),
            fixed: BTreeMap::new(),
            computation: Computation::default(),
            exported: BTreeMap::new(),
            foundation: None,
            lora_scales: BTreeMap::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newer_description_is_told_from_a_damaged_one() {
        let newer = Description::parse(br#"{"version": 99, "methods": 7}"#).unwrap_err();
        assert!(matches!(newer, Fault::Unsupported(_)), "{newer}");
        for json in [&br#"{"version": 1, "methods": 7}"#[..], b"\0\0\0\0", b""] {
            assert!(matches!(Description::parse(json), Err(Fault::Damaged(_))));
        }
    }
}
