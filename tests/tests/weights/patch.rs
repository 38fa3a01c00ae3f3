//! Patches between data files.

use std::fs;

use unladen::data::MemoryMap;
use unladen::data::write::write_ptd;
use unladen::patch::{self, PatchError};
use unladen::{Tensor, bf16};

use crate::*;

/// Writes `the.patch`, checks that it restores `new`, and gives its length.
fn round_trip(folder: &Folder, old: &Path, new: &Path) -> u64 {
    let [patch, restored] = ["the.patch", "restored"].map(|name| folder.path(name));
    let [a, b] = [old, new].map(|path| DataFile::open(path).unwrap());
    let report = a.write_patch(&b, &patch, &options()).unwrap();
    patch::apply(old, &patch, &restored).unwrap();
    assert!(fs::read(&restored).unwrap() == fs::read(new).unwrap(), "{}", new.display());
    fs::remove_file(restored).unwrap();
    report.files[0].bytes
}

fn table(seed: u64, len: usize) -> Vec<bf16> {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..len).map(|_| bf16::from_f32(rng.f32() - 0.5)).collect()
}

fn write(folder: &Folder, name: &str, tables: &[(&str, &[bf16])]) -> PathBuf {
    let mut map = MemoryMap::new(name);
    for &(key, values) in tables {
        map.insert_tensor(key, Tensor::new(values.to_vec(), [values.len()]).unwrap());
    }
    write_ptd(folder.path(name), &map, &Default::default()).unwrap();
    folder.path(name)
}

fn model(name: &str) -> PathBuf {
    Case::load(&format!("refit/{name}")).data.remove(0)
}

#[test]
fn any_two_data_files_have_a_patch() {
    let files = [
        model("float_before"),
        model("float_after"),
        model("static_after"),
        digits("digits.ptd"),
        digits("retrained.safetensors"),
    ];
    for old in &files {
        for new in &files {
            round_trip(&Folder::new(), old, new);
        }
    }
}

#[test]
fn a_patch_that_was_written_earlier_still_applies() {
    let (folder, tests) = (Folder::new(), Path::new(env!("CARGO_MANIFEST_DIR")));
    let output = folder.path("new.ptd");
    patch::apply(model("float_before"), tests.join("patches/float.patch"), &output).unwrap();
    assert_eq!(fs::read(output).unwrap(), fs::read(model("float_after")).unwrap());
}

#[test]
fn changed_rows_cost_only_themselves_though_their_table_has_moved_and_grown() {
    const WIDTH: usize = 256;
    let (folder, mut values) = (Folder::new(), table(1, 2000 * WIDTH));
    let old = write(&folder, "old.ptd", &[("table", &values)]);
    for row in (0..2000).step_by(200) {
        values[row * WIDTH..][..WIDTH].copy_from_slice(&table(row as u64 + 2, WIDTH));
    }
    values.extend(table(3, WIDTH));
    let new = write(&folder, "new.ptd", &[("added", &table(4, WIDTH)), ("table", &values)]);
    let changed_bytes = 12 * WIDTH as u64 * 2;
    assert!(round_trip(&folder, &old, &new) < changed_bytes + 4000);
}

#[test]
fn weights_whose_keys_are_hashes_are_matched_by_length() {
    let folder = Folder::new();
    let [long, short] = [table(1, 20_000), table(2, 10_000)];
    let nudged = |values: &[bf16]| {
        Vec::from_iter(values.iter().map(|value| bf16::from_bits(value.to_bits() + 1)))
    };
    let old = write(&folder, "old.ptd", &[("a", &long), ("b", &short)]);
    let new = write(&folder, "new.ptd", &[("c", &nudged(&short)), ("d", &nudged(&long))]);
    assert!(round_trip(&folder, &old, &new) < 2000);
}

#[test]
fn a_refusal_changes_nothing_and_success_may_replace_the_base() {
    let folder = Folder::new();
    let [weights, patch, cut] = ["model.ptd", "the.patch", "cut.patch"].map(|it| folder.path(it));
    fs::copy(model("float_before"), &weights).unwrap();
    round_trip(&folder, &weights, &model("float_after"));
    let whole = fs::read(&patch).unwrap();
    fs::write(&cut, &whole[..whole.len() - 1]).unwrap();

    assert!(matches!(patch::apply(&weights, &cut, &weights), Err(PatchError::Truncated)));
    let other = patch::apply(model("static_before"), &patch, &weights);
    assert!(matches!(other, Err(PatchError::WrongBase { .. })));
    assert!(matches!(patch::apply(&patch, &weights, &weights), Err(PatchError::WrongKind(_))));
    assert!(matches!(patch::apply(&weights, &patch, &patch), Err(PatchError::Write(_))));
    assert_eq!(fs::read(&weights).unwrap(), fs::read(model("float_before")).unwrap());
    assert_eq!(folder.file_count(), 3);

    patch::apply(&weights, &patch, &weights).unwrap();
    assert_eq!(fs::read(&weights).unwrap(), fs::read(model("float_after")).unwrap());
}

#[test]
fn no_patch_is_made_to_a_damaged_file() {
    let folder = Folder::new();
    let path = write(&folder, "new.ptd", &[("table", &table(1, 10_000))]);
    let mut bytes = fs::read(&path).unwrap();
    bytes[10_000] ^= 1;
    fs::write(&path, bytes).unwrap();
    let [old, new] = [model("float_before"), path].map(|path| DataFile::open(path).unwrap());
    assert_refused(old.write_patch(&new, folder.path("a.patch"), &options()), &["checksum"]);
}
