"""Connects to a server through a sandbox's own SOCKS5 proxy (RFC 1928), with a password if it has one (RFC 1929).

The proxy is a destination like any other, so the operator's rules are applied to its addresses at each connection. It
is asked only for the address that the policy has allowed, and never for a name, which it could resolve to another.
Nothing here falls back to a direct connection. No reason quotes the proxy's address or login, as the guest sees it.
"""

import asyncio
import socket
import ssl
from contextlib import ExitStack
from dataclasses import dataclass
from ipaddress import IPv4Address

import dns.exception
import dns.name
from dns.rdatatype import RdataType

from hullbox.domain.network.destinations import canonical_name
from hullbox.domain.network.egress import EgressProxy
from hullbox.gateway.policy.addresses import is_on_this_host
from hullbox.gateway.policy.refusal import EgressRefusalError
from hullbox.gateway.policy.rules import CompiledPolicy
from hullbox.gateway.proxy.tls_tunnel import TlsTunnel
from hullbox.gateway.proxy.upstream import UpstreamDialer

RULE = "egress-proxy"
"""The audit record of a connection that failed at the proxy names this rule."""
_CONNECT_SECONDS = 30
_DIAL_SECONDS = 10
_MAX_ADDRESSES_TRIED = 3

_VERSION = 5
_NO_LOGIN = 0
_PASSWORD_LOGIN = 2
_LOGIN_VERSION = 1
_CONNECT = 1
_IPV4 = 1
_NAME = 3
_IPV6 = 4
_FAILURE_BY_CODE = {
    2: "its rules do not allow the connection",
    3: "it cannot reach that network",
    4: "it cannot reach that host",
    5: "the server refused its connection",
    6: "its connection timed out",
}
_NOT_SOCKS = "it does not speak SOCKS5"


class ProxyError(Exception):
    """The proxy cannot be used. The message is a clause that says why, in which "it" is the proxy."""


@dataclass(frozen=True)
class SocksConnection:
    """Holds a connection that the proxy has joined to the server."""

    raw: socket.socket
    """This carries the server's bytes as they are, even if the connection to the proxy has TLS."""
    tunnel: TlsTunnel | None
    """This is set if the connection to the proxy has TLS. Close it together with the socket."""


async def allowed_addresses(dialer: UpstreamDialer, policy: CompiledPolicy, host: str, port: int) -> list[IPv4Address]:
    """Return the proxy's addresses. Raise `ProxyError` if it has none, or if any is closed to sandboxes."""
    name = canonical_name(host)
    if name is None:
        addresses = [IPv4Address(host)]
    elif denial := policy.operator_name_denial(name, port):
        raise ProxyError(denial.reason)
    else:
        addresses = await _resolve(dialer, name)
    for address in addresses:
        if denial := policy.address_denial(address, port, is_on_this_host(address)):
            raise ProxyError(denial.reason)
    return addresses


async def connect(
    dialer: UpstreamDialer, policy: CompiledPolicy, proxy: EgressProxy, address: IPv4Address, port: int
) -> SocksConnection:
    """Have the proxy connect to an address that the policy has allowed. A failure is a `EgressRefusalError`."""
    try:
        with ExitStack() as undo:
            async with asyncio.timeout(_CONNECT_SECONDS):
                addresses = await allowed_addresses(dialer, policy, proxy.host, proxy.port)
                raw = undo.enter_context(await _dial_any(dialer, addresses, proxy.port))
                tunnel = None
                if proxy.tls:
                    context = dialer.proxy_tls_context(proxy.tls.ca_certificates)
                    tunnel = await TlsTunnel.open(raw, context, proxy.tls.server_name or proxy.host)
                    undo.pop_all()  # The tunnel owns that socket from here on.
                    undo.callback(tunnel.close)
                    raw = tunnel.plain
                await _log_in(raw, proxy)
                await _request_connection(raw, address, port)
            undo.pop_all()
            return SocksConnection(raw, tunnel)
    except (ProxyError, OSError) as error:
        raise EgressRefusalError(502, f"the sandbox's egress proxy failed ({_cause_of(error)})", RULE) from None


