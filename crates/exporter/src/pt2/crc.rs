//! Verifies an archive's tensors against the CRCs of their zip entries.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use unladen_tensor::Bytes;
use unladen_threads::Threads;

use super::Problem;

/// Each entry that has been mapped, with the CRC that it should have, by its path.
#[derive(Debug, Default)]
pub(crate) struct Crcs(BTreeMap<String, (Bytes, u32)>);

impl Crcs {
    pub(super) fn add(&mut self, path: &str, bytes: &Bytes, crc: u32) {
        // PyTorch can be told not to compute them, and then writes zeros.
        if crc != 0 {
            self.0.insert(path.into(), (bytes.clone(), crc));
        }
    }

    /// Reads every entry, on several threads.
    pub(crate) fn verify(&self) -> Result<(), Problem> {
        let entries = Vec::from_iter(&self.0);
        let damaged = OnceLock::new();
        Threads::default().for_each(entries.len(), |number, ()| {
            let (path, (bytes, crc)) = entries[number];
            if crc32fast::hash(bytes) != *crc {
                damaged.get_or_init(|| path);
            }
        });
        match damaged.get() {
            None => Ok(()),
            Some(path) => Err(Problem::damaged(format!(
                "{path} does not match its checksum; copy or download it again"
            ))),
        }
    }
}
