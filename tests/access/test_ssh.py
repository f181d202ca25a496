"""OpenSSH's own programs, rsync and git work against a sandbox, through the server's one port."""

import fcntl
import os
import pty
import re
import select
import signal
import socket
import struct
import termios

import pytest
from e2b import Sandbox

from tests.harness.access import REVERSING_SERVER, assert_reverses, assert_reverses_at_once, connect, ended
from tests.harness.marks import in_the_lab_by_hand
from tests.harness.waiting import PATIENCE_SECONDS, wait_until
from tests.harness.work import sh


@pytest.fixture(scope="module")
def box(shared_server):
    """A sandbox of E2B's SDK, which has been given the name `work`."""
    with shared_server.as_default():
        sandbox = Sandbox.create(timeout=3600, envs={"GREETING": "good day"})
    shared_server.api(f"PATCH /sandboxes/{sandbox.sandbox_id}", name="work")
    yield sandbox
    sandbox.kill()


def read_until(descriptor, pattern):
    output = b""
    while not re.search(pattern, output):
        assert select.select([descriptor], [], [], PATIENCE_SECONDS)[0], output
        output += (data := os.read(descriptor, 4096))
        assert data, output
    return output


@in_the_lab_by_hand
def test_a_command_has_the_sandboxs_user_and_variables_and_gives_its_status(server, box, client, where):
    done = server.cli("ssh", "work", 'echo "$USER $PWD $GREETING"; cat >&2; exit 7', input="in\n", status=7)
    assert (done.stdout, done.stderr) == ("user /home/user good day\n", "in\n")
    as_root = ["-oSetEnv=A=1 LC_ALL=xx_XX", f"root@{box.sandbox_id}.hullbox"]
    done = client.run("ssh", *as_root, "echo $USER $A $LC_ALL; kill -TERM $$", status=128 + signal.SIGTERM)
    assert (done.stdout, done.stderr) == (b"root 1\n", b"")
    assert b"stranger" in client.run("ssh", "stranger@work.hullbox", "true", status=255).stderr
    assert b"'nothing' was not found" in client.run("ssh", "nothing.hullbox", "true", status=255).stderr

    entries = server.api("GET /sandboxes/work/timeline", params={"kind": "session"})["entries"]
    ends = [entry["fields"] for entry in entries if entry["action"] == "ended"]
    recorded = [(fields["protocol"], fields["user"], fields["command"], fields.get("exit_code")) for fields in ends]
    assert ("ssh", "user", 'echo "$USER $PWD $GREETING"; cat >&2; exit 7', 7) in recorded


def test_the_command_takes_a_destination_as_ssh_does(server, box):
    assert server.cli("ssh", "root@work.hullbox", "whoami").stdout == "root\n"


def test_a_shell_has_a_terminal_that_is_resized_and_ends_despite_a_background_job(box, client):
    master, slave = pty.openpty()
    termios.tcsetwinsize(master, (30, 100))
    own_terminal = {"start_new_session": True, "preexec_fn": lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)}
    with ended(client.start("ssh", "work.hullbox", stdin=slave, stdout=slave, stderr=slave, **own_terminal)) as ssh:
        os.close(slave)
        read_until(master, rb"\$ ")
        os.write(master, b"stty size; until stty size | grep '^40 '; do sleep 0.1; done\n")
        read_until(master, rb"30 100")
        termios.tcsetwinsize(master, (40, 120))
        read_until(master, rb"120")
        os.write(master, b"sleep 1000 & exit 5\n")
        assert ssh.wait(PATIENCE_SECONDS) == 5
    os.close(master)


def test_no_byte_is_held_back_and_a_client_that_leaves_hangs_up_its_command(box, client):
    with ended(client.start("ssh", "work.hullbox", r"printf 'A\xe2'; exec sleep 4321")) as ssh:
        assert read_until(ssh.stdout.fileno(), rb"\xe2") == b"A\xe2"
    wait_until(lambda: sh(box, "pgrep -fc 'sleep [4]321' || true") == "0", "the command has ended")


def test_only_the_program_that_writes_is_ended_when_the_reader_stops(box, client):
    with ended(client.start("ssh", "work.hullbox", "yes; exit $(($? + 1))")) as ssh:
        read_until(ssh.stdout.fileno(), rb"y\n")
        ssh.stdout.close()
        assert ssh.wait(PATIENCE_SECONDS) == 128 + signal.SIGPIPE + 1


@in_the_lab_by_hand
def test_scp_and_sftp_copy_files(box, client, where):
    data = os.urandom(3_000_000)
    (client.directory / "sent").write_bytes(data)
    client.run("scp", "sent", "work.hullbox:copy")
    client.run("sftp", "-b", "-", "work.hullbox", data=b"rename copy renamed\nget /home/user/renamed received\n")
    assert (client.directory / "received").read_bytes() == data


@in_the_lab_by_hand
def test_git_pushes_and_clones(box, client, where):
    sh(box, "git init -q --bare -b main project.git")
    data = os.urandom(200_000)
    (client.directory / "file").write_bytes(data)
    client.run("git", "init", "-q", "-b", "main")
    client.run("git", "add", "file")
    client.run("git", "-c", "user.name=A", "-c", "user.email=a@a.test", "commit", "-qm", "Add a file")
    client.run("git", "push", "-q", "work.hullbox:project.git", "main")
    client.run("git", "clone", "-q", "work.hullbox:project.git", "clone")
    assert (client.directory / "clone/file").read_bytes() == data


