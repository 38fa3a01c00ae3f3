//! The zip container, and how to tell it from PyTorch's other files.

use std::io::{Cursor, Read};

use serde::de::DeserializeOwned;
use unladen_schema::FileKind;
use unladen_tensor::{Bytes, Limit, Limits};
use zip::read::{ArchiveOffset, Config};
use zip::{CompressionMethod, ZipArchive};

use super::Problem;
use super::crc::Crcs;
use super::schema::{Graph, Node, PayloadConfig, Program, Versioned};

const SCHEMA_MAJOR: u32 = 8;

/// Whether a file that begins with `bytes` may be a `.pt2`: a zip archive, and no pickle.
pub fn is_archive(bytes: &[u8]) -> bool {
    FileKind::of(bytes) == FileKind::Zip
}

pub(super) struct Archive {
    bytes: Bytes,
    zip: ZipArchive<Cursor<Bytes>>,
    pub(super) limits: Limits,
    /// The folder that holds everything, with its slash. PyTorch names it after the file.
    root: String,
    /// The name under which the program was saved.
    model: String,
    /// Of the tensors that have been asked for.
    pub(super) crcs: Crcs,
}

impl Archive {
    pub(super) fn open(bytes: Bytes, limits: Limits) -> Result<Self, Problem> {
        // The entries of a zip archive say more of its kind than its first bytes do.
        if !bytes.starts_with(b"PK\x03\x04") {
            return Err(other_kind(FileKind::of(&bytes)));
        }
        limits.check(Limit::ArchiveBytes, bytes.len(), "bytes")?;
        // Left to search for the archive's start, the library misreads some intact ones.
        let config = Config { archive_offset: ArchiveOffset::Known(0) };
        let zip = ZipArchive::with_config(config, Cursor::new(bytes.clone()))
            .map_err(|error| Problem::damaged(format!("{error}; is it truncated?")))?;
        limits.check(Limit::Tables, zip.len(), "entries")?;
        let names: Vec<String> = zip.file_names().flatten().map(Into::into).collect();
        let (root, model) = find_program(&names)?;
        let mut archive = Self { bytes, zip, limits, root, model, crcs: Crcs::default() };
        if archive.has("byteorder") && archive.read("byteorder")? != b"little" {
            return Err(Problem::Version("it was saved on a big-endian machine".into()));
        }
        Ok(archive)
    }

    pub(super) fn program(&mut self) -> Result<Program, Problem> {
        let path = format!("models/{}.json", self.model);
        let text = self.read(&path)?;
        let program = parse::<Program>(&path, &text);
        // Another version may not parse, and is better reported as such than as damage.
        let major = match &program {
            Ok(program) => program.schema_version.major,
            Err(_) => parse::<Versioned>(&path, &text)?.schema_version.major,
        };
        if major != SCHEMA_MAJOR {
            let text = format!("its graph has schema version {major}, not {SCHEMA_MAJOR}");
            return Err(Problem::Version(text));
        }
        let mut program = program?;
        self.check_counts(&program.graph_module.graph)?;
        super::subclass::flatten(&mut program.graph_module);
        Ok(program)
    }

    fn check_counts(&self, graph: &Graph) -> Result<(), Problem> {
        self.limits.check(Limit::Tables, graph.nodes.len(), "nodes")?;
        let rank = graph.tensor_values.values().map(|tensor| tensor.sizes.len()).max();
        self.limits.check(Limit::Rank, rank.unwrap_or(0), "dimensions")?;
        graph.nodes.iter().flat_map(Node::subgraphs).try_for_each(|it| self.check_counts(it))
    }

    /// The table of the folder `weights` or `constants`.
    pub(super) fn payloads(&mut self, folder: &str) -> Result<PayloadConfig, Problem> {
        let path = format!("data/{folder}/{}_{folder}_config.json", self.model);
        if !self.has(&path) && self.has(&format!("data/{folder}/{}.pt", self.model)) {
            return Err(pickled_weights());
        }
        parse(&path, &self.read(&path)?)
    }

    /// The bytes of a tensor's entry, where they lie in the file. Its CRC is noted for later.
    pub(super) fn mapped(&mut self, path: &str) -> Result<Bytes, Problem> {
        let (bytes, crc) = self.locate(path)?;
        self.crcs.add(path, &bytes, crc);
        Ok(bytes)
    }

