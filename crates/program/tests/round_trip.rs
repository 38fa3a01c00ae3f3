//! What is written is read back the same.

#![allow(clippy::unwrap_used)]

use std::collections::BTreeMap;

use proptest::collection::{btree_map, vec};
use proptest::option;
use proptest::prelude::*;
use unladen_program::model::{Data, Delegate, Instruction, Method, Operator, Slot, Tensor, Value};
use unladen_program::{Program, write};
use unladen_tensor::{Bytes, DimOrder, Layout, Scalar, ScalarType, Source};

/// How many values, instructions, operators and delegates each method has.
const COUNT: usize = 6;
const ARENA: usize = usize::MAX / 4;

fn round_trip(methods: &[Method], named_data: &BTreeMap<String, Bytes>) -> Program {
    let mut file = Vec::new();
    write(methods, named_data, &mut file).unwrap();
    let aligned = Bytes::build(file.len(), |room| room.copy_from_slice(&file)).unwrap();
    Program::open(Source::from(aligned)).unwrap()
}

fn bytes() -> impl Strategy<Value = Bytes> {
    vec(0..2_u8, 0..4).prop_map(Bytes::from)
}

fn indices() -> impl Strategy<Value = Vec<usize>> {
    vec(0..COUNT, 0..4)
}

fn slot() -> impl Strategy<Value = Slot> {
    (0..ARENA / 2).prop_map(|offset| Slot { arena: 1, offset })
}

fn tensor() -> impl Strategy<Value = Tensor> {
    let order = (0..4_u8).prop_flat_map(|rank| Just(Vec::from_iter(0..rank)).prop_shuffle());
    let parts = (order, vec(0..4_usize, 4), any::<bool>(), option::of(slot()), 0..4_u8);
    (parts, option::of("[a-z]{1,4}")).prop_map(|((order, sizes, dynamic, slot, kind), name)| {
        let layout = Layout::new(ScalarType::F32, &sizes[..order.len()]).unwrap();
        let layout = layout.with_dim_order(DimOrder::new(&order).unwrap()).unwrap();
        let (data, name) = match kind {
            0 => (Data::None, name),
            1 => (Data::External(name.unwrap_or_default()), None),
            fill => (Data::Stored(vec![fill; layout.byte_len()].into()), name),
        };
        Tensor { layout, dynamic, slot, data, name }
    })
}

fn value() -> impl Strategy<Value = Value> {
    prop_oneof![
        1 => Just(Value::None),
        1 => any::<i64>().prop_map(|int| Value::Scalar(int.into())),
        1 => any::<bool>().prop_map(|bool| Value::Scalar(bool.into())),
        1 => any::<f64>().prop_map(|double| Value::Scalar(double.into())),
        1 => ".{0,4}".prop_map(Value::Text),
        8 => tensor().prop_map(|tensor| Value::Tensor(Box::new(tensor))),
        1 => indices().prop_map(Value::Ints),
        1 => vec(any::<f64>(), 0..3).prop_map(Value::Doubles),
        1 => vec(any::<bool>(), 0..3).prop_map(Value::Bools),
        1 => indices().prop_map(Value::Tensors),
        1 => vec(option::of(0..COUNT), 0..3).prop_map(Value::OptionalTensors),
    ]
}

fn instruction() -> impl Strategy<Value = Instruction> {
    let scratch = vec((slot(), 0..99_usize), 0..2);
    (0..5, 0..COUNT, 0..COUNT, indices(), scratch).prop_map(
        |(kind, a, b, args, scratch)| match kind {
            0 => Instruction::Kernel { operator: a, args },
            1 => Instruction::Delegate { delegate: a, args, scratch },
            2 => Instruction::Move { source: a, target: b },
            3 => Instruction::JumpIfFalse { condition: a, target: b + 1 },
            _ => Instruction::Free { value: a },
        },
    )
}