def test_rsync_copies_a_tree_both_ways(box, client):
    files = {f"tree/{name}": os.urandom(100_000) for name in ("a", "b c", "é")}
    (client.directory / "tree").mkdir()
    for path, data in files.items():
        (client.directory / path).write_bytes(data)
    client.run("rsync", "-a", "-e", client.ssh_command, "tree", "work.hullbox:")
    client.run("rsync", "-a", "-e", client.ssh_command, "work.hullbox:tree", "back")
    assert {path: (client.directory / "back" / path).read_bytes() for path in files} == files


def through_socks(proxy_port, host, port):
    connection = connect(proxy_port)
    connection.sendall(struct.pack("!BBH", 4, 1, port) + socket.inet_aton(host) + b"\0")
    assert connection.recv(8, socket.MSG_WAITALL)[1] == 90
    return connection


def test_ports_and_sockets_are_forwarded_as_an_editor_needs_but_nothing_listens_for_the_sandbox(box, client):
    box.files.write("reversing.py", REVERSING_SERVER)
    sh(box, "python3 reversing.py")
    with socket.create_server(("127.0.0.1", 0)) as free:
        socks_port = free.getsockname()[1]
    targets = {"port": "localhost:7000", "address": "127.0.0.2:7001", "socket": "/tmp/reversing.sock"}
    flags = [f"-L./{name}:{target}" for name, target in (targets | {"closed": "127.0.0.2:7002"}).items()]
    with ended(client.start("ssh", *flags, f"-D{socks_port}", "work.hullbox", "echo up; cat")) as ssh:
        read_until(ssh.stdout.fileno(), rb"up")
        for name in targets:
            assert_reverses(connect(client.directory / name), 300_000)
        assert_reverses_at_once(client.directory / "port", 20)
        assert_reverses(through_socks(socks_port, "127.0.0.1", 7000))
        with connect(client.directory / "closed") as refused:
            assert refused.recv(1) == b""
        assert ssh.communicate(b"still here", PATIENCE_SECONDS)[0] == b"still here"
    remote = ["-oExitOnForwardFailure=yes", f"-R7003:127.0.0.1:{socks_port}"]
    assert b"remote port forwarding failed" in client.run("ssh", *remote, "work.hullbox", "true", status=255).stderr


def test_a_session_outlives_a_checkpoint_but_not_a_rollback_and_no_host_key_is_missed_afterwards(server, client):
    sandbox = server.api("POST /sandboxes", name="tree")
    client.run("ssh", "tree.hullbox", "echo before > state")
    with ended(client.start("ssh", "tree.hullbox", "echo up; tee -a state")) as ssh:
        read_until(ssh.stdout.fileno(), rb"up")
        checkpoint = server.api("POST /sandboxes/tree/checkpoints")
        os.write(ssh.stdin.fileno(), b"after\n")
        read_until(ssh.stdout.fileno(), rb"after")
        server.api("POST /sandboxes/tree/rollback", checkpoint=checkpoint["id"])
        assert (ssh.wait(PATIENCE_SECONDS), b"rolled back" in ssh.stderr.read()) == (255, True)
    (fork,) = server.api("POST /sandboxes/tree/fork")["sandboxes"]
    for name, sandbox_id in (("tree", sandbox["id"]), (fork["id"], fork["id"])):
        done = client.run("ssh", f"{name}.hullbox", "cat state; hostname")
        assert (done.stdout.decode().split(), done.stderr) == (["before", sandbox_id], b"")


def test_a_session_that_a_suspend_cuts_off_is_hung_up_when_the_sandbox_wakes(server, sandbox, client):
    host = f"{sandbox.sandbox_id}.hullbox"
    with ended(client.start("ssh", host, "echo up; exec sleep 4321")) as ssh:
        read_until(ssh.stdout.fileno(), rb"up")
        server.native(sandbox.sandbox_id, "suspend")
        assert ssh.wait(PATIENCE_SECONDS) == 255
    assert b"Wake it first" in client.run("ssh", host, "true", status=255).stderr
    server.native(sandbox.sandbox_id, "wake")
    wait_until(lambda: sh(sandbox, "pgrep -fc 'sleep [4]321' || true") == "0", "the command has ended")


def test_large_copies_work_without_openssh_in_the_sandbox_and_while_keys_change(sandbox, client):
    sh(sandbox, "rm -r /usr/lib/openssh /usr/sbin/sshd /usr/bin/ssh* /usr/bin/scp", user="root")
    data = os.urandom(50_000_000)
    (client.directory / "sent").write_bytes(data)
    client.run("scp", "-oRekeyLimit=5M", "sent", f"{sandbox.sandbox_id}.hullbox:")
    client.run("scp", "-oRekeyLimit=5M", f"{sandbox.sandbox_id}.hullbox:sent", "received")
    assert (client.directory / "received").read_bytes() == data
