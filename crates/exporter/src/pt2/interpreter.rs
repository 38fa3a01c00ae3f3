//! Walks an exported graph and hands each node to its converter.

use std::collections::HashMap;

use unladen_tensor::ScalarType;

use super::alias::{Sharing, TensorId, Tensors};
use super::arguments::Arguments;
use super::convert::assertion::assert_within;
use super::convert::{self, Converter, Rule};
use super::schema::{Argument, Graph, Named, Node, SymInt, TensorMeta};
use super::symbols::{Symbols, lone_symbol};
use super::{Problem, complex, higher_order};

use crate::args;
use crate::graph::{Arg, Builder, GraphError, Op, Result, Size, TensorType, Type, Value, invalid};

/// What a name in an exported graph stands for.
#[derive(Clone)]
pub(super) enum Binding {
    Tensor(TensorId),
    /// The real and the imaginary part.
    Complex([TensorId; 2]),
    Other(Arg),
}

/// The names of one graph.
pub(super) struct Scope<'g> {
    pub(super) graph: &'g Graph,
    pub(super) names: HashMap<&'g str, Binding>,
}

impl<'g> Scope<'g> {
    pub(super) fn new(graph: &'g Graph) -> Self {
        Self { graph, names: HashMap::new() }
    }

    pub(super) fn get(&self, name: &str) -> Result<&Binding> {
        self.names.get(name).ok_or_else(|| invalid(format!("{name:?} is not available")))
    }

    fn tensor(&self, argument: Option<&Argument>) -> Result<TensorId> {
        match argument.and_then(Argument::name).map(|name| self.get(name)).transpose()? {
            Some(Binding::Tensor(id)) => Ok(*id),
            _ => Err(invalid("the argument that is written or viewed must be a tensor")),
        }
    }

    pub(super) fn meta(&self, name: Option<&str>) -> Option<&TensorMeta> {
        self.graph.tensor_values.get(name?)
    }
}

pub(super) struct Interpreter<'a> {
    pub(super) b: &'a Builder,
    pub(super) symbols: Symbols<'a>,
    pub(super) tensors: Tensors,
    /// Whether operators choose their own precision, which only their recorded results show.
    pub(super) autocast: bool,
}

impl<'a> Interpreter<'a> {
    pub(super) fn new(b: &'a Builder, symbols: Symbols<'a>) -> Self {
        Self { b, symbols, tensors: Tensors::default(), autocast: false }
    }

    pub(super) fn run(
        &mut self,
        graph: &Graph,
        inputs: Vec<Binding>,
    ) -> Result<Vec<Binding>, Problem> {
        if inputs.len() != graph.inputs.len() {
            return Err(Problem::damaged("a graph is given more or fewer inputs than it has"));
        }
        let named = graph.inputs.iter().zip(inputs);
        let names = named.filter_map(|(input, given)| Some((input.name()?, given))).collect();
        let mut scope = Scope { graph, names };
        for node in &graph.nodes {
            let names = node.result_names();
            let results = match higher_order::find(node.operator()) {
                Some(convert) => convert(self, &scope, node),
                None if complex::is_involved(&scope, node) => {
                    complex::call(self, &scope, node).map_err(Problem::from)
                }
                None => self.call(&scope, node).map_err(Problem::from),
            };
            let results = results.map_err(|problem| locate(problem, node))?;
            // A converter leaves out the last results where only training needs them.
            let named = names.into_iter().zip(results);
            scope.names.extend(named.filter_map(|(name, result)| Some((name?, result))));
        }
        Ok(graph.outputs.iter().map(|output| self.bind(&scope, output)).collect::<Result<_>>()?)
    }

    /// An argument, with a tensor's identity kept.
    pub(super) fn bind(&mut self, scope: &Scope<'_>, argument: &Argument) -> Result<Binding> {
        match argument.name() {
            Some(name) => scope.get(name).cloned(),
            None => self.resolve(scope, argument).map(Binding::Other),
        }
    }

    pub(super) fn contents(&mut self, binding: &Binding) -> Result<Arg> {
        match binding {
            Binding::Tensor(id) => self.tensors.read(self.b, *id).map(Arg::Value),
            Binding::Complex([real, imaginary]) => {
                Ok(vec![self.tensors.read(self.b, *real)?, self.tensors.read(self.b, *imaginary)?]
                    .into())
            }
            Binding::Other(arg) => Ok(arg.clone()),
        }
    }

