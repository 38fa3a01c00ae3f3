//! Nodes that take or give complex tensors. Stock kernels barely know those, so each is kept as
//! two real tensors.

use super::alias::TensorId;
use super::arguments::Arguments;
use super::convert::complex::{self, Rule};
use super::interpreter::{Binding, Interpreter, Scope};
use super::schema::{Argument, Float, NamedArgument, Node};
use crate::graph::{Arg, Result, Value, invalid};

/// Whether the node takes or gives a complex tensor, or its operator only knows such.
pub(super) fn is_involved(scope: &Scope<'_>, node: &Node) -> bool {
    let names = node.input_names().into_iter().chain(node.result_names().into_iter().flatten());
    names.into_iter().any(|name| is_complex(scope, name))
        || super::convert::find(node.operator()).is_none()
}

fn is_complex(scope: &Scope<'_>, name: &str) -> bool {
    scope.meta(Some(name)).is_some_and(|meta| meta.dtype.is_complex())
}

/// The parts of a real tensor whose last dimension holds pairs, as views of it.
pub(super) fn split(it: &mut Interpreter<'_>, pairs: TensorId) -> Result<Binding> {
    let (b, whole) = (it.b, it.tensors.read(it.b, pairs)?);
    let mut part = |index: i64| Ok(it.tensors.add_view(b, pairs, b.select(whole, -1, index)?));
    Ok(Binding::Complex([part(0)?, part(1)?]))
}

pub(super) fn call(
    it: &mut Interpreter<'_>,
    scope: &Scope<'_>,
    node: &Node,
) -> Result<Vec<Binding>> {
    let unsupported = || invalid("it is not supported for complex numbers");
    let (rule, in_place) = complex::find(node.operator()).ok_or_else(unsupported)?;
    let first = node.input_names().first().map(|name| scope.get(name).cloned()).transpose()?;
    let gives_complex = node.result_names().iter().flatten().any(|name| is_complex(scope, name));
    match (rule, first) {
        (Rule::Split, Some(Binding::Tensor(pairs))) => Ok(vec![split(it, pairs)?]),
        (Rule::Part(part), Some(Binding::Complex(ids))) => Ok(vec![Binding::Tensor(ids[part])]),
        (Rule::Join, Some(Binding::Complex(ids))) => {
            let parts = ids.map(|id| it.tensors.read(it.b, id));
            let id =
                it.tensors.add(it.b.stack(&parts.into_iter().collect::<Result<Vec<_>>>()?, -1)?);
            // PyTorch gives a view here, and this is a copy.
            [id, ids[0], ids[1]].into_iter().for_each(|id| it.tensors.forbid_writes(id));
            Ok(vec![Binding::Tensor(id)])
        }
        (Rule::Linear, _) if !gives_complex => on_parts(it, scope, node, |_| 0, false),
        (Rule::Linear, _) => {
            let real = on_parts(it, scope, node, |_| 0, false)?;
            let imaginary = on_parts(it, scope, node, |_| 1, true)?;
            real.into_iter().zip(imaginary).map(|(real, imaginary)| pair(real, imaginary)).collect()
        }
        (Rule::Product, _) if !in_place => product(it, scope, node),
        (Rule::Whole(run), first) => {
            let contents = node.inputs.iter().map(|input| it.resolve(scope, &input.arg));
            let contents = contents.collect::<Result<_>>()?;
            let meta = scope.meta(node.result_names().first().copied().flatten());
            let arguments = Arguments::new(node, contents, [None, meta], &it.symbols);
            let parts = run(it.b, &arguments)?;
            arguments.finish()?;
            let parts = parts.into_iter().map(|part| it.settle(part, meta, usize::MAX));
            let parts = parts.collect::<Result<Vec<_>>>()?;
            Ok(vec![store(it, &parts, first.filter(|_| in_place))?])
        }
        _ => Err(unsupported()),
    }
}

fn store(it: &mut Interpreter<'_>, parts: &[Value], target: Option<Binding>) -> Result<Binding> {
    match (parts, target) {
        (&[real], None) => Ok(Binding::Tensor(it.tensors.add(real))),
        (&[real, imaginary], None) => {
            Ok(Binding::Complex([real, imaginary].map(|x| it.tensors.add(x))))
        }
        (&[real, imaginary], Some(Binding::Complex(ids))) => {
            it.assign(ids[0], real)?;
            it.assign(ids[1], imaginary)?;
            Ok(Binding::Complex(ids))
        }
        _ => Err(invalid("its result cannot be written in place")),
    }
}

fn pair(real: Binding, imaginary: Binding) -> Result<Binding> {
    match (real, imaginary) {
        (Binding::Tensor(real), Binding::Tensor(imaginary)) => {
            Ok(Binding::Complex([real, imaginary]))
        }
        _ => Err(invalid("its result is not a tensor")),
    }
}

fn is_zero(argument: &Argument) -> bool {
    matches!(argument, Argument::None(_) | Argument::Int(0) | Argument::Float(Float(0.0)))
}

/// Converts the node as a real one, with the part of its `n`th complex operand that `part(n)`
/// names. With `imaginary`, real operands other than indices and masks count as zeros.
fn on_parts(
    it: &mut Interpreter<'_>,
    scope: &Scope<'_>,
    node: &Node,
    part: impl Fn(usize) -> usize,
    imaginary: bool,
) -> Result<Vec<Binding>> {
    let fills = |input: &NamedArgument| input.name == "value" && !is_zero(&input.arg);
    if imaginary && node.inputs.iter().any(fills) {
        return Err(invalid("it cannot fill a complex tensor with a number"));
    }
    let has_indices = node.inputs.iter().any(|input| matches!(&*input.name, "index" | "indices"));
    let (b, mut own, mut seen) = (it.b, Scope::new(scope.graph), 0);
    for name in node.input_names() {
        let mut binding = scope.get(name)?.clone();
        if let Binding::Complex(ids) = binding {
            binding = Binding::Tensor(ids[part(seen)]);
            seen += 1;
        } else if let (true, Arg::Value(x)) = (imaginary, it.contents(&binding)?)
            && b.dtype(x).is_ok_and(|dtype| dtype.is_float() || !has_indices)
        {
            binding = Binding::Tensor(it.tensors.add(b.full(b.sizes(x)?, 0, b.dtype(x)?)?));
        }
        own.names.insert(name, binding);
    }
    it.call(&own, node)
}

/// An operator that is linear in each of one or two complex operands.
fn product(it: &mut Interpreter<'_>, scope: &Scope<'_>, node: &Node) -> Result<Vec<Binding>> {
    let (b, mut operands) = (it.b, node.input_names());
    operands.retain(|name| is_complex(scope, name));
    let mut term = |parts: [usize; 2]| {
        let results = on_parts(it, scope, node, |operand| parts[operand.min(1)], false)?;
        it.contents(results.first().ok_or_else(|| invalid("it has no result"))?)
    };
    let parts = match operands[..] {
        [_] => [term([0, 0])?, term([1, 0])?].iter().flat_map(Arg::values).collect(),
        [first, second] if first != second => {
            vec![b.sub(term([0, 0])?, term([1, 1])?)?, b.add(term([0, 1])?, term([1, 0])?)?]
        }
        _ => return Err(invalid("it supports only one or two distinct complex operands")),
    };
    Ok(vec![store(it, &parts, None)?])
}
