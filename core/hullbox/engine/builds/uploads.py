"""Stores the files that clients upload for COPY steps."""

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
from hullbox.domain.templates.template import Template
from hullbox.host import files

_HASH = re.compile(r"[0-9a-f]{64}")
_LINK_SECONDS = 6 * 3600
_KEEP_SECONDS = 14 * 86400
_PARTIAL = ".partial"


class UploadCache:
    """Keeps each upload under its team and the hash that the client gave it, until it has gone unused for 14 days."""

    def __init__(self, settings: Settings) -> None:
        self.max_bytes = settings.build_max_archive_mib * files.MIB
        self._directory = Layout(settings.data_dir).uploads
        self._min_free_bytes = settings.min_free_disk_mib * files.MIB

    def has(self, team_id: str, digest: str) -> bool:
        """Say whether the upload is there. Asking counts as a use of it."""
        try:
            os.utime(self._path(team_id, digest))
        except FileNotFoundError:
            return False
        return True

    def permit(self, template: Template, digest: str, expires: str = "") -> str:
        """Return a signed token with which that one file can be uploaded for a while, without an API key."""
        expires = expires or str(int(time.time()) + _LINK_SECONDS)
        proof = hmac.digest(template.upload_key.encode(), f"{digest} {expires}".encode(), "sha256").hex()
        return f"{expires}.{proof}"

    async def store(self, template: Template | None, digest: str, permit: str, chunks: AsyncIterable[bytes]) -> None:
        """Check a token from `permit`, and store the upload."""
        if template is None or not self._is_valid(permit, template, digest):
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
                    if files.free_bytes(self._directory) < self._min_free_bytes:
                        raise NoSpaceError("The server's disk has no room for the upload")
                    await asyncio.to_thread(file.write, chunk)
            await asyncio.to_thread(files.publish, partial, path)
        except OSError as error:
            raise NoSpaceError(f"The server cannot store the upload: {error.strerror}") from None
        finally:
            partial.unlink(missing_ok=True)

    async def read(self, team_id: str, digest: str) -> AsyncIterator[bytes]:
        """Yield the upload as a plain tar file. Decompressing it here is far quicker than in an emulated guest."""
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
        """List the uploads. This blocks, so call it in a thread."""
        items = []
        for path in self._directory.glob("*.tar.gz"):
            with suppress(FileNotFoundError):
                status = path.stat()
                items.append(
                    StorageItem(Kind.UPLOADS, path.name, status.st_size, datetime.fromtimestamp(status.st_mtime, UTC))
                )
        return items

    def delete(self, names: Iterable[str]) -> None:
        for name in names:
            (self._directory / name).unlink(missing_ok=True)

    def purge(self, abandoned_before: float) -> None:
        """Delete old uploads, and those that have been unfinished since that moment. This blocks."""
        for path in self._directory.iterdir():
            with suppress(FileNotFoundError):
                oldest_kept = abandoned_before if path.suffix == _PARTIAL else time.time() - _KEEP_SECONDS
                if path.stat().st_mtime < oldest_kept:
                    path.unlink()

    def _is_valid(self, permit: str, template: Template, digest: str) -> bool:
        if not re.fullmatch(r"[0-9]{1,12}\.[0-9a-f]{64}", permit):
            return False
        expires = permit.partition(".")[0]
        return int(expires) > time.time() and hmac.compare_digest(permit, self.permit(template, digest, expires))

    @property
    def _limit(self) -> str:
        return f"the limit of {self.max_bytes // files.MIB} MiB. HULLBOX_BUILD_MAX_ARCHIVE_MIB on the server sets it."

    def _path(self, team_id: str, digest: str) -> Path:
        if not _HASH.fullmatch(digest):
            raise InvalidError("A hash of files has 64 hexadecimal digits")
        return self._directory / f"{team_id}-{digest}.tar.gz"
