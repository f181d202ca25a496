"""The list of spare VMs. One machine keeps it in memory, so after a crash they go as any VM without a record does."""

from dataclasses import replace
from typing import Protocol

from hullbox.domain.cluster import WarmVm


class WarmVmRegistry(Protocol):
    async def all(self) -> list[WarmVm]:
        """Oldest first."""

    async def on(self, worker: int | None) -> list[WarmVm]: ...

    async def add(self, spare: WarmVm) -> None: ...

    async def mark_ready(self, spare: WarmVm) -> bool:
        """False if it has been removed."""

    async def take(self, template_id: str, tag: str, saved_id: str | None) -> WarmVm | None: ...

    async def remove(self, spare: WarmVm) -> bool:
        """False if it has been taken or removed."""


class InMemoryWarmVmRegistry:
    def __init__(self) -> None:
        self._spares: dict[str, WarmVm] = {}

    async def all(self) -> list[WarmVm]:
        return list(self._spares.values())

    async def on(self, worker: int | None) -> list[WarmVm]:
        return await self.all()

    async def add(self, spare: WarmVm) -> None:
        self._spares[spare.id] = spare

    async def mark_ready(self, spare: WarmVm) -> bool:
        if is_here := spare.id in self._spares:
            self._spares[spare.id] = replace(spare, is_ready=True)
        return is_here

    async def take(self, template_id: str, tag: str, saved_id: str | None) -> WarmVm | None:
        for spare in self._spares.values():
            if spare.is_ready and (spare.template_id, spare.tag, spare.snapshot_id) == (template_id, tag, saved_id):
                return self._spares.pop(spare.id)
        return None

    async def remove(self, spare: WarmVm) -> bool:
        return self._spares.pop(spare.id, None) is not None
