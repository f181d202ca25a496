"""Reads and writes whole files. The agent is root: the user decides only home and ownership."""

import os
import stat

from hullbox.guest import protocol
from hullbox.guest.accounts import Account
from hullbox.guest.connection import Connection
from hullbox.guest.defaults import Defaults
from hullbox.guest.files.entries import replace_metadata
from hullbox.guest.protocol import Code, Message, RefusedError


def read_file(link: Connection, request: Message, defaults: Defaults) -> None:
    """Describe the file, learn which part the host wants, and send that."""
    _, path = defaults.locate(request)
    descriptor, status = _open_regular(path, os.O_RDONLY)
    try:
        # Files of /proc and /sys have no blocks, and their stated size is not their length.
        exact = status.st_blocks > 0
        link.send({"path": path, "size": status.st_size, "size_is_exact": exact, "modified_ns": status.st_mtime_ns})
        wanted = link.receive()
        if wanted["offset"]:
            os.lseek(descriptor, wanted["offset"], os.SEEK_SET)
        left = 1 << 63 if wanted["length"] is None else wanted["length"]
        while left and (data := os.read(descriptor, min(left, protocol.MAX_DATA_BYTES))):
            link.send_data(data)
            left -= len(data)
        link.send_data(b"")
    finally:
        os.close(descriptor)


def write_file(link: Connection, request: Message, defaults: Defaults) -> None:
    """Write in place, so that a watcher sees one file created and written."""
    account, path = defaults.locate(request)
    make_directories(os.path.dirname(path), account)
    descriptor, _ = _open_regular(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    failure = None
    try:
        os.fchown(descriptor, account.uid, account.gid)
        replace_metadata(descriptor, request["metadata"])
        link.send({"path": path})
        while data := link.receive_data():
            # After a failure keep reading: the host looks for the answer only when it has sent everything.
            try:
                while data and failure is None:
                    data = data[os.write(descriptor, data) :]
            except OSError as error:
                failure = OSError(error.errno, error.strerror, path)
    finally:
        os.close(descriptor)
    if failure:
        raise failure
    link.send({})


def make_directories(path: str, account: Account) -> None:
    """Make the missing directories of an absolute path, owned by the user."""
    missing = []
    while not os.path.isdir(path):
        missing.append(path)
        path = os.path.dirname(path)
    for directory in reversed(missing):
        try:
            os.mkdir(directory, 0o755)
            os.chown(directory, account.uid, account.gid)
        except FileExistsError:
            if not os.path.isdir(directory):
                raise RefusedError(Code.INVALID, f"path '{directory}' exists and is not a directory") from None


def _open_regular(path: str, flags: int) -> tuple[int, os.stat_result]:
    # O_NONBLOCK keeps a FIFO from holding the thread for ever.
    descriptor = os.open(path, flags | os.O_NONBLOCK | os.O_NOCTTY, 0o644)
    status = os.fstat(descriptor)
    if not stat.S_ISREG(status.st_mode):
        os.close(descriptor)
        kind = "a directory" if stat.S_ISDIR(status.st_mode) else "not a regular file"
        raise RefusedError(Code.INVALID, f"path '{path}' is {kind}")
    return descriptor, status
