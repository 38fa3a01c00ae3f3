//! The grammar of keys.

use unladen_tensor::Layout;

/// The name of an entry, with all that can be told from it.
///
/// | Key | Stands for |
/// |---|---|
/// | `NAME` | A parameter, as its checkpoint has it |
/// | `NAME#FORM` | Something made from that parameter, such as its transpose |
/// | `HASH`, `NAME_HASH` | The bytes with that SHA-256 |
/// | `HASH.DTYPE.SHAPE` | Those bytes, as a tensor |
/// | `unladen.…` | Something that is no weight, and that ExecuTorch ignores |
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key<'a>(pub &'a str);

impl<'a> Key<'a> {
    /// How many hexadecimal digits a hash has.
    pub const HASH_LEN: usize = 64;

    /// The key of `parameter` in the form `form`.
    pub fn of_form(parameter: &str, form: &str) -> String {
        format!("{parameter}#{form}")
    }

    /// The key of some bytes. Equal bytes may have different layouts, and an entry has only one, so
    /// the key spells out the layout if there is one.
    pub fn of_hash(sha256: &str, layout: Option<&Layout>) -> String {
        let Some(layout) = layout else { return sha256.to_owned() };
        let sizes: Vec<String> = layout.shape().iter().map(usize::to_string).collect();
        format!("{sha256}.{}.{}", layout.dtype(), sizes.join("x"))
    }

    /// The key of a parameter's bytes, where another file has their bare hash.
    pub fn of_named_hash(parameter: &str, sha256: &str) -> String {
        format!("{parameter}_{sha256}")
    }

    /// [`of_hash`](Self::of_hash), and then numbered keys for when that is taken. The list never
    /// ends.
    pub fn all_of_hash(
        sha256: &str,
        layout: Option<&Layout>,
    ) -> impl Iterator<Item = String> + use<> {
        let key = Self::of_hash(sha256, layout);
        (1_u64..).map(move |number| match number {
            1 => key.clone(),
            _ => format!("{key}.{number}"),
        })
    }

    /// The SHA-256 that the key spells out.
    pub fn hash(self) -> Option<&'a str> {
        let last = self.0.rsplit('_').next().filter(|part| is_hash(part));
        let first = self.0.split('.').next().filter(|part| is_hash(part));
        last.or(first)
    }

    /// The parameter that a key of the form `NAME` or `NAME#FORM` stands for.
    pub fn parameter(self) -> Option<&'a str> {
        if self.hash().is_some() {
            return None;
        }
        self.0.split('#').next()
    }

    /// Whether it names something that an export attached, such as a tokenizer, and no weight.
    pub fn is_reserved(self) -> bool {
        self.0.starts_with("unladen.")
    }

    /// Whether it names a part of a slot for an adapter, such as `q_proj.lora_A.weight`.
    pub fn is_adapter_slot(self) -> bool {
        self.0.contains(".lora_")
    }
}

fn is_hash(text: &str) -> bool {
    let is_digit = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
    text.len() == Key::HASH_LEN && text.bytes().all(is_digit)
}

#[cfg(test)]
mod tests {
    use unladen_tensor::ScalarType;

    use super::*;

    #[test]
    fn hashes_are_found_in_every_kind_of_key() {
        let hash = "0123456789abcdef".repeat(4);
        let layout = Layout::new(ScalarType::F32, [2, 3]).unwrap();
        let mut keys = vec![Key::of_named_hash("fc.weight", &hash), format!("scale_{hash}")];
        keys.extend(Key::all_of_hash(&hash, None).take(2));
        keys.extend(Key::all_of_hash(&hash, Some(&layout)).take(2));
        for key in &keys {
            assert_eq!(Key(key).hash(), Some(&*hash), "{key}");
            assert_eq!(Key(key).parameter(), None, "{key}");
        }
        assert_eq!(Key(&hash[1..]).hash(), None);
    }

    #[test]
    fn a_form_leads_back_to_its_parameter() {
        let key = Key::of_form("conv.weight", "bn.ohwi");
        assert_eq!(key, "conv.weight#bn.ohwi");
        assert_eq!(Key(&key).parameter(), Some("conv.weight"));
    }
}
