//! The targets reach the code that they are for, and pass on all that they once found.

#![allow(clippy::unwrap_used, reason = "helpers fail as the tests that call them do")]

use std::fs;
use std::panic::catch_unwind;
use std::path::Path;

use fastrand::Rng;
use unladen::Program;
use unladen_fuzz::mutate::{self, Mutator};
use unladen_fuzz::{apply_patch, compare_lowerings, import_and_export, read_data, run_program};
use unladen_tests::Case;

type Target = fn(&[u8]) -> usize;

#[test]
fn programs_and_their_bare_blobs_run_on_made_up_weights() {
    for name in ["xnn/conv", "quant/conv_per_channel", "quant/linear_8da4w_group32"] {
        let path = Case::load(name).program;
        assert!(run_program(&fs::read(&path).unwrap()) > 0, "{name}");
        let program = Program::open(path).unwrap();
        assert!(run_program(&program.methods()[0].delegates[0].blob) > 0, "the blob of {name}");
    }
}

#[test]
fn many_mutants_get_past_the_parsers() {
    let [delegated, portable] = ["xnn/conv", "ops/slices"].map(Case::load);
    let targets: [(&Path, Mutator, Target); 4] = [
        (&delegated.program, mutate::program, run_program),
        (&portable.program, mutate::program, run_program),
        (&delegated.data[0], mutate::words, read_data),
        (delegated.source.as_ref().unwrap(), mutate::archive, import_and_export),
    ];
    for (path, mutator, target) in targets {
        let file = fs::read(path).unwrap();
        let mutants = (0..100).filter_map(|seed| mutator(&file, &mut Rng::with_seed(seed)));
        let survivors = mutants.filter(|mutant| *mutant != file && target(mutant) > 0).count();
        assert!((10..100).contains(&survivors), "{survivors} of {}", path.display());
    }
}

#[test]
fn the_steps_of_a_damaged_patch_are_reached() {
    let mut patch = include_bytes!("../../tests/patches/float.patch").to_vec();
    let whole = apply_patch(&patch);
    *patch.last_mut().unwrap() ^= 1;
    assert!(whole > 0 && apply_patch(&patch) == whole);
}

#[test]
fn no_finding_comes_back() {
    let findings = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/findings");
    let list = |folder: &Path| fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut failures = Vec::new();
    for folder in list(&findings) {
        let target: fn(&[u8]) = match folder.file_name().unwrap().to_str().unwrap() {
            "pte" => |input| _ = run_program(input),
            "ptd" => |input| _ = read_data(input),
            "pt2" => |input| _ = import_and_export(input),
            "patch" => |input| _ = apply_patch(input),
            "lowering" => compare_lowerings,
            other => panic!("there is no target {other}"),
        };
        let fails = |path: &_| catch_unwind(|| target(&fs::read(path).unwrap())).is_err();
        failures.extend(list(&folder).filter(fails));
    }
    assert!(failures.is_empty(), "{failures:#?}");
}
