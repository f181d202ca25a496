"""Is the program that compares two disks. It serves one request of the host's, and exits."""

import socket
import stat
from collections.abc import Iterable, Sequence

from hullbox.guest import protocol
from hullbox.guest.changes import managed, wire
from hullbox.guest.changes.disks import DiskPair
from hullbox.guest.changes.inodes import FilesystemPair
from hullbox.guest.changes.selection import Selection
from hullbox.guest.changes.walk import Change, Walk
from hullbox.guest.connection import Connection
from hullbox.guest.protocol import Code, Kind, Message, RefusedError

_TYPES = {stat.S_IFREG: "file", stat.S_IFDIR: "directory", stat.S_IFLNK: "symlink"}


def main() -> None:
    with socket.create_server((protocol.GUEST_ADDRESS, wire.PORT)) as listener:
        print("Listening", flush=True)
        connection, _ = listener.accept()
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    serve(connection)


def serve(connection: socket.socket) -> None:
    """Answer the request that arrives on this connection."""
    host = Connection(connection)
    try:
        _answer(host, host.receive())
    except RefusedError as error:
        connection.sendall(protocol.message_frame({"code": error.code, "message": str(error)}, Kind.ERROR))


def _answer(host: Connection, request: Message) -> None:
    pair = FilesystemPair(DiskPair(host))
    if request["is_template"] and pair.old.uuid != pair.new.uuid:
        raise RefusedError(
            Code.FAILED,
            "The disk that this sandbox started from is not on its worker, because the template has been built again "
            "since, or was built elsewhere. Compare with a checkpoint instead.",
        )
    pair.compare_tables()
    selection = Selection(pair, request["user"], request["paths"], request["excludes"])
    changes, overflow = _collect(pair, selection, request["limit"])

    # Each format imports only what it needs, since importing is much of the time that a small comparison takes.
    if request["format"] == "json":
        _send_list(host, changes)
    elif overflow:
        raise RefusedError(Code.INVALID, f"The result would be incomplete: {overflow}. Choose or exclude some paths.")
    elif request["format"] == "diff":
        from hullbox.guest.changes import patch

        _send_bytes(host, patch.write(pair, changes))
    else:
        from hullbox.guest.changes import archive

        _send_bytes(host, archive.write(pair.new, changes))
    host.send({"op": "end", "truncated": bool(overflow)})


def _collect(pair: FilesystemPair, selection: Selection, limit: int) -> tuple[list[Change], str]:
    """Return the changes. If they are not all, also say which limit was passed."""
    walk = Walk(pair, selection)
    changes: list[Change] = []
    path_bytes = 0
    for change in walk:
        if managed.is_hullboxs_own(change, pair, selection):
            continue
        path_bytes += len(change.path)
        if len(changes) == limit:
            return changes, f"there are more than {limit} changes"
        if path_bytes > wire.MAX_LISTED_PATH_BYTES:
            return changes, f"the changed paths have more than {wire.MAX_LISTED_PATH_BYTES} bytes in all"
        changes.append(change)
    return changes, f"a path has more than {wire.MAX_PATH_BYTES} bytes" if walk.has_skipped_long_paths else ""


def _send_list(host: Connection, changes: Sequence[Change]) -> None:
    for start in range(0, len(changes), wire.MAX_BATCH_CHANGES):
        host.send({"op": "changes", "changes": list(map(_describe, changes[start : start + wire.MAX_BATCH_CHANGES]))})


def _describe(change: Change) -> Message:
    path, old, new = change
    inode = new or old
    assert inode
    return {
        "path": path.hex(),
        "change": "changed" if old and new else "added" if new else "removed",
        "type": _TYPES.get(stat.S_IFMT(inode.mode), "other"),
        "size_bytes": new.size if new and stat.S_ISREG(new.mode) else None,
    }


def _send_bytes(host: Connection, pieces: Iterable[bytes]) -> None:
    pending = bytearray()
    for piece in pieces:
        pending += piece
        while len(pending) >= protocol.MAX_DATA_BYTES:
            host.send_data(bytes(pending[: protocol.MAX_DATA_BYTES]))
            del pending[: protocol.MAX_DATA_BYTES]
    if pending:
        host.send_data(bytes(pending))
