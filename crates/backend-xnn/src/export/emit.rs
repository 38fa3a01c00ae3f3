//! The nodes for each step, in whichever order of dimensions moves the fewest elements.

use std::cmp::Reverse;

use unladen_exporter::graph::{Node, Size, Value};
use unladen_exporter::{Constant, Result, sizes};
use unladen_kernels::elementwise::Binary;

use super::layout::{CHANNELS_LAST, Layout, can_reshape_to, pick, positions, row_major};
use super::step::Step;
use super::translate::{Operand, Placed, Translator, datatype, dims, fixed_dims};
use super::{failure, windows};
use crate::graph::{Op, ValueId};

/// The most inputs that one concatenation has.
const MAX_PARTS: usize = 5;

impl Translator<'_> {
    /// Adds the nodes that compute the result of `node`.
    pub(super) fn emit(&mut self, node: &Node) -> Result<Placed> {
        let step = Step::of(self.source, node).map_err(failure)?;
        let (first, result) = (node.operands()[0], self.tensor(node.results[0])?);
        let sizes = &result.sizes[..];
        Ok(match step {
            Step::View => {
                let input = self.placed(first)?;
                self.view(input, sizes)
            }
            Step::Permute(dims) => {
                let Placed { id, layout } = self.placed(first)?;
                Placed { id, layout: layout.permuted(&dims) }
            }
            Step::Expand(copies) => {
                let ones = Constant::from_slice(&vec![1_f32; copies.iter().product()], &copies)?;
                let operands = [self.operand(first)?, Operand::Constant(ones.cast(result.dtype)?)];
                self.binary(Binary::Multiply, &operands, sizes)?
            }
            Step::Map(op, clamp) => {
                let Placed { id, layout } = self.placed(first)?;
                let id = self.add_like(op, id);
                self.graph.values[id.0].datatype = datatype(result.dtype);
                self.graph.nodes.last_mut().into_iter().for_each(|node| node.clamp = clamp);
                Placed { id, layout }
            }
            Step::Binary(function, [left, right]) => {
                self.binary(function, &[self.operand(left)?, self.operand(right)?], sizes)?
            }
            Step::Prelu { slopes } => {
                let (input, order) = self.innermost(first, 1)?;
                let slopes = self.in_order(slopes, &[0])?;
                self.place(Op::Binary(Binary::Prelu), vec![input, slopes], sizes, order)
            }
            Step::Softmax { dim } => {
                let (input, order) = self.innermost(first, dim)?;
                self.place(Op::Softmax, vec![input], sizes, order)
            }
            Step::Linear { input, filter, bias, transposed } => {
                let (input, order) = self.innermost(input, sizes.len() - 1)?;
                let (weights, transposed) = self.linear_weights(filter, bias, transposed)?;
                let inputs = [vec![input], weights].concat();
                self.place(Op::FullyConnected { transposed }, inputs, sizes, order)
            }
            Step::Round(encoding) => {
                let Placed { id, layout } = self.placed(first)?;
                Placed { id: self.round(id, encoding), layout }
            }
            Step::Quantized(layer) => {
                let (input, order) = match layer.op {
                    Op::Convolution(_) => {
                        (self.in_order(first, &CHANNELS_LAST)?, CHANNELS_LAST.into())
                    }
                    _ => self.innermost(first, sizes.len() - 1)?,
                };
                let layout = Layout { sizes: sizes.to_vec(), order };
                Placed { id: self.quantized_layer(input, &layer, layout.stored_sizes())?, layout }
            }
            Step::MatMul([left, right]) => {
                let left = self.in_order(left, &row_major(sizes.len()))?;
                let (right, transposed) = self.matrices(right)?;
                let op = Op::BatchMatMul { transposed };
                self.place(op, vec![left, right], sizes, row_major(sizes.len()))
            }
            Step::Convolution { convolution, filter, bias } => {
                let mut inputs = vec![self.in_order(first, &CHANNELS_LAST)?];
                inputs.push(self.weight(&windows::stored_filter(&convolution, &filter)?));
                inputs.extend(bias.map(|bias| self.weight(&bias)));
                self.place(Op::Convolution(convolution), inputs, sizes, CHANNELS_LAST.into())
            }
            Step::Image { op, border } => {
                let input = self.bordered(first, border)?;
                self.place(op, vec![input], sizes, CHANNELS_LAST.into())
            }
            Step::Mean { order } => {
                let input = self.in_order(first, &order)?;
                let id = self.average(input, &pick(&self.tensor(first)?.sizes, &order));
                let order = if sizes.len() == order.len() { order.into() } else { row_major(2) };
                Placed { id, layout: Layout { sizes: sizes.to_vec(), order } }
            }
            Step::RowMean { dim } => self.row_mean(first, dim, sizes)?,
            Step::Slice { dim, start } => {
                let (input, order) = self.as_stored(first)?;
                let offsets: Vec<_> =
                    order.iter().map(|&at| if at == dim { start } else { 0 }).collect();
                let op =
                    Op::Slice { offsets: dims(&offsets), sizes: fixed_dims(&pick(sizes, &order)) };
                self.place(op, vec![input], sizes, order)
            }
            Step::Pad { before, after, value } => {
                let (input, order) = self.as_stored(first)?;
                let [before, after] = [before, after].map(|side| dims(&pick(&side, &order)));
                self.place(Op::Pad { before, after, value }, vec![input], sizes, order)
            }
            Step::Concat { parts, dim } => self.concat(&parts, dim, sizes)?,
        })
    }

    /// Adds a node whose result has the logical `sizes` and lies in `order`.
    fn place(&mut self, op: Op, inputs: Vec<ValueId>, sizes: &[Size], order: Vec<usize>) -> Placed {
        let layout = Layout { sizes: sizes.to_vec(), order };
        Placed { id: self.add_node(op, inputs, layout.stored_sizes()), layout }
    }

    fn in_order(&mut self, value: Value, order: &[usize]) -> Result<ValueId> {
        self.broadcast(&self.operand(value)?, order)
    }

    /// `value` in the order in which it lies, and that order.
    fn as_stored(&mut self, value: Value) -> Result<(ValueId, Vec<usize>)> {
        let placed = self.placed(value)?;
        Ok((self.arrange(&placed, &placed.layout.order), placed.layout.order))
    }

    /// `value` in an order that ends with `dim`, and that order.
    fn innermost(&mut self, value: Value, dim: usize) -> Result<(ValueId, Vec<usize>)> {
        let placed = self.placed(value)?;
        let order = placed.layout.ending_with(dim);
        Ok((self.arrange(&placed, &order), order))
    }

    fn view(&mut self, input: Placed, sizes: &[Size]) -> Placed {
        if input.layout.sizes == sizes {
            return input;
        }
        let (order, layout) = input.layout.viewed(sizes);
        let id = if input.layout.lies_in(&order) { input.id } else { self.arrange(&input, &order) };
        Placed { id, layout }
    }

    fn binary(
        &mut self,
        function: Binary,
        operands: &[Operand; 2],
        sizes: &[Size],
    ) -> Result<Placed> {
        let order = common_order(operands, sizes.len());
        let inputs = operands.iter().map(|operand| self.broadcast(operand, &order));
        let inputs = inputs.collect::<Result<_>>()?;
        Ok(self.place(Op::Binary(function), inputs, sizes, order))
    }

    /// A stack of matrices, and whether each is transposed, which it is if it lies nearer to that.
    fn matrices(&mut self, value: Value) -> Result<(ValueId, bool)> {
        let placed = self.placed(value)?;
        let (position, rank) = (positions(&placed.layout.order), placed.layout.order.len());
        let (transposed, mut order) = (position[rank - 2] > position[rank - 1], row_major(rank));
        if transposed {
            order.swap(rank - 2, rank - 1);
        }
        Ok((self.arrange(&placed, &order), transposed))
    }

    /// The filter and perhaps the bias, and whether that filter is `[inputs, outputs]`.
    fn linear_weights(
        &mut self,
        filter: Value,
        bias: Option<Value>,
        transposed: bool,
    ) -> Result<(Vec<ValueId>, bool)> {
        let constants =
            [filter].into_iter().chain(bias).map(|value| self.source.constant(value).cloned());
        let Some(mut weights) = constants.collect::<Option<Vec<_>>>() else {
            let (filter, swapped) = self.matrices(filter)?;
            let bias = bias.map(|bias| self.in_order(bias, &[0])).transpose()?;
            return Ok(([filter].into_iter().chain(bias).collect(), transposed != swapped));
        };
        // Either way round, a parameter is stored as the checkpoint has it.
        let swaps = transposed && weights[0].as_parameter().is_none();
        if swaps {
            weights[0] = weights[0].permute(&[1, 0])?;
        }
        Ok((weights.iter().map(|weight| self.weight(weight)).collect(), transposed != swaps))
    }

    /// The mean of each channel of NHWC images that have `sizes`.
    fn average(&mut self, images: ValueId, sizes: &[Size]) -> ValueId {
        let pooled = sizes![&sizes[0], 1, 1, &sizes[3]];
        self.add_node(Op::GlobalAveragePool { keep_dims: true }, vec![images], pooled)
    }

    /// Each row along `dim` becomes an image of one channel.
    fn row_mean(&mut self, input: Value, dim: usize, sizes: &[Size]) -> Result<Placed> {
        let (rows, mut order) = self.innermost(input, dim)?;
        let images = sizes![Size::product(sizes), 1, &self.tensor(input)?.sizes[dim], 1];
        let rows = self.reshape(rows, images.clone());
        if sizes.len() < order.len() {
            order.pop();
            order.iter_mut().filter(|other| **other > dim).for_each(|other| *other -= 1);
        }
        Ok(Placed {
            id: self.average(rows, &images),
            layout: Layout { sizes: sizes.to_vec(), order },
        })
    }

    /// NHWC images with a border of zeros.
    fn bordered(&mut self, images: Value, [rows, columns]: [usize; 2]) -> Result<ValueId> {
        let input = self.in_order(images, &CHANNELS_LAST)?;
        if [rows, columns] == [0, 0] {
            return Ok(input);
        }
        let border = [0, rows, columns, 0];
        let sizes = pick(&self.tensor(images)?.sizes, &CHANNELS_LAST);
        let sizes = sizes.iter().zip(border).map(|(size, border)| size + Size::from(2 * border));
        let op = Op::Pad { before: border.into(), after: border.into(), value: 0.0 };
        Ok(self.add_node(op, vec![input], sizes.collect()))
    }

    fn concat(&mut self, parts: &[Value], dim: usize, sizes: &[Size]) -> Result<Placed> {
        let operands = parts.iter().map(|&part| self.operand(part)).collect::<Result<Vec<_>>>()?;
        let order = common_order(&operands, sizes.len());
        let (axis, layout) = (positions(&order)[dim], Layout { sizes: sizes.to_vec(), order });
        let mut pieces = Vec::new();
        for (operand, &part) in operands.iter().zip(parts) {
            let length = self.tensor(part)?.sizes[dim].clone();
            pieces.push((self.broadcast(operand, &layout.order)?, length));
        }
        while pieces.len() > 1 {
            let join = |pieces: &[(ValueId, Size)]| {
                let mut sizes = layout.stored_sizes();
                sizes[axis] = pieces.iter().fold(0.into(), |sum: Size, piece| sum + &piece.1);
                let length = sizes[axis].clone();
                match pieces.iter().map(|piece| piece.0).collect::<Vec<_>>() {
                    inputs if inputs.len() == 1 => (inputs[0], length),
                    inputs => (self.add_node(Op::Concat { axis }, inputs, sizes), length),
                }
            };
            pieces = pieces.chunks(MAX_PARTS).map(join).collect();
        }
        Ok(Placed { id: pieces[0].0, layout })
    }
}

/// The order in which to combine `operands`: that of the one which leaves the least to transpose.
fn common_order(operands: &[Operand], rank: usize) -> Vec<usize> {
    let layouts = operands.iter().filter_map(|operand| match operand {
        Operand::Placed(placed) => Some(&placed.layout),
        Operand::Constant(_) => None,
    });
    if layouts.clone().any(|layout| layout.sizes.len() < rank && !can_reshape_to(&layout.sizes)) {
        return row_major(rank);
    }
    let layouts: Vec<Layout> = layouts.map(|layout| layout.extended(rank)).collect();
    let numel = |layout: &Layout| Size::product(&layout.sizes).upper();
    let best = layouts.iter().min_by_key(|candidate| {
        let moved = layouts.iter().filter(|other| !other.lies_in(&candidate.order)).map(numel);
        // In a tie, what left row-major order did so for a node whose kind is likely to recur.
        (moved.fold(0, i64::saturating_add), Reverse(numel(candidate)), candidate.order.is_sorted())
    });
    best.map_or_else(|| row_major(rank), |layout| layout.order.clone())
}
