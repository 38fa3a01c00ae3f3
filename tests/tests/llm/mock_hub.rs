//! Servers on the loopback interface that answer as the hub does, or fail as it may.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use sha1::{Digest, Sha1};
use unladen::data::internal::sha256;

use crate::fixture;

pub(crate) const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
/// The commit of the revision `refs/pr/1`.
pub(crate) const OTHER_COMMIT: &str = "89abcdef0123456789abcdef0123456789abcdef";

#[derive(Clone, Debug)]
pub(crate) struct Request {
    pub(crate) method: String,
    pub(crate) path: String,
    pub(crate) file: String,
    pub(crate) headers: BTreeMap<String, String>,
}

impl Request {
    pub(crate) fn is(&self, method: &str, file: &str) -> bool {
        self.method == method && self.file == file
    }
}

#[derive(Default)]
pub(crate) struct Reply {
    pub(crate) status: u16,
    pub(crate) headers: BTreeMap<&'static str, String>,
    pub(crate) body: Vec<u8>,
    /// Whether the connection is left open after the body.
    pub(crate) stalls: bool,
}

impl Reply {
    pub(crate) fn bare(status: u16) -> Self {
        Self { status, ..Self::default() }.with("content-length", 0)
    }

    pub(crate) fn with(mut self, header: &'static str, value: impl ToString) -> Self {
        self.headers.insert(header, value.to_string());
        self
    }
}

type Fault = Box<dyn FnMut(&Request, &mut Reply) + Send>;

#[derive(Default)]
struct State {
    fault: Option<Fault>,
    requests: Vec<Request>,
    stalled: Vec<TcpStream>,
}

/// Serves each fixture as `tiny/NAME`.
pub(crate) struct MockHub {
    pub(crate) address: String,
    state: Arc<Mutex<State>>,
}

impl MockHub {
    pub(crate) fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = format!("http://{}", listener.local_addr().unwrap());
        let state = Arc::default();
        let shared = Arc::clone(&state);
        std::thread::spawn(move || {
            for stream in listener.incoming() {
                answer(stream.unwrap(), &shared);
            }
        });
        Self { address, state }
    }

    /// Lets `fault` change each reply from now on.
    pub(crate) fn set_fault(&self, fault: impl FnMut(&Request, &mut Reply) + Send + 'static) {
        self.state.lock().unwrap().fault = Some(Box::new(fault));
    }

    pub(crate) fn heal(&self) {
        self.state.lock().unwrap().fault = None;
    }

    /// The requests since the last call.
    pub(crate) fn take_requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.state.lock().unwrap().requests)
    }
}

fn answer(mut stream: TcpStream, state: &Mutex<State>) {
    let request = read_request(&stream);
    let mut reply = healthy_reply(&request);
    let mut state = state.lock().unwrap();
    if let Some(fault) = &mut state.fault {
        fault(&request, &mut reply);
    }
    let mut bytes = format!("HTTP/1.1 {} X\r\nconnection: close\r\n", reply.status).into_bytes();
    for (name, value) in &reply.headers {
        write!(bytes, "{name}: {value}\r\n").unwrap();
    }
    bytes.extend(b"\r\n");
    if request.method != "HEAD" {
        bytes.extend(&reply.body);
    }
    state.requests.push(request);
    // A client that has seen the headers may hang up.
    let _ = stream.write_all(&bytes);
    if reply.stalls {
        state.stalled.push(stream);
    }
}

fn read_request(stream: &TcpStream) -> Request {
    let mut lines = BufReader::new(stream).lines().map(Result::unwrap);
    let first = lines.next().unwrap();
    let words = Vec::from_iter(first.split(' '));
    let mut headers = BTreeMap::new();
    for line in lines.take_while(|line| !line.is_empty()) {
        let (name, value) = line.split_once(": ").unwrap();
        headers.insert(name.to_lowercase(), value.to_owned());
    }
    let file = words[1].splitn(6, '/').last().unwrap().to_owned();
    Request { method: words[0].into(), path: words[1].into(), file, headers }
}

fn healthy_reply(request: &Request) -> Reply {
    let parts = Vec::from_iter(request.path.split('/'));
    let commit = match parts[4] {
        "main" | COMMIT => COMMIT,
        "refs%2Fpr%2F1" | OTHER_COMMIT => OTHER_COMMIT,
        _ => return Reply::bare(404).with("x-error-code", "RevisionNotFound"),
    };
    let Ok(mut body) = fs::read(fixture(parts[2]).join(&request.file)) else {
        return Reply::bare(404)
            .with("x-error-code", "EntryNotFound")
            .with("x-repo-commit", commit);
    };
    let etag = if request.file.ends_with(".safetensors") {
        sha256(&body)
    } else {
        let hasher = Sha1::new_with_prefix(format!("blob {}\0", body.len()));
        hex::encode(hasher.chain_update(&body).finalize())
    };
    let mut status = 200;
    if let Some(range) = request.headers.get("range") {
        let start: usize =
            range.trim_start_matches("bytes=").trim_end_matches('-').parse().unwrap();
        body.drain(..start);
        status = 206;
    }
    let len = body.len();
    Reply { status, body, ..Reply::default() }
        .with("content-length", len)
        .with("etag", format!("\"{etag}\""))
        .with("x-repo-commit", commit)
}
