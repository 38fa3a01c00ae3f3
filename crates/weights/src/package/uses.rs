//! Every place where a program or one of its blobs reads a constant.

use std::collections::HashMap;

use unladen_backend_api::{ConstantPlace, Entry, Error, ErrorKind, Result};
use unladen_program::Program;
use unladen_program::model::{Data, Method, Tensor};
use unladen_tensor::{Bytes, Layout};

use super::tree::{Opened, Tree, delegate_site, method_site};
use crate::keys::quoted;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reader {
    /// An operator or a delegate, as a tensor of the program.
    Tensor,
    /// The runtime, to give mutable state its first value.
    InitialValue,
    /// A backend, as a constant of its blob.
    Backend,
}

/// The part of one of the outermost program's methods that a use belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Owner {
    Value { method: usize, value: usize },
    Delegate { method: usize, delegate: usize },
}

#[derive(Debug)]
pub(crate) struct Use {
    /// Such as `method "forward", delegate 0, constant 3`. No two uses have the same.
    pub(crate) site: String,
    pub(crate) owner: Owner,
    pub(crate) reader: Reader,
    pub(crate) place: ConstantPlace,
    pub(crate) len: usize,
    pub(crate) layout: Option<Layout>,
    /// The name that the program gives an inline tensor.
    pub(crate) name: Option<String>,
    /// Whether an earlier tensor of the method goes by the same key or name, and this only reshapes it.
    pub(crate) is_view: bool,
    /// The entry under its key in the named data of the programs around it.
    pub(crate) held: Option<Entry>,
}

impl Use {
    pub(crate) fn key(&self) -> Option<&str> {
        match &self.place {
            ConstantPlace::Named(key) => Some(key),
            ConstantPlace::Inline(_) => None,
        }
    }

    /// Whether it is one number at most, such as the `2` of `x * 2`.
    pub(crate) fn is_scalar(&self) -> bool {
        self.layout.map_or(self.len, |layout| layout.numel()) <= 1
    }

    /// The bytes that it reads from `entry`, if that fits.
    pub(crate) fn read(&self, key: &str, entry: &Entry) -> Result<Bytes> {
        match (self.layout, entry.layout()) {
            (Some(needed), Some(found)) if !self.accepts(found) => {
                let problem = format!(
                    "{} in {} is {found}, but the program needs {needed}",
                    quoted(key),
                    entry.source()
                );
                Err(Error::new(ErrorKind::DataMismatch, problem))
            }
            _ => Ok(entry.require_len(key, self.len)?),
        }
    }

    pub(crate) fn accepts(&self, found: &Layout) -> bool {
        let Some(needed) = &self.layout else { return true };
        let same_type = found.dtype() == needed.dtype();
        match self.reader {
            // How bytes are packed is the backend's affair, so its own check has the last word.
            Reader::Backend if needed.dtype().size() == 1 && !same_type => {
                found.dtype().size() == 1
            }
            Reader::Backend => same_type && long_sizes(found) == long_sizes(needed),
            _ => same_type && (self.is_view || found.is_stored_like(needed)),
        }
    }
}

/// The sizes in memory order, without the ones, which change nothing about the bytes.
fn long_sizes(layout: &Layout) -> Vec<usize> {
    layout.stored_shape().iter().copied().filter(|&size| size != 1).collect()
}

/// The uses of each method in turn: those of its values, then those of each blob.
pub(crate) fn list(tree: &Tree) -> Vec<Use> {
    let mut lister = Lister { uses: Vec::new(), enclosing: Vec::new() };
    lister.tree(tree, "", None);
    lister.uses
}

struct Lister<'a> {
    uses: Vec<Use>,
    /// The programs whose named data is in reach. The outermost comes first, and wins.
    enclosing: Vec<&'a Program>,
}

impl<'a> Lister<'a> {
    fn tree(&mut self, tree: &'a Tree, outer_site: &str, outer: Option<Owner>) {
        for (position, (method, blobs)) in tree.methods().enumerate() {
            let site = method_site(outer_site, method);
            self.values(method, &site, |value| {
                outer.unwrap_or(Owner::Value { method: position, value })
            });
            // A program's own named data serves its blobs, and never its tensors.
            self.enclosing.push(&tree.program);
            for (delegate, blob) in blobs.iter().enumerate() {
                let owner = outer.unwrap_or(Owner::Delegate { method: position, delegate });
                self.blob(blob, &delegate_site(&site, delegate), owner);
            }
            self.enclosing.pop();
        }
    }

    fn values(&mut self, method: &Method, site: &str, owner: impl Fn(usize) -> Owner) {
        let mut first_layouts = HashMap::new();
        for (index, value) in method.values.iter().enumerate() {
            let Some(Tensor { layout, slot, data, name, .. }) = value.as_tensor() else { continue };
            let (place, label) = match data {
                Data::None => continue,
                Data::Stored(bytes) => (ConstantPlace::Inline(bytes.clone()), name.as_ref()),
                Data::External(key) => (ConstantPlace::Named(key.clone()), Some(key)),
            };
            let is_view = label.is_some_and(|label| {
                let (at, first) = *first_layouts.entry(label).or_insert((index, layout));
                at != index && (first.dtype(), first.numel()) == (layout.dtype(), layout.numel())
            });
            self.uses.push(Use {
                site: format!("{site}, value {index}"),
                owner: owner(index),
                reader: if slot.is_some() { Reader::InitialValue } else { Reader::Tensor },
                held: self.held(&place),
                place,
                len: layout.byte_len(),
                layout: Some(*layout),
                name: name.clone(),
                is_view,
            });
        }
    }

    fn blob(&mut self, blob: &'a Opened, site: &str, owner: Owner) {
        match blob {
            Opened::Opaque => {}
            Opened::Nested(tree) => self.tree(tree, site, Some(owner)),
            Opened::Graph(graph) => {
                for (index, constant) in graph.constants().into_iter().enumerate() {
                    self.uses.push(Use {
                        site: format!("{site}, constant {index}"),
                        owner,
                        reader: Reader::Backend,
                        held: self.held(&constant.place),
                        place: constant.place,
                        len: constant.len,
                        layout: constant.layout,
                        name: None,
                        is_view: false,
                    });
                }
            }
        }
    }

    fn held(&self, place: &ConstantPlace) -> Option<Entry> {
        let ConstantPlace::Named(key) = place else { return None };
        self.enclosing.iter().find_map(|program| program.named_entry(key))
    }
}
