"""What a team can ask of its volumes."""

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
from hullbox.domain.lifecycle import State
from hullbox.domain.sandbox import Sandbox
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
_PASSING = ".passing"
"""Marks the folder of a volume that is being made or deleted."""


class VolumeService:
    def __init__(self, ground: EngineDependencies, store: VolumeStore, sandboxes: SandboxStore) -> None:
        self._peers, self._tasks = ground.peers, ground.tasks
        self._store = store
        self._sandboxes = sandboxes
        self._folder = ground.settings.volumes
        self._is_shared = ground.archive is not None
        self._room = SpaceLimits(*ground.settings.volume_room_bytes)
        self._open: set[str] = set()
        self._unswept: set[str] = set()
        self.sweep_due = WakeupTimer()
        self.find = store.find

    async def create(self, team_id: str, name: str) -> Volume:
        if not _NAME.fullmatch(name):
            raise InvalidError("A volume's name has 1 to 128 letters, digits, dashes and underscores")
        if files.free_bytes(self._folder) < self._room.spare_host_bytes:
            raise errors.NoCapacityError("Not enough disk space for a new volume. Free some on the server.")
        volume = Volume(str(uuid.uuid4()), team_id, name, secrets.token_hex(32), datetime.now(UTC))

        async def create() -> None:
            async with self._passing(volume.id) as folder:
                await asyncio.to_thread(index.create, str(folder), is_shared=self._is_shared)
                await self._store.add(volume)
                await asyncio.to_thread(files.publish, folder, self._folder / volume.id)

        await self._tasks.finish(create())
        return volume

    async def get(self, team_id: str, volume_id: str) -> Volume:
        if (volume := await self._store.get(volume_id)) is None or volume.team_id != team_id:
            raise NotFoundError(f"Volume {volume_id[:100]!r} was not found")
        return volume

    async def delete(self, volume: Volume) -> None:
        """Sandboxes that have it mounted get errors from it from then on."""

        async def delete() -> None:
            async with self._passing(volume.id) as folder:
                try:
                    (self._folder / volume.id).rename(folder)
                except FileNotFoundError:
                    await self._store.remove(volume.id)

        await self._tasks.finish(delete())

    async def mounts(self, team_id: str, wanted: Sequence[tuple[str, str]]) -> tuple[Mount, ...]:
        """Takes pairs of a path and a volume's name."""
        if len(wanted) > MAX_MOUNTS or len(dict(wanted)) < len(wanted):
            raise InvalidError(f"A sandbox may have {MAX_MOUNTS} volume mounts, each at a path of its own")
        ids = (
            {one.name: one.id for one in await self._store.find(team_id, [name for _, name in wanted])}
            if wanted
            else {}
        )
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
        if (volume := await self._store.get(volume_id)) is None:
            raise NotFoundError(f"Volume {volume_id[:100]!r} was not found")
        if not hmac.compare_digest(token.encode(), volume.token.encode()):
            raise errors.UnauthenticatedError("The volume's token is missing or wrong")

    @asynccontextmanager
    async def open(self, name: str) -> AsyncIterator[VolumeSession]:
        """By the name of its folder, which is its id. The caller has the right to."""
        if len(self._open) >= _MAX_OPEN:
            raise errors.NoCapacityError(f"Volumes have {_MAX_OPEN} requests under way already")
        volume = VolumeSession(
            ThreadPoolExecutor(1), lambda: Tree(str(self._folder / name), self._room), self._peers.name
        )
        self._open.add(volume.holder)
        try:
            yield volume
        finally:
            self._open.remove(volume.holder)
            volume.close()

    def note_deleted(self, sandbox: Sandbox) -> None:
        if sandbox.mounts:
            self._unswept.update(mount.volume_id for mount in sandbox.mounts)
            self.sweep_due.set(datetime.now(UTC))

    def note_all(self) -> None:
        self._unswept.update(path.name for path in self._folder.iterdir() if UUID.match(path.name))
        self.sweep_due.set(datetime.now(UTC))

    async def sweep(self) -> None:
        """Frees the removed files that only ended sandboxes and uploads held open, and what a crash left."""
        while self._unswept:
            if not (name := self._unswept.pop()).endswith(_PASSING):
                with suppress(errors.HullboxError):
                    await self._release_ended(name)
            elif (volume_id := name.removesuffix(_PASSING)) not in await self._peers.pins():
                await self._discard(volume_id)

    async def _release_ended(self, volume_id: str) -> None:
        async with self.open(volume_id) as volume:
            holders = await volume.do("/", lambda content: content.tree.holders()) - self._open
            others = await self._peers.others()
            for holder in (holder for holder in holders if holder.partition("@")[2] not in others):
                if (sandbox := await self._sandboxes.get(holder)) is None or sandbox.state == State.DELETED:
                    await volume.do("/", partial(Content.release, holder=holder))

    @asynccontextmanager
    async def _passing(self, volume_id: str) -> AsyncIterator[Path]:
        """If the folder has this name when the block ends, the volume is discarded."""
        try:
            async with self._peers.pin(volume_id):
                try:
                    yield self._folder / f"{volume_id}{_PASSING}"
                finally:
                    await self._discard(volume_id)
        except (OSError, sqlite3.Error) as error:
            raise errors.UnavailableError(f"The server cannot change its volumes: {error}") from None

    async def _discard(self, volume_id: str) -> None:
        if (folder := self._folder / f"{volume_id}{_PASSING}").exists():
            with suppress(errors.HullboxError):
                async with self.open(folder.name) as volume:
                    await volume.do("/", lambda content: content.tree.erase())
            # The bytes first, since on a full disk the record can go only then.
            await asyncio.to_thread(shutil.rmtree, folder / index.DATA, ignore_errors=True)
            await self._store.remove(volume_id)
            await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)
