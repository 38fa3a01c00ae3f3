//! What runs where, and where every byte lives.

use std::collections::{BTreeMap, HashMap, HashSet};

use indexmap::IndexMap;
use serde::Serialize;
use unladen_backend_api::{ConstantPlace, Result};
use unladen_program::description::Description;
use unladen_program::model::{Instruction, Method};
use unladen_runtime::Port;
use unladen_tensor::{Bytes, Layout};

use super::state::{self, StateSummary};
use crate::package::tree::{Code, Opened};
use crate::package::uses::{Owner, Reader, Use};
use crate::{DataFile, Package};

/// What a program holds and needs.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ProgramSummary {
    /// The file's name.
    pub file: String,
    /// The file's length.
    pub bytes: u64,
    /// The hash by which data files name its model, if our exporter recorded one.
    pub identity: Option<String>,
    /// In the file's order.
    pub methods: Vec<MethodSummary>,
    /// What the file's bytes are. They add up to its length.
    pub regions: Vec<Region>,
    /// Its named data.
    pub keys: Vec<WeightSummary>,
}

/// One method of a [`ProgramSummary`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct MethodSummary {
    /// What callers ask for.
    pub name: String,
    /// Its inputs and outputs on one line.
    pub signature: String,
    /// Its inputs.
    pub inputs: Vec<PortSummary>,
    /// Its outputs.
    pub outputs: Vec<PortSummary>,
    /// What its inputs must meet beyond their own ranges, such as `y.shape[0] == x.shape[0]`.
    pub conditions: Vec<String>,
    /// What it asserts of the values that it computes.
    pub assertions: Vec<String>,
    /// The tensors that keep their contents between calls.
    pub state: Vec<StateSummary>,
    /// The memory that is planned for a call.
    pub arena_bytes: u64,
    /// The operators that it needs, those of nested programs included.
    pub operators: Vec<String>,
    /// Likewise the backends.
    pub backends: Vec<String>,
    /// Those of both that the registry lacks.
    pub unavailable: Vec<String>,
    /// What the interpreter and each backend run.
    pub partitions: Vec<PartitionSummary>,
    /// The entries that it needs from data files.
    pub keys: Vec<WeightSummary>,
}

/// An input or an output of a [`MethodSummary`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PortSummary {
    /// Its name, if the exporter recorded one.
    pub name: Option<String>,
    /// Such as `f32[1, 3]`.
    pub r#type: String,
    /// The least and the most of each dimension, or of an integer, if the exporter recorded them.
    pub ranges: Vec<[i64; 2]>,
}

/// The part of a method that one backend runs.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct PartitionSummary {
    /// The interpreter, if there is none.
    pub backend: Option<String>,
    /// How many instructions call it.
    pub calls: usize,
    /// How often each operation occurs. Empty for blobs that cannot be opened.
    pub operations: BTreeMap<String, usize>,
}

/// The bytes of a file that are of one kind.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Region {
    /// Such as `named data`.
    pub name: &'static str,
    /// How many there are.
    pub bytes: u64,
}

/// What a data file holds.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct DataSummary {
    /// The file's name.
    pub file: String,
    /// The file's length.
    pub bytes: u64,
    /// Whether it has a sound manifest, and so a checksum for every entry.
    pub has_manifest: bool,
    /// The [identities](ProgramSummary::identity) that it was written for.
    pub identities: Vec<String>,
    /// Whether it is an overlay that applies only to the weights that it was made from.
    pub has_base: bool,
    /// What its author wrote into it.
    pub metadata: BTreeMap<String, String>,
    /// What the file's bytes are. They add up to its length.
    pub regions: Vec<Region>,
    /// Its entries, in its order.
    pub keys: Vec<WeightSummary>,
}

/// An entry that a file has or that a method needs.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct WeightSummary {
    /// Its key.
    pub key: String,
    /// Its length.
    pub bytes: u64,
    /// Its type, if that is known.
    pub dtype: Option<&'static str>,
    /// Its shape, likewise.
    pub shape: Option<Vec<usize>>,
    /// Both, and the dim order, on one line.
    pub layout: Option<String>,
    /// The parameters behind it, where a manifest has them.
    pub names: Vec<String>,
    /// The file that has it, if that is among those at hand.
    pub file: Option<String>,
}

impl WeightSummary {
    fn new(key: &str, len: usize, layout: Option<Layout>, file: Option<&DataFile>) -> Self {
        Self {
            key: key.into(),
            bytes: len as u64,
            dtype: layout.map(|layout| layout.dtype().name()),
            shape: layout.map(|layout| layout.shape().to_vec()),
            layout: layout.map(|layout| layout.to_string()),
            names: file.map_or(Vec::new(), |file| file.recorded_names(key).to_vec()),
            file: file.map(|file| file.name.clone()),
        }
    }
}

impl DataFile {
    /// Describes the file, and reads no weight.
    pub fn summary(&self) -> DataSummary {
        let entries = self.map.entries();
        let mut ledger = Ledger::default();
        entries.iter().for_each(|(_, entry)| ledger.add("weights", entry.bytes()));
        let keys = entries.iter().map(|(key, entry)| {
            WeightSummary::new(key, entry.bytes().len(), entry.layout().copied(), Some(self))
        });
        let origin = self.origin();
        DataSummary {
            file: self.name.clone(),
            bytes: self.len,
            has_manifest: self.manifest.is_some(),
            identities: origin.identities.into_iter().collect(),
            has_base: !origin.base.is_empty(),
            metadata: self.own_metadata().collect(),
            regions: ledger.close("index and padding", self.len),
            keys: keys.collect(),
        }
    }
}

