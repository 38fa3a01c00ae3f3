//! Makes a program look for its weights in their new homes.

use std::collections::BTreeMap;
use std::path::Path;

use unladen_backend_api::{BlobConstant, ConstantPlace, Error, ErrorKind, Result};
use unladen_data_map::internal::Key;
use unladen_program::description::Description;
use unladen_program::model::{Data, Method, Value};
use unladen_tensor::{Bytes, Source};

use super::inventory::{Inventory, Weight};
use crate::output::Output;
use crate::package::tree::{Opened, Tree};
use crate::package::uses::{Reader, Use};

/// Where a weight goes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Home {
    /// Into a data file, under this key.
    External(String),
    /// Into the program for good: into its tensors, and into its named data under its hash, which
    /// is what ExecuTorch's weight cache takes a key to be.
    Embedded,
    /// Nowhere. It is in the program, and keeps its key if it has one.
    Unmoved,
}

impl Home {
    /// The weight's key in a data file.
    pub(super) fn key(&self) -> Option<&String> {
        match self {
            Self::External(key) => Some(key),
            Self::Embedded | Self::Unmoved => None,
        }
    }

    /// For a weight that no data file takes.
    pub(super) fn in_program(weight: &Weight) -> Self {
        if weight.was_external { Self::Embedded } else { Self::Unmoved }
    }
}

/// What becomes of one use.
enum Target {
    Unchanged,
    Named(String),
    Inline { bytes: Bytes, name: Option<String> },
}

impl Inventory<'_> {
    /// Writes the program, given a home for each weight.
    pub(super) fn write_program(
        &self,
        homes: &[Home],
        path: &Path,
        output: &mut Output<'_>,
    ) -> Result<()> {
        let mut named_data = self.kept.clone();
        for (weight, home) in self.weights.iter().zip(homes) {
            if weight.is_pinned && !matches!(home, Home::External(_)) {
                named_data.insert(weight.item.key.clone(), weight.item.contents.bytes().clone());
            }
        }
        let targets =
            self.package.uses.iter().zip(&self.of_use).map(|(used, weight)| match *weight {
                Some(weight) => {
                    target(used, &self.weights[weight], &homes[weight], &mut named_data)
                }
                None => Target::Unchanged,
            });
        let targets = Vec::from_iter(targets);
        // One that is unreadable gets this far only if it is not checked, and is left behind.
        named_data.remove(Description::KEY);
        if let Some(description) = self.description(homes) {
            named_data.insert(Description::KEY.into(), description.to_bytes());
        }

        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
        let mut rewriter =
            Rewriter { targets: targets.into_iter(), folder: folder.unwrap_or(Path::new(".")) };
        let methods = rewriter
            .methods(&self.package.tree)
            .map_err(|error| error.within(self.package.name()))?;

        let inside =
            self.weights.iter().zip(homes).filter(|(_, home)| !matches!(home, Home::External(_)));
        let expected_len =
            inside.map(|(weight, _)| weight.item.contents.bytes().len() as u64).sum();
        output.file(path, self.package.path.as_deref().as_slice(), expected_len, |sink| {
            Ok(unladen_program::write(&methods, &named_data, sink)?)
        })
    }
}

fn target(
    used: &Use,
    weight: &Weight,
    home: &Home,
    named_data: &mut BTreeMap<String, Bytes>,
) -> Target {
    let (key, contents) = (&weight.item.key, &weight.item.contents);
    let key = match home {
        Home::External(key) => return Target::Named(key.clone()),
        _ if used.key().is_none() => return Target::Unchanged,
        Home::Embedded if used.reader != Reader::Backend => {
            let bytes = contents.bytes().slice(0, used.len).unwrap_or_default();
            // With its name, a later split can give the weight its key back.
            return Target::Inline { bytes, name: Key(key).parameter().map(|_| key.clone()) };
        }
        Home::Embedded if Key(key).hash() != Some(contents.sha256()) => {
            let is_free =
                |key: &String| named_data.get(key).is_none_or(|it| it == contents.bytes());
            Key::all_of_hash(contents.sha256(), None).find(is_free).unwrap_or_default()
        }
        Home::Embedded | Home::Unmoved => key.clone(),
    };
    named_data.insert(key.clone(), contents.bytes().clone());
    Target::Named(key)
}

/// Visits uses in the order of [`uses::list`](crate::package::uses::list).
struct Rewriter<'a> {
    targets: std::vec::IntoIter<Target>,
    folder: &'a Path,
}

impl Rewriter<'_> {
    fn methods(&mut self, tree: &Tree) -> Result<Vec<Method>> {
        tree.methods().map(|(method, blobs)| self.method(method.clone(), blobs)).collect()
    }

    fn method(&mut self, mut method: Method, blobs: &[Opened]) -> Result<Method> {
        for value in &mut method.values {
            let Value::Tensor(tensor) = value else { continue };
            if tensor.data == Data::None {
                continue;
            }
            (tensor.data, tensor.name) = match self.targets.next() {
                Some(Target::Named(key)) => (Data::External(key), None),
                Some(Target::Inline { bytes, name }) => (Data::Stored(bytes), name),
                Some(Target::Unchanged) | None => continue,
            };
        }
        for (delegate, blob) in method.delegates.iter_mut().zip(blobs) {
            if let Some(rewritten) = self.blob(blob)? {
                delegate.blob = rewritten;
            }
        }
        Ok(method)
    }

    /// The new blob, unless the old one will do.
    fn blob(&mut self, blob: &Opened) -> Result<Option<Bytes>> {
        match blob {
            Opened::Opaque => Ok(None),
            Opened::Nested(tree) => self.nested(tree),
            Opened::Graph(graph) => {
                let new_key =
                    |(constant, target): (BlobConstant, Target)| match (constant.place, target) {
                        (ConstantPlace::Named(old), Target::Named(new)) if old == new => None,
                        (_, Target::Named(new)) => Some(new),
                        _ => None,
                    };
                let keys = Vec::from_iter(
                    graph.constants().into_iter().zip(&mut self.targets).map(new_key),
                );
                let keys = Vec::from_iter(keys.iter().map(Option::as_deref));
                keys.iter().any(Option::is_some).then(|| graph.with_keys(&keys)).transpose()
            }
        }
    }

    fn nested(&mut self, tree: &Tree) -> Result<Option<Bytes>> {
        let (methods, old) = (self.methods(tree)?, &tree.program);
        // What it is known to use is now in the outermost program or in a data file.
        let mut named_data = old.named_data().clone();
        if tree.opaque_backends().is_empty() {
            named_data.clear();
        }
        if methods == old.methods() && named_data.len() == old.named_data().len() {
            return Ok(None);
        }
        // It may hold all of the weights, so it goes through a file rather than through memory.
        let spooled = tempfile::tempfile_in(self.folder).and_then(|file| {
            unladen_program::write(&methods, &named_data, &file)?;
            let len = file.metadata()?.len();
            Ok(Source::spool(file, len))
        });
        let spooled = spooled.map_err(|cause| {
            let folder = self.folder.display();
            Error::new(ErrorKind::Io, format!("cannot write a nested program in {folder}: {cause}"))
        })?;
        Ok(Some(spooled.open()?.bytes))
    }
}
