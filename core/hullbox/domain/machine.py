"""What the engine asks a worker to run."""

from dataclasses import dataclass, field

BASE_DISK, INTERPRETER_DISK = "base", "code-interpreter-v1"
"""Each worker builds these for itself: the first at set-up, and the second when it is asked for."""
BLANK_DISK = "blank"
"""An image is unpacked onto it."""


@dataclass(frozen=True)
class Size:
    vcpus: int
    memory_mib: int


@dataclass(frozen=True)
class Machine:
    disk: str
    size: Size


@dataclass(frozen=True)
class Startup:
    """Shell commands that run after each boot, and so before a template's memory is saved."""

    start: str = ""
    ready: str = ""
    """It is tried until it succeeds."""
    user: str = ""
    """Empty is the sandbox's own."""


INTERPRETER_STARTUP = Startup(
    "/usr/bin/python3 /.hullbox/interpreter start",
    "curl -fsS http://127.0.0.1:49999/health",
    "root",
)


@dataclass(frozen=True)
class BuiltInDisk:
    """One of a worker's own."""

    version: str
    size_mib: int


@dataclass(frozen=True)
class GuestIdentity:
    """What tells one restored VM from its clones."""

    host_name: str
    user: str = "root"
    """Runs commands and owns files when a request names nobody."""
    workdir: str = ""
    env: dict[str, str] = field(default_factory=dict)
    token_sha256: str = ""
    """Of the token with which a program in the guest may ask for `env`."""
    volumes: dict[str, str] = field(default_factory=dict)
    """Their ids, by the path at which each is mounted."""
