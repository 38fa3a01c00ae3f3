//! Converting between `.ptd` and safetensors.

use std::fs::{self, File};

use unladen::data::write::{PtdWriter, write_safetensors};
use unladen::weights::Convert;
use unladen::{Bytes, DimOrder, Layout, ScalarType, TensorView};
use unladen_tests::assert_each;

use crate::*;

fn convert(input: &Path, output: PathBuf) -> PathBuf {
    Convert::new(input).write(&output, &options()).unwrap();
    output
}

fn contents(path: &Path) -> Vec<(String, Option<Layout>, Bytes)> {
    let map = unladen::data::open(path).unwrap();
    let entry = |key: String| {
        let entry = map.require(&key).unwrap();
        (key, entry.layout().copied(), entry.bytes().clone())
    };
    keys(path).into_iter().map(entry).collect()
}

#[test]
fn every_data_file_survives_a_round_trip() {
    assert_each(runnable().filter(|case| case.data.len() == 1), |case| {
        let folder = Folder::new();
        let there = convert(&case.data[0], folder.path("plain.safetensors"));
        assert_eq!(contents(&convert(&there, folder.path("plain.ptd"))), contents(&case.data[0]));

        let typed = folder.path("typed.safetensors");
        Convert::new(&case.data[0]).program(&package(case)).write(&typed, &options())?;
        let back = convert(&typed, folder.path("typed.ptd"));
        Ok(package(&case.with_files(&case.program, [back])).check(&options()).require_ok()?)
    });
}

#[test]
fn a_program_runs_from_its_converted_weights_with_or_without_layouts() {
    let (case, folder) = (Case::load("quant/linear_8da4w_group32"), Folder::new());
    let plain = convert(&case.data[0], folder.path("plain.safetensors"));
    let typed = folder.path("typed.safetensors");
    Convert::new(&case.data[0]).program(&package(&case)).write(&typed, &options()).unwrap();

    assert!(contents(&plain).iter().all(|(_, layout, _)| layout.is_none()));
    let dtypes =
        Vec::from_iter(contents(&typed).iter().map(|(_, layout, _)| layout.unwrap().dtype()));
    assert!(dtypes.contains(&ScalarType::U8) && dtypes.contains(&ScalarType::BF16));
    for file in [plain, typed] {
        case.with_files(&case.program, [file]).run().unwrap();
    }
    let other = package(&separation("portable_linear"));
    let refused =
        Convert::new(&case.data[0]).program(&other).write(folder.path("x.ptd"), &options());
    assert_refused(refused, &["uses none of its keys"]);
}

#[test]
fn channels_last_tensors_are_row_major_in_safetensors() {
    let folder = Folder::new();
    let layout = Layout::new(ScalarType::U8, [1, 2, 1, 2]).unwrap();
    let stored = layout.with_dim_order(DimOrder::CHANNELS_LAST).ok();
    let mut writer =
        PtdWriter::new(File::create(folder.path("a.ptd")).unwrap(), [(1, stored)]).unwrap();
    let segment = writer.append_bytes(&[1, 10, 2, 20]).unwrap();
    writer.insert("w", &segment, stored, ["conv.weight"]).unwrap();
    writer.finish([("epoch".into(), "3".into())].into()).unwrap();

    let there = convert(&folder.path("a.ptd"), folder.path("a.safetensors"));
    assert_eq!(contents(&there), [("w".into(), Some(layout), vec![1, 2, 10, 20].into())]);
    let back = convert(&there, folder.path("b.ptd"));
    assert_eq!(fs::read(back).unwrap(), fs::read(folder.path("a.ptd")).unwrap());
}

#[test]
fn a_tied_tensor_gets_a_key_for_each_name() {
    let folder = Folder::new();
    let tensors = [("embed.weight", TensorView::new(&[1.0_f32], [1]).unwrap())];
    let metadata = [("head.weight".into(), "embed.weight".into())].into();
    write_safetensors(File::create(folder.path("a.safetensors")).unwrap(), tensors, &metadata)
        .unwrap();
    let converted = convert(&folder.path("a.safetensors"), folder.path("a.ptd"));
    assert_eq!(keys(&converted), ["embed.weight", "head.weight"]);
}

#[test]
fn sharded_checkpoints_are_written_and_read() {
    let (shards, folder) = (Folder::new(), Folder::new());
    let index = shards.path("model.safetensors.index.json");
    let report =
        Convert::new(digits("digits.ptd")).shard_bytes(20_000).write(&index, &options()).unwrap();
    assert_eq!(report.files.len(), 4);
    for input in [&index, &shards.path("")] {
        assert_eq!(
            contents(&convert(input, folder.path("whole.ptd"))),
            contents(&digits("digits.ptd"))
        );
    }

    let attempt = || Convert::new(&index).write(folder.path("x.ptd"), &options());
    fs::remove_file(shards.path("model-00002-of-00003.safetensors")).unwrap();
    assert_refused(attempt(), &["model-00002-of-00003"]);
    fs::write(&index, r#"{"weight_map": {"w": "../elsewhere.safetensors"}}"#).unwrap();
    assert_refused(attempt(), &["is not beside it"]);
}

#[test]
fn an_output_of_no_known_format_is_refused() {
    let folder = Folder::new();
    assert_refused(
        Convert::new(digits("digits.ptd")).write(folder.path("a.bin"), &options()),
        &["must end in"],
    );
    assert_eq!(folder.file_count(), 0);
}
