//! Where a file's bytes come from.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::{Bytes, Limits};

/// A program or data file that is yet to be opened. Paths convert into one.
///
/// Files are mapped unless [`read`](Self::read) is used. Update a mapped file by renaming a new
/// one over it: writing to it changes the weights under a running model, and truncating it can
/// kill the process.
#[derive(Debug)]
pub struct Source {
    name: String,
    kind: Kind,
    limits: Option<Limits>,
}

#[derive(Debug)]
enum Kind {
    Map(PathBuf),
    Read(PathBuf),
    Range { file: File, offset: u64, len: u64 },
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
        Self { name, kind, limits: None }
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
    #[doc(hidden)]
    pub fn or_limits(self, limits: Limits) -> Self {
        Self { limits: self.limits.or(Some(limits)), ..self }
    }

    /// The file's path, if it has one.
    pub fn path(&self) -> Option<&Path> {
        match &self.kind {
            Kind::Map(path) | Kind::Read(path) => Some(path),
            Kind::Range { .. } | Kind::Memory(_) => None,
        }
    }

    /// Maps or reads the bytes.
    pub fn open(self) -> Result<OpenSource, SourceError> {
        let Self { name, kind, limits } = self;
        let bytes = match kind {
            Kind::Map(path) => open_file(&path).and_then(|(file, len)| map(&file, 0, len)),
            Kind::Read(path) => open_file(&path).and_then(|(file, len)| read(file, len)),
            Kind::Range { file, offset, len } => map(&file, offset, len),
            Kind::Memory(bytes) => Ok(bytes),
        };
        match bytes {
            Ok(bytes) => Ok(OpenSource { name, bytes, limits: limits.unwrap_or_default() }),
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

#[allow(unsafe_code)]
fn map(file: &File, offset: u64, len: u64) -> io::Result<Bytes> {
    let size = file.metadata()?.len();
    if offset.checked_add(len).is_none_or(|end| end > size) {
        let message = format!("{len} bytes are wanted at offset {offset}, but the file has {size}");
        return Err(io::Error::new(io::ErrorKind::UnexpectedEof, message));
    }
    if len == 0 {
        return Ok(Bytes::default());
    }
    let len = len.try_into().map_err(io::Error::other)?;
    // SAFETY: the range is inside the file, and `Source` tells callers not to change it in place.
    let mapping = unsafe { memmap2::MmapOptions::new().offset(offset).len(len).map(file) }?;
    Ok(Bytes::from_owner(mapping))
}

impl From<Bytes> for Source {
    fn from(bytes: Bytes) -> Self {
        Self::new("the bytes in memory".into(), Kind::Memory(bytes))
    }
}

impl From<OpenSource> for Source {
    fn from(source: OpenSource) -> Self {
        Self::from(source.bytes).named(source.name).limits(source.limits)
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
