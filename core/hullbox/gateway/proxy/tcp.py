"""Serves one TCP connection from a guest: it learns the destination, and then relays, inspects or refuses."""

import asyncio
import socket
import ssl
import struct
from contextlib import ExitStack, suppress
from enum import Enum, auto
from ipaddress import IPv4Address

import h11

from hullbox.domain.network.credential import Binding
from hullbox.domain.network.destinations import WEB_PORTS
from hullbox.domain.network.host_service import ServiceProtocol
from hullbox.gateway.outcome import Outcome
from hullbox.gateway.policy import http_requests
from hullbox.gateway.policy.enforcer import Approval, PolicyEnforcer
from hullbox.gateway.policy.http_requests import Request
from hullbox.gateway.policy.refusal import EgressRefusalError
from hullbox.gateway.policy.rules import Action, Protocol, Verdict
from hullbox.gateway.proxy import client_hello, first_message, http1, sockets, socks
from hullbox.gateway.proxy.client_hello import UNRECOGNISED, Hello
from hullbox.gateway.proxy.connection_audit import ConnectionAudit
from hullbox.gateway.proxy.http2 import session as http2
from hullbox.gateway.proxy.sockets import Stream
from hullbox.gateway.proxy.tls_tunnel import TlsTunnel
from hullbox.gateway.proxy.upstream import HTTP1_ONLY, HTTP2_ONLY, HTTP2_OR_HTTP1
from hullbox.http_proxy.duplex import until_first_ends
from hullbox.tasks.background import readable

MAX_HTTP2_CONNECTIONS = 64
_SO_ORIGINAL_DST = 80
_FIRST_BYTE_SECONDS = 1


class _Mode(Enum):
    NOT_ADMITTED = auto()
    """There is no verdict yet, or the connection was refused."""
    RELAYED = auto()
    INSPECTED = auto()


