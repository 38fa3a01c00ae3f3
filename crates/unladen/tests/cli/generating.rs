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
fn the_command_that_a_refusal_suggests_works() {
    let folder = exported("--lora-rank 2 --context 64");
    let generate = format!("{GENERATE} --adapter lora --prompt Où?");
    let (_, error) = folder.run(&generate, 1);
    folder.run(error.rsplit_once("unladen ").expect("a command").1, 0);
    assert_eq!(folder.run(&generate.replace(" m.pt", " m-2.pt"), 0).0, reply("lora"));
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

#[test]
fn a_chat_goes_on_until_the_context_is_full() {
    let folder = exported("");
    let mut command = Command::new(env!("CARGO_BIN_EXE_unladen"));
    let typed = format!("\u{feff}{}", "Où?\n\n".repeat(9));
    command.current_dir(folder.path("")).args(GENERATE.split(' ')).write_stdin(typed);
    let done = command.output().expect("a process");
    assert!(done.stdout.starts_with(reply("llama").as_bytes()));
    let error = String::from_utf8_lossy(&done.stderr);
    assert!(error.contains("a larger --context"), "{error}");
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