impl Package {
    /// Describes the program, and reads no weight. Its data files tell which has each key.
    pub fn summary(&self) -> Result<ProgramSummary> {
        let program = &self.tree.program;
        let methods = self.tree.methods().enumerate();
        let methods =
            methods.map(|(position, (method, blobs))| self.method_summary(position, method, blobs));
        let layouts = HashMap::<_, _>::from_iter(
            self.uses.iter().rev().map(|used| (used.key(), used.layout)),
        );
        let keys = program.named_data().iter().map(|(key, bytes)| {
            let layout = layouts.get(&Some(key.as_str())).copied().flatten();
            WeightSummary {
                file: Some(self.name().into()),
                ..WeightSummary::new(key, bytes.len(), layout, None)
            }
        });
        Ok(ProgramSummary {
            file: self.name().into(),
            bytes: program.file_len() as u64,
            identity: program.description().and_then(Description::identity),
            methods: methods.collect::<Result<_>>()?,
            regions: self.regions(),
            keys: keys.collect(),
        })
    }

    fn method_summary(
        &self,
        position: usize,
        method: &Method,
        blobs: &[Opened],
    ) -> Result<MethodSummary> {
        let signature = self.model.signature(&method.name)?;
        let ports = |ports: &[Port]| {
            let summary = |port: &Port| PortSummary {
                name: port.name.clone(),
                r#type: port.kind.to_string(),
                ranges: port.ranges.iter().map(|range| [*range.start(), *range.end()]).collect(),
            };
            ports.iter().map(summary).collect()
        };
        let program = &self.tree.program;
        let record = program.description().and_then(|it| it.methods.get(&method.name));
        let assertions = record.iter().flat_map(|record| &record.assertions);
        let code = Code::of(method, blobs);
        let missing = code.missing_from(&self.model.settings().registry);

        let mut seen = HashSet::new();
        let is_ours = |used: &&Use| match used.owner {
            Owner::Value { method, .. } | Owner::Delegate { method, .. } => method == position,
        };
        let keys = self.uses.iter().filter(is_ours).filter_map(|used| {
            let key = used.key().filter(|&key| used.held.is_none() && seen.insert(key))?;
            let file = self.find_in_files(key).and_then(|found| found.file);
            Some(WeightSummary::new(key, used.len, used.layout, file))
        });
        Ok(MethodSummary {
            name: method.name.clone(),
            signature: signature.to_string(),
            inputs: ports(signature.inputs()),
            outputs: ports(signature.outputs()),
            conditions: signature.conditions().collect(),
            assertions: assertions.map(|assertion| assertion.text.clone()).collect(),
            state: state::summarize(program, method, blobs, &self.model.settings().registry),
            arena_bytes: method
                .arena_sizes
                .iter()
                .fold(0, |sum: u64, &len| sum.saturating_add(len as u64)),
            unavailable: missing.operators.into_iter().chain(missing.backends).collect(),
            operators: code.operators.into_iter().collect(),
            backends: code.backends.into_iter().collect(),
            partitions: partitions(method, blobs),
            keys: keys.collect(),
        })
    }

    fn regions(&self) -> Vec<Region> {
        let (program, mut ledger) = (&self.tree.program, Ledger::default());
        for used in &self.uses {
            let ConstantPlace::Inline(bytes) = &used.place else { continue };
            let name = match (used.owner, used.reader) {
                (Owner::Delegate { .. }, _) => "constants inside blobs",
                (_, Reader::InitialValue) => "initial values",
                _ => "constants",
            };
            ledger.add(name, bytes);
        }
        program.named_data().values().for_each(|bytes| ledger.add("named data", bytes));
        let in_blobs = ledger.totals.get("constants inside blobs").copied().unwrap_or(0);
        let delegates = program.methods().iter().flat_map(|method| &method.delegates);
        delegates.for_each(|delegate| ledger.add("blobs", &delegate.blob));
        if let Some(blobs) = ledger.totals.get_mut("blobs") {
            *blobs = blobs.saturating_sub(in_blobs);
        }
        ledger.close("tables and padding", program.file_len() as u64)
    }
}

/// The interpreter's part, if it has one, and then each backend's.
fn partitions(method: &Method, blobs: &[Opened]) -> Vec<PartitionSummary> {
    let mut partitions = BTreeMap::<Option<&String>, PartitionSummary>::new();
    for instruction in &method.instructions {
        let (backend, operations) = match *instruction {
            Instruction::Kernel { operator, .. } => {
                (None, vec![method.operators[operator].full_name()])
            }
            Instruction::Delegate { delegate, .. } => {
                (Some(&method.delegates[delegate].backend), blobs[delegate].operations())
            }
            _ => continue,
        };
        let partition = partitions.entry(backend).or_default();
        partition.calls += 1;
        for operation in operations {
            *partition.operations.entry(operation).or_default() += 1;
        }
    }
    let named = |(backend, partition): (Option<&String>, _)| PartitionSummary {
        backend: backend.cloned(),
        ..partition
    };
    partitions.into_iter().map(named).collect()
}

/// Adds up a file's bytes by kind, counting each range once.
#[derive(Default)]
struct Ledger {
    totals: IndexMap<&'static str, u64>,
    seen: HashSet<(usize, usize)>,
}

impl Ledger {
    fn add(&mut self, name: &'static str, bytes: &Bytes) {
        if self.seen.insert((bytes.as_ptr().addr(), bytes.len())) {
            *self.totals.entry(name).or_default() += bytes.len() as u64;
        }
    }

    /// The regions, with all that is left of `file_len` as `rest`.
    fn close(mut self, rest: &'static str, file_len: u64) -> Vec<Region> {
        self.totals.insert(rest, file_len.saturating_sub(self.totals.values().sum()));
        let regions = self.totals.into_iter().filter(|&(_, bytes)| bytes > 0);
        regions.map(|(name, bytes)| Region { name, bytes }).collect()
    }
}
