"""Defines what a Dockerfile's instructions ask of a build's VM, with every variable expanded.

The class names and fields here are hashed into the keys of the build cache. Renaming one discards that cache.
"""

from dataclasses import dataclass
from typing import Literal

from hullbox.domain.dockerfile.parsing import Origin


@dataclass(frozen=True)
class ContextFiles:
    """Selects files by path or pattern in the build's context, which the client uploads."""

    patterns: tuple[str, ...]


@dataclass(frozen=True)
class StageFiles:
    """Selects files by path or pattern in an earlier stage or in an image."""

    patterns: tuple[str, ...]
    origin: Origin


@dataclass(frozen=True)
class InlineFile:
    """Holds a file whose content is a here-document in the Dockerfile."""

    name: str
    content: str


@dataclass(frozen=True)
class Download:
    """Names a file that the VM fetches over HTTP."""

    url: str
    checksum: str
    """This is the value of `--checksum`, such as `sha256:...`, or empty."""


@dataclass(frozen=True)
class GitCheckout:
    """Names a directory of a Git repository at one revision."""

    url: str
    revision: str
    directory: str
    """This is the directory within the repository, or empty for all of it."""
    keep_git_dir: bool
    checksum: str
    """This is the hash of the commit that the revision must be, or empty."""


Source = ContextFiles | StageFiles | InlineFile | Download | GitCheckout


@dataclass(frozen=True)
class CopyOptions:
    """Says where and how a COPY or an ADD writes its files."""

    target: str
    """This is an absolute path. If it ends in a slash, it is a directory."""
    owner: str = ""
    mode: str = ""
    unpack_archives: bool = False
    keep_parents: bool = False
    """This is `--parents`, which recreates the directories above each source under the target."""
    excludes: tuple[str, ...] = ()


@dataclass(frozen=True)
class CopyFiles:
    """Copies one source of a COPY or an ADD onto the disk."""

    source: Source
    options: CopyOptions


@dataclass(frozen=True)
class Mount:
    """Describes a filesystem that one RUN sees, and that is not part of its layer."""

    kind: Literal["bind", "cache", "tmpfs"]
    target: str
    source: ContextFiles | StageFiles | None = None
    """A bind mount shows these files."""
    read_only: bool = False
    cache_id: str = ""
    """Cache mounts with the same id share a directory, which is made with `uid`, `gid` and `mode`."""
    uid: int = 0
    gid: int = 0
    mode: int = 0o755
    size: str = ""
    """This limits a tmpfs, in the form that the kernel takes, such as `64m`."""


@dataclass(frozen=True)
class RunCommand:
    """Runs the command of a RUN instruction."""

    argv: tuple[str, ...]
    env: dict[str, str]
    user: str
    workdir: str
    script: str = ""
    """If there is a script, it is saved as a file, whose path is added to `argv`."""
    mounts: tuple[Mount, ...] = ()
    has_network: bool = True


@dataclass(frozen=True)
class MakeDirectory:
    """Creates the directory of a WORKDIR instruction, and any of its parents that are missing."""

    path: str
    user: str


Operation = RunCommand | CopyFiles | MakeDirectory


def sources_of(operations: list[Operation]) -> list[Source]:
    """List everything that these operations copy or mount."""
    sources: list[Source] = []
    for operation in operations:
        if isinstance(operation, CopyFiles):
            sources.append(operation.source)
        elif isinstance(operation, RunCommand):
            sources += [mount.source for mount in operation.mounts if mount.source]
    return sources
