//! Reads one method.

use unladen_schema::program as wire;
use unladen_tensor::Limits;

use super::value::Scope;
use super::{Result, Storage, index, try_map};
use crate::Fault;
use crate::model::{Delegate, Instruction, Method, Operator};

pub(super) fn read(
    table: wire::Method<'_>,
    storage: &Storage<'_>,
    limits: &Limits,
) -> Result<Method> {
    let arena_sizes = try_map(table.arena_sizes(), |arena, size| match arena {
        0 => Ok(0),
        _ => usize::try_from(size.value())
            .map_err(|_| Fault::Damaged(format!("arena {arena} has {} bytes", size.value()))),
    })?;
    if table.arena_devices().iter().flatten().any(|arena| arena.device() != wire::Device::Cpu) {
        return Err(Fault::Unsupported("an arena is not on the CPU".into()));
    }
    let value_count = table.values().unwrap_or_default().len();
    let scope = Scope { storage, limits, arena_sizes: &arena_sizes, value_count };

    let mut method = Method {
        name: text(table.name()),
        nesting: table.nesting().map(|nesting| [text(nesting.inputs()), text(nesting.outputs())]),
        values: try_map(table.values(), |number, value| {
            scope.value(value).map_err(|fault| fault.within(format_args!("value {number}")))
        })?,
        inputs: try_map(table.inputs(), |_, value| scope.value_index(value))?,
        outputs: try_map(table.outputs(), |_, value| scope.value_index(value))?,
        operators: try_map(table.operators(), |_, operator| {
            Ok(Operator { name: text(operator.name()), overload: text(operator.overload()) })
        })?,
        delegates: try_map(table.delegates(), |number, table| {
            delegate(table, storage)
                .map_err(|fault| fault.within(format_args!("delegate {number}")))
        })?,
        ..Method::default()
    };
    // Chains run one after another, so they are joined into one.
    for chain in table.chains().iter().flatten() {
        let start = method.instructions.len();
        let chain_range = start..start + chain.instructions().unwrap_or_default().len();
        let instructions = try_map(chain.instructions(), |number, table| {
            instruction(table, &method, &scope, &chain_range)
                .map_err(|fault| fault.within(format_args!("instruction {}", start + number)))
        })?;
        method.instructions.extend(instructions);
    }
    Ok(Method { arena_sizes, ..method })
}

fn text(text: Option<&str>) -> String {
    text.unwrap_or_default().to_owned()
}

fn delegate(table: wire::Delegate<'_>, storage: &Storage<'_>) -> Result<Delegate> {
    let blob = table.blob().ok_or_else(|| Fault::Damaged("it has no blob".into()))?;
    let compile_specs = try_map(table.compile_specs(), |_, spec| {
        Ok((text(spec.key()), spec.value().unwrap_or_default().bytes().to_vec()))
    })?;
    Ok(Delegate { backend: text(table.backend()), blob: storage.blob(blob)?, compile_specs })
}

fn instruction(
    table: wire::Instruction<'_>,
    method: &Method,
    scope: &Scope<'_>,
    chain: &std::ops::Range<usize>,
) -> Result<Instruction> {
    let value = |number: i32| scope.value_index(number);
    if let Some(call) = table.kind_as_kernel_call() {
        let operator = index("operator", call.operator(), method.operators.len())?;
        Ok(Instruction::Kernel { operator, args: try_map(call.args(), |_, arg| value(arg))? })
    } else if let Some(call) = table.kind_as_delegate_call() {
        let scratch = try_map(call.scratch(), |_, scratch| {
            let slot = scratch.slot().ok_or_else(|| Fault::Damaged("scratch has no place".into()));
            Ok((scope.slot(slot?, scratch.size())?, scratch.size() as usize))
        })?;
        Ok(Instruction::Delegate {
            delegate: index("delegate", call.delegate(), method.delegates.len())?,
            args: try_map(call.args(), |_, arg| value(arg))?,
            scratch,
        })
    } else if let Some(step) = table.kind_as_move() {
        Ok(Instruction::Move { source: value(step.source())?, target: value(step.target())? })
    } else if let Some(jump) = table.kind_as_jump_if_false() {
        let target = chain.start + index("jump target", jump.target(), chain.len() + 1)?;
        Ok(Instruction::JumpIfFalse { condition: value(jump.condition())?, target })
    } else if let Some(free) = table.kind_as_free() {
        Ok(Instruction::Free { value: value(free.value())? })
    } else {
        Err(Fault::Unsupported(format!("it is of the unknown kind {}", table.kind_type().0)))
    }
}
