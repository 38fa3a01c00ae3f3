"""Calls every operator that PyTorch tags `core`, but those that compute gradients."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, randn, tensor
from torch.export import Dim

from .writer import Function, Source

aten: Any = torch.ops.aten


def names() -> list[str]:
    """Each core operator, as an archive spells it."""
    found = []
    for qualified in torch._C._dispatch_get_all_op_names():
        space, _, rest = qualified.partition("::")
        name, _, overload = rest.partition(".")
        if space == "aten" and torch.Tag.core in op(f"{name}.{overload or 'default'}").tags:
            found.append(f"aten.{name}.{overload or 'default'}")
    return sorted(found)


def op(spelling: str) -> Any:
    name, _, overload = spelling.partition(".")
    return getattr(getattr(aten, name), overload or "default")


def each(spellings: str, *args: Any, **kwargs: Any) -> list[Any]:
    return [op(spelling)(*args, **kwargs) for spelling in spellings.split()]


def overloads(stems: str, overload: str) -> str:
    return " ".join(f"{stem}.{overload}" for stem in stems.split())


def core_pointwise() -> Source:
    """The core operators that work on each element."""

    def body(_: Any, x: Tensor, y: Tensor, whole: Tensor) -> Any:
        binary = "add sub mul div fmod remainder eq ne ge gt le lt"
        bitwise = "bitwise_and bitwise_or bitwise_xor"
        return (
            each("acos asin atanh log log10 log1p log2 sqrt rsqrt", y),
            each("abs asinh atan ceil cos cosh elu erf exp expm1 floor gelu hardtanh isinf", x),
            each("isnan leaky_relu logical_not neg reciprocal relu round sigmoid sign sin", x),
            each("sinh tan tanh trunc alias clone", x),
            each(overloads(binary, "Tensor") + " atan2 maximum minimum copy clamp.Tensor", x, y),
            each(overloads(binary, "Scalar") + " clamp fill.Scalar full_like", x, 0.75),
            each(overloads(bitwise, "Tensor"), whole, whole.flip(0)),
            each(overloads(bitwise, "Scalar") + " pow.Tensor_Scalar", whole, 3),
            each("logical_and logical_or logical_xor", whole, x),
            aten.bitwise_not.default(whole),
            aten.acosh.default(y + 1),
            aten.atan2.out(x, y, out=torch.empty_like(x)),
            aten.div.Tensor_mode(x, y, rounding_mode="trunc"),
            aten.div.Scalar_mode(whole, 2, rounding_mode="floor"),
            aten.pow.Scalar(2, x),
            aten.pow.Tensor_Tensor(y, x),
            aten.where.self(x > 0, x, y),
            aten._to_copy.default(x, dtype=torch.int32),
        )

    return Source(Function(body), [(randn(3) * 2, torch.rand(3), tensor([5, 0, -3]))])


def core_structure() -> Source:
    """The core operators that make, move, index and reduce."""

    def body(_: Any, x: Tensor, index: Tensor) -> Any:
        rows, mask = index[0], x > 0
        spectrum = aten._fft_r2c.default(x, [1], 0, True)
        return (
            each("any mean prod nonzero argmax argmin sort diagonal var.correction", x),
            each("any.dim max.dim min.dim prod.dim_int cumsum topk unsqueeze squeeze.dim", x, 1),
            each("any.dims amax amin mean.dim sum.dim_IntList var.dim flip squeeze.dims", x, [0]),
            each("_softmax _log_softmax", x, 1, False),
            each("view expand repeat", x[:1], [1, 4]),
            [aten.empty.memory_format([2]).zero_(), aten.empty_strided.default([2], [1]).zero_()],
            [aten.full.default([2], 3), aten.scalar_tensor.default(2.5)],
            [aten.rand.default([2]) < 1, aten.randn.default([2]).isfinite()],
            [aten.randperm.default(4).sort().values, aten.arange.start_step(7, 1, -2)],
            aten.as_strided.default(x, [2, 2], [1, 3], 2),
            aten.resize_.default(x.clone(), [2, 3]),
            aten.permute.default(x, [1, 0]),
            aten.cat.default([x, x], 1),
            aten.split_with_sizes.default(x, [1, 2]),
            aten.select_scatter.default(x, aten.select.int(x, 0, 0), 0, 2),
            aten.slice_scatter.default(x, aten.slice.Tensor(x, 1, 0, 2), 1, 0, 4, 2),
            aten.constant_pad_nd.default(x, [1, -1], 7),
            [aten.index.Tensor(x, [rows]), aten.index_put.default(x, [rows], x[:2])],
            each("index_select", x, 1, rows) + each("gather", x, 0, index),
            each("scatter.src scatter_add", x, 0, index, x),
            aten.scatter.value(x, 0, index, 5),
            aten.scatter_reduce.two(x, 0, index, x, "amin"),
            aten.masked_scatter.default(x, mask, x * 2),
            aten.embedding.default(x, index),
            aten._embedding_bag.default(x, rows, index[1] * 0)[0],
            aten._fft_c2r.default(spectrum, [1], 2, 4),
        )

    return Source(Function(body), [(randn(3, 4), tensor([[2, 0], [1, 1]]))])


def core_layers() -> Source:
    """The core operators that layers are made of."""

    def body(m: Any, volume: Tensor, x: Tensor, scale: Tensor) -> Any:
        image, line = volume[0], volume[0, 0]
        statistics = scale, None, m.mean, m.variance
        return (
            [aten.mm.default(x, x), aten.addmm.default(x[0], x, x), aten.bmm.default(line, line)],
            [aten._cdist_forward.default(x, x, 1.0, None), aten._pdist_forward.default(x)],
            aten.convolution.default(image, image, None, [1], [1], [1], False, [0], 1),
            aten.col2im.default(image.reshape(1, 4, 9), [4, 4], [2, 2], [1, 1], [0, 0], [1, 1]),
            each("adaptive_avg_pool1d avg_pool1d", line, [2]),
            each("_adaptive_avg_pool2d avg_pool2d max_pool2d_with_indices", image, [2, 2]),
            each("_adaptive_avg_pool3d avg_pool3d max_pool3d_with_indices", volume, [1, 2, 2]),
            aten.reflection_pad1d.default(line, [1, 2]),
            each("reflection_pad2d replication_pad2d", image, [1, 0, 2, 1]),
            each("reflection_pad3d replication_pad3d", volume, [1, 0, 0, 1, 1, 0]),
            aten.upsample_nearest2d.vec(image, None, [2.0, 1.0]),
            aten.upsample_bilinear2d.vec(image, [4, 2], False, None),
            aten.grid_sampler_2d.default(image, image[..., :2], 0, 0, False),
            aten.native_dropout.default(x, 0.5, False),
            aten.native_layer_norm.default(x, [3], None, x[0], 1e-5),
            aten.native_group_norm.default(image, scale, None, 2, 2, 9, 1, 1e-5),
            aten._native_batch_norm_legit_no_training.default(image, *statistics, 0.1, 1e-5)[0],
            aten._native_batch_norm_legit.default(image, *statistics, True, 0.1, 1e-5),
            aten._native_batch_norm_legit.no_stats(image, scale, None, True, 0.1, 1e-5),
        )

    module = Function(body, mean=randn(2), variance=torch.rand(2))
    return Source(module, [(randn(1, 2, 2, 3, 3), randn(3, 3), randn(2)) for _ in range(2)])


def core_scalars() -> Source:
    """The core operators that give numbers."""

    def body(_: Any, x: Tensor) -> Any:
        view = x[2:].transpose(0, 2)
        return (
            each("sym_size.int sym_stride.int", view, 2),
            each("sym_numel sym_storage_offset sym_is_contiguous", view),
            aten._local_scalar_dense.default(x[0, 0, 0]),
        )

    def restore_calls(graph: torch.fx.Graph) -> None:
        """Tracing turns three of the calls into arithmetic on sizes."""
        [view] = graph.find_nodes(op="call_function", target=aten.transpose.int)
        calls = [("sym_stride.int", [2]), ("sym_numel", []), ("sym_storage_offset", [])]
        results: Any = graph.output_node().args[0]
        for position, (spelling, rest) in enumerate(calls, 1):
            graph.output_node().prepend(results[position])
            results[position].target, results[position].args = op(spelling), (view, *rest)

    sizes = {0: Dim.DYNAMIC(min=4, max=6), 1: Dim.DYNAMIC(max=5), 2: Dim.DYNAMIC(max=5)}
    return Source(Function(body), [(randn(4, 3, 2),), (randn(5, 4, 5),)], (sizes,), edit=restore_calls)


CASES: list[Callable[[], Source]] = [core_pointwise, core_structure, core_layers, core_scalars]
