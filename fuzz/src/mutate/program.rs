//! Changes to a program's instructions, values and blobs.

use fastrand::Rng;
use unladen::{DimOrder, Layout, Program, ScalarType, Source};
use unladen_program::model::{Data, Instruction, Method, Slot, Tensor, Value};
use unladen_tensor::Scalar;

use super::{float, integer, list, words};

/// A changed program, or one of its blobs, changed and bare.
pub fn program(file: &[u8], rng: &mut Rng) -> Option<Vec<u8>> {
    let program = Program::open(Source::memory(file.to_vec())).ok().filter(|_| rng.u8(..5) > 0);
    let Some(program) = program else { return words(file, rng) };
    let mut methods = program.methods().to_vec();
    let method = rng.choice(&mut methods)?;
    if let Some(delegate) = rng.choice(&method.delegates).filter(|_| rng.bool()) {
        return words(&delegate.blob, rng);
    }
    if method.instructions.len() > 1 && rng.bool() {
        isolate(method, rng)?;
    }
    for _ in 0..rng.usize(1..4) {
        change(method, rng);
    }
    let mut file = Vec::new();
    unladen_program::write(&methods, program.named_data(), &mut file).ok()?;
    Some(file)
}

/// Keeps one instruction, whose tensors all become inputs with arenas of their own. Its arguments
/// can then change without an earlier instruction refusing them.
fn isolate(method: &mut Method, rng: &mut Rng) -> Option<()> {
    let mut instruction = rng.choice(&method.instructions)?.clone();
    let (old, mut new) = (std::mem::take(&mut method.values), Vec::new());
    let mut position = |value: usize| {
        new.iter().position(|&it| it == value).unwrap_or_else(|| {
            new.push(value);
            new.len() - 1
        })
    };
    let mut lists = Vec::new();
    for arg in arguments(&mut instruction)? {
        let mut value = old[*arg].clone();
        match &mut value {
            Value::Ints(items) | Value::Tensors(items) => {
                items.iter_mut().for_each(|item| *item = position(*item));
            }
            Value::OptionalTensors(items) => {
                items.iter_mut().flatten().for_each(|item| *item = position(*item));
            }
            _ => {}
        }
        *arg = position(*arg);
        lists.push((*arg, value));
    }
    method.values = new.iter().map(|&value| old[value].clone()).collect();
    lists.into_iter().for_each(|(at, value)| method.values[at] = value);
    (method.inputs, method.outputs, method.arena_sizes) = (Vec::new(), Vec::new(), vec![0]);
    for (at, value) in method.values.iter_mut().enumerate() {
        if let Value::Tensor(tensor) = value
            && tensor.data == Data::None
        {
            own_arena(tensor, &mut method.arena_sizes);
            method.inputs.push(at);
        }
    }
    method.instructions = vec![instruction];
    Some(())
}

fn own_arena(tensor: &mut Tensor, arena_sizes: &mut Vec<usize>) {
    tensor.slot = Some(Slot { arena: arena_sizes.len(), offset: 0 });
    arena_sizes.push(tensor.layout.byte_len());
}

fn arguments(instruction: &mut Instruction) -> Option<&mut Vec<usize>> {
    match instruction {
        Instruction::Kernel { args, .. } | Instruction::Delegate { args, .. } => Some(args),
        _ => None,
    }
}

fn change(method: &mut Method, rng: &mut Rng) -> Option<()> {
    let any_value = rng.choice(0..method.values.len())?;
    match rng.u8(..16) {
        0 => list(&mut method.instructions, rng)?,
        1 => list(rng.choice([&mut method.inputs, &mut method.outputs])?, rng)?,
        2 => {
            let args = arguments(rng.choice(&mut method.instructions)?)?;
            *rng.choice(args)? = any_value;
        }
        3..=7 => change_tensors(method, rng)?,
        _ => match &mut method.values[any_value] {
            Value::Scalar(Scalar::Int(value)) => *value = integer(*value, rng),
            Value::Scalar(Scalar::Bool(value)) => *value = !*value,
            Value::Scalar(value) => *value = float(rng).into(),
            Value::Ints(items) | Value::Tensors(items) => list(items, rng)?,
            Value::OptionalTensors(items) => list(items, rng)?,
            Value::Doubles(items) => *rng.choice(items)? = float(rng),
            Value::Tensor(tensor) => {
                let mut shape = tensor.layout.shape().to_vec();
                let mut order = tensor.layout.dim_order().to_vec();
                rng.shuffle(&mut order);
                let layout = match rng.bool().then(|| list(&mut shape, rng)) {
                    Some(_) => Layout::new(tensor.layout.dtype(), shape),
                    None => tensor.layout.with_dim_order(DimOrder::new(&order).ok()?),
                };
                replace(tensor, layout.ok()?, &mut method.arena_sizes);
            }
            other => *other = Value::Scalar(integer(0, rng).into()),
        },
    }
    Some(())
}

/// Replaces one size or one type in every tensor, so that they still agree.
fn change_tensors(method: &mut Method, rng: &mut Rng) -> Option<()> {
    let layouts = method.values.iter().filter_map(|value| Some(value.as_tensor()?.layout));
    let model = rng.choice(Vec::from_iter(layouts))?;
    let old = rng.choice(model.shape().to_vec()).filter(|_| rng.u8(..4) > 0);
    let new = integer(old.unwrap_or(0) as i64, rng).unsigned_abs() as usize;
    let dtype = ScalarType::from_code(rng.i64(0..16))?;
    for value in &mut method.values {
        let Value::Tensor(tensor) = value else { continue };
        let (layout, mut shape) = (tensor.layout, *tensor.layout.shape());
        shape.iter_mut().filter(|size| Some(**size) == old).for_each(|size| *size = new);
        let is_retyped = old.is_none() && layout.dtype() == model.dtype();
        let changed = Layout::new(if is_retyped { dtype } else { layout.dtype() }, shape);
        replace(
            tensor,
            changed.ok()?.with_dim_order(layout.dim_order()).ok()?,
            &mut method.arena_sizes,
        );
    }
    Some(())
}

/// A tensor that changes loses its contents, and can then be resized.
fn replace(tensor: &mut Tensor, layout: Layout, arena_sizes: &mut Vec<usize>) {
    if tensor.layout != layout {
        (tensor.layout, tensor.dynamic, tensor.data) = (layout, true, Data::None);
        own_arena(tensor, arena_sizes);
    }
}
