//! `run` and `bench`.

use std::fs;
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::{Folder, repository};

const RUN: &str = "run digits.pte --data digits.ptd";

fn digits() -> Folder {
    Folder::copy_of("examples/digits")
}

#[cfg(unix)]
#[test]
fn the_first_command_of_the_readme_reads_a_seven_with_both_sets_of_weights() {
    let mut demo = assert_cmd::Command::new(repository().join("examples/digits/demo.sh"));
    let done = demo.env("UNLADEN", env!("CARGO_BIN_EXE_unladen")).assert().success();
    let out = String::from_utf8_lossy(&done.get_output().stdout);
    let verdicts: Vec<_> = out.lines().filter(|line| line.ends_with("at index 7")).collect();
    assert!(verdicts.len() == 2 && verdicts[0] != verdicts[1], "{out}");
}

#[test]
fn files_that_are_read_give_the_results_of_mapped_ones() {
    let folder = digits();
    folder.run(&format!("{RUN} --input seven.safetensors --output mapped"), 0);
    folder.run(&format!("{RUN} --input seven.safetensors --output read --no-mmap"), 0);
    assert_eq!(fs::read(folder.path("mapped")).unwrap(), fs::read(folder.path("read")).unwrap());
}

#[test]
fn several_inputs_are_calls_in_one_session() {
    let folder = Folder::copy_of("tests/corpus/flow/buffer_initialized");
    folder.run(
        "run model.pte --input in0.safetensors --output a --input in0.safetensors --output b",
        0,
    );
    let read = |name| unladen::data::open(folder.path(name)).unwrap().require("0").unwrap();
    assert_ne!(read("a").bytes(), read("b").bytes());
    assert_eq!(read("a").layout(), read("out0.safetensors").layout());
}

#[test]
fn several_methods_are_calls_in_one_session() {
    let folder = Folder::copy_of("tests/sources/buffer_reader");
    let writer = crate::repository().join("tests/sources/buffer_writer/model.pt2");
    fs::copy(writer, folder.path("writer.pt2")).unwrap();
    folder.run("export model.pt2 write=writer.pt2 --output m.pte", 0);
    let (listing, _) = folder.run("inspect m.pte", 0);
    assert!(listing.contains("total  f32[3]  shared with write"), "{listing}");

    let run = |flags: &str, status| {
        folder.run(&format!("run m.pte {}", flags.replace("IN", "--input in0.safetensors")), status)
    };
    run("IN -o alone", 0);
    run("IN -o before --method write IN -o written --method forward IN -o after", 0);
    assert_eq!(folder.read("before"), folder.read("alone"));
    assert_ne!(folder.read("after"), folder.read("alone"));

    let (summary, _) = run("--method write IN --method forward IN -o last", 0);
    assert!(summary.starts_with("write with in0.safetensors:"), "{summary}");
    assert_eq!(folder.read("last"), folder.read("after"));
    run("IN -o single --method write", 0);
    assert_eq!(folder.read("single"), folder.read("written"));

    run("--method write IN -o a -o b --method forward IN IN", 2);
    assert!(run("--method write --method forward IN", 1).1.contains("give its inputs"));
}

#[test]
fn attention_that_still_drops_out_is_warned_about() {
    let folder = Folder::copy_of("tests/sources/attention");
    assert!(!folder.run("export model.pt2 --output m.pte", 0).1.contains("eval()"));
    let dropping = crate::repository().join("tests/quirks/attention_dropout.pt2");
    fs::copy(dropping, folder.path("dropping.pt2")).unwrap();
    assert!(folder.run("export dropping.pt2 --output m.pte", 0).1.contains("eval()"));
}

#[test]
fn a_failed_call_leaves_no_output_and_no_input_is_overwritten() {
    let folder = digits();
    let line = format!(
        "{RUN} --input seven.safetensors --output a --input retrained.safetensors --output b"
    );
    folder.refuses(&line, "retrained.safetensors: there is no input");
    assert!(!folder.path("a").exists());
    for input in ["digits.pte", "./digits.ptd", "seven.safetensors"] {
        let before = fs::read(folder.path(input)).unwrap();
        folder.refuses(&format!("{RUN} --input seven.safetensors --output {input}"), input);
        assert_eq!(fs::read(folder.path(input)).unwrap(), before);
    }
}

