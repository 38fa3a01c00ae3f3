//! The commands of the tutorial and of `docs/weights` work, and print what the pages show.

use std::fs;

use crate::{Folder, repository};

/// Each command of a page's `console` blocks, with the lines shown after it.
fn transcript(page: &str) -> Vec<(&str, Vec<&str>)> {
    let blocks = page.split("```console\n").skip(1).filter_map(|rest| rest.split("```").next());
    let mut steps: Vec<(&str, Vec<&str>)> = Vec::new();
    for line in blocks.flat_map(str::lines) {
        match (line.strip_prefix("$ unladen "), steps.last_mut()) {
            (Some(command), _) => steps.push((command, Vec::new())),
            (None, Some((_, shown))) => shown.push(line),
            (None, None) => panic!("a block starts with {line:?}, and not with a command"),
        }
    }
    steps
}

#[test]
fn every_page_runs_in_a_copy_of_the_digits_example() {
    let mut commands = 0;
    let entries = repository().join("docs/weights").read_dir().unwrap();
    let pages = entries.map(|entry| entry.unwrap().path());
    for page in pages.chain([repository().join("docs/tutorial.md")]) {
        let folder = Folder::copy_of("examples/digits");
        for pair in ["float_before", "float_after", "static_before", "static_after"] {
            for end in ["pte", "ptd"] {
                let file = repository().join(format!("tests/corpus/refit/{pair}/model.{end}"));
                fs::copy(file, folder.path(&format!("{pair}.{end}"))).unwrap();
            }
        }
        for (line, shown) in transcript(&fs::read_to_string(&page).unwrap().replace("\r\n", "\n")) {
            let (command, remark) = line.split_once(" # ").unwrap_or((line, ""));
            let status = remark.starts_with("exits with 1").into();
            let (out, error) = folder.run(&command.replace('\'', ""), status);
            let printed = out + &error;
            for part in shown.iter().flat_map(|line| line.split("...")) {
                assert!(
                    printed.contains(part.trim()),
                    "{}: `{command}` printed\n{printed}",
                    page.display()
                );
            }
            commands += 1;
        }
    }
    assert!(commands > 20, "only {commands} commands were found");
}
