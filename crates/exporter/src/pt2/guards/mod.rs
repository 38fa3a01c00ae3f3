//! The conditions under which PyTorch traced a graph, which an archive lists as Python code.

mod parse;

use std::collections::HashMap;

use unladen_program::description::{Expression, Variable};

use self::parse::{Property, Reference};
use super::schema::{InputSpec, Program, SymInt};
use super::{Problem, names};

/// How much of a guard an error quotes.
const QUOTED: usize = 200;

/// The guards of `program`, for a method with these inputs.
pub(super) fn read(program: &Program, input_names: &[String]) -> Result<Vec<Expression>, Problem> {
    let mut inputs = Inputs::new(program, input_names);
    let mut guards = Vec::new();
    for code in &program.guards_code {
        inputs.saw_layout = false;
        let guard = parse::parse(code, &mut |reference| inputs.resolve(reference));
        let guard = guard.map_err(|reason| Problem::Guard {
            code: code.chars().take(QUOTED).collect(),
            reason,
        })?;
        // An example that was a slice of a larger tensor leaves guards on where its elements lay.
        // They decide what PyTorch copies. Our inputs are copied whatever their layout.
        if !inputs.saw_layout {
            guards.push(guard);
        }
    }
    Ok(guards)
}

struct Inputs<'a> {
    program: &'a Program,
    /// The name of each flattened argument, unless it is `None` or a string.
    arguments: Vec<Option<&'a str>>,
    /// The position of each of the method's inputs.
    positions: HashMap<&'a str, usize>,
    /// The name that each path has led to so far.
    found: HashMap<Vec<String>, Option<&'a str>>,
    /// Whether the guard at hand reads a stride or an offset that the sizes do not settle.
    saw_layout: bool,
}

impl<'a> Inputs<'a> {
    fn new(program: &'a Program, input_names: &'a [String]) -> Self {
        let mut arguments = Vec::new();
        for spec in &program.graph_module.signature.input_specs {
            match spec {
                InputSpec::UserInput { arg } => arguments.push(arg.name()),
                InputSpec::ConstantInput { name, .. } => arguments.push(Some(name)),
                InputSpec::Stored { .. } | InputSpec::Opaque(_) => {}
            }
        }
        let positions = input_names.iter().map(String::as_str).zip(0..).collect();
        Self { program, arguments, positions, found: HashMap::new(), saw_layout: false }
    }

    fn resolve(&mut self, Reference { path, property }: Reference) -> Result<Expression, String> {
        let module = &self.program.graph_module;
        let name = *self.found.entry(path).or_insert_with_key(|path| {
            *self.arguments.get(names::argument_position(module, path)?)?
        });
        let unknown = "it reads what is no input of the graph";
        let name = name.ok_or(unknown)?;
        let input = *self.positions.get(name).ok_or(unknown)?;
        let layout = match (property, module.graph.tensor_values.get(name)) {
            (Property::Value, None) if module.graph.sym_int_values.contains_key(name) => {
                return Ok(Expression::Of(Variable { input, dim: None }));
            }
            (Property::Size(dim), Some(meta)) if dim < meta.sizes.len() => {
                return Ok(Expression::Of(Variable { input, dim: Some(dim) }));
            }
            (Property::Stride(dim), Some(meta)) => meta.strides.get(dim),
            (Property::Offset, Some(meta)) => Some(&meta.storage_offset),
            _ => None,
        };
        match layout {
            Some(&SymInt::Fixed(number)) => Ok(Expression::Int(number)),
            Some(SymInt::Symbolic { .. }) => {
                self.saw_layout = true;
                Ok(Expression::Int(0))
            }
            None => Err(format!("it reads something of {name:?} that is not a size")),
        }
    }
}
