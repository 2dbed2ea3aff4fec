"""Messages to LangChain's and back, without loss.

Each direction is a plain translation plus what that translation missed. LangChain's remainder rides in our
`native["langchain"]`, and ours in its `response_metadata["longrein"]`, which no provider is sent. The part of a
remainder that restates the message's words is dropped once they are edited, so an edit always holds.
"""

import json
import zlib
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
from langchain_core import messages as lc

from longrein import _json
from longrein.errors import UsageError
from longrein.langgraph.packing import pack, unpack
from longrein.messages import (
    AssistantMessage,
    Content,
    Finish,
    History,
    Image,
    Message,
    SystemMessage,
    ToolCall,
    ToolMessage,
    Usage,
    UserMessage,
    new_id,
    to_messages,
)
from longrein.models.writer import chat_part

Fields = dict[str, Any]

CLASSES: dict[str, type[lc.BaseMessage]] = {
    "system": lc.SystemMessage,
    "human": lc.HumanMessage,
    "ai": lc.AIMessage,
    "tool": lc.ToolMessage,
    "chat": lc.ChatMessage,
    "function": lc.FunctionMessage,
}
_TYPES = {"system": "system", "user": "human", "assistant": "ai", "tool": "tool"}
_THEIR_WORDS = ("content", "additional_kwargs", "tool_calls", "invalid_tool_calls")
_OUR_WORDS = ("content", "reasoning", "calls", "native", "call_id", "outcome")
_FINISHES: dict[str, Finish] = {
    **dict.fromkeys(["length", "max_tokens", "max_output_tokens", "model_context_window_exceeded"], "length"),
    **dict.fromkeys(["content_filter", "content_filtered", "guardrail_intervened", "safety"], "content_filter"),
    **dict.fromkeys(["recitation", "blocklist", "prohibited_content", "spii"], "content_filter"),
    "refusal": "refusal",
}


def to_langchain(messages: History) -> list[lc.BaseMessage]:
    """LangChain's form of our messages. Give it a call and its result together, so that their ids stay paired."""
    ids: dict[str, str] = {}
    return [_to(message, ids) for message in to_messages(messages)]


def from_langchain(messages: Iterable[lc.MessageLikeRepresentation]) -> list[Message]:
    """Our form of LangChain's messages, or of the tuples, dicts and strings that it takes for them."""
    if isinstance(messages, str | Mapping | lc.BaseMessage):
        raise UsageError("from_langchain takes a list of messages.")
    try:
        theirs = lc.convert_to_messages(messages)
    except (ValueError, NotImplementedError, TypeError, KeyError) as error:
        raise UsageError(f"These are not LangChain messages: {error}") from None
    return [_from(whole(message)) for message in theirs]


def whole(message: lc.BaseMessage) -> lc.BaseMessage:
    """The message for a sum of chunks. LangChain completes arguments that were cut short; here they stay invalid."""
    if not isinstance(message, lc.BaseMessageChunk):
        return message
    done = lc.message_chunk_to_message(message)
    if isinstance(message, lc.AIMessageChunk) and message.tool_call_chunks:
        calls = [ToolCall(c["name"] or "", c["args"] or "", c["id"] or new_id()) for c in message.tool_call_chunks]
        return done.model_copy(update=_their_calls(calls, [call.id for call in calls]))
    return done


def said(message: lc.BaseMessage) -> tuple[str, str]:
    """The text and the reasoning of a model's message, or of a chunk of one."""
    if isinstance(message.content, str) and not message.additional_kwargs:
        return message.content, ""
    thoughts = []
    for block in message.content_blocks:
        if block["type"] == "reasoning":
            thoughts.append(block.get("reasoning") or "")
        elif block["type"] == "non_standard" and isinstance(thought := block["value"].get("thinking"), str):
            thoughts.append(thought)
    return str(message.text), "".join(thoughts)


