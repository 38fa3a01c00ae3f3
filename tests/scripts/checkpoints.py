"""Write the tiny checkpoints and adapters of tests/checkpoints, with what transformers computes.

usage: checkpoints.py OUT_DIR      (needs the packages in requirements.txt)

Each folder is what `save_pretrained` writes, plus expected.json: the logits that follow each
prefix of some tokens, and the greedy reply to one question.
"""

import json
import sys
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

SHAPE = {
    "vocab_size": 260,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 96,
    "bos_token_id": 256,
    "eos_token_id": 257,
}
TEMPLATE = """{{ bos_token }}
{% for message in messages %}
    {{- message.role[0] | upper }}: {{ message.content.strip() }}{{ eos_token }}
{% endfor %}
{% if add_generation_prompt %}A:{% endif %}"""
QUESTION = " Où? "
PREFIXES = [1, 40, 41]
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}


def byte_tokenizer() -> Any:
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: i for i, letter in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<s>", "</s>"])
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", None, [("<s>", 256)])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>", chat_template=TEMPLATE
    )


def load(folder: Path) -> Any:
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()


def write_expected(model: Any, folder: Path) -> None:
    tokens = torch.randint(256, (1, max(PREFIXES)))
    logits = model(tokens).logits[0]
    tokenizer = byte_tokenizer()
    messages = [{"role": "user", "content": QUESTION}]
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
    prompt_length = prompt.input_ids.shape[1]
    reply = model.generate(**prompt, max_new_tokens=24, do_sample=False)[0, prompt_length:]
    expected = {
        "tokens": tokens[0].tolist(),
        "logits": {n: [round(x, 5) for x in logits[n - 1].tolist()] for n in PREFIXES},
        "question": QUESTION,
        "reply_tokens": reply.tolist(),
        "reply": tokenizer.decode(reply, skip_special_tokens=True),
    }
    (folder / "expected.json").write_text(json.dumps(expected, separators=(",", ":")) + "\n")


def write_checkpoint(folder: Path, config: Any, dtype: torch.dtype, shard: str = "1GB") -> None:
    model = transformers.AutoModelForCausalLM.from_config(config)
    for name, weight in model.named_parameters():
        weight.normal_(mean=float("norm" in name), std=0.25)
    model.to(dtype).save_pretrained(folder, max_shard_size=shard)
    byte_tokenizer().save_pretrained(folder)


def respell_as_version_4(folder: Path) -> None:
    config = json.loads((folder / "config.json").read_text())
    rope = config.pop("rope_parameters")
    config |= {"rope_theta": rope.pop("rope_theta"), "rope_scaling": rope}
    config["torch_dtype"] = config.pop("dtype")
    del config["head_dim"]
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")


def write_adapter(folder: Path, base: Path, dtype: torch.dtype, **options: Any) -> None:
    model = peft.get_peft_model(load(base), peft.LoraConfig(**options))
    for name, weight in model.named_parameters():
        if "lora_" in name:
            weight.normal_(std=0.1)
    model.peft_config["default"].base_model_name_or_path = base.name
    model.save_pretrained(folder)
    (folder / "README.md").unlink()
    file = folder / "adapter_model.safetensors"
    save_file({name: tensor.to(dtype) for name, tensor in load_file(file).items()}, file)
    write_expected(peft.PeftModel.from_pretrained(load(base), folder).eval(), folder)


def main(out: Path) -> None:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    llama = transformers.LlamaConfig(
        **SHAPE,
        tie_word_embeddings=True,
        attention_bias=True,
        mlp_bias=True,
        rope_parameters=LLAMA3_ROPE | {"rope_theta": 500.0},
    )
    write_checkpoint(out / "llama", llama, torch.bfloat16)
    respell_as_version_4(out / "llama")
    write_checkpoint(out / "qwen2", transformers.Qwen2Config(**SHAPE), torch.float16, "40KB")
    linear = {"rope_type": "linear", "factor": 2.0, "rope_theta": 1000.0}
    qwen3 = transformers.Qwen3Config(**SHAPE, head_dim=16, tie_word_embeddings=True, rope_parameters=linear)
    write_checkpoint(out / "qwen3", qwen3, torch.float32)
    for name in ("llama", "qwen2", "qwen3"):
        write_expected(load(out / name), out / name)

    base = out / "llama"
    write_adapter(out / "lora", base, torch.float32, r=4, lora_alpha=16)
    write_adapter(out / "rslora", base, torch.bfloat16, r=2, use_rslora=True, target_modules="all-linear")
    write_adapter(
        out / "patterns",
        base,
        torch.float16,
        r=3,
        target_modules=["k_proj", "o_proj", "down_proj"],
        rank_pattern={"layers.1.self_attn.k_proj": 1, "down_proj": 4},
        alpha_pattern={r"^model\.layers\.0\..*o_proj": 24},
    )
    write_adapter(out / "head", base, torch.bfloat16, r=2, target_modules=["q_proj", "lm_head"])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
