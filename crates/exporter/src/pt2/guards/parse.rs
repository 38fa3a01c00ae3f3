//! Reads the part of Python in which PyTorch prints guards, such as `L['x'].size()[0] % 4 == 0`.

use unladen_program::description::{Expression, Function};

type Result<T> = std::result::Result<T, String>;
type Resolve<'a> = dyn FnMut(Reference) -> Result<Expression> + 'a;

/// The most parentheses and operators that may be open at once.
const MAX_NESTING: usize = 100;

/// Where the spelling of one starts with that of another, the longer comes first.
const INFIX: [Function; 18] = {
    use Function::*;
    [Or, And, Eq, Ne, Le, Ge, Lt, Gt, BitOr, BitXor, BitAnd, Add, Sub, Pow, Mul, FloorDiv, Div, Mod]
};

/// Something that a guard reads of an argument.
pub(super) struct Reference {
    /// The argument's name, and then the keys, indices and fields that lead into it.
    pub(super) path: Vec<String>,
    pub(super) property: Property,
}

pub(super) enum Property {
    Value,
    Size(usize),
    Stride(usize),
    Offset,
}

/// The expression that is all of `code`, or what is wrong with it.
pub(super) fn parse(code: &str, resolve: &mut Resolve<'_>) -> Result<Expression> {
    let mut parser = Parser { rest: code, nesting: 0, resolve };
    let expression = parser.conditional()?.expression;
    if parser.rest.trim_start().is_empty() { Ok(expression) } else { Err(parser.unexpected()) }
}

/// An expression, with its depth at hand.
struct Parsed {
    expression: Expression,
    depth: usize,
}

impl Parsed {
    fn leaf(expression: Expression) -> Self {
        Self { expression, depth: 1 }
    }

    fn call(function: Function, operands: Vec<Self>) -> Result<Self> {
        let depth = 1 + operands.iter().map(|operand| operand.depth).max().unwrap_or(0);
        if depth > Expression::MAX_DEPTH {
            return Err(too_deep());
        }
        let operands = operands.into_iter().map(|operand| operand.expression).collect();
        Ok(Self { expression: Expression::Call(function, operands), depth })
    }
}

fn too_deep() -> String {
    "it is nested too deeply".into()
}

fn operator(function: Function) -> (&'static str, u8) {
    function.operator().unwrap_or_default()
}

fn is_comparison(function: Function) -> bool {
    operator(function).1 == operator(Function::Eq).1
}

fn is_in_name(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}

struct Parser<'a, 'r> {
    rest: &'a str,
    nesting: usize,
    resolve: &'a mut Resolve<'r>,
}

