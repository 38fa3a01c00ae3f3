//! The downloader, against a server on the loopback interface that answers as the hub does.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use unladen::data::internal::sha256;
use unladen::llm::{Checkpoint, Hub};

use crate::{assert_refused, fixture};

const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
const TOKEN: &str = "letmein";

#[derive(Clone, Copy, Default, PartialEq)]
enum Fault {
    #[default]
    None,
    Truncates,
    Corrupts,
    Stalls,
    IsDown,
}

#[derive(Default)]
struct State {
    fault: Fault,
    requests: Vec<String>,
    /// Connections that are left open.
    stalled: Vec<TcpStream>,
}

/// Serves each fixture as `tiny/NAME`, to those who have the token.
fn serve(cache: &Path) -> (Hub, Arc<Mutex<State>>) {
    let (listener, state) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::default());
    let mut hub = Hub::from_env();
    hub.endpoint = format!("http://{}", listener.local_addr().unwrap());
    (hub.cache, hub.token, hub.offline) = (cache.into(), Some(TOKEN.into()), false);
    let shared = Arc::clone(&state);
    std::thread::spawn(move || listener.incoming().for_each(|it| answer(it.unwrap(), &shared)));
    (hub, state)
}

fn answer(mut stream: TcpStream, state: &Mutex<State>) {
    let lines = BufReader::new(&stream).lines().map(Result::unwrap);
    let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
    let mut state = state.lock().unwrap();
    state.requests.push(head[0].clone());
    let [method, _, _, name, _, _, file, ..] = Vec::from_iter(head[0].split([' ', '/']))[..] else {
        return;
    };
    let (status, mut body) = match fs::read(fixture(name).join(file)) {
        _ if state.fault == Fault::IsDown => (503, Vec::new()),
        _ if !head.iter().any(|line| line.ends_with(TOKEN)) => (401, Vec::new()),
        Ok(body) => (200, body),
        Err(_) => (404, Vec::new()),
    };
    let (etag, len) = (sha256(&body), body.len());
    match state.fault {
        _ if method == "HEAD" => body.clear(),
        Fault::Truncates | Fault::Stalls if file.ends_with(".safetensors") => {
            body.truncate(len / 2)
        }
        Fault::Corrupts if file.ends_with(".safetensors") => body[len / 2] ^= 1,
        _ => {}
    }
    let head = format!(
        "HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {len}\r\n\
         etag: \"{etag}\"\r\nx-repo-commit: {COMMIT}\r\n\r\n"
    );
    stream.write_all(&[head.as_bytes(), &body].concat()).unwrap();
    if state.fault == Fault::Stalls {
        state.stalled.push(stream);
    }
}

fn get(hub: &Hub, name: &str) -> unladen::llm::Result<PathBuf> {
    hub.checkpoint(name, |_| {})
}

#[test]
fn a_sharded_checkpoint_lands_in_the_standard_cache_and_is_fetched_once() {
    let cache = tempfile::tempdir().unwrap();
    let ((mut hub, state), mut finished) = (serve(cache.path()), Vec::new());
    let folder = hub.checkpoint("tiny/qwen2", |transfer| {
        finished.extend((Some(transfer.done) == transfer.total).then(|| transfer.file.to_owned()));
    });
    let (folder, repository) = (folder.unwrap(), cache.path().join("models--tiny--qwen2"));
    assert_eq!(folder, repository.join("snapshots").join(COMMIT));
    assert_eq!(fs::read_to_string(repository.join("refs/main")).unwrap(), COMMIT);
    assert!(finished.iter().filter(|file| file.ends_with(".safetensors")).count() > 1);
    assert!(Checkpoint::open(&folder).unwrap().to_export().is_ok());

    state.lock().unwrap().requests.clear();
    assert_eq!(get(&hub, "tiny/qwen2").unwrap(), folder);
    state.lock().unwrap().fault = Fault::IsDown;
    assert_eq!(get(&hub, "tiny/qwen2").unwrap(), folder);
    hub.offline = true;
    assert_eq!(get(&hub, "tiny/qwen2").unwrap(), folder);
    assert_refused(get(&hub, "tiny/llama"), "HF_HUB_OFFLINE");
    assert_eq!(state.lock().unwrap().requests.len(), 2);
}

#[test]
fn a_broken_download_leaves_nothing_that_looks_whole() {
    let cache = tempfile::tempdir().unwrap();
    let ((hub, state), repository) =
        (serve(cache.path()), cache.path().join("models--tiny--llama"));
    let weights = fs::read(fixture("llama/model.safetensors")).unwrap();
    for fault in [Fault::Truncates, Fault::Corrupts] {
        state.lock().unwrap().fault = fault;
        assert_refused(get(&hub, "tiny/llama"), "model.safetensors");
        assert!(!repository.join("blobs").join(sha256(&weights)).exists());
        assert!(!repository.join("refs/main").exists());
    }
    state.lock().unwrap().fault = Fault::None;
    assert!(
        fs::read(get(&hub, "tiny/llama").unwrap().join("model.safetensors")).unwrap() == weights
    );
}

#[test]
fn a_server_that_falls_silent_is_given_up_on() {
    let cache = tempfile::tempdir().unwrap();
    let (mut hub, state) = serve(cache.path());
    (hub.timeout, state.lock().unwrap().fault) = (Duration::from_secs(2), Fault::Stalls);
    assert_refused(get(&hub, "tiny/llama"), "model.safetensors: the server was silent for 2s");
    assert!(!cache.path().join("models--tiny--llama/refs/main").exists());
}

#[test]
fn refusals_say_what_to_do() {
    let cache = tempfile::tempdir().unwrap();
    let (mut hub, _) = serve(cache.path());
    assert_refused(get(&hub, "tiny/absent"), "no such model");
    assert_refused(get(&hub, "../llama"), "owner/model");
    hub.token = None;
    assert_refused(get(&hub, "tiny/llama"), "HF_TOKEN");
}