def _cause_of(error: ProxyError | OSError) -> str:
    if isinstance(error, ProxyError):
        return str(error)
    if isinstance(error, ssl.SSLCertVerificationError):
        # OpenSSL's own words end with the name that was expected.
        return f"its certificate is not valid: {error.verify_message.partition(',')[0]}"
    if isinstance(error, ssl.SSLError):
        return "its TLS handshake failed"
    return "it did not answer in time" if isinstance(error, TimeoutError) else "it closed the connection"


async def _resolve(dialer: UpstreamDialer, name: str) -> list[IPv4Address]:
    try:
        answer = await dialer.resolver.resolve(dns.name.from_text(name), RdataType.A, search=False)
    except dns.exception.DNSException:
        raise ProxyError("its name does not resolve to an IPv4 address") from None
    return [IPv4Address(record.to_text()) for record in answer.rrset or ()]


async def _dial_any(dialer: UpstreamDialer, addresses: list[IPv4Address], port: int) -> socket.socket:
    cause = "it did not answer in time"
    for address in addresses[:_MAX_ADDRESSES_TRIED]:
        try:
            async with asyncio.timeout(_DIAL_SECONDS):
                return await dialer.connect(address, port)
        except EgressRefusalError as refusal:
            cause = str(refusal)
        except TimeoutError:
            continue
    raise ProxyError(cause)


async def _log_in(raw: socket.socket, proxy: EgressProxy) -> None:
    methods = [_NO_LOGIN, _PASSWORD_LOGIN] if proxy.username else [_NO_LOGIN]
    await _send(raw, bytes([_VERSION, len(methods), *methods]))
    version, method = await _receive(raw, 2)
    if version != _VERSION:
        raise ProxyError(_NOT_SOCKS)
    if method not in methods:
        raise ProxyError("it takes no login with a password" if proxy.username else "it needs a login")
    if method == _PASSWORD_LOGIN:
        await _send(raw, bytes([_LOGIN_VERSION]) + _with_length(proxy.username) + _with_length(proxy.password))
        _, status = await _receive(raw, 2)
        if status != 0:
            raise ProxyError("it refused the user name or the password")


async def _request_connection(raw: socket.socket, address: IPv4Address, port: int) -> None:
    await _send(raw, bytes([_VERSION, _CONNECT, 0, _IPV4]) + address.packed + port.to_bytes(2))
    version, code = await _receive(raw, 2)
    if version != _VERSION:
        raise ProxyError(_NOT_SOCKS)
    if code != 0:
        raise ProxyError(_FAILURE_BY_CODE.get(code, f"it answered with the error {code}"))
    # The reply ends with the address and the port that the proxy has connected from, which are of no use here.
    _, address_type = await _receive(raw, 2)
    if address_type == _NAME:
        (address_bytes,) = await _receive(raw, 1)
    elif address_type in (_IPV4, _IPV6):
        address_bytes = 4 if address_type == _IPV4 else 16
    else:
        raise ProxyError(_NOT_SOCKS)
    await _receive(raw, address_bytes + 2)


def _with_length(text: str) -> bytes:
    encoded = text.encode()
    return bytes([len(encoded)]) + encoded


async def _send(raw: socket.socket, data: bytes) -> None:
    await asyncio.get_running_loop().sock_sendall(raw, data)


async def _receive(raw: socket.socket, count: int) -> bytes:
    """Read exactly that many bytes, since whatever follows the proxy's last reply is the server's."""
    data = b""
    while len(data) < count:
        more = await asyncio.get_running_loop().sock_recv(raw, count - len(data))
        if not more:
            raise ConnectionResetError
        data += more
    return data
