"""Prints, as JSON, the tokens per second that clients of `unladen serve` get together, and its time to start.

The adapters have random weights of rank 8 in every projection. A time runs from the first request to the last reply, so
it includes HTTP and reading the prompts.
"""

import argparse
import http.client
import json
import random
import struct
import subprocess
import tempfile
import time
from array import array
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

RANK = 8
CLIENTS = 8
ADAPTERS = 1000


def projections(config: dict[str, int]) -> dict[str, tuple[int, int]]:
    """The outputs and inputs of each projection in a layer of Llama."""
    width = config["hidden_size"]
    inner = config["intermediate_size"]
    keys = width // config["num_attention_heads"] * config["num_key_value_heads"]
    return {
        "self_attn.q_proj": (width, width),
        "self_attn.k_proj": (keys, width),
        "self_attn.v_proj": (keys, width),
        "self_attn.o_proj": (width, width),
        "mlp.gate_proj": (inner, width),
        "mlp.up_proj": (inner, width),
        "mlp.down_proj": (width, inner),
    }


def write_adapter(folder: Path, config: dict[str, int]) -> None:
    pool = array("f", (random.gauss(0, 0.01) for _ in range(2 * RANK * config["intermediate_size"])))
    header = {}
    data = bytearray()
    for layer in range(config["num_hidden_layers"]):
        for name, (outputs, inputs) in projections(config).items():
            for matrix, shape in [("A", [RANK, inputs]), ("B", [outputs, RANK])]:
                count = shape[0] * shape[1]
                first = random.randrange(len(pool) - count)
                key = f"base_model.model.model.layers.{layer}.{name}.lora_{matrix}.weight"
                header[key] = {"dtype": "F32", "shape": shape, "data_offsets": [len(data), len(data) + 4 * count]}
                data += pool[first : first + count].tobytes()
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    folder.mkdir()
    (folder / "adapter_model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + data)
    targets = [name.split(".")[1] for name in projections(config)]
    settings = {"peft_type": "LORA", "r": RANK, "lora_alpha": RANK, "target_modules": targets}
    (folder / "adapter_config.json").write_text(json.dumps(settings))


def tokens_per_second(address: str, models: list[str], prompt_tokens: int, reply_tokens: int) -> float:
    """One client for each of `models`, all at once. No two prompts share a cache."""

    def ask(model: str) -> int:
        prompt = random.choices(range(100, 20_000), k=prompt_tokens)
        body = {"model": model, "prompt": prompt, "max_tokens": reply_tokens, "temperature": 0, "ignore_eos": True}
        connection = http.client.HTTPConnection(address)
        connection.request("POST", "/v1/completions", json.dumps(body))
        answer = json.load(connection.getresponse())
        assert "usage" in answer, answer
        return answer["usage"]["completion_tokens"]

    with ThreadPoolExecutor(len(models)) as pool:
        start = time.perf_counter()
        return sum(pool.map(ask, models)) / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="the folder of model.pte and model.ptd, exported with --lora-rank 8")
    parser.add_argument("--config", type=Path, required=True, help="the checkpoint's config.json")
    parser.add_argument("--unladen", required=True)
    parser.add_argument("--threads", default="2")
    parser.add_argument("--prompt-tokens", type=int, default=16)
    parser.add_argument("--reply-tokens", type=int, default=128)
    arguments = parser.parse_args()
    random.seed(0)

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        names = [str(number) for number in range(CLIENTS)]
        for name in names:
            write_adapter(folder / name, json.loads(arguments.config.read_text()))
        for number in range(CLIENTS, ADAPTERS):
            (folder / str(number)).symlink_to(folder / names[0])

        command = [arguments.unladen, "serve", arguments.model / "model.pte", "--data", arguments.model / "model.ptd"]
        command += ["--adapters", folder, "--port", "0", "--threads", arguments.threads]
        start = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                assert server.stdout
                address = urlsplit(server.stdout.readline().split()[-1]).netloc
                figures = {"start_ms": 1000 * (time.perf_counter() - start)}
                # The first requests read the adapters, and verify the weights.
                tokens_per_second(address, names, arguments.prompt_tokens, 4)
                cases = {"one_client": names[:1], "eight_adapters": names, "one_adapter": names[:1] * CLIENTS}
                for case, models in cases.items():
                    figures[case] = tokens_per_second(address, models, arguments.prompt_tokens, arguments.reply_tokens)
            finally:
                server.terminate()
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
