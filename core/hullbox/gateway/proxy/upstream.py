"""Connects the gateway to servers outside the host, directly or through the operator's proxy."""

import asyncio
import base64
import os
import re
import socket
import ssl
from contextlib import suppress
from functools import lru_cache
from ipaddress import IPv4Address
from urllib.parse import unquote, urlsplit

import dns.asyncresolver
import dns.nameserver
import dns.resolver

from hullbox.config.settings import Settings
from hullbox.config.tls import client_context
from hullbox.domain.errors import HostError
from hullbox.domain.network.destinations import parse_destination
from hullbox.domain.network.host_service import ServiceTarget
from hullbox.gateway.policy.refusal import EgressRefusalError
from hullbox.gateway.proxy.sockets import Stream, configure

_CONNECT_SECONDS = 30
_LOOKUP_SECONDS = 8
_MAX_PROXY_REPLY_BYTES = 16 * 1024
# These are the lists of protocols that a TLS handshake can offer.
HTTP1_ONLY = ("http/1.1",)
HTTP2_ONLY = ("h2",)
HTTP2_OR_HTTP1 = ("h2", "http/1.1")


class UpstreamDialer:
    """Dials servers, verifies their certificates, and holds the upstream DNS resolver."""

    def __init__(self, settings: Settings) -> None:
        """Call this before giving up root, since it reads files that may be root's alone."""
        self._proxy = urlsplit(settings.egress_proxy) if settings.egress_proxy else None
        self.resolver = dns.asyncresolver.Resolver(configure=False)
        if settings.egress_resolvers:
            self.resolver.nameservers = [
                dns.nameserver.Do53Nameserver(str(server.network.network_address), server.port or 53)
                for server in map(parse_destination, settings.egress_resolvers)
                if server.network
            ]
        else:
            with suppress(dns.resolver.NoResolverConfiguration):  # Then every lookup fails.
                self.resolver.read_resolv_conf("/etc/resolv.conf")
        self.resolver.lifetime = _LOOKUP_SECONDS
        self._tls_contexts: dict[tuple[str, ...], ssl.SSLContext] = {
            protocols: self._tls_context(settings, protocols) for protocols in (HTTP1_ONLY, HTTP2_ONLY, HTTP2_OR_HTTP1)
        }
        self._proxy_tls_context = self._tls_context(settings, ())
        self._proxy_tls_context.minimum_version = ssl.TLSVersion.TLSv1_2

    @staticmethod
    def _tls_context(settings: Settings, protocols: tuple[str, ...]) -> ssl.SSLContext:
        context = client_context()
        context.set_alpn_protocols(protocols)
        path = settings.egress_extra_roots_path
        if path:
            try:
                context.load_verify_locations(path)
            except OSError:
                raise HostError(f"The setting egress_extra_roots_path names {path}, which is not a PEM file.") from None
        return context

    def proxy_tls_context(self, ca_certificates: str) -> ssl.SSLContext:
        """Return the context that verifies a sandbox's egress proxy: by those certificates, or else as a server."""
        return _context_trusting(ca_certificates) if ca_certificates else self._proxy_tls_context

    async def connect(self, address: IPv4Address, port: int) -> socket.socket:
        """Connect to exactly the address that was checked. A proxy gets the address too, as it could resolve anew."""
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                if self._proxy is None:
                    return await _dial(socket.AF_INET, (str(address), port))
                return await self._connect_through_proxy(f"{address}:{port}")
        except OSError as error:
            where = "the operator's proxy" if self._proxy else "the connection"
            raise EgressRefusalError(502, f"{where} failed ({_cause_of(error)})", "upstream") from None

    async def connect_to_service(self, service: ServiceTarget) -> socket.socket:
        """Connect to a service. No proxy is used, since the address would mean another machine to a proxy."""
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                return await _dial(socket.AF_INET, (str(service.address), service.port))
        except OSError as error:
            raise EgressRefusalError(502, f"the connection failed ({_cause_of(error)})", "upstream") from None

    async def start_tls(self, raw: socket.socket, name: str, protocols: tuple[str, ...]) -> Stream:
        """Start TLS on a connection, and verify the server's certificate for that name."""
        try:
            return await Stream.over(raw, self._tls_contexts[protocols], name)
        except ssl.SSLCertVerificationError as error:
            cause = re.sub(r"[^ -~]", "?", error.verify_message)
            raise EgressRefusalError(502, f"its certificate is not valid ({cause})", "certificate") from None
        except OSError:
            raise EgressRefusalError(502, "its TLS handshake failed", "upstream") from None

    async def _connect_through_proxy(self, target: str) -> socket.socket:
        assert self._proxy
        loop = asyncio.get_running_loop()
        head = f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n"
        if self._proxy.username:
            login = f"{unquote(self._proxy.username)}:{unquote(self._proxy.password or '')}"
            head += f"Proxy-Authorization: Basic {base64.b64encode(login.encode()).decode()}\r\n"
        candidates = await loop.getaddrinfo(self._proxy.hostname, self._proxy.port or 80, type=socket.SOCK_STREAM)
        family, _, _, _, address = min(candidates, key=lambda entry: entry[0] != socket.AF_INET)  # IPv4 is preferred.
        raw = await _dial(family, address)
        try:
            await loop.sock_sendall(raw, f"{head}\r\n".encode())
            reply = b""
            # The reply is read a byte at a time, since whatever follows it is the server's.
            while not reply.endswith(b"\r\n\r\n") and len(reply) < _MAX_PROXY_REPLY_BYTES:
                byte = await loop.sock_recv(raw, 1)
                if not byte:
                    break
                reply += byte
            status = re.match(rb"HTTP/1\.[01] ([0-9]{3})", reply)
            if not status or status[1] != b"200":
                answer = status[1].decode() if status else "something other than HTTP"
                raise EgressRefusalError(502, f"the operator's proxy answered with {answer}", "upstream")
        except BaseException:
            raw.close()
            raise
        return raw


def _cause_of(error: OSError) -> str:
    return os.strerror(error.errno) if error.errno and error.errno > 0 else "no answer"


@lru_cache(maxsize=256)
def _context_trusting(certificates: str) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # They need not be roots.
    context.load_verify_locations(cadata=certificates)
    return context


async def _dial(family: int, address: tuple[object, ...]) -> socket.socket:
    raw = configure(socket.socket(family))
    try:
        await asyncio.get_running_loop().sock_connect(raw, address)
    except BaseException:
        raw.close()
        raise
    return raw
