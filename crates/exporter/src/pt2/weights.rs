//! The tensors that an archive stores, as constants over its mapping.

use indexmap::IndexMap;
use unladen_tensor::Limit;

use super::archive::Archive;
use super::schema::{InputSpec, Payload, Signature, SymInt};
use super::{Problem, subclass};
use crate::Constant;

/// One stored tensor, which may have several names.
pub(super) struct Weight {
    /// Its first name in the model's own order.
    pub(super) name: String,
    /// Complex numbers are pairs in a last dimension of its own.
    pub(super) constant: Constant,
    pub(super) is_complex: bool,
    /// The entry that holds its bytes, and perhaps those of other tensors.
    path: String,
}

pub(super) struct Weights {
    pub(super) all: Vec<Weight>,
    positions: IndexMap<String, usize>,
    /// The positions of the weights in each entry.
    by_path: IndexMap<String, Vec<usize>>,
}

/// The names that refer to the same elements of one entry.
struct Tied<'a> {
    folder: &'static str,
    payload: &'a Payload,
    attributes: &'a [String],
    names: Vec<String>,
}

/// The name of a tensor, which `attributes` may lead to within a subclass.
pub(super) fn full_name(name: &str, attributes: &[String]) -> String {
    attributes.iter().fold(name.to_owned(), |name, attribute| format!("{name}.{attribute}"))
}

impl Weights {
    pub(super) fn read(archive: &mut Archive, signature: &Signature) -> Result<Self, Problem> {
        let tables = [
            ("weights", archive.payloads("weights")?.config),
            ("constants", archive.payloads("constants")?.config),
        ];
        let mut groups: Vec<Tied<'_>> = Vec::new();
        let (mut known, mut positions) = (IndexMap::new(), IndexMap::new());
        for spec in &signature.input_specs {
            let InputSpec::Stored { name, attributes } = spec else { continue };
            let (folder, payload) = tables
                .iter()
                .find_map(|(folder, table)| Some((*folder, table.get(name)?)))
                .ok_or_else(|| Problem::damaged(format!("it lacks the tensor {name:?}")))?;
            let position = *known.entry((folder, payload, attributes)).or_insert_with(|| {
                groups.push(Tied { folder, payload, attributes, names: Vec::new() });
                groups.len() - 1
            });
            let name = full_name(name, attributes);
            if positions.insert(name.clone(), position).is_none() {
                groups[position].names.push(name);
            }
        }
        let all: Vec<Weight> =
            groups.iter().map(|group| group.load(archive)).collect::<Result<_, _>>()?;
        // Strides let a few bytes stand for a tensor of any size, which an export writes in full.
        let len = all.iter().map(|it| it.constant.byte_len()).fold(0, usize::saturating_add);
        archive.limits.check(Limit::ArchiveBytes, len, "bytes of weights")?;
        let mut by_path: IndexMap<_, Vec<_>> = IndexMap::new();
        for (position, weight) in all.iter().enumerate() {
            by_path.entry(weight.path.clone()).or_default().push(position);
        }
        Ok(Self { all, positions, by_path })
    }

    /// Another weight whose bytes are in the same entry.
    pub(super) fn neighbour(&self, weight: &Weight) -> Option<&Weight> {
        let mut neighbours =
            self.by_path.get(&weight.path)?.iter().map(|&position| &self.all[position]);
        neighbours.find(|other| other.name != weight.name)
    }

    /// Where the tensor `name` is in [`all`](Self::all).
    pub(super) fn position(&self, name: &str) -> Result<usize, Problem> {
        let position = self.positions.get(name).copied();
        position.ok_or_else(|| Problem::damaged(format!("it lacks the tensor {name:?}")))
    }

    /// The non-persistent buffers and lifted constants, by name.
    pub(super) fn literals(&self) -> impl Iterator<Item = (String, Constant)> {
        let literals = self.all.iter().filter(|weight| weight.constant.is_literal());
        literals.map(|weight| (weight.name.clone(), weight.constant.clone()))
    }

    pub(super) fn into_parameters(self) -> Vec<Constant> {
        let constants = self.all.into_iter().map(|weight| weight.constant);
        constants.filter(|constant| constant.as_parameter().is_some()).collect()
    }
}

impl Tied<'_> {
    fn load(&self, archive: &mut Archive) -> Result<Weight, Problem> {
        let name = &self.names[0];
        let path = format!("data/{}/{}", self.folder, self.payload.path_name);
        if !self.attributes.is_empty() {
            let file = archive.mapped(&path)?;
            let inner = subclass::inner_tensor(&file, self.attributes, &archive.limits);
            return self.weight(inner.ok_or_else(|| Problem::Pickled(name.clone()))?, false, path);
        }
        let damaged =
            |cause: &dyn std::fmt::Display| Problem::damaged(format!("{name:?}: {cause}"));
        let meta = self.payload.tensor_meta.as_ref().filter(|_| !self.payload.use_pickle);
        let meta = meta.ok_or_else(|| Problem::Pickled(name.clone()))?;
        let dtype = meta.dtype.scalar_type();
        let dtype = dtype.map_err(|cause| Problem::Signature(format!("{name:?}: {cause}")))?;
        let offset = meta.storage_offset.example().and_then(|at| usize::try_from(at).ok());
        let (Some(mut shape), Some(mut strides), Some(mut offset)) =
            (SymInt::examples(&meta.sizes), SymInt::examples(&meta.strides), offset)
        else {
            return Err(damaged(&"a size, a stride or the offset is negative"));
        };

        let is_complex = meta.dtype.is_complex();
        if is_complex {
            strides.iter_mut().chain([&mut offset]).for_each(|n| *n = n.saturating_mul(2));
            shape.push(2);
            strides.push(1);
        }

        let bytes = archive.mapped(&path)?;
        if bytes.is_empty() && !shape.contains(&0) {
            return Err(Problem::Signature(format!(
                "{name:?} has no values; was the model exported on the meta device?"
            )));
        }
        let start = offset.saturating_mul(dtype.size()).min(bytes.len());
        let bytes = bytes.slice(start, bytes.len() - start).unwrap_or_default();
        let constant = Constant::strided(dtype, &shape, &strides, bytes);
        self.weight(constant.map_err(|error| damaged(&error))?, is_complex, path)
    }

    fn weight(
        &self,
        mut constant: Constant,
        is_complex: bool,
        path: String,
    ) -> Result<Weight, Problem> {
        let name = &self.names[0];
        // Only what a `state_dict` holds is saved among the weights.
        if self.folder == "weights" {
            constant = constant.tied(name, &self.names[1..]).map_err(Problem::damaged)?;
        }
        Ok(Weight { name: name.clone(), constant, is_complex, path })
    }
}
