//! What each symbol of the archive stands for, and the check of inferred sizes against recorded ones.

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;

use unladen_program::description::Variable;

use super::schema::{Argument, Graph, Program, Range, SymInt};
use super::{Options, Problem, expression};
use crate::graph::{Builder, Size};

pub(super) struct Symbols<'a> {
    ranges: &'a HashMap<String, Range>,
    max_dim: Option<i64>,
    sizes: HashMap<String, Size>,
    /// The value that each input's symbol had for the example inputs.
    examples: HashMap<Size, i64>,
    /// What callers may give for each dynamic size of an input.
    input_ranges: HashMap<Size, RangeInclusive<i64>>,
    /// What callers know each symbol as, such as `x.shape[0]`.
    spellings: HashMap<String, String>,
    /// The symbols for which the graph fails at 0, though their ranges allow it.
    never_zero: HashSet<&'a str>,
}

impl<'a> Symbols<'a> {
    pub(super) fn new(program: &'a Program, options: &Options) -> Self {
        let max_dim = options.max_dim.map(i64::from);
        Self {
            ranges: &program.range_constraints,
            never_zero: beside_inferred_sizes(&program.graph_module.graph),
            max_dim,
            sizes: HashMap::new(),
            examples: HashMap::new(),
            input_ranges: HashMap::new(),
            spellings: HashMap::new(),
        }
    }

    /// The size of one dimension of an input, or with none the integer that the input is. Its
    /// symbols are declared if they are new.
    pub(super) fn declare(
        &mut self,
        b: &Builder,
        recorded: &SymInt,
        input: &str,
        dim: Option<usize>,
    ) -> Result<Size, Problem> {
        let text = match recorded {
            SymInt::Fixed(size) => return Ok(size.into()),
            SymInt::Symbolic { expr_str, .. } => expr_str,
        };
        let what = match dim {
            Some(dim) => format!("dimension {dim} of the input {input:?}"),
            None => format!("the input {input:?}"),
        };
        let least = i64::from(dim.is_some());
        let mut problem = Problem::Signature(format!("{what} is {text}, which is not understood"));
        let mut symbol = String::new();
        let size = expression::parse(text, &mut |name| {
            if !self.sizes.contains_key(name) {
                let range =
                    self.input_range(name, least, &what).map_err(|error| problem = error).ok()?;
                self.sizes.insert(name.into(), b.dynamic(range));
            }
            name.clone_into(&mut symbol);
            self.sizes.get(name).cloned()
        });
        let size = size.ok_or(problem)?;
        if let Some(range) = self.callers_range(&size, &symbol) {
            self.input_ranges.insert(size.clone(), range);
        }
        if expression::lone_symbol(text).is_some() {
            self.examples.extend(recorded.example().map(|example| (size.clone(), example)));
            let spelling = Variable { input: 0, dim }.to_text(input);
            self.spellings.entry(symbol).or_insert(spelling);
        }
        Ok(size)
    }

    /// What PyTorch lets a caller give for a `size` that is linear in `symbol`, within our bound.
    fn callers_range(&self, size: &Size, symbol: &str) -> Option<RangeInclusive<i64>> {
        let (_, scale, offset) = size.as_linear()?;
        let multiple = if scale == 1 { symbol.to_owned() } else { format!("{scale}*{symbol}") };
        let key = match offset {
            0 => multiple,
            1.. => format!("{multiple} + {offset}"),
            _ => format!("{multiple} - {}", offset.unsigned_abs()),
        };
        let Range { min_val, max_val } = *self.ranges.get(&key)?;
        let least = match min_val {
            // The graph is built for sizes from 1 on, but an empty batch is worth a try.
            Some(0) if key == symbol && !self.never_zero.contains(symbol) => 0,
            Some(least @ 3..) => least.max(size.lower()),
            _ => size.lower(),
        };
        Some(least..=size.upper().min(max_val.unwrap_or(i64::MAX)))
    }

    pub(super) fn into_input_ranges(self) -> HashMap<Size, RangeInclusive<i64>> {
        self.input_ranges
    }

