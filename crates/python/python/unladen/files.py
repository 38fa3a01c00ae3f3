"""Writing and checking programs and their weights."""

import os
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeAlias

from . import _native
from ._paths import Adapters, File, StrPath, Weights, as_mix, as_paths, as_routes
from .errors import UsageError

Format: TypeAlias = Literal["8da4w", "8da8w", "none"] | None


def export(
    source: Any,
    output: StrPath,
    *,
    weights: Weights | None = None,
    swappable: bool = False,
    backend: Literal["xnn", "portable", "executor"] = "xnn",
    quantize: Format | Mapping[str, Format] = None,
    dtype: Literal["f32", "f16", "bf16"] = "f32",
    max_dim: int | None = None,
    context: int | None = None,
    adapter: Adapters | None = None,
    lora_rank: int | None = None,
    lora_targets: Iterable[str] = (),
) -> list[Path]:
    """Writes a program and its weights, all or none, and gives their paths.

    `source` is a `torch.export.ExportedProgram`, the path of a .pt2, a dict that has one of those for each method, or
    the folder of a Hugging Face checkpoint. The other arguments are the flags of `unladen export`. Without `weights`,
    the program is self-contained.
    """
    targets = [lora_targets] if isinstance(lora_targets, str) else list(lora_targets)
    if targets and lora_rank is None:
        raise UsageError("lora_targets needs a lora_rank")
    if lora_rank is not None and adapter is not None:
        raise UsageError("an adapter is built in, and lora_rank leaves room for one; give one of the two")
    if lora_rank is not None and weights is None:
        raise UsageError("only slots in a data file can be filled, so lora_rank needs weights")

    if not isinstance(quantize, Mapping):
        quantize = {} if quantize is None else {"*": quantize}
    target = {
        "program": output,
        "weights": [] if weights is None else as_routes(weights),
        "backend": backend,
        "swappable": swappable,
        "quantize": list(quantize.items()),
        "dtype": dtype,
        "slots": None if lora_rank is None else (lora_rank, targets),
    }
    if isinstance(source, str | os.PathLike) and os.path.isdir(source):
        return _native.export_checkpoint(source, target, context, None if adapter is None else as_mix(adapter))
    if context is not None or adapter is not None:
        raise UsageError("context and adapter are for a checkpoint's folder, and the source is no folder")
    methods = source if isinstance(source, Mapping) else {"forward": source}
    with ExitStack() as saved:
        archives = [(method, saved.enter_context(_as_path(it))) for method, it in methods.items()]
        return _native.export_archives(archives, target, max_dim)


def refit(program: StrPath, source: Any, *, weights: Weights, data: StrPath | Iterable[StrPath] = ()) -> list[Path]:
    """Writes retrained weights as files that fit `program`, which is not changed, and gives their paths.

    `source` is a state dict, a `torch.export.ExportedProgram`, a path that `unladen refit --from` takes, or a dict of
    adapters' folders with their weights in a mix. The files in `data` supply whatever it lacks.
    """
    if isinstance(source, Mapping) and source and all(isinstance(it, int | float) for it in source.values()):
        return _native.refit(program, as_mix(source), as_paths(data), as_routes(weights))
    with _state_dict_as_path(source) if isinstance(source, Mapping) else _as_path(source) as path:
        return _native.refit(program, path, as_paths(data), as_routes(weights))


@contextmanager
def _state_dict_as_path(arrays: Mapping[str, Any]) -> Iterator[StrPath]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "state_dict.safetensors")
        _native.save_arrays(list(arrays.items()), path)
        yield path


@contextmanager
def _as_path(source: Any) -> Iterator[StrPath]:
    if isinstance(source, str | os.PathLike):
        yield source
        return
    # Whoever has an ExportedProgram has imported this.
    torch_export = sys.modules.get("torch.export")
    if torch_export is None or not isinstance(source, torch_export.ExportedProgram):
        raise TypeError(f"expected a path or the result of torch.export.export, not {type(source).__name__}")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "ExportedProgram.pt2")
        torch_export.save(source, path)
        yield path


@dataclass(frozen=True)
class Check:
    """What `check` found. It is true if there are no problems."""

    problems: list[str]
    """Why the files would not load, or would give wrong results."""
    warnings: list[str]
    """What is odd but harmless."""
    verified: int
    """How many entries match their checksums."""
    unhashed: list[tuple[str, str]]
    """The file and the key of each entry that has no checksum."""

    def __bool__(self) -> bool:
        return not self.problems


def check(program: File, data: File | Iterable[File] = (), *, overlays: File | Iterable[File] = ()) -> Check:
    """Finds what is missing, mismatched or damaged in a program and its weights, without running it."""
    return Check(**_native.check(program, data, overlays))
