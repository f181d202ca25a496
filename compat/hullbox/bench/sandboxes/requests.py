"""Measures the server's CPU time for a request to a sandbox's port and for a command, and what a flood costs others."""

from collections.abc import Iterator
from contextlib import closing
from functools import partial
from http.client import HTTPConnection
from urllib.parse import urlsplit

from e2b import Sandbox

from hullbox.bench.baselines.cpu import FLOOR_TITLE, cpu_meter
from hullbox.bench.results import Measurement, SampleSizes, time_ms
from hullbox.bench.sandboxes.flood import CONNECTIONS
from hullbox.bench.sandboxes.latency import echo
from hullbox.bench.subprocesses import run_module
from hullbox.bench.target import TIMEOUT_SECONDS, Target
from hullbox.domain.errors import HostError

_KEEP_ALIVE_PORT = 8001
_CLOSING_PORT = 8002
_REQUESTS_PER_ROUND = 3
# The second server is what `python -m http.server` runs, which closes each connection after one reply.
_GUEST_SERVERS = f"""
import http.server, os, threading

class Closing(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass

class KeepAlive(Closing):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

http.server.ThreadingHTTPServer.request_queue_size = 128
os.chdir("/tmp")
with open("asset", "w") as asset:
    asset.write("x" * 1024)
for port, handler in ({_KEEP_ALIVE_PORT}, KeepAlive), ({_CLOSING_PORT}, Closing):
    threading.Thread(target=http.server.ThreadingHTTPServer(("", port), handler).serve_forever).start()
open("listening", "w")
"""


def measure_request_cpu(target: Target, sizes: SampleSizes) -> Iterator[Measurement]:
    """Measure requests for a file of 1 KiB from two kinds of server in the guest, and commands."""
    kept = Measurement("port-cpu", "Server CPU for a request to a port", baseline_title=FLOOR_TITLE)
    closed = Measurement(
        "port-cpu-no-keep-alive", "The same, if the guest closes each connection", baseline_title=FLOOR_TITLE
    )
    command = Measurement("echo-cpu", "Server CPU for a command", baseline_title=FLOOR_TITLE)
    with target.create() as sandbox, closing(_connect(target)) as client, cpu_meter(target) as meter:
        _start_guest_servers(sandbox)
        target.wait_for_full_pool()
        requests = sizes.rounds * _REQUESTS_PER_ROUND
        cases = [
            (kept, partial(_get_asset, client, sandbox, _KEEP_ALIVE_PORT), requests),
            (closed, partial(_get_asset, client, sandbox, _CLOSING_PORT), requests),
            (command, partial(echo, sandbox), sizes.rounds),
        ]
        for _, work, _ in cases:
            work()
        for _ in range(sizes.slow_rounds):
            for measurement, work, count in cases:
                meter.sample(measurement, work, count)
    yield from (kept, closed, command)


def measure_flood(target: Target, sizes: SampleSizes) -> Iterator[Measurement]:
    """Time requests to one sandbox's port, with and without a flood of requests to another's."""
    measurement = Measurement(
        "port-beside-flood",
        f"A request to a port, while {CONNECTIONS} clients flood another sandbox",
        baseline_title="the same with no flood",
        note="The flooded guest competes for the host's cores too",
    )
    with target.create() as quiet, target.create() as flooded, closing(_connect(target)) as client:
        _start_guest_servers(quiet)
        _start_guest_servers(flooded)
        target.wait_for_full_pool()
        request = partial(_get_asset, client, quiet, _CLOSING_PORT)
        request()
        count = max(sizes.rounds // sizes.slow_rounds, 1)
        for _ in range(sizes.slow_rounds):
            measurement.baseline += [time_ms(request) for _ in range(count)]
            with run_module("sandboxes.flood", target.url, flooded.get_host(_CLOSING_PORT)):
                measurement.samples += [time_ms(request) for _ in range(count)]
            _get_asset(client, flooded, _CLOSING_PORT)  # This waits behind what is left of the flood.
    yield measurement


def _start_guest_servers(sandbox: Sandbox) -> None:
    sandbox.files.write("/tmp/servers.py", _GUEST_SERVERS)
    sandbox.commands.run(
        "python3 /tmp/servers.py >/dev/null 2>&1 & until [ -e /tmp/listening ]; do sleep 0.1; kill -0 $! || exit; done",
        timeout=TIMEOUT_SECONDS,
    )


def _connect(target: Target) -> HTTPConnection:
    return HTTPConnection(urlsplit(target.url).netloc, timeout=TIMEOUT_SECONDS)


def _get_asset(client: HTTPConnection, sandbox: Sandbox, port: int) -> None:
    client.request("GET", "/asset", headers={"Host": sandbox.get_host(port)})
    reply = client.getresponse()
    body = reply.read()
    if reply.status != 200:
        raise HostError(f"The sandbox's port {port} answered {reply.status}: {body[:100]!r}.")
