"""Freezes the VMs that go on using up something of which the host has nearly none left."""

from collections.abc import Callable, Mapping
from contextlib import suppress

from hullbox.domain.errors import VmError
from hullbox.worker.sandboxes.running import FreezeReason, RunningSandbox
from hullbox.worker.vm.resources import VmResources


class ShortageFreezer:
    """Freezes each VM whose use grows by more than `tolerated_bytes` during a shortage, and thaws them afterwards.

    `sandboxes` is the live table of running sandboxes. `measure` returns a VM's use in bytes.
    """

    def __init__(
        self,
        sandboxes: Mapping[str, RunningSandbox],
        reason: FreezeReason,
        measure: Callable[[VmResources], int],
        tolerated_bytes: int,
    ) -> None:
        self._sandboxes = sandboxes
        self._reason = reason
        self._measure = measure
        self._tolerated_bytes = tolerated_bytes
        self._use_before_shortage: dict[str, int] = {}

    async def freeze_growing(self) -> list[str]:
        """Freeze the VMs whose use has grown since the first call of this shortage, and return their sandboxes' ids."""
        frozen_ids = []
        for sandbox_id, sandbox in list(self._sandboxes.items()):
            with suppress(OSError, VmError):
                used_bytes = self._measure(sandbox.vm.resources)
                if sandbox.freeze_reasons:
                    # What a save uses is not the guest's doing.
                    self._use_before_shortage.pop(sandbox_id, None)
                elif used_bytes - self._use_before_shortage.setdefault(sandbox_id, used_bytes) > self._tolerated_bytes:
                    await sandbox.freeze(self._reason)
                    frozen_ids.append(sandbox_id)
        return frozen_ids

    async def thaw_all(self) -> None:
        """End the shortage."""
        self._use_before_shortage.clear()
        for sandbox in list(self._sandboxes.values()):
            if self._reason in sandbox.freeze_reasons:
                with suppress(OSError, VmError):
                    await sandbox.thaw(self._reason)
