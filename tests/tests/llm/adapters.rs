//! Fixed adapters and slots.

use std::fs;

use serde_json::json;
use unladen::data::NamedDataMap;
use unladen::data::write::write_safetensors;
use unladen::export::{Route, WeightFormat};
use unladen::llm::{Adapter, Checkpoint, LanguageModel, Lora, Stop};
use unladen::{Layout, ScalarType, TensorView};

use crate::{Expected, Exported, assert_refused, at_most, checkpoint, edited, fixture};

const ADAPTERS: [&str; 3] = ["lora", "rslora", "patterns"];
const CONFIG: &str = "adapter_config.json";

fn adapter(name: &str) -> Adapter {
    Adapter::open(fixture(name)).unwrap()
}

fn slots(rank: usize, targets: &[&str]) -> Lora {
    Lora::slots_in(rank, targets.iter().copied())
}

fn with_slots(rank: usize, targets: &[&str]) -> Exported {
    Exported::new(&checkpoint("llama").lora(slots(rank, targets)))
}

#[test]
fn fixed_adapters_match_peft() {
    for name in ADAPTERS {
        let exported = Exported::with_lora(&checkpoint("llama").lora(Lora::Fixed(adapter(name))));
        Expected::of(name).check(&mut exported.model().session());
    }
}

#[test]
fn the_foundation_file_is_the_same_with_any_adapter_or_none() {
    let formats: [fn(Checkpoint) -> Checkpoint; 2] = [|it| it, |it| it.format(WeightFormat::Int4)];
    for format in formats {
        let foundation = |exported: Exported| fs::read(exported.path("model.ptd")).unwrap();
        let plain = foundation(Exported::new(&format(checkpoint("llama"))));
        let fixed = ADAPTERS.map(|name| Lora::Fixed(adapter(name)));
        for lora in fixed.into_iter().chain([slots(8, &[])]) {
            assert!(
                foundation(Exported::with_lora(&format(checkpoint("llama")).lora(lora))) == plain
            );
        }
    }
}

#[test]
fn slots_take_any_adapter_up_to_their_rank_or_none() {
    for rank in [4, 9] {
        let foundation = with_slots(rank, &[]).model();
        let (mut session, mut model) = (foundation.session(), foundation.clone());
        for name in ADAPTERS {
            model = model.with_adapter(&adapter(name)).unwrap();
            session.switch(&model).unwrap();
            Expected::of(name).check(&mut session);
        }
        session.switch(&foundation).unwrap();
        Expected::of("llama").check(&mut session);
    }
}

#[test]
fn sessions_on_other_threads_have_their_own_adapters() {
    let foundation = with_slots(4, &[]).model();
    let threads = ADAPTERS.map(|name| {
        let mut session = foundation.with_adapter(&adapter(name)).unwrap().session();
        std::thread::spawn(move || Expected::of(name).check(&mut session))
    });
    threads.into_iter().for_each(|thread| thread.join().unwrap());
}

#[test]
fn switching_clears_the_cache_unless_asked_to_keep_it() {
    let (foundation, prompt) = (with_slots(4, &[]).model(), [5_u32, 6, 7]);
    let adapted = foundation.with_adapter(&adapter("lora")).unwrap();
    let mut session = foundation.session();
    session.logits(&prompt).unwrap();
    let plain = session.logits(&prompt).unwrap().to_vec();
    session.switch_keeping_cache(&adapted).unwrap();
    assert_eq!(session.generate(&prompt, &at_most(1)).unwrap().reused_tokens, 2);
    session.switch_keeping_cache(&foundation).unwrap();
    assert_eq!(session.logits(&prompt).unwrap(), plain);
    session.switch(&adapted).unwrap();
    assert_eq!(session.generate(&prompt, &at_most(1)).unwrap().reused_tokens, 0);
}

