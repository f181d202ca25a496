"""What the engine asks a worker to run."""

from dataclasses import dataclass, field

BASE_DISK = "base"
"""Names the disk that each worker builds at set-up."""


@dataclass(frozen=True)
class Size:
    vcpus: int
    memory_mib: int


@dataclass(frozen=True)
class Machine:
    disk: str
    size: Size


@dataclass(frozen=True)
class Identity:
    """What tells one restored VM from its clones."""

    host_name: str
    user: str = "root"
    """Runs commands and owns files when a request names nobody."""
    workdir: str = ""
    env: dict[str, str] = field(default_factory=dict)
    token_sha256: str = ""
    """Of the token with which a program in the guest may ask for `env`."""
