"""A worker that has no file descriptors left says so, does not spin, and recovers."""

import asyncio
import errno
import socket
from contextlib import closing
from pathlib import Path
from unittest import mock

import pytest

from hullbox.domain.errors import UnavailableError
from hullbox.rpc import handoff

pytestmark = pytest.mark.anyio
TOO_MANY = OSError(errno.EMFILE, "Too many open files")


@pytest.fixture
def path(tmp_path, monkeypatch):
    """A relative path, since that of a socket has to be short."""
    monkeypatch.chdir(tmp_path)
    return Path("socket")


async def test_a_failed_accept_is_logged_and_is_tried_again_only_after_a_pause(path, caplog):
    loop = asyncio.get_running_loop()
    async with handoff.serve(path, lambda sandbox_id: [socket.socket()]):
        with closing(handoff.HandoffClient(path)) as client:
            with (
                mock.patch.object(socket.socket, "accept", side_effect=TOO_MANY) as accept,
                mock.patch.object(loop, "call_later") as call_later,
            ):
                request = asyncio.create_task(client.sockets("sandbox"))
                for _ in range(20):
                    await asyncio.sleep(0)
            assert (accept.call_count, caplog.text.count("Too many open files")) == (1, 1)
            _, after_the_pause = call_later.call_args.args
            after_the_pause()
            (received,) = await request
            received.close()


async def test_a_client_hears_that_no_socket_could_be_made(path, caplog):
    async with handoff.serve(path, mock.Mock(side_effect=TOO_MANY)):
        with closing(handoff.HandoffClient(path)) as client, pytest.raises(UnavailableError, match="out of file desc"):
            await client.sockets("sandbox")
    assert "Too many open files" in caplog.text
