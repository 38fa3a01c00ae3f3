"""Records which inputs PyTorch takes: `python -m sources.verdicts SOURCES`.

For each source with dynamic sizes, this draws calls around the bounds and writes `verdicts.jsonl`
beside the archive. A line has the `inputs`, each a shape or an integer. If the exported program
takes them it also has the `outputs`, each a shape and a sum of the elements.
"""

import json
import random
import sys
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from . import contracts, core, graphs, operators
from .writer import Source, quiet

Input = list[int] | int
DRAWS = 1500
KEPT = 40
"""Of the calls that are taken, and as many of those that are refused."""


def elements(count: int) -> Tensor:
    """The test computes the same numbers."""
    return (torch.arange(count) * 7 % 11 - 4) / 4


def argument(drawn: Input, example: Tensor | int) -> Tensor | int:
    if isinstance(drawn, list):
        dense = elements(torch.Size(drawn).numel()).reshape(drawn)
        if torch.as_tensor(example).is_contiguous():
            return dense
        # The verdict is to be on the shape, so the layout stays that of a slice.
        return torch.cat([dense, dense], -1)[..., : drawn[-1]]
    return torch.tensor(drawn) if isinstance(example, Tensor) else drawn


def summary(output: Any) -> list[Any]:
    """The weights make the sum depend on the order of the elements."""
    values = torch.as_tensor(output).double()
    total = (values.flatten() * elements(values.numel())).sum()
    return [list(values.shape), float(f"{total:.5g}") if total.isfinite() else None]


def neighbour(call: list[Input], bounds: list[int], rng: random.Random) -> list[Input]:
    """`call` with one number moved, or with all that are equal to it, as shared sizes are."""
    numbers = tree_leaves(call)
    chosen = rng.randrange(len(numbers))
    old = numbers[chosen]
    new = rng.choice([old, rng.choice(bounds)]) + rng.choice([-2, -1, -1, 0, 0, 1, 1, 2])
    step = new - old
    how = rng.choice(["one", "one", "equal", "all", "doubled"])
    moved = []
    for position, number in enumerate(numbers):
        if position == chosen or how == "all" or (how == "equal" and number == old):
            number += step
        elif how == "doubled" and number > old:
            number += rng.choice([step, 2 * step])
        moved.append(max(number, 0))
    drawn: list[Input] = tree_unflatten(moved, tree_flatten(call)[1])
    return drawn


def verdicts(source: Source, archive: Path) -> list[dict[str, Any]]:
    program = torch.export.load(archive)
    # PyTorch checks the guards only of a program that has example inputs.
    program.example_inputs = (source.calls[0], {})
    module = program.module()
    examples, nesting = tree_flatten(source.calls[0])
    ranges = program.range_constraints.values()
    bounds = [0, 1, *(int(end) for it in ranges for end in (it.lower, it.upper) if 0 <= end < 100)]

    def describe(value: Tensor | int) -> Input:
        is_float = isinstance(value, Tensor) and value.is_floating_point()
        return list(torch.as_tensor(value).shape) if is_float else int(value)

    rng = random.Random(archive.parent.name)
    first = [describe(value) for value in examples]
    pool, seen = [first], set()
    taken: list[dict[str, Any]] = []
    refused: list[dict[str, Any]] = []
    for _ in range(DRAWS):
        call = neighbour(rng.choice(pool), bounds, rng)
        if str(call) in seen:
            continue
        seen.add(str(call))
        arguments = [argument(drawn, example) for drawn, example in zip(call, examples, strict=True)]
        try:
            outputs = module(*tree_unflatten(arguments, nesting))
        except (ArithmeticError, AssertionError, IndexError, RuntimeError, ValueError):
            refused.append({"inputs": call})
        else:
            taken.append({"inputs": call, "outputs": [summary(it) for it in tree_leaves(outputs)]})
            pool.append(call)
    return [*rng.sample(taken, min(KEPT, len(taken))), *rng.sample(refused, min(KEPT, len(refused)))]


def main(sources: Path) -> None:
    quiet()
    torch.set_grad_enabled(False)
    for builder in (*contracts.CASES, *core.CASES, *graphs.CASES, *operators.CASES):
        source, folder = builder(), sources / builder.__name__
        if source.dynamic is not None:
            lines = [json.dumps(it, separators=(",", ":")) for it in verdicts(source, folder / "model.pt2")]
            (folder / "verdicts.jsonl").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
