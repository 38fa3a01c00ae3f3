use std::fs;
use std::io::Write;

use super::*;

#[test]
fn files_appear_only_on_commit() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.ptd");
    fs::write(&path, "old").unwrap();
    for (commit, expected) in [(false, "old"), (true, "new")] {
        let mut outputs = Outputs::default();
        outputs.create(&path).unwrap().write_all(b"new").unwrap();
        assert_eq!(fs::read_to_string(&path).unwrap(), "old");
        if commit {
            outputs.commit().unwrap()
        } else {
            drop(outputs)
        }
        assert_eq!(fs::read_to_string(&path).unwrap(), expected);
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    }
}

#[test]
fn paths_that_cannot_work_are_refused_before_any_writing() {
    let folder = tempfile::tempdir().unwrap();
    let at = |name: &str| folder.path().join(name);
    fs::write(at("source.pt2"), "").unwrap();
    fs::create_dir(at("sub")).unwrap();
    let mut outputs = Outputs::new([at("source.pt2")]);
    outputs.create(at("a.ptd")).unwrap();
    for (name, reason) in [
        ("sub/../source.pt2", "is an input"),
        ("sub/../a.ptd", "two different outputs"),
        ("sub", "is a folder"),
        ("new/", "is a folder"),
        ("absent/a.ptd", "folder does not exist"),
    ] {
        let message = outputs.create(at(name)).unwrap_err().to_string();
        assert!(message.contains(reason) && message.contains(name), "{message}");
    }
}

fn listing(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name());
    let names = BTreeSet::from_iter(entries.map(|name| name.into_string().unwrap()));
    names.into_iter().collect()
}

fn write_all(files: &[(&Path, &[u8])]) -> Result<(), WriteError> {
    let mut outputs = Outputs::default();
    for (path, bytes) in files {
        outputs.create(path)?.write_all(bytes)?;
    }
    outputs.commit()
}

fn weights(keys: &[&str]) -> Vec<u8> {
    let tensor = crate::Tensor::new(vec![1.0_f32], [1]).unwrap();
    let mut bytes = Vec::new();
    let tensors = keys.iter().map(|&key| (key, tensor.view()));
    crate::write::write_safetensors(&mut bytes, tensors, &Default::default()).unwrap();
    bytes
}

#[test]
fn a_failed_rename_puts_back_what_was_replaced() {
    for blocked in ["c.ptd", "d.pte"] {
        let folder = tempfile::tempdir().unwrap();
        let at = |name: &str| folder.path().join(name);
        fs::write(at("a.ptd"), "old").unwrap();
        let mut outputs = Outputs::default();
        for name in ["a.ptd", "b.ptd", "c.ptd", "d.pte"] {
            outputs.create(at(name)).unwrap().write_all(b"new").unwrap();
        }
        fs::create_dir(at(blocked)).unwrap();
        assert!(outputs.commit().unwrap_err().to_string().contains(blocked));
        assert_eq!(fs::read(at("a.ptd")).unwrap(), b"old");
        assert_eq!(listing(folder.path()), ["a.ptd", blocked]);
    }
}

#[test]
fn the_old_file_is_kept_where_names_cannot_be_exchanged() {
    let folder = tempfile::tempdir().unwrap();
    let place = Place::of(&folder.path().join("a.ptd")).unwrap();
    fs::write(&place.target, "old").unwrap();
    let ((), new) = scratch::ScratchFile::make(&place.folder, |it| fs::write(it, "new")).unwrap();
    let old = swap::swap_in_two_steps(&place, &new).unwrap();
    assert_eq!(fs::read(old.path()).unwrap(), b"old");
    assert_eq!(fs::read(&place.target).unwrap(), b"new");
}

