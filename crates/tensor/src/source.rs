//! Where a file's bytes come from.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::{Bytes, Limits, MappedFile, mapping};

/// A program or data file that is yet to be opened. Paths convert into one.
///
/// Files are mapped unless [`read`](Self::read) is used. Update a mapped file by renaming a new
/// one over it. Once it has been written to, every call that reads it fails, and cutting it in the
/// middle of a call can kill the process.
#[derive(Debug)]
pub struct Source {
    name: String,
    kind: Kind,
    limits: Option<Limits>,
    is_lenient: bool,
}

#[derive(Debug)]
enum Kind {
    Map(PathBuf),
    Read(PathBuf),
    Range { file: File, offset: u64, len: u64 },
    Spool { file: File, len: u64 },
    Memory(Bytes),
}

/// The contents of a [`Source`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct OpenSource {
    /// What errors call it.
    pub name: String,
    /// The whole file, at any alignment.
    pub bytes: Bytes,
    /// What its reader must hold it to.
    pub limits: Limits,
    /// See [`Source::lenient`].
    #[doc(hidden)]
    pub is_lenient: bool,
}

/// A [`Source`] could not be opened.
#[derive(Debug, thiserror::Error)]
#[error("cannot open {name}: {cause}")]
#[non_exhaustive]
pub struct SourceError {
    /// The source's name.
    pub name: String,
    /// What the system said.
    pub cause: io::Error,
}

impl Source {
    fn new(name: String, kind: Kind) -> Self {
        Self { name, kind, limits: None, is_lenient: false }
    }

    /// Maps the file at `path`.
    pub fn map(path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        Self::new(path.display().to_string(), Kind::Map(path))
    }

    /// Reads the file at `path` into private memory, so that later changes to it do no harm.
    pub fn read(path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        Self::new(path.display().to_string(), Kind::Read(path))
    }

    /// Maps a part of an open file, such as an asset in an APK.
    pub fn file_range(file: File, offset: u64, len: u64) -> Self {
        let name = format!("the file range at offset {offset}");
        Self::new(name, Kind::Range { file, offset, len })
    }

    /// Maps the start of a temporary file that nothing else can change, and closes it.
    #[doc(hidden)]
    pub fn spool(file: File, len: u64) -> Self {
        Self::new("a temporary file".into(), Kind::Spool { file, len })
    }

    /// Uses bytes in memory: a vector, the result of `include_bytes!`, or any other owner.
    pub fn memory(owner: impl AsRef<[u8]> + Send + Sync + 'static) -> Self {
        Bytes::from_owner(owner).into()
    }

    /// Sets what errors call this source.
    pub fn named(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Sets the limits for reading this file, in place of the default ones or its module's. What a
    /// program may do once it is read is still up to the module's.
    pub fn limits(self, limits: Limits) -> Self {
        Self { limits: Some(limits), ..self }
    }

    /// Sets the limits, unless the caller has.
    pub fn or_limits(self, limits: Limits) -> Self {
        Self { limits: self.limits.or(Some(limits)), ..self }
    }

    /// Whether the file opens even if its own records show it to be damaged. Verifying any of its
    /// bytes then fails.
    #[doc(hidden)]
    pub fn lenient(self, is_lenient: bool) -> Self {
        Self { is_lenient, ..self }
    }

    /// The file's path, if it has one.
    pub fn path(&self) -> Option<&Path> {
        match &self.kind {
            Kind::Map(path) | Kind::Read(path) => Some(path),
            Kind::Range { .. } | Kind::Spool { .. } | Kind::Memory(_) => None,
        }
    }

    /// Maps or reads the bytes.
    pub fn open(self) -> Result<OpenSource, SourceError> {
        let Self { name, kind, limits, is_lenient } = self;
        let limits = limits.unwrap_or_default();
        let bytes = match kind {
            Kind::Map(path) => open_file(&path).and_then(|(file, len)| map(&name, file, 0, len)),
            Kind::Read(path) => open_file(&path).and_then(|(file, len)| read(file, len)),
            Kind::Range { file, offset, len } => map(&name, file, offset, len),
            Kind::Spool { file, len } => mapping::map(&file, 0, len).map(Bytes::from_owner),
            Kind::Memory(bytes) => Ok(bytes),
        };
        match bytes {
            Ok(bytes) => Ok(OpenSource { name, bytes, limits, is_lenient }),
            Err(cause) => Err(SourceError { name, cause }),
        }
    }
}

fn open_file(path: &Path) -> io::Result<(File, u64)> {
    // Looks before opening, because opening a named pipe waits for a writer.
    let metadata = path.metadata()?;
    if metadata.is_dir() {
        let problem = "it is a folder; name a file in it";
        return Err(io::Error::new(io::ErrorKind::IsADirectory, problem));
    }
    if !metadata.is_file() {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, "it is not a regular file"));
    }
    let file = File::open(path)?;
    let len = file.metadata()?.len();
    Ok((file, len))
}

fn read(mut file: File, len: u64) -> io::Result<Bytes> {
    let mut outcome = Ok(());
    let len = len.try_into().map_err(io::Error::other)?;
    let bytes = Bytes::build(len, |room| outcome = file.read_exact(room));
    outcome.and(bytes.map_err(io::Error::other))
}

fn map(name: &str, file: File, offset: u64, len: u64) -> io::Result<Bytes> {
    let file = MappedFile::new(name, file)?;
    let mapping = file.map(offset, len)?;
    Ok(Bytes::new(mapping, Some(file)))
}

impl From<Bytes> for Source {
    fn from(bytes: Bytes) -> Self {
        Self::new("the bytes in memory".into(), Kind::Memory(bytes))
    }
}

impl From<OpenSource> for Source {
    fn from(source: OpenSource) -> Self {
        Self::from(source.bytes).named(source.name).limits(source.limits).lenient(source.is_lenient)
    }
}

impl<P: AsRef<Path> + ?Sized> From<&P> for Source {
    fn from(path: &P) -> Self {
        Self::map(path.as_ref())
    }
}

impl From<PathBuf> for Source {
    fn from(path: PathBuf) -> Self {
        Self::map(path)
    }
}

impl From<String> for Source {
    fn from(path: String) -> Self {
        Self::map(path)
    }
}
