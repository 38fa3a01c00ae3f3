//! A file of the wrong kind is answered with what to use instead, wherever it is given.

use std::fs;

use crate::{Folder, repository};

/// Every place where a command reads a file, as `@`.
const PLACES: [&str; 19] = [
    "run @",
    "run a.pte --data @",
    "run a.pte --data a.ptd --overlay @",
    "run a.pte --data a.ptd --input @",
    "bench @ --input seven.safetensors",
    "inspect @",
    "check @",
    "check a.pte --data @",
    "export @ --output b.pte",
    "refit @ --from retrained.safetensors --weights b.ptd",
    "refit a.pte --from @ --weights b.ptd",
    "split @ --output b.pte --weights b.ptd",
    "merge a.pte --data @ --output b.pte",
    "share --model x=@ --model y=a.pte,a.ptd --common b.ptd --output b",
    "convert @ b.ptd",
    "diff a.ptd @",
    "diff @ a.pte",
    "generate @",
    "generate a.pte --data a.ptd --tokenizer @",
];

#[test]
fn files_of_other_tools_get_advice_from_every_command() {
    let folder = Folder::swappable_digits();
    let mut torch_zip = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    torch_zip.start_file("m/data.pkl", zip::write::SimpleFileOptions::default()).unwrap();
    let torch_zip = torch_zip.finish().unwrap().into_inner();
    let files: [(&str, &[u8], [&str; 2]); 7] = [
        ("m.onnx", b"\x08\x0a\x12\x07pytorch", ["ONNX", "torch.export.save"]),
        ("m.gguf", b"GGUF\x03\0\0\0", ["GGUF", "Hugging Face checkpoint"]),
        (
            "tokenizer.model",
            b"\x0a\x0e\x0a\x05<unk>\x15\0\0\0\0",
            ["SentencePiece", "tokenizer.json"],
        ),
        ("lfs.pte", b"version https://git-lfs.github.com/spec/v1\n", ["LFS", "git lfs pull"]),
        ("m.pt", &torch_zip, ["torch.save", "torch.export.save"]),
        ("m.bin", b"\x80\x02\x8a\x0a", ["pickle", "torch.export.save"]),
        ("empty.ptd", b"", ["an empty file", "again"]),
    ];
    for (name, bytes, words) in files {
        fs::write(folder.path(name), bytes).unwrap();
        for line in PLACES.map(|place| place.replace('@', name)) {
            let (_, error) = folder.run(&line, 1);
            assert!(words.iter().chain([&name]).all(|it| error.contains(it)), "{line}: {error}");
        }
    }
}

#[test]
fn a_folder_is_named_as_one() {
    let folder = Folder::swappable_digits();
    fs::create_dir(folder.path("things")).unwrap();
    for line in PLACES.map(|place| place.replace('@', "things")) {
        let (_, error) = folder.run(&line, 1);
        assert!(error.contains("things") && error.contains("folder"), "{line}: {error}");
    }
    fs::copy(
        repository().join("tests/checkpoints/llama/config.json"),
        folder.path("things/config.json"),
    )
    .unwrap();
    folder.refuses("generate things", "`unladen export` turns it into a program");
    fs::write(folder.path("things/pytorch_model.bin"), b"\x80\x02").unwrap();
    folder.refuses("export things --output b.pte", "call save_pretrained");
    fs::write(folder.path("things/tokenizer.model"), b"IQ== 0\n").unwrap();
    folder.refuses("generate a.pte --tokenizer things", "use the model's tokenizer.json instead");
    folder.refuses("generate a.pte --adapter a.ptd", "name the folder of an adapter");
}

#[test]
fn our_own_files_in_each_others_places_are_told_apart() {
    let folder = Folder::swappable_digits();
    for command in ["run", "bench", "check", "generate", "merge --output b.pte"] {
        let (_, error) = folder.run(&format!("{command} a.ptd --data a.pte"), 1);
        assert!(error.contains("give it as"), "{command}: {error}");
    }
    fs::write(folder.path("state.bin"), b"\x80\x02").unwrap();
    folder.refuses("refit a.pte --from state.bin --weights b.ptd", "safetensors.torch.save_file");
    folder.refuses("run digits.pt2", "an export turns a .pt2 into a program");
    folder.refuses("export a.pte --output b.pte", "it is exported already, so run it");
    folder.refuses("export models/absent.onnx --output b.pte", "cannot import models/absent.onnx");
}
