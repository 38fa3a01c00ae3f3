"""Every feature, through OpenAI's own client."""

import json
import math
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import harness
import openai
import pydantic
import pytest

QUESTION = [{"role": "user", "content": "Où?"}]
END_TOKEN = "257"


def chat(client, model="tiny", **options):
    return client.chat.completions.create(
        model=model, **{"messages": QUESTION, "temperature": 0, "max_tokens": 24} | options
    )


def said(client, model="tiny", **options):
    return chat(client, model, **options).choices[0].message.content


def expected(fixture):
    return json.loads((harness.CHECKPOINTS / fixture / "expected.json").read_text())


def client_of(server):
    return openai.OpenAI(base_url=server.url, api_key="unused", max_retries=0)


def test_models_are_listed(client):
    assert [model.id for model in client.models.list()] == ["tiny", "lora", "org/named", "overlay"]
    assert client.models.retrieve("org/named").parent == "tiny"
    with pytest.raises(openai.NotFoundError):
        client.models.retrieve("other")


@pytest.mark.parametrize("model", ["tiny", "lora", "overlay", "org/named"])
def test_a_reply_is_that_of_transformers(client, model):
    wanted = expected("llama" if model == "tiny" else "lora")
    reply = chat(client, model)
    assert (reply.model, reply.choices[0].message.content) == (model, wanted["reply"])
    assert reply.usage.completion_tokens == len(wanted["reply_tokens"])

    *chunks, last = chat(client, model, stream=True, stream_options={"include_usage": True})
    assert chunks[0].choices[0].delta.role == "assistant"
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == wanted["reply"]
    assert chunks[-1].choices[0].finish_reason == reply.choices[0].finish_reason
    assert last.choices == [] and last.usage.total_tokens == reply.usage.total_tokens


def test_text_is_completed_from_text_or_tokens(client):
    def complete(prompt, **options):
        return client.completions.create(model="tiny", prompt=prompt, temperature=0, **options)

    reply = complete("!!")
    assert (reply.usage.completion_tokens, reply.choices[0].finish_reason) == (16, "length")
    for prompt in [["!!"], [256, 0, 0], [[256, 0, 0]]]:
        assert complete(prompt).choices[0].text == reply.choices[0].text
    assert "".join(chunk.choices[0].text for chunk in complete("!!", stream=True)) == reply.choices[0].text


def test_cached_tokens_count_only_under_the_same_weights(client):
    def usage(model):
        return chat(client, model, messages=[{"role": "system", "content": "Nobody has said this."}]).usage

    assert usage("tiny").prompt_tokens_details.cached_tokens < 4
    again = usage("tiny")
    assert again.prompt_tokens_details.cached_tokens == again.prompt_tokens - 1
    assert usage("lora").prompt_tokens_details.cached_tokens < 4


def test_a_count_may_be_written_with_a_point(client):
    assert chat(client, max_tokens=3.0, n=1.0).usage.completion_tokens == 3


def test_a_stop_string_ends_the_reply(client):
    form = {"structured_outputs": {"regex": "one, two, three"}}
    reply = chat(client, stop=[", th"], extra_body=form).choices[0]
    assert (reply.message.content, reply.finish_reason) == ("one, two", "stop")
    chunks = chat(client, stop=", th", extra_body=form, stream=True)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "one, two"


def test_a_seed_repeats_a_reply(client):
    first, again, other = [said(client, temperature=2, seed=seed) for seed in [-1, -1, 2]]
    assert first == again != other


def test_log_probabilities_are_the_models(client):
    wanted = expected("llama")
    length, logits = next(iter(wanted["logits"].items()))
    best = max(logits) - math.log(sum(map(math.exp, logits)))
    prompt = wanted["tokens"][: int(length)]
    reply = client.completions.create(model="tiny", prompt=prompt, temperature=0, max_tokens=1, logprobs=5)
    columns = reply.choices[0].logprobs
    assert columns.token_logprobs == [pytest.approx(best, abs=1e-3)] and len(columns.top_logprobs[0]) == 5

    options = {"logprobs": True, "top_logprobs": 3, "extra_body": {"structured_outputs": {"regex": "é🌍"}}}
    rows = chat(client, **options).choices[0].logprobs.content
    assert bytes(byte for row in rows for byte in row.bytes).decode() == "é🌍"
    assert all(len(row.top_logprobs) == 3 and row.logprob <= row.top_logprobs[0].logprob for row in rows)
    chunks = list(chat(client, stream=True, **options))[1:]
    assert [row.bytes for chunk in chunks for row in chunk.choices[0].logprobs.content] == [row.bytes for row in rows]


