"""Templates. One has builds, and tags that each point at a build. A snapshot of a sandbox is a build too."""

import re
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Literal

from hullbox.domain.errors import InvalidError
from hullbox.domain.ids import UUID
from hullbox.domain.machine import Machine, Startup

DEFAULT_TAG = "default"
TEMPLATE_ID = re.compile(r"[a-z0-9]{16,32}")
"""Ours are 20 hexadecimal digits. One that came from elsewhere keeps its id."""
BUILD_RETENTION = timedelta(days=7)
"""How long a build stays usable by its id after it has lost its last tag, or was last used in that way."""
MAX_RETAINED_BUILDS = 20
"""How many builds without a tag one template keeps. Those that have gone unused the longest go first."""
_REFERENCE = re.compile(r"(?:([a-z0-9_-]{1,128})/)?([a-z0-9_-]{1,128})(?::([a-z0-9._-]{1,128}))?")


@dataclass(frozen=True)
class TemplateReference:
    """`[team/]name[:tag]`, where the name may be a template's id."""

    team: str | None
    name: str
    tag: str | None

    @classmethod
    def parse(cls, text: str, *, allow_build_id: bool = False) -> "TemplateReference":
        """With `allow_build_id`, a build's id may stand in place of the tag."""
        match = _REFERENCE.fullmatch(text.strip().lower())
        if match is None or (UUID.fullmatch(match[3] or "") and not allow_build_id):
            raise InvalidError(
                f"{text[:200]!r} is not a name such as my-name or my-name:v1.0. Each part has up to 128 letters, "
                "digits, dashes and underscores. A tag may also hold dots, and may not be a UUID."
            )
        return cls(match[1], match[2], match[3])


@dataclass(frozen=True)
class CommandDefaults:
    """How commands run, unless they say otherwise."""

    user: str = "user"
    workdir: str = ""
    env: dict[str, str] = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class Template:
    id: str
    team_id: str
    team_name: str
    name: str | None
    is_public: bool
    """Whether other teams may use it, by its id or as `team/name`."""
    upload_key: str = field(repr=False)
    created_at: datetime
    updated_at: datetime
    spawn_count: int
    last_spawned_at: datetime | None


class BuildStatus(StrEnum):
    WAITING = "waiting"
    """For its recipe."""
    BUILDING = "building"
    READY = "ready"
    FAILED = "failed"


@dataclass(frozen=True)
class BuildFailure:
    message: str
    step: str = "base"
    """`base`, a step's number from 1, or `finalize`."""


@dataclass(frozen=True)
class Build:
    id: str
    template_id: str
    status: BuildStatus
    machine: Machine
    wanted_tags: tuple[str, ...]
    """It takes them when it is ready."""
    created_at: datetime
    finished_at: datetime | None = None
    failure: BuildFailure | None = None
    is_snapshot: bool = False
    source_id: str = ""
    """The sandbox whose memory it holds."""
    disk_mib: int = 0
    context: CommandDefaults = field(default_factory=CommandDefaults)
    startup: Startup = field(default_factory=Startup)
    disk_id: str | None = None
    """The saved VM that has its disk. A build has none once its retention has ended."""
    memory_id: str | None = None
    """The saved VM that sandboxes start from. Unless it is a snapshot, that can be made again from the disk."""
    lineage: str = ""
    """What the worker's kernel, agent and host were when the memory was saved."""
    retained_since: datetime | None = None
    """When it lost its last tag, or was last used since. Only a build with a disk and without a tag has this."""
    recipe_digest: str | None = None
    """A hash of all that was asked for, by which an identical build recognises this one while it runs."""
    follows_id: str | None = None
    """The identical build whose result this one takes, instead of running its own steps."""


@dataclass(frozen=True)
class TaggedBuild:
    """A build with the tag by which it was found. For a build that has no tag, that is the build's id."""

    template: Template
    build: Build
    tag: str
    tagged_at: datetime


@dataclass(frozen=True)
class Page:
    """Newest first."""

    limit: int
    after: tuple[datetime, str] | None = None
    """The creation time and id of the last on the previous page."""


@dataclass(frozen=True)
class SandboxSource:
    """What a sandbox starts from: a saved VM, or else its machine's disk."""

    template_id: str
    name: str
    """Empty if it has none."""
    machine: Machine
    context: CommandDefaults = field(default_factory=CommandDefaults)
    startup: Startup = field(default_factory=Startup)
    snapshot_id: str | None = None
    disk_mib: int = 0
    """Only the worker knows it for a machine's own disk."""
    source_id: str = ""
    tagged: TaggedBuild | None = None


@dataclass(frozen=True)
class Layer:
    """The disk as a step left it."""

    key: str
    snapshot_id: str | None
    disk: str
    """The machine's disk that it began as, and still is if it has no `snapshot_id`."""
    disk_mib: int
    context: CommandDefaults


@dataclass(frozen=True)
class LogLine:
    at: datetime
    level: Literal["debug", "info", "warn", "error"]
    step: str
    message: str


@dataclass(frozen=True)
class LogQuery:
    limit: int | None
    offset: int = 0
    levels: tuple[str, ...] = ("debug", "info", "warn", "error")
    step: str | None = None
    newest_first: bool = False
    bound: datetime | None = None
    """Where to begin."""
