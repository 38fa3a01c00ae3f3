//! Checkpoints that are several safetensors files and an index of them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use unladen_backend_api::{Error, ErrorKind, Result};
use unladen_schema::FileKind;
use unladen_tensor::{Limit, Limits, Source};

use crate::{DataFile, keys};

pub(super) const INDEX_SUFFIX: &str = ".safetensors.index.json";

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Index {
    #[serde(skip_deserializing)]
    pub(super) metadata: BTreeMap<&'static str, u64>,
    /// The file of each tensor.
    pub(super) weight_map: BTreeMap<String, String>,
}

impl DataFile {
    /// Opens a data file, the index of a sharded checkpoint, or a folder that holds one checkpoint.
    /// Gives the file or index that `input` stands for, and the files that hold its tensors.
    #[doc(hidden)]
    pub fn open_checkpoint(input: &Path, limits: Limits) -> Result<(PathBuf, Vec<Self>)> {
        let input = locate(input)?;
        let files = match input.extension().is_some_and(|end| end == "json") {
            true => open(&input, limits)?,
            false => vec![Self::open(Source::map(&input).limits(limits))?],
        };
        Ok((input, files))
    }
}

/// The file that `input` stands for: itself, or the checkpoint in it if it is a folder.
fn locate(input: &Path) -> Result<PathBuf> {
    let Ok(entries) = input.read_dir() else { return Ok(input.into()) };
    let all = BTreeSet::from_iter(entries.flatten().map(|entry| entry.path()));
    for suffix in [INDEX_SUFFIX, ".safetensors"] {
        let found =
            Vec::from_iter(all.iter().filter(|path| path.to_string_lossy().ends_with(suffix)));
        match found[..] {
            [] => {}
            [only] => return Ok(only.clone()),
            _ => {
                return Err(refuse(input, format!("it has {} `*{suffix}`; name one", found.len())));
            }
        }
    }
    Err(refuse(input, "it is a folder with no safetensors checkpoint in it".into()))
}

/// The shards that the index at `path` lists.
fn open(path: &Path, limits: Limits) -> Result<Vec<DataFile>> {
    let len = path.metadata().map_or(0, |it| it.len().try_into().unwrap_or(usize::MAX));
    let allowed = limits.check(Limit::JsonBytes, len, "bytes of JSON");
    allowed.map_err(|error| Error::from(error).within(path.display()))?;
    let json = Source::read(path).open()?.bytes;
    let index: Index =
        serde_json::from_str(&encoding_rs::UTF_8.decode(&json).0).map_err(|error| {
            let advice = FileKind::of(&json).advice();
            refuse(path, format!("it is not the index of a checkpoint: {error}{advice}"))
        })?;
    let mut shards = BTreeMap::<&str, Vec<&str>>::new();
    for (key, shard) in &index.weight_map {
        shards.entry(shard).or_default().push(key);
    }
    let open_shard = |(name, mut keys): (&str, Vec<&str>)| {
        if Path::new(name).file_name() != Some(name.as_ref()) {
            return Err(refuse(path, format!("the shard {} is not beside it", keys::quoted(name))));
        }
        let shard = DataFile::open(Source::map(path.with_file_name(name)).limits(limits))?;
        keys.retain(|key| shard.map.get(key).is_none());
        match keys.is_empty() {
            true => Ok(shard),
            false => {
                Err(refuse(path, format!("{} should have {}", shard.name, keys::sample(&keys))))
            }
        }
    };
    shards.into_iter().map(open_shard).collect()
}

fn refuse(path: &Path, problem: String) -> Error {
    Error::new(ErrorKind::InvalidInput, problem).within(path.display())
}
