"""Times uploading a file to a sandbox and downloading it. The baseline is plain TCP to socat in the same guest."""

import asyncio
import os
import socket
import statistics
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial

from e2b import Sandbox

from hullbox.bench.results import Measurement, SampleSizes, time_ms
from hullbox.bench.subprocesses import run_module
from hullbox.bench.target import TIMEOUT_SECONDS, Target
from hullbox.config.layout import Layout
from hullbox.config.settings import Settings
from hullbox.domain.errors import HostError
from hullbox.guest.protocol import GUEST_ADDRESS
from hullbox.host.files import MIB
from hullbox.rpc.handoff import HandoffClient

_FILE = "/home/user/bench.bin"
_UPLOAD_PORT = 9001
_DOWNLOAD_PORT = 9002
_START_SOCAT = f"""
    socat -b 262144 -u TCP-LISTEN:{_UPLOAD_PORT},fork,reuseaddr CREATE:{_FILE} >/dev/null 2>&1 &
    socat -b 262144 -U TCP-LISTEN:{_DOWNLOAD_PORT},fork,reuseaddr OPEN:{_FILE} >/dev/null 2>&1 &
    until [ "$(ss -tln | grep -cE ':({_UPLOAD_PORT}|{_DOWNLOAD_PORT}) ')" = 2 ]; do sleep 0.1; done
"""
_BASELINE_TITLE = "raw TCP to and from a file in the same guest"


def measure_transfers(target: Target, sizes: SampleSizes) -> Iterator[Measurement]:
    """Measure both directions. The baseline needs root on the server's host, in order to connect to the guest."""
    data = os.urandom(sizes.transfer_mib * MIB)
    upload = Measurement("upload", f"Upload of {sizes.transfer_mib} MiB", "MiB/s", baseline_title=_BASELINE_TITLE)
    download = Measurement("download", f"Download of {sizes.transfer_mib} MiB", "MiB/s", baseline_title=_BASELINE_TITLE)
    local_settings = target.settings if os.geteuid() == 0 else None

    def mib_per_second(transfer: Callable[..., object], *arguments: object) -> float:
        return sizes.transfer_mib * 1000 / time_ms(transfer, *arguments)

    with target.create() as sandbox:
        run = partial(sandbox.commands.run, timeout=TIMEOUT_SECONDS)
        if local_settings:
            run(_START_SOCAT)
        for _ in range(sizes.slow_rounds):
            run(f"rm -f {_FILE}; sync")
            upload.samples.append(mib_per_second(sandbox.files.write, _FILE, data))
            run("sync")
            download.samples.append(mib_per_second(_download_with_sdk, sandbox, len(data)))
            if local_settings:
                run(f"rm -f {_FILE}; sync")
                upload.baseline.append(mib_per_second(_upload_with_tcp, local_settings, sandbox, data))
                run("sync")
                download.baseline.append(mib_per_second(_download_with_tcp, local_settings, sandbox, len(data)))

    with run_module("baselines.null_server") as url:
        write = Target(url, target.key).create().files.write
        sdk_limit = statistics.median(mib_per_second(write, _FILE, data) for _ in range(sizes.slow_rounds))
    upload.note = f"To a server that discards it, the SDK sends {sdk_limit:.0f} MiB/s"
    yield upload
    yield download


def _download_with_sdk(sandbox: Sandbox, expected_bytes: int) -> None:
    _check_size(len(sandbox.files.read(_FILE, format="bytes")), expected_bytes)


def _upload_with_tcp(settings: Settings, sandbox: Sandbox, data: bytes) -> None:
    with _connect_to_guest(settings, sandbox, _UPLOAD_PORT) as connection:
        connection.sendall(data)
        connection.shutdown(socket.SHUT_WR)
        connection.recv(1)  # socat closes the connection once it has written everything.


def _download_with_tcp(settings: Settings, sandbox: Sandbox, expected_bytes: int) -> None:
    with _connect_to_guest(settings, sandbox, _DOWNLOAD_PORT) as connection, connection.makefile("rb") as stream:
        _check_size(len(stream.read(expected_bytes + 1)), expected_bytes)


def _check_size(received_bytes: int, expected_bytes: int) -> None:
    if received_bytes != expected_bytes:
        raise HostError(f"A download had {received_bytes} bytes instead of {expected_bytes}.")


@contextmanager
def _connect_to_guest(settings: Settings, sandbox: Sandbox, port: int) -> Iterator[socket.socket]:
    """Connect with a socket that the worker has created in the sandbox's network namespace."""
    with closing(HandoffClient(Layout(settings.data_dir).handoff_socket)) as worker:
        (connection,) = asyncio.run(worker.sockets(sandbox.sandbox_id))
    with connection:
        connection.settimeout(TIMEOUT_SECONDS)
        connection.connect((GUEST_ADDRESS, port))
        yield connection