    /// The present contents of an argument.
    pub(super) fn resolve(&mut self, scope: &Scope<'_>, argument: &Argument) -> Result<Arg> {
        let mut list = |items: &[Argument]| -> Result<Vec<Arg>> {
            items.iter().map(|item| self.resolve(scope, item)).collect()
        };
        Ok(match argument {
            Argument::OptionalTensors(items) => {
                Arg::OptionalTensors(list(items)?.iter().map(Arg::as_value).collect())
            }
            Argument::SymInts(items) => {
                Arg::Ints(list(items)?.iter().flat_map(Arg::sizes).cloned().collect())
            }
            Argument::Tensors(items) => {
                let mut values = Vec::new();
                for item in items {
                    let value = self.contents(scope.get(&item.name)?)?.as_value();
                    values.push(
                        value.ok_or_else(|| invalid("a list holds what is not a real tensor"))?,
                    );
                }
                Arg::Tensors(values)
            }
            Argument::Tensor(Named { name }) | Argument::Scalar(name) => {
                self.contents(scope.get(name)?)?
            }
            Argument::Either(inner) => self.resolve(scope, inner)?,
            Argument::None(_) => Arg::None,
            Argument::Int(number) => (*number).into(),
            Argument::Ints(numbers) => numbers[..].into(),
            Argument::Float(number) => number.0.into(),
            Argument::Floats(numbers) => Arg::Floats(numbers.iter().map(|it| it.0).collect()),
            Argument::Complex { real, imag } => vec![real.0, imag.0].into(),
            Argument::Bool(flag) => (*flag).into(),
            Argument::Bools(flags) => {
                Arg::Ints(flags.iter().map(|&flag| i64::from(flag).into()).collect())
            }
            Argument::Text(text) => text[..].into(),
            Argument::DType(dtype) => dtype.scalar_type().map_err(invalid)?.into(),
            Argument::Graph { .. } | Argument::Other(_) => {
                return Err(invalid("an argument is a Python object"));
            }
        })
    }

    /// Writes `value` to a tensor, as `copy_` does.
    pub(super) fn assign(&mut self, target: TensorId, value: Value) -> Result<()> {
        let b = self.b;
        let ty = b.tensor(self.tensors.read(b, target)?)?;
        self.tensors.write(b, target, b.expand(b.cast(value, ty.dtype)?, ty.sizes)?)
    }

    pub(super) fn call(&mut self, scope: &Scope<'_>, node: &Node) -> Result<Vec<Binding>> {
        let (b, names) = (self.b, node.result_names());
        let Converter { rule, in_place, copies } =
            convert::find(node.operator()).ok_or_else(|| invalid("it is not supported"))?;
        if matches!(rule, Rule::Skip) {
            return Ok(Vec::new());
        }
        let first = node.inputs.first().map(|input| &input.arg);
        let first_name = names.first().copied().flatten();
        let (input, result) = (scope.meta(first.and_then(Argument::name)), scope.meta(first_name));
        let autocast = result.filter(|_| self.autocast && !in_place);
        let autocast = autocast.and_then(|meta| meta.dtype.scalar_type().ok());
        let mut given = Vec::new();
        for input in &node.inputs {
            let mut arg = self.resolve(scope, &input.arg)?;
            if matches!(rule, Rule::Wide(_) | Rule::WideMany(_)) {
                arg = cast_floats(b, arg, |dtype| (dtype.size() == 2).then_some(ScalarType::F32))?;
            } else if let Some(dtype) = autocast.filter(|dtype| dtype.is_float()) {
                arg = cast_floats(b, arg, |_| Some(dtype))?;
            }
            given.push(arg);
        }

        let oldest_new_value = b.value_count();
        let arguments = Arguments::new(node, given, [input, result], &self.symbols);
        let (values, sharing) = match rule {
            Rule::Skip => (Vec::new(), None),
            Rule::One(run) | Rule::Wide(run) => (vec![run(b, &arguments)?], None),
            Rule::Many(run) | Rule::WideMany(run) => (run(b, &arguments)?, None),
            Rule::View(run) => (vec![run(b, &arguments)?], Some(Sharing::Always)),
            Rule::MaybeView(sharing, run) => (vec![run(b, &arguments)?], Some(sharing)),
            Rule::Views(run) => (run(b, &arguments)?, Some(Sharing::Always)),
            Rule::Scalar(run) => {
                let scalar = run(b, &arguments)?;
                arguments.finish()?;
                let recorded = first_name.and_then(|name| scope.graph.sym_int_values.get(name));
                return Ok(vec![Binding::Other(self.settle_scalar(scalar, recorded)?)]);
            }
        };
        let shares = sharing.is_some_and(|sharing| {
            !copies && !arguments.flag("copy") && sharing.holds(input, result)
        });
        let named = |name: &str| node.inputs.iter().find(|it| it.name == name).map(|it| &it.arg);
        for (name, value) in arguments.finish()? {
            self.assign(scope.tensor(named(name))?, value)?;
        }

        let mut results = Vec::new();
        let target = if in_place && sharing.is_none() { first } else { named("out") };
        for (value, name) in values.into_iter().zip(names) {
            let value = self.settle(value, scope.meta(name), oldest_new_value)?;
            results.push(Binding::Tensor(if target.is_some() {
                let id = scope.tensor(target)?;
                self.assign(id, value)?;
                id
            } else if shares {
                self.tensors.add_view(b, scope.tensor(first)?, value)
            } else {
                self.tensors.add(value)
            }));
        }
        Ok(results)
    }

