//! Judging a program and its data files without running them.

use std::collections::BTreeSet;
use std::fmt;

use indexmap::IndexSet;
use serde::Serialize;
use unladen_backend_api::{DataError, Entry, Error, ErrorKind, Result};
use unladen_data_map::internal::Checks;

use crate::keys::{self, quoted};
use crate::options::on_all_cores;
use crate::package::tree::Code;
use crate::{Options, Package};

/// The verdict on a [`Package`].
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Check {
    /// Why it would not load, or would give wrong results.
    pub problems: Vec<Problem>,
    /// What is odd but harmless.
    pub warnings: Vec<String>,
    /// How many entries match their checksums.
    pub verified: usize,
    /// The entries that have no checksum, so that damage to them would go unnoticed.
    pub unhashed: Vec<UnhashedEntry>,
}

/// An entry that a [`Check`] had no hash for.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct UnhashedEntry {
    /// The file that holds it.
    pub file: String,
    /// Its key.
    pub key: String,
}

/// One thing that is wrong with a [`Package`].
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Problem {
    /// The registry lacks an operator.
    #[non_exhaustive]
    MissingOperator {
        /// Its name and overload.
        name: String,
    },
    /// The registry lacks a backend.
    #[non_exhaustive]
    MissingBackend {
        /// Its id.
        name: String,
    },
    /// No file has a key.
    #[non_exhaustive]
    MissingKey {
        /// The key.
        key: String,
    },
    /// An entry has the wrong layout or length.
    #[non_exhaustive]
    Mismatch {
        /// Its key.
        key: String,
        /// How it differs.
        message: String,
    },
    /// An entry does not match its checksum.
    #[non_exhaustive]
    Damaged {
        /// The file that holds it.
        file: String,
        /// Its key, which is empty for what a program holds under none.
        key: String,
        /// The parameters behind it.
        names: Vec<String>,
    },
    /// A manifest cannot be relied on.
    #[non_exhaustive]
    Manifest {
        /// The file that holds it.
        file: String,
        /// Why not.
        message: String,
    },
    /// A data file was written for another model, or is of no use to this one.
    #[non_exhaustive]
    Foreign {
        /// Which file, and why.
        message: String,
    },
    /// A method cannot be prepared for another reason.
    #[non_exhaustive]
    Unprepared {
        /// Its name.
        method: String,
        /// The reason.
        message: String,
    },
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::MissingOperator { name } => write!(f, "the operator {} is missing", quoted(name)),
            Self::MissingBackend { name } => write!(f, "the backend {} is missing", quoted(name)),
            Self::MissingKey { key } => write!(f, "the key {} is missing", quoted(key)),
            Self::Damaged { file, key, .. } if key.is_empty() => {
                write!(f, "a constant or a blob in {file} is damaged")
            }
            Self::Damaged { file, key, names } if names.is_empty() => {
                write!(f, "{} in {file} is damaged", quoted(key))
            }
            Self::Damaged { file, key, names } => {
                write!(f, "{} in {file} is damaged; it holds {}", quoted(key), keys::sample(names))
            }
            Self::Mismatch { message, .. }
            | Self::Manifest { message, .. }
            | Self::Foreign { message }
            | Self::Unprepared { message, .. } => f.write_str(message),
        }
    }
}

impl Check {
    /// An error that lists every problem, if there is one.
    pub fn require_ok(&self) -> Result<()> {
        let kind = match self.problems.first() {
            None => return Ok(()),
            Some(Problem::Mismatch { .. } | Problem::Foreign { .. }) => ErrorKind::DataMismatch,
            Some(
                Problem::MissingOperator { .. }
                | Problem::MissingBackend { .. }
                | Problem::MissingKey { .. },
            ) => ErrorKind::Missing,
            Some(_) => ErrorKind::Malformed,
        };
        let lines = String::from_iter(self.problems.iter().map(|problem| format!("\n  {problem}")));
        Err(Error::new(kind, format!("the check failed:{lines}")))
    }
}

