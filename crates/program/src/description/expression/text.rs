//! Expressions as Python spells them.

use super::{Expression, Function, Variable};

impl Function {
    /// Python's operator, with a number that is higher for one that binds more tightly.
    pub fn operator(self) -> Option<(&'static str, u8)> {
        Some(match self {
            Self::Or => ("or", 1),
            Self::And => ("and", 2),
            Self::Not => ("not", 3),
            Self::Eq => ("==", 4),
            Self::Ne => ("!=", 4),
            Self::Lt => ("<", 4),
            Self::Le => ("<=", 4),
            Self::Gt => (">", 4),
            Self::Ge => (">=", 4),
            Self::BitOr => ("|", 5),
            Self::BitXor => ("^", 6),
            Self::BitAnd => ("&", 7),
            Self::Add => ("+", 8),
            Self::Sub => ("-", 8),
            Self::Mul => ("*", 9),
            Self::Div => ("/", 9),
            Self::FloorDiv => ("//", 9),
            Self::Mod => ("%", 9),
            Self::Neg => ("-", 10),
            Self::Pow => ("**", 11),
            _ => return None,
        })
    }
}

impl Variable {
    /// Such as `x.shape[1]`, for an input with the name `x`.
    pub fn to_text(self, input: &str) -> String {
        match self.dim {
            Some(dim) => format!("{input}.shape[{dim}]"),
            None => input.to_owned(),
        }
    }
}

impl Expression {
    /// Such as `x.shape[1] % 2 == 0`, where `name` spells each variable.
    pub fn to_text(&self, name: &dyn Fn(Variable) -> String) -> String {
        self.text_within(0, name)
    }

    /// In parentheses, unless it binds at least as tightly as `level`.
    fn text_within(&self, level: u8, name: &dyn Fn(Variable) -> String) -> String {
        let (function, operands) = match self {
            Self::Int(number) => return number.to_string(),
            &Self::Float(number) => return number.into(),
            &Self::Of(variable) => return name(variable),
            Self::Call(function, operands) => (*function, operands),
        };
        let Some((operator, own)) = function.operator() else {
            let operands: Vec<_> = operands.iter().map(|it| it.to_text(name)).collect();
            return call_text(function, &operands);
        };
        let text = match (function, &operands[..]) {
            (Function::Not, [only]) => format!("not {}", only.text_within(own, name)),
            (_, [only]) => format!("{operator}{}", only.text_within(own, name)),
            _ => {
                let groups_to_the_left = matches!(operator, "+" | "-" | "*" | "/" | "//" | "%");
                let mut parts = Vec::new();
                for operand in operands {
                    let level = if parts.is_empty() && groups_to_the_left { own } else { own + 1 };
                    parts.push(operand.text_within(level, name));
                }
                parts.join(&format!(" {operator} "))
            }
        };
        if own < level { format!("({text})") } else { text }
    }
}

fn call_text(function: Function, operands: &[String]) -> String {
    let name = match (function, operands) {
        (Function::If, [condition, yes, no]) => return format!("({yes} if {condition} else {no})"),
        (Function::Min, _) => "min",
        (Function::Max, _) => "max",
        (Function::Abs, _) => "abs",
        (Function::Floor, _) => "floor",
        (Function::Ceil, _) => "ceil",
        (Function::Trunc, _) => "trunc",
        (Function::Round, _) => "round",
        (Function::Float, _) => "float",
        (Function::Sqrt, _) => "sqrt",
        (Function::Log2, _) => "log2",
        _ => "?",
    };
    format!("{name}({})", operands.join(", "))
}
