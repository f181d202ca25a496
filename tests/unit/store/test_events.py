"""Tests the stores of lifecycle events and webhooks, on SQLite and on PostgreSQL."""

import asyncio
from dataclasses import replace
from datetime import timedelta
from unittest import mock

import pytest

from hullbox.domain.errors import UnavailableError
from hullbox.domain.events.activity import StepChanges
from hullbox.domain.events.lifecycle import EventQuery, EventType
from hullbox.domain.events.webhook import Attempt, AttemptQuery, AttemptTotals, Failure, Outcome, Webhook
from hullbox.domain.sandboxes.sandbox import EndReason, Event, Idempotency
from hullbox.domain.storage import Kind
from hullbox.store.events.attempts import AttemptStore
from hullbox.store.events.deliveries import DeliveryStore
from hullbox.store.events.history import LifecycleEventStore
from hullbox.store.events.webhooks import WebhookStore
from hullbox.store.inventory import InventoryStore
from hullbox.store.sandboxes import SandboxStore
from hullbox.store.teams import TeamStore
from tests.harness.records import NOW, a_sandbox

WEBHOOK = Webhook("w", "t", "name", "https://hook.test/", (EventType.CREATED,), True, b"\x01\x00", NOW)
CREATED = Event(NOW, "info", "Sandbox created", kind="created")
DELETED = Event(NOW + timedelta(seconds=5), "info", "Sandbox killed", kind="deleted")
LATER = NOW + timedelta(seconds=15)
STEP = int(NOW.timestamp())


def test_events_are_stored_with_their_changes_and_delivered_through_a_shared_queue(on_database):
    async def scenario(database, *others):
        sandboxes = SandboxStore(database)
        history = LifecycleEventStore(database)
        await WebhookStore(database).add(WEBHOOK)
        created = [a_sandbox() for _ in range(4)]
        for sandbox in created:
            await sandboxes.add(sandbox, CREATED)

        # A change is not stored without its event, and a repeated delete has no second event.
        fault = mock.patch("hullbox.store.rules.lifecycle_events.append", side_effect=UnavailableError("full"))
        with fault, pytest.raises(UnavailableError):
            await sandboxes.mark_deleting(created[0].id, EndReason.KILLED, DELETED)
        assert (await sandboxes.get(created[0].id)).is_running
        for _ in range(2):
            await sandboxes.mark_deleting(created[0].id, EndReason.KILLED, DELETED)
        assert [event.type for event in await history.find("t", EventQuery(10))] == ["deleted"] + ["created"] * 4
        assert await history.running_at("t", STEP + 1) == 4
        changes = await history.changes_by_step("t", STEP, STEP + 10, 5)
        assert changes == {STEP: StepChanges(4, 4, 4), STEP + 5: StepChanges(0, 3, 3)}

        # Replicas that claim at once get different deliveries, and a claim that has run out can be taken again.
        queue = DeliveryStore(database)
        claims = await asyncio.gather(*(DeliveryStore(other).claim({"w": 2}, NOW, LATER) for other in others))
        claimed = sorted(delivery.event.sandbox_id for claim in claims for delivery in claim)
        assert claimed == sorted(sandbox.id for sandbox in created)
        assert await queue.next_due() == {"w": LATER}
        first, second = await queue.claim({"w": 2}, LATER, LATER + timedelta(seconds=15))
        assert first.webhook == WEBHOOK

        failure = Outcome(Failure.STATUS, "No", 500, {"a": "b"}, "\0é")
        failed = Attempt("a", "w", first.event_number, NOW, 10, WEBHOOK.url, failure)
        succeeded = Attempt("b", "w", second.event_number, LATER, 30, WEBHOOK.url, Outcome(status=204))
        for _ in range(2):
            await queue.record([(failed, NOW), (succeeded, None), (replace(failed, id="c", webhook_id="gone"), None)])
        (retried,) = await queue.claim({"w": 9}, NOW, LATER)
        assert (retried.event, retried.failed_attempts) == (first.event, 1)

        attempts = AttemptStore(database)
        (group,) = await attempts.find("w", AttemptQuery(9, has_failed=True, event_types=(EventType.CREATED,)))
        assert group.attempts == [failed]
        assert await attempts.totals("w", NOW, LATER, 60) == [AttemptTotals(STEP - 5, 2, 1, 10, 30, 40)]
        await attempts.purge(keep_per_webhook=1)
        assert [group.attempts for group in await attempts.find("w", AttemptQuery(9))] == [[succeeded]]

        await WebhookStore(database).reencrypt(lambda webhook: b"new")
        await WebhookStore(database).remove(WEBHOOK)
        assert (await queue.next_due(), await attempts.find("w", AttemptQuery(9))) == ({}, [])
        await history.purge(NOW, keep_per_team=1)
        assert [event.type for event in await history.find("t", EventQuery(10))] == ["deleted"]

        await WebhookStore(database).add(WEBHOOK)
        await sandboxes.add(last := a_sandbox(idempotency=Idempotency("key", "digest")), CREATED)
        for sandbox in [*created, last]:
            await sandboxes.mark_deleted(sandbox.id, LATER)

        # A prune of the logs spares lifecycle events and their deliveries, and the team's deletion does not.
        inventory = InventoryStore(database)
        await inventory.remove(Kind.LOGS, [item.name for item in await inventory.logs()])
        assert (await inventory.logs(), await sandboxes.events(last.id)) == ([], [])
        assert await sandboxes.get(created[1].id) is None
        assert await sandboxes.with_idempotency_key("t", "key") is None
        assert [delivery.event.sandbox_id for delivery in await queue.claim({"w": 9}, NOW, LATER)] == [last.id]
        await TeamStore(database).remove("t")
        assert (await WebhookStore(database).of_team("t"), await history.find("t", EventQuery(10))) == ([], [])

    on_database(scenario)
