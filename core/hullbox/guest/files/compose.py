"""Implements the operation that joins several files into one, and then removes them."""

import contextlib
import os
import stat

from hullbox.guest import protocol
from hullbox.guest.accounts import Account
from hullbox.guest.connection import Connection
from hullbox.guest.defaults import Defaults
from hullbox.guest.files.filesystem import ensure_directory
from hullbox.guest.files.transfer import open_regular_file
from hullbox.guest.files.writing import writing
from hullbox.guest.processes.memory import CommandMemory
from hullbox.guest.protocol import Code, Message, RefusedError

_PIECE_BYTES = 4 * 1024 * 1024
# The host gives up on a silent agent, so no single sync may have more than this to write.
_MAX_UNSYNCED_BYTES = 128 * 1024 * 1024


def compose(connection: Connection, request: Message, defaults: Defaults, memory: CommandMemory | None = None) -> None:
    """Join the sources in a temporary file, rename that over the destination, and remove the sources.

    No source is removed before the result is on the disk, so neither a failure nor a crash loses data.
    """
    account, destination = defaults.locate(request, "destination")
    sources = [account.resolve(path) for path in request["sources"]]
    _check_paths(connection, sources, destination)

    directory = os.path.dirname(destination)
    ensure_directory(directory, account)
    temporary = os.path.join(directory, protocol.COMPOSE_PREFIX + os.urandom(8).hex())
    try:
        _join(connection, sources, temporary, account, memory)
        os.rename(temporary, destination)
    except BaseException as error:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
        if isinstance(error, OSError) and error.filename in (None, temporary):
            error.filename = destination
        raise
    _sync_directory(directory)

    for source in sources:
        # The result is in place, so a source that cannot be removed is no failure, and nor is a host that has left.
        with contextlib.suppress(OSError):
            os.unlink(source)
            connection.ping_if_due()
    connection.send({"path": destination})


def _check_paths(connection: Connection, sources: list[str], destination: str) -> None:
    replaced = os.stat(destination) if os.path.exists(destination) else None
    if replaced and not stat.S_ISREG(replaced.st_mode):
        raise RefusedError(Code.INVALID, f"the destination '{destination}' is not a regular file")
    for source in sources:
        connection.ping_if_due()
        status = os.stat(source)
        if not stat.S_ISREG(status.st_mode):
            raise RefusedError(Code.INVALID, f"the source '{source}' is not a regular file")
        # Two paths can name one file, through a linked directory. Removing that source would remove the result.
        if replaced and os.path.samestat(status, replaced):
            raise RefusedError(Code.INVALID, f"the source '{source}' is the destination")


def _join(connection: Connection, sources: list[str], path: str, owner: Account, memory: CommandMemory | None) -> None:
    """Write the sources to a new file, and return when that is on the disk. The kernel does the copying."""
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644), "wb", buffering=0) as result:
        os.fchown(result.fileno(), owner.uid, owner.gid)
        with writing(result.fileno(), owner, memory) as writer:
            unsynced_bytes = 0
            for source in sources:
                connection.ping_if_due()
                descriptor, _ = open_regular_file(source, os.O_RDONLY)
                try:
                    while copied_bytes := writer.copy_from(descriptor, _PIECE_BYTES):
                        unsynced_bytes += copied_bytes
                        if unsynced_bytes >= _MAX_UNSYNCED_BYTES:
                            os.fsync(result)
                            unsynced_bytes = 0
                        connection.ping_if_due()
                finally:
                    os.close(descriptor)
        os.fsync(result)


def _sync_directory(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
