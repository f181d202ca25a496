"""A request that its client abandons frees what it started, and one that a pause interrupts says so."""

import random
import socket
import struct
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from hullbox.host.files import MIB
from tests.harness.contract import following
from tests.harness.uploads import staged_files
from tests.harness.waiting import PATIENCE_SECONDS, wait_until
from tests.harness.work import sh

WEBSOCKET_HEADERS = (
    "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Key: a2V5\r\nSec-WebSocket-Version: 13\r\n"
)
RESET_ON_CLOSE = struct.pack("ii", 1, 0)
# This server accepts an upgrade, and resets the connection at once.
IMPATIENT_SERVER = r"""
import contextlib, os, socket, struct
listener = socket.create_server(("", 8000), backlog=512)
if not os.fork():
    os.closerange(1, 3)
    while True:
        with contextlib.suppress(OSError), listener.accept()[0] as client:
            client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            client.recv(4096)
            client.send(b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\n\r\ngoodbye")
"""


class AbandonedError(Exception):
    """The client gives up in the middle of its upload."""


def held_in_guest(sandbox):
    """Count the agent's descriptors, and the processes that it runs for requests."""
    return sh(sandbox, "ls /.hullbox/process/fdinfo | wc -l; pgrep -c busybox || true", user="root").split()


def test_an_abandoned_transfer_leaves_nothing_in_the_guest(server, sandbox):
    def cut_short():
        yield bytes(2 * MIB)
        raise AbandonedError

    sh(sandbox, "mkdir big; truncate -s 1G big/file")
    before = held_in_guest(sandbox)
    base_url = f"{server.url}/v1/sandboxes/{sandbox.sandbox_id}"
    with httpx.Client(base_url=base_url, headers={"X-API-Key": server.key}, timeout=PATIENCE_SECONDS) as client:
        for route, path in [("archive", "big"), ("files", "big/file")] * 3:
            with client.stream("GET", route, params={"path": path}) as reply:
                assert next(reply.iter_raw())
        for route, path in [("archive", "big"), ("files", "partial"), ("files", "/dev/shm/partial")]:
            with pytest.raises(AbandonedError):
                client.put(route, params={"path": path}, content=cut_short())
    wait_until(lambda: held_in_guest(sandbox) == before, "the guest holds no more than before", 60)


def test_clients_that_reset_at_any_moment_are_not_logged_as_bugs_and_the_sandbox_works_on(server, sandbox):
    sandbox.files.write("impatient.py", IMPATIENT_SERVER)
    sh(sandbox, "python3 impatient.py")
    shell = server.api(f"POST /sandboxes/{sandbox.sandbox_id}/commands", 201, command="bash", terminal={"rows": 24})
    routes = ["ssh", "ports/8000/tunnel", "ports/8001/tunnel", "timeline/events", "files?path=impatient.py"]
    routes += [f"commands/{shell['id']}/terminal", f"commands/{shell['id']}/events"]
    heads = [f"GET /v1/sandboxes/{sandbox.sandbox_id}/{route} HTTP/1.1\r\n" for route in routes]
    heads.append(f"GET / HTTP/1.1\r\nE2b-Sandbox-Id: {sandbox.sandbox_id}\r\nE2b-Sandbox-Port: 8000\r\n")
    common_headers = f"Host: localhost\r\nX-API-Key: {server.key}\r\n"

    chance = random.Random(0)
    for head in heads * 30:
        with socket.create_connection(("localhost", server.port), PATIENCE_SECONDS) as client:
            client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, RESET_ON_CLOSE)
            client.sendall(f"{head}{common_headers}{chance.choice([WEBSOCKET_HEADERS, ''])}\r\n".encode())
            time.sleep(chance.choice([0, 0.001, 0.003, 0.03]) * chance.random())

    assert sh(sandbox, "echo still here") == "still here"
    assert " ERROR " not in server.log


@pytest.mark.parametrize("step", ["pause", "suspend"])
def test_a_native_request_that_a_pause_interrupts_gets_a_409(server, sandbox, step):
    is_paused = threading.Event()

    def slowly():
        yield bytes(MIB)
        assert is_paused.wait(PATIENCE_SECONDS)
        yield b"the rest"

    route = f"/v1/sandboxes/{sandbox.sandbox_id}"
    command = server.api(f"POST /sandboxes/{sandbox.sandbox_id}/commands", 201, command="echo started; sleep 600")
    with ThreadPoolExecutor(1) as pool, following(server, f"{route}/commands/{command['id']}/events") as events:
        upload = pool.submit(server.request, "PUT", f"{route}/files", params={"path": "slow"}, content=slowly())
        try:
            wait_until(lambda: staged_files(sandbox), "the upload has begun")
            server.native(sandbox.sandbox_id, step)
        finally:
            is_paused.set()
        *_, (_, name, interruption) = events
    assert (name, interruption["code"]) == ("interrupted", "conflict")
    assert (upload.result().status_code, "Wake it first" in upload.result().json()["message"]) == (409, True)
