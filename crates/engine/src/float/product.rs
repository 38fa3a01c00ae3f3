//! Matrix products, which read weights of any float type in place.

use bytemuck::cast_slice_mut;
use unladen_backend_api::Result;
use unladen_kernels::gemm::{self, BatchAxis, Bias, Epilogue, Matrix, MatrixMut, Product, Values};
use unladen_kernels::simd::Isa;

use crate::graph::{Datatype, Dims, MAX_RANK};
use crate::kernel::{Call, Divisible, Form, Input, Kernel, Order};

const RIGHT_OPERAND: Form = Form { order: Order::DenseRowsOrColumns, half: true };

pub(super) struct FullyConnected {
    pub(super) isa: Isa,
    pub(super) transposed: bool,
    pub(super) bf16_activations: bool,
}

impl Kernel for FullyConnected {
    fn form(&self, position: usize) -> Form {
        if position == 1 { RIGHT_OPERAND } else { Form::DENSE }
    }

    fn stacks_rows(&self) -> bool {
        true
    }

    fn divisible(&self) -> Option<&dyn Divisible> {
        (!self.transposed).then_some(self)
    }

    fn adds_residual(&self) -> bool {
        true
    }

    fn run(&self, call: Call<'_>) -> Result<()> {
        let (input, rows) = (&call.inputs[0], call.dims.rows());
        let product = Product {
            a: Matrix::new(input.elements(), rows, input.dims.width()),
            b: right_operand(&call.inputs[1], !self.transposed),
            epilogue: epilogue(&call),
        };
        let output = MatrixMut::new(cast_slice_mut(call.output), rows, call.dims.width());
        let multiply = if self.bf16_activations { gemm::gemm_rounding } else { gemm::gemm };
        multiply(self.isa, call.threads, &product, output);
        Ok(())
    }
}

impl Divisible for FullyConnected {
    fn run_from(&self, first: usize, call: Call<'_>) -> Result<()> {
        let [input, filter] = [call.inputs[0], call.inputs[1]];
        let dims = &Dims::from([call.dims.width(), filter.dims.width()]);
        let filter = Input { dims, ..filter.skip(first * filter.strides[0]) };
        match call.inputs.get(2) {
            Some(bias) => self.run(Call { inputs: &[input, filter, bias.skip(first)], ..call }),
            None => self.run(Call { inputs: &[input, filter], ..call }),
        }
    }
}

pub(super) struct BatchMatMul {
    pub(super) isa: Isa,
    pub(super) transposed: bool,
}

impl Kernel for BatchMatMul {
    fn form(&self, position: usize) -> Form {
        Form { half: position == 1, ..RIGHT_OPERAND }
    }

    fn adds_residual(&self) -> bool {
        true
    }

    fn run(&self, call: Call<'_>) -> Result<()> {
        let (left, right, dims) = (&call.inputs[0], &call.inputs[1], call.dims);
        let (rank, strides) = (dims.len(), dims.dense_strides());
        let mut axes = [BatchAxis::default(); MAX_RANK];
        for (axis, batch) in axes[..rank - 2].iter_mut().enumerate() {
            let stride = |input: &Input<'_>| input.broadcast_stride(rank, axis);
            *batch =
                BatchAxis { len: dims[axis], a: stride(left), b: stride(right), c: strides[axis] };
        }
        let first = Product {
            a: matrix(left.elements(), left),
            b: right_operand(right, self.transposed),
            epilogue: epilogue(&call),
        };
        let output = MatrixMut::new(cast_slice_mut(call.output), dims[rank - 2], dims[rank - 1]);
        gemm::batched(self.isa, call.threads, &first, &axes[..rank - 2], output);
        Ok(())
    }
}

/// The first matrix in the last two dimensions of `input`.
fn matrix<D>(data: D, input: &Input<'_>) -> Matrix<D> {
    let (Input { dims, strides, .. }, row) = (input, input.dims.len() - 2);
    Matrix::strided(data, dims[row], dims[row + 1], strides[row], strides[row + 1])
}

pub(super) fn floats<'a>(input: &Input<'a>) -> Values<'a> {
    match input.datatype {
        Datatype::F16 => Values::F16(input.elements()),
        Datatype::Bf16 => Values::Bf16(input.elements()),
        _ => Values::F32(input.elements()),
    }
}

fn right_operand<'a>(input: &Input<'a>, transpose: bool) -> Matrix<Values<'a>> {
    let matrix = matrix(floats(input), input);
    if transpose { matrix.transposed() } else { matrix }
}

fn epilogue<'a>(call: &Call<'a>) -> Epilogue<'a> {
    Epilogue {
        bias: call.inputs.get(2).map_or(Bias::None, |bias| Bias::PerColumn(bias.elements())),
        residual: call.residual,
        min: call.clamp.min,
        max: call.clamp.max,
        ..Epilogue::default()
    }
}
