//! A method's inputs, weights, state and outputs.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use unladen_tensor::Scalar;

use super::alias::TensorId;
use super::interpreter::{Binding, Interpreter};
use super::schema::{Argument, Graph, InputSpec, OutputSpec, Program};
use super::symbols::Symbols;
use super::weights::{Weight, Weights, full_name};
use super::{Options, Problem, complex, guards, names};
use crate::args;
use crate::graph::{Arg, Builder, Method, Op, SourceFacts, Type, Value};

pub(super) fn convert(
    program: &Program,
    weights: &Weights,
    name: &str,
    options: &Options,
) -> Result<Method, Problem> {
    // Only a run through the graph shows which weights it writes. If there are any, the next run
    // treats them as state from the start.
    let mut state = BTreeSet::new();
    loop {
        let b = Builder::new();
        let mut import = Import {
            interpreter: Interpreter::new(&b, Symbols::new(program, options)),
            b: &b,
            weights,
            state: &state,
            stored: BTreeMap::new(),
            inputs: Vec::new(),
        };
        let written = import.run(program)?;
        if written.is_subset(&state) {
            let unwritten = import.unwritten();
            let ranges = import.interpreter.symbols.into_input_ranges();
            let mut method = b.finish(name)?;
            let guards = guards::read(program, &method.input_names)?;
            method.source = SourceFacts { graph: None, ranges, guards, unwritten };
            return Ok(method);
        }
        state.extend(written);
    }
}

struct Import<'a> {
    b: &'a Builder,
    interpreter: Interpreter<'a>,
    weights: &'a Weights,
    /// The positions of the weights that are state.
    state: &'a BTreeSet<usize>,
    /// The tensor and the first value of each weight, by position.
    stored: BTreeMap<usize, (TensorId, Value)>,
    /// The caller's tensors.
    inputs: Vec<(&'a str, TensorId)>,
}

impl<'a> Import<'a> {
    /// Builds the method, and returns the positions of the weights that it writes.
    fn run(&mut self, program: &'a Program) -> Result<BTreeSet<usize>, Problem> {
        let (module, b) = (&program.graph_module, self.b);
        let specs = &module.signature;
        let inputs = specs.input_specs.iter().map(|spec| self.input(&module.graph, spec));
        let inputs = inputs.collect::<Result<_, _>>()?;
        let results = self.interpreter.run(&module.graph, inputs)?;
        if results.len() != specs.output_specs.len() {
            return Err(Problem::damaged("its signature does not list every output"));
        }
        let (mut outputs, inputs) = (Vec::new(), HashMap::from_iter(self.inputs.iter().copied()));
        for (spec, result) in specs.output_specs.iter().zip(&results) {
            let result = self.interpreter.contents(result)?;
            match spec {
                OutputSpec::UserOutput(_) => outputs.push(result),
                OutputSpec::Mutation { stored, user_input_name } => {
                    let target =
                        self.written(stored.as_deref(), user_input_name.as_deref(), &inputs)?;
                    let value = result.as_value().ok_or_else(|| Problem::damaged("bad write"))?;
                    self.interpreter.assign(target, value)?;
                }
                OutputSpec::Gradient(_) => {
                    return Err(Problem::Signature("training graphs are not supported".into()));
                }
                OutputSpec::Token(_) => {}
            }
        }

        let tensors = &mut self.interpreter.tensors;
        for &(name, id) in &self.inputs {
            if tensors.was_written(id) {
                b.output(&format!("{name}.updated"), tensors.read(b, id)?);
            }
        }
        for (name, output) in names::output_names(module, outputs.len()).iter().zip(outputs) {
            if let Some(value) = output_value(b, output)? {
                b.output(name, value);
            }
        }
        let mut written = BTreeSet::new();
        for (position, &(id, value)) in &self.stored {
            if self.state.contains(position) {
                b.update(value, tensors.read(b, id)?)?;
            } else if tensors.was_written(id) {
                written.insert(*position);
            }
        }
        Ok(written)
    }

    fn unwritten(&self) -> Vec<(String, Value)> {
        let constants = self.stored.iter().filter(|(position, _)| !self.state.contains(position));
        constants.map(|(&at, &(_, value))| (self.weights.all[at].name.clone(), value)).collect()
    }

