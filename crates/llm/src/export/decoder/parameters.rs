//! Puts a checkpoint's parameters into the graph, with what an adapter or a slot adds to them.

use std::cell::RefCell;
use std::collections::BTreeSet;

use unladen_exporter::graph::{Builder, Value};
use unladen_exporter::{Constant, sizes};
use unladen_tensor::ScalarType::F32;
use unladen_tensor::Tensor;

use super::width_of;
use crate::Result;
use crate::adapter::{Blanks, COPY_SUFFIX, Filling, Part, Replacements, Slots, tables};
use crate::export::Lora;
use crate::export::blocks::Architecture;
use crate::export::weights::Weights;
use crate::names::{EMBEDDING, EMBEDDING_TABLE, HEAD, HEAD_TABLE, is_named};

/// What a graph made of the parameters.
#[derive(Default)]
pub(in crate::export) struct Inventory {
    /// The names of those that the model has.
    pub(in crate::export) used: BTreeSet<String>,
    /// That of the config, unless an adapter brings longer tables.
    pub(in crate::export) vocabulary: usize,
    pub(in crate::export) slots: Slots,
}

/// A parameter's values, and the constant that stands for them.
#[derive(Clone)]
struct Stored {
    tensor: Tensor,
    constant: Constant,
}

pub(in crate::export) struct Parameters<'a> {
    weights: &'a Weights,
    lora: &'a Lora,
    /// What a fixed adapter has in place of the checkpoint's tensors.
    replacements: Replacements<'a>,
    embedding: Stored,
    head: Stored,
    inventory: RefCell<Inventory>,
}

impl<'a> Parameters<'a> {
    pub(in crate::export) fn new(
        architecture: &Architecture,
        weights: &'a Weights,
        lora: &'a Lora,
    ) -> Result<Self> {
        let shape = [architecture.vocabulary, architecture.width];
        let shared = architecture.is_tied.then(|| weights.tied_table()).flatten();
        let table = |name: &str| match shared {
            Some(shared) => original(weights, shared, &[EMBEDDING_TABLE, HEAD_TABLE], &shape),
            None => original(weights, name, &[name], &shape),
        };
        let mut both = [table(EMBEDDING_TABLE)?, table(HEAD_TABLE)?];

        let mut slots = Slots { is_tied: shared.is_some(), ..Slots::default() };
        let mut replacements = Replacements::new();
        match lora {
            Lora::None => {}
            Lora::Fixed(adapter) => {
                replacements = adapter.replacements(slots.is_tied);
                both = replace_tables(both, &replacements)?;
                adapter.check_tables(both.each_ref().map(|table| &table.tensor), shape[1])?;
            }
            Lora::Slots { rank, .. } => {
                slots.rank = *rank;
                slots.has_gains = true;
                slots.head = tables::fingerprints(&both[1].tensor)?;
                if !slots.is_tied {
                    slots.embedding = tables::fingerprints(&both[0].tensor)?;
                }
            }
        }
        let [embedding, head] = both;
        let used = [EMBEDDING_TABLE, HEAD_TABLE].map(String::from).into();
        let inventory = Inventory { used, vocabulary: head.tensor.shape()[0], slots }.into();
        Ok(Self { weights, lora, replacements, embedding, head, inventory })
    }

    pub(super) fn into_inventory(self) -> Inventory {
        self.inventory.into_inner()
    }

    /// The parameter `name`, as `f32`.
    pub(super) fn get(&self, b: &Builder, name: &str, shape: &[usize]) -> Result<Value> {
        value(b, &self.stored(name, shape)?)
    }

    /// The bias of the module `name`, if it has one.
    pub(super) fn bias(
        &self,
        b: &Builder,
        name: &str,
        len: usize,
        has_bias: bool,
    ) -> Result<Option<Value>> {
        has_bias.then(|| self.get(b, &format!("{name}.bias"), &[len])).transpose()
    }

    pub(super) fn linear(
        &self,
        b: &Builder,
        x: Value,
        name: &str,
        outputs: usize,
        has_bias: bool,
    ) -> Result<Value> {
        let weight = self.stored(&format!("{name}.weight"), &[outputs, width_of(b, x)?])?;
        let bias =
            has_bias.then(|| self.stored(&format!("{name}.bias"), &[outputs])).transpose()?;
        self.project(b, x, name, &weight, bias.as_ref())
    }

    pub(super) fn head(&self, b: &Builder, x: Value) -> Result<Value> {
        self.project(b, x, HEAD, &self.head, None)
    }

    pub(super) fn embed(&self, b: &Builder, tokens: Value) -> Result<Value> {
        let y = b.embedding(value(b, &self.embedding)?, tokens)?;
        let shape = self.embedding.tensor.shape();
        let filling = self.filling(EMBEDDING, [shape[1], shape[0]], &self.embedding, None)?;
        // A has a column for each token.
        adapt(b, y, EMBEDDING, filling, |a| {
            let rows = b.transpose(b.index_select(a, 1, tokens)?, 0, 1)?;
            Ok(b.view(rows, sizes![1, b.size(tokens, 1)?, b.size(a, 0)?])?)
        })
    }

