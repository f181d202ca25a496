"""Defines a request for the changes to a sandbox's files, and what it returns."""

from dataclasses import dataclass
from enum import StrEnum

from hullbox.domain.errors import InvalidError

MAX_CHANGES = 100_000
MAX_FILTERS = 100
MAX_FILTER_CHARACTERS = 4096


class ChangeKind(StrEnum):
    """Says whether a path exists only in the later state, differs between the two, or exists only in the earlier."""

    ADDED = "added"
    CHANGED = "changed"
    REMOVED = "removed"


class FileType(StrEnum):
    """Says what a path is. A device, a socket or a named pipe is `other`."""

    FILE = "file"
    DIRECTORY = "directory"
    SYMLINK = "symlink"
    OTHER = "other"


class ChangesFormat(StrEnum):
    """Says whether changes are wanted as a list, as a unified diff or as a tar file."""

    JSON = "json"
    DIFF = "diff"
    TAR = "tar"


@dataclass(frozen=True)
class FileChange:
    """Describes one path that differs between two states of a disk."""

    path: bytes
    """A guest has chosen these bytes, so they need not be text."""
    change: ChangeKind
    type: FileType
    size_bytes: int | None


@dataclass(frozen=True)
class ChangesPart:
    """Holds a part of a comparison's result: some changes for a list, or else some bytes of a diff or a tar file."""

    changes: tuple[FileChange, ...] = ()
    data: bytes = b""
    is_truncated: bool = False
    """If this is true of any part, the list lacks some changes."""


@dataclass(frozen=True)
class ChangesFilter:
    """Selects the changes that a comparison reports, and their format."""

    format: ChangesFormat = ChangesFormat.JSON
    paths: tuple[str, ...] = ()
    """Only these paths and what is under them are compared. With none, the whole disk is."""
    excludes: tuple[str, ...] = ()
    """These are shell patterns. One without a slash is matched against each name, and any other against the path."""
    user: str = ""
    """A relative path starts in this user's home directory. If this is empty, it is the sandbox's default user."""
    limit: int = MAX_CHANGES

    def check(self) -> None:
        for name, values in (("path", self.paths), ("exclude", self.excludes), ("user", (self.user,))):
            if len(values) > MAX_FILTERS:
                raise InvalidError(f"{name}: give at most {MAX_FILTERS}")
            if any(len(value) > MAX_FILTER_CHARACTERS or "\0" in value for value in values):
                raise InvalidError(f"{name}: must have at most {MAX_FILTER_CHARACTERS} characters, and no NUL")


@dataclass(frozen=True)
class ComparedDisks:
    """Names the two disks that a worker compares."""

    old_snapshot_id: str | None
    """With None, the old disk is that of the sandbox's built-in template."""
    new_snapshot_id: str | None
    """With None, the new disk is the one that the sandbox has on that worker now."""
    is_template: bool
    """This says whether the old disk is the template's, and not a checkpoint's."""
