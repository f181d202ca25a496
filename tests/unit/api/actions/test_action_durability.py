"""A record is on disk before its reply, costs a warm create no commit, and survives a client that hangs up."""

import asyncio
from unittest import mock

import pytest

from hullbox.domain.errors import UnavailableError
from hullbox.store.actions import ActionStore

_NEVER = 10**6


@pytest.mark.parametrize(
    ("route", "body"),
    [("POST /v1/keys", {}), ("POST /v1/sandboxes", {}), ("DELETE /v1/teams/other", {}), ("POST /secrets", {})],
)
async def test_the_record_is_committed_before_the_reply_begins(admin, installation, raw_request, route, body):
    seen = []
    await raw_request(admin, route, body, on_reply=lambda: seen.extend(installation.query("SELECT 1 FROM actions")))
    assert len(seen) == 1


@pytest.mark.parametrize(("route", "body"), [("POST /v1/sandboxes", {}), ("POST /sandboxes", {"templateID": "base"})])
async def test_a_create_from_the_pool_has_one_commit_and_its_record_survives_a_crash(admin, installation, route, body):
    with installation.crashing_before_step(_NEVER) as steps:
        sandbox = await admin.expect(201, route, json=body)
    assert steps.count("commit") == 1
    await installation.crash_engine()
    await installation.start_engine()
    assert installation.query("SELECT action, result, target FROM actions") == [
        ("sandbox.create", "succeeded", sandbox.get("id") or sandbox["sandboxID"])
    ]


async def test_a_create_that_fails_after_its_commit_says_so(admin, worker, actions):
    worker.fail("GrowDisk", UnavailableError("down"))
    await admin.expect(503, "POST /v1/sandboxes", json={"disk_mib": 100_000})
    (record,) = await actions()
    assert (record["result"], record["status"]) == ("failed", 503)


async def test_requests_that_end_during_a_commit_share_the_next(admin, clock):
    sizes = []
    may_commit = asyncio.Event()
    put = ActionStore.put

    async def slow_put(store, records):
        sizes.append(len(records))
        await may_commit.wait()
        await put(store, records)

    with mock.patch.object(ActionStore, "put", slow_put):
        requests = [asyncio.create_task(admin.expect(201, "POST /v1/keys")) for _ in range(8)]
        await clock.settle()
        assert not any(request.done() for request in requests)
        may_commit.set()
        await asyncio.gather(*requests)
    assert sum(sizes) == 8
    assert len(sizes) <= 2


async def test_a_record_that_the_database_refuses_is_stored_when_that_is_back(admin, installation, clock):
    with mock.patch.object(ActionStore, "put", side_effect=UnavailableError("down")):
        key = await admin.expect(201, "POST /v1/keys")
        await clock.advance(3)
    await clock.advance(2)
    assert installation.query("SELECT target FROM actions") == [(key["id"],)]


@pytest.mark.settings(pool_size=0)
@pytest.mark.parametrize("is_cancelled", [False, True])
async def test_a_create_whose_client_has_gone_is_recorded_with_its_sandbox(
    admin, installation, clock, worker, raw_request, is_cancelled
):
    start = worker.hang("Start")
    request = raw_request(admin, "POST /v1/sandboxes", headers=[("idempotency-key", "kept")])
    await start.reached.wait()
    if is_cancelled:
        request.task.cancel()
    else:
        request.messages.put_nowait({"type": "http.disconnect"})
    await clock.advance(2)
    assert installation.query("SELECT result, target FROM actions") == [("interrupted", None)]
    start.release()
    await clock.advance(2)
    assert installation.query("SELECT result, target FROM actions") == [("interrupted", *worker.sandbox_vms)]


async def test_a_delete_that_is_cancelled_is_recorded(admin, installation, clock, worker, raw_request, actions):
    sandbox = await installation.create()
    stop = worker.hang("Stop")
    request = raw_request(admin, f"DELETE /sandboxes/{sandbox.id}")
    await stop.reached.wait()
    request.task.cancel()
    await clock.settle()
    stop.release()
    (record,) = await actions()
    assert (record["action"], record["target"], record["result"]) == ("sandbox.delete", sandbox.id, "interrupted")


async def test_an_orderly_stop_stores_the_refusals_that_wait_and_their_count(anonymous, installation):
    for _ in range(12):
        await anonymous.expect(401, "GET /v1/me")
    await installation.restart_engine()
    assert installation.query("SELECT count(*), sum(count) FROM actions") == [(11, 12)]
