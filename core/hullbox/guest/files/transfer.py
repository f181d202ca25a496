"""Implements the operations that read and write the content of a file."""

import contextlib
import os
import socket
import stat

from hullbox.guest import protocol
from hullbox.guest.accounts import Account
from hullbox.guest.connection import Connection
from hullbox.guest.defaults import Defaults
from hullbox.guest.files.entries import replace_metadata
from hullbox.guest.files.filesystem import ensure_directory
from hullbox.guest.files.staging import StagedFile
from hullbox.guest.files.writing import require_room_to_replace, writing
from hullbox.guest.processes.memory import CommandMemory
from hullbox.guest.protocol import Code, Message, RefusedError

_UNLIMITED_BYTES = 1 << 63
_KEEPALIVE_IDLE_SECONDS = 30


def read_file(connection: Connection, request: Message, defaults: Defaults) -> None:
    """Describe the file, learn which range of it the host wants, and send that."""
    _, path = defaults.locate(request)
    descriptor, status = open_regular_file(path, os.O_RDONLY)
    try:
        # Files of /proc and /sys have no blocks, and their stated size is not their length.
        size_is_exact = status.st_blocks > 0
        connection.send(
            {"path": path, "size": status.st_size, "size_is_exact": size_is_exact, "modified_ns": status.st_mtime_ns}
        )
        byte_range = connection.receive()
        if byte_range["offset"]:
            os.lseek(descriptor, byte_range["offset"], os.SEEK_SET)
        bytes_left = _UNLIMITED_BYTES if byte_range["length"] is None else byte_range["length"]
        while bytes_left:
            data = os.read(descriptor, min(bytes_left, protocol.MAX_DATA_BYTES))
            if not data:
                break
            connection.send_data(data)
            bytes_left -= len(data)
        connection.send_data(b"")
    finally:
        os.close(descriptor)


def write_file(
    connection: Connection, request: Message, defaults: Defaults, memory: CommandMemory | None = None
) -> None:
    """Write the host's data to a file. It writes in place, so that a watcher sees one file created and written."""
    account, path = defaults.locate(request)
    ensure_directory(os.path.dirname(path), account)
    require_room_to_replace(path, memory)
    descriptor = open_regular_file(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)[0]
    try:
        os.fchown(descriptor, account.uid, account.gid)
        replace_metadata(descriptor, request["metadata"])
        _receive_content(connection, descriptor, path, account, memory)
    finally:
        os.close(descriptor)
    connection.send({})


def replace_file(
    connection: Connection, request: Message, defaults: Defaults, memory: CommandMemory | None = None
) -> None:
    """Write the host's data to a file, which stays as it is unless all of the data arrives and fits."""
    account, path = defaults.locate(request)
    ensure_directory(os.path.dirname(path), account)
    # A guest that is frozen can miss the host's reset, and would then hold the data for ever.
    with contextlib.suppress(OSError):
        connection.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, _KEEPALIVE_IDLE_SECONDS)
        connection.socket.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    try:
        with contextlib.closing(StagedFile(path, exclusive=request["exclusive"])) as staged:
            os.fchown(staged.descriptor, account.uid, account.gid)
            _receive_content(connection, staged.descriptor, path, account, memory)
            staged.commit(request["mode"], request["modified_ns"])
    except OSError as error:
        error.filename = path
        raise
    connection.send({})


def _receive_content(
    connection: Connection, descriptor: int, path: str, account: Account, memory: CommandMemory | None
) -> None:
    """Tell the host that the file is open, and write all the data that it then sends."""
    pieces = iter(connection.receive_data, b"")
    connection.send({"path": path})
    try:
        with writing(descriptor, account, memory) as writer:
            for data in pieces:
                writer.write(data)
    except OSError as error:
        # The host looks for the answer only when it has sent everything. If it has gone, this raises.
        for _ in pieces:
            pass
        raise OSError(error.errno, error.strerror, path) from None


def open_regular_file(path: str, flags: int) -> tuple[int, os.stat_result]:
    """Return a descriptor for the file, and its status. Anything but a regular file is refused."""
    # O_NONBLOCK keeps a FIFO from holding the thread for ever.
    descriptor = os.open(path, flags | os.O_NONBLOCK | os.O_NOCTTY, 0o644)
    status = os.fstat(descriptor)
    if not stat.S_ISREG(status.st_mode):
        os.close(descriptor)
        kind = "a directory" if stat.S_ISDIR(status.st_mode) else "not a regular file"
        raise RefusedError(Code.INVALID, f"path '{path}' is {kind}")
    return descriptor, status
