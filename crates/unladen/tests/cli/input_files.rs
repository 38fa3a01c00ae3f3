//! Inputs as NumPy and safetensors really save them.

use std::fs;
use std::io::{Cursor, Write};

use serde_json::json;
use unladen::export::Export;
use unladen::export::graph::Builder;
use unladen::{ScalarType, f16};
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use crate::Folder;

const ROWS: [f32; 6] = [1.0, 2.0, 3.0, 4.0, 5.0, 6.5];
const COLUMNS: [f32; 6] = [1.0, 4.0, 2.0, 5.0, 3.0, 6.5];
const X: &str = "f32[2, 3]\n  [1.0000, 2.0000, 3.0000, 4.0000, 5.0000, 6.5000]";

/// Has `one.pte`, which gives back `x`, and `three.pte`, which gives back `x`, `n` and `none`.
fn echoes() -> Folder {
    let folder = Folder::copy_of("examples/digits");
    let inputs: [(&str, ScalarType, &[usize]); 3] = [
        ("x", ScalarType::F32, &[2, 3]),
        ("n", ScalarType::I64, &[]),
        ("none", ScalarType::F32, &[0, 2]),
    ];
    for (file, inputs) in [("one.pte", &inputs[..1]), ("three.pte", &inputs)] {
        let b = Builder::new();
        for &(name, dtype, shape) in inputs {
            let input = b.input(name, dtype, shape.iter().copied()).unwrap();
            b.output(&format!("same_{name}"), input);
        }
        Export::new(b.finish("forward").unwrap()).write(folder.path(file)).unwrap();
    }
    folder
}

fn npy(version: u8, descr: &str, fortran: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header =
        format!("{{'descr': '{descr}', 'fortran_order': {fortran}, 'shape': {shape}, }}  \n");
    let len = (header.len() as u32).to_le_bytes();
    let len = &len[..if version == 1 { 2 } else { 4 }];
    [&b"\x93NUMPY"[..], &[version, 0], len, header.as_bytes(), data].concat()
}

fn npz(arrays: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, file) in arrays {
        archive
            .start_file(format!("{name}.npy"), SimpleFileOptions::default().large_file(true))
            .unwrap();
        archive.write_all(file).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

#[track_caller]
fn assert_echoed(folder: &Folder, program: &str, input: &[u8], shown: &[&str]) {
    fs::write(folder.path("input"), input).unwrap();
    let (out, _) = folder.run(&format!("run {program} --input input"), 0);
    assert!(shown.iter().all(|part| out.contains(part)), "{out}");
}

#[test]
fn an_array_of_any_version_order_and_width_gives_the_same_values() {
    let folder = echoes();
    for (version, fortran, values) in [(1, "False", ROWS), (2, "True", COLUMNS), (3, "False", ROWS)]
    {
        for (descr, data) in [
            ("<f2", values.map(|x| f16::from_f32(x).to_le_bytes()).concat()),
            ("<f4", values.map(f32::to_le_bytes).concat()),
            (">f4", values.map(f32::to_be_bytes).concat()),
            (">f8", values.map(|x| f64::from(x).to_be_bytes()).concat()),
        ] {
            assert_echoed(&folder, "one.pte", &npy(version, descr, fortran, "(2, 3)", &data), &[X]);
        }
    }
}

#[test]
fn the_arrays_of_an_archive_go_by_position_or_by_name() {
    let folder = echoes();
    let x = npy(1, "<f4", "False", "(2, 3)", &ROWS.map(f32::to_le_bytes).concat());
    let n = npy(1, "<i4", "False", "()", &(-7_i32).to_le_bytes());
    let none = npy(1, "<f8", "False", "(0, 2)", &[]);
    let named = npz(&[("none", &none), ("x", &x), ("n", &n)]);
    for archive in [&npz(&[("arr_0", &x), ("arr_1", &n), ("arr_2", &none)]), &named] {
        assert_echoed(&folder, "three.pte", archive, &[X, "i64[]\n  [-7]", "f32[0, 2]\n  []"]);
    }
    assert_echoed(&folder, "one.pte", &npz(&[("image", &x)]), &[X]);

    let mut deflated = npz(&[("x", &x)]);
    let directory = deflated.windows(4).rposition(|it| it == b"PK\x01\x02").unwrap();
    (deflated[8], deflated[directory + 10]) = (8, 8);
    for (file, cause) in [
        (deflated, "not savez_compressed"),
        (named[..named.len() / 2].to_vec(), "input: damaged or truncated"),
        (npz(&[("x", &x)]), "input 1 (\"n\") is missing"),
        (npz(&[("x", &npy(1, "|O", "False", "(1,)", &[]))]), "input: x.npy: "),
        (x, "numpy.savez"),
        (b"1,2,3\n".to_vec(), "--input takes a safetensors, .npy or .npz file"),
    ] {
        fs::write(folder.path("input"), file).unwrap();
        folder.refuses("run three.pte --input input", cause);
    }
}

#[test]
fn safetensors_may_have_metadata_unaligned_data_and_empty_tensors() {
    let folder = echoes();
    let header = json!({
        "__metadata__": {"format": "pt", "note": "重み"},
        "2": {"dtype": "F32", "shape": [0, 2], "data_offsets": [8, 8]},
        "0": {"dtype": "F32", "shape": [2, 3], "data_offsets": [8, 32]},
        "1": {"dtype": "I64", "shape": [], "data_offsets": [0, 8]},
    });
    for padding in 0..8 {
        let header = format!("{header}{}", " ".repeat(padding));
        let (len, data) =
            ((header.len() as u64).to_le_bytes(), ROWS.map(f32::to_le_bytes).concat());
        let file = [&len, header.as_bytes(), &9_i64.to_le_bytes(), &data].concat();
        assert_echoed(&folder, "three.pte", &file, &[X, "i64[]\n  [9]", "f32[0, 2]\n  []"]);
    }
}

#[test]
fn unaligned_weights_give_the_same_results() {
    let folder = Folder::copy_of("examples/digits");
    let run = |data: &str| {
        folder.run(&format!("run digits.pte --data {data} --input seven.safetensors"), 0).0
    };
    let file = folder.read("retrained.safetensors");
    let len = u64::from_le_bytes(*file.first_chunk().unwrap());
    let (header, data) = file[8..].split_at(len as usize);
    fs::write(folder.path("odd"), [&(len + 1).to_le_bytes(), header, b" ", data].concat()).unwrap();
    assert_eq!(run("odd"), run("retrained.safetensors"));
}
