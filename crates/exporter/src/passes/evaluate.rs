//! Runs one node on constants, with the kernels that the runtime would use.

use std::sync::Arc;

use unladen_ops::internal::Value as Input;
use unladen_tensor::{Bytes, Layout, Scalar, Tensor};
use unladen_threads::Threads;

use crate::graph::{Arg, Graph, Node, Op, Value};
use crate::{Constant, Error, Result};

enum Operand {
    Literal(Literal),
    Tensor(Constant),
    Tensors(Vec<Option<Constant>>),
}

enum Literal {
    None,
    Int(i64),
    Double(f64),
    Bool(bool),
    Text(String),
    Ints(Vec<i64>),
    Doubles(Vec<f64>),
}

impl Operand {
    /// Keys in data files are hashed from this text, so it must stay as it is, to the letter.
    fn spelling(&self) -> String {
        match self {
            Self::Literal(literal) => literal.spelling(),
            Self::Tensor(_) => "tensor".into(),
            Self::Tensors(list) => spell_list(list.iter().map(Option::is_some)),
        }
    }
}

impl Literal {
    fn spelling(&self) -> String {
        match self {
            Self::None => "None".into(),
            Self::Int(number) => format!("Scalar(Int({number}))"),
            Self::Double(number) => format!("Scalar(Double({}))", spell_float(*number)),
            Self::Bool(flag) => format!("Scalar(Bool({flag}))"),
            Self::Text(text) => format!("Text(\"{}\")", text.escape_default()),
            Self::Ints(numbers) => format!("Ints({})", spell_list(numbers)),
            Self::Doubles(numbers) => {
                format!("Doubles({})", spell_list(numbers.iter().copied().map(spell_float)))
            }
        }
    }

    fn to_input(&self) -> Input {
        match self {
            Self::None => Input::None,
            Self::Int(number) => Input::Scalar(Scalar::Int(*number)),
            Self::Double(number) => Input::Scalar(Scalar::Double(*number)),
            Self::Bool(flag) => Input::Scalar(Scalar::Bool(*flag)),
            Self::Text(text) => Input::Text(text.clone()),
            Self::Ints(numbers) => Input::Ints(numbers.clone()),
            Self::Doubles(numbers) => Input::Doubles(numbers.clone()),
        }
    }
}

fn spell_list(items: impl IntoIterator<Item = impl ToString>) -> String {
    format!("[{}]", Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(", "))
}

/// The fewest digits that give `number` back, with a point or an exponent.
fn spell_float(number: f64) -> String {
    if number != 0.0 && !(1e-4..1e16).contains(&number.abs()) {
        format!("{number:e}")
    } else if number.fract() == 0.0 {
        format!("{number:.1}")
    } else {
        number.to_string()
    }
}

/// A call whose arguments are all known.
pub(super) struct Evaluation {
    kernel: String,
    operands: Vec<Operand>,
    results: Vec<Layout>,
}

impl Evaluation {
    /// The call that `node` makes, if it is of a stock kernel and nothing in it is dynamic.
    pub(super) fn new(
        graph: &Graph,
        node: &Node,
        lookup: &dyn Fn(Value) -> Option<Constant>,
    ) -> Option<Arc<Self>> {
        let layout = |&result: &Value| {
            let ty = graph.tensor(result)?;
            Layout::new(ty.dtype, ty.fixed_shape()?).ok()
        };
        let mut call = Self {
            kernel: String::new(),
            operands: node.args.iter().map(|arg| operand(arg, lookup)).collect::<Option<_>>()?,
            results: node.results.iter().map(layout).collect::<Option<_>>()?,
        };
        call.kernel = match node.op {
            Op::Linear | Op::MatMul | Op::Mm | Op::Bmm if !call.is_plain_product() => return None,
            Op::Linear => "aten::linear.out".into(),
            Op::MatMul => call.merge_batches().map(|()| "aten::bmm.out".into())?,
            Op::Custom(_) => return None,
            _ => node.op.kernel().map(|(name, overload)| format!("{name}.{overload}"))?,
        };
        Some(Arc::new(call))
    }

    /// Whether the factors have one type, and are not a low-rank form of something much larger.
    fn is_plain_product(&self) -> bool {
        self.inputs().iter().all(|input| input.dtype() == self.results[0].dtype())
            && self.result_bytes() <= self.input_bytes().saturating_mul(2)
    }

    /// Gives every tensor exactly one dimension before its last two.
    fn merge_batches(&mut self) -> Option<()> {
        let merged = |shape: &[usize]| {
            let (batches, &[rows, columns]) = shape.split_last_chunk()?;
            Some([batches.iter().product(), rows, columns])
        };
        for operand in &mut self.operands {
            let Operand::Tensor(factor) = operand else { return None };
            *factor = factor.reshape(&merged(factor.shape())?).ok()?;
        }
        let result = &mut self.results[0];
        *result = Layout::new(result.dtype(), merged(result.shape())?).ok()?;
        Some(())
    }

