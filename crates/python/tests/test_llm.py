"""Generation, against what transformers and PEFT gave for the tiny checkpoints."""

import json
import shutil
from pathlib import Path

import pytest
import unladen
from support import TESTS

CHECKPOINTS = TESTS / "checkpoints"
LORA = CHECKPOINTS / "lora"
PLAIN, ADAPTED = (json.loads((CHECKPOINTS / name / "expected.json").read_text()) for name in ("llama", "lora"))
QUESTION = [{"role": "user", "content": PLAIN["question"]}]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    return unladen.export(CHECKPOINTS / "llama", folder / "m.pte", weights=folder / "m.ptd", lora_rank=16)


@pytest.fixture
def module(files):
    return unladen.Module(*files, threads=1)


@pytest.fixture
def model(module):
    return unladen.LanguageModel(module)


def tokens(model):
    return model.session().generate(QUESTION, max_tokens=24).tokens


def test_a_reply_streams(model):
    session = model.session()
    stream = session.stream(QUESTION, max_tokens=24)
    first = next(stream)
    assert stream.completion.stop == "cancelled"
    assert first + "".join(stream) == PLAIN["reply"]
    assert (stream.completion.tokens, stream.completion.stop) == (PLAIN["reply_tokens"], "max_tokens")
    again = session.generate(QUESTION, max_tokens=24)
    assert (again.text, again.reused_tokens) == (PLAIN["reply"], again.prompt_tokens - 1)


def test_text_is_continued_as_its_tokens_are(model):
    prompt = model.encode("Où?")
    assert model.decode(prompt) == "Où?"
    replies = [model.session().generate(it, max_tokens=5).tokens for it in ("Où?", prompt)]
    assert replies[0] == replies[1]


def test_an_adapter_works_in_every_form(model, module, files):
    assert tokens(model.with_adapter(LORA)) == ADAPTED["reply_tokens"]
    assert tokens(model.with_adapter({LORA: 0.25, str(LORA): 0.75})) == ADAPTED["reply_tokens"]
    assert tokens(model) == PLAIN["reply_tokens"]
    for source in [LORA, {LORA: 1.0}]:
        (overlay,) = unladen.refit(files[0], source, weights="adapter.ptd")
        assert tokens(unladen.LanguageModel(module.with_overlay(overlay))) == ADAPTED["reply_tokens"]
    unladen.export(CHECKPOINTS / "llama", "fixed.pte", adapter=LORA, context=50)
    fixed = unladen.LanguageModel(unladen.Module("fixed.pte"))
    assert (fixed.context, tokens(fixed)) == (50, ADAPTED["reply_tokens"])

    session = model.session()
    unfinished = session.stream(QUESTION)
    session.switch(model.with_adapter(LORA))
    assert session.generate(QUESTION, max_tokens=24).text == ADAPTED["reply"]
    with pytest.raises(unladen.UsageError, match="switched"):
        next(unfinished)


def test_options_reach_the_sampler(model):
    def reply(**options):
        return model.session().generate(QUESTION, **{"max_tokens": 4} | options)

    greedy = PLAIN["reply_tokens"][:4]
    forced = {7: 2500.0, 8: 1000.0}
    assert reply(logit_bias=forced, frequency_penalty=700).tokens == [7, 7, 7, 8]
    assert reply(logit_bias=forced, presence_penalty=2000).tokens == [7, 8, 7, 7]
    assert reply(logit_bias=forced, repetition_penalty=9).tokens == [7, 8, 7, 7]
    assert reply(logit_bias=forced, stop=model.decode([7, 7])).stop == "stop_string"
    assert reply(temperature=9, seed=1).tokens == reply(temperature=9, seed=1).tokens != greedy
    for narrow in [{"top_k": 1}, {"top_p": 1e-6}, {"min_p": 1}]:
        assert reply(temperature=9, seed=1, **narrow).tokens == greedy
    scored = reply(logprobs=2)
    assert [top[0] for top in scored.top_logprobs] == list(zip(greedy, scored.logprobs))


def test_tools_and_variables_reach_the_template(module):
    shutil.copy(CHECKPOINTS / "llama/tokenizer.json", ".")
    Path("chat_template.jinja").write_text("{{ [tools, think] | tojson }}")
    model = unladen.LanguageModel(module, tokenizer=".")
    options = {"tools": [{"z": 1, "a": 2}], "variables": {"think": False}}
    text = model.render(QUESTION, **options)
    assert text == '[[{"z": 1, "a": 2}], false]'
    assert model.session().generate(QUESTION, max_tokens=1, **options).prompt_tokens == len(text)


def test_a_mistyped_variable_gets_a_warning(model):
    with pytest.warns(UserWarning, match='no variable "thnik"'):
        model.session().stream(QUESTION, variables={"thnik": False})


def test_a_long_chat_loses_its_oldest_turns(model):
    messages = [{"role": "system", "content": "S"}]
    for turn in range(9):
        messages += [{"role": "user", "content": f"{turn}?"}, {"role": "assistant", "content": "a"}]
    messages += QUESTION
    with pytest.raises(unladen.PromptTooLongError):
        model.session().generate(messages)
    shorter = model.make_room(messages, 8)
    assert shorter == [messages[0], *messages[1 - len(shorter) :]]
    assert model.session().generate(shorter, max_tokens=8).stop == "max_tokens"


@pytest.mark.parametrize(
    ("prompt", "options", "exception", "words"),
    [
        ("a", {"temprature": 1}, TypeError, "temprature"),
        ("a", {"top_p": 2}, unladen.InvalidInputError, "top-p"),
        ("a", {"tools": []}, unladen.UsageError, "messages"),
        ([], {}, unladen.InvalidInputError, "empty"),
        ([{"content": "a"}], {}, unladen.InvalidInputError, "role"),
        ([999], {}, unladen.InvalidInputError, "999"),
        (QUESTION[0], {}, TypeError, "list of messages"),
        (b"a", {}, TypeError, "bytes"),
    ],
)
def test_a_wrong_request_is_named(model, prompt, options, exception, words):
    with pytest.raises(exception, match=words):
        model.session().generate(prompt, **options)


def test_a_closed_session_and_a_program_of_another_kind_are_refused(model, digits):
    with model.session() as session:
        stream = session.stream("a")
    with pytest.raises(unladen.UsageError, match="closed"):
        next(stream)
    with pytest.raises(unladen.UnsupportedError, match="not a language model"):
        unladen.LanguageModel(digits)
