//! Running one operator outside any program.

use std::mem;
use std::sync::Arc;

use unladen_backend_api::internal::Scratch;
use unladen_backend_api::{Access, Error, Limits, Missing, Result, RunContext};
use unladen_kernels::simd::Isa;
use unladen_tensor::store::{Arena, Argument, Storage, Store, Values};
use unladen_tensor::{Bytes, Layout, Scalar, Tensor};
use unladen_threads::Threads;

use crate::support::ensure;
use crate::table::{Row, rows};

/// An argument of [`evaluate`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Value {
    /// An omitted optional.
    None,
    /// A number, or the number of a dtype or a memory format.
    Scalar(Scalar),
    /// A string.
    Text(String),
    /// A list of integers.
    Ints(Vec<i64>),
    /// A list of floats.
    Doubles(Vec<f64>),
    /// A list of truth values.
    Bools(Vec<bool>),
    /// A tensor.
    Tensor(Tensor),
    /// A list of tensors, or of optional ones.
    Tensors(Vec<Option<Tensor>>),
}

impl Value {
    fn push_to(&self, values: &mut Values) -> usize {
        let push_tensor = |values: &mut Values, tensor: &Tensor| {
            values.push_tensor(*tensor.layout(), false, Storage::Constant(tensor.bytes().clone()))
        };
        match self {
            Self::None => values.push_none(),
            Self::Scalar(scalar) => values.push_scalar(*scalar),
            Self::Text(text) => values.push_text(text),
            Self::Ints(items) => {
                let items: Vec<_> =
                    items.iter().map(|&item| values.push_scalar(item.into())).collect();
                values.push_ints(items)
            }
            Self::Doubles(items) => values.push_doubles(items.iter().copied()),
            Self::Bools(items) => values.push_bools(items.iter().copied()),
            Self::Tensor(tensor) => push_tensor(values, tensor),
            Self::Tensors(items) => {
                let push = |item: &Option<Tensor>| Some(push_tensor(values, item.as_ref()?));
                let items: Vec<_> = items.iter().map(push).collect();
                values.push_tensors(items)
            }
        }
    }
}

/// Runs the operator with this name and overload, such as `aten::add.out`.
///
/// `inputs` are all its parameters but the outputs, in schema order. `outputs` give each result's
/// dtype and dim order, and a bound on its size. An operator that works in place, or whose result
/// is a number or a view, is refused.
///
/// ```
/// use unladen_ops::internal::{Value, evaluate};
/// use unladen_tensor::{Layout, ScalarType, Tensor};
/// use unladen_threads::Threads;
///
/// let column = Value::Tensor(Tensor::new(vec![1_i64, 2], [2, 1])?);
/// let row = Value::Tensor(Tensor::new(vec![0.5_f32, 4.0], [2])?);
/// let result = Layout::new(ScalarType::F32, [2, 2])?;
/// let outputs = evaluate("aten::mul.out", &[column, row], &[result], &Threads::serial())?;
/// assert_eq!(outputs[0].as_slice::<f32>()?, [0.5, 4.0, 1.0, 8.0]);
/// # Ok::<(), unladen_backend_api::Error>(())
/// ```
pub fn evaluate(
    name: &str,
    inputs: &[Value],
    outputs: &[Layout],
    threads: &Threads,
) -> Result<Vec<Tensor>> {
    let Some(row) = rows().find(|row| row.name == name) else {
        let mut missing = Missing::default();
        missing.operators.push(name.into());
        return Err(missing.into());
    };
    run(row, inputs, outputs, threads).map_err(|error| error.within(name))
}

fn run(row: &Row, inputs: &[Value], outputs: &[Layout], threads: &Threads) -> Result<Vec<Tensor>> {
    let access = row.parameters.as_slice();
    let (read, written) = access.split_at(access.partition_point(|&how| how == Access::Read));
    if written.is_empty() || written.iter().any(|&how| how != Access::Write) {
        return Err(Error::unsupported("only operators that write new tensors can be evaluated"));
    }
    ensure!(
        inputs.len() == read.len() && (row.writes_list || outputs.len() == written.len()),
        "takes {} inputs and {} outputs, but was given {} and {}",
        read.len(),
        written.len(),
        inputs.len(),
        outputs.len()
    );

    let mut values = Values::default();
    let mut numbers: Vec<_> = inputs.iter().map(|input| input.push_to(&mut values)).collect();
    let (mut arenas, mut results) = (Vec::new(), Vec::new());
    for (arena, layout) in outputs.iter().enumerate() {
        arenas.push(Arena::new(layout.byte_len())?);
        results.push(values.push_tensor(*layout, true, Storage::Arena { arena, offset: 0 }));
    }
    let list = values.push_tensors(results.iter().copied().map(Some));
    numbers.extend(if row.writes_list { vec![list] } else { results });
    let arguments: Vec<_> = numbers
        .into_iter()
        .zip(access)
        .map(|(value, &access)| Argument { value, access })
        .collect();

    let mut store = Store::new(Arc::new(values), arenas);
    let (mut scratch, limits) = (Scratch::default(), Limits::default());
    row.run(
        Isa::best(),
        &store.args(&arguments)?,
        &mut RunContext::new(threads, &mut scratch, &limits),
    )?;

    let list = [Argument { value: list, access: Access::Read }];
    let mut tensors = Vec::new();
    for index in 0..outputs.len() {
        let layout = store.args(&list)?.tensors(0)?.layout(index)?;
        let bytes = Bytes::from_owner(mem::take(&mut store.arenas_mut()[index]));
        let bytes = bytes.slice(0, layout.byte_len()).unwrap_or(bytes);
        tensors.push(Tensor::from_bytes(layout, bytes)?);
    }
    Ok(tensors)
}
