//! The arguments of one node, by the names that PyTorch's schema gives them.
//!
//! The archive leaves out arguments that have their default, so most accessors take one. An
//! argument that no accessor took, because the converter does not know it or it is of another kind,
//! makes the import fail. So an overload can never be misread silently.

use std::cell::{Cell, RefCell};
use std::ops::RangeInclusive;

use unladen_tensor::ScalarType;

use super::schema::{Node, SymInt, TensorMeta};
use super::symbols::Symbols;
use crate::graph::{Arg, Result, Size, Value, invalid};

/// Arguments that change no value, or that the recorded type of the result already tells.
const INERT: [&str; 9] = [
    "dtype",
    "out_dtype",
    "pin_memory",
    "non_blocking",
    "cudnn_enable",
    "cudnn_enabled",
    "sparse_grad",
    "implicit",
    "out",
];

pub(super) struct Arguments<'a> {
    given: Vec<(&'a str, Arg, Cell<bool>)>,
    /// The operator's name without its namespace and overload.
    pub(super) operator: &'a str,
    /// How many tensors or scalars the node returns.
    pub(super) result_count: usize,
    /// What the archive records about the first argument and the first result.
    input: Option<&'a TensorMeta>,
    result: Option<&'a TensorMeta>,
    symbols: &'a Symbols<'a>,
    writes: RefCell<Vec<(&'static str, Value)>>,
}

/// An integer small enough that sums and products of two cannot overflow.
fn small(size: &Size) -> Option<i64> {
    size.fixed().filter(|number| i32::try_from(*number).is_ok())
}

impl<'a> Arguments<'a> {
    pub(super) fn new(
        node: &'a Node,
        contents: Vec<Arg>,
        [input, result]: [Option<&'a TensorMeta>; 2],
        symbols: &'a Symbols<'a>,
    ) -> Self {
        let named = node.inputs.iter().zip(contents);
        Self {
            given: named.map(|(input, arg)| (&*input.name, arg, false.into())).collect(),
            operator: node.operator().split('.').nth(1).unwrap_or_default(),
            result_count: node.result_names().len(),
            input,
            result,
            symbols,
            writes: RefCell::default(),
        }
    }

    /// Checks that every argument was understood, and gives the new contents of those written.
    pub(super) fn finish(self) -> Result<Vec<(&'static str, Value)>> {
        for (name, arg, taken) in &self.given {
            if !taken.get() && *arg != Arg::None && !INERT.contains(name) {
                return Err(invalid(format!("the argument {name}={arg:?} is not supported")));
            }
        }
        Ok(self.writes.into_inner())
    }

    fn take<'s, T>(&'s self, name: &str, read: impl Fn(&'s Arg) -> Option<T>) -> Option<T> {
        let (_, arg, taken) = self.given.iter().find(|given| given.0 == name)?;
        read(arg).inspect(|_| taken.set(true))
    }

    /// Accepts arguments that make no difference to the result.
    pub(super) fn ignore(&self, names: &[&str]) -> &Self {
        names.iter().for_each(|name| drop(self.arg(name)));
        self
    }

    /// Records that the operator leaves `value` in the tensor `name`.
    pub(super) fn write(&self, name: &'static str, value: Value) {
        self.writes.borrow_mut().push((name, value));
    }

    /// Every argument in order, for Python's own operators, which do not name theirs.
    pub(super) fn all(&self) -> Vec<Arg> {
        self.given.iter().inspect(|given| given.2.set(true)).map(|given| given.1.clone()).collect()
    }

    /// The first argument, which is the tensor that the operator works on.
    pub(super) fn x(&self) -> Result<Value> {
        self.tensor(self.given.first().map_or("self", |given| given.0))
    }

    /// Whether the node lists the argument at all, which a device or a format needs.
    pub(super) fn names(&self, name: &str) -> bool {
        self.given.iter().any(|given| given.0 == name)
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.given.iter().any(|given| given.0 == name && given.1 != Arg::None)
    }

    /// An argument of any kind, or [`Arg::None`].
    pub(super) fn arg(&self, name: &str) -> Arg {
        self.arg_or(name, Arg::None)
    }

    pub(super) fn arg_or(&self, name: &str, default: impl Into<Arg>) -> Arg {
        self.take(name, |arg| (*arg != Arg::None).then(|| arg.clone())).unwrap_or(default.into())
    }

    pub(super) fn tensor(&self, name: &str) -> Result<Value> {
        self.optional(name).ok_or_else(|| invalid(format!("`{name}` must be a tensor")))
    }

    pub(super) fn optional(&self, name: &str) -> Option<Value> {
        self.take(name, Arg::as_value)
    }

    pub(super) fn tensors(&self, name: &str) -> Vec<Value> {
        self.optional_tensors(name).into_iter().flatten().collect()
    }

    pub(super) fn optional_tensors(&self, name: &str) -> Vec<Option<Value>> {
        let list = self.take(name, |arg| match arg {
            Arg::Tensors(values) => Some(values.iter().copied().map(Some).collect()),
            Arg::OptionalTensors(values) => Some(values.clone()),
            _ => None,
        });
        list.unwrap_or_default()
    }

    pub(super) fn size(&self, name: &str) -> Option<Size> {
        self.take(name, |arg| if let Arg::Int(size) = arg { Some(size.clone()) } else { None })
    }

    pub(super) fn size_or(&self, name: &str, default: impl Into<Size>) -> Size {
        self.size(name).unwrap_or_else(|| default.into())
    }

    /// A list of integers that may be dynamic. One integer counts as a list, and none as empty.
    pub(super) fn sizes(&self, name: &str) -> Vec<Size> {
        let is_list = |arg: &Arg| matches!(arg, Arg::Int(_) | Arg::Ints(_));
        self.take(name, |arg| is_list(arg).then(|| arg.sizes().to_vec())).unwrap_or_default()
    }

    pub(super) fn int(&self, name: &str, default: i64) -> i64 {
        let read = |arg: &Arg| if let Arg::Int(size) = arg { small(size) } else { None };
        self.take(name, read).unwrap_or(default)
    }

    /// As [`sizes`](Self::sizes), for integers that must be fixed.
    pub(super) fn ints(&self, name: &str) -> Vec<i64> {
        let read = |arg: &Arg| match arg {
            Arg::Int(_) | Arg::Ints(_) => arg.sizes().iter().map(small).collect(),
            _ => None,
        };
        self.take(name, read).unwrap_or_default()
    }

    /// One integer for each of `count` spatial dimensions, where a single one stands for all.
    pub(super) fn spatial(&self, name: &str, count: usize, default: i64) -> Result<Vec<i64>> {
        match self.ints(name)[..] {
            [] => Ok(vec![default; count]),
            [all] => Ok(vec![all; count]),
            ref each if each.len() == count => Ok(each.to_vec()),
            _ => Err(invalid(format!("`{name}` must have 1 or {count} entries"))),
        }
    }

    pub(super) fn float(&self, name: &str, default: f64) -> f64 {
        self.take(name, Arg::as_float).unwrap_or(default)
    }

    pub(super) fn floats(&self, name: &str) -> Vec<f64> {
        let read = |arg: &Arg| match arg {
            Arg::Floats(numbers) => Some(numbers.clone()),
            _ => arg.as_float().map(|number| vec![number]),
        };
        self.take(name, read).unwrap_or_default()
    }

    /// A flag that is off by default.
    pub(super) fn flag(&self, name: &str) -> bool {
        self.flag_or(name, false)
    }

    pub(super) fn flag_or(&self, name: &str, default: bool) -> bool {
        self.take(name, Arg::as_bool).unwrap_or(default)
    }

    pub(super) fn text<'s>(&'s self, name: &str, default: &'s str) -> &'s str {
        let read = |arg: &'s Arg| if let Arg::Str(text) = arg { Some(&**text) } else { None };
        self.take(name, read).unwrap_or(default)
    }

    /// `text` with each of the archive's symbols as callers know it.
    pub(super) fn spell_out(&self, text: &str) -> String {
        self.symbols.spell_out(text)
    }

    fn result(&self) -> Result<&TensorMeta> {
        self.result.ok_or_else(|| invalid("the type of the result is not recorded"))
    }

    /// The recorded element type of the first result. It settles `dtype` and its defaults.
    pub(super) fn dtype(&self) -> Result<ScalarType> {
        self.result()?.dtype.scalar_type().map_err(invalid)
    }

    /// What is recorded about the first argument, such as its strides in PyTorch.
    pub(super) fn input(&self) -> Result<&TensorMeta> {
        self.input.ok_or_else(|| invalid("the type of the input is not recorded"))
    }

    pub(super) fn resolve(&self, recorded: Option<&SymInt>) -> Result<Size> {
        let size = recorded.and_then(|size| self.symbols.resolve(size));
        size.ok_or_else(|| invalid("a size that must be known depends on data"))
    }

    /// The recorded size of one dimension of the first result, for what arguments do not tell.
    pub(super) fn result_size(&self, dim: usize) -> Result<Size> {
        self.resolve(self.result()?.sizes.get(dim))
    }

    pub(super) fn result_sizes(&self) -> Result<Vec<Size>> {
        self.result()?.sizes.iter().map(|size| self.resolve(Some(size))).collect()
    }

    /// The bounds of a dimension of the first result that depends on data.
    pub(super) fn result_range(&self, dim: usize) -> Result<RangeInclusive<i64>> {
        let size = self.result()?.sizes.get(dim);
        Ok(self.symbols.range(size.ok_or_else(|| invalid("the result lacks a dimension"))?))
    }
}
