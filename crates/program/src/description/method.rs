//! What a description says of each method.

use serde::{Deserialize, Serialize};

/// What callers need to know of one method.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct MethodRecord {
    /// The name of each input.
    pub inputs: Vec<String>,
    /// The name of each output.
    pub outputs: Vec<String>,
}
