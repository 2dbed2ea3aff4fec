"""The desk: customers talk to the agent, and staff decide on its refunds. Run as many copies as you like."""

import asyncio
import json
import logging
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any, Literal

from fastapi import FastAPI, Header, HTTPException, Request
from fastapi.responses import JSONResponse, StreamingResponse
from pydantic import BaseModel, ConfigDict, Field

from longrein import Agent, AssistantMessage, Limits, LongreinError, UserMessage
from longrein.apis import Api
from longrein.errors import LimitExceeded, ModelError, Paused, ThreadError, ThreadNotFound, UsageError

from . import accounts
from .accounts import Customer, Staff
from .common import DATABASE_URL, sign
from .stand_in import StandIn

log = logging.getLogger(__name__)

# Each call carries a token for the thread's own customer. The model never sees it, and cannot choose another.
# An operation that writes, such as a refund, waits for approval.
shop = Api(
    os.environ.get("SHOP_URL", "http://127.0.0.1:8001") + "/openapi.json",
    auth=lambda customer: customer and sign(customer, "shop", seconds=60),
)
agent = Agent(
    os.environ.get("DESK_MODEL") or StandIn(),
    name="support",
    instructions="You answer a shop's customer. Look an order up before you speak of it or refund it. Be brief.",
    tools=[shop],
    store=DATABASE_URL,
    limits=Limits(steps=12, seconds=120),
)


async def recover_crashed_runs() -> None:
    while True:
        try:
            for thread in await agent.threads(status="crashed"):
                agent.recover(thread.id)
        except LongreinError:
            log.exception("Could not look for crashed runs")
        await asyncio.sleep(1)


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with agent:
        await shop.list_tools()  # a desk that cannot read the shop's description should not start
        recovery = asyncio.create_task(recover_crashed_runs())
        yield
        recovery.cancel()
        await agent.release()  # another copy, or this one after its restart, goes on with the unfinished runs


app = FastAPI(title="Support desk", lifespan=lifespan)
app.include_router(accounts.router)


@app.exception_handler(ThreadError)
async def refuse(request: Request, error: ThreadError) -> JSONResponse:
    if isinstance(error, ThreadNotFound):
        return JSONResponse({"detail": "There is no such thread."}, 404)
    reason = "A refund is waiting for our staff." if isinstance(error, Paused) else "The thread is busy."
    return JSONResponse({"detail": reason}, 409)


@app.exception_handler(UsageError)
async def reject(request: Request, error: UsageError) -> JSONResponse:
    """Such as a malformed id or cursor, or a decision that contradicts a colleague's of a moment ago."""
    return JSONResponse({"detail": error.message}, 400)


# Customers. Every call passes `user=`, and to that user another's thread does not exist.


class Question(BaseModel):
    text: str = Field(min_length=1, max_length=4000, pattern=r"\S")


def stream(thread: str, customer: str, after: int) -> StreamingResponse:
    """Reads the journal and not the run, so a customer who disconnects stops nothing."""

    async def lines() -> AsyncIterator[str]:
        async for event in agent.events(thread, after=after, user=customer):
            if event.type == "text":
                data = {"text": event.text}
            elif event.type == "run_end":
                data = {"status": event.status}
            elif event.type == "run_start" or (event.type == "retry" and not event.call_id):
                data = {"thread": thread}
            else:
                continue  # calls, their results and errors are not for customers
            yield f"id: {event.seq}\nevent: {event.type}\ndata: {json.dumps(data)}\n\n"

    return StreamingResponse(lines(), media_type="text/event-stream")


@app.post("/messages")
async def send(question: Question, customer: Customer, thread: str | None = None) -> StreamingResponse:
    """Start a thread, or add to one, and stream the reply."""
    # `status` raises for an id that a customer made up. A crashed run may be in mid-payment, so it is recovered first.
    if thread is not None and (await agent.status(thread, user=customer)).status == "crashed":
        raise HTTPException(409, "The thread is busy.")
    run = agent.start(question.text, thread=thread, user=customer, if_busy="refuse")
    started = await anext(aiter(run))  # a refusal is raised here, while it can still be an HTTP status
    return stream(started.thread, customer, after=started.seq - 1)


@app.get("/threads")
async def list_threads(customer: Customer, after: str | None = None) -> list[dict[str, Any]]:
    threads = await agent.threads(user=customer, after=after)
    return [{"id": each.id, "title": each.title, "status": each.status, "cursor": each.cursor} for each in threads]


@app.get("/threads/{thread}")
async def read_thread(thread: str, customer: Customer) -> dict[str, Any]:
    state = await agent.status(thread, user=customer)
    messages = [
        {"from": "customer" if isinstance(message, UserMessage) else "desk", "text": message.text}
        for message in await agent.history(thread, user=customer)
        if message.text
        and (isinstance(message, AssistantMessage) or (isinstance(message, UserMessage) and not message.notice))
    ]
    return {"status": state.status, "messages": messages}


@app.get("/threads/{thread}/events")
async def follow(thread: str, customer: Customer, last_event_id: Annotated[int, Header(ge=0)] = 0) -> StreamingResponse:
    """Go on with a stream that was cut, or read what came after a refund's decision."""
    await agent.status(thread, user=customer)
    return stream(thread, customer, after=last_event_id)


# Staff. Without `user=`, a call reaches every thread.


class Decision(BaseModel):
    model_config = ConfigDict(extra="forbid")  # a misspelt `cents` must not approve the whole amount

    verdict: Literal["approve", "deny"]
    cents: int | None = Field(None, gt=0, description="Approve this amount instead.")
    reason: str = Field("Our staff declined it.", max_length=1000)


@app.get("/refunds")
async def list_refunds(staff: Staff, after: str | None = None) -> list[dict[str, Any]]:
    """The refunds that wait for a decision, newest first. Pass the last `cursor` as `after` for more."""
    return [
        {"thread": thread.id, "id": pending.id, "customer": thread.user, "cursor": thread.cursor, **pending.args}
        for thread in await agent.threads(status="paused", after=after)
        for pending in (await agent.status(thread.id)).pending
    ]


@app.post("/threads/{thread}/refunds/{refund}")
async def decide(thread: str, refund: str, decision: Decision, staff: Staff) -> dict[str, str]:
    pending = next((each for each in (await agent.status(thread)).pending if each.id == refund), None)
    if pending is None:
        raise HTTPException(409, "That refund is not waiting for a decision.")
    if decision.verdict == "deny":
        run = agent.resume(thread, deny={refund: decision.reason}, by=staff)
    elif decision.cents:
        run = agent.resume(thread, edit={refund: {**pending.args, "cents": decision.cents}}, by=staff)
    else:
        run = agent.resume(thread, approve=[refund], by=staff)
    try:
        result = await run
    except (ModelError, LimitExceeded):
        log.exception("No reply on thread %s", thread)
        raise HTTPException(502, "Your decision was carried out, but the customer got no reply.") from None
    return {"status": result.status, "reply": result.text}
