//! Commands that are told to end, or whose files are cut, while they work.

use std::fs::{self, File};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use crate::Folder;

/// Far more outputs than can go without a name.
const CALLS: usize = 600;

/// Starts many calls that each have an output, and returns once a temporary file has appeared.
fn start_calls(folder: &Folder, setup: &str) -> Child {
    let mut shell = Command::new("sh");
    shell.arg("-c").arg(format!("{setup} exec \"$0\" \"$@\"")).arg(env!("CARGO_BIN_EXE_unladen"));
    shell.args(["run", "digits.pte", "--data", "digits.ptd"]);
    for call in 0..CALLS {
        shell.args(["--input", "seven.safetensors", "--output", &format!("{call}.out")]);
    }
    let mut child = shell.current_dir(folder.path("")).stderr(Stdio::piped()).spawn().unwrap();
    while count(folder, ".tmp") == 0 {
        assert!(child.try_wait().unwrap().is_none(), "it ended too soon");
        std::thread::sleep(Duration::from_millis(1));
    }
    child
}

fn count(folder: &Folder, ending: &str) -> usize {
    let entries = fs::read_dir(folder.path("")).unwrap().flatten();
    entries.filter(|entry| entry.file_name().to_string_lossy().ends_with(ending)).count()
}

fn send(child: &Child, signal: &str) {
    let line = format!("kill -{signal} {}", child.id());
    assert!(Command::new("sh").args(["-c", &line]).status().unwrap().success());
}

#[test]
fn a_signal_leaves_all_outputs_or_none() {
    let folder = Folder::copy_of("examples/digits");
    let mut child = start_calls(&folder, "");
    send(&child, "TERM");
    let status = child.wait().unwrap();
    assert!(status.signal() == Some(15) || status.success(), "{status}");
    assert!([0, CALLS].contains(&count(&folder, ".out")));
    assert_eq!(count(&folder, ".tmp"), 0);
}

#[test]
fn a_signal_that_was_ignored_stays_so() {
    let folder = Folder::copy_of("examples/digits");
    let mut child = start_calls(&folder, "trap '' HUP;");
    send(&child, "HUP");
    assert!(child.wait().unwrap().success());
    assert_eq!(count(&folder, ".out"), CALLS);
}

#[test]
fn a_file_that_is_cut_during_a_call_is_named() {
    let folder = Folder::copy_of("examples/digits");
    let child = start_calls(&folder, "");
    File::create(folder.path("digits.ptd")).unwrap();
    let output = child.wait_with_output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(1) && said.contains("digits.ptd"), "{said}");
    assert_eq!(count(&folder, ".out") + count(&folder, ".tmp"), 0);
}

#[test]
fn a_low_soft_limit_on_open_files_is_raised() {
    let folder = Folder::copy_of("examples/digits");
    assert!(start_calls(&folder, "ulimit -Sn 32;").wait().unwrap().success());
}
