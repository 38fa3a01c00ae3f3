//! Verifies only the rows that a call reads of a table that is only indexed, such as an embedding.

use std::ops::Range;
use std::sync::OnceLock;

use unladen_backend_api::{Args, InitContext, Kernel, Result, RunContext};
use unladen_data_map::Entry;
use unladen_program::model::{Data, Instruction, Method};

use super::{Call, Constants, Instructions, Step, Target};

/// Has each lookup verify its rows, and tells for each value whether that is all it needs.
pub(super) fn guard_lookups(
    method: &Method,
    constants: &Constants,
    instructions: &mut Instructions,
    context: &InitContext<'_>,
) -> Vec<bool> {
    let mut is_looked_up = vec![false; method.values.len()];
    if context.settings().unchecked {
        return is_looked_up;
    }
    let registry = &context.settings().registry;
    let operators = instructions.tables.names[..method.operators.len()].iter();
    let lookups: Vec<_> = operators.map(|name| registry.operator(name)?.lookup()).collect();
    let mut is_read_whole = vec![false; method.values.len()];
    let mut read_whole = |value: usize| {
        is_read_whole[value] = true;
        for item in method.values[value].items() {
            is_read_whole[item] = true;
        }
    };
    method.inputs.iter().chain(&method.outputs).copied().for_each(&mut read_whole);

    for (instruction, step) in method.instructions.iter().zip(&mut instructions.steps) {
        match instruction {
            Instruction::Kernel { operator, args } => {
                let lookup = lookups[*operator];
                let table_count = lookup.map_or(0, |lookup| lookup.tables);
                let mut tables = Vec::new();
                for (position, &value) in args.iter().enumerate() {
                    let is_table = position < table_count;
                    match is_table.then(|| Table::of(method, constants, value)).flatten() {
                        Some(table) => {
                            is_looked_up[value] = true;
                            tables.push(table);
                        }
                        None => read_whole(value),
                    }
                }
                if let Some(lookup) = lookup.filter(|_| !tables.is_empty()) {
                    guard_step(step, tables, lookup.indices);
                }
            }
            Instruction::Delegate { args, .. } => args.iter().copied().for_each(&mut read_whole),
            &Instruction::Move { source, target } => {
                read_whole(source);
                read_whole(target);
            }
            &Instruction::JumpIfFalse { condition, .. } => read_whole(condition),
            Instruction::Free { .. } => {}
        }
    }
    is_looked_up.iter().zip(is_read_whole).map(|(&looked_up, whole)| looked_up && !whole).collect()
}

fn guard_step(step: &mut Step, tables: Vec<Table>, indices: usize) {
    *step = match std::mem::replace(step, Step::Nothing) {
        Step::Call(Call { target: Target::Kernel(kernel), arguments, name }) => {
            let guarded = GuardedLookup { kernel, tables, indices };
            Step::Call(Call { target: Target::Kernel(Box::new(guarded)), arguments, name })
        }
        other => other,
    };
}

/// A constant whose rows can be verified one by one.
struct Table {
    key: Option<String>,
    entry: Entry,
    rows: usize,
    row_len: usize,
}

impl Table {
    fn of(method: &Method, constants: &Constants, value: usize) -> Option<Self> {
        let tensor = method.values[value].as_tensor()?;
        let entry = constants.entry(value)?;
        let layout = &tensor.layout;
        if tensor.slot.is_some() || !layout.is_row_major() || !entry.has_chunked_checksums() {
            return None;
        }
        let rows = *layout.shape().first()?;
        let key = match &tensor.data {
            Data::External(key) => Some(key.clone()),
            Data::Stored(_) | Data::None => tensor.name.clone(),
        };
        Some(Self {
            key,
            entry: entry.clone(),
            rows,
            row_len: layout.byte_len().checked_div(rows)?,
        })
    }

    /// The bytes of a row. The operator itself refuses an index that is out of range.
    fn row(&self, index: i64) -> Range<usize> {
        let row = index.rem_euclid(self.rows as i64) as usize;
        row * self.row_len..(row + 1) * self.row_len
    }
}

struct GuardedLookup {
    kernel: Box<dyn Kernel>,
    tables: Vec<Table>,
    /// The position of the indices among the arguments.
    indices: usize,
}

impl Kernel for GuardedLookup {
    fn run(&self, args: &Args<'_>, context: &mut RunContext<'_>) -> Result<()> {
        let indices = args.tensor(self.indices)?;
        for table in &self.tables {
            if let Ok(indices) = indices.as_stored::<i64>() {
                verify_rows(table, indices, context)?;
            } else if let Ok(indices) = indices.as_stored::<i32>() {
                verify_rows(table, indices, context)?;
            } else {
                table.entry.verify_part(table.key.as_deref(), 0..table.entry.bytes().len())?;
            }
        }
        self.kernel.run(args, context)
    }
}

fn verify_rows<I: Copy + Into<i64> + Sync>(
    table: &Table,
    indices: &[I],
    context: &RunContext<'_>,
) -> Result<()> {
    if indices.iter().all(|&index| table.entry.is_verified(table.row(index.into()))) {
        return Ok(());
    }
    let failure = OnceLock::new();
    context.threads().for_each(indices.len(), |position, ()| {
        let row = table.row(indices[position].into());
        if let Err(error) = table.entry.verify_part(table.key.as_deref(), row) {
            failure.get_or_init(|| error);
        }
    });
    failure.into_inner().map_or(Ok(()), |error| Err(error.into()))
}
