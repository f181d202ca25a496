"""Keeps a server process, `hullbox.volumes.server`, running for each volume that a VM has mounted."""

import asyncio
import json
import logging
import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import IO

from hullbox.config.settings import Settings
from hullbox.domain.errors import HullboxError, InvalidError
from hullbox.domain.ids import UUID, checked
from hullbox.domain.sandboxes.machine import GuestIdentity
from hullbox.guest.protocol import FIRST_WITH_VOLUMES
from hullbox.tasks.background import readable
from hullbox.tasks.controllers import Controllers
from hullbox.volumes.tree import SpaceLimits
from hullbox.worker.vm.instance import Vm

log = logging.getLogger(__name__)
_FIRST_RETRY_SECONDS = 0.1
_LONGEST_RETRY_SECONDS = 10
_MAX_REPORT_BYTES = 8192


def without_deleted_volumes(settings: Settings, identity: GuestIdentity) -> GuestIdentity:
    """Return the identity with only those of its volumes that still exist."""
    existing_volumes = {
        mount_path: volume_id
        for mount_path, volume_id in identity.volumes.items()
        if (settings.volumes / checked(UUID, volume_id)).exists()
    }
    return replace(identity, volumes=existing_volumes)


class VolumeMounts:
    """Owns the volume servers of one VM, and starts each again whenever it ends.

    The servers end with the worker. The guest then waits for those of the next worker.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._controllers = Controllers()

    def reconnect(self, vm: Vm) -> None:
        """Serve the volumes that an adopted VM has mounted already. This does not wait, since the VM may be frozen."""
        for mount_path, volume_id in vm.volumes.items():
            self._start_serving(vm, mount_path, volume_id)

    async def mount(self, vm: Vm) -> None:
        """Return when every volume is mounted, or raise `InvalidError`. A failed mount is retried until `stop`."""
        if vm.volumes and vm.run.agent_version < FIRST_WITH_VOLUMES:
            raise InvalidError("This snapshot's agent has no volumes. Create from it with `memory: false`.")
        failures = []
        # In sorted order, a volume that lies inside another is mounted after it.
        for mount_path, volume_id in sorted(vm.volumes.items()):
            first_attempt = self._start_serving(vm, mount_path, volume_id)
            if cause := await asyncio.shield(first_attempt):
                failures.append(f"Cannot mount a volume at {mount_path!r}: {cause}")
        if failures:
            raise InvalidError(failures[0])

    async def stop(self) -> None:
        """Kill the servers, and return when they have ended."""
        await self._controllers.stop()

    def _start_serving(self, vm: Vm, mount_path: str, volume_id: str) -> asyncio.Future[str]:
        """Serve a volume in the background. The future gets the first attempt's failure, or an empty string."""
        first_attempt: asyncio.Future[str] = asyncio.Future()

        def report_attempt(cause: str) -> None:
            if not first_attempt.done():
                first_attempt.set_result(cause)

        self._controllers.run_until_done(
            f"serve the volume {volume_id} to sandbox {vm.resources.name}",
            partial(self._serve_until_deleted, vm, mount_path, volume_id, report_attempt),
        )
        return first_attempt

    async def _serve_until_deleted(
        self, vm: Vm, mount_path: str, volume_id: str, report_attempt: Callable[[str], None]
    ) -> None:
        retry_seconds = _FIRST_RETRY_SECONDS
        log_level = logging.WARNING
        try:
            while (self._settings.volumes / volume_id).exists():
                try:
                    await self._run_server(vm, mount_path, volume_id, on_mounted=partial(report_attempt, ""))
                except (HullboxError, OSError) as error:
                    log.log(log_level, "Volume %s is not served to %s: %r", volume_id, vm.resources.name, str(error))
                    log_level = logging.DEBUG  # A guest can make every attempt fail, and must not fill the log.
                    report_attempt(str(error))
                await asyncio.sleep(retry_seconds)
                retry_seconds = min(2 * retry_seconds, _LONGEST_RETRY_SECONDS)
        except Exception:
            report_attempt("the worker failed, and the server's log has the cause")
            raise
        finally:
            # However this ends, `mount` must not be left waiting.
            report_attempt("the volume was deleted")

    async def _run_server(self, vm: Vm, mount_path: str, volume_id: str, on_mounted: Callable[[], None]) -> None:
        """Run one server process until it exits. Its output ends when it does, which is how its exit is awaited."""
        server_config = {
            "folder": str(self._settings.volumes / volume_id),
            "uid": vm.resources.uid,
            "worker_pid": os.getpid(),
            "room": SpaceLimits(*self._settings.volume_space_limits),
            "holder": vm.resources.name,
            "volume_id": volume_id,
            "path": mount_path,
        }
        with vm.resources.namespace.entered():
            server = subprocess.Popen(  # noqa: ASYNC220
                [sys.executable, "-P", "-m", "hullbox.volumes.server", json.dumps(server_config)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                cwd="/",
                start_new_session=True,
            )
        with server:
            assert server.stdout
            try:
                await self._wait_until_mounted(server.stdout)
                on_mounted()
                await readable(server.stdout)
            finally:
                server.kill()
                await readable(server.stdout)

    async def _wait_until_mounted(self, server_output: IO[bytes]) -> None:
        """Read the server's report, which is an empty line if the guest has mounted the volume, or else the cause."""
        try:
            async with asyncio.timeout(self._settings.boot_timeout_seconds):
                await readable(server_output)
        except TimeoutError:
            raise InvalidError("the sandbox did not answer") from None
        report = os.read(server_output.fileno(), _MAX_REPORT_BYTES)
        if report != b"\n":
            raise InvalidError(report.decode(errors="replace").strip() or "its server failed")
