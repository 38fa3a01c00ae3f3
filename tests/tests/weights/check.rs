//! Judging files without running them.

use std::fs;
use std::ops::Range;

use unladen::Source;
use unladen::data::{Manifest, NamedDataMap, PtdMap};
use unladen::weights::{Check, Problem};
use unladen_tests::assert_each;

use crate::*;

fn check(case: &Case) -> Check {
    package(case).check(&options())
}

/// Each key of a `.ptd`, that of its manifest too, with the place of its bytes.
fn segments(path: &Path) -> Vec<(String, Range<usize>)> {
    let file = Source::map(path).open().unwrap();
    let map = PtdMap::open(file.clone()).unwrap();
    let place = |(key, entry): (&str, unladen::data::Entry)| {
        let start = entry.bytes().as_ptr().addr() - file.bytes.as_ptr().addr();
        (key.to_owned(), start..start + entry.bytes().len())
    };
    let manifest = map.manifest().unwrap().map(|manifest| {
        let json = serde_json::to_vec(&manifest).unwrap();
        let start = file.bytes.windows(json.len()).position(|it| it == json).unwrap();
        (Manifest::KEY_PREFIX.to_owned(), start..start + json.len())
    });
    map.entries().into_iter().map(place).chain(manifest).collect()
}

/// The case with one byte of its only data file flipped.
fn flipped(case: &Case, at: usize, folder: &Folder) -> Case {
    let mut bytes = fs::read(&case.data[0]).unwrap();
    bytes[at] ^= 1;
    fs::write(folder.path("flipped.ptd"), bytes).unwrap();
    case.with_files(&case.program, [folder.path("flipped.ptd")])
}

#[test]
fn sound_cases_pass_and_the_others_fail_with_their_reason() {
    // Cases of other groups are refused for what happens during a call.
    let refused = cases("separation").into_iter().filter(|case| case.refuse.is_some());
    assert_each(runnable().chain(refused), |case| {
        let verdict = check(case).require_ok();
        match &case.refuse {
            Some(words) => {
                assert_refused(verdict, &Vec::from_iter(words.iter().map(String::as_str)))
            }
            None => verdict?,
        }
        Ok(())
    });
}

#[test]
fn a_flipped_byte_in_any_segment_is_named() {
    let folder = Folder::new();
    let ours = folder.split(&separation("partly_lowered"), "ours").unwrap();
    for case in [ours, Case::load("quant/linear_8da4w_group32")] {
        for (key, range) in segments(&case.data[0]) {
            for at in [range.start, range.start.midpoint(range.end), range.end - 1] {
                assert_refused(
                    check(&flipped(&case, at, &folder)).require_ok(),
                    &[&key, "damaged"],
                );
            }
        }
    }
}

#[test]
fn damage_stops_a_checked_load_and_is_not_copied_into_new_files() {
    let (case, folder) = (separation("xnnpack_linear"), Folder::new());
    case.check(&case.builder().open_checked().unwrap()).unwrap();

    let (key, range) = segments(&case.data[0]).remove(0);
    let damaged = flipped(&case, range.start, &folder);
    assert!(damaged.builder().open().is_ok());
    assert_refused(damaged.builder().open_checked(), &[&key]);
    assert_refused(folder.split(&damaged, "split"), &[&key, "checksum"]);
    package(&damaged).merge(folder.path("merged.pte"), &options().unchecked(true)).unwrap();
}

#[test]
fn entries_without_a_hash_and_unused_files_are_pointed_out() {
    let mut case = separation("portable_linear");
    case.data.extend(separation("xnnpack_linear").data);
    let check = check(&case);
    let mut unhashed = Vec::from_iter(check.unhashed.iter().map(|entry| entry.key.clone()));
    unhashed.sort();
    assert_eq!((unhashed, check.verified), (keys(&case.data[0]), keys(&case.data[1]).len()));
    assert!(matches!(
        &check.problems[..],
        [Problem::Foreign { message, .. }] if message.contains("xnnpack_linear")
    ));
}

#[test]
fn problems_can_be_told_apart() {
    let problems = |name| check(&separation(name)).problems;
    assert!(
        matches!(&problems("refuse_missing_key")[..], [Problem::MissingKey { key, .. }] if key == "second.bias")
    );
    assert!(matches!(problems("refuse_wrong_dtype")[..], [Problem::Mismatch { .. }]));
    assert!(matches!(problems("refuse_unknown_backend")[..], [Problem::MissingBackend { .. }]));
    assert!(matches!(problems("refuse_unknown_operator")[..], [Problem::MissingOperator { .. }]));
}