    fn written(
        &self,
        stored: Option<&str>,
        input: Option<&str>,
        inputs: &HashMap<&str, TensorId>,
    ) -> Result<TensorId, Problem> {
        let id = match stored {
            Some(name) => self.stored.get(&self.weights.position(name)?).map(|stored| stored.0),
            None => input.and_then(|name| inputs.get(name)).copied(),
        };
        id.ok_or_else(|| Problem::damaged("it writes to an input that it lacks"))
    }

    fn input(&mut self, graph: &Graph, spec: &'a InputSpec) -> Result<Binding, Problem> {
        match spec {
            InputSpec::Stored { name, attributes } => {
                let position = self.weights.position(&full_name(name, attributes))?;
                let id = self.weight(position)?;
                if self.weights.all[position].is_complex {
                    return Ok(complex::split(&mut self.interpreter, id)?);
                }
                Ok(Binding::Tensor(id))
            }
            InputSpec::UserInput { arg } => self.user_input(graph, arg),
            InputSpec::ConstantInput { name, value } => {
                let traced = match value {
                    Argument::Int(number) => Scalar::Int(*number),
                    Argument::Float(number) => Scalar::Double(number.0),
                    Argument::Bool(flag) => Scalar::Bool(*flag),
                    _ => return Ok(Binding::Other(Arg::None)),
                };
                Ok(Binding::Other(self.b.fixed_input(name, traced)?.into()))
            }
            InputSpec::Opaque(_) => Ok(Binding::Other(Arg::None)),
        }
    }

    fn user_input(&mut self, graph: &Graph, arg: &'a Argument) -> Result<Binding, Problem> {
        let (b, symbols) = (self.b, &mut self.interpreter.symbols);
        let Some(name) = arg.name() else { return Ok(Binding::Other(Arg::None)) };
        if let Some(recorded) = graph.sym_int_values.get(name) {
            let size = symbols.declare(b, recorded, name, None)?;
            b.typed_input(name, Type::Int(size.clone()))?;
            return Ok(Binding::Other(size.into()));
        }
        let meta = graph.tensor_values.get(name);
        let meta = meta.ok_or_else(|| Problem::damaged(format!("{name:?} has no type")))?;
        if meta.dtype.is_complex() {
            return Err(complex_boundary());
        }
        let mut sizes = Vec::new();
        for (dim, size) in meta.sizes.iter().enumerate() {
            sizes.push(symbols.declare(b, size, name, Some(dim))?);
        }
        let dtype = meta.dtype.scalar_type().map_err(Problem::Signature)?;
        let id = self.interpreter.tensors.add(b.input(name, dtype, sizes)?);
        self.inputs.push((name, id));
        Ok(Binding::Tensor(id))
    }

    fn weight(&mut self, position: usize) -> Result<TensorId, Problem> {
        if let Some(&(id, _)) = self.stored.get(&position) {
            return Ok(id);
        }
        let weight = &self.weights.all[position];
        let value = if self.state.contains(&position) {
            self.state_value(weight)?
        } else {
            self.b.constant(weight.constant.clone())
        };
        let id = self.interpreter.tensors.add(value);
        self.stored.insert(position, (id, value));
        Ok(id)
    }

    fn state_value(&self, weight: &Weight) -> Result<Value, Problem> {
        let Weight { name, constant, .. } = weight;
        if let Some(other) = self.weights.neighbour(weight).filter(|_| constant.byte_len() > 0) {
            return Err(Problem::Signature(format!(
                "{name:?} is written and shares its storage with {:?}; clone one of them",
                other.name
            )));
        }
        let bytes = constant.to_bytes().map_err(Problem::damaged)?;
        if bytes.iter().all(|byte| *byte == 0) {
            return Ok(self.b.zeroed_state(name, constant.dtype(), constant.shape())?);
        }
        Ok(self.b.state(name, constant.clone()))
    }
}

fn complex_boundary() -> Problem {
    Problem::Signature(
        "an input or an output is complex; pass it through torch.view_as_real".into(),
    )
}

/// An output as a value. `None` and strings are left out.
fn output_value(b: &Builder, output: Arg) -> Result<Option<Value>, Problem> {
    Ok(Some(match output {
        Arg::Value(value) => value,
        Arg::Int(_) | Arg::Float(_) => b.call(Op::ScalarAdd, args![output, 0])?,
        Arg::Bool(flag) => b.call(Op::ScalarEq, args![i64::from(flag), 1])?,
        Arg::Tensors(_) => return Err(complex_boundary()),
        _ => return Ok(None),
    }))
}
