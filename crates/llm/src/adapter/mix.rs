//! Several adapters as one.

use std::collections::BTreeMap;

use unladen_tensor::Tensor;

use super::layer::Layer;
use super::{Adapter, floats, mismatch, tables};
use crate::{Error, Result};

impl Adapter {
    /// The sum of `adapters`, each times its weight.
    ///
    /// The sum is exact, as with PEFT's `add_weighted_adapter` and `combination_type="cat"`, so its
    /// rank in a layer is the sum of theirs. A module that an adapter saved whole is not weighted.
    /// A later adapter's tokenizer and chat settings replace an earlier one's.
    ///
    /// # Errors
    /// As in PEFT, a DoRA adapter cannot be mixed or weighted, and no two adapters may have saved
    /// different copies of one module.
    pub fn mix<'a>(adapters: impl IntoIterator<Item = (&'a Self, f32)>) -> Result<Self> {
        let adapters = Vec::from_iter(adapters);
        let (first, others) = match adapters[..] {
            [] => return Err(Error::InvalidArgument("there are no adapters to mix".into())),
            [(only, 1.0)] => return Ok(only.clone()),
            [(first, _), ref others @ ..] => (first, others),
        };
        let mut mixed = first.clone();
        for (other, _) in others {
            mixed.bases.extend_from_slice(&other.bases);
            *mixed.text = mixed.text.overridden_by(&other.text);
            mixed.left_out = mixed.left_out.or_else(|| other.left_out.clone());
            mixed.unsaved.extend_from_slice(&other.unsaved);
            mixed.ties_copies |= other.ties_copies;
            join_saved(&mut mixed.copies, &other.copies, other)?;
            join_saved(&mut mixed.overwritten, &other.overwritten, other)?;
        }
        mixed.sources.clear();
        for (adapter, weight) in &adapters {
            let sources = adapter.sources.iter();
            mixed.sources.extend(sources.map(|(folder, own)| (folder.clone(), own * weight)));
        }
        let layers = terms_by_layer(&adapters)?.into_iter();
        let summed = layers.map(|(name, terms)| Ok((name.to_owned(), sum(&terms)?)));
        mixed.layers = summed.collect::<Result<_>>()?;
        Ok(mixed)
    }
}

/// A layer, and its weight in a sum.
type Term<'a> = (&'a Layer, f32);

fn terms_by_layer<'a>(adapters: &[(&'a Adapter, f32)]) -> Result<BTreeMap<&'a str, Vec<Term<'a>>>> {
    let mut layers: BTreeMap<&str, Vec<Term<'_>>> = BTreeMap::new();
    for &(adapter, weight) in adapters {
        if !weight.is_finite() {
            let problem = format!("the weight of {} is {weight}", adapter.name());
            return Err(Error::InvalidArgument(problem));
        }
        for (name, layer) in &adapter.layers {
            if layer.magnitude.is_some() {
                return Err(Error::unsupported(adapter.name(), "mixing or weighting DoRA"));
            }
            let terms = layers.entry(name).or_default();
            if terms.first().is_some_and(|(first, _)| first.sizes() != layer.sizes()) {
                let problem = "is for a layer of another size than an earlier adapter's";
                return Err(mismatch(&adapter.name(), &format!("{name}.lora_A.weight"), problem));
            }
            terms.push((layer, weight));
        }
    }
    Ok(layers)
}

/// Puts the As below one another, each times its scale and weight, and the Bs side by side.
fn sum(terms: &[Term<'_>]) -> Result<Layer> {
    if let &[(only, weight)] = terms {
        return Ok(Layer { scale: only.scale * weight, ..only.clone() });
    }
    let [outputs, inputs] = terms[0].0.sizes();
    let rank: usize = terms.iter().map(|(layer, _)| layer.rank()).sum();
    let mut a = Vec::new();
    let mut b = vec![0.0; outputs * rank];
    for (layer, weight) in terms {
        floats::place(&layer.b, &mut b, rank, a.len() / inputs)?;
        a.extend(floats::to_vec(&layer.a)?.iter().map(|value| value * layer.scale * weight));
    }
    let a = Tensor::new(a, [rank, inputs])?;
    Ok(Layer { a, b: Tensor::new(b, [outputs, rank])?, scale: 1.0, magnitude: None })
}

fn join_saved(
    all: &mut BTreeMap<String, Tensor>,
    more: &BTreeMap<String, Tensor>,
    owner: &Adapter,
) -> Result<()> {
    for (name, tensor) in more {
        let earlier = all.insert(name.clone(), tensor.clone());
        if earlier.is_some_and(|earlier| !tables::are_equal(&earlier, tensor)) {
            let problem = "differs from an earlier adapter's, and whole modules cannot be mixed";
            return Err(mismatch(&owner.name(), name, problem));
        }
    }
    Ok(())
}
