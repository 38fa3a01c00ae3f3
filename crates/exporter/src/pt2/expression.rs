//! Sizes as the archive spells them, such as `Mul(Integer(2), Symbol('s0', integer=True))`.

use crate::graph::Size;

const MAX_DEPTH: usize = 64;

/// The size that `text` describes, if every function and symbol in it is known.
pub(super) fn parse(text: &str, symbol: &mut dyn FnMut(&str) -> Option<Size>) -> Option<Size> {
    let mut parser = Parser { rest: text, symbol };
    let size = parser.term(0)?.whole()?;
    (parser.rest.is_empty() && size.is_valid()).then_some(size)
}

/// The name of the symbol that is all of `text`.
pub(super) fn lone_symbol(text: &str) -> Option<&str> {
    Some(text.strip_prefix("Symbol('")?.split_once('\'')?.0)
}

/// `size · factor`, rounded down, as PyTorch scales a dimension.
pub(super) fn scale(size: &Size, factor: f64) -> Option<Size> {
    match size.fixed() {
        Some(size) => Some(((size as f64 * factor).floor() as i64).into()),
        None => Some(Ratio::from(size.clone()).times(Ratio::of_float(factor)?).floor()),
    }
}

/// Sizes are scaled by floats on their way to other sizes, so each step is kept as a fraction.
struct Ratio {
    above: Size,
    below: Size,
}

impl From<Size> for Ratio {
    fn from(above: Size) -> Self {
        Self { above, below: 1.into() }
    }
}

impl Ratio {
    /// The simple fraction that `number` was written as, such as 1/3.
    fn of_float(number: f64) -> Option<Self> {
        (1..=10_000_i64).find_map(|below| {
            let above = (number * below as f64).round();
            let exact = above / below as f64 == number && above.abs() < 1e15;
            exact.then(|| Self { above: (above as i64).into(), below: below.into() })
        })
    }

    fn plus(self, other: Self) -> Self {
        let above = self.above * &other.below + other.above * &self.below;
        Self { above, below: self.below * other.below }
    }

    fn times(self, other: Self) -> Self {
        Self { above: self.above * other.above, below: self.below * other.below }
    }

    fn inverse(self) -> Self {
        Self { above: self.below, below: self.above }
    }

    fn floor(self) -> Size {
        self.above.floor_div(self.below)
    }

    fn whole(self) -> Option<Size> {
        let quotient = self.above.floor_div(&self.below);
        (&quotient * self.below == self.above).then_some(quotient)
    }
}

struct Parser<'a> {
    rest: &'a str,
    symbol: &'a mut dyn FnMut(&str) -> Option<Size>,
}

impl<'a> Parser<'a> {
    fn until(&mut self, end: char) -> Option<&'a str> {
        let (taken, rest) = self.rest.split_once(end)?;
        self.rest = rest;
        Some(taken)
    }

    fn term(&mut self, depth: usize) -> Option<Ratio> {
        let function = self.until('(').filter(|_| depth < MAX_DEPTH)?;
        let integer = |text: &str| Some(Size::from(text.trim().parse::<i64>().ok()?));
        match function {
            "Integer" => Some(integer(self.until(')')?)?.into()),
            "Rational" => {
                Some(Ratio { above: integer(self.until(',')?)?, below: integer(self.until(')')?)? })
            }
            "Float" => Ratio::of_float(self.until(')')?.split('\'').nth(1)?.parse().ok()?),
            "Symbol" => {
                let name = self.until(')')?.split('\'').nth(1)?;
                Some((self.symbol)(name)?.into())
            }
            _ => {
                let mut operands = vec![self.term(depth + 1)?];
                while let Some(rest) = self.rest.strip_prefix(", ") {
                    self.rest = rest;
                    operands.push(self.term(depth + 1)?);
                }
                self.rest = self.rest.strip_prefix(')')?;
                apply(function, operands)
            }
        }
    }
}

fn apply(function: &str, operands: Vec<Ratio>) -> Option<Ratio> {
    let mut operands = operands.into_iter();
    let first = operands.next()?;
    let size = match function {
        "Add" => return Some(operands.fold(first, Ratio::plus)),
        "Mul" => return Some(operands.fold(first, Ratio::times)),
        "IntTrueDiv" | "FloatTrueDiv" => return Some(first.times(operands.next()?.inverse())),
        "ToFloat" | "Identity" => return Some(first),
        "FloorToInt" | "floor" => first.floor(),
        "TruncToInt" if first.above.lower() >= 0 && first.below.lower() >= 0 => first.floor(),
        "CeilToInt" | "ceiling" => -&(-&first.above).floor_div(first.below),
        "FloorDiv" | "CleanDiv" => first.times(operands.next()?.inverse()).floor(),
        "Mod" | "PythonMod" => first.whole()?.modulo(operands.next()?.whole()?),
        "Min" => operands.try_fold(first.whole()?, |a, b| Some(a.at_most(b.whole()?)))?,
        "Max" => operands.try_fold(first.whole()?, |a, b| Some(a.at_least(b.whole()?)))?,
        "Pow" | "PowByNatural" => {
            let count = operands.next()?.whole()?.fixed().filter(|n| (0..=16).contains(n))?;
            Size::product(&vec![first.whole()?; count as usize])
        }
        _ => return None,
    };
    Some(size.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn evaluate(text: &str) -> Option<i64> {
        let text = text.replace('N', "Symbol('s0', positive=True, integer=True)");
        parse(&text, &mut |name| (name == "s0").then(|| 7.into()))?.fixed()
    }

    #[test]
    fn expressions_have_their_python_values() {
        assert_eq!(evaluate("Add(Mul(Integer(-2), N), Pow(N, Integer(2)))"), Some(35));
        assert_eq!(evaluate("PythonMod(Mul(Integer(-1), N), Integer(4))"), Some(1));
        assert_eq!(evaluate("CeilToInt(IntTrueDiv(N, Integer(2)))"), Some(4));
        assert_eq!(evaluate("TruncToInt(Mul(Float('1.5', precision=53), ToFloat(N)))"), Some(10));
        assert_eq!(evaluate("Max(Integer(1), FloorDiv(N, Integer(2)), Integer(2))"), Some(3));
    }

    #[test]
    fn what_is_unknown_or_malformed_gives_no_size() {
        let deep = format!("{}N{}", "Add(".repeat(100_000), ")".repeat(100_000));
        for text in ["Symbol('u0')", "Sqrt(N)", "Add(N", "FloorDiv(N, Integer(0))", "", &deep] {
            assert_eq!(evaluate(text), None);
        }
    }
}
