"""Posts one request to a webhook's receiver."""

import asyncio
import json
import logging
import socket
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from ipaddress import IPv4Address

import dns.exception
import h11

from hullbox.config.settings import Settings
from hullbox.domain.errors import HostError
from hullbox.domain.events.url import WebhookUrl
from hullbox.domain.events.webhook import ATTEMPT_SECONDS, Failure, Outcome
from hullbox.gateway.policy.addresses import is_on_this_host
from hullbox.gateway.policy.refusal import EgressRefusalError
from hullbox.gateway.proxy.sockets import Stream
from hullbox.gateway.proxy.upstream import HTTP1_ONLY, UpstreamDialer
from hullbox.gateway.webhooks.policy import WebhookPolicy
from hullbox.http_proxy.http1 import Http1Peer
from hullbox.http_proxy.streams import Readable

log = logging.getLogger(__name__)

MAX_READ_BYTES = 64 * 1024
"""No more than this is read from a receiver."""
MAX_KEPT_BYTES = 4096
"""This much of a reply's body is kept, and as much of its headers."""
_MAX_ADDRESSES = 8
_HOSTS_FILE = "/etc/hosts"
_LOOPBACK = IPv4Address("127.0.0.1")


class _AttemptError(Exception):
    """An attempt has failed before the receiver replied."""

    def __init__(self, failure: Failure, message: str) -> None:
        super().__init__(message)
        self.failure = failure


class WebhookClient:
    """Makes a new connection for each request, to an address that it has just checked. It follows no redirect."""

    def __init__(self, settings: Settings, own_port: int, timeout_seconds: float = ATTEMPT_SECONDS) -> None:
        """This blocks while it loads the certificate authorities, from files that may be root's alone."""
        self._policy = WebhookPolicy(settings.egress_deny, settings.webhook_allow_private, own_port)
        self._timeout_seconds = timeout_seconds
        try:
            self._dialer = UpstreamDialer(settings)
        except HostError as error:
            # In a cluster, the file may be only on the workers.
            log.warning("Webhooks trust only the system's certificate authorities. %s", error)
            settings = settings.model_copy(update={"egress_extra_roots_path": None})
            self._dialer = UpstreamDialer(settings)
        self._direct_dialer = self._dialer
        if settings.egress_proxy:
            self._direct_dialer = UpstreamDialer(settings.model_copy(update={"egress_proxy": None}))

    def why_refused(self, url: WebhookUrl) -> str | None:
        """Return the reason why the URL may not be reached, if that is clear without a DNS lookup."""
        return self._why_refused(url, _known_addresses(url))

    async def post(self, url: WebhookUrl, headers: Mapping[str, str], body: bytes) -> Outcome:
        """Send the request. Once a status has arrived it decides the outcome, whatever becomes of the reply's body."""
        outcome = None
        reply_body = bytearray()
        try:
            with ExitStack() as undo:
                async with asyncio.timeout(self._timeout_seconds):
                    peer = await self._connect(url, undo)
                    outcome = await _exchange_heads(peer, url, headers, body)
                    while len(reply_body) < MAX_KEPT_BYTES and isinstance(data := await peer.receive(), h11.Data):
                        reply_body += data.data
        except (_AttemptError, EgressRefusalError, OSError, h11.RemoteProtocolError) as error:
            if outcome is None:
                return self._outcome_of(error)
        return replace(outcome, body=_kept_text(reply_body))

    def _outcome_of(self, error: Exception) -> Outcome:
        match error:
            case _AttemptError():
                return Outcome(error.failure, str(error))
            case TimeoutError():
                return Outcome(Failure.TIMEOUT, f"The receiver did not reply within {self._timeout_seconds:g} s")
            case EgressRefusalError():
                return Outcome(Failure.CONNECTION, f"Cannot reach the receiver: {error}")
            case h11.RemoteProtocolError():
                return Outcome(Failure.CONNECTION, "The receiver's reply is missing, is not HTTP, or is too long")
            case _:
                return Outcome(Failure.CONNECTION, "The connection to the receiver broke")

    def _why_refused(self, url: WebhookUrl, addresses: Iterable[IPv4Address]) -> str | None:
        for address in addresses:
            if reason := self._policy.why_refused(url.host, address, url.port, is_on_host=is_on_this_host(address)):
                return f"Webhooks may not reach {url.authority}: {reason}"
        return None

    async def _connect(self, url: WebhookUrl, undo: ExitStack) -> Http1Peer:
        addresses = _known_addresses(url) or await self._look_up(url.host)
        if reason := self._why_refused(url, addresses):
            raise _AttemptError(Failure.REFUSED, reason)
        with await self._dial_any(addresses, url.port) as raw:
            if url.is_tls:
                stream = await self._dialer.start_tls(raw, url.host, HTTP1_ONLY)
            else:
                stream = await Stream.over(raw)
            undo.callback(stream.abort)
        reader = _LimitedReader(stream.reader)
        return Http1Peer(h11.CLIENT, reader, stream.writer, max_header_bytes=MAX_READ_BYTES, chunk_bytes=MAX_KEPT_BYTES)

    async def _look_up(self, name: str) -> list[IPv4Address]:
        """Ask DNS from the event loop. The system's resolver would hold one of a few threads for each slow name."""
        try:
            answer = await self._dialer.resolver.resolve(name, "A")
        except dns.exception.DNSException:
            raise _AttemptError(Failure.LOOKUP, f"No IPv4 address was found for {name}") from None
        return [IPv4Address(str(record)) for record in answer][:_MAX_ADDRESSES]

    async def _dial_any(self, addresses: list[IPv4Address], port: int) -> socket.socket:
        """Try the addresses in order. A silent one gets only its share of the time, so that the next is tried too."""
        for address in addresses[:-1]:
            with suppress(EgressRefusalError, TimeoutError):
                async with asyncio.timeout(self._timeout_seconds / (len(addresses) + 1)):
                    return await self._dial(address, port)
        return await self._dial(addresses[-1], port)

    async def _dial(self, address: IPv4Address, port: int) -> socket.socket:
        # The operator's proxy leads to the internet, and not to the private addresses that the operator has opened.
        dialer = self._direct_dialer if self._policy.is_opened(address, port) else self._dialer
        return await dialer.connect(address, port)


