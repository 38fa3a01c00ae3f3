//! The downloader, against servers on the loopback interface.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::TempDir;
use unladen::llm::{Checkpoint, Hub, Result};

use crate::mock_hub::{COMMIT, MockHub, OTHER_COMMIT, Reply};
use crate::{assert_refused, fixture};

const WEIGHTS: &str = "model.safetensors";
const TEMPLATE: &str = "chat_template.jinja";

struct Setup {
    server: MockHub,
    hub: Hub,
    cache: TempDir,
}

impl Setup {
    fn new() -> Self {
        let server = MockHub::start();
        let cache = tempfile::tempdir().unwrap();
        let mut hub = Hub::from_env();
        hub.endpoint = server.address.clone();
        hub.cache = cache.path().into();
        hub.token = Some("letmein".into());
        hub.offline = false;
        hub.retry_pause = Duration::ZERO;
        Self { server, hub, cache }
    }

    fn get(&self) -> Result<PathBuf> {
        self.hub.checkpoint("tiny/llama", |_| {})
    }

    fn in_cache(&self, path: &str) -> PathBuf {
        self.cache.path().join("models--tiny--llama").join(path)
    }

    /// Downloads the checkpoint, and checks that it is right and that nothing partial is left.
    #[track_caller]
    fn assert_downloads(&self) {
        let snapshot = self.get().unwrap();
        for file in names_in(&fixture("llama")).iter().filter(|name| *name != "expected.json") {
            let expected = fs::read(fixture("llama").join(file)).unwrap();
            assert!(fs::read(snapshot.join(file)).unwrap() == expected, "{file}");
        }
        assert!(!names_in(&self.in_cache("blobs")).iter().any(|it| it.ends_with(".incomplete")));
    }

    /// The `Range` of each request for the weights since the last call.
    fn ranges(&self) -> Vec<Option<String>> {
        let requests = self.server.take_requests().into_iter().filter(|it| it.is("GET", WEIGHTS));
        requests.map(|mut request| request.headers.remove("range")).collect()
    }
}