    fn locate(&mut self, path: &str) -> Result<(Bytes, u32), Problem> {
        let index = self.index(path)?;
        let entry = self.zip.by_index_raw(index).map_err(|error| unreadable(path, error))?;
        if entry.compression() != CompressionMethod::Stored || entry.encrypted() {
            let text = format!("{path} was compressed or encrypted after PyTorch wrote it");
            return Err(Problem::Version(text));
        }
        let start = entry.data_start().and_then(|start| usize::try_from(start).ok());
        let range = start.zip(usize::try_from(entry.size()).ok());
        let bytes = range.and_then(|(start, len)| self.bytes.slice(start, len));
        Ok((bytes.ok_or_else(|| unreadable(path, "it ends after the file does"))?, entry.crc32()))
    }

    /// A small entry, checked against its checksum.
    fn read(&mut self, path: &str) -> Result<Vec<u8>, Problem> {
        let len = self.locate(path)?.0.len();
        self.limits.check(Limit::JsonBytes, len, "bytes of JSON")?;
        let index = self.index(path)?;
        let entry = self.zip.by_index(index).map_err(|error| unreadable(path, error))?;
        let mut bytes = Vec::with_capacity(len);
        entry.take(len as u64 + 1).read_to_end(&mut bytes).map_err(|e| unreadable(path, e))?;
        Ok(bytes)
    }

    fn has(&self, path: &str) -> bool {
        self.index(path).is_ok()
    }

    fn index(&self, path: &str) -> Result<usize, Problem> {
        let index = self.zip.index_for_name(&format!("{}{path}", self.root));
        index.ok_or_else(|| Problem::damaged(format!("it lacks {path}")))
    }
}

fn parse<T: DeserializeOwned>(path: &str, text: &[u8]) -> Result<T, Problem> {
    serde_json::from_slice(text).map_err(|error| unreadable(path, error))
}

fn unreadable(path: &str, cause: impl std::fmt::Display) -> Problem {
    Problem::damaged(format!("{path}: {cause}"))
}

fn pickled_weights() -> Problem {
    Problem::Version(
        "an older PyTorch stored its weights as a pickle, which is never loaded".into(),
    )
}

/// The root folder and the name of the one program among the entries `names`.
fn find_program(names: &[String]) -> Result<(String, String), Problem> {
    let has = |end: &str| names.iter().any(|name| name.ends_with(end));
    let Some(root) = names.iter().find_map(|name| {
        name.strip_suffix("archive_format").filter(|root| root.is_empty() || root.ends_with('/'))
    }) else {
        return Err(if has("serialized_exported_program.json") {
            pickled_weights()
        } else if has("constants.pkl") {
            Problem::wrong_kind("a TorchScript file", "")
        } else if has("data.pkl") {
            other_kind(FileKind::Pickle)
        } else {
            Problem::wrong_kind("a zip file of something else", "")
        });
    };
    let model = |name: &String| {
        Some(name.strip_prefix(root)?.strip_prefix("models/")?.strip_suffix(".json")?.to_owned())
    };
    let mut models: Vec<String> = names.iter().filter_map(model).collect();
    if models.iter().any(|model| model == "model") {
        models.retain(|model| model == "model");
    }
    match &models[..] {
        [] => Err(Problem::wrong_kind("a package without a graph, such as AOTInductor's", "")),
        [model] => Ok((root.into(), model.clone())),
        _ => Err(Problem::Signature(format!(
            "it holds several programs ({}); save each with torch.export.save, and pass them as \
             METHOD=FILE.pt2",
            models.join(", ")
        ))),
    }
}

/// The refusal of a file that is no zip archive.
fn other_kind(kind: FileKind) -> Problem {
    let advice = match kind {
        FileKind::Program => "it is exported already, so run it",
        FileKind::Safetensors | FileKind::Data => {
            "it has no graph: name a language model's whole folder, or refit a program with \
             these weights"
        }
        // The recipe for an archive, which follows, says it all.
        FileKind::Pickle | FileKind::Onnx | FileKind::TfLite => "",
        _ => kind.advice().trim_start_matches("; "),
    };
    Problem::wrong_kind(kind, advice)
}
