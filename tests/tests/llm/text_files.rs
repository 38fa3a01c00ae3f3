//! Configs, indexes and templates as editors, shells and Python save them.

use std::fs;
use std::path::Path;

use serde_json::{Map, Value, json};
use unladen::llm::{Adapter, Checkpoint, Lora, Tokenizer};
use unladen::weights::DataFile;

use crate::{Expected, Exported, assert_refused, checkpoint, edited, fixture};

type Saving = fn(&str) -> Vec<u8>;

const SAVINGS: [Saving; 3] = [
    |text| format!("\u{feff}{}", text.replace('\n', "\r\n")).into(),
    |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
    |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_be_bytes).collect(),
];

/// The object with its keys in reverse, after fields that only Python's `json` writes.
fn respelled(text: &str) -> String {
    let fields: Map<String, Value> = serde_json::from_str(text).unwrap();
    let fields = fields.iter().rev().map(|(name, value)| format!(",\n\t{name:?}: {value}"));
    let strange = r#""a": NaN, "b": [Infinity, -Infinity], "c": null"#;
    format!("{{{strange}{}}}\n\n", String::from_iter(fields))
}

fn save_again(folder: &Path, saving: Saving) {
    for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.to_str().unwrap();
        if name.ends_with(".json") || name.ends_with(".jinja") {
            let text = fs::read_to_string(&path).unwrap();
            let text = if name.ends_with("config.json") { respelled(&text) } else { text };
            fs::write(path, saving(&text)).unwrap();
        }
    }
}

#[test]
fn a_checkpoint_gives_the_same_results_however_its_text_is_saved() {
    for saving in SAVINGS {
        let nulls = json!({"head_dim": null, "hidden_act": null, "quantization_config": null});
        let folder = edited("qwen2", "config.json", nulls);
        save_again(folder.path(), saving);
        let exported = Exported::new(&Checkpoint::open(folder.path()).unwrap());
        Expected::of("qwen2").check(&mut exported.model().session());
        assert_eq!(Tokenizer::open(folder.path()).unwrap().encode("!").unwrap(), [256, 0]);
        assert_eq!(
            DataFile::open_checkpoint(folder.path(), Default::default()).unwrap().1.len(),
            2
        );
    }
}

#[test]
fn so_does_an_adapter() {
    for saving in SAVINGS {
        let folder = edited("patterns", "adapter_config.json", json!({"use_rslora": null}));
        save_again(folder.path(), saving);
        let lora = Lora::Fixed(Adapter::open(folder.path()).unwrap());
        let exported = Exported::with_lora(&checkpoint("llama").lora(lora));
        Expected::of("patterns").check(&mut exported.model().session());
    }
}

#[test]
fn a_file_that_cannot_be_used_is_named_with_the_cause() {
    let config = fs::read_to_string(fixture("llama/config.json")).unwrap();
    let with = |old: &str, new: &str| config.replace(old, new).into_bytes();
    let pointer = || b"version https://git-lfs.github.com/spec/v1\n".to_vec();
    for (file, bytes, cause) in [
        ("config.json", with("\"hidden_size\": 32", "\"hidden_size\": null"), "`hidden_size`: "),
        ("config.json", with("1e-06", "NaN"), "`rms_norm_eps`: expected a finite number"),
        ("config.json", with("500.0", "Infinity"), "`rope_theta`: expected a finite"),
        (
            "config.json",
            with("\"bfloat16\"", "\"bfloat16\","),
            "not valid JSON: trailing comma at line",
        ),
        ("config.json", with("\"silu\"", &"[".repeat(100_000)), "`hidden_act`"),
        ("config.json", Vec::new(), "this is an empty file"),
        ("generation_config.json", br#"{"eos_token_id": "2"}"#.into(), "`eos_token_id`: expected"),
        ("tokenizer_config.json", b"[]".into(), "expected an object"),
        ("chat_template.jinja", b"caf\xe9".into(), "not valid UTF-8"),
        ("tokenizer.json", pointer(), "git lfs pull"),
        ("model.safetensors", pointer(), "git lfs pull"),
    ] {
        let folder = edited("llama", "config.json", json!({}));
        fs::write(folder.path().join(file), bytes).unwrap();
        let export = || Checkpoint::open(folder.path()).and_then(|it| it.to_export());
        assert_refused(export(), &format!("{file}: "));
        assert_refused(export(), cause);
    }
}

#[test]
fn a_llama_tokenizers_config_says_what_goes_around_plain_text() {
    for (class, start, end, expected) in [
        ("LlamaTokenizerFast", json!(false), json!(null), &[0][..]),
        ("LlamaTokenizer", json!(true), json!(true), &[256, 0, 257]),
        ("LlamaTokenizer", json!(null), json!(null), &[256, 0]),
        ("Qwen2Tokenizer", json!(false), json!(true), &[256, 0]),
    ] {
        let changes =
            json!({"tokenizer_class": class, "add_bos_token": start, "add_eos_token": end});
        let folder = edited("llama", "tokenizer_config.json", changes);
        let model = Exported::new(&Checkpoint::open(folder.path()).unwrap()).model();
        assert_eq!(model.tokenizer().encode("!").unwrap(), expected, "{class}");
    }
}
