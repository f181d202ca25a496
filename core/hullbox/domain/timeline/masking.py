"""Replaces known secrets with labels. It does no I/O.

Only whole secrets are matched. If the start of one were masked too, a team could find a credential that it may use but
not read by printing guesses, one character at a time.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice

from hullbox.domain.keys import API_KEY
from hullbox.domain.network.secret_forms import forms_of

MAX_PATTERN_BYTES = 1024
"""A longer secret is matched in pieces. Text can be cut safely if this many bytes beyond the cut are masked with it."""
MIN_VARIABLE_CHARACTERS = 6
"""Shorter values are words and numbers such as `true` and `8080`, and masking those would only damage the text."""
_MIN_WORD_CHARACTERS = 16
_MAX_WORDS = 200
# Encoding a secret in every way is slow, so the others are matched only as they are.
_MAX_ENCODED_SECRETS = 500
_MAX_ENCODED_CHARACTERS = 4096
_MAX_LABEL_CHARACTERS = 64
_API_KEY = re.compile(API_KEY.pattern.encode())
_PUBLIC_VARIABLE = re.compile(
    r"PATH|HOME|PWD|USER|LOGNAME|SHELL|TERM|COLORTERM|LANG|LANGUAGE|LC_[A-Z]+|TZ|TMPDIR|DEBIAN_FRONTEND"
)

Secret = tuple[str, str]
"""This is a name, which the label shows, and the value that the label replaces."""


def secrets_in_env(env: Mapping[str, str]) -> list[Secret]:
    """List the variables whose values could be secrets."""
    return [
        (name, value)
        for name, value in env.items()
        if len(value) >= MIN_VARIABLE_CHARACTERS and not _PUBLIC_VARIABLE.fullmatch(name)
    ]


class Masker:
    """Masks some secrets, their usual encodings, and anything that has the form of an API key."""

    def __init__(self, secrets: Iterable[Secret] = (), base: "Masker | None" = None) -> None:
        """The secrets of `base` are masked too."""
        self._names_by_pattern: dict[bytes, str] = dict(base._names_by_pattern) if base else {}
        for count, (name, value) in enumerate(secrets):
            # A name from JSON can hold a lone surrogate, with which an entry could never be served.
            label = name[:_MAX_LABEL_CHARACTERS].encode(errors="replace").decode()
            for pattern in _patterns(value, with_encodings=count < _MAX_ENCODED_SECRETS):
                self._names_by_pattern.setdefault(pattern, label)

    def mask(self, data: bytes, start: int = 0, stop: int | None = None) -> str:
        """Return `data[start:stop]` as text, with a label in place of each secret that lies even partly in there."""
        stop = len(data) if stop is None else stop
        parts: list[str] = []
        position = start
        for first, end, name in sorted(self._find(data), key=lambda found: (found[0], -found[1])):
            if end <= position or first >= stop:
                continue
            if first >= position or not parts:  # Otherwise it overlaps the one before, and shares its label.
                parts += [data[position:first].decode(errors="replace"), f"[masked:{name}]"]
            position = end
        parts.append(data[position:stop].decode(errors="replace"))
        return "".join(parts)

    def _find(self, data: bytes) -> Iterator[tuple[int, int, str]]:
        for pattern, name in self._names_by_pattern.items():
            first = data.find(pattern)
            while first >= 0:
                end = first + len(pattern)
                yield first, end, name
                # In text that repeats, a pattern matches at every byte. The last match that overlaps covers the others.
                overlapping = data.rfind(pattern, first + 1, end + len(pattern) - 1)
                first = overlapping if overlapping >= 0 else data.find(pattern, end)
        for match in _API_KEY.finditer(data):
            yield match.start(), match.end(), "api-key"


def _patterns(secret: str, *, with_encodings: bool) -> Iterator[bytes]:
    raw = secret.encode(errors="replace")
    forms = {raw}
    if with_encodings and len(secret) <= _MAX_ENCODED_CHARACTERS:
        forms = set(forms_of(raw.decode()))
    # A shell prints a key of many lines with other spacing, and a header's token appears without its scheme.
    forms.update(islice((word for word in raw.split() if len(word) >= _MIN_WORD_CHARACTERS), _MAX_WORDS))
    for form in forms:
        # The pieces have about the same length, so that none is short enough to be guessed.
        count = -(-len(form) // MAX_PATTERN_BYTES)
        for index in range(count):
            yield form[len(form) * index // count : len(form) * (index + 1) // count]
