//! Why an archive cannot be imported.

use std::{fmt, io};

use unladen_tensor::LimitError;

const RECIPE: &str = "Make a .pt2 with:\n    \
    program = torch.export.export(model.eval(), example_inputs)\n    \
    torch.export.save(program, \"model.pt2\")";

/// An archive was refused.
#[derive(Debug, thiserror::Error)]
#[error("cannot import {file}: {problem}")]
#[non_exhaustive]
pub struct ImportError {
    /// The archive's name.
    pub file: String,
    /// What is wrong with it.
    pub problem: Problem,
}

/// What is wrong with an archive.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Problem {
    /// The file cannot be read.
    #[error("{0}")]
    Open(io::Error),
    /// The file is of another kind, which the text describes.
    #[error("{0}. {RECIPE}")]
    WrongKind(String),
    /// The archive is of a version or a flavour that is not read.
    #[error("{0}; export and save it again with a recent PyTorch, such as 2.15")]
    Version(String),
    /// The archive is truncated or contradicts itself.
    #[error("the archive is damaged: {0}")]
    Damaged(String),
    /// The archive asks for more than a limit allows.
    #[error(transparent)]
    Limit(#[from] LimitError),
    /// The weight or constant of this name is a Python object.
    #[error(
        "{0:?} is stored as a pickle of something other than plain tensors, and no pickle is ever \
         run. Turn it into plain tensors before exporting"
    )]
    Pickled(String),
    /// The graph calls this operator, of a kind of quantization that is not imported.
    #[error(
        "the graph is quantized in a way that is not supported (it calls {0}). Use torchao's PT2E \
         flow, IntxWeightOnlyConfig or Int8DynamicActivationIntxWeightConfig, or export it unquantized"
    )]
    Quantized(String),
    /// Every operator that cannot be imported, each with the reason if there is a particular one.
    #[error(
        "the graph has unsupported operators:\n    {}\nCalling run_decompositions() on the program \
         before saving it may replace them with supported ones",
        .0.join("\n    ")
    )]
    UnsupportedOperators(Vec<String>),
    /// A dynamic size has no upper bound.
    #[error(
        "{0} has no upper bound, and memory is planned ahead. Give the import a largest size, or export with \
         torch.export.Dim(name, max=N)"
    )]
    Unbounded(String),
    /// One call of a known operator cannot be imported.
    #[error("node {node:?} ({operator}): {reason}")]
    #[non_exhaustive]
    Node {
        /// The node's name in the exported graph.
        node: String,
        /// What it calls.
        operator: String,
        /// What is wrong.
        reason: String,
    },
    /// The graph holds only under a condition that a program cannot check.
    #[error("the graph holds only where `{}`, which cannot be checked: {reason}", code.escape_debug())]
    #[non_exhaustive]
    Guard {
        /// The condition, or the start of a long one.
        code: String,
        /// What is not understood.
        reason: String,
    },
    /// The method's inputs, outputs or state cannot be expressed in a program.
    #[error("{0}")]
    Signature(String),
}

impl Problem {
    pub(super) fn wrong_kind(found: impl fmt::Display, advice: &str) -> Self {
        let joint = if advice.is_empty() { "" } else { "; " };
        Self::WrongKind(format!("it is {found}, not a .pt2 archive{joint}{advice}"))
    }

    pub(super) fn damaged(what: impl fmt::Display) -> Self {
        Self::Damaged(what.to_string())
    }
}