#[test]
fn an_adapters_template_and_stop_tokens_win_also_once_it_is_a_data_file() {
    let expected = Expected::of("lora");
    let stop = expected.reply_tokens[0];
    let folder = edited("lora", "generation_config.json", json!({"eos_token_id": stop}));
    fs::write(
        folder.path().join("chat_template.jinja"),
        "<{{ messages[0].content }}{{ eos_token }}",
    )
    .unwrap();
    let (exported, adapter) = (with_slots(4, &[]), Adapter::open(folder.path()).unwrap());
    let (module, file) = (exported.module(), exported.path("own.ptd"));
    adapter.write(&module, [Route::rest(&file)]).unwrap();
    assert!(unladen::data::open(&file).unwrap().get("unladen.llm.tokenizer").is_none());

    let prompt = exported.model().tokenizer().encode_chat(&expected.messages()).unwrap();
    let overlaid = LanguageModel::new(&module.with_overlay(&file).unwrap()).unwrap();
    let of_module = LanguageModel::new(&module.with_adapter(&adapter).unwrap()).unwrap();
    for model in [exported.model().with_adapter(&adapter).unwrap(), overlaid, of_module] {
        assert_eq!(model.tokenizer().render_chat(&expected.messages()).unwrap(), "< Où? </s>");
        assert!(expected.error(&mut model.session()) < 1e-4);
        let reply = model.session().generate(&prompt, &at_most(9)).unwrap();
        assert_eq!((reply.stop, reply.tokens), (Stop::EndToken, vec![stop]));
    }
}

#[test]
fn an_adapter_that_does_not_fit_is_told_the_slots_that_would() {
    let refusal = |exported: Exported| exported.model().with_adapter(&adapter("lora"));
    assert_refused(
        refusal(with_slots(2, &["q_proj", "v_proj"])),
        "slots of rank 4 in q_proj, v_proj",
    );
    assert_refused(
        refusal(with_slots(8, &["up_proj"])),
        "slots of rank 8 in q_proj, up_proj, v_proj",
    );
    let plain = Exported::new(&checkpoint("llama").format(WeightFormat::Int8));
    assert_refused(refusal(plain), "slots of rank 4");
    assert_refused(
        checkpoint("llama").lora(slots(4, &["proj"])).to_export(),
        "down_proj,embed_tokens,gate_proj",
    );
}

#[test]
fn an_export_is_the_same_wherever_its_checkpoint_lies() {
    let elsewhere = tempfile::tempdir().unwrap();
    let moved = elsewhere.path().join("llama");
    fs::rename(edited("llama", "config.json", json!({})).keep(), &moved).unwrap();
    let first = with_slots(4, &[]);
    let second = Exported::new(&Checkpoint::open(moved).unwrap().lora(slots(4, &[])));
    for file in ["model.pte", "model.ptd"] {
        assert!(fs::read(first.path(file)).unwrap() == fs::read(second.path(file)).unwrap());
    }
}

#[test]
fn tensors_that_match_no_layer_are_refused_by_name() {
    let fixed = |checkpoint: Checkpoint| checkpoint.lora(Lora::Fixed(adapter("lora"))).to_export();
    let shallow = edited("llama", "config.json", json!({"num_hidden_layers": 1}));
    assert_refused(
        fixed(Checkpoint::open(shallow.path()).unwrap()),
        "layers.1.self_attn.q_proj.lora_A",
    );
    assert_refused(
        fixed(checkpoint("qwen3")),
        "adapts a [32, 32] layer, but the model's is [64, 32]",
    );

    let folder = edited("lora", CONFIG, json!({}));
    fs::copy(fixture("llama/model.safetensors"), folder.path().join("adapter_model.safetensors"))
        .unwrap();
    assert_refused(Adapter::open(folder.path()), "has no LoRA matrices");
}