impl<'a> Parser<'a, '_> {
    fn conditional(&mut self) -> Result<Parsed> {
        let yes = self.operation(0)?;
        if !self.take("if") {
            return Ok(yes);
        }
        let condition = self.operation(0)?;
        self.expect("else")?;
        Parsed::call(Function::If, vec![condition, yes, self.nested(Self::conditional)?])
    }

    /// Operands with the operators between them that bind at least as tightly as `level`.
    fn operation(&mut self, level: u8) -> Result<Parsed> {
        let mut left = self.nested(Self::operand)?;
        while let Some(function) = self.next_infix().filter(|&it| operator(it).1 >= level) {
            let (text, own) = operator(function);
            // Only powers group to the right.
            let inner = if function == Function::Pow { own } else { own + 1 };
            let mut operands = vec![left];
            while self.next_infix() == Some(function) && self.take(text) {
                operands.push(self.nested(|parser| parser.operation(inner))?);
                if is_comparison(function) && self.next_infix().is_some_and(is_comparison) {
                    return Err("it chains comparisons".into());
                }
            }
            left = Parsed::call(function, operands)?;
        }
        Ok(left)
    }

    fn operand(&mut self) -> Result<Parsed> {
        for function in [Function::Not, Function::Neg] {
            let (text, level) = operator(function);
            if self.take(text) {
                let operand = self.operation(level)?;
                return match (function, &operand.expression) {
                    (Function::Neg, &Expression::Int(number @ 0..)) => {
                        Ok(Parsed::leaf(Expression::Int(-number)))
                    }
                    _ => Parsed::call(function, vec![operand]),
                };
            }
        }
        if self.take("(") {
            let inner = self.conditional()?;
            self.expect(")")?;
            return Ok(inner);
        }
        if self.take("L") {
            let reference = self.reference()?;
            return (self.resolve)(reference).map(Parsed::leaf);
        }
        if self.rest.starts_with(|letter: char| letter.is_ascii_digit()) {
            return self.number().map(Parsed::leaf);
        }
        match self.take_while(|letter| is_in_name(letter) || letter == '.') {
            "" => Err(self.unexpected()),
            "True" => Ok(Parsed::leaf(Expression::Int(1))),
            "False" => Ok(Parsed::leaf(Expression::Int(0))),
            "inf" | "math.inf" => Ok(Parsed::leaf(Expression::Float(f64::INFINITY.into()))),
            name => self.call(name),
        }
    }

    fn number(&mut self) -> Result<Expression> {
        let mut previous = ' ';
        let text = self.take_while(|letter| {
            let is_exponent_sign = previous == 'e' && matches!(letter, '+' | '-');
            previous = letter;
            letter.is_ascii_digit() || matches!(letter, '.' | 'e') || is_exponent_sign
        });
        let number = if text.contains(['.', 'e']) {
            text.parse::<f64>().ok().map(|float| Expression::Float(float.into()))
        } else {
            text.parse().ok().map(Expression::Int)
        };
        number.ok_or_else(|| "a number is invalid or too large".into())
    }

    fn call(&mut self, name: &str) -> Result<Parsed> {
        let (function, counts) = match name {
            "max" | "torch.sym_max" => (Function::Max, 2..=usize::MAX),
            "min" | "torch.sym_min" => (Function::Min, 2..=usize::MAX),
            "abs" => (Function::Abs, 1..=1),
            "math.floor" => (Function::Floor, 1..=1),
            "math.ceil" => (Function::Ceil, 1..=1),
            "math.trunc" | "int" | "torch.sym_int" => (Function::Trunc, 1..=1),
            "round" => (Function::Round, 1..=1),
            "float" | "torch.sym_float" => (Function::Float, 1..=1),
            "math.sqrt" | "torch._sym_sqrt" => (Function::Sqrt, 1..=1),
            "math.log2" => (Function::Log2, 1..=1),
            "torch.sym_not" => (Function::Not, 1..=1),
            "torch.sym_ite" => (Function::If, 3..=3),
            _ => return Err(format!("`{name}` is not supported")),
        };
        self.expect("(")?;
        let mut operands = vec![self.conditional()?];
        while self.take(",") {
            operands.push(self.conditional()?);
        }
        self.expect(")")?;
        if !counts.contains(&operands.len()) {
            return Err(format!("`{name}` of {} numbers is not supported", operands.len()));
        }
        Parsed::call(function, operands)
    }

    /// What follows `L`, the dictionary of arguments.
    fn reference(&mut self) -> Result<Reference> {
        let mut path = Vec::new();
        let property = loop {
            if self.take(".size()") {
                break Property::Size(self.index()?);
            } else if self.take(".stride()") {
                break Property::Stride(self.index()?);
            } else if self.take(".storage_offset()") {
                break Property::Offset;
            } else if self.take(".") {
                path.push(self.take_while(is_in_name).to_owned());
            } else if self.rest.starts_with('[') {
                path.push(self.key()?.to_owned());
            } else {
                break Property::Value;
            }
        };
        Ok(Reference { path, property })
    }

    fn index(&mut self) -> Result<usize> {
        self.key()?.parse().map_err(|_| "a dimension is not a number".into())
    }

    /// What stands in brackets, less its quotes.
    fn key(&mut self) -> Result<&'a str> {
        self.expect("[")?;
        let quote = ["'", "\""].into_iter().find(|quote| self.take(quote)).unwrap_or("");
        let end = format!("{quote}]");
        let (key, rest) = self.rest.split_once(&end).ok_or_else(|| self.unexpected())?;
        self.rest = rest;
        Ok(key)
    }

    fn nested(&mut self, read: impl FnOnce(&mut Self) -> Result<Parsed>) -> Result<Parsed> {
        if self.nesting == MAX_NESTING {
            return Err(too_deep());
        }
        self.nesting += 1;
        let parsed = read(self);
        self.nesting -= 1;
        parsed
    }

    fn next_infix(&mut self) -> Option<Function> {
        INFIX.into_iter().find(|&function| self.after(operator(function).0).is_some())
    }

    /// What follows `token`, if that comes next and is not the start of a longer name.
    fn after(&mut self, token: &str) -> Option<&'a str> {
        self.rest = self.rest.trim_start();
        let rest = self.rest.strip_prefix(token)?;
        (!token.ends_with(is_in_name) || !rest.starts_with(is_in_name)).then_some(rest)
    }

    fn take(&mut self, token: &str) -> bool {
        self.after(token).inspect(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, token: &str) -> Result<()> {
        if self.take(token) { Ok(()) } else { Err(self.unexpected()) }
    }

    fn take_while(&mut self, mut wanted: impl FnMut(char) -> bool) -> &'a str {
        let len = self.rest.find(|letter| !wanted(letter)).unwrap_or(self.rest.len());
        let (taken, rest) = self.rest.split_at(len);
        self.rest = rest;
        taken
    }

    fn unexpected(&self) -> String {
        match self.rest.chars().take(20).collect::<String>() {
            next if next.is_empty() => "it ends too soon".into(),
            next => format!("it is not understood from {next:?} on"),
        }
    }
}

