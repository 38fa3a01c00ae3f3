//! Graphs and arguments as text, for errors and logs.

use std::fmt;

use super::{Arg, Body, Graph, GraphError, Op, Value};

impl Graph {
    /// The error for a call that `op` cannot take.
    pub(super) fn refusal(&self, op: &Op, args: &[Arg], problem: String) -> GraphError {
        let arguments = describe(args, &|value| self.describe_type(value));
        GraphError::Arguments { op: op.clone(), arguments, problem }
    }

    fn describe_type(&self, value: Value) -> String {
        self.checked_type(value)
            .map_or_else(|_| "a value of another graph".into(), ToString::to_string)
    }

    fn write_body(&self, f: &mut fmt::Formatter<'_>, body: &Body, indent: usize) -> fmt::Result {
        let typed = |values: &[Value]| join(values, |&v| format!("{v}: {}", self.describe_type(v)));
        writeln!(f, "{:indent$}given {}", "", typed(&body.inputs))?;
        for node in &body.nodes {
            let args = describe(&node.args, &|value| value.to_string());
            writeln!(f, "{:indent$}{} = {}({args})", "", typed(&node.results), node.op)?;
            node.bodies.iter().try_for_each(|body| self.write_body(f, body, indent + 4))?;
        }
        writeln!(f, "{:indent$}return {}", "", join(&body.outputs, Value::to_string))
    }
}

impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write_body(f, &self.body, 0)?;
        self.updates.iter().try_for_each(|(state, next)| writeln!(f, "update {state} to {next}"))
    }
}

fn join<T>(items: &[T], describe: impl Fn(&T) -> String) -> String {
    items.iter().map(describe).collect::<Vec<_>>().join(", ")
}

fn describe(args: &[Arg], value: &dyn Fn(Value) -> String) -> String {
    join(args, |arg| match arg {
        Arg::None => "none".into(),
        Arg::Value(one) => value(*one),
        Arg::Int(size) => size.to_string(),
        Arg::Float(number) => format!("{number:?}"),
        Arg::Bool(flag) => flag.to_string(),
        Arg::Str(text) => format!("{text:?}"),
        Arg::DType(dtype) => dtype.to_string(),
        Arg::Ints(sizes) => format!("{sizes:?}"),
        Arg::Floats(numbers) => format!("{numbers:?}"),
        Arg::Tensors(values) => format!("[{}]", join(values, |one| value(*one))),
        Arg::OptionalTensors(values) => {
            format!("[{}]", join(values, |one| one.map_or_else(|| "none".into(), value)))
        }
    })
}
