"""A client that hangs up leaves no sandbox that it cannot find, and one whose request fails hears the real cause."""

import asyncio
import json

import pytest

from hullbox.domain.errors import ConflictError

pytestmark = pytest.mark.settings(pool_size=0)


async def hang_up_during(client, clock, worker, path, body, **headers):
    """Send a request, and hang up while its VM is starting. Then let the VM start."""
    messages = asyncio.Queue()
    messages.put_nowait({"type": "http.request", "body": json.dumps(body).encode()})
    headers |= {"x-api-key": client.key, "content-type": "application/json", "host": "hullbox.test"}
    scope = {"type": "http", "method": "POST", "scheme": "http", "path": path, "query_string": b""}
    scope["headers"] = [(name.encode(), value.encode()) for name, value in headers.items()]
    start = worker.hang("Start")
    request = asyncio.create_task(client.app(scope, messages.get, asyncio.Queue().put))
    await start.reached.wait()
    messages.put_nowait({"type": "http.disconnect"})
    await clock.settle()
    start.release()
    await request
    await clock.advance(1)


@pytest.mark.parametrize("path", ["/sandboxes", "/v1/sandboxes"])
async def test_an_abandoned_create_is_undone_unless_it_has_a_key(admin, clock, worker, path):
    body = {"templateID": "base"} if path == "/sandboxes" else {}
    await hang_up_during(admin, clock, worker, path, body)
    assert (await admin.expect(200, "GET /v2/sandboxes"), worker.sandbox_vms) == ([], {})

    key = {"idempotency-key": "again"}
    await hang_up_during(admin, clock, worker, path, body, **key)
    (kept,) = worker.sandbox_vms
    assert kept in (await admin.expect(201, f"POST {path}", json=body, headers=key)).values()


@pytest.mark.parametrize("prefix", ["", "/v1"])
async def test_the_copies_of_an_abandoned_fork_are_deleted(admin, installation, clock, worker, prefix):
    source = await installation.create()
    await hang_up_during(admin, clock, worker, f"{prefix}/sandboxes/{source.id}/fork", {"count": 2})
    assert list(worker.sandbox_vms) == [source.id]


async def test_a_fork_with_a_key_outlives_its_client(admin, installation, clock, worker):
    path = f"/sandboxes/{(await installation.create()).id}/fork"
    await hang_up_during(admin, clock, worker, path, {"count": 2}, **{"idempotency-key": "again"})
    assert len(worker.sandbox_vms) == 3


async def test_only_a_sandbox_that_is_paused_is_called_already_paused(admin, installation, worker):
    route = f"POST /sandboxes/{(await installation.create()).id}/pause"
    worker.fail("Suspend", ConflictError("the real cause"))
    assert "could not be paused: the real cause" in (await admin.expect(500, route))["message"]
    await admin.expect(204, route)
    assert "is already paused" in (await admin.expect(409, route))["message"]
