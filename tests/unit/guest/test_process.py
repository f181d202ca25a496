"""The agent follows a real child process, and sends its output and its end over a socket."""

import contextlib
import os
import signal
import socket
import subprocess
import threading

from hullbox.guest import protocol
from hullbox.guest.accounts import Account
from hullbox.guest.connection import Connection
from hullbox.guest.processes.process import Process
from hullbox.guest.processes.stdio import open_stdio
from hullbox.guest.protocol import Channel, Kind


def run(script, *, data=None, timeout_ms=None, close_stdout=False):
    """Return what the host receives: the output by channel, and the last message."""
    request = {"id": "one", "stdin": data is not None, "timeout_ms": timeout_ms}
    account = Account(name="tester", uid=os.getuid(), gid=os.getgid(), home="/")
    with contextlib.ExitStack() as child_ends:
        stdio = open_stdio(request, account, child_ends, agent_ends=contextlib.ExitStack())
        stdin, stdout, stderr = stdio.for_child
        child = subprocess.Popen(["sh", "-c", script], stdin=stdin, stdout=stdout, stderr=stderr)
    process = Process(request, agent_pid=child.pid, visible_pid=child.pid, stdio=stdio)

    def reap():
        code = child.wait()
        process.set_wait_status(-code if code < 0 else code << 8)

    agent_socket, host_socket = socket.socketpair()
    with agent_socket, host_socket:
        host_socket.settimeout(30)
        agent = Connection(agent_socket)
        host = Connection(host_socket)
        follower = threading.Thread(target=lambda: process.follow(agent, 0, 30, is_first_reader=True), daemon=True)
        follower.start()
        threading.Thread(target=reap, daemon=True).start()
        assert host.receive() == {"pid": child.pid}
        if data is not None:
            process.write_input(agent, data, terminal=False)
            process.close_stdin()
        if close_stdout:
            process.close_stdout()

        output = {Channel.STDOUT: b"", Channel.STDERR: b""}
        kind, payload = host.receive_frame()
        while kind == Kind.OUTPUT:
            _, channel, chunk = protocol.parse_output(payload)
            output[channel] += chunk
            kind, payload = host.receive_frame()
        follower.join()
    return output, protocol.parse_message(payload)


def test_a_command_gets_its_input_and_reports_both_streams_and_its_status():
    output, end = run("cat; echo problem >&2; exit 3", data="é".encode())
    assert output == {Channel.STDOUT: "é".encode(), Channel.STDERR: b"problem\n"}
    assert (end["code"], end["timed_out"]) == (3, False)


def test_output_far_beyond_the_logs_capacity_arrives_whole():
    output, end = run("head -c 3000000 /dev/zero")
    assert output[Channel.STDOUT] == bytes(3_000_000)
    assert end["code"] == 0


def test_closing_the_standard_output_ends_only_the_program_that_writes_to_it():
    output, end = run("yes; echo $? >&2", close_stdout=True)
    assert (int(output[Channel.STDERR]), end["code"]) == (128 + signal.SIGPIPE, 0)


def test_a_command_is_killed_at_its_timeout():
    _, end = run("exec sleep 60", timeout_ms=50)
    assert (end["code"], end["timed_out"]) == (-signal.SIGKILL, True)
