"""Serves HTTP/1.1 from a guest. Each request is parsed, checked and written anew, and no error leads to a tunnel."""

import asyncio
import base64
import hashlib
from contextlib import suppress

import h11

from hullbox.gateway.policy.http_requests import HEADER_FILTER, Request
from hullbox.gateway.policy.refusal import EgressRefusalError
from hullbox.gateway.proxy import sockets
from hullbox.gateway.proxy.connection import MAX_HEADER_BYTES, ProxiedConnection
from hullbox.gateway.proxy.redaction import SecretRedactor
from hullbox.gateway.proxy.sockets import READ_BYTES, Stream
from hullbox.http_proxy.duplex import until_first_ends
from hullbox.http_proxy.headers import Headers, overridden_length, tokens
from hullbox.http_proxy.http1 import Http1Peer
from hullbox.http_proxy.streams import HALF_CLOSED_SECONDS, send

HEAD_SECONDS = 30
_IDLE_SECONDS = 300
_LINGER_SECONDS = 5
# asyncio receives this much at once, so taking it in smaller pieces would save no memory.
_BODY_READ_BYTES = 256 * 1024
_MAX_INTERIM_RESPONSES = 100
_WEBSOCKET_GUID = b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
_UPGRADE_HEADERS = [(b"Connection", b"Upgrade"), (b"Upgrade", b"websocket")]


class _Peer(Http1Peer):
    def __init__(self, stream: Stream, our_role: type[h11.CLIENT] | type[h11.SERVER]) -> None:
        super().__init__(
            our_role, stream.reader, stream.writer, max_header_bytes=MAX_HEADER_BYTES, chunk_bytes=READ_BYTES
        )
        self.stream = stream

    def begin_body(self) -> None:
        """Read in large pieces from now on. h11 lets a head exceed its limit by one piece, so a head's are small."""
        self._chunk_bytes = _BODY_READ_BYTES


async def serve(connection: ProxiedConnection, stream: Stream) -> None:
    """Serve the guest's requests until it stops or one is refused, and then close the stream."""
    guest = _Peer(stream, h11.SERVER)
    is_first_request = True
    try:
        while head := await _next_request(connection, guest):
            await _Exchange(connection, guest, head, is_first_request).run()
            if not guest.is_reusable:
                break
            guest.http.start_next_cycle()
            is_first_request = False
    except EgressRefusalError as refusal:
        if guest.http.our_state not in (h11.IDLE, h11.SEND_RESPONSE):
            raise  # The response has begun, so only a reset can say that it is incomplete.
        await send(guest.writer, _refusal_response(refusal, connection.host))
    if guest.http.their_state in (h11.SEND_BODY, h11.ERROR):
        await _discard_rest_of_request(connection, guest)
    await stream.finish()


async def _next_request(connection: ProxiedConnection, guest: _Peer) -> h11.Request | None:
    """Return the head of the next request, or None if the guest has closed the connection or is too slow."""
    try:
        if not guest.unparsed:
            guest.http.receive_data(await asyncio.wait_for(guest.reader.read(READ_BYTES), _IDLE_SECONDS))
        head = await asyncio.wait_for(guest.receive(), HEAD_SECONDS)
    except TimeoutError:
        if guest.unparsed:
            too_slow = EgressRefusalError(408, f"a request's head took over {HEAD_SECONDS} s")
            connection.record_refusal(too_slow, is_answered=False)
        return None
    except h11.RemoteProtocolError as error:
        raise _recorded_refusal(connection, error.error_status_hint, "the request is not valid HTTP/1.1") from None
    await connection.enforcer.request_rate.spend()
    return head if isinstance(head, h11.Request) else None


def _recorded_refusal(connection: ProxiedConnection, status: int, reason: str) -> EgressRefusalError:
    refusal = EgressRefusalError(status, reason)
    connection.record_refusal(refusal)
    return refusal


def _refusal_response(refusal: EgressRefusalError, host: str) -> bytes:
    reason, headers, body = refusal.reply(host)
    lines = [f"HTTP/1.1 {refusal.status} {reason}".encode(), *map(b": ".join, headers), b"connection: close"]
    return b"\r\n".join(lines) + b"\r\n\r\n" + body


