//! Downloads checkpoints into the cache that Hugging Face's own tools use.

use std::io::{self, Read, Write};
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use sha2::{Digest, Sha256};
use unladen_data_map::internal::{ShardIndex, Shards};
use unladen_tensor::Limits;
use ureq::http::{Response, StatusCode};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

use crate::{Error, Result};

const CONFIG_FILE: &str = "config.json";
/// A checkpoint may lack any of these.
const TEXT_FILES: [&str; 5] = [
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "generation_config.json",
];
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REDIRECTS: usize = 5;

/// How far the download of one file has come.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Transfer<'a> {
    /// The file's name in its repository.
    pub file: &'a str,
    /// The bytes so far.
    pub done: u64,
    /// All its bytes, if the server tells.
    pub total: Option<u64>,
}

/// A Hugging Face server, and the cache of what came from it.
#[derive(Clone)]
#[non_exhaustive]
pub struct Hub {
    /// The server's address.
    pub endpoint: String,
    /// The folder that holds one folder for each repository.
    pub cache: PathBuf,
    /// Opens private and gated repositories. It is sent only to `endpoint`.
    pub token: Option<String>,
    /// Whether to use the cache alone.
    pub offline: bool,
    /// How long the server may stay silent, at any point of a download.
    pub timeout: Duration,
}