class _LimitedReader:
    """Reads from a stream, which seems to end after `MAX_READ_BYTES`."""

    def __init__(self, reader: Readable) -> None:
        self._reader = reader
        self._remaining = MAX_READ_BYTES

    async def read(self, max_bytes: int, /) -> bytes:
        data = await self._reader.read(min(max_bytes, self._remaining))
        self._remaining -= len(data)
        return data


async def _exchange_heads(peer: Http1Peer, url: WebhookUrl, headers: Mapping[str, str], body: bytes) -> Outcome:
    """Send the whole request, and return the outcome that the head of the reply gives."""
    all_headers = {"Host": url.authority, **headers, "Content-Length": str(len(body)), "Connection": "close"}
    await peer.send(h11.Request(method="POST", target=url.target, headers=list(all_headers.items())))
    await peer.send(h11.Data(data=body))
    await peer.send(h11.EndOfMessage())
    reply = await peer.receive()
    while isinstance(reply, h11.InformationalResponse):
        reply = await peer.receive()
    if not isinstance(reply, h11.Response):
        raise ConnectionResetError
    status = reply.status_code
    outcome = Outcome(status=status, headers=_kept_headers(reply.headers))
    if 200 <= status < 300:
        return outcome
    hint = ". Redirects are not followed." if 300 <= status < 400 else ""
    return replace(outcome, failure=Failure.STATUS, message=f"The receiver replied with the status {status}{hint}")


def _kept_headers(headers: Iterable[tuple[bytes, bytes]]) -> dict[str, str]:
    kept = {}
    size = 0
    for name, value in headers:
        size += len(name) + len(value)
        if size > MAX_KEPT_BYTES:
            break
        kept[name.decode()] = value.decode(errors="replace")
    return kept


def _known_addresses(url: WebhookUrl) -> list[IPv4Address]:
    """Return the addresses that the URL's host has without DNS, which are none for most names."""
    if url.address:
        return [url.address]
    if url.host == "localhost" or url.host.endswith(".localhost"):
        return [_LOOPBACK]
    addresses = []
    with suppress(OSError), open(_HOSTS_FILE, errors="replace") as lines:
        for line in lines:
            words = line.partition("#")[0].lower().split()
            if url.host in words[1:]:
                with suppress(ValueError):
                    addresses.append(IPv4Address(words[0]))
    return addresses[:_MAX_ADDRESSES]


def _kept_text(data: bytearray) -> str:
    """Return the start of the data. It is measured as it is stored, in JSON, where one byte can become six."""
    text = data[:MAX_KEPT_BYTES].decode(errors="replace")
    while len(json.dumps(text)) - len('""') > MAX_KEPT_BYTES:
        text = text[: len(text) * 3 // 4]
    return text
