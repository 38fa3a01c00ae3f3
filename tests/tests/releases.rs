//! The files that each release wrote still open, check, run and refit.

#![allow(clippy::unwrap_used, reason = "helpers fail as the tests that call them do")]

use std::fs;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use unladen::data::{NamedDataMap, PtdMap};
use unladen::export::{Refit, Route};
use unladen::llm::{Adapter, LanguageModel, Message};
use unladen::weights::{Convert, DataFile, Options, Package};
use unladen::{DimOrder, Module, Settings, stock_registry};
use unladen_tests::{Case, assert_each, cases, mismatch, read_tensors};

/// Each has a folder in `releases/`.
const RELEASES: [&str; 2] = ["0.1.0", "0.2.0"];

/// The releases from `first` on.
fn since(first: &str) -> impl Iterator<Item = &'static str> {
    RELEASES.into_iter().skip_while(move |&release| release != first)
}

fn path(release: &str, name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("releases").join(release).join(name)
}

fn case(release: &str, name: &str) -> Case {
    Case::load(&format!("../releases/{release}/{name}"))
}

fn all_cases() -> impl Iterator<Item = Case> {
    RELEASES.into_iter().flat_map(|release| cases(&format!("../releases/{release}")))
}

fn package(case: &Case) -> unladen::Result<Package> {
    let data = case.data.iter().map(DataFile::open).collect::<unladen::Result<Vec<_>>>()?;
    Package::open(&case.program, data, Settings::new(stock_registry()))
}

#[test]
fn every_program_runs_and_knows_its_names() {
    assert_each(all_cases(), |case| {
        let module = case.builder().open_checked()?;
        let signature = module.signature("forward")?;
        assert_eq!(signature.arrange([("ids", 1), ("image", 0)])?, [0, 1]);
        assert_eq!(signature.output_position("calls"), Some(1));
        case.check(&module)
    });
}

#[test]
fn every_entry_of_a_ptd_has_its_checksum() {
    let has_ptd = |case: &Case| case.data.iter().any(|file| file.extension().unwrap() == "ptd");
    assert_each(all_cases().filter(has_ptd), |case| {
        let check = package(case)?.check(&Options::default());
        assert!(check.verified > 0 && check.unhashed.is_empty(), "{check:?}");
        Ok(check.require_ok()?)
    });
}

#[test]
fn every_program_can_be_merged_and_split_again() {
    assert_each(all_cases(), |case| {
        let folder = tempfile::tempdir()?;
        let [whole, program, data] = ["a.pte", "b.pte", "b.ptd"].map(|it| folder.path().join(it));
        package(case)?.merge(&whole, &Options::default())?;
        let merged = case.with_files(whole, None::<PathBuf>);
        package(&merged)?.split(&program, [Route::rest(&data)], &Options::default())?;
        case.with_files(program, [data]).run()
    });
}

#[test]
fn swappable_programs_take_a_checkpoint() {
    for release in RELEASES {
        let expected = |name| case(release, &format!("{name}-refitted"));
        let f16 = since("0.2.0").any(|it| it == release).then_some("f16");
        let alone = ["portable", "xnn", "executor", "8da4w", "8da8w", "bf16"]
            .into_iter()
            .chain(f16)
            .map(expected)
            .map(|case| case.with_files(&case.program, None::<PathBuf>));
        // This one also needs its present data, for the constants that `split` moved there.
        let split = case(release, "split");
        let split = expected("xnn").with_files(split.program, split.data);
        assert_each(alone.chain([split]), |case| {
            let folder = tempfile::tempdir()?;
            let (data, present) = (folder.path().join("new.ptd"), case.builder().open()?);
            Refit::from_file(present.program(), path(release, "retrained.safetensors"))?
                .data_map(present.data().clone())
                .weights(Route::rest(&data))
                .write()?;
            case.with_files(&case.program, [data]).run()
        });
    }
}

#[test]
fn fixed_programs_take_a_newer_export() {
    for release in RELEASES {
        let (old, new) = (case(release, "xnn"), case(release, "newer"));
        let folder = tempfile::tempdir().unwrap();
        let data = folder.path().join("new.ptd");
        let [shipped, newer] = [&old, &new].map(|case| package(case).unwrap());
        shipped.refit(&newer, [Route::rest(&data)], &Options::default()).unwrap();
        new.with_files(old.program, [data]).run().unwrap();
    }
}

#[test]
fn overlays_apply() {
    for release in RELEASES {
        let module = case(release, "xnn-swappable").builder().open().unwrap();
        let updated = module.with_overlay(path(release, "overlay.ptd")).unwrap();
        case(release, "xnn-refitted").check(&updated).unwrap();
    }
}

