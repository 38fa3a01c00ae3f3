//! Adapters that are more than LoRA on projections, and mixes of several.

use serde_json::json;
use unladen::Tensor;
use unladen::export::{Route, WeightFormat, XnnPartitioner};
use unladen::llm::{Adapter, Checkpoint, LanguageModel, Lora};

use crate::{Expected, Exported, assert_refused, checkpoint, edited, fixture};

const CONFIG: &str = "adapter_config.json";

fn adapter(name: &str) -> Adapter {
    Adapter::open(fixture(name)).unwrap()
}

fn with_slots(base: &str) -> Checkpoint {
    checkpoint(base).lora(Lora::slots_in(4, ["embed_tokens", "q_proj", "v_proj", "down_proj"]))
}

fn swappable(checkpoint: &Checkpoint) -> Exported {
    let exported = Exported(tempfile::tempdir().unwrap());
    let export = checkpoint.to_export().unwrap().partitioner(XnnPartitioner::default());
    let export = export.swappable(true).weights(Route::rest(exported.path("model.ptd")));
    export.write(exported.path("model.pte")).unwrap();
    exported
}

/// Checks `adapter` as a folder and as a data file.
#[track_caller]
fn check_as_overlay(exported: &Exported, adapter: &Adapter, expected: &str) {
    let module = exported.module();
    let file = exported.path("adapter.ptd");
    adapter.write(&module, [Route::matching("*lora*", &file).unwrap()]).unwrap();
    let overlaid = LanguageModel::new(&module.with_overlay(&file).unwrap()).unwrap();
    for model in [exported.model().with_adapter(adapter).unwrap(), overlaid] {
        Expected::of(expected).check(&mut model.session());
    }
}

#[test]
fn every_kind_can_be_built_in() {
    for (name, base) in [
        ("embedding", "llama"),
        ("dora", "llama"),
        ("norms", "gemma3"),
        ("tables", "qwen2"),
        ("untied", "llama"),
    ] {
        println!("{name}");
        let exported = Exported::with_lora(&checkpoint(base).lora(Lora::Fixed(adapter(name))));
        Expected::of(name).check(&mut exported.model().session());
    }
}

#[test]
fn slots_hold_dora_and_lora_on_the_embedding() {
    for name in ["embedding", "dora"] {
        check_as_overlay(&Exported::new(&with_slots("llama")), &adapter(name), name);
    }
}

#[test]
fn dora_finds_the_lengths_of_quantized_weights_to_within_a_step() {
    let gains = |checkpoint: Checkpoint| {
        let exported = Exported::new(&checkpoint);
        let file = exported.path("adapter.ptd");
        adapter("dora").write(&exported.module(), [Route::rest(&file)]).unwrap();
        let written = unladen::data::open(&file).unwrap();
        let mut gains: Vec<f32> = Vec::new();
        for (_, entry) in written.entries().iter().filter(|(key, _)| key.ends_with("lora_gain")) {
            let tensor = Tensor::from_bytes(*entry.layout().unwrap(), entry.bytes().clone());
            gains.extend(tensor.unwrap().as_slice::<f32>().unwrap());
        }
        gains
    };
    let exact = gains(with_slots("llama"));
    assert!(exact.iter().any(|&gain| gain != 1.0));
    for (format, step) in [(WeightFormat::Int8, 1.0 / 127.0), (WeightFormat::Int4, 1.0 / 7.0)] {
        for (found, exact) in gains(with_slots("llama").format(format)).iter().zip(&exact) {
            assert!((found / exact - 1.0).abs() < step, "{format:?}: {found} is not {exact}");
        }
    }
}

#[test]
fn saved_modules_replace_weights_that_are_found_by_name() {
    for (name, base) in [("norms", "gemma3"), ("tables", "qwen2")] {
        let exported = swappable(&with_slots(base));
        // The second time, the adapter's file is replaced.
        for _ in 0..2 {
            check_as_overlay(&exported, &adapter(name), name);
        }
    }
}

#[test]
fn what_no_overlay_can_hold_gets_the_export_that_builds_it_in() {
    let hashed = Exported::new(&with_slots("qwen2")).model();
    assert_refused(hashed.with_adapter(&adapter("tables")), "with the adapter built in");
    let tied = swappable(&with_slots("llama")).model();
    assert_refused(tied.with_adapter(&adapter("untied")), "the program has one table");
}

#[test]
fn a_mix_is_pefts_weighted_sum() {
    let mix = Adapter::mix([(&adapter("lora"), 0.7), (&adapter("rslora"), -0.4)]).unwrap();
    check_as_overlay(&Exported::new(&checkpoint("llama").lora(Lora::slots(6))), &mix, "mix");
    let narrow = Exported::new(&checkpoint("llama").lora(Lora::slots(4)));
    assert_refused(narrow.model().with_adapter(&mix), "slots of rank 6");
    let fixed = Exported::with_lora(&checkpoint("llama").lora(Lora::Fixed(mix)));
    Expected::of("mix").check(&mut fixed.model().session());
}

#[test]
fn what_has_no_weighted_sum_is_not_mixed() {
    let [lora, dora, tables, untied] = ["lora", "dora", "tables", "untied"].map(adapter);
    assert_refused(Adapter::mix([]), "no adapters");
    assert_refused(Adapter::mix([(&lora, f32::NAN)]), "is NaN");
    assert_refused(Adapter::mix([(&dora, 0.5)]), "DoRA");
    assert_refused(Adapter::mix([(&tables, 1.0), (&untied, 1.0)]), "whole modules");
}

#[test]
fn matrices_that_the_config_does_not_target_are_left_out() {
    let logits = |changes| {
        let folder = edited("lora", CONFIG, changes);
        let lora = Lora::Fixed(Adapter::open(folder.path()).unwrap());
        let model = Exported::new(&checkpoint("llama").lora(lora)).model();
        model.session().logits(&[1_u32, 2, 3]).unwrap().to_vec()
    };
    let narrowed = logits(json!({"target_modules": ["v_proj"]}));
    let silenced = logits(json!({"alpha_pattern": {r"(?!v_)\w_proj": 0}}));
    assert!(narrowed.iter().zip(&silenced).all(|(a, b)| (a - b).abs() < 1e-5));
    assert_ne!(narrowed, logits(json!({})));
}
