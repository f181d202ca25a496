"""Implements envd's filesystem service with a sandbox's agent."""

import posixpath
import stat
from collections.abc import AsyncIterator
from contextlib import aclosing

from protobuf.wkt import Timestamp

from hullbox.agent_client.files.filesystem import Changed, Entry, Watch, Watching
from hullbox.e2b.envd.call import handling_rpc, oneof
from hullbox.e2b.envd.long_replies import LongReply
from hullbox.e2b.generated import filesystem_pb as pb
from hullbox.e2b.generated.filesystem_connect import Filesystem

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
# A protobuf timestamp can hold only the years 1 to 9999.
_EARLIEST_SECONDS = -62135596800
_LATEST_SECONDS = 253402300799


class FilesystemService(Filesystem):
    """Answers the RPCs that describe, change and watch a sandbox's files. Their content goes through /files."""

    async def stat(self, request: pb.StatRequest, ctx: object, /) -> pb.StatResponse:
        with handling_rpc() as call, call.record_file("stat", request.path, call.user):
            entry = await call.agent.filesystem.describe(request.path, call.user)
            return pb.StatResponse(entry=_entry_info(entry))

    async def make_dir(self, request: pb.MakeDirRequest, ctx: object, /) -> pb.MakeDirResponse:
        with handling_rpc() as call, call.record_file("make_directory", request.path, call.user):
            entry = await call.agent.filesystem.make_directory(request.path, call.user)
            return pb.MakeDirResponse(entry=_entry_info(entry))

    async def move(self, request: pb.MoveRequest, ctx: object, /) -> pb.MoveResponse:
        with (
            handling_rpc() as call,
            call.record_file("move", request.source, call.user, destination=request.destination),
        ):
            entry = await call.agent.filesystem.move(request.source, request.destination, call.user)
            return pb.MoveResponse(entry=_entry_info(entry))

    async def remove(self, request: pb.RemoveRequest, ctx: object, /) -> pb.RemoveResponse:
        with handling_rpc() as call, call.record_file("remove", request.path, call.user):
            await call.agent.filesystem.remove(request.path, call.user)
            return pb.RemoveResponse()

    async def list_dir(self, request: pb.ListDirRequest, ctx: object, /) -> pb.ListDirResponse:
        with handling_rpc() as call, call.record_file("list", request.path, call.user):
            reply = LongReply(call, pb.ListDirResponse, "entries")
            await call.agent.filesystem.list_directory(
                request.path, call.user, request.depth or 1, lambda entries: reply.add(map(_entry_info, entries))
            )
            return reply.finish()

    async def watch_dir(self, request: pb.WatchDirRequest, ctx: object, /) -> AsyncIterator[pb.WatchDirResponse]:
        with handling_rpc() as call:
            watch = _watch_settings(request, call.user)
            async with aclosing(call.agent.filesystem.watch(watch, call.keepalive_seconds)) as events:
                async for event in events:
                    if isinstance(event, Changed):
                        yield pb.WatchDirResponse(event=oneof("filesystem", _filesystem_event(event)))
                    elif isinstance(event, Watching):
                        yield pb.WatchDirResponse(event=oneof("start", pb.WatchDirResponse.StartEvent()))
                    else:
                        yield pb.WatchDirResponse(event=oneof("keepalive", pb.WatchDirResponse.KeepAlive()))

    async def create_watcher(self, request: pb.CreateWatcherRequest, ctx: object, /) -> pb.CreateWatcherResponse:
        with handling_rpc() as call:
            watcher_id = await call.agent.filesystem.create_watcher(_watch_settings(request, call.user))
            return pb.CreateWatcherResponse(watcher_id=watcher_id)

    async def get_watcher_events(
        self, request: pb.GetWatcherEventsRequest, ctx: object, /
    ) -> pb.GetWatcherEventsResponse:
        with handling_rpc() as call:
            reply = LongReply(call, pb.GetWatcherEventsResponse, "events")
            await call.agent.filesystem.poll_watcher(
                request.watcher_id, lambda changes: reply.add(map(_filesystem_event, changes))
            )
            return reply.finish()

    async def remove_watcher(self, request: pb.RemoveWatcherRequest, ctx: object, /) -> pb.RemoveWatcherResponse:
        with handling_rpc() as call:
            await call.agent.filesystem.remove_watcher(request.watcher_id)
            return pb.RemoveWatcherResponse()


def _watch_settings(request: pb.WatchDirRequest | pb.CreateWatcherRequest, user: str | None) -> Watch:
    return Watch(request.path, user, request.recursive, request.include_entry, request.allow_network_mounts)


def _filesystem_event(changed: Changed) -> pb.FilesystemEvent:
    entry = _entry_info(changed.entry) if changed.entry else None
    return pb.FilesystemEvent(name=changed.name, type=pb.EventType[changed.change.name], entry=entry)


def _entry_info(entry: Entry) -> pb.EntryInfo:
    seconds, nanoseconds = divmod(entry.modified_ns, 10**9)
    return pb.EntryInfo(
        name=posixpath.basename(entry.path) or "/",
        type=_TYPE_OF_MODE.get(stat.S_IFMT(entry.target_mode), pb.FileType.UNSPECIFIED),
        path=entry.path,
        size=entry.size,
        mode=entry.target_mode & 0o777,
        permissions=_go_permissions(entry.mode),
        owner=entry.owner,
        group=entry.group,
        modified_time=Timestamp(seconds=min(max(seconds, _EARLIEST_SECONDS), _LATEST_SECONDS), nanos=nanoseconds),
        symlink_target=entry.link_target,
        metadata=entry.metadata,
        is_symlink=stat.S_ISLNK(entry.mode),
    )


def _go_permissions(mode: int) -> str:
    """Format a file's mode as Go does, which differs from `ls` in what comes before the nine letters."""
    type_letters = _TYPE_LETTERS.get(stat.S_IFMT(mode), "")
    special_letters = "".join(letter for bit, letter in _SPECIAL_LETTERS.items() if mode & bit)
    prefix = type_letters + special_letters
    return (prefix or "-") + stat.filemode(mode & 0o777)[1:]
