"""What slow, vanished and very large peers can cost the server."""

import hashlib
import json
import os
import socket
import struct
import threading
from contextlib import contextmanager

import httpx
import pytest
from e2b import Sandbox

from tests.harness.leftovers import assert_returns_to, holdings
from tests.harness.waiting import PATIENCE_SECONDS, wait_until

MIB = 1024 * 1024


@contextmanager
def memory_growth(server):
    """Yields a list whose one item is the most that the server's processes have grown, in MiB."""
    processes = [server.child("front"), server.child("worker")]

    def resident():
        return sum(process.memory_info().rss for process in processes) / MIB

    def watch():
        while not done.wait(0.02):
            most[0] = max(most[0], resident() - idle)

    idle, most, done = resident(), [0], threading.Event()
    (watcher := threading.Thread(target=watch)).start()
    try:
        yield most
    finally:
        done.set()
        watcher.join()


def open_request(server, sandbox, line, headers, body=b""):
    """A request that the test sends and reads at its own pace."""
    connection = socket.create_connection(("localhost", server.port), timeout=PATIENCE_SECONDS)
    head = {"Host": "localhost", "X-Access-Token": sandbox._envd_access_token, "Content-Length": len(body)} | headers
    connection.sendall(f"{line} HTTP/1.1\r\n".encode() + b"".join(f"{k}: {v}\r\n".encode() for k, v in head.items()))
    connection.sendall(b"\r\n" + body)
    return connection


def start_without_reading(server, sandbox, script):
    message = json.dumps({"process": {"cmd": "sh", "args": ["-c", script]}}).encode()
    headers = {"Content-Type": "application/connect+json"}
    return open_request(
        server, sandbox, "POST /process.Process/Start", headers, struct.pack("!BI", 0, len(message)) + message
    )


def wait_until_blocked(sandbox, name):
    """Until the process has written something, and then writes no more while other commands run."""
    seen = [0]

    def is_blocked():
        found = sandbox.commands.run(f"for p in $(pgrep -x {name}); do grep wchar /proc/$p/io; done").stdout
        seen.append(int(found.split()[1]) if found else 0)
        return seen[-1] and len(set(seen[-3:])) == 1

    wait_until(is_blocked, f"{name} is held back")
    return seen[-1]


def test_a_reader_that_does_not_read_holds_back_only_its_own_process(server, sandbox):
    with memory_growth(server) as growth, start_without_reading(server, sandbox, "exec yes"):
        written = wait_until_blocked(sandbox, "yes")
        assert written < 32 * MIB
    assert growth[0] < 20
    (flood,) = sandbox.commands.list()
    wait_until(lambda: int(sandbox.files.read(f"/proc/{flood.pid}/io").split()[3]) > written + MIB, "it runs on")


def test_a_stalled_reader_does_not_starve_a_second_one(server, sandbox):
    with start_without_reading(server, sandbox, "head -c 24000000 /dev/zero; echo end"):
        wait_until_blocked(sandbox, "head")
        (process,) = sandbox.commands.list()
        assert sandbox.commands.connect(process.pid, timeout=PATIENCE_SECONDS).wait().stdout.endswith("\0end\n")


def test_clients_that_vanish_leak_nothing(server, sandbox):
    sandbox.commands.run("head -c 64M /dev/urandom >big; mkdir watched", timeout=PATIENCE_SECONDS)
    sandbox.commands.run("socat -u TCP-LISTEN:8000,bind=127.0.0.1,fork OPEN:/dev/null", background=True, timeout=0)
    wait_until(lambda: sandbox.commands.run("ss -Hltn sport = 8000").stdout, "it listens")

    def agents_descriptors():
        return int(sandbox.commands.run("ls /proc/1/fd | wc -l", user="root").stdout)

    in_guest, before = min(agents_descriptors() for _ in range(3)), holdings(server)
    half = {"Content-Length": 8 * MIB}
    part = b'--b\r\nContent-Disposition: form-data; name="file"; filename="part"\r\n\r\n' + bytes(4 * MIB)
    watch = b'\0\0\0\0\x12{"path":"watched"}'
    to_port = {"E2b-Sandbox-Id": sandbox.sandbox_id, "E2b-Sandbox-Port": 8000}
    connections = [
        open_request(server, sandbox, *request)
        for request in [
            ("POST /files?path=raw", half | {"Content-Type": "application/octet-stream"}, bytes(4 * MIB)),
            ("POST /files", half | {"Content-Type": "multipart/form-data; boundary=b"}, part),
            ("POST /files", half | {"X-Access-Token": "wrong"}, bytes(4 * MIB)),
            ("GET /files?path=big", {}),
            ("POST /filesystem.Filesystem/WatchDir", {"Content-Type": "application/connect+json"}, watch),
            ("POST /", half | to_port, bytes(4 * MIB)),
            ("GET /", to_port | {"Connection": "Upgrade", "Upgrade": "websocket"}),
        ]
    ]
    wait_until(lambda: sandbox.files.exists("raw") and sandbox.files.exists("part"), "the uploads are under way")
    wait_until(lambda: agents_descriptors() >= in_guest + 12, "all of them have reached the guest")
    for connection in connections:
        connection.close()

    assert_returns_to(server, before)
    wait_until(lambda: agents_descriptors() <= in_guest, "the agent has let go too")


def test_a_visitor_cannot_reach_the_agent_through_its_port(server, sandbox):
    headers = {"Host": f"49983-{sandbox.sandbox_id}.hullbox.localhost"}
    assert server.request("GET", "/files?path=/etc/shadow", key=False, headers=headers).status_code == 401


@pytest.mark.extended
def test_a_gibibyte_each_way_keeps_memory_flat(server):
    sandbox, block = Sandbox.create(timeout=3600), os.urandom(MIB)
    sent, received = hashlib.sha256(), hashlib.sha256()
    sandbox.files.read(sandbox.files.write("warm-up", block).path, format="bytes")

    def content():
        yield b'--b\r\nContent-Disposition: form-data; name="file"; filename="big"\r\n\r\n'
        for _ in range(1024):
            sent.update(block)
            yield block
        yield b"\r\n--b--\r\n"

    with memory_growth(server) as growth, httpx.Client(timeout=PATIENCE_SECONDS) as client:
        headers = {"Content-Type": "multipart/form-data; boundary=b"}
        client.post(sandbox.upload_url("big"), content=content(), headers=headers).raise_for_status()
        with client.stream("GET", sandbox.download_url("big")) as response:
            for chunk in response.iter_bytes():
                received.update(chunk)

    print(f"The server grew by {growth[0]:.1f} MiB")
    assert sandbox.files.get_info("big").size == 1024 * MIB
    assert received.digest() == sent.digest()
    assert growth[0] < 50
