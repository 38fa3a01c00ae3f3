//! Which files make a checkpoint, and whether each comes from the cache or from the server.

use std::path::PathBuf;

use unladen_data_map::internal::{ShardIndex, Shards};
use unladen_tensor::Limits;

use super::blob::Download;
use super::cache::{Cache, Known};
use super::failure::{Backoff, Failure};
use super::server::{Answer, Server};
use super::{Hub, Transfer, is_commit, refusal};
use crate::{Error, Result};

const CONFIG_FILE: &str = "config.json";
const SINGLE_FILE: &str = Shards::SINGLE_FILE;
const INDEX_FILE: &str = Shards::INDEX_FILE;
/// A checkpoint may lack any of these.
const TEXT_FILES: [&str; 5] = [
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "generation_config.json",
];
/// Few checkpoints have these, and not every tool that fills the cache asks for them.
const RARE_FILES: [&str; 2] = ["added_tokens.json", "additional_chat_templates/tool_use.jinja"];
const ADAPTER_CONFIG_FILE: &str = "adapter_config.json";
const ADAPTER_FILE: &str = "adapter_model.safetensors";

/// How much it matters that the snapshot has a file.
#[derive(Clone, Copy, PartialEq)]
enum Need {
    /// Without it there is no checkpoint.
    Required,
    Usual,
    Rare,
}

pub(super) struct Repository<'a> {
    hub: &'a Hub,
    name: &'a str,
    revision: &'a str,
    cache: Cache,
    server: Server<'a>,
}

impl<'a> Repository<'a> {
    pub(super) fn new(hub: &'a Hub, name: &'a str, revision: &'a str) -> Self {
        let cache = Cache::new(&hub.cache, name);
        Self { hub, name, revision, cache, server: Server::new(hub, name) }
    }

