"""Answers SFTP's requests, one at a time, with the files that this process may use."""

import errno
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import count, islice
from typing import BinaryIO

from hullbox.guest.sftp import wire
from hullbox.guest.sftp.wire import Attributes, BadMessageError, Fields

_VERSION = 3
_MAX_PACKET_BYTES = 1024 * 1024
_MAX_READ_BYTES = 255 * 1024
_ENTRIES_PER_REPLY = 100

# These are the types of packets, other than those of the operations.
_INIT, _VERSION_REPLY = 1, 2
_STATUS, _HANDLE, _DATA, _NAME, _ATTRIBUTES = range(101, 106)
# These are the codes of a status.
_OK, _EOF, _NO_SUCH_FILE, _PERMISSION_DENIED, _FAILURE, _BAD_MESSAGE = range(6)
_UNSUPPORTED = 8
_CODES = {
    errno.ENOENT: _NO_SUCH_FILE,
    errno.ENOTDIR: _NO_SUCH_FILE,
    errno.EACCES: _PERMISSION_DENIED,
    errno.EPERM: _PERMISSION_DENIED,
    errno.ENOSYS: _UNSUPPORTED,
}
_ACCESS_MODES = {0x2: os.O_WRONLY, 0x3: os.O_RDWR}
_OPEN_FLAGS = {0x4: os.O_APPEND, 0x8: os.O_CREAT, 0x10: os.O_TRUNC, 0x20: os.O_EXCL}

Reply = tuple[int, bytes]
"""A reply is a packet's type, and the fields that follow the request's id."""
Operation = Callable[[Fields], Reply | None]
"""An operation reads its own fields. One that returns None has succeeded, and has nothing else to say."""


class SftpServer:
    """Holds one client's open files and directories."""

    def __init__(self) -> None:
        self._files: dict[bytes, int] = {}
        self._directories: dict[bytes, Iterator[os.DirEntry[bytes]]] = {}
        self._handles = map(wire.uint32, count())
        self._extensions: dict[bytes, Operation] = {
            b"posix-rename@openssh.com": lambda fields: os.rename(fields.string(), fields.string()),
            b"hardlink@openssh.com": lambda fields: os.link(fields.string(), fields.string()),
            b"fsync@openssh.com": lambda fields: os.fsync(self._file(fields)),
        }
        self._operations: dict[int, Operation] = {
            3: self._open,
            4: self._close,
            5: self._read,
            6: self._write,
            7: lambda fields: (_ATTRIBUTES, wire.attributes(os.lstat(fields.string()))),
            8: lambda fields: (_ATTRIBUTES, wire.attributes(os.fstat(self._file(fields)))),
            9: lambda fields: _set_attributes(fields.string(), fields.attributes()),
            10: lambda fields: _set_attributes(self._file(fields), fields.attributes()),
            11: self._open_directory,
            12: self._read_directory,
            13: lambda fields: os.unlink(fields.string()),
            14: lambda fields: os.mkdir(fields.string(), _mode(fields.attributes(), 0o777)),
            15: lambda fields: os.rmdir(fields.string()),
            16: lambda fields: _one_name(os.path.realpath(fields.string() or b".")),
            17: lambda fields: (_ATTRIBUTES, wire.attributes(os.stat(fields.string()))),
            18: lambda fields: _rename_unless_exists(fields.string(), fields.string()),
            19: lambda fields: _one_name(os.readlink(fields.string())),
            # The draft puts the link first, but clients follow OpenSSH, which puts its target first.
            20: lambda fields: os.symlink(fields.string(), fields.string()),
            200: lambda fields: self._extensions.get(fields.string(), _refuse)(fields),
        }

    def answer(self, packet: bytes) -> bytes:
        """Return the reply to a packet. Neither has its length in front."""
        kind, request_id = packet[0], packet[1:5]
        if kind == _INIT:
            extensions = b"".join(wire.string(name) + wire.string(b"1") for name in self._extensions)
            return bytes([_VERSION_REPLY]) + wire.uint32(_VERSION) + extensions
        try:
            reply = self._operations.get(kind, _refuse)(Fields(packet[5:])) or _status(_OK, "Success")
        except OSError as error:
            reply = _status(_CODES.get(error.errno or 0, _FAILURE), error.strerror or "Failure")
        except KeyError:
            reply = _status(_FAILURE, "No such handle")
        except (BadMessageError, ValueError, OverflowError):
            reply = _status(_BAD_MESSAGE, "Bad message")
        return bytes([reply[0]]) + request_id + reply[1]

    def _file(self, fields: Fields) -> int:
        return self._files[fields.string()]

    def _open(self, fields: Fields) -> Reply:
        path, wanted = fields.string(), fields.integer()
        flags = _ACCESS_MODES.get(wanted & 0x3, os.O_RDONLY)
        flags |= sum(flag for bit, flag in _OPEN_FLAGS.items() if wanted & bit)
        handle = next(self._handles)
        self._files[handle] = os.open(path, flags, _mode(fields.attributes(), 0o666))
        return _HANDLE, wire.string(handle)

    def _close(self, fields: Fields) -> None:
        handle = fields.string()
        if self._directories.pop(handle, None) is None:
            os.close(self._files.pop(handle))

    def _read(self, fields: Fields) -> Reply:
        descriptor, offset, size_bytes = self._file(fields), fields.integer(8), fields.integer()
        data = os.pread(descriptor, min(size_bytes, _MAX_READ_BYTES), offset)
        return (_DATA, wire.string(data)) if data or not size_bytes else _status(_EOF, "End of file")

    def _write(self, fields: Fields) -> None:
        descriptor, offset, data = self._file(fields), fields.integer(8), fields.string()
        while data:
            written_bytes = os.pwrite(descriptor, data, offset)
            data = data[written_bytes:]
            offset += written_bytes

    def _open_directory(self, fields: Fields) -> Reply:
        handle = next(self._handles)
        self._directories[handle] = os.scandir(fields.string())
        return _HANDLE, wire.string(handle)

    def _read_directory(self, fields: Fields) -> Reply:
        directory = self._directories[fields.string()]
        entries = list(islice(_describe_entries(directory), _ENTRIES_PER_REPLY))
        return (_NAME, wire.uint32(len(entries)) + b"".join(entries)) if entries else _status(_EOF, "End of file")


