//! What a checkpoint's config and the names of its tensors may say.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use unladen::llm::{Checkpoint, Limits, Lora};

use crate::{Expected, Exported, assert_refused, edit_tensors, edited, fixture};

const CONFIG: &str = "config.json";
const WEIGHTS: &str = "model.safetensors";

fn computation(folder: &Path) -> BTreeMap<String, String> {
    Checkpoint::computation(&folder.join(CONFIG), &Limits::default()).unwrap()
}

#[track_caller]
fn assert_computes(folder: &Path, expected: &str) {
    let exported = Exported::new(&Checkpoint::open(folder).unwrap());
    Expected::of(expected).check(&mut exported.model().session());
}

#[test]
fn what_is_not_implemented_or_makes_no_sense_is_refused_by_name() {
    let cases = [
        ("qwen2", json!({"rope_scaling": {"type": "proportional"}}), "proportional"),
        ("qwen2", json!({"partial_rotary_factor": 0.5}), "partial_rotary_factor"),
        ("qwen2", json!({"hidden_act": "mish"}), "hidden_act"),
        ("qwen2", json!({"is_causal": false}), "is_causal"),
        ("qwen2", json!({"quantization_config": {"bits": 4}}), "quantization_config"),
        ("qwen2", json!({"num_key_value_heads": 0}), "key heads"),
        ("qwen2", json!({"layer_types": ["full_attention", "sliding_attention"]}), "no window"),
        ("qwen2", json!({"transformers_weights": "../a.safetensors"}), "transformers_weights"),
        ("llama", json!({"num_hidden_layers": 3}), "layers.2.input_layernorm.weight` is missing"),
        ("qwen2", json!({"intermediate_size": 48}), "mlp.gate_proj.weight` is f16[64, 32]"),
        ("gemma3", json!({"use_bidirectional_attention": true}), "use_bidirectional_attention"),
        ("gemma3", json!({"layer_types": ["full_attention"]}), "1 items for 3 layers"),
        ("gemma3", json!({"layer_types": null, "sliding_window_pattern": 0}), "_pattern`"),
        ("granite", json!({"logits_scaling": 0}), "logits_scaling"),
        ("granite4", json!({"layer_types": ["attention", "mamba"]}), "mamba"),
        ("granite4", json!({"num_local_experts": 4}), "num_local_experts"),
        ("lfm2", json!({"layer_types": ["conv", "conv", "mamba"]}), "mamba"),
        ("phi3", json!({"head_dim": 16}), "3 numbers for 6 pairs"),
        ("qwen3_5", json!({"linear_num_key_heads": 3}), "linear_num_key_heads"),
    ];
    for (name, changes, words) in cases {
        let folder = edited(name, CONFIG, changes);
        assert_refused(Checkpoint::open(folder.path()).and_then(|it| it.to_export()), words);
    }
}

#[test]
fn another_family_is_shown_the_way_through_an_archive() {
    let changes = json!({"model_type": "gpt2", "architectures": ["GPT2LMHeadModel"]});
    let folder = edited("qwen2", CONFIG, changes);
    for words in ["GPT2LMHeadModel", "Gemma 3", "convert_and_export_with_cache"] {
        assert_refused(Checkpoint::open(folder.path()), words);
    }
}

#[test]
fn inert_fields_change_neither_the_result_nor_the_identity() {
    for changes in [
        json!({"sliding_window": 8, "use_sliding_window": false, "layer_types": null, "new": [1]}),
        json!({"rope_scaling": {"type": "dynamic", "factor": 4}}),
        json!({"rope_scaling": {}, "hidden_act": "swish", "attention_dropout": 0.1}),
    ] {
        let folder = edited("qwen2", CONFIG, changes);
        assert_computes(folder.path(), "qwen2");
        assert_eq!(computation(folder.path()), computation(&fixture("qwen2")));
    }
}

/// Files record a hash of these, so a change would part programs from their weights.
#[test]
fn the_fields_of_an_identity_keep_their_spelling() {
    let expected = json!({
        "model_type": "llama", "vocab_size": "260", "hidden_size": "32", "intermediate_size": "64",
        "num_hidden_layers": "2", "num_attention_heads": "4", "num_key_value_heads": "2",
        "head_dim": "8", "rms_norm_eps": "0.000001", "tie_word_embeddings": "true",
        "attention_bias": "true", "mlp_bias": "true", "rope_parameters.rope_theta": "500",
        "rope_parameters.rope_type": "llama3", "rope_parameters.factor": "8",
        "rope_parameters.low_freq_factor": "1", "rope_parameters.high_freq_factor": "4",
        "rope_parameters.original_max_position_embeddings": "64",
    });
    assert_eq!(json!(computation(&fixture("llama"))), expected);
}

