"""One TCP connection from a guest."""

import asyncio
import socket
import struct
from contextlib import ExitStack, suppress
from ipaddress import IPv4Address

import h11

from hullbox.domain.destinations import WEB_PORTS
from hullbox.domain.egress import Binding
from hullbox.gateway.policy import http_requests
from hullbox.gateway.policy.enforcer import Approval, PolicyEnforcer
from hullbox.gateway.policy.http_requests import Request
from hullbox.gateway.policy.refusal import RefusalError
from hullbox.gateway.policy.rules import Action, Protocol
from hullbox.gateway.proxy import client_hello, http1, http2, streams
from hullbox.gateway.proxy.client_hello import Hello
from hullbox.gateway.proxy.streams import Stream
from hullbox.gateway.proxy.upstream import EITHER, HTTP1, HTTP2
from hullbox.tasks.background import readable

MAX_HTTP2_CONNECTIONS = 64
_ORIGINAL_DESTINATION = 80
_FIRST_WORD_SECONDS = 1


class TcpConnection:
    def __init__(self, checkpoint: PolicyEnforcer, guest: socket.socket) -> None:
        self.checkpoint = checkpoint
        self.failure: RefusalError | None = None
        self._guest = guest
        port, address = struct.unpack_from("!2xH4s", guest.getsockopt(socket.SOL_IP, _ORIGINAL_DESTINATION, 16))
        self.attempt = checkpoint.attempt(IPv4Address(address), port)
        self._protocol = checkpoint.judge.protocol(self.attempt)
        self._is_tunnel: bool | None = None
        """None until the connection is let through."""
        self._used: set[tuple[str, tuple[Binding, ...]]] = set()
        """The credentials that it has carried, each with its bindings at the time."""
        self._server: socket.socket | None = None
        self._server_stream: Stream | None = None
        self._undo = ExitStack()

    @property
    def host(self) -> str:
        return self.attempt.name or str(self.attempt.address)

    @property
    def authority(self) -> bytes:
        return (self.host if self.attempt.port in WEB_PORTS else f"{self.host}:{self.attempt.port}").encode()

    async def run(self) -> None:
        with self._undo:
            self._undo.callback(self.drop_upstream)
            try:
                await self._serve()
            except BaseException as error:
                for raw in filter(None, (self._guest, self._server)):
                    streams.reset_on_close(raw)
                if not isinstance(error, OSError | RefusalError | h11.ProtocolError):
                    raise

    def is_revoked(self) -> bool:
        """Whether the policy of this moment forbids what it was let through to do. That is recorded."""
        if self._is_tunnel is None:
            return False
        judge, attempt = self.checkpoint.judge, self.attempt
        verdict = judge.connection(attempt)
        held = {
            (secret.id, secret.bindings)
            for found in judge.injections(self.host, attempt.port)
            for secret in found.secrets
        }
        is_unwatched = self._protocol == Protocol.OPAQUE and judge.protocol(attempt) != Protocol.OPAQUE
        if verdict.action == Action.DENY:
            self.checkpoint.record(attempt, verdict)
        elif self._is_tunnel and (verdict.action == Action.INSPECT or is_unwatched or judge.must_read_http(attempt)):
            self.record_refusal(RefusalError(403, "its requests are to be checked from now on", "update"))
        elif not self._used <= held:
            self.record_refusal(RefusalError(403, "a credential that it used was revoked or bound anew", "update"))
        else:
            return False
        return True

    def record_refusal(self, refusal: RefusalError) -> None:
        self.checkpoint.record_refusal(self.attempt, refusal)

    def precheck(self, request: Request) -> None:
        if self.failure:
            raise self.failure
        self.checkpoint.check(self.attempt, request)

    async def charge(self, request: Request) -> None:
        await self.checkpoint.charge(self.attempt, request)

    def screen(self, request: Request) -> Approval:
        approval = self.checkpoint.screen(self.attempt, request)
        self._used |= {(secret.id, secret.bindings) for secret in approval.secrets}
        return approval

    async def upstream(self, protocols: tuple[str, ...] = HTTP1) -> Stream:
        if self._server_stream is None or self._server_stream.is_spent:
            self.drop_upstream()
            outside = self.checkpoint.commons.outside
            try:
                self._server = await outside.connect(self.attempt.address, self.attempt.port)
                if self._protocol == Protocol.TLS:
                    self._server_stream = await outside.secure(self._server, self.host, protocols)
                else:
                    self._server_stream = await Stream.over(self._server)
            except RefusalError as refusal:
                self.checkpoint.record_failure(self.attempt, refusal)
                raise
        return self._server_stream

    def drop_upstream(self) -> None:
        if self._server_stream:
            self._server_stream.abort()
        if self._server:
            self._server.close()
        self._server = self._server_stream = None

    async def _serve(self) -> None:
        checkpoint, opening = self.checkpoint, Hello(is_recognised=False)
        try:
            if self._protocol != Protocol.OPAQUE:
                opening = await self._opening()
            name = None if opening.name is None else http_requests.claimed_name(opening.name)
        except RefusalError as refusal:
            self.record_refusal(refusal)
            self.failure = refusal
        else:
            self.attempt = await checkpoint.attribute(self.attempt, name)
            verdict = checkpoint.judge.connection(self.attempt)
            if verdict.action == Action.DENY:
                checkpoint.record(self.attempt, verdict)
                self.failure = RefusalError(403, verdict.reason, verdict.rule)
            elif verdict.action == Action.PASS and not checkpoint.judge.must_read_http(self.attempt):
                checkpoint.record(self.attempt, verdict)
                await self._tunnel()
                return
        self.drop_upstream()
        self._is_tunnel = None if self.failure else False
        if self._protocol == Protocol.HTTP:
            await http1.serve(self, self._own(await Stream.over(self._guest)))
        elif opening.is_recognised:
            await self._terminate(opening)
        else:
            streams.reset_on_close(self._guest)

    async def _tunnel(self) -> None:
        self._is_tunnel = True
        self._server = self._server or await self._connect()
        await streams.relay(self._guest, self._server, self.checkpoint.bandwidth)

    async def _connect(self) -> socket.socket:
        return await self.checkpoint.commons.outside.connect(self.attempt.address, self.attempt.port)

    async def _terminate(self, opening: Hello) -> None:
        """The guest gets the version of HTTP that the server chose, so that none is translated into the other."""
        checkpoint = self.checkpoint
        offers_http1 = b"http/1.1" in opening.protocols or b"h2" not in opening.protocols
        use_http2, upstream = not offers_http1, None
        has_room = checkpoint.http2_connections < MAX_HTTP2_CONNECTIONS
        if use_http2 and not has_room:
            self.record_refusal(refusal := RefusalError(429, "the sandbox has too many HTTP/2 connections", "limit"))
            raise refusal
        if b"h2" in opening.protocols and has_room:
            with ExitStack() as counted:
                checkpoint.http2_connections += 1
                counted.callback(self._uncount)
                if not self.failure:
                    try:
                        upstream = await self.upstream(EITHER if offers_http1 else HTTP2)
                        use_http2 = upstream.speaks_http2
                    except RefusalError as refusal:
                        self.failure = refusal
                if use_http2:
                    self._undo.push(counted.pop_all())
        context = await checkpoint.commons.leaves.context(
            self.host, "h2" if use_http2 else "http/1.1", checkpoint.minting
        )
        guest = self._own(await Stream.over(self._guest, context))
        await (http2.serve(self, guest, upstream) if use_http2 else http1.serve(self, guest))

    def _uncount(self) -> None:
        self.checkpoint.http2_connections -= 1

    def _own(self, stream: Stream) -> Stream:
        self._undo.callback(stream.abort)
        return stream

    async def _opening(self) -> Hello:
        """The guest's first words, which stay unread. Where its address alone lets it through, the server may begin."""
        with suppress(TimeoutError):
            await asyncio.wait_for(readable(self._guest), _FIRST_WORD_SECONDS)
        if not self._has_spoken() and self.checkpoint.judge.connection(self.attempt).action == Action.PASS:
            self._server = await self._connect()
            await streams.first(readable(self._guest), readable(self._server))
            if not self._has_spoken():
                return Hello(is_recognised=False)
        parse, seen = client_hello.parse_tls if self._protocol == Protocol.TLS else client_hello.parse_http, b""
        try:
            async with asyncio.timeout(http1.HEAD_SECONDS):
                while len(seen) < client_hello.MAX_BYTES:
                    self._guest.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, len(seen) + 1)
                    await readable(self._guest)
                    before, seen = seen, self._guest.recv(client_hello.MAX_BYTES, socket.MSG_PEEK)
                    if seen == before:
                        raise ConnectionResetError
                    with suppress(client_hello.IncompleteError):
                        return parse(seen)
                    await self.checkpoint.requests.spend(len(seen) / 4096)
            raise RefusalError(431, f"its first message is over {client_hello.MAX_BYTES} bytes")
        except client_hello.MalformedError as error:
            raise RefusalError(400, str(error)) from None
        except TimeoutError:
            self.record_refusal(RefusalError(408, f"its first message took over {http1.HEAD_SECONDS} s"))
            raise
        finally:
            self._guest.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, 1)

    def _has_spoken(self) -> bool:
        try:
            self._guest.recv(1, socket.MSG_PEEK)
        except BlockingIOError:
            return False
        return True
