"""A scripted stand-in for a model, so that the desk runs with no key. It only matches a few words."""

import asyncio
import json
import re
from typing import Any

from longrein import AssistantMessage, ToolCall, ToolMessage, UserMessage
from longrein.models import Listener, ModelInfo, Request
from longrein.testing import call


def describe(order: dict[str, Any]) -> str:
    paid, refunded = order["cents"] / 100, order["refunded_cents"] / 100
    return f"Order {order['id']}: {order['item']}, {paid:.2f} euros, {refunded:.2f} refunded."


def next_step(request: Request) -> ToolCall | str:
    asked = next(each.text for each in reversed(request.messages) if isinstance(each, UserMessage) and not each.notice)
    last = request.messages[-1]
    if not isinstance(last, ToolMessage):
        number = re.search(r"order (\d{1,9})", asked, re.IGNORECASE)
        return call("get_order", order_id=int(number[1])) if number else call("list_orders")
    if last.outcome != "ok":
        return f"That did not go through. {last.text}"
    found = json.loads(last.text)
    if last.name == "list_orders":
        return " ".join(map(describe, found)) or "You have no orders."
    if last.name == "refund_order":
        return f"I have refunded {found['cents'] / 100:.2f} euros for order {found['order_id']}."
    if "refund" in asked.lower() and (left := found["cents"] - found["refunded_cents"]):
        return call("refund_order", order_id=found["id"], cents=left)
    return describe(found)


class StandIn:
    info = ModelInfo("stand-in", "scripted")

    async def reply(self, request: Request, listener: Listener) -> AssistantMessage:
        step = next_step(request)
        if isinstance(step, ToolCall):
            return AssistantMessage(calls=(step,))
        text = f"[scripted stand-in] {step}"
        for word in re.findall(r"\S+\s*|\s+", text):
            listener.text(word)
            await asyncio.sleep(0.02)
        return AssistantMessage(text)

    async def aclose(self) -> None:
        pass
