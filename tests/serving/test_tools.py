"""Tool calls, with the markers of each family. A bias stands in for the model's own wish to call."""

import json

import harness
import openai
import pytest
from test_client import Home, chat, client_of

CITY = {"properties": {"city": {"enum": ["Oslo", "Orléans"]}}, "required": ["city"], "type": "object"}
WEATHER = {"type": "function", "function": {"name": "weather", "parameters": CITY}}
NOW = {"type": "function", "function": {"name": "now"}}
FAMILIES = {
    "qwen": (["<tool_call>", "</tool_call>"], False),
    "mistral": (["[TOOL_CALLS]"], True),
    "granite": (["<|tool_call|>"], True),
    "lfm2": (["<|tool_call_start|>", "<|tool_call_end|>"], True),
    "llama": ([], False),
}


@pytest.fixture(scope="module", params=FAMILIES)
def family(request):
    return request.param


@pytest.fixture(scope="module")
def caller(family, tmp_path_factory):
    markers, special = FAMILIES[family]
    with harness.Server(harness.export(tmp_path_factory.mktemp(family), markers=markers, special=special)) as server:
        yield client_of(server)


def call(client, **options):
    return chat(client, **{"tools": [WEATHER, NOW], "max_tokens": 600, "parallel_tool_calls": False} | options)


def only_call(reply):
    choice = reply.choices[0]
    assert (choice.finish_reason, choice.message.content) == ("tool_calls", None)
    (one,) = choice.message.tool_calls
    return one.function.name, json.loads(one.function.arguments)


def test_a_named_function_is_called_and_answered(caller):
    choice = {"type": "function", "function": {"name": "weather"}}
    reply = call(caller, tool_choice=choice)
    name, arguments = only_call(reply)
    assert name == "weather" and arguments in [{"city": "Oslo"}, {"city": "Orléans"}]

    message = reply.choices[0].message
    result = {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "Rain"}
    assert call(caller, messages=[message, result], max_tokens=1).usage.completion_tokens == 1

    with caller.chat.completions.stream(
        model="tiny", messages=[result], tools=[WEATHER], tool_choice=choice, seed=1
    ) as stream:
        assert stream.get_final_completion().choices[0].message.tool_calls[0].function.name == "weather"


def test_some_function_is_called_if_one_is_required(caller):
    tools = [openai.pydantic_function_tool(Home)]
    name, arguments = only_call(call(caller, tools=tools, tool_choice="required"))
    assert name == "Home" and Home(**arguments)
    assert only_call(call(caller, tools=[NOW], tool_choice="required")) == ("now", {})


def test_a_strict_call_that_the_model_begins_is_valid(caller, family):
    strict = {"type": "function", "function": WEATHER["function"] | {"strict": True}}
    opening = {"90" if family == "llama" else "258": 100}
    assert only_call(call(caller, tools=[strict], logit_bias=opening))[0] == "weather"


def test_the_model_may_answer_in_place_of_a_call(caller):
    strict = {"type": "function", "function": NOW["function"] | {"strict": True}}
    letter_a = {"64": 100}
    for options in [{}, {"tool_choice": "none"}, {"tools": [strict]}]:
        message = call(caller, max_tokens=3, logit_bias=letter_a, **options).choices[0].message
        assert (message.content, message.tool_calls) == ("aaa", None)
    number = {"type": "json_schema", "json_schema": {"name": "n", "schema": {"const": 7}}}
    assert call(caller, response_format=number, logit_bias={"22": 100}).choices[0].message.content == "7"


def test_several_functions_are_called_at_once(caller, family):
    if family == "llama":
        pytest.skip("Llama 3 makes one call in a reply")
    # A comma or a newline is preferred to a bracket or the end, until its penalty has grown.
    bias = {"11": 100, "198": 100, "60": 50, "257": 50, "92": 1000}
    options = {"tools": [NOW], "tool_choice": "required", "parallel_tool_calls": True, "logit_bias": bias}
    choice = call(caller, frequency_penalty=15, **options).choices[0]
    calls = choice.message.tool_calls
    assert choice.finish_reason == "tool_calls" and len({each.id for each in calls}) == len(calls) > 1
