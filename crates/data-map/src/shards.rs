//! Finds the safetensors files of a checkpoint, which may be several with an index.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use unladen_schema::FileKind;
use unladen_tensor::{Limit, Limits, Source};

use crate::DataError;

/// Which file holds each tensor of a sharded checkpoint.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct ShardIndex {
    /// Figures that no reader needs, such as `total_size`.
    #[serde(skip_deserializing)]
    pub metadata: BTreeMap<&'static str, u64>,
    /// The name of each tensor's file, which is beside the index.
    pub weight_map: BTreeMap<String, String>,
}

impl ShardIndex {
    /// How the name of an index ends.
    pub const SUFFIX: &str = ".safetensors.index.json";

    /// Reads the index at `path`.
    pub fn read(path: &Path, limits: &Limits) -> Result<Self, DataError> {
        let name = path.display().to_string();
        let len = path.metadata().map_or(0, |it| it.len().try_into().unwrap_or(usize::MAX));
        limits.check(Limit::JsonBytes, len, "bytes of JSON").map_err(DataError::limit(&name))?;
        let bytes = Source::read(path).open()?.bytes;
        let refuse = |problem: String| {
            let advice = FileKind::of(&bytes).advice();
            wrong_kind(path, format!("it is not the index of a checkpoint: {problem}{advice}"))
        };
        let (text, encoding, has_errors) = encoding_rs::UTF_8.decode(&bytes);
        if has_errors {
            return Err(refuse(format!("it is not valid {}; save it as UTF-8", encoding.name())));
        }
        // Python writes `NaN` and `Infinity`, which JSON lacks.
        let mut parser = jiter::serde::JiterDeserializer::new(text.as_bytes()).with_allow_inf_nan();
        let parsed = Self::deserialize(&mut parser).and_then(|it| parser.finish().map(|()| it));
        let index = parsed.map_err(|error| refuse(error.description(text.as_bytes())))?;
        for shard in index.shards() {
            if Path::new(shard).file_name() != Some(shard.as_ref()) {
                return Err(wrong_kind(path, format!("the shard {shard:?} is not beside it")));
            }
        }
        Ok(index)
    }

    /// The names of the files, each once.
    pub fn shards(&self) -> BTreeSet<&str> {
        self.weight_map.values().map(String::as_str).collect()
    }
}

/// The files that hold a checkpoint's tensors.
#[derive(Debug)]
pub struct Shards {
    /// The one file, or the index.
    pub path: PathBuf,
    /// Each file, with the tensors that the index says are in it.
    pub files: BTreeMap<PathBuf, Vec<String>>,
}

impl Shards {
    /// What transformers calls the weights of a checkpoint that has one file.
    pub const SINGLE_FILE: &str = "model.safetensors";
    /// What it calls the index of one that has several.
    pub const INDEX_FILE: &str = "model.safetensors.index.json";

    /// The files that a file or an index stands for.
    pub fn at(path: &Path, limits: &Limits) -> Result<Self, DataError> {
        let mut files: BTreeMap<PathBuf, Vec<String>> = BTreeMap::new();
        if path.extension().is_some_and(|end| end == "json") {
            for (key, shard) in ShardIndex::read(path, limits)?.weight_map {
                files.entry(path.with_file_name(shard)).or_default().push(key);
            }
        } else {
            files.insert(path.into(), Vec::new());
        }
        Ok(Self { path: path.into(), files })
    }

    /// The files that transformers would load from `folder`. It prefers the single file, so an
    /// index that an earlier save left behind does not count.
    pub fn in_checkpoint(folder: &Path, limits: &Limits) -> Result<Option<Self>, DataError> {
        let candidates = [Self::SINGLE_FILE, Self::INDEX_FILE].map(|name| folder.join(name));
        let found = candidates.iter().find(|path| path.exists());
        found.map(|path| Self::at(path, limits)).transpose()
    }

    /// The files that `input` stands for: a file, an index, or a folder with one checkpoint in it
    /// under any name.
    pub fn find(input: &Path, limits: &Limits) -> Result<Self, DataError> {
        let Ok(entries) = input.read_dir() else { return Self::at(input, limits) };
        if let Some(shards) = Self::in_checkpoint(input, limits)? {
            return Ok(shards);
        }
        let all: Vec<PathBuf> = entries.flatten().map(|entry| entry.path()).collect();
        for suffix in [ShardIndex::SUFFIX, ".safetensors"] {
            let has_suffix = |path: &&PathBuf| path.to_string_lossy().ends_with(suffix);
            let found: Vec<&PathBuf> = all.iter().filter(has_suffix).collect();
            match found[..] {
                [] => {}
                [only] => return Self::at(only, limits),
                _ => {
                    let problem = format!("it has {} `*{suffix}`; name one", found.len());
                    return Err(wrong_kind(input, problem));
                }
            }
        }
        Err(wrong_kind(input, "it is a folder with no safetensors checkpoint in it".into()))
    }
}

fn wrong_kind(path: &Path, reason: String) -> DataError {
    DataError::WrongKind { file: path.display().to_string(), reason }
}
