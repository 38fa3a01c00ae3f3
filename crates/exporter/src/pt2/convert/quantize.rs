//! The operators of quantized models.
//!
//! Most become the arithmetic that PyTorch's own decompositions give, so that
//! [`quantized`](crate::pt2::quantized) has one form in which to find the layers.

use super::*;

pub(super) const OPERATORS: Table = &[
    ("quantized_decomposed.quantize_per_tensor.default", Wide(quantize_statically)),
    ("quantized_decomposed.dequantize_per_tensor.default", One(dequantize_statically)),
    (
        "quantized_decomposed.quantize_per_tensor.tensor
         quantized_decomposed.quantize_per_channel.default
         quantized_decomposed.quantize_per_channel_group.default
         quantized_decomposed.quantize_per_token.default torchao.quantize_affine.default",
        Wide(quantize),
    ),
    (
        "quantized_decomposed.dequantize_per_tensor.tensor
         quantized_decomposed.dequantize_per_channel.default
         quantized_decomposed.dequantize_per_channel_group.default
         quantized_decomposed.dequantize_per_token.default torchao.dequantize_affine.default",
        One(dequantize),
    ),
    (
        "quantized_decomposed.choose_qparams.tensor torchao.choose_qparams_affine.default",
        WideMany(choose_parameters),
    ),
];

/// A view of a tensor in which each block that shares a scale has dimensions of its own.
struct Blocks {
    sizes: Vec<Size>,
    /// The dimensions that run within a block.
    inner: Vec<usize>,
}

impl Blocks {
    fn of(b: &Builder, a: &Arguments) -> Result<Self> {
        let sizes = b.sizes(a.x()?)?;
        let block = block_sizes(b, a, &sizes)?;
        if block.len() != sizes.len() {
            return Err(invalid("`block_size` must have an entry for each dimension"));
        }
        let mut blocks = Self { sizes: Vec::new(), inner: Vec::new() };
        for (size, block) in sizes.into_iter().zip(block) {
            if block == 1 {
                blocks.sizes.push(size);
                continue;
            }
            if block != size {
                blocks.sizes.push(size.floor_div(&block));
            }
            blocks.inner.push(blocks.sizes.len());
            blocks.sizes.push(block);
        }
        Ok(blocks)
    }

    /// A number, or a tensor with an element for each block, as `f32` that broadcasts over them.
    fn spread(&self, b: &Builder, parameter: Arg) -> Result<Value> {
        let is_number = parameter.as_value().is_none();
        let parameter = b.operand(parameter, ScalarType::F32)?;
        if is_number {
            return Ok(parameter);
        }
        let mut sizes = self.sizes.clone();
        for &dim in &self.inner {
            sizes[dim] = 1.into();
        }
        b.view(parameter, sizes)
    }
}

/// How many elements share a scale, along each dimension.
fn block_sizes(b: &Builder, a: &Arguments, sizes: &[Size]) -> Result<Vec<Size>> {
    let along_rows = |len: Option<Size>| {
        let leading = sizes.iter().skip(1).map(|_| Size::from(1));
        leading.chain(len).collect()
    };
    Ok(if a.names("block_size") {
        a.sizes("block_size")
    } else if a.operator.ends_with("per_token") {
        along_rows(sizes.last().cloned())
    } else if a.operator.ends_with("per_channel_group") {
        along_rows(Some(a.size_or("group_size", 128)))
    } else if a.operator.ends_with("per_channel") {
        let mut block = sizes.to_vec();
        block[b.dim(a.x()?, a.int("axis", 0))?] = 1.into();
        block
    } else {
        sizes.to_vec()
    })
}

fn scale(a: &Arguments) -> Arg {
    a.arg_or("scale", a.arg("scales"))
}

fn zero_point(a: &Arguments) -> Arg {
    a.arg_or("zero_point", a.arg("zero_points"))
}

/// The least and the greatest integer, which by default are those of `dtype`.
fn range(a: &Arguments, dtype: Option<ScalarType>) -> Result<[i64; 2]> {
    let [min, max] = match dtype {
        Some(ScalarType::I8) => [i8::MIN.into(), i8::MAX.into()],
        Some(ScalarType::U8) => [0, u8::MAX.into()],
        Some(ScalarType::I16) => [i16::MIN.into(), i16::MAX.into()],
        Some(ScalarType::I32) => [i32::MIN.into(), i32::MAX.into()],
        _ => return Err(invalid("only quantization to integers is supported")),
    };
    Ok([a.int("quant_min", min), a.int("quant_max", max)])
}

