//! How a constant follows from its parameters, in a form that a program can carry.

use unladen_program::description::{Dtype, Form, NormForm};

use super::{BatchNorm, Constant, Recipe};
use crate::{Error, Result};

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
            Recipe::Cast(source) => Form::Cast { of: of(source)?, dtype: Dtype(self.dtype()) },
            Recipe::NormalizedFilter { filter, norm, channels } => Form::BatchNormFilter {
                of: of(filter)?,
                norm: norm.form()?,
                channels: channels.clone(),
            },
            Recipe::NormalizedBias { bias, norm } => Form::BatchNormBias {
                of: optional_form(bias.as_ref())?.map(Box::new),
                norm: norm.form()?,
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
            Recipe::Nibbles(source) => Form::Nibbles { of: of(source)? },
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

impl Constant {
    /// The constant that `form` makes of the parameters that `lookup` gives.
    pub(crate) fn from_form(form: &Form, lookup: Lookup<'_>) -> Result<Self> {
        let make = |form: &Form| Self::from_form(form, lookup);
        match form {
            Form::Parameter(name) => lookup(name),
            Form::Reshape { of, shape } => make(of)?.reshape(shape),
            Form::Permute { of, axes } => make(of)?.permute(axes),
            Form::Cast { of, dtype } => make(of)?.cast(dtype.0),
            Form::QuantizedValues { of, scheme, rotated } => {
                make(of)?.quantize(*scheme, *rotated).map(|[values, _]| values)
            }
            Form::QuantizedScales { of, scheme, rotated } => {
                make(of)?.quantize(*scheme, *rotated).map(|[_, scales]| scales)
            }
            Form::Nibbles { of } => make(of)?.nibbles(),
            Form::BatchNormFilter { of, norm, channels } => {
                BatchNorm::from_form(norm, lookup)?.fold_filter(&make(of)?, channels)
            }
            Form::BatchNormBias { of, norm } => {
                let bias = of.as_deref().map(make).transpose()?;
                BatchNorm::from_form(norm, lookup)?.fold_bias(bias.as_ref())
            }
        }
    }
}

impl BatchNorm {
    fn form(&self) -> Option<Box<NormForm>> {
        Some(Box::new(NormForm {
            weight: optional_form(self.weight.as_ref())?,
            bias: optional_form(self.bias.as_ref())?,
            mean: self.mean.form()?,
            variance: self.variance.form()?,
            epsilon: format!("{:e}", self.epsilon),
        }))
    }

    fn from_form(form: &NormForm, lookup: Lookup<'_>) -> Result<Self> {
        let make = |form: &Form| Constant::from_form(form, lookup);
        let epsilon = form.epsilon.parse().map_err(|_| {
            Error::Constant(format!("the epsilon {:?} is not a number", form.epsilon))
        })?;
        Ok(Self {
            weight: form.weight.as_ref().map(make).transpose()?,
            bias: form.bias.as_ref().map(make).transpose()?,
            mean: make(&form.mean)?,
            variance: make(&form.variance)?,
            epsilon,
        })
    }
}
