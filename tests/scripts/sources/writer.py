"""Exports a module and writes it as a case that has a source and no program."""

import copy
import io
import json
import logging
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save
from torch import nn
from torch.utils._pytree import tree_leaves

Arguments = tuple[Any, ...]


class Function(nn.Module):
    """A module whose `forward` is `body(self, *inputs)`. Tensors become buffers."""

    def __init__(self, body: Callable[..., Any], **members: nn.Module | torch.Tensor) -> None:
        super().__init__()
        self.body = body
        for name, member in members.items():
            if isinstance(member, nn.Module | nn.Parameter):
                setattr(self, name, member)
            else:
                self.register_buffer(name, member)

    def forward(self, *inputs: Any) -> Any:
        return self.body(self, *inputs)


@dataclass
class Source:
    """The first call is the example to export with. Calls share the module's state."""

    module: nn.Module
    calls: Sequence[Arguments]
    dynamic: Any = None
    decompose: bool = False
    rtol: float = 1e-4
    atol: float = 1e-5
    edit: Callable[[torch.fx.Graph], None] | None = None


def quiet() -> None:
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)


def exported(source: Source) -> torch.export.ExportedProgram:
    """The program, less the notes on each node, which hold local paths."""
    example, shapes = copy.deepcopy(source.calls[0]), source.dynamic
    if shapes is not None and isinstance(source.module, Function):
        shapes = (shapes,)
    program = torch.export.export(copy.deepcopy(source.module), example, dynamic_shapes=shapes)
    if source.decompose:
        program = program.run_decompositions()
    if source.edit:
        source.edit(program.graph)
    for module in program.graph_module.modules():
        if isinstance(module, torch.fx.GraphModule):
            for node in module.graph.nodes:
                for note in ("stack_trace", "nn_module_stack", "torch_fn", "from_node"):
                    node.meta.pop(note, None)
    program.example_inputs = None
    return program


def archive(source: Source) -> bytes:
    buffer = io.BytesIO()
    torch.export.save(exported(source), buffer)
    return buffer.getvalue()


def stored(tree: Any) -> bytes:
    """The tensors and numbers of `tree` as a safetensors file, with the keys 0, 1, ..."""
    leaves = [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor | int | float)]
    tensors = [torch.as_tensor(leaf, dtype=torch.float64 if isinstance(leaf, float) else None) for leaf in leaves]
    dense = [x.detach().clone(memory_format=torch.contiguous_format) for x in tensors]
    return save({str(index): x for index, x in enumerate(dense)})


def write(source: Source, about: str, folder: Path) -> None:
    files = {"model.pt2": archive(source)}
    calls = []
    for index, arguments in enumerate(source.calls):
        call = {"input": f"in{index}.safetensors", "output": f"out{index}.safetensors"}
        files[call["input"]] = stored(arguments)
        files[call["output"]] = stored(source.module(*copy.deepcopy(arguments)))
        calls.append(call)
    case = {
        "about": about,
        "program": "model.pte",
        "data": [],
        "source": "model.pt2",
        "runs": [{"method": "forward", "calls": calls}],
        "rtol": source.rtol,
        "atol": source.atol,
        "oracle": "eager",
    }
    files["case.json"] = (json.dumps(case, indent=2) + "\n").encode()
    folder.mkdir(parents=True, exist_ok=True)
    for name, contents in files.items():
        (folder / name).write_bytes(contents)
