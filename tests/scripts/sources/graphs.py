"""What graphs do besides calling operators: writes, state, signatures, sizes and control flow."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn, randn, tensor
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import scan
from torch.export import Dim

from .writer import Function, Source

CASES: list[Callable[[], Source]] = []


def case(builder: Callable[[], Source]) -> Callable[[], Source]:
    CASES.append(builder)
    return builder


@case
def writes_through_views() -> Source:
    """A write reaches every view of the same storage, older ones too, and no copy."""

    def body(_: Any, x: Tensor) -> Any:
        y = x.clone()
        row, turned, flat = y[1], y.t(), y.reshape(-1)
        copies = y.t().reshape(-1), y.t().contiguous(), y.to(torch.float64), y.clone()
        before = y + 0
        y[:, 1::2] *= 2
        turned[0].add_(10)
        y.diagonal().zero_()
        y.view(2, 2, 4)[1, :, 2:] = x[:2, :2]
        left, right = y.chunk(2, dim=1)
        left += right
        y.contiguous().to(torch.float32).detach().clamp_(max=12)
        y[y < -1] = 0.5
        torch.add(row, 1, out=y[3])
        return y, row, turned, flat, before, *copies

    return Source(Function(body), [(randn(4, 4),)])


def stateful(decompose: bool) -> Source:
    def body(m: Any, x: Tensor, position: Tensor) -> Any:
        old = m.total.clone()
        m.total += x
        m.cache[:, position] = x[:, None]
        m.ring[1:] = m.ring[:-1].clone()
        m.ring[0] = x.sum()
        return old, m.total * m.scale, m.cache.sum(1), m.ring * 1

    module = Function(body, total=randn(3), cache=torch.zeros(3, 5), scale=randn(3))
    module.register_buffer("ring", torch.arange(4.0), persistent=False)
    return Source(module, [(randn(3), tensor([at])) for at in (0, 3, 3)], decompose=decompose)


@case
def state() -> Source:
    """Buffers that in-place operators write keep their initial values and their updates."""
    return stateful(decompose=False)


@case
def state_decomposed() -> Source:
    """The same, where the signature lists the writes."""
    return stateful(decompose=True)


@case
def training_norm() -> Source:
    """A batch norm that was not put in eval mode updates its statistics."""
    module = Function(lambda m, x: (m.norm(x), m.norm.running_var * 1), norm=nn.BatchNorm1d(3))
    return Source(module, [(randn(4, 3, 2),), (randn(4, 3, 2),)])


@case
def weights() -> Source:
    """Tied, transposed, sliced, broadcast and empty weights, and lifted constants."""

    def body(m: Any, ids: Tensor) -> Any:
        x = m.head(m.embed(ids) * tensor([1.0, -1.0, 2.0, 0.5]) + m.offset)
        return x, torch.cat([m.empty, x @ m.turned + m.inner + m.spread])

    embed, head, whole = nn.Embedding(6, 4), nn.Linear(4, 6, bias=False), randn(3, 6)
    head.weight = embed.weight
    views = {"turned": whole.t(), "inner": whole[1, ::2], "spread": whole[2, 3:4].expand(3)}
    parameters = {name: nn.Parameter(view) for name, view in views.items()}
    module = Function(body, embed=embed, head=head, empty=torch.zeros(0, 3), **parameters)
    module.offset = randn(4)
    return Source(module, [(tensor([5, 0]),)])


class Nested(nn.Module):
    def forward(self, x: Tensor, times: int, shift: float, _: None, extra: dict[str, Tensor]) -> Any:
        y = x * times + shift + extra["bias"]
        return {"logits": y, "hidden": [x, y.abs()], "absent": None, "count": x.shape[0]}


@case
def signature() -> Source:
    """Numbers, None and containers among the inputs and the outputs."""
    return Source(Nested(), [(randn(3), 2, 0.5, None, {"bias": randn(3)})])


@case
def wrappers() -> Source:
    """Regions without gradients, and with autocast off and on."""

    def body(m: Any, x: Tensor) -> Any:
        y = x + 1
        with torch.no_grad():
            y.mul_(2)
            with torch.autocast("cpu", enabled=False):
                exact = m.layer(y)
        with torch.autocast("cpu", dtype=torch.bfloat16):
            rounded = m.layer(y).relu()
        return y, exact, rounded

    return Source(Function(body, layer=nn.Linear(4, 3)), [(randn(2, 4),)], rtol=1e-2, atol=1e-2)


@case
def dynamic_sizes() -> Source:
    """Sizes that are derived, divided, scaled by floats and used as numbers."""

    def body(_: Any, x: Tensor, longer: Tensor) -> Any:
        batch, _, length = x.shape
        padded = F.pad(x, (0, -length % 4))
        return (
            x + longer[1:],
            padded.sum(-1),
            x[..., : length // 2].flip(-1).reshape(batch, -1),
            x * length**-0.5 + torch.arange(length) / batch,
            F.interpolate(x[None], scale_factor=(1, 1.5), mode="bilinear"),
            F.avg_pool1d(x, 3, 2, 1).cumprod(-1),
            x.roll(1, -1)[:, :, -1],
            torch.ones(length, length).tril() @ x.mT,
            x.var(-1),
        )

    length, longer = Dim.DYNAMIC(min=5, max=20), Dim.DYNAMIC(min=6, max=21)
    calls = [(randn(b, 2, n), randn(n + 1)) for b, n in ((2, 8), (1, 5), (3, 19))]
    return Source(Function(body), calls, ({0: Dim("batch", max=3), 2: length}, {0: longer}))


@case
def sizes_from_data() -> Source:
    """Masks, and an integer read from a tensor, decide sizes."""

    def body(_: Any, x: Tensor, count: Tensor) -> Any:
        n = count.item()
        torch._check(n >= 0)
        torch._check(n <= 4)
        kept, y = x[x > 0], x.clone()
        y[x > 0] = kept * 2
        return kept.exp(), y, x.nonzero(), x[:n] + torch.ones(n, 1), x * x.max().item()

    return Source(Function(body), [(randn(4, 3), tensor(n)) for n in (2, 4, 0)])


@case
def cond() -> Source:
    """Branches on data and on a size, with weights, and nested."""

    def body(m: Any, x: Tensor) -> Any:
        def inner(x: Tensor) -> Any:
            return torch.cond(x.shape[0] > 2, torch.sin, lambda x: x * x.shape[0], (x,)), x + 1

        return torch.cond(x.sum() > 0, lambda x: (m.layer(x), x.cos()), inner, (x,))

    calls = [(sign * torch.rand(rows, 3),) for rows, sign in ((3, 1), (3, -1), (2, -1), (4, 1))]
    return Source(Function(body, layer=nn.Linear(3, 3)), calls, ({0: Dim("rows", max=4)},))


@case
def loops() -> Source:
    """A map and a scan over a dynamic number of rows."""

    def body(m: Any, xs: Tensor, start: Tensor) -> Any:
        def step(carry: Tensor, x: Tensor) -> Any:
            carry = torch.tanh(carry @ m.weight + x)
            return carry, carry * 2

        mapped = map_rows(lambda x, y: (x * y, x.sum()), xs, start)
        return mapped, scan(step, start, xs)

    calls = [(randn(rows, 3), randn(3)) for rows in (4, 2, 6)]
    return Source(Function(body, weight=randn(3, 3)), calls, ({0: Dim("rows", max=6)}, None))
