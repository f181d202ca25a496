"""Keeps the totals over all of a worker's VMs that have to outlast each VM."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

from hullbox.domain.measures import VmFailure
from hullbox.worker.sandboxes.running import RunningSandbox


class VmTotals:
    """Adds up the CPU time that VMs have used since the worker started, and counts the VMs that have failed."""

    def __init__(self) -> None:
        self.cpu_seconds = 0.0
        self.failures: Counter[str] = Counter(dict.fromkeys(VmFailure, 0))
        self._counted_seconds: dict[RunningSandbox, float] = {}

    def sample(self, sandboxes: Iterable[RunningSandbox]) -> None:
        """Add the CPU time that these VMs have used since they were last sampled."""
        for sandbox in sandboxes:
            with suppress(OSError):  # Its VMM has ended.
                seconds = sandbox.cpu_seconds()
                self.cpu_seconds += max(seconds - self._counted_seconds.get(sandbox, 0), 0)
                self._counted_seconds[sandbox] = seconds

    def leave_out_the_past(self, adopted: Iterable[RunningSandbox]) -> None:
        """Do not count what adopted VMs have used so far, because the earlier worker has reported that."""
        self.sample(adopted)
        self.cpu_seconds = 0

    def forget(self, sandbox: RunningSandbox) -> None:
        self._counted_seconds.pop(sandbox, None)
