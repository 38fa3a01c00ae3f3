//! Verifying many entries at once, on all threads.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::sync::{Arc, OnceLock};

use unladen_tensor::{Bytes, MappedFile};

use super::Checksums;
use crate::{DataError, Entry};

/// How much of a sealed entry one task verifies.
const TASK_LEN: usize = 1 << 20;

/// Calls a task with each number below a count, on whatever threads the caller has.
pub type Parallel<'a> = &'a dyn Fn(usize, &(dyn Fn(usize) + Sync));

/// The bytes that some result depends on, and the mapped files that they are in.
#[derive(Debug, Default)]
pub struct Checks {
    pieces: Vec<Piece>,
    files: Vec<Arc<MappedFile>>,
}

#[derive(Debug)]
struct Piece {
    file: Arc<str>,
    key: Option<Box<str>>,
    bytes: Bytes,
    checksums: Arc<Checksums>,
}

impl Checks {
    /// Adds an entry and its file. Bytes that a program holds itself may have no `key`.
    pub fn add(&mut self, key: Option<&str>, entry: &Entry) {
        self.watch(entry.bytes());
        if !entry.checksums.are_absent() {
            self.pieces.push(Piece {
                file: Arc::clone(&entry.source),
                key: key.map(Box::from),
                bytes: entry.bytes().clone(),
                checksums: Arc::clone(&entry.checksums),
            });
        }
    }

    /// Adds only the file that `bytes` are mapped from, if they are.
    pub fn watch(&mut self, bytes: &Bytes) {
        if let Some(file) = bytes.mapped_file()
            && !self.files.iter().any(|known| Arc::ptr_eq(known, file))
        {
            self.files.push(Arc::clone(file));
        }
    }

    /// Keeps the files, and forgets the checksums.
    pub fn drop_checksums(&mut self) {
        self.pieces = Vec::new();
    }

    /// Fails if one of the files has changed. Otherwise gives a number that stays the same as long
    /// as what was verified stays so.
    pub fn require_unchanged(&self) -> Result<u64, DataError> {
        let mut revisions = 0;
        for file in &self.files {
            file.require_unchanged()?;
            revisions += u64::from(file.revision());
        }
        Ok(revisions)
    }

    /// Verifies all that has not been verified yet.
    pub fn verify(&self, parallel: Parallel<'_>) -> Result<(), DataError> {
        let tasks = self.tasks();
        let failure = OnceLock::new();
        parallel(tasks.len(), &|number| {
            let (piece, part) = tasks[number];
            if failure.get().is_none()
                && let Err(error) =
                    piece.checksums.verify(&piece.bytes, part, &piece.file, piece.key.as_deref())
            {
                failure.get_or_init(|| error);
            }
        });
        let Some(error) = failure.into_inner() else { return Ok(()) };
        // A file that is being overwritten looks damaged too.
        self.require_unchanged()?;
        Err(error)
    }

    fn tasks(&self) -> Vec<(&Piece, &[u8])> {
        let mut seen = HashSet::new();
        let mut whole = Vec::new();
        let mut parts = Vec::new();
        for piece in &self.pieces {
            let bytes = &piece.bytes[..];
            // Keys with equal contents share their bytes.
            let is_new = seen.insert((bytes.as_ptr_range(), &piece.checksums.sha256));
            if !is_new || piece.checksums.is_verified(&piece.bytes, bytes) {
                continue;
            }
            if piece.checksums.are_chunked() {
                parts.extend(bytes.chunks(TASK_LEN).map(|part| (piece, part)));
            } else {
                whole.push((piece, bytes));
            }
        }
        // A long task must not come last, and the file's order is the quickest to read from a disk.
        whole.sort_by_key(|(_, bytes)| Reverse(bytes.len()));
        parts.sort_by_key(|(_, part)| part.as_ptr());
        whole.append(&mut parts);
        whole
    }
}
