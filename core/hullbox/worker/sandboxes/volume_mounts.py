"""Keeps a server running for each volume that a VM has mounted."""

import asyncio
import json
import logging
import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from hullbox.config.settings import Settings
from hullbox.domain.errors import HullboxError, InvalidError
from hullbox.domain.ids import UUID, checked
from hullbox.domain.machine import GuestIdentity
from hullbox.guest.protocol import FIRST_WITH_VOLUMES
from hullbox.tasks.background import readable
from hullbox.volumes.tree import SpaceLimits
from hullbox.worker.vm.manager import Vm

log = logging.getLogger(__name__)
_FIRST_REST_SECONDS, _LONGEST_REST_SECONDS = 0.1, 10


def present(settings: Settings, identity: GuestIdentity) -> GuestIdentity:
    """Without the volumes that have been deleted."""
    folder = settings.volumes
    kept = {path: name for path, name in identity.volumes.items() if (folder / checked(UUID, name)).exists()}
    return replace(identity, volumes=kept)


class VolumeMounts:
    """The servers end with the worker. The guest then waits for those of the next."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._keepers: list[asyncio.Task[None]] = []

    def start(self, vm: Vm) -> None:
        """For a VM that has them mounted, and may be frozen."""
        for path, volume_id in vm.volumes.items():
            self._keepers.append(asyncio.create_task(self._keep(vm, path, volume_id, asyncio.Future())))

    async def mount(self, vm: Vm) -> None:
        """Returns when every volume is mounted. After a failure it goes on trying, until `stop`."""
        if vm.volumes and vm.run.agent_version < FIRST_WITH_VOLUMES:
            raise InvalidError("This snapshot's agent has no volumes. Create from it with `memory: false`.")
        failures = []
        # In this order, one that lies in another comes after it.
        for path, volume_id in sorted(vm.volumes.items()):
            first_try: asyncio.Future[str] = asyncio.Future()
            self._keepers.append(asyncio.create_task(self._keep(vm, path, volume_id, first_try)))
            if cause := await asyncio.shield(first_try):
                failures.append(f"Cannot mount a volume at {path!r}: {cause}")
        if failures:
            raise InvalidError(failures[0])

    async def stop(self) -> None:
        for keeper in self._keepers:
            keeper.cancel()
        await asyncio.gather(*self._keepers, return_exceptions=True)

    async def _keep(self, vm: Vm, path: str, volume_id: str, first_try: asyncio.Future[str]) -> None:
        folder, rest_seconds = self._settings.volumes / volume_id, _FIRST_REST_SECONDS
        orders = {
            "folder": str(folder),
            "uid": vm.cell.uid,
            "worker_pid": os.getpid(),
            "room": SpaceLimits(*self._settings.volume_room_bytes),
            "holder": vm.cell.name,
            "volume_id": volume_id,
            "path": path,
        }

        def tried(cause: str) -> None:
            if not first_try.done():
                first_try.set_result(cause)

        try:
            while folder.exists():
                try:
                    await self._serve(vm, json.dumps(orders), lambda: tried(""))
                except (HullboxError, OSError) as error:
                    log.debug("Volume %s is not served to %s: %r", volume_id, vm.cell.name, str(error))
                    tried(str(error))
                await asyncio.sleep(rest_seconds)
                rest_seconds = min(2 * rest_seconds, _LONGEST_REST_SECONDS)
        finally:
            tried("the volume was deleted")

    async def _serve(self, vm: Vm, orders: str, on_mounted: Callable[[], None]) -> None:
        with vm.cell.namespace.entered():
            server = subprocess.Popen(  # noqa: ASYNC220
                [sys.executable, "-P", "-m", "hullbox.volumes.server", orders],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                cwd="/",
                start_new_session=True,
            )
        with server:
            assert server.stdout
            try:
                with suppress(TimeoutError):
                    async with asyncio.timeout(self._settings.boot_timeout_seconds):
                        await readable(server.stdout)
                    if (said := os.read(server.stdout.fileno(), 8192)) != b"\n":
                        raise InvalidError(said.decode(errors="replace").strip() or "its server failed")
                    on_mounted()
                    return await readable(server.stdout)
                raise InvalidError("the sandbox did not answer")
            finally:
                server.kill()
                await readable(server.stdout)
