"""Export random checkpoints and adapters of every family, and compare logits with transformers and PEFT.

usage: check_families.py UNLADEN [--rounds N] [--seed N] [--executorch] [MODEL_TYPE ...]

It needs the packages in requirements.txt. Each round draws sizes, settings and an adapter, which is
tried built in and in slots. The folder of a round that fails is kept.
"""

import argparse
import json
import random
import shutil
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import torch
import transformers
from checkpoints import load
from families import adapted, random_model, write_adapter
from safetensors.torch import load_file, save_file

Settings = dict[str, Any]
MODEL_TYPES = [
    "gemma3_text", "granite", "granitemoehybrid", "lfm2", "llama", "ministral", "mistral", "phi3", "qwen2",
    "qwen3", "qwen3_5_text", "smollm3",
]  # fmt: skip
VOCABULARY = 70
CONTEXT = 64
ORIGINAL_CONTEXT = 16
pick = random.choice


def flag() -> bool:
    return pick([False, True])


def either(first: Settings, second: Settings) -> Settings:
    return pick([first, second])


def scaling(pairs: int, kinds: list[str]) -> Settings:
    def divisors() -> list[float]:
        return [random.uniform(1, 4) for _ in range(pairs)]

    original = {"original_max_position_embeddings": ORIGINAL_CONTEXT}
    yarn_extras: list[Settings] = [
        {},
        {"truncate": False, "beta_fast": 2, "beta_slow": 0.5},
        {"mscale": 1.2, "mscale_all_dim": 0.7},
        {"attention_factor": 1.3},
    ]
    fields: dict[str, Settings] = {
        "default": {},
        "linear": {"factor": 3.0},
        "dynamic": {"factor": 2.0},
        "llama3": original | {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0},
        "yarn": original | {"factor": 4.0} | pick(yarn_extras),
        "longrope": original | {"short_factor": divisors(), "long_factor": divisors()},
    }
    kind = pick(kinds or list(fields))
    return {pick(["rope_type", "type"]): kind} | fields[kind]


def own_settings(model_type: str, layers: int) -> Settings:
    def kinds(other: str) -> list[str]:
        return random.sample(
            ["full_attention"] + [pick(["full_attention", other, other]) for _ in range(layers - 1)], layers
        )

    window = {"sliding_window": pick([2, 3, 8, 13, 100])}
    biases = {"attention_bias": flag(), "mlp_bias": flag()}
    qwen = window | {"use_sliding_window": flag(), "max_window_layers": pick([0, 1]), "attention_bias": flag()}
    multipliers = {f"{name}_multiplier": random.uniform(0.2, 2) for name in ("attention", "embedding", "residual")}
    granite: Settings = biases | multipliers | {"logits_scaling": 3.0}
    all_settings: dict[str, Settings] = {
        "gemma3_text": window
        | either({"sliding_window_pattern": pick([1, 2, 3])}, {"layer_types": kinds("sliding_attention")})
        | {
            "attention_bias": flag(),
            "query_pre_attn_scalar": pick([7, 256]),
            "final_logit_softcapping": pick([None, 3.0]),
            "attn_logit_softcapping": pick([None, 2.0]),
            "rope_local_base_freq": 300.0,
        },
        "granite": granite,
        "granitemoehybrid": granite
        | {
            "layer_types": ["attention"] * layers,
            "mamba_n_heads": 2,
            "num_local_experts": 0,
            "position_embedding_type": pick(["rope", "nope"]),
            "shared_intermediate_size": pick([24, 32]),
        },
        "lfm2": either({"full_attn_idxs": [layers - 1]}, {"layer_types": kinds("conv")})
        | {
            "conv_bias": flag(),
            "conv_L_cache": pick([1, 2, 3, 5]),
            "block_auto_adjust_ff_dim": flag(),
            "block_ff_dim": 50,
            "block_ffn_dim_multiplier": pick([1.0, 1.3]),
            "block_multiple_of": 8,
            "norm_eps": 1e-2,
        },
        "llama": biases,
        "ministral": window | {"layer_types": kinds("sliding_attention")},
        "mistral": pick([window, {"sliding_window": None}]),
        "phi3": pick([window, {}]) | {"original_max_position_embeddings": ORIGINAL_CONTEXT},
        "qwen2": qwen,
        "qwen3": qwen,
        "qwen3_5_text": {
            "layer_types": kinds("linear_attention"),
            "attention_bias": flag(),
            "linear_conv_kernel_dim": pick([2, 4]),
            "linear_key_head_dim": pick([4, 16]),
            "linear_value_head_dim": pick([6, 72]),
            "linear_num_key_heads": pick([1, 2]),
            "linear_num_value_heads": pick([2, 6]),
        },
        "smollm3": biases | window | {"use_sliding_window": flag(), "no_rope_layer_interval": pick([1, 2, 4])},
    }
    return all_settings[model_type]


