"""Signs and checks the two values that admit a browser to one private port: a link's ticket, and the cookie for it.

Both have the form `v1.EXPIRY.SIGNATURE`. The key is the sandbox's traffic token, so every replica can check them, and
nothing has to be stored. The token cannot be worked out from them.
"""

import hashlib
import hmac
import re
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import Enum

LINK_PATH = "/.hullbox/open"
"""On a private port's host name, the front end answers this path itself."""
TICKET_PARAMETER = "ticket"

_FORMAT = re.compile(r"v1\.(?P<expiry>[0-9]{1,12})\.[0-9a-f]{64}")


class PassKind(Enum):
    """Says what a signed value is for. Neither kind works as the other."""

    TICKET = "ticket"
    COOKIE = "cookie"


LIFETIME_SECONDS = {PassKind.TICKET: 60, PassKind.COOKIE: 8 * 3600}


@dataclass(frozen=True)
class PortSigner:
    """Signs and checks the values for one port of one sandbox."""

    sandbox_id: str
    port: int
    traffic_token: str = field(repr=False)

    def issue(self, kind: PassKind, now: datetime) -> tuple[str, datetime]:
        """Return a new value, and the time at which it expires."""
        expiry = int(now.timestamp()) + LIFETIME_SECONDS[kind]
        return self._sign(kind, expiry), datetime.fromtimestamp(expiry, UTC)

    def accepts(self, kind: PassKind, value: str, now: datetime) -> bool:
        """Tell whether the value was issued for this port, and has not expired."""
        parts = _FORMAT.fullmatch(value)
        if parts is None:
            return False
        expiry = int(parts["expiry"])
        return hmac.compare_digest(value, self._sign(kind, expiry)) and now.timestamp() < expiry

    def _sign(self, kind: PassKind, expiry: int) -> str:
        message = f"hullbox port {kind.value} v1 {self.sandbox_id} {self.port} {expiry}"
        signature = hmac.new(self.traffic_token.encode(), message.encode(), hashlib.sha256)
        return f"v1.{expiry}.{signature.hexdigest()}"
