//! Reads one of a method's values.

use unladen_schema::program as wire;
use unladen_tensor::{DimOrder, Layout, Limit, Limits, Scalar, ScalarType, Shape};

use super::{Result, Storage, index, try_map};
use crate::Fault;
use crate::model::{Data, Slot, Tensor, Value};

/// What the parts of one method are checked against.
pub(super) struct Scope<'a> {
    pub(super) storage: &'a Storage<'a>,
    pub(super) limits: &'a Limits,
    pub(super) arena_sizes: &'a [usize],
    pub(super) value_count: usize,
}

impl Scope<'_> {
    pub(super) fn value_index(&self, number: impl Into<i64>) -> Result<usize> {
        index("value", number, self.value_count)
    }

    pub(super) fn value(&self, value: wire::Value<'_>) -> Result<Value> {
        use wire::ValueKind as Kind;
        let scalar = |scalar: Option<Scalar>| scalar.map(|scalar| Ok(Value::Scalar(scalar)));
        let read = match value.kind_type() {
            Kind::Null => Some(Ok(Value::None)),
            Kind::Int => scalar(value.kind_as_int().map(|int| int.value().into())),
            Kind::Bool => scalar(value.kind_as_bool().map(|bool| bool.value().into())),
            Kind::Double => scalar(value.kind_as_double().map(|double| double.value().into())),
            Kind::String => (value.kind_as_string())
                .map(|text| Ok(Value::Text(text.value().unwrap_or_default().into()))),
            Kind::Tensor => (value.kind_as_tensor())
                .map(|tensor| Ok(Value::Tensor(Box::new(self.tensor(tensor)?)))),
            Kind::IntList => value.kind_as_int_list().map(|list| {
                try_map(list.items(), |_, item| self.value_index(item.value())).map(Value::Ints)
            }),
            Kind::DoubleList => value
                .kind_as_double_list()
                .map(|list| try_map(list.items(), |_, item| Ok(item.value())).map(Value::Doubles)),
            Kind::BoolList => (value.kind_as_bool_list())
                .map(|list| Ok(Value::Bools(list.items().iter().flatten().collect()))),
            Kind::TensorList => value.kind_as_tensor_list().map(|list| {
                try_map(list.items(), |_, item| self.value_index(item)).map(Value::Tensors)
            }),
            Kind::OptionalTensorList => value.kind_as_optional_tensor_list().map(|list| {
                let item = |_, item| (item != -1).then(|| self.value_index(item)).transpose();
                try_map(list.items(), item).map(Value::OptionalTensors)
            }),
            _ => None,
        };
        read.unwrap_or_else(|| {
            Err(Fault::Unsupported(format!("it is of the unknown kind {}", value.kind_type().0)))
        })
    }

    fn tensor(&self, tensor: wire::Tensor<'_>) -> Result<Tensor> {
        self.limits.check(Limit::Rank, tensor.sizes().unwrap_or_default().len(), "dimensions")?;
        let layout = layout(tensor)?;
        let dynamic = match tensor.dynamism() {
            wire::Dynamism::Static => false,
            wire::Dynamism::Bounded => true,
            _ => {
                let advice =
                    "a tensor has no upper bound; export with a `max` on each dynamic size";
                return Err(Fault::Unsupported(advice.into()));
            }
        };
        let len = layout.byte_len();
        let slot = tensor.slot().map(|slot| self.slot(slot, len as u64)).transpose()?;
        let details = tensor.details();
        if details.is_some_and(|details| details.device() != wire::Device::Cpu) {
            return Err(Fault::Unsupported("a tensor is not on the CPU".into()));
        }
        let mut name = details.and_then(|details| details.name()).map(str::to_owned);
        let home = details.map_or(wire::TensorHome::Program, |details| details.home());
        let data = match (home, tensor.data_index(), slot) {
            (wire::TensorHome::External, ..) => {
                let nameless = || Fault::Damaged("an external tensor has no key".into());
                Data::External(name.take().ok_or_else(nameless)?)
            }
            (wire::TensorHome::Program, 0, _) => Data::None,
            (wire::TensorHome::Program, number, None) => {
                Data::Stored(self.storage.constant(number, len)?)
            }
            (wire::TensorHome::Program, number, Some(_)) => {
                Data::Stored(self.storage.initial_value(number, len)?)
            }
            (other, ..) => {
                let fault = format!("a tensor is in a place of kind {}", other.0);
                return Err(Fault::Unsupported(fault));
            }
        };
        Ok(Tensor { layout, dynamic, slot, data, name: name.filter(|name| !name.is_empty()) })
    }

    /// Checks that the arena has `len` bytes at `slot`.
    pub(super) fn slot(&self, slot: wire::Slot<'_>, len: u64) -> Result<Slot> {
        let arena = index("arena", slot.arena(), self.arena_sizes.len())?;
        let offset = u64::from(slot.offset_high()) << 32 | u64::from(slot.offset_low());
        let size = self.arena_sizes[arena];
        if offset.checked_add(len).is_none_or(|end| end > size as u64) {
            return Err(Fault::Damaged(format!(
                "{len} bytes are planned at offset {offset} of arena {arena}, which has {size}"
            )));
        }
        Ok(Slot { arena, offset: offset as usize })
    }
}

fn layout(tensor: wire::Tensor<'_>) -> Result<Layout> {
    let code = tensor.scalar_type();
    let dtype = ScalarType::from_code(code.into())
        .ok_or_else(|| Fault::Unsupported(format!("a tensor has the unknown dtype {code}")))?;
    if tensor.storage_offset() != 0 || tensor.layout() != 0 {
        return Err(Fault::Unsupported("a tensor is sparse or has a storage offset".into()));
    }
    let dense = || {
        let layout = Layout::new(dtype, Shape::from_sizes(tensor.sizes().iter().flatten())?)?;
        match tensor.dim_order() {
            Some(order) => layout.with_dim_order(DimOrder::new(order.bytes())?),
            None => Ok(layout),
        }
    };
    dense().map_err(Fault::of_layout)
}
