"""Implements the operation that finds which programs hold some sockets."""

import contextlib
import os
import time
from collections.abc import Iterator

from hullbox.guest.connection import Connection
from hullbox.guest.defaults import Defaults
from hullbox.guest.protocol import Message

_LONGEST_SEARCH_SECONDS = 3


def socket_owners(connection: Connection, request: Message, defaults: Defaults) -> None:
    """Send the name of the first process that has each socket open, by the socket's inode.

    A socket whose process is not found in time is left out.
    """
    wanted = {f"socket:[{inode}]": inode for inode in request["inodes"]}
    names = {}
    deadline = time.monotonic() + _LONGEST_SEARCH_SECONDS
    for pid, target in _open_files():
        if not wanted or time.monotonic() > deadline:
            break
        if target in wanted:
            with contextlib.suppress(OSError), open(f"/proc/{pid}/comm", "rb") as name:
                names[wanted.pop(target)] = name.read().decode(errors="replace").removesuffix("\n")
    connection.send({"names": names})


def _open_files() -> Iterator[tuple[str, str]]:
    """Yield each process's pid with what each of its descriptors refers to. Either may go away at any time."""
    for pid in filter(str.isdecimal, os.listdir("/proc")):
        with contextlib.suppress(OSError), os.scandir(f"/proc/{pid}/fd") as descriptors:
            for descriptor in descriptors:
                with contextlib.suppress(OSError):
                    yield pid, os.readlink(descriptor.path)
