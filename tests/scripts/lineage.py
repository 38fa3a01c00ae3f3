"""Writes a tiny model and its relatives, which differ in one way each: `lineage.py OUT`."""

import sys
from pathlib import Path
from typing import Any

import torch
from sources.writer import Function, Source, archive, exported, quiet, stored
from torch import nn
from torch._higher_order_ops import scan


class Classifier(nn.Module):
    def __init__(self, body_seed: int, head_seed: int, scale: float = 1.0, dropout: float = 0.1) -> None:
        super().__init__()
        torch.manual_seed(body_seed)
        self.body = nn.Linear(4, 6)
        torch.manual_seed(head_seed)
        self.head = nn.Linear(6, 3)
        self.dropout = nn.Dropout(dropout)
        self.scale = scale

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.head(self.dropout(self.body(x).relu())) * self.scale


def long_call() -> Source:
    """One small product for each element of the input, so a call lasts as long as a test needs."""

    def body(_: Any, xs: torch.Tensor, start: torch.Tensor) -> torch.Tensor:
        def step(carry: torch.Tensor, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
            return torch.tanh(carry @ carry + x), x.clone()

        return scan(step, start, xs)[0]

    steps = {0: torch.export.Dim("steps", max=500_000)}
    return Source(Function(body), [(torch.zeros(4), torch.eye(64))], (steps, None))


def main(out: Path) -> None:
    quiet()
    x = torch.linspace(-1, 1, 8).reshape(2, 4)
    relatives = {
        "base": (Classifier(1, 2), x),
        "new_head": (Classifier(1, 3), x),
        # Training has its own batch size and rate of dropout.
        "tuned": (Classifier(4, 5, dropout=0.3), x.repeat(4, 1)),
        "rescaled": (Classifier(6, 7, scale=4.0), x),
        "rescaled_on_same_body": (Classifier(1, 8, scale=4.0), x),
    }
    out.mkdir(parents=True, exist_ok=True)
    for name, (model, example) in relatives.items():
        (out / f"{name}.pt2").write_bytes(archive(Source(model.eval(), [(example,)])))
    (out / "x.safetensors").write_bytes(stored(x))

    # PyTorch names the entries after the file, and a stem of eight letters confuses zip readers.
    torch.export.save(exported(Source(Classifier(1, 2).eval(), [(x,)])), out / "resnet18.pt2")

    rows = ({0: torch.export.Dim("rows", max=4)},)
    (out / "squeezed.pt2").write_bytes(archive(Source(Function(lambda _, x: x.squeeze().sum(0)), [(x,)], rows)))
    (out / "one_row.safetensors").write_bytes(stored(x[:1]))
    (out / "long_call.pt2").write_bytes(archive(long_call()))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