    /// `text` with each symbol of an input as callers know it.
    pub(super) fn spell_out(&self, text: &str) -> String {
        let is_in_name = |letter: char| letter.is_alphanumeric() || letter == '_';
        let mut spelled = String::new();
        for piece in text.split_inclusive(|letter| !is_in_name(letter)) {
            let word = piece.trim_end_matches(|letter| !is_in_name(letter));
            spelled += self.spellings.get(word).map_or(word, String::as_str);
            spelled += &piece[word.len()..];
        }
        spelled
    }

    fn input_range(
        &self,
        name: &str,
        least: i64,
        what: &str,
    ) -> Result<RangeInclusive<i64>, Problem> {
        let range = self.ranges.get(name).copied().unwrap_or_default();
        // PyTorch traces as if sizes were at least 2, but lets a call pass less.
        let min = range.min_val.filter(|min| !(0..=2).contains(min)).unwrap_or(least);
        let max = range.max_val.filter(|max| i32::try_from(*max).is_ok()).or(self.max_dim);
        match max.ok_or_else(|| Problem::Unbounded(what.into()))? {
            max if max >= min => Ok(min..=max),
            max => Err(Problem::Signature(format!(
                "{what} is at least {min}, so it cannot be bounded by {max}"
            ))),
        }
    }

    /// What is promised about an integer that comes from data.
    pub(super) fn range(&self, recorded: &SymInt) -> RangeInclusive<i64> {
        let range = lone_symbol(recorded).and_then(|name| self.ranges.get(name));
        let Range { min_val, max_val } = range.copied().unwrap_or_default();
        let max_dim =
            self.max_dim.filter(|&max| min_val.is_some_and(|min| (0..=max).contains(&min)));
        min_val.unwrap_or(i64::MIN)..=max_val.or(max_dim).unwrap_or(i64::MAX)
    }

    /// A recorded size, if it can be expressed.
    pub(super) fn resolve(&self, recorded: &SymInt) -> Option<Size> {
        match recorded {
            SymInt::Fixed(size) => Some(size.into()),
            SymInt::Symbolic { expr_str, .. } => {
                expression::parse(expr_str, &mut |name| self.sizes.get(name).cloned())
            }
        }
    }

    /// The better expression for a size that was both inferred and recorded, or `None` if the two
    /// disagree. A symbol that is seen for the first time comes to stand for the inferred size.
    pub(super) fn reconcile(&mut self, inferred: &Size, recorded: &SymInt) -> Option<Size> {
        if let (Some(own), Some(example)) = (inferred.evaluate(&self.examples), recorded.example())
            && own != example
        {
            return None;
        }
        let Some(size) = self.resolve(recorded) else {
            if let Some(name) = lone_symbol(recorded) {
                self.sizes.insert(name.into(), inferred.clone());
            }
            return Some(inferred.clone());
        };
        // PyTorch knows equalities between sizes that the arithmetic alone does not show.
        let is_better = inferred.fixed().is_none()
            && (size.fixed().is_some() || !inferred.depends_on_data())
            && size.upper() <= inferred.upper();
        (!size.differs_from(inferred)).then(|| if is_better { size } else { inferred.clone() })
    }
}

/// The symbols that stand beside a -1 in a reshape. PyTorch cannot infer that size if one is 0.
fn beside_inferred_sizes(graph: &Graph) -> HashSet<&str> {
    let is_reshape = |operator: &str| operator.contains("view") || operator.contains("reshape");
    let mut symbols = HashSet::new();
    for node in graph.nodes.iter().filter(|node| is_reshape(node.operator())) {
        for input in &node.inputs {
            let Argument::SymInts(sizes) = &input.arg else { continue };
            if sizes.iter().any(|size| matches!(size, Argument::Int(-1))) {
                let recorded = sizes.iter().filter_map(|it| graph.sym_int_values.get(it.name()?));
                symbols.extend(recorded.filter_map(lone_symbol));
            }
        }
    }
    symbols
}

pub(super) fn lone_symbol(recorded: &SymInt) -> Option<&str> {
    match recorded {
        SymInt::Fixed(_) => None,
        SymInt::Symbolic { expr_str, .. } => expression::lone_symbol(expr_str),
    }
}
