"""Runs OpenSSH's programs and `hullbox forward` against a server."""

import os
import re
import shlex
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from tests.harness.server import HULLBOX, environment
from tests.harness.waiting import PATIENCE_SECONDS

# This listens on loopback alone, and answers only once a client has ended its data.
REVERSING_SERVER = """
import os, socket, socketserver
class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(self.rfile.read()[::-1])
socketserver.TCPServer.request_queue_size = 128
servers = [
    socketserver.ThreadingTCPServer(("127.0.0.1", 7000), Handler),
    socketserver.ThreadingTCPServer(("127.0.0.2", 7001), Handler),
    socketserver.ThreadingUnixStreamServer("/tmp/reversing.sock", Handler),
]
for server in servers:
    if not os.fork():
        os.closerange(1, 3)
        server.serve_forever()
"""


class SshClient:
    """Has an SSH configuration for one server. Its programs get none of the shell's variables, as in an editor."""

    def __init__(self, server, directory):
        self.directory = directory
        key_file = directory / "the key, 100%"
        key_file.write_text(server.key + "\n")
        self.config = directory / "ssh_config"
        self.config.write_text(server.cli("ssh", "--config", "--key-file", key_file).stdout)
        self.ssh_command = shlex.join(["ssh", "-F", str(self.config)])
        self._env = {"PATH": "/usr/bin:/bin", "HOME": str(directory), "GIT_SSH_COMMAND": self.ssh_command}

    def start(self, program, *arguments, **options):
        flags = ["-F", self.config] if program in ("ssh", "scp", "sftp") else []
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen([program, *flags, *arguments], cwd=self.directory, env=self._env, **streams | options)

    def run(self, program, *arguments, data=b"", status=0):
        with ended(self.start(program, *arguments)) as process:
            stdout, stderr = process.communicate(data, PATIENCE_SECONDS)
        assert process.returncode == status, stderr
        return subprocess.CompletedProcess(arguments, status, stdout, stderr)


@contextmanager
def ended(process):
    with process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def forwarding(server, sandbox, *remote_ports, url=None):
    """Yield the process of `hullbox forward`, and then the local port for each remote one."""
    command = [HULLBOX, "forward", sandbox, *(f"0:{port}" for port in remote_ports)]
    env = environment({"url": url or server.url, "api_key": server.key})
    with ended(
        subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    ) as process:
        lines = [process.stdout.readline() for _ in remote_ports]
        yield process, *(int(re.match(r"Forwarding 127\.0\.0\.1:(\d+) ", line)[1]) for line in lines)


def connect(address):
    """Connect to a port of this machine, or to the Unix socket at a path."""
    if isinstance(address, int):
        return socket.create_connection(("127.0.0.1", address), PATIENCE_SECONDS)
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(PATIENCE_SECONDS)
    connection.connect(str(address))
    return connection


def assert_reverses(connection, size_bytes=1000):
    data = os.urandom(size_bytes)
    with connection, connection.makefile("rb") as replies:
        connection.sendall(data)
        connection.shutdown(socket.SHUT_WR)
        assert replies.read() == data[::-1]


def assert_reverses_at_once(address, count):
    with ThreadPoolExecutor(count) as pool:
        list(pool.map(assert_reverses, [connect(address) for _ in range(count)]))
