//! Draws methods in Graphviz's DOT language.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use indexmap::{IndexMap, IndexSet};
use unladen_backend_api::Result;
use unladen_program::model::{Instruction, Method, Slot, Value};

use crate::Package;
use crate::package::tree::Opened;
use crate::package::uses::{Owner, Use};

/// One for each file, over again if there are more.
const COLOURS: [&str; 6] = ["#fde2b8", "#c9e7ca", "#f6c9d6", "#dcd0f0", "#fff3b0", "#c5ecec"];

impl Package {
    /// Draws the method with this name, or all of them: a box for each operator and delegate, and
    /// beside it a note of the weights that each file gives it.
    pub fn dot(&self, only: Option<&str>) -> Result<String> {
        if let Some(name) = only {
            self.model.signature(name)?;
        }
        let mut uses = HashMap::<Owner, Vec<&Use>>::new();
        self.uses.iter().for_each(|used| uses.entry(used.owner).or_default().push(used));
        let mut drawing =
            Drawing { package: self, uses, lines: Vec::new(), files: IndexSet::new() };
        drawing.lines.push(format!("digraph {} {{", label([self.name()])));
        drawing.lines.push("  node [shape=box, fontname=Helvetica, fontsize=10];".into());
        for (position, (method, blobs)) in self.tree.methods().enumerate() {
            if only.is_none_or(|name| name == method.name) {
                drawing.method(position, method, blobs);
            }
        }
        Ok(drawing.lines.join("\n") + "\n}\n")
    }
}

struct Drawing<'a> {
    package: &'a Package,
    uses: HashMap<Owner, Vec<&'a Use>>,
    lines: Vec<String>,
    /// In the order of their colours.
    files: IndexSet<&'a str>,
}

/// The node that last wrote each value. A view has no instruction, so it is found by its slot.
#[derive(Default)]
struct Writers {
    of_value: HashMap<usize, String>,
    of_slot: HashMap<Slot, String>,
}

impl Writers {
    fn set(&mut self, method: &Method, value: usize, node: &str) {
        self.of_value.insert(value, node.into());
        self.of_slot.extend(slot(method, value).map(|slot| (slot, node.into())));
    }

    fn get(&self, method: &Method, value: usize) -> Option<&String> {
        self.of_value.get(&value).or_else(|| self.of_slot.get(&slot(method, value)?))
    }
}

impl<'a> Drawing<'a> {
    fn method(&mut self, position: usize, method: &Method, blobs: &[Opened]) {
        self.lines.push(format!("  subgraph cluster_{position} {{"));
        self.lines.push(format!("    label={};", label([&method.name])));
        let mut writers = Writers::default();
        for (index, &value) in method.inputs.iter().enumerate() {
            let node = format!("m{position}_in{index}");
            self.node(&node, &port("input", index, &method.values[value]), "shape=ellipse");
            writers.set(method, value, &node);
        }
        for (index, instruction) in method.instructions.iter().enumerate() {
            let Some(step) = Step::of(instruction, method, blobs) else { continue };
            let node = format!("m{position}_{index}");
            self.node(&node, &step.lines, step.style);
            let reads = expand(method, &step.reads);
            self.edges(
                BTreeSet::from_iter(reads.iter().filter_map(|&it| writers.get(method, it))),
                &node,
            );
            let owners = reads.iter().map(|&value| Owner::Value { method: position, value });
            let delegate =
                step.delegate.map(|delegate| Owner::Delegate { method: position, delegate });
            self.weights(owners.chain(delegate), &node);
            expand(method, &step.writes).into_iter().for_each(|it| writers.set(method, it, &node));
        }
        for (index, &value) in method.outputs.iter().enumerate() {
            let node = format!("m{position}_out{index}");
            self.node(&node, &port("output", index, &method.values[value]), "shape=ellipse");
            self.edges(writers.get(method, value), &node);
            self.weights([Owner::Value { method: position, value }], &node);
        }
        self.lines.push("  }".into());
    }

