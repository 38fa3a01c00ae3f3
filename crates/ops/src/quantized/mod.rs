//! The `quantized_decomposed::*` operators.

mod affine;
mod calibrate;
mod table;

use affine::{dequantize, dequantize_per_channel, quantize, quantize_per_channel};
use table::embedding;
use unladen_backend_api::Parameters;

use crate::table::Row;

pub(crate) const OPERATORS: &[Row] = &[
    Row::out("quantized_decomposed::add.out", 14, affine::add),
    Row::new(
        "quantized_decomposed::choose_qparams.Tensor_out",
        Parameters::out(5).write(1),
        calibrate::per_tensor,
    ),
    Row::new(
        "quantized_decomposed::choose_qparams_per_token_asymmetric.out",
        Parameters::out(2).write(1),
        calibrate::per_token,
    ),
    Row::out("quantized_decomposed::dequantize_per_channel.out", 8, dequantize_per_channel),
    Row::out("quantized_decomposed::dequantize_per_tensor.Tensor_out", 7, dequantize),
    Row::out("quantized_decomposed::dequantize_per_tensor.out", 7, dequantize),
    Row::out("quantized_decomposed::dequantize_per_token.out", 7, dequantize),
    Row::out("quantized_decomposed::embedding_2bit.dtype_out", 7, |call| embedding(call, 2))
        .looking_up(3, 5),
    Row::out("quantized_decomposed::embedding_2bit.out", 6, |call| embedding(call, 2))
        .looking_up(3, 5),
    Row::out("quantized_decomposed::embedding_4bit.dtype_out", 7, |call| embedding(call, 4))
        .looking_up(3, 5),
    Row::out("quantized_decomposed::embedding_4bit.out", 6, |call| embedding(call, 4))
        .looking_up(3, 5),
    Row::out("quantized_decomposed::embedding_byte.dtype_out", 7, |call| embedding(call, 8))
        .looking_up(3, 5),
    Row::out("quantized_decomposed::embedding_byte.out", 6, |call| embedding(call, 8))
        .looking_up(3, 5),
    Row::out("quantized_decomposed::mixed_linear.out", 5, table::mixed_linear),
    Row::out("quantized_decomposed::mixed_mm.out", 4, table::mixed_mm),
    Row::out("quantized_decomposed::quantize_per_channel.out", 7, quantize_per_channel),
    Row::out("quantized_decomposed::quantize_per_tensor.Tensor_out", 6, quantize),
    Row::out("quantized_decomposed::quantize_per_tensor.out", 6, quantize),
    Row::out("quantized_decomposed::quantize_per_token.out", 6, quantize),
];
