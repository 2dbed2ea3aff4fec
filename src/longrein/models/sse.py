"""Splits a stream of server-sent events, however its bytes arrive, in linear time."""

from longrein.models.failures import Reported


class EventStream:
    def __init__(self) -> None:
        self._unfinished = bytearray()
        self._after_cr = False

    def feed(self, data: bytes) -> list[bytes]:
        """The events that these bytes complete."""
        if self._after_cr or b"\r" in data:
            data = self._with_plain_newlines(data)
        if unfinished := self._unfinished:
            searched = len(unfinished) - 1
            unfinished += data
            if unfinished.find(b"\n\n", searched) < 0:
                return []
            data = bytes(unfinished)
        events = data.split(b"\n\n")
        unfinished[:] = events.pop()
        return events

    def rest(self) -> bytes:
        """What came after the last blank line. Some servers end their last event without one."""
        return bytes(self._unfinished)

    def _with_plain_newlines(self, data: bytes) -> bytes:
        if self._after_cr:
            data = data.removeprefix(b"\n")
        self._after_cr = data.endswith(b"\r")
        return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def data_of(event: bytes) -> bytes:
    """An event's data, which is empty for a comment or a ping. Raises Reported for an error event."""
    name, lines = b"", []
    for line in event.removeprefix(b"\xef\xbb\xbf").split(b"\n"):
        if line.startswith(b"data:"):
            lines.append(line[5:])
        elif line.startswith(b"event:"):
            name = line[6:].strip()
        elif line.startswith(b"error:"):  # llama.cpp's own field
            raise Reported(line[6:])
    data = b"\n".join(lines).strip()
    if name == b"error":
        raise Reported(data)
    return b"" if name == b"ping" else data
