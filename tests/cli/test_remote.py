"""The commands for sandboxes, teams and keys, given only a URL and a key."""

import io
import json
import os
import pty
import signal
import subprocess
import tarfile
import termios

import pytest

from hullbox.client import archives
from hullbox.domain.errors import HostError
from tests.harness.server import HULLBOX, environment, hullbox, parse_exports
from tests.harness.waiting import wait_until
from tests.harness.work import sh


def launch(server, *arguments, **options):
    return subprocess.Popen(
        [HULLBOX, *arguments], env=environment({"url": server.url, "api_key": server.key}), **options
    )


def test_a_sandboxs_life(server):
    done = server.cli(
        "run", "-i", "-e", "A=b c", "--", "sh", "-c", 'cat; echo "$A" >&2; exit 7', input="in\n", status=7
    )
    assert (done.stdout, done.stderr) == ("in\n", "b c\n")
    name = server.cli("run", "-m", "note=\x1b[2Jwiped", "-m", "kind=cli", "--no-network").stdout.strip()
    copy = server.cli("fork", name[:8]).stdout.strip()
    assert server.cli("pause", name).stdout == f"{name} paused\n"
    assert "Wake it first" in server.cli("exec", name, "true", status=1).stderr
    assert json.loads(server.cli("suspend", "--json", copy).stdout)[0]["memory"] == "kept"
    head, *rows = map(str.split, server.cli("ps", "-m", "kind=cli").stdout.splitlines())
    assert [row[:3] for row in (head, *rows)] == [
        ["ID", "TEMPLATE", "STATE"],
        [copy, "base", "suspended"],
        [name, "base", "paused"],
    ]
    assert r"note=\x1b[2Jwiped" in rows[0]
    assert server.cli("ps", "-q", "--search", f"KIND=cli {copy[3:12]}").stdout == f"{copy}\n"
    server.cli("wake", name)
    server.cli("exec", "--timeout", "1s", name, "sleep 100", status=124)
    assert server.cli("snapshot", name, "saved").stdout == "saved:default\n"
    assert ["saved", "default", "snapshot"] in [
        row.split()[1:4] for row in server.cli("templates", "list").stdout.splitlines()
    ]
    server.cli("templates", "rm", "saved:default")
    done = server.cli("rm", name, "inothing", copy, status=1)
    assert (done.stdout.split()[::2], "'inothing' was not found" in done.stderr) == ([name, copy], True)
    assert server.cli("logs", "-f", name).stdout.splitlines()[-1].endswith("info Sandbox killed")
    assert server.cli("ps", "-q", "-m", "kind=cli").stdout == ""


def test_exec_passes_bytes_and_signals_and_a_shell_has_a_terminal(server, shared_sandbox, monkeypatch):
    name, data, pipe = shared_sandbox.sandbox_id, os.urandom(1_500_000), subprocess.PIPE
    assert launch(server, "exec", "-i", name, "cat", stdin=pipe, stdout=pipe).communicate(data)[0] == data
    with launch(server, "exec", name, "trap 'exit 9' INT; echo up; while :; do sleep 1; done", stdout=pipe) as command:
        command.stdout.readline()
        command.send_signal(signal.SIGINT)
        assert command.wait() == 9
    script = "echo up; until [ -e /tmp/go ]; do sleep 0.2; done; echo on"
    with launch(server, "exec", name, script, stdout=pipe, stderr=pipe) as command:
        command.stdout.readline()
        server.native(name, "pause")
        assert b"Waiting for it to wake" in command.stderr.readline()
        server.native(name, "wake")
        sh(shared_sandbox, "touch /tmp/go")
        assert (command.stdout.read(), command.wait()) == (b"on\n", 0)
    with launch(server, "exec", name, "yes", stdout=pipe) as command:
        command.stdout.readline()
        command.stdout.close()
        assert command.wait() == 141
    wait_until(lambda: sh(shared_sandbox, "pgrep -cx yes || true") == "0", "it is killed")

    monkeypatch.setenv("COLUMNS", "80")  # The terminal's own size counts.
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(ours, (31, 97))
    with launch(server, "shell", name, stdin=theirs, stdout=theirs) as shell:
        seen = os.read(ours, 1000)
        os.write(ours, b"stty size; exit 5\r")
        while b"31 97" not in seen:
            seen += os.read(ours, 1000)
        assert (shell.wait(), bool(termios.tcgetattr(theirs)[3] & termios.ECHO)) == (5, True)
    os.close(ours), os.close(theirs)


