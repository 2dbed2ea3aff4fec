import asyncio
import email.utils
import logging
import socket
import time
import traceback
from functools import partial

import pytest

from longrein.errors import ModelError, ModelTimeout, NetworkError, RateLimitError, UsageError
from longrein.messages import ToolSpec
from longrein.models import Anthropic, Fallback, OpenAIChat, OpenAIResponses, ReAct
from tests.models.support import Heard, ask, every_protocol, read
from tests.servers import Reply, Server, answering, chat_call, chunk, failure, stream, whole

KEY = "top-secret-0123456789"


@every_protocol
@pytest.mark.parametrize(
    ("reply", "category", "transient"),
    [
        (failure(400, "Bad temperature"), "bad_request", False),
        (failure(404, "No such model"), "bad_request", False),
        (failure(400, "prompt is too long: 9 tokens > 8 maximum"), "context_length", False),
        (failure(400, "x", "context_length_exceeded"), "context_length", False),
        (failure(500, "the request exceeds the available context size"), "context_length", False),
        (failure(400, "The total length of all messages is too long."), "context_length", False),
        (failure(401, "Who?"), "auth", False),
        (whole([{"error": {"message": "API key not valid."}}], 400), "auth", False),
        (whole({"detail": [{"msg": "Field required"}]}, 422), "bad_request", False),
        (failure(429, "Too many tokens per minute"), "rate_limit", True),
        (failure(429, "x", "insufficient_quota"), "rate_limit", False),
        (failure(429, "You exceeded your current quota. Please retry in 9s."), "rate_limit", True),
        (failure(400, "Your credit balance is too low"), "rate_limit", False),
        (failure(408, "Slow"), "timeout", True),
        (failure(529, "Overloaded"), "provider", True),
        (failure(500, "Never", x_should_retry="false"), "provider", False),
        (failure(200, "Slow down", 429), "rate_limit", True),
        (Reply([b"<html>Bad gateway\xff</html>"], 502), "provider", True),
        (Reply([], 503), "provider", True),
        (Reply([b"<html>Welcome</html>"]), "provider", True),
        (Reply([b"It works"]), "provider", True),
        (Reply([b'{"cut']), "provider", True),
        (Reply([b'{"cut'], then="drop"), "network", True),
        (stream(b'error: {"code": 400, "message": "No"}\n\n'), "bad_request", False),
        (stream("not json"), "provider", True),
    ],
)
async def test_categories(kind, reply, category, transient):
    with pytest.raises(ModelError) as caught:
        await read(kind, reply)
    assert (caught.value.category, caught.value.transient) == (category, transient)


async def test_an_error_has_the_providers_words_and_request_id():
    with pytest.raises(ModelError) as caught:
        await read(OpenAIChat, failure(400, "Bad temperature", x_request_id="req_7"))
    assert str(caught.value) == "Bad temperature (127.0.0.1, HTTP 400, request req_7)"


async def test_an_error_can_always_be_printed():
    with pytest.raises(ModelError) as caught:
        await read(OpenAIChat, whole({"error": "No \ud83d", "request_id": "\ud83d"}, 400))
    assert str(caught.value) == "No \ufffd (127.0.0.1, HTTP 400, request \ufffd)"


@pytest.mark.parametrize(("reply", "requests"), [(failure(500, "x"), 3), (failure(429, "x", "insufficient_quota"), 1)])
async def test_only_transient_errors_are_retried_and_only_so_often(reply, requests):
    async with Server(reply) as server:
        with pytest.raises(ModelError):
            await ask(OpenAIChat("m", base_url=server.url, retries=2))
    assert len(server.requests) == requests


@pytest.mark.parametrize(
    ("headers", "least", "most"),
    [({"retry_after": "0.02"}, 0.02, 0.025), ({"retry_after_ms": "30"}, 0.03, 0.04), ({"retry_after": "nan"}, 0, 0.01)],
)
async def test_retry_after_is_honoured(headers, least, most):
    heard = Heard()
    async with Server(failure(429, "Wait", **headers), answering("ok")) as server:
        await ask(OpenAIChat("m", base_url=server.url), heard=heard)
    [(_, attempt, delay)] = heard.retries
    assert attempt == 1 and least <= delay <= most


async def test_a_long_retry_after_is_raised_at_once():
    async with Server(
        failure(429, "Wait", retry_after=email.utils.formatdate(time.time() + 3600, usegmt=True))
    ) as server:
        with pytest.raises(RateLimitError) as caught:
            await ask(OpenAIChat("m", base_url=server.url))
    assert caught.value.retry_after > 3000 and len(server.requests) == 1


@pytest.mark.parametrize(
    ("first", "wrap"),
    [
        (failure(500, "x"), lambda model: model(retries=1)),
        (failure(500, "x"), lambda model: Fallback(model(retries=0), model(retries=0))),
        (answering("no step"), lambda model: ReAct(model(retries=0))),
        (failure(500, "x"), lambda model: ReAct(model(retries=1))),
    ],
)
async def test_another_attempt_waits_until_the_listener_is_ready(first, wrap):
    class Gate(Heard):
        async def ready(self):
            sent_before.append(len(server.requests))

    sent_before = []
    async with Server(first, answering('{"answer": "ok"}')) as server:
        await ask(wrap(partial(OpenAIChat, "m", base_url=server.url)), heard=Gate(), tools=(ToolSpec("f", "", {}),))
    assert (sent_before, len(server.requests)) == ([1], 2)


