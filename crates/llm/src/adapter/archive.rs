//! Lays an adapter over a program that was exported from a `.pt2`, whatever model that holds.

use std::collections::{BTreeMap, BTreeSet};

use unladen_data_map::MemoryMap;
use unladen_exporter::{Constant, Refit};
use unladen_program::Program;
use unladen_program::description::Description;
use unladen_tensor::{Bytes, Layout, Limit, Limits, ScalarType, Tensor};

use super::fill::padded;
use super::layer::Layer;
use super::{Adapter, floats, mismatch};
use crate::names::some_of;
use crate::{Error, Result};

/// The two parameters that hold a layer's matrices.
struct Slot<'a> {
    a: String,
    b: &'a str,
    rank: usize,
    /// The layer's outputs and inputs.
    sizes: [usize; 2],
    /// What the graph multiplies the result by.
    scale: f64,
}

/// How the names of a program and of an adapter differ: one of them may have a wrapper's prefix.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Wrapper<'a> {
    InProgram(&'a str),
    InAdapter(&'a str),
}

impl Wrapper<'_> {
    /// What the program calls the adapter's `name`.
    fn rename(self, name: &str) -> Option<String> {
        match self {
            Self::InProgram(prefix) => Some(format!("{prefix}{name}")),
            Self::InAdapter(prefix) => name.strip_prefix(prefix).map(str::to_owned),
        }
    }
}

impl Adapter {
    /// An entry for every slot of `program`, and for each weight that the adapter replaces.
    pub(super) fn weights_for_archive(
        &self,
        program: &Program,
        description: &Description,
        limits: &Limits,
    ) -> Result<MemoryMap> {
        // This refuses a program that is not swappable, before its lack of slots could be blamed.
        drop(Refit::new(program, [])?);
        if self.layers.values().any(|layer| layer.magnitude.is_some()) {
            return Err(Error::unsupported(self.name(), "DoRA on a program from a .pt2"));
        }
        if let Some(key) = &self.left_out {
            let feature = format!("adapting a part such as `{key}`, beside a model for text,");
            return Err(Error::unsupported(self.name(), feature));
        }
        let slots = slots(description)?;
        let wrapper = self.wrapper(program, &slots)?;
        let renamed = self.layers.iter().filter_map(|(name, it)| Some((wrapper.rename(name)?, it)));
        let mut layers = BTreeMap::from_iter(renamed);

        let mut parameters = self.whole_parameters(description, wrapper)?;
        for (module, slot) in &slots {
            let [a, b] = match layers.remove(module) {
                Some(layer) => self.matrices(module, layer, slot, limits)?,
                None => slot.zeros(limits)?,
            };
            parameters.push(Constant::from_tensor(&a)?.named(&slot.a)?);
            parameters.push(Constant::from_tensor(&b)?.named(slot.b)?);
        }
        Ok(Refit::new(program, parameters)?.into_overlay(&self.name())?)
    }

