"""Defines templates, their builds and tags, and the layers and logs that builds leave behind.

A template has builds, and tags that each point at one build. A snapshot that a user takes of a sandbox is recorded as a
build too, so sandboxes start from both in the same way.
"""

import re
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Literal

from hullbox.domain.errors import InvalidError
from hullbox.domain.ids import UUID
from hullbox.domain.network.egress import NetworkPolicy
from hullbox.domain.sandboxes.machine import Machine, Size, Startup
from hullbox.domain.sandboxes.sizes import ANY_SIZE, FIXED_SIZE, SizeRange

DEFAULT_TAG = "default"
"""A reference that names no tag means this one."""
TEMPLATE_ID = re.compile(r"[a-z0-9]{16,32}")
"""Every template's id has this form. Hullbox makes ids of 20 hexadecimal digits, but a migrated one keeps its id."""
BUILD_RETENTION = timedelta(days=7)
"""A build stays usable by its id for this long after it has lost its last tag, or was last used by its id."""
MAX_RETAINED_BUILDS = 20
"""A template keeps at most this many builds without a tag. Those that have gone unused the longest go first."""
# The groups are the team, the name and the tag.
_REFERENCE = re.compile(r"(?:([a-z0-9_-]{1,128})/)?([a-z0-9_-]{1,128})(?::([a-z0-9._-]{1,128}))?")


@dataclass(frozen=True)
class TemplateReference:
    """Names a template as a user writes it, which is `[team/]name[:tag]`."""

    team: str | None
    """This is the name of the team that owns the template."""
    name: str
    """This is the template's name or its id."""
    tag: str | None

    @classmethod
    def parse(cls, text: str, *, allow_build_id: bool = False) -> "TemplateReference":
        """Parse a reference, in any case. With `allow_build_id`, a build's id may stand in place of the tag."""
        if match := _REFERENCE.fullmatch(text.strip().lower()):
            team, name, tag = match.groups()
            if allow_build_id or not UUID.fullmatch(tag or ""):
                return cls(team, name, tag)
        raise InvalidError(
            f"{text[:200]!r} is not a name such as my-name or my-name:v1.0. Each part has up to 128 letters, "
            "digits, dashes and underscores. A tag may also hold dots, and may not be a UUID."
        )


@dataclass(frozen=True)
class CommandDefaults:
    """Gives the user, the working directory and the variables that a command has unless it sets its own."""

    user: str = "user"
    workdir: str = ""
    env: dict[str, str] = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class Template:
    """Holds the record of a template, which gives a name and an owner to a series of builds."""

    id: str
    team_id: str
    team_name: str
    name: str | None
    """This is None for the template of a snapshot that was given no name."""
    is_public: bool
    """This says whether other teams may use the template, by its id or as `team/name`."""
    upload_key: str = field(repr=False)
    """This secret signs the URLs to which clients upload files for the template's builds."""
    created_at: datetime
    updated_at: datetime
    spawn_count: int
    """This many sandboxes have been created from the template."""
    last_spawned_at: datetime | None


class BuildStatus(StrEnum):
    """Says whether a build is waiting for its recipe, is running, is ready to use, or has failed."""

    WAITING = "waiting"
    """The build has an id, but the client has not sent its recipe yet."""
    BUILDING = "building"
    READY = "ready"
    FAILED = "failed"


@dataclass(frozen=True)
class BuildFailure:
    """Says why a build failed, and at which step."""

    message: str
    step: str = "base"
    """This is `base` for what the build starts from, a step's number counted from 1, or `finalize`."""
    instruction: str = ""
    """For a step with a number, this is its text, such as `RUN make`. Earlier releases recorded none."""

    @property
    def step_number(self) -> int | None:
        return int(self.step) if self.step.isdecimal() else None


