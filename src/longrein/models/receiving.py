"""Feeds a response's body to a reader, whether it turns out to be one JSON value or a stream of events."""

import asyncio

import aiohttp

from longrein._connections import Watchdog
from longrein.errors import ProviderError
from longrein.models.base import Listener
from longrein.models.failures import Reported
from longrein.models.reader import Reader
from longrein.models.sse import EventStream

#: How many timeouts a reply may go without growing. Providers send only pings while a model waits or thinks unseen.
STALL = 6

_UNHEARD = Listener()
_LINGER = 0.5  # seconds to wait after the last event for the end of the body, which lets the connection be reused
_GATHER, _QUICK_READS = 0.002, 4  # seconds, after so many reads in quick succession
_LONGEST_ERROR_BODY = 1 << 20
_PADDING = b" \t\r\n\xef\xbb\xbf"


class Stalled(TimeoutError):
    """Bytes keep coming, but the reply does not grow."""


async def receive(response: aiohttp.ClientResponse, reader: Reader, watchdog: Watchdog) -> None:
    content = response.content
    if response.status >= 300:
        body = bytearray()
        while len(body) < _LONGEST_ERROR_BODY and (data := await content.readany()):
            body += data
        raise Reported(bytes(body))

    # The first byte tells the form. Servers ignore `stream`, mislabel their replies and pad them to stay alive.
    start, began = b"", watchdog.heard
    while not start and (data := await content.readany()):
        watchdog.feed()
        if not (start := data.lstrip(_PADDING)):
            _check_for_stall(watchdog, began)
    if start[:1] not in (b"{", b"[", b"<"):
        return await _receive_events(start, response, reader, watchdog)

    pieces = [start]
    while not content.at_eof():
        pieces.append(await content.readany())
        if not pieces[-1].isspace():
            watchdog.feed()
    if start[:1] == b"<":
        raise ProviderError(f"The server sent a web page. Is base_url right? {b''.join(pieces).decode('latin-1')}")
    if not (reader.request.stream or reader.text or reader.reasoning):
        reader.listener = _UNHEARD
    reader.read_whole(b"".join(pieces))


async def _receive_events(data: bytes, response: aiohttp.ClientResponse, reader: Reader, watchdog: Watchdog) -> None:
    stream, read, quick_reads = EventStream(), response.content.readany, 0
    progress, grew = 0, watchdog.heard
    while data:
        reader.read_events(stream.feed(data))
        if reader.ended:
            if not response.content.at_eof():
                watchdog.shorten(_LINGER)
                while await read():
                    pass
            return
        if (reached := reader.progress()) > progress:
            progress, grew = reached, watchdog.heard
        else:
            _check_for_stall(watchdog, grew)
        if quick_reads >= _QUICK_READS:
            await _let_gather(response)
            quick_reads -= 1
        data = await read()
        quick_reads = quick_reads + 1 if watchdog.feed() < 2 * _GATHER else 0
    rest = stream.rest().strip()
    plain_text = rest and b"data:" not in rest and response.content_type != "text/event-stream"
    if not reader.complete and (plain_text or rest.startswith(b"{")):  # as when a proxy gives up in mid-stream
        raise Reported(rest)
    try:
        reader.read_events([rest])
    except ValueError:  # cut inside an event, so `reader.complete` decides
        return


def _check_for_stall(watchdog: Watchdog, since: float) -> None:
    if watchdog.heard - since > STALL * watchdog.seconds:
        raise Stalled


async def _let_gather(response: aiohttp.ClientResponse) -> None:
    """Waking up costs more than reading a token, so a very fast stream is left to gather in the socket for a moment."""
    if (connection := response.connection) and (transport := connection.transport):
        transport.pause_reading()
        try:
            await asyncio.sleep(_GATHER)
        finally:
            if not transport.is_closing():
                transport.resume_reading()
