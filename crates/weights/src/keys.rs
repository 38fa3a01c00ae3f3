//! What can be told from a key, and the keys that tools give.

pub(crate) use unladen_data_map::internal::hash_in;
pub(crate) use unladen_program::model::{DESCRIPTION_KEY, RESERVED_PREFIX};
use unladen_tensor::Layout;

/// The parameter that a key of the form `NAME` or `NAME#FORM` stands for.
pub(crate) fn parameter_in(key: &str) -> Option<&str> {
    key.split('#').next().filter(|_| hash_in(key).is_none())
}

/// Keys for bytes that cannot go by a name, best first. The list never ends.
///
/// Equal bytes may have different layouts, and an entry has only one, so the key spells it out.
pub(crate) fn by_hash(
    sha256: &str,
    layout: Option<&Layout>,
) -> impl Iterator<Item = String> + use<> {
    let key = layout.map_or(sha256.to_owned(), |layout| {
        let sizes = Vec::from_iter(layout.shape().iter().map(usize::to_string));
        format!("{sha256}.{}.{}", layout.dtype(), sizes.join("x"))
    });
    (1_u64..).map(move |number| if number == 1 { key.clone() } else { format!("{key}.{number}") })
}

/// A few of `keys`, for a message.
pub(crate) fn sample(keys: &[impl AsRef<str>]) -> String {
    const SHOWN: usize = 3;
    let shown = Vec::from_iter(keys.iter().take(SHOWN).map(|key| quoted(key.as_ref()))).join(", ");
    match keys.len().saturating_sub(SHOWN) {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// A name from a file, for a message. It stays on one line, whatever it holds.
pub(crate) fn quoted(name: &str) -> String {
    format!("`{}`", name.escape_debug())
}

#[cfg(test)]
mod tests {
    use unladen_tensor::ScalarType;

    use super::*;

    #[test]
    fn hashes_are_found_in_every_kind_of_key() {
        let hash = "0123456789abcdef".repeat(4);
        let layout = Layout::new(ScalarType::F32, [2, 3]).unwrap();
        let ours = by_hash(&hash, None).take(2).chain(by_hash(&hash, Some(&layout)).take(2));
        for key in ours.chain([format!("scale_{hash}"), format!("fc.weight_{hash}")]) {
            assert_eq!((hash_in(&key), parameter_in(&key)), (Some(&*hash), None), "{key}");
        }
        assert_eq!(hash_in(&hash[1..]), None);
        assert_eq!(parameter_in("conv.weight#bn.ohwi"), Some("conv.weight"));
    }
}
