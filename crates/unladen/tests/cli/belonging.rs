//! Files that are mixed up, from the relatives that `tests/scripts/lineage.py` writes.

use std::fs;

use serde_json::Value;

use crate::Folder;

const BACKENDS: [&str; 3] = ["xnn", "portable", "executor"];

/// Each of `names`, exported as a swappable `NAME.pte` and `NAME.ptd`.
fn exported(names: &[&str], backend: &str) -> Folder {
    let folder = Folder::copy_of("tests/lineage");
    for name in names {
        let files = format!("--output {name}.pte --weights {name}.ptd");
        folder.run(&format!("export {name}.pt2 --swappable --backend {backend} {files}"), 0);
    }
    folder
}

impl Folder {
    fn answer(&self, files: &str) -> String {
        self.run(&format!("run {files} --input x.safetensors"), 0).0
    }

    #[track_caller]
    fn gives_no_answer(&self, files: &str, words: &str) {
        self.refuses(&format!("run {files} --input x.safetensors"), words);
    }

    fn inspected(&self, file: &str, field: &str) -> Value {
        let (json, _) = self.run(&format!("inspect {file} --json"), 0);
        serde_json::from_str::<Value>(&json).unwrap()[0][field].take()
    }

    /// Replaces the text `old` in one of the folder's files.
    fn edit(&self, name: &str, old: &str, new: &str) {
        let text = fs::read_to_string(self.path(name)).unwrap();
        assert!(text.contains(old));
        fs::write(self.path(name), text.replace(old, new)).unwrap();
    }

    /// Changes the first number of one tensor of a safetensors file a little.
    fn retrain(&self, name: &str, key: &str) {
        let mut file = self.read(name);
        let map = unladen::data::open(unladen::Source::memory(file.clone())).unwrap();
        let tensor = map.require(key).unwrap().bytes().to_vec();
        let at = file.windows(tensor.len()).position(|bytes| bytes == tensor).unwrap();
        file[at] ^= 0x55;
        fs::write(self.path(name), file).unwrap();
    }
}

/// Files in the field name these, so they can never change.
#[test]
fn an_identity_is_the_same_in_every_release_and_for_every_backend() {
    const OF_ARCHIVE: &str = "95e7025d8dc16e2b3b753332b270b40f57ad8068133c29fe124878def6256cda";
    const OF_CONFIG: &str = "a176600412a2597e1cf1ef30dacb29b1d4cad8d3b69d1e30eb37a44e34f969d4";
    for backend in BACKENDS {
        let folder = exported(&["base", "tuned"], backend);
        for program in ["base.pte", "tuned.pte"] {
            assert_eq!(folder.inspected(program, "identity"), OF_ARCHIVE);
        }
        assert_eq!(folder.inspected("base.ptd", "identities")[0], OF_ARCHIVE);
    }
    let folder = Folder::copy_of("tests/checkpoints/llama");
    for flags in ["", "--quantize 8da8w --context 16", "--lora-rank 2 --swappable"] {
        folder.run(&format!("export . --output a.pte --weights a.ptd {flags}"), 0);
        assert_eq!(folder.inspected("a.pte", "identity"), OF_CONFIG);
    }
}

#[test]
fn the_weights_of_another_graph_are_refused_in_any_container() {
    for backend in BACKENDS {
        let folder = exported(&["base", "new_head", "rescaled"], backend);
        assert_eq!(
            folder.answer("base.pte --data new_head.ptd"),
            folder.answer("new_head.pte --data new_head.ptd")
        );
        folder.run("convert rescaled.ptd rescaled.safetensors", 0);
        folder.run("convert rescaled.safetensors again.ptd", 0);
        folder.run("split rescaled.pte --data again.ptd --output s.pte --weights split.ptd", 0);
        for file in ["rescaled.ptd", "rescaled.safetensors", "again.ptd", "split.ptd"] {
            let words = format!("{file} was written for another model than base.pte");
            folder.gives_no_answer(&format!("base.pte --data {file}"), &words);
            folder.gives_no_answer(&format!("base.pte --data base.ptd --overlay {file}"), &words);
            assert!(folder.run(&format!("check base.pte --data {file}"), 1).0.contains(&words));
            folder.refuses(&format!("merge base.pte --data {file} --output m.pte"), &words);
        }
    }
}

