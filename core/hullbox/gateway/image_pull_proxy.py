"""Proxies the pull of one image, so that a registry's name cannot lead the pull to a private address.

This is a process of its own, under the gateway's account. It reads one line of JSON from standard input, with the
settings and its listening sockets, and exits when that input closes. It prints the reason for each connection that it
refuses. Only a registry that the operator has named may be at a private address.
"""

import asyncio
import json
import os
import re
import socket
import sys
from contextlib import suppress
from functools import partial
from ipaddress import IPv4Address, ip_address
from urllib.parse import urlsplit

import dns.exception

from hullbox.config.endpoint import is_ip_address
from hullbox.config.settings import Settings
from hullbox.domain.network.destinations import canonical_name
from hullbox.domain.network.egress import Grant, NetworkPolicy
from hullbox.gateway.policy.addresses import is_on_this_host
from hullbox.gateway.policy.refusal import EgressRefusalError
from hullbox.gateway.policy.rules import Action, CompiledPolicy, OperatorRules
from hullbox.gateway.proxy.upstream import UpstreamDialer
from hullbox.host import privileges
from hullbox.http_proxy.streams import copy

_TIMEOUT_SECONDS = 300
_READ_BYTES = 256 * 1024
_MAX_PRINTED_REFUSALS = 99
_REQUEST_LINE = re.compile(
    rb"(?:CONNECT (?P<tunnel_to>\S+)|(?P<method>[A-Z]+) http://(?P<authority>[^/\s]+)(?P<path>\S*)) HTTP/1\.1\r\n"
)

StreamPair = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class ImagePullProxy:
    """Connects a pull to registries, and checks each address against the operator's rules."""

    def __init__(self, settings: Settings) -> None:
        self._dialer = UpstreamDialer(settings)
        self._allowed_registries = {(url.hostname, url.port) for url in map(urlsplit, settings.registry_allow)}
        self._policy = CompiledPolicy(OperatorRules(settings.egress_deny), Grant("", NetworkPolicy()))
        self._printed_refusals = 0

    async def serve(self, target: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Serve one connection. With a target, the client believes that it has reached that, and not a proxy."""
        try:
            with suppress(OSError, ValueError, asyncio.IncompleteReadError, asyncio.LimitOverrunError):
                if target:
                    upstream_reader, upstream_writer = await self._connect(target)
                else:
                    upstream_reader, upstream_writer = await self._connect_as_requested(reader, writer)
                try:
                    await asyncio.gather(_forward(reader, upstream_writer), _forward(upstream_reader, writer))
                finally:
                    upstream_writer.close()
        except EgressRefusalError as refusal:
            if self._printed_refusals < _MAX_PRINTED_REFUSALS:
                self._printed_refusals += 1
                print(refusal, flush=True)
        finally:
            writer.close()

    async def _connect_as_requested(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> StreamPair:
        head = await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), _TIMEOUT_SECONDS)
        request = _REQUEST_LINE.match(head)
        if request is None:
            raise ValueError
        target = request["tunnel_to"] or request["authority"]
        upstream_reader, upstream_writer = await self._connect(target.decode())
        if request["tunnel_to"]:
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        else:
            # Otherwise the client would send its next request here too, whichever host that is for.
            start = b"%s %s HTTP/1.1\r\nConnection: close\r\n" % (request["method"], request["path"] or b"/")
            upstream_writer.write(start + head[request.end() :])
        return upstream_reader, upstream_writer

    async def _connect(self, target: str) -> StreamPair:
        parts = urlsplit(f"//{target}")
        host = parts.hostname or ""
        port = parts.port or 80
        try:
            if (host, port) in self._allowed_registries:
                addresses = await self._resolve(host, skip_if_in_hosts_file=True)
                address = str(addresses[0]) if addresses else host
                return await asyncio.wait_for(asyncio.open_connection(address, port), _TIMEOUT_SECONDS)
            return await asyncio.open_connection(sock=await self._connect_to_public(host, port))
        except (OSError, EgressRefusalError) as error:
            reason = str(error) if isinstance(error, EgressRefusalError) else f"the connection failed ({error})"
            printable_host = ascii(host)[1:-1][:300]
            raise EgressRefusalError(502, f"{printable_host}:{port}: {reason}", "pull") from None

    async def _connect_to_public(self, host: str, port: int) -> socket.socket:
        if not is_ip_address(host):
            name = canonical_name(host)
            if name is None:
                raise EgressRefusalError(400, "it is not a host name", "pull")
            verdict = self._policy.decide_lookup(name)
            if verdict.action == Action.DENY:
                raise EgressRefusalError(403, verdict.reason, verdict.rule)
        failure = EgressRefusalError(502, "it has no IPv4 address", "pull")
        for address in await self._resolve(host):
            denial = self._policy.address_denial(address, port, is_on_this_host(address))
            if denial:
                raise EgressRefusalError(
                    403, f"{denial.reason}. HULLBOX_REGISTRY_ALLOW allows a registry.", denial.rule
                )
            try:
                return await self._dialer.connect(address, port)
            except EgressRefusalError as error:
                failure = error
        raise failure

    async def _resolve(self, host: str, *, skip_if_in_hosts_file: bool = False) -> list[IPv4Address]:
        if is_ip_address(host):
            address = ip_address(host)
            return [address] if isinstance(address, IPv4Address) else []
        if skip_if_in_hosts_file and _is_in_hosts_file(host):
            return []
        try:
            return [IPv4Address(str(record)) for record in await self._dialer.resolver.resolve(host, "A")]
        except dns.exception.DNSException:
            return []


def _is_in_hosts_file(host: str) -> bool:
    with suppress(OSError), open("/etc/hosts", errors="replace") as lines:
        return host == "localhost" or any(host in line.partition("#")[0].split() for line in lines)
    return False


async def _forward(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Copy one direction. It needs no timeout, because the build's own deadline ends a pull that stalls."""
    await copy(reader, writer, _READ_BYTES)
    writer.write_eof()


async def _serve(proxy: ImagePullProxy, target_by_descriptor: dict[str, str]) -> None:
    for descriptor, target in target_by_descriptor.items():
        await asyncio.start_server(partial(proxy.serve, target), sock=socket.socket(fileno=int(descriptor)))
    asyncio.get_running_loop().add_reader(sys.stdin.fileno(), os._exit, 0)
    await asyncio.Future()


def main() -> None:
    setting_values, target_by_descriptor = json.loads(sys.stdin.readline())
    settings = Settings(**setting_values)
    proxy = ImagePullProxy(settings)
    privileges.drop_root(settings.gateway_user, [])
    asyncio.run(_serve(proxy, target_by_descriptor))


if __name__ == "__main__":
    main()
