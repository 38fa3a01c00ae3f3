"""Keeps a server busy with clients that also leave and send nonsense, while its adapters are replaced.

Every reply must equal that of some version of its adapter, and memory must stay level. This needs Linux.
UNLADEN names the command.
"""

import argparse
import random
import shutil
import statistics
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import harness

TEXT = "/v1/completions"
PROMPTS = [f"{start} {end}" for start in ["One shared beginning", "Another"] for end in ["a", "b c"]]
STRENGTHS = [8, 16, 32]
ADAPTERS = [f"adapter-{number}" for number in range(8)]
NONSENSE = [b"", b"{", b"[]", b"\xff\xfe", b'{"model": "tiny"}', b'{"model": "tiny", "prompt": "x", "n": 3}']
# What the last quarter of the run may take beyond the second, as a share of that.
ALLOWED_GROWTH = 0.05

Replies = dict[tuple[str, str], set[str]]


def request(model: str, prompt: str) -> dict[str, object]:
    return {"model": model, "prompt": prompt, "temperature": 0, "max_tokens": 12, "ignore_eos": True}


def set_strength(adapter: Path, alpha: int) -> None:
    staged = Path(shutil.copy(adapter / "adapter_config.json", adapter.parent / ".staged"))
    harness.edit_json(staged, lora_alpha=alpha)
    staged.replace(adapter / "adapter_config.json")


def replies_alone(server: harness.Server, adapters: Path) -> Replies:
    """What each model may answer to each prompt."""

    def alone(model: str, prompt: str) -> str:
        return server.ask(TEXT, request(model, prompt))[1]["choices"][0]["text"]

    replies = {("tiny", prompt): {alone("tiny", prompt)} for prompt in PROMPTS}
    for alpha in STRENGTHS:
        set_strength(adapters / ADAPTERS[0], alpha)
        for prompt in PROMPTS:
            text = alone(ADAPTERS[0], prompt)
            for name in ADAPTERS:
                replies.setdefault((name, prompt), set()).add(text)
    return replies


def act(server: harness.Server, replies: Replies, chance: random.Random) -> str:
    """Does one thing that a client may do, and says what."""
    model, prompt = chance.choice(list(replies))
    body = request(model, prompt)
    action = chance.choices(["whole", "streamed", "left", "malformed", "not HTTP"], [8, 8, 3, 2, 1])[0]
    if action == "left":
        connection = server.send(TEXT, body | {"stream": chance.random() < 0.5, "max_tokens": 60})
        time.sleep(chance.random() / 2)
        connection.close()
    elif action == "malformed":
        status, answer = server.ask(TEXT, chance.choice(NONSENSE))
        assert status == 400 and answer["error"]["message"], answer
    elif action == "not HTTP":
        with server.connect() as raw:
            raw.sendall(chance.randbytes(200))
    else:
        status, answer = server.ask(TEXT, body | {"stream": action == "streamed"})
        assert status == 200, answer
        text = harness.streamed_text(answer) if action == "streamed" else answer["choices"][0]["text"]
        assert text in replies[model, prompt], f"{model} answered {prompt!r} with {text!r}"
    return action


def client(server: harness.Server, replies: Replies, seed: int, end: float) -> Counter[str]:
    chance = random.Random(seed)
    counts = Counter[str]()
    while time.monotonic() < end:
        try:
            counts[act(server, replies, chance)] += 1
        except Exception as error:
            print(f"client {seed}: {error!r}", file=sys.stderr)
            counts["lost"] += 1
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", type=int, default=64)
    parser.add_argument("--seconds", type=float, default=300)
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        folder = harness.export(Path(scratch), context=96)
        adapters = folder / "adapters"
        adapters.mkdir()
        for name in ADAPTERS:
            harness.add_adapter(adapters / name)
        with harness.Server(folder, "--adapters", "adapters") as server, ThreadPoolExecutor(arguments.clients) as pool:
            replies = replies_alone(server, adapters)
            end = time.monotonic() + arguments.seconds
            clients = [pool.submit(client, server, replies, seed, end) for seed in range(arguments.clients)]
            chance = random.Random(0)
            memory = []
            while time.monotonic() < end:
                set_strength(adapters / chance.choice(ADAPTERS), chance.choice(STRENGTHS))
                memory.append(server.resident_mib())
                time.sleep(0.5)
            counts = sum((each.result() for each in clients), Counter[str]())
            harness.wait_until(lambda: server.metric("requests_running") == 0)

    size = len(memory) // 4
    quarters = [statistics.median(memory[at * size : (at + 1) * size]) for at in range(4)]
    print(f"{dict(counts)}, {len(memory)} replacements of an adapter")
    print("Resident MiB in each quarter:", ", ".join(f"{mib:.1f}" for mib in quarters))
    if counts["lost"] or quarters[3] > quarters[1] * (1 + ALLOWED_GROWTH):
        sys.exit("Replies were lost, or memory grew.")


if __name__ == "__main__":
    main()
