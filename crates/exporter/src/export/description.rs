//! `unladen.program`: what a program that we export says about itself.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use unladen_program::Program;
use unladen_tensor::{Bytes, Layout};

use super::fixed::Fixed;
use super::storage::Outcome;
use crate::constant::{Form, parse_dtype};
use crate::graph::Model;
use crate::{Error, Result};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Description {
    version: u32,
    methods: BTreeMap<String, Names>,
    /// Whether `constants` has everything that comes from a parameter.
    pub(super) swappable: bool,
    /// The sources of `constants`, by name.
    pub(super) parameters: BTreeMap<String, ParameterRecord>,
    /// By key.
    pub(super) constants: BTreeMap<String, ConstantRecord>,
    pub(super) fixed: Fixed,
}

#[derive(Serialize, Deserialize)]
struct Names {
    inputs: Vec<String>,
    outputs: Vec<String>,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub(super) struct LayoutRecord {
    dtype: String,
    shape: Vec<usize>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct ParameterRecord {
    #[serde(flatten)]
    pub(super) layout: LayoutRecord,
    /// Its other names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) tied: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct ConstantRecord {
    #[serde(flatten)]
    pub(super) layout: LayoutRecord,
    /// Absent for a constant in a data file that no checkpoint holds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) form: Option<Form>,
    /// The SHA-256 of the bytes, if they are in the program itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) in_program: Option<String>,
}

impl LayoutRecord {
    pub(super) fn new(layout: Layout) -> Self {
        Self { dtype: layout.dtype().to_string(), shape: layout.shape().to_vec() }
    }

    pub(super) fn parse(&self) -> Result<Layout> {
        Ok(Layout::new(parse_dtype(&self.dtype)?, &self.shape)?)
    }
}

impl Description {
    pub(super) const KEY: &str = unladen_program::model::DESCRIPTION_KEY;
    const VERSION: u32 = 1;

    pub(super) fn new(model: &Model) -> Result<Self> {
        let methods = model.methods.iter().map(|method| {
            let (inputs, outputs) = (method.input_names.clone(), method.output_names.clone());
            (method.name.clone(), Names { inputs, outputs })
        });
        Ok(Self {
            version: Self::VERSION,
            methods: methods.collect(),
            swappable: true,
            fixed: Fixed::of(model)?,
            ..Self::default()
        })
    }

    pub(super) fn add_constants(&mut self, outcomes: &[Outcome<'_>]) {
        for Outcome { constant, key, segment, is_named, in_program } in outcomes {
            let form = constant.form().filter(|_| *is_named);
            self.swappable &= form.is_some() || constant.is_literal();
            if form.is_none() && (*in_program || !constant.is_literal()) {
                continue;
            }
            for source in constant.sources() {
                let Some([name, tied @ ..]) = source.as_parameter().map(|it| it.names()) else {
                    continue;
                };
                let layout = LayoutRecord::new(source.layout());
                self.parameters
                    .insert(name.clone(), ParameterRecord { layout, tied: tied.to_vec() });
            }
            let (layout, in_program) =
                (LayoutRecord::new(constant.layout()), in_program.then(|| segment.sha256().into()));
            self.constants.insert(key.clone(), ConstantRecord { layout, form, in_program });
        }
    }

    pub(super) fn to_bytes(&self) -> Result<Bytes> {
        Ok(serde_json::to_vec(self).map_err(std::io::Error::from)?.into())
    }

    /// The description of a program that can be refitted.
    pub(super) fn of_swappable(program: &Program) -> Result<Self> {
        let refuse =
            |reason: String| Error::NotSwappable { program: program.name().into(), reason };
        let bytes = program.named_data().get(Self::KEY);
        let bytes = bytes.ok_or_else(|| refuse("unladen did not export it".into()))?;
        let description: Self = serde_json::from_slice(bytes)
            .map_err(|error| refuse(format!("its {} entry is unreadable: {error}", Self::KEY)))?;
        if description.version > Self::VERSION {
            return Err(refuse("a newer unladen exported it".into()));
        }
        if !description.swappable {
            return Err(refuse("it does not find all of its weights by name".into()));
        }
        Ok(description)
    }
}
