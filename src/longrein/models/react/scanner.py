"""Finds the JSON objects in text that arrives in pieces, and passes on their thought and answer as they are written.

It only follows strings and brackets, looking at each character once. Whether an object is valid is for a parser to say.
"""

import json
import re
from collections.abc import Callable, Collection, Generator

KEYS = frozenset({"thought", "action", "answer"})

Sink = Callable[[str], None]
_Scan = Generator[None, str, None]  # suspends whenever it needs more text

_OPENING = re.compile(r"[^{<]*")
_SPACE = re.compile(r"\s*")
_SCALARS = re.compile(r'[^"{}\[\]:,]*')
_CHARACTERS = re.compile(r'[^"\\]*')
_NO_TAG = re.compile(r"[^<]*")


class Scanner:
    def __init__(self, thought: Sink, answer: Sink, output_keys: Collection[str] | None) -> None:
        """`output_keys` are the structured output's properties, if there is one: such an object may stand alone."""
        #: The text of each finished outermost object.
        self.objects: list[str] = []
        #: The keys so far of the outermost object that is still open.
        self.open_keys: list[str] = []
        self._thought, self._answer, self._output_keys = thought, answer, output_keys
        self._text, self._at = "", 0
        self._source: list[str] | None = None  # of the open object
        self._echo: Sink | None = None  # hears the source as it is taken
        self._scan = self._prose()
        next(self._scan)

    def feed(self, text: str) -> None:
        self._scan.send(text)

    def _prose(self) -> _Scan:
        while True:
            yield from self._skip(_OPENING)
            if (yield from self._peek()) == "{":
                self._source = []
                self._take(1)
                yield from self._skip(_SPACE)
                if (yield from self._peek()) in '"}':
                    yield from self._object(self._source)
                self._source = None
            elif (yield from self._match("<think>")):  # drafts in there are not the reply
                while not (yield from self._match("</think>")):
                    yield from self._skip(_NO_TAG)

    def _object(self, source: list[str]) -> _Scan:
        keys = self.open_keys
        depth, key, in_value, alone = 1, "", False, False
        while depth:
            yield from self._skip(_SCALARS)
            mark = yield from self._peek()
            sink = self._sink(key) if depth == 1 and in_value and not alone else None
            if mark in "{[" and sink and key == "answer":
                self._echo = sink
            self._take(1)
            if mark in "{[":
                depth += 1
            elif mark in "}]":
                depth -= 1
                if depth == 1 and not alone:
                    self._echo = None
            elif mark != '"':
                in_value = mark == ":" if depth == 1 else in_value
            elif depth > 1 or in_value:
                yield from self._string(sink)
            else:
                name: list[str] = []
                yield from self._string(name.append)
                key = "".join(name)
                if not keys and not self.objects and self._output_keys is not None and key not in KEYS:
                    alone, self._echo = True, self._answer
                    self._answer("".join(source))
                keys.append(key)
        self.objects.append("".join(source))
        if not KEYS.isdisjoint(keys):  # a model that goes on after its reply is making things up
            self._thought = self._answer = lambda _: None
        self.open_keys, self._echo = [], None

    def _sink(self, key: str) -> Sink | None:
        if key in (self._output_keys or ()):  # whose key it is shows only at the end
            return None
        return {"thought": self._thought, "answer": self._answer}.get(key)

    def _string(self, sink: Sink | None) -> _Scan:
        escapes = ""  # held until they decode, as a character can take two of them
        while True:
            mark = yield from self._peek()
            if mark == "\\":
                escapes += self._take(1)
                letter = yield from self._peek()
                escapes += self._take(1)
                for _ in range(4 if letter == "u" else 0):
                    if (yield from self._peek()) not in '"\\':
                        escapes += self._take(1)
                if len(escapes) == 6 and "d800" <= escapes[2:].lower() < "dc00":
                    continue
            if escapes and sink:
                sink(_unescape(escapes))
            escapes = ""
            if mark == '"':
                self._take(1)
                return
            if mark != "\\":
                characters = self._take_while(_CHARACTERS)
                if sink:
                    sink(characters)

    def _match(self, word: str) -> Generator[None, str, bool]:
        for letter in word:
            if (yield from self._peek()) != letter:
                return False
            self._take(1)
        return True

    def _skip(self, run: re.Pattern[str]) -> _Scan:
        self._take_while(run)
        while self._at == len(self._text):
            yield from self._peek()
            self._take_while(run)

    def _peek(self) -> Generator[None, str, str]:
        while self._at == len(self._text):
            self._text, self._at = (yield), 0
        return self._text[self._at]

    def _take_while(self, run: re.Pattern[str]) -> str:
        found = run.match(self._text, self._at)
        return self._take(found.end() - self._at if found else 0)

    def _take(self, count: int) -> str:
        taken = self._text[self._at : self._at + count]
        self._at += count
        if self._source is not None:
            self._source.append(taken)
        if self._echo:
            self._echo(taken)
        return taken


def _unescape(escapes: str) -> str:
    try:
        return str(json.loads(f'"{escapes}"'))
    except ValueError:
        return escapes
