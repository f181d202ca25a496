"""Defines what the engine needs in order to reach a webhook's receiver."""

from typing import Protocol

from hullbox.domain.events.url import WebhookUrl
from hullbox.domain.events.webhook import Delivery, Outcome


class WebhookSender(Protocol):
    """Writes, signs and sends the request for a delivery. The engine knows neither its format nor the address rules."""

    async def check(self, url: WebhookUrl) -> None:
        """Raise InvalidError if it is clear without a DNS lookup that the URL may not be reached."""

    async def send(self, delivery: Delivery, attempt_id: str, secret: str) -> Outcome:
        """Make one attempt, and return within `ATTEMPT_SECONDS`."""
