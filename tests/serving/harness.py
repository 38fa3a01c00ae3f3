"""Exports the tiny Llama checkpoint, and runs `unladen serve` on it, on a free port of loopback."""

import http.client
import json
import os
import re
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
CHECKPOINTS = ROOT / "tests/checkpoints"
UNLADEN = os.environ.get("UNLADEN", str(ROOT / "target/debug/unladen"))
# The checkpoint's own template, with a place for tools, calls and one variable.
TEMPLATE = """{{ bos_token }}
{% if preface %}{{ preface }}{% endif %}
{% for tool in tools or [] %}T: {{ tool.function.name }}
{% endfor %}
{% for message in messages %}
    {{- message.role[0] | upper }}: {{ message.content.strip() }}
    {%- for call in message.tool_calls %}{{ call.function.arguments | items | list }}{% endfor %}{{ eos_token }}
{% endfor %}
{% if add_generation_prompt %}A:{% endif %}"""


def export(folder: Path, context: int = 1024, markers: Sequence[str] = (), special: bool = False) -> Path:
    """Writes tiny.pte and tiny.ptd. Up to two `markers` become the tokens 258 and 259."""
    checkpoint = Path(shutil.copytree(CHECKPOINTS / "llama", folder / "llama"))
    (checkpoint / "chat_template.jinja").write_text(TEMPLATE)
    edit_json(checkpoint / "config.json", max_position_embeddings=context)
    added = json.loads((checkpoint / "tokenizer.json").read_text())["added_tokens"]
    added += [{**added[0], "id": 258 + at, "content": text, "special": special} for at, text in enumerate(markers)]
    edit_json(checkpoint / "tokenizer.json", added_tokens=added)
    run(folder, "export", "llama", "--output", "tiny.pte", "--weights", "tiny.ptd", "--lora-rank", "6")
    return folder


def run(folder: Path, *arguments: str) -> None:
    subprocess.run([UNLADEN, *arguments], cwd=folder, check=True, stdout=subprocess.DEVNULL)


def edit_json(path: Path, **changes: Any) -> None:
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def add_adapter(path: Path, alpha: int = 16) -> None:
    """Puts the fixture `lora` at `path` by a rename, with this strength."""
    staged = Path(shutil.copytree(CHECKPOINTS / "lora", path.with_name(f".{path.name}")))
    edit_json(staged / "adapter_config.json", lora_alpha=alpha)
    staged.rename(path)


def wait_until(condition: Callable[[], bool], seconds: float = 120) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


class Server:
    def __init__(self, folder: Path, *flags: str, key: str | None = None) -> None:
        self.key = key
        self.log = tempfile.TemporaryFile("w+")
        environment = {name: value for name, value in os.environ.items() if name != "UNLADEN_API_KEY"}
        command = [UNLADEN, "serve", "tiny.pte", "--data", "tiny.ptd", "--port", "0", "--threads", "1", *flags]
        command += ["--api-key", key] if key else []
        self.process = subprocess.Popen(
            command, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=self.log, text=True
        )
        assert self.process.stdout
        found = re.search(r"http://127.0.0.1:(\d+)/v1", self.process.stdout.readline())
        assert found, self.logged()
        self.url = found[0]
        self.port = int(found[1])

    def __enter__(self) -> "Server":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()

    def logged(self) -> str:
        return os.pread(self.log.fileno(), 1 << 26, 0).decode()

    def connect(self) -> socket.socket:
        return socket.create_connection(("127.0.0.1", self.port), timeout=120)

    def send(self, path: str, body: Any = None, **headers: str) -> http.client.HTTPConnection:
        """Sends a request and does not wait. A dict goes as JSON, and no body makes it a GET."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        if self.key:
            headers.setdefault("Authorization", f"Bearer {self.key}")
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        connection.request("GET" if body is None else "POST", path, data, headers)
        return connection

    def ask(self, path: str, body: Any = None, **headers: str) -> tuple[int, Any]:
        """The status, and the body as JSON if it is that."""
        connection = self.send(path, body, **headers)
        response = connection.getresponse()
        text = response.read().decode()
        connection.close()
        return response.status, json.loads(text) if response.headers["Content-Type"] == "application/json" else text

    def metric(self, name: str) -> float:
        found = re.search(rf"^unladen_{re.escape(name)} (\S+)$", self.ask("/metrics")[1], re.MULTILINE)
        return float(found[1]) if found else 0

    def resident_mib(self) -> float:
        """Only for Linux."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split("VmRSS:")[1].split()[0]) / 1024


def streamed_text(events: str) -> str:
    """The text of a streamed completion, which must be whole."""
    *chunks, last = [line.removeprefix("data: ") for line in events.split("\n\n") if line]
    choices = [json.loads(chunk)["choices"][0] for chunk in chunks]
    assert last == "[DONE]" and choices[-1]["finish_reason"]
    return "".join(choice["text"] for choice in choices)
