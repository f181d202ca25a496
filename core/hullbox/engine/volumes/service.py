"""Creates and deletes a team's volumes, and cleans up what ended sandboxes and crashes leave in them."""

import asyncio
import hmac
import posixpath
import re
import secrets
import shutil
import sqlite3
import uuid
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from hullbox.domain import errors
from hullbox.domain.errors import InvalidError, NotFoundError
from hullbox.domain.ids import UUID
from hullbox.domain.sandboxes.lifecycle import State
from hullbox.domain.sandboxes.sandbox import Sandbox
from hullbox.domain.volume import Mount, Volume
from hullbox.engine.dependencies import EngineDependencies
from hullbox.engine.volumes.session import VolumeSession
from hullbox.guest.protocol import TOOLS
from hullbox.host import files
from hullbox.store.sandboxes import SandboxStore
from hullbox.store.volumes import VolumeStore
from hullbox.tasks.timer import WakeupTimer
from hullbox.volumes import index
from hullbox.volumes.content import Content
from hullbox.volumes.tree import SpaceLimits, Tree

MAX_MOUNTS = 32
_MAX_OPEN = 512
_MAX_MOUNT_PATH_CHARACTERS = 1000
_NAME = re.compile(r"[a-zA-Z0-9_-]{1,128}")
_SYSTEM_PATHS = re.compile(
    rf"/(etc|usr|run|(usr/)?(s?bin|lib|lib64))?|(/proc|/sys|/dev|{re.escape(TOOLS)})(/.*)?", re.DOTALL
)
_TEMPORARY = ".passing"
"""This suffix marks the directory of a volume that is being created or deleted."""


