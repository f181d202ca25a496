"""Calls to a worker whose channel is closed, as it is when the server stops or the worker leaves a cluster."""

import asyncio

import pytest

from hullbox.domain.errors import UnavailableError
from hullbox.domain.sandboxes.sandbox import new_sandbox_id
from hullbox.rpc import wire
from hullbox.rpc.worker import WorkerClient


async def test_a_call_under_way_and_a_later_call_are_told_to_try_again(stopped_installation, clock, worker):
    fault = worker.hang("Stop")
    async with wire.local_channel(stopped_installation.layout.worker_socket) as channel:
        client = WorkerClient(channel)
        under_way = asyncio.create_task(client.stop(new_sandbox_id()))
        await fault.reached.wait()

    for call in (under_way, client.states()):
        with pytest.raises(UnavailableError, match="The server is stopping, or the worker has left the cluster"):
            await call
    fault.release()
