//! Downloads one file, carries on where that was interrupted, and checks the result.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::path::Path;

use sha1::Sha1;
use sha2::{Digest, Sha256};
use ureq::http::StatusCode;

use super::Transfer;
use super::failure::{Backoff, Failure};
use super::server::{Description, Server};

const CHUNK: usize = 1 << 16;
/// Wrong bytes may be an accident, or left from an earlier run. More often, they are what is served.
const MAX_MISMATCHES: usize = 2;

/// The hash that a file goes by, in lowercase hexadecimal.
pub(super) enum Checksum {
    /// Of a small file, which Git holds itself.
    Git(String),
    /// Of a large file.
    Sha256(String),
}

impl Checksum {
    pub(super) fn parse(tag: &str) -> Option<Self> {
        match hex::decode(tag).ok()? {
            hash if hash.len() == 20 => Some(Self::Git(hex::encode(hash))),
            hash if hash.len() == 32 => Some(Self::Sha256(hex::encode(hash))),
            _ => None,
        }
    }

    pub(super) fn as_str(&self) -> &str {
        let (Self::Git(hash) | Self::Sha256(hash)) = self;
        hash
    }

    fn matches(&self, file: &mut File) -> io::Result<bool> {
        file.rewind()?;
        let found = match self {
            Self::Git(_) => {
                let prefix = format!("blob {}\0", file.metadata()?.len());
                hash(Sha1::new_with_prefix(prefix), file)?
            }
            Self::Sha256(_) => hash(Sha256::new(), file)?,
        };
        Ok(found == self.as_str())
    }
}

fn hash(mut hasher: impl Digest, file: &mut File) -> io::Result<String> {
    let mut buffer = vec![0; CHUNK];
    while let len @ 1.. = file.read(&mut buffer)? {
        hasher.update(&buffer[..len]);
    }
    Ok(hex::encode(hasher.finalize()))
}

pub(super) struct Download<'a> {
    pub(super) server: &'a Server<'a>,
    pub(super) file: &'a str,
    pub(super) description: &'a Description,
    pub(super) progress: &'a mut dyn FnMut(Transfer<'_>),
}

impl Download<'_> {
    /// Makes `blob`, whose lock the caller holds. If the connection fails for good, the bytes so far
    /// stay beside it for the next run.
    pub(super) fn save(&mut self, blob: &Path, backoff: Backoff<'_>) -> Result<(), Failure> {
        let path = blob.with_extension("incomplete");
        let unwritable = Failure::of_cache(&path);
        let mut options = File::options();
        options.read(true).write(true).create(true);
        let mut partial = options.open(&path).map_err(&unwritable)?;
        if let Err(failure) = self.complete(&mut partial, &path, backoff) {
            if partial.metadata().is_ok_and(|metadata| metadata.len() == 0) {
                let _ = fs::remove_file(&path);
            }
            return Err(failure);
        }
        partial.sync_all().and_then(|()| fs::rename(&path, blob)).map_err(unwritable)
    }

    fn complete(
        &mut self,
        partial: &mut File,
        path: &Path,
        mut backoff: Backoff<'_>,
    ) -> Result<(), Failure> {
        let unwritable = Failure::of_cache(path);
        let mut furthest = 0;
        let mut mismatches = 0;
        loop {
            let failure = match self.append(partial, path) {
                Ok(()) if self.description.checksum.matches(partial).map_err(&unwritable)? => {
                    return Ok(());
                }
                Ok(()) => {
                    partial.set_len(0).map_err(&unwritable)?;
                    mismatches += 1;
                    let problem = "the bytes that the server sent do not match their checksum";
                    if mismatches == MAX_MISMATCHES {
                        return Err(Failure::Lasting(problem.into()));
                    }
                    furthest = 0;
                    Failure::passing(problem)
                }
                Err(failure) => failure,
            };
            let len = partial.metadata().map_err(&unwritable)?.len();
            if len > furthest {
                furthest = len;
                backoff.reset();
            }
            backoff.wait(failure)?;
        }
    }

    /// Makes one request for what `partial` lacks.
    fn append(&mut self, partial: &mut File, path: &Path) -> Result<(), Failure> {
        let unwritable = Failure::of_cache(path);
        let mut done = partial.seek(io::SeekFrom::End(0)).map_err(&unwritable)?;
        let limit = self.description.len.unwrap_or(u64::MAX);
        if done >= limit {
            return Ok(());
        }
        let response = self.server.get(&self.description.commit, self.file, done)?;
        if response.status() != StatusCode::PARTIAL_CONTENT {
            partial.set_len(0).and_then(|()| partial.rewind()).map_err(&unwritable)?;
            done = 0;
        }
        let body = response.into_body();
        let total =
            self.description.len.or(body.content_length().map(|it| it.saturating_add(done)));
        let mut reader = body.into_reader().take(limit - done);
        let mut buffer = vec![0; CHUNK];
        while let len @ 1.. = reader.read(&mut buffer).map_err(|it| self.server.failure(it))? {
            partial.write_all(&buffer[..len]).map_err(&unwritable)?;
            done += len as u64;
            (self.progress)(Transfer { file: self.file, done, total });
        }
        Ok(())
    }
}
