//! A program with its data files, inputs and expected outputs.

use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use unladen::{Model, Module, ModuleBuilder, Tensor};

use crate::{mismatch, read_tensors};

const CORPUS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/corpus");

/// Success, or what went wrong.
pub type Outcome = Result<(), Box<dyn std::error::Error>>;

/// A folder with a `case.json`, whose paths have been made absolute.
#[derive(Clone, Debug, Deserialize)]
pub struct Case {
    /// Its path within the corpus, such as `nets/bert`.
    #[serde(skip)]
    pub name: String,
    /// The `.pte`.
    pub program: PathBuf,
    /// Its `.ptd` files.
    pub data: Vec<PathBuf>,
    /// The `.pt2` that it was exported from.
    pub source: Option<PathBuf>,
    /// Each starts from fresh state.
    pub runs: Vec<Run>,
    /// A float may be off by `atol + rtol * |expected|`.
    pub rtol: f64,
    /// See [`rtol`](Self::rtol).
    pub atol: f64,
    /// If the case must fail, words that the error has to contain.
    pub refuse: Option<Vec<String>>,
}

/// Successive calls of one method.
#[derive(Clone, Debug, Deserialize)]
pub struct Run {
    /// The method's name.
    pub method: String,
    /// State carries from each to the next.
    pub calls: Vec<Call>,
}

/// Two safetensors files with the keys `0`, `1` and so on.
#[derive(Clone, Debug, Deserialize)]
pub struct Call {
    /// The arguments.
    pub input: PathBuf,
    /// The expected results, unless the case must fail.
    pub output: Option<PathBuf>,
}

/// The cases of a group such as `xnn`, or of all groups for `""`, sorted by name.
pub fn cases(group: &str) -> Vec<Case> {
    let folder = Path::new(CORPUS).join(group);
    if folder.join("case.json").exists() {
        return vec![Case::load(group)];
    }
    let entries = fs::read_dir(folder).unwrap().map(Result::unwrap);
    let folders = entries.filter(|entry| entry.path().is_dir());
    let mut names = Vec::from_iter(folders.map(|entry| entry.file_name().into_string().unwrap()));
    names.sort();
    let inside = |name| cases(format!("{group}/{name}").trim_start_matches('/'));
    names.iter().flat_map(inside).collect()
}

/// Puts every case to `test`, and then fails with a list of all that did not pass.
#[track_caller]
pub fn assert_each(cases: impl IntoIterator<Item = Case>, test: impl Fn(&Case) -> Outcome) {
    let (mut count, mut failures) = (0, Vec::new());
    for case in cases {
        let outcome = catch_unwind(AssertUnwindSafe(|| test(&case)));
        if let Err(fault) = outcome.unwrap_or_else(|_| Err("it panicked".into())) {
            failures.push(format!("{}: {fault}", case.name));
        }
        count += 1;
    }
    assert!(count > 0, "there are no cases");
    assert!(failures.is_empty(), "{} of {count} failed:\n{}", failures.len(), failures.join("\n"));
}

impl Case {
    /// The case with a name such as `nets/bert`.
    pub fn load(name: &str) -> Self {
        let folder = Path::new(CORPUS).join(name);
        let json = fs::read(folder.join("case.json"));
        let json = json.unwrap_or_else(|error| panic!("cannot read the case {name}: {error}"));
        let mut case = Self { name: name.into(), ..serde_json::from_slice(&json).unwrap() };
        let calls = case.runs.iter_mut().flat_map(|run| &mut run.calls);
        (calls.flat_map(|call| call.output.iter_mut().chain([&mut call.input])))
            .chain([&mut case.program])
            .chain(&mut case.data)
            .chain(&mut case.source)
            .for_each(|path| *path = folder.join(&*path));
        case
    }

    /// The same calls and expectations for other files.
    pub fn with_files(
        &self,
        program: impl Into<PathBuf>,
        data: impl IntoIterator<Item: Into<PathBuf>>,
    ) -> Self {
        let data = data.into_iter().map(Into::into).collect();
        Self { program: program.into(), data, ..self.clone() }
    }

    /// A builder that has the case's files.
    pub fn builder(&self) -> ModuleBuilder {
        self.data.iter().fold(Module::builder(&self.program), ModuleBuilder::data)
    }

    /// The arguments of the first call.
    pub fn first_inputs(&self) -> Vec<Tensor> {
        read_tensors(&self.runs[0].calls[0].input)
    }

    /// Opens the case's files and checks the results, or the refusal if the case asks for one.
    pub fn run(&self) -> Outcome {
        self.run_with(|builder| builder)
    }

    /// The same with other settings.
    pub fn run_with(&self, settings: impl Fn(ModuleBuilder) -> ModuleBuilder) -> Outcome {
        let outcome = settings(self.builder()).open().map_err(Into::into);
        match (outcome.and_then(|module| self.check(&module)), &self.refuse) {
            (outcome, None) => outcome,
            (Ok(()), Some(_)) => Err("it ran, but should have been refused".into()),
            (Err(error), Some(words)) => {
                let message = error.to_string();
                match words.iter().find(|word| !message.contains(*word)) {
                    Some(word) => Err(format!("the error does not name {word}: {message}").into()),
                    None => Ok(()),
                }
            }
        }
    }

    /// Makes every call on `model` and checks the results.
    pub fn check(&self, model: &Model) -> Outcome {
        for run in &self.runs {
            let mut session = model.session();
            for call in &run.calls {
                let outputs = session.run(&run.method, &read_tensors(&call.input))?.to_tensors()?;
                self.check_outputs(call, &outputs)?;
            }
        }
        Ok(())
    }

    /// Checks the results of one of the case's calls.
    pub fn check_outputs(&self, call: &Call, outputs: &[Tensor]) -> Outcome {
        let Some(expected) = &call.output else {
            return if self.refuse.is_some() {
                Ok(())
            } else {
                Err("no output is expected".into())
            };
        };
        match mismatch(outputs, &read_tensors(expected), self.rtol, self.atol) {
            Some(fault) => {
                Err(format!("{}: {fault}", expected.file_name().unwrap().display()).into())
            }
            None => Ok(()),
        }
    }
}
