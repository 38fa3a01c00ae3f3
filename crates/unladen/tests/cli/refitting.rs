//! What `refit` takes from where, and what it refuses.

use std::fs;

use crate::Folder;

const EXPORT: &str = "export model.pt2 --swappable --output a.pte";

/// Copies `model.pt2` to `new.pt2`, with another first number in the stored file `entry`.
fn retrain(folder: &Folder, entry: &str) {
    let mut archive = folder.read("model.pt2");
    let path = format!("archive/data/{entry}");
    let name = archive.windows(path.len()).position(|it| it == path.as_bytes()).expect("an entry");
    let padding = usize::from(u16::from_le_bytes([archive[name - 2], archive[name - 1]]));
    archive[name + path.len() + padding..][..4].copy_from_slice(&123.0_f32.to_le_bytes());
    fs::write(folder.path("new.pt2"), archive).expect("a scratch file");
}

#[test]
fn a_value_that_is_built_into_the_program_must_not_change() {
    for (source, entry, name) in [
        ("state", "weights/weight_0", "total"),
        ("state", "weights/weight_1", "cache"),
        ("state", "constants/tensor_0", "ring"),
        ("weights", "constants/tensor_0", "lifted_tensor_0"),
        ("weights", "constants/tensor_1", "offset"),
    ] {
        let folder = Folder::copy_of(&format!("tests/sources/{source}"));
        folder.run(&format!("{EXPORT} --weights a.ptd"), 0);
        folder.run("refit a.pte --from model.pt2 --weights b.ptd", 0);
        retrain(&folder, entry);
        let words = format!("`{name}` has changed");
        folder.refuses("refit a.pte --from new.pt2 --weights b.ptd", &words);
    }
}

#[test]
fn damaged_weights_get_no_fresh_checksums() {
    let folder = Folder::swappable_digits();
    folder.run("refit a.pte --from retrained.safetensors --weights *bias=biases.ptd", 0);
    let mut bytes = folder.read("a.ptd");
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    fs::write(folder.path("bad.ptd"), bytes).unwrap();
    folder.refuses("refit a.pte --from biases.ptd --data bad.ptd --weights b.ptd", "is damaged");
    folder.run("refit a.pte --from biases.ptd --data bad.ptd --weights b.ptd --unchecked", 0);
    folder.run("refit a.pte --from retrained.safetensors --data bad.ptd --weights b.ptd", 0);

    folder.run("convert retrained.safetensors bad.ptd", 0);
    let mut bytes = folder.read("bad.ptd");
    bytes[middle] ^= 1;
    fs::write(folder.path("bad.ptd"), bytes).unwrap();
    folder.refuses("refit a.pte --from bad.ptd --weights b.ptd", "is damaged");
}

#[test]
fn the_literals_that_a_split_moved_out_are_carried_over() {
    for (source, backend) in [("norms", "xnn"), ("weights", "portable"), ("weights", "xnn")] {
        let folder = Folder::copy_of(&format!("tests/sources/{source}"));
        folder.run(&format!("{EXPORT} --backend {backend}"), 0);
        folder.run("split a.pte --output b.pte --weights b.ptd", 0);
        folder.refuses("refit b.pte --from model.pt2 --weights c.ptd", "present data file");
        folder.run("refit b.pte --from model.pt2 --data b.ptd --weights c.ptd", 0);
        let run = |data| folder.run(&format!("run b.pte --data {data} --input in0.safetensors"), 0);
        assert_eq!(run("b.ptd"), run("c.ptd"));
    }
}

#[test]
fn an_overlay_holds_all_of_a_folded_layer() {
    let folder = Folder::copy_of("tests/corpus/xnn/conv_batch_norm");
    folder.run(&format!("{EXPORT} --weights a.ptd"), 0);
    folder.run("refit a.pte --from model.pt2 --weights 0.*=overlay.ptd", 0);
    let overlay = unladen::data::open(folder.path("overlay.ptd")).unwrap();
    let mut keys = overlay.keys();
    keys.sort_unstable();
    assert_eq!(keys, ["0.weight#bn.ohwi", "1.bias#bn"]);
}

#[test]
fn a_misnamed_tensor_is_pointed_out() {
    let folder = Folder::swappable_digits();
    let mut bytes = folder.read("retrained.safetensors");
    let name = bytes.windows(9).position(|it| it == b"head.bias").unwrap();
    bytes[name] = b'l';
    fs::write(folder.path("odd.safetensors"), bytes).unwrap();
    let (_, notes) =
        folder.run("refit a.pte --from odd.safetensors --data a.ptd --weights b.ptd", 0);
    assert_eq!(
        notes,
        "note: taken from --data: head.bias\nnote: ignored in the checkpoint: lead.bias\n"
    );
}

#[test]
fn a_sharded_checkpoint_is_read_by_its_index_or_its_folder() {
    let folder = Folder::swappable_digits();
    let index = "shards/model.safetensors.index.json";
    fs::create_dir(folder.path("shards")).unwrap();
    let convert = unladen::weights::Convert::new(folder.path("retrained.safetensors"));
    convert.shard_bytes(1024).write(folder.path(index), &Default::default()).unwrap();
    folder.run("refit a.pte --from retrained.safetensors --weights whole.ptd", 0);
    for source in [index, "shards"] {
        folder.run(&format!("refit a.pte --from {source} --weights b.ptd"), 0);
        assert!(folder.read("b.ptd") == folder.read("whole.ptd"));
        folder.refuses(&format!("refit a.pte --from {source} --weights {index}"), "is an input");
    }
}

#[test]
fn a_forgotten_data_file_and_a_mistyped_folder_are_named() {
    let folder = Folder::swappable_digits();
    folder.refuses("refit a.pte --from a.pte --weights b.ptd", "add --data a.ptd");
    let share = "share --model a=a.pte --model b=a.pte,a.ptd --common c.ptd --output out";
    folder.refuses(share, "a.ptd has 6 of these keys");
    folder.refuses("export models/nope --output b.pte", "there is no folder models/nope");
    std::fs::create_dir(folder.path("models")).unwrap();
    folder.refuses("export models/nope --output b.pte", "add --revision main");
}
