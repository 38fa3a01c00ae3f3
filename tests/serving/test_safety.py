"""Bad requests, slow clients and stopping."""

import json
import signal
from contextlib import ExitStack

import harness
import pytest

TEXT = "/v1/completions"
SHORT = {"model": "tiny", "prompt": "x", "max_tokens": 2}
LONG = SHORT | {"max_tokens": 1000, "ignore_eos": True, "stream": True}


def refusal(answer):
    status, body = answer
    assert set(body["error"]) == {"message", "type", "param", "code"} and body["error"]["message"]
    return status


def read_to_end(connection):
    return connection.makefile("rb").read().decode()


def test_a_key_is_required_and_neither_it_nor_a_prompt_is_logged(exported, monkeypatch):
    monkeypatch.setenv("RUST_LOG", "trace")
    with harness.Server(exported, key="secret-key") as server:
        assert server.ask(TEXT, SHORT | {"prompt": "secret prompt"})[0] == 200
        assert refusal(server.ask(TEXT, SHORT | {"prompt": {"secret": "prompt"}})) == 400
        for path in ["/v1/models", "/metrics"]:
            assert refusal(server.ask(path, Authorization="Bearer secret-other")) == 401
        assert server.ask("/health", Authorization="")[0] == 200
        assert server.logged() and "secret" not in server.logged()


def test_web_pages_are_refused(server):
    assert refusal(server.ask(TEXT, SHORT, Origin="http://page.example")) == 403
    assert refusal(server.ask("/v1/models", Host=f"page.example:{server.port}")) == 403
    assert server.ask("/v1/models", Host=f"localhost:{server.port}")[0] == 200


def test_a_model_is_never_a_path(server, exported):
    for name in ["../adapters/lora", "./lora", "lora/", "", ".", "overlay.ptd", str(exported / "adapters/lora")]:
        assert refusal(server.ask(TEXT, SHORT | {"model": name})) == 404


@pytest.mark.parametrize(
    ("path", "body", "status"),
    [
        (TEXT, b"", 400),
        (TEXT, b'{"model": "\xff"}', 400),
        (TEXT, b"[" * 100_000, 400),
        (TEXT, b" " * (3 << 20), 413),
        (TEXT, [b" " * (1 << 20)] * 3, 413),
        (TEXT, SHORT | {"prompt": "x" * 2000}, 400),
        (TEXT, SHORT | {"prompt": [9999]}, 400),
        (TEXT, SHORT | {"prompt": ["a", "b"]}, 400),
        (TEXT, SHORT | {"stop": ["a"] * 17}, 400),
        (TEXT, SHORT | {"structured_outputs": {"regex": "a" * 70_000}}, 400),
        (TEXT, SHORT | {"structured_outputs": {"regex": "(" * 30_000 + ")" * 30_000}}, 400),
        (TEXT, SHORT | {"structured_outputs": {"json": {"$ref": "#"}}}, 400),
        (TEXT, None, 405),
        ("/v1/embeddings", SHORT, 404),
    ],
    ids=lambda value: str(value)[-40:],
)
def test_a_bad_request_gets_an_error_in_openais_shape(server, path, body, status):
    assert refusal(server.ask(path, body)) == status


def test_a_full_queue_refuses_and_a_client_that_leaves_frees_its_place(exported):
    with harness.Server(exported, "--batch", "1", "--queue", "1") as server:
        running = server.send(TEXT, LONG)
        running.getresponse()
        waiting = server.send(TEXT, LONG | {"stream": False})
        harness.wait_until(lambda: server.metric("requests_waiting") == 1)
        assert refusal(server.ask(TEXT, SHORT)) == 429
        waiting.close()
        running.close()
        harness.wait_until(lambda: server.metric('replies_total{outcome="cancelled"}') == 2)
        assert server.ask(TEXT, SHORT)[0] == 200


def test_stalled_clients_hold_up_nobody_and_are_dropped(exported):
    with harness.Server(exported, "--batch", "1", "--client-timeout", "2") as server:
        silent = server.connect()
        idle = server.send("/health")
        idle.getresponse().read()
        half_sent = server.connect()
        half_sent.sendall(b"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{")
        unread = server.send(TEXT, LONG | {"max_tokens": 100, "logprobs": 20})
        assert server.ask(TEXT, SHORT)[0] == 200
        assert read_to_end(silent) == "" and read_to_end(half_sent).startswith("HTTP/1.1 408")
        assert read_to_end(idle.sock) == ""
        unread.close()


def test_connections_are_limited(exported):
    with harness.Server(exported) as server:
        with ExitStack() as stack:
            for _ in range(512):
                stack.enter_context(server.connect())
            assert refusal(server.ask("/health")) == 503
        harness.wait_until(lambda: server.ask("/health")[0] == 200)


def test_sigterm_lets_running_replies_finish(exported):
    with harness.Server(exported, "--batch", "1") as server:
        idle = server.connect()
        running = server.send(TEXT, LONG | {"max_tokens": 300}).getresponse()
        waiting = server.send(TEXT, SHORT)
        harness.wait_until(lambda: server.metric("requests_waiting") == 1)
        server.process.send_signal(signal.SIGTERM)
        assert harness.streamed_text(running.read().decode())
        assert json.load(waiting.getresponse())["usage"]["completion_tokens"] > 0
        assert read_to_end(idle) == "" and server.process.wait(120) == 0
