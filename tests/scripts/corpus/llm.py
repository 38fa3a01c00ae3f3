"""The `llama` and `quantized_decomposed` operators of language models."""

import executorch.exir.passes._quant_patterns_and_replacements  # noqa: F401  (defines operators)
import executorch.extension.llm.custom_ops.custom_ops  # noqa: F401  (defines operators)
import torch
import torch.nn.functional as F
from torch import Tensor, nn, rand, randint, randn, tensor

from .assembly import Assembly
from .case import Case, Group
from .lowering import portable_case
from .models import model

group = Group("llm")
llama = torch.ops.llama
quantized = torch.ops.quantized_decomposed

INT8 = -128, 127, torch.int8


def attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, scale: float | None) -> Tensor:
    """PyTorch's attention on tensors of `[batch, positions, heads, dim]`."""
    heads_first = [x.float().transpose(1, 2) for x in (q, k, v)]
    result = F.scaled_dot_product_attention(*heads_first, mask, scale=scale, enable_gqa=True)
    return result.transpose(1, 2).contiguous()


def causal(start: int, queries: int, keys: int) -> Tensor:
    return torch.ones(queries, keys, dtype=torch.bool).tril(start)


def int8(*shape: int) -> Tensor:
    return randint(-128, 128, shape, dtype=torch.int8)


class Cached(nn.Module):
    """Keys and values for 2 sequences of 8 positions, with 2 heads of 8."""

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("keys", torch.zeros(2, 8, 2, 8))
        self.register_buffer("values", torch.zeros(2, 8, 2, 8))

    @staticmethod
    def calls(*starts: int) -> list[tuple[Tensor, ...]]:
        return [(randn(2, 2, 4, 8), *randn(2, 2, 2, 2, 8), tensor([start])) for start in starts]


class SeparateSteps(Cached):
    def forward(self, q: Tensor, k: Tensor, v: Tensor, position: Tensor) -> Tensor:
        start = position[0].item()
        llama.update_cache(k, self.keys, start)
        llama.update_cache(v, self.values, start)
        return llama.custom_sdpa(q, self.keys, self.values, start, None, 0.0, True)


class FusedSteps(Cached):
    def forward(self, q: Tensor, k: Tensor, v: Tensor, position: Tensor) -> Tensor:
        caches, start = (self.keys, self.values), position[0].item()
        return llama.sdpa_with_kv_cache(q, k, v, *caches, start, 2, None, 0.0, True)


class Ring(Cached):
    def forward(self, k: Tensor, indices: Tensor) -> Tensor:
        llama.update_cache_with_indices(k, self.keys, 0, indices)
        return 2 * self.keys


@group.case
def cached_attention() -> Case:
    """Cache updates and causal attention with grouped heads, up to the end of the cache."""
    return portable_case(model(SeparateSteps(), *Cached.calls(0, 2, 4, 6)))


@group.case
def cached_attention_fused() -> Case:
    """The older operator that updates both caches and attends."""
    return portable_case(model(FusedSteps(), *Cached.calls(0, 2, 4, 6)))


@group.case
def cache_overrun() -> Case:
    """Two positions are written where the cache has room for one."""
    case = portable_case(model(SeparateSteps(), *Cached.calls(0)))
    case.runs[0].calls[0].inputs[3] = tensor([7])
    case.refuse = ["llama::update_cache", "7", "8"]
    return case


@group.case
def ring_cache() -> Case:
    """Each sequence writes to positions of its own, which wrap around."""
    indices = tensor([[[6, 7], [0, 3]], [[7, 0], [4, 3]]])
    return portable_case(model(Ring(), *zip(randn(2, 2, 2, 2, 8), indices, strict=True)))


@group.case
def attention_forms() -> Case:
    """Causal, full and masked attention, over more keys than one tile holds."""
    program = Assembly()
    q, k, v, mask = randn(1, 5, 6, 12), randn(1, 150, 2, 12), randn(1, 150, 2, 12), randn(5, 150)
    mask[:, :70] = mask[1:, 100:] = -torch.inf
    for args, result in [
        ((140, None, 0.0, True, None), attention(q, k, v, causal(140, 5, 150), None)),
        ((3, None, 0.0, False, 0.5), attention(q, k[:, :8], v[:, :8], None, 0.5)),
        ((0, mask, 0.0, False, None), attention(q, k, v, mask, None)),
    ]:
        program.call("llama::custom_sdpa.out", [q, k, v, *args], result)
    return program.case()


