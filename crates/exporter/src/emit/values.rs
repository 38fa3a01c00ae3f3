//! The entries of a method's value table.

use unladen_program::model::{self, Data, Slot, Tensor};
use unladen_tensor::{Layout, Scalar};

use super::{ACTIVATIONS, Emitter, Home, Id, STATE, memory};
use crate::graph::{Arg, GraphError, Origin, Size, State, TensorType, Type, Value};
use crate::lowering::ConstantId;
use crate::{Constant, Result};

/// The layout at its upper bounds, and whether it can be any smaller.
pub(super) fn bounds(ty: &TensorType) -> Result<(Layout, bool)> {
    Ok((Layout::new(ty.dtype, ty.upper_shape())?, ty.fixed_shape().is_none()))
}

impl Emitter<'_> {
    /// A value that has been defined, or a constant or state, which is added on first use.
    pub(super) fn id(&mut self, value: Value) -> Result<Id> {
        if let Some(id) = self.ids.get(value) {
            return Ok(id);
        }
        let id = match self.graph.origin(value) {
            Origin::Computed => return Err(GraphError::Undefined { value }.into()),
            Origin::Constant(constant) => match self.constants.get(value) {
                Some(stored) => self.constant(constant.layout(), stored),
                None => self.planned(constant.layout(), false),
            },
            Origin::State(state) => self.state(value, state)?,
        };
        self.ids.insert(value, id);
        Ok(id)
    }

    fn state(&mut self, value: Value, state: &State) -> Result<Id> {
        let misplaced = || GraphError::NotState { value };
        let layout = bounds(self.graph.tensor(value).ok_or_else(misplaced)?)?.0;
        let offset = self.context.state.offset(&state.name, layout).ok_or_else(misplaced)?;
        let initial = state.initial.as_ref().map(Constant::to_bytes).transpose()?;
        let id = self.tensor(layout, false, Some(Home::State(offset)));
        self.edit(id, |tensor| {
            // An arena starts as zeros, so an empty cache takes no room in the program.
            let initial = initial.filter(|bytes| bytes.iter().any(|&byte| byte != 0));
            tensor.data = initial.map_or(Data::None, Data::Stored);
            tensor.name = Some(state.name.clone());
        });
        Ok(id)
    }

    pub(super) fn all_ids(&mut self, values: &[Value]) -> Result<Vec<Id>> {
        values.iter().map(|&value| self.id(value)).collect()
    }

    /// Makes room for an input or a result.
    pub(super) fn define(&mut self, value: Value) -> Result<Id> {
        let id = match self.graph.ty(value) {
            Type::Tensor(ty) => {
                bounds(ty).map(|(layout, dynamic)| self.planned(layout, dynamic))?
            }
            Type::Int(size) => self.variable(Scalar::Int(0.max(size.lower()).min(size.upper()))),
            Type::Float => self.variable(Scalar::Double(0.0)),
            Type::Bool => self.variable(Scalar::Bool(false)),
        };
        // ExecuTorch compares a scalar input with the value that the program has for it.
        if let Some(fixed) = self.graph.fixed_input(value) {
            self.method.values[id] = model::Value::Scalar(fixed);
        }
        self.ids.insert(value, id);
        Ok(id)
    }

    pub(super) fn define_all(&mut self, values: &[Value]) -> Result<Vec<Id>> {
        values.iter().map(|&value| self.define(value)).collect()
    }

    /// A stored constant, seen in `layout`.
    pub(super) fn constant(&mut self, layout: Layout, id: ConstantId) -> Id {
        let stored = self.context.keys.stored(id);
        let add = |emitter: &mut Self, layout| {
            let id = emitter.tensor(layout, false, None);
            emitter.edit(id, |tensor| match &stored.bytes {
                None => tensor.data = Data::External(stored.key.clone()),
                Some(bytes) => {
                    tensor.data = Data::Stored(bytes.clone());
                    tensor.name = stored.is_named.then(|| stored.key.clone());
                }
            });
            id
        };
        // Runtimes compare an entry's layout with that of the first value that names its key.
        let own = self.stored.get(&id).copied().unwrap_or_else(|| add(self, stored.layout));
        self.stored.insert(id, own);
        if layout == stored.layout { own } else { add(self, layout) }
    }

    /// A tensor with a slot of its own.
    pub(super) fn planned(&mut self, layout: Layout, dynamic: bool) -> Id {
        self.slots.push(memory::Slot { bytes: layout.byte_len() as u64, life: 0..0 });
        self.tensor(layout, dynamic, Some(Home::Slot(self.slots.len() - 1)))
    }

    /// A tensor that lies in `home`. The offsets of slots are filled in last.
    pub(super) fn tensor(&mut self, layout: Layout, dynamic: bool, home: Option<Home>) -> Id {
        let slot = home.map(|home| match home {
            Home::Slot(_) => Slot { arena: ACTIVATIONS, offset: 0 },
            Home::State(offset) => Slot { arena: STATE, offset },
        });
        let tensor = Tensor { layout, dynamic, slot, data: Data::None, name: None };
        let id = self.add(model::Value::Tensor(Box::new(tensor)));
        self.homes[id] = home;
        id
    }

    fn edit(&mut self, id: Id, edit: impl FnOnce(&mut Tensor)) {
        if let model::Value::Tensor(tensor) = &mut self.method.values[id] {
            edit(tensor);
        }
    }

    pub(super) fn add(&mut self, value: model::Value) -> Id {
        self.method.values.push(value);
        self.homes.push(None);
        self.method.values.len() - 1
    }

    /// A scalar that the caller or an instruction sets.
    pub(super) fn variable(&mut self, initial: Scalar) -> Id {
        self.add(model::Value::Scalar(initial))
    }

    pub(super) fn literal(&mut self, scalar: Scalar) -> Id {
        self.shared(model::Value::Scalar(scalar))
    }

    pub(super) fn none(&mut self) -> Id {
        self.shared(model::Value::None)
    }

    /// A value that no instruction replaces, so that one serves all who need it.
    fn shared(&mut self, value: model::Value) -> Id {
        let text = format!("{value:?}");
        let id = self.literals.get(&text).copied().unwrap_or_else(|| self.add(value));
        self.literals.insert(text, id);
        id
    }

    pub(super) fn argument(&mut self, arg: &Arg) -> Result<Id> {
        let value = match arg {
            Arg::Value(value) => return self.id(*value),
            Arg::Int(size) => return self.size(size),
            Arg::None => model::Value::None,
            Arg::Float(number) => model::Value::Scalar(Scalar::Double(*number)),
            Arg::Bool(flag) => model::Value::Scalar(Scalar::Bool(*flag)),
            Arg::Str(text) => model::Value::Text(text.clone()),
            Arg::DType(dtype) => model::Value::Scalar(Scalar::Int(dtype.code().into())),
            Arg::Ints(sizes) => {
                model::Value::Ints(sizes.iter().map(|size| self.size(size)).collect::<Result<_>>()?)
            }
            Arg::Floats(numbers) => model::Value::Doubles(numbers.clone()),
            Arg::Tensors(values) => model::Value::Tensors(self.all_ids(values)?),
            Arg::OptionalTensors(values) => {
                let ids = values.iter().map(|value| value.map(|it| self.id(it)).transpose());
                model::Value::OptionalTensors(ids.collect::<Result<_>>()?)
            }
        };
        Ok(self.shared(value))
    }

    fn size(&mut self, size: &Size) -> Result<Id> {
        match (size.fixed(), size.value()) {
            (Some(number), _) => Ok(self.literal(Scalar::Int(number))),
            (None, Some(value)) => self.id(value),
            (None, None) => Err(GraphError::UnknownSize { size: size.clone() }.into()),
        }
    }
}
