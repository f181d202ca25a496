"""Measures what several front-end processes gain over one, with requests that need no guest."""

import asyncio
import re
import time
from collections.abc import Iterator
from urllib.parse import urlsplit

from hullbox.bench.results import Measurement, SampleSizes
from hullbox.bench.server.scratch_server import scratch_server
from hullbox.bench.target import TIMEOUT_SECONDS, Target
from hullbox.domain.errors import HostError

_CONNECTIONS_PER_PROCESS = 16
_REQUESTS_PER_ROUND = 50
_CONTENT_LENGTH = re.compile(rb"(?i)\ncontent-length: (\d+)")


def measure_front_ends(target: Target, sizes: SampleSizes) -> Iterator[Measurement]:
    """Read a suspended sandbox's record from many connections, on a server with several front ends and with one."""
    assert target.settings
    count = max(2, target.settings.front_end_count)
    connections = count * _CONNECTIONS_PER_PROCESS
    measurement = Measurement(
        "front-ends",
        f"Reads of a sandbox from {connections} clients, with {count} front ends",
        "requests/s",
        baseline_title="the same with one",
        note="The clients share the host's cores with the server",
    )
    with (
        scratch_server(target.settings, front_end_processes=count, pool_size=0) as (several, _),
        scratch_server(target.settings, front_end_processes=1, pool_size=0) as (one, _),
    ):
        cases = [(several, _new_request(several), measurement.samples), (one, _new_request(one), measurement.baseline)]
        for round_number in range(1 + sizes.slow_rounds):
            for server, request, samples in cases:
                rate = asyncio.run(
                    _requests_per_second(server, request, connections, sizes.rounds * _REQUESTS_PER_ROUND)
                )
                if round_number:  # The first round only warms the servers up.
                    samples.append(rate)
    yield measurement


def _new_request(server: Target) -> bytes:
    sandbox = server.create()
    sandbox.pause(**server.sdk_options)
    return (
        f"GET /sandboxes/{sandbox.sandbox_id} HTTP/1.1\r\nHost: localhost\r\nX-API-Key: {server.key}\r\n\r\n".encode()
    )


async def _requests_per_second(server: Target, request: bytes, connections: int, total: int) -> float:
    """Send the request that many times in all. An HTTP library would take much of the cores for itself."""
    url = urlsplit(server.url)
    remaining = iter(range(total))

    async def send_in_turn() -> None:
        reader, writer = await asyncio.open_connection(url.hostname, url.port)
        try:
            for _ in remaining:
                writer.write(request)
                head = await reader.readuntil(b"\r\n\r\n")
                length = _CONTENT_LENGTH.search(head)
                if not head.startswith(b"HTTP/1.1 200") or not length:
                    raise HostError(f"The server answered {head[:100]!r}.")
                await reader.readexactly(int(length[1]))
        finally:
            writer.close()

    started_at = time.perf_counter()
    await asyncio.wait_for(asyncio.gather(*(send_in_turn() for _ in range(connections))), TIMEOUT_SECONDS)
    return total / (time.perf_counter() - started_at)