class TcpConnection:
    """Owns a guest's connection and the one to its server. The HTTP handlers see it as a `ProxiedConnection`."""

    def __init__(self, enforcer: PolicyEnforcer, guest: socket.socket) -> None:
        self.enforcer = enforcer
        self.refusal: EgressRefusalError | None = None
        self.attempt = enforcer.new_attempt(*_original_destination(guest))
        self.audit = ConnectionAudit(enforcer, lambda: self.attempt)
        """The connection's owner must end this, since `run` never begins if its task is cancelled at once."""
        self._guest = guest
        self._protocol = enforcer.policy.protocol_of(self.attempt)
        self._mode = _Mode.NOT_ADMITTED
        self._used_credentials: set[tuple[str, tuple[Binding, ...]]] = set()
        """This has the id of each credential that the connection has carried, with its bindings at the time."""
        self._proxy = enforcer.policy.grant.policy.proxy
        self._proxy_tunnel: TlsTunnel | None = None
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
        """Serve the connection to its end. After an error or a cancellation, both sides get a reset."""
        with self._undo:
            self._undo.callback(self.close_upstream)
            try:
                await self._serve()
                if self._proxy_tunnel:
                    await self._proxy_tunnel.finish()
            except BaseException as error:
                self.audit.note_failure(error)
                sockets.reset_on_close(self._guest)
                if self._server:
                    sockets.reset_on_close(self._server)
                if not isinstance(error, OSError | EgressRefusalError | h11.ProtocolError):
                    raise

    def check_revoked(self) -> bool:
        """Return whether the current policy forbids what the connection was admitted to do, and if so record that."""
        # This comes first, because a connection may be dialled before it is admitted.
        if self._proxy != self.enforcer.policy.grant.policy.proxy:
            self._record_revocation("the sandbox's egress proxy has changed")
            return True
        if self._mode == _Mode.NOT_ADMITTED:
            return False
        verdict = self.enforcer.policy.decide_connection(self.attempt)
        if verdict.action == Action.DENY:
            self.audit.record(verdict)
            self.audit.note_failure(EgressRefusalError(403, verdict.reason, verdict.rule))
        elif self._mode == _Mode.RELAYED and self._needs_inspection(verdict):
            self._record_revocation("its requests are to be checked from now on")
        elif not self._used_credentials <= self._granted_credentials():
            self._record_revocation("a credential that it used was revoked or bound anew")
        else:
            return False
        return True

    def record_refusal(self, refusal: EgressRefusalError, *, is_answered: bool = True) -> None:
        self.audit.has_record = True
        self.enforcer.record_refusal(self.attempt, refusal, is_answered=is_answered)

    def begin_request(self, request: Request) -> Outcome:
        self.audit.has_record = True
        return self.enforcer.new_outcome(self.attempt, request)

    def check_request(self, request: Request) -> None:
        if self.refusal:
            raise self.refusal
        self.enforcer.check_request(self.attempt, request)

    async def charge_cluster_limits(self, request: Request) -> None:
        await self.enforcer.charge_cluster_limits(self.attempt, request)

    def approve_request(self, request: Request, outcome: Outcome) -> Approval:
        approval = self.enforcer.approve_request(self.attempt, request, outcome)
        self._used_credentials |= {(credential.id, credential.bindings) for credential in approval.credentials}
        return approval

    async def upstream(self, protocols: tuple[str, ...] = HTTP1_ONLY) -> Stream:
        if self._server_stream is None or self._server_stream.is_stale:
            self.close_upstream()
            outcome_if_failed = self.enforcer.new_outcome(self.attempt)
            try:
                self._server = await self._dial()
                service = self.attempt.service
                has_tls = service.protocol == ServiceProtocol.HTTPS if service else self._protocol == Protocol.TLS
                if has_tls:
                    dialer = self.enforcer.services.dialer
                    self._server_stream = await dialer.start_tls(self._server, self.host, protocols)
                else:
                    self._server_stream = await Stream.over(self._server)
            except EgressRefusalError as refusal:
                self.audit.has_record = True
                self.enforcer.record_upstream_failure(self.attempt, refusal, outcome_if_failed)
                raise
        return self._server_stream

    def close_upstream(self) -> None:
        if self._server_stream:
            self._server_stream.abort()
        if self._server:
            self._server.close()
        if self._proxy_tunnel:
            self._proxy_tunnel.close()
        self._proxy_tunnel = None
        self._server_stream = None
        self._server = None

    def _record_revocation(self, reason: str) -> None:
        refusal = EgressRefusalError(403, reason, "update")
        self.record_refusal(refusal, is_answered=False)
        self.audit.note_failure(refusal)

    def _is_answered_over_http(self, hello: Hello) -> bool:
        return self._protocol == Protocol.HTTP or hello.is_recognised

    def _needs_inspection(self, verdict: Verdict) -> bool:
        policy = self.enforcer.policy
        is_no_longer_opaque = self._protocol == Protocol.OPAQUE and policy.protocol_of(self.attempt) != Protocol.OPAQUE
        return verdict.action == Action.INSPECT or is_no_longer_opaque or policy.must_read_http(self.attempt)

    def _granted_credentials(self) -> set[tuple[str, tuple[Binding, ...]]]:
        injections = self.enforcer.policy.injections(self.host, self.attempt.port)
        return {(credential.id, credential.bindings) for injection in injections for credential in injection.secrets}

    async def _serve(self) -> None:
        enforcer = self.enforcer
        hello = UNRECOGNISED
        try:
            if self._protocol != Protocol.OPAQUE:
                hello = await self._await_hello()
            name = None if hello.name is None else http_requests.claimed_name(hello.name)
        except EgressRefusalError as refusal:
            self.record_refusal(refusal, is_answered=self._is_answered_over_http(hello))
            self.refusal = refusal
        else:
            self.attempt = await enforcer.with_claimed_name(self.attempt, name)
            verdict = enforcer.policy.decide_connection(self.attempt)
            if verdict.action == Action.DENY:
                self.audit.record(verdict, 403 if self._is_answered_over_http(hello) else None)
                self.refusal = EgressRefusalError(403, verdict.reason, verdict.rule)
            elif verdict.action == Action.PASS and not enforcer.policy.must_read_http(self.attempt):
                self.audit.record(verdict)
                await self._relay()
                return
        await self._inspect_or_refuse(hello)

    async def _relay(self) -> None:
        self._mode = _Mode.RELAYED
        if self._server is None:
            self._server = await self._dial_for_relay()
        await sockets.relay(self._guest, self._server, self.enforcer.bandwidth, self.audit.outcome.bytes)

    async def _inspect_or_refuse(self, hello: Hello) -> None:
        """Serve HTTP to the guest. On a refused connection, the response to its request says why."""
        self.close_upstream()
        if not self.refusal:
            self._mode = _Mode.INSPECTED
        if self._protocol == Protocol.HTTP:
            await http1.serve(self, await self._guest_stream())
        elif hello.is_recognised:
            await self._terminate_tls(hello)
        else:
            sockets.reset_on_close(self._guest)

    async def _terminate_tls(self, hello: Hello) -> None:
        """Give the guest the version of HTTP that the server chose, so that neither is translated into the other."""
        enforcer = self.enforcer
        offers_http2 = b"h2" in hello.protocols
        offers_http1 = b"http/1.1" in hello.protocols or not offers_http2
        has_room_for_http2 = enforcer.http2_connections < MAX_HTTP2_CONNECTIONS
        if not offers_http1 and not has_room_for_http2:
            too_many = EgressRefusalError(429, "the sandbox has too many HTTP/2 connections", "limit")
            self.record_refusal(too_many, is_answered=False)
            raise too_many
        use_http2 = not offers_http1
        upstream = None
        if offers_http2 and has_room_for_http2:
            # The connection counts while the server is dialled, and afterwards only if it does use HTTP/2.
            with ExitStack() as counted:
                enforcer.http2_connections += 1
                counted.callback(self._uncount_http2_connection)
                if not self.refusal:
                    try:
                        upstream = await self.upstream(HTTP2_OR_HTTP1 if offers_http1 else HTTP2_ONLY)
                        use_http2 = upstream.speaks_http2
                    except EgressRefusalError as refusal:
                        self.refusal = refusal
                if use_http2:
                    self._undo.push(counted.pop_all())
        protocol = "h2" if use_http2 else "http/1.1"
        tls = await enforcer.services.certificates.context(self.host, protocol, enforcer.certificate_rate)
        try:
            guest = await self._guest_stream(tls)
        except OSError:
            self.audit.note_failure(
                "the sandbox gave up its TLS handshake, and may not trust the gateway's certificate"
            )
            raise
        if use_http2:
            await http2.serve(self, guest, upstream)
        else:
            await http1.serve(self, guest)

    def _uncount_http2_connection(self) -> None:
        self.enforcer.http2_connections -= 1

    async def _guest_stream(self, tls: ssl.SSLContext | None = None) -> Stream:
        stream = await Stream.over(self._guest, tls)
        self._undo.callback(stream.abort)
        return stream

    async def _dial(self) -> socket.socket:
        enforcer = self.enforcer
        dialer = enforcer.services.dialer
        attempt = self.attempt
        if attempt.service:
            enforcer.check_service(attempt.service)
            raw = await dialer.connect_to_service(attempt.service)
        elif self._proxy is None:
            raw = await dialer.connect(attempt.address, attempt.port)
        else:
            await enforcer.resolver.query_rate.spend()  # Each connection may look the proxy's name up.
            connection = await socks.connect(dialer, enforcer.policy, self._proxy, attempt.address, attempt.port)
            self._proxy_tunnel = connection.tunnel
            raw = connection.raw
        self.audit.note_dialled()
        return raw

    async def _dial_for_relay(self) -> socket.socket:
        """A failure here only resets the guest's connection, so the audit log has to say if the proxy caused it."""
        try:
            return await self._dial()
        except EgressRefusalError as refusal:
            if refusal.rule == socks.RULE:
                self.enforcer.record_upstream_failure(self.attempt, refusal)
            raise

    async def _await_hello(self) -> Hello:
        """Return the guest's hello. If the guest is silent and its address alone is allowed, the server may begin."""
        guest = self._guest
        with suppress(TimeoutError):
            await asyncio.wait_for(readable(guest), _FIRST_BYTE_SECONDS)
        if (
            first_message.is_silent(guest)
            and self.enforcer.policy.decide_connection(self.attempt).action == Action.PASS
        ):
            self._server = await self._dial_for_relay()
            await until_first_ends(readable(guest), readable(self._server))
            if first_message.is_silent(guest):
                return UNRECOGNISED
        parse = client_hello.parse_tls if self._protocol == Protocol.TLS else client_hello.parse_http
        try:
            async with asyncio.timeout(http1.HEAD_SECONDS):
                hello = await first_message.peek(guest, parse, self.enforcer.request_rate)
        except TimeoutError:
            too_slow = EgressRefusalError(408, f"its first message took over {http1.HEAD_SECONDS} s")
            self.record_refusal(too_slow, is_answered=False)
            raise
        if hello is None:
            self.audit.note_failure("the sandbox closed it before its first message was complete")
            raise ConnectionResetError
        return hello


def _original_destination(guest: socket.socket) -> tuple[IPv4Address, int]:
    """Return the address and the port that the guest dialled, before its namespace redirected the connection."""
    port, address = struct.unpack_from("!2xH4s", guest.getsockopt(socket.SOL_IP, _SO_ORIGINAL_DST, 16))
    return IPv4Address(address), port
