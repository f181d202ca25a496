"""A copy of a sandbox at one moment, from which others can start."""

import re
from dataclasses import dataclass, field
from datetime import datetime

from hullbox.domain.errors import InvalidError
from hullbox.domain.machine import Machine

SNAPSHOT_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
"""An id is part of a path."""
DEFAULT_TAG = "default"
_REFERENCE = re.compile(r"(?:([a-z0-9_-]{1,128})/)?([a-z0-9_-]{1,128})(?::([a-z0-9._-]{1,128}))?")


@dataclass(frozen=True)
class Reference:
    """`[team/]name[:tag]`, where the name may be a template's id."""

    team: str | None
    name: str
    tag: str | None

    @classmethod
    def parse(cls, text: str) -> "Reference":
        match = _REFERENCE.fullmatch(text.strip().lower())
        if match is None or SNAPSHOT_ID.fullmatch(match[3] or ""):
            raise InvalidError(
                f"{text[:200]!r} is not a name such as my-name or my-name:v1.0. Each part has up to 128 letters, "
                "digits, dashes and underscores. A tag may also hold dots, and may not be a UUID."
            )
        return cls(match[1], match[2], match[3])


@dataclass(frozen=True)
class Snapshot:
    id: str
    team_id: str
    team_name: str
    template_id: str
    """The same for all snapshots of one name."""
    name: str | None
    tag: str | None
    """Without one, nothing refers to it: it is unfinished, replaced, deleted or made for a fork."""
    source_id: str
    machine: Machine
    disk_mib: int
    user: str
    workdir: str
    env: dict[str, str] = field(repr=False)
    created_at: datetime


@dataclass(frozen=True)
class SnapshotQuery:
    """Selects tagged snapshots, newest first."""

    limit: int
    source_id: str | None = None
    reference: Reference | None = None
    after: tuple[datetime, str] | None = None
    """The creation time and id of the last snapshot on the previous page."""
