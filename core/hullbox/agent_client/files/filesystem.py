"""Describes, lists, changes and watches the paths in a guest."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from dataclasses import asdict, dataclass
from typing import Annotated

from pydantic import Field

from hullbox.agent_client.connection import Connection, Dialer, Reply, parse
from hullbox.agent_client.files.transfer import GuestPath
from hullbox.agent_client.processes import Idle
from hullbox.guest.protocol import MAX_LISTED_ENTRIES, Change, Code, Kind, RefusedError

_MAX_LISTED_BYTES = 64 * 1024 * 1024
_LONG_TIMEOUT_SECONDS = 3600

Mode = Annotated[int, Field(ge=0, le=0xFFFF)]


class Entry(Reply):
    """Describes one file, directory or link in the guest."""

    path: GuestPath
    mode: Mode
    target_mode: Mode
    """For a link, this is the mode of its target, or 0 if it dangles. For anything else, it equals `mode`."""
    link_target: GuestPath | None
    size: Annotated[int, Field(ge=0, lt=2**63)]
    owner: str
    group: str
    modified_ns: int
    metadata: dict[str, str]


class Changed(Reply):
    """Reports one change in a watched directory."""

    name: GuestPath
    """The path is relative to the watched directory."""
    change: Change
    entry: Entry | None


@dataclass(frozen=True)
class Watch:
    """Says which directory to watch, and how."""

    path: str
    user: str | None
    recursive: bool
    include_entry: bool
    allow_network_mounts: bool


@dataclass(frozen=True)
class Watching:
    """Marks the start of a watch's events. From then on, no change is missed."""


class _Batch(Reply):
    entries: list[Entry] = Field(default_factory=list)
    changes: list[Changed] = Field(default_factory=list)


class _WatcherReply(Reply):
    watcher_id: Annotated[str, Field(max_length=100)]


class Filesystem:
    """Asks the agent about paths. `user` decides where a relative path starts, and who owns what is created."""

    def __init__(self, dialer: Dialer) -> None:
        self._dialer = dialer

    async def describe(self, path: str, user: str | None) -> Entry:
        return await self._dialer.ask("describe", {"path": path, "user": user}, Entry)

    async def make_directory(self, path: str, user: str | None) -> Entry:
        return await self._dialer.ask("make_directory", {"path": path, "user": user}, Entry)

    async def move(self, source: str, destination: str, user: str | None) -> Entry:
        return await self._dialer.ask("move", {"source": source, "destination": destination, "user": user}, Entry)

    async def remove(self, path: str, user: str | None) -> None:
        """Remove a path and everything below it. A path that is missing is no error."""
        async with self._dialer.open("remove", {"path": path, "user": user}) as connection:
            await connection.reply(Reply, timeout_seconds=_LONG_TIMEOUT_SECONDS)

    async def list_directory(
        self, path: str, user: str | None, depth: int, on_entries: Callable[[list[Entry]], None]
    ) -> None:
        """Call `on_entries` with each batch of a directory's entries, so that not all are held at once."""
        arguments = {"path": path, "user": user, "depth": depth}
        async with self._dialer.listing_lock, self._dialer.open("list_directory", arguments) as connection:
            await _read_batches(connection, lambda batch: on_entries(batch.entries))

    async def watch(self, watch: Watch, idle_seconds: float) -> AsyncGenerator[Watching | Changed | Idle]:
        """Yield `Watching`, and then each change as it happens, for as long as the caller reads."""
        async with self._dialer.open("watch", asdict(watch) | {"ping_seconds": idle_seconds}) as connection:
            await connection.reply(Reply)
            yield Watching()
            while True:
                kind, payload = await connection.receive(Kind.MESSAGE, Kind.PING)
                events: list[Changed] | list[Idle] = [Idle()] if kind == Kind.PING else parse(_Batch, payload).changes
                for event in events:
                    yield event
                    await asyncio.sleep(0)  # A large batch must not keep the event loop to itself.

    async def create_watcher(self, watch: Watch) -> str:
        """Start a watch that collects its changes in the agent, and return its id for `poll_watcher`."""
        reply = await self._dialer.ask("create_watcher", asdict(watch), _WatcherReply)
        return reply.watcher_id

    async def poll_watcher(self, watcher_id: str, on_changes: Callable[[list[Changed]], None]) -> None:
        """Call `on_changes` with each batch of the changes since the last poll."""
        async with self._dialer.open("poll_watcher", {"watcher_id": watcher_id}) as connection:
            await _read_batches(connection, lambda batch: on_changes(batch.changes))

    async def remove_watcher(self, watcher_id: str) -> None:
        await self._dialer.ask("remove_watcher", {"watcher_id": watcher_id}, Reply)


async def _read_batches(connection: Connection, on_batch: Callable[[_Batch], None]) -> None:
    """Pass on the batches of entries or changes, up to the empty one that ends them."""
    count = 0
    async with connection.deadline(_LONG_TIMEOUT_SECONDS):
        while True:
            batch = await connection.reply(_Batch)
            if not batch.entries and not batch.changes:
                return
            count += len(batch.entries) + len(batch.changes)
            if count > MAX_LISTED_ENTRIES or connection.received_bytes > _MAX_LISTED_BYTES:
                raise RefusedError(
                    Code.INVALID,
                    f"the listing is over {MAX_LISTED_ENTRIES} entries or {_MAX_LISTED_BYTES} bytes; use less depth",
                )
            on_batch(batch)
