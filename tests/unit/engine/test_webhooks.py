"""Events reach webhooks at least once, and a receiver that is slow or dead holds up nothing else."""

from contextlib import suppress

import pytest

from hullbox.domain.errors import HullboxError
from hullbox.domain.events.lifecycle import EventQuery, EventType
from hullbox.domain.events.webhook import AttemptQuery, Failure
from hullbox.engine.webhooks import dispatcher
from hullbox.engine.webhooks.service import WebhookChanges, WebhookRequest
from tests.harness.in_memory.installation import OTHER_TEAM, TEAM
from tests.harness.in_memory.receivers import SILENT

pytestmark = pytest.mark.settings(pool_size=0)
URL = "https://hook.test/"
SLOW_URL = "https://slow.test/"
SECRET = "a secret that is easy to find"


async def add_webhook(installation, url=URL, types=tuple(EventType), team_id=TEAM):
    return await installation.engine.webhooks.create(team_id, WebhookRequest("name", url, types, SECRET))


def types_at(installation, url=URL):
    return [request.event.type for request in installation.receivers.at(url)]


async def test_a_failure_is_retried_three_times_ten_seconds_apart_across_a_restart(installation, clock):
    await add_webhook(installation, types=(EventType.CREATED,))
    installation.receivers.statuses[URL] = 500
    sandbox = await installation.create()
    await clock.advance(12)
    await installation.restart_engine()
    await clock.advance(100)

    requests = installation.receivers.requests
    assert [round((request.at - sandbox.created_at).total_seconds()) for request in requests] == [0, 10, 20, 30]
    assert len({request.event.id for request in requests}) == 1
    assert len({request.attempt_id for request in requests}) == 4
    assert installation.query("SELECT * FROM webhook_deliveries") == []


async def test_a_silent_receiver_delays_no_sandbox_and_no_other_receiver(installation, clock, monkeypatch):
    monkeypatch.setattr(dispatcher, "MAX_ATTEMPTS_PER_WEBHOOK", 2)
    monkeypatch.setattr(dispatcher, "BUSY_ATTEMPTS", 2)
    await add_webhook(installation, SLOW_URL)
    await add_webhook(installation)
    await add_webhook(installation, "https://other-team.test/", team_id=OTHER_TEAM)
    installation.receivers.statuses[SLOW_URL] = SILENT
    start = clock.now
    sandbox = await installation.create()
    await installation.set_timeout(sandbox, 500)
    await installation.kill(sandbox)
    await clock.settle()

    assert (clock.now - start).total_seconds() < 0.1
    assert types_at(installation) == ["created", "updated", "deleted"]
    assert types_at(installation, SLOW_URL) == ["created", "updated"]
    installation.receivers.statuses[SLOW_URL] = 200
    await clock.advance(21)
    assert sorted(types_at(installation, SLOW_URL)[2:]) == ["created", "deleted", "updated"]
    assert types_at(installation, "https://other-team.test/") == []


async def test_a_crash_loses_neither_a_delivery_that_waits_nor_one_that_is_under_way(installation, clock):
    await add_webhook(installation)
    installation.receivers.statuses[URL] = SILENT
    sandbox = await installation.create()
    with installation.crashing_before_step(2) as steps, suppress(HullboxError):
        await installation.kill(sandbox)
    assert (steps[0], types_at(installation)[0]) == ("commit", "created")
    await installation.crash_engine()
    installation.receivers.requests.clear()
    installation.receivers.statuses.clear()

    await installation.start_engine()
    assert types_at(installation) == ["deleted"]
    await clock.advance(dispatcher.CLAIM_SECONDS)
    assert types_at(installation) == ["deleted", "created"]


async def test_a_disabled_webhook_keeps_what_it_was_owed_and_a_deleted_one_does_not(installation, clock):
    webhooks = installation.engine.webhooks
    kept = await add_webhook(installation, SLOW_URL)
    deleted = await add_webhook(installation, "https://deleted.test/")
    installation.receivers.statuses |= {SLOW_URL: 503, deleted.url: SILENT}
    sandbox = await installation.create()
    await webhooks.update(TEAM, kept.id, WebhookChanges(is_enabled=False))
    await webhooks.delete(TEAM, deleted.id)
    await installation.kill(sandbox)
    await clock.advance(60)
    assert len(installation.receivers.requests) == 2

    await webhooks.update(TEAM, kept.id, WebhookChanges(url=URL, secret="new", is_enabled=True))
    await clock.settle()
    assert [(request.event.type, request.secret) for request in installation.receivers.at(URL)] == [("created", "new")]


async def test_a_secret_is_stored_encrypted_and_outlives_a_rotation_of_the_key(installation):
    webhook = await add_webhook(installation)
    await installation.engine.credentials.rotate_key()
    await installation.restart_engine()
    await installation.create()
    assert [request.secret for request in installation.receivers.requests] == [SECRET]
    stored = b"".join(path.read_bytes() for path in installation.layout.root.rglob("*") if path.is_file())
    assert (URL.encode() in stored, SECRET.encode() in stored) == (True, False)

    installation.query("UPDATE webhooks SET encrypted_secret = ?", webhook.encrypted_secret)  # Its key is gone.
    await installation.create()
    (latest,) = await installation.engine.webhooks.attempts(TEAM, webhook.id, AttemptQuery(limit=1))
    assert (latest.attempts[0].outcome.failure, len(installation.receivers.requests)) == (Failure.SECRET, 1)


@pytest.mark.settings(pool_size=0, event_retention_days=10)
async def test_events_and_attempts_are_kept_for_the_retention_and_no_longer(installation, clock):
    await add_webhook(installation)
    await installation.kill(await installation.create())
    survivor = await installation.create(idle_seconds=0)
    history = installation.engine.event_history
    await clock.jump(9 * 86400)
    assert len(await history.find(TEAM, EventQuery(limit=10))) == 3

    await clock.jump(2 * 86400)
    assert await history.find(TEAM, EventQuery(limit=10)) == []
    assert installation.query("SELECT * FROM webhook_attempts") == []
    now = int(clock.now.timestamp())
    assert [step.most_running for step in await history.activity(TEAM, now, now, 5)] == [1]
    await installation.kill(survivor)
