//! Operators: what runs one instruction.

use std::fmt;

use unladen_tensor::{Access, Args, Layout, Tensor};

use crate::compiler::{Lift, LiftCall};
use crate::{InitContext, Result, RunContext};

/// An operator that programs call by name. [`FnOperator`] makes one from a function.
pub trait Operator: Send + Sync {
    /// What the operator does to each of its parameters.
    fn parameters(&self) -> Parameters;

    /// Settles what it can for one instruction, once, when a method is prepared.
    fn prepare(
        &self,
        call: &OperatorCall<'_>,
        context: &InitContext<'_>,
    ) -> Result<Box<dyn Kernel>>;

    /// The instruction in a form that the registry's compiler takes, if it has one.
    #[doc(hidden)]
    fn lift(&self, _call: &LiftCall<'_>, _context: &InitContext<'_>) -> Option<Lift> {
        None
    }

    /// If its result depends only on those rows of its tables that one argument lists, which
    /// arguments these are. The runtime then verifies no other row.
    fn lookup(&self) -> Option<Lookup> {
        None
    }
}

/// The arguments of an operator that looks up rows.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Lookup {
    /// How many of the first arguments are tables, whose first dimension is indexed.
    pub tables: usize,
    /// The position of the indices.
    pub indices: usize,
}

impl Lookup {
    /// The first `tables` arguments are indexed by the one at `indices`.
    pub const fn new(tables: usize, indices: usize) -> Self {
        Self { tables, indices }
    }
}

/// An operator prepared for one instruction, and shared by all instances of the method.
pub trait Kernel: Send + Sync {
    /// Reads the inputs, and resizes and writes the outputs. It should not allocate.
    fn run(&self, args: &Args<'_>, context: &mut RunContext<'_>) -> Result<()>;
}

/// What is known of an instruction's arguments before it runs.
pub struct OperatorCall<'a> {
    layout: &'a dyn Fn(usize) -> Option<Layout>,
    constant: &'a dyn Fn(usize) -> Option<Tensor>,
}

impl<'a> OperatorCall<'a> {
    #[doc(hidden)]
    pub fn new(
        layout: &'a dyn Fn(usize) -> Option<Layout>,
        constant: &'a dyn Fn(usize) -> Option<Tensor>,
    ) -> Self {
        Self { layout, constant }
    }

    /// The declared layout of a tensor argument. The sizes of a dynamic one are upper bounds.
    pub fn layout(&self, position: usize) -> Option<Layout> {
        (self.layout)(position)
    }

    /// An argument that is the same tensor in every call, such as a weight.
    pub fn constant(&self, position: usize) -> Option<Tensor> {
        (self.constant)(position)
    }
}

impl fmt::Debug for OperatorCall<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OperatorCall").finish_non_exhaustive()
    }
}

/// The access to each parameter of an operator, in schema order, outputs included.
///
/// Programs repeat the return value as one further argument, which operators never see.
///
/// ```
/// # use unladen_backend_api::Parameters;
/// let add = Parameters::out(3); // self, other, alpha, out
/// let topk = Parameters::new().read(5).write(2);
/// let copy_ = Parameters::new().update(1).read(2);
/// assert_eq!([add, topk, copy_].map(|parameters| parameters.as_slice().len()), [4, 7, 3]);
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Parameters {
    access: [Access; Self::MAX],
    len: usize,
}

impl Parameters {
    /// The most parameters that an operator has. Declaring more panics.
    pub const MAX: usize = 32;

    /// No parameters yet.
    pub const fn new() -> Self {
        Self { access: [Access::Read; Self::MAX], len: 0 }
    }

    /// The usual form: `inputs` parameters that are read, and then one output.
    pub const fn out(inputs: usize) -> Self {
        Self::new().read(inputs).write(1)
    }

    /// Appends `count` parameters of [`Access::Read`].
    pub const fn read(self, count: usize) -> Self {
        self.then(Access::Read, count)
    }

    /// Appends `count` parameters of [`Access::Write`].
    pub const fn write(self, count: usize) -> Self {
        self.then(Access::Write, count)
    }

    /// Appends `count` parameters of [`Access::Update`].
    pub const fn update(self, count: usize) -> Self {
        self.then(Access::Update, count)
    }

    /// Appends a result of [`Access::Assign`].
    pub const fn assign(self) -> Self {
        self.then(Access::Assign, 1)
    }

    /// Appends a result of [`Access::View`].
    pub const fn view(self) -> Self {
        self.then(Access::View, 1)
    }

    const fn then(mut self, access: Access, count: usize) -> Self {
        let end = self.len + count;
        while self.len < end {
            self.access[self.len] = access;
            self.len += 1;
        }
        self
    }

    /// The access to each parameter.
    pub fn as_slice(&self) -> &[Access] {
        &self.access[..self.len]
    }
}

impl Default for Parameters {
    fn default() -> Self {
        Self::new()
    }
}

type Run = fn(&Args<'_>, &mut RunContext<'_>) -> Result<()>;

/// An operator that is a plain function, with nothing to prepare.
#[derive(Clone, Copy, Debug)]
pub struct FnOperator {
    parameters: Parameters,
    run: Run,
}

impl FnOperator {
    /// An operator that calls `run`.
    pub const fn new(parameters: Parameters, run: Run) -> Self {
        Self { parameters, run }
    }
}

impl Operator for FnOperator {
    fn parameters(&self) -> Parameters {
        self.parameters
    }

    fn prepare(&self, _: &OperatorCall<'_>, _: &InitContext<'_>) -> Result<Box<dyn Kernel>> {
        Ok(Box::new(self.run))
    }
}

impl<F: Fn(&Args<'_>, &mut RunContext<'_>) -> Result<()> + Send + Sync> Kernel for F {
    fn run(&self, args: &Args<'_>, context: &mut RunContext<'_>) -> Result<()> {
        self(args, context)
    }
}