#[test]
fn mistakes_are_answered_with_what_to_do() {
    let folder = digits();
    folder.refuses("run digits.pte --input seven.safetensors", "add --data digits.ptd");
    folder.refuses(RUN, "give its inputs with --input FILE");
    folder.refuses("run digits.ptd", "digits.ptd: expected a program");
    folder.refuses("run absent.pte", "cannot open absent.pte");
    folder.run(&format!("{RUN} --input seven.safetensors --output a --output b"), 2);
    folder.run(&format!("{RUN} --input seven.safetensors --output y.npy"), 2);
    folder.run(&format!("{RUN} --threads 0"), 2);
    folder.run(&format!("{RUN} --option Xnnpack.fusion=false"), 2);
    folder.refuses(&format!("{RUN} --option Interpreter.fusion=no"), "it takes true or false");
}

#[test]
fn an_overlay_replaces_weights() {
    let folder = digits();
    let summary =
        |data: &str| folder.run(&format!("run digits.pte {data} --input seven.safetensors"), 0).0;
    let overlaid = summary("--data digits.ptd --overlay retrained.safetensors");
    assert_eq!(overlaid, summary("--data retrained.safetensors"));
    assert_ne!(overlaid, summary("--data digits.ptd"));
}

#[test]
fn bench_reports_its_figures_a_profile_and_a_trace() {
    let folder = digits();
    let line = "bench digits.pte --data digits.ptd --input seven.safetensors --runs 3 --json";
    let (out, _) = folder.run(&format!("{line} --profile --trace trace.json"), 0);
    let figures: Value = serde_json::from_str(&out).unwrap();
    assert!(
        ["load_ms", "first_ms", "median_ms"].iter().all(|name| figures[name].is_f64()),
        "{out}"
    );
    let steps = figures["profile"].as_array().unwrap();
    for name in ["engine::Conv2d", "aten::argmax.out"] {
        assert!(steps.iter().any(|step| step["name"] == name), "{out}");
    }
    let count: f64 = steps.iter().filter_map(|step| step["count"].as_f64()).sum();
    let trace: Value =
        serde_json::from_slice(&fs::read(folder.path("trace.json")).unwrap()).unwrap();
    assert_eq!(trace["traceEvents"].as_array().unwrap().len() as f64, 3.0 * count);
}

#[test]
fn a_closed_pipe_ends_the_command_quietly() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut inspect = Command::new(env!("CARGO_BIN_EXE_unladen"));
    inspect.arg("inspect").arg(repository().join("examples/digits/digits.pte"));
    let done = inspect.stdout(writer).stderr(Stdio::piped()).output().unwrap();
    assert!(done.status.success() && done.stderr.is_empty(), "{done:?}");
}

#[test]
fn an_unknown_instruction_set_is_warned_of() {
    let folder = Folder::swappable_digits();
    let mut run = assert_cmd::Command::new(env!("CARGO_BIN_EXE_unladen"));
    run.current_dir(folder.path(""))
        .args("run a.pte --data a.ptd --input seven.safetensors".split(' '));
    let done = run.env("UNLADEN_ISA", "avx3").assert().success();
    let error = String::from_utf8_lossy(&done.get_output().stderr);
    assert!(error.contains("\"avx3\" is ignored") && error.contains("portable"), "{error}");
}

#[test]
fn each_shell_gets_its_completions() {
    let folder = digits();
    for shell in ["bash", "elvish", "fish", "powershell", "zsh"] {
        assert!(folder.run(&format!("completions {shell}"), 0).0.contains("lora-rank"), "{shell}");
    }
}

#[test]
fn outputs_go_by_their_names_on_request_and_where_they_have_any() {
    let folder = Folder::swappable_digits();
    for (model, flag, keys) in [
        ("a.pte --data a.ptd", "", ["0", "1"]),
        ("a.pte --data a.ptd", "--named-outputs", ["output_0", "output_1"]),
        ("digits.pte --data digits.ptd", "--named-outputs", ["0", "1"]),
    ] {
        folder.run(&format!("run {model} --input seven.safetensors -o y.safetensors {flag}"), 0);
        let written = unladen::data::open(folder.path("y.safetensors")).unwrap();
        assert_eq!(written.keys().len(), keys.len());
        assert!(keys.iter().all(|key| written.get(key).is_some()), "{:?}", written.keys());
        drop(written);
        std::fs::remove_file(folder.path("y.safetensors")).unwrap();
    }
}