impl Package {
    /// Looks for all that is missing, does not fit or is damaged. This reads every weight once.
    pub fn check(&self, options: &Options) -> Check {
        let _span = tracing::debug_span!("check", program = self.name()).entered();
        let mut problems = IndexSet::new();
        for (method, blobs) in self.tree.methods() {
            let missing = Code::of(method, blobs).missing_from(&self.model.settings().registry);
            problems.extend(
                missing.operators.into_iter().map(|name| Problem::MissingOperator { name }),
            );
            problems
                .extend(missing.backends.into_iter().map(|name| Problem::MissingBackend { name }));
        }
        let missing = self.missing_keys().into_iter();
        problems.extend(missing.map(|key| Problem::MissingKey { key: key.into() }));
        problems.extend(self.uses.iter().filter_map(|used| {
            let key = used.key()?;
            let message = used.read(key, &self.find(used)?.entry).err()?.to_string();
            Some(Problem::Mismatch { key: key.into(), message })
        }));
        let foreign = self.model.require_own_data().err().into_iter();
        let foreign = foreign.chain(self.model.unused_data(&[]));
        problems.extend(foreign.map(|error| Problem::Foreign { message: error.to_string() }));
        let warnings = self.model.foundation_warnings().unwrap_or_default();
        let mut check = Check { problems: Vec::from_iter(problems), warnings, ..Check::default() };
        self.verify_bytes(&mut check, options);
        // Preparing would only stop at the first of the problems above.
        if check.problems.is_empty() {
            check.problems.extend(self.model.method_names().filter_map(|method| {
                let message = self.model.method(method).err()?.to_string();
                Some(Problem::Unprepared { method: method.into(), message })
            }));
        }
        check
    }

    fn verify_bytes(&self, check: &mut Check, options: &Options) {
        let mut entries: Vec<(&str, Entry, &[String])> = Vec::new();
        for file in &self.files {
            if let Some(message) = file.fault.clone() {
                check.problems.push(Problem::Manifest { file: file.name.clone(), message });
                continue;
            }
            for key in file.map.keys() {
                let entry = file.map.get_checkable(key);
                entries.extend(entry.map(|entry| (key, entry, file.recorded_names(key))));
            }
        }
        let mut seen = BTreeSet::new();
        for used in &self.uses {
            if let (Some(key), Some(entry)) = (used.key(), &used.held)
                && seen.insert((key, entry.bytes().as_ptr()))
            {
                entries.push((key, entry.clone(), &[]));
            }
        }
        let (checked, unchecked): (Vec<_>, Vec<_>) =
            entries.into_iter().partition(|(_, entry, _)| entry.has_checksums());
        for (key, entry, _) in unchecked {
            check.unhashed.push(UnhashedEntry { file: entry.source().into(), key: key.into() });
        }

        // Unlike a chunk's checksum, a SHA-256 tells a damaged entry from its neighbours.
        let hashed = options.hash(checked.iter().map(|(_, entry, _)| entry.bytes()));
        let mut intact = Checks::default();
        let known_problems = check.problems.len();
        for ((key, entry, names), found) in checked.iter().zip(hashed) {
            if entry.verify_hashed(Some(key), found.sha256()).is_ok() {
                check.verified += 1;
                if entry.has_chunked_checksums() {
                    intact.add(Some(key), entry);
                }
            } else {
                let file = entry.source().into();
                let names = names.to_vec();
                check.problems.push(Problem::Damaged { file, key: (*key).into(), names });
            }
        }
        // A call verifies whole chunks, with the padding and the manifest that may be in them.
        if check.problems.len() == known_problems {
            let program = &self.tree.program;
            intact.add(None, &program.entry_of(program.file()));
            if let Err(error) = intact.verify(&on_all_cores) {
                check.problems.push(damage(error, self.name()));
            }
        }
    }
}

fn damage(error: DataError, program: &str) -> Problem {
    let (file, key) = match error {
        DataError::WrongChecksum { file, key, .. } => (file, key.unwrap_or_default()),
        _ => (program.into(), String::new()),
    };
    Problem::Damaged { file, key, names: Vec::new() }
}
