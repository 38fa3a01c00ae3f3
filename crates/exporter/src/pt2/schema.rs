//! The parts of the archive's JSON that import reads. Other fields are skipped.

use std::collections::HashMap;

use indexmap::IndexMap;
use serde::Deserialize;
use serde::de::IgnoredAny;
use unladen_tensor::ScalarType;

#[derive(Deserialize)]
pub(super) struct Program {
    pub(super) graph_module: GraphModule,
    pub(super) range_constraints: HashMap<String, Range>,
    pub(super) schema_version: Version,
    /// Python expressions that must be true of the inputs.
    #[serde(default)]
    pub(super) guards_code: Vec<String>,
}

#[derive(Deserialize)]
pub(super) struct Versioned {
    pub(super) schema_version: Version,
}

#[derive(Deserialize)]
pub(super) struct Version {
    pub(super) major: u32,
}

#[derive(Clone, Copy, Default, Deserialize)]
pub(super) struct Range {
    pub(super) min_val: Option<i64>,
    pub(super) max_val: Option<i64>,
}

#[derive(Deserialize)]
pub(super) struct GraphModule {
    pub(super) graph: Graph,
    pub(super) signature: Signature,
    pub(super) module_call_graph: Vec<ModuleCall>,
    #[serde(default)]
    pub(super) treespec_namedtuple_fields: HashMap<String, NamedTuple>,
}

#[derive(Deserialize)]
pub(super) struct ModuleCall {
    pub(super) signature: Option<CallSignature>,
}

#[derive(Deserialize)]
pub(super) struct CallSignature {
    /// How the outputs nest, as JSON of its own.
    pub(super) out_spec: String,
    /// Likewise the positional arguments and those by keyword, as a pair.
    #[serde(default)]
    pub(super) in_spec: String,
    /// The names of both, in order.
    pub(super) forward_arg_names: Option<Vec<String>>,
}

#[derive(Deserialize)]
pub(super) struct NamedTuple {
    pub(super) field_names: Vec<String>,
}

#[derive(Deserialize)]
pub(super) struct Graph {
    pub(super) inputs: Vec<Argument>,
    pub(super) outputs: Vec<Argument>,
    pub(super) nodes: Vec<Node>,
    pub(super) tensor_values: IndexMap<String, TensorMeta>,
    pub(super) sym_int_values: IndexMap<String, SymInt>,
}

#[derive(Deserialize)]
pub(super) struct Node {
    pub(super) target: String,
    pub(super) inputs: Vec<NamedArgument>,
    pub(super) outputs: Vec<Argument>,
}

impl Node {
    /// What it calls, such as `aten.add.Tensor`.
    pub(super) fn operator(&self) -> &str {
        self.target.strip_prefix("torch.ops.").unwrap_or(&self.target)
    }

    /// The name of each tensor and computed scalar among the arguments, with lists flattened.
    pub(super) fn input_names(&self) -> Vec<&str> {
        let mut names = Vec::new();
        for input in &self.inputs {
            match &input.arg {
                Argument::Tensors(list) => names.extend(list.iter().map(|it| &*it.name)),
                Argument::OptionalTensors(list) | Argument::SymInts(list) => {
                    names.extend(list.iter().filter_map(Argument::name));
                }
                single => names.extend(single.name()),
            }
        }
        names
    }

    /// The name of each result, with lists flattened. A result that is `None` has no name.
    pub(super) fn result_names(&self) -> Vec<Option<&str>> {
        let mut names = Vec::new();
        for output in &self.outputs {
            match output {
                Argument::Tensors(list) => names.extend(list.iter().map(|it| Some(&*it.name))),
                single => names.push(single.name()),
            }
        }
        names
    }

    pub(super) fn subgraphs(&self) -> impl Iterator<Item = &Graph> {
        self.inputs.iter().filter_map(|input| match &input.arg {
            Argument::Graph { graph } => Some(&**graph),
            _ => None,
        })
    }
}

#[derive(Deserialize)]
pub(super) struct NamedArgument {
    pub(super) name: String,
    pub(super) arg: Argument,
}

#[derive(Deserialize)]
pub(super) struct Named {
    pub(super) name: String,
}

#[derive(Deserialize)]
pub(super) enum Argument {
    #[serde(rename = "as_none", alias = "as_device", alias = "as_layout")]
    #[serde(alias = "as_memory_format")]
    None(IgnoredAny),
    #[serde(rename = "as_tensor")]
    Tensor(Named),
    #[serde(rename = "as_tensors")]
    Tensors(Vec<Named>),
    #[serde(rename = "as_optional_tensors")]
    OptionalTensors(Vec<Argument>),
    #[serde(rename = "as_int")]
    Int(i64),
    #[serde(rename = "as_ints")]
    Ints(Vec<i64>),
    #[serde(rename = "as_float")]
    Float(Float),
    #[serde(rename = "as_floats")]
    Floats(Vec<Float>),
    #[serde(rename = "as_bool")]
    Bool(bool),
    #[serde(rename = "as_bools")]
    Bools(Vec<bool>),
    #[serde(rename = "as_string")]
    Text(String),
    #[serde(rename = "as_scalar_type")]
    DType(DType),
    /// A scalar that a node computes.
    #[serde(rename = "as_name")]
    Scalar(String),
    /// Holds a `Scalar` or a literal.
    #[serde(rename = "as_sym_int", alias = "as_sym_float", alias = "as_sym_bool")]
    #[serde(alias = "as_optional_tensor")]
    Either(Box<Argument>),
    #[serde(rename = "as_sym_ints")]
    SymInts(Vec<Argument>),
    #[serde(rename = "as_graph")]
    Graph { graph: Box<Graph> },
    #[serde(rename = "as_complex")]
    Complex { real: Float, imag: Float },
    #[serde(rename = "as_strings", alias = "as_sym_bools")]
    #[serde(alias = "as_sym_floats", alias = "as_custom_obj", alias = "as_operator")]
    #[serde(alias = "as_nested_tensors", alias = "as_int_lists", alias = "as_float_lists")]
    #[serde(alias = "as_string_to_argument")]
    Other(IgnoredAny),
}

