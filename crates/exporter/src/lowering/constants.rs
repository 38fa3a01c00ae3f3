//! The constants that an export stores, and the keys that they get.

use std::collections::HashMap;
use std::ops::Index;

use crate::Constant;

/// Stands for a constant until its key is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ConstantId(pub(crate) usize);

/// Collects the constants of one export. Equal ones get one id, and equal bytes are stored once.
#[derive(Debug, Default)]
pub struct Constants {
    pub(crate) entries: Vec<Constant>,
    ids: HashMap<Constant, ConstantId>,
}

impl Constants {
    /// Has `constant` stored where its parameters belong, for a delegate to find by key in its
    /// data map. The key is the hash of the bytes, or a name if the export is swappable.
    pub fn register(&mut self, constant: &Constant) -> ConstantId {
        *self.ids.entry(constant.clone()).or_insert_with(|| {
            self.entries.push(constant.clone());
            ConstantId(self.entries.len() - 1)
        })
    }
}

/// The key of each registered constant: `keys[id]`.
#[derive(Debug)]
pub struct Keys(pub(crate) Vec<String>);

impl Index<ConstantId> for Keys {
    type Output = str;

    /// # Panics
    /// If `id` comes from another export.
    fn index(&self, id: ConstantId) -> &str {
        &self.0[id.0]
    }
}
