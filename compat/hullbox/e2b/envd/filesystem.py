"""envd's filesystem service."""

import asyncio
import posixpath
import stat
from collections.abc import AsyncIterator
from contextlib import aclosing

from protobuf.wkt import Timestamp

from hullbox.agent_client.filesystem import Changed, Entry, Watch, Watching
from hullbox.e2b.envd.call import oneof, rpc
from hullbox.e2b.generated import filesystem_pb as pb
from hullbox.e2b.generated.filesystem_connect import Filesystem

_ENTRIES_PER_TURN = 200
_TYPE_OF_MODE = {stat.S_IFREG: pb.FileType.FILE, stat.S_IFDIR: pb.FileType.DIRECTORY}
_TYPE_LETTERS = {
    stat.S_IFDIR: "d",
    stat.S_IFLNK: "L",
    stat.S_IFBLK: "D",
    stat.S_IFCHR: "Dc",
    stat.S_IFIFO: "p",
    stat.S_IFSOCK: "S",
}
_SPECIAL_LETTERS = {stat.S_ISUID: "u", stat.S_ISGID: "g", stat.S_ISVTX: "t"}
# The years 1 to 9999, which are all that a protobuf timestamp can hold.
_EARLIEST_SECONDS, _LATEST_SECONDS = -62135596800, 253402300799


class FilesystemService(Filesystem):
    async def stat(self, request: pb.StatRequest, ctx: object, /) -> pb.StatResponse:
        with rpc() as call:
            return pb.StatResponse(entry=_entry(await call.agent.filesystem.describe(request.path, call.user)))

    async def make_dir(self, request: pb.MakeDirRequest, ctx: object, /) -> pb.MakeDirResponse:
        with rpc() as call:
            return pb.MakeDirResponse(entry=_entry(await call.agent.filesystem.make_directory(request.path, call.user)))

    async def move(self, request: pb.MoveRequest, ctx: object, /) -> pb.MoveResponse:
        with rpc() as call:
            moved = await call.agent.filesystem.move(request.source, request.destination, call.user)
            return pb.MoveResponse(entry=_entry(moved))

    async def remove(self, request: pb.RemoveRequest, ctx: object, /) -> pb.RemoveResponse:
        with rpc() as call:
            await call.agent.filesystem.remove(request.path, call.user)
            return pb.RemoveResponse()

    async def list_dir(self, request: pb.ListDirRequest, ctx: object, /) -> pb.ListDirResponse:
        with rpc() as call:
            entries = await call.agent.filesystem.list_directory(request.path, call.user, request.depth or 1)
            response = pb.ListDirResponse()
            for count, entry in enumerate(entries, 1):
                response.entries.append(_entry(entry))
                if count % _ENTRIES_PER_TURN == 0:
                    await asyncio.sleep(0)
            return response

    async def watch_dir(self, request: pb.WatchDirRequest, ctx: object, /) -> AsyncIterator[pb.WatchDirResponse]:
        with rpc() as call:
            watching = call.agent.filesystem.watch(_watch(request, call.user), call.keepalive_seconds)
            async with aclosing(watching) as events:
                async for event in events:
                    if isinstance(event, Changed):
                        yield pb.WatchDirResponse(event=oneof("filesystem", _change(event)))
                    elif isinstance(event, Watching):
                        yield pb.WatchDirResponse(event=oneof("start", pb.WatchDirResponse.StartEvent()))
                    else:
                        yield pb.WatchDirResponse(event=oneof("keepalive", pb.WatchDirResponse.KeepAlive()))

    async def create_watcher(self, request: pb.CreateWatcherRequest, ctx: object, /) -> pb.CreateWatcherResponse:
        with rpc() as call:
            watcher_id = await call.agent.filesystem.create_watcher(_watch(request, call.user))
            return pb.CreateWatcherResponse(watcher_id=watcher_id)

    async def get_watcher_events(
        self, request: pb.GetWatcherEventsRequest, ctx: object, /
    ) -> pb.GetWatcherEventsResponse:
        with rpc() as call:
            changes = await call.agent.filesystem.poll_watcher(request.watcher_id)
            return pb.GetWatcherEventsResponse(events=[_change(change) for change in changes])

    async def remove_watcher(self, request: pb.RemoveWatcherRequest, ctx: object, /) -> pb.RemoveWatcherResponse:
        with rpc() as call:
            await call.agent.filesystem.remove_watcher(request.watcher_id)
            return pb.RemoveWatcherResponse()


def _watch(request: pb.WatchDirRequest | pb.CreateWatcherRequest, user: str | None) -> Watch:
    return Watch(request.path, user, request.recursive, request.include_entry, request.allow_network_mounts)


def _change(changed: Changed) -> pb.FilesystemEvent:
    entry = _entry(changed.entry) if changed.entry else None
    return pb.FilesystemEvent(name=changed.name, type=pb.EventType[changed.change.name], entry=entry)


def _entry(entry: Entry) -> pb.EntryInfo:
    seconds, nanoseconds = divmod(entry.modified_ns, 10**9)
    return pb.EntryInfo(
        name=posixpath.basename(entry.path) or "/",
        type=_TYPE_OF_MODE.get(stat.S_IFMT(entry.target_mode), pb.FileType.UNSPECIFIED),
        path=entry.path,
        size=entry.size,
        mode=entry.target_mode & 0o777,
        permissions=permissions(entry.mode),
        owner=entry.owner,
        group=entry.group,
        modified_time=Timestamp(seconds=min(max(seconds, _EARLIEST_SECONDS), _LATEST_SECONDS), nanos=nanoseconds),
        symlink_target=entry.link_target,
        metadata=entry.metadata,
        is_symlink=stat.S_ISLNK(entry.mode),
    )


def permissions(mode: int) -> str:
    """As Go prints a file's mode, which differs from `ls` in what comes before the nine letters."""
    special = "".join(letter for bit, letter in _SPECIAL_LETTERS.items() if mode & bit)
    return (_TYPE_LETTERS.get(stat.S_IFMT(mode), "") + special or "-") + stat.filemode(mode & 0o777)[1:]
