"""Defines where a backup's archive is written, and the simplest such place, which is a file."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import IO, Protocol

from hullbox.domain.errors import HostError
from hullbox.host import files, privileges


class Destination(Protocol):
    """Stores one archive."""

    name: str
    """This is safe to show and to record."""
    local_path: Path | None
    """The destination takes up space here, unless it is on another machine."""
    added_bytes: int | None
    """After `writing`, this says how much of the archive was new."""

    def prepare(self) -> None:
        """Get ready, or raise if writing is sure to fail, so that no sandbox is frozen in vain."""

    def writing(self, backup_id: str) -> AbstractContextManager[IO[bytes]]:
        """Yield a stream for the archive, which is kept only if the block succeeds."""


class FileDestination:
    """Stores an archive as a new file that only its owner can read."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self.name = str(self.path)
        self.local_path: Path | None = self.path.parent
        self.added_bytes: int | None = None
        if os.path.lexists(self.path):
            raise HostError(f"{self.path} exists already. Name a new file.")

    def prepare(self) -> None:
        if not os.access(self.path.parent, os.W_OK):
            raise HostError(f"{self.path.parent} is not a directory that you can write to.")

    @contextmanager
    def writing(self, backup_id: str) -> Iterator[IO[bytes]]:
        with self.partial_file() as partial, partial.open("wb") as stream:
            yield stream

    @contextmanager
    def partial_file(self) -> Iterator[Path]:
        """Yield the path of an empty file, which gets the archive's name if the block succeeds."""
        partial = self.path.with_name(self.path.name + ".partial")
        partial.unlink(missing_ok=True)
        partial.touch(0o600, exist_ok=False)
        try:
            yield partial
            os.chown(partial, *privileges.invoking_user())
            files.publish(partial, self.path)
            self.added_bytes = self.path.stat().st_size
        finally:
            partial.unlink(missing_ok=True)
