"""Lists the warm VMs."""

from dataclasses import replace
from typing import Protocol

from hullbox.domain.cluster import WarmVm


class WarmVmRegistry(Protocol):
    """Lists the warm VMs, and lets each be taken only once. A cluster keeps the list in the database."""

    async def all(self) -> list[WarmVm]:
        """Return all the warm VMs, oldest first."""

    async def on_worker(self, worker: int | None) -> list[WarmVm]: ...

    async def add(self, warm_vm: WarmVm, /) -> None:
        """Register a VM before it is started, so that the reconciler leaves it alone."""

    async def mark_ready(self, warm_vm: WarmVm, /) -> bool:
        """Let creates take the VM. Return False if it has been removed meanwhile."""

    async def take(self, template_id: str, tag: str, snapshot_id: str | None, /) -> WarmVm | None: ...

    async def remove(self, warm_vm: WarmVm, /) -> bool:
        """Return False if the VM has been taken or removed already."""


class InMemoryWarmVmRegistry:
    """Lists a single machine's warm VMs. A restart empties the list, and the reconciler then removes the VMs."""

    def __init__(self) -> None:
        self._warm_vms: dict[str, WarmVm] = {}

    async def all(self) -> list[WarmVm]:
        return list(self._warm_vms.values())

    async def on_worker(self, worker: int | None) -> list[WarmVm]:
        return await self.all()

    async def add(self, warm_vm: WarmVm) -> None:
        self._warm_vms[warm_vm.id] = warm_vm

    async def mark_ready(self, warm_vm: WarmVm) -> bool:
        if warm_vm.id not in self._warm_vms:
            return False
        self._warm_vms[warm_vm.id] = replace(warm_vm, is_ready=True)
        return True

    async def take(self, template_id: str, tag: str, snapshot_id: str | None) -> WarmVm | None:
        for warm_vm in self._warm_vms.values():
            is_match = (warm_vm.template_id, warm_vm.tag, warm_vm.snapshot_id) == (template_id, tag, snapshot_id)
            if is_match and warm_vm.is_ready:
                return self._warm_vms.pop(warm_vm.id)
        return None

    async def remove(self, warm_vm: WarmVm) -> bool:
        return self._warm_vms.pop(warm_vm.id, None) is not None
