"""HTTP/1.1 from a guest: each request is parsed, checked and written anew. An error never leads to a tunnel."""

import asyncio
import base64
import hashlib
from contextlib import suppress

import h11

from hullbox.gateway.policy.http_requests import Request, end_to_end, tokens
from hullbox.gateway.policy.refusal import RefusalError
from hullbox.gateway.proxy import streams
from hullbox.gateway.proxy.connection import MAX_HEADER_BYTES, ProxiedConnection
from hullbox.gateway.proxy.redaction import Headers, SecretRedactor
from hullbox.gateway.proxy.streams import READ_BYTES, Stream

HEAD_SECONDS = 30
_IDLE_SECONDS = 300
_LINGER_SECONDS = 5
_MAX_INTERIM_REPLIES = 100
_WEBSOCKET_SALT = b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
_UPGRADE = [(b"Connection", b"Upgrade"), (b"Upgrade", b"websocket")]


class _Side:
    def __init__(self, stream: Stream, role: type[h11.CLIENT] | type[h11.SERVER]) -> None:
        self.stream = stream
        self.http = h11.Connection(role, MAX_HEADER_BYTES)
        self.has_spoken = False

    async def receive(self) -> object:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            self.http.receive_data(data := await self.stream.reader.read(READ_BYTES))
            self.has_spoken |= bool(data)
        return event

    async def send(self, event: h11.Event) -> None:
        if data := self.http.send(event):
            await self.stream.send(data)


async def serve(passage: ProxiedConnection, stream: Stream) -> None:
    guest, is_later = _Side(stream, h11.SERVER), False
    try:
        while head := await _next_request(passage, guest):
            await _Exchange(passage, guest, head, is_later).run()
            if guest.http.states != {h11.CLIENT: h11.DONE, h11.SERVER: h11.DONE}:
                break
            guest.http.start_next_cycle()
            is_later = True
    except RefusalError as refusal:
        if guest.http.our_state not in (h11.IDLE, h11.SEND_RESPONSE):
            raise  # The reply has begun, so only a reset can say that it is not whole.
        sentence, headers, body = refusal.reply(passage.host)
        head_only = b"\r\n".join(
            [f"HTTP/1.1 {refusal.status} {sentence}".encode(), *map(b": ".join, headers), b"connection: close\r\n\r\n"]
        )
        await stream.send(head_only + body)
    if guest.http.their_state in (h11.SEND_BODY, h11.ERROR):
        # Closing with its request unread would reset the connection, and take the reply with it.
        with suppress(OSError):
            if stream.writer.can_write_eof() and not stream.writer.is_closing():
                stream.writer.write_eof()
            async with asyncio.timeout(_LINGER_SECONDS):
                while data := await stream.reader.read(READ_BYTES):
                    await passage.checkpoint.bandwidth.spend(len(data))
    await stream.finish()


async def _next_request(passage: ProxiedConnection, guest: _Side) -> h11.Request | None:
    try:
        if not guest.http.trailing_data[0]:
            guest.http.receive_data(await asyncio.wait_for(guest.stream.reader.read(READ_BYTES), _IDLE_SECONDS))
        head = await asyncio.wait_for(guest.receive(), HEAD_SECONDS)
    except TimeoutError:
        return None
    except h11.RemoteProtocolError as error:
        passage.record_refusal(refusal := RefusalError(error.error_status_hint, "the request is not valid HTTP/1.1"))
        raise refusal from None
    await passage.checkpoint.requests.spend()
    return head if isinstance(head, h11.Request) else None


