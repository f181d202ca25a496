"""Defines checkpoints, which are earlier states of a sandbox to which it can be rolled back."""

import re
import secrets
import string
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from hullbox.domain.errors import InvalidError
from hullbox.domain.sandboxes.machine import Size

CHECKPOINT_ID = re.compile(r"c[0-9][a-z0-9]{14}")
CHECKPOINT_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")
MIN_INTERVAL_SECONDS = 5
MAX_INTERVAL_SECONDS = 7 * 86400


def new_checkpoint_id() -> str:
    rest = "".join(secrets.choice(string.ascii_lowercase + string.digits) for _ in range(14))
    return f"c{secrets.choice(string.digits)}{rest}"


def check_name(name: str) -> None:
    """Raise InvalidError unless the name is safe in a URL, and cannot be mistaken for an id."""
    if not CHECKPOINT_NAME.fullmatch(name):
        raise InvalidError(
            "A checkpoint's name has up to 64 letters, digits, dots, dashes and underscores, "
            "and begins with a letter or a digit"
        )
    if CHECKPOINT_ID.fullmatch(name):
        raise InvalidError("A checkpoint's name must not have the form of a checkpoint's id")


class Trigger(StrEnum):
    """Says whether a checkpoint was asked for (`request`), or taken before a `command` or at an `interval`."""

    REQUEST = "request"
    COMMAND = "command"
    INTERVAL = "interval"


@dataclass(frozen=True)
class Checkpoint:
    """Holds the record of one checkpoint."""

    id: str
    sandbox_id: str
    name: str | None
    trigger: Trigger
    parent_id: str | None
    """This is the nearest checkpoint that this one descends from, through the sandbox's rollbacks."""
    created_at: datetime
    snapshot_id: str
    has_memory: bool
    size: Size
    disk_mib: int

    def event_fields(self) -> dict[str, str]:
        """Return the fields by which a line of the sandbox's log names this checkpoint."""
        return {"checkpoint": self.id, "name": self.name} if self.name else {"checkpoint": self.id}


@dataclass(frozen=True)
class CheckpointPolicy:
    """Says when a sandbox takes checkpoints by itself."""

    before_commands: bool = False
    interval_seconds: int | None = None
    keep: int = 10
    """This many of the automatic checkpoints are kept. One that has been given a name does not count, and stays."""

    def check(self, max_checkpoints: int) -> None:
        if self.interval_seconds is not None and not (
            MIN_INTERVAL_SECONDS <= self.interval_seconds <= MAX_INTERVAL_SECONDS
        ):
            raise InvalidError(
                f"The interval of checkpoints must be from {MIN_INTERVAL_SECONDS} to {MAX_INTERVAL_SECONDS} seconds"
            )
        if self != CheckpointPolicy() and not 1 <= self.keep <= max_checkpoints:
            raise InvalidError(
                f"A sandbox can keep from 1 to {max_checkpoints} checkpoints. "
                "HULLBOX_MAX_CHECKPOINTS on the server sets the limit."
            )

    def __str__(self) -> str:
        moments = ["before commands"] if self.before_commands else []
        if self.interval_seconds:
            moments.append(f"every {self.interval_seconds} s")
        return f"{' and '.join(moments)}, keeping {self.keep}" if moments else "off"
