//! Limits, cancellation, panics, scale, unusual shapes, and many threads at once.

#![allow(clippy::unwrap_used, reason = "helpers fail as the tests that call them do")]

mod cancellation;
mod limits;
mod panics;
mod scale;
mod threads;

use std::collections::BTreeMap;

use unladen::{Bytes, Layout, ScalarType, Source};
use unladen_program::model::{Data, Delegate, Instruction, Method, Operator, Slot, Tensor, Value};

const NESTED: &str = "ExecutorBackend";

fn forward() -> Method {
    Method { name: "forward".into(), ..Method::default() }
}

fn to_bytes(method: Method) -> Bytes {
    let mut file = Vec::new();
    unladen_program::write(&[method], &BTreeMap::new(), &mut file).unwrap();
    Bytes::build(file.len(), |bytes| bytes.copy_from_slice(&file)).unwrap()
}

fn program(method: Method) -> Source {
    to_bytes(method).into()
}

/// A method that has `backend` run `blob` so many times, with no arguments.
fn delegating(backend: &str, blob: Bytes, calls: usize) -> Method {
    let call = Instruction::Delegate { delegate: 0, args: Vec::new(), scratch: Vec::new() };
    let delegate = Delegate { backend: backend.into(), blob, compile_specs: Vec::new() };
    Method { delegates: vec![delegate], instructions: vec![call; calls], ..forward() }
}

/// A method that calls one operator with these arguments.
fn calling(operator: &str, values: Vec<Value>, args: &[usize]) -> Method {
    let operators = vec![Operator { name: operator.into(), overload: String::new() }];
    let instructions = vec![Instruction::Kernel { operator: 0, args: args.to_vec() }];
    Method { operators, values, instructions, ..forward() }
}

/// A method that calls `operator`, which must set its one argument to false, for ever.
fn endless(operator: &str) -> Method {
    let mut method = calling(operator, vec![Value::Scalar(false.into())], &[0]);
    method.instructions.push(Instruction::JumpIfFalse { condition: 0, target: 0 });
    method
}

/// An `f32` tensor, which is planned if it has an `offset` in the first arena.
fn floats(shape: &[usize], offset: Option<usize>, data: Data) -> Value {
    let layout = Layout::new(ScalarType::F32, shape).unwrap();
    let slot = offset.map(|offset| Slot { arena: 1, offset });
    Value::Tensor(Box::new(Tensor { layout, dynamic: false, slot, data, name: None }))
}

fn no_inputs() -> [unladen::TensorView<'static>; 0] {
    []
}
