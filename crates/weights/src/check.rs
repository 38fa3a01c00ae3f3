//! Judging a program and its data files without running them.

use std::collections::BTreeSet;
use std::fmt;

use indexmap::IndexSet;
use serde::Serialize;
use unladen_backend_api::{Entry, Error, ErrorKind, Result};
use unladen_data_map::internal::Key;

use crate::data_file::Checksums;
use crate::keys::{self, quoted};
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
        /// Its key.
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
            Self::Damaged { file, key, names } if names.is_empty() => {
                write!(f, "{} in {file} is damaged", quoted(key))
            }
            Self::Damaged { file, key, names } => {
                write!(f, "{} in {file} is damaged; it holds {}", quoted(key), keys::sample(names))
            }
            Self::Mismatch { message, .. }
            | Self::Manifest { message, .. }
            | Self::Unprepared { message, .. } => f.write_str(message),
        }
    }
}

impl Check {
    /// An error that lists every problem, if there is one.
    pub fn require_ok(&self) -> Result<()> {
        let kind = match self.problems.first() {
            None => return Ok(()),
            Some(Problem::Mismatch { .. }) => ErrorKind::DataMismatch,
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
        // Preparing would only stop at the first of the problems above.
        if problems.is_empty() {
            problems.extend(self.model.method_names().filter_map(|method| {
                let message = self.model.method(method).err()?.to_string();
                Some(Problem::Unprepared { method: method.into(), message })
            }));
        }
        let (problems, warnings) = (Vec::from_iter(problems), self.warnings());
        let mut check = Check { problems, warnings, ..Check::default() };
        self.verify_bytes(&mut check, options);
        check
    }

    fn warnings(&self) -> Vec<String> {
        if !self.tree.opaque_backends().is_empty() {
            return Vec::new();
        }
        let used = BTreeSet::from_iter(self.used_keys());
        let unused = self.files.iter().filter(|file| {
            !file.map.keys().is_empty() && used.iter().all(|key| file.map.get(key).is_none())
        });
        let warning = |file: &str| {
            format!("{} uses nothing in {file}; was it made for another program?", self.name())
        };
        unused.map(|file| warning(&file.name)).collect()
    }

    fn verify_bytes(&self, check: &mut Check, options: &Options) {
        let mut expected: Vec<(&str, Entry, &str, &[String])> = Vec::new();
        for file in &self.files {
            if let Checksums::Unreadable(message) = &file.checksums {
                let (file, message) = (file.name.clone(), message.clone());
                check.problems.push(Problem::Manifest { file, message });
            }
            for (key, entry) in file.map.entries() {
                match file.checksum(key) {
                    Some(hash) => expected.push((key, entry, hash, file.recorded_names(key))),
                    None => check
                        .unhashed
                        .push(UnhashedEntry { file: file.name.clone(), key: key.into() }),
                }
            }
        }
        let mut seen = BTreeSet::new();
        for used in &self.uses {
            let (Some(key), Some(entry)) = (used.key(), &used.held) else { continue };
            match Key(key).hash() {
                _ if !seen.insert((key, entry.bytes().as_ptr())) => {}
                Some(hash) => expected.push((key, entry.clone(), hash, &[])),
                None => {
                    check.unhashed.push(UnhashedEntry { file: self.name().into(), key: key.into() })
                }
            }
        }
        let hashed = options.hash(expected.iter().map(|(_, entry, ..)| entry.bytes()));
        for ((key, entry, hash, names), found) in expected.into_iter().zip(hashed) {
            if found.sha256() == hash {
                check.verified += 1;
            } else {
                let (file, names) = (entry.source().into(), names.to_vec());
                check.problems.push(Problem::Damaged { file, key: key.into(), names });
            }
        }
    }
}
