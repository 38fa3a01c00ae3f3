//! Room for LoRA adapters in a graph that was not built with any in mind.
//!
//! A slot adds `B(A x)` to a linear layer. Its matrices are parameters like any other, zeros at
//! first, and named as PEFT names them. An adapter's own scale is multiplied into its `B`.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use unladen_data_map::internal::Key;
use unladen_tensor::{Bytes, Layout, ScalarType};

use crate::graph::{Builder, Graph, Model, Node, Op, Trace, Value};
use crate::{Constant, Error, Result};

/// Far more than adapters have. It keeps a mistyped rank from filling a disk with zeros.
const MAX_RANK: usize = 4096;

pub(super) struct Slots {
    pub(super) rank: usize,
    /// The endings of the names of the layers that get one. With none, all do.
    pub(super) targets: Vec<String>,
}

/// A linear layer whose weight is a parameter.
struct Layer {
    input: Value,
    /// The names of that parameter.
    weight: Vec<String>,
}

impl Slots {
    /// Returns the name of each slot's `B`.
    pub(super) fn add_to(&self, model: &mut Model) -> Result<BTreeSet<String>> {
        if !(1..=MAX_RANK).contains(&self.rank) {
            return Err(Error::Slots(format!("their rank must be from 1 to {MAX_RANK}")));
        }
        let mut modules = BTreeSet::new();
        let mut added = BTreeSet::new();
        for method in &mut model.methods {
            let layers = layers(&method.graph);
            method.graph.rewrite(|b, node| -> Result<_> {
                let Some(layer) = node.results.first().and_then(|it| layers.get(it)) else {
                    return Ok(None);
                };
                let names = Vec::from_iter(layer.weight.iter().filter_map(|it| module_of(it)));
                modules.extend(names.iter().map(|&name| name.to_owned()));
                // Of tied names, the first is usually an embedding's.
                let Some(module) = names.into_iter().rfind(|name| self.picks(name)) else {
                    return Ok(None);
                };
                added.insert(format!("{module}.lora_B.weight"));
                Ok(Some(vec![self.adapted(b, node, layer.input, module)?]))
            })?;
        }
        self.require_matches(&modules)?;
        Ok(added)
    }

    fn picks(&self, module: &str) -> bool {
        self.targets.is_empty() || self.targets.iter().any(|target| ends_with(module, target))
    }

    fn require_matches(&self, modules: &BTreeSet<String>) -> Result<()> {
        if modules.is_empty() {
            return Err(Error::Slots("the model has no linear layer that could take one".into()));
        }
        let is_unmatched = |target: &&String| !modules.iter().any(|it| ends_with(it, target));
        let Some(target) = self.targets.iter().find(is_unmatched) else { return Ok(()) };
        let endings = BTreeSet::from_iter(modules.iter().filter_map(|it| it.rsplit('.').next()));
        let endings = Vec::from_iter(endings).join(", ");
        Err(Error::Slots(format!(
            "no linear layer is named `{target}`; the names end in {endings}"
        )))
    }

    fn adapted(&self, b: &Builder, node: &Node, input: Value, module: &str) -> Result<Value> {
        let zeros = |part: &str, shape: [usize; 2]| -> Result<Value> {
            let bytes = Bytes::build(Layout::new(ScalarType::F32, shape)?.byte_len(), |_| {})?;
            let name = format!("{module}.{part}.weight");
            Ok(b.constant(Constant::parameter(&name, ScalarType::F32, &shape, bytes)?))
        };
        let plain = b.call(node.op.clone(), node.args.clone())?;
        let inputs = b.size(input, -1)?.upper() as usize;
        let outputs = b.size(plain, -1)?.upper() as usize;
        let x = b.cast(input, ScalarType::F32)?;
        let narrow = b.linear(x, zeros("lora_A", [self.rank, inputs])?, None)?;
        let change = b.linear(narrow, zeros("lora_B", [outputs, self.rank])?, None)?;
        Ok(b.cast(b.add(plain, change)?, b.dtype(plain)?)?)
    }
}

/// What the graphs multiply each LoRA layer that came with them by, under the name of its `B`.
pub(super) fn own_scales(model: &Model) -> BTreeMap<String, f64> {
    let is_b = |name: &str| name.contains(".lora_B.");
    let mut scales = BTreeMap::new();
    for graph in model.methods.iter().map(|method| &method.graph) {
        if !graph.constants().flat_map(Constant::names).any(is_b) {
            continue;
        }
        let trace = Trace::new(graph);
        let layers = layers(graph);
        for node in graph.body.all_nodes() {
            let scaled = || {
                let factor = node.args.first()?.as_value().filter(|_| node.op == Op::Mul)?;
                let result =
                    trace.before(factor, |it| trace.keeps_numbers(it) || it.op == Op::View);
                let name = layers.get(&result)?.weight.iter().find(|name| is_b(name))?;
                let scale = trace.constant(node.args[1].as_value()?)?.literal_scalar()?.to_f64();
                scale.is_normal().then(|| (name.clone(), scale))
            };
            scales.extend(scaled());
        }
    }
    scales
}

/// By their results.
fn layers(graph: &Graph) -> HashMap<Value, Layer> {
    let trace = Trace::new(graph);
    let layer = |node: &Node| {
        let (input, weight) = match node.op {
            Op::QuantizedLinear | Op::WeightOnlyLinear => {
                // Without scales of its own, it is only the first step of a layer.
                graph.constant(node.args[2].as_value()?).filter(|scales| !scales.is_literal())?;
                (node.args[0].as_value()?, node.args[1].as_value()?)
            }
            _ => graph.product(node).map(|product| (product.input, product.weight))?,
        };
        let source = trace.before(weight, |it| trace.keeps_numbers(it) || it.op == Op::Permute);
        let names = graph.constant(source)?.parameters().first()?.names().to_vec();
        Some((node.results[0], Layer { input, weight: names }))
    };
    graph.body.all_nodes().into_iter().filter_map(layer).collect()
}

/// The module that has the parameter `name` as its weight, unless PEFT has adapted it already.
fn module_of(name: &str) -> Option<&str> {
    const ENDINGS: [&str; 3] = [".parametrizations.weight.original0", ".weight.qdata", ".weight"];
    let module = ENDINGS.iter().find_map(|ending| name.strip_suffix(ending))?;
    (!Key(name).is_adapter_slot() && !ends_with(module, "base_layer")).then_some(module)
}

fn ends_with(module: &str, target: &str) -> bool {
    module.strip_suffix(target).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
}
