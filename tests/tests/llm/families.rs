//! Each family against transformers, with all that an export can be combined with.

use serde_json::json;
use unladen::export::{Refit, Route, WeightFormat, XnnPartitioner};
use unladen::llm::{Adapter, Checkpoint, LanguageModel, Lora};
use unladen::{Module, Program};

use crate::rewinding::reused_tokens;
use crate::{Expected, Exported, checkpoint, edit_tensors, edited, fixture};

/// Each has an adapter too, under its name and `-lora`.
const FAMILIES: [&str; 8] =
    ["gemma3", "granite", "granite4", "lfm2", "mistral", "phi3", "qwen3_5", "smollm3"];

fn own_adapter(family: &str) -> (Adapter, Expected) {
    let name = format!("{family}-lora");
    (Adapter::open(fixture(&name)).unwrap(), Expected::of(&name))
}

#[test]
fn each_family_matches_transformers() {
    for family in FAMILIES {
        println!("{family}");
        Expected::of(family).check(&mut Exported::new(&checkpoint(family)).model().session());
    }
}

#[test]
fn each_family_matches_on_portable_operators_alone() {
    for family in FAMILIES {
        println!("{family}");
        let folder = tempfile::tempdir().unwrap();
        let program = folder.path().join("model.pte");
        checkpoint(family).to_export().unwrap().write(&program).unwrap();
        let model = LanguageModel::new(&Module::builder(program).open().unwrap()).unwrap();
        Expected::of(family).check(&mut model.session());
    }
}

#[test]
fn each_family_matches_peft_with_an_adapter_built_in_or_in_slots() {
    for family in FAMILIES {
        println!("{family}");
        let (adapter, expected) = own_adapter(family);
        let slotted = Exported::new(&checkpoint(family).lora(Lora::slots(3))).model();
        Expected::of(family).check(&mut slotted.session());
        expected.check(&mut slotted.with_adapter(&adapter).unwrap().session());
        let fixed = Exported::with_lora(&checkpoint(family).lora(Lora::Fixed(adapter)));
        expected.check(&mut fixed.model().session());
    }
}

#[test]
fn a_half_cache_is_f16_and_hardly_moves_each_familys_logits() {
    for family in FAMILIES {
        let exported = Exported::new(&checkpoint(family).half_cache(true));
        let error = Expected::of(family).error(&mut exported.model().session());
        assert!(error < 5e-3, "{family} is off by {error}");
        let method = exported.module().method("forward").unwrap();
        let caches = method.state().iter().filter(|state| state.name.ends_with("_cache"));
        let dtypes: Vec<_> = caches.map(|state| state.layout.dtype()).collect();
        assert!(!dtypes.is_empty() && dtypes.iter().all(|&it| it == unladen::ScalarType::F16));
    }
}

#[test]
fn eight_bits_move_each_familys_logits_far_less_than_an_adapter_does() {
    for family in FAMILIES {
        let (adapter, expected) = own_adapter(family);
        let quantized = checkpoint(family).format(WeightFormat::Int8).lora(Lora::slots(2));
        let model = Exported::new(&quantized).model();
        let error = expected.error(&mut model.with_adapter(&adapter).unwrap().session());
        let without = expected.error(&mut model.session());
        assert!(5.0 * error < without, "{family} is off by {error}, and by {without} without");
    }
}

#[test]
fn a_refit_of_each_family_gives_what_an_export_of_the_new_weights_gives() {
    for family in FAMILIES {
        let older = edited(family, "config.json", json!({}));
        edit_tensors(&older.path().join("model.safetensors"), |_, bytes| bytes.rotate_left(2));
        let older = Checkpoint::open(older.path()).unwrap().format(WeightFormat::Int4);
        let shipped = Exported(tempfile::tempdir().unwrap());
        let [program, data] = ["model.pte", "model.ptd"].map(|name| shipped.path(name));
        let export = older.to_export().unwrap().partitioner(XnnPartitioner::default());
        export.swappable(true).weights(Route::rest(&data)).write(&program).unwrap();

        let weights = fixture(family).join("model.safetensors");
        let refit = Refit::from_file(&Program::open(&program).unwrap(), &weights).unwrap();
        let present = unladen::data::open(&data).unwrap();
        refit.data_map(present).weights(Route::rest(&data)).write().unwrap();

        let fresh = Exported::new(&checkpoint(family).format(WeightFormat::Int4));
        let tokens = Expected::of(family).tokens;
        let [found, expected] =
            [shipped, fresh].map(|it| it.model().session().logits(&tokens).unwrap().to_vec());
        assert!(found == expected, "{family}");
    }
}

#[test]
fn only_whole_caches_are_rewound() {
    for family in FAMILIES {
        let has_whole_caches = ["granite", "granite4", "phi3", "smollm3"].contains(&family);
        let reused = reused_tokens(&Exported::new(&checkpoint(family)).model());
        assert_eq!(reused, [if has_whole_caches { 5 } else { 0 }, 8], "{family}");
    }
}

#[test]
fn a_text_is_read_again_when_it_crosses_longropes_switch_either_way() {
    const SHORT: usize = 24;
    let model = Exported::new(&checkpoint("phi3")).model();
    let tokens = Expected::of("phi3").tokens;
    let branch = [&tokens[..5], &tokens[..30]].concat();
    let mut prompts = Vec::from([20, SHORT, SHORT + 1, 41, 30, SHORT, 41].map(|n| &tokens[..n]));
    prompts.extend([&branch[..], &branch[..8]]);
    let mut session = model.session();
    for prompt in prompts {
        let expected = model.session().logits(prompt).unwrap().to_vec();
        let found = session.logits(prompt).unwrap();
        let is_close = found.iter().zip(&expected).all(|(a, b)| (a - b).abs() < 1e-4);
        assert!(is_close, "after {} tokens", prompt.len());
    }
}

#[test]
fn the_memory_of_sliding_layers_does_not_grow_with_the_context() {
    let arenas = |window: Option<usize>, context: usize| {
        let changes = json!({"max_position_embeddings": 1 << 20, "sliding_window": window});
        let folder = edited("mistral", "config.json", changes);
        let exported = Exported::new(&Checkpoint::open(folder.path()).unwrap().context(context));
        exported.module().memory_use("forward").unwrap().arenas
    };
    assert_eq!(arenas(Some(7), 1 << 13), arenas(Some(7), 1 << 20));
    assert!(arenas(None, 1 << 13) < arenas(None, 1 << 14));
}

#[test]
fn a_window_limits_the_context_of_a_family_that_has_none() {
    for family in ["llama", "granite"] {
        let folder = edited(family, "config.json", json!({"sliding_window": 12}));
        let model = Exported::new(&Checkpoint::open(folder.path()).unwrap()).model();
        assert_eq!(model.context(), 12);
    }
}
