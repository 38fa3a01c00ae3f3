"""Write a tiny checkpoint and an adapter of each later family, and adapters of each later kind.

usage: families.py OUT_DIR      (needs the packages in requirements.txt)

OUT_DIR must already hold what checkpoints.py writes. Each folder is what `save_pretrained` writes,
plus expected.json, as there.
"""

import json
import sys
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from checkpoints import QUESTION, SHAPE, byte_tokenizer, load

# Uneven pieces, and single steps before and after every window and LongRoPE's switch.
PREFIXES = [5, 6, 19, 20, 41]
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 24, "rope_theta": 100.0}
LONGROPE = {
    "rope_type": "longrope",
    "partial_rotary_factor": 0.75,
    "short_factor": [1.0, 1.1, 1.5],
    "long_factor": [1.2, 2.0, 5.0],
}
# The model type, and what differs from its defaults and from SHAPE.
FAMILIES: dict[str, tuple[str, dict[str, Any]]] = {
    "gemma3": (
        "gemma3_text",
        {
            "num_hidden_layers": 3,
            "head_dim": 12,
            "sliding_window": 8,
            "sliding_window_pattern": 2,
            "query_pre_attn_scalar": 10,
            "final_logit_softcapping": 5.0,
            "rope_scaling": {"rope_type": "linear", "factor": 8.0},
        },
    ),
    "granite": (
        "granite",
        {
            "attention_multiplier": 0.2,
            "embedding_multiplier": 3.0,
            "residual_multiplier": 0.7,
            "logits_scaling": 2.0,
            "tie_word_embeddings": True,
        },
    ),
    "granite4": (
        "granitemoehybrid",
        {
            "attention_multiplier": 0.2,
            "residual_multiplier": 0.7,
            "layer_types": ["attention", "attention"],
            "mamba_n_heads": 4,
            "num_local_experts": 0,
            "position_embedding_type": "rope",
            "shared_intermediate_size": 96,
            "tie_word_embeddings": True,
        },
    ),
    "lfm2": (
        "lfm2",
        {"num_hidden_layers": 3, "full_attn_idxs": [1], "conv_bias": True, "block_multiple_of": 32},
    ),
    "mistral": ("mistral", {"sliding_window": 7}),
    "phi3": ("phi3", {"original_max_position_embeddings": 24, "rope_parameters": LONGROPE}),
    "qwen3_5": (
        "qwen3_5_text",
        {
            "num_hidden_layers": 3,
            "full_attention_interval": 2,
            "head_dim": 16,
            "linear_num_key_heads": 2,
            "linear_num_value_heads": 4,
            "linear_key_head_dim": 6,
            "linear_value_head_dim": 8,
            "tie_word_embeddings": True,
        },
    ),
    "smollm3": ("smollm3", {"no_rope_layer_interval": 2, "rope_parameters": YARN}),
}
# The base, and the adapter's options.
ADAPTERS: dict[str, tuple[str, dict[str, Any]]] = {
    "embedding": ("llama", {"target_modules": ["embed_tokens", "v_proj"]}),
    "dora": ("llama", {"target_modules": ["embed_tokens", "q_proj", "down_proj"], "use_dora": True}),
    "norms": ("gemma3", {"modules_to_save": ["input_layernorm", "norm"]}),
    "tables": ("qwen2", {"modules_to_save": ["embed_tokens", "lm_head"], "bias": "lora_only"}),
    "untied": ("llama", {"modules_to_save": ["lm_head"]}),
}


def write_expected(model: Any, folder: Path) -> None:
    tokens = torch.randint(256, (1, max(PREFIXES)))
    # With LongRoPE, a prefix of a long text is not read as it is alone.
    logits = {n: model(tokens[:, :n]).logits[0, -1].tolist() for n in PREFIXES}
    tokenizer = byte_tokenizer()
    messages = [{"role": "user", "content": QUESTION}]
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
    reply = model.generate(**prompt, max_new_tokens=24, do_sample=False)[0, prompt.input_ids.shape[1] :]
    expected = {
        "tokens": tokens[0].tolist(),
        "logits": {n: [round(x, 5) for x in row] for n, row in logits.items()},
        "question": QUESTION,
        "reply_tokens": reply.tolist(),
        "reply": tokenizer.decode(reply, skip_special_tokens=True),
    }
    (folder / "expected.json").write_text(json.dumps(expected, separators=(",", ":")) + "\n")


def random_model(config: Any) -> Any:
    """A model whose every parameter shows in its logits."""
    model = transformers.AutoModelForCausalLM.from_config(config)
    for name, weight in model.named_parameters():
        weight.normal_(mean=float(weight.mean()) if "norm" in name else 0.0, std=0.25)
    return model


def write_adapter(folder: Path, base: Path, **options: Any) -> None:
    """Save an adapter in which everything that training would change has changed."""
    model = peft.get_peft_model(load(base), peft.LoraConfig(**{"r": 2} | options))
    for weight in model.parameters():
        if weight.requires_grad:
            weight.add_(0.1 * torch.randn_like(weight))
    model.peft_config["default"].base_model_name_or_path = base.name
    model.save_pretrained(folder)
    (folder / "README.md").unlink()


def adapted(folder: Path, base: Path) -> Any:
    return peft.PeftModel.from_pretrained(load(base), folder).eval()


def write_mix(out: Path) -> None:
    model = peft.PeftModel.from_pretrained(load(out / "llama"), out / "lora", adapter_name="first")
    model.load_adapter(out / "rslora", adapter_name="second")
    model.add_weighted_adapter(["first", "second"], [0.7, -0.4], "mix", combination_type="cat")
    model.set_adapter("mix")
    (out / "mix").mkdir(exist_ok=True)
    write_expected(model.eval(), out / "mix")


def main(out: Path) -> None:
    torch.set_grad_enabled(False)
    for name, (model_type, settings) in FAMILIES.items():
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(model_type, **SHAPE | {"pad_token_id": None} | settings)
        random_model(config).to(torch.bfloat16).save_pretrained(out / name)
        byte_tokenizer().save_pretrained(out / name)
        write_expected(load(out / name), out / name)
    usual = {f"{name}-lora": (name, {"target_modules": "all-linear"}) for name in FAMILIES}
    for name, (base, options) in (usual | ADAPTERS).items():
        torch.manual_seed(1)
        write_adapter(out / name, out / base, **options)
        write_expected(adapted(out / name, out / base), out / name)
    write_mix(out)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
