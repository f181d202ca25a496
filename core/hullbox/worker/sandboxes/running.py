"""A sandbox's live VM: why it is frozen, whether it is used, and how it ends."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from enum import Enum, auto

from hullbox.agent_client import scripts
from hullbox.agent_client.client import Agent
from hullbox.agent_client.connection import AgentError, Dialer
from hullbox.config.settings import Settings
from hullbox.domain.errors import UnavailableError, VmError
from hullbox.guest.protocol import RefusedError
from hullbox.worker.sandboxes.activity import Activity
from hullbox.worker.sandboxes.volume_mounts import VolumeMounts
from hullbox.worker.sandboxes.warm_marker import WarmVmMarker
from hullbox.worker.vm.manager import Vm, VmManager

_PAUSED_MARK = "paused"
_ANSWER_TIMEOUT_SECONDS = 10
_HALTED_AFTER_SECONDS = 3
_EXIT_SECONDS = 5


class FreezeReason(Enum):
    PAUSE = auto()
    SPARE = auto()
    SAVE = auto()
    FULL_DISK = auto()


class RunningSandbox:
    """The VM runs while nothing freezes it. A pause and a wait in a pool are marked in the cell."""

    def __init__(self, hypervisor: VmManager, vm: Vm, settings: Settings) -> None:
        self.vm = vm
        self.mounts = VolumeMounts(settings)
        self.spare = WarmVmMarker(vm.cell.folder)
        self.activity = Activity(vm.cell.pid, vm.cell.uid)
        self.is_leaving = False
        """A suspend is under way, so it takes no new connection."""
        self._hypervisor = hypervisor
        self._mark = vm.cell.folder / _PAUSED_MARK
        self._turn = asyncio.Lock()
        self.frozen_for = {FreezeReason.PAUSE} if self._mark.exists() else set()
        if self.spare.is_set:
            self.frozen_for.add(FreezeReason.SPARE)

    @property
    def is_paused(self) -> bool:
        return FreezeReason.PAUSE in self.frozen_for

    @property
    def takes_connections(self) -> bool:
        return not (self.is_paused or self.is_leaving or self.spare.is_set or self.vm.cell.exited.is_set())

    @property
    def is_available(self) -> bool:
        """To be claimed."""
        return self.spare.is_unclaimed and FreezeReason.SPARE in self.frozen_for and not self.is_leaving

    async def take_over(self) -> None:
        """An earlier worker may have been in the middle of anything."""
        with suppress(VmError):
            async with self._turn:
                await (self._hypervisor.pause(self.vm) if self.frozen_for else self._run())
        if not self.spare.is_set:
            self.mounts.start(self.vm)

    async def make_spare(self, *, is_built_in: bool) -> None:
        """The first commands after a restore are slow, since they fault memory in."""
        self.spare.set()
        async with self._hypervisor.watching(self.vm.cell, "run a shell"):
            await scripts.exercise(self.vm.agent, with_profile=is_built_in)
        await self.freeze(FreezeReason.SPARE)

    async def put_to_use(self) -> None:
        """Of one that is claimed. May be repeated."""
        assert self.spare.claimant
        self.vm.cell.set_priority(low=False)
        async with self._turn:
            await self._hypervisor.resume(self.vm)
            self.frozen_for.discard(FreezeReason.SPARE)
        self.vm = await self._hypervisor.identify(self.vm, self.spare.claimant)
        self.spare.clear()
        self.activity.touch()

    async def freeze(self, reason: FreezeReason) -> None:
        async with self._turn:
            await self._hypervisor.pause(self.vm)
            self.frozen_for.add(reason)

    async def thaw(self, reason: FreezeReason) -> None:
        async with self._turn:
            if self.frozen_for == {reason}:
                await self._run()
            self.frozen_for.discard(reason)

    async def pause(self) -> None:
        self._mark.touch()
        try:
            await self.freeze(FreezeReason.PAUSE)
        except VmError:
            self._mark.unlink()
            raise

    async def unpause(self) -> None:
        self._mark.unlink(missing_ok=True)
        await self.thaw(FreezeReason.PAUSE)
        self.activity.touch()

    async def exits_soon(self) -> bool:
        """Tell whether the VMM has died. One that is killed hangs up a moment before its exit is seen."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self.vm.cell.exited.wait(), _EXIT_SECONDS)
        return self.vm.cell.exited.is_set()

    async def flush(self, *, required: bool) -> None:
        """Have the guest write its cached data, so that its disk is whole without its memory."""
        try:
            async with self._briefly_running(required):
                if self.frozen_for:
                    raise AgentError("It is frozen")
                await self._agent(_ANSWER_TIMEOUT_SECONDS).hello()
                await self.vm.agent.flush()
        except (AgentError, RefusedError) as error:
            if required:
                raise UnavailableError(f"The sandbox does not answer, and was left as it is. {error}") from None

    async def ending(self) -> None:
        """Returns when the VMM has exited, or its guest has halted."""
        cell = self.vm.cell
        while True:
            waits = [asyncio.create_task(event.wait()) for event in (cell.exited, cell.console.said_farewell)]
            try:
                await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
            finally:
                for wait in waits:
                    wait.cancel()
            if cell.exited.is_set():
                return
            async with self._turn:
                if not self.frozen_for:
                    with suppress(VmError):
                        async with self._hypervisor.watching(cell, "answer"):
                            await self._agent(_HALTED_AFTER_SECONDS).hello()
                        cell.console.disregard_farewell()
                    if cell.console.said_farewell.is_set():
                        return
            await asyncio.sleep(1)

    @asynccontextmanager
    async def _briefly_running(self, wanted: bool) -> AsyncIterator[None]:
        if not (wanted and self.is_paused):
            yield
            return
        await self.thaw(FreezeReason.PAUSE)
        try:
            yield
        finally:
            await self.freeze(FreezeReason.PAUSE)

    async def _run(self) -> None:
        await self._hypervisor.resume(self.vm)
        # A guest that hangs is its owner's to find out about. It runs again all the same.
        with suppress(AgentError, RefusedError):
            await self._agent(_ANSWER_TIMEOUT_SECONDS).set_clock()

    def _agent(self, timeout_seconds: float) -> Agent:
        return Agent(Dialer(self.vm.cell.tcp_socket, timeout_seconds))
