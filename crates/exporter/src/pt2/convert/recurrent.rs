//! Recurrent layers. The inputs of all steps go through one matrix product, and only the state's
//! share is repeated.

use super::movement::flip;
use super::shared::require;
use super::view::{parts, unbind};
use super::*;

pub(super) const OPERATORS: Table = &[
    ("lstm.input", Many(|b, a| layers(b, a, Cell::Lstm))),
    ("gru.input", Many(|b, a| layers(b, a, Cell::Gru))),
    ("rnn_tanh.input", Many(|b, a| layers(b, a, Cell::Tanh))),
    ("rnn_relu.input", Many(|b, a| layers(b, a, Cell::Relu))),
    ("lstm_cell", Many(|b, a| one_step(b, a, Cell::Lstm))),
    ("gru_cell", Many(|b, a| one_step(b, a, Cell::Gru))),
    ("rnn_tanh_cell", Many(|b, a| one_step(b, a, Cell::Tanh))),
    ("rnn_relu_cell", Many(|b, a| one_step(b, a, Cell::Relu))),
];

/// Longer sequences, and dynamic ones, become loops, so that programs stay small.
const MAX_UNROLLED_STEPS: i64 = 32;

#[derive(Clone, Copy, PartialEq)]
enum Cell {
    Lstm,
    Gru,
    Tanh,
    Relu,
}

/// One direction of one layer, less the weights of its input.
struct Recurrence {
    cell: Cell,
    weight: Value,
    bias: Option<Value>,
    projection: Option<Value>,
}

fn gates<const N: usize>(b: &Builder, x: Value) -> Result<[Value; N]> {
    let lengths = vec![b.size(x, -1)?.floor_div(N); N];
    parts(b, x, -1, lengths)?.try_into().map_err(|_| invalid("a gate is missing"))
}

impl Recurrence {
    /// The next state, given the input's share of the gates. The hidden state comes first.
    fn step(&self, b: &Builder, input: Value, state: &[Value]) -> Result<Vec<Value>> {
        let (sigmoid, tanh) = (|x| b.unary(Op::Sigmoid, x), |x| b.unary(Op::Tanh, x));
        let own = |hidden| b.linear(hidden, self.weight, self.bias);
        match (self.cell, state) {
            (Cell::Lstm, &[hidden, memory]) => {
                let [admit, keep, fresh, show] = gates(b, b.add(input, own(hidden)?)?)?;
                let memory =
                    b.add(b.mul(sigmoid(keep)?, memory)?, b.mul(sigmoid(admit)?, tanh(fresh)?)?)?;
                let hidden = b.mul(sigmoid(show)?, tanh(memory)?)?;
                Ok(vec![
                    self.projection.map_or(Ok(hidden), |it| b.linear(hidden, it, None))?,
                    memory,
                ])
            }
            (Cell::Gru, &[hidden]) => {
                let (input, own): ([Value; 3], [Value; 3]) =
                    (gates(b, input)?, gates(b, own(hidden)?)?);
                let gate = |index: usize| sigmoid(b.add(input[index], own[index])?);
                let fresh = tanh(b.add(input[2], b.mul(gate(0)?, own[2])?)?)?;
                Ok(vec![pointwise::lerp(b, fresh, hidden, gate(1)?)?])
            }
            (Cell::Tanh, &[hidden]) => Ok(vec![tanh(b.add(input, own(hidden)?)?)?]),
            (Cell::Relu, &[hidden]) => Ok(vec![b.unary(Op::Relu, b.add(input, own(hidden)?)?)?]),
            _ => Err(invalid("the state does not fit the cell")),
        }
    }

    /// The hidden state after each step, and the last state.
    fn run(
        &self,
        b: &Builder,
        inputs: Value,
        mut state: Vec<Value>,
    ) -> Result<(Value, Vec<Value>)> {
        if b.size(inputs, 0)?.fixed().is_some_and(|steps| steps <= MAX_UNROLLED_STEPS) {
            let mut outputs = Vec::new();
            for input in unbind(b, inputs, 0)? {
                state = self.step(b, input, &state)?;
                outputs.push(state[0]);
            }
            return Ok((b.stack(&outputs, 0)?, state));
        }
        let count = state.len();
        let mut results = b.scan(&state, &[inputs], |own| {
            self.step(b, own[count], &own[..count]).map(|next| [&next[..], &next[..1]].concat())
        })?;
        Ok((results.remove(count), results))
    }
}

fn initial_state(a: &Arguments) -> Vec<Value> {
    a.optional("hx").map_or_else(|| a.tensors("hx"), |hidden| vec![hidden])
}

fn one_step(b: &Builder, a: &Arguments, cell: Cell) -> Result<Vec<Value>> {
    let input = b.linear(a.x()?, a.tensor("w_ih")?, a.optional("b_ih"))?;
    let (weight, bias) = (a.tensor("w_hh")?, a.optional("b_hh"));
    Recurrence { cell, weight, bias, projection: None }.step(b, input, &initial_state(a))
}

fn layers(b: &Builder, a: &Arguments, cell: Cell) -> Result<Vec<Value>> {
    let (parameters, initial, biased) =
        (a.tensors("params"), initial_state(a), a.flag("has_biases"));
    let directions = 1 + usize::from(a.flag("bidirectional"));
    let count = usize::try_from(a.int("num_layers", 1)).unwrap_or(0) * directions;
    let each = parameters.len().checked_div(count).unwrap_or(0);
    let plain = if biased { 4 } else { 2 };
    require(
        each >= plain && each * count == parameters.len(),
        "the weights do not fit the layers",
    )?;
    let (chance, batch_first) = (a.float("dropout", 0.0), a.flag("batch_first"));
    let chance = if a.flag("train") { chance } else { 0.0 };
    let time_first = |x| if batch_first { b.transpose(x, 0, 1) } else { Ok(x) };

    let mut x = time_first(a.x()?)?;
    let mut last = vec![Vec::new(); initial.len()];
    for (layer, parameters) in parameters.chunks(each * directions).enumerate() {
        if layer > 0 {
            x = random::drop_elements(b, x, chance, usize::MAX)?[0];
        }
        let mut outputs = Vec::new();
        for (direction, own) in parameters.chunks(each).enumerate() {
            let in_order = |x| flip(b, x, &[0][..direction]);
            let bias = |index: usize| biased.then(|| own[index]);
            let projection = own.get(plain).copied();
            let recurrence = Recurrence { cell, weight: own[1], bias: bias(3), projection };
            let state = initial.iter().map(|&all| b.select(all, 0, layer * directions + direction));
            let inputs = in_order(b.linear(x, own[0], bias(2))?)?;
            let (hidden, state) = recurrence.run(b, inputs, state.collect::<Result<_>>()?)?;
            outputs.push(in_order(hidden)?);
            last.iter_mut().zip(state).for_each(|(all, own)| all.push(own));
        }
        x = b.cat(&outputs, -1)?;
    }
    [time_first(x)].into_iter().chain(last.iter().map(|all| b.stack(all, 0))).collect()
}
