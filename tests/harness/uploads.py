"""Checks the native upload on each kind of filesystem that a guest has. It serves for agents of any version."""

import socket
from contextlib import contextmanager
from urllib.parse import quote

from hullbox.host.files import MIB
from tests.harness.waiting import PATIENCE_SECONDS, wait_until
from tests.harness.work import sh

_PREPARE = """
mkdir -p /srv/t/disk /srv/t/small /srv/t/locked && cd /srv/t
mount -t tmpfs -o size=64k tmpfs small
for file in disk/a small/a source {volume}/a; do echo old >$file; chmod 750 $file; done
touch bound locked/bound
mount --bind source bound
mount --bind -o ro locked locked && mount --bind source locked/bound
"""
# These flags include O_TMPFILE.
_COUNT_STAGED = "cat /.hullbox/process/fdinfo/* /proc/[0-9]*/fdinfo/* 2>&- | grep -cE '^flags:.02[0-9]{7}$' || true"


def put(server, sandbox, path, content, headers=None, **query):
    route = f"/v1/sandboxes/{sandbox.sandbox_id}/files"
    return server.request("PUT", route, params={"path": path, **query}, content=content, headers=headers)


def staged_files(sandbox):
    """Count the descriptors of files that wait, without a name, for their upload to end."""
    return int(sh(sandbox, _COUNT_STAGED, user="root"))


@contextmanager
def unfinished_upload(server, sandbox, path, *headers):
    """Send the start of a large body, yield the connection, and hang up."""
    lines = [
        f"PUT /v1/sandboxes/{sandbox.sandbox_id}/files?path={quote(path)} HTTP/1.1",
        "Host: localhost",
        f"X-API-Key: {server.key}",
        f"Content-Length: {1024 * MIB}",
        *headers,
    ]
    with socket.create_connection(("localhost", server.port), PATIENCE_SECONDS) as connection:
        connection.sendall("\r\n".join([*lines, "", ""]).encode() + bytes(MIB // 2))
        yield connection


def check_atomic_uploads(server, sandbox, volume):
    """`volume` is the path at which the sandbox has a volume."""
    sh(sandbox, _PREPARE.format(volume=volume), user="root")
    files = ["/srv/t/disk/a", "/srv/t/small/a", f"{volume}/a", "/srv/t/bound"]

    def temporary_names():
        return [entry.name for entry in sandbox.files.list(volume) if entry.name.startswith(".hullbox")]

    with unfinished_upload(server, sandbox, files[0]), unfinished_upload(server, sandbox, files[2]):
        wait_until(lambda: temporary_names() and staged_files(sandbox), "both uploads have begun")
    wait_until(lambda: not temporary_names() and not staged_files(sandbox), "both uploads are undone")
    full = put(server, sandbox, files[1], bytes(MIB))
    assert (full.status_code, files[1] in full.json()["message"]) == (507, True)
    with unfinished_upload(server, sandbox, files[0], "If-None-Match: *") as connection:
        assert connection.recv(12) == b"HTTP/1.1 409"
    assert [sandbox.files.read(path) for path in files] == ["old\n"] * 4

    for path in files:
        entry = put(server, sandbox, path, b"new").json()
        assert (entry["path"], entry["mode"], entry["owner"], entry["size_bytes"]) == (path, 0o750, "user", 3)
    assert put(server, sandbox, "/srv/t/locked/bound", b"b").status_code == 200
    assert put(server, sandbox, f"{volume}/b", b"b", {"If-None-Match": "*"}).status_code == 200
    assert put(server, sandbox, "/proc/sys/vm/swappiness", b"7\n", user="root").status_code == 200
    assert put(server, sandbox, "/sys/kernel/mm/transparent_hugepage/defrag", b"never", user="root").status_code == 200
    assert sh(sandbox, f"cd /srv/t; cat disk/a small/a {volume}/[ab] source /proc/sys/vm/swappiness") == "newnewnewbb7"
    assert (
        sh(sandbox, f"find /srv/t {volume} -name '.hullbox*'; grep -o '.never.' /sys/kernel/mm/tr*/defrag") == "[never]"
    )
