"""Creates, changes and deletes webhooks. A secret goes in, and comes out only to sign a request."""

import uuid
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial

from hullbox.domain.errors import NotFoundError
from hullbox.domain.events.lifecycle import EventType
from hullbox.domain.events.url import parse_webhook_url
from hullbox.domain.events.webhook import AttemptQuery, AttemptTotals, EventAttempts, Webhook
from hullbox.engine.coordinator import Topic
from hullbox.engine.credentials.keyring import Keyring
from hullbox.engine.dependencies import EngineDependencies
from hullbox.engine.webhooks.sender import WebhookSender
from hullbox.store.events.attempts import AttemptStore
from hullbox.store.events.webhooks import WebhookStore

MAX_ATTEMPTS_KEPT = 100_000
"""Each webhook keeps the records of this many of its latest attempts."""


@dataclass(frozen=True)
class WebhookRequest:
    """Holds what a caller gives to create a webhook."""

    name: str
    url: str
    event_types: tuple[EventType, ...]
    secret: str = field(repr=False)
    is_enabled: bool = True


@dataclass(frozen=True)
class WebhookChanges:
    """Holds what a caller gives to change a webhook. A field that is None stays as it is."""

    name: str | None = None
    url: str | None = None
    event_types: tuple[EventType, ...] | None = None
    secret: str | None = field(default=None, repr=False)
    is_enabled: bool | None = None


class WebhookService:
    """Manages a team's webhooks, and shows what has been sent to them."""

    def __init__(self, dependencies: EngineDependencies, keyring: Keyring, sender: WebhookSender) -> None:
        self._coordinator = dependencies.coordinator
        self._tasks = dependencies.tasks
        # The keyring needs this lock, so that no key is dropped between encrypting a secret and storing it.
        self._lock = partial(dependencies.coordinator.lock, "credentials")
        self._store = WebhookStore(dependencies.database)
        self._attempts = AttemptStore(dependencies.database)
        self._keyring = keyring
        self._sender = sender
        self.of_team = self._store.of_team

    async def get(self, team_id: str, webhook_id: str) -> Webhook:
        for webhook in await self._store.of_team(team_id):
            if webhook.id == webhook_id.lower():
                return webhook
        raise NotFoundError(f"Webhook {webhook_id[:100]!r} was not found")

    async def create(self, team_id: str, request: WebhookRequest) -> Webhook:
        await self._sender.check(parse_webhook_url(request.url))
        without_secret = Webhook(
            id=str(uuid.uuid4()),
            team_id=team_id,
            name=request.name,
            url=request.url,
            event_types=request.event_types,
            is_enabled=request.is_enabled,
            encrypted_secret=b"",
            created_at=datetime.now(UTC),
        )

        async def create() -> Webhook:
            async with self._lock():
                webhook = self._with_secret(without_secret, request.secret)
                await self._store.add(webhook)
            return webhook

        return await self._tasks.finish(create())

    async def update(self, team_id: str, webhook_id: str, changes: WebhookChanges) -> Webhook:
        """Change a webhook. The deliveries that it is owed go to its new URL, signed with its new secret."""
        if changes.url is not None:
            await self._sender.check(parse_webhook_url(changes.url))
        fields = {name: value for name, value in vars(changes).items() if value is not None and name != "secret"}

        async def update() -> Webhook:
            async with self._lock():
                webhook = replace(await self.get(team_id, webhook_id), **fields)
                if changes.secret is not None:
                    webhook = self._with_secret(webhook, changes.secret)
                await self._store.save(webhook)
            if changes.is_enabled:
                self._coordinator.notify(Topic.DELIVERY_DUE)
            return webhook

        return await self._tasks.finish(update())

    async def delete(self, team_id: str, webhook_id: str) -> None:
        webhook = await self.get(team_id, webhook_id)
        await self._tasks.finish(self._store.remove(webhook))

    async def attempts(self, team_id: str, webhook_id: str, query: AttemptQuery) -> list[EventAttempts]:
        webhook = await self.get(team_id, webhook_id)
        return await self._attempts.find(webhook.id, query)

    async def totals(
        self, team_id: str, webhook_id: str, start: datetime, end: datetime, step_seconds: int
    ) -> list[AttemptTotals]:
        webhook = await self.get(team_id, webhook_id)
        return await self._attempts.totals(webhook.id, start, end, step_seconds)

    async def reencrypt(self) -> None:
        """Encrypt every secret with the keyring's newest key. The caller holds the keyring's lock."""

        def encrypt_again(webhook: Webhook) -> bytes:
            secret = self._keyring.decrypt(webhook.encrypted_secret, webhook.purpose)
            return webhook.encrypted_secret if secret is None else self._keyring.encrypt(secret, webhook.purpose)

        await self._store.reencrypt(encrypt_again)

    async def purge(self) -> None:
        await self._attempts.purge(MAX_ATTEMPTS_KEPT)

    def _with_secret(self, webhook: Webhook, secret: str) -> Webhook:
        return replace(webhook, encrypted_secret=self._keyring.encrypt(secret, webhook.purpose))
