//! Asks a hub about the files of one repository, and for them.

use std::time::Duration;

use iri_string::types::{UriAbsoluteStr, UriReferenceStr};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use ureq::http::{Method, Request, Response, StatusCode, Uri};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

use super::blob::Checksum;
use super::failure::Failure;
use super::{Hub, is_commit};

const MAX_REDIRECTS: usize = 10;
const ESCAPED_IN_REVISION: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
const ESCAPED_IN_FILE: &AsciiSet = &ESCAPED_IN_REVISION.remove(b'/');

/// What the server says of a file.
pub(super) enum Answer {
    Found(Description),
    /// Only the hub itself is `certain`. A mirror or a proxy gives a bare 404 for other causes too.
    Absent {
        certain: bool,
    },
}

pub(super) struct Description {
    pub(super) commit: String,
    pub(super) checksum: Checksum,
    pub(super) len: Option<u64>,
}

pub(super) struct Server<'a> {
    hub: &'a Hub,
    name: &'a str,
    agent: Agent,
}

impl<'a> Server<'a> {
    pub(super) fn new(hub: &'a Hub, name: &'a str) -> Self {
        #[allow(deprecated, reason = "the default provider is minutes of C and C++ to compile")]
        let provider = rustls::crypto::ring::default_provider().into();
        let tls = TlsConfig::builder().unversioned_rustls_crypto_provider(provider);
        let config = Agent::config_builder()
            .tls_config(tls.root_certs(RootCerts::PlatformVerifier).build())
            .user_agent(concat!("unladen/", env!("CARGO_PKG_VERSION")))
            // Headers on the way count, and ureq would send the token to any port of the host.
            .max_redirects(0)
            .http_status_as_error(false)
            .timeout_resolve(Some(hub.timeout))
            .timeout_connect(Some(hub.timeout))
            .timeout_per_write(Some(hub.timeout))
            .timeout_per_read(Some(hub.timeout));
        Self { hub, name, agent: config.build().into() }
    }

    pub(super) fn describe(&self, revision: &str, file: &str) -> Result<Answer, Failure> {
        match self.describe_by(&Method::HEAD, revision, file)? {
            // Going without a file changes the export, so a doubtful answer needs a second one.
            Answer::Absent { certain: false } => self.describe_by(&Method::GET, revision, file),
            answer => Ok(answer),
        }
    }

    fn describe_by(&self, method: &Method, revision: &str, file: &str) -> Result<Answer, Failure> {
        let mut url = self.url(revision, file);
        let mut commit = None;
        for _ in 0..MAX_REDIRECTS {
            let response = self.request(method, &url, 0)?;
            let named = header(&response, "x-repo-commit").filter(|it| is_commit(it));
            commit = named.map(String::from).or(commit);
            if response.status() == StatusCode::NOT_FOUND {
                return match header(&response, "x-error-code") {
                    Some("RevisionNotFound") => Err(Failure::NoRevision),
                    code => Ok(Answer::Absent {
                        certain: code == Some("EntryNotFound") && named == Some(revision),
                    }),
                };
            }
            // The hub gives a file's hash as it redirects to a store that has tags of its own.
            if let Some(next) = redirect(&url, &response)?
                && header(&response, "x-linked-etag").is_none()
            {
                url = next;
                continue;
            }
            let description = description(&accepted(response)?, commit);
            let problem = || Failure::Lasting("the server is not a model hub".into());
            return description.map(Answer::Found).ok_or_else(problem);
        }
        Err(circles())
    }

    /// Asks for the bytes from `offset` on. The server may send all of them instead.
    pub(super) fn get(
        &self,
        commit: &str,
        file: &str,
        offset: u64,
    ) -> Result<Response<Body>, Failure> {
        let mut url = self.url(commit, file);
        for _ in 0..MAX_REDIRECTS {
            let response = self.request(&Method::GET, &url, offset)?;
            if response.status() == StatusCode::RANGE_NOT_SATISFIABLE && offset > 0 {
                return self.get(commit, file, 0);
            }
            match redirect(&url, &response)? {
                Some(next) => url = next,
                None => return accepted(response),
            }
        }
        Err(circles())
    }

    pub(super) fn failure(&self, error: impl Into<ureq::Error>) -> Failure {
        Failure::of_request(error.into(), self.hub.timeout)
    }

