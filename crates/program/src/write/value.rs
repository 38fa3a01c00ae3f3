//! Writes one of a method's values.

use std::io;

use flatbuffers::WIPOffset;
use unladen_schema::program as wire;
use unladen_tensor::Scalar;

use super::{Encoder, invalid, narrow};
use crate::model::{Data, Slot, Tensor, Value};

impl<'a> Encoder<'a> {
    pub(super) fn value(&mut self, value: &'a Value) -> io::Result<WIPOffset<wire::Value<'a>>> {
        use wire::ValueKind as Kind;
        macro_rules! table {
            ($table:ident, $args:ident { $($field:ident: $value:expr)? }) => {{
                let args = wire::$args { $($field: $value)? };
                wire::$table::create(&mut self.builder, &args).as_union_value()
            }};
        }
        let (kind_type, kind) = match value {
            Value::None => (Kind::Null, table!(Null, NullArgs {})),
            &Value::Scalar(Scalar::Int(int)) => {
                (Kind::Int, table!(IntValue, IntValueArgs { value: int }))
            }
            &Value::Scalar(Scalar::Bool(bool)) => {
                (Kind::Bool, table!(BoolValue, BoolValueArgs { value: bool }))
            }
            &Value::Scalar(Scalar::Double(double)) => {
                // A field equal to its default is left out, which would turn -0.0 into 0.0.
                self.builder.force_defaults(true);
                let table = table!(DoubleValue, DoubleValueArgs { value: double });
                self.builder.force_defaults(false);
                (Kind::Double, table)
            }
            Value::Text(text) => {
                let text = self.builder.create_string(text);
                (Kind::String, table!(StringValue, StringValueArgs { value: Some(text) }))
            }
            Value::Tensor(tensor) => (Kind::Tensor, self.tensor(tensor)?.as_union_value()),
            Value::Ints(items) => {
                let items = self.longs(items)?;
                (Kind::IntList, table!(IntList, IntListArgs { items: Some(items) }))
            }
            Value::Doubles(items) => {
                let items: Vec<_> = items.iter().copied().map(wire::Double::new).collect();
                let items = self.builder.create_vector(&items);
                (Kind::DoubleList, table!(DoubleList, DoubleListArgs { items: Some(items) }))
            }
            Value::Bools(items) => {
                let items = self.builder.create_vector(items);
                (Kind::BoolList, table!(BoolList, BoolListArgs { items: Some(items) }))
            }
            Value::Tensors(items) => {
                let items = self.numbers::<i32>(items)?;
                (Kind::TensorList, table!(TensorList, TensorListArgs { items: Some(items) }))
            }
            Value::OptionalTensors(items) => {
                let items = items.iter().map(|item| item.map_or(Ok(-1), narrow));
                let items = self.builder.create_vector(&items.collect::<io::Result<Vec<i32>>>()?);
                (
                    Kind::OptionalTensorList,
                    table!(TensorList, TensorListArgs { items: Some(items) }),
                )
            }
        };
        Ok(wire::Value::create(&mut self.builder, &wire::ValueArgs { kind_type, kind: Some(kind) }))
    }

    fn tensor(&mut self, tensor: &'a Tensor) -> io::Result<WIPOffset<wire::Tensor<'a>>> {
        let layout = &tensor.layout;
        let (home, name, data_index) = match &tensor.data {
            Data::None => (wire::TensorHome::Program, tensor.name.as_ref(), 0),
            Data::Stored(bytes) if bytes.len() != layout.byte_len() => {
                return Err(invalid(format!("{layout} does not take {} bytes", bytes.len())));
            }
            Data::Stored(bytes) => {
                let index = self.storage.tensor(bytes, tensor.slot.is_some());
                (wire::TensorHome::Program, tensor.name.as_ref(), index)
            }
            // The index is never followed. But ExecuTorch takes an output that has neither an index
            // nor a slot for one that the caller has to supply, and so would lose a constant.
            Data::External(key) => {
                (wire::TensorHome::External, Some(key), tensor.slot.is_none().into())
            }
        };
        let details = name.map(|name| {
            let name = Some(self.builder.create_string(name));
            let args = wire::TensorDetailsArgs { name, home, ..Default::default() };
            wire::TensorDetails::create(&mut self.builder, &args)
        });
        let args = wire::TensorArgs {
            scalar_type: layout.dtype().code(),
            sizes: Some(self.numbers::<i32>(layout.shape())?),
            dim_order: Some(self.builder.create_vector(&layout.dim_order()[..])),
            data_index,
            slot: tensor.slot.map(|slot| self.slot(slot)).transpose()?,
            dynamism: if tensor.dynamic { wire::Dynamism::Bounded } else { wire::Dynamism::Static },
            details,
            ..Default::default()
        };
        Ok(wire::Tensor::create(&mut self.builder, &args))
    }

    pub(super) fn slot(&mut self, slot: Slot) -> io::Result<WIPOffset<wire::Slot<'a>>> {
        let offset = slot.offset as u64;
        let args = wire::SlotArgs {
            arena: narrow(slot.arena)?,
            offset_low: offset as u32,
            offset_high: (offset >> 32) as u32,
        };
        Ok(wire::Slot::create(&mut self.builder, &args))
    }
}
