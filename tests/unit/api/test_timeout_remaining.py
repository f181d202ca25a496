"""A sandbox says how much of its timeout is left in every state, and a wake gives it exactly that."""

import asyncio

import pytest


async def create(client, **fields):
    return (await client.expect(201, "POST /v1/sandboxes", json=fields))["id"]


async def remaining(client, sandbox_id):
    shown = await client.expect(200, f"GET /v1/sandboxes/{sandbox_id}")
    assert (await client.expect(200, "GET /v1/sandboxes"))["sandboxes"] == [shown]
    return shown["timeout_remaining_seconds"]


async def assert_wakes_with(client, sandbox_id, seconds):
    assert await remaining(client, sandbox_id) == seconds
    assert (await client.expect(200, f"POST /v1/sandboxes/{sandbox_id}/wake"))["timeout_remaining_seconds"] == seconds


@pytest.mark.parametrize(
    ("status", "route"),
    [(200, "/v1/sandboxes/{}/pause"), (200, "/v1/sandboxes/{}/suspend"), (204, "/sandboxes/{}/pause")],
)
@pytest.mark.parametrize(("seconds", "left"), [(600, 500), (None, None)])
async def test_it_stands_still_while_the_owner_has_stopped_the_sandbox(admin, clock, status, route, seconds, left):
    sandbox_id = await create(admin, timeout_seconds=seconds)
    assert await remaining(admin, sandbox_id) == seconds
    await clock.advance(100.5)
    await admin.expect(status, f"POST {route.format(sandbox_id)}")
    await clock.advance(1000)
    await assert_wakes_with(admin, sandbox_id, left)


async def test_it_keeps_counting_while_the_sandbox_is_suspended_for_idleness(admin, clock):
    sandbox_id = await create(admin, timeout_seconds=600, idle_suspend_seconds=60)
    await clock.advance(200.5)
    assert (await admin.expect(200, f"GET /v1/sandboxes/{sandbox_id}"))["cause"] == "idle"
    await assert_wakes_with(admin, sandbox_id, 400)


@pytest.mark.parametrize(("seconds", "fresh"), [(60, 300), (400, 400)])
async def test_after_the_timeout_has_suspended_it_a_fresh_one_is_left(admin, clock, seconds, fresh):
    sandbox_id = await create(admin, timeout_seconds=seconds, on_timeout="suspend")
    await clock.advance(500)
    await assert_wakes_with(admin, sandbox_id, fresh)


@pytest.mark.settings(max_lifetime_seconds=100)
async def test_a_fresh_timeout_keeps_to_the_servers_limit(admin, clock):
    sandbox_id = await create(admin, timeout_seconds=60, on_timeout="suspend")
    await clock.advance(70)
    await assert_wakes_with(admin, sandbox_id, 100)


@pytest.mark.parametrize(("old", "new"), [(600, 30), (None, 30), (600, None)])
async def test_a_timeout_that_is_changed_during_a_pause_is_left_whole(admin, clock, old, new):
    sandbox_id = await create(admin, timeout_seconds=old)
    await admin.expect(200, f"POST /v1/sandboxes/{sandbox_id}/pause")
    await clock.advance(100)
    await admin.expect(200, f"PATCH /v1/sandboxes/{sandbox_id}", json={"timeout_seconds": new})
    await clock.advance(100)
    await assert_wakes_with(admin, sandbox_id, new)


async def test_a_wake_that_is_under_way_does_not_add_the_time_of_the_pause(admin, clock, worker):
    sandbox_id = await create(admin, timeout_seconds=600)
    await admin.expect(200, f"POST /v1/sandboxes/{sandbox_id}/suspend")
    await clock.advance(1000)
    fault = worker.hang("Wake")
    waking = asyncio.create_task(admin.expect(200, f"POST /v1/sandboxes/{sandbox_id}/wake"))
    await fault.reached.wait()
    assert await remaining(admin, sandbox_id) == 600
    fault.release()
    await waking