    /// A note for each file that has weights of `owners`.
    fn weights(&mut self, owners: impl IntoIterator<Item = Owner>, user: &str) {
        let mut by_file = IndexMap::<&'a str, IndexSet<String>>::new();
        let uses = owners.into_iter().filter_map(|owner| self.uses.get(&owner)).flatten();
        for used in uses.filter(|used| used.key().is_some() || !used.is_scalar()) {
            let (file, names) = match (self.package.find(used), used.key()) {
                (Some(found), Some(key)) => {
                    (found.file.map(|file| file.name.as_str()), found.names(key))
                }
                (Some(_), None) => (None, Vec::from_iter(used.name.clone())),
                (None, _) => (Some("a data file that was not given"), Vec::new()),
            };
            let name = names.first().map(String::as_str).or(used.key()).unwrap_or("constant");
            let layout = used.layout.map_or(format!("{} bytes", used.len), |it| it.to_string());
            by_file
                .entry(file.unwrap_or(self.package.name()))
                .or_default()
                .insert(format!("{name}: {layout}"));
        }
        for (file, weights) in by_file {
            let number = self.files.insert_full(file).0;
            let (node, colour) = (format!("{user}_file{number}"), COLOURS[number % COLOURS.len()]);
            let lines = Vec::from_iter([file.to_owned()].into_iter().chain(weights));
            self.node(&node, &lines, &format!("shape=note, style=filled, fillcolor=\"{colour}\""));
            self.lines.push(format!("    {node} -> {user} [style=dashed];"));
        }
    }

    fn node(&mut self, node: &str, lines: &[String], style: &str) {
        self.lines.push(format!("    {node} [label={}, {style}];", label(lines)));
    }

    fn edges<'n>(&mut self, from: impl IntoIterator<Item = &'n String>, to: &str) {
        self.lines.extend(from.into_iter().map(|from| format!("    {from} -> {to};")));
    }
}

/// An instruction as it is drawn.
struct Step {
    lines: Vec<String>,
    style: &'static str,
    reads: Vec<usize>,
    writes: Vec<usize>,
    delegate: Option<usize>,
}

impl Step {
    fn of(instruction: &Instruction, method: &Method, blobs: &[Opened]) -> Option<Self> {
        let plain = |line: String, style, reads, writes| Self {
            lines: vec![line],
            style,
            reads,
            writes,
            delegate: None,
        };
        Some(match *instruction {
            Instruction::Kernel { operator, ref args } => {
                // The last argument is the result, whose values may be listed before it too.
                let (&result, others) = args.split_last()?;
                let results = expand(method, &[result]);
                let name = method.operators[operator].full_name();
                let is_in_place = method.operators[operator].name.ends_with('_');
                let mut reads = expand(method, others);
                let written: HashSet<_> = results.iter().collect();
                reads.retain(|value| is_in_place || !written.contains(value));
                plain(name, "style=rounded", reads, results)
            }
            Instruction::Delegate { delegate, ref args, .. } => {
                let blob = &blobs[delegate];
                let positions = |is_output| {
                    let wanted =
                        (0..args.len()).filter(|&at| blob.writes(at, args.len()) == is_output);
                    wanted.map(|at| args[at]).collect()
                };
                let mut counts = BTreeMap::<_, usize>::new();
                blob.operations()
                    .into_iter()
                    .for_each(|name| *counts.entry(name).or_default() += 1);
                let mut lines = vec![format!("{} {delegate}", method.delegates[delegate].backend)];
                lines.extend(counts.iter().map(|(name, count)| format!("{count} x {name}")));
                let style = "style=\"filled,bold\", fillcolor=\"#cfe2f7\"";
                Self {
                    lines,
                    style,
                    reads: positions(false),
                    writes: positions(true),
                    delegate: Some(delegate),
                }
            }
            Instruction::Move { source, target } => {
                plain("move".into(), "style=dotted", vec![source], vec![target])
            }
            Instruction::JumpIfFalse { condition, target } => plain(
                format!("if false, go to {target}"),
                "shape=diamond",
                vec![condition],
                Vec::new(),
            ),
            Instruction::Free { .. } => return None,
        })
    }
}

/// `values`, with the items of each list in its place.
fn expand(method: &Method, values: &[usize]) -> Vec<usize> {
    values.iter().flat_map(|&value| method.values[value].items().chain([value])).collect()
}

fn slot(method: &Method, value: usize) -> Option<Slot> {
    method.values[value].as_tensor()?.slot
}

fn port(noun: &str, index: usize, value: &Value) -> Vec<String> {
    let layout = value.as_tensor().map(|tensor| tensor.layout.to_string());
    [format!("{noun} {index}")].into_iter().chain(layout).collect()
}

/// A quoted label that shows `lines` as they are, whatever they hold.
fn label(lines: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let escape = |character: char| match character {
        '"' | '\\' => format!("\\{character}"),
        '&' => "&amp;".into(),
        control if control.is_control() => format!("\\{}", control.escape_default()),
        other => other.into(),
    };
    let lines = lines.into_iter().map(|line| String::from_iter(line.as_ref().chars().map(escape)));
    format!("\"{}\"", Vec::from_iter(lines).join("\\n"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_cannot_leave_its_label() {
        let label = super::label(["a\"]; evil [x=\"\\", "\\N&lt;\n\x1b"]);
        assert_eq!(label, r#""a\"]; evil [x=\"\\\n\\N&amp;lt;\\n\\u{1b}""#);
    }
}
