"""The shapes of ids that become paths."""

import re

from hullbox.domain.errors import InvalidError

UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
"""Of snapshots, builds and volumes."""


def checked(shape: re.Pattern[str], name: str) -> str:
    if not shape.fullmatch(name):
        raise InvalidError(f"{name[:100]!r} is not an id")
    return name
