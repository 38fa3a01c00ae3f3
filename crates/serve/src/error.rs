//! Why a server could not start.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

/// The result of starting or running a server.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a server could not start. What goes wrong with a request is told only to its client.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The address is not one of loopback, and there is no API key.
    #[error("other machines can reach {0}, so the server needs an API key")]
    NeedsKey(SocketAddr),
    /// No client could send the API key in a header.
    #[error("an API key must have one or more ASCII characters, and no spaces")]
    UnusableKey,
    /// Two models have this name.
    #[error("two models are named {0:?}")]
    SameName(String),
    /// The address is taken, or is not this machine's.
    #[error("cannot listen on {address}: {cause}")]
    #[non_exhaustive]
    Listen {
        /// The address.
        address: SocketAddr,
        /// What the system said.
        cause: io::Error,
    },
    /// An adapter, or the folder of adapters, cannot be read.
    #[error("cannot access {}: {cause}", path.display())]
    #[non_exhaustive]
    Io {
        /// Its path.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// The system gave no thread, or no way to wait for sockets.
    #[error("cannot start the server: {0}")]
    System(io::Error),
    /// An adapter does not fit the model, or no cache fits the budget.
    #[error(transparent)]
    Model(#[from] unladen_llm::Error),
}

impl Error {
    pub(crate) fn io(path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Self {
        |cause| Self::Io { path: path.into(), cause }
    }
}
