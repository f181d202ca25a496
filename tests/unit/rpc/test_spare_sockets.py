"""A burst of connections to a guest gets its sockets from the worker in batches, which do not last."""

import asyncio
import select
import socket
from contextlib import asynccontextmanager, closing
from pathlib import Path

import pytest

from hullbox.agent_client import spare_sockets
from hullbox.agent_client.connection import Dialer
from hullbox.domain.errors import SandboxNotFoundError, UnavailableError
from hullbox.engine.workers.directory import LocalWorkerDirectory
from hullbox.guest import protocol
from hullbox.rpc import handoff
from hullbox.siblings.calls import Siblings
from tests.harness.asynchronous import entered


class Worker:
    """Makes sockets for the handoff. Each is one end of a pair, so the other end shows whether it is still open."""

    def __init__(self):
        self.requests = []
        self.peers = []

    def make(self, sandbox_id, count=1):
        if sandbox_id not in ("busy", "quiet"):
            raise SandboxNotFoundError(sandbox_id)
        self.requests.append((sandbox_id, count))
        pairs = [socket.socketpair() for _ in range(count)]
        self.peers += [peer for _, peer in pairs]
        return [end for end, _ in pairs]

    def make_batch(self, sandbox_id):
        return self.make(sandbox_id, handoff.BATCH_SIZE)

    @property
    def open_sockets(self):
        return len(self.peers) - len(select.select(self.peers, [], [], 0)[0])


@asynccontextmanager
async def connected(*factories):
    async with handoff.serve(Path("socket"), *factories):
        with closing(handoff.HandoffClient(Path("socket"))) as client:
            yield LocalWorkerDirectory(None, client, Siblings())


@pytest.fixture
def worker(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # The path of a socket has to be short.
    worker = Worker()
    yield worker
    for peer in worker.peers:
        peer.close()


@pytest.fixture
def workers(worker, clock, runner):
    with entered(runner, connected(worker.make, worker.make_batch)) as workers:
        yield workers
        runner.run(clock.advance(spare_sockets.KEEP_SECONDS))


async def dial(workers, sandbox_id="busy", times=1):
    for _ in range(times):
        (await workers.dial(sandbox_id)).close()


async def test_a_burst_takes_few_round_trips_and_its_spares_are_soon_closed(workers, worker, clock):
    await dial(workers, times=10)
    assert ([count for _, count in worker.requests], worker.open_sockets) == ([1, 8, 8], 7)
    await clock.advance(spare_sockets.KEEP_SECONDS)
    assert worker.open_sockets == 0
    await dial(workers)
    assert worker.requests[3:] == [("busy", 1)]


async def test_a_flood_does_not_queue_ahead_of_another_sandbox(workers, worker):
    await asyncio.gather(*(dial(workers) for _ in range(100)), dial(workers, "quiet"))
    assert worker.requests.index(("quiet", 1)) == 1


async def test_the_worker_decides_on_each_connection_while_spares_are_disabled(workers, worker):
    await dial(workers, times=2)
    with workers.spare_sockets("busy").disabled():
        assert worker.open_sockets == 0
        await dial(workers, times=2)
    assert (worker.requests[2:], worker.open_sockets) == ([("busy", 1)] * 2, 0)


async def test_a_batch_that_was_on_its_way_is_discarded_too(workers, worker):
    await dial(workers)
    dialing = asyncio.create_task(dial(workers))
    await asyncio.sleep(0)
    workers.spare_sockets("busy").discard()
    await dialing
    assert (worker.requests[-1], worker.open_sockets) == (("busy", 8), 0)


async def test_a_worker_of_an_earlier_release_still_gives_sockets(worker, clock):
    async with connected(worker.make) as workers:
        await dial(workers, times=3)
    assert worker.requests == [("busy", 1)] * 3


@pytest.mark.parametrize("is_loss_announced", [False, True])
async def test_the_worker_is_asked_why_a_spare_socket_does_not_connect(clock, monkeypatch, is_loss_announced):
    answers = [1, handoff.BATCH_SIZE]

    async def fetch(is_batch):
        if not answers:
            raise UnavailableError("The sandbox is paused")
        return [socket.socket() for _ in range(answers.pop(0))]

    spares = spare_sockets.SpareSockets(fetch)
    for _ in range(2):
        (await spares.take()).close()
    monkeypatch.setattr(protocol, "GUEST_ADDRESS", "127.0.0.1")
    # A listener whose queue is full answers as little as a frozen VM does.
    with socket.create_server(("127.0.0.1", 0), backlog=0) as full, socket.create_connection(full.getsockname()):
        dialer = Dialer(spares.take)
        if is_loss_announced:
            asyncio.get_running_loop().call_later(0.1, dialer.fail, lambda: UnavailableError("Its VMM died"))
        connecting = dialer.connect(full.getsockname()[1])
        with pytest.raises(UnavailableError, match="is paused"):
            await connecting.__aenter__()
