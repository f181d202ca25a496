"""Unpacks a backup's archive from a stream, and checks that it is whole."""

import hashlib
import os
import tarfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import IO

from pydantic import TypeAdapter

from hullbox.backup.archive import format as archive
from hullbox.domain.errors import HostError
from hullbox.host import files, linux

_BUFFER_BYTES = 64 * 1024
_MAX_JSON_BYTES = 64 * files.MIB
_PROBLEMS = TypeAdapter(list[str])

PutObject = Callable[[str, Iterator[bytes]], None]
"""Such a function stores a cluster's object under its key."""


class ArchiveReader:
    """Reads an archive once, from its start. `source` names it in errors."""

    def __init__(self, stream: IO[bytes], source: str) -> None:
        self._source = source
        self.bases: dict[Path, Path] = {}
        """This gives the base of each unpacked file that has one, in the order of unpacking."""
        self._digest = hashlib.sha256()
        with self._explaining_damage():
            self._tar = tarfile.open(fileobj=stream, mode="r|", bufsize=_BUFFER_BYTES)  # noqa: SIM115
            version = self._read_small(self._next(), archive.FORMAT).decode(errors="replace").strip()
            if version != str(archive.VERSION):
                raise HostError(
                    f"{source} has the format {version[:20]!r}, from a newer Hullbox. Upgrade Hullbox to open it."
                )
            self._digest = hashlib.sha256()
            description = self._read_small(self._next(), archive.DESCRIPTION)
            self.description = archive.Description.model_validate_json(description)

    def unpack(
        self,
        directory_for: Callable[[str], Path],
        on_written: Callable[[int], None],
        put_object: PutObject | None = None,
    ) -> list[str]:
        """Unpack every member, and return the problems that the backup was taken with.

        `directory_for` takes the first part of a member's name, and returns the path that stands for it. `on_written`
        gets the number of bytes after each write. Without `put_object`, a cluster's objects become files too.
        """

        def path_of(name: str) -> Path:
            parts = PurePosixPath(name).parts
            if not parts or parts[0].startswith("/") or ".." in parts:
                raise ValueError
            return directory_for(parts[0]).joinpath(*parts[1:])

        with self._explaining_damage():
            while (member := self._next()).name != archive.PROBLEMS:
                top, _, key = member.name.partition("/")
                if top == archive.BUCKET and put_object:
                    put_object(key, self._chunks(self._content_of(member), member.size))
                else:
                    self._unpack_member(member, path_of, on_written)
            problems = _PROBLEMS.validate_json(self._read_small(member, archive.PROBLEMS))
            actual_digest = self._digest.hexdigest().encode()
            if self._read_small(self._next(), archive.DIGEST) != actual_digest:
                raise HostError(f"{self._source} is damaged: its content does not match its checksum.")
        return problems

    def _unpack_member(
        self, member: tarfile.TarInfo, path_of: Callable[[str], Path], on_written: Callable[[int], None]
    ) -> None:
        path = path_of(member.name)
        if member.isdir():
            path.mkdir(parents=True, exist_ok=True)
            path.chmod(member.mode & 0o777)
            return
        if path.is_dir():
            files.remove_tree(path)
        path.unlink(missing_ok=True)
        if archive.REMOVED in member.pax_headers:
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        if member.islnk():
            path.hardlink_to(path_of(member.linkname))
            return

        content = self._content_of(member)
        with ExitStack() as undo:
            target = undo.enter_context(open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb"))

            def store(length: int) -> None:
                for chunk in self._chunks(content, length):
                    target.write(chunk)
                    on_written(len(chunk))

            os.fchmod(target.fileno(), member.mode & 0o777)
            if archive.LENGTH not in member.pax_headers:
                store(member.size)
                return
            target.truncate(int(member.pax_headers[archive.LENGTH]))
            base = None
            if archive.BASE in member.pax_headers:
                self.bases[path] = path_of(member.pax_headers[archive.BASE])
                base = undo.enter_context(self.bases[path].open("rb"))
            while content.tell() < member.size:
                offset, length, is_in_base = archive.PIECE.unpack(b"".join(self._chunks(content, archive.PIECE.size)))
                if is_in_base:
                    _share(base, target, offset, length)
                    on_written(length)
                else:
                    target.seek(offset)
                    store(length)

    def _next(self) -> tarfile.TarInfo:
        member = self._tar.next()
        if member is None:
            raise tarfile.ReadError
        self._tar.members.clear()  # type: ignore[attr-defined]  # It would keep every member, and there may be millions.
        self._digest.update(archive.identity(member))
        return member

    def _content_of(self, member: tarfile.TarInfo) -> IO[bytes]:
        content = self._tar.extractfile(member) if member.isreg() else None
        if content is None:
            raise tarfile.ReadError
        return content

    def _read_small(self, member: tarfile.TarInfo, expected_name: str) -> bytes:
        if member.name != expected_name or member.size > _MAX_JSON_BYTES:
            raise tarfile.ReadError
        return b"".join(self._chunks(self._content_of(member), member.size))

    def _chunks(self, content: IO[bytes], length: int) -> Iterator[bytes]:
        while length:
            chunk = content.read(min(length, files.MIB))
            if not chunk:
                raise tarfile.ReadError
            self._digest.update(chunk)
            length -= len(chunk)
            yield chunk

    @contextmanager
    def _explaining_damage(self) -> Iterator[None]:
        try:
            yield
        except (tarfile.TarError, ValueError, OverflowError):
            raise HostError(f"{self._source} is not a whole Hullbox backup: it is damaged or cut short.") from None


def _share(base: IO[bytes] | None, target: IO[bytes], offset: int, length: int) -> None:
    """Give the target a range of the base. The two share its blocks if the filesystem has reflinks."""
    end = offset + length
    while offset < end:
        copied_bytes = linux.copy_file_range(base.fileno(), target.fileno(), offset, end - offset) if base else 0
        if not copied_bytes:
            raise ValueError
        offset += copied_bytes