def _describe_entries(directory: Iterator[os.DirEntry[bytes]]) -> Iterator[bytes]:
    for entry in directory:
        with suppress(FileNotFoundError):
            yield wire.name_entry(entry.name, entry.stat(follow_symlinks=False))


def _status(code: int, message: str) -> Reply:
    return _STATUS, wire.uint32(code) + wire.string(message.encode()) + wire.string(b"")


def _one_name(name: bytes) -> Reply:
    return _NAME, wire.uint32(1) + wire.name_entry(name)


def _refuse(fields: Fields) -> Reply:
    return _status(_UNSUPPORTED, "Operation unsupported")


def _mode(attributes: Attributes, default: int) -> int:
    return default if attributes.mode is None else attributes.mode


def _set_attributes(file: bytes | int, attributes: Attributes) -> None:
    if attributes.size is not None:
        os.truncate(file, attributes.size)
    if attributes.owner:
        os.chown(file, *attributes.owner)
    if attributes.mode is not None:
        os.chmod(file, attributes.mode)
    if attributes.times:
        os.utime(file, attributes.times)


def _rename_unless_exists(source: bytes, target: bytes) -> None:
    if os.path.lexists(target):
        raise OSError(errno.EEXIST, os.strerror(errno.EEXIST))
    os.rename(source, target)


def serve(requests: BinaryIO, replies: BinaryIO) -> None:
    """Answer packets until the requests end. A packet of an impossible size ends the program."""
    server = SftpServer()
    while header := requests.read(4):
        size_bytes = int.from_bytes(header, "big")
        if not 5 <= size_bytes <= _MAX_PACKET_BYTES:
            sys.exit(f"An SFTP packet must have 5 to {_MAX_PACKET_BYTES} bytes")
        packet = requests.read(size_bytes)
        if len(packet) < size_bytes:
            return
        replies.write(wire.string(server.answer(packet)))
        replies.flush()


def main() -> None:
    serve(sys.stdin.buffer, sys.stdout.buffer)