def _to(message: Message, ids: dict[str, str]) -> lc.BaseMessage:
    native, kept = message.native, {}
    if isinstance(native, dict) and "langchain" in native:
        native = dict(native)
        kept = native.pop("langchain")
    call_ids = []
    if isinstance(message, AssistantMessage):  # its content blocks name the calls as the provider did
        call_ids = [(kept and call.provider_id) or call.id for call in message.calls]
        ids.update(zip((call.id for call in message.calls), call_ids, strict=True))
    fields = _write(message, call_ids, kept.get("type", _TYPES[message.role]))
    if isinstance(message, ToolMessage):
        fields["tool_call_id"] = ids.get(message.call_id, message.call_id)
    if kept:
        words = _words(message, call_ids)
        edited = "check" in kept and kept["check"] != _checksum(words)
        fields |= {k: unpack(v, words) for k, v in kept.items() if k != "check" and not (edited and k in _THEIR_WORDS)}
    theirs = CLASSES[fields.pop("type")](**fields)
    read, bare = plain(theirs), message.replace(native=native or None) if kept else message
    if read != bare:
        names = zip(bare.__struct_fields__, bare.__struct_encode_fields__, strict=True)
        missed = {key: getattr(bare, name) for name, key in names if getattr(bare, name) != getattr(read, name)}
        if kept and "calls" in missed and not all(call["id"] for call in calls_of(theirs)):
            del missed["calls"]  # they differ by the ids that reading makes up
        if missed:
            carried = _json.decode(_json.encode(missed)) | {"check": _their_checksum(theirs)}
            theirs.response_metadata = {**theirs.response_metadata, "longrein": carried}
    return theirs


def _from(theirs: lc.BaseMessage) -> Message:
    message = plain(theirs)
    fields = {**vars(theirs), **(theirs.model_extra or {})}
    if carried := theirs.response_metadata.get("longrein"):
        fields["response_metadata"] = {k: v for k, v in theirs.response_metadata.items() if k != "longrein"}
        edited = carried.get("check") != _their_checksum(theirs)
        missed = {k: v for k, v in carried.items() if not (edited and k in _OUR_WORDS)}
        message = msgspec.convert(_json.decode(_json.encode(message)) | missed, type(message))
    calls = message.calls if isinstance(message, AssistantMessage) else ()
    expected = _write(message, [call.id for call in calls], theirs.type) | {"type": _TYPES[message.role]}
    if isinstance(message, ToolMessage):
        del fields["tool_call_id"]
    call_ids = [call.provider_id or call.id for call in calls]
    differing = {
        name: value for name, value in fields.items() if name not in expected or _differ(value, expected[name])
    }
    if not differing or not isinstance(message.native, dict | None):
        return message
    words = _words(message, call_ids)
    kept = {name: pack(value, words if name in _THEIR_WORDS else "") for name, value in differing.items()}
    if any(name in kept for name in _THEIR_WORDS):
        kept["check"] = _checksum(words)
    return message.replace(native={**(message.native or {}), "langchain": kept})


def _differ(value: Any, expected: Any) -> bool:
    return value is not None if expected is None else bool(value != expected)  # an artifact may be an array


def _words(message: Message, call_ids: list[str]) -> str:
    if isinstance(message, AssistantMessage):
        calls = (f"{id} {call.name} {call.arguments}" for id, call in zip(call_ids, message.calls, strict=True))
        return "\0".join([message.text, message.reasoning, *calls])
    return "\0".join([message.text, *(image.url for image in message.images)])


def _checksum(words: str) -> int:
    return zlib.crc32(words.encode(errors="surrogatepass"))


def _their_checksum(theirs: lc.BaseMessage) -> int:
    calls = [(call["id"], call["name"], call["args"]) for call in calls_of(theirs)]
    return _checksum(repr((theirs.content, calls, getattr(theirs, "tool_call_id", ""), getattr(theirs, "status", ""))))


def calls_of(theirs: lc.BaseMessage) -> list[Any]:
    return [*theirs.tool_calls, *theirs.invalid_tool_calls] if isinstance(theirs, lc.AIMessage) else []


def _write(message: Message, call_ids: list[str], type: str) -> Fields:
    # Of the forms for an image, every integration reads only that of Chat Completions.
    content = message.content if isinstance(message.content, str) else [*map(chat_part, message.content)]
    fields: Fields = {"type": type, "content": content, "id": None, "name": None}
    fields |= {"additional_kwargs": {}, "response_metadata": {}}
    if isinstance(message, ToolMessage):
        status = "success" if message.outcome == "ok" else "error"
        fields |= {"name": message.name or None, "status": status, "artifact": None}
    elif isinstance(message, AssistantMessage) and type == "ai":
        fields |= _their_calls(message.calls, call_ids) | {"usage_metadata": _their_usage(message.usage)}
        if message.model:
            fields["response_metadata"] = {"model_name": message.model}
    return fields