#[test]
fn patches_apply() {
    for release in since("0.2.0") {
        let folder = tempfile::tempdir().unwrap();
        let patched = folder.path().join("model.ptd");
        let base = path(release, "xnn-swappable/model.ptd");
        unladen::patch::apply(base, path(release, "update.patch"), &patched).unwrap();
        let expected = fs::read(path(release, "xnn-refitted/model.ptd")).unwrap();
        assert!(fs::read(patched).unwrap() == expected);
    }
}

#[test]
fn encoders_take_their_tasks() {
    for release in since("0.2.0") {
        let file = |name: &str| path(release, "task").join(name);
        let encoder = Module::builder(file("model.pte")).data(file("model.ptd"));
        let encoder = encoder.open_checked().unwrap();
        let sentiment = encoder.with_overlay(file("sentiment.ptd")).unwrap();
        let spam = encoder.with_adapter(&Adapter::open(file("spam")).unwrap()).unwrap();
        let ids = read_tensors(file("ids.safetensors"));
        for (module, task) in [(sentiment, "sentiment"), (spam, "spam")] {
            let logits = module.method("forward").unwrap().run(&ids).unwrap();
            let expected = read_tensors(file(&format!("{task}.safetensors")));
            assert_eq!(mismatch(&logits, &expected, 0.0, 1e-4), None);
        }
    }
}

#[test]
fn manifests_and_safetensors_keep_their_notes() {
    for release in RELEASES {
        let folder = tempfile::tempdir().unwrap();
        let converted = folder.path().join("notes.ptd");
        let convert = Convert::new(path(release, "notes.safetensors"));
        convert.write(&converted, &Options::default()).unwrap();
        for file in [path(release, "notes.ptd"), converted] {
            let map = PtdMap::open(file).unwrap();
            let image = map.tensor("image").unwrap();
            assert_eq!(image.layout().dim_order(), DimOrder::CHANNELS_LAST);
            assert_eq!(image.bytes()[..], [1, 10, 2, 20]);
            assert_eq!(map.require("blob").unwrap().layout(), None);
            let manifest = map.manifest().unwrap().unwrap();
            assert_eq!(manifest.entries["blob"].names, ["fc.weight"]);
            assert_eq!(manifest.metadata["epoch"], "3");
        }
    }
}

/// Checks a model's reply against the one that transformers gave, which `expected` holds.
#[track_caller]
fn assert_reply(model: &LanguageModel, expected: PathBuf) {
    #[derive(Deserialize)]
    struct Expected {
        question: String,
        reply_tokens: Vec<u32>,
        reply: String,
    }
    let expected: Expected = serde_json::from_slice(&fs::read(expected).unwrap()).unwrap();
    let mut options = unladen::llm::Options::default();
    options.max_tokens = Some(24);
    let reply = model.session().generate(&[Message::user(expected.question)], &options).unwrap();
    assert_eq!((reply.tokens, reply.text), (expected.reply_tokens, expected.reply));
}

#[test]
fn language_models_reply_and_take_adapters() {
    for release in RELEASES {
        let file = |name| path(release, "llm").join(name);
        let module = Module::builder(file("model.pte")).data(file("model.ptd"));
        let module = module.open_checked().unwrap();
        let model = LanguageModel::new(&module).unwrap();
        assert_reply(&model, file("expected.json"));

        let adapter = Adapter::open(file("lora")).unwrap();
        assert_reply(&model.with_adapter(&adapter).unwrap(), file("lora/expected.json"));

        let folder = tempfile::tempdir().unwrap();
        let written = folder.path().join("lora.ptd");
        adapter.write(&module, [Route::rest(&written)]).unwrap();
        for overlay in [file("lora.ptd"), written] {
            let adapted = LanguageModel::new(&module.with_overlay(overlay).unwrap()).unwrap();
            assert_reply(&adapted, file("lora/expected.json"));
        }
    }
}

#[test]
fn each_kind_of_state_and_of_slot_gives_its_replies() {
    for release in since("0.2.0") {
        for folder in ["window", "recurrent", "dora"] {
            let file = |name| path(release, folder).join(name);
            let module = Module::builder(file("model.pte")).data(file("model.ptd"));
            let module = module.open_checked().unwrap();
            assert_reply(&LanguageModel::new(&module).unwrap(), file("base.json"));
            let adapted = module.with_overlay(file("adapter.ptd")).unwrap();
            assert_reply(&LanguageModel::new(&adapted).unwrap(), file("adapter.json"));
        }
    }
}
