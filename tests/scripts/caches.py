"""Writes tiny language models with each kind of state that ExecuTorch exports: `caches.py OUT`."""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from executorch.examples.models.llama.export_llama_lib import export_llama
from executorch.examples.models.llama.llama_transformer import construct_transformer
from executorch.examples.models.llama.model_args import ModelArgs
from executorch.extension.llm.export.config.llm_config import LlmConfig

CONTEXT = 32
SIZES = {"dim": 8, "hidden_dim": 8, "multiple_of": 1, "n_heads": 2, "n_layers": 1, "vocab_size": 16}


def export(path: Path, options: dict[str, Any], layers: dict[str, Any] | None = None) -> None:
    params: dict[str, Any] = SIZES | (layers or {})
    torch.manual_seed(0)
    state = construct_transformer(ModelArgs(**params)).state_dict()
    with tempfile.TemporaryDirectory() as folder:
        config = LlmConfig()
        config.base.checkpoint = f"{folder}/checkpoint.pth"
        config.base.params = f"{folder}/params.json"
        torch.save({name: torch.randn_like(it) / 2 for name, it in state.items()}, config.base.checkpoint)
        Path(config.base.params).write_text(json.dumps(params))
        for name, value in {"use_kv_cache": True, **options}.items():
            setattr(config.model, name, value)
        config.export.max_seq_length = CONTEXT // 4
        config.export.max_context_length = CONTEXT
        config.export.output_name = str(path)
        config.backend.xnnpack.enabled = True
        config.backend.xnnpack.extended_ops = True
        export_llama(config)


def main(out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    custom = {"use_sdpa_with_kv_cache": True}
    export(out / "indexed.pte", {})
    export(out / "one_token.pte", {"enable_dynamic_shape": False})
    export(out / "custom.pte", custom)
    export(out / "quantized.pte", custom | {"quantize_kv_cache": True})
    export(out / "ring.pte", custom | {"local_global_attention": [CONTEXT // 4]})
    export(out / "convolution.pte", custom, {"n_layers": 2, "layer_types": ["conv", "full_attention"]})


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
