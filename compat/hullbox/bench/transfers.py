"""Files into and out of a sandbox."""

import asyncio
import os
import socket
import statistics
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial

from e2b import Sandbox

from hullbox.bench.results import Effort, Measurement, milliseconds
from hullbox.bench.target import PATIENCE_SECONDS, Target, helper
from hullbox.config.layout import Layout
from hullbox.config.settings import Settings
from hullbox.domain.errors import HostError
from hullbox.guest.protocol import GUEST_ADDRESS
from hullbox.host.files import MIB
from hullbox.rpc.handoff import HandoffClient

_FILE, _IN_PORT, _OUT_PORT = "/home/user/bench.bin", 9001, 9002
_LISTEN = f"""
    socat -b 262144 -u TCP-LISTEN:{_IN_PORT},fork,reuseaddr CREATE:{_FILE} >/dev/null 2>&1 &
    socat -b 262144 -U TCP-LISTEN:{_OUT_PORT},fork,reuseaddr OPEN:{_FILE} >/dev/null 2>&1 &
    until [ "$(ss -tln | grep -cE ':({_IN_PORT}|{_OUT_PORT}) ')" = 2 ]; do sleep 0.1; done
"""


def transfers(target: Target, effort: Effort) -> Iterator[Measurement]:
    data, raw = os.urandom(effort.transfer_mib * MIB), "raw TCP to and from a file in the same guest"
    up, down = (
        Measurement(verb.lower(), f"{verb} of {effort.transfer_mib} MiB", "MiB/s", baseline_title=raw)
        for verb in ("Upload", "Download")
    )
    settings = None if os.geteuid() else target.settings

    def speed(work: Callable[[], object]) -> float:
        return effort.transfer_mib * 1000 / milliseconds(work)

    with target.create() as sandbox:
        run = partial(sandbox.commands.run, timeout=PATIENCE_SECONDS)
        if settings:
            run(_LISTEN)
        for _ in range(effort.slow_rounds):
            run(f"rm -f {_FILE}; sync")
            up.samples.append(speed(partial(sandbox.files.write, _FILE, data)))
            run("sync")
            down.samples.append(speed(partial(_download, sandbox, len(data))))
            if settings:
                run(f"rm -f {_FILE}; sync")
                up.baseline.append(speed(partial(_send, settings, sandbox, data)))
                run("sync")
                down.baseline.append(speed(partial(_receive, settings, sandbox, len(data))))
    with helper("null_server") as url:
        write = partial(Target(url, target.key).create().files.write, _FILE, data)
        ceiling = statistics.median(speed(write) for _ in range(effort.slow_rounds))
    up.note = f"To a server that discards it, the SDK sends {ceiling:.0f} MiB/s"
    yield from (up, down)


def _download(sandbox: Sandbox, expected: int) -> None:
    _check(len(sandbox.files.read(_FILE, format="bytes")), expected)


def _send(settings: Settings, sandbox: Sandbox, data: bytes) -> None:
    with _connected(settings, sandbox, _IN_PORT) as connection:
        connection.sendall(data)
        connection.shutdown(socket.SHUT_WR)
        connection.recv(1)


def _receive(settings: Settings, sandbox: Sandbox, expected: int) -> None:
    with _connected(settings, sandbox, _OUT_PORT) as connection, connection.makefile("rb") as stream:
        _check(len(stream.read(expected + 1)), expected)


def _check(count: int, expected: int) -> None:
    if count != expected:
        raise HostError(f"A download had {count} bytes instead of {expected}.")


@contextmanager
def _connected(settings: Settings, sandbox: Sandbox, port: int) -> Iterator[socket.socket]:
    with closing(HandoffClient(Layout(settings.data_dir).handoff_socket)) as worker:
        (connection,) = asyncio.run(worker.sockets(sandbox.sandbox_id))
    with connection:
        connection.settimeout(PATIENCE_SECONDS)
        connection.connect((GUEST_ADDRESS, port))
        yield connection
