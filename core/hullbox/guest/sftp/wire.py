"""Encodes and decodes the fields of SFTP's packets. It does no I/O."""

import os
import stat
import struct
import time
from typing import NamedTuple

_HAS_SIZE = 0x1
_HAS_OWNER = 0x2
_HAS_MODE = 0x4
_HAS_TIMES = 0x8
_UINT32_MASK = 0xFFFFFFFF


class BadMessageError(Exception):
    """A packet ends before its fields do."""


class Attributes(NamedTuple):
    """Holds the attributes that a client wants a file to have. Those that it left out are None."""

    size: int | None
    owner: tuple[int, int] | None
    mode: int | None
    times: tuple[int, int] | None


class Fields:
    """Reads the fields of one packet, in order."""

    def __init__(self, packet: bytes) -> None:
        self._packet = packet
        self._position = 0

    def integer(self, size_bytes: int = 4) -> int:
        return int.from_bytes(self._take(size_bytes), "big")

    def string(self) -> bytes:
        return self._take(self.integer())

    def attributes(self) -> Attributes:
        """Read attributes, which are the last field of every packet that has them. Extended ones are ignored."""
        flags = self.integer()
        return Attributes(
            size=self.integer(8) if flags & _HAS_SIZE else None,
            owner=(self.integer(), self.integer()) if flags & _HAS_OWNER else None,
            mode=stat.S_IMODE(self.integer()) if flags & _HAS_MODE else None,
            times=(self.integer(), self.integer()) if flags & _HAS_TIMES else None,
        )

    def _take(self, size_bytes: int) -> bytes:
        start = self._position
        self._position += size_bytes
        if self._position > len(self._packet):
            raise BadMessageError
        return self._packet[start : self._position]


def uint32(number: int) -> bytes:
    return (number & _UINT32_MASK).to_bytes(4, "big")


def string(data: bytes) -> bytes:
    return uint32(len(data)) + data


def attributes(status: os.stat_result) -> bytes:
    numbers = (status.st_uid, status.st_gid, status.st_mode, int(status.st_atime), int(status.st_mtime))
    head = struct.pack("!IQ", _HAS_SIZE | _HAS_OWNER | _HAS_MODE | _HAS_TIMES, status.st_size)
    return head + b"".join(map(uint32, numbers))


def name_entry(name: bytes, status: os.stat_result | None = None) -> bytes:
    """Encode a name. An entry of a directory also has its attributes, and the line that `ls -l` would print."""
    if status is None:
        return string(name) + string(name) + uint32(0)
    modified = time.strftime("%b %e %H:%M", time.gmtime(int(status.st_mtime) & _UINT32_MASK))
    owner = f"{status.st_uid:<8} {status.st_gid:<8}"
    line = f"{stat.filemode(status.st_mode)} {status.st_nlink:3} {owner} {status.st_size:8} {modified} "
    return string(name) + string(line.encode() + name) + attributes(status)