    fn project(
        &self,
        b: &Builder,
        x: Value,
        name: &str,
        weight: &Stored,
        bias: Option<&Stored>,
    ) -> Result<Value> {
        let y = b.linear(x, value(b, weight)?, bias.map(|bias| value(b, bias)).transpose()?)?;
        let shape = weight.tensor.shape();
        let filling = self.filling(name, [shape[0], shape[1]], weight, bias)?;
        adapt(b, y, name, filling, |a| Ok(b.linear(x, a, None)?))
    }

    /// What the layer `name`, with these outputs and inputs, gets from the adapter or as a slot.
    fn filling(
        &self,
        name: &str,
        sizes: [usize; 2],
        weight: &Stored,
        bias: Option<&Stored>,
    ) -> Result<Option<Filling>> {
        let slots = &mut self.inventory.borrow_mut().slots;
        slots.projections.insert(name.to_owned(), sizes);
        match self.lora {
            // A layer that does not fit is refused by name once all projections are known.
            Lora::Fixed(adapter) => {
                let layer = adapter.layers.get(name).filter(|layer| layer.sizes() == sizes);
                let bias = bias.map(|bias| &bias.tensor);
                layer.map(|layer| layer.filling(name, &weight.tensor, bias)).transpose()
            }
            Lora::Slots { targets, .. } if is_targeted(name, targets) => {
                slots.layers.insert(name.to_owned());
                slots.biased.extend(bias.map(|_| name.to_owned()));
                slots.empty(name, sizes, &Blanks::new(slots.rank, sizes)?).map(Some)
            }
            Lora::None | Lora::Slots { .. } => Ok(None),
        }
    }

    fn stored(&self, name: &str, shape: &[usize]) -> Result<Stored> {
        self.inventory.borrow_mut().used.insert(name.to_owned());
        let own = original(self.weights, name, &[name], shape)?;
        match (self.lora, self.replacements.get(name)) {
            (Lora::Fixed(adapter), Some(saved)) => {
                adapter.check_shape(name, saved, Some(shape))?;
                copy(name, saved)
            }
            _ => Ok(own),
        }
    }
}

/// The checkpoint's tensor `name`, as the parameter that has `names`.
fn original(weights: &Weights, name: &str, names: &[&str], shape: &[usize]) -> Result<Stored> {
    let tensor = weights.tensor(name, shape)?;
    Ok(Stored { constant: weights.parameter(&tensor, names)?, tensor })
}

/// An adapter's own copy of the parameter `name`.
fn copy(name: &str, tensor: &Tensor) -> Result<Stored> {
    let constant = Constant::from_tensor(tensor)?.named(&format!("{name}{COPY_SUFFIX}"))?;
    Ok(Stored { tensor: tensor.clone(), constant })
}

/// The embedding and the head, each replaced if an adapter has changed it.
fn replace_tables(mut both: [Stored; 2], replacements: &Replacements<'_>) -> Result<[Stored; 2]> {
    let mut replaced = 0;
    for (table, name) in both.iter_mut().zip([EMBEDDING_TABLE, HEAD_TABLE]) {
        if let Some(saved) = replacements.get(name)
            && !tables::is_copy_of(saved, &table.tensor)?
        {
            *table = copy(name, saved)?;
            replaced += 1;
        }
    }
    if replaced == 2 && tables::are_equal(&both[0].tensor, &both[1].tensor) {
        both[1] = both[0].clone();
    }
    Ok(both)
}

fn value(b: &Builder, stored: &Stored) -> Result<Value> {
    Ok(b.constant(stored.constant.cast(F32)?))
}

/// `y`, which the layer `name` gave, with its adapter's share. `narrow` applies A to its input.
fn adapt(
    b: &Builder,
    y: Value,
    name: &str,
    filling: Option<Filling>,
    narrow: impl Fn(Value) -> Result<Value>,
) -> Result<Value> {
    let Some(filling) = filling else { return Ok(y) };
    let parameter = |part: Part, tensor: &Tensor| -> Result<Value> {
        Ok(b.constant(Constant::from_tensor(tensor)?.named(&part.name(name))?.cast(F32)?))
    };
    let narrowed = narrow(parameter(Part::A, &filling.a)?)?;
    // Scaling between the two products touches the fewest elements.
    let scaled = b.mul(narrowed, parameter(Part::Scale, &filling.scale)?)?;
    let mut y = b.add(y, b.linear(scaled, parameter(Part::B, &filling.b)?, None)?)?;
    if let Some(gain) = &filling.gain {
        y = b.mul(y, parameter(Part::Gain, gain)?)?;
    }
    if let Some(shift) = &filling.shift {
        y = b.add(y, parameter(Part::Shift, shift)?)?;
    }
    Ok(y)
}

/// With no targets, all layers but the two tables are meant.
fn is_targeted(layer: &str, targets: &[String]) -> bool {
    if targets.is_empty() {
        layer != HEAD && layer != EMBEDDING
    } else {
        targets.iter().any(|target| is_named(layer, target))
    }
}
