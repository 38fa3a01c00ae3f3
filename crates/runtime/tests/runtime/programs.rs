//! Building blocks for programs whose tensors are all vectors of `i64`.

use std::collections::BTreeMap;
use std::sync::Arc;

use unladen_backend_api::{
    Args, Error, FnOperator, Limits, Parameters, Registry, Result, RunContext, Settings, Threads,
};
use unladen_data_map::{MemoryMap, NamedDataMap};
use unladen_program::model::{self, Data, Instruction, Method, Operator, Slot, Value};
use unladen_runtime::{Model, Session, open_program};
use unladen_tensor::{Bytes, Layout, ScalarType, Source, Tensor};

/// `out = a + b`
pub(crate) const ADD: usize = 0;
/// `total += a`, which refuses a negative element.
pub(crate) const ACCUMULATE: usize = 1;
/// `result = a + b` on numbers.
pub(crate) const SUM: usize = 2;
/// `result = a == b` on numbers.
pub(crate) const EQUAL: usize = 3;
/// `out = a`
pub(crate) const COPY: usize = 4;
/// `out` shows the bytes of `a`.
pub(crate) const VIEW: usize = 5;

const OPERATORS: [(&str, FnOperator); 6] = [
    ("test::add", FnOperator::new(Parameters::out(2), add)),
    ("test::accumulate", FnOperator::new(Parameters::new().update(1).read(1), accumulate)),
    ("test::sum", FnOperator::new(Parameters::new().read(2).assign(), sum)),
    ("test::equal", FnOperator::new(Parameters::new().read(2).assign(), equal)),
    ("test::copy", FnOperator::new(Parameters::out(1), copy)),
    ("test::view", FnOperator::new(Parameters::new().read(1).view(), view)),
];

fn add(args: &Args<'_>, _: &mut RunContext<'_>) -> Result<()> {
    let (a, b) = (args.tensor(0)?, args.tensor(1)?);
    let sums = a.as_slice::<i64>()?.iter().zip(b.as_slice::<i64>()?).map(|(a, b)| a + b);
    args.output(2, a.shape())?.as_slice_mut()?.iter_mut().zip(sums).for_each(|(to, sum)| *to = sum);
    Ok(())
}

fn accumulate(args: &Args<'_>, _: &mut RunContext<'_>) -> Result<()> {
    let terms = args.tensor(1)?.as_slice::<i64>()?;
    if terms.iter().any(|&term| term < 0) {
        return Err(Error::invalid_argument("a term is negative"));
    }
    args.in_place(0)?
        .as_slice_mut::<i64>()?
        .iter_mut()
        .zip(terms)
        .for_each(|(to, term)| *to += term);
    Ok(())
}

fn copy(args: &Args<'_>, _: &mut RunContext<'_>) -> Result<()> {
    Ok(args.output(1, args.layout(0)?.shape())?.copy_from(&args.tensor(0)?)?)
}

fn view(args: &Args<'_>, _: &mut RunContext<'_>) -> Result<()> {
    Ok(args.view(1, args.layout(0)?.shape())?)
}

fn sum(args: &Args<'_>, _: &mut RunContext<'_>) -> Result<()> {
    Ok(args.assign(2, args.int(0)? + args.int(1)?)?)
}

fn equal(args: &Args<'_>, _: &mut RunContext<'_>) -> Result<()> {
    Ok(args.assign(2, args.int(0)? == args.int(1)?)?)
}

pub(crate) fn layout(len: usize) -> Layout {
    Layout::new(ScalarType::I64, [len]).expect("a small layout")
}

pub(crate) fn vector(values: &[i64]) -> Tensor {
    Tensor::new(values.to_vec(), [values.len()]).expect("a small tensor")
}

pub(crate) fn number(value: i64) -> Tensor {
    Tensor::new(vec![value], []).expect("a small tensor")
}

/// A tensor of two elements.
pub(crate) fn pair(slot: Option<(usize, usize)>, data: Data) -> Value {
    let slot = slot.map(|(arena, offset)| Slot { arena, offset });
    Value::Tensor(Box::new(model::Tensor {
        layout: layout(2),
        dynamic: false,
        slot,
        data,
        name: None,
    }))
}

pub(crate) fn planned(offset: usize) -> Value {
    pair(Some((1, offset)), Data::None)
}

pub(crate) fn int(value: i64) -> Value {
    Value::Scalar(value.into())
}

pub(crate) fn call(operator: usize, args: &[usize]) -> Instruction {
    Instruction::Kernel { operator, args: args.to_vec() }
}

/// A method with two arenas of 64 bytes.
pub(crate) fn method(
    name: &str,
    values: Vec<Value>,
    (inputs, outputs): (&[usize], &[usize]),
    instructions: Vec<Instruction>,
) -> Method {
    let names = OPERATORS.map(|(name, _)| name).into_iter();
    let operator = |name: &str| Operator { name: name.into(), overload: String::new() };
    Method {
        name: name.into(),
        values,
        inputs: inputs.to_vec(),
        outputs: outputs.to_vec(),
        instructions,
        operators: names.map(operator).collect(),
        arena_sizes: vec![0, 64, 64],
        ..Method::default()
    }
}

pub(crate) fn weights(name: &str, entries: &[(&str, &[i64])]) -> Arc<dyn NamedDataMap> {
    let mut map = MemoryMap::new(name);
    for &(key, values) in entries {
        map.insert(key, Bytes::from_vec(values.to_vec()), Some(layout(values.len())));
    }
    Arc::new(map)
}

pub(crate) fn model(methods: &[Method]) -> Model {
    model_with(methods, &[("w", &[10, 20]), ("v", &[100, 200])], Limits::default())
}

pub(crate) fn model_with(methods: &[Method], entries: &[(&str, &[i64])], limits: Limits) -> Model {
    let names = br#"{"version": 2, "later": [], "methods": {"named": {"inputs": ["a", "b"], "outputs": ["sum"]}}}"#;
    let named_data = BTreeMap::from([("unladen.program".to_owned(), Bytes::from(&names[..]))]);
    let mut file = Vec::new();
    unladen_program::write(methods, &named_data, &mut file).expect("a program that can be written");
    let program = open_program(Source::memory(file).named("test.pte")).expect("a sound program");
    let mut settings = Settings::new(Registry::new());
    settings.limits = limits;
    for (name, operator) in OPERATORS {
        settings.registry.add_operator(name, operator);
    }
    Model::new(program, weights("test.ptd", entries), settings, Threads::serial())
}

/// The first output of a call with one input.
pub(crate) fn step(session: &mut Session, method: &str, input: [i64; 2]) -> Result<Vec<i64>> {
    Ok(session.run(method, [&vector(&input)])?.to_tensors()?[0].as_slice()?.to_vec())
}