def _their_calls(calls: Iterable[ToolCall], ids: list[str]) -> Fields:
    valid, invalid = [], []
    for call, id in zip(calls, ids, strict=True):
        try:
            valid.append(lc.tool.tool_call(name=call.name, args=call.args, id=id))
        except (ValueError, RecursionError):
            invalid.append(lc.tool.invalid_tool_call(name=call.name, args=call.arguments, id=id))
    return {"tool_calls": valid, "invalid_tool_calls": invalid}


def _their_usage(usage: Usage) -> Fields | None:
    if usage == Usage():
        return None
    return {
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "total_tokens": usage.total_tokens,
        "input_token_details": {"cache_read": usage.cache_read_tokens, "cache_creation": usage.cache_write_tokens},
        "output_token_details": {"reasoning": usage.reasoning_tokens},
    }


def plain(theirs: lc.BaseMessage) -> Message:
    """Our form of the message, without the remainder."""
    if theirs.type not in CLASSES:
        raise UsageError(f"A {type(theirs).__name__} is not part of a conversation, so it cannot be converted.")
    role = theirs.role if isinstance(theirs, lc.ChatMessage) else theirs.type
    if role in ("ai", "assistant"):
        return _read_reply(theirs)
    content = _read_content(theirs)
    if isinstance(theirs, lc.ToolMessage):
        return ToolMessage(
            content, theirs.tool_call_id, theirs.name or "", "error" if theirs.status == "error" else "ok"
        )
    return SystemMessage(content) if role in ("system", "developer") else UserMessage(content)


def _read_content(theirs: lc.BaseMessage) -> Content:
    if isinstance(theirs.content, str):
        return str.__str__(theirs.content)
    parts: list[str | Image] = []
    blocks: list[Any] = theirs.content_blocks
    for block in blocks:
        if block["type"] in ("text", "text-plain") and isinstance(block.get("text"), str):
            parts.append(block["text"])
        elif block["type"] == "image" and block.get("base64"):
            parts.append(Image(f"data:{block.get('mime_type')};base64,{block['base64']}"))
        elif block["type"] == "image" and str(block.get("url")).startswith(("https://", "http://", "data:")):
            parts.append(Image(block["url"]))
        else:  # a model that is not given the block should still know that there was one
            parts.append(f"[{block.get('value', block).get('type', 'other')} content]")
    return tuple(parts)


def _read_reply(theirs: lc.BaseMessage) -> AssistantMessage:
    metadata = theirs.response_metadata
    calls = [ToolCall(c["name"] or "", _arguments(c["args"]), c["id"] or new_id()) for c in calls_of(theirs)]
    blocks = [] if isinstance(theirs.content, str) else theirs.content
    refusals = [part.get("refusal") for part in (theirs.additional_kwargs, *blocks) if isinstance(part, dict)]
    refusal = "".join(part for part in refusals if isinstance(part, str))
    reasons = [metadata.get(name) for name in ("finish_reason", "stop_reason", "stopReason", "done_reason")]
    reason = next(filter(None, reasons), None) or (metadata.get("incomplete_details") or {}).get("reason")
    return AssistantMessage(
        *said(theirs),
        calls=tuple(calls),
        finish="refusal" if refusal else _FINISHES.get(str(reason).lower(), "stop"),
        refusal=refusal,
        usage=_read_usage(getattr(theirs, "usage_metadata", None) or {}),
        model=str(metadata.get("model_name") or metadata.get("model") or ""),
    )


def _arguments(args: Fields | str | None) -> str:
    if isinstance(args, dict):
        return json.dumps(args, ensure_ascii=False, separators=(",", ":"), default=str)
    return args or ""


def _read_usage(usage: Mapping[str, Any]) -> Usage:
    details = {**(usage.get("input_token_details") or {}), **(usage.get("output_token_details") or {})}

    def count(*names: str) -> int:  # OpenAI's service tiers prefix these names
        return sum(number or 0 for name, number in details.items() if name.endswith(names))

    written = count("cache_creation") or count("5m_input_tokens", "1h_input_tokens")
    totals = usage.get("input_tokens", 0), usage.get("output_tokens", 0)
    return Usage(*totals, count("cache_read"), written, count("reasoning"))
