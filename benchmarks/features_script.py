"""What a prompt of features.py asks of the stand-in provider, and the answer that is due."""

import json
import re
from typing import ClassVar, Self

import msgspec

LINE = 'A line of a "document", with a tab\tand a café in it.\n'


def filler(size: int) -> str:
    """Text that JSON has to escape, as a real document is."""
    return (LINE * (size // len(LINE) + 1))[:size]


class Script(msgspec.Struct, forbid_unknown_fields=True):
    OPENING: ClassVar = "Seen:"

    #: Replies with calls before the answer, the calls in each, their tool, and how much each is to move.
    steps: int = 0
    width: int = 1
    tool: str = "add"
    size: int = 0
    #: The answer has this many words, or is JSON with this many items.
    words: int = 20
    items: int = 0
    #: For the client: the images to send with the prompt, the turns on the thread before it, and a team's size.
    images: int = 0
    turns: int = 0
    members: int = 1

    @classmethod
    def parse(cls, prompt: str) -> Self:
        return msgspec.convert(dict(re.findall(r"\b([a-z]+)=(\w+)", prompt)), cls, strict=False)

    def __str__(self) -> str:
        return " ".join(f"{name}={value}" for name, value in msgspec.structs.asdict(self).items())

    def answer(self, turn: int = 1, images: int = 0, quoted: int = 0) -> str:
        """It counts what the provider got: prompts, this turn's images, and other answers quoted in the prompt."""
        if self.items:
            items = [{"id": n, "name": f"item {n}", "price": n / 4, "tags": ["new"]} for n in range(self.items)]
            return json.dumps({"items": items})
        return f"{self.OPENING} turn {turn}, {images} images, {quoted} answers.{' word' * self.words}"