class Pet(pydantic.BaseModel):
    kind: Literal["cat", "dog"]
    legs: int = pydantic.Field(ge=2, le=4)


class Home(pydantic.BaseModel):
    pet: Pet


def test_a_reply_follows_its_format(client):
    reply = client.chat.completions.parse(model="lora", messages=QUESTION, response_format=Home, seed=1)
    assert isinstance(reply.choices[0].message.parsed, Home)
    closing_brace = {"92": 100}
    assert json.loads(said(client, response_format={"type": "json_object"}, logit_bias=closing_brace)) == {}
    assert re.fullmatch(r"\d{3}", said(client, extra_body={"structured_outputs": {"regex": "[0-9]{3}"}}))


def test_the_template_gets_its_variables_and_every_form_of_message(client):
    plain = chat(client).usage.prompt_tokens
    assert chat(client, extra_body={"chat_template_kwargs": {"preface": "12345"}}).usage.prompt_tokens == plain + 5
    parts = [{"role": "user", "content": [{"type": "text", "text": "Où?"}]}]
    assert said(client, messages=parts) == said(client)


def test_the_end_token_can_be_ignored(client):
    assert chat(client, logit_bias={END_TOKEN: 100}).usage.completion_tokens == 1
    assert chat(client, logit_bias={END_TOKEN: 100}, extra_body={"ignore_eos": True}).usage.completion_tokens == 24


@pytest.mark.parametrize(
    ("options", "parameter"),
    [
        ({"n": 2}, "n"),
        ({"store": True}, "store"),
        ({"reasoning_effort": "low"}, "reasoning_effort"),
        ({"extra_body": {"temprature": 1}}, "temprature"),
        ({"top_logprobs": 2}, "top_logprobs"),
        ({"max_tokens": -1}, "max_tokens"),
        ({"messages": []}, "messages"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "messages[0].content[0].type"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"temperature": -1}, None),
        ({"extra_body": {"structured_outputs": {"json": {"type": "array", "uniqueItems": True}}}}, None),
    ],
)
def test_what_cannot_be_honoured_is_refused(client, options, parameter):
    with pytest.raises(openai.BadRequestError) as refusal:
        chat(client, **options)
    assert refusal.value.param == parameter


def test_health_and_metrics(server, client):
    assert server.ask("/health") == (200, {"status": "ok"})
    before = server.metric("generated_tokens_total")
    tokens = chat(client).usage.completion_tokens
    assert server.metric("generated_tokens_total") == before + tokens


def test_eight_replies_at_once_equal_those_alone(exported, tmp_path):
    names = [f"strength-{step}" for step in range(8)]
    for step, name in enumerate(names):
        harness.add_adapter(tmp_path / name, alpha=3 + 5 * step)
    with harness.Server(exported, "--adapters", str(tmp_path)) as server, ThreadPoolExecutor(8) as pool:
        client = client_of(server)
        together = list(pool.map(lambda name: said(client, name), names))
        assert together == [said(client, name) for name in names]
        assert len(set(together)) > 4


def test_adapters_come_change_and_go(exported, tmp_path):
    with harness.Server(exported, "--adapters", str(tmp_path)) as server:
        client = client_of(server)
        harness.add_adapter(tmp_path / "new")
        long = {"max_tokens": 300, "extra_body": {"ignore_eos": True}}
        before = said(client, "new", **long)

        running = chat(client, "new", stream=True, **long)
        harness.edit_json(tmp_path / "new/adapter_config.json", lora_alpha=0.0001)
        assert said(client, "new") == expected("llama")["reply"]
        (tmp_path / "new/adapter_model.safetensors").write_bytes(b"damaged in place")
        with pytest.raises(openai.InternalServerError) as failure:
            chat(client, "new")
        assert str(tmp_path) not in failure.value.message and str(tmp_path) in server.logged()
        assert said(client) == expected("llama")["reply"]
        shutil.rmtree(tmp_path / "new")
        with pytest.raises(openai.NotFoundError):
            chat(client, "new")

        assert "".join(chunk.choices[0].delta.content or "" for chunk in running) == before
        assert [model.id for model in client.models.list()] == ["tiny"]
        harness.wait_until(lambda: server.metric("adapters_loaded") == 0)


def test_only_adapters_that_were_used_lately_are_in_memory(exported, tmp_path):
    for number in range(1000):
        (tmp_path / str(number)).symlink_to(exported / "adapters/lora")
    with harness.Server(exported, "--adapters", str(tmp_path)) as server:
        client = client_of(server)
        assert len(client.models.list().data) == 1001 and server.metric("adapters_loaded") == 0
        for number in range(40):
            chat(client, str(number), max_tokens=1)
        assert server.metric("adapters_loaded") == 32
