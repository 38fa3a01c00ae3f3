//! Says what an instruction computes as nodes of the engine, so that it can fuse with its neighbours.
//!
//! A lift is a function of a [`Lifter`], named in the operator's row. It gives `None` for whatever
//! it does not cover, invalid arguments included, and the operator then runs by itself. Lifts compute
//! in `f32`, and also move 16-bit floats and truth values.

mod elementwise;
mod images;
mod lifter;
mod moves;
mod products;
mod rows;

pub(crate) use self::elementwise::*;
pub(crate) use self::images::*;
pub(crate) use self::lifter::Lifter;
pub(crate) use self::moves::*;
pub(crate) use self::products::*;
pub(crate) use self::rows::*;

/// Adds an instruction's nodes to the lifter.
pub(crate) type Lifting = fn(&mut Lifter<'_, '_>) -> Option<()>;