    fn url(&self, revision: &str, file: &str) -> String {
        let endpoint = self.hub.endpoint.trim_end_matches('/');
        let revision = utf8_percent_encode(revision, ESCAPED_IN_REVISION);
        let file = utf8_percent_encode(file, ESCAPED_IN_FILE);
        format!("{endpoint}/{}/resolve/{revision}/{file}", self.name)
    }

    fn request(&self, method: &Method, url: &str, offset: u64) -> Result<Response<Body>, Failure> {
        let mut request =
            Request::builder().method(method).uri(url).header("accept-encoding", "identity");
        if offset > 0 {
            request = request.header("range", format!("bytes={offset}-"));
        }
        if let Some(token) = &self.hub.token
            && is_same_origin(url, &self.hub.endpoint)
        {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        let request = request.body(()).map_err(|error| self.failure(error))?;
        self.agent.run(request).map_err(|error| self.failure(error))
    }
}

fn header<'r>(response: &'r Response<Body>, name: &str) -> Option<&'r str> {
    response.headers().get(name)?.to_str().ok()
}

fn description(response: &Response<Body>, commit: Option<String>) -> Option<Description> {
    let tag = header(response, "x-linked-etag").or_else(|| header(response, "etag"))?;
    let own_len = header(response, "content-length").filter(|_| response.status().is_success());
    let len = header(response, "x-linked-size").or(own_len).and_then(|len| len.parse().ok());
    Some(Description {
        commit: commit?,
        checksum: Checksum::parse(tag.trim_start_matches("W/").trim_matches('"'))?,
        // Some servers give this length for every answer that has no body.
        len: len.filter(|&len| len > 0),
    })
}

/// Where the response to `url` points, if it is a redirection.
fn redirect(url: &str, response: &Response<Body>) -> Result<Option<String>, Failure> {
    if !response.status().is_redirection() {
        return Ok(None);
    }
    let next = header(response, "location").and_then(|location| {
        let location = UriReferenceStr::new(location.split('#').next()?).ok()?;
        Some(location.resolve_against(UriAbsoluteStr::new(url).ok()?).to_string())
    });
    let problem = || Failure::Lasting("the server redirects to no valid address".into());
    next.map(Some).ok_or_else(problem)
}

fn circles() -> Failure {
    Failure::Lasting("the server redirects in circles".into())
}

fn accepted(response: Response<Body>) -> Result<Response<Body>, Failure> {
    let status = response.status();
    let problem = format!("the server answered {status}");
    match status.as_u16() {
        200..=399 => Ok(response),
        401 | 403 => Err(Failure::Lasting(format!(
            "{problem}; check the name, and set HF_TOKEN if the model is private or gated"
        ))),
        408 | 429 | 500..=599 => Err(Failure::Passing { problem, pause: asked_pause(&response) }),
        _ => Err(Failure::Lasting(problem)),
    }
}

/// The hub's own header reads `"resolvers";r=0;t=55`: the requests and the seconds that remain.
fn asked_pause(response: &Response<Body>) -> Option<Duration> {
    let fields = header(response, "ratelimit").unwrap_or_default().split(';').map(str::trim);
    let is_spent = fields.clone().any(|field| field == "r=0");
    let reset = fields.filter(|_| is_spent).find_map(|field| field.strip_prefix("t="));
    let seconds = reset.or_else(|| header(response, "retry-after"))?;
    seconds.trim().parse().ok().map(Duration::from_secs)
}

fn is_same_origin(a: &str, b: &str) -> bool {
    origin(a).is_some_and(|a| origin(b) == Some(a))
}

fn origin(url: &str) -> Option<String> {
    let url: Uri = url.parse().ok()?;
    let scheme = url.scheme_str()?;
    let port = url.port_u16().unwrap_or(if scheme == "https" { 443 } else { 80 });
    Some(format!("{scheme}://{}:{port}", url.host()?.to_ascii_lowercase()))
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_origin_is_a_scheme_a_host_and_a_port() {
        let is_hub = |url| super::is_same_origin(url, "https://hub.test/models");
        assert!(is_hub("https://HUB.test:443/a?b"));
        for other in [
            "http://hub.test/",
            "http://hub.test:443/",
            "https://hub.test:8443/",
            "https://cdn.hub.test/",
            "https://hub.test@other.test/",
        ] {
            assert!(!is_hub(other), "{other}");
        }
    }
}
