"""Stands in for the receivers of webhooks, as the engine's `WebhookSender`. It opens no socket."""

import asyncio
from dataclasses import dataclass
from datetime import UTC, datetime

from hullbox.domain.events.lifecycle import LifecycleEvent
from hullbox.domain.events.webhook import ATTEMPT_SECONDS, Failure, Outcome

SILENT = "silent"


@dataclass(frozen=True)
class Received:
    at: datetime
    url: str
    event: LifecycleEvent
    attempt_id: str
    secret: str


class InMemoryReceivers:
    """Records every request. A URL replies with 200, unless `statuses` gives it another status or `SILENT`."""

    def __init__(self):
        self.requests = []
        self.statuses = {}

    def at(self, url):
        return [request for request in self.requests if request.url == url]

    async def check(self, url):
        pass

    async def send(self, delivery, attempt_id, secret):
        url = delivery.webhook.url
        self.requests.append(Received(datetime.now(UTC), url, delivery.event, attempt_id, secret))
        status = self.statuses.get(url, 200)
        if status == SILENT:
            await asyncio.sleep(ATTEMPT_SECONDS)
            return Outcome(Failure.TIMEOUT, "No reply")
        if status == 200:
            return Outcome(status=200, headers={"server": "test"}, body="thanks")
        return Outcome(Failure.STATUS, f"Status {status}", status, {}, "")
