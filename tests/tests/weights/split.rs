//! Splitting and merging.

use std::fs;

use unladen::backend::Settings;
use unladen::export::{self, Export, Refit};
use unladen::{ErrorKind, Program};
use unladen_tests::assert_each;

use crate::*;

#[test]
fn every_case_runs_after_a_split_and_after_a_merge_of_that() {
    assert_each(runnable(), |case| {
        let folder = Folder::new();
        let split = folder.split(case, "split")?;
        split.run()?;
        package(&split).check(&options()).require_ok()?;
        if !keys(&split.data[0]).is_empty() {
            let alone = case.with_files(&split.program, [""; 0]).builder().open()?;
            let mut errors = alone.method_names().filter_map(|name| alone.method(name).err());
            assert_eq!(errors.next().map(|error| error.kind()), Some(ErrorKind::Missing));
        }
        folder.merge(&split, "merged")?.run()
    });
}

#[test]
fn weights_leave_every_place_where_they_can_lie() {
    let names = [
        "portable_embedded",
        "xnnpack_named_data",
        "xnnpack_constants_in_blob",
        "xnnpack_constants_in_graph",
        "executor_backend_embedded",
    ];
    assert_each(names.map(separation), |case| {
        let folder = Folder::new();
        let split = folder.split(case, "split")?;
        let program = fs::read(&split.program)?;
        let data = unladen::data::open(&split.data[0])?;
        assert!(!data.keys().is_empty());
        for (key, entry) in data.entries() {
            let weight = &entry.bytes()[..];
            assert!(
                !program.windows(weight.len()).any(|bytes| bytes == weight),
                "{key} is still inside"
            );
        }
        Ok(())
    });
}

#[test]
fn a_round_trip_keeps_names_and_gives_the_same_bytes() {
    for name in ["two_files", "tied_xnnpack", "executor_backend_embedded"] {
        let (case, folder) = (separation(name), Folder::new());
        let first = folder.split(&case, "first").unwrap();
        let second = folder.split(&folder.merge(&first, "merged").unwrap(), "second").unwrap();
        assert_eq!(keys(&first.data[0]), keys(&second.data[0]), "{name}");
        assert!(fs::read(&first.program).unwrap() == fs::read(&second.program).unwrap(), "{name}");
    }
}

#[test]
fn a_glob_takes_its_weights_and_the_rest_goes_into_the_program() {
    let (case, folder) = (separation("two_files"), Folder::new());
    let (program, head) = (folder.path("model.pte"), folder.path("head.ptd"));
    let split =
        |glob| package(&case).split(&program, [Route::matching(glob, &head).unwrap()], &options());
    assert_refused(split("secnod.*"), &["secnod.*", "matches no weight", "first.weight"]);
    assert_eq!(folder.file_count(), 0);

    split("second.*").unwrap();
    assert_eq!(keys(&head), ["second.bias", "second.weight"]);
    case.with_files(program, [head]).run().unwrap();
}

#[test]
fn merging_takes_overlays_in() {
    let (before, after, folder) =
        (separation("retrained_before"), separation("retrained_after"), Folder::new());
    let package = package(&before).with_overlay(DataFile::open(&after.data[0]).unwrap()).unwrap();
    package.merge(folder.path("model.pte"), &options()).unwrap();
    after.with_files(folder.path("model.pte"), [""; 0]).run().unwrap();
}

#[test]
fn the_blobs_of_an_unknown_backend_keep_every_key() {
    for name in ["named_data_and_file", "two_backends", "executor_backend_external"] {
        let (case, folder) = (separation(name), Folder::new());
        let split = case.with_files(folder.path("split.pte"), [folder.path("split.ptd")]);
        let merged = case.with_files(folder.path("merged.pte"), [""; 0]);
        let unknowing = |case| package_with(case, Settings::default());
        let report =
            unknowing(&case).split(&split.program, [Route::rest(&split.data[0])], &options());
        assert!(report.unwrap().notes[0].contains("cannot be opened"));
        unknowing(&split).merge(&merged.program, &options()).unwrap();

        let blobs =
            |case: &Case| Program::open(&case.program).unwrap().methods()[0].delegates.clone();
        for result in [&split, &merged] {
            assert_eq!(blobs(result), blobs(&case));
            result.run().unwrap();
        }
    }
}

#[test]
fn an_output_replaces_only_an_input_that_it_supersedes() {
    let (original, folder) = (separation("two_files"), Folder::new());
    let case = folder.split(&original, "model").unwrap();
    folder.split(&case, "model").unwrap().run().unwrap();
    assert_refused(package(&case).merge(&case.data[0], &options()), &["is an input"]);

    // The file has weights that this program does not use, and another one may.
    let other = separation("portable_linear");
    let other = other.with_files(&other.program, [&other.data[0], &case.data[0]]);
    assert_refused(folder.split(&other, "model"), &["model.ptd", "is an input"]);
    case.run().unwrap();
    assert_eq!(folder.file_count(), 2);
}

#[test]
fn missing_and_unfitting_weights_are_refused() {
    let folder = Folder::new();
    assert_refused(folder.merge(&separation("refuse_missing_key"), "a"), &["second.bias"]);
    assert_refused(
        folder.merge(&separation("refuse_wrong_shape"), "b"),
        &["proj.weight", "f32[11, 5]"],
    );
    assert_eq!(folder.file_count(), 0);
}

#[test]
fn a_swappable_program_stays_so_when_split_and_not_when_merged() {
    let folder = Folder::new();
    let model = export::pt2::import(digits("digits.pt2"), "forward", &Default::default()).unwrap();
    let export = Export::new(model).partitioner(export::XnnPartitioner::default()).swappable(true);
    export.write(folder.path("whole.pte")).unwrap();
    let whole = separation("two_files").with_files(folder.path("whole.pte"), [""; 0]);
    let refit = |case: &Case| {
        let refit = Refit::from_file(
            &Program::open(&case.program).unwrap(),
            digits("retrained.safetensors"),
        )?;
        refit.weights(Route::rest(folder.path("new.ptd"))).write()
    };

    let split = folder.split(&whole, "split").unwrap();
    refit(&split).unwrap();
    assert_eq!(keys(&folder.path("new.ptd")), keys(&split.data[0]));

    let merged = folder.merge(&split, "merged").unwrap();
    assert!(refit(&merged).is_err());
    for (key, bytes) in Program::open(&merged.program).unwrap().named_data() {
        assert!(
            key == "unladen.program" || *key == unladen::data::internal::sha256(bytes),
            "{key}"
        );
    }
}