class _Exchange:
    def __init__(self, passage: ProxiedConnection, guest: _Side, head: h11.Request, is_later: bool) -> None:
        self._passage = passage
        self._is_later = is_later
        self._uploaded = asyncio.Event()
        self._guest = guest
        self._bandwidth = passage.checkpoint.bandwidth
        fields, headers = dict(head.headers), head.headers.raw_items()
        self._is_chunked = b"transfer-encoding" in fields
        if self._is_chunked and (b"content-length" in fields or head.http_version != b"1.1"):
            passage.record_refusal(refusal := RefusalError(400, "the request's length is given in two ways"))
            raise refusal
        if head.http_version not in (b"1.0", b"1.1"):
            passage.record_refusal(refusal := RefusalError(400, "the request is not valid HTTP/1.1"))
            raise refusal
        self._key = fields.get(b"sec-websocket-key", b"")
        is_websocket = head.method == b"GET" and tokens(headers, b"upgrade") == {b"websocket"} and bool(self._key)
        authority = fields.get(b"host", passage.host.encode())
        self._request = Request(head.method, head.target, authority, headers, is_websocket)

    async def run(self) -> None:
        passage, request = self._passage, self._request
        passage.precheck(request)
        server = _Side(await passage.upstream(), h11.CLIENT)
        await passage.charge(request)
        approval = passage.screen(request)
        framing = _UPGRADE * request.is_websocket + [(b"Transfer-Encoding", b"chunked")] * self._is_chunked
        headers = [(b"Host", passage.authority), *approval.headers, *framing]
        try:
            await server.send(h11.Request(method=request.method, target=request.target, headers=headers))
            await streams.first(self._pass_response(server, approval.scrubber), self._pass_request(server))
        except h11.LocalProtocolError:
            raise RefusalError(400, "the request cannot be forwarded as HTTP/1.1") from None
        except (OSError, h11.RemoteProtocolError):
            if self._is_later and not server.has_spoken:
                raise  # The server closed an idle connection just then. Clients retry that, and not a 502.
            raise RefusalError(502, "the connection broke, or the reply is not valid HTTP", "upstream") from None
        if server.http.our_state is h11.SWITCHED_PROTOCOL:
            for source, target in ((self._guest, server), (server, self._guest)):
                await target.stream.send(source.http.trailing_data[0])
            await streams.tunnel(self._guest.stream, server.stream, self._bandwidth)
        elif server.http.states != {h11.CLIENT: h11.DONE, h11.SERVER: h11.DONE} or server.http.trailing_data[0]:
            passage.drop_upstream()

    async def _pass_request(self, server: _Side) -> None:
        """It never returns, and raises if the guest goes away."""
        is_listening = True
        while not isinstance(event := await self._guest.receive(), h11.EndOfMessage):
            if isinstance(event, h11.Data):
                try:
                    if is_listening:
                        await server.send(h11.Data(event.data))
                except OSError:
                    is_listening = False  # It may have answered before it hung up.
                await self._bandwidth.spend(len(event.data))
        if is_listening:
            with suppress(OSError):
                await server.send(h11.EndOfMessage())
        self._uploaded.set()
        # What comes now is a pipelined request, which waits its turn.
        while len(self._guest.http.trailing_data[0]) < MAX_HEADER_BYTES:
            if not (data := await self._guest.stream.reader.read(READ_BYTES)):
                # Without TLS it may be a half-close, and the guest may still be reading. The server can decide.
                if self._guest.stream.writer.can_write_eof():
                    if not self._guest.http.trailing_data[0]:
                        server.stream.writer.write_eof()
                    await asyncio.sleep(streams.HALF_CLOSED_SECONDS)
                raise ConnectionResetError
            self._guest.http.receive_data(data)
        await asyncio.Future()

    async def _pass_response(self, server: _Side, scrubber: SecretRedactor) -> None:
        guest = self._guest
        for _ in range(_MAX_INTERIM_REPLIES):
            if not isinstance(head := await server.receive(), h11.InformationalResponse):
                break
            headers = scrubber.fields(end_to_end(head.headers.raw_items()))
            if head.status_code == 101:
                self._require_websocket(head.headers.raw_items())
                await guest.send(h11.InformationalResponse(status_code=101, headers=headers + _UPGRADE, reason=b"OK"))
                return
            if guest.http.their_http_version == b"1.1":
                await guest.send(h11.InformationalResponse(status_code=head.status_code, headers=headers))
        if not isinstance(head, h11.Response):
            raise ConnectionResetError
        headers = end_to_end(head.headers.raw_items())
        if tokens(head.headers.raw_items(), b"transfer-encoding"):
            headers = [field for field in headers if field[0].lower() != b"content-length"]
        # The guest would only try HTTP/3, which does not pass.
        headers = scrubber.head(head.status_code, [field for field in headers if field[0].lower() != b"alt-svc"])
        # A server that accepts a request early still wants its body. One that refuses does not.
        wants_body = head.status_code < 300 and not guest.http.they_are_waiting_for_100_continue
        if not (wants_body or self._uploaded.is_set()):
            headers = [*headers, (b"Connection", b"close")]
        await guest.send(h11.Response(status_code=head.status_code, headers=headers, reason=scrubber.mask(head.reason)))
        while isinstance(event := await server.receive(), h11.Data):
            for piece in scrubber.body(bytes(event.data)):
                await guest.send(h11.Data(piece))
                await self._bandwidth.spend(len(piece))
        assert isinstance(event, h11.EndOfMessage)
        if rest := scrubber.end():
            await guest.send(h11.Data(rest))
        is_chunked = guest.http.their_http_version == b"1.1" and not tokens(headers, b"content-length")
        await guest.send(h11.EndOfMessage(headers=scrubber.fields(event.headers.raw_items()) if is_chunked else []))
        if wants_body:
            await self._uploaded.wait()

    def _require_websocket(self, headers: Headers) -> None:
        proof = base64.b64encode(hashlib.sha1(self._key + _WEBSOCKET_SALT, usedforsecurity=False).digest())
        if tokens(headers, b"upgrade") != {b"websocket"} or tokens(headers, b"sec-websocket-accept") != {proof.lower()}:
            raise RefusalError(502, "it switched to a protocol that was not asked for", "upstream")
