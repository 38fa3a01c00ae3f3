//! Spells an archive's graph without its metadata, so that a fine-tune's spells the same.
//!
//! Values go by the order in which they are made, and parameters by their names. Shapes, devices,
//! assertions and what only training reads are left out. Files of every release are compared by the
//! hash of this spelling, so it must never change for a graph that imports today.

use std::collections::HashMap;

use unladen_data_map::internal::sha256;
use unladen_program::description::GraphRecord;

use super::schema::{Argument, Graph, GraphModule, InputSpec, Node, OutputSpec};
use super::weights::full_name;

/// An archive's graph as a line for each step.
#[derive(Debug)]
pub(crate) struct Spelling(Vec<String>);

impl Spelling {
    pub(super) fn of(module: &GraphModule) -> Self {
        let mut speller = Speller::default();
        let mut specs = module.signature.input_specs.iter();
        let mut user_inputs = 0;
        for input in &module.graph.inputs {
            let spelled = match specs.next() {
                Some(InputSpec::Stored { name, attributes }) => {
                    format!("`{}`", full_name(name, attributes))
                }
                _ => {
                    user_inputs += 1;
                    format!("input{user_inputs}")
                }
            };
            speller.define(input.name(), spelled);
        }
        let mut steps = speller.steps(&module.graph);
        for (position, spec) in module.signature.output_specs.iter().enumerate() {
            if let OutputSpec::Mutation { stored, user_input_name } = spec {
                let input = user_input_name.as_deref().map(|name| speller.value(name));
                let target = stored.clone().or(input).unwrap_or_default();
                steps.push(format!("store output {position} in {target}"));
            }
        }
        Self(steps)
    }

    pub(crate) fn record(&self) -> GraphRecord {
        let mut steps = String::new();
        for step in &self.0 {
            steps += &sha256(step.as_bytes())[..GraphRecord::STEP_LEN];
        }
        GraphRecord { sha256: sha256(self.0.join("\n").as_bytes()), steps }
    }

    pub(crate) fn step(&self, number: usize) -> Option<&str> {
        self.0.get(number).map(String::as_str)
    }
}

/// Knows how each value of one graph is spelled.
#[derive(Default)]
struct Speller<'a> {
    values: HashMap<&'a str, String>,
}

impl<'a> Speller<'a> {
    fn define(&mut self, name: Option<&'a str>, spelled: String) {
        if let Some(name) = name {
            self.values.insert(name, spelled);
        }
    }

    fn value(&self, name: &str) -> String {
        self.values.get(name).cloned().unwrap_or_default()
    }

    fn steps(&mut self, graph: &'a Graph) -> Vec<String> {
        let mut steps = Vec::new();
        for node in graph.nodes.iter().filter(|node| !is_assertion(node)) {
            let results = node.result_names();
            if is_idle_dropout(node) {
                let input = node.inputs.first().and_then(|input| self.argument(&input.arg));
                self.define(results.first().copied().flatten(), input.unwrap_or_default());
                continue;
            }
            let step = self.call(node);
            for (position, name) in results.into_iter().enumerate() {
                self.define(name, format!("%{}.{position}", steps.len()));
            }
            steps.push(step);
        }
        steps.push(format!("return {}", self.list(&graph.outputs)));
        steps
    }

    fn call(&self, node: &Node) -> String {
        let mut inputs = Vec::from_iter(&node.inputs);
        inputs.sort_by_key(|input| &input.name);
        let mut arguments = Vec::new();
        for input in inputs.into_iter().filter(|input| !is_for_training(node, &input.name)) {
            if let Some(value) = self.argument(&input.arg) {
                arguments.push(format!("{}={value}", input.name));
            }
        }
        format!("{}({})", node.operator(), arguments.join(", "))
    }

    /// `None` for what changes no result, such as a device.
    fn argument(&self, argument: &Argument) -> Option<String> {
        Some(match argument {
            Argument::None(_) | Argument::Other(_) => return None,
            Argument::Either(inner) => return self.argument(inner),
            Argument::Tensor(tensor) => self.value(&tensor.name),
            Argument::Scalar(name) => self.value(name),
            Argument::Tensors(list) => bracketed(list.iter().map(|it| self.value(&it.name))),
            Argument::OptionalTensors(list) | Argument::SymInts(list) => self.list(list),
            Argument::Int(number) => number.to_string(),
            Argument::Ints(list) => bracketed(list.iter().map(i64::to_string)),
            Argument::Float(number) => format!("{:e}", number.0),
            Argument::Floats(list) => bracketed(list.iter().map(|it| format!("{:e}", it.0))),
            Argument::Complex { real, imag } => format!("{:e}+{:e}i", real.0, imag.0),
            Argument::Bool(value) => value.to_string(),
            Argument::Bools(list) => bracketed(list.iter().map(bool::to_string)),
            Argument::Text(text) => format!("'{text}'"),
            Argument::DType(dtype) => format!("dtype{}", dtype.0),
            Argument::Graph { graph } => subgraph(graph),
        })
    }

    fn list(&self, items: &[Argument]) -> String {
        bracketed(items.iter().map(|item| self.argument(item).unwrap_or_else(|| "none".into())))
    }
}

fn subgraph(graph: &Graph) -> String {
    let mut speller = Speller::default();
    for (position, input) in graph.inputs.iter().enumerate() {
        speller.define(input.name(), format!("input{}", position + 1));
    }
    format!("graph {}", sha256(speller.steps(graph).join("\n").as_bytes()))
}

fn bracketed(items: impl Iterator<Item = String>) -> String {
    format!("[{}]", Vec::from_iter(items).join(", "))
}

fn is_assertion(node: &Node) -> bool {
    ["aten._assert", "aten.sym_constrain_range"].iter().any(|it| node.operator().starts_with(it))
}

/// A dropout passes its input on, whatever its rate, unless the model is in training.
fn is_idle_dropout(node: &Node) -> bool {
    let mut inputs = node.inputs.iter();
    node.operator().contains("dropout")
        && node.outputs.len() == 1
        && inputs.any(|input| input.name == "train" && matches!(input.arg, Argument::Bool(false)))
}

/// A norm's momentum matters only while it updates its statistics.
fn is_for_training(node: &Node, argument: &str) -> bool {
    let is_training = node.inputs.iter().any(|input| {
        ["training", "use_input_stats"].contains(&input.name.as_str())
            && matches!(input.arg, Argument::Bool(true))
    });
    argument.starts_with("cudnn_enable") || argument == "momentum" && !is_training
}
