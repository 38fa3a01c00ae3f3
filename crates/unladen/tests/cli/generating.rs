//! Exporting a checkpoint, and generating text with and without an adapter.

use assert_cmd::Command;
use serde_json::Value;

use crate::{Folder, repository};

const GENERATE: &str = "generate m.pte --data m.ptd --max-tokens 24";

/// The tiny Llama checkpoint, with the adapter `lora` inside it, exported with `flags`.
fn exported(flags: &str) -> Folder {
    let folder = Folder::copy_of("tests/checkpoints/llama");
    let adapter = Folder::copy_of("tests/checkpoints/lora").0.keep();
    std::fs::rename(adapter, folder.path("lora")).expect("a move");
    folder.run(&format!("export . --output m.pte {flags} --weights m.ptd"), 0);
    folder
}

/// What transformers answers to "Où?", as a line.
fn reply(fixture: &str) -> String {
    let path = repository().join("tests/checkpoints").join(fixture).join("expected.json");
    let expected: Value =
        serde_json::from_slice(&std::fs::read(path).expect("a file")).expect("JSON");
    format!("{}\n", expected["reply"].as_str().expect("text"))
}

#[test]
fn one_program_answers_with_no_adapter_a_folder_or_a_refitted_file() {
    let folder = exported("--lora-rank 6");
    let (out, statistics) = folder.run(&format!("{GENERATE} --prompt Où?"), 0);
    assert_eq!(out, reply("llama"));
    assert!(statistics.contains("tokens/s"), "{statistics}");
    folder.run("refit m.pte --from lora --weights lora.ptd", 0);
    for adapter in ["--adapter lora", "--overlay lora.ptd"] {
        assert_eq!(folder.run(&format!("{GENERATE} {adapter} --prompt Où?"), 0).0, reply("lora"));
    }
}

#[test]
fn a_fixed_adapter_goes_into_its_own_file() {
    let folder = exported("--adapter lora --weights *lora*=lora.ptd");
    folder.refuses(&format!("{GENERATE} --prompt Où?"), "add --data lora.ptd");
    assert_eq!(folder.run(&format!("{GENERATE} --data lora.ptd --prompt Où?"), 0).0, reply("lora"));
}

#[test]
fn adapters_are_mixed_with_their_weights_by_every_command() {
    let folder = exported("--lora-rank 6");
    let second = Folder::copy_of("tests/checkpoints/rslora").0.keep();
    std::fs::rename(second, folder.path("rslora")).expect("a move");
    let answer = |flags: &str| folder.run(&format!("{GENERATE} {flags} --prompt Où?"), 0).0;
    let mix = "--adapter lora:0.7 --adapter rslora:-0.4";
    assert_eq!(answer(mix), reply("mix"));
    folder.run("refit m.pte --from lora:0.7 --from rslora:-0.4 --weights mix.ptd", 0);
    assert_eq!(answer("--overlay mix.ptd"), reply("mix"));
    folder.run(&format!("export . --output m.pte --weights m.ptd {mix}"), 0);
    assert_eq!(answer(""), reply("mix"));
}

