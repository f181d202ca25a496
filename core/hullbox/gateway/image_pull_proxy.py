"""The proxy through which one image is pulled. It is a process of its own, under the gateway's account.

It reads the settings and its listeners from standard input, and exits when that closes. It prints why it has
refused a connection. Only a registry that the operator has named may be at a private address.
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
from hullbox.domain.destinations import canonical_name
from hullbox.domain.egress import Grant, NetworkPolicy
from hullbox.gateway.policy.addresses import is_on_this_host
from hullbox.gateway.policy.refusal import RefusalError
from hullbox.gateway.policy.rules import Action, CompiledPolicy, OperatorRules
from hullbox.gateway.proxy.upstream import UpstreamDialer
from hullbox.host import privileges

_SILENCE_SECONDS = 300
_READ_BYTES = 256 * 1024
_MAX_PRINTED = 100
_REQUEST = re.compile(rb"(?:CONNECT (\S+)|([A-Z]+) http://([^/\s]+)(\S*)) HTTP/1\.1\r\n")

Ends = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class ImagePullProxy:
    def __init__(self, settings: Settings) -> None:
        self._outside = UpstreamDialer(settings)
        self._allowed = {(url.hostname, url.port) for url in map(urlsplit, settings.registry_allow)}
        self._judge = CompiledPolicy(OperatorRules(settings.egress_deny), Grant("", NetworkPolicy()))
        self._printed = 0

    async def serve(self, target: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """With a target, the client thinks that it has reached that, and speaks no proxy protocol."""
        try:
            with suppress(OSError, ValueError, asyncio.IncompleteReadError, asyncio.LimitOverrunError):
                onward = await self._reach(target) if target else await self._take_request(reader, writer)
                try:
                    await asyncio.gather(_copy(reader, onward[1]), _copy(onward[0], writer))
                finally:
                    onward[1].close()
        except RefusalError as error:
            if (printed := self._printed + 1) < _MAX_PRINTED:
                self._printed = printed
                print(error, flush=True)
        finally:
            writer.close()

    async def _take_request(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> Ends:
        head = await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), _SILENCE_SECONDS)
        if (request := _REQUEST.match(head)) is None:
            raise ValueError
        onward = await self._reach((request[1] or request[3]).decode())
        if request[1]:
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        else:
            # The client would send its next request here too, whichever host that is for.
            line = b"%s %s HTTP/1.1\r\nConnection: close\r\n" % (request[2], request[4] or b"/")
            onward[1].write(line + head[request.end() :])
        return onward

    async def _reach(self, target: str) -> Ends:
        parts = urlsplit(f"//{target}")
        host, port = parts.hostname or "", parts.port or 80
        try:
            if (host, port) in self._allowed:
                addresses = [str(address) for address in await self._resolve(host, or_hosts_file=True)]
                return await asyncio.wait_for(asyncio.open_connection((addresses or [host])[0], port), _SILENCE_SECONDS)
            return await asyncio.open_connection(sock=await self._reach_public(host, port))
        except (OSError, RefusalError) as error:
            reason = str(error) if isinstance(error, RefusalError) else f"the connection failed ({error})"
            raise RefusalError(502, f"{ascii(host)[1:-1][:300]}:{port}: {reason}", "pull") from None

    async def _reach_public(self, host: str, port: int) -> socket.socket:
        if not is_ip_address(host):
            if (name := canonical_name(host)) is None:
                raise RefusalError(400, "it is not a host name", "pull")
            if (verdict := self._judge.lookup(name)).action == Action.DENY:
                raise RefusalError(403, verdict.reason, verdict.rule)
        failure = RefusalError(502, "it has no IPv4 address", "pull")
        for address in await self._resolve(host):
            if barred := self._judge.bar_address(address, port, is_on_this_host(address)):
                raise RefusalError(403, f"{barred.reason}. HULLBOX_REGISTRY_ALLOW allows a registry.", barred.rule)
            try:
                return await self._outside.connect(address, port)
            except RefusalError as error:
                failure = error
        raise failure

    async def _resolve(self, host: str, *, or_hosts_file: bool = False) -> list[IPv4Address]:
        if is_ip_address(host):
            return [address] if isinstance(address := ip_address(host), IPv4Address) else []
        if not (or_hosts_file and _is_in_hosts_file(host)):
            with suppress(dns.exception.DNSException):
                return [IPv4Address(str(record)) for record in await self._outside.resolver.resolve(host, "A")]
        return []


def _is_in_hosts_file(host: str) -> bool:
    with suppress(OSError), open("/etc/hosts", errors="replace") as lines:
        return host == "localhost" or any(host in line.partition("#")[0].split() for line in lines)
    return False


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """The build's own deadline ends a pull that stalls."""
    while data := await reader.read(_READ_BYTES):
        writer.write(data)
        await writer.drain()
    writer.write_eof()


async def _serve(tunnels: ImagePullProxy, targets: dict[str, str]) -> None:
    for descriptor, target in targets.items():
        await asyncio.start_server(partial(tunnels.serve, target), sock=socket.socket(fileno=int(descriptor)))
    asyncio.get_running_loop().add_reader(sys.stdin.fileno(), os._exit, 0)
    await asyncio.Future()


def main() -> None:
    given, targets = json.loads(sys.stdin.readline())
    tunnels = ImagePullProxy(settings := Settings(**given))
    privileges.drop_root(settings.gateway_user, [])
    asyncio.run(_serve(tunnels, targets))


if __name__ == "__main__":
    main()
