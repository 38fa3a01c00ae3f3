"""Operators that import as several steps, by family. `sweep.py` tries many more samples."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn, randn, tensor

from .writer import Function, Source

CASES: list[Callable[[], Source]] = []


def calls(*inputs: Tensor) -> Callable[[Callable[..., Any]], None]:
    """Makes a case of a function of `inputs`."""

    def register(function: Callable[..., Any]) -> None:
        def builder() -> Source:
            return Source(Function(lambda _, *given: function(*given)), [inputs])

        builder.__name__, builder.__doc__ = function.__name__, function.__doc__
        CASES.append(builder)

    return register


torch.manual_seed(0)
INF = float("inf")


@calls(randn(2, 6) * 3, tensor([0.0, -0.0, INF, -INF, float("nan"), 2.5]), tensor([-7, 7, 0]))
def pointwise(x: Tensor, odd: Tensor, whole: Tensor) -> Any:
    """Activations and arithmetic, with promotion and the numbers that are not finite."""
    return (
        *(f(x) for f in (F.mish, F.selu, F.celu, F.softplus, F.logsigmoid, F.hardsigmoid, F.glu)),
        *(f(x) for f in (F.softshrink, F.hardshrink, F.rrelu, torch.sinc, torch.erfc)),
        *(f(odd) for f in (torch.nan_to_num, torch.signbit, torch.isfinite)),
        *(f(x, odd) for f in (torch.logaddexp, torch.fmax, torch.xlogy, torch.hypot)),
        torch.add(whole, x[0, :3], alpha=2),
        torch.div(whole, 2, rounding_mode="trunc"),
        whole % -3,
        2 ** whole.abs(),
        x.round(decimals=1),
        x.masked_fill(x > 0, -INF),
    )


@calls(randn(2, 4, 6))
def movement(x: Tensor) -> Any:
    """Views, joins, padding and shuffles."""
    return (
        *x.tensor_split(4, -1),
        x.unfold(2, 3, 2),
        x.diagonal(1, 1, 2),
        x.mT.as_strided((2, 3), (5, 2), 1),
        x.movedim((0, 1), (2, 0)).roll((1, -2), (0, 1)),
        x.repeat(2, 1, 2).triu(1),
        x.repeat_interleave(2, 1).rot90(1, (1, 2)),
        torch.diag_embed(x[0], -1),
        torch.select_scatter(x, x[:, 0], 1, -1),
        F.pixel_unshuffle(F.pixel_shuffle(x[..., None].expand(2, 4, 6, 2), 2), 2),
        *(F.pad(x, (2, -1), mode) for mode in ("constant", "reflect", "replicate", "circular")),
        torch.linspace(-1, 2, 5) + torch.arange(2, 0.9, -0.25) + torch.eye(5) * torch.hann_window(5),
    )


@calls(randn(3, 4, 5))
def reductions(x: Tensor) -> Any:
    """Moments, norms, running forms and ranks."""
    return (
        *torch.std_mean(x, (0, 2), correction=2),
        *x.max(1),
        *x.sort(1, descending=True),
        *x.median(2),
        *x.cummax(2),
        x.logsumexp(1),
        x.logcumsumexp(2),
        x.norm(3, dim=1),
        torch.linalg.matrix_norm(x, INF),
        (x > -2).all(-1),
        x.diff(2),
        x.argmin(),
        x.quantile(tensor([0.3, 1.0]), 1),
        *x.round().unique(return_inverse=True, return_counts=True),
        x.histc(4),
        torch.searchsorted(x[0].sort().values, x[1]),
    )


@calls(randn(4, 3), tensor([2, 0, 2, 3]), tensor([[0, 1, 1], [0, 3, 1]]))
def indexing(x: Tensor, rows: Tensor, places: Tensor) -> Any:
    """Reads and writes at positions, with repeated ones."""
    offsets = tensor([0, 1, 1])
    return (
        x[:, None][rows - 4, :, places[0, 1]],
        x.index_add(0, rows, x, alpha=2),
        x.index_fill(0, rows, 9),
        x.index_put((rows,), x, accumulate=True),
        x.take_along_dim(places[:, :1], 0),
        x.scatter_reduce(0, places, x, "mean"),
        x.scatter_reduce(0, places, x, "amax", include_self=False),
        x.scatter_reduce(0, places[:, :2], x, "prod"),
        x.repeat_interleave(rows, 0, output_size=7),
        F.one_hot(rows, 5),
        *(F.embedding_bag(rows, x, offsets, mode=mode) for mode in ("sum", "mean", "max")),
    )


@calls(randn(2, 3, 4), randn(2, 4, 4), randn(4))
def products(x: Tensor, y: Tensor, v: Tensor) -> Any:
    """Einstein sums, matrix products and distances."""
    return (
        torch.einsum("bij,bkj,k->bi", x, y, v),
        torch.einsum("...ii,...ji", y, x),
        torch.einsum("bij,k->kib", x, v),
        torch.tensordot(x, y, ([0, 2], [0, 1])),
        torch.baddbmm(v, x, y, beta=0.5, alpha=2),
        F.bilinear(x, x, y, v[:2]),
        F.cosine_similarity(x, v, -1),
        torch.cdist(x, y, 1.5),
        F.pdist(y[0]),
        torch.cross(x, x.flip(0), dim=1),
    )


@calls(randn(2, 4, 3, 4, 5), randn(4, 2, 2, 2, 3), randn(4))
def convolutions(x: Tensor, weight: Tensor, bias: Tensor) -> Any:
    """Volumes, transposed and unbatched forms, uneven "same" padding, unfolding and folding."""
    columns = F.unfold(x[0], (2, 3), padding=1, stride=(1, 2))
    return (
        F.conv3d(x, weight, bias, stride=(2, 1, 2), padding=1, dilation=(2, 1, 1), groups=2),
        F.conv_transpose3d(x[:1], weight, bias, (2, 1, 1), 1, (1, 0, 0), groups=2),
        F.conv2d(x[0, :2, 0], weight[:, :, 0], padding="same"),
        F.conv_transpose1d(x[:, :, 0, 0], weight[:, :, 0, 0], stride=2),
        columns,
        F.fold(columns, (4, 5), (2, 3), padding=1, stride=(1, 2)),
    )


@calls(randn(1, 2, 4, 5, 7))
def pooling(x: Tensor) -> Any:
    """Pools of one, two and three dimensions, adaptive ones, and the positions of maxima."""
    values, places = F.max_pool2d(x[0], 2, return_indices=True)
    return (
        *F.max_pool3d(x, (2, 3, 2), 2, 1, ceil_mode=True, return_indices=True),
        *F.adaptive_max_pool2d(x[0], (3, 4), return_indices=True),
        F.max_unpool2d(values, places, 2, output_size=(5, 7)),
        F.avg_pool3d(x, 3, 2, 1, count_include_pad=False),
        F.avg_pool1d(x[0, 0, 0], 3, 2, ceil_mode=True),
        F.adaptive_avg_pool3d(x, (3, 1, 2)),
    )


@calls(randn(1, 2, 3, 5), randn(1, 2, 3))
def resizing(x: Tensor, theta: Tensor) -> Any:
    """Interpolation of each kind, by sizes and by factors that do not divide them."""
    grid = F.affine_grid(theta, [1, 2, 4, 3], align_corners=False)
    return (
        *(F.interpolate(x, scale_factor=1.7, mode=m) for m in ("nearest", "bilinear", "bicubic")),
        F.interpolate(x, (4, 3), mode="nearest-exact"),
        F.interpolate(x, (5, 4), mode="bicubic", align_corners=True),
        F.interpolate(x, (2, 3), mode="bilinear", antialias=True),
        F.interpolate(x[None], (3, 2, 6), mode="trilinear"),
        F.grid_sample(x, grid, padding_mode="border", align_corners=False),
        F.grid_sample(x[None], theta[None, None], align_corners=False),
        F.grid_sample(x[None], theta[None, None], "nearest", "reflection", align_corners=True),
    )


@calls(randn(2, 4, 5), randn(4), randn(4, 1, 1))
def norms(x: Tensor, weight: Tensor, gain: Tensor) -> Any:
    """Norms by group, instance, batch, root mean square and weight."""
    return (
        F.group_norm(x, 2, weight, -weight),
        F.instance_norm(x, weight=weight),
        F.batch_norm(x, None, None, weight, training=True),
        F.rms_norm(x, (4, 5)),
        F.normalize(x),
        F.local_response_norm(x, 3),
        torch._weight_norm(x.transpose(0, 1), gain, 0),
    )


@calls(randn(1, 4, 3, 4), randn(1, 2, 5, 4), torch.ones(3, 5).tril(-1).bool())
def attention(query: Tensor, key: Tensor, mask: Tensor) -> Any:
    """Grouped heads, causal and additive masks, and a query that may attend to nothing."""
    attend = F.scaled_dot_product_attention
    return (
        attend(query, key, key * 2, mask, enable_gqa=True),
        attend(query, key, key, is_causal=True, scale=0.3, enable_gqa=True),
        attend(query[:, :2], key, key, mask.float().log() + 1),
    )


@calls(randn(4, 3), tensor([2, 0, -100, 1]), torch.rand(4, 3))
def losses(x: Tensor, labels: Tensor, target: Tensor) -> Any:
    """Losses with weights, ignored labels and each reduction."""
    return (
        F.cross_entropy(x, labels, target[0], label_smoothing=0.2),
        F.cross_entropy(x, target, reduction="none"),
        F.nll_loss(x, labels, reduction="sum"),
        F.binary_cross_entropy_with_logits(x, target, pos_weight=target[1]),
        F.binary_cross_entropy(x.sigmoid(), target),
        F.kl_div(x, target, reduction="batchmean"),
        F.huber_loss(x, target, delta=0.5),
        F.triplet_margin_loss(x, target, x.flip(0), swap=True),
    )


@calls(randn(2, 6, 2), randn(2, 24))
def complex_numbers(pairs: Tensor, signal: Tensor) -> Any:
    """Rotary embeddings by complex products, Fourier transforms, and writes to complex views."""
    z, turn = torch.view_as_complex(pairs), torch.polar(signal[0, :6].abs(), signal[1, :6])
    spectrum = torch.fft.rfft(signal, norm="ortho")
    kept = torch.zeros_like(spectrum)
    kept[:, :6] = torch.einsum("bi,i->bi", spectrum[:, :6], z[0].conj()) + 1j
    frames = torch.stft(signal, 8, 2, 6, torch.hann_window(6), return_complex=True)
    return (
        torch.view_as_real(torch.cat([z * turn, z / turn, (z * 0.5).exp() - 1])),
        torch.fft.irfft(kept),
        torch.fft.fftn(pairs, dim=(0, 1)).real,
        frames.abs(),
        torch.istft(frames * 2, 8, 2, 6, torch.hann_window(6)),
        z.angle(),
    )


def experts() -> Source:
    """The grouped product of a mixture of experts, where one gets no rows."""

    def body(m: Any, x: Tensor, ends: Tensor) -> Any:
        return F.grouped_mm(x, m.weight.mT, offs=ends.int())

    module = Function(body, weight=nn.Parameter(randn(3, 8, 8).bfloat16()))
    calls = [(randn(5, 8).bfloat16(), tensor(ends)) for ends in ([2, 2, 5], [0, 4, 5])]
    return Source(module, calls, rtol=2e-2, atol=2e-2)


def recurrent() -> Source:
    """Each kind of recurrent layer, unrolled and as a loop."""

    def body(m: Any, x: Tensor) -> Any:
        return m.lstm(x[:3]), m.gru(x), m.rnn(x[:2]), m.cell(x[0])

    lstm = nn.LSTM(3, 4, 2, bidirectional=True, proj_size=2)
    gru, rnn = nn.GRU(3, 2, bidirectional=True), nn.RNN(3, 2, bias=False, batch_first=True)
    module = Function(body, lstm=lstm, gru=gru, rnn=rnn, cell=nn.LSTMCell(3, 2))
    return Source(module, [(randn(40, 2, 3),)])


CASES += [experts, recurrent]
