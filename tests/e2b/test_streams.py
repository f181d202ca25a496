"""What slow, vanished and very large peers can cost the server."""

import gzip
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


@pytest.mark.usefixtures("without_pools")
def test_clients_that_vanish_leak_nothing(server, sandbox):
    sandbox.commands.run("head -c 64M /dev/urandom >big; mkdir watched", timeout=PATIENCE_SECONDS)
    sandbox.commands.run("socat -u TCP-LISTEN:8000,bind=127.0.0.1,fork OPEN:/dev/null", background=True, timeout=0)
    wait_until(lambda: sandbox.commands.run("ss -Hltn sport = 8000").stdout, "it listens")

    def agents_descriptors():
        return int(sandbox.commands.run("ls /.hullbox/process/fdinfo | wc -l", user="root").stdout)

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


def serve_in_guest(sandbox, handler):
    """A loopback listener on port 8000, which runs the line of Python with each connection `c`."""
    listen = "import socket, struct; s, held = socket.create_server(('127.0.0.1', 8000)), []"
    sandbox.files.write("serve.py", f"{listen}\nwhile c := s.accept()[0]: {handler}")
    sandbox.commands.run("python serve.py", background=True, timeout=0)
    wait_until(lambda: sandbox.commands.run("ss -Hltn sport = 8000").stdout, "it listens")
    return {"E2b-Sandbox-Id": sandbox.sandbox_id, "E2b-Sandbox-Port": "8000"}


@pytest.mark.usefixtures("without_pools")
def test_clients_that_leave_a_server_that_never_reads_leak_nothing(server, sandbox):
    to_port = serve_in_guest(sandbox, "held.append(c)")
    before = holdings(server)

    def relayed():
        return int(sandbox.commands.run("ss -Htne dport = 8000 | grep -c 'ino:[1-9]' || true", user="root").stdout)

    waiting = open_request(server, sandbox, "GET /", to_port)
    sending = open_request(server, sandbox, "POST /", to_port | {"Content-Length": 1 << 40})
    wait_until(lambda: relayed() == 2, "both have reached the listener")
    sending.settimeout(2)
    with pytest.raises(TimeoutError):
        sending.sendall(bytes(256 * MIB))
    sending.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    sending.close()
    waiting.close()

    assert_returns_to(server, before)
    wait_until(lambda: relayed() == 0, "the agent has let go too")


def test_a_reply_that_was_cut_by_a_reset_does_not_look_complete(server, sandbox):
    reset = "c.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack('ii', 1, 0)); c.close()"
    to_port = serve_in_guest(sandbox, f"c.recv(9999); c.sendall(b'HTTP/1.1 200 OK\\r\\n\\r\\npartial'); {reset}")
    with httpx.stream("GET", server.url, headers=to_port, timeout=PATIENCE_SECONDS) as response:
        assert response.headers["content-security-policy"] == "sandbox"
        assert "E2b-Sandbox-Id" in response.headers["vary"]
        body = response.iter_bytes()
        assert next(body) == b"partial"
        with pytest.raises(httpx.RemoteProtocolError):
            next(body)


def test_envds_port_needs_the_token_by_host_name_too(server, sandbox):
    headers = {"Host": f"49983-{sandbox.sandbox_id}.hullbox.localhost"}
    assert server.request("GET", "/files?path=/etc/shadow", key=False, headers=headers).status_code == 401


@pytest.mark.parametrize("packed", [False, True], ids=["random bytes as multipart", "zeros as gzip"])
@pytest.mark.parametrize("mebibytes", [100, pytest.param(1024, marks=pytest.mark.manual)])
def test_a_large_transfer_each_way_keeps_memory_flat(server, packed, mebibytes):
    sandbox, block = Sandbox.create(timeout=3600), bytes(MIB) if packed else os.urandom(MIB)
    sent, received = hashlib.sha256(), hashlib.sha256()
    sandbox.files.read(sandbox.files.write("warm-up", block).path, format="bytes")
    if packed:
        headers = {"Content-Type": "application/octet-stream", "Content-Encoding": "gzip"}
        content = [gzip.compress(block)] * mebibytes
    else:
        headers = {"Content-Type": "multipart/form-data; boundary=b"}
        content = [
            b'--b\r\nContent-Disposition: form-data; name="file"\r\n\r\n',
            *[block] * mebibytes,
            b"\r\n--b--\r\n",
        ]
    for _ in range(mebibytes):
        sent.update(block)

    with memory_growth(server) as growth, httpx.Client(timeout=PATIENCE_SECONDS) as client:
        client.post(sandbox.upload_url("big"), content=iter(content), headers=headers).raise_for_status()
        with client.stream("GET", sandbox.download_url("big")) as response:
            assert ("content-encoding" in response.headers) == packed
            for chunk in response.iter_bytes():
                received.update(chunk)

    print(f"The server grew by {growth[0]:.1f} MiB")
    assert sandbox.files.get_info("big").size == mebibytes * MIB
    assert received.digest() == sent.digest()
    assert growth[0] < 50