async def _discard_rest_of_request(connection: ProxiedConnection, guest: _Peer) -> None:
    """Closing with a request unread would reset the connection, and the guest would lose the response."""
    with suppress(OSError):
        if guest.writer.can_write_eof() and not guest.writer.is_closing():
            guest.writer.write_eof()
        async with asyncio.timeout(_LINGER_SECONDS):
            while data := await guest.reader.read(READ_BYTES):
                await connection.enforcer.bandwidth.spend(len(data))


class _Exchange:
    """Forwards one request and its response."""

    def __init__(self, connection: ProxiedConnection, guest: _Peer, head: h11.Request, is_first_request: bool) -> None:
        self._connection = connection
        self._guest = guest
        self._is_first_request = is_first_request
        self._bandwidth = connection.enforcer.bandwidth
        self._body_forwarded = asyncio.Event()
        value_by_name = dict(head.headers)
        self._is_chunked = b"transfer-encoding" in value_by_name
        if self._is_chunked and (b"content-length" in value_by_name or head.http_version != b"1.1"):
            raise _recorded_refusal(connection, 400, "the request's length is given in two ways")
        if head.http_version not in (b"1.0", b"1.1"):
            raise _recorded_refusal(connection, 400, "the request is not valid HTTP/1.1")
        headers = head.headers.raw_items()
        self._websocket_key = value_by_name.get(b"sec-websocket-key", b"")
        is_websocket = head.method == b"GET" and _upgrades_to_websocket(headers) and bool(self._websocket_key)
        authority = value_by_name.get(b"host", connection.host.encode())
        self._request = Request(head.method, head.target, authority, headers, is_websocket)
        self._outcome = connection.begin_request(self._request)

    async def run(self) -> None:
        try:
            await self._forward()
        except BaseException as error:
            self._outcome.end_after(error)
            raise
        self._outcome.end()

    async def _forward(self) -> None:
        connection = self._connection
        request = self._request
        connection.check_request(request)
        server = _Peer(await connection.upstream(), h11.CLIENT)
        await connection.charge_cluster_limits(request)
        approval = connection.approve_request(request, self._outcome)
        headers = [(b"Host", connection.authority), *approval.headers]
        if request.is_websocket:
            headers += _UPGRADE_HEADERS
        if self._is_chunked:
            headers.append((b"Transfer-Encoding", b"chunked"))
        try:
            await server.send(h11.Request(method=request.method, target=request.target, headers=headers))
            await until_first_ends(self._forward_response(server, approval.redactor), self._forward_request(server))
        except h11.LocalProtocolError:
            raise EgressRefusalError(400, "the request cannot be forwarded as HTTP/1.1") from None
        except (OSError, h11.RemoteProtocolError):
            if not self._is_first_request and not server.has_sent_anything:
                raise  # The server closed an idle connection just then. Clients retry after a reset, but not a 502.
            raise EgressRefusalError(502, "the connection broke, or the reply is not valid HTTP", "upstream") from None
        if server.http.our_state is h11.SWITCHED_PROTOCOL:
            counts = self._outcome.bytes
            counts.add(len(self._guest.unparsed), is_from_guest=True)
            counts.add(len(server.unparsed), is_from_guest=False)
            await send(server.writer, self._guest.unparsed)
            await send(self._guest.writer, server.unparsed)
            await sockets.relay_streams(self._guest.stream, server.stream, self._bandwidth, counts)
        elif not server.is_reusable or server.unparsed:
            connection.close_upstream()

    async def _forward_request(self, server: _Peer) -> None:
        """Forward the body, and then watch the guest. This never returns, and raises if the guest goes away."""
        guest = self._guest
        server_is_reading = True
        while not isinstance(event := await guest.receive(), h11.EndOfMessage):
            if isinstance(event, h11.Data):
                try:
                    if server_is_reading:
                        self._outcome.bytes.add(len(event.data), is_from_guest=True)
                        await server.send(h11.Data(event.data))
                except OSError:
                    server_is_reading = False  # It may have answered before it hung up.
                await self._bandwidth.spend(len(event.data))
        if server_is_reading:
            with suppress(OSError):
                await server.send(h11.EndOfMessage())
        self._body_forwarded.set()
        # Whatever comes now is a pipelined request, which waits its turn.
        while len(guest.unparsed) < MAX_HEADER_BYTES:
            data = await guest.reader.read(READ_BYTES)
            if not data:
                # Without TLS this may be a half-close, and the guest may still be reading. The server can decide.
                if guest.writer.can_write_eof():
                    # A service may have TLS although the guest has none, and TLS cannot pass a half-close on.
                    if not guest.unparsed and server.writer.can_write_eof():
                        server.writer.write_eof()
                    await asyncio.sleep(HALF_CLOSED_SECONDS)
                raise ConnectionResetError
            guest.http.receive_data(data)
        await asyncio.Future()

    async def _forward_response(self, server: _Peer, redactor: SecretRedactor) -> None:
        guest = self._guest
        for _ in range(_MAX_INTERIM_RESPONSES):
            head = await server.receive()
            if not isinstance(head, h11.InformationalResponse):
                break
            await self._forward_interim_response(head, redactor)
            if head.status_code == 101:
                return
        if not isinstance(head, h11.Response):
            raise ConnectionResetError
        received = head.headers.raw_items()
        # Alt-Svc would only make the guest try HTTP/3, which the gateway does not carry.
        headers = HEADER_FILTER.end_to_end(received, b"alt-svc", *overridden_length(received))
        headers = redactor.begin_response(head.status_code, headers)
        # A server that accepts a request early still wants its body. One that refuses it does not.
        wants_body = head.status_code < 300 and not guest.http.they_are_waiting_for_100_continue
        if not (wants_body or self._body_forwarded.is_set()):
            headers = [*headers, (b"Connection", b"close")]
        self._outcome.status = head.status_code
        await guest.send(h11.Response(status_code=head.status_code, headers=headers, reason=redactor.mask(head.reason)))
        server.begin_body()
        while isinstance(event := await server.receive(), h11.Data):
            for piece in redactor.redact_body(bytes(event.data)):
                # The wait comes first, or a guest that leaves with the last piece would seem to have left early.
                await self._bandwidth.spend(len(piece))
                self._outcome.bytes.add(len(piece), is_from_guest=False)
                await guest.send(h11.Data(piece))
        assert isinstance(event, h11.EndOfMessage)
        if rest := redactor.end_body():
            self._outcome.bytes.add(len(rest), is_from_guest=False)
            await guest.send(h11.Data(rest))
        is_chunked = guest.http.their_http_version == b"1.1" and not tokens(headers, b"content-length")
        trailers = redactor.redact_headers(event.headers.raw_items()) if is_chunked else []
        await guest.send(h11.EndOfMessage(headers=trailers))
        if wants_body:
            await self._body_forwarded.wait()

    async def _forward_interim_response(self, head: h11.InformationalResponse, redactor: SecretRedactor) -> None:
        received = head.headers.raw_items()
        headers = redactor.redact_headers(HEADER_FILTER.end_to_end(received))
        if head.status_code == 101:
            self._require_websocket_accepted(received)
            headers = headers + _UPGRADE_HEADERS
            self._outcome.status = 101
            await self._guest.send(h11.InformationalResponse(status_code=101, headers=headers, reason=b"OK"))
        elif self._guest.http.their_http_version == b"1.1":
            await self._guest.send(h11.InformationalResponse(status_code=head.status_code, headers=headers))

    def _require_websocket_accepted(self, headers: Headers) -> None:
        digest = hashlib.sha1(self._websocket_key + _WEBSOCKET_GUID, usedforsecurity=False).digest()
        expected = base64.b64encode(digest).lower()
        if not _upgrades_to_websocket(headers) or tokens(headers, b"sec-websocket-accept") != {expected}:
            raise EgressRefusalError(502, "it switched to a protocol that was not asked for", "upstream")


def _upgrades_to_websocket(headers: Headers) -> bool:
    return tokens(headers, b"upgrade") == {b"websocket"}