fn names_in(folder: &Path) -> Vec<String> {
    let entries = folder.read_dir().unwrap();
    entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

#[test]
fn the_weights_that_a_config_names_are_the_ones_fetched() {
    let setup = Setup::new();
    setup.get().unwrap();
    let config = setup.in_cache(&format!("snapshots/{COMMIT}/config.json"));
    let field = r#"{"transformers_weights": "new.safetensors","#;
    fs::write(&config, fs::read_to_string(&config).unwrap().replacen('{', field, 1)).unwrap();
    assert_refused(setup.get(), "it has no new.safetensors");
}

#[test]
fn a_sharded_checkpoint_lands_in_the_standard_cache_and_is_fetched_once() {
    let Setup { server, mut hub, cache } = Setup::new();
    let mut finished = Vec::new();
    let folder = hub.checkpoint("tiny/qwen2", |transfer| {
        finished.extend((Some(transfer.done) == transfer.total).then(|| transfer.file.to_owned()));
    });
    let folder = folder.unwrap();
    let repository = cache.path().join("models--tiny--qwen2");
    assert_eq!(folder, repository.join("snapshots").join(COMMIT));
    assert_eq!(fs::read_to_string(repository.join("refs/main")).unwrap(), COMMIT);
    assert!(repository.join(".no_exist").join(COMMIT).join(WEIGHTS).exists());
    assert!(finished.iter().filter(|file| file.ends_with(".safetensors")).count() > 1);
    assert!(Checkpoint::open(&folder).unwrap().to_export().is_ok());

    server.take_requests();
    assert_eq!(hub.checkpoint("tiny/qwen2", |_| {}).unwrap(), folder);
    server.set_fault(|_, reply| *reply = Reply::bare(503));
    assert_eq!(hub.checkpoint("tiny/qwen2", |_| {}).unwrap(), folder);
    hub.offline = true;
    assert_eq!(hub.checkpoint("tiny/qwen2", |_| {}).unwrap(), folder);
    assert_refused(hub.checkpoint("tiny/llama", |_| {}), "HF_HUB_OFFLINE");
    assert_eq!(server.take_requests().len(), 2);
}

#[test]
fn wrong_bytes_of_any_file_are_refused_and_not_kept() {
    let faults: [fn(&mut Reply); 4] = [
        |reply| reply.body[9] ^= 1,
        |reply| {
            reply.headers.remove("content-length");
            reply.body.truncate(9);
        },
        |reply| *reply = Reply { status: 200, body: b"<html>Sign in".into(), ..Reply::default() },
        |reply| *reply = Reply::bare(200),
    ];
    for file in ["config.json", TEMPLATE, WEIGHTS] {
        for fault in faults {
            let setup = Setup::new();
            setup.server.set_fault(move |request, reply| {
                if request.is("GET", file) {
                    fault(reply);
                }
            });
            assert_refused(setup.get(), &format!("{file}: the bytes"));
            assert!(!setup.in_cache("refs/main").exists());
            setup.server.heal();
            setup.assert_downloads();
        }
    }
}

#[test]
fn a_busy_server_is_asked_again_but_not_for_ever() {
    for status in [408, 429, 500, 503] {
        let setup = Setup::new();
        let mut count = 0;
        setup.server.set_fault(move |_, reply| {
            count += 1;
            if count % 3 != 0 {
                *reply = Reply::bare(status).with("retry-after", 0);
            }
        });
        setup.assert_downloads();
    }
    let setup = Setup::new();
    setup.server.set_fault(|_, reply| *reply = Reply::bare(503));
    assert_refused(setup.get(), "503");
    assert_eq!(setup.server.take_requests().len(), 6);
    setup.server.set_fault(|_, reply| {
        *reply = Reply::bare(429).with("ratelimit", "\"resolvers\";r=0;t=9000");
    });
    assert_refused(setup.get(), "try again in 9000s");
}

#[test]
fn an_interrupted_download_carries_on_where_it_stopped() {
    let setup = Setup::new();
    let len = fixture("llama").join(WEIGHTS).metadata().unwrap().len() as usize;
    let piece = len.div_ceil(10);
    setup.server.set_fault(move |request, reply| {
        if request.is("GET", WEIGHTS) {
            reply.body.truncate(piece);
        }
    });
    setup.assert_downloads();
    let expected = (0..10).map(|count| (count > 0).then(|| format!("bytes={}-", count * piece)));
    assert_eq!(setup.ranges(), Vec::from_iter(expected));
}

#[test]
fn the_next_run_takes_up_a_partial_file_whatever_it_holds() {
    for (damaged, ignores_range) in [(false, false), (true, false), (false, true)] {
        let setup = Setup::new();
        setup.server.set_fault(|request, reply| match request.headers.contains_key("range") {
            true => *reply = Reply::bare(503),
            false if request.file == WEIGHTS => reply.body.truncate(100),
            false => {}
        });
        assert_refused(setup.get(), WEIGHTS);
        if damaged {
            let names = names_in(&setup.in_cache("blobs"));
            let partial = names.iter().find(|name| name.ends_with(".incomplete")).unwrap();
            fs::write(setup.in_cache("blobs").join(partial), [7; 100]).unwrap();
        }
        setup.server.set_fault(move |request, reply| {
            if ignores_range && request.is("GET", WEIGHTS) {
                reply.status = 200;
                reply.body = fs::read(fixture("llama").join(WEIGHTS)).unwrap();
                reply.headers.remove("content-length");
            }
        });
        setup.server.take_requests();
        setup.assert_downloads();
        let ranges = setup.ranges();
        assert_eq!(ranges[0].as_deref(), Some("bytes=100-"));
        assert_eq!(ranges.len(), if damaged { 2 } else { 1 });
    }
}

#[test]
fn downloads_at_the_same_time_fetch_each_file_once() {
    let setup = Setup::new();
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| setup.assert_downloads());
        }
    });
    assert_eq!(setup.ranges(), [None]);
}