@group.case
def attention_quantized() -> Case:
    """Attention on int8 vectors, with positions before heads and after them."""
    program = Assembly()
    shapes = (2, 3, 4), (2, 9, 2), (2, 9, 2)
    operands = [(int8(*s, 16), int8(*s, 1) // 8, 0.005 + 0.01 * rand(*s, 1)) for s in shapes]
    q, k, v = [(values.float() - zeros) * scales for values, zeros, scales in operands]
    result = attention(q, k, v, causal(4, 3, 9), None)
    for dim in 1, 2:
        q, k, v = ([x.transpose(1, dim).contiguous() for x in operand] for operand in operands)
        args = [q[0], k[0], v[0], 4, None, 0.0, True, None, *q[1:], *k[1:], *v[1:], dim == 2]
        program.call("llama::custom_quantized_sdpa.out", args, result.transpose(1, dim).contiguous())
    return program.case()


@group.case
def hadamard() -> Case:
    """Hadamard transforms of a power of two, and of 28 times one, and the marker of a shard."""
    program = Assembly()
    for size in 1, 64, 28, 112:
        x = randn(3, size)
        program.call("llama::fast_hadamard_transform.out", [x], llama.fast_hadamard_transform(x))
    program.call("llama::fallback.out", [x], x.clone())
    return program.case()


@group.case
def delta_rule() -> Case:
    """Linear attention with grouped heads, and a decay for each token or each key channel."""
    program = Assembly()
    q, k, v = randn(2, 4, 7, 5), F.normalize(randn(2, 2, 7, 5), dim=-1), randn(2, 2, 7, 6)
    for name, decay in ("", rand(2, 2, 7)), ("channelwise_", rand(2, 2, 7, 5)):
        args = q, k, v, decay, rand(2, 2, 7), randn(2, 2, 5, 6)
        program.call(f"llama::{name}gated_delta_rule.out", args, llama.gated_delta_rule(*args))
    return program.case()


@group.case
def quantize_and_back() -> Case:
    """Choosing parameters, quantizing and dequantizing, for a tensor, a channel and a token."""
    program, x = Assembly(), 3 * randn(2, 5, 7) + 1
    x[0, 1], x[1, 2] = 0, -x[1, 2].abs()

    def call(name: str, *args: object) -> Tensor:
        op, _, overload = name.partition(".")
        result = getattr(quantized, op)(*args)
        extra = [None] if op in ("dequantize_per_tensor", "dequantize_per_channel") else []
        program.call(f"quantized_decomposed::{op}.{overload or 'out'}", [*args, *extra], result)
        return result

    whole = call("choose_qparams.Tensor_out", x, -128, 127, 1e-7, torch.int8)
    q = call("quantize_per_tensor.Tensor_out", x, *whole, *INT8)
    call("dequantize_per_tensor.Tensor_out", q, *whole, *INT8)
    tokens = call("choose_qparams_per_token_asymmetric", x, torch.int8)
    q = call("quantize_per_token", x, *tokens, *INT8)
    call("dequantize_per_token", q, *tokens, *INT8, torch.float32)
    channels = 0.01 + rand(5).double() / 20, randint(256, (5,)), 1, 0, 255, torch.uint8
    call("dequantize_per_channel", call("quantize_per_channel", x, *channels), *channels)
    return program.case(rtol=1e-6, atol=1e-7)


@group.case
def quantized_add() -> Case:
    """The sum of two quantized tensors, some of it past the range of the result."""
    program = Assembly()
    a, b = randint(256, (2, 4, 9), dtype=torch.uint8)
    total = (a.float() - 100) * 0.037 + (b.float() - 131) * 0.0213
    result = quantized.quantize_per_tensor(total, 0.031, 90, 0, 255, torch.uint8)
    args = [a, 0.037, 100, 0, 255, b, 0.0213, 131, 0, 255, 0.031, 90, 0, 255]
    program.call("quantized_decomposed::add.out", args, result)
    return program.case()


@group.case
def quantized_embeddings() -> Case:
    """Tables of 8, 4 and 2 bits, by row and by group, with and without zero points."""
    program, indices = Assembly(), randint(11, (2, 3))
    for name, bits in ("byte", 8), ("4bit", 4), ("2bit", 2):
        op, bounds = getattr(quantized, f"embedding_{name}"), (-(1 << bits - 1), (1 << bits - 1) - 1)
        table = int8(11, 8) if bits == 8 else int8(11, 8).view(torch.uint8)
        args = table, rand(11), None, *bounds, indices
        program.call(f"quantized_decomposed::embedding_{name}.out", args, op(*args))
        args = table, rand(11, 4).half(), randint(-2, 2, (11, 4)).half(), *bounds, indices
        result = op.dtype(*args, dtype=torch.float16)
        program.call(f"quantized_decomposed::embedding_{name}.dtype_out", [*args, result.dtype], result)
    return program.case(rtol=1e-3)


@group.case
def mixed_products() -> Case:
    """Floats times int8 weights, with scales by row and by group."""
    program, x = Assembly(), randn(3, 40)
    weight, scales = int8(21, 40), rand(21, 5) / 100
    for factors in scales, scales[:, 0].clone():
        real = weight * factors.view(21, -1).repeat_interleave(40 * 21 // factors.numel(), 1)
        args = [x, weight, factors, None, None]
        program.call("quantized_decomposed::mixed_linear.out", args, x @ real.T)
    weight, scales = int8(40, 21), rand(40) / 100
    result = x @ (weight * scales[:, None])
    program.call("quantized_decomposed::mixed_mm.out", [x, weight, scales, None], result)
    return program.case()
