"""Runs the Python that the documentation shows, with tiny models in place of the real ones."""

import importlib.util
import re
import shutil

import pytest
import unladen
from support import DIGITS, ROOT, TESTS

HAS_TORCH = importlib.util.find_spec("torch") is not None


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_examples_run(page):
    shutil.copytree(DIGITS, ".", dirs_exist_ok=True)
    shutil.copytree(TESTS / "checkpoints/llama", "SmolLM2-135M-Instruct")
    shutil.copytree(TESTS / "checkpoints/lora", "adapters/pirate")
    unladen.export({"decode": TESTS / "exporters/one_step.pt2"}, "decoder.pte")
    examples = re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text("utf-8"), re.DOTALL | re.MULTILINE)
    assert examples
    variables = {}
    for example in examples:
        if HAS_TORCH or "import torch" not in example:
            exec(example, variables)
