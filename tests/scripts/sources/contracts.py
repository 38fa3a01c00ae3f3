"""What graphs ask of their inputs, and buffers that one method writes and another reads."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn, randn, tensor
from torch.export import Dim

from .writer import Function, Source


def shared_sizes() -> Source:
    """Two inputs share their dynamic sizes, beside fixed ones."""

    def body(m: Any, x: Tensor, y: Tensor) -> Any:
        return m.layer(x).mean(1), y.sum(1) / y.shape[1]

    batch, length = Dim("batch", max=4), Dim("length", min=3, max=7)
    sizes = {0: batch, 1: length}
    calls = [(randn(b, n, 4), randn(b, n)) for b, n in ((2, 5), (1, 3))]
    return Source(Function(body, layer=nn.Linear(4, 2)), calls, (sizes, sizes))


def derived_sizes() -> Source:
    """Sizes are multiples of one that no input has by itself."""

    def body(_: Any, even: Tensor, longer: Tensor, odd: Tensor) -> Any:
        return even.view(-1, 2).sum(1) + longer[1:], odd.sum() / odd.shape[0]

    half = Dim("half", min=2, max=6)
    calls = [(randn(2 * n), randn(n + 1), randn(2 * n + 3)) for n in (3, 6)]
    return Source(Function(body), calls, ({0: 2 * half}, {0: half + 1}, {0: 2 * half + 3}))


def guards() -> Source:
    """Python branches on sizes, of inputs in containers and of one that is not contiguous."""

    def body(_: Any, x: Tensor, others: dict[str, list[Tensor]], sliced: Tensor) -> Any:
        first, second = others["Pair"]
        if x.shape[0] % 3 != 0:
            x = F.pad(x, (0, -x.shape[0] % 3))
        longer = first if first.shape[0] > second.shape[0] else second
        scale = 2 if int(1.5 * x.shape[0]) + second.shape[0] < 18 else 3
        return x * scale, longer * 1, sliced.reshape(-1)

    size = {0: Dim.DYNAMIC(max=12)}
    calls = [(randn(6), {"Pair": [randn(5), randn(4)]}, randn(3, 8)[:, :4])]
    return Source(Function(body), calls, (size, {"Pair": [size, size]}, size | {1: size[0]}))


def dynamic_integers() -> Source:
    """Integers among the inputs have ranges and guards too, even one that nothing reads."""

    def body(_: Any, x: Tensor, count: int, unread: int) -> Any:
        return x[:count] * count

    integer = Dim.DYNAMIC(min=3, max=6)
    calls = [(randn(6), 4, 5), (randn(8), 6, 3)]
    return Source(Function(body), calls, ({0: Dim.DYNAMIC(max=8)}, integer, integer))


def assertions() -> Source:
    """Assertions on integers that come from data and on a tensor, one of them in a branch."""

    def body(_: Any, x: Tensor, count: Tensor, length: Tensor) -> Any:
        def checked(x: Tensor) -> Tensor:
            torch._assert_async(count != 4, "the count is not four")
            return x.sin()

        n = count.item()
        torch._check(n >= 1)
        torch._check(n <= 5)
        torch._check(n != 3)
        torch._check(length.item() == x.shape[0])
        return x * n, torch.cond(length > 2, checked, torch.cos, (x,))

    calls = [(randn(rows), tensor(n), tensor(rows)) for rows, n in ((3, 2), (2, 4))]
    return Source(Function(body), calls, ({0: Dim("rows", max=4)}, None, None))


def with_buffers(body: Callable[..., Any]) -> Source:
    module = Function(body, total=torch.arange(3.0), scale=torch.full((3,), 2.0))
    module.register_buffer("last", torch.zeros(3), persistent=False)
    return Source(module, [(randn(3),)])


def buffer_writer() -> Source:
    """Writes the buffers that `buffer_reader` reads."""

    def body(m: Any, x: Tensor) -> Any:
        m.total += x
        m.last.copy_(x)
        return x * m.scale

    return with_buffers(body)


def buffer_reader() -> Source:
    """Only reads the buffers that `buffer_writer` writes."""
    return with_buffers(lambda m, x: x + m.total * m.scale + 100 * m.last)


CASES: list[Callable[[], Source]] = [
    shared_sizes,
    derived_sizes,
    guards,
    dynamic_integers,
    assertions,
    buffer_writer,
    buffer_reader,
]
