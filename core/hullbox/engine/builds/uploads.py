"""The files that clients upload for COPY steps: a cache, by team and by the client's own hash."""

import asyncio
import gzip
import hmac
import os
import re
import secrets
import time
import zlib
from collections.abc import AsyncIterable, AsyncIterator, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from hullbox.config.layout import Layout
from hullbox.config.settings import Settings
from hullbox.domain.errors import BuildError, ForbiddenError, InvalidError, NoSpaceError, TooLargeError
from hullbox.domain.storage import Kind, StorageItem
from hullbox.domain.template import Template
from hullbox.host import files

_HASH = re.compile(r"[0-9a-f]{64}")
_LINK_SECONDS = 6 * 3600
_KEEP_SECONDS = 14 * 86400
_PARTIAL = ".partial"


class UploadCache:
    def __init__(self, settings: Settings) -> None:
        self.max_bytes = settings.build_max_archive_mib * files.MIB
        self._folder = Layout(settings.data_dir).uploads
        self._spare_bytes = settings.min_free_disk_mib * files.MIB

    def has(self, team_id: str, digest: str) -> bool:
        """Asking counts as use."""
        try:
            os.utime(self._path(team_id, digest))
        except FileNotFoundError:
            return False
        return True

    def permit(self, template: Template, digest: str, expires: str = "") -> str:
        """With this alone, that one file can be uploaded for a while."""
        expires = expires or str(int(time.time()) + _LINK_SECONDS)
        proof = hmac.digest(template.upload_key.encode(), f"{digest} {expires}".encode(), "sha256").hex()
        return f"{expires}.{proof}"

    async def store(self, template: Template | None, digest: str, permit: str, chunks: AsyncIterable[bytes]) -> None:
        expires = permit.partition(".")[0]
        is_sound = template and re.fullmatch(r"[0-9]{1,12}\.[0-9a-f]{64}", permit) and int(expires) > time.time()
        if not (template and is_sound and hmac.compare_digest(permit, self.permit(template, digest, expires))):
            raise ForbiddenError("This upload link is wrong, or has expired")
        await self.put(template.team_id, digest, chunks)

    async def put(self, team_id: str, digest: str, chunks: AsyncIterable[bytes]) -> None:
        path = self._path(team_id, digest)
        partial = path.with_name(f"{secrets.token_hex(8)}{_PARTIAL}")
        try:
            with partial.open("xb") as file:
                async for chunk in chunks:
                    if file.tell() + len(chunk) > self.max_bytes:
                        raise TooLargeError(f"The upload is over {self._limit}")
                    if files.free_bytes(self._folder) < self._spare_bytes:
                        raise NoSpaceError("The server's disk has no room for the upload")
                    await asyncio.to_thread(file.write, chunk)
            await asyncio.to_thread(files.publish, partial, path)
        except OSError as error:
            raise NoSpaceError(f"The server cannot store the upload: {error.strerror}") from None
        finally:
            partial.unlink(missing_ok=True)

    async def read(self, team_id: str, digest: str) -> AsyncIterator[bytes]:
        """The tar file. It is inflated here, which is far quicker than in an emulated guest."""
        try:
            with gzip.open(self._path(team_id, digest)) as file:
                while piece := await asyncio.to_thread(file.read, files.MIB):
                    if file.tell() > self.max_bytes:
                        raise BuildError(f"The archive expands past {self._limit}")
                    yield piece
        except FileNotFoundError:
            raise BuildError("The files for this step were not uploaded") from None
        except (gzip.BadGzipFile, EOFError, zlib.error):
            self.forget(team_id, digest)
            raise BuildError("The upload is cut short, or is not a gzipped tar file") from None

    def forget(self, team_id: str, digest: str) -> None:
        self._path(team_id, digest).unlink(missing_ok=True)

    def items(self) -> list[StorageItem]:
        """Blocks."""
        found = []
        for path in self._folder.glob("*.tar.gz"):
            with suppress(FileNotFoundError):
                status = path.stat()
                found.append(
                    StorageItem(Kind.UPLOADS, path.name, status.st_size, datetime.fromtimestamp(status.st_mtime, UTC))
                )
        return found

    def drop(self, names: Iterable[str]) -> None:
        for name in names:
            (self._folder / name).unlink(missing_ok=True)

    def purge(self, abandoned_before: float) -> None:
        """What is old, and what has been unfinished since that moment. Blocks."""
        for path in self._folder.iterdir():
            with suppress(FileNotFoundError):
                if path.stat().st_mtime < (
                    abandoned_before if path.suffix == _PARTIAL else time.time() - _KEEP_SECONDS
                ):
                    path.unlink()

    @property
    def _limit(self) -> str:
        return f"the limit of {self.max_bytes // files.MIB} MiB. HULLBOX_BUILD_MAX_ARCHIVE_MIB on the server sets it."

    def _path(self, team_id: str, digest: str) -> Path:
        if not _HASH.fullmatch(digest):
            raise InvalidError("A hash of files has 64 hexadecimal digits")
        return self._folder / f"{team_id}-{digest}.tar.gz"
