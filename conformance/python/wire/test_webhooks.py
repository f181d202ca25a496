"""These webhooks are disabled, since the server under test may have no way to reach a receiver here."""

import uuid

import pytest

from support.target import own_name, unique
from support.wire import api, body, refusal

SECRET = unique() * 3
FIELDS = {"url": "https://receiver.invalid/hook", "events": ["sandbox.lifecycle.killed"], "enabled": False}


@pytest.fixture
def webhook():
    created = body(api.post("/events/webhooks", json=FIELDS | {"name": own_name(), "signatureSecret": SECRET}), 201)
    yield created
    api.delete(f"/events/webhooks/{created['id']}")


def test_a_webhook_is_created_read_changed_and_deleted(webhook):
    path = f"/events/webhooks/{uuid.UUID(webhook['id'])}"
    assert webhook.keys() == {"id", "teamId", "name", "createdAt", *FIELDS}
    assert webhook.items() >= FIELDS.items()
    assert body(api.get(path)) == webhook
    assert webhook in body(api.get("/events/webhooks"))

    changes = {"events": ["sandbox.lifecycle.created", "sandbox.lifecycle.paused"], "name": own_name()}
    assert body(api.patch(path, json=changes | {"signatureSecret": SECRET[::-1]})) == webhook | changes
    assert body(api.get(path)) == webhook | changes

    deleted = api.delete(path)
    assert (deleted.status_code, deleted.content) == (200, b"")
    assert [refusal(api.get(path)), refusal(api.patch(path, json=changes)), refusal(api.delete(path))] == [404] * 3


def test_a_new_webhook_has_no_deliveries(webhook):
    path = f"/events/webhooks/{webhook['id']}"
    assert body(api.get(f"{path}/deliveries")) == {"data": [], "nextCursor": None}
    stats = body(api.get(f"{path}/stats"))
    assert (stats["total"], stats["failed"], stats["durationMs"].keys()) == (0, 0, {"minimum", "average", "maximum"})


def test_a_bad_change_is_refused_and_changes_nothing(webhook):
    path = f"/events/webhooks/{webhook['id']}"
    for change in ({"url": "not a URL"}, {"events": "sandbox.lifecycle.killed"}):
        assert refusal(api.patch(path, json=change | {"name": own_name()})) == 400
    assert body(api.get(path)) == webhook
