"""Offers a lock that many may hold at once, and that any process can ask about without taking it.

These are Linux's open file description locks. Unlike `flock`, they can be queried.
"""

import fcntl
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# This is `struct flock`: the type, whence, start, length and pid. Zeros cover the whole file.
_FLOCK = struct.Struct("hhqqi4x")


@contextmanager
def held(path: Path) -> Iterator[None]:
    """Hold the lock of a file or a directory. The kernel releases it if this process dies."""
    with _opened(path) as descriptor:
        fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, _FLOCK.pack(fcntl.F_RDLCK, 0, 0, 0, 0))
        yield


def is_held(path: Path) -> bool:
    """Say whether any process holds the lock, including this one."""
    with _opened(path) as descriptor:
        obstacle = fcntl.fcntl(descriptor, fcntl.F_OFD_GETLK, _FLOCK.pack(fcntl.F_WRLCK, 0, 0, 0, 0))
    lock_type: int = _FLOCK.unpack(obstacle)[0]
    return lock_type != fcntl.F_UNLCK


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