@pytest.mark.parametrize(("words", "hint"), [("File Not Found", True), ("The model 'm' was not found", False)])
async def test_a_wrong_path_points_at_base_url(words, hint):
    with pytest.raises(ModelError, match=words) as caught:
        await read(OpenAIChat, failure(404, words))
    assert ("Is base_url right?" in str(caught.value)) == hint


async def silent(request):
    await asyncio.Event().wait()


@pytest.mark.parametrize("reply", [silent, stream(chunk("a"), then="hang")])
async def test_silence_times_out(reply):
    async with Server(reply) as server:
        with pytest.raises(ModelTimeout):
            await ask(OpenAIChat("m", base_url=server.url, timeout=0.2, retries=0))
        await server.client_left.wait()
    assert not asyncio.current_task().cancelling()


def forever(opening, ping):
    async def reply(request):
        response = await Reply([opening])(request)
        while True:
            await response.write(ping)
            await asyncio.sleep(0.005)

    return reply


@pytest.mark.parametrize(
    ("kind", "opening", "ping"),
    [
        (OpenAIChat, b"", b": processing\n\n"),
        (OpenAIChat, b"", b"\n"),
        (OpenAIChat, b'{"choices":', b" "),
        (OpenAIChat, *stream(chunk("a"), chunk("")).pieces),
        (OpenAIResponses, b"", *stream({"type": "keepalive"}).pieces),
        (Anthropic, b"", *stream({"type": "ping"}).pieces),
    ],
)
async def test_pings_alone_time_out(kind, opening, ping):
    async with Server(forever(opening, ping)) as server:
        with pytest.raises(ModelTimeout):
            await ask(kind("m", base_url=server.url, timeout=0.1, retries=0))
        await server.client_left.wait()


async def test_pings_outlast_the_timeout():
    async with Server(stream(*[b": processing\n\n"] * 10, chunk("a", "stop"), pause=0.1)) as server:
        assert (await ask(OpenAIChat("m", base_url=server.url, timeout=0.8, retries=0))).text == "a"


async def test_arguments_count_as_progress(monkeypatch):
    monkeypatch.setattr("longrein.models.receiving.STALL", 0)  # so any read without progress is a stall
    call = stream(*[chunk(tool_calls=[chat_call("f", "1")])] * 3, "[DONE]", pause=0.01)
    assert (await read(OpenAIChat, call)).calls[0].arguments == "111"
    with pytest.raises(ModelTimeout, match="but keep-alive pings"):
        await read(OpenAIChat, forever(b"", b": processing\n\n"))


@pytest.mark.parametrize(
    ("kind", "piece", "last"),
    [
        (OpenAIChat, chunk(refusal="No"), chunk(finish="stop")),
        (OpenAIChat, chunk(thinking="Hm"), chunk(finish="stop")),
        (OpenAIResponses, {"type": "response.code_interpreter_call_code.delta"}, {"type": "response.completed"}),
        (OpenAIResponses, {"type": "response.web_search_call.searching"}, {"type": "response.completed"}),
    ],
)
async def test_work_that_nobody_hears_counts_as_progress(monkeypatch, kind, piece, last):
    monkeypatch.setattr("longrein.models.receiving.STALL", 0)
    reply = await read(kind, stream(*[piece] * 5, b"".join(stream(last, "[DONE]").pieces), pause=0.01))
    assert reply.finish == ("refusal" if reply.refusal else "stop")


async def test_a_long_healthy_stream_does_not_time_out():
    async with Server(stream(*[chunk("a")] * 60, "[DONE]", pause=0.02)) as server:
        assert (await ask(OpenAIChat("m", base_url=server.url, timeout=0.8, retries=0))).text == "a" * 60


async def test_a_refused_connection():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(NetworkError, match=r"Cannot connect to 127.0.0.1:\d+: connection refused"):
            await ask(OpenAIChat("m", base_url=f"http://127.0.0.1:{unused.getsockname()[1]}", retries=0))


async def not_http(request):
    request.transport.write(f"nonsense {KEY}\r\n\r\n".encode())
    await asyncio.Event().wait()


@every_protocol
@pytest.mark.parametrize("key", [KEY, lambda: KEY])
@pytest.mark.parametrize(
    "reply", [failure(401, f"Wrong key {KEY}"), failure(500, "x" * 1990 + KEY), stream({"error": KEY}), not_http]
)
async def test_no_key_in_errors_logs_or_reprs(kind, key, reply, caplog):
    caplog.set_level(logging.DEBUG, "longrein")
    async with Server(reply) as server:
        model = kind("m", base_url=server.url, api_key=key, retries=1)
        with pytest.raises(ModelError) as caught:
            await ask(model)
    error = caught.value
    assert error.__context__ is None and error.__cause__ is None
    assert KEY[:10] not in f"{traceback.format_exception(error)} {error!r} {vars(error)} {model!r} {caplog.text}"


def test_a_malformed_key_is_not_shown():
    with pytest.raises(UsageError) as caught:
        OpenAIChat("m", api_key=f"{KEY}\nmore")
    assert KEY not in str(caught.value)


@every_protocol
async def test_a_redirect_does_not_carry_the_key_away(kind):
    async with Server(answering("ok")) as other:
        with pytest.raises(ModelError, match="redirects to"):
            await read(kind, Reply([], 307, {"Location": other.url}))
    assert not other.requests
