//! `export` with `--quantize`: the choice by layer, the table, and the drift on samples.

use crate::Folder;

const EXPORT: &str = "export . --output m.pte --weights m.ptd";

/// The line of an export's table for the parameters in `format`.
fn line_of<'a>(table: &'a str, format: &str) -> &'a str {
    table.lines().find(|line| line.contains(&format!("  {format} "))).unwrap_or_default()
}

#[test]
fn sensitive_layers_keep_eight_bits_unless_a_glob_names_them() {
    let folder = Folder::copy_of("tests/checkpoints/mistral");
    let (table, _) = folder.run(&format!("{EXPORT} --quantize 8da4w"), 0);
    assert!(
        line_of(&table, "8da8w").ends_with("3 parameters, the largest lm_head.weight"),
        "{table}"
    );
    assert!(line_of(&table, "8da4w").contains("the largest model.embed_tokens.weight"), "{table}");
    assert!(line_of(&table, "f32").contains("norm.weight"), "{table}");

    let (table, _) = folder.run(&format!("{EXPORT} --quantize *=8da4w"), 0);
    assert_eq!(line_of(&table, "8da8w"), "", "{table}");
}

#[test]
fn a_tied_table_is_counted_once() {
    let folder = Folder::copy_of("tests/checkpoints/granite");
    let (table, _) = folder.run(&format!("{EXPORT} --quantize lm_head=8da8w"), 0);
    // Each of 260 rows has 32 values, and a scale of four bytes.
    assert_eq!(line_of(&table, "8da8w").trim(), "9.1 KiB  8da8w  model.embed_tokens.weight");
}

#[test]
fn the_first_glob_that_matches_decides_and_dtype_takes_what_is_left() {
    let folder = Folder::copy_of("tests/checkpoints/mistral");
    let flags = "--quantize *.0.mlp.up_proj=none --quantize *=8da8w --dtype bf16";
    let (table, _) = folder.run(&format!("{EXPORT} {flags}"), 0);
    let line = line_of(&table, "bf16");
    assert!(line.ends_with("bf16   model.layers.0.mlp.up_proj.weight"), "{table}");
}

#[test]
fn choices_that_cannot_be_meant_are_refused() {
    let folder = Folder::copy_of("tests/checkpoints/mistral");
    folder.refuses(&format!("{EXPORT} --quantize *.fc1=8da8w"), "`*.fc1=8da8w` matches no");
    folder.refuses(&format!("{EXPORT} --quantize [=8da8w"), "is malformed");
    for (flags, problem) in [
        ("--quantize int4", "the formats are"),
        ("--quantize =8da4w", "is empty"),
        ("--quantize 8da4w --quantize 8da8w", "only one"),
        ("--quantize 8da4w --dtype bf16", "leaves no weights"),
        ("--input x.npy", "give one"),
    ] {
        let (_, error) = folder.run(&format!("{EXPORT} {flags}"), 2);
        assert!(error.contains(problem), "{error}");
    }
}

#[test]
fn samples_show_how_far_each_format_moves_the_outputs() {
    let folder = Folder::copy_of("tests/corpus/separation/xnnpack_portable_xnnpack");
    let export = "export model.pt2 --output new.pte --weights new.ptd --input";
    folder.refuses(&format!("{export} case.json --quantize 8da8w"), "case.json");
    assert!(!folder.path("new.pte").exists());

    let moved = |flags: &str| {
        let (table, _) = folder.run(&format!("{export} in0.safetensors {flags}"), 0);
        table.split_once("in0.safetensors, output 0: ").expect("a drift").1.to_owned()
    };
    assert!(moved("--quantize none").starts_with("not at all"));
    let quantized = moved("--quantize 8da8w");
    let percent: f64 = quantized.split_once('%').expect("a share").0.parse().expect("a number");
    assert!(0.0 < percent && percent < 5.0, "{quantized}");
}