class VolumeService:
    """Creates, finds and deletes volumes for the front ends."""

    def __init__(self, dependencies: EngineDependencies, store: VolumeStore, sandboxes: SandboxStore) -> None:
        self._coordinator = dependencies.coordinator
        self._tasks = dependencies.tasks
        self._store = store
        self._sandboxes = sandboxes
        self._directory = dependencies.settings.volumes
        self._is_shared = dependencies.coordinator.is_cluster
        self._space_limits = SpaceLimits(*dependencies.settings.volume_space_limits)
        self._session_holders: set[str] = set()
        self._unswept: set[str] = set()
        self.sweep_timer = WakeupTimer()
        self.find = store.find

    async def create(self, team_id: str, name: str) -> Volume:
        if not _NAME.fullmatch(name):
            raise InvalidError("A volume's name has 1 to 128 letters, digits, dashes and underscores")
        if files.free_bytes(self._directory) < self._space_limits.spare_host_bytes:
            raise errors.NoCapacityError("Not enough disk space for a new volume. Free some on the server.")
        volume = Volume(str(uuid.uuid4()), team_id, name, secrets.token_hex(32), datetime.now(UTC))

        async def create() -> None:
            async with self._temporary_directory(volume.id) as directory:
                await asyncio.to_thread(index.create, str(directory), is_shared=self._is_shared)
                await self._store.add(volume)
                await asyncio.to_thread(files.publish, directory, self._directory / volume.id)

        await self._tasks.finish(create())
        return volume

    async def get(self, team_id: str, volume_id: str) -> Volume:
        volume = await self._store.get(volume_id)
        if volume is None or volume.team_id != team_id:
            raise NotFoundError(f"Volume {volume_id[:100]!r} was not found")
        return volume

    async def delete(self, volume: Volume) -> None:
        """Delete a volume. Sandboxes that have it mounted get errors from it from then on."""

        async def delete() -> None:
            async with self._temporary_directory(volume.id) as directory:
                try:
                    (self._directory / volume.id).rename(directory)
                except FileNotFoundError:
                    await self._store.remove(volume.id)

        await self._tasks.finish(delete())

    async def mounts(self, team_id: str, wanted: Sequence[tuple[str, str]]) -> tuple[Mount, ...]:
        """Check the mounts that a create asks for. Each is a path and a volume's name."""
        if len(wanted) > MAX_MOUNTS or len(dict(wanted)) < len(wanted):
            raise InvalidError(f"A sandbox may have {MAX_MOUNTS} volume mounts, each at a path of its own")
        if not wanted:
            return ()
        volumes = await self._store.find(team_id, [name for _, name in wanted])
        ids = {volume.name: volume.id for volume in volumes}
        for path, name in wanted:
            if (
                path != posixpath.normpath("/" + path.lstrip("/"))
                or "\0" in path
                or len(path) > _MAX_MOUNT_PATH_CHARACTERS
            ):
                raise InvalidError(f"The mount path {path[:200]!r} is not absolute and normalised, as /mnt/data is")
            if _SYSTEM_PATHS.fullmatch(path):
                raise InvalidError(f"A volume cannot be mounted at {path!r}, which the system needs")
            if name not in ids:
                raise InvalidError(f"Volume {name[:200]!r} was not found")
        return tuple(Mount(path, name, ids[name]) for path, name in wanted)

    async def authorise(self, volume_id: str, token: str) -> None:
        """Raise unless the token is the volume's."""
        volume = await self._store.get(volume_id)
        if volume is None:
            raise NotFoundError(f"Volume {volume_id[:100]!r} was not found")
        if not hmac.compare_digest(token.encode(), volume.token.encode()):
            raise errors.UnauthenticatedError("The volume's token is missing or wrong")

    @asynccontextmanager
    async def open(self, name: str) -> AsyncIterator[VolumeSession]:
        """Open the volume whose directory has this name, which is its id. The caller has checked its right to."""
        if len(self._session_holders) >= _MAX_OPEN:
            raise errors.NoCapacityError(f"Volumes have {_MAX_OPEN} requests under way already")
        volume = VolumeSession(
            ThreadPoolExecutor(1), lambda: Tree(str(self._directory / name), self._space_limits), self._coordinator.name
        )
        self._session_holders.add(volume.holder)
        try:
            yield volume
        finally:
            self._session_holders.remove(volume.holder)
            volume.close()

    def on_sandbox_deleted(self, sandbox: Sandbox) -> None:
        """Have the volumes of a deleted sandbox swept."""
        if sandbox.mounts:
            self._unswept.update(mount.volume_id for mount in sandbox.mounts)
            self.sweep_timer.set_in()

    def sweep_all_soon(self) -> None:
        self._unswept.update(path.name for path in self._directory.iterdir() if UUID.match(path.name))
        self.sweep_timer.set_in()

    async def sweep(self) -> None:
        """Free the removed files that only ended sandboxes and uploads held open, and what a crash left."""
        while self._unswept:
            name = self._unswept.pop()
            volume_id = name.removesuffix(_TEMPORARY)
            if name == volume_id:
                with suppress(errors.HullboxError):
                    await self._release_ended(name)
            elif volume_id not in await self._coordinator.pins():
                await self._discard(volume_id)

    async def _release_ended(self, volume_id: str) -> None:
        async with self.open(volume_id) as volume:
            holders = await volume.run("/", lambda content: content.tree.holders()) - self._session_holders
            others = await self._coordinator.other_replicas()
            for holder in holders:
                _, is_upload, replica = holder.partition("@")
                if is_upload and replica in others:  # The name of a machine's first front end is empty.
                    continue
                sandbox = await self._sandboxes.get(holder)
                if sandbox is None or sandbox.state == State.DELETED:
                    await volume.run("/", partial(Content.release, holder=holder))

    @asynccontextmanager
    async def _temporary_directory(self, volume_id: str) -> AsyncIterator[Path]:
        """Yield the path of a temporary directory. If that exists when the block ends, the volume is deleted."""
        try:
            async with self._coordinator.pin(volume_id):
                try:
                    yield self._directory / f"{volume_id}{_TEMPORARY}"
                finally:
                    await self._discard(volume_id)
        except (OSError, sqlite3.Error) as error:
            raise errors.UnavailableError(f"The server cannot change its volumes: {error}") from None

    async def _discard(self, volume_id: str) -> None:
        directory = self._directory / f"{volume_id}{_TEMPORARY}"
        if directory.exists():
            with suppress(errors.HullboxError):
                async with self.open(directory.name) as volume:
                    await volume.run("/", lambda content: content.tree.erase())
            # The files go first, because on a full disk the record can be deleted only then.
            await asyncio.to_thread(shutil.rmtree, directory / index.DATA, ignore_errors=True)
            await self._store.remove(volume_id)
            await asyncio.to_thread(shutil.rmtree, directory, ignore_errors=True)
