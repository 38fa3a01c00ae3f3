//! Which files an output may replace, and what becomes of them.

use crate::Folder;

const REFIT: &str = "refit a.pte --from retrained.safetensors";

#[test]
fn a_file_that_is_read_is_kept_unless_the_result_replaces_it() {
    let folder = Folder::swappable_digits();
    folder.run(&format!("{REFIT} --weights head*=overlay.ptd"), 0);
    let before = ["a.pte", "a.ptd"].map(|name| folder.read(name));
    for line in [
        &format!("{REFIT} --data a.ptd --weights *bias=a.ptd"),
        &format!("{REFIT} --weights a.pte"),
        "split a.pte --data a.ptd --overlay overlay.ptd --output b.pte --weights a.ptd",
        "split a.pte --data a.ptd --output b.pte --weights *bias=a.ptd",
        "share --model a=a.pte,a.ptd --model b=digits.pte,digits.ptd --common a.ptd --output p/q/r",
    ] {
        folder.refuses(line, "is an input");
    }
    let (_, error) = folder.run("diff a.ptd overlay.ptd --program a.pte --output a.pte", 1);
    assert!(error.contains("is an input"), "{error}");
    assert!(before == ["a.pte", "a.ptd"].map(|name| folder.read(name)));
    assert!(!folder.path("p").exists());

    for line in [
        "split a.pte --data a.ptd --output b.pte --weights a.ptd",
        &format!("{REFIT} --data a.ptd --weights a.ptd"),
        "split a.pte --data a.ptd --output a.pte --weights *bias=a.ptd",
    ] {
        folder.run(line, 0);
        folder.run("check a.pte --data a.ptd", 0);
    }
}

#[test]
fn a_data_file_is_neither_misnamed_nor_left_empty() {
    let folder = Folder::swappable_digits();
    for job in
        ["export digits.pt2 --output b.pte", REFIT, "split a.pte --data a.ptd --output b.pte"]
    {
        folder.refuses(&format!("{job} --weights x.safetensors"), "write one, and convert it");
        folder.refuses(&format!("{job} --weights conv*=x.ptd --weights conv1*=y.ptd"), "first");
    }
}

#[cfg(unix)]
#[test]
fn a_replaced_file_keeps_its_mode_and_its_links() {
    use std::fs::{Permissions, set_permissions};
    use std::os::unix::fs::{PermissionsExt, symlink};

    let folder = Folder::swappable_digits();
    let before = folder.read("a.ptd");
    set_permissions(folder.path("a.ptd"), Permissions::from_mode(0o600)).unwrap();
    symlink("a.ptd", folder.path("link.ptd")).unwrap();
    folder.run(&format!("{REFIT} --weights link.ptd"), 0);
    assert!(folder.path("link.ptd").is_symlink() && folder.read("a.ptd") != before);
    assert_eq!(folder.path("a.ptd").metadata().unwrap().permissions().mode() & 0o777, 0o600);

    symlink("cycle.ptd", folder.path("cycle.ptd")).unwrap();
    folder.refuses(&format!("{REFIT} --weights cycle.ptd"), "cannot write cycle.ptd");
}

#[test]
fn a_file_is_not_replaced_by_another_kind_or_by_a_part_of_it() {
    let folder = Folder::swappable_digits();
    let kept = ["a.pte", "a.ptd", "digits.pt2", "retrained.safetensors"];
    let before = kept.map(|name| folder.read(name));
    for line in [
        &format!("{REFIT} --weights head*=a.ptd"),
        "export digits.pt2 --swappable --output b.pte --weights head*=a.ptd",
        "export digits.pt2 --output a.ptd",
        "export digits.pt2 --output b.pte --weights a.pte",
        "merge a.pte --data a.ptd --output digits.pt2",
        "run a.pte --data a.ptd --input seven.safetensors --output retrained.safetensors",
    ] {
        folder.refuses(line, "would be lost");
    }
    assert!(before == kept.map(|name| folder.read(name)));
    assert!(!folder.path("b.pte").exists());
    folder.run("export digits.pt2 --swappable --output a.pte --weights head*=a.ptd", 0);
}

#[cfg(target_os = "linux")]
#[test]
fn a_file_that_standard_output_is_appended_to_is_kept() {
    let folder = Folder::copy_of("examples/digits");
    let log = std::fs::File::create(folder.path("log")).unwrap();
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_unladen"));
    command.args("export digits.pt2 --output /dev/stdout".split(' ')).current_dir(folder.path(""));
    let output = command.stdout(log).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("open stream"));
    assert!(folder.read("log").is_empty());
}
