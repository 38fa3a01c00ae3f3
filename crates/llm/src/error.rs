//! Why a model could not be opened, exported or run.

use std::io;
use std::path::PathBuf;

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a model could not be opened, exported or run.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message shows what its fields mean")]
pub enum Error {
    #[error("cannot access {}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    /// A file is damaged, or does not hold what its name promises.
    #[error("{file}: {problem}")]
    Malformed { file: String, problem: String },
    /// A checkpoint or an adapter switches on something that is not implemented.
    #[error("{file}: {feature} is not supported")]
    Unsupported { file: String, feature: String },
    #[error("the program is not a language model: {0}")]
    NotALanguageModel(String),
    #[error("the program carries no tokenizer; give it the model's tokenizer.json")]
    NoTokenizer,
    #[error("the model has no chat template; give it plain text instead of messages")]
    NoChatTemplate,
    #[error("the chat template failed: {0}")]
    Template(String),
    #[error("the tokenizer failed: {0}")]
    Tokenizer(String),
    /// An argument is out of its range.
    #[error("{0}")]
    InvalidArgument(String),
    #[error("the prompt has {tokens} tokens, but the context holds {context}")]
    PromptTooLong { tokens: usize, context: usize },
    /// An adapter was trained for a model of another shape.
    #[error("{file}: the tensor `{tensor}` {problem}")]
    AdapterMismatch { file: String, tensor: String, problem: String },
    /// An adapter fits the model, but not the slots that its program was exported with.
    #[error("{problem}; this export would fit it:\n  {command}")]
    SlotsTooSmall { problem: String, command: String },
    #[error("cannot get {what}: {problem}")]
    Download { what: String, problem: String },
    #[error(transparent)]
    Data(#[from] unladen_data_map::DataError),
    #[error(transparent)]
    Runtime(#[from] unladen_backend_api::Error),
    #[error(transparent)]
    Tensor(#[from] unladen_tensor::TensorError),
    #[cfg(feature = "export")]
    #[error(transparent)]
    Export(#[from] unladen_exporter::Error),
    #[cfg(feature = "export")]
    #[error(transparent)]
    Write(#[from] unladen_data_map::write::WriteError),
}

impl Error {
    pub(crate) fn malformed(file: impl ToString, problem: impl ToString) -> Self {
        Self::Malformed { file: file.to_string(), problem: problem.to_string() }
    }

    pub(crate) fn unsupported(file: impl ToString, feature: impl ToString) -> Self {
        Self::Unsupported { file: file.to_string(), feature: feature.to_string() }
    }

    pub(crate) fn io(path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Self {
        |cause| Self::Io { path: path.into(), cause }
    }
}

#[cfg(feature = "export")]
impl From<unladen_exporter::graph::GraphError> for Error {
    fn from(error: unladen_exporter::graph::GraphError) -> Self {
        Self::Export(error.into())
    }
}
