//! The weights as backends and operators see them.

use unladen_backend_api::internal::Reads;
use unladen_data_map::{DataError, Entry, NamedDataMap};
use unladen_program::Program;

/// The caller's data, laid over the program's own.
pub(super) struct BackendData<'a> {
    pub(super) caller: &'a dyn NamedDataMap,
    pub(super) program: &'a Program,
}

impl NamedDataMap for BackendData<'_> {
    fn get(&self, key: &str) -> Option<Entry> {
        let Some(entry) = self.caller.get(key) else { return self.program.named_entry(key) };
        if self.program.named_data().contains_key(key) {
            tracing::info!(key, file = entry.source(), "a data file overrides the program's entry");
        }
        Some(entry)
    }

    fn keys(&self) -> Vec<&str> {
        let own = self.program.named_data().keys().map(String::as_str);
        let mut keys = self.caller.keys();
        keys.extend(own.filter(|key| self.caller.get(key).is_none()));
        keys
    }

    fn sources(&self) -> Vec<&str> {
        let mut sources = self.caller.sources();
        sources.push(self.program.name());
        sources
    }

    fn checksum(&self, key: &str) -> Result<Option<String>, DataError> {
        self.caller.checksum(key)
    }
}

/// Notes each entry that is taken from `data`, so that it is verified before the first call
/// whatever backend took it.
pub(super) struct Noting<'a> {
    pub(super) data: &'a dyn NamedDataMap,
    pub(super) reads: &'a Reads,
}

impl NamedDataMap for Noting<'_> {
    fn get(&self, key: &str) -> Option<Entry> {
        let entry = self.data.get_checkable(key)?;
        self.reads.add(Some(key), &entry);
        Some(entry)
    }

    fn keys(&self) -> Vec<&str> {
        self.data.keys()
    }

    fn sources(&self) -> Vec<&str> {
        self.data.sources()
    }

    fn checksum(&self, key: &str) -> Result<Option<String>, DataError> {
        self.data.checksum(key)
    }
}