#[test]
fn options_that_are_on_and_not_implemented_are_refused() {
    let cases = [
        (json!({"use_dora": true}), "DoRA"),
        (json!({"lora_bias": true}), "lora_bias"),
        (json!({"trainable_token_indices": [3]}), "trainable_token_indices"),
        (json!({"init_lora_weights": "pissa_niter_4"}), "pissa"),
        (json!({"init_lora_weights": "olora"}), "olora"),
        (json!({"init_lora_weights": "loftq", "loftq_config": {"loftq_bits": 4}}), "loftq"),
        (json!({"peft_type": "IA3"}), "IA3"),
        (json!({"alora_invocation_tokens": [3]}), "alora"),
        (json!({"r": 5}), "rank 5"),
    ];
    for (changes, words) in cases {
        assert_refused(Adapter::open(edited("lora", CONFIG, changes).path()), words);
    }
    let inert = json!({"init_lora_weights": "mica", "bias": "all", "lora_dropout": 0.1, "modules_to_save": ["score"], "base_model_name_or_path": "other/name"});
    let adapter = Adapter::open(edited("lora", CONFIG, inert).path()).unwrap();
    Expected::of("lora")
        .check(&mut with_slots(4, &[]).model().with_adapter(&adapter).unwrap().session());
}

/// A copy of an adapter in which the tensor `key` is zeros of `shape`.
fn with_zeros(name: &str, key: &str, shape: &[usize]) -> unladen::llm::Result<Adapter> {
    const WEIGHTS: &str = "adapter_model.safetensors";
    let folder = edited(name, CONFIG, json!({"bias": "all"}));
    let old = unladen::data::open(fixture(name).join(WEIGHTS)).unwrap();
    let (entries, layout) = (old.entries(), Layout::new(ScalarType::F32, shape).unwrap());
    let zeros = vec![0; layout.byte_len()];
    let kept = entries.iter().filter(|(other, _)| *other != key);
    let tensors = kept.map(|(key, entry)| (*key, *entry.layout().unwrap(), &entry.bytes()[..]));
    let tensors = tensors.chain([(key, layout, &zeros[..])]);
    let tensors =
        tensors.map(|(key, layout, bytes)| (key, TensorView::from_bytes(layout, bytes).unwrap()));
    let mut file = fs::File::create(folder.path().join(WEIGHTS)).unwrap();
    write_safetensors(&mut file, tensors, &Default::default()).unwrap();
    Adapter::open(folder.path())
}

#[test]
fn a_saved_head_needs_no_room_if_it_is_the_foundations() {
    let fixed = |adapter| checkpoint("llama").lora(Lora::Fixed(adapter));
    let slotted = with_slots(2, &["q_proj", "lm_head"]).model();
    let models = [
        Exported::with_lora(&fixed(adapter("head"))).model(),
        slotted.with_adapter(&adapter("head")).unwrap(),
    ];
    models.iter().for_each(|model| Expected::of("head").check(&mut model.session()));
    assert_refused(with_slots(2, &[]).model().with_adapter(&adapter("head")), "k_proj, lm_head");

    let trained =
        with_zeros("head", "base_model.model.lm_head.base_layer.weight", &[260, 32]).unwrap();
    assert_refused(slotted.with_adapter(&trained), "is not the foundation's");
}

#[test]
fn a_saved_parameter_must_be_one_of_the_models() {
    let fixed = |key: &str, len| {
        let adapter = with_zeros("lora", &format!("base_model.model.{key}"), &[len]).unwrap();
        checkpoint("llama").lora(Lora::Fixed(adapter)).to_export()
    };
    assert_refused(fixed("score.bias", 2), "`score.bias` matches no parameter");
    assert_refused(fixed("model.norm.weight", 31), "the model needs [32]");
}

#[test]
fn a_module_to_save_that_the_file_lacks_is_named_if_the_model_has_it() {
    let foundation = with_slots(4, &[]).model();
    let with_saved = |module: &str| {
        let folder = edited("lora", CONFIG, json!({"modules_to_save": [module]}));
        foundation.with_adapter(&Adapter::open(folder.path()).unwrap())
    };
    assert_refused(with_saved("lm_head"), "`modules_to_save`");
    Expected::of("lora").check(&mut with_saved("classifier").unwrap().session());
}

#[test]
fn an_alpha_that_no_f32_holds_is_refused() {
    let folder = edited("lora", CONFIG, json!({"lora_alpha": 1e39}));
    assert_refused(Adapter::open(folder.path()), "`lora_alpha`");
}