    /// Gives a result its recorded element type, and checks its sizes against the recorded ones.
    /// Only values from the number `oldest_new_value` on may take on what the record knows.
    pub(super) fn settle(
        &mut self,
        value: Value,
        meta: Option<&TensorMeta>,
        oldest_new_value: usize,
    ) -> Result<Value> {
        let (b, Some(meta)) = (self.b, meta) else { return Ok(value) };
        let dtype = meta.dtype.scalar_type().map_err(invalid)?;

        let value = b.cast(value, dtype)?;
        let inferred = b.sizes(value)?;
        let pairs = inferred.iter().zip(&meta.sizes);
        let sizes: Option<Vec<_>> =
            pairs.map(|(own, it)| self.symbols.reconcile(own, it)).collect();
        let Some(sizes) = sizes.filter(|_| inferred.len() == meta.sizes.len()) else {
            let recorded = meta.sizes.iter().map(|size| self.symbols.resolve(size));
            let recorded: Vec<_> = recorded.map(|size| size.unwrap_or((-1).into())).collect();
            return Err(invalid(format!(
                "its result has the sizes {inferred:?}, but the archive records {recorded:?}"
            )));
        };
        if sizes != inferred && value.index() >= oldest_new_value {
            b.refine(value, TensorType { dtype, sizes }.into())?;
        }
        Ok(value)
    }

    /// Turns an integer into a size, with all that the archive knows about it.
    fn settle_scalar(&mut self, scalar: Arg, recorded: Option<&SymInt>) -> Result<Arg> {
        let Some(recorded) = recorded else { return Ok(scalar) };
        let size = match scalar {
            Arg::Int(size) => size,
            Arg::Value(value) if matches!(self.b.ty(value)?, Type::Int(_)) => {
                self.size_from_data(value, recorded)?
            }
            _ => return Err(invalid("its result is not the integer that the archive records")),
        };
        let size = self.symbols.reconcile(&size, recorded);
        size.map(Arg::Int).ok_or_else(|| invalid("its result is not what the archive records"))
    }

    /// An integer that a call computes, as a size. Later nodes are simplified by what the archive
    /// says of it, so each call checks that.
    fn size_from_data(&self, integer: Value, recorded: &SymInt) -> Result<Size> {
        let b = self.b;
        let name = self.symbols.spell_out(lone_symbol(recorded).unwrap_or("its size"));
        if let Some(size) = self.symbols.resolve(recorded) {
            let expected = size.fixed().map_or(name, |size| size.to_string());
            let text = format!("an integer that comes from data == {expected}");
            b.assert(b.call(Op::ScalarEq, args![integer, &size])?.into(), &text)?;
            return Ok(size);
        }
        let range = self.symbols.range(recorded);
        let size = b.bound(integer, range.clone())?;
        assert_within(b, &size, range, &name)?;
        Ok(size)
    }
}

/// Casts each floating-point tensor in `arg` to the type that `wanted` gives for its own.
fn cast_floats(
    b: &Builder,
    arg: Arg,
    wanted: impl Fn(ScalarType) -> Option<ScalarType>,
) -> Result<Arg> {
    let cast = |value| match b.dtype(value).ok().filter(|own| own.is_float()).and_then(&wanted) {
        Some(dtype) => b.cast(value, dtype),
        None => Ok(value),
    };
    match arg {
        Arg::Value(value) => cast(value).map(Arg::Value),
        Arg::Tensors(values) => {
            values.into_iter().map(cast).collect::<Result<_>>().map(Arg::Tensors)
        }
        other => Ok(other),
    }
}

/// Says which node a problem arose in, unless that is known already.
fn locate(problem: Problem, node: &Node) -> Problem {
    let Problem::Signature(reason) = problem else { return problem };
    let name = node.result_names().into_iter().flatten().next().unwrap_or_default();
    Problem::Node { node: name.into(), operator: node.operator().into(), reason }
}

impl From<GraphError> for Problem {
    fn from(error: GraphError) -> Self {
        match error {
            GraphError::Unrepresentable { ty }
                if ty
                    .sizes
                    .iter()
                    .any(|size| size.depends_on_data() && size.upper() == i64::MAX) =>
            {
                Self::Unbounded("a size that depends on data".into())
            }
            other => Self::Signature(other.to_string()),
        }
    }
}
