"""Joins E2B's format for webhooks to the gateway's client, which gives the engine its `WebhookSender`."""

import asyncio
from typing import TYPE_CHECKING

from hullbox.config.settings import Settings
from hullbox.domain.errors import InvalidError
from hullbox.domain.events.url import WebhookUrl, parse_webhook_url
from hullbox.domain.events.webhook import Delivery, Outcome
from hullbox.e2b.rest.events.formats import signed_request

if TYPE_CHECKING:
    from hullbox.gateway.webhooks.client import WebhookClient


class E2bWebhookSender:
    """Sends events as E2B does. Create it before giving up root.

    Its client takes long to import and to load, and many servers have no webhook, so that waits for the first use.
    """

    def __init__(self, settings: Settings, own_port: int) -> None:
        self._settings = settings
        self._own_port = own_port
        self._loading = asyncio.Lock()
        # Only root may be able to read this file.
        self._client = self._new_client() if settings.egress_extra_roots_path else None

    async def check(self, url: WebhookUrl) -> None:
        client = await self._loaded_client()
        if reason := client.why_refused(url):
            raise InvalidError(f"url: {reason}")

    async def send(self, delivery: Delivery, attempt_id: str, secret: str) -> Outcome:
        client = await self._loaded_client()
        headers, body = signed_request(delivery, attempt_id, secret)
        return await client.post(parse_webhook_url(delivery.webhook.url), headers, body)

    async def _loaded_client(self) -> "WebhookClient":
        async with self._loading:
            if self._client is None:
                self._client = await asyncio.to_thread(self._new_client)
            return self._client

    def _new_client(self) -> "WebhookClient":
        from hullbox.gateway.webhooks.client import WebhookClient

        return WebhookClient(self._settings, self._own_port)