#[cfg(test)]
mod tests {
    use unladen_program::description::Variable;

    use super::*;

    /// `N` stands for a size.
    fn read(code: &str) -> Result<Expression> {
        parse(&code.replace('N', "L['x'][0].field.size()[1]"), &mut |reference| {
            assert_eq!(reference.path, ["x", "0", "field"]);
            let Property::Size(dim) = reference.property else { return Err("no size".into()) };
            Ok(Expression::Of(Variable { input: 0, dim: Some(dim) }))
        })
    }

    fn holds_for_seven(code: &str) -> bool {
        read(code).unwrap().holds(&mut |_| Some(7))
    }

    #[test]
    fn guards_mean_what_they_mean_in_python() {
        let sum = format!("{} == 7000", ["N"; 1000].join(" + "));
        for code in [
            "(-1) + N >= 6 and 2*N // 4*3 == 9 and N - 2 - 1 == 4",
            "(-N) // 2 == -4 and (-N) % 4 == 1 and N % (-4) == -1",
            "-N ** 2 == -49 and 2 ** 3 ** 2 == 512 and 2 ** -1 == 0.5",
            "N / 2 == 3.5 and round(N / 2) == 4 and round(2.5) == 2 and 7.5 // -2 == -4",
            "math.trunc(1.5*torch.sym_float(N)) == 10 and math.ceil(N*1e-1) == 1",
            "torch.sym_max(1, N // 2) == min(3, N, 9) and abs(2 - N) == 5",
            "not (N == 1) and (N == 7 or 1 // 0 == 0) and N < math.inf",
            "(1 if N > 9 else 2 if N > 4 else 3) == 2",
            "N & 3 | 8 ^ 1 == 11 and math.floor(torch._sym_sqrt(N)) == math.log2(4)",
            &sum,
        ] {
            assert!(holds_for_seven(code), "{code}");
            assert!(!holds_for_seven(&format!("not ({code})")), "{code}");
        }
        for undefined in ["1 % (N - 7) == 0", "not 1 / (N - 7)", "N ** 99 > 0"] {
            assert!(!holds_for_seven(undefined), "{undefined}");
        }
    }

    #[test]
    fn a_guard_is_shown_with_only_the_parentheses_that_it_needs() {
        let guard = read("((2*(N // 2)) % 3) != (N - (1 + N)) or not (max(N, 2) > 1)").unwrap();
        let text = guard.to_text(&|variable| variable.to_text("x")).replace("x.shape[1]", "N");
        assert_eq!(text, "2 * (N // 2) % 3 != N - (1 + N) or not max(N, 2) > 1");
    }

    #[test]
    fn what_is_not_understood_is_refused() {
        let deep =
            ["(", "-", "not ", "2 ** ", "1 if 1 else ", "1 + 1 - "].map(|it| it.repeat(9999) + "1");
        let others = ["math.cos(N) > 0", "1 < N < 9", "round(N, 2)", "N >", "N 1", "L['x", ""];
        for code in deep.iter().map(String::as_str).chain(others) {
            assert!(read(code).is_err(), "{code}");
        }
    }
}
