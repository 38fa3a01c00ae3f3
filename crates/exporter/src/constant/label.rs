//! The names under which constants are stored.

use unladen_data_map::internal::{Key, sha256};
use unladen_tensor::Layout;

use super::{Constant, Recipe, Stored};

impl Constant {
    /// `NAME` for a parameter, `NAME#FORM` for what derives from one, and `None` for a literal.
    pub(crate) fn label(&self) -> Option<String> {
        let name = self.parameters().first()?.name();
        if self.as_parameter().is_some() {
            return Some(name.to_owned());
        }
        let mut steps = self.steps();
        if self.form().is_none() {
            // One parameter can have many slices, and each must keep its key from export to export.
            steps.push(self.fingerprint()[..8].into());
        }
        let form = if steps.is_empty() { "view".into() } else { steps.join(".") };
        Some(Key::of_form(name, &form))
    }

    /// A hash of how it is made, in which a parameter counts by its name and not by its values.
    fn fingerprint(&self) -> String {
        let step = match &self.0.recipe {
            Recipe::Computed(computed) => return computed.fingerprint.clone(),
            Recipe::Stored(Stored { parameter: Some(parameter), .. }) => parameter.name().into(),
            Recipe::Stored(Stored { view, .. }) => {
                format!("{}{:?}", sha256(&view.bytes), view.strides)
            }
            Recipe::Permute(_, axes) => format!("permute {axes:?}"),
            Recipe::Slice { axis, start, step, .. } => format!("slice {axis} {start} {step}"),
            Recipe::NormalizedFilter { norm, channels, .. } => {
                format!("filter {:e} {channels:?}", norm.epsilon)
            }
            Recipe::NormalizedBias { bias, norm } => {
                format!("bias {:e} {} {}", norm.epsilon, bias.is_some(), norm.bias.is_some())
            }
            // The layout tells these apart.
            Recipe::Reshape(_) | Recipe::Cast(_) | Recipe::Nibbles(_) => String::new(),
            Recipe::QuantizedValues(how) | Recipe::QuantizedScales(how) => how.name(),
        };
        fingerprint(&step, self.layout(), self.inputs())
    }

    fn steps(&self) -> Vec<String> {
        let (source, step) = match &self.0.recipe {
            Recipe::Stored(_) => return Vec::new(),
            Recipe::Reshape(source) => return source.steps(),
            Recipe::NormalizedBias { .. } => return vec!["bn".to_owned()],
            Recipe::Computed(_) => return vec!["folded".to_owned()],
            Recipe::NormalizedFilter { filter, .. } => (filter, "bn".to_owned()),
            Recipe::Cast(source) => (source, self.dtype().to_string()),
            Recipe::QuantizedValues(how) => (&how.matrix, how.name()),
            Recipe::QuantizedScales(how) => (&how.matrix, format!("{}.scales", how.name())),
            Recipe::Nibbles(source) => (source, "packed".to_owned()),
            Recipe::Slice { source, .. } => (source, "slice".to_owned()),
            Recipe::Permute(source, axes) => (source, permutation_name(axes)),
        };
        let mut steps = source.steps();
        steps.push(step);
        steps
    }
}

/// Four axes are spelled as those of a convolution's filter, so `[0, 2, 3, 1]` is `ohwi`.
fn permutation_name(axes: &[usize]) -> String {
    match axes.len() {
        2 => "t".to_owned(),
        4 => axes.iter().map(|&axis| ['o', 'i', 'h', 'w'][axis]).collect(),
        _ => axes.iter().fold("p".to_owned(), |name, axis| format!("{name}{axis:x}")),
    }
}

pub(super) fn fingerprint<'a>(
    step: &str,
    layout: Layout,
    inputs: impl IntoIterator<Item = &'a Constant>,
) -> String {
    let inputs: String = inputs.into_iter().map(Constant::fingerprint).collect();
    sha256(format!("{step} {layout} {inputs}").as_bytes())
}
