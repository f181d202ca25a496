"""What a Dockerfile's instructions ask of a build's VM, with every variable expanded."""

from dataclasses import dataclass
from typing import Literal

from hullbox.domain.dockerfile.parsing import Origin


@dataclass(frozen=True)
class ContextFiles:
    """Paths or patterns in the build's context, which the client uploads."""

    patterns: tuple[str, ...]


@dataclass(frozen=True)
class StageFiles:
    """Paths or patterns in an earlier stage or in an image."""

    patterns: tuple[str, ...]
    origin: Origin


@dataclass(frozen=True)
class InlineFile:
    """A file whose content is a here-document."""

    name: str
    content: str


@dataclass(frozen=True)
class Download:
    """A file that the VM fetches over HTTP."""

    url: str
    checksum: str


@dataclass(frozen=True)
class GitCheckout:
    """A folder of a Git repository at one revision."""

    url: str
    revision: str
    folder: str
    keep_git_dir: bool
    checksum: str


Source = ContextFiles | StageFiles | InlineFile | Download | GitCheckout


@dataclass(frozen=True)
class CopyOptions:
    """Where and how a COPY or an ADD writes. A target that ends in a slash is a directory."""

    target: str
    owner: str = ""
    mode: str = ""
    unpack_archives: bool = False
    keep_parents: bool = False
    excludes: tuple[str, ...] = ()


@dataclass(frozen=True)
class CopyFiles:
    """One source of a COPY or an ADD."""

    source: Source
    options: CopyOptions


@dataclass(frozen=True)
class Mount:
    """A filesystem that one RUN sees, and that is not part of its layer."""

    kind: Literal["bind", "cache", "tmpfs"]
    target: str
    source: ContextFiles | StageFiles | None = None
    read_only: bool = False
    cache_id: str = ""
    uid: int = 0
    gid: int = 0
    mode: int = 0o755
    size: str = ""


@dataclass(frozen=True)
class RunCommand:
    """A RUN. If it has a script, that is saved as a file, whose path is added to `argv`."""

    argv: tuple[str, ...]
    env: dict[str, str]
    user: str
    workdir: str
    script: str = ""
    mounts: tuple[Mount, ...] = ()
    has_network: bool = True


@dataclass(frozen=True)
class MakeDirectory:
    """A WORKDIR, which creates the directories that are missing."""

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
