//! Matrices of quantized weights: looking up rows, and multiplying by them.

use half::{bf16, f16};
use unladen_backend_api::Result;
use unladen_kernels::gemm::{Epilogue, Matrix, MatrixMut, Product, Values, gemm};
use unladen_tensor::ScalarType;
use unladen_threads::Threads;

use crate::support::{Call, View, dims, ensure, refuse};

/// Rows that a product dequantizes at a time, so that there is never a float copy of the weights.
const PANEL: usize = 16;

/// Rows of 8-, 4- or 2-bit integers, with a scale and an optional zero point for each group in one.
struct Table<'a> {
    packed: &'a [u8],
    signed: bool,
    bits: usize,
    scales: Values<'a>,
    zero_points: Option<Values<'a>>,
    rows: usize,
    width: usize,
    groups: usize,
}

impl<'a> Table<'a> {
    /// From the weights at `position`, and the scales and zero points that follow them.
    fn new(call: &Call<'a>, position: usize, bits: usize) -> Result<Self> {
        let (weights, scales) = (call.input(position)?, call.input(position + 1)?);
        let signed = (weights.dtype, bits) == (ScalarType::I8, 8);
        ensure!(
            signed || weights.dtype == ScalarType::U8,
            "{weights} cannot hold {bits}-bit weights"
        );
        let [rows, bytes] = weights.sizes("the weights")?;
        let width = bytes.saturating_mul(8 / bits);
        let groups = match **scales.shape() {
            [count] if count == rows && width > 0 => 1,
            [count, groups] if count == rows && width > 0 && width.is_multiple_of(groups) => groups,
            _ => refuse!("the scales {scales} do not divide {rows} rows of {width} into groups"),
        };
        let zero_points = call.optional_input(position + 2)?.map(|zero_points| {
            zero_points.require_shape("the zero points", scales.shape())?;
            floats(call, &zero_points)
        });
        let (packed, scales) = (call.dense_bytes(&weights, weights.dtype)?, floats(call, &scales)?);
        Ok(Self {
            packed,
            signed,
            bits,
            scales,
            zero_points: zero_points.transpose()?,
            rows,
            width,
            groups,
        })
    }

    /// Writes the real values of the rows from `first` on, as many as fit.
    fn read(&self, first: usize, values: &mut [f32]) {
        let packed = &self.packed[first * self.width / (8 / self.bits)..];
        match self.bits {
            8 if self.signed => unpack(packed, values, |byte| [byte.cast_signed().into()]),
            8 => unpack(packed, values, |byte| [byte.into()]),
            // The even index is in the high half: the opposite of XNNPACK's order.
            4 => unpack(packed, values, |byte| [4, 0].map(|at| f32::from(byte >> at & 15) - 8.0)),
            _ => unpack(packed, values, |byte| {
                [0, 2, 4, 6].map(|at| f32::from(byte >> at & 3) - 2.0)
            }),
        }
        for (values, group) in
            values.chunks_exact_mut(self.width / self.groups).zip(first * self.groups..)
        {
            let (scale, zero) = (
                item(self.scales, group),
                self.zero_points.map_or(0.0, |zeros| item(zeros, group)),
            );
            values.iter_mut().for_each(|value| *value = (*value - zero) * scale);
        }
    }
}

fn unpack<const N: usize>(packed: &[u8], values: &mut [f32], fields: impl Fn(u8) -> [f32; N]) {
    values
        .as_chunks_mut()
        .0
        .iter_mut()
        .zip(packed)
        .for_each(|(values, &byte)| *values = fields(byte));
}

/// Floats where they lie: a look-up must not convert the scales of a whole vocabulary.
fn floats<'a>(call: &Call<'a>, view: &View<'a>) -> Result<Values<'a>> {
    Ok(match view.dtype {
        ScalarType::F16 => Values::F16(call.dense::<f16>(view)?),
        ScalarType::BF16 => Values::Bf16(call.dense::<bf16>(view)?),
        _ => Values::F32(call.dense(view)?),
    })
}

fn item(values: Values<'_>, index: usize) -> f32 {
    match values {
        Values::F32(values) => values[index],
        Values::F16(values) => values[index].into(),
        Values::Bf16(values) => values[index].into(),
    }
}

/// `(weight, scales, zero_points?, quant_min, quant_max, indices, [dtype,] out)`
pub(super) fn embedding(call: &Call<'_>, bits: usize) -> Result<()> {
    let (table, indices) = (Table::new(call, 0, bits)?, call.input(5)?);
    call.produce(call.result(&dims::concat(&[indices.shape(), &[table.width]])?)?, |output| {
        let indices = call.indices(&indices)?;
        indices.iter().try_for_each(|&index| dims::check_index(index, 0, table.rows).map(drop))?;
        call.for_each_row(output, table.width, table.width, |at, row| {
            table.read(indices[at] as usize, row)
        });
        Ok(())
    })
}

/// `(input, weight, scales, zero_points?, dtype?, out)`, with weights of `[outputs, inputs]`.
pub(super) fn mixed_linear(call: &Call<'_>) -> Result<()> {
    let table = Table::new(call, 1, 8)?;
    multiply(call, [table.width, table.rows], |input, mut sums| {
        let (rows, depth) = (sums.rows(), table.width);
        let panels = call.take::<f32>(depth.saturating_mul(PANEL * call.threads.count()))?;
        let (isa, a) = (call.isa, Matrix::new(input, rows, depth));
        sums.for_each_block_with(call.threads, [rows, PANEL], panels, |[_, first], sums, panel| {
            table.read(first, &mut panel[..sums.columns() * depth]);
            let b = Matrix::new(Values::F32(panel), sums.columns(), depth).transposed();
            gemm(isa, &Threads::serial(), &Product { a, b, epilogue: Epilogue::default() }, sums);
        });
        Ok(())
    })
}

/// `(input, weight, scales, zero_points?, out)`, with weights of `[inputs, outputs]`.
pub(super) fn mixed_mm(call: &Call<'_>) -> Result<()> {
    let table = Table::new(call, 1, 8)?;
    multiply(call, [table.rows, table.width], |input, mut sums| {
        let (rows, depth, columns) = (sums.rows(), table.rows, table.width);
        let panel = call.take::<f32>(columns.saturating_mul(PANEL))?;
        for first in (0..depth.max(1)).step_by(PANEL) {
            let count = PANEL.min(depth - first);
            table.read(first, &mut panel[..count * columns]);
            let product = Product {
                a: Matrix::strided(&input[first..], rows, count, depth, 1),
                b: Matrix::new(Values::F32(panel), count, columns),
                epilogue: Epilogue { accumulate: first > 0, ..Epilogue::default() },
            };
            gemm(call.isa, call.threads, &product, sums.block(0..rows, 0..columns));
        }
        Ok(())
    })
}

/// Has `product` fill the output from the first argument, whose rows have `depth` elements.
fn multiply(
    call: &Call<'_>,
    [depth, columns]: [usize; 2],
    product: impl Fn(&[f32], MatrixMut<'_, f32>) -> Result<()>,
) -> Result<()> {
    let input = call.input(0)?;
    let Some(leading) = input.shape().strip_suffix(&[depth]) else {
        refuse!("cannot multiply {input} by weights for {depth} inputs");
    };
    call.produce(call.result(&dims::concat(&[leading, &[columns]])?)?, |output| {
        product(call.dense(&input)?, MatrixMut::new(output, dims::product(leading), columns))
    })
}
