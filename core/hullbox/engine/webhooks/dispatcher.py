"""Claims the deliveries that are due, makes an attempt at each, and records how it ended."""

import logging
import time
import uuid
from collections import Counter
from datetime import UTC, datetime, timedelta

from hullbox.domain.errors import HullboxError
from hullbox.domain.events.webhook import ATTEMPT_SECONDS, Attempt, Delivery, Failure, Outcome
from hullbox.engine.coordinator import Topic
from hullbox.engine.credentials.keyring import Keyring
from hullbox.engine.dependencies import EngineDependencies
from hullbox.engine.webhooks.sender import WebhookSender
from hullbox.store.events.deliveries import DeliveryStore, FinishedAttempt
from hullbox.tasks.background import BackgroundTasks
from hullbox.tasks.timer import WakeupTimer

log = logging.getLogger(__name__)

CLAIM_SECONDS = ATTEMPT_SECONDS + 5
"""If an attempt has not been recorded this long after its claim, it counts as lost, and is made again."""
MAX_ATTEMPTS_PER_WEBHOOK = 16
"""One process has at most this many attempts under way for one webhook."""
BUSY_ATTEMPTS = 1024
"""With this many attempts under way, a process allows each webhook only one. So slow receivers never block another."""

# Sandboxes wait for the database while these are written, so each transaction is kept short.
_WEBHOOKS_PER_CLAIM = 16
_ATTEMPTS_PER_RECORD = 32
_CONTENDED_SECONDS = 1
_NO_SECRET = Outcome(Failure.SECRET, "The server cannot decrypt the webhook's secret. Set the secret again.")


class WebhookDispatcher:
    """Delivers events at least once. Every replica has one, and they share nothing but the queue in the database.

    Each attempt is a task of its own, which never uses the database. Only `dispatch` does, one transaction at a time.
    """

    def __init__(self, dependencies: EngineDependencies, keyring: Keyring, sender: WebhookSender) -> None:
        self._store = DeliveryStore(dependencies.database)
        self._retry_seconds = dependencies.settings.webhook_retry_seconds
        self._counters = dependencies.counters
        self._keyring = keyring
        self._sender = sender
        self._tasks = BackgroundTasks()
        self._under_way: Counter[str] = Counter()
        """This counts each webhook's attempts from their claim until they are recorded."""
        self._finished: list[FinishedAttempt] = []
        self.timer = WakeupTimer()
        for topic in (Topic.DELIVERY_DUE, Topic.MISSED):
            dependencies.coordinator.listen(topic, lambda _: self.timer.set_in())

    async def dispatch(self) -> None:
        """Record the attempts that have ended, start those that are due, and set the timer for the next."""
        await self._record_finished()
        next_due = await self._store.next_due()
        now = datetime.now(UTC)
        for due_at in next_due.values():
            if due_at > now:
                self.timer.set(due_at)
        due_ids = [webhook_id for webhook_id, due_at in next_due.items() if due_at <= now]
        for index in range(0, len(due_ids), _WEBHOOKS_PER_CLAIM):
            await self._start_attempts(due_ids[index : index + _WEBHOOKS_PER_CLAIM])

    async def close(self) -> None:
        """Abandon the attempts under way, which are made again later. Call this after the last `dispatch`."""
        await self._tasks.cancel_all()
        await self._record_finished()

    async def _record_finished(self) -> None:
        while batch := self._finished[:_ATTEMPTS_PER_RECORD]:
            await self._store.record(batch)
            del self._finished[: len(batch)]
            self._under_way -= Counter(attempt.webhook_id for attempt, _ in batch)

    async def _start_attempts(self, webhook_ids: list[str]) -> None:
        allowed = MAX_ATTEMPTS_PER_WEBHOOK if self._under_way.total() < BUSY_ATTEMPTS else 1
        room = {webhook_id: allowed - self._under_way[webhook_id] for webhook_id in webhook_ids}
        limits = {webhook_id: count for webhook_id, count in room.items() if count > 0}
        if not limits:
            return  # The end of an attempt sets the timer.
        now = datetime.now(UTC)
        deliveries = await self._store.claim(limits, now, now + timedelta(seconds=CLAIM_SECONDS))
        for delivery in deliveries:
            self._under_way[delivery.webhook.id] += 1
            self._tasks.start(self._attempt(delivery))
        # Look again, to learn when these webhooks are next due. If nothing was claimed, another replica is claiming.
        self.timer.set_in(0 if deliveries else _CONTENDED_SECONDS)

    async def _attempt(self, delivery: Delivery) -> None:
        webhook = delivery.webhook
        attempt_id = str(uuid.uuid4())
        started_at = datetime.now(UTC)
        started = time.monotonic()
        outcome = await self._send(delivery, attempt_id)
        duration_ms = round((time.monotonic() - started) * 1000)

        self._counters.webhook_attempts.labels(outcome.failure or "delivered").inc()
        retry_at = None
        if outcome.failure and delivery.failed_attempts < len(self._retry_seconds):
            retry_at = datetime.now(UTC) + timedelta(seconds=self._retry_seconds[delivery.failed_attempts])
        elif outcome.failure:
            self._counters.webhook_events_dropped.inc()
            log.info("Gave up sending event %s to webhook %s: %s", delivery.event.id, webhook.id, outcome.message)
        attempt = Attempt(attempt_id, webhook.id, delivery.event_number, started_at, duration_ms, webhook.url, outcome)
        self._finished.append((attempt, retry_at))
        self.timer.set_in()

    async def _send(self, delivery: Delivery, attempt_id: str) -> Outcome:
        """Make the request. Even a fault of the server's own is an outcome, or the delivery would never end."""
        webhook = delivery.webhook
        try:
            secret = self._keyring.decrypt(webhook.encrypted_secret, webhook.purpose)
            return _NO_SECRET if secret is None else await self._sender.send(delivery, attempt_id, secret)
        except Exception as error:
            log.error("Cannot send to webhook %s: %s", webhook.id, error, exc_info=not isinstance(error, HullboxError))
            return Outcome(Failure.CONNECTION, "The server failed to send the request. Its log has the cause.")
