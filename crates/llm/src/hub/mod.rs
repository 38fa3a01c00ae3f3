//! Downloads checkpoints into the cache that Hugging Face's own tools use.

mod blob;
mod cache;
mod environment;
mod failure;
mod repository;
mod server;

use std::path::PathBuf;
use std::time::Duration;

use self::repository::Repository;
use crate::{Error, Result};

/// How far the download of one file has come.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Transfer<'a> {
    /// The file's name in its repository.
    pub file: &'a str,
    /// The bytes so far.
    pub done: u64,
    /// All its bytes, if the server tells.
    pub total: Option<u64>,
}

/// A Hugging Face server, and the cache of what came from it.
#[derive(Clone)]
#[non_exhaustive]
pub struct Hub {
    /// The server's address.
    pub endpoint: String,
    /// The folder that holds one folder for each repository.
    pub cache: PathBuf,
    /// Opens private and gated repositories. It goes only to the scheme, host and port of
    /// `endpoint`.
    pub token: Option<String>,
    /// Whether to use the cache alone.
    pub offline: bool,
    /// How long the server may stay silent, at any point of a download.
    pub timeout: Duration,
    /// The pause before a request that failed is made again. Each further pause is twice as long,
    /// up to eight times this, unless the server asks for another.
    pub retry_pause: Duration,
}

impl Hub {
    /// Whether `text` has the form `owner/model`.
    pub fn is_name(text: &str) -> bool {
        let is_part = |part: &str| {
            part.starts_with(|c: char| c.is_ascii_alphanumeric())
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        text.split_once('/').is_some_and(|(owner, model)| is_part(owner) && is_part(model))
    }

    /// The folder of the newest version of the checkpoint `name`: [`checkpoint_at`] for `main`.
    ///
    /// [`checkpoint_at`]: Self::checkpoint_at
    pub fn checkpoint(&self, name: &str, progress: impl FnMut(Transfer<'_>)) -> Result<PathBuf> {
        self.checkpoint_at(name, "main", progress)
    }

    /// The folder of the checkpoint `name` at a branch, a tag or a commit's full hash. It is
    /// downloaded as far as the cache lacks it, and each file is checked against its hash.
    ///
    /// If the server fails to say which commit `revision` is, a whole copy in the cache is used.
    ///
    /// # Errors
    /// [`Error::Download`] if there is no such checkpoint, if the server refuses or keeps failing,
    /// or if the cache lacks a file while [`offline`](Self::offline).
    pub fn checkpoint_at(
        &self,
        name: &str,
        revision: &str,
        mut progress: impl FnMut(Transfer<'_>),
    ) -> Result<PathBuf> {
        if !Self::is_name(name) {
            return Err(refusal(name, "it is not a name of the form owner/model"));
        }
        if !is_revision(revision) {
            return Err(refusal(name, format!("{revision:?} is no branch, tag or commit")));
        }
        Repository::new(self, name, revision).checkpoint(&mut progress)
    }
}

impl std::fmt::Debug for Hub {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Hub")
            .field("endpoint", &self.endpoint)
            .field("cache", &self.cache)
            .finish_non_exhaustive()
    }
}

fn refusal(name: &str, problem: impl ToString) -> Error {
    Error::Download { what: name.to_owned(), problem: problem.to_string() }
}

/// Git allows no other, and the cache makes a path of it.
fn is_revision(text: &str) -> bool {
    let is_part = |part: &str| !part.is_empty() && !part.starts_with('.');
    text.split('/').all(is_part) && !text.contains(|c: char| c.is_control() || "\\:".contains(c))
}

/// Whether `text` is a hash as Git writes it, and so is safe as a name in the cache.
fn is_commit(text: &str) -> bool {
    text.len() == 40 && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}
