"""Joins files in a guest into one.

The agent does that in one operation. A sandbox that holds an older agent gets the same result from the operations that
every agent has, but its data then passes through the host.
"""

import asyncio
import posixpath
import secrets
import stat
from collections.abc import Sequence
from contextlib import suppress

from hullbox.agent_client.client import Agent
from hullbox.agent_client.connection import Reply
from hullbox.agent_client.files.filesystem import Entry
from hullbox.agent_client.files.transfer import GuestPath
from hullbox.domain.errors import HullboxError
from hullbox.guest.protocol import COMPOSE_PREFIX, FIRST_WITH_COMPOSE, Code, RefusedError

_TIMEOUT_SECONDS = 3600


class _ComposedFile(Reply):
    path: GuestPath


async def compose(agent: Agent, sources: Sequence[str], destination: str, user: str | None) -> str:
    """Replace the destination with the sources' content in order, remove the sources, and return the result's path.

    The destination changes in one step, and no source is removed before that.
    """
    if await agent.hello() < FIRST_WITH_COMPOSE:
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                return await _compose_through_host(agent, sources, destination, user)
        except TimeoutError:
            raise RefusedError(Code.FAILED, f"the files were not joined in {_TIMEOUT_SECONDS} s") from None
    request = {"sources": list(sources), "destination": destination, "user": user}
    async with agent.dialer.open("compose", request) as connection:
        composed = await connection.reply(_ComposedFile, timeout_seconds=_TIMEOUT_SECONDS)
        return composed.path


async def _compose_through_host(agent: Agent, sources: Sequence[str], destination: str, user: str | None) -> str:
    replaced = await _describe_if_present(agent, destination, user)
    if replaced and replaced.target_mode and not stat.S_ISREG(replaced.target_mode):
        raise RefusedError(Code.INVALID, f"the destination '{replaced.path}' is not a regular file")
    for source in sources:
        entry = await agent.filesystem.describe(source, user)
        if not entry.target_mode:
            raise RefusedError(Code.NOT_FOUND, f"path '{entry.path}' does not exist")
        if not stat.S_ISREG(entry.target_mode):
            raise RefusedError(Code.INVALID, f"the source '{entry.path}' is not a regular file")

    temporary_name = COMPOSE_PREFIX + secrets.token_hex(8)
    temporary = _beside(replaced.path if replaced else destination, temporary_name)
    try:
        async with agent.transfers.upload(temporary, user, {}) as upload:
            for source in sources:
                async with agent.transfers.download(source, user) as download:
                    path = download.file.path
                    # An old agent cannot say whether two paths name one file. The temporary file shows whether they
                    # are in one directory, also if that is reached through a link.
                    has_same_name = replaced and posixpath.basename(path) == posixpath.basename(replaced.path)
                    if has_same_name and await _describe_if_present(agent, _beside(path, temporary_name), user):
                        raise RefusedError(Code.INVALID, f"the source '{path}' is the destination")
                    async for chunk in download.chunks():
                        await upload.write(chunk)
        await agent.flush()
        result = await agent.filesystem.move(temporary, destination, user)
    except BaseException:
        with suppress(HullboxError, RefusedError):
            await agent.filesystem.remove(temporary, user)
        raise

    for source in sources:
        with suppress(RefusedError):  # The result is in place, so a source that cannot be removed is no failure.
            await agent.filesystem.remove(source, user)
    return result.path


def _beside(path: str, name: str) -> str:
    """Return the path of the file with this name in the directory that holds `path`."""
    return posixpath.join(posixpath.dirname(posixpath.normpath(path)), name)


async def _describe_if_present(agent: Agent, path: str, user: str | None) -> Entry | None:
    try:
        return await agent.filesystem.describe(path, user)
    except RefusedError as error:
        if error.code != Code.NOT_FOUND:
            raise
        return None
