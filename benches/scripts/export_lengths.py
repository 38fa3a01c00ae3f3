"""Export MiniLM with ExecuTorch for any length up to 128.

usage: export_lengths.py OUT_DIR
"""

import sys
from pathlib import Path

import torch
from export_models import lower, minilm

if __name__ == "__main__":
    torch.set_grad_enabled(False)
    out = Path(sys.argv[1])
    out.mkdir(parents=True, exist_ok=True)
    model, inputs = minilm()
    shapes = ({1: torch.export.Dim("length", min=2, max=128)},) * len(inputs)
    lower(torch.export.export(model, inputs, dynamic_shapes=shapes).module(), inputs, out, dynamic_shapes=shapes)