def random_config(model_type: str) -> Settings:
    """A config.json in the spelling of transformers 4."""
    heads, key_heads = pick([(1, 1), (2, 2), (4, 1), (6, 2)])
    head_width = pick([8, 16])
    layers = pick([1, 2, 3])
    config: Settings = {
        "model_type": model_type,
        "vocab_size": VOCABULARY,
        "hidden_size": heads * (head_width if model_type == "phi3" else pick([4, 16])),
        "intermediate_size": pick([20, 64]),
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": key_heads,
        "head_dim": head_width,
        "max_position_embeddings": CONTEXT,
        "hidden_activation" if model_type == "gemma3_text" else "hidden_act": pick(
            ["silu", "silu", "gelu", "gelu_pytorch_tanh", "relu2"]
        ),
        "rms_norm_eps": pick([1e-6, 1e-2]),
        "tie_word_embeddings": flag(),
        "rope_theta": pick([50.0, 10000.0]),
        "pad_token_id": None,
    }
    share = 1.0
    if model_type in ("phi3", "qwen3_5_text"):
        share = config["partial_rotary_factor"] = pick([0.5, 0.75, 1.0])
    kinds = ["default", "longrope"] if model_type == "phi3" else []
    config["rope_scaling"] = scaling(int(head_width * share) // 2, kinds)
    return config | own_settings(model_type, layers)


def random_adapter(model: Any) -> Settings:
    linear = {name.split(".")[-1] for name, it in model.named_modules() if isinstance(it, torch.nn.Linear)}
    names = [*sorted(linear), "embed_tokens"]
    targets = random.sample(names, pick([2, 4, len(names)]))
    norms = sorted({name.split(".")[-1] for name, _ in model.named_modules() if name.endswith("norm")})
    saved = pick([[], [], [pick(norms)], ["lm_head"], ["embed_tokens", "lm_head"], ["embed_tokens"]])
    return {
        "r": pick([1, 3]),
        "lora_alpha": pick([2, 8]),
        "target_modules": [name for name in targets if name not in saved] or "all-linear",
        "modules_to_save": saved,
        "use_dora": flag(),
        "use_rslora": flag(),
        "ensure_weight_tying": flag() and not ("embed_tokens" in saved and "lm_head" in targets),
        "bias": pick(["none", "none", "lora_only", "all"]),
    }


def call(*words: str | Path) -> None:
    subprocess.run(words, check=True, capture_output=True, text=True)


def compare(runtime: list[str | Path], model: Any, folder: Path, is_long: bool) -> None:
    """Read a text in uneven pieces and single steps, and then another from position 0."""
    flags: list[str | Path] = []
    expected: list[torch.Tensor] = []
    for lengths in ([1, 5, 1, 1, 17, 2, 1, 1, 9, 1], [3, 1]):
        if is_long and len(lengths) > 2:
            # With LongRoPE, the first call has to show that its text is long.
            lengths = [ORIGINAL_CONTEXT + 1, *lengths]
        tokens = torch.randint(VOCABULARY, (1, sum(lengths)))
        logits = model(tokens, use_cache=False).logits[0]
        start = 0
        for length in lengths:
            name = folder / str(len(expected))
            save_file({"0": tokens[:, start : start + length].clone(), "1": torch.tensor([start])}, f"{name}.in")
            flags += ["--input", f"{name}.in", "--output", f"{name}.out"]
            start += length
            expected.append(logits[start - 1])
    call(*runtime, *flags)
    for index, row in enumerate(expected):
        (found,) = load_file(folder / f"{index}.out").values()
        error = float((found[0] - row).abs().max() / row.abs().max())
        if not error < 1e-3:
            raise ValueError(f"call {index} of {runtime} is off by {error}")


def check_round(args: argparse.Namespace, model_type: str, folder: Path) -> None:
    base, adapter, program, data = (folder / name for name in ("base", "adapter", "m.pte", "m.ptd"))
    config = random_config(model_type)
    is_long = "long_factor" in config["rope_scaling"]
    base.mkdir()
    (base / "config.json").write_text(json.dumps(config))
    random_model(transformers.AutoConfig.from_pretrained(base)).save_pretrained(base)
    if flag():
        (base / "config.json").write_text(json.dumps(config))
    export = [args.unladen, "export", base, "--output", program, "--weights", data]
    run = [args.unladen, "run", program, "--data", data]
    call(*export)
    compare(run, load(base), folder, is_long)
    if args.executorch:
        peer = Path(__file__).with_name("executorch_cli.py")
        compare([sys.executable, peer, *run[1:]], load(base), folder, is_long)

    write_adapter(adapter, base, **random_adapter(load(base)))
    model = adapted(adapter, base)
    call(*export, "--adapter", adapter)
    compare(run, model, folder, is_long)
    layers = {name.split(".")[-1] for name, it in model.named_modules() if hasattr(it, "lora_A")}
    call(*export, "--swappable", "--lora-rank", "4", "--lora-targets", ",".join(layers))
    try:
        call(args.unladen, "refit", program, "--data", data, "--from", adapter, "--weights", folder / "a.ptd")
    except subprocess.CalledProcessError as error:
        if "the program has one table" in error.stderr:
            return
        raise
    compare([*run, "--overlay", folder / "a.ptd"], model, folder, is_long)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("unladen", type=Path)
    parser.add_argument("model_types", nargs="*", default=MODEL_TYPES)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--executorch", action="store_true", help="run each export on ExecuTorch too")
    args = parser.parse_intermixed_args()
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    failures = 0
    for model_type in args.model_types:
        for seed in range(args.seed, args.seed + args.rounds):
            random.seed(f"{model_type} {seed}")
            torch.manual_seed(seed)
            folder = Path(tempfile.mkdtemp(prefix=f"{model_type}-{seed}-"))
            try:
                check_round(args, model_type, folder)
                shutil.rmtree(folder)
            except Exception as error:
                failures += 1
                print(f"FAIL {folder}: {getattr(error, 'stderr', None) or repr(error)}", flush=True)
    print(f"{failures} of {len(args.model_types) * args.rounds} rounds failed")
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
