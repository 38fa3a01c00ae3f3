"""Writes PyTorch's own samples of its operators and modules as cases with a source.

    python -m sources.sweep OUT [NAME ...] [--dtype int64] [--decompose] [--dynamic]
    check_corpus.py --runtime unladen --exporter unladen --backend portable OUT

Every operator that PyTorch can export is written, so some cases are refused on import.
"""

import argparse
import gc
import random
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_modules import module_db
from torch.utils._pytree import tree_leaves, tree_map_only

from .writer import Function, Source, quiet, write

# Undefined or random results, and families that no stock kernel can compute.
SKIPPED = re.compile(
    r".*(empty|rand|dropout|bernoulli|multinomial|rrelu|[fF]ractional|multi_head|Lazy).*|normal.*"
    r"|.*(jiterator|sparse|bessel|polynomial|gamma|backward).*|_.*[^_]|resize.*"
    r"|linalg\.(?!.*norm|cross|vecdot|diagonal|multi_dot).*"
)
TOLERANCES = {"float16": 4e-3, "bfloat16": 3.2e-2}
MAX_ELEMENTS, MAX_SCREENED = 5000, 60


@dataclass
class Sample:
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def inputs(self) -> list[Tensor]:
        return [x.detach().clone().contiguous() for x in tensors_in((self.args, self.kwargs))]

    def apply(self, inputs: Iterator[Tensor]) -> list[Tensor]:
        args, kwargs = tree_map_only(Tensor, lambda _: next(inputs), (self.args, self.kwargs))
        results = tensors_in(self.function(*args, **kwargs))
        return [torch.view_as_real(x.resolve_conj()) if x.is_complex() else x for x in results]

    def describe(self) -> str:
        shown = tree_map_only(Tensor, lambda x: f"T{list(x.shape)}", (self.args, self.kwargs))
        return f"{self.function if isinstance(self.function, nn.Module) else ''}{shown}"


def tensors_in(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def is_fit(sample: Sample) -> bool:
    """Whether a sample is small and real, leaves its inputs alone, and gives one result."""
    if sample.kwargs.get("dropout_p"):
        return False
    with suppress(Exception):
        inputs = sample.inputs()
        first, second = sample.apply(iter(inputs)), sample.apply(iter(sample.inputs()))
        torch.testing.assert_close(first + inputs, second + sample.inputs(), rtol=0, atol=0, equal_nan=True)
        return bool(first) and all(
            x.layout == torch.strided and not x.is_complex() and x.numel() <= MAX_ELEMENTS for x in inputs + first
        )
    return False


def write_samples(samples: list[Sample], options: argparse.Namespace, to: Path) -> None:
    def body(module: Function, *inputs: Tensor) -> list[Tensor]:
        rest, outputs = iter(inputs), []
        for index, sample in enumerate(samples):
            function = getattr(module, f"layer{index}", sample.function)
            outputs += Sample(function, sample.args, sample.kwargs).apply(rest)
        return outputs

    layers = {
        f"layer{index}": sample.function
        for index, sample in enumerate(samples)
        if isinstance(sample.function, nn.Module)
    }
    inputs = tuple(x for sample in samples for x in sample.inputs())
    tolerance = TOLERANCES.get(options.dtype, 1e-4)
    sizes = tuple([Dim.AUTO(max=size + 3) for size in x.shape] for x in inputs)
    dynamic = sizes if options.dynamic and inputs else None
    module = Function(body, **layers)
    source = Source(module, [inputs], dynamic, options.decompose, tolerance, tolerance)
    origins = [s.describe() for s in samples for _ in s.apply(iter(s.inputs()))]
    write(source, "\n".join(f"{index}: {text}" for index, text in enumerate(origins)), to)


def operator_samples(op: Any, dtype: torch.dtype) -> list[Sample]:
    given = op.sample_inputs("cpu", dtype, set_seed=False)
    return [Sample(op.op, (s.input, *s.args), s.kwargs) for s in given]


def module_samples(info: Any, dtype: torch.dtype) -> list[Sample]:
    samples = []
    for s in info.module_inputs_func(info, "cpu", dtype, requires_grad=False, training=False):
        module = info.module_cls(*s.constructor_input.args, **s.constructor_input.kwargs)
        call = s.forward_input
        samples.append(Sample(module.to(dtype).eval(), call.args, call.kwargs))
    return samples


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("names", nargs="*", help="patterns of operators and modules; default: all")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--samples", type=int, default=8, help="the most in one case")
    parser.add_argument("--decompose", action="store_true")
    parser.add_argument("--dynamic", action="store_true", help="let every size of an input vary")
    options = parser.parse_intermixed_args()
    dtype = getattr(torch, options.dtype)
    quiet()
    gc.freeze()  # Otherwise each full collection walks every sample generator.

    jobs: list[tuple[str, Callable[[Any, torch.dtype], list[Sample]], Any]]
    jobs = [(op.full_name, operator_samples, op) for op in op_db if op.supports_dtype(dtype, "cpu")]
    jobs += [(info.name, module_samples, info) for info in module_db if dtype in info.dtypes]
    for name, generate, subject in jobs:
        wanted = any(re.fullmatch(pattern, name) for pattern in options.names or [".*"])
        if not wanted or SKIPPED.fullmatch(name) or (options.out / name).exists():
            continue
        random.seed(torch.manual_seed(zlib.crc32(name.encode())).initial_seed())
        try:
            samples = generate(subject, dtype)
            random.shuffle(samples)
            if fit := [s for s in samples[:MAX_SCREENED] if is_fit(s)][: options.samples]:
                write_samples(fit, options, options.out / name)
        except Exception as error:  # PyTorch's refusals to export have no common type.
            print(f"not written: {name}: {str(error).partition(chr(10))[0][:100]}", flush=True)


if __name__ == "__main__":
    main()
