//! Chooses the format of each layer's weight.

use std::collections::BTreeSet;

use globset::{Glob, GlobMatcher};

use super::placement::unmatched_glob;
use crate::graph::{Graph, Model, Op};
use crate::{Constant, Error, Parameter, Result, WeightFormat};

/// A usual format for the weights of a model, and others for the layers that globs name.
///
/// The usual format spares what a language model is most sensitive to. Its head, a table that is
/// tied to that, and its layers called `v_proj` get no fewer than eight bits.
///
/// ```
/// use unladen_exporter::{Formats, WeightFormat};
///
/// let formats = Formats::from(WeightFormat::Int4)
///     .layers("*.down_proj", Some(WeightFormat::Int8))?
///     .layers("model.layers.0.*", None)?;
/// # Ok::<(), unladen_exporter::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Formats {
    usual: Option<WeightFormat>,
    rules: Vec<(GlobMatcher, Option<WeightFormat>)>,
    spared: Option<fn(&Parameter) -> bool>,
}

impl From<WeightFormat> for Formats {
    fn from(usual: WeightFormat) -> Self {
        Self { usual: Some(usual), ..Self::default() }
    }
}

impl Formats {
    /// Gives `format` to each weight whose own name or whose layer's name matches `glob`, unless an
    /// earlier glob does. With no format, they stay as they are.
    ///
    /// # Errors
    /// The glob is malformed. One that matches no weight fails the export.
    pub fn layers(mut self, glob: &str, format: Option<WeightFormat>) -> Result<Self> {
        let parsed = Glob::new(glob).map_err(|error| Error::InvalidGlob {
            glob: glob.to_owned(),
            problem: error.kind().to_string(),
        })?;
        self.rules.push((parsed.compile_matcher(), format));
        Ok(self)
    }

    /// Leaves the parameters for which `is_spared` holds as they are, whatever matches them.
    #[doc(hidden)]
    pub fn sparing(self, is_spared: fn(&Parameter) -> bool) -> Self {
        Self { spared: Some(is_spared), ..self }
    }

    /// The format of the layers that no glob names.
    #[doc(hidden)]
    pub fn usual(&self) -> Option<WeightFormat> {
        self.usual
    }

    /// Each glob with its format.
    #[doc(hidden)]
    pub fn rules(&self) -> impl Iterator<Item = (&str, Option<WeightFormat>)> {
        self.rules.iter().map(|(glob, format)| (glob.glob().glob(), *format))
    }

    /// `heads` are the names that [`heads`](Self::heads) gave.
    pub(super) fn of(&self, weight: &Parameter, heads: &BTreeSet<String>) -> Option<WeightFormat> {
        if self.spares(weight) {
            return None;
        }
        if let Some((_, format)) = self.rules.iter().find(|(glob, _)| matches(glob, weight)) {
            return *format;
        }
        let gives_values = !heads.is_empty() && weight.name().contains(".v_proj.");
        let is_sensitive = gives_values || heads.contains(weight.name());
        match self.usual {
            Some(WeightFormat::Int4) if is_sensitive => Some(WeightFormat::Int8),
            usual => usual,
        }
    }

    /// Refuses a glob that names no weight of `model`.
    pub(super) fn require_matches(&self, model: &Model) -> Result<()> {
        let constants = model.methods.iter().flat_map(|method| method.graph.constants());
        let sources = constants.flat_map(Constant::sources).filter(|it| it.shape().len() > 1);
        let weights = sources.filter_map(Constant::as_parameter).filter(|it| !self.spares(it));
        let weights = Vec::from_iter(weights);
        for (glob, format) in &self.rules {
            if !weights.iter().any(|weight| matches(glob, weight)) {
                let format = format.map_or("none".to_owned(), |format| format.to_string());
                let names = BTreeSet::from_iter(weights.iter().map(|weight| weight.name()));
                let rule = format!("{}={format}", glob.glob());
                return Err(unmatched_glob(rule, &Vec::from_iter(names)));
            }
        }
        Ok(())
    }

    /// The names of the weights that score a vocabulary. In each method, that is the last linear
    /// layer whose weight has the shape of the model's longest embedding.
    pub(super) fn heads(&self, model: &Model) -> BTreeSet<String> {
        const LINEAR: &[Op] = &[Op::Linear, Op::Mm, Op::MatMul, Op::Addmm];
        let graphs = || model.methods.iter().map(|method| &method.graph);
        let tables = graphs().flat_map(|graph| self.matrices(graph, &[Op::Embedding]));
        let Some(longest) = tables.map(Constant::shape).max() else { return BTreeSet::new() };
        let head = |graph| {
            let weight = self.matrices(graph, LINEAR).into_iter().rfind(|it| it.shape() == longest);
            Some(weight?.as_parameter()?.name().to_owned())
        };
        graphs().filter_map(head).collect()
    }

    /// The parameters of two dimensions that calls of `ops` read, in the order of the calls.
    fn matrices<'g>(&self, graph: &'g Graph, ops: &[Op]) -> Vec<&'g Constant> {
        let nodes = graph.body.all_nodes().into_iter().filter(|node| ops.contains(&node.op));
        let constants = nodes.flat_map(|node| node.operands()).filter_map(|it| graph.constant(it));
        let is_open = |it: &&Constant| it.as_parameter().is_some_and(|it| !self.spares(it));
        let sources = constants.flat_map(Constant::sources).filter(is_open);
        sources.filter(|source| source.shape().len() == 2).collect()
    }

    fn spares(&self, parameter: &Parameter) -> bool {
        self.spared.is_some_and(|is_spared| is_spared(parameter))
    }
}

fn matches(glob: &GlobMatcher, weight: &Parameter) -> bool {
    weight.names().iter().any(|name| {
        let layer = name.strip_suffix(".weight").unwrap_or(name);
        glob.is_match(name) || glob.is_match(layer)
    })
}