#[test]
fn one_backbone_serves_programs_of_other_graphs() {
    for backend in BACKENDS {
        let folder = Folder::copy_of("tests/lineage");
        for (name, source) in [("a", "base"), ("b", "rescaled_on_same_body"), ("c", "rescaled")] {
            let files = format!("--weights head.*={name}-head.ptd --weights {name}-body.ptd");
            let flags = format!("--swappable --backend {backend} --output {name}.pte");
            folder.run(&format!("export {source}.pt2 {flags} {files}"), 0);
        }
        assert_eq!(
            folder.answer("b.pte --data b-head.ptd --data a-body.ptd"),
            folder.answer("b.pte --data b-head.ptd --data b-body.ptd")
        );
        folder.gives_no_answer("c.pte --data c-head.ptd --data a-body.ptd", "another model");
    }
}

#[test]
fn weights_that_stay_in_the_program_are_part_of_its_identity() {
    let folder = Folder::copy_of("tests/lineage");
    for name in ["base", "tuned"] {
        let files = format!("--output {name}.pte --weights body.*={name}.ptd");
        folder.run(&format!("export {name}.pt2 --swappable {files}"), 0);
    }
    folder.gives_no_answer("base.pte --data tuned.ptd", "another model");
}

#[test]
fn an_update_applies_only_to_its_base_and_updates_chain() {
    let folder = exported(&["base"], "xnn");
    folder.run("refit base.pte --from new_head.pt2 --weights v2.ptd", 0);
    folder.run("refit base.pte --from tuned.pt2 --weights v3.ptd", 0);
    folder.run("diff base.ptd v2.ptd --output 1to2.ptd", 1);
    folder.run("diff v2.ptd v3.ptd --output 2to3.ptd", 1);
    folder.run("refit base.pte --from new_head.pt2 --data base.ptd --weights head.*=head.ptd", 0);
    folder.run("convert base.ptd base.safetensors", 0);

    let second = folder.answer("base.pte --data v2.ptd");
    let third = folder.answer("base.pte --data v3.ptd");
    for update in ["1to2.ptd", "head.ptd"] {
        for base in ["base.ptd", "base.safetensors"] {
            let files = format!("base.pte --data {base} --overlay {update}");
            assert_eq!(folder.answer(&files), second);
            assert_eq!(folder.answer(&format!("{files} --overlay 2to3.ptd")), third);
        }
        let words = format!("the overlay {update} updates other weights than v3.ptd");
        folder.gives_no_answer(&format!("base.pte --data v3.ptd --overlay {update}"), &words);
    }
    folder.gives_no_answer("base.pte --data base.ptd --overlay 2to3.ptd", "other weights");

    // Without `--data`, a refit knows no base.
    folder.run("refit base.pte --from new_head.pt2 --weights head.*=free.ptd", 0);
    folder.answer("base.pte --data v3.ptd --overlay free.ptd");
}

#[test]
fn a_base_without_checksums_is_hashed() {
    let folder = Folder::copy_of("examples/digits");
    folder.run("diff digits.ptd retrained.safetensors --output update.ptd", 1);
    let run = "run digits.pte --overlay update.ptd --input seven.safetensors --data";
    folder.run(&format!("{run} digits.ptd"), 0);
    folder.refuses(&format!("{run} retrained.safetensors"), "2 of the 6 entries of its base");
}

