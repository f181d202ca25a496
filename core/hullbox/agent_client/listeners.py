"""Finds the TCP ports on which a guest's programs listen.

The host reads the kernel's tables of sockets as files, which every agent can serve, and which starts no process.
"""

import asyncio
import re
import struct
from collections.abc import Iterable
from contextlib import aclosing
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import Annotated

from pydantic import Field

from hullbox.agent_client.client import Agent
from hullbox.agent_client.connection import AgentError, Reply
from hullbox.guest.protocol import FIRST_WITH_SOCKET_OWNERS, Code, RefusedError

MAX_SOCKETS = 10_000
"""A guest may have this many listening sockets for each version of IP."""

# Under systemd, /proc/net leads nowhere for the agent.
_IPV4_TABLE = "/proc/1/net/tcp"
_IPV6_TABLE = "/proc/1/net/tcp6"
_MAX_ROW_BYTES = 512
_TIMEOUT_SECONDS = 30
_LISTENING = b"0A"
# These are a row's number, local address, remote address and state, five fields that do not matter, and its inode.
_ROW = re.compile(
    rb" *\d+: (?P<address>[0-9A-F]{8}|[0-9A-F]{32}):(?P<port>(?!0000)[0-9A-F]{4}) \S+ (?P<state>[0-9A-F]{2})"
    rb"(?: +\S+){5} +(?P<inode>\d{1,19})(?: .*)?"
)


@dataclass(frozen=True)
class ListeningSocket:
    """Describes one socket that accepts connections."""

    address: IPv4Address | IPv6Address
    port: int
    inode: int


@dataclass(frozen=True)
class Listener:
    """Describes all the sockets that listen on one port."""

    port: int
    addresses: list[str]
    process: str | None
    """This is the kernel's short name for a process that has one of the sockets, if that is known."""


class _Owners(Reply):
    names: Annotated[dict[int, Annotated[str, Field(max_length=64)]], Field(max_length=2 * MAX_SOCKETS)]


class TableParser:
    """Collects the listening sockets from one of the kernel's tables, which arrives in pieces. It does no I/O."""

    def __init__(self) -> None:
        self.sockets: list[ListeningSocket] = []
        self.is_done = False
        """The kernel lists the listening sockets first, so the rest of a table with many connections is not needed."""
        self._has_heading = False
        self._unfinished_row = b""

    def add(self, data: bytes) -> None:
        *rows, self._unfinished_row = (self._unfinished_row + data).split(b"\n")
        for row in rows:
            if self.is_done:
                return
            self._add_row(row)
        if not self.is_done and len(self._unfinished_row) > _MAX_ROW_BYTES:
            raise _malformed_table()

    def _add_row(self, row: bytes) -> None:
        if len(row) > _MAX_ROW_BYTES:
            raise _malformed_table()
        if not self._has_heading:
            self._has_heading = True
            return
        fields = _ROW.fullmatch(row)
        if fields is None:
            raise _malformed_table()
        if fields["state"] != _LISTENING:
            self.is_done = True
            return
        if len(self.sockets) == MAX_SOCKETS:
            raise RefusedError(Code.INVALID, f"the sandbox has over {MAX_SOCKETS} listening sockets")
        # The kernel prints an address as 32-bit words, in the guest's byte order.
        words = struct.iter_unpack("<I", bytes.fromhex(fields["address"].decode()))
        address = ip_address(b"".join(struct.pack(">I", word) for (word,) in words))
        self.sockets.append(ListeningSocket(address, int(fields["port"], 16), int(fields["inode"])))


async def list_listeners(agent: Agent, hidden_ports: Iterable[int]) -> list[Listener]:
    """Return the guest's listeners in the order of their ports. An agent before version 9 names no process."""
    hidden = set(hidden_ports)
    try:
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            found = await _read_table(agent, _IPV4_TABLE) + await _read_table(agent, _IPV6_TABLE)
            sockets = [socket for socket in found if socket.port not in hidden]
            names = await _process_names(agent, sockets)
    except TimeoutError:
        raise AgentError(f"The sandbox did not list its ports in {_TIMEOUT_SECONDS} s") from None
    by_port: dict[int, list[ListeningSocket]] = {}
    for socket in sorted(sockets, key=lambda socket: (socket.port, socket.address.version, socket.address)):
        by_port.setdefault(socket.port, []).append(socket)
    return [
        Listener(
            port=port,
            addresses=list(dict.fromkeys(str(socket.address) for socket in group)),
            process=next(filter(None, (names.get(socket.inode) for socket in group)), None),
        )
        for port, group in by_port.items()
    ]


async def _read_table(agent: Agent, path: str) -> list[ListeningSocket]:
    parser = TableParser()
    try:
        async with agent.transfers.download(path, "root") as table, aclosing(table.chunks()) as chunks:
            async for chunk in chunks:
                parser.add(chunk)
                if parser.is_done:
                    break
    except RefusedError as error:
        if error.code != Code.NOT_FOUND:
            raise
        if path == _IPV4_TABLE:  # Only the other table may be missing, in a kernel without IPv6.
            raise AgentError("The sandbox's ports cannot be listed, because its /proc is not mounted") from None
    return parser.sockets


async def _process_names(agent: Agent, sockets: list[ListeningSocket]) -> dict[int, str]:
    if not sockets or await agent.hello() < FIRST_WITH_SOCKET_OWNERS:
        return {}
    owners = await agent.dialer.ask("socket_owners", {"inodes": [socket.inode for socket in sockets]}, _Owners)
    return owners.names


def _malformed_table() -> AgentError:
    return AgentError("The sandbox sent a malformed table of its sockets")