#[test]
fn redirections_are_followed_and_the_token_stays_at_its_origin() {
    for is_mirror in [false, true] {
        let setup = Setup::new();
        let other = MockHub::start();
        let address = other.address.clone();
        setup.server.set_fault(move |request, reply| {
            let moved = Reply::bare(302).with("location", format!("{address}{}", request.path));
            if request.path.starts_with("/tiny/") {
                *reply = moved.with("location", request.path.replace("/tiny/", "/renamed/"));
            } else if is_mirror {
                *reply = moved;
            } else if request.file == WEIGHTS {
                let etag = &reply.headers["etag"];
                *reply = moved.with("x-linked-etag", etag).with("x-repo-commit", COMMIT);
            }
        });
        setup.assert_downloads();
        let has_token = |it: &crate::mock_hub::Request| it.headers.contains_key("authorization");
        assert!(setup.server.take_requests().iter().all(has_token));
        let elsewhere = other.take_requests();
        assert!(!elsewhere.is_empty() && !elsewhere.iter().any(has_token));
    }
}

#[test]
fn a_bare_404_is_not_recorded_for_other_tools() {
    let mut setup = Setup::new();
    setup.server.set_fault(|request, reply| {
        if reply.status == 404 || request.is("HEAD", TEMPLATE) {
            *reply = Reply::bare(404);
        }
    });
    setup.assert_downloads();
    assert!(!setup.in_cache(".no_exist").exists());
    setup.hub.offline = true;
    setup.assert_downloads();

    let setup = Setup::new();
    setup.server.set_fault(|request, reply| {
        if request.file == TEMPLATE {
            *reply = Reply::bare(404);
        }
    });
    setup.get().unwrap();
    setup.server.heal();
    setup.assert_downloads();
}

#[test]
fn a_snapshot_that_lacks_a_file_is_not_taken_for_whole() {
    for file in [TEMPLATE, WEIGHTS] {
        let mut setup = Setup::new();
        fs::remove_file(setup.get().unwrap().join(file)).unwrap();
        setup.hub.offline = true;
        assert_refused(setup.get(), &format!("{file} is not in"));

        // `hf download` leaves a list of the files instead of marks.
        fs::remove_dir_all(setup.in_cache(".no_exist")).unwrap();
        fs::create_dir(setup.in_cache("trees")).unwrap();
        let tree = serde_json::json!({ "format_version": 1, "files": { file: {} } });
        fs::write(setup.in_cache(&format!("trees/{COMMIT}.json")), tree.to_string()).unwrap();
        assert_refused(setup.get(), &format!("{file} is not in"));
        setup.hub.offline = false;
        setup.assert_downloads();
    }
}

#[test]
fn a_revision_can_be_pinned() {
    let mut setup = Setup::new();
    for offline in [false, true] {
        setup.hub.offline = offline;
        for revision in ["refs/pr/1", OTHER_COMMIT] {
            let snapshot = setup.hub.checkpoint_at("tiny/llama", revision, |_| {}).unwrap();
            assert!(snapshot.ends_with(OTHER_COMMIT));
        }
    }
    assert_eq!(fs::read_to_string(setup.in_cache("refs/refs/pr/1")).unwrap(), OTHER_COMMIT);
    assert_refused(setup.get(), "HF_HUB_OFFLINE");
    setup.hub.offline = false;
    assert_refused(setup.hub.checkpoint_at("tiny/llama", "v9", |_| {}), "no such revision");
    assert_refused(setup.hub.checkpoint_at("tiny/llama", "../x", |_| {}), "no branch");
}

#[test]
fn a_server_that_falls_silent_is_given_up_on() {
    let mut setup = Setup::new();
    setup.hub.timeout = Duration::from_millis(500);
    setup.server.set_fault(|request, reply| {
        if request.is("GET", WEIGHTS) {
            reply.body.clear();
            reply.stalls = true;
        }
    });
    assert_refused(setup.get(), "model.safetensors: the server was silent for 500ms");
    assert!(!setup.in_cache("refs/main").exists());
}

#[test]
fn refusals_say_what_to_do() {
    let setup = Setup::new();
    assert_refused(setup.hub.checkpoint("tiny/absent", |_| {}), "no such model");
    assert_refused(setup.hub.checkpoint("../llama", |_| {}), "owner/model");
    setup.server.set_fault(|_, reply| *reply = Reply::bare(401));
    assert_refused(setup.get(), "HF_TOKEN");
}
