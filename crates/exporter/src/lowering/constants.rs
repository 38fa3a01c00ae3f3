//! The constants that an export stores, and the keys that they get.

use std::ops::Index;

use indexmap::IndexSet;
use unladen_tensor::{Bytes, Layout};

use crate::Constant;
use crate::passes::Rules;

/// Stands for a constant until its key is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ConstantId(pub(crate) usize);

/// Who reads a constant, which decides how it can be found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum User {
    /// Looks in the data files and in the program's named data.
    Delegate,
    /// Has the bytes in the program, or looks in the data files.
    Kernel,
    /// A kernel of a nested program, which looks where delegates do.
    NestedKernel,
}

/// Collects the constants of one export. Equal ones get one id, and equal bytes are stored once.
#[derive(Debug, Default)]
pub struct Constants {
    pub(crate) rules: Rules,
    /// By [`ConstantId`].
    pub(crate) entries: IndexSet<(User, Constant)>,
}

impl Constants {
    pub(crate) fn new(rules: Rules) -> Self {
        Self { rules, ..Self::default() }
    }

    /// Has `constant` stored where its parameters belong, for a delegate to find by key in its
    /// data map. The key is the hash of the bytes, or a name if the export is swappable.
    pub fn register(&mut self, constant: &Constant) -> ConstantId {
        self.register_for(User::Delegate, constant)
    }

    pub(crate) fn register_for(&mut self, user: User, constant: &Constant) -> ConstantId {
        ConstantId(self.entries.insert_full((user, constant.clone())).0)
    }
}

/// A constant that has been written.
#[derive(Debug)]
pub(crate) struct Stored {
    pub(crate) key: String,
    /// Whether the key is a name and not a hash.
    pub(crate) is_named: bool,
    pub(crate) layout: Layout,
    /// The bytes, if a tensor of the program holds them itself and has no use for the key.
    pub(crate) bytes: Option<Bytes>,
}

/// The key of each registered constant: `keys[id]`.
#[derive(Debug)]
pub struct Keys(pub(crate) Vec<Stored>);

impl Keys {
    pub(crate) fn stored(&self, id: ConstantId) -> &Stored {
        &self.0[id.0]
    }
}

impl Index<ConstantId> for Keys {
    type Output = str;

    /// # Panics
    /// If `id` comes from another export.
    fn index(&self, id: ConstantId) -> &str {
        &self.stored(id).key
    }
}