#[test]
fn a_refit_says_where_another_graph_or_config_differs() {
    let folder = exported(&["base"], "xnn");
    let words = "its graph differs from the program's at step 3: aten.mul";
    folder.refuses("refit base.pte --from rescaled.pt2 --weights new.ptd", words);

    let folder = Folder::copy_of("tests/checkpoints/llama");
    folder.run("export . --swappable --output a.pte --weights a.ptd", 0);
    folder.edit("config.json", r#""attention_dropout": 0.0"#, r#""attention_dropout": 0.1"#);
    folder.edit("config.json", r#""rms_norm_eps": 1e-06,"#, "");
    folder.run("refit a.pte --from . --weights b.ptd", 0);
    folder.edit("config.json", "500.0", "7.0");
    folder
        .refuses("refit a.pte --from . --weights b.ptd", "rope_theta` is 7 in its config, but 500");
}

#[test]
fn a_refit_refuses_nan() {
    let folder = Folder::swappable_digits();
    let mut file = folder.read("retrained.safetensors");
    let last = file.len() - 4;
    file[last..].copy_from_slice(&f32::NAN.to_le_bytes());
    fs::write(folder.path("diverged.safetensors"), file).unwrap();
    folder.refuses("refit a.pte --from diverged.safetensors --weights b.ptd", "holds NaN");
    assert!(!folder.path("b.ptd").exists());
}

#[test]
fn a_data_file_of_no_use_is_refused() {
    let folder = Folder::swappable_digits();
    folder.run("export digits.pt2 --output whole.pte", 0);
    let run = "run whole.pte --input seven.safetensors --data retrained.safetensors";
    folder.refuses(run, "whole.pte uses nothing in retrained.safetensors");
    folder.run("check whole.pte --data retrained.safetensors", 1);
}

#[test]
fn a_fine_tune_that_the_program_would_ignore_is_refused() {
    let folder = exported(&["new_head"], "xnn");
    folder.run("export base.pt2 --output whole.pte", 0);
    folder.run("export base.pt2 --output hashed.pte --weights hashed.ptd", 0);
    folder.run("export new_head.pt2 --output other.pte --weights other.ptd", 0);
    folder.gives_no_answer("whole.pte --data other.ptd", "uses nothing in other.ptd");
    let files = "hashed.pte --data hashed.ptd --data new_head.ptd";
    folder.gives_no_answer(files, "uses nothing in new_head.ptd");
    assert_eq!(folder.answer("whole.pte --data hashed.ptd"), folder.answer("whole.pte"));
}

#[test]
fn an_adapter_without_its_slots_is_refused_as_data() {
    let folder = Folder::copy_of("tests/checkpoints/llama");
    let export = "export . --output a.pte --weights *lora*=slots.ptd --weights a.ptd --lora-rank 2";
    folder.run(export, 0);
    folder.run("export . --output none.pte --weights none.ptd", 0);
    let export = "export . --output few.pte --weights *lora*=few.ptd --weights b.ptd --lora-rank 2";
    folder.run(&format!("{export} --lora-targets q_proj"), 0);
    let generate = "generate --data a.ptd --data slots.ptd --prompt hi --max-tokens 1";
    folder.run(&format!("{generate} a.pte"), 0);
    folder.refuses(&format!("{generate} none.pte"), "uses nothing in slots.ptd");
    folder.refuses(&format!("{generate} few.pte"), "has no slot for");
}

#[test]
fn an_update_of_some_slots_needs_the_others_as_they_were() {
    let folder = Folder::copy_of("tests/checkpoints/llama");
    let adapter = Folder::copy_of("tests/checkpoints/lora");
    fs::rename(adapter.path(""), folder.path("lora")).unwrap();
    folder.run("export . --swappable --output a.pte --weights empty.ptd --lora-rank 8", 0);
    let fill_slots = |output: &str| {
        folder.run("refit a.pte --from lora --weights lora.ptd", 0);
        folder.run("convert lora.ptd slots.safetensors", 0);
        folder.run(
            &format!("refit a.pte --from slots.safetensors --data empty.ptd --weights {output}"),
            0,
        );
    };
    fill_slots("v1.ptd");
    let slot = "base_model.model.model.layers.0.self_attn.q_proj.lora_B.weight";
    folder.retrain("lora/adapter_model.safetensors", slot);
    fill_slots("v2.ptd");
    folder.run("diff v1.ptd v2.ptd --output update.ptd", 1);
    let generate = "generate a.pte --overlay update.ptd --prompt hi --max-tokens 1 --data";
    folder.run(&format!("{generate} v1.ptd"), 0);
    folder.refuses(&format!("{generate} empty.ptd"), "updates other weights");
}

#[test]
fn an_update_still_applies_after_tools_have_moved_its_base() {
    let folder = exported(&["base", "new_head", "tuned"], "portable");
    folder.run("diff base.ptd new_head.ptd --output update.ptd", 1);
    let updated = folder.answer("base.pte --data new_head.ptd");

    let models = ["base", "new_head", "tuned"].map(|it| format!("--model {it}={it}.pte,{it}.ptd"));
    folder.run(&format!("share {} --common common.ptd --output out", models.join(" ")), 0);
    let shared = "out/base.pte --data common.ptd --data out/base.ptd --overlay update.ptd";
    assert_eq!(folder.answer(shared), updated);

    folder.run("split base.pte --data base.ptd --output s.pte --weights head.*=s.ptd", 0);
    assert_eq!(folder.answer("s.pte --data s.ptd --overlay update.ptd"), updated);
    folder.run("split tuned.pte --data tuned.ptd --output t.pte --weights head.*=t.ptd", 0);
    folder.gives_no_answer("t.pte --data t.ptd --overlay update.ptd", "another model");
}

#[test]
fn a_retrained_part_does_not_replace_the_whole() {
    let folder = Folder::copy_of("tests/lineage");
    folder.run("export base.pt2 --output base.pte --weights whole.ptd", 0);
    folder
        .refuses("export new_head.pt2 --output b.pte --weights head.*=whole.ptd", "would be lost");
    folder.run("export new_head.pt2 --output base.pte --weights head.*=whole.ptd", 0);
}

#[test]
fn a_call_in_which_squeeze_would_drop_a_dynamic_dimension_is_refused() {
    let folder = Folder::copy_of("tests/lineage");
    folder.run("export squeezed.pt2 --output a.pte", 0);
    folder.answer("a.pte");
    folder.refuses("run a.pte --input one_row.safetensors", "that is squeezed is not 1");
}

#[test]
fn an_archive_opens_whatever_it_was_saved_as() {
    Folder::copy_of("tests/lineage").run("export resnet18.pt2 --output a.pte", 0);
}

#[test]
fn an_adapter_warns_on_another_foundation() {
    let folder = Folder::copy_of("tests/checkpoints/llama");
    let adapter = Folder::copy_of("tests/checkpoints/lora");
    fs::rename(adapter.path(""), folder.path("lora")).unwrap();
    folder.run("export . --output a.pte --weights a.ptd --lora-rank 8", 0);
    folder.run("export . --output q.pte --weights q.ptd --lora-rank 8 --quantize 8da8w", 0);
    folder.retrain("model.safetensors", "model.norm.weight");
    folder.run("export . --output b.pte --weights b.ptd --lora-rank 8", 0);
    folder.run("refit a.pte --from lora --weights lora.ptd", 0);
    for (name, is_another) in [("a", false), ("q", false), ("b", true)] {
        let files = format!("{name}.pte --data {name}.ptd --overlay lora.ptd");
        let (_, said) = folder.run(&format!("generate {files} --prompt hi --max-tokens 1"), 0);
        assert_eq!(said.contains("another foundation"), is_another, "{name}: {said}");
    }
}

#[test]
fn export_and_refit_both_prefer_a_single_file_to_an_index() {
    let folder = Folder::copy_of("tests/checkpoints/llama");
    folder.run("export . --swappable --output a.pte --weights a.ptd", 0);
    folder.run("convert model.safetensors model.safetensors.index.json", 0);
    folder.retrain("model.safetensors", "model.norm.weight");
    folder.run("export . --swappable --output b.pte --weights b.ptd", 0);
    folder.run("refit a.pte --from . --weights c.ptd", 0);
    folder.run("diff b.ptd c.ptd", 0);
    folder.run("diff a.ptd c.ptd", 1);
}