impl Argument {
    /// The name of the one tensor or scalar that this refers to.
    pub(super) fn name(&self) -> Option<&str> {
        match self {
            Self::Tensor(Named { name }) | Self::Scalar(name) => Some(name),
            Self::Either(inner) => inner.name(),
            _ => None,
        }
    }
}

/// A number, or the name of one that JSON lacks, such as `"-Infinity"`.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "serde_json::Value")]
pub(super) struct Float(pub(super) f64);

impl TryFrom<serde_json::Value> for Float {
    type Error = String;

    fn try_from(value: serde_json::Value) -> Result<Self, String> {
        let number = value.as_f64().or_else(|| value.as_str()?.parse().ok());
        number.map(Self).ok_or_else(|| format!("{value} is not a number"))
    }
}

/// An element type, numbered otherwise than in PyTorch's own code.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Deserialize)]
pub(super) struct DType(pub(super) u32);

impl DType {
    pub(super) fn is_complex(self) -> bool {
        (9..=11).contains(&self.0)
    }

    /// The type of the elements, or of their parts if they are complex.
    pub(super) fn scalar_type(self) -> Result<ScalarType, String> {
        use ScalarType::*;
        const FIRST: [ScalarType; 13] =
            [U8, I8, I16, I32, I64, F16, F32, F64, F16, F32, F64, Bool, BF16];
        match self.0 {
            code @ 1..=13 => Ok(FIRST[code as usize - 1]),
            28 => Ok(U16),
            34 => Ok(U32),
            35 => Ok(U64),
            29..=33 => Err("8-bit floats are not supported".into()),
            code => Err(format!("the element type {code} is unknown")),
        }
    }
}

#[derive(PartialEq, Eq, Hash, Deserialize)]
pub(super) struct TensorMeta {
    pub(super) dtype: DType,
    pub(super) sizes: Vec<SymInt>,
    pub(super) strides: Vec<SymInt>,
    pub(super) storage_offset: SymInt,
}

#[derive(PartialEq, Eq, Hash, Deserialize)]
pub(super) enum SymInt {
    #[serde(rename = "as_int")]
    Fixed(i64),
    #[serde(rename = "as_expr")]
    Symbolic { expr_str: String, hint: Option<Box<SymInt>> },
}

impl SymInt {
    /// The value that it had for the example inputs, unless it depends on data.
    pub(super) fn example(&self) -> Option<i64> {
        match self {
            Self::Fixed(value) => Some(*value),
            Self::Symbolic { hint, .. } => hint.as_ref()?.example(),
        }
    }

    pub(super) fn examples(list: &[Self]) -> Option<Vec<usize>> {
        list.iter().map(|size| usize::try_from(size.example()?).ok()).collect()
    }
}

#[derive(Deserialize)]
pub(super) struct Signature {
    pub(super) input_specs: Vec<InputSpec>,
    pub(super) output_specs: Vec<OutputSpec>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum InputSpec {
    UserInput {
        arg: Argument,
    },
    ConstantInput {
        name: String,
        value: Argument,
    },
    #[serde(rename = "parameter", alias = "buffer", alias = "tensor_constant")]
    Stored {
        #[serde(rename = "parameter_name", alias = "buffer_name", alias = "tensor_constant_name")]
        name: String,
        /// What leads to the tensor, if that of this name is a [subclass](super::subclass).
        #[serde(skip)]
        attributes: Vec<String>,
    },
    #[serde(rename = "custom_obj", alias = "token")]
    Opaque(IgnoredAny),
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum OutputSpec {
    #[serde(alias = "loss_output")]
    UserOutput(IgnoredAny),
    #[serde(rename = "buffer_mutation", alias = "parameter_mutation")]
    #[serde(alias = "user_input_mutation")]
    Mutation {
        #[serde(rename = "buffer_name", alias = "parameter_name")]
        stored: Option<String>,
        user_input_name: Option<String>,
    },
    #[serde(rename = "gradient_to_parameter", alias = "gradient_to_user_input")]
    Gradient(IgnoredAny),
    Token(IgnoredAny),
}

#[derive(Deserialize)]
pub(super) struct PayloadConfig {
    pub(super) config: IndexMap<String, Payload>,
}

#[derive(PartialEq, Eq, Hash, Deserialize)]
pub(super) struct Payload {
    pub(super) path_name: String,
    pub(super) use_pickle: bool,
    pub(super) tensor_meta: Option<TensorMeta>,
}
