//! The operator set: one table row for each kernel that a node can call.
//!
//! The set is small on purpose. Every reshaping is a `View`, every number in an arithmetic
//! expression is a rank-0 tensor, and operands have equal element types, so that a pass or a
//! backend meets each idea in one form.

use std::fmt;
use std::sync::Arc;

use super::Arg;
use super::infer::{Rule, elementwise, indexing, layers, quantized, reduction, scalar, shape};

/// An operator that the table lacks, for which the program's runtime must have a kernel.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct CustomOp {
    /// The name with its namespace, such as `llama::update_cache`.
    pub name: String,
    /// The overload, usually `out`.
    pub overload: String,
    /// The positions of the arguments that the kernel changes in place.
    pub writes: Vec<usize>,
}

impl CustomOp {
    /// The operator `name.overload`, which changes none of its arguments.
    pub fn new(name: impl Into<String>, overload: impl Into<String>) -> Self {
        Self { name: name.into(), overload: overload.into(), writes: Vec::new() }
    }

    /// Says that the kernel changes the arguments at these positions in place.
    #[must_use]
    pub fn writing(self, positions: impl IntoIterator<Item = usize>) -> Self {
        Self { writes: positions.into_iter().collect(), ..self }
    }
}

pub(super) struct Row {
    name: &'static str,
    overload: &'static str,
    parameters: &'static [&'static str],
    /// The values of the last parameters, where a caller leaves them out.
    pub(super) defaults: fn() -> Vec<Arg>,
    pub(super) rule: Rule,
}

macro_rules! operators {
    ($($rule:path {$(
        $(#[$doc:meta])*
        $op:ident $name:literal $overload:literal ($($parameter:ident $(= $default:expr)?),*);
    )*})*) => {
        /// What a node calls.
        #[derive(Clone, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Op {
            $($(
                #[doc = concat!("`", $name, "(", stringify!($($parameter),*), ")`")]
                $(#[$doc])*
                $op,
            )*)*
            /// Runs the first of two bodies if its one argument, a `Bool` or a bool tensor of one
            /// element, is true, and otherwise the second. The bodies have no inputs.
            Cond,
            /// A loop. The arguments are two tensor lists: the initial carries, and the sequences.
            /// The body takes the carries and one row of each sequence, and returns the next
            /// carries and one row of each further result. Without carries it is a map.
            Scan,
            /// Fails the call unless its first argument, a `Bool`, is true. The second says what is
            /// asserted. Nothing may read its result.
            #[doc(hidden)]
            Assert,
            /// A kernel outside the table, whose result types the caller gave.
            Custom(Arc<CustomOp>),
            /// A lowered partition, by a number that the exporter chooses.
            #[doc(hidden)]
            Delegate(usize),
        }

        impl Op {
            pub(super) fn row(&self) -> Option<&'static Row> {
                match self {
                    $($(Self::$op => Some(&Row {
                        name: $name,
                        overload: $overload,
                        parameters: &[$(stringify!($parameter)),*],
                        defaults: || vec![$($(Arg::from($default),)?)*],
                        rule: $rule,
                    }),)*)*
                    Self::Cond | Self::Scan | Self::Assert | Self::Custom(_) | Self::Delegate(_) => None,
                }
            }
        }
    };
}

/// The overload of a composite, which has no kernel.
const COMPOSITE: &str = "composite";

