//! Matrix products.

use bytemuck::cast_slice;
use unladen_backend_api::Result;
use unladen_kernels::gemm::{
    BatchAxis, Bias, Epilogue, Matrix, MatrixMut, Product, Values, batched,
};
use unladen_tensor::{Scalar, ScalarType};

use crate::lift;
use crate::support::{
    Call, Domain, Number, View, ViewMut, add_scaled, dims, ensure, refuse, with_domain,
};
use crate::table::Row;

pub(crate) const OPERATORS: &[Row] = &[
    Row::out("aten::mm.out", 2, |call| plain(call, 2)).lifted(lift::product),
    Row::out("aten::bmm.out", 2, |call| plain(call, 3)).lifted(lift::batched_product),
    Row::out("aten::addmm.out", 5, add_product).lifted(lift::add_product),
    Row::out("aten::linear.out", 3, linear).lifted(lift::linear),
];

fn plain(call: &Call<'_>, rank: usize) -> Result<()> {
    let sum = Sum::new(call.input(0)?, call.input(1)?, rank)?;
    sum.write(call, call.result(&sum.sizes[3 - rank..])?)
}

fn add_product(call: &Call<'_>) -> Result<()> {
    let (addend, beta, alpha) = (call.input(0)?, call.scalar(3)?, call.scalar(4)?);
    // With a factor of zero the addend is ignored, NaN and all.
    let addend = (beta.to_f64() != 0.0).then_some((addend, beta));
    let sum = Sum { addend, alpha, ..Sum::new(call.input(1)?, call.input(2)?, 2)? };
    sum.write(call, call.result(&sum.sizes[1..])?)
}

fn linear(call: &Call<'_>) -> Result<()> {
    let (input, weight) = (call.input(0)?, call.input(1)?);
    let [outputs, inputs] = weight.sizes("the weight")?;
    let Some(leading) = input.shape().strip_suffix(&[inputs]) else {
        refuse!("{input} does not end in the {inputs} inputs of the weight {weight}");
    };
    let rows = dims::product(leading);
    let a = call.cast(&input, input.dtype)?.reshaped(&[rows, inputs].into());
    let addend = call.optional_input(2)?.map(|bias| (bias, Scalar::Int(1)));
    let sum = Sum { addend, ..Sum::new(a, weight.transposed(0, 1), 2)? };
    let out = call.result(&dims::concat(&[leading, &[outputs]])?)?;
    call.produce_bytes(out, input.dtype, &mut |out| {
        sum.write(call, out.reshaped(&[rows, outputs].into()))
    })
}

/// `alpha * a · b + beta * addend`, for matrices or for batches of them.
struct Sum<'a> {
    a: View<'a>,
    b: View<'a>,
    alpha: Scalar,
    /// With its factor `beta`.
    addend: Option<(View<'a>, Scalar)>,
    /// The batch, rows and columns of the result.
    sizes: [usize; 3],
    depth: usize,
}

impl<'a> Sum<'a> {
    fn new(a: View<'a>, b: View<'a>, rank: usize) -> Result<Self> {
        let (sizes, depth) = match (&**a.shape(), &**b.shape(), rank) {
            (&[m, k], &[depth, n], 2) if k == depth => ([1, m, n], k),
            (&[count, m, k], &[batch, depth, n], 3) if (count, k) == (batch, depth) => {
                ([batch, m, n], k)
            }
            _ => refuse!("{a} cannot be multiplied by {b}"),
        };
        ensure!(a.dtype == b.dtype, "{a} and {b} should have one dtype");
        Ok(Self { a, b, alpha: Scalar::Int(1), addend: None, sizes, depth })
    }

    fn write(&self, call: &Call<'a>, out: ViewMut<'_>) -> Result<()> {
        let shape = *out.shape();
        if Domain::of(self.a.dtype)? == Domain::Single {
            return call.produce(out, |target| {
                self.with_kernels(call, ViewMut::of_slice::<f32>(target, &shape))
            });
        }
        with_domain!([Int Double Complex] self.a.dtype, |T| call.produce(out, |target: &mut [T]| {
            self.start::<T>(call, ViewMut::of_slice(target, &shape))?;
            self.accumulate(call, target)
        }))
    }

    /// Writes what the product is added to.
    fn start<T: Number>(&self, call: &Call<'a>, out: ViewMut<'_>) -> Result<()> {
        let Some((addend, beta)) = self.addend else { return call.copy(&call.number(0)?, out) };
        let beta = T::from_scalar(beta);
        call.map(&[addend], out, |[value]: [T; 1]| beta * value)
    }

    fn accumulate<T: Number>(&self, call: &Call<'a>, target: &mut [T]) -> Result<()> {
        let (a, b) = (call.dense::<T>(&self.a)?, call.dense::<T>(&self.b)?);
        let ([_, rows, columns], depth) = (self.sizes, self.depth);
        let alpha = T::from_scalar(self.alpha);
        call.for_each_row(target, columns, depth * columns, |row, sums| {
            let b = b[row / rows * depth * columns..].chunks_exact(columns);
            for (&factor, terms) in a[row * depth..][..depth].iter().zip(b) {
                add_scaled(sums, alpha * factor, terms);
            }
        });
        Ok(())
    }

    /// Reads the right operand where it lies, whatever its float type and dim order.
    fn with_kernels(&self, call: &Call<'a>, mut out: ViewMut<'_>) -> Result<()> {
        let ([batch, rows, columns], depth) = (self.sizes, self.depth);
        if depth == 0 {
            return self.start::<f32>(call, out);
        }
        let mut epilogue = Epilogue { alpha: self.alpha.to_f64() as f32, ..Epilogue::default() };
        match &self.addend {
            None => {}
            Some((bias, beta)) if beta.to_f64() == 1.0 && **bias.shape() == [columns] => {
                epilogue.bias = Bias::PerColumn(call.dense(bias)?);
            }
            Some((bias, beta)) if beta.to_f64() == 1.0 && **bias.shape() == [rows, 1] => {
                epilogue.bias = Bias::PerRow(call.dense(bias)?);
            }
            Some(_) => {
                self.start::<f32>(call, out.reborrow())?;
                epilogue.accumulate = true;
            }
        }
        let a = match self.a.dtype {
            ScalarType::F32 => self.a,
            _ => call.cast(&self.a, ScalarType::F32)?,
        };
        let values = match self.b.dtype {
            ScalarType::F16 => Values::F16(cast_slice(self.b.bytes())),
            ScalarType::BF16 => Values::Bf16(cast_slice(self.b.bytes())),
            _ => Values::F32(cast_slice(self.b.bytes())),
        };
        let ([a_batch, a_row, a_column], [b_batch, b_row, b_column]) =
            (strides(&a), strides(&self.b));
        let first = Product {
            a: Matrix::strided(cast_slice(a.bytes()), rows, depth, a_row, a_column),
            b: Matrix::strided(values, depth, columns, b_row, b_column),
            epilogue,
        };
        let axis = BatchAxis { len: batch, a: a_batch, b: b_batch, c: rows * columns };
        let c = MatrixMut::new(bytemuck::cast_slice_mut(out.elements_mut()), rows, columns);
        batched(call.isa, call.threads, &first, &[axis], c);
        Ok(())
    }
}

/// The distance between the matrices, the rows and the columns of an operand.
fn strides(operand: &View<'_>) -> [usize; 3] {
    let mut strides = [0; 3];
    strides[3 - operand.rank()..].copy_from_slice(operand.strides());
    strides
}
