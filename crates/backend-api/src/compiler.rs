//! The seam between the runtime and a compiler, which makes one step of several instructions.
//!
//! An operator or a backend *lifts* an instruction into a form that only the compiler reads. The
//! runtime gathers neighbouring ones into a *region*, and says how their tensors connect.

use std::any::Any;
use std::sync::Arc;

use unladen_tensor::store::Argument;
use unladen_tensor::{Bytes, Layout, Scalar};

use crate::{Delegate, InitContext, Result};

/// Compiles regions.
pub trait Compiler: Send + Sync {
    /// A delegate whose arguments are those that the region's [bindings](Reach::Argument) number.
    fn compile(&self, region: Region<'_>, context: &InitContext<'_>) -> Result<Arc<dyn Delegate>>;
}

/// An instruction that may be lifted.
pub struct LiftCall<'a> {
    /// The numbers of its values.
    pub arguments: &'a [usize],
    /// Describes the value with a number.
    pub describe: &'a dyn Fn(usize) -> Known<'a>,
}

/// What holds for a value in every call.
#[derive(Clone, Copy, Debug)]
pub enum Known<'a> {
    /// It is an omitted optional.
    None,
    /// It is this number.
    Scalar(Scalar),
    /// It is an integer that a call computes.
    Size,
    /// It is this string.
    Text(&'a str),
    /// It is a list of the integers or the tensors with these numbers.
    List(&'a [usize]),
    /// It is a tensor.
    Tensor {
        /// The sizes of a dynamic tensor are upper bounds.
        layout: &'a Layout,
        /// Whether its shape can change.
        is_dynamic: bool,
        /// Its bytes, if they never change. They must not be read yet.
        constant: Option<&'a Bytes>,
    },
    /// Nothing is certain.
    Unknown,
}

/// A lifted instruction.
pub struct Lift {
    /// What it computes, in the compiler's own terms.
    pub body: Box<dyn Any>,
    /// The values that the body reads and writes. It may leave out outputs, and then serves only
    /// where nothing reads those.
    pub operands: Vec<Argument>,
    /// When it is worth compiling.
    pub gain: Gain,
}

/// When a lifted instruction is worth compiling.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gain {
    /// Beside its readers, since it only presents its input in another way.
    WithReaders,
    /// Beside any other.
    WithNeighbours,
    /// Even alone.
    Always,
}

/// Lifted instructions that become one step, in an order in which they can run.
pub struct Region<'a> {
    /// One for each instruction.
    pub parts: Vec<Part<'a>>,
}

/// One instruction of a [`Region`].
pub struct Part<'a> {
    /// Its number in the method.
    pub instruction: usize,
    /// Its operator or backend.
    pub name: Arc<str>,
    /// See [`Lift::body`].
    pub body: Box<dyn Any>,
    /// One for each of [`Lift::operands`].
    pub bindings: Vec<Binding<'a>>,
}

/// What an operand is.
#[derive(Clone, Copy, Debug)]
pub struct Binding<'a> {
    /// Its number among the method's values.
    pub value: usize,
    /// Its declared layout, if it is a tensor.
    pub layout: Option<&'a Layout>,
    /// Where it is.
    pub reach: Reach,
}

/// Where an operand of a [`Part`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// It is the region's argument at this position.
    Argument(usize),
    /// It passes from one part to another.
    Inside,
    /// It is a run of the elements of a value that an earlier part writes.
    Window {
        /// That value.
        of: usize,
        /// The first element.
        offset: usize,
    },
}

/// How errors name an instruction.
pub fn instruction_label(number: usize, name: &str) -> String {
    format!("instruction {number} ({})", name.escape_debug())
}
