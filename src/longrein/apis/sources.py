"""From what the user named, an alias, a path, a URL or a map, to descriptions. All of it blocks."""

import asyncio
import os
from collections.abc import Iterator

from longrein._connections import http_url
from longrein._documents import MAX_BYTES
from longrein.apis import aliases, formats
from longrein.apis.credentials import origin_of
from longrein.apis.description import Description, Source, is_url, without_keys
from longrein.apis.network import Network, Request, Unreachable
from longrein.errors import UsageError

MOST_APIS = 200
_MOST_MAPS = 5


class NeedsNetwork(Exception):
    """The loading has to be done again, in a thread that may wait."""


def load(
    source: Source, *, allow_private: bool, timeout: float, offline: bool, maps: tuple[str, ...] = ()
) -> Iterator[tuple[Source, Description, Network]]:
    """The API, or each one of a map, with the network that its requests must use. `maps` led to it."""
    network = Network(allow_private=allow_private, timeout=timeout)

    def fetch(address: str) -> bytes:
        if offline:
            raise NeedsNetwork
        url = http_url(address, "The address of a description")
        shown = without_keys(str(url))
        try:
            # On a loop of its own, so the caller's stays free, and may be the one that serves this address.
            response = asyncio.run(network.send(Request("GET", url), safe=True, most=MAX_BYTES))
        except Unreachable as error:
            raise UsageError(f"Cannot read {shown}. {error.message}") from None
        if response.status != 200:
            raise UsageError(f"Cannot read {shown}: HTTP {response.status}.")
        if response.body is None:
            raise UsageError(f"{shown} is over the limit of {MAX_BYTES >> 20} MiB.")
        network.public_only |= response.public  # whatever is named from here on may be that server's choice
        return response.body

    place = aliases.path(source.place) if source.builtin else source.place
    if not is_url(place) and not os.path.exists(place):
        raise UsageError(f"There is no file {place:.500}. The built-in APIs are {', '.join(aliases.NAMES)}.")
    data = fetch(place) if is_url(place) else None
    public = network.public_only
    found = formats.load(place, data, fetch=fetch)
    if isinstance(found, Description):
        if not public:  # a `$ref` to a public schema does not make this one public
            network.trusted.add(origin_of(found.base_url))
        yield source, found, network
        return
    if len(found) > MOST_APIS or len(maps) >= _MOST_MAPS or place in maps:
        raise UsageError(f"A map lists at most {MOST_APIS} APIs, nests {_MOST_MAPS} deep, and cannot list itself.")
    for entry in found:
        yield from load(entry, allow_private=allow_private, timeout=timeout, offline=offline, maps=(*maps, place))
