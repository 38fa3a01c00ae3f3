//! The result types of each operator, and the checks on its arguments.

pub(super) mod elementwise;
pub(super) mod indexing;
pub(super) mod layers;
pub(super) mod quantized;
pub(super) mod reduction;
pub(super) mod scalar;
pub(super) mod shape;

use unladen_tensor::ScalarType;

use super::{Arg, Graph, GraphError, Op, Size, TensorType, Type, Value};

/// A result, or what is wrong with the arguments. [`infer`] adds the operator and their types.
type Checked<T> = Result<T, String>;
type Types = Checked<Vec<Type>>;
pub(super) type Rule = fn(&Call<'_>) -> Types;

/// The arguments of a node whose results are to be typed.
pub(super) struct Call<'a> {
    pub(super) graph: &'a Graph,
    pub(super) op: &'a Op,
    pub(super) args: &'a [Arg],
    /// The element type that the caller wants, which only casts and factories heed.
    pub(super) dtype: Option<ScalarType>,
    /// The first result, which identifies a size that depends on data.
    pub(super) result: Value,
}

pub(super) fn infer(call: &Call<'_>) -> Result<Vec<Type>, GraphError> {
    let types = match call.op.row() {
        None => Err("its result types must be given".into()),
        Some(_) if call.args.len() != call.op.parameters().len() => {
            Err(format!("its parameters are {}", call.op.parameters().join(", ")))
        }
        Some(_) if !call.args.iter().flat_map(Arg::sizes).all(Size::is_valid) => {
            Err("a size overflowed or was divided by zero".into())
        }
        Some(row) => (row.rule)(call),
    };
    types.map_err(|problem| call.graph.refusal(call.op, call.args, problem))
}

fn require(condition: bool, problem: &str) -> Checked<()> {
    if condition { Ok(()) } else { Err(problem.into()) }
}

fn tensor(dtype: ScalarType, sizes: Vec<Size>) -> Types {
    Ok(vec![TensorType { dtype, sizes }.into()])
}

/// A result and the positions that its elements came from.
fn with_indices(dtype: ScalarType, sizes: Vec<Size>) -> Types {
    Ok([dtype, ScalarType::I64].map(|dtype| TensorType::new(dtype, &sizes).into()).to_vec())
}

fn broadcast(a: &[Size], b: &[Size]) -> Checked<Vec<Size>> {
    super::types::broadcast(a, b).ok_or_else(|| "the sizes do not broadcast".into())
}

impl<'a> Call<'a> {
    /// Reads argument `position`, which [`infer`] has shown to exist.
    fn read<T>(
        &self,
        position: usize,
        kind: &str,
        read: impl Fn(&'a Arg) -> Option<T>,
    ) -> Checked<T> {
        let name = self.op.parameters().get(position).unwrap_or(&"?");
        self.args.get(position).and_then(read).ok_or_else(|| format!("`{name}` must be {kind}"))
    }

    fn type_of(&self, value: Value) -> Option<&'a TensorType> {
        self.graph.tensor(value)
    }

    fn tensor(&self, position: usize) -> Checked<&'a TensorType> {
        self.read(position, "a tensor", |arg| self.type_of(arg.as_value()?))
    }

    fn optional_tensor(&self, position: usize) -> Checked<Option<&'a TensorType>> {
        (self.args.get(position) != Some(&Arg::None)).then(|| self.tensor(position)).transpose()
    }

    /// Two tensors of one element type.
    fn pair(&self, first: usize, second: usize) -> Checked<(&'a TensorType, &'a TensorType)> {
        let (a, b) = (self.tensor(first)?, self.tensor(second)?);
        require(a.dtype == b.dtype, "the element types differ")?;
        Ok((a, b))
    }

    fn size(&self, position: usize) -> Checked<&'a Size> {
        self.read(position, "an integer", |arg| if let Arg::Int(n) = arg { Some(n) } else { None })
    }

    fn sizes(&self, position: usize) -> Checked<&'a [Size]> {
        self.read(position, "a list of integers", |arg| {
            matches!(arg, Arg::Ints(_)).then(|| arg.sizes())
        })
    }

    fn positive(&self, position: usize) -> Checked<i64> {
        self.read(position, "a positive integer", |arg| arg.as_int().filter(|n| *n > 0))
    }

    fn flag(&self, position: usize) -> Checked<bool> {
        self.read(position, "true or false", Arg::as_bool)
    }

    /// A dimension of `of`, counted from the front.
    fn dim(&self, position: usize, of: &TensorType) -> Checked<usize> {
        self.read(position, "a dimension, counted from 0", |arg| {
            usize::try_from(arg.as_int()?).ok().filter(|dim| *dim < of.rank())
        })
    }

    /// Distinct dimensions of `of`, counted from the front.
    fn dims(&self, position: usize, of: &TensorType) -> Checked<Vec<usize>> {
        self.read(position, "distinct dimensions, counted from 0", |arg| {
            let ints = arg.as_ints().or_else(|| Some(vec![arg.as_int()?]))?;
            let mut dims = Vec::new();
            for dim in ints {
                dims.push(
                    usize::try_from(dim).ok().filter(|d| *d < of.rank() && !dims.contains(d))?,
                );
            }
            Some(dims)
        })
    }

    fn wanted_dtype(&self) -> Checked<ScalarType> {
        self.dtype.ok_or_else(|| "the element type of the result must be given".into())
    }
}
