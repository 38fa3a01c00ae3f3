//! Opens a checkpoint, which may be several safetensors files and an index of them.

use std::path::{Path, PathBuf};

use unladen_backend_api::{Error, ErrorKind, Result};
use unladen_data_map::internal::Shards;
use unladen_tensor::{Limits, Source};

use crate::{DataFile, keys};

impl DataFile {
    /// Opens a data file, the index of a sharded checkpoint, or a folder that holds one checkpoint.
    /// Gives the file or index that `input` stands for, and the files that hold its tensors.
    #[doc(hidden)]
    pub fn open_checkpoint(input: &Path, limits: Limits) -> Result<(PathBuf, Vec<Self>)> {
        let shards = Shards::find(input, &limits)?;
        let mut files = Vec::new();
        for (path, mut listed) in shards.files {
            let file = Self::open(Source::map(path).limits(limits))?;
            listed.retain(|key| file.map.get(key).is_none());
            if !listed.is_empty() {
                let problem = format!("{} should have {}", file.name, keys::sample(&listed));
                let error = Error::new(ErrorKind::InvalidInput, problem);
                return Err(error.within(shards.path.display()));
            }
            files.push(file);
        }
        Ok((shards.path, files))
    }
}
