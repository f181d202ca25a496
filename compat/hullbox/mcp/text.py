"""Bounds the text that a guest has written, and makes it safe to show."""

import re
from collections.abc import AsyncIterator

MAX_CHARACTERS = 24_000
"""A result holds this much of a guest's text, which is some 6,000 tokens."""

_COLOUR_OR_CURSOR_CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class Excerpt:
    """Keeps the start and the end of a text that arrives in pieces, and counts what is left out between them."""

    def __init__(self, max_characters: int = MAX_CHARACTERS) -> None:
        self._max_head = max_characters // 3  # The end of an output usually says more than its start.
        self._max_tail = max_characters - self._max_head
        self._head = ""
        self._tail = ""
        self._length = 0

    def add(self, piece: str) -> None:
        self._length += len(piece)
        room = self._max_head - len(self._head)
        self._head += piece[:room]
        self._tail = (self._tail + piece[room:])[-self._max_tail :]

    def add_line(self, line: str) -> None:
        """Add a text that starts and ends a line of its own."""
        is_in_line = (self._tail or self._head)[-1:] not in ("", "\n")
        self.add("\n" * is_in_line + line.removesuffix("\n") + "\n")

    @property
    def cut_characters(self) -> int:
        return self._length - len(self._head) - len(self._tail)

    def __bool__(self) -> bool:
        return self._length > 0

    def __str__(self) -> str:
        if self.cut_characters:
            return f"{self._head}\n[... {self.cut_characters} characters were cut here ...]\n{self._tail}"
        return self._head + self._tail


def without_terminal_codes(text: str) -> str:
    """Drop a program's colours and cursor movements, and replace other control characters with U+FFFD."""
    text = _COLOUR_OR_CURSOR_CODE.sub("", text).replace("\r\n", "\n").replace("\r", "\n")
    return _CONTROL_CHARACTER.sub("\ufffd", text)


async def split_lines(chunks: AsyncIterator[bytes], max_bytes: int) -> AsyncIterator[bytes | None]:
    """Yield each line that a line feed ends, without it. A line of over `max_bytes` is yielded as None."""
    pending = bytearray()
    is_too_long = False
    async for chunk in chunks:
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            yield None if is_too_long or len(pending) + len(end) > max_bytes else bytes(pending + end)
            pending.clear()
            is_too_long = False
        pending += rest
        if len(pending) > max_bytes:
            pending.clear()
            is_too_long = True
