"""Decides which sizes a template allows its sandboxes, and says why a size is refused. Nothing here does any I/O."""

from dataclasses import dataclass
from typing import Literal

from hullbox.domain.errors import InvalidError
from hullbox.domain.sandboxes.machine import Size
from hullbox.domain.team import Quota

MAX_VCPUS = 32
MIN_MEMORY_MIB = 128
MAX_MEMORY_MIB = 1024 * 1024
MEMORY_STEP_MIB = 128
"""A team's template allows its own memory, plus any multiple of this up to its maximum."""

SizeField = Literal["vcpus", "memory_mib", "disk_mib", "max_vcpus", "max_memory_mib", "min_free_disk_mib"]
Refusal = Literal["not_resizable", "out_of_range", "team_limit", "shrink_unsupported"]


class SizeError(InvalidError):
    """A size is refused. `field` says which one, and `refusal` says why, for programs."""

    def __init__(self, field: SizeField, refusal: Refusal, cause: str) -> None:
        super().__init__(f"{field}: {cause}")
        self.field = field
        self.refusal = refusal
        self.cause = cause


@dataclass(frozen=True)
class SizeRequest:
    """Holds the size that a client asks for. A field that is None stays as it is."""

    vcpus: int | None = None
    memory_mib: int | None = None

    def applied_to(self, size: Size) -> Size:
        return Size(
            vcpus=size.vcpus if self.vcpus is None else self.vcpus,
            memory_mib=size.memory_mib if self.memory_mib is None else self.memory_mib,
        )


SAME_SIZE = SizeRequest()


@dataclass(frozen=True)
class SizeRange:
    """Says which other sizes the sandboxes of a template may have. With the defaults, the size is fixed."""

    max_vcpus: int | None = None
    """A sandbox may have from 1 to this many vCPUs. With None, their number is fixed."""
    max_memory_mib: int | None = None
    """A sandbox may have from `min_memory_mib` to this, in steps of `memory_step_mib`. With None, it is fixed."""
    min_memory_mib: int = 0
    memory_step_mib: int = MEMORY_STEP_MIB

    @classmethod
    def of_template(cls, size: Size, max_vcpus: int | None, max_memory_mib: int | None) -> "SizeRange":
        """Return the range of a template with this size and these maximums, or raise if they do not fit together."""
        if max_vcpus is not None and not size.vcpus <= max_vcpus <= MAX_VCPUS:
            cause = f"must be from the template's CPU count, which is {size.vcpus}, to {MAX_VCPUS}"
            raise SizeError("max_vcpus", "out_of_range", cause)
        if max_memory_mib is None:
            return cls(max_vcpus)
        if max_memory_mib not in range(size.memory_mib, MAX_MEMORY_MIB + 1, MEMORY_STEP_MIB):
            cause = (
                f"must be the template's memory, which is {size.memory_mib} MiB, plus a multiple of "
                f"{MEMORY_STEP_MIB}, and {MAX_MEMORY_MIB} at most"
            )
            raise SizeError("max_memory_mib", "out_of_range", cause)
        return cls(max_vcpus, max_memory_mib, size.memory_mib)

    def check(self, current: Size, wanted: Size) -> None:
        """Raise SizeError unless the size may change from `current` to `wanted`."""
        if wanted.vcpus != current.vcpus:
            if self.max_vcpus is None:
                cause = f"the CPU count is fixed by the template, at {current.vcpus}. Build it with a maximum."
                raise SizeError("vcpus", "not_resizable", cause)
            if not 1 <= wanted.vcpus <= self.max_vcpus:
                raise SizeError("vcpus", "out_of_range", f"the template allows from 1 to {self.max_vcpus} CPUs")
        if wanted.memory_mib != current.memory_mib:
            if self.max_memory_mib is None:
                cause = f"the memory is fixed by the template, at {current.memory_mib} MiB. Build it with a maximum."
                raise SizeError("memory_mib", "not_resizable", cause)
            if wanted.memory_mib not in range(self.min_memory_mib, self.max_memory_mib + 1, self.memory_step_mib):
                cause = (
                    f"the template allows from {self.min_memory_mib} to {self.max_memory_mib} MiB, "
                    f"in steps of {self.memory_step_mib}"
                )
                raise SizeError("memory_mib", "out_of_range", cause)


FIXED_SIZE = SizeRange()
ANY_SIZE = SizeRange(MAX_VCPUS, MAX_MEMORY_MIB, MIN_MEMORY_MIB, memory_step_mib=2)
"""This is the range of the built-in templates."""


def check_against_quota(quota: Quota, current: Size, wanted: Size) -> None:
    """Refuse a new size that is over the team's whole quota, since no amount of waiting would make room for it."""
    if wanted.vcpus != current.vcpus and wanted.vcpus > quota.get("vcpus", wanted.vcpus):
        raise SizeError("vcpus", "team_limit", f"the team's quota is {quota['vcpus']} CPUs in all")
    if wanted.memory_mib != current.memory_mib and wanted.memory_mib > quota.get("memory_mib", wanted.memory_mib):
        raise SizeError("memory_mib", "out_of_range", f"the team's quota is {quota['memory_mib']} MiB in all")


def check_restorable(saved: Size, wanted: Size) -> None:
    """Refuse to restore memory at another size than it was saved at, which neither VMM can do."""
    hint = (
        "To boot from the disk at the new size, and lose the running processes, pass `memory: false`. "
        "That is the action `reboot` in E2B's SDKs, and `--no-memory` in `hullbox wake`."
    )
    if wanted.vcpus != saved.vcpus:
        cause = f"the saved memory runs only with {saved.vcpus} CPUs. {hint}"
        raise SizeError("vcpus", "not_resizable", cause)
    if wanted.memory_mib != saved.memory_mib:
        cause = f"the saved memory runs only at {saved.memory_mib} MiB. {hint}"
        raise SizeError("memory_mib", "not_resizable", cause)


def check_disk(current_mib: int, wanted_mib: int, max_mib: int) -> None:
    """Refuse a disk size that is smaller than the current one, or that grows it past the server's limit."""
    if wanted_mib < current_mib:
        raise SizeError("disk_mib", "shrink_unsupported", f"the disk has {current_mib} MiB, and cannot shrink")
    if wanted_mib > max(current_mib, max_mib):
        cause = f"a disk may grow to {max_mib} MiB. HULLBOX_MAX_DISK_MIB on the server sets the limit."
        raise SizeError("disk_mib", "out_of_range", cause)
