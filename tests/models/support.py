"""Helpers for the tests of HTTP models."""

import collections.abc
import functools
import types
import typing

import pytest
import typing_extensions

from longrein.messages import ToolMessage, UserMessage
from longrein.models import Anthropic, Listener, OpenAIChat, OpenAIResponses, Request
from tests.servers import Server, answering

every_protocol = pytest.mark.parametrize("kind", [OpenAIChat, OpenAIResponses, Anthropic])


class Heard(Listener):
    def __init__(self):
        self.texts, self.thoughts, self.retries = [], [], []

    @property
    def attempts(self):
        return [attempt for _, attempt, _ in self.retries]

    def text(self, delta):
        self.texts.append(delta)

    def reasoning(self, delta):
        self.thoughts.append(delta)

    def retry(self, error, attempt, delay):
        self.retries.append((error, attempt, delay))
        self.texts, self.thoughts = [], []


async def ask(model, *messages, heard=None, **request):
    heard = heard or Heard()
    reply = await model.reply(Request(messages or [UserMessage("Hi")], **request), heard)
    if request.get("stream") or heard.texts or heard.thoughts:
        assert ("".join(heard.texts), "".join(heard.thoughts)) == (reply.text, reply.reasoning)
    assert all(heard.texts + heard.thoughts)
    return reply


async def read(kind, *replies, **request):
    async with Server(*replies) as server:
        return await ask(kind("m", base_url=server.url, retries=0), **request)


async def sent(kind, *messages, settings=None, name="m", **request):
    """The body that a model sends, once it has passed as the official client's request type."""
    async with Server(answering("ok")) as server:
        await ask(kind(name, base_url=server.url, **settings or {}), *messages, **request)
    assert_official(kind, server.body)
    return server.body


async def echoed(kind, first, edit=lambda reply: reply):
    """A reply, and the body that takes it back to the same server."""
    async with Server(first, answering("ok")) as server:
        model = kind("m", base_url=server.url)
        reply = await ask(model)
        await ask(model, *continued(edit(reply)))
    return reply, server.body


def continued(reply):
    return [UserMessage("Hi"), reply, *([ToolMessage("done", c.id) for c in reply.calls] or [UserMessage("Go on")])]


def assert_official(kind, body):
    if kind is Anthropic:
        from anthropic.types.message_create_params import MessageCreateParams as Params
    elif kind is OpenAIResponses:
        from openai.types.responses.response_create_params import ResponseCreateParams as Params
    else:
        from openai.types.chat.completion_create_params import CompletionCreateParams as Params
    assert conforms(body, Params), body


@functools.cache
def _fields(typed_dict):
    return typing_extensions.get_type_hints(typed_dict, include_extras=True)


def conforms(value, hint):
    """Stricter than pydantic, which lets unknown keys by and does not look inside an Iterable."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Required, typing.NotRequired, typing.Annotated):
        return conforms(value, arguments[0])
    if origin in (typing.Union, types.UnionType):
        return any(conforms(value, option) for option in arguments)
    if origin is typing.Literal:
        return value in arguments
    if typing_extensions.is_typeddict(hint):
        fields = _fields(hint)
        required = {name for name, field in fields.items() if typing.get_origin(field) is typing.Required}
        known = isinstance(value, dict) and required <= value.keys() <= fields.keys()
        return known and all(conforms(item, fields[name]) for name, item in value.items())
    if origin in (dict, collections.abc.Mapping):
        return isinstance(value, dict) and all(conforms(item, arguments[1]) for item in value.values())
    if origin is not None:
        return isinstance(value, list) and all(conforms(item, arguments[0]) for item in value)
    return hint is typing.Any or isinstance(value, int | float if hint is float else hint)
