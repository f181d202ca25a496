"""Defines the entries of a timeline, and the settings that say how much is recorded and for how long."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Any

MAX_RETENTION_DAYS = 36_500
MAX_SIZE_MIB = 1024 * 1024


class TimelineLevel(StrEnum):
    """Says what a timeline records: everything (`full`), everything but output (`no_output`), or nothing (`off`)."""

    FULL = "full"
    NO_OUTPUT = "no_output"
    OFF = "off"


_LOWEST_FIRST = (TimelineLevel.OFF, TimelineLevel.NO_OUTPUT)


def lowest_level(*levels: str | None) -> TimelineLevel:
    """Return the level that records least. None restricts nothing."""
    for level in _LOWEST_FIRST:
        if level in levels:
            return level
    return TimelineLevel.FULL


@dataclass(frozen=True)
class TeamTimeline:
    """Holds the settings that apply to all of a team's timelines. None stands for the server's setting."""

    level: TimelineLevel = TimelineLevel.FULL
    retention_days: int | None = None
    max_mib: int | None = None


class EntryKind(StrEnum):
    """Says what an entry of a timeline is about. Later releases may add kinds."""

    LIFECYCLE = "lifecycle"
    CHECKPOINT = "checkpoint"
    COMMAND = "command"
    CELL = "cell"
    FILE = "file"
    SESSION = "session"
    EGRESS = "egress"
    CREDENTIAL = "credential"
    POLICY = "policy"
    GAP = "gap"


class GapCause(StrEnum):
    """Says why entries are missing. It is the action of an entry of the kind `gap`."""

    TRIMMED = "trimmed"
    """They were deleted for the team's retention or its size limit."""
    OVERFLOW = "overflow"
    """They came faster than the database took them."""
    CRASH = "crash"
    """A front end died, and may have had entries that it had not stored."""
    TURNED_OFF = "turned_off"


@dataclass(frozen=True)
class Entry:
    """Records one thing in a sandbox's timeline. `docs/timeline.md` lists the actions and fields of each kind."""

    at: datetime
    kind: str
    action: str
    fields: dict[str, Any] = field(default_factory=dict)
    """This is JSON data, in which known secrets have been masked."""


@dataclass(frozen=True)
class NewEntry:
    """Holds an entry on its way into the database."""

    team_id: str
    sandbox_id: str
    entry: Entry


@dataclass(frozen=True)
class NumberedEntry:
    """Holds an entry with its place in its timeline, which never changes."""

    number: int
    """A timeline's entries are numbered from 1. A gap that stands for deleted entries has the last one's number."""
    entry: Entry
