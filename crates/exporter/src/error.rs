//! Why an export or a refit was refused.

use std::io;
use std::path::Path;

use unladen_data_map::DataError;
use unladen_data_map::write::WriteError;

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an export or a refit was refused or failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A graph is inconsistent, or an operator was given arguments that do not fit it.
    #[error(transparent)]
    Graph(#[from] crate::graph::GraphError),
    /// A `.pt2` archive was refused.
    #[error(transparent)]
    Import(#[from] crate::pt2::ImportError),
    /// A constant's bytes, shape or derivation do not fit together.
    #[error("{0}")]
    Constant(String),
    /// A backend could not lower a partition that it had accepted.
    #[error("{backend} cannot lower a partition: {problem}")]
    #[non_exhaustive]
    Lowering {
        /// The backend's id.
        backend: String,
        /// What went wrong.
        problem: String,
    },
    /// A constant had to be held whole, and there was no room for it.
    #[error("cannot allocate {bytes} bytes to evaluate a constant")]
    #[non_exhaustive]
    OutOfMemory {
        /// Its size.
        bytes: usize,
    },
    /// The model has nothing to export.
    #[error("the model has no methods")]
    NoMethods,
    /// A glob matches no parameter, which is likely a typing error.
    #[error("the glob in `{route}` matches no parameter; {}", some_names(examples, *count))]
    #[non_exhaustive]
    UnmatchedGlob {
        /// The glob, and its file or its format.
        route: String,
        /// Some of the names there are.
        examples: Vec<String>,
        /// How many names there are.
        count: usize,
    },
    /// A glob cannot be parsed.
    #[error("the glob `{glob}` is malformed: {problem}")]
    #[non_exhaustive]
    InvalidGlob {
        /// The glob.
        glob: String,
        /// What is wrong with it.
        problem: String,
    },
    /// Slots for adapters cannot be added as they were asked for.
    #[error("cannot add slots for adapters: {0}")]
    Slots(String),
    /// One name would have to be the key of two weights.
    #[error(
        "the methods have different values for the parameter `{name}`, so it cannot be swappable; \
         rename one, or export them as separate programs"
    )]
    #[non_exhaustive]
    AmbiguousParameter {
        /// The name.
        name: String,
    },
    /// Two methods have a buffer of one name and type, which one writes, and differ on its contents.
    #[error(
        "the methods {:?} and {:?} were saved with different contents in the buffer {name:?}. If it \
         is one buffer, export both without running the model in between; otherwise rename one",
        methods[0], methods[1]
    )]
    #[non_exhaustive]
    AmbiguousState {
        /// The buffer's name.
        name: String,
        /// The methods' names.
        methods: [String; 2],
    },
    /// The sizes of a method's inputs depend on each other in a way that a program cannot record.
    #[error("the sizes of the inputs of {method:?} are too deeply nested expressions")]
    #[non_exhaustive]
    ContractTooDeep {
        /// The method's name.
        method: String,
    },
    /// The tensors of a method do not fit in an address space.
    #[error("the tensors of `{method}` need more memory than there can be; lower their bounds")]
    #[non_exhaustive]
    ArenaTooLarge {
        /// The method's name.
        method: String,
    },
    /// The program cannot take other weights.
    #[error("{program} cannot be refitted: {reason}; export it as swappable")]
    #[non_exhaustive]
    NotSwappable {
        /// The program's file.
        program: String,
        /// Why not.
        reason: String,
    },
    /// A checkpoint does not fit the program.
    #[error("the checkpoint does not fit the program:{}", first_lines(problems))]
    #[non_exhaustive]
    Misfit {
        /// Each place where it does not.
        problems: Vec<String>,
    },
    /// A route makes no sense, or an output cannot be written.
    #[error(transparent)]
    Write(#[from] WriteError),
    /// A data file is damaged, or lacks what was asked of it.
    #[error(transparent)]
    Data(#[from] DataError),
    /// A shape or layout is invalid.
    #[error(transparent)]
    Tensor(#[from] unladen_tensor::TensorError),
    /// A sink refused bytes.
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Error {
    /// An [`Error::Lowering`], for the backend with this id.
    pub fn lowering(backend: &str, problem: impl ToString) -> Self {
        Self::Lowering { backend: backend.into(), problem: problem.to_string() }
    }

    /// Names the file, if this is a failure to write one.
    pub(crate) fn writing(self, path: &Path) -> Self {
        match self {
            Self::Io(cause) | Self::Write(WriteError::Io(cause)) => {
                WriteError::output(path, cause).into()
            }
            other => other,
        }
    }
}

fn some_names(examples: &[String], count: usize) -> String {
    match count {
        0 => "the model has none".into(),
        _ if count == examples.len() => format!("the names are {}", examples.join(", ")),
        _ => format!("the {count} names include {}", examples.join(", ")),
    }
}

fn first_lines(problems: &[String]) -> String {
    const SHOWN: usize = 20;
    let more = (problems.len() > SHOWN).then(|| format!("and {} more", problems.len() - SHOWN));
    problems.iter().take(SHOWN).chain(&more).flat_map(|line| ["\n  ", line]).collect()
}