impl Hub {
    /// Honours `HF_HOME`, `HF_HUB_CACHE`, `HF_TOKEN`, `HF_HUB_OFFLINE`, `HF_ENDPOINT` and
    /// `HF_HUB_DOWNLOAD_TIMEOUT`, and the token that `hf auth login` saves.
    pub fn from_env() -> Self {
        let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
        let path = |name| variable(name).map(PathBuf::from);
        let caches = path("XDG_CACHE_HOME")
            .unwrap_or_else(|| env::home_dir().unwrap_or_default().join(".cache"));
        let home = path("HF_HOME").unwrap_or_else(|| caches.join("huggingface"));
        let token = variable("HF_TOKEN").or_else(|| fs::read_to_string(home.join("token")).ok());
        let is_on = |value: String| ["1", "on", "yes", "true"].contains(&&*value.to_lowercase());
        let seconds =
            variable("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|it| it.parse::<NonZero<u32>>().ok());
        Self {
            endpoint: variable("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into()),
            cache: path("HF_HUB_CACHE").unwrap_or_else(|| home.join("hub")),
            token: token.map(|token| token.trim().to_owned()),
            offline: variable("HF_HUB_OFFLINE").is_some_and(is_on),
            timeout: seconds.map_or(DEFAULT_TIMEOUT, |it| Duration::from_secs(it.get().into())),
        }
    }

    /// Whether `text` has the form `owner/model`.
    #[doc(hidden)]
    pub fn is_name(text: &str) -> bool {
        let is_part = |part: &str| {
            part.starts_with(|c: char| c.is_ascii_alphanumeric())
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        text.split_once('/').is_some_and(|(owner, model)| is_part(owner) && is_part(model))
    }

    /// The folder of the newest version of the checkpoint `name`, which is downloaded as far as the
    /// cache lacks it. If the server cannot be reached, the cached version is used.
    pub fn checkpoint(
        &self,
        name: &str,
        mut progress: impl FnMut(Transfer<'_>),
    ) -> Result<PathBuf> {
        let progress = &mut progress;
        let repository = Repository::new(self, name);
        if !Self::is_name(name) {
            return Err(repository.failure("it is not a name of the form owner/model"));
        }
        if self.offline {
            let problem =
                format!("it is not in {}, and HF_HUB_OFFLINE is set", self.cache.display());
            return repository.cached().ok_or_else(|| repository.failure(problem));
        }
        let commit = match repository.describe("main", CONFIG_FILE) {
            Ok(Some(config)) => config.commit,
            Ok(None) => {
                return Err(repository
                    .failure(format!("there is no such model, or it has no {CONFIG_FILE}")));
            }
            Err(error) => {
                let cached = repository.cached();
                return cached
                    .inspect(|_| tracing::warn!("using the cached copy: {error}"))
                    .ok_or(error);
            }
        };
        repository.download(&commit, progress)
    }
}

impl std::fmt::Debug for Hub {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Hub")
            .field("endpoint", &self.endpoint)
            .field("cache", &self.cache)
            .finish_non_exhaustive()
    }
}

struct Repository<'a> {
    hub: &'a Hub,
    name: &'a str,
    folder: PathBuf,
    agent: Agent,
}

/// What the server says of a file. Both are hexadecimal, and so safe as names in the cache.
struct Description {
    commit: String,
    /// The SHA-256 of a large file, and Git's hash of a small one.
    etag: String,
}

impl<'a> Repository<'a> {
    fn new(hub: &'a Hub, name: &'a str) -> Self {
        #[allow(deprecated, reason = "the default provider is minutes of C and C++ to compile")]
        let provider = rustls::crypto::ring::default_provider().into();
        let tls = TlsConfig::builder().unversioned_rustls_crypto_provider(provider);
        let config = Agent::config_builder()
            .tls_config(tls.root_certs(RootCerts::PlatformVerifier).build())
            .user_agent(concat!("unladen/", env!("CARGO_PKG_VERSION")))
            .redirect_auth_headers(ureq::config::RedirectAuthHeaders::SameHost)
            .http_status_as_error(false)
            .timeout_resolve(Some(hub.timeout))
            .timeout_connect(Some(hub.timeout))
            .timeout_per_write(Some(hub.timeout))
            .timeout_per_read(Some(hub.timeout));
        let folder = hub.cache.join(format!("models--{}", name.replace('/', "--")));
        Self { hub, name, folder, agent: config.build().into() }
    }

    fn failure(&self, problem: impl ToString) -> Error {
        Error::Download { what: self.name.to_owned(), problem: problem.to_string() }
    }

    fn interrupted(&self, file: &str, error: ureq::Error) -> Error {
        self.failure(match error {
            ureq::Error::Timeout(_) => format!(
                "{file}: the server was silent for {:?}; try again, or raise HF_HUB_DOWNLOAD_TIMEOUT",
                self.hub.timeout
            ),
            ureq::Error::Io(error) => format!("{file}: {error}"),
            error => format!("{file}: {error}"),
        })
    }

    fn snapshot(&self, commit: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit)
    }

    fn cached(&self) -> Option<PathBuf> {
        let commit = fs::read_to_string(self.folder.join("refs/main")).ok()?;
        Some(self.snapshot(commit.trim())).filter(|snapshot| snapshot.join(CONFIG_FILE).exists())
    }

    fn download(&self, commit: &str, progress: &mut dyn FnMut(Transfer<'_>)) -> Result<PathBuf> {
        let snapshot = self.snapshot(commit);
        let mut fetch = |file: &str| self.fetch(commit, file, progress);
        let require = |found: bool, file: &str| match found {
            true => Ok(()),
            false => Err(self.failure(format!("it has no {file}"))),
        };
        require(fetch(CONFIG_FILE)?, CONFIG_FILE)?;
        // What cannot be exported is refused before its weights are fetched.
        crate::export::check_config(&snapshot.join(CONFIG_FILE))?;
        TEXT_FILES.into_iter().try_for_each(|file| fetch(file).map(drop))?;
        if !fetch(Shards::SINGLE_FILE)? {
            require(fetch(Shards::INDEX_FILE)?, Shards::SINGLE_FILE)?;
            let index = ShardIndex::read(&snapshot.join(Shards::INDEX_FILE), &Limits::default())?;
            for shard in index.shards() {
                require(fetch(shard)?, shard)?;
            }
        }
        let reference = self.folder.join("refs/main");
        if fs::read_to_string(&reference).ok().as_deref() != Some(commit) {
            publish(&reference, |file| {
                file.write_all(commit.as_bytes()).map_err(Error::io(&reference))
            })?;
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
        let (path, absent) = (
            self.snapshot(commit).join(file),
            self.folder.join(".no_exist").join(commit).join(file),
        );
        if path.exists() || absent.exists() {
            return Ok(path.exists());
        }
        let Some(Description { etag, .. }) = self.describe(commit, file)? else {
            return publish(&absent, |_| Ok(())).map(|()| false);
        };
        let blob = self.folder.join("blobs").join(&etag);
        if !blob.exists() {
            let request = self.authorized(self.agent.get(self.url(&self.location(commit, file))));
            let response =
                self.accepted(request.call().map_err(|error| self.interrupted(file, error))?)?;
            publish(&blob, |sink| {
                let copied = copy(response.into_body(), sink, file, &etag, progress);
                copied.map_err(|error| self.interrupted(file, error.into()))
            })?;
        }
        create_parent(&path)?;
        link(&etag, &blob, &path)
            .or_else(|error| if path.exists() { Ok(()) } else { Err(error) })
            .map_err(Error::io(&path))?;
        Ok(true)
    }

    fn location(&self, revision: &str, file: &str) -> String {
        format!("/{}/resolve/{revision}/{file}", self.name)
    }

    fn url(&self, location: &str) -> String {
        format!("{}{location}", self.hub.endpoint.trim_end_matches('/'))
    }

    fn authorized<B>(&self, request: ureq::RequestBuilder<B>) -> ureq::RequestBuilder<B> {
        match &self.hub.token {
            Some(token) => request.header("authorization", format!("Bearer {token}")),
            None => request,
        }
    }

    fn accepted(&self, response: Response<Body>) -> Result<Response<Body>> {
        match response.status() {
            status if status.is_success() || status.is_redirection() => Ok(response),
            status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => Err(self.failure(format!(
                "the server answered {status}; check the name, and set HF_TOKEN if the model is private or gated"
            ))),
            status => Err(self.failure(format!("the server answered {status}"))),
        }
    }

    /// The headers that count come from the hub itself, before it redirects to where a file is kept.
    fn describe(&self, revision: &str, file: &str) -> Result<Option<Description>> {
        let mut location = self.location(revision, file);
        for _ in 0..MAX_REDIRECTS {
            let request = self.authorized(self.agent.head(self.url(&location)));
            let response = request.config().max_redirects(0).build().call();
            let response = response.map_err(|error| self.interrupted(file, error))?;
            if response.status() == StatusCode::NOT_FOUND {
                return Ok(None);
            }
            let response = self.accepted(response)?;
            let header = |name| response.headers().get(name)?.to_str().ok();
            if let Some(moved) = header("location").filter(|moved| moved.starts_with('/')) {
                location = moved.to_owned();
                continue;
            }
            let hash = |name| {
                let hash = header(name)?.trim_start_matches("W/").trim_matches('"');
                (!hash.is_empty() && hash.bytes().all(|c| c.is_ascii_hexdigit()))
                    .then(|| hash.to_owned())
            };
            let description =
                hash("x-repo-commit").zip(hash("x-linked-etag").or_else(|| hash("etag")));
            let (commit, etag) =
                description.ok_or_else(|| self.failure("the server is not a model hub"))?;
            return Ok(Some(Description { commit, etag }));
        }
        Err(self.failure("the server redirects in circles"))
    }
}

fn copy(
    body: Body,
    sink: &mut fs::File,
    file: &str,
    etag: &str,
    progress: &mut dyn FnMut(Transfer<'_>),
) -> io::Result<()> {
    let mut transfer = Transfer { file, done: 0, total: body.content_length() };
    let (mut reader, mut buffer, mut hasher) =
        (body.into_reader(), vec![0; 1 << 16], Sha256::new());
    while let len @ 1.. = reader.read(&mut buffer)? {
        sink.write_all(&buffer[..len])?;
        hasher.update(&buffer[..len]);
        transfer.done += len as u64;
        progress(transfer);
    }
    let hash = hex::encode(hasher.finalize());
    if etag.len() == hash.len() && etag != hash {
        return Err(io::Error::other("its checksum is wrong"));
    }
    sink.sync_all()
}

fn create_parent(path: &Path) -> Result<&Path> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder).map(|()| folder).map_err(Error::io(folder))
}

/// Has `write` fill a file, which appears at `path` only when it is whole.
fn publish(path: &Path, write: impl FnOnce(&mut fs::File) -> Result<()>) -> Result<()> {
    let temporary = tempfile::Builder::new()
        .suffix(".incomplete")
        .make_in(create_parent(path)?, |path| fs::File::create_new(path));
    let mut temporary = temporary.map_err(Error::io(path))?;
    write(temporary.as_file_mut())?;
    temporary.persist(path).map(drop).map_err(|error| Error::io(path)(error.error))
}

#[cfg(unix)]
fn link(etag: &str, _blob: &Path, path: &Path) -> io::Result<()> {
    std::os::unix::fs::symlink(Path::new("../../blobs").join(etag), path)
}

/// Elsewhere, a symbolic link takes a privilege.
#[cfg(not(unix))]
fn link(_etag: &str, blob: &Path, path: &Path) -> io::Result<()> {
    fs::hard_link(blob, path)
}
