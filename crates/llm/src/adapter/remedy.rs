//! What to export, when an adapter fits a model but not its program.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// An export of the same checkpoint that would hold an adapter. It displays as a sentence of advice.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Remedy {
    /// What the export must have for the adapter.
    pub room: Room,
    /// The checkpoint's name, if the program or the adapter records one.
    pub checkpoint: Option<String>,
    /// The name of the program that is too small.
    #[doc(hidden)]
    pub program: String,
    /// Absent for a program of release 0.1.0.
    #[doc(hidden)]
    pub choices: Option<Choices>,
}

/// Where an adapter goes in a program.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Room {
    /// In slots, which hold whatever the present ones hold too.
    #[non_exhaustive]
    Slots {
        /// Their rank.
        rank: usize,
        /// The endings of their layers' names, such as `q_proj`.
        targets: Vec<String>,
    },
    /// No slot can hold it, so it has to be built in.
    #[non_exhaustive]
    BuiltIn {
        /// Each adapter's folder, with its weight in the mix.
        adapters: Vec<(PathBuf, f32)>,
    },
}

/// What was chosen for an export, besides its files and its adapters.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[doc(hidden)]
pub struct Choices {
    pub context: Option<usize>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub half_cache: bool,
    /// The name of the weights' format, such as `8da4w`.
    pub format: Option<String>,
    /// Globs for the layers that have another format, or stay as they are.
    pub layers: Vec<(String, Option<String>)>,
}

impl fmt::Display for Remedy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "export the checkpoint again with ")?;
        match &self.room {
            Room::Slots { rank, targets } => {
                write!(f, "slots of rank {rank} in {}", targets.join(", "))
            }
            Room::BuiltIn { .. } => write!(f, "the adapter built in"),
        }
    }
}