@dataclass(frozen=True)
class Build:
    """Holds the record of one version of a template: a run of a recipe, or a snapshot that a user took."""

    id: str
    template_id: str
    status: BuildStatus
    machine: Machine
    wanted_tags: tuple[str, ...]
    """These tags move to the build when it becomes ready."""
    created_at: datetime
    finished_at: datetime | None = None
    failure: BuildFailure | None = None
    is_snapshot: bool = False
    """This is true if a user took it of a sandbox, and false if a recipe built it."""
    source_id: str = ""
    """This is the id of the sandbox whose memory the build holds."""
    disk_mib: int = 0
    context: CommandDefaults = field(default_factory=CommandDefaults)
    """Sandboxes that start from the build run their commands with these defaults."""
    startup: Startup = field(default_factory=Startup)
    disk_id: str | None = None
    """This names the snapshot that has the build's disk. It is None until the build is ready, and after retention."""
    memory_id: str | None = None
    """This names the snapshot that sandboxes start from. Unless a user took it, it can be made again from the disk."""
    lineage: str = ""
    """This is a hash of the worker's host, guest kernel and agent at the time when the memory was saved.

    Once no worker has the same lineage, the memory is out of date, and the engine saves it again.
    """
    retained_since: datetime | None = None
    """This is when the build lost its last tag, or was last used since then.

    It is set only for a build that has a disk and no tag.
    """
    recipe_digest: str | None = None
    """This is a hash of all that was asked for, by which an identical build recognises this one while it runs."""
    follows_id: str | None = None
    """This names the identical build whose result this one takes, instead of running its own steps."""
    size_range: SizeRange = FIXED_SIZE
    """Its sandboxes may have these sizes, besides that of `machine`."""
    min_free_disk_mib: int = 0
    """After the steps, the disk is grown until this much of it is free."""
    source_network: NetworkPolicy | None = None
    """For a user's snapshot, these are the destinations that its sandbox was allowed and denied."""
    key_id: str | None = None
    """This is the id of the API key that asked for the build or took the snapshot. Earlier releases recorded none."""


@dataclass(frozen=True)
class SizeSnapshot:
    """Describes the snapshot from which a build's sandboxes are restored at one size other than the build's own.

    Its `source_id` and `lineage` mean the same as a build's.
    """

    id: str
    source_id: str
    lineage: str
    used_at: datetime


@dataclass(frozen=True)
class TaggedBuild:
    """Pairs a build with its template, and with the tag by which it was found."""

    template: Template
    build: Build
    tag: str
    """For a build that has no tag, this is the build's id."""
    tagged_at: datetime


@dataclass(frozen=True)
class Page:
    """Selects one page of a list of templates or builds, which is ordered newest first."""

    limit: int
    after: tuple[datetime, str] | None = None
    """This is the creation time and the id of the last entry on the previous page."""


@dataclass(frozen=True)
class SandboxSource:
    """Says what a new sandbox starts from, which is a snapshot or else a built-in disk."""

    template_id: str
    name: str
    """This is the template's name, or empty if it has none."""
    machine: Machine
    context: CommandDefaults = field(default_factory=CommandDefaults)
    startup: Startup = field(default_factory=Startup)
    snapshot_id: str | None = None
    """With None, the sandbox starts from the built-in disk that `machine` names."""
    disk_mib: int = 0
    """This is 0 for a built-in disk, whose size only the worker knows."""
    source_id: str = ""
    """This is the id of the sandbox whose memory the snapshot holds."""
    tagged: TaggedBuild | None = None
    """This is the build that the snapshot belongs to. A built-in template has none."""
    size_range: SizeRange = ANY_SIZE
    is_resized: bool = False
    """This is true if the size of `machine` is not the template's own."""
    must_boot: bool = False
    """This is true if the snapshot has no memory at the size of `machine`."""

    def at_size(self, size: Size) -> "SandboxSource":
        """Return the source at a size that is within its range. A build has only its disk to offer at another size."""
        if size == self.machine.size:
            return self
        resized = replace(self, machine=replace(self.machine, size=size), is_resized=True)
        if self.tagged is None:
            return resized
        return replace(resized, snapshot_id=self.tagged.build.disk_id, must_boot=True)

    def restoring(self, snapshot: SizeSnapshot) -> "SandboxSource":
        """Return a resized source with the snapshot that has been made at its size."""
        return replace(self, snapshot_id=snapshot.id, source_id=snapshot.source_id, must_boot=False)

    template_build_id: str | None = None
    """This is the id of that build. For a fork, it is the id of the build that its source came from."""


@dataclass(frozen=True)
class Layer:
    """Describes the disk as one build step left it, which a later build can reuse instead of running the step."""

    key: str
    """This is the cache key: a hash of the team, of what the build started from, and of every step up to this one."""
    snapshot_id: str | None
    disk: str
    """This names the built-in disk that the layer began as. It still is that disk if it has no `snapshot_id`."""
    disk_mib: int
    context: CommandDefaults
    """The next step runs with these defaults."""


@dataclass(frozen=True)
class LogLine:
    """Holds one line of a build's log."""

    at: datetime
    level: Literal["debug", "info", "warn", "error"]
    step: str
    """This names the step that wrote the line, as `BuildFailure.step` does."""
    message: str


@dataclass(frozen=True)
class LogQuery:
    """Selects lines of a build's log."""

    limit: int | None
    offset: int = 0
    """This many of the matching lines are skipped."""
    levels: tuple[str, ...] = ("debug", "info", "warn", "error")
    step: str | None = None
    newest_first: bool = False
    bound: datetime | None = None
    """The listing begins at this time, and goes back from it if `newest_first` is set."""
    only_steps: bool = False
    """This selects only the lines that look like the announcement of a step."""
