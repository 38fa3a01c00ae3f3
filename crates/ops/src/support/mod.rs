//! What operators share: views, type promotion, conversions and loops.

mod call;
pub(crate) mod dims;
mod grid;
mod map;
mod number;
pub(crate) mod promote;
mod reader;
mod scratch;
mod stage;
mod view;

pub(crate) use call::Call;
pub(crate) use grid::Grid;
pub(crate) use number::{
    Complex, Domain, Element, Int, Number, Ordered, Real, Truth, add_scaled, refuse_dtype,
    vectorized, with_domain,
};
pub(crate) use view::{Strided, View, ViewMut};

/// Returns an invalid-argument error with a formatted message.
macro_rules! refuse {
    ($($message:tt)+) => {
        return Err($crate::support::invalid(format_args!($($message)+)))
    };
}

/// Like [`refuse!`], unless a condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        match $condition {
            true => {}
            false => $crate::support::refuse!($($message)+),
        }
    };
}
pub(crate) use {ensure, refuse};

#[cold]
#[inline(never)]
pub(crate) fn invalid(message: std::fmt::Arguments<'_>) -> unladen_backend_api::Error {
    unladen_backend_api::Error::invalid_argument(message.to_string())
}
