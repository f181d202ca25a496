"""Admits a browser to a private port, since a browser cannot send the header with the traffic token.

A link carries a ticket, which is exchanged for a cookie. A browser also sends that cookie with the requests of other
sandboxes' pages, because their host names are of the same site. So the cookie counts only in a request that no other
origin has made.
"""

import base64
import hashlib
from datetime import UTC, datetime

from starlette.datastructures import Headers, QueryParams
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.types import Message, Scope, Send

from hullbox.domain.access.port_passes import LIFETIME_SECONDS, LINK_PATH, TICKET_PARAMETER, PassKind, PortSigner
from hullbox.domain.errors import ForbiddenError
from hullbox.http_proxy.headers import Headers as RawHeaders

COOKIE = "hullbox_port"

# With this referrer policy, `Referer` does not show the ticket to the guest.
_TICKET_REPLY_HEADERS = {"cache-control": "no-store", "referrer-policy": "origin"}
# The guest's page can read the previous page's URL in `navigation.activation`, so that loses its ticket first.
_REDIRECT_SCRIPT = 'history.replaceState(null, "", location.pathname); location.replace("/")'
_REDIRECT_PAGE = (
    '<!doctype html><meta name="color-scheme" content="light dark"><title>Opening the port</title>'
    f'<script>{_REDIRECT_SCRIPT}</script><noscript><meta http-equiv="refresh" content="0; url=/"></noscript>'
)
_SCRIPT_HASH = base64.b64encode(hashlib.sha256(_REDIRECT_SCRIPT.encode()).digest()).decode()
_REDIRECT_PAGE_POLICY = {
    "content-security-policy": f"default-src 'none'; script-src 'sha256-{_SCRIPT_HASH}'; frame-ancestors 'none'"
}


class BrowserRequest:
    """Examines one request for a private port, for a ticket or a cookie."""

    def __init__(self, scope: Scope, signer: PortSigner) -> None:
        self._scope = scope
        self._signer = signer
        self._headers = Headers(scope=scope)
        self._host = self._headers.get("host", "").lower()
        self._is_https = self._headers.get("x-forwarded-proto", scope["scheme"]) == "https"
        # A request that is routed by headers has the API's own origin, where no port may have a cookie.
        self._is_on_own_host = self._host.startswith(f"{signer.port}-{signer.sandbox_id}.")

    @property
    def follows_link(self) -> bool:
        return self._is_on_own_host and self._scope["path"] == LINK_PATH

    @property
    def has_cookie(self) -> bool:
        return self._is_on_own_host and bool(self._cookies())

    def exchange_ticket(self) -> Response:
        """Return the reply that sets the cookie and leads to `/`, or raise ForbiddenError."""
        now = datetime.now(UTC)
        ticket = QueryParams(self._scope["query_string"]).get(TICKET_PARAMETER, "")
        if not self._signer.accepts(PassKind.TICKET, ticket, now):
            raise ForbiddenError("This link has expired, or is not for this port. Ask for a new one.")
        reply: Response
        if self._is_from_no_other_origin():
            reply = RedirectResponse("/", 303, _TICKET_REPLY_HEADERS)
        else:
            # After an HTTP redirect, the request would still be that of the page with the link, as would each reload.
            # A page that redirects makes it this origin's own, so no other navigation has to be let in.
            reply = HTMLResponse(_REDIRECT_PAGE, headers=_TICKET_REPLY_HEADERS | _REDIRECT_PAGE_POLICY)
        value, _ = self._signer.issue(PassKind.COOKIE, now)
        reply.set_cookie(COOKIE, value, LIFETIME_SECONDS[PassKind.COOKIE], secure=self._is_https, httponly=True)
        return reply

    def require_cookie(self) -> None:
        """Raise ForbiddenError unless the request's cookie admits it."""
        now = datetime.now(UTC)
        # Another sandbox's page can add a cookie of the same name for the whole domain, so any one may be ours.
        if not any(self._signer.accepts(PassKind.COOKIE, value, now) for value in self._cookies()):
            raise ForbiddenError("This sandbox is private, and your access to this port has expired. Open a new link.")
        if not self._is_from_no_other_origin():
            raise ForbiddenError("This sandbox is private, and only its own pages may use this port. Open a new link.")
        if "service-worker" in self._headers:
            raise ForbiddenError("A private port cannot have a service worker, which would see the next link's ticket")

    def _cookies(self) -> list[str]:
        pairs = (pair.partition("=") for header in self._headers.getlist("cookie") for pair in header.split(";"))
        return [value.strip() for name, _, value in pairs if name.strip() == COOKIE]

    def _is_from_no_other_origin(self) -> bool:
        """Tell whether the port's own page, or the user, has made the request."""
        own_origin = f"{'https' if self._is_https else 'http'}://{self._host}"
        origin = self._headers.get("origin")
        if site := self._headers.get("sec-fetch-site"):
            # A page's own form has the origin "null" if the page sends no referrer.
            return site in ("same-origin", "none") and origin in (None, "null", own_origin)
        if origin is not None:
            return origin == own_origin
        if referrer := self._headers.get("referer"):
            return referrer.startswith(f"{own_origin}/")
        # Browsers send Sec-Fetch-Site only to these origins. Elsewhere, any page can leave out all three headers.
        return self._is_https or self._host.partition(":")[0].endswith(".localhost")


def without_cookie(headers: RawHeaders) -> RawHeaders:
    """Return a request's headers without our cookie. The guest's own cookies stay as they are."""
    kept = []
    for name, value in headers:
        if name.lower() != b"cookie":
            kept.append((name, value))
        elif others := [pair for pair in value.split(b";") if pair.partition(b"=")[0].strip() != COOKIE.encode()]:
            kept.append((name, b";".join(others).strip()))
    return kept


def for_own_origin_only(send: Send) -> Send:
    """Mark the response to a request with the cookie, so that no cache gives it to another page or another visitor."""

    async def send_with_headers(message: Message) -> None:
        if message["type"] == "http.response.start":
            policy = b"cross-origin-resource-policy"
            message["headers"] = [
                *(header for header in message["headers"] if header[0].lower() != policy),
                (policy, b"same-origin"),
                (b"vary", b"Cookie, Origin, Sec-Fetch-Site"),
            ]
        await send(message)

    return send_with_headers
