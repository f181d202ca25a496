"""Simulates the control plane alone, and measures its creates a second. Run `python -m tests.cluster.creates`.

No VM runs: the worker and the gateway are the unit tier's in-memory ones, in a process of their own. The rest is real,
with the default settings: HTTP, the API key, the engine, gRPC, and a database on disk that syncs every commit.
"""

import asyncio
import multiprocessing
import os
import re
import socket
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from itertools import cycle, islice
from pathlib import Path

import httpx
import uvloop

from hullbox.domain.keys import new_api_key
from hullbox.siblings.mailbox import new_mailboxes
from tests.cluster.simulated_processes import Installation, free_address, run_front_end, run_worker
from tests.harness.postgres import PostgresServer
from tests.harness.waiting import wait_until

_CASES = ("sqlite-1", "sqlite-2", "postgresql-1", "postgresql-2")
"""Each names the database, and how many front ends share it: as siblings on SQLite, or as a cluster's replicas."""
_CLIENTS = 32
_WARM_UP_CREATES = 96
_CREATES = 960
_BODY = '{"templateID": "base", "timeout": 3600}'


@contextmanager
def _running(function, *arguments):
    process = multiprocessing.get_context("spawn").Process(target=function, args=arguments)
    process.start()
    try:
        yield process.pid
    finally:
        process.kill()
        process.join()


def _is_ready(port):
    return httpx.get(f"http://127.0.0.1:{port}/health", timeout=120, trust_env=False).is_success


def _cpu_seconds(pids):
    """Add up the CPU time of these processes, from the clock that Linux keeps for each."""
    return sum(time.clock_gettime(~pid << 3 | 2) for pid in pids)


async def _create_in_turn(port, key, remaining):
    """Send creates on one connection while any remain. An HTTP library would take much of the cores for itself."""
    head = f"POST /sandboxes HTTP/1.1\r\nHost: localhost\r\nX-API-Key: {key}\r\nContent-Type: application/json\r\n"
    request = f"{head}Content-Length: {len(_BODY)}\r\n\r\n{_BODY}".encode()
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    for _ in remaining:
        writer.write(request)
        reply_head = await reader.readuntil(b"\r\n\r\n")
        body = await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", reply_head)[1]))
        assert reply_head.startswith(b"HTTP/1.1 201"), body
    writer.close()


async def _create(ports, key, count):
    remaining = iter(range(count))
    await asyncio.gather(*(_create_in_turn(port, key, remaining) for port in islice(cycle(ports), _CLIENTS)))


def measure(database_url, front_end_count, creates=_CREATES):
    """Return the creates a second, and the milliseconds of CPU time that the front ends used for each create."""
    with ExitStack() as undo:
        directory = Path(undo.enter_context(tempfile.TemporaryDirectory(prefix="hullbox-", dir="/var/tmp")))
        installation = Installation(directory, new_api_key(), database_url)
        installation.create_files()
        cluster_addresses = [free_address() for _ in range(front_end_count)]
        undo.enter_context(_running(run_worker, installation, cluster_addresses[0]))
        ports, pids = [], []
        mailboxes = undo.enter_context(new_mailboxes(front_end_count))
        for address, mailbox in zip(cluster_addresses, mailboxes, strict=True):
            descriptors = [socket.socket(fileno=os.dup(descriptor)) for descriptor in mailbox.descriptors]
            sockets = [undo.enter_context(one) for one in descriptors] if front_end_count > 1 else []
            listener = undo.enter_context(socket.create_server(("127.0.0.1", 0)))
            ports.append(listener.getsockname()[1])
            pids.append(
                undo.enter_context(_running(run_front_end, installation, listener, address, mailbox.number, sockets))
            )
            wait_until(lambda: _is_ready(ports[-1]), "the front end is ready")

        uvloop.run(_create(ports, installation.key, _WARM_UP_CREATES))
        started_at, cpu_before = time.perf_counter(), _cpu_seconds(pids)
        uvloop.run(_create(ports, installation.key, creates))
        return creates / (time.perf_counter() - started_at), 1000 * (_cpu_seconds(pids) - cpu_before) / creates


def main(cases):
    print(f"| Simulation, with no VMs and {_CLIENTS} clients | Creates a second | Front ends' CPU for each, in ms |")
    print("|---|---|---|")
    for case in cases:
        database, _, count = case.partition("-")
        with ExitStack() as undo:
            database_url = None
            if database == "postgresql":
                postgres = PostgresServer(fsync=True)
                undo.callback(postgres.close)
                database_url = postgres.new_database()
            rate, cpu_ms = measure(database_url, int(count))
        print(f"| {case} | {rate:.0f} | {cpu_ms:.2f} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or _CASES)
