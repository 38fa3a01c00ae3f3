//! Language models, from the tiny checkpoints and adapters that `scripts/checkpoints.py` and
//! `scripts/families.py` write.

#![allow(clippy::unwrap_used, reason = "helpers fail as the tests that call them do")]

mod adapter_kinds;
mod adapters;
mod batches;
mod checkpoints;
mod choosing;
mod configs;
mod constraints;
mod downloads;
mod exporters;
mod families;
mod generation;
mod mock_hub;
mod rewinding;
mod scheduling;
mod text_files;
mod tokenizers;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;
use tempfile::TempDir;
use unladen::data::write::write_safetensors;
use unladen::export::{Route, XnnPartitioner};
use unladen::llm::{Checkpoint, LanguageModel, Message, Options, Session};
use unladen::{Module, Source, Tensor};

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("checkpoints").join(name)
}

fn checkpoint(name: &str) -> Checkpoint {
    Checkpoint::open(fixture(name)).unwrap()
}

/// A copy of a fixture in which the JSON object `file` has the fields of `changes`.
fn edited(name: &str, file: &str, changes: Value) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for entry in fixture(name).read_dir().unwrap().map(Result::unwrap) {
        fs::copy(entry.path(), folder.path().join(entry.file_name())).unwrap();
    }
    let path = folder.path().join(file);
    let mut object: BTreeMap<String, Value> = fs::read(&path)
        .map_or_else(|_| BTreeMap::new(), |text| serde_json::from_slice(&text).unwrap());
    object.extend(changes.as_object().unwrap().clone());
    fs::write(path, serde_json::to_vec(&object).unwrap()).unwrap();
    folder
}

/// Rewrites a safetensors file, after `edit` has seen each tensor's name and bytes.
fn edit_tensors(file: &Path, edit: impl Fn(&mut String, &mut [u8])) {
    let old = unladen::data::open(Source::read(file)).unwrap();
    let mut tensors = Vec::new();
    for (key, entry) in old.entries() {
        let mut name = key.to_owned();
        let mut bytes = entry.bytes().to_vec();
        edit(&mut name, &mut bytes);
        tensors.push((name, Tensor::from_bytes(*entry.layout().unwrap(), bytes.into()).unwrap()));
    }
    let views = tensors.iter().map(|(name, tensor)| (name.as_str(), tensor.view()));
    write_safetensors(&mut fs::File::create(file).unwrap(), views, &BTreeMap::new()).unwrap();
}

/// `model.pte` and `model.ptd`, and `lora.ptd` if the export has an adapter or slots.
struct Exported(TempDir);

impl Exported {
    fn new(checkpoint: &Checkpoint) -> Self {
        Self::with_routes(checkpoint, &[])
    }

    fn with_lora(checkpoint: &Checkpoint) -> Self {
        Self::with_routes(checkpoint, &[("*lora*", "lora.ptd")])
    }

    fn with_routes(checkpoint: &Checkpoint, routes: &[(&str, &str)]) -> Self {
        let this = Self(tempfile::tempdir().unwrap());
        let mut export = checkpoint.to_export().unwrap().partitioner(XnnPartitioner::default());
        for (glob, file) in routes {
            export = export.weights(Route::matching(glob, this.path(file)).unwrap());
        }
        export.weights(Route::rest(this.path("model.ptd"))).write(this.path("model.pte")).unwrap();
        this
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn module(&self) -> Module {
        let files = ["model.ptd", "lora.ptd"].map(|name| self.path(name));
        let builder = Module::builder(self.path("model.pte")).threads(1);
        files
            .iter()
            .filter(|file| file.exists())
            .fold(builder, |builder, file| builder.data(file))
            .open()
            .unwrap()
    }

    fn model(&self) -> LanguageModel {
        LanguageModel::new(&self.module()).unwrap()
    }
}

/// What transformers, with PEFT for an adapter, computes.
#[derive(Deserialize)]
struct Expected {
    tokens: Vec<u32>,
    /// After each of some prefixes of `tokens`, by its length.
    logits: BTreeMap<usize, Vec<f32>>,
    question: String,
    reply_tokens: Vec<u32>,
    reply: String,
}

impl Expected {
    fn of(name: &str) -> Self {
        serde_json::from_slice(&fs::read(fixture(name).join("expected.json")).unwrap()).unwrap()
    }

    fn messages(&self) -> [Message; 1] {
        [Message::user(&self.question)]
    }

    /// The largest error of a logit, as a share of the largest logit.
    fn error(&self, session: &mut Session) -> f32 {
        let (mut error, mut largest) = (0_f32, 0_f32);
        for (&len, expected) in &self.logits {
            let found = session.logits(&self.tokens[..len]).unwrap();
            assert!(found.len() == expected.len() && found.iter().all(|logit| logit.is_finite()));
            for (found, expected) in found.iter().zip(expected) {
                (error, largest) =
                    (error.max((found - expected).abs()), largest.max(expected.abs()));
            }
        }
        error / largest
    }

    #[track_caller]
    fn check(&self, session: &mut Session) {
        let error = self.error(session);
        assert!(error < 1e-4, "the logits are off by {error}");
        let reply = session.generate(&self.messages(), &at_most(24)).unwrap();
        assert_eq!((&reply.tokens, &reply.text), (&self.reply_tokens, &self.reply));
    }
}

fn at_most(tokens: usize) -> Options {
    let mut options = Options::default();
    options.max_tokens = Some(tokens);
    options
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: unladen::llm::Result<T>, words: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(words), "{message:?} does not mention {words:?}");
}