operators! {
    elementwise::same {
        Abs "aten::abs" "out" (self);
        BitwiseNot "aten::bitwise_not" "out" (self);
        Ceil "aten::ceil" "out" (self);
        Clamp "aten::clamp" "out" (self, min, max);
        Clone "aten::clone" "out" (self, memory_format = Arg::None);
        Flip "aten::flip" "out" (self, dims);
        Floor "aten::floor" "out" (self);
        Neg "aten::neg" "out" (self);
        PowScalar "aten::pow" "Tensor_Scalar_out" (self, exponent);
        Relu "aten::relu" "out" (self);
        Round "aten::round" "out" (self);
        Sign "aten::sign" "out" (self);
        Trunc "aten::trunc" "out" (self);
    }
    elementwise::float {
        Acos "aten::acos" "out" (self);
        Acosh "aten::acosh" "out" (self);
        Asin "aten::asin" "out" (self);
        Asinh "aten::asinh" "out" (self);
        Atan "aten::atan" "out" (self);
        Atanh "aten::atanh" "out" (self);
        Cos "aten::cos" "out" (self);
        Cosh "aten::cosh" "out" (self);
        Elu "aten::elu" "out" (self, alpha = 1.0, scale = 1.0, input_scale = 1.0);
        Erf "aten::erf" "out" (self);
        Exp "aten::exp" "out" (self);
        Expm1 "aten::expm1" "out" (self);
        Gelu "aten::gelu" "out" (self, approximate = "none");
        /// is a composite.
        HardSwish "hardswish" "composite" (self);
        LeakyRelu "aten::leaky_relu" "out" (self, negative_slope = 0.01);
        Log "aten::log" "out" (self);
        Log10 "aten::log10" "out" (self);
        Log1p "aten::log1p" "out" (self);
        Log2 "aten::log2" "out" (self);
        Reciprocal "aten::reciprocal" "out" (self);
        Rsqrt "aten::rsqrt" "out" (self);
        Sigmoid "aten::sigmoid" "out" (self);
        Sin "aten::sin" "out" (self);
        Sinh "aten::sinh" "out" (self);
        Sqrt "aten::sqrt" "out" (self);
        Tan "aten::tan" "out" (self);
        Tanh "aten::tanh" "out" (self);
    }
    elementwise::predicate {
        IsInf "aten::isinf" "out" (self);
        IsNan "aten::isnan" "out" (self);
        LogicalNot "aten::logical_not" "out" (self);
    }
    elementwise::arithmetic {
        /// always has an `alpha` of 1 when the builder or the importer made it.
        Add "aten::add" "out" (self, other, alpha = 1);
        Atan2 "aten::atan2" "out" (self, other);
        BitwiseAnd "aten::bitwise_and" "Tensor_out" (self, other);
        BitwiseOr "aten::bitwise_or" "Tensor_out" (self, other);
        BitwiseXor "aten::bitwise_xor" "Tensor_out" (self, other);
        Div "aten::div" "out" (self, other);
        DivRounded "aten::div" "out_mode" (self, other, rounding_mode = "floor");
        Fmod "aten::fmod" "Tensor_out" (self, other);
        Maximum "aten::maximum" "out" (self, other);
        Minimum "aten::minimum" "out" (self, other);
        Mul "aten::mul" "out" (self, other);
        Pow "aten::pow" "Tensor_Tensor_out" (self, exponent);
        Remainder "aten::remainder" "Tensor_out" (self, other);
        ShiftLeft "aten::bitwise_left_shift" "Tensor_out" (self, other);
        ShiftRight "aten::bitwise_right_shift" "Tensor_out" (self, other);
        /// always has an `alpha` of 1 when the builder or the importer made it.
        Sub "aten::sub" "out" (self, other, alpha = 1);
    }
    elementwise::comparison {
        Eq "aten::eq" "Tensor_out" (self, other);
        Ge "aten::ge" "Tensor_out" (self, other);
        Gt "aten::gt" "Tensor_out" (self, other);
        Le "aten::le" "Tensor_out" (self, other);
        LogicalAnd "aten::logical_and" "out" (self, other);
        LogicalOr "aten::logical_or" "out" (self, other);
        LogicalXor "aten::logical_xor" "out" (self, other);
        Lt "aten::lt" "Tensor_out" (self, other);
        Ne "aten::ne" "Tensor_out" (self, other);
    }
    elementwise::choice { Where "aten::where" "self_out" (condition, self, other); }
    elementwise::cast {
        /// converts to the element type of its result.
        Cast "aten::_to_copy" "out" (self, non_blocking = false, memory_format = Arg::None);
    }

    shape::filled {
        Full "aten::full" "out" (size, fill_value);
        Rand "aten::rand" "out" (size);
        Randn "aten::randn" "out" (size);
    }
    shape::arange { Arange "aten::arange" "start_out" (start, end, step); }
    shape::view { View "aten::view_copy" "out" (self, size); }
    shape::permute { Permute "aten::permute_copy" "out" (self, dims); }
    shape::expand { Expand "aten::expand_copy" "out" (self, size, implicit = false); }
    shape::slice { Slice "aten::slice_copy" "Tensor_out" (self, dim, start, end, step = 1); }
    shape::slice_scatter {
        SliceScatter "aten::slice_scatter" "out" (self, src, dim, start, end, step = 1);
    }
    shape::cat { Cat "aten::cat" "out" (tensors, dim); }
    shape::pad {
        ConstantPad "aten::constant_pad_nd" "out" (self, pad, value = 0);
        ReflectionPad2d "aten::reflection_pad2d" "out" (self, padding);
        ReplicationPad2d "aten::replication_pad2d" "out" (self, padding);
    }

    indexing::embedding {
        Embedding "aten::embedding" "out"
            (weight, indices, padding_idx = -1, scale_grad_by_freq = false, sparse = false);
    }
    indexing::index_select { IndexSelect "aten::index_select" "out" (self, dim, index); }
    indexing::gather { Gather "aten::gather" "out" (self, dim, index, sparse_grad = false); }
    indexing::scatter {
        Scatter "aten::scatter" "src_out" (self, dim, index, src);
        ScatterAdd "aten::scatter_add" "out" (self, dim, index, src);
    }
    indexing::index { Index "aten::index" "Tensor_out" (self, indices); }
    indexing::index_put {
        IndexPut "aten::index_put" "out" (self, indices, values, accumulate = false);
        IndexPutInPlace "aten::index_put_" "" (self, indices, values, accumulate = false);
    }
    indexing::masked_scatter { MaskedScatter "aten::masked_scatter" "out" (self, mask, source); }
    indexing::nonzero { Nonzero "aten::nonzero" "out" (self); }
    indexing::bucketize {
        Bucketize "aten::bucketize" "Tensor_out" (self, boundaries, out_int32, right);
    }

    reduction::reduce {
        Amax "aten::amax" "out" (self, dim, keepdim);
        Amin "aten::amin" "out" (self, dim, keepdim);
        Any "aten::any" "dims_out" (self, dim, keepdim);
        Mean "aten::mean" "out" (self, dim, keepdim, dtype = Arg::None);
        Prod "aten::prod" "int_out" (self, dim, keepdim, dtype = Arg::None);
        Sum "aten::sum" "IntList_out" (self, dim, keepdim, dtype = Arg::None);
    }
    reduction::position {
        Argmax "aten::argmax" "out" (self, dim, keepdim);
        Argmin "aten::argmin" "out" (self, dim, keepdim);
    }
    reduction::along {
        Cumsum "aten::cumsum" "out" (self, dim, dtype = Arg::None);
        LogSoftmax "aten::_log_softmax" "out" (self, dim, half_to_float = false);
        Softmax "aten::_softmax" "out" (self, dim, half_to_float = false);
    }
    reduction::cummin { Cummin "aten::cummin" "out" (self, dim); }
    reduction::topk { Topk "aten::topk" "values" (self, k, dim, largest, sorted = true); }

    layers::product {
        Bmm "aten::bmm" "out" (self, mat2);
        /// is a composite. Both operands have the same rank, at least 2, and the same batch sizes.
        MatMul "matmul" "composite" (self, other);
        Mm "aten::mm" "out" (self, mat2);
    }
    layers::addmm { Addmm "aten::addmm" "out" (self, mat1, mat2, beta = 1, alpha = 1); }
    layers::linear {
        /// is a composite. The weight is `[outputs, inputs]`, and the bias `[outputs]` or none.
        /// An `f32` input may have a 16-bit weight.
        Linear "linear" "composite" (input, weight, bias = Arg::None);
    }
    layers::convolution {
        /// has one or two spatial dimensions, and an entry for each in every list. An `f32` input
        /// may have a 16-bit weight.
        Convolution "aten::convolution" "out"
            (input, weight, bias, stride, padding, dilation, transposed, output_padding, groups);
        /// is a composite on `f32`, with an `i8` weight and the scales `f32[outputs]`. It may be
        /// rounded as a [`QuantizedLinear`](Self::QuantizedLinear) may.
        QuantizedConvolution "quantized_convolution" "composite" (
            input, weight, bias, stride, padding, dilation, transposed, output_padding, groups,
            scales, encodings = Arg::None
        );
    }
    quantized::linear {
        /// is a composite on `f32`. The weight is `i8[outputs, inputs]` with the scales
        /// `f32[outputs]`, or else `u8[outputs, inputs / 2]`, each half plus 8 and the low one first,
        /// with the scales `bf16[outputs, groups]`. A backend may quantize the input to eight bits.
        /// `encodings` are the scale and the zero point for that, and those to which it may round
        /// the result.
        QuantizedLinear "quantized_linear" "composite"
            (input, weight, scales, bias = Arg::None, encodings = Arg::None);
        /// is a composite on `f32` that rounds nothing. The weight is that of a
        /// [`QuantizedLinear`](Self::QuantizedLinear), and its scales and zero points are
        /// `[outputs, groups]`.
        WeightOnlyLinear "weight_only_linear" "composite"
            (input, weight, scales, zero_points = Arg::None, bias = Arg::None);
        MixedLinear "quantized_decomposed::mixed_linear" "out"
            (input, weight, scales, zero_points = Arg::None, dtype = Arg::None);
    }
    quantized::rows {
        ByteRows "quantized_decomposed::embedding_byte" "out"
            (weight, scales, zero_points, quant_min, quant_max, indices);
        /// takes the high half of each byte first.
        NibbleRows "quantized_decomposed::embedding_4bit" "out"
            (weight, scales, zero_points, quant_min, quant_max, indices);
    }
    quantized::conversion {
        Dequantize "quantized_decomposed::dequantize_per_tensor" "out"
            (input, scale, zero_point, quant_min, quant_max, dtype, out_dtype = Arg::None);
        /// is a composite, which rounds `f32` to the numbers that `i8` stands for.
        FakeQuantize "fake_quantize" "composite" (input, scale, zero_point);
        Quantize "quantized_decomposed::quantize_per_tensor" "out"
            (input, scale, zero_point, quant_min, quant_max, dtype);
    }
    layers::per_channel {
        /// is a composite.
        BatchNorm "batch_norm" "composite" (input, weight, bias, running_mean, running_var, eps);
        /// is a composite. The weight has one slope for each channel.
        Prelu "prelu" "composite" (self, weight);
    }
    layers::batch_norm_with_statistics {
        NativeBatchNorm "aten::_native_batch_norm_legit_no_training" "out"
            (input, weight, bias, running_mean, running_var, momentum, eps);
    }
    layers::layer_norm {
        LayerNorm "aten::native_layer_norm" "out" (input, normalized_shape, weight, bias, eps);
    }
    layers::group_norm {
        GroupNorm "aten::native_group_norm" "out" (input, weight, bias, N, C, HxW, group, eps);
    }
    layers::pool {
        AvgPool2d "aten::avg_pool2d" "out"
            (self, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override);
        /// is a composite.
        MaxPool2d "max_pool2d" "composite" (self, kernel_size, stride, padding, dilation, ceil_mode);
        MaxPool2dWithIndices "aten::max_pool2d_with_indices" "out"
            (self, kernel_size, stride, padding, dilation, ceil_mode);
    }
    layers::resize {
        AdaptiveAvgPool2d "aten::_adaptive_avg_pool2d" "out" (self, output_size);
        UpsampleBicubic2dAa "aten::_upsample_bicubic2d_aa" "out"
            (self, output_size, align_corners, scales_h, scales_w);
        UpsampleBilinear2d "aten::upsample_bilinear2d" "vec_out"
            (input, output_size, align_corners, scale_factors = Arg::None);
        UpsampleBilinear2dAa "aten::_upsample_bilinear2d_aa" "out"
            (self, output_size, align_corners, scales_h, scales_w);
        UpsampleNearest2d "aten::upsample_nearest2d" "vec_out"
            (input, output_size, scale_factors = Arg::None);
    }
    layers::grid_sample {
        GridSampler2d "aten::grid_sampler_2d" "out"
            (input, grid, interpolation_mode, padding_mode, align_corners);
    }

    scalar::size { SymSize "aten::sym_size" "int" (self, dim); }
    scalar::item { Item "aten::_local_scalar_dense" "" (self); }
    scalar::arithmetic {
        ScalarAdd "executorch_prim::add" "Scalar" (a, b);
        ScalarFloorDiv "executorch_prim::floordiv" "Scalar" (a, b);
        ScalarMax "executorch_prim::sym_max" "Scalar" (a, b);
        ScalarMin "executorch_prim::sym_min" "Scalar" (a, b);
        ScalarMul "executorch_prim::mul" "Scalar" (a, b);
        ScalarSub "executorch_prim::sub" "Scalar" (a, b);
    }
    scalar::float {
        ScalarDiv "executorch_prim::truediv" "Scalar" (a, b);
        ScalarToFloat "executorch_prim::sym_float" "Scalar" (a);
    }
    scalar::rounding {
        ScalarCeil "executorch_prim::ceil" "Scalar" (a);
        ScalarRound "executorch_prim::round" "Scalar" (a);
        ScalarTrunc "executorch_prim::trunc" "Scalar" (a);
    }
    scalar::comparison {
        ScalarEq "executorch_prim::eq" "Scalar" (a, b);
        ScalarGe "executorch_prim::ge" "Scalar" (a, b);
        ScalarGt "executorch_prim::gt" "Scalar" (a, b);
        ScalarLe "executorch_prim::le" "Scalar" (a, b);
        ScalarLt "executorch_prim::lt" "Scalar" (a, b);
    }
}

