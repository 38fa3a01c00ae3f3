"""Generating text."""

import copy
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self, TypeAlias, TypedDict, Unpack

from . import _native
from ._paths import Adapters, StrPath, as_mix
from .errors import UsageError

Message: TypeAlias = Mapping[str, Any]
"""Such as `{"role": "user", "content": "Hello"}`."""
Prompt: TypeAlias = str | Sequence[Message] | Sequence[int]
"""Text to continue as it is, messages for the chat template, or tokens."""


class TemplateOptions(TypedDict, total=False):
    """What the chat template gets beside the messages."""

    tools: Iterable[Mapping[str, Any]]
    variables: Mapping[str, Any]


class Options(TemplateOptions, total=False):
    """How to generate, as with the flags of `unladen generate`. The default is greedy."""

    max_tokens: int | None
    stop: str | Sequence[str]
    temperature: float
    top_k: int
    top_p: float
    min_p: float
    seed: int | None
    repetition_penalty: float | None
    presence_penalty: float
    frequency_penalty: float
    logit_bias: dict[int, float]
    logprobs: int | None


@dataclass(frozen=True)
class Completion:
    """A reply."""

    text: str
    tokens: list[int]
    """Every token that was chosen, a stop token included."""
    stop: Literal["end_token", "stop_string", "max_tokens", "context_full", "cancelled"]
    prompt_tokens: int
    reused_tokens: int
    """How many of the prompt's tokens the cache already held."""
    prompt_seconds: float
    generation_seconds: float
    logprobs: list[float]
    """That of each token, if the option `logprobs` was given."""
    top_logprobs: list[list[tuple[int, float]]]
    """For each token, that many of the likeliest in its place."""


class LanguageModel:
    """A module with its tokenizer, and perhaps an adapter. Any number of sessions may share it.

    `tokenizer` is a tokenizer.json or its folder, for a program that carries none. `method` chooses among several that
    generate text.
    """

    def __init__(self, module: _native.Module, *, tokenizer: StrPath | None = None, method: str | None = None) -> None:
        self._model = _native.LanguageModel(module, tokenizer, method)

    @property
    def context(self) -> int:
        """How many tokens a session can hold."""
        return self._model.context()

    def with_adapter(self, adapter: Adapters) -> Self:
        """The same foundation with this adapter in its slots, in place of any other. The two share its weights."""
        adapted = copy.copy(self)
        adapted._model = self._model.with_adapter(as_mix(adapter))
        return adapted

    def session(self) -> "TextSession":
        """Starts a conversation with an empty cache."""
        return TextSession(self)

    def encode(self, text: str) -> list[int]:
        """The tokens of plain text, with those that the model expects around it."""
        return self._model.encode(text)

    def decode(self, tokens: Sequence[int]) -> str:
        """The text of `tokens`, less the special ones."""
        return self._model.decode(tokens)

    def render(self, messages: Sequence[Message], **options: Unpack[TemplateOptions]) -> str:
        """The text that the chat template makes of a conversation."""
        return self._model.render(_chat(messages, **options))

    def make_room(
        self, messages: Sequence[Message], reply_tokens: int, **options: Unpack[TemplateOptions]
    ) -> list[Message]:
        """The messages, less as many of the oldest turns as it takes to leave room for the reply.

        What comes before the first turn stays, such as a system message, and so does the last turn.
        """
        dropped = self._model.make_room(_chat(messages, **options), reply_tokens)
        start = next((position for position, it in enumerate(messages) if it["role"] == "user"), 0)
        return [*messages[:start], *messages[start + dropped :]]


class TextSession:
    """A cache for one thread at a time. Each call takes the whole prompt, and reads only what the cache lacks."""

    def __init__(self, model: LanguageModel) -> None:
        self._model = model._model
        self._session = model._model.session()

    def generate(self, prompt: Prompt, **options: Unpack[Options]) -> Completion:
        """Writes a whole reply."""
        stream = self.stream(prompt, **options)
        for _ in stream:
            pass
        return stream.completion

    def stream(self, prompt: Prompt, **options: Unpack[Options]) -> "Stream":
        """Sets up a reply, which is written as the result is iterated."""
        choices: dict[str, Any] = dict(options)
        if unknown := choices.keys() - Options.__optional_keys__:
            raise TypeError(f"there is no option {min(unknown)!r}, only {sorted(Options.__optional_keys__)}")
        if isinstance(choices.get("stop"), str):
            choices["stop"] = [choices["stop"]]
        for_template = {name: choices.pop(name) for name in TemplateOptions.__optional_keys__ & choices.keys()}
        given: Any = prompt
        if isinstance(prompt, Mapping | bytes | bytearray):
            raise TypeError(
                f"a prompt is a string, a list of messages or a list of tokens, not {type(prompt).__name__}"
            )
        if not isinstance(prompt, str) and any(isinstance(it, Mapping) for it in prompt):
            given = _chat(given, **for_template)
        elif for_template:
            raise UsageError("tools and variables are for the chat template, so the prompt must be messages")
        return Stream(self, self._model.begin(given, **choices))

    def switch(self, model: LanguageModel) -> None:
        """Goes on with another adapter of the same foundation, or with none, and clears the cache."""
        self._session.switch(model._model)
        self._model = model._model

    def close(self) -> None:
        """Frees the cache."""
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Stream(Iterator[str]):
    """A reply that is under way. It gives each piece of text as soon as that is certain."""

    def __init__(self, session: TextSession, generation: _native.Generation) -> None:
        self._session = session
        self._model = session._model
        self._generation = generation

    def __next__(self) -> str:
        while not self._generation.has_ended():
            if self._session._model is not self._model:
                raise UsageError("the session has switched to another model since this reply began")
            if text := self._session._session.step(self._generation):
                return text
        raise StopIteration

    @property
    def completion(self) -> Completion:
        """The reply so far. Until it has ended, its stop is "cancelled"."""
        return Completion(**self._generation.reply())


def _chat(
    messages: Sequence[Message], tools: Iterable[Mapping[str, Any]] = (), variables: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    return {
        "messages": [json.dumps(message) for message in messages],
        "tools": [json.dumps(tool) for tool in tools],
        "variables": {name: json.dumps(value) for name, value in (variables or {}).items()},
    }
