"""Writes the importer's cases: `python -m sources OUT [CASE ...]`."""

import inspect
import sys
import zlib
from pathlib import Path

import torch

from . import contracts, core, graphs, operators, quantized
from .writer import quiet, write

quiet()
for module in (contracts, core, graphs, operators, quantized):
    for builder in module.CASES:
        name = builder.__name__
        if name in sys.argv[2:] or not sys.argv[2:]:
            torch.manual_seed(zlib.crc32(name.encode()))
            about = " ".join((inspect.getdoc(builder) or "").split())
            write(builder(), about, Path(sys.argv[1], name))
Path(sys.argv[1], "core.txt").write_text("\n".join(core.names()) + "\n")