impl Op {
    /// The name and overload of the kernel that runs the operator. Composites, control flow and
    /// delegates have none.
    pub fn kernel(&self) -> Option<(&str, &str)> {
        match self {
            Self::Custom(custom) => Some((&custom.name, &custom.overload)),
            _ => self.row().filter(|_| !self.is_composite()).map(|row| (row.name, row.overload)),
        }
    }

    /// Whether the operator exists for backends to take whole, and must otherwise be replaced by
    /// [`Graph::expand_composites`](super::Graph::expand_composites).
    pub fn is_composite(&self) -> bool {
        self.row().is_some_and(|row| row.overload == COMPOSITE)
    }

    /// Whether the result is a scalar. A call of such a kernel lists it once, not twice.
    pub(crate) fn is_primitive(&self) -> bool {
        matches!(self, Self::SymSize | Self::Item)
            || self.row().is_some_and(|row| row.name.starts_with("executorch_prim::"))
    }

    /// Whether equal arguments give different results, so that calls can be neither folded nor
    /// merged.
    pub(crate) fn is_random(&self) -> bool {
        matches!(self, Self::Rand | Self::Randn)
    }

    /// The positions of the arguments that the kernel changes in place. For each, the node has a
    /// trailing result that names the new contents of the same bytes; the old value must not be
    /// read afterwards.
    pub fn writes(&self) -> &[usize] {
        match self {
            Self::IndexPutInPlace => &[0],
            Self::Custom(custom) => &custom.writes,
            _ => &[],
        }
    }

    /// The names of the arguments, for an operator of the table.
    pub fn parameters(&self) -> &'static [&'static str] {
        self.row().map_or(&[], |row| row.parameters)
    }
}

impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self, self.row()) {
            (_, Some(row)) => f.write_str(row.name),
            (Self::Custom(custom), _) => f.write_str(&custom.name),
            (Self::Cond, _) => f.write_str("cond"),
            (Self::Scan, _) => f.write_str("scan"),
            (Self::Assert, _) => f.write_str("assert"),
            _ => f.write_str("delegate"),
        }
    }
}
