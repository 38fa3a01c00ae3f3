//! Comparing two programs part by part.

use std::collections::{BTreeMap, HashSet};
use std::fmt;

use indexmap::IndexMap;
use serde::Serialize;
use unladen_backend_api::ConstantPlace;
use unladen_data_map::internal::sha256;
use unladen_program::description::Description;
use unladen_program::model::{Data, Instruction, Method, Tensor, Value};

use crate::Package;
use crate::package::tree::{Opened, Tree, delegate_site, method_site};

/// A line about each part of a program, by the part's place.
type Outline = IndexMap<String, String>;

/// One part that two programs disagree on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Difference {
    /// Such as `method "forward", delegate 0, node 3`.
    pub place: String,
    /// What the first program has there, if anything.
    pub from: Option<String>,
    /// What the second has.
    pub to: Option<String>,
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (from, to) =
            (self.from.as_deref().unwrap_or("nothing"), self.to.as_deref().unwrap_or("nothing"));
        let common = from.chars().zip(to.chars()).take_while(|(a, b)| a == b).count();
        write!(f, "{}: {} became {}", self.place, excerpt(from, common), excerpt(to, common))
    }
}

/// All of a short line, or of a long one the part around character `at`.
fn excerpt(line: &str, at: usize) -> String {
    const WIDTH: usize = 120;
    let len = line.chars().count();
    let start = at.saturating_sub(WIDTH / 2).min(len.saturating_sub(WIDTH));
    let dots = |is_cut| if is_cut { "..." } else { "" };
    let part = String::from_iter(line.chars().skip(start).take(WIDTH));
    format!("{}{part}{}", dots(start > 0), dots(start + WIDTH < len))
}

impl Package {
    /// Compares this program with that of `other`: methods, values, instructions, blobs, and the
    /// constants that each holds or names. Data files play no part.
    pub fn diff(&self, other: &Self) -> Vec<Difference> {
        let mut differences = structural_differences(self, other);
        let [old, new] = [self, other].map(constants);
        differences.extend(compare(&old, &new).filter(|it| it.from.is_some() && it.to.is_some()));
        differences
    }
}

/// All differences but those in the bytes and keys of constants, and in what the programs say about
/// themselves.
pub(crate) fn structural_differences(old: &Package, new: &Package) -> Vec<Difference> {
    let common = |a: &Package, b: &Package| {
        let names = HashSet::<_>::from_iter(b.tree.program.method_names());
        let mut outline = Outline::new();
        for (method, blobs) in a.tree.methods() {
            let site = method_site("", method);
            outline.insert(site.clone(), "a method".into());
            // One line is enough for a method that the other lacks.
            if names.contains(method.name.as_str()) {
                outline_method(method, blobs, &site, &mut outline);
            }
        }
        outline.extend(
            attachments(a).into_iter().map(|(key, line)| (format!("named data {key:?}"), line)),
        );
        outline
    };
    compare(&common(old, new), &common(new, old)).collect()
}

fn compare<'a>(old: &'a Outline, new: &'a Outline) -> impl Iterator<Item = Difference> {
    let places = old.keys().chain(new.keys().filter(|place| !old.contains_key(*place)));
    places.filter(|place| old.get(*place) != new.get(*place)).map(|place| Difference {
        place: place.clone(),
        from: old.get(place).cloned(),
        to: new.get(place).cloned(),
    })
}

fn fingerprint(bytes: &[u8]) -> String {
    format!("{} bytes with the hash {}", bytes.len(), &sha256(bytes)[..32])
}

/// The named data that no known use accounts for.
fn attachments(package: &Package) -> BTreeMap<&str, String> {
    let used = package.used_keys();
    let all = package.tree.program.named_data().iter().map(|(key, bytes)| (key.as_str(), bytes));
    let others = all.filter(|(key, _)| !used.contains(key) && *key != Description::KEY);
    others.map(|(key, bytes)| (key, fingerprint(bytes))).collect()
}

fn constants(package: &Package) -> Outline {
    let lines = package.uses.iter().map(|used| {
        let line = match (&used.place, &used.held) {
            (ConstantPlace::Inline(bytes), _) => format!("inline, {}", fingerprint(bytes)),
            (ConstantPlace::Named(key), None) => format!("external {key:?}"),
            (ConstantPlace::Named(key), Some(entry)) => {
                format!("named data {key:?}, {}", fingerprint(entry.bytes()))
            }
        };
        (used.site.clone(), line)
    });
    lines.collect()
}

fn outline_method(method: &Method, blobs: &[Opened], site: &str, outline: &mut Outline) {
    let mut add = |part: String, line| outline.insert(format!("{site}, {part}"), line);
    add("inputs".into(), format!("values {:?}", method.inputs));
    add("outputs".into(), format!("values {:?}", method.outputs));
    for (index, instruction) in method.instructions.iter().enumerate() {
        let line = match instruction {
            Instruction::Kernel { operator, args } => {
                format!("{:?} on values {args:?}", method.operators[*operator].full_name())
            }
            other => format!("{other:?}"),
        };
        add(format!("instruction {index}"), line);
    }
    for (index, value) in method.values.iter().enumerate() {
        add(format!("value {index}"), describe_value(value));
    }
    add("arenas".into(), format!("{:?} bytes", method.arena_sizes));

    for (index, (delegate, blob)) in method.delegates.iter().zip(blobs).enumerate() {
        let site = delegate_site(site, index);
        outline.insert(
            site.clone(),
            format!("{:?} with the specs {:?}", delegate.backend, delegate.compile_specs),
        );
        match blob {
            Opened::Opaque => {
                drop(outline.insert(format!("{site}, blob"), fingerprint(&delegate.blob)))
            }
            Opened::Nested(tree) => outline_nested(tree, &site, outline),
            Opened::Graph(graph) => {
                let lengths = Vec::from_iter(graph.constants().iter().map(|constant| constant.len));
                outline.insert(format!("{site}, constants"), format!("{lengths:?} bytes"));
                let parts = graph.structure().into_iter();
                outline.extend(parts.map(|(part, line)| (format!("{site}, {part}"), line)));
            }
        }
    }
}

fn outline_nested(tree: &Tree, site: &str, outline: &mut Outline) {
    for (method, blobs) in tree.methods() {
        outline_method(method, blobs, &method_site(site, method), outline);
    }
}

fn describe_value(value: &Value) -> String {
    let Some(Tensor { layout, dynamic, slot, data, name: _ }) = value.as_tensor() else {
        return format!("{value:?}");
    };
    let bound = if *dynamic { "up to " } else { "" };
    let constant = if *data == Data::None { "" } else { " with contents" };
    let slot =
        slot.map_or(String::new(), |slot| format!(" at {} in arena {}", slot.offset, slot.arena));
    format!("{bound}{layout}{constant}{slot}")
}
