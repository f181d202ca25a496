"""Describes what a worker measures for monitoring. No decision depends on it."""

from enum import StrEnum

from pydantic import BaseModel


class VmFailure(StrEnum):
    """Says why a VM has ended without the engine having asked."""

    VMM_DIED = "vmm_died"
    HUNG = "hung"
    PANICKED = "panicked"
    SHUT_DOWN = "shut_down"
    """The guest rebooted, halted or powered off, which its user may have meant."""


class WorkerMeasures(BaseModel):
    """Holds what a worker's VMs really use, how much room its host has, and what has failed there.

    Replicas of different releases read each other's copies, so every field has a default and unknown ones are ignored.
    """

    vm_memory_bytes: int = 0
    """This is the memory that the VMMs have in use or mapped. It leaves out their disks' page cache."""
    vm_cpu_seconds: float = 0
    """This and `host_cpu_seconds` only rise, until the worker or the host restarts."""
    host_cpu_seconds: float = 0
    available_memory_bytes: int = 0
    min_free_memory_bytes: int = 0
    min_free_disk_bytes: int = 0
    memory_limit_bytes: int = 0
    """The memory sizes of the worker's VMs may add up to this much."""
    vm_limit: int = 0
    vm_failures: dict[str, int] = {}
    """This counts each `VmFailure` since the worker started."""
    process_restarts: dict[str, int] = {}
    """This counts how often each of the host's Hullbox processes has died since the supervisor started."""
