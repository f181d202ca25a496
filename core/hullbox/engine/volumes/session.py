"""Gives one API request access to a volume's files."""

import asyncio
import errno
import secrets
import sqlite3
from collections.abc import AsyncIterable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import TypeVar

from hullbox.domain import errors
from hullbox.domain.errors import InvalidError, NotFoundError
from hullbox.volumes import index
from hullbox.volumes.content import CHUNK_BYTES, Content, Entry, Ownership
from hullbox.volumes.tree import Tree

T = TypeVar("T")

_MAX_PATH_BYTES = 4095
_ERROR_FOR_ERRNO: dict[int | None, type[errors.HullboxError]] = {
    **dict.fromkeys((errno.ENOENT, errno.ESTALE), NotFoundError),
    **dict.fromkeys((errno.ENOTDIR, errno.EISDIR, errno.EINVAL, errno.ELOOP), InvalidError),
    **dict.fromkeys((errno.ENAMETOOLONG, errno.E2BIG), InvalidError),
    errno.EEXIST: errors.ConflictError,
}


class VolumeSession:
    """Runs calls on a volume's content in order on one thread, so that a cancelled request leaves nothing half done."""

    def __init__(self, thread: ThreadPoolExecutor, open_tree: Callable[[], Tree], replica: str) -> None:
        self._thread = thread
        self._opening = thread.submit(lambda: Content(open_tree()))
        self.holder = f"upload-{secrets.token_hex(8)}@{replica}"

    async def run(self, path: str, work: Callable[[Content], T]) -> T:
        """Call `work` on the session's thread, and turn its OSError into an error that names the path."""
        if "\0" in path or len(path.encode(errors="replace")) > _MAX_PATH_BYTES:
            raise InvalidError(f"A path has up to {_MAX_PATH_BYTES} bytes, and no NUL character")
        try:
            return await asyncio.wrap_future(self._thread.submit(lambda: work(self._opening.result())))
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                cause = "its quota is used up, or the server's disk is nearly full"
                raise errors.NoSpaceError(f"The volume has no room for {path!r}: {cause}") from None
            raise _ERROR_FOR_ERRNO.get(error.errno, errors.HostError)(f"{path!r}: {error.strerror}") from None
        except (sqlite3.Error, index.UnknownFormatError) as error:
            raise errors.UnavailableError(f"The volume cannot be used now: {error}") from None

    async def write(self, path: str, chunks: AsyncIterable[bytes], ownership: Ownership, *, force: bool) -> Entry:
        """Write a file atomically. It is whole and on disk when this returns, and until then it is as it was."""
        try:
            number = await self.run(path, lambda content: content.begin_file(self.holder, path, force=force))
            buffer = bytearray()
            async for chunk in chunks:
                buffer += chunk
                if len(buffer) >= CHUNK_BYTES:
                    await self.run(path, partial(Content.append, number=number, data=bytes(buffer)))
                    buffer.clear()
            await self.run(path, partial(Content.append, number=number, data=bytes(buffer)))
            return await self.run(path, lambda content: content.finish_file(number, path, ownership, force=force))
        finally:
            with suppress(errors.HullboxError):  # A later sweep releases the unfinished file.
                await self.run("/", lambda content: content.release(self.holder))

    def close(self) -> None:
        self._thread.submit(lambda: self._opening.result().tree.close())
        self._thread.shutdown(wait=False)
