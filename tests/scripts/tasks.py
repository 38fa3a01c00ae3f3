#!/usr/bin/env python3
"""Write one encoder and three PEFT adapters for it, each with a classifier, and the logits that PEFT gives.

examples:
  tasks.py tests/tasks
  tasks.py /tmp/tasks --checkpoint distilbert/distilbert-base-uncased

The encoder is exported before any adapter exists. The adapters take a few steps on random labels.
"""

import argparse
import copy
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from sources.writer import Source, archive, quiet, stored
from torch import Tensor, nn
from transformers import DistilBertConfig, DistilBertForSequenceClassification

TASKS = {
    "sentiment": {"r": 4, "lora_alpha": 8, "target_modules": ["q_lin", "v_lin"]},
    "spam": {"r": 2, "lora_alpha": 16, "target_modules": ["q_lin"], "use_rslora": True},
    "urgency": {"r": 4, "lora_alpha": 2, "target_modules": ["v_lin"], "layers_to_transform": [1]},
}


class Logits(nn.Module):
    """The kind of wrapper that models are exported in. It puts `model.` before every name."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: Tensor) -> Tensor:
        logits: Tensor = self.model(input_ids=ids).logits
        return logits


def train(model: nn.Module, ids: Tensor) -> None:
    optimizer = torch.optim.Adam([it for it in model.parameters() if it.requires_grad], lr=3e-3)
    labels = torch.randint(2, (len(ids),))
    for _ in range(4):
        model(input_ids=ids, labels=labels).loss.backward()
        optimizer.step()
        optimizer.zero_grad()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--checkpoint", help="a DistilBERT; the default is a tiny random one")
    arguments = parser.parse_args()
    folder = arguments.folder
    folder.mkdir(parents=True, exist_ok=True)
    quiet()
    torch.manual_seed(0)
    if arguments.checkpoint:
        encoder = DistilBertForSequenceClassification.from_pretrained(arguments.checkpoint)
    else:
        sizes = {"vocab_size": 32, "max_position_embeddings": 8, "dim": 16, "hidden_dim": 16}
        config = DistilBertConfig(**sizes, n_layers=2, n_heads=2, initializer_range=0.4)
        encoder = DistilBertForSequenceClassification(config)
    encoder.eval()
    ids = torch.randint(encoder.config.vocab_size, (2, 8))
    (folder / "ids.safetensors").write_bytes(stored(ids))
    (folder / "encoder.pt2").write_bytes(archive(Source(Logits(encoder), [(ids,)])))
    (folder / "encoder.safetensors").write_bytes(stored(Logits(encoder)(ids)))

    for name, options in TASKS.items():
        model = get_peft_model(copy.deepcopy(encoder), LoraConfig(task_type="SEQ_CLS", **options)).eval()
        if name == "sentiment":
            (folder / "peft.pt2").write_bytes(archive(Source(Logits(model), [(ids,)], decompose=True)))
        train(model, ids)
        model.save_pretrained(folder / name)
        (folder / name / "README.md").unlink()
        (folder / f"{name}.safetensors").write_bytes(stored(Logits(model)(ids)))


if __name__ == "__main__":
    main()