prop_compose! {
    fn method()(
        nesting in option::of(["[a-z]{0,3}", "[a-z]{0,3}"]),
        values in vec(value(), COUNT),
        (inputs, outputs) in (indices(), indices()),
        instructions in vec(instruction(), COUNT),
        operators in vec(("[a-z]{1,3}", "[a-z]?"), COUNT),
        delegates in vec(("[A-Z]", bytes(), vec(("[a-z]?", vec(any::<u8>(), 0..2)), 0..2)), COUNT),
    ) -> Method {
        let operator = |(name, overload)| Operator { name, overload };
        let delegate = |(backend, blob, compile_specs)| Delegate { backend, blob, compile_specs };
        Method {
            name: String::new(),
            nesting,
            values,
            inputs,
            outputs,
            instructions,
            operators: operators.into_iter().map(operator).collect(),
            delegates: delegates.into_iter().map(delegate).collect(),
            arena_sizes: vec![0, ARENA],
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]

    #[test]
    fn programs_round_trip(
        methods in btree_map("[a-z]{0,3}", method(), 0..3),
        named_data in btree_map(".{0,3}", bytes(), 0..4),
    ) {
        let methods = Vec::from_iter(methods.into_iter().map(|(name, method)| Method { name, ..method }));
        let program = round_trip(&methods, &named_data);
        prop_assert_eq!(program.methods(), methods);
        prop_assert_eq!(program.named_data(), &named_data);
        for tensor in program.methods().iter().flat_map(|of| &of.values).filter_map(Value::as_tensor) {
            if let Data::Stored(bytes) = &tensor.data {
                prop_assert!(bytes.is_empty() || bytes.as_ptr().addr() % 16 == 0);
            }
        }
    }
}

#[test]
fn only_equal_bytes_share_a_segment() {
    let mut odd = vec![0; 5000];
    odd[2500] = 1;
    let named = [("a", vec![0; 5000]), ("b", odd), ("c", vec![0; 5000])];
    let named = BTreeMap::from(named.map(|(key, bytes)| (key.to_owned(), bytes.into())));
    let program = round_trip(&[], &named);
    assert_eq!(program.named_data(), &named);
    assert_eq!(program.named_data()["a"].as_ptr(), program.named_data()["c"].as_ptr());
}

#[test]
fn negative_zero_keeps_its_sign() {
    let method = Method { values: vec![Value::Scalar(Scalar::Double(-0.0))], ..Method::default() };
    let program = round_trip(&[method], &BTreeMap::new());
    let read = &program.methods()[0].values[0];
    assert!(matches!(read, Value::Scalar(Scalar::Double(zero)) if zero.is_sign_negative()));
}

#[test]
fn a_constant_and_named_data_share_their_bytes() {
    let (layout, bytes) = (Layout::new(ScalarType::U8, [999]).unwrap(), Bytes::from(vec![7; 999]));
    let data = Data::Stored(bytes.clone());
    let tensor = Tensor { layout, dynamic: false, slot: None, data, name: None };
    let method = Method { values: vec![Value::Tensor(Box::new(tensor))], ..Method::default() };
    let program = round_trip(&[method], &[("tied".into(), bytes.clone())].into());
    assert_eq!(program.named_data()["tied"], bytes);
    assert!(program.file_len() < 2 * bytes.len());
}

#[test]
fn an_external_constant_does_not_look_unplanned_to_executorch() {
    let (layout, data) = (Layout::new(ScalarType::U8, [2]).unwrap(), Data::External("w".into()));
    let tensor = Tensor { layout, dynamic: false, slot: None, data, name: None };
    let method = Method { values: vec![Value::Tensor(Box::new(tensor))], ..Method::default() };
    let mut file = Vec::new();
    write(&[method], &BTreeMap::new(), &mut file).unwrap();
    let root =
        unladen_schema::verify::<unladen_schema::program::Program>(&file, usize::MAX).unwrap();
    let value = root.methods().unwrap().get(0).values().unwrap().get(0);
    assert_ne!(value.kind_as_tensor().unwrap().data_index(), 0);
}
