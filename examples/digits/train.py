"""Train the digit classifier and write the files of this folder.

usage: PYTHON train.py      (PYTHON has tests/scripts/requirements.txt and scikit-learn)
"""

from pathlib import Path

import torch
from executorch.exir import ExecutorchBackendConfig, to_edge
from safetensors.torch import save_file
from sklearn.datasets import load_digits
from torch import Tensor, nn

HERE = Path(__file__).resolve().parent
TRAINING_IMAGES = 1400
MAX_BATCH = 512


class Digits(nn.Module):
    """Takes 8x8 images with values from 0 to 1, and gives ten probabilities and the likeliest digit for each."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(1, 16, 3, padding=1)
        self.conv2 = nn.Conv2d(16, 32, 3, stride=2, padding=1)
        self.head = nn.Linear(32 * 4 * 4, 10)

    def logits(self, images: Tensor) -> Tensor:
        features = self.conv2(self.conv1(images).relu()).relu()
        logits: Tensor = self.head(features.flatten(1))
        return logits

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        probabilities = self.logits(images).softmax(1)
        return probabilities, probabilities.argmax(1)


def train(model: Digits, part: nn.Module, images: Tensor, labels: Tensor, epochs: int) -> None:
    """Changes only the parameters of `part`."""
    optimizer = torch.optim.Adam(part.parameters(), lr=3e-3)
    for _ in range(epochs):
        for batch in torch.randperm(len(images)).split(32):
            model.zero_grad()
            nn.functional.cross_entropy(model.logits(images[batch]), labels[batch]).backward()
            optimizer.step()


def report(name: str, model: Digits, images: Tensor, labels: Tensor) -> None:
    right = int((model(images)[1] == labels).sum())
    print(f"{name}: {right} of {len(labels)} held-out images")


def export(model: Digits, example: Tensor) -> None:
    batch = torch.export.Dim("batch", min=1, max=MAX_BATCH)
    exported = torch.export.export(model, (example,), dynamic_shapes=({0: batch},))
    for node in exported.graph.nodes:
        node.meta.pop("stack_trace", None)  # It holds local paths.
    torch.export.save(exported, HERE / "digits.pt2")
    program = to_edge(exported).to_executorch(ExecutorchBackendConfig(external_constants=lambda _: "digits"))
    (HERE / "digits.pte").write_bytes(program.buffer)
    program.write_tensor_data_to_file(str(HERE))


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    data = load_digits()
    order = torch.randperm(len(data.target))
    images = torch.tensor(data.images / 16, dtype=torch.float32).unsqueeze(1)[order]
    labels = torch.tensor(data.target)[order]
    training = images[:TRAINING_IMAGES], labels[:TRAINING_IMAGES]
    held_out = images[TRAINING_IMAGES:], labels[TRAINING_IMAGES:]

    model = Digits()
    train(model, model, *training, epochs=4)
    report("digits.ptd", model, *held_out)
    export(model, images[:2].clone())

    train(model, model.head, *training, epochs=40)
    report("retrained.safetensors", model, *held_out)
    save_file(model.state_dict(), HERE / "retrained.safetensors")
    save_file({"0": held_out[0][held_out[1] == 7][:1].clone()}, HERE / "seven.safetensors")


if __name__ == "__main__":
    main()
