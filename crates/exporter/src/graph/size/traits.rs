//! Operators, conversions and text for sizes.

use std::fmt;
use std::ops::{Add, Mul, Neg, Sub};

use super::{Atom, Repr, Size, SymbolSource};

macro_rules! arithmetic {
    ($($trait:ident $method:ident $checked:ident),*) => {$(
        impl<T: Into<Size>> $trait<T> for &Size {
            type Output = Size;
            fn $method(self, other: T) -> Size {
                self.$checked(&other.into()).unwrap_or(Size(Repr::Invalid))
            }
        }
        impl<T: Into<Size>> $trait<T> for Size {
            type Output = Size;
            fn $method(self, other: T) -> Size {
                (&self).$method(other)
            }
        }
    )*};
}
arithmetic!(Add add plus, Sub sub minus, Mul mul times);

impl Neg for &Size {
    type Output = Size;
    fn neg(self) -> Size {
        self * -1
    }
}

impl From<i64> for Size {
    fn from(value: i64) -> Self {
        Self(Repr::Fixed(value))
    }
}

impl From<i32> for Size {
    fn from(value: i32) -> Self {
        i64::from(value).into()
    }
}

impl From<usize> for Size {
    fn from(value: usize) -> Self {
        Self(i64::try_from(value).map_or(Repr::Invalid, Repr::Fixed))
    }
}

impl<T: Clone + Into<Size>> From<&T> for Size {
    fn from(value: &T) -> Self {
        value.clone().into()
    }
}

impl PartialEq<i64> for Size {
    fn eq(&self, other: &i64) -> bool {
        self.fixed() == Some(*other)
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sum = match &self.0 {
            Repr::Fixed(value) => return write!(f, "{value}"),
            Repr::Invalid => return f.write_str("an overflowed size"),
            Repr::Sum(sum) => sum,
        };
        let terms = sum.terms.iter().rev().map(|(atoms, &coefficient)| {
            let number = (coefficient != 1 || atoms.is_empty()).then(|| coefficient.to_string());
            number
                .into_iter()
                .chain(atoms.iter().map(Atom::to_string))
                .collect::<Vec<_>>()
                .join("*")
        });
        f.write_str(&terms.collect::<Vec<_>>().join(" + "))
    }
}

impl fmt::Debug for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for Atom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Symbol(symbol) => match symbol.source {
                SymbolSource::Declared(index) => write!(f, "s{index}"),
                SymbolSource::Integer(value) => write!(f, "{value}"),
                SymbolSource::Extent(value, dim) => write!(f, "size({value}, {dim})"),
            },
            Self::Apply(function, a, b) => write!(f, "{function:?}({a}, {b})"),
        }
    }
}