def test_cp_is_as_cp_r_both_ways(server, shared_sandbox, tmp_path):
    name, tree = shared_sandbox.sandbox_id, tmp_path / "trée"
    (tree / "deep/empty").mkdir(parents=True)
    (tree / "deep/-run me").write_bytes(content := os.urandom(300_000))
    (tree / "deep/-run me").chmod(0o755)
    (tree / "link").symlink_to("deep/-run me")
    server.cli("cp", tree, f"{name}:")
    server.cli("cp", tree / "link", f"{name}:trée/renamed")
    assert sh(shared_sandbox, "stat -c '%U %a' trée/renamed; readlink trée/link") == "user 755\ndeep/-run me"
    server.cli("cp", f"{name}:trée", tmp_path / "back")
    server.cli("cp", f"{name}:trée/link", tmp_path)
    assert [(tmp_path / path).read_bytes() for path in ("back/link", "back/renamed", "link")] == [content] * 3
    assert ((tmp_path / "back/deep/empty").is_dir(), (tmp_path / "back/link").is_symlink()) == (True, True)
    server.cli("cp", f"{name}:/proc/version", tmp_path)
    assert (tmp_path / "version").read_text().startswith("Linux")
    assert "does not exist" in server.cli("cp", f"{name}:nothing", tmp_path, status=1).stderr
    assert "Permission denied" in server.cli("cp", tree, f"{name}:/etc", status=1).stderr


@pytest.mark.parametrize("name", ["top/../out", "{}/out", "top/link/out", "top/link"])
def test_what_a_guest_sends_stays_inside_its_destination(tmp_path, name):
    (outside := tmp_path / "outside").mkdir()
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        for path, kind in (
            ("top", tarfile.DIRTYPE),
            ("top/link", tarfile.SYMTYPE),
            (name.format(outside), tarfile.REGTYPE),
        ):
            member = tarfile.TarInfo(path)
            member.type, member.linkname, member.mode = (
                kind,
                str(outside / "out" if name == "top/link" else outside),
                0o4777,
            )
            archive.addfile(member)
    file.seek(0)
    if name == "top/link":
        archives.extract(file, tmp_path / "top")
        assert (tmp_path / "top/link").lstat().st_mode == 0o100755
    else:
        with pytest.raises(HostError, match=r"outside the destination|behind a link"):
            archives.extract(file, tmp_path / "top")
    assert (list(outside.iterdir()), sorted(os.listdir(tmp_path))) == ([], ["outside", "top"])


def test_teams_and_keys(server):
    server.cli("teams", "create", "research", "--vcpus", "8")
    key = server.cli("keys", "create", "laptop", "--team", "research", "--expires", "30d").stdout.strip()
    assert "0 of 8" in server.cli("teams", "set", "research", "--volumes", "2").stdout
    (listed,) = json.loads(server.cli("keys", "list", "--team", "research", "--json").stdout)
    assert (listed["name"], listed["hint"]) == ("laptop", key[-4:])
    assert parse_exports(hullbox("env", url=server.url, api_key=key).stdout)["E2B_DOMAIN"] == server.env["E2B_DOMAIN"]
    assert "Only an admin key" in server.cli("teams", "list", key=key, status=1).stderr
    server.cli("keys", "revoke", listed["id"])
    assert "has been revoked" in server.cli("ps", key=key, status=1).stderr
    server.cli("teams", "rm", "research")
    assert "Set HULLBOX_API_KEY" in hullbox("ps", "--url", server.url).stderr
