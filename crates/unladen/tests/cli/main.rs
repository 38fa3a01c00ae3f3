//! The `unladen` command, run as a user would.

#![allow(clippy::unwrap_used, reason = "helpers fail as the tests that call them do")]

mod belonging;
mod damage;
mod exporting;
mod faults;
mod generating;
mod input_files;
mod other_files;
mod quantizing;
mod refitting;
mod replacing;
mod running;
#[cfg(target_os = "linux")]
mod signals;
mod task_pages;
mod tasks;

use std::path::{Path, PathBuf};

use assert_cmd::Command;
use tempfile::TempDir;

fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn copy_files(from: &Path, to: &Path) {
    std::fs::create_dir_all(to).expect("a folder");
    for entry in from.read_dir().expect("a committed folder").flatten() {
        let target = to.join(entry.file_name());
        if entry.path().is_dir() {
            copy_files(&entry.path(), &target);
        } else {
            std::fs::copy(entry.path(), target).expect("a copy");
        }
    }
}

/// A scratch copy of one of the repository's folders, at a path with a space and another script.
struct Folder(TempDir);

impl Folder {
    /// The digits example, exported as the swappable `a.pte` and `a.ptd`.
    fn swappable_digits() -> Self {
        let folder = Self::copy_of("examples/digits");
        folder.run("export digits.pt2 --swappable --output a.pte --weights a.ptd", 0);
        folder
    }

    fn copy_of(folder: &str) -> Self {
        let copy = TempDir::with_prefix("my 模型 ").expect("a temporary folder");
        copy_files(&repository().join(folder), copy.path());
        Self(copy)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).expect("a file of the test's")
    }

    /// Runs a command line here, checks its exit status, and gives standard output and error.
    #[track_caller]
    fn run(&self, line: &str, status: i32) -> (String, String) {
        let mut command = Command::new(env!("CARGO_BIN_EXE_unladen"));
        command.env("HF_HUB_OFFLINE", "1");
        let done =
            command.current_dir(self.0.path()).args(line.split_whitespace()).assert().code(status);
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        (text(&done.get_output().stdout), text(&done.get_output().stderr))
    }

    /// Checks that a command line fails with a message that holds `words`, and prints no result.
    #[track_caller]
    fn refuses(&self, line: &str, words: &str) {
        let (out, error) = self.run(line, 1);
        assert!(out.is_empty() && error.contains(words), "{out}{error}");
    }
}