#[test]
fn a_field_that_changes_the_result_changes_the_identity() {
    let yarn = json!({"type": "yarn", "factor": 4, "original_max_position_embeddings": 24});
    let yarn_with = |name: &str, value: Value| {
        let mut parameters = yarn.clone();
        parameters["rope_theta"] = json!(100);
        parameters[name] = value;
        json!({"rope_parameters": parameters})
    };
    let cases = [
        ("gemma3", json!({"sliding_window": 9})),
        ("gemma3", json!({"layer_types": null, "sliding_window_pattern": 3})),
        ("gemma3", json!({"query_pre_attn_scalar": 11})),
        ("gemma3", json!({"final_logit_softcapping": null})),
        ("gemma3", json!({"hidden_activation": "gelu"})),
        ("gemma3", json!({"rope_scaling": {"factor": 2}})),
        ("granite", json!({"attention_multiplier": 1})),
        ("granite", json!({"embedding_multiplier": 1})),
        ("granite", json!({"residual_multiplier": 1})),
        ("granite", json!({"logits_scaling": 1})),
        ("lfm2", json!({"norm_eps": 0.1})),
        ("lfm2", json!({"conv_bias": false})),
        ("mistral", json!({"sliding_window": null})),
        ("phi3", json!({"sliding_window": 5})),
        ("phi3", json!({"original_max_position_embeddings": 32})),
        ("phi3", json!({"max_position_embeddings": 200})),
        (
            "qwen2",
            json!({"use_sliding_window": true, "sliding_window": 8, "max_window_layers": 1, "layer_types": null}),
        ),
        ("qwen3_5", json!({"rope_parameters": {"partial_rotary_factor": 0.5}})),
        ("smollm3", json!({"no_rope_layers": [0, 1]})),
        ("smollm3", yarn_with("beta_slow", json!(0.01))),
        ("smollm3", yarn_with("truncate", json!(false))),
        ("smollm3", yarn_with("attention_factor", json!(2))),
    ];
    for (name, changes) in cases {
        let folder = edited(name, CONFIG, changes.clone());
        assert_ne!(computation(folder.path()), computation(&fixture(name)), "{changes}");
        let model = Exported::new(&Checkpoint::open(folder.path()).unwrap()).model();
        assert!(Expected::of(name).error(&mut model.session()) > 1e-4, "{changes}");
    }
}

#[test]
fn tensors_may_lack_the_prefix_of_a_model_with_a_head() {
    let folder = edited("qwen3", CONFIG, json!({"architectures": ["Qwen3Model"]}));
    edit_tensors(&folder.path().join(WEIGHTS), |name, _| *name = name.replacen("model.", "", 1));
    assert_computes(folder.path(), "qwen3");
}

#[test]
fn the_decoder_is_taken_out_of_a_model_that_also_takes_images() {
    for (name, prefix) in
        [("gemma3", "language_model.model."), ("qwen3_5", "model.language_model.")]
    {
        let mut text: Value =
            serde_json::from_slice(&fs::read(fixture(name).join(CONFIG)).unwrap()).unwrap();
        text["final_logit_softcapping"].take();
        let plain = edited(name, CONFIG, text.clone());
        let wrapped = edited(name, CONFIG, json!({}));
        let config = json!({"model_type": name, "text_config": text, "vision_config": {}});
        fs::write(wrapped.path().join(CONFIG), config.to_string()).unwrap();
        let weights = wrapped.path().join(WEIGHTS);
        edit_tensors(&weights, |name, _| *name = name.replacen("model.", prefix, 1));
        let [expected, found] = [plain, wrapped].map(|folder| {
            let model = Exported::new(&Checkpoint::open(folder.path()).unwrap()).model();
            model.session().logits(&[1_u32, 2, 3]).unwrap().to_vec()
        });
        assert_eq!(found, expected);
    }
}

#[test]
fn the_weights_that_a_config_names_win_over_the_usual_file() {
    let folder = edited("qwen3", CONFIG, json!({"transformers_weights": "new.safetensors"}));
    fs::copy(folder.path().join(WEIGHTS), folder.path().join("new.safetensors")).unwrap();
    edit_tensors(&folder.path().join(WEIGHTS), |_, bytes| bytes.fill(0));
    assert_computes(folder.path(), "qwen3");
}

#[test]
fn an_adapter_in_the_checkpoints_folder_is_built_in() {
    let folder = edited("llama", CONFIG, json!({}));
    for file in ["adapter_config.json", "adapter_model.safetensors"] {
        fs::copy(fixture("lora").join(file), folder.path().join(file)).unwrap();
    }
    assert_computes(folder.path(), "lora");
    let slotted = Checkpoint::open(folder.path()).unwrap().lora(Lora::slots(4));
    assert_refused(slotted.to_export(), "has an adapter of its own");
}
