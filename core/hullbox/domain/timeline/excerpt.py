"""Keeps the start and the end of a stream of any length, in a fixed amount of memory. It does no I/O."""

import re
from typing import TypedDict

from hullbox.domain.timeline.masking import MAX_PATTERN_BYTES, Masker

SHOWN_BYTES = 4096
"""An excerpt shows this many bytes from each end."""
# The extra bytes are never shown. With them, a secret that crosses the edge of what is shown is still recognised.
_HELD_BYTES = SHOWN_BYTES + MAX_PATTERN_BYTES
_FIRST_WORD = re.compile(rb"\S{0,%d}" % MAX_PATTERN_BYTES)


class MaskedExcerpt(TypedDict):
    """Holds an excerpt as it is stored. If nothing is omitted, `start` is all of the text."""

    start: str
    omitted_bytes: int | None
    """This is None if an unknown amount is missing."""
    end: str


class Excerpt:
    """Collects a stream's chunks. Where they were split makes no difference to the result."""

    __slots__ = ("_has_gap", "_head", "_tail", "size_bytes")

    def __init__(self) -> None:
        self._head = b""
        self._tail = b""
        self._has_gap = False
        self.size_bytes = 0
        """This many bytes have been appended."""

    @property
    def held_bytes(self) -> int:
        return len(self._head) + len(self._tail)

    def append(self, data: bytes) -> None:
        self.size_bytes += len(data)
        room = 0 if self._has_gap else _HELD_BYTES - len(self._head)
        if room:
            self._head += data[:room]
        if len(data) > room:
            self._tail = (self._tail + data[max(room, len(data) - _HELD_BYTES) :])[-_HELD_BYTES:]

    def skip(self) -> None:
        """Record that an unknown part of the stream is missing here."""
        self._has_gap = True
        self._tail = b""

    def masked(self, masker: Masker) -> MaskedExcerpt:
        head = self._head
        tail = self._tail
        if not self._has_gap and self.size_bytes == self.held_bytes:
            head = tail = head + tail
            if len(head) <= 2 * SHOWN_BYTES:
                return {"start": masker.mask(head), "omitted_bytes": 0, "end": ""}
        head_stop = min(len(head), SHOWN_BYTES)
        tail_start = max(len(tail) - SHOWN_BYTES, 0)
        if self._has_gap:
            # A word that touches the gap may be a part of a secret, which would not be recognised.
            head_stop = min(head_stop, len(head) - _first_word_bytes(head[::-1]))
            tail_start = max(tail_start, _first_word_bytes(tail))
        head_stop = _character_start(head, head_stop, step=-1)
        tail_start = _character_start(tail, tail_start, step=1)
        omitted_bytes = None if self._has_gap else self.size_bytes - head_stop - (len(tail) - tail_start)
        return {
            "start": masker.mask(head, stop=head_stop),
            "omitted_bytes": omitted_bytes,
            "end": masker.mask(tail, start=tail_start),
        }


def masked_text(text: str, masker: Masker) -> str:
    """Mask a text. A long one loses its middle, and says so in that place."""
    excerpt = Excerpt()
    excerpt.append(text.encode(errors="replace"))
    masked = excerpt.masked(masker)
    if not masked["omitted_bytes"]:
        return masked["start"]
    return f"{masked['start']}[{masked['omitted_bytes']} bytes omitted]{masked['end']}"


def _first_word_bytes(data: bytes) -> int:
    match = _FIRST_WORD.match(data)
    return match.end() if match else 0


def _character_start(data: bytes, position: int, step: int) -> int:
    """Move a position out of the middle of a UTF-8 character, in the direction of `step`."""
    for _ in range(3):
        if 0 < position < len(data) and data[position] & 0xC0 == 0x80:
            position += step
    return position
