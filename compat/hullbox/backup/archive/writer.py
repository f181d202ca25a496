"""Writes a backup's archive to a stream."""

import hashlib
import io
import json
import os
import stat
import tarfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from hullbox.backup.archive import format as archive
from hullbox.backup.archive.sharing import Piece, SharedBlocks, own_pieces, stored_bytes
from hullbox.domain.errors import HostError
from hullbox.host.files import MIB


class ArchiveWriter:
    """Adds members one after another, and passes their bytes to `write`. The archive is whole only after `finish`.

    A member that is the same as in the last backup has the same bytes, since it has no time and no owner.
    """

    def __init__(self, write: Callable[[bytes], object], description: archive.Description) -> None:
        self.size_bytes = 0
        self._write = write
        self._shared_blocks = SharedBlocks()
        self._names_by_inode: dict[tuple[int, int], str] = {}
        self._digest = hashlib.sha256()
        self.add_bytes(archive.FORMAT, b"%d\n" % archive.VERSION)
        self._digest = hashlib.sha256()
        self.add_bytes(archive.DESCRIPTION, description.model_dump_json().encode())

    def add_directory(self, name: str, mode: int) -> None:
        member = _member(name, mode)
        member.type = tarfile.DIRTYPE
        self._add(member, [])

    def add_bytes(self, name: str, content: bytes, mode: int = 0o600) -> None:
        self.add_chunks(name, len(content), [content], mode)

    def add_chunks(self, name: str, length: int, chunks: Iterable[bytes], mode: int = 0o600) -> None:
        self._add(_member(name, mode, length), chunks)

    def add_file(self, name: str, path: Path, length: int | None = None) -> None:
        """Add a file, cut or padded with zeros to `length`. If it cannot be opened, nothing has been added."""
        with _open(path) as file:
            status = os.fstat(file.fileno())
            length = status.st_size if length is None else length
            self._add_pieces(name, file.fileno(), status.st_mode, length, None, own_pieces(file.fileno(), length))

    def add_unchanging_file(self, name: str, path: Path) -> None:
        """Add a file without the blocks that it shares with an earlier one. Both must stay until `finish`."""
        with _open(path) as file:
            status = os.fstat(file.fileno())
            first_name = self._names_by_inode.setdefault((status.st_dev, status.st_ino), name)
            if first_name == name:
                base, pieces = self._shared_blocks.plan(name, path, file.fileno(), status.st_size)
                self._add_pieces(name, file.fileno(), status.st_mode, status.st_size, base, pieces)
                return
        member = _member(name, status.st_mode)
        member.type = tarfile.LNKTYPE
        member.linkname = first_name
        self._add(member, [])

    def add_holes(self, name: str, length: int, mode: int) -> None:
        self._add(_member(name, mode, headers={archive.LENGTH: str(length)}), [])

    def remove(self, name: str) -> None:
        """Withdraw a file or a directory, if it was added."""
        self._add(_member(name, 0, headers={archive.REMOVED: "1"}), [])

    def finish(self, problems: list[str]) -> None:
        """End the archive. `problems` say what the backup lacks."""
        self.add_bytes(archive.PROBLEMS, json.dumps(problems).encode())
        self.add_bytes(archive.DIGEST, self._digest.hexdigest().encode())
        self._send(bytes(2 * tarfile.BLOCKSIZE))

    def _add_pieces(
        self, name: str, descriptor: int, mode: int, length: int, base: str | None, pieces: list[Piece]
    ) -> None:
        if stored_bytes(pieces) == length:
            self._add(_member(name, mode, length), _read(descriptor, 0, length))
            return

        def content() -> Iterator[bytes]:
            for piece in pieces:
                yield archive.PIECE.pack(*piece)
                if not piece.is_in_base:
                    yield from _read(descriptor, piece.offset, piece.length)

        headers = {archive.LENGTH: str(length)} | ({archive.BASE: base} if base else {})
        self._add(_member(name, mode, len(pieces) * archive.PIECE.size + stored_bytes(pieces), headers), content())

    def _add(self, member: tarfile.TarInfo, chunks: Iterable[bytes]) -> None:
        self._digest.update(archive.identity(member))
        self._send(member.tobuf(tarfile.PAX_FORMAT))
        end = self.size_bytes + member.size
        for chunk in chunks:
            self._digest.update(chunk)
            self._send(chunk)
        if self.size_bytes != end:
            raise HostError(f"{member.name} changed its size while it was read.")
        self._send(bytes(-member.size % tarfile.BLOCKSIZE))

    def _send(self, data: bytes) -> None:
        self._write(data)
        self.size_bytes += len(data)


def _member(name: str, mode: int, size: int = 0, headers: dict[str, str] | None = None) -> tarfile.TarInfo:
    member = tarfile.TarInfo(name)
    member.mode = mode & 0o777
    member.size = size
    member.pax_headers = headers or {}
    return member


def _open(path: Path) -> io.FileIO:
    """Open a regular file. Some are in directories that accounts without root can write, so a link is refused."""
    file = io.FileIO(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK))
    if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        file.close()
        raise HostError(f"{path} is not a regular file.")
    return file


def _read(descriptor: int, offset: int, length: int) -> Iterator[bytes]:
    """Yield exactly that many bytes. Whatever the file has lost meanwhile reads as zeros."""
    end = offset + length
    while offset < end:
        wanted = min(MIB, end - offset)
        chunk = os.pread(descriptor, wanted, offset) or bytes(wanted)
        offset += len(chunk)
        yield chunk
