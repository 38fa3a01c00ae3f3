//! What a program takes the bytes under each of its keys for.

use std::collections::{HashMap, HashSet};

use unladen_backend_api::Entry;
use unladen_data_map::internal::Key;
use unladen_tensor::Layout;

use super::uses::{Reader, Use};
use crate::Package;

#[derive(Default)]
pub(crate) struct KeyLayouts<'a> {
    /// `None` where no one layout suits all of a key's uses.
    needed: HashMap<&'a str, Option<Layout>>,
    of_tensors: HashSet<&'a str>,
}

impl<'a> KeyLayouts<'a> {
    pub(crate) fn new(package: &'a Package) -> Self {
        let (of_backends, of_tensors): (Vec<&Use>, Vec<&Use>) =
            package.uses.iter().partition(|used| used.reader == Reader::Backend);
        let mut needed = HashMap::new();
        for used in of_tensors.iter().chain(&of_backends) {
            let Some(key) = used.key() else { continue };
            let chosen = needed.entry(key).or_insert(used.layout);
            *chosen = chosen.filter(|layout| used.accepts(layout) && layout.byte_len() == used.len);
        }
        Self { needed, of_tensors: of_tensors.into_iter().filter_map(Use::key).collect() }
    }

    /// The layout that all uses of `key` accept, if it is as long as `entry`.
    pub(crate) fn needed(&self, key: &str, entry: &Entry) -> Option<Layout> {
        self.needed.get(key)?.filter(|layout| layout.byte_len() == entry.bytes().len())
    }

    /// The layout to write `entry` with.
    ///
    /// ExecuTorch needs a tensor's entry to have the tensor's very layout. Of a backend's entries
    /// only those with a name get one, since bytes that go by their hash may serve several shapes.
    pub(crate) fn choose(&self, key: &str, entry: &Entry) -> Option<Layout> {
        let (needed, own) = (self.needed(key, entry), entry.layout().copied());
        match self.of_tensors.contains(key) {
            true => needed.or(own),
            false => own.or(needed.filter(|_| Key(key).hash().is_none())),
        }
    }
}
