use std::fmt;

use crate::FormatError;

/// What a file is, judged by its first bytes and never by its name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum FileKind {
    /// A `.pte`.
    Program,
    /// A `.ptd`.
    Data,
    /// A safetensors file.
    Safetensors,
    /// The difference of two data files.
    Patch,
    /// A `.pte` or `.ptd` whose identifier, given here, is of another generation.
    OtherGeneration([u8; 4]),
    /// A `.bpte`: a program wrapped together with test inputs.
    BundledProgram,
    /// A zip archive of no kind below, which is what a `.pt2` is.
    Zip,
    /// What `torch.save` writes: a Python pickle, by itself or first in a zip archive.
    Pickle,
    /// A NumPy array.
    Npy,
    /// A zip archive of NumPy arrays.
    Npz,
    /// An ONNX model.
    Onnx,
    /// A `tokenizer.model` of SentencePiece or of tiktoken.
    TokenizerModel,
    /// A llama.cpp model.
    Gguf,
    /// A TensorFlow Lite model.
    TfLite,
    /// A gzip, zstd, xz or bzip2 stream.
    Compressed,
    /// The stand-in that Git leaves where a large file was not fetched.
    GitLfsPointer,
    /// A web page, such as a failed download leaves.
    Html,
    /// A JSON object, such as a checkpoint's config or its index.
    Json,
    /// Any other text.
    Text,
    /// No bytes at all.
    Empty,
    /// None of the others.
    Unknown,
}

impl FileKind {
    /// What a [patch](Self::Patch) starts with.
    pub const PATCH_MAGIC: &[u8] = b"\x89UNLDIFF";

    /// Recognises `file`, reading no more than its first 256 bytes.
    pub fn of(file: &[u8]) -> Self {
        let start = &file[..file.len().min(256)];
        match *start {
            [] => Self::Empty,
            _ if start.starts_with(Self::PATCH_MAGIC) => Self::Patch,
            [_, _, _, _, b'E', b'T', b'1', b'2', ..] => Self::Program,
            [_, _, _, _, b'F', b'T', b'0', b'1', ..] => Self::Data,
            [_, _, _, _, a @ (b'E' | b'F'), b'T', b @ b'0'..=b'9', c @ b'0'..=b'9', ..] => {
                Self::OtherGeneration([a, b'T', b, c])
            }
            [_, _, _, _, b'B', b'P', b'0'..=b'9', b'0'..=b'9', ..] => Self::BundledProgram,
            [_, _, _, _, b'T', b'F', b'L', b'3', ..] => Self::TfLite,
            // A 64-bit length, then JSON. The length's low bytes can look like any magic below.
            [_, _, _, _, 0, 0, 0, 0, b'{', ..] => Self::Safetensors,
            [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => Self::of_zip(start),
            [0x93, b'N', b'U', b'M', b'P', b'Y', ..] => Self::Npy,
            [b'G', b'G', b'U', b'F', ..] => Self::Gguf,
            [0x80, 2..=5, ..] => Self::Pickle,
            [0x1f, 0x8b, ..]
            | [0x28, 0xb5, 0x2f, 0xfd, ..]
            | [0xfd, b'7', b'z', b'X', b'Z', ..]
            | [b'B', b'Z', b'h', ..] => Self::Compressed,
            // Protocol buffers have no magic. This is the IR version, and the tag of a later field.
            [0x08, 1..=31, 0x12 | 0x1a | 0x22 | 0x28 | 0x32 | 0x3a | 0x42, ..] => Self::Onnx,
            // The first piece: its text, and the tag of its score.
            [0x0a, _, 0x0a, len, ref piece @ ..] if piece.get(usize::from(len)) == Some(&0x15) => {
                Self::TokenizerModel
            }
            _ => Self::of_text(start),
        }
    }

    /// Goes by the name of the first entry.
    fn of_zip(start: &[u8]) -> Self {
        let name = match start.get(26..) {
            Some(&[a, b, _, _, ref rest @ ..]) => rest.get(..u16::from_le_bytes([a, b]).into()),
            _ => None,
        };
        match name.unwrap_or_default() {
            name if name.ends_with(b"/data.pkl") => Self::Pickle,
            name if name.ends_with(b".npy") => Self::Npz,
            _ => Self::Zip,
        }
    }

    fn of_text(start: &[u8]) -> Self {
        let text = start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(start).trim_ascii_start();
        let begins = |prefix: &str| {
            text.get(..prefix.len()).is_some_and(|s| s.eq_ignore_ascii_case(prefix.as_bytes()))
        };
        if begins("version https://git-lfs") {
            Self::GitLfsPointer
        } else if begins("<!doctype html") || begins("<html") {
            Self::Html
        } else if text.starts_with(b"IQ== 0") {
            // tiktoken lists each token in Base64 with its rank, and `!` comes first.
            Self::TokenizerModel
        } else if begins("{") {
            Self::Json
        } else if text.iter().all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace()) {
            Self::Text
        } else {
            Self::Unknown
        }
    }

    /// Fails unless `file` is of this kind.
    pub fn require(self, file: &[u8]) -> Result<(), FormatError> {
        match Self::of(file) {
            found if found == self => Ok(()),
            found => Err(FormatError::WrongKind { expected: self, found }),
        }
    }