fn quantize(b: &Builder, a: &Arguments) -> Result<Value> {
    let [min, max] = range(a.ignore(&["output_dtype"]), Some(a.dtype()?))?;
    let blocks = Blocks::of(b, a)?;
    let inverse = b.unary(Op::Reciprocal, blocks.spread(b, scale(a))?)?;
    let x = b.view(b.cast(a.x()?, ScalarType::F32)?, blocks.sizes.clone())?;
    let mut levels = b.unary(Op::Round, b.mul(x, inverse)?)?;
    if zero_point(a) != Arg::None {
        levels = b.add(levels, blocks.spread(b, zero_point(a))?)?;
    }
    b.view(b.clamp(levels, min, max)?, b.sizes(a.x()?)?)
}

fn dequantize(b: &Builder, a: &Arguments) -> Result<Value> {
    a.ignore(&["quant_min", "quant_max", "input_dtype", "output_dtype"]);
    let blocks = Blocks::of(b, a)?;
    let mut levels = b.cast(b.view(a.x()?, blocks.sizes.clone())?, ScalarType::F32)?;
    if zero_point(a) != Arg::None {
        levels = b.sub(levels, blocks.spread(b, zero_point(a))?)?;
    }
    b.view(b.mul(levels, blocks.spread(b, scale(a))?)?, b.sizes(a.x()?)?)
}

fn quantize_statically(b: &Builder, a: &Arguments) -> Result<Value> {
    let dtype = a.dtype()?;
    let [min, max] = range(a, Some(dtype))?;
    let x = b.cast(a.x()?, ScalarType::F32)?;
    b.call_as(Op::Quantize, args![x, scale(a), zero_point(a), min, max, dtype], dtype)
}

/// Integers that were made only to be turned back are a rounding of floats.
fn dequantize_statically(b: &Builder, a: &Arguments) -> Result<Value> {
    a.ignore(&["quant_min", "quant_max"]);
    if let Some(node) = b.producer(a.x()?).filter(|node| node.op == Op::Quantize)
        && node.args[1..3] == [scale(a), zero_point(a)]
        && let Some(&[zero, min, max]) = integers(&node.args[2..5]).as_deref()
        && max - min == 255
        && (min..=max).contains(&zero)
    {
        // Unsigned bytes have the same grid as signed ones with a lower zero point.
        let signed_zero = zero - min + i64::from(i8::MIN);
        return b.call(Op::FakeQuantize, args![node.args[0].clone(), scale(a), signed_zero]);
    }
    dequantize(b, a)
}

fn integers(args: &[Arg]) -> Option<Vec<i64>> {
    args.iter().map(Arg::as_int).collect()
}

/// The scale and the zero point with which each block's integers span its values and zero.
fn choose_parameters(b: &Builder, a: &Arguments) -> Result<Vec<Value>> {
    a.ignore(&["scale_dtype", "zero_point_dtype", "keepdim"]);
    let dtype = match a.arg_or("target_dtype", a.arg("dtype")) {
        Arg::DType(dtype) => Some(dtype),
        _ => None,
    };
    let [min, max] = range(a, dtype)?;
    let blocks = Blocks::of(b, a)?;
    let x = b.view(a.x()?, blocks.sizes.clone())?;
    let extreme = |op| match blocks.inner[..] {
        [] => Ok(x),
        _ => b.reduce(op, x, &blocks.inner, false),
    };
    let least = b.binary(Op::Minimum, extreme(Op::Amin)?, 0.0)?;
    let most = b.binary(Op::Maximum, extreme(Op::Amax)?, 0.0)?;
    let smallest = a.float("eps", f32::MIN_POSITIVE.into());
    let steps = (max - min) as f64;

    let (scale, zero_point) = match a.text("mapping_type", "ASYMMETRIC") {
        "ASYMMETRIC" => {
            let scale = b.clamp(b.div(b.sub(most, least)?, steps)?, smallest, Arg::None)?;
            let zero_point = b.sub(min, b.unary(Op::Round, b.div(least, scale)?)?)?;
            (scale, b.clamp(zero_point, min, max)?)
        }
        "SYMMETRIC" => {
            let reach = b.binary(Op::Maximum, b.unary(Op::Neg, least)?, most)?;
            let scale = b.clamp(b.div(reach, steps / 2.0)?, smallest, Arg::None)?;
            (scale, b.full(b.sizes(scale)?, (min + max + 1) / 2, ScalarType::F32)?)
        }
        other => return Err(invalid(format!("the mapping {other} is not supported"))),
    };
    let sizes = a.result_sizes()?;
    Ok(vec![b.view(scale, sizes.clone())?, b.view(zero_point, sizes)?])
}
