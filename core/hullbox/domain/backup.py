"""Defines the record of a backup, and the snapshot that a backup takes of each sandbox."""

import re
import secrets
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

from hullbox.domain.sandboxes.lifecycle import Memory
from hullbox.domain.sandboxes.machine import Size

BACKUP_ID = re.compile(r"b[0-9a-f]{15}")
MAX_RECORDED_PROBLEMS = 100


def new_backup_id() -> str:
    return "b" + secrets.token_hex(8)[:15]


class BackupStatus(StrEnum):
    """Says whether a backup is `running`, has `succeeded`, lacks something (`incomplete`) or has `failed`."""

    RUNNING = "running"
    SUCCEEDED = "succeeded"
    INCOMPLETE = "incomplete"
    """The backup was stored and can be restored, but its problems name what it lacks."""
    FAILED = "failed"


@dataclass(frozen=True)
class Backup:
    """Holds the record of one run of `hullbox backup`."""

    id: str
    destination: str
    """This is a file or a repository, without any password."""
    started_at: datetime
    status: BackupStatus = BackupStatus.RUNNING
    finished_at: datetime | None = None
    size_bytes: int | None = None
    """This is the size of the backup's archive."""
    added_bytes: int | None = None
    """This much of the archive was new to the destination, before any compression."""
    problems: list[str] = field(default_factory=list)
    """These say why the backup failed, or what it lacks."""


@dataclass(frozen=True)
class SandboxSnapshot:
    """Describes the snapshot that stands for a sandbox in a backup."""

    snapshot_id: str
    memory: Memory
    size: Size
    disk_mib: int
    last_checkpoint_id: str | None
