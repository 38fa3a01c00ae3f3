//! Limits, closed pipes, full disks, killed writers, and paths of any bytes.

use std::process::{Command, Output};

use crate::Folder;

const RUN: &str = "run digits.pte --data digits.ptd --input seven.safetensors";

fn unladen(folder: &Folder) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_unladen"));
    command.env("HF_HUB_OFFLINE", "1").current_dir(folder.path(""));
    command
}

fn outcome(command: &mut Command) -> (Option<i32>, String) {
    let Output { status, stderr, .. } = command.output().expect("a process");
    (status.code(), String::from_utf8_lossy(&stderr).into_owned())
}

/// A line for each command that writes files, all of them over 8 KiB.
const WRITERS: [&str; 7] = [
    "export digits.pt2 --output b.pte --weights b.ptd",
    "refit a.pte --from retrained.safetensors --weights c.ptd",
    "merge a.pte --data a.ptd --output d.pte",
    "split d.pte --output e.pte --weights e.ptd",
    "share --model x=a.pte,a.ptd --model y=d.pte --common f.ptd --output .",
    "convert a.ptd g.safetensors",
    "convert retrained.safetensors h.ptd",
];

#[test]
fn every_command_takes_limits() {
    let folder = Folder::swappable_digits();
    let readers = [RUN, "inspect a.pte", "inspect a.ptd", "check a.pte", "diff a.ptd digits.ptd"];
    for line in readers.into_iter().chain(WRITERS) {
        folder.refuses(&format!("{line} --limit rank=3"), "the limit `rank` allows (3)");
        if WRITERS.contains(&line) {
            folder.run(line, 0);
        }
    }
    folder.refuses(&format!("{RUN} --limit arena_bytes=1KiB"), "`arena_bytes` allows (1024)");
    assert!(folder.run(&format!("{RUN} --limit arena=1"), 2).1.contains("arena_bytes"));
    let checkpoint = Folder::copy_of("tests/checkpoints/llama");
    checkpoint.refuses("export . --output m.pte --limit json_bytes=9", "config.json");
}

#[test]
fn a_closed_pipe_ends_every_command_quietly() {
    let (digits, llama) = (Folder::swappable_digits(), Folder::copy_of("tests/checkpoints/llama"));
    let readers = [
        RUN,
        "bench digits.pte --data digits.ptd --input seven.safetensors --runs 1 --json",
        "inspect a.pte a.ptd",
        "inspect a.pte --json",
        "inspect a.pte --dot",
        "check a.pte --data a.ptd --json",
        "diff a.ptd a.ptd --json",
        "completions bash",
        "--help",
    ];
    let text = ["export . --output m.pte", "generate m.pte --prompt a --max-tokens 2"];
    let lines = readers.into_iter().chain(WRITERS).map(|line| (&digits, line));
    for (folder, line) in lines.chain(text.map(|line| (&llama, line))) {
        let closed = || std::io::pipe().expect("a pipe").1;
        let mut command = unladen(folder);
        let (status, said) = outcome(command.args(line.split(' ')).stdout(closed()));
        assert!(status == Some(0) && !said.contains("error"), "{line}: {status:?} {said}");
        let (status, _) = outcome(command.env("RUST_LOG", "debug").stderr(closed()));
        assert_eq!(status, Some(0), "{line}");
    }
    // The status still tells a script what it asked.
    let mut different = unladen(&digits);
    different.args(["diff", "a.ptd", "c.ptd"]).stdout(std::io::pipe().expect("a pipe").1);
    assert_eq!(outcome(&mut different), (Some(1), String::new()));
}

#[cfg(target_os = "linux")]
mod linux {
    use std::collections::BTreeMap;
    use std::ffi::{OsStr, OsString};
    use std::fs;
    use std::os::unix::ffi::OsStrExt;
    use std::os::unix::fs::MetadataExt;

    use super::*;

    /// The identity and the bytes of each file.
    fn snapshot(folder: &Folder) -> BTreeMap<OsString, (u64, Vec<u8>)> {
        let entries = folder.path("").read_dir().expect("a folder").flatten();
        let describe = |entry: fs::DirEntry| {
            let identity = entry.metadata().expect("a file").ino();
            (entry.file_name(), (identity, fs::read(entry.path()).expect("a file")))
        };
        entries.map(describe).collect()
    }

    /// Writing past the limit on a file's size kills a process, or fails if it ignores that signal.
    #[test]
    fn a_writer_that_is_killed_or_fills_the_disk_changes_nothing() {
        let folder = Folder::swappable_digits();
        for line in WRITERS {
            folder.run(line, 0);
            let before = snapshot(&folder);
            for (setup, expected) in [("ulimit -c 0", None), ("trap '' XFSZ", Some(1))] {
                let mut shell = Command::new("sh");
                shell.arg("-c").arg(format!("{setup}; ulimit -f 8; exec \"$0\" {line}"));
                shell.arg(env!("CARGO_BIN_EXE_unladen")).current_dir(folder.path(""));
                let (status, said) = outcome(&mut shell);
                assert_eq!(status, expected, "{line}: {said}");
                let names_cause = said.contains("cannot write") && said.contains("too large");
                assert!(status.is_none() || names_cause, "{line}: {said}");
                let mut after = snapshot(&folder);
                // Only a file system without unnamed files leaves these.
                after.retain(|name, _| status.is_some() || !name.as_bytes().ends_with(b".tmp"));
                assert!(after == before, "{line}: {:?}", after.keys());
            }
        }
    }

    #[test]
    fn a_full_standard_output_is_an_error() {
        let (folder, full) = (Folder::copy_of("examples/digits"), fs::File::create("/dev/full"));
        let (status, said) = outcome(unladen(&folder).args(RUN.split(' ')).stdout(full.unwrap()));
        assert!(status == Some(1) && said.contains("No space left"), "{said}");
    }

    #[test]
    fn paths_may_hold_any_bytes() {
        let folder = Folder::copy_of("examples/digits");
        // Each `@` stands for a space, other scripts, and bytes that are not UTF-8.
        let odd = ["é 模型 ש".as_bytes(), b"\xff\xfe"].concat();
        let expand = |word: &str| {
            OsStr::from_bytes(&Vec::from_iter(word.split('@').map(str::as_bytes)).join(&odd[..]))
                .to_owned()
        };
        for (from, to) in [("digits.pt2", "@.pt2"), ("seven.safetensors", "@in.safetensors")] {
            fs::rename(folder.path(from), folder.path("").join(expand(to))).unwrap();
        }
        for line in [
            "export forward=@.pt2 --swappable --output @.pte --weights head*=@1.ptd --weights @2.ptd",
            "run @.pte --data @1.ptd --data @2.ptd --input @in.safetensors --output @out.safetensors",
            "inspect @.pte @1.ptd --json",
            "check @.pte --data @1.ptd --data @2.ptd --json",
            "refit @.pte --from @.pt2 --weights @3.ptd",
            "merge @.pte --data @3.ptd --output @m.pte",
            "split @m.pte --output @s.pte --weights @s.ptd",
            "share --model a=@.pte,@3.ptd --model b=@m.pte --common @c.ptd --output @",
            "convert @3.ptd @.safetensors",
            "diff @3.ptd @.safetensors --json",
        ] {
            let (status, said) = outcome(unladen(&folder).args(line.split(' ').map(expand)));
            assert_eq!(status, Some(0), "{line}: {said}");
        }
        assert!(folder.path("").join(expand("@out.safetensors")).exists());
    }
}
