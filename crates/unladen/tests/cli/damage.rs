//! Each kind of checksum is verified by default, and `--unchecked` skips it.

use std::fs;

use crate::Folder;

impl Folder {
    /// Flips a bit in the middle of the largest entry of a data file.
    fn damage_weights(&self, name: &str) {
        let mut file = self.read(name);
        let map = unladen::data::open(unladen::Source::memory(file.clone())).unwrap();
        let entries = map.entries().into_iter().map(|(_, entry)| entry.bytes().to_vec());
        let largest = entries.max_by_key(Vec::len).unwrap();
        let at = file.windows(largest.len()).position(|bytes| bytes == largest).unwrap();
        file[at + largest.len() / 2] ^= 1;
        fs::write(self.path(name), file).unwrap();
    }
}

#[test]
fn our_files_those_of_the_first_release_and_executorchs_hash_keys_are_verified() {
    let ours = Folder::swappable_digits();
    let first_release = Folder::copy_of("tests/releases/0.1.0/portable");
    let input = crate::repository().join("tests/releases/0.1.0/in0.safetensors");
    fs::copy(input, first_release.path("in0.safetensors")).unwrap();
    let executorch = Folder::copy_of("tests/corpus/refit/float_before");
    for (folder, data, line) in [
        (&ours, "a.ptd", "run a.pte --input seven.safetensors"),
        (&first_release, "model.ptd", "run model.pte --input in0.safetensors"),
        (&executorch, "model.ptd", "run model.pte --input in0.safetensors"),
    ] {
        let line = format!("{line} --data {data}");
        folder.run(&line, 0);
        folder.damage_weights(data);
        folder.refuses(&line, &format!("{data} is damaged"));
        folder.refuses(&line, "--unchecked");
        folder.run(&format!("{line} --unchecked"), 0);
    }
}

#[test]
fn an_archive_is_verified_by_its_crcs() {
    let folder = Folder::swappable_digits();
    let mut archive = folder.read("digits.pt2");
    let weights = unladen::data::open(folder.path("digits.ptd")).unwrap();
    let head = weights.require("head.weight").unwrap();
    let start = &head.bytes()[..64];
    let at = archive.windows(start.len()).position(|bytes| bytes == start).unwrap();
    archive[at] ^= 1;
    fs::write(folder.path("bad.pt2"), archive).unwrap();
    for line in ["export bad.pt2 --output b.pte", "refit a.pte --from bad.pt2 --weights b.ptd"] {
        folder.refuses(line, "does not match its checksum");
        folder.run(&format!("{line} --unchecked"), 0);
    }
}

#[test]
fn check_finds_damage_anywhere_in_a_program() {
    let folder = Folder::copy_of("examples/digits");
    folder.run("export digits.pt2 --backend portable --output a.pte", 0);
    let intact = folder.read("a.pte");
    for at in [200, intact.len() / 2, intact.len() - 1] {
        let mut damaged = intact.clone();
        damaged[at] ^= 1;
        fs::write(folder.path("bad.pte"), damaged).unwrap();
        folder.run("check bad.pte", 1);
    }
}
