"""Describes the VM that the engine asks a worker to run: its disk, its size, and what its guest is told."""

from dataclasses import dataclass, field
from enum import IntEnum

# These are the built-in disks, which each worker builds for itself. `built_in` lists their templates.
BASE_DISK = "base"
"""This is the disk of the default template. It is built at set-up."""
INTERPRETER_DISK = "code-interpreter-v1"
"""This is the disk of the code interpreter's template. It is built when it is first asked for."""
MCP_GATEWAY_DISK = "mcp-gateway"
"""This is the disk of the template that runs MCP servers. It too is built when it is first asked for."""
DESKTOP_DISK = "desktop"
"""This is the disk of the template with a graphical desktop. It too is built when it is first asked for."""
BLANK_DISK = "blank"
"""A build unpacks an OCI image onto this empty disk."""


@dataclass(frozen=True)
class Size:
    """Gives the number of virtual CPUs and the amount of memory that a VM has."""

    vcpus: int
    memory_mib: int


@dataclass(frozen=True)
class Machine:
    """Describes a VM by its size and by the built-in disk that it is based on."""

    disk: str
    """This names a built-in disk. A VM that starts from a snapshot has the snapshot's disk, which began as this one."""
    size: Size


@dataclass(frozen=True)
class Startup:
    """Holds the shell commands that run after each boot, and so also before a template's memory is saved."""

    start: str = ""
    """This command starts the template's services."""
    ready: str = ""
    """This command is repeated until it succeeds, which shows that the services are up."""
    user: str = ""
    """The commands run as this user. If it is empty, they run as the sandbox's default user."""


@dataclass(frozen=True)
class BuiltInDisk:
    """Describes a built-in disk as one worker has built it."""

    version: str
    """This identifies what the disk was built from. The build cache keys the layers on top of the disk by it."""
    size_mib: int


@dataclass(frozen=True)
class GuestIdentity:
    """Holds what a guest is told after it starts, which sets it apart from other VMs restored from one snapshot."""

    host_name: str
    user: str = "root"
    """This user runs commands and owns files when a request names no user."""
    workdir: str = ""
    env: dict[str, str] = field(default_factory=dict)
    token_sha256: str = ""
    """This is the hash of the token with which a program in the guest may ask for `env`."""
    volumes: dict[str, str] = field(default_factory=dict)
    """This maps each mount point to the id of the volume that is mounted there."""


class MemoryPressure(IntEnum):
    """Says how short of memory a host is. Workers send these numbers, so they never change."""

    NONE = 0
    MODERATE = 1
    """Idle sandboxes are suspended."""
    SEVERE = 2
    """Sandboxes are suspended whether or not they are idle, and no VM starts."""