    /// What to do with such a file where another was expected, ready to follow a sentence.
    pub fn advice(self) -> &'static str {
        match self {
            Self::Program => "; give it as the program, and its weights as data",
            Self::Data | Self::Safetensors => "; give it as data, beside the program that uses it",
            Self::Patch => "; `unladen apply` turns it and its base into a data file",
            Self::OtherGeneration(_) => "; only ET12 and FT01 can be read",
            Self::BundledProgram => "; use the .pte that was bundled",
            Self::Zip => "; an export turns a .pt2 into a program and its weights",
            Self::Pickle => {
                "; pickles are never loaded, so save tensors with safetensors.torch.save_file, or \
                 a model as a .pt2 with torch.export.save"
            }
            Self::Npy | Self::Npz => {
                "; give it as an input, or save weights with safetensors.numpy.save_file"
            }
            Self::Onnx | Self::TfLite => {
                "; save the PyTorch model behind it as a .pt2 with torch.export.save, and export \
                 that"
            }
            Self::Gguf => {
                "; export the Hugging Face checkpoint that it was made from, and \
                 quantize that for a small file"
            }
            Self::TokenizerModel => {
                "; use the model's tokenizer.json instead, which \
                 transformers writes with AutoTokenizer.from_pretrained(DIR).save_pretrained(DIR)"
            }
            Self::Json => "; if it belongs to a checkpoint, export its folder",
            Self::Compressed => "; unpack it first",
            Self::GitLfsPointer => "; fetch the real file with `git lfs pull`",
            Self::Html => "; download the file itself, not the page about it",
            Self::Empty => "; copy, download or save it again",
            Self::Text | Self::Unknown => "",
        }
    }
}

impl fmt::Display for FileKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Program => "a program (.pte)",
            Self::Data => "a data file (.ptd)",
            Self::Safetensors => "a safetensors file",
            Self::Patch => "a patch",
            Self::OtherGeneration(identifier) => {
                return write!(f, "an ExecuTorch file of format {}", identifier.escape_ascii());
            }
            Self::BundledProgram => "a bundled program (.bpte)",
            Self::Zip => "a zip archive, such as a .pt2",
            Self::Pickle => "a torch.save file or another pickle",
            Self::Npz => "an archive of NumPy arrays (.npz)",
            Self::Onnx => "an ONNX model",
            Self::TokenizerModel => "a tokenizer.model of SentencePiece or tiktoken",
            Self::Json => "a JSON file",
            Self::Npy => "a NumPy array (.npy)",
            Self::Gguf => "a GGUF model",
            Self::TfLite => "a TensorFlow Lite model",
            Self::Compressed => "a compressed file",
            Self::GitLfsPointer => "a Git LFS pointer",
            Self::Html => "a web page",
            Self::Text => "a text file",
            Self::Empty => "an empty file",
            Self::Unknown => "a file of no known format",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_are_known_by_their_first_bytes() {
        let zip = |name: &str| {
            [b"PK\x03\x04", &[0; 22][..], &[name.len() as u8, 0, 0, 0], name.as_bytes()].concat()
        };
        let cases: &[(&[u8], FileKind)] = &[
            (b"", FileKind::Empty),
            (b"\x1c\0\0\0ET12", FileKind::Program),
            (b"\x44\0\0\0FT01FH01", FileKind::Data),
            (b"\x1c\0\0\0ET13", FileKind::OtherGeneration(*b"ET13")),
            (b"\x89UNLDIFF\x01\0\0\0", FileKind::Patch),
            (b"\x1c\0\0\0BP08", FileKind::BundledProgram),
            (b"\x1c\0\0\0TFL3", FileKind::TfLite),
            (b"\x02\0\0\0\0\0\0\0{}", FileKind::Safetensors),
            (b"\x80\x02\0\0\0\0\0\0{\"a\"", FileKind::Safetensors),
            (b"\x80\x02\x8a\x0a", FileKind::Pickle),
            (b"PK\x03\x04\0\0\x08\x08", FileKind::Zip),
            (b"\x93NUMPY\x01\0", FileKind::Npy),
            (&zip("model/data.pkl"), FileKind::Pickle),
            (&zip("arr_0.npy"), FileKind::Npz),
            (&zip("model/data/weights/weight_0"), FileKind::Zip),
            (b"\x08\x0a\x12\x07pytorch", FileKind::Onnx),
            (b"\x08\x0d\x3a\x40", FileKind::Onnx),
            (b"\x0a\x0e\x0a\x05<unk>\x15\0\0\0\0", FileKind::TokenizerModel),
            (b"IQ== 0\nIg== 1\n", FileKind::TokenizerModel),
            (b"\r\n{\"a\": 1}", FileKind::Json),
            (b"\n\n\n\nsome words, and more of them", FileKind::Text),
            (b"GGUF\x03\0\0\0", FileKind::Gguf),
            (b"\x1f\x8b\x08\0", FileKind::Compressed),
            (b"version https://git-lfs.github.com/spec/v1\n", FileKind::GitLfsPointer),
            (b"\xef\xbb\xbf\n<!DOCTYPE html>", FileKind::Html),
            (b"Entry not found", FileKind::Text),
            (b"\0\0\0\0\0\0\0\0\0", FileKind::Unknown),
        ];
        for &(bytes, kind) in cases {
            assert_eq!(FileKind::of(bytes), kind, "{}", bytes.escape_ascii());
        }
    }
}