#[test]
fn writers_of_the_same_files_take_turns() {
    let folder = tempfile::tempdir().unwrap();
    let paths = Vec::from_iter((0..8).map(|number| folder.path().join(format!("{number}.ptd"))));
    for _ in 0..30 {
        let barrier = std::sync::Barrier::new(2);
        let write = |bytes: &[u8], paths: Vec<&PathBuf>| {
            let files = Vec::from_iter(paths.iter().map(|path| (path.as_path(), bytes)));
            barrier.wait();
            write_all(&files).unwrap();
        };
        std::thread::scope(|scope| {
            scope.spawn(|| write(b"one", paths.iter().collect()));
            scope.spawn(|| write(b"two", paths.iter().rev().collect()));
        });
        let contents = BTreeSet::from_iter(paths.iter().map(|path| fs::read(path).unwrap()));
        assert_eq!(contents.len(), 1);
    }
}

#[test]
fn only_a_file_of_the_same_kind_or_a_broken_one_is_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let program = b"\0\0\0\0ET12";
    let cases: [(&str, &[u8], bool); 8] = [
        ("a.pte", b"\0\0\0\0ET12 older", true),
        ("b.pte", b"<html>Sign in", true),
        ("c.pte", &[0; 16], true),
        ("empty", b"", true),
        ("d.pte", b"\0\0\0\0FT01", false),
        ("e.pte", b"PK\x03\x04", false),
        ("config.json", b"{}", false),
        ("train.py", b"import torch", false),
    ];
    for (name, old, is_replaced) in cases {
        let path = folder.path().join(name);
        fs::write(&path, old).unwrap();
        let outcome = write_all(&[(&path, program)]);
        assert_eq!(matches!(outcome, Err(WriteError::OverwritesOtherKind { .. })), !is_replaced);
        assert_eq!(fs::read(&path).unwrap(), if is_replaced { program } else { old }, "{name}");
    }
}

#[test]
fn weights_give_way_to_a_part_of_them_only_along_with_their_program() {
    let folder = tempfile::tempdir().unwrap();
    let at = |name: &str| folder.path().join(name);
    let data = at("data");
    fs::write(&data, weights(&["body", "head"])).unwrap();
    fs::write(at("theirs.pte"), b"\0\0\0\0ET12 body head").unwrap();
    fs::write(at("other.pte"), b"\0\0\0\0ET12 tail").unwrap();
    let replace = |keys: &[&str], program: &str| {
        write_all(&[(&data, &weights(keys)), (&at(program), b"\0\0\0\0ET12")])
    };
    for (keys, program) in [(["head"], "new.pte"), (["head"], "other.pte"), (["0"], "new.pte")] {
        let refusal = replace(&keys, program).unwrap_err();
        assert!(matches!(refusal, WriteError::OverwritesWithPart { old: 2, .. }), "{refusal}");
    }
    replace(&["head"], "theirs.pte").unwrap();

    fs::write(&data, weights(&["0", "1"])).unwrap();
    replace(&["0"], "new.pte").unwrap();
}

#[test]
fn nothing_is_made_from_an_input_that_was_written_to() {
    let folder = tempfile::tempdir().unwrap();
    let input = folder.path().join("input");
    fs::write(&input, "whole").unwrap();
    let mut outputs = Outputs::new([&input]);
    outputs.create(folder.path().join("output")).unwrap();
    fs::write(&input, "cut").unwrap();
    assert!(matches!(outputs.commit(), Err(WriteError::InputChanged { .. })));
    assert_eq!(listing(folder.path()), ["input"]);
}

#[cfg(unix)]
#[test]
fn a_replaced_file_keeps_its_owner() {
    use std::os::unix::fs::{MetadataExt, chown};

    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.ptd");
    fs::write(&path, "old").unwrap();
    // Only root can give it another owner than a new file has anyway.
    let _ = chown(&path, Some(65534), Some(65534));
    let owner = || path.metadata().map(|it| (it.uid(), it.gid())).unwrap();
    let before = owner();
    write_all(&[(&path, b"new")]).unwrap();
    assert_eq!(owner(), before);
}
