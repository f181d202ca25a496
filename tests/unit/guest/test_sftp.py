"""The tools drive's SFTP server works with OpenSSH's clients, and survives malformed requests."""

import os
import random
import subprocess
import sys

import pytest

from hullbox.guest.sftp.server import SftpServer


@pytest.fixture
def program(tmp_path):
    """This serves the directory `remote`."""
    (tmp_path / "remote").mkdir()
    path = tmp_path / "sftp-server"
    main = "from hullbox.guest.sftp.server import main; main()"
    path.write_text(f"#!/bin/sh\ncd '{tmp_path}/remote' && exec '{sys.executable}' -c '{main}'\n")
    path.chmod(0o755)
    return path


def sftp(program, *commands):
    command = ["sftp", "-D", program, "-b", "-"]
    return subprocess.run(command, input="\n".join(commands), cwd=program.parent, capture_output=True, text=True)


def contents(directory):
    return {
        path.relative_to(directory): (path.read_bytes(), path.stat().st_mode, int(path.stat().st_mtime))
        for path in directory.rglob("*")
        if path.is_file()
    }


def test_scp_copies_a_tree_both_ways_with_its_modes_and_times(program, tmp_path):
    (tmp_path / "tree/many").mkdir(parents=True)
    for name in (*map(str, range(250)), "with space", os.fsdecode(b"\xff")):
        (tmp_path / "tree/many" / name).write_bytes(os.fsencode(name))
    large = tmp_path / "tree/large"
    large.write_bytes(random.Random(0).randbytes(2_000_000))
    large.chmod(0o751)
    os.utime(large, (1_000_000, 2_000_000))
    for source, target in (("tree", "sandbox:"), ("sandbox:tree", "back")):
        subprocess.run(["scp", "-D", program, "-rp", source, target], cwd=tmp_path, check=True)
    assert contents(tmp_path / "back") == contents(tmp_path / "remote/tree") == contents(tmp_path / "tree")


def test_sftp_manages_files(program, tmp_path):
    (tmp_path / "file").write_text("first and second")
    (tmp_path / "remote/a").write_text("first")
    commands = ["reput -f file a", "mkdir d", "rename a d/b", "ln -s d/b link", "ln d/b hard", "chmod 600 hard"]
    done = sftp(program, *commands, "mkdir gone", "rmdir gone", "rm d/b", "ls -l")
    assert (done.returncode, done.stderr) == (0, "")
    assert sorted(os.listdir(tmp_path / "remote")) == ["d", "hard", "link"]
    assert (tmp_path / "remote/hard").read_text() == "first and second"
    assert os.readlink(tmp_path / "remote/link") == "d/b"
    assert "-rw-------" in done.stdout


def test_failures_reach_the_client_and_a_plain_rename_replaces_nothing(program, tmp_path):
    for name in "ab":
        (tmp_path / "remote" / name).write_text(name)
    assert "No such file" in sftp(program, "rm missing").stderr
    assert sftp(program, "rename -l a b").returncode == 1
    assert (tmp_path / "remote/b").read_text() == "b"


def test_a_request_with_random_fields_gets_a_status():
    """These are the requests that name no path, so that no file of this machine is touched."""
    chance = random.Random(0)
    server = SftpServer()
    for _ in range(2000):
        request_id = chance.randbytes(4)
        fields = bytes(chance.choice([0, 0, 0, 1, 4, 255]) for _ in range(chance.randrange(40)))
        reply = server.answer(bytes([chance.choice([4, 5, 6, 8, 10, 12, 99, 200])]) + request_id + fields)
        assert reply[:5] == b"\x65" + request_id
        assert int.from_bytes(reply[5:9], "big") in (4, 5, 8)
