//! Adapters on programs from a `.pt2`, against the logits that PEFT gave.

use crate::Folder;

const TASKS: [&str; 3] = ["sentiment", "spam", "urgency"];

fn exported(source_and_flags: &str) -> Folder {
    let folder = Folder::copy_of("tests/tasks");
    folder.run(&format!("export {source_and_flags} --output m.pte --weights m.ptd"), 0);
    folder
}

fn logits(folder: &Folder, file: &str) -> Vec<f32> {
    let entry = unladen::data::open(folder.path(file)).unwrap().get("0").unwrap();
    entry.bytes().as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect()
}

/// The largest difference between a run with `flags` and what PyTorch gave for `task`.
fn error(folder: &Folder, flags: &str, task: &str) -> f32 {
    folder.run(
        &format!("run m.pte --data m.ptd {flags} --input ids.safetensors -o y.safetensors"),
        0,
    );
    let expected = logits(folder, &format!("{task}.safetensors"));
    let pairs = logits(folder, "y.safetensors").into_iter().zip(expected);
    pairs.map(|(found, expected)| (found - expected).abs()).max_by(f32::total_cmp).unwrap()
}

#[test]
fn three_tasks_run_on_slots_and_on_the_layers_of_an_exported_peft_model() {
    for export in [
        "encoder.pt2 --lora-rank 4 --lora-targets q_lin,v_lin",
        "encoder.pt2 --lora-rank 6 --backend portable",
        "peft.pt2 --swappable",
    ] {
        let folder = exported(export);
        assert!(error(&folder, "", "encoder") < 1e-4, "{export}");
        for task in TASKS {
            assert!(error(&folder, "", task) > 1e-2, "{export} {task}");
            assert!(error(&folder, &format!("--overlay {task}"), task) < 1e-4, "{export} {task}");
            folder.run(&format!("check m.pte --data m.ptd --overlay {task}"), 0);
            folder.run(&format!("refit m.pte --from {task} --weights task.ptd"), 0);
            assert!(error(&folder, "--overlay task.ptd", task) < 1e-4, "{export} {task}");
        }
    }
}

#[test]
fn a_classifier_is_stored_as_the_program_stores_its_own() {
    let folder = exported("encoder.pt2 --lora-rank 4 --dtype f16");
    assert!(error(&folder, "--overlay spam", "spam") < 1e-2);
    folder.run("refit m.pte --from spam --weights spam.ptd", 0);
    let overlay = unladen::data::open(folder.path("spam.ptd")).unwrap();
    assert!(overlay.get("model.classifier.weight#f16").is_some(), "{:?}", overlay.keys());
}

#[test]
fn an_adapter_that_does_not_fit_is_refused_with_the_cause() {
    for (export, cause) in [
        ("encoder.pt2 --lora-rank 4 --lora-targets q_lin", "no slot for `distilbert.transformer"),
        ("encoder.pt2 --lora-rank 2", "has rank 4, but the slot has rank 2"),
        ("encoder.pt2 --swappable", "export it with slots"),
        ("peft.pt2", "--swappable"),
    ] {
        exported(export).refuses("refit m.pte --from sentiment --weights task.ptd", cause);
    }
}

#[test]
fn slots_that_could_never_be_filled_are_refused() {
    let folder = Folder::copy_of("tests/tasks");
    for (flags, cause) in [
        (
            "--lora-rank 4 --lora-targets query --weights m.ptd",
            "the names end in classifier, k_lin",
        ),
        ("--lora-rank 4 --weights *classifier*=m.ptd", "would stay in the program"),
        ("--lora-rank 0 --weights m.ptd", "from 1 to"),
    ] {
        folder.refuses(&format!("export encoder.pt2 --output m.pte {flags}"), cause);
    }
}
