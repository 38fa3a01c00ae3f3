//! Giving a shipped program the weights of a newer export.

use std::sync::Arc;

use unladen::data::{MemoryMap, NamedDataMap};

use crate::*;

fn pair(name: &str) -> [Case; 2] {
    ["before", "after"].map(|when| Case::load(&format!("refit/{name}_{when}")))
}

/// The calls of `newer`, on the `shipped` program with its refitted weights.
fn refit(shipped: &Case, newer: &Case, folder: &Folder) -> unladen::Result<Case> {
    let (program, update) =
        (shipped.with_files(&shipped.program, [""; 0]), folder.path("update.ptd"));
    package(&program).refit(&package(newer), [Route::rest(&update)], &options())?;
    Ok(newer.with_files(&shipped.program, [update]))
}

#[test]
fn float_and_dynamically_quantized_methods_give_the_retrained_results() {
    for [shipped, newer] in ["float", "dynamic"].map(pair) {
        assert_eq!(newer.runs.len(), 3);
        assert!(newer.with_files(&shipped.program, &shipped.data).run().is_err());
        let folder = Folder::new();
        let refitted = refit(&shipped, &newer, &folder).unwrap();
        refitted.run().unwrap();
        assert_eq!(keys(&refitted.data[0]), keys(&shipped.data[0]));
        package(&refitted).check(&options()).require_ok().unwrap();
    }
}

#[test]
fn weights_may_be_in_either_program() {
    let ([shipped, newer], folder) = (pair("float"), Folder::new());
    let (shipped, newer) =
        (folder.merge(&shipped, "old").unwrap(), folder.merge(&newer, "new").unwrap());
    refit(&shipped, &newer, &folder).unwrap().run().unwrap();
}

#[test]
fn a_recalibrated_static_model_is_refused() {
    let ([shipped, newer], folder) = (pair("static"), Folder::new());
    let words = ["method \"forward\", delegate 0, value", "scale", "has to ship too"];
    assert_refused(refit(&shipped, &newer, &folder), &words);
    assert_eq!(folder.file_count(), 0);
}

#[test]
fn a_changed_inline_constant_is_refused() {
    let folder = Folder::new();
    let shipped = folder.merge(&separation("retrained_before"), "old").unwrap();
    assert_refused(
        refit(&shipped, &separation("retrained_after"), &folder),
        &["inside the program"],
    );
}

#[test]
fn weights_that_were_equal_and_no_longer_are_are_refused() {
    // With zeros for weights, all those of one size merge under one key.
    let (newer, folder) = (Case::load("nets/bert"), Folder::new());
    let mut zeros = MemoryMap::new("zeros");
    for (key, entry) in unladen::data::open(&newer.data[0]).unwrap().entries() {
        let bytes = if entry.layout().is_some() {
            entry.bytes().clone()
        } else {
            vec![0; entry.bytes().len()].into()
        };
        zeros.insert(key, bytes, entry.layout().copied());
    }
    let zeros: Arc<dyn NamedDataMap> = Arc::new(zeros);
    let untrained = package(&newer).with_overlay(zeros.into()).unwrap();
    untrained.merge(folder.path("old.pte"), &options()).unwrap();
    let shipped = newer.with_files(folder.path("old.pte"), [""; 0]);
    assert_refused(refit(&shipped, &newer, &folder), &["was equal to", "no longer is"]);
}
