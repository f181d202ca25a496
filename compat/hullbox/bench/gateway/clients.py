"""Runs the clients and the origin server for `processes`. They do little, so that the gateway sets the pace."""

import asyncio
import multiprocessing
import os
import socket
import ssl
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import dns.message
import dns.query

from hullbox.bench.gateway.throughput import ORIGIN_ADDRESS, ORIGIN_NAME
from hullbox.bench.results import time_ms
from hullbox.guest.protocol import HOST_ADDRESS
from hullbox.host import certificates, linux

_REQUEST = f"GET / HTTP/1.1\r\nHost: {ORIGIN_NAME}\r\n\r\n".encode()
_BODY = b"done."
_REPLY = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(_BODY), _BODY)
_TIMEOUT_SECONDS = 60
_PAUSE_SECONDS = 0.01
"""A timed request waits this long after the one before."""


def fork(work: Callable[..., None], *arguments: object) -> None:
    multiprocessing.get_context("fork").Process(target=work, args=arguments, daemon=True).start()


def start_origin(origin_pem: str, process_count: int) -> None:
    listener = socket.create_server((ORIGIN_ADDRESS, 443), backlog=1024)
    for _ in range(process_count):
        fork(_serve_origin, listener, certificates.server_context(origin_pem))


class Client:
    """Controls a process that sends requests from the network namespace in which this was made."""

    def __init__(self, roots: Path) -> None:
        self._pipe, childs_end = multiprocessing.Pipe()
        with childs_end:
            fork(_obey, childs_end, roots)

    def start_load(self, connections: int) -> None:
        """Open the connections. Each then carries one request after another, from `go` until `stop`."""
        self._pipe.send(("load", connections))

    async def wait_until_connected(self) -> None:
        await self._receive()

    def go(self) -> None:
        self._pipe.send("go")

    def stop(self) -> None:
        self._pipe.send("stop")

    async def load_result(self) -> tuple[int, float]:
        """Return how many requests were answered, and in how many seconds."""
        count, seconds = await self._receive()
        return count, seconds

    async def time_requests(self, count: int) -> list[float]:
        """Send requests on one open connection, and return the milliseconds of each."""
        self._pipe.send(("time", count))
        return list(await self._receive())

    async def _receive(self) -> Any:
        return await asyncio.to_thread(self._pipe.recv)


def _serve_origin(listener: socket.socket, context: ssl.SSLContext) -> None:
    def answer(connection: socket.socket) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError), context.wrap_socket(connection, server_side=True) as client:
            while client.recv(65536):
                client.sendall(_REPLY)

    linux.die_with_parent(os.getppid())
    while True:
        threading.Thread(target=answer, args=[listener.accept()[0]]).start()


def _obey(pipe: Connection, roots: Path) -> None:
    linux.die_with_parent(os.getppid())
    context = ssl.create_default_context(cafile=roots)
    while True:
        command, count = pipe.recv()
        dns.query.udp(dns.message.make_query(ORIGIN_NAME, "A"), HOST_ADDRESS, _TIMEOUT_SECONDS)
        with ExitStack() as undo:
            connections = [undo.enter_context(_connect(context)) for _ in range(count if command == "load" else 1)]
            result = _send_until_stopped(pipe, connections) if command == "load" else _time(connections[0], count)
        pipe.send(result)


def _connect(context: ssl.SSLContext) -> ssl.SSLSocket:
    plain = socket.create_connection((ORIGIN_ADDRESS, 443), _TIMEOUT_SECONDS)
    plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection = context.wrap_socket(plain, server_hostname=ORIGIN_NAME)
    _exchange([connection])
    return connection


def _send_until_stopped(pipe: Connection, connections: list[ssl.SSLSocket]) -> tuple[int, float]:
    pipe.send("connected")
    pipe.recv()
    started_at = time.perf_counter()
    count = 0
    while not pipe.poll():
        _exchange(connections)
        count += len(connections)
    pipe.recv()
    return count, time.perf_counter() - started_at


def _time(connection: ssl.SSLSocket, count: int) -> list[float]:
    samples = []
    for _ in range(count):
        time.sleep(_PAUSE_SECONDS)
        samples.append(time_ms(_exchange, [connection]))
    return samples


def _exchange(connections: list[ssl.SSLSocket]) -> None:
    """Send a request on each connection, and then read each reply. Any refusal ends the benchmark."""
    for connection in connections:
        connection.sendall(_REQUEST)
    for connection in connections:
        reply = b""
        while not reply.endswith(_BODY):
            part = connection.recv(65536)
            reply += part
            if not part or not reply.startswith(b"HTTP/1.1 200"):
                raise ConnectionError(f"The gateway answered {reply[:200]!r}")
