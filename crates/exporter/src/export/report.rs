//! Where the bytes went, and what was not delegated.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::{Path, PathBuf};

use unladen_program::description::Form;

use super::storage::Outcome;
use crate::WeightFormat;
use crate::constant::Scheme;

/// What an export wrote. It displays as a table.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// The program.
    pub program: WrittenFile,
    /// The data files, in the order in which they were named.
    pub data: Vec<WrittenFile>,
    /// The parameters in each format, if any was asked for. The most bytes come first.
    pub formats: Vec<StoredWeights>,
    /// What each backend took.
    pub delegated: Vec<DelegatedNodes>,
    /// What the partitioners left to portable operators, the most frequent first.
    pub portable: Vec<PortableNodes>,
}

/// One file that was written.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct WrittenFile {
    /// Where it is.
    pub path: PathBuf,
    /// Its length.
    pub bytes: u64,
    /// How many distinct constants it holds.
    pub constants: usize,
    /// Their length together.
    pub constant_bytes: u64,
}

/// The parameters that are stored in one format.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StoredWeights {
    /// Such as `8da4w`, or `f32` for those that were left alone.
    pub format: String,
    /// Their length together, with their scales.
    pub bytes: u64,
    /// Their names, the largest first.
    pub parameters: Vec<String>,
}

/// The share of one backend.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DelegatedNodes {
    /// The backend's id.
    pub backend: String,
    /// How many delegates it has.
    pub partitions: usize,
    /// How many nodes those run.
    pub nodes: usize,
}

/// The nodes of one operator that were declined for one reason.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PortableNodes {
    /// The operator's name.
    pub operator: String,
    /// What the last partitioner said.
    pub reason: String,
    /// How many there are.
    pub nodes: usize,
}

impl WrittenFile {
    pub(super) fn new(
        path: &Path,
        bytes: u64,
        lengths: impl ExactSizeIterator<Item = u64>,
    ) -> Self {
        Self { path: path.into(), bytes, constants: lengths.len(), constant_bytes: lengths.sum() }
    }
}

pub(super) fn formats(outcomes: &[Outcome<'_>]) -> Vec<StoredWeights> {
    let mut lengths: BTreeMap<String, BTreeMap<&str, u64>> = BTreeMap::new();
    let mut counted = BTreeSet::new();
    for Outcome { constant, segment, .. } in outcomes {
        let Some(&parameter) = constant.parameters().first() else { continue };
        // A tied table has a key for each of its uses, and is stored once.
        if !counted.insert((parameter.name(), segment.sha256())) {
            continue;
        }
        let format = match constant.form().as_ref().and_then(quantized_format) {
            Some(format) => format.to_string(),
            None => constant.dtype().to_string(),
        };
        let length = lengths.entry(format).or_default().entry(parameter.name()).or_default();
        *length += constant.byte_len() as u64;
    }
    let mut all = Vec::new();
    for (format, lengths) in lengths {
        let mut parameters = Vec::from_iter(lengths.keys().map(|&name| name.to_owned()));
        parameters.sort_by_key(|name| Reverse(lengths[name.as_str()]));
        all.push(StoredWeights { format, bytes: lengths.values().sum(), parameters });
    }
    all.sort_by_key(|weights| Reverse(weights.bytes));
    all
}

fn quantized_format(form: &Form) -> Option<WeightFormat> {
    match form {
        Form::QuantizedValues { scheme, .. } | Form::QuantizedScales { scheme, .. } => {
            Some(if *scheme == Scheme::Int4 { WeightFormat::Int4 } else { WeightFormat::Int8 })
        }
        Form::Cast { of, .. } | Form::Reshape { of, .. } | Form::Permute { of, .. } => {
            quantized_format(of)
        }
        _ => None,
    }
}

/// Such as `44.6 MiB`.
fn size(bytes: u64) -> String {
    let power = (bytes.max(1).ilog2() / 10).min(4);
    let unit = ["B", "KiB", "MiB", "GiB", "TiB"][power as usize];
    let decimals = usize::from(power > 0);
    format!("{:.decimals$} {unit}", bytes as f64 / (1_u64 << (10 * power)) as f64)
}

fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Such as `  44.6 MiB  model.ptd (42 constants, 44.6 MiB)`.
impl fmt::Display for WrittenFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (constants, bytes) = (count(self.constants, "constant"), size(self.constant_bytes));
        write!(f, "{:>10}  {} ({constants}, {bytes})", size(self.bytes), self.path.display())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.program)?;
        self.data.iter().try_for_each(|file| write!(f, "\n{file}"))?;
        if !self.formats.is_empty() {
            write!(f, "\nBy format:")?;
        }
        for StoredWeights { format, bytes, parameters } in &self.formats {
            write!(f, "\n{:>10}  {format:5}  ", size(*bytes))?;
            match &parameters[..] {
                [largest, _, ..] => {
                    write!(f, "{} parameters, the largest {largest}", parameters.len())?;
                }
                _ => write!(f, "{}", parameters.concat())?,
            }
        }
        for DelegatedNodes { backend, partitions, nodes } in &self.delegated {
            let (nodes, partitions) = (count(*nodes, "node"), count(*partitions, "partition"));
            write!(f, "\nDelegated to {backend}: {nodes} in {partitions}")?;
        }
        let Some(width) = self.portable.iter().map(|group| group.operator.len()).max() else {
            return Ok(());
        };
        write!(f, "\nNot delegated:")?;
        self.portable.iter().try_for_each(|PortableNodes { operator, reason, nodes }| {
            write!(f, "\n{nodes:>10}  {operator:width$}  {reason}")
        })
    }
}