    pub(super) fn input_bytes(&self) -> usize {
        self.inputs().iter().map(Constant::byte_len).fold(0, usize::saturating_add)
    }

    pub(super) fn result_bytes(&self) -> usize {
        self.results.iter().map(Layout::byte_len).fold(0, usize::saturating_add)
    }

    /// The results, as recipes that make the call whenever their bytes are needed.
    pub(super) fn deferred(self: &Arc<Self>) -> Result<Vec<Constant>> {
        let inputs = self.inputs();
        let defer = |(index, layout): (usize, &Layout)| {
            let call = Arc::clone(self);
            let compute = Arc::new(move || Ok(call.run()?[index].bytes().clone()));
            Constant::computed(*layout, &self.describe(index), &inputs, compute)
        };
        self.results.iter().enumerate().map(defer).collect()
    }

    /// The results, from making the call now.
    pub(super) fn evaluated(&self) -> Result<Vec<Constant>> {
        let inputs = self.inputs();
        let keep = |(index, (tensor, layout)): (usize, (Tensor, &Layout))| {
            // A copy, since a kernel's result takes whole pages however small it is.
            let bytes = Bytes::from(tensor.bytes().to_vec());
            if inputs.iter().all(Constant::is_literal) {
                return Constant::literal(layout.dtype(), layout.shape(), bytes);
            }
            let compute = Arc::new(move || Ok(bytes.clone()));
            Constant::computed(*layout, &self.describe(index), &inputs, compute)
        };
        self.run()?.into_iter().zip(&self.results).enumerate().map(keep).collect()
    }

    /// All but its tensors that decides the result at `index`.
    fn describe(&self, index: usize) -> String {
        let operands = Vec::from_iter(self.operands.iter().map(Operand::spelling));
        format!("{}({})[{index}]", self.kernel, operands.join(", "))
    }

    fn inputs(&self) -> Vec<Constant> {
        let constants = |operand: &Operand| match operand {
            Operand::Literal(_) => Vec::new(),
            Operand::Tensor(constant) => vec![constant.clone()],
            Operand::Tensors(list) => list.iter().flatten().cloned().collect(),
        };
        self.operands.iter().flat_map(constants).collect()
    }

    fn run(&self) -> Result<Vec<Tensor>> {
        let input = |operand: &Operand| match operand {
            Operand::Literal(literal) => Ok(literal.to_input()),
            Operand::Tensor(constant) => constant.to_tensor().map(Input::Tensor),
            Operand::Tensors(list) => {
                let tensors =
                    list.iter().map(|it| it.as_ref().map(Constant::to_tensor).transpose());
                tensors.collect::<Result<_>>().map(Input::Tensors)
            }
        };
        let inputs = self.operands.iter().map(input).collect::<Result<Vec<_>>>()?;
        let failed = |problem| Error::Constant(format!("cannot fold a constant: {problem}"));
        let tensors = unladen_ops::internal::evaluate(
            &self.kernel,
            &inputs,
            &self.results,
            &Threads::serial(),
        )
        .map_err(|error| failed(error.to_string()))?;
        if tensors.iter().map(Tensor::layout).ne(&self.results) {
            return Err(failed(format!("{} did not give {:?}", self.kernel, self.results)));
        }
        Ok(tensors)
    }
}

fn operand(arg: &Arg, lookup: &dyn Fn(Value) -> Option<Constant>) -> Option<Operand> {
    let list = |values: &mut dyn Iterator<Item = Option<Value>>| {
        let constants = values.map(|value| value.map_or(Some(None), |it| lookup(it).map(Some)));
        constants.collect::<Option<_>>().map(Operand::Tensors)
    };
    Some(Operand::Literal(match arg {
        Arg::Value(value) => return lookup(*value).map(Operand::Tensor),
        Arg::Tensors(values) => return list(&mut values.iter().copied().map(Some)),
        Arg::OptionalTensors(values) => return list(&mut values.iter().copied()),
        Arg::None => Literal::None,
        Arg::Int(size) => Literal::Int(size.fixed()?),
        Arg::Float(number) => Literal::Double(*number),
        Arg::Bool(flag) => Literal::Bool(*flag),
        Arg::Str(text) => Literal::Text(text.clone()),
        Arg::DType(dtype) => Literal::Int(dtype.code().into()),
        Arg::Ints(_) => Literal::Ints(arg.as_ints()?),
        Arg::Floats(numbers) => Literal::Doubles(numbers.clone()),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn literals_are_spelled_as_in_the_keys_of_released_files() {
        let floats = vec![-0.0, 1.0, 0.25, 1e-5, 1e16, f64::NEG_INFINITY, f64::NAN];
        for (literal, text) in [
            (Literal::Doubles(floats), "Doubles([-0.0, 1.0, 0.25, 1e-5, 1e16, -inf, NaN])"),
            (Literal::Int(-3), "Scalar(Int(-3))"),
            (Literal::Ints(vec![1, 2]), "Ints([1, 2])"),
            (Literal::Text("floor".into()), "Text(\"floor\")"),
        ] {
            assert_eq!(literal.spelling(), text);
        }
    }
}
