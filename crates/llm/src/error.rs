//! Why a model could not be opened, exported or run.

use std::io;
use std::path::PathBuf;

use crate::Remedy;

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The Python that turns any decoder into an archive.
const ARCHIVE_ROUTE: &str = "  import torch, transformers
  model = transformers.AutoModelForCausalLM.from_pretrained(CHECKPOINT, dtype=torch.float32)
  cache = {'batch_size': 1, 'max_cache_len': 1024}
  model.generation_config = transformers.GenerationConfig(use_cache=True, cache_implementation='static', cache_config=cache)
  torch.export.save(transformers.convert_and_export_with_cache(model), 'model.pt2')";

/// Why a model could not be opened, exported or run.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file or a folder cannot be read or written.
    #[error("cannot access {}: {cause}", path.display())]
    #[non_exhaustive]
    Io {
        /// Its path.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// A file is damaged, or does not hold what its name promises.
    #[error("{file}: {problem}")]
    #[non_exhaustive]
    Malformed {
        /// The file's name.
        file: String,
        /// What is wrong.
        problem: String,
    },
    /// A checkpoint or an adapter switches on something that is not implemented.
    #[error("{file}: {feature} is not supported")]
    #[non_exhaustive]
    Unsupported {
        /// The file's name.
        file: String,
        /// What it switches on.
        feature: String,
    },
    /// A checkpoint is of a family that is not built in.
    #[error(
        "{file}: the architecture {architecture} is not supported as a checkpoint; the families that \
         are built in are {known}. Save it as a .pt2 archive, and export that:\n{ARCHIVE_ROUTE}"
    )]
    #[non_exhaustive]
    UnknownFamily {
        /// The config's name.
        file: String,
        /// Its class and its model type.
        architecture: String,
        /// The families that are built in.
        known: String,
    },
    /// The program does not follow the calling convention of a language model.
    #[error("the program is not a language model: {0}")]
    NotALanguageModel(String),
    /// Each of these methods could generate text, and none has a usual name.
    #[error("the program has several methods that generate text, {0:?}; choose one")]
    SeveralMethods(Vec<String>),
    /// The program carries no tokenizer, and none was given.
    #[error("the program carries no tokenizer; give it the model's tokenizer.json")]
    NoTokenizer,
    /// Messages were given to a model that has no chat template.
    #[error("the model has no chat template; give it plain text instead of messages")]
    NoChatTemplate,
    /// The chat template is invalid, or refused the messages.
    #[error("the chat template failed: {0}")]
    Template(String),
    /// The tokenizer refused some text or tokens.
    #[error("the tokenizer failed: {0}")]
    Tokenizer(String),
    /// An argument is out of its range.
    #[error("{0}")]
    InvalidArgument(String),
    /// The prompt does not fit the context.
    #[error("the prompt has {tokens} tokens, but the context holds {context}")]
    #[non_exhaustive]
    PromptTooLong {
        /// The prompt's length.
        tokens: usize,
        /// How many tokens fit.
        context: usize,
    },
    /// An adapter was trained for a model of another shape.
    #[error("{file}: the tensor `{tensor}` {problem}")]
    #[non_exhaustive]
    AdapterMismatch {
        /// The file's name.
        file: String,
        /// The tensor's name.
        tensor: String,
        /// What is wrong with it.
        problem: String,
    },
    /// An adapter fits the model, but not the slots that its program was exported with.
    #[error("{problem}; {remedy}")]
    #[non_exhaustive]
    SlotsTooSmall {
        /// What does not fit.
        problem: String,
        /// An export that it would fit.
        remedy: Box<Remedy>,
    },
    /// A download failed.
    #[error("cannot get {what}: {problem}")]
    #[non_exhaustive]
    Download {
        /// The checkpoint or the file.
        what: String,
        /// What went wrong.
        problem: String,
    },
    /// A file of weights was refused.
    #[error(transparent)]
    Data(#[from] unladen_data_map::DataError),
    /// The program could not be prepared or run.
    #[error(transparent)]
    Runtime(#[from] unladen_backend_api::Error),
    /// A shape or layout is invalid.
    #[error(transparent)]
    Tensor(#[from] unladen_tensor::TensorError),
    /// The export failed.
    #[cfg(feature = "export")]
    #[error(transparent)]
    Export(#[from] unladen_exporter::Error),
    /// An output cannot be written.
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

/// Gives the error a kind. It stays the cause, which `downcast_ref` finds.
impl From<Error> for unladen_backend_api::Error {
    fn from(error: Error) -> Self {
        use unladen_backend_api::ErrorKind;
        let kind = match error {
            Error::Runtime(cause) => return cause,
            Error::Data(cause) => return cause.into(),
            Error::Tensor(cause) => return cause.into(),
            Error::Io { .. } | Error::Download { .. } => ErrorKind::Io,
            Error::Malformed { .. } => ErrorKind::Malformed,
            Error::Unsupported { .. }
            | Error::UnknownFamily { .. }
            | Error::NotALanguageModel(_) => ErrorKind::Unsupported,
            Error::SeveralMethods(_) => ErrorKind::NoSuchMethod,
            Error::NoTokenizer => ErrorKind::Missing,
            Error::NoChatTemplate
            | Error::Template(_)
            | Error::Tokenizer(_)
            | Error::InvalidArgument(_)
            | Error::PromptTooLong { .. } => ErrorKind::InvalidInput,
            Error::AdapterMismatch { .. } | Error::SlotsTooSmall { .. } => ErrorKind::DataMismatch,
            #[cfg(feature = "export")]
            Error::Export(_) => ErrorKind::Unsupported,
            #[cfg(feature = "export")]
            Error::Write(_) => ErrorKind::Io,
        };
        Self::new(kind, error)
    }
}

#[cfg(feature = "export")]
impl From<unladen_exporter::graph::GraphError> for Error {
    fn from(error: unladen_exporter::graph::GraphError) -> Self {
        Self::Export(error.into())
    }
}
