"""Checks the form of an id before it becomes part of a path."""

import re

from hullbox.domain.errors import InvalidError

UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
"""The ids of snapshots, builds and volumes have this form."""


def checked(pattern: re.Pattern[str], name: str) -> str:
    """Return the name if the whole of it matches the pattern, and otherwise raise InvalidError."""
    if not pattern.fullmatch(name):
        raise InvalidError(f"{name[:100]!r} is not an id")
    return name
