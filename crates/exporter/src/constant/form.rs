//! How a constant follows from its parameters, in a form that a program can carry.

use serde::{Deserialize, Serialize};
use unladen_tensor::ScalarType;

use super::{BatchNorm, Constant, Recipe, Scheme};
use crate::{Error, Result};

/// The closed set of derivations that can be repeated on another checkpoint.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Form {
    Parameter(String),
    Reshape { of: Box<Form>, shape: Vec<usize> },
    Permute { of: Box<Form>, axes: Vec<usize> },
    Cast { of: Box<Form>, dtype: String },
    BatchNormFilter { of: Box<Form>, norm: Box<NormForm>, channels: Vec<usize> },
    BatchNormBias { of: Option<Box<Form>>, norm: Box<NormForm> },
    QuantizedValues { of: Box<Form>, scheme: Scheme, rotated: bool },
    QuantizedScales { of: Box<Form>, scheme: Scheme, rotated: bool },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct NormForm {
    weight: Option<Form>,
    bias: Option<Form>,
    mean: Form,
    variance: Form,
    /// As text, which JSON libraries cannot round.
    epsilon: String,
}

impl Constant {
    /// Its form, unless a literal or an arbitrary computation went into it.
    pub(crate) fn form(&self) -> Option<Form> {
        let of = |source: &Constant| source.form().map(Box::new);
        Some(match &self.0.recipe {
            Recipe::Stored(stored) => Form::Parameter(stored.parameter.as_ref()?.name().to_owned()),
            Recipe::Reshape(source) => {
                Form::Reshape { of: of(source)?, shape: self.shape().into() }
            }
            Recipe::Permute(source, axes) => Form::Permute { of: of(source)?, axes: axes.clone() },
            Recipe::Cast(source) => Form::Cast { of: of(source)?, dtype: self.dtype().to_string() },
            Recipe::NormalizedFilter { filter, norm, channels } => Form::BatchNormFilter {
                of: of(filter)?,
                norm: NormForm::of(norm)?,
                channels: channels.clone(),
            },
            Recipe::NormalizedBias { bias, norm } => Form::BatchNormBias {
                of: optional_form(bias.as_ref())?.map(Box::new),
                norm: NormForm::of(norm)?,
            },
            Recipe::QuantizedValues(how) => Form::QuantizedValues {
                of: of(&how.matrix)?,
                scheme: how.scheme,
                rotated: how.rotated,
            },
            Recipe::QuantizedScales(how) => Form::QuantizedScales {
                of: of(&how.matrix)?,
                scheme: how.scheme,
                rotated: how.rotated,
            },
            Recipe::Slice { .. } | Recipe::Computed(_) => return None,
        })
    }

    /// Whether `refit` can make it again: it is a literal, or made from parameters alone by
    /// reshaping, permuting, casting, folding batch norms and quantizing.
    pub(crate) fn is_swappable(&self) -> bool {
        self.is_literal() || self.form().is_some()
    }
}

/// The outer `None` means that the constant is present and has no form.
fn optional_form(constant: Option<&Constant>) -> Option<Option<Form>> {
    constant.map_or(Some(None), |constant| constant.form().map(Some))
}

/// Gives the parameter of a name.
type Lookup<'a> = &'a dyn Fn(&str) -> Result<Constant>;

impl Form {
    /// The names of the parameters that it reads.
    pub(crate) fn parameters(&self) -> Vec<&str> {
        let (of, norm) = match self {
            Self::Parameter(name) => return vec![name],
            Self::Reshape { of, .. }
            | Self::Permute { of, .. }
            | Self::Cast { of, .. }
            | Self::QuantizedValues { of, .. }
            | Self::QuantizedScales { of, .. } => (Some(of), None),
            Self::BatchNormFilter { of, norm, .. } => (Some(of), Some(norm)),
            Self::BatchNormBias { of, norm } => (of.as_ref(), Some(norm)),
        };
        let statistics = norm.into_iter().flat_map(|norm| {
            norm.bias.iter().chain(&norm.weight).chain([&norm.mean, &norm.variance])
        });
        of.map(|of| &**of).into_iter().chain(statistics).flat_map(Self::parameters).collect()
    }

    /// Makes the constant from the parameters that `lookup` gives.
    pub(crate) fn apply(&self, lookup: Lookup<'_>) -> Result<Constant> {
        match self {
            Self::Parameter(name) => lookup(name),
            Self::Reshape { of, shape } => of.apply(lookup)?.reshape(shape),
            Self::Permute { of, axes } => of.apply(lookup)?.permute(axes),
            Self::Cast { of, dtype } => of.apply(lookup)?.cast(parse_dtype(dtype)?),
            Self::QuantizedValues { of, scheme, rotated } => {
                of.apply(lookup)?.quantize(*scheme, *rotated).map(|[values, _]| values)
            }
            Self::QuantizedScales { of, scheme, rotated } => {
                of.apply(lookup)?.quantize(*scheme, *rotated).map(|[_, scales]| scales)
            }
            Self::BatchNormFilter { of, norm, channels } => {
                norm.apply(lookup)?.fold_filter(&of.apply(lookup)?, channels)
            }
            Self::BatchNormBias { of, norm } => {
                let bias = of.as_ref().map(|bias| bias.apply(lookup)).transpose()?;
                norm.apply(lookup)?.fold_bias(bias.as_ref())
            }
        }
    }
}

impl NormForm {
    fn of(norm: &BatchNorm) -> Option<Box<Self>> {
        Some(Box::new(Self {
            weight: optional_form(norm.weight.as_ref())?,
            bias: optional_form(norm.bias.as_ref())?,
            mean: norm.mean.form()?,
            variance: norm.variance.form()?,
            epsilon: format!("{:e}", norm.epsilon),
        }))
    }

    fn apply(&self, lookup: Lookup<'_>) -> Result<BatchNorm> {
        let optional = |form: &Option<Form>| form.as_ref().map(|it| it.apply(lookup)).transpose();
        let epsilon = self.epsilon.parse().map_err(|_| {
            Error::Constant(format!("the epsilon {:?} is not a number", self.epsilon))
        })?;
        Ok(BatchNorm {
            weight: optional(&self.weight)?,
            bias: optional(&self.bias)?,
            mean: self.mean.apply(lookup)?,
            variance: self.variance.apply(lookup)?,
            epsilon,
        })
    }
}

pub(crate) fn parse_dtype(name: &str) -> Result<ScalarType> {
    let mut all = (0..=i8::MAX).filter_map(|code| ScalarType::from_code(code.into()));
    let dtype = all.find(|dtype| dtype.name() == name);
    dtype.ok_or_else(|| Error::Constant(format!("{name:?} is not an element type")))
}
