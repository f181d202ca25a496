"""Checks that the relay keeps renewing its lease and watching its node, whatever goes wrong in one attempt."""

import asyncio
from types import SimpleNamespace
from unittest import mock

import pytest

from hullbox.domain.errors import UnavailableError
from hullbox.host.lease import LeaseFile
from hullbox.relay import lease
from hullbox.relay.daemon import start_controllers
from hullbox.relay.lease import LeaseRenewer
from hullbox.rpc.generated import cluster_pb2, worker_pb2


class FakeCluster:
    """Answers renewals with `reply`, after it has raised each of `errors`. `requests` gets those that it answers."""

    def __init__(self):
        self.errors = []
        self.reply = cluster_pb2.RenewReply(lease_seconds=600, is_prepared=True)
        self.requests = asyncio.Queue()

    async def renew(self, request, seconds):
        if self.errors:
            raise self.errors.pop()
        self.requests.put_nowait(request)
        return self.reply

    async def next_request(self):
        return await asyncio.wait_for(self.requests.get(), 20)


@pytest.fixture
def relay(runner, tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "_SHORT_INTERVAL_SECONDS", 0.01)
    worker = mock.AsyncMock()
    worker.describe.return_value = worker_pb2.DescribeReply()
    worker.status.return_value = worker_pb2.StatusReply()
    cluster = FakeCluster()
    with (tmp_path / "lease").open("w+b") as file:
        lease_file = LeaseFile(file.fileno())
        yield SimpleNamespace(renewer=LeaseRenewer(7, lease_file, cluster, worker), cluster=cluster, file=lease_file)


@pytest.mark.parametrize("error", [UnavailableError("no replica"), RuntimeError("a bug")])
async def test_the_lease_is_renewed_after_a_failure(relay, caplog, error):
    relay.cluster.errors.append(error)
    assert relay.renewer.why_unready == "The worker's lease is not being renewed"
    controllers = start_controllers(relay.renewer, None)
    assert (await relay.cluster.next_request()).lease == 7
    await controllers.stop()
    assert relay.renewer.why_unready is None
    assert ("Will renew the lease again: a bug" in caplog.text) == isinstance(error, RuntimeError)


async def test_the_node_is_watched_again_after_a_bug(relay, caplog):
    errors = [KeyError("key")]

    async def watch(set_cordoned):
        if errors:
            raise errors.pop()
        set_cordoned(True)

    controllers = start_controllers(relay.renewer, SimpleNamespace(watch=watch))
    assert not (await relay.cluster.next_request()).is_draining
    assert (await relay.cluster.next_request()).is_draining
    await controllers.stop()
    assert "Will watch the Kubernetes node again" in caplog.text


async def test_a_drain_lasts_until_the_cluster_has_no_sandbox_on_the_worker(relay):
    relay.cluster.reply.sandboxes = 1
    drain = asyncio.create_task(relay.renewer.drain())
    controllers = start_controllers(relay.renewer, None)
    for _ in range(3):
        assert (await relay.cluster.next_request()).is_draining
    assert not drain.done()
    relay.cluster.reply.sandboxes = 0
    await asyncio.wait_for(drain, 20)
    await controllers.stop()


async def test_a_lease_that_the_cluster_has_ended_is_revoked_and_not_renewed_again(relay):
    relay.cluster.reply.lease_seconds = 0
    await asyncio.wait_for(relay.renewer.run(), 20)
    assert relay.file.is_revoked
    assert relay.cluster.requests.qsize() == 1
