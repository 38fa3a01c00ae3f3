//! Side tables for passes that cover a whole graph.

use super::Value;

/// A map that lies in the order of its keys, which is near the order in which a pass needs them.
///
/// It is as long as its greatest key, so a table for one small body is better off hashed.
pub(crate) struct ValueTable<T>(Vec<Option<T>>);

impl<T: Copy> ValueTable<T> {
    pub(crate) fn new() -> Self {
        Self(Vec::new())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn get(&self, value: Value) -> Option<T> {
        *self.0.get(value.0)?
    }

    /// Returns what `value` had before.
    pub(crate) fn insert(&mut self, value: Value, item: T) -> Option<T> {
        if self.0.len() <= value.0 {
            self.0.resize(value.0 + 1, None);
        }
        self.0[value.0].replace(item)
    }
}

impl ValueTable<Value> {
    /// What stands for `value`, which is itself unless the table has another.
    pub(crate) fn resolve(&self, value: Value) -> Value {
        self.get(value).unwrap_or(value)
    }
}

impl<T: Copy> Extend<(Value, T)> for ValueTable<T> {
    fn extend<I: IntoIterator<Item = (Value, T)>>(&mut self, items: I) {
        for (value, item) in items {
            self.insert(value, item);
        }
    }
}
