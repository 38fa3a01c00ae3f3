//! The choices for a checkpoint's export.

use std::fs;

use serde_json::json;
use unladen::Module;
use unladen::export::{Route, WeightFormat};
use unladen::llm::{Checkpoint, LanguageModel};

use crate::{Expected, Exported, assert_refused, checkpoint, edited};

#[test]
fn each_architecture_matches_transformers() {
    for name in ["llama", "qwen2", "qwen3"] {
        Expected::of(name).check(&mut Exported::new(&checkpoint(name)).model().session());
    }
}

#[test]
fn a_self_contained_portable_export_matches_too() {
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("model.pte");
    checkpoint("qwen3").to_export().unwrap().write(&program).unwrap();
    let model = LanguageModel::new(&Module::builder(program).open().unwrap()).unwrap();
    Expected::of("qwen3").check(&mut model.session());
}

#[test]
fn narrower_weights_are_smaller_and_close() {
    let size = |exported: &Exported| fs::metadata(exported.path("model.ptd")).unwrap().len();
    let mut previous = size(&Exported::new(&checkpoint("llama")));
    // The checkpoint is bf16, so storing that loses nothing.
    let formats =
        [(WeightFormat::BFloat16, 1e-4), (WeightFormat::Int8, 0.05), (WeightFormat::Int4, 0.5)];
    for (format, tolerance) in formats {
        let exported = Exported::new(&checkpoint("llama").format(format));
        let error = Expected::of("llama").error(&mut exported.model().session());
        assert!(error < tolerance, "{format:?} is off by {error}");
        assert!(size(&exported) < previous, "{format:?}");
        previous = size(&exported);
    }
}

#[test]
fn rounding_activations_to_bf16_stays_close() {
    let exported = Exported::new(&checkpoint("llama").format(WeightFormat::BFloat16));
    let builder = Module::builder(exported.path("model.pte")).data(exported.path("model.ptd"));
    let module = builder.option("XnnpackBackend", "bf16_activations", true).open().unwrap();
    let error = Expected::of("llama").error(&mut LanguageModel::new(&module).unwrap().session());
    assert!(error < 0.02, "off by {error}");
}

#[test]
fn the_metadata_is_that_of_export_llm() {
    let module = Exported::new(&checkpoint("llama").context(50)).module();
    let expected = [("get_max_context_len", 50), ("get_vocab_size", 260), ("get_eos_ids", 257)];
    for (method, number) in expected {
        let outputs = module.method(method).unwrap().run(&[] as &[unladen::Tensor]).unwrap();
        assert_eq!(outputs[0].as_slice::<i64>().unwrap(), [number], "{method}");
    }
}

#[test]
fn a_context_ends_at_the_models_limit() {
    assert_refused(checkpoint("llama").context(97).to_export(), "limit of 96");
}

#[test]
fn an_export_never_replaces_its_checkpoint() {
    let folder = edited("llama", "config.json", json!({}));
    let export = Checkpoint::open(folder.path()).unwrap().to_export().unwrap();
    let export = export.weights(Route::rest(folder.path().join("model.safetensors")));
    assert!(export.write(folder.path().join("model.pte")).is_err());
}