    /// The one way in which every layer of the adapter has a slot.
    fn wrapper<'a>(
        &'a self,
        program: &Program,
        slots: &'a [(String, Slot<'_>)],
    ) -> Result<Wrapper<'a>> {
        let modules = BTreeSet::from_iter(slots.iter().map(|(module, _)| module.as_str()));
        let mut candidates = BTreeSet::from([Wrapper::InProgram("")]);
        for layer in self.layers.keys() {
            for module in &modules {
                candidates.extend(prefix(module, layer).map(Wrapper::InProgram));
                candidates.extend(prefix(layer, module).map(Wrapper::InAdapter));
            }
        }
        let unplaced = |wrapper: &Wrapper<'_>| -> Vec<&String> {
            let has_slot = |it: &str| wrapper.rename(it).is_some_and(|it| modules.contains(&*it));
            self.layers.keys().filter(|layer| !has_slot(layer)).collect()
        };
        let fitting =
            Vec::from_iter(candidates.iter().copied().filter(|it| unplaced(it).is_empty()));
        let problem = match fitting[..] {
            [only] | [only @ Wrapper::InProgram(""), ..] => return Ok(only),
            [] => {
                let nearest = candidates.iter().map(unplaced).min_by_key(Vec::len);
                format!(
                    "has no slot for {}; export it with slots in those layers",
                    some_of(&nearest.unwrap_or_default())
                )
            }
            _ => {
                "has the adapter's layers in several of its parts; train the adapter on the whole \
                  model, or give slots to only one part"
                    .to_owned()
            }
        };
        let program = program.name();
        Err(Error::InvalidArgument(format!("{} does not fit: {program} {problem}", self.name())))
    }

    fn matrices(
        &self,
        module: &str,
        layer: &Layer,
        slot: &Slot<'_>,
        limits: &Limits,
    ) -> Result<[Tensor; 2]> {
        let refuse =
            |problem| Err(mismatch(&self.name(), &format!("{module}.lora_A.weight"), problem));
        if layer.sizes() != slot.sizes {
            let sizes = layer.sizes();
            return refuse(format!(
                "adapts a {sizes:?} layer, but the model's is {:?}",
                slot.sizes
            ));
        }
        if layer.rank() > slot.rank {
            return refuse(format!(
                "has rank {}, but the slot has rank {}; export the program with larger slots",
                layer.rank(),
                slot.rank
            ));
        }
        let factor = (f64::from(layer.scale) / slot.scale) as f32;
        let scaled = Vec::from_iter(floats::to_vec(&layer.b)?.into_iter().map(|it| it * factor));
        let scaled = Tensor::new(scaled, layer.b.shape())?;
        let [a, b] = slot.layouts(limits)?;
        Ok([padded(layer.a.clone(), a.shape())?, padded(scaled, b.shape())?])
    }

    /// Its `modules_to_save` and trained biases, under the program's names.
    fn whole_parameters(
        &self,
        description: &Description,
        wrapper: Wrapper<'_>,
    ) -> Result<Vec<Constant>> {
        let mut known = BTreeMap::new();
        for (first, record) in &description.parameters {
            for name in record.tied.iter().chain([first]) {
                known.insert(without_peft(name), (name, !record.tied.is_empty()));
            }
        }
        let mut parameters = Vec::new();
        for (name, tensor) in self.replacements(false) {
            let Some(&(own, is_tied)) = wrapper.rename(name).and_then(|it| known.get(&it)) else {
                return Err(mismatch(&self.name(), name, "matches no parameter of the program"));
            };
            if is_tied && self.copies.contains_key(name) {
                let problem = "is a copy of its own, but the program has it tied to another";
                return Err(mismatch(&self.name(), name, problem));
            }
            parameters.push(Constant::from_tensor(tensor)?.named(own)?);
        }
        Ok(parameters)
    }
}

impl Slot<'_> {
    fn layouts(&self, limits: &Limits) -> Result<[Layout; 2]> {
        let [outputs, inputs] = self.sizes;
        let a = Layout::new(ScalarType::F32, [self.rank, inputs])?;
        let b = Layout::new(ScalarType::F32, [outputs, self.rank])?;
        let len = a.byte_len().max(b.byte_len());
        let allowed = limits.check(Limit::ArenaBytes, len, "bytes in a slot");
        allowed.map_err(unladen_backend_api::Error::from)?;
        Ok([a, b])
    }

    fn zeros(&self, limits: &Limits) -> Result<[Tensor; 2]> {
        let zeros = |layout: Layout| -> Result<Tensor> {
            Ok(Tensor::from_bytes(layout, Bytes::build(layout.byte_len(), |_| {})?)?)
        };
        let [a, b] = self.layouts(limits)?;
        Ok([zeros(a)?, zeros(b)?])
    }
}

/// Each slot, with the name of its layer.
fn slots(description: &Description) -> Result<Vec<(String, Slot<'_>)>> {
    let layout = |name: &str| description.parameters.get(name).map(|it| it.layout.parse());
    let mut slots = Vec::new();
    for (b, &scale) in &description.lora_scales {
        let Some((module, rest)) = b.rsplit_once(".lora_B.") else { continue };
        let a = format!("{module}.lora_A.{rest}");
        let (Some(first), Some(second)) = (layout(&a).transpose()?, layout(b).transpose()?) else {
            continue;
        };
        if let (&[rank, inputs], &[outputs, columns]) = (&first.shape()[..], &second.shape()[..])
            && rank == columns
        {
            slots.push((module.to_owned(), Slot { a, b, rank, sizes: [outputs, inputs], scale }));
        }
    }
    Ok(slots)
}

/// What `long` has before `short`, if that is whole parts of a name and picks none of a list.
fn prefix<'a>(long: &'a str, short: &str) -> Option<&'a str> {
    let prefix = long.strip_suffix(short).filter(|prefix| prefix.ends_with('.'))?;
    prefix.split('.').all(|part| part.parse::<usize>().is_err()).then_some(prefix)
}

/// The name that a parameter had before PEFT wrapped its module.
fn without_peft(name: &str) -> String {
    let mut kept = Vec::new();
    let mut parts = name.split('.');
    while let Some(part) = parts.next() {
        match part {
            "base_layer" => {}
            // The adapter's own name follows.
            "modules_to_save" => drop(parts.next()),
            _ => kept.push(part),
        }
    }
    kept.join(".")
}
