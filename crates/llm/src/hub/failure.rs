//! Why a request failed, and when it is worth making again.

use std::io;
use std::path::Path;
use std::time::Duration;

/// How often a request is made again while it brings nothing new.
const MAX_RETRIES: u32 = 5;
/// The hub counts requests over five minutes. Nobody would sit through a longer pause.
const MAX_PAUSE: Duration = Duration::from_secs(360);

#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    /// Another attempt may succeed, after the pause that the server asks for if it does.
    #[error("{problem}")]
    Passing { problem: String, pause: Option<Duration> },
    /// The server is sure that there is no such revision.
    #[error("it has no such revision")]
    NoRevision,
    #[error("{0}")]
    Lasting(String),
}

impl Failure {
    pub(super) fn passing(problem: impl ToString) -> Self {
        Self::Passing { problem: problem.to_string(), pause: None }
    }

    pub(super) fn of_request(error: ureq::Error, timeout: Duration) -> Self {
        match error {
            ureq::Error::Timeout(_) => Self::passing(format!(
                "the server was silent for {timeout:?}; try again, or raise HF_HUB_DOWNLOAD_TIMEOUT"
            )),
            // This is how a bad certificate is reported.
            ureq::Error::Io(error) if error.kind() == io::ErrorKind::InvalidData => {
                Self::Lasting(error.to_string())
            }
            ureq::Error::Io(error) => Self::passing(error),
            ureq::Error::HostNotFound
            | ureq::Error::ConnectionFailed
            | ureq::Error::Protocol(_) => Self::passing(error),
            error => Self::Lasting(error.to_string()),
        }
    }

    pub(super) fn of_cache(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Lasting(format!("cannot write {}: {cause}", path.display()))
    }
}

/// The pauses between attempts at one thing.
pub(super) struct Backoff<'a> {
    what: &'a str,
    first_pause: Duration,
    retries: u32,
}

impl<'a> Backoff<'a> {
    pub(super) fn new(what: &'a str, first_pause: Duration) -> Self {
        Self { what, first_pause, retries: 0 }
    }

    /// Forgives earlier failures, for an attempt that got further than any before it.
    pub(super) fn reset(&mut self) {
        self.retries = 0;
    }

    /// Waits until the next attempt is due, or gives `failure` back if there is to be none.
    pub(super) fn wait(&mut self, failure: Failure) -> Result<(), Failure> {
        let Failure::Passing { pause, .. } = failure else { return Err(failure) };
        if self.retries == MAX_RETRIES {
            return Err(failure);
        }
        let pause = match pause {
            Some(asked) if asked > MAX_PAUSE => {
                return Err(Failure::Lasting(format!("{failure}; try again in {asked:?}")));
            }
            Some(asked) => asked.max(self.first_pause),
            None => self.first_pause.saturating_mul(1 << self.retries.min(3)),
        };
        tracing::warn!("{}: {failure} (next attempt in {pause:?})", self.what);
        std::thread::sleep(pause);
        self.retries += 1;
        Ok(())
    }
}
