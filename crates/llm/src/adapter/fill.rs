//! Lays an adapter into the slots of a program, and over the weights that it finds by name.

use unladen_data_map::MemoryMap;
use unladen_runtime::Model;
use unladen_tensor::{Bytes, Layout, ScalarType, Tensor};

#[cfg(feature = "export")]
use super::foundation::Foundation;
use super::layer::{Filling, Layer};
use super::slots::Slots;
use super::{Adapter, Replacements, floats, tables};
use crate::model::carried;
use crate::names::{EMBEDDING_TABLE, HEAD_TABLE};
use crate::text::TextFiles;
use crate::{Error, Result};

impl Adapter {
    /// Its weights for `model`, with its own tokenizer and chat settings where those differ.
    #[doc(hidden)]
    pub fn overlay_for(&self, model: &Model) -> Result<MemoryMap> {
        let mut overlay = self.weights_for(model)?;
        let own = TextFiles::in_data(&carried(model)?)?;
        for (new, old) in own.overridden_by(&self.text).entries()?.into_iter().zip(own.entries()?) {
            if new != old {
                overlay.insert(new.0, new.1, None);
            }
        }
        Ok(overlay)
    }

    /// An entry for every slot of `model`, and for what else the adapter changes. Only matrices of
    /// a lower rank or another type are copied.
    pub(crate) fn weights_for(&self, model: &Model) -> Result<MemoryMap> {
        let program = model.program();
        if let Some(description) = program.description().filter(|_| is_from_archive(model)) {
            #[cfg(feature = "export")]
            return self.weights_for_archive(program, description, &model.settings().limits);
            #[cfg(not(feature = "export"))]
            return Err(Error::InvalidArgument(format!(
                "fitting {} to the {} slots of {} needs the feature `export`; or write it as a data \
                 file with a build that has that",
                self.name(),
                description.lora_scales.len(),
                program.name()
            )));
        }
        let slots = Slots::of(model)?;
        if let Some(slots) = &slots {
            self.check(&slots.source, &slots.projections)?;
        }
        let slots = slots.unwrap_or_default();
        slots.require_room(self, model)?;
        let replacements = self.changes(&slots)?;
        let mut overlay = MemoryMap::new(self.name());
        let mut fillings = self.whole_fillings(model, &slots, &replacements, &mut overlay)?;
        let blanks = slots.blanks(&model.settings().limits)?;
        for (name, &sizes) in slots.projections.iter().filter(|it| slots.layers.contains(it.0)) {
            let mut filling = slots.empty(name, sizes, &blanks)?;
            if let Some(own) = fillings.remove(name.as_str()) {
                filling = laid_into(own, filling)?;
            }
            for (part, tensor) in filling.into_parts() {
                insert(&mut overlay, part.name(name), &tensor);
            }
        }
        Ok(overlay)
    }

    /// Its whole parameters, less the tables that are still the foundation's.
    fn changes(&self, slots: &Slots) -> Result<Replacements<'_>> {
        let mut replacements = self.replacements(slots.is_tied);
        let embedding = if slots.is_tied { &slots.head } else { &slots.embedding };
        for (name, known) in [(EMBEDDING_TABLE, embedding), (HEAD_TABLE, &slots.head)] {
            if let Some(saved) = replacements.get(name)
                && tables::is_unchanged(saved, known)?
            {
                replacements.remove(name);
            }
        }
        Ok(replacements)
    }

    /// Each layer's filling. It also puts the `replacements` into `overlay`.
    fn whole_fillings(
        &self,
        model: &Model,
        slots: &Slots,
        replacements: &Replacements<'_>,
        overlay: &mut MemoryMap,
    ) -> Result<Fillings<'_>> {
        let is_plain = |layer: &Layer| layer.magnitude.is_none();
        if replacements.is_empty() && self.layers.values().all(is_plain) {
            return self.layers.iter().map(|(name, it)| Ok((&name[..], it.low_rank()?))).collect();
        }
        self.with_foundation(model, slots, replacements, overlay)
    }

    #[cfg(feature = "export")]
    fn with_foundation(
        &self,
        model: &Model,
        slots: &Slots,
        replacements: &Replacements<'_>,
        overlay: &mut MemoryMap,
    ) -> Result<Fillings<'_>> {
        let foundation = Foundation::of(model, slots)?;
        let unties = match [EMBEDDING_TABLE, HEAD_TABLE].map(|name| replacements.get(name)) {
            [None, None] => false,
            [Some(embedding), Some(head)] => slots.is_tied && !tables::are_equal(embedding, head),
            _ => slots.is_tied,
        };
        if unties {
            let problem = "makes the embedding and the head differ, but the program has one table";
            return Err(slots.must_be_built_in(self, model, problem));
        }
        for (&name, saved) in replacements.iter().filter(|it| !slots.is_tied || *it.0 != HEAD_TABLE)
        {
            let Some(entries) = foundation.overlay(self, name, saved)? else {
                let problem = format!(
                    "has a `{name}` that is not the foundation's, and the program cannot take \
                     another by name, as a swappable one could"
                );
                return Err(slots.must_be_built_in(self, model, &problem));
            };
            for (key, tensor) in entries {
                insert(overlay, key.to_owned(), &tensor);
            }
        }
        let mut fillings = Fillings::new();
        for (name, layer) in &self.layers {
            let filling = match layer.magnitude {
                Some(_) => foundation.filling(self, name, layer, replacements)?,
                None => layer.low_rank()?,
            };
            fillings.insert(name, filling);
        }
        Ok(fillings)
    }

    #[cfg(not(feature = "export"))]
    fn with_foundation(
        &self,
        _: &Model,
        _: &Slots,
        _: &Replacements<'_>,
        _: &mut MemoryMap,
    ) -> Result<Fillings<'_>> {
        Err(Error::InvalidArgument(format!(
            "{} has DoRA or whole modules, which need the feature `export`; or write it as a data \
             file with a build that has that",
            self.name()
        )))
    }
}

fn is_from_archive(model: &Model) -> bool {
    model.program().description().is_some_and(|it| !it.computation.graphs.is_empty())
}

/// By the layer's name.
type Fillings<'a> = std::collections::BTreeMap<&'a str, Filling>;

fn insert(overlay: &mut MemoryMap, key: String, tensor: &Tensor) {
    overlay.insert(key, tensor.bytes().clone(), Some(*tensor.layout()));
}

/// `own` in the sizes of an `empty` slot.
fn laid_into(own: Filling, empty: Filling) -> Result<Filling> {
    Ok(Filling {
        a: padded(own.a, empty.a.shape())?,
        b: padded(own.b, empty.b.shape())?,
        scale: own.scale,
        gain: own.gain.or(empty.gain),
        shift: own.shift.or(empty.shift),
    })
}

/// `matrix` as `f32`, in the top left corner of zeros of `shape`.
pub(super) fn padded(matrix: Tensor, shape: &[usize]) -> Result<Tensor> {
    let layout = Layout::new(ScalarType::F32, shape)?;
    if *matrix.layout() == layout {
        return Ok(matrix);
    }
    let mut placed: Result<(), Error> = Ok(());
    let bytes = Bytes::build(layout.byte_len(), |bytes| {
        placed = floats::place(&matrix, bytemuck::cast_slice_mut(bytes), shape[1], 0);
    })?;
    placed?;
    Ok(Tensor::from_bytes(layout, bytes)?)
}