#[test]
fn tensors_that_the_config_does_not_account_for_are_named() {
    let folder = Folder::copy_of("tests/checkpoints/llama");
    let config = String::from_utf8(folder.read("config.json")).expect("text");
    let config = config.replace(r#""mlp_bias": true"#, r#""mlp_bias": false"#);
    std::fs::write(folder.path("config.json"), config).expect("a file");
    let (_, warning) = folder.run("export . --output m.pte", 0);
    assert!(warning.contains("`model.layers.0.mlp.down_proj.bias`"), "{warning}");
}

#[test]
fn a_refit_reads_the_weights_that_the_config_names() {
    let folder = exported("--swappable");
    let config = String::from_utf8(folder.read("config.json")).expect("text");
    let config = config.replacen('{', r#"{"transformers_weights": "new.safetensors","#, 1);
    std::fs::write(folder.path("config.json"), config).expect("a file");
    std::fs::rename(folder.path("model.safetensors"), folder.path("new.safetensors"))
        .expect("a move");
    std::fs::write(folder.path("model.safetensors"), "stale").expect("a file");
    folder.run("refit m.pte --from . --data m.ptd --weights m.ptd", 0);
    assert_eq!(folder.run(&format!("{GENERATE} --prompt Où?"), 0).0, reply("llama"));
}

#[test]
fn the_command_that_a_refusal_suggests_works() {
    let folder = exported("--lora-rank 2 --context 64");
    let generate = format!("{GENERATE} --adapter lora --prompt Où?");
    let (_, error) = folder.run(&generate, 1);
    folder.run(error.rsplit_once("unladen ").expect("a command").1, 0);
    assert_eq!(folder.run(&generate.replace(" m.pt", " m-2.pt"), 0).0, reply("lora"));
}

#[test]
fn a_suggested_command_repeats_the_first_exports_choices_and_replaces_no_file() {
    let folder = exported("--quantize 8da8w --quantize lm_head=none --dtype bf16 --context 64");
    std::fs::write(folder.path("m-2.ptd"), "precious").expect("a file");
    let flags = "--output m-3.pte --weights m-3.ptd --context 64 --quantize 8da8w \
        --quantize 'lm_head=none' --dtype bf16 --lora-rank 4";
    folder.refuses(&format!("{GENERATE} --adapter lora --prompt Où?"), flags);
}

#[test]
fn a_refit_without_data_suggests_a_whole_command_and_spares_the_foundation() {
    let folder = exported("--lora-rank 2");
    let (_, error) = folder.run("refit m.pte --from lora --weights a.ptd", 1);
    folder.run(error.rsplit_once("unladen ").expect("a command").1, 0);
    folder.refuses("refit m-2.pte --from lora --weights m-2.ptd", "would be lost");
    for _ in 0..2 {
        folder.run("refit m-2.pte --from lora --weights a.ptd", 0);
    }
    let generate = GENERATE.replace(" m.pt", " m-2.pt");
    assert_eq!(folder.run(&format!("{generate} --overlay a.ptd --prompt Où?"), 0).0, reply("lora"));
}

#[test]
fn a_token_that_only_the_tokenizer_config_lists_is_one_token() {
    let folder = Folder::copy_of("tests/checkpoints/llama");
    let encode = || {
        let tokenizer = unladen::llm::Tokenizer::open(folder.path("")).expect("a tokenizer");
        tokenizer.encode("<think>").expect("tokens").len()
            - tokenizer.encode("").expect("tokens").len()
    };
    assert!(encode() > 1);
    let config = r#"{"added_tokens_decoder": {"9999": {"content": "<think>", "special": false}}}"#;
    std::fs::write(folder.path("tokenizer_config.json"), config).expect("a file");
    assert_eq!(encode(), 1);
}

/// Standard output and error of a chat with these lines.
#[track_caller]
fn chat(folder: &Folder, lines: String, status: i32) -> (String, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_unladen"));
    command.current_dir(folder.path("")).args(GENERATE.split(' ')).write_stdin(lines);
    let done = command.assert().code(status);
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    (text(&done.get_output().stdout), text(&done.get_output().stderr))
}

#[test]
fn a_chat_that_outgrows_the_context_drops_turns_or_fails() {
    let folder = exported("");
    let (out, log) = chat(&folder, format!("\u{feff}{}", "Où?\n\n".repeat(9)), 0);
    assert!(out.starts_with(&reply("llama")));
    assert_eq!(log.lines().filter(|line| line.starts_with("Read ")).count(), 9);
    assert!(log.contains("dropped the oldest 1 turn"), "{log}");

    let (_, log) = chat(&folder, format!("Où?\n{}\nOù?\n", "x".repeat(100)), 1);
    assert!(log.contains("a larger --context"), "{log}");
}

#[test]
fn messages_tools_and_variables_reach_the_template() {
    let folder = Folder::copy_of("tests/checkpoints/llama");
    let template = "{{ raise_exception([messages[-1], tools, think, style] | tojson) }}";
    for (name, text) in [
        ("chat_template.jinja", template),
        ("tools.json", r#"[{"z": 1, "a": 2}]"#),
        ("messages.json", r#"[{"role": "tool", "content": "3", "id": 7}]"#),
        ("roleless.json", r#"[{"role": "user"}, {"content": "3"}]"#),
    ] {
        std::fs::write(folder.path(name), text).expect("a file");
    }
    folder.run("export . --output m.pte --weights m.ptd", 0);
    let variables = "--template-var think=False --template-var style=terse";
    let line = format!("{GENERATE} --messages messages.json --tools tools.json {variables}");
    let given =
        r#"[{"role": "tool", "content": "3", "id": 7}, [{"z": 1, "a": 2}], false, "terse"]"#;
    folder.refuses(&line, given);
    folder.refuses(&format!("{line} --template-var stile=1"), r#"no variable "stile""#);
    folder.refuses(&format!("{GENERATE} --messages roleless.json"), "roleless.json: message 2");
}

#[test]
fn json_has_the_reply_and_its_log_probabilities() {
    let folder = exported("");
    let json = |flags: &str| -> Value {
        let (out, _) = folder.run(&format!("{GENERATE} --prompt Où? {flags}"), 0);
        serde_json::from_str(&out).expect("JSON")
    };
    let plain = json("--json");
    assert_eq!(plain["text"], reply("llama").strip_suffix('\n').expect("a line"));
    assert_eq!(plain["stop"], "max_tokens");

    let banned = json(&format!("--logprobs 2 --logit-bias {}=-inf", plain["tokens"][0]));
    let first = &banned["logprobs"][0];
    assert_eq!(first["top_logprobs"][0]["id"], plain["tokens"][0]);
    assert_eq!(first["top_logprobs"][1]["logprob"], first["logprob"]);
    assert_eq!(json("--json --temperature 9 --min-p 1")["tokens"], plain["tokens"]);
}

#[test]
fn a_tokenizer_of_another_size_is_named() {
    let folder = exported("");
    let generate = format!("{GENERATE} --raw --prompt a --tokenizer");
    let (_, log) = folder.run(&format!("{generate} tokenizer.json"), 0);
    assert!(log.starts_with("Read "), "{log}");

    let words = serde_json::Map::from_iter((0..300).map(|id| (format!("w{id}"), id.into())));
    let model = serde_json::json!({"type": "WordLevel", "vocab": words, "unk_token": "w0"});
    std::fs::create_dir(folder.path("other")).expect("a folder");
    std::fs::write(folder.path("other/tokenizer.json"), format!(r#"{{"model": {model}}}"#))
        .expect("a file");
    let (_, log) = folder.run(&format!("{generate} other"), 0);
    assert!(log.contains("the tokenizer has 300 tokens and the model 260"), "{log}");
}

#[test]
fn mistakes_are_named() {
    let folder = exported("");
    folder.run(&format!("{GENERATE} --temperature -1"), 2);
    folder.run("export . --output n.pte --lora-rank 4", 2);
    folder.refuses("export . --output n.pte --lora-rank 4 --weights *norm*=n.ptd", "'*lora*=FILE'");
    folder.refuses("export lora --output n.pte", "--adapter");
    folder.refuses("export absent/model.pt2 --output n.pte", "absent/model.pt2");
}

#[test]
fn a_damaged_tokenizer_is_refused_and_an_older_one_gets_advice() {
    let folder = Folder::copy_of("tests/checkpoints/llama");
    std::fs::write(folder.path("tokenizer.json"), r#"{"a":"#).expect("a file");
    folder.refuses("export . --output m.pte", "./tokenizer.json: not a valid tokenizer.json");
    std::fs::rename(folder.path("tokenizer.json"), folder.path("tokenizer.model")).expect("a move");
    let (_, warning) = folder.run("export . --output m.pte", 0);
    assert!(warning.contains("save_pretrained"), "{warning}");
}

#[test]
fn adapters_are_opened_under_the_limits_and_as_folders() {
    let folder = exported("--lora-rank 6");
    folder.refuses("refit m.pte --from lora --weights a.ptd --limit rank=2", "the limit `rank`");
    folder
        .refuses("refit m.pte --from lora/adapter_model.safetensors --weights a.ptd", "its folder");
    let padded = [folder.read("lora/adapter_config.json"), vec![b' '; 1 << 20]].concat();
    std::fs::write(folder.path("lora/adapter_config.json"), padded).expect("a file");
    let generate = format!("{GENERATE} --adapter lora --prompt Où?");
    folder.refuses(&format!("{generate} --limit json_bytes=1MiB"), "adapter_config.json");
    assert_eq!(folder.run(&format!("{generate} --no-mmap"), 0).0, reply("lora"));
}

#[test]
fn an_adapter_that_was_read_outlives_its_file() {
    use unladen::llm::{Adapter, LanguageModel};

    let folder = exported("--lora-rank 6");
    let adapter = Adapter::read(folder.path("lora"), unladen::Limits::default()).expect("LoRA");
    std::fs::write(folder.path("lora/adapter_model.safetensors"), "").expect("a file");
    let module = unladen::Module::builder(folder.path("m.pte")).data(folder.path("m.ptd"));
    let model = LanguageModel::new(&module.open().expect("a module")).expect("a model");
    assert!(model.with_adapter(&adapter).is_ok());
}

#[test]
fn a_reply_follows_a_regular_expression_or_a_schema() {
    let folder = exported("");
    let generate = |flags: &str| folder.run(&format!("{GENERATE} --prompt Où? {flags}"), 0).0;
    assert!(["oui\n", "non\n"].contains(&generate("--regex oui|non").as_str()));
    std::fs::write(folder.path("schema.json"), "\u{feff}{\"const\": \"é\"}\r\n").unwrap();
    assert_eq!(generate("--json-schema schema.json"), "\"é\"\n");
    folder.refuses(&format!("{GENERATE} --prompt x --regex ("), "cannot be enforced");
}