    pub(super) fn checkpoint(&self, progress: &mut dyn FnMut(Transfer<'_>)) -> Result<PathBuf> {
        if self.hub.offline {
            return self.cached();
        }
        let mut backoff = Backoff::new(self.name, self.hub.retry_pause);
        let commit = loop {
            let failure = match self.current_commit() {
                Ok(Some(commit)) => break commit,
                Ok(None) => {
                    let problem = format!("there is no such model, or it has no {CONFIG_FILE}");
                    return Err(self.refusal(problem));
                }
                Err(failure @ Failure::NoRevision) => return Err(self.refusal(failure)),
                Err(failure) => failure,
            };
            if let Ok(snapshot) = self.cached() {
                tracing::warn!("using the cached copy: {}", self.refusal(failure));
                return Ok(snapshot);
            }
            backoff.wait(failure).map_err(|failure| self.refusal(failure))?;
        };
        let snapshot = self.gather(&commit, &mut |file, _| self.fetch(&commit, file, progress))?;
        self.cache.set_commit_of(self.revision, &commit)?;
        Ok(snapshot)
    }

    fn refusal(&self, problem: impl ToString) -> Error {
        match self.revision {
            "main" => refusal(self.name, problem),
            revision => refusal(&format!("{} at {revision}", self.name), problem),
        }
    }

    fn current_commit(&self) -> Result<Option<String>, Failure> {
        match self.server.describe(self.revision, CONFIG_FILE)? {
            Answer::Found(config) if is_commit(self.revision) && config.commit != self.revision => {
                Err(Failure::NoRevision)
            }
            Answer::Found(config) => Ok(Some(config.commit)),
            Answer::Absent { .. } => Ok(None),
        }
    }

    /// The snapshot of `commit`, once `provide` has put each file there or said that there is none.
    fn gather(
        &self,
        commit: &str,
        provide: &mut dyn FnMut(&str, Need) -> Result<bool>,
    ) -> Result<PathBuf> {
        let snapshot = self.cache.snapshot(commit);
        let mut get = |file: &str, need| match provide(file, need)? {
            false if need == Need::Required => Err(self.refusal(match file {
                INDEX_FILE => format!("it has no {SINGLE_FILE} or {INDEX_FILE}"),
                _ => format!("it has no {file}"),
            })),
            found => Ok(found),
        };
        get(CONFIG_FILE, Need::Required)?;
        // What cannot be exported is refused before its weights are fetched.
        let named_weights = crate::export::check_config(&snapshot.join(CONFIG_FILE))?;
        for file in TEXT_FILES {
            get(file, Need::Usual)?;
        }
        for file in RARE_FILES {
            get(file, Need::Rare)?;
        }
        if get(ADAPTER_CONFIG_FILE, Need::Rare)? {
            get(ADAPTER_FILE, Need::Required)?;
        }
        let weights = match &named_weights {
            Some(name) => name,
            None if get(SINGLE_FILE, Need::Rare)? => return Ok(snapshot),
            None => INDEX_FILE,
        };
        get(weights, Need::Required)?;
        if weights.ends_with(ShardIndex::SUFFIX) {
            let index = ShardIndex::read(&snapshot.join(weights), &Limits::default())?;
            for shard in index.shards() {
                get(shard, Need::Required)?;
            }
        }
        Ok(snapshot)
    }

    /// The snapshot that the cache has for the revision, if it is whole.
    fn cached(&self) -> Result<PathBuf> {
        let missing = |what: &str| {
            let cache = self.hub.cache.display();
            self.refusal(format!("{what} is not in {cache}, and HF_HUB_OFFLINE is set"))
        };
        let commit = self.cache.commit_of(self.revision).ok_or_else(|| missing("it"))?;
        let has_marks = self.cache.has_marks(&commit);
        let mut unknown = Vec::new();
        let snapshot = self.gather(&commit, &mut |file, need| match (
            self.cache.look_up(&commit, file),
            need,
        ) {
            (Known::Present, _) => Ok(true),
            (_, Need::Required) if file == INDEX_FILE => Err(missing(SINGLE_FILE)),
            (Known::Missing, _) | (_, Need::Required) => Err(missing(file)),
            (Known::Absent | Known::LikelyAbsent, _) | (Known::Nothing, Need::Rare) => Ok(false),
            (Known::Nothing, Need::Usual) if has_marks => Err(missing(file)),
            (Known::Nothing, Need::Usual) => {
                unknown.push(file.to_owned());
                Ok(false)
            }
        })?;
        if self.hub.offline && !unknown.is_empty() {
            let unknown = unknown.join(", ");
            tracing::warn!("the cache does not say whether {} should have {unknown}", self.name);
        }
        Ok(snapshot)
    }

    /// Makes sure that the snapshot has `file`, unless the repository does not.
    fn fetch(
        &self,
        commit: &str,
        file: &str,
        progress: &mut dyn FnMut(Transfer<'_>),
    ) -> Result<bool> {
        match self.cache.look_up(commit, file) {
            Known::Present => return Ok(true),
            Known::Absent => return Ok(false),
            Known::LikelyAbsent | Known::Missing | Known::Nothing => {}
        }
        let failed = |failure: Failure| self.refusal(format!("{file}: {failure}"));
        let description = match self.describe(commit, file).map_err(failed)? {
            Answer::Found(description) if description.commit == commit => description,
            Answer::Found(_) => {
                return Err(self.refusal(format!("{file}: the server offers another commit's")));
            }
            Answer::Absent { certain } => {
                self.cache.mark_absent(commit, file, certain);
                return Ok(false);
            }
        };
        let (blob, _lock) = self.cache.lock_blob(&description.checksum)?;
        if !blob.exists() {
            let server = &self.server;
            let mut download = Download { server, file, description: &description, progress };
            download.save(&blob, Backoff::new(file, self.hub.retry_pause)).map_err(failed)?;
        }
        self.cache.link(&blob, commit, file)?;
        Ok(true)
    }

    fn describe(&self, commit: &str, file: &str) -> Result<Answer, Failure> {
        let mut backoff = Backoff::new(file, self.hub.retry_pause);
        loop {
            match self.server.describe(commit, file) {
                Ok(answer) => return Ok(answer),
                Err(failure) => backoff.wait(failure)?,
            }
        }
    }
}
