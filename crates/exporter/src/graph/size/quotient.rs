//! Simplifies divisions.

use super::{Atom, Function, MAX_WEIGHT, Repr, Size, Terms, floor_div};

impl Size {
    pub(super) fn simplified_quotient(&self, divisor: &Self) -> Option<Self> {
        match (self.fixed(), divisor.fixed()) {
            (_, Some(0)) => Some(Self(Repr::Invalid)),
            (Some(a), Some(b)) => Some(floor_div(a, b).into()),
            (_, Some(b)) if b < 0 => Some((-self).floor_div(b.checked_neg()?)),
            (_, Some(b)) => self.quotient_by_positive(b),
            _ => self.exact_quotient(divisor),
        }
    }

    /// Takes whole multiples out, cancels common factors and merges nested divisions, so that a
    /// chain of strided layers stays one short expression.
    fn quotient_by_positive(&self, divisor: i64) -> Option<Self> {
        let (mut whole, mut rest) = (Terms::new(), Terms::new());
        for (atoms, coefficient) in self.terms()? {
            if atoms.is_empty() || coefficient % divisor == 0 {
                whole.insert(atoms.clone(), coefficient.div_euclid(divisor));
                rest.insert(atoms, coefficient.rem_euclid(divisor));
            } else {
                rest.insert(atoms, coefficient);
            }
        }
        let offset = rest.remove(&Vec::new()).unwrap_or(0);
        let common = rest.values().fold(divisor, |common, &coefficient| gcd(common, coefficient));
        rest.values_mut().for_each(|coefficient| *coefficient /= common);
        let (rest, offset, divisor) = (Self::from_terms(rest), offset / common, divisor / common);
        let fraction = match rest.as_atom() {
            _ if rest.fixed().is_some() => 0.into(),
            Some(Atom::Apply(Function::FloorDiv, inner, by)) if by.fixed() > Some(0) => {
                (inner + by * offset).floor_div(by * divisor)
            }
            _ => (rest + offset).apply(Function::FloorDiv, divisor.into()),
        };
        Some(Self::from_terms(whole) + fraction)
    }

    /// Polynomial long division, if it leaves nothing over.
    fn exact_quotient(&self, divisor: &Self) -> Option<Self> {
        let leading = |size: &Self| {
            size.terms()?.into_iter().max_by(|a, b| (a.0.len(), &a.0).cmp(&(b.0.len(), &b.0)))
        };
        let (factors, by) = leading(divisor)?;
        let (mut quotient, mut rest) = (Self::from(0), self.clone());
        for _ in 0..MAX_WEIGHT {
            if rest == 0 {
                return Some(quotient);
            }
            let (mut atoms, coefficient) = leading(&rest)?;
            for factor in &factors {
                atoms.remove(atoms.iter().position(|atom| atom == factor)?);
            }
            if coefficient.checked_rem(by)? != 0 {
                return None;
            }
            let step = Self::from_terms(Terms::from([(atoms, coefficient / by)]));
            rest = rest - &step * divisor;
            quotient = quotient + step;
        }
        None
    }
}

/// The greatest common divisor of a positive `a` and any `b`.
fn gcd(a: i64, b: i64) -> i64 {
    match b.rem_euclid(a) {
        0 => a,
        rest => gcd(rest, a),
    }
}
