"""Models that torchao has quantized. The expected outputs are those of the quantized model in PyTorch."""

import torch
import torch.nn.functional as F
from executorch.backends.xnnpack.quantizer.xnnpack_quantizer import (
    XNNPACKQuantizer,
    get_symmetric_quantization_config,
)
from torch import Tensor, nn, randint, randn
from torch.export import Dim
from torchao.quantization import (
    Int8DynamicActivationIntxWeightConfig,
    Int8WeightOnlyConfig,
    IntxWeightOnlyConfig,
    MappingType,
    PerAxis,
    PerGroup,
    quantize_,
)
from torchao.quantization.pt2e import move_exported_model_to_eval
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e, prepare_qat_pt2e

from .writer import Function, Source

STEPS = 1.5
"""The tolerance of a static model, in steps of its output: a sum near a tie may round either way."""
DYNAMIC = 0.02
"""The tolerance where inputs are quantized in each call, which XNNPACK does over a range of its own choice."""


def residual_network() -> nn.Module:
    def body(self: nn.Module, x: Tensor) -> Tensor:
        x = F.max_pool2d(F.relu(self.norm(self.stem(x))), 2)
        x = F.relu(x + self.mix(F.relu6(self.depthwise(x))))
        x = F.adaptive_avg_pool2d(torch.cat([x, self.side(x)], 1), 1)
        return self.head(x.flatten(1))

    norm = nn.BatchNorm2d(16)
    norm.running_mean.normal_(0, 0.2)
    return Function(
        body,
        stem=nn.Conv2d(3, 16, 3, padding=1, bias=False),
        norm=norm,
        depthwise=nn.Conv2d(16, 16, 3, padding=1, groups=16),
        mix=nn.Conv2d(16, 16, 1),
        side=nn.Conv2d(16, 8, 1, bias=False),
        head=nn.Linear(24, 10),
    )


def perceptron() -> nn.Module:
    return nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 24, bias=False))


def pt2e(module: nn.Module, x: Tensor, **scheme: bool) -> Source:
    trains = scheme.get("is_qat", False)
    quantizer = XNNPACKQuantizer().set_global(get_symmetric_quantization_config(**scheme))
    prepare = prepare_qat_pt2e if trains else prepare_pt2e
    observed = prepare(torch.export.export(module.train(trains), (x,)).module(), quantizer)
    observed(x)
    converted = convert_pt2e(observed)
    move_exported_model_to_eval(converted)
    if scheme.get("is_dynamic"):
        return Source(converted, [(x,)], atol=DYNAMIC)
    quantize = torch.ops.quantized_decomposed.quantize_per_tensor.default
    step = [node.args[1] for node in converted.graph.nodes if node.target is quantize][-1]
    return Source(converted, [(x,)], atol=float(f"{STEPS * step:.3g}"))


def quantized_static_per_channel() -> Source:
    """PT2E: convolutions, pools, a sum, a concatenation and a linear layer in int8."""
    return pt2e(residual_network(), randn(2, 3, 8, 8), is_per_channel=True)


def quantized_static_per_tensor() -> Source:
    """The same with one scale for each weight."""
    return pt2e(residual_network(), randn(2, 3, 8, 8), is_per_channel=False)


def quantized_in_training() -> Source:
    """The same after quantization-aware training."""
    return pt2e(residual_network(), randn(2, 3, 8, 8), is_per_channel=True, is_qat=True)


def quantized_static_mixed() -> Source:
    """PT2E: a 1-D and a transposed convolution, with operators between them that stay in float."""

    def body(self: nn.Module, x: Tensor) -> Tensor:
        x = torch.erf(self.line(x)).unflatten(2, (3, 4))
        return self.up(x * torch.sigmoid(x))

    module = Function(body, line=nn.Conv1d(4, 6, 3, padding=1), up=nn.ConvTranspose2d(6, 5, 3, 2))
    return pt2e(module, randn(1, 4, 12), is_per_channel=False)


def quantized_dynamic() -> Source:
    """PT2E: linear layers whose inputs are quantized in each call."""
    return pt2e(perceptron(), randn(3, 64), is_per_channel=True, is_dynamic=True)


def quantized_dynamic_convolution() -> Source:
    """PT2E: a convolution whose input is quantized in each call."""
    return pt2e(nn.Sequential(nn.Conv2d(8, 16, 3)), randn(1, 8, 6, 6), is_per_channel=True, is_dynamic=True)


def quantized_8da4w() -> Source:
    """`quantize_`: 4-bit groups and 8-bit inputs, as tensor subclasses, with a dynamic size."""
    module = perceptron()
    quantize_(module, Int8DynamicActivationIntxWeightConfig(torch.int4, PerGroup(32)))
    return Source(module, [(randn(1, 3, 64),), (randn(1, 5, 64),)], ({1: Dim("n", max=8)},), atol=DYNAMIC)


def quantized_8da8w_decomposed() -> Source:
    """`quantize_`: 8-bit rows and 8-bit inputs, after decomposition has taken the subclasses apart."""
    module = perceptron()
    quantize_(module, Int8DynamicActivationIntxWeightConfig(torch.int8, PerAxis(0)))
    return Source(module, [(randn(2, 3, 64),)], decompose=True, atol=DYNAMIC)


def quantized_weights_int8() -> Source:
    """`quantize_`: 8-bit weights alone, as tensor subclasses."""
    module = perceptron()
    quantize_(module, Int8WeightOnlyConfig())
    return Source(module, [(randn(2, 3, 64),)])


def quantized_weights_int4() -> Source:
    """`quantize_`: 4-bit weights alone, in a table and in layers, one of which has zero points."""
    module = nn.Sequential(nn.Embedding(40, 64), *perceptron())
    quantize_(module, IntxWeightOnlyConfig(torch.int4, PerGroup(32)), lambda _, name: name in ("0", "1"))
    skewed = IntxWeightOnlyConfig(torch.int4, PerGroup(16), mapping_type=MappingType.ASYMMETRIC)
    quantize_(module, skewed, lambda _, name: name == "3")
    return Source(module, [(randint(40, (2, 3)),)])


CASES = [
    quantized_static_per_channel,
    quantized_static_per_tensor,
    quantized_in_training,
    quantized_static_mixed,
    quantized_dynamic,
    quantized_dynamic_convolution,
    quantized_8da4w,
    quantized_8da8w_decomposed,
    quantized_weights_int8,
    quantized_weights_int4,
]
