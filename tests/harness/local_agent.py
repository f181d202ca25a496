"""Runs the guest agent's file operations on this machine's own files, without a VM."""

import asyncio
import os
import pwd
import socket
import subprocess
import sys
import threading
from contextlib import suppress

from hullbox.guest import protocol
from hullbox.guest.agent.errors import error_frame
from hullbox.guest.agent.socket_owners import socket_owners
from hullbox.guest.connection import Connection
from hullbox.guest.defaults import Defaults
from hullbox.guest.files import compose as guest_compose
from hullbox.guest.files import filesystem, transfer
from hullbox.guest.protocol import Channel, Code, Kind, RefusedError

DEFAULTS = Defaults(pwd.getpwuid(os.getuid()).pw_name, "", {})


class LocalAgent:
    """Serves the guest's file operations from threads of this process, as the agent of one version would."""

    def __init__(self, version=protocol.VERSION):
        self._programs = {}
        self._threads = []
        self._operations = {
            "spawn": self._spawn,
            "input": self._input,
            "close_stdin": self._close_stdin,
            "hello": lambda connection, *_: connection.send({"version": version}),
            "flush": lambda connection, *_: connection.send({}),
            "read_file": transfer.read_file,
            "write_file": transfer.write_file,
            "describe": filesystem.describe,
            "list_directory": filesystem.list_directory,
            "make_directory": filesystem.make_directory,
            "move": filesystem.move,
            "remove": filesystem.remove,
        }
        if version >= protocol.FIRST_WITH_COMPOSE:
            self._operations["compose"] = guest_compose.compose
        if version >= protocol.FIRST_WITH_REPLACE:
            self._operations["replace_file"] = transfer.replace_file
            self._operations["socket_owners"] = socket_owners

    async def socket(self):
        return self

    async def connect(self, port, stream_protocol):
        host_end, guest_end = socket.socketpair()
        self._threads.append(threading.Thread(target=self._serve, args=[guest_end], daemon=True))
        self._threads[-1].start()
        transport, _ = await asyncio.get_running_loop().create_connection(lambda: stream_protocol, sock=host_end)
        return transport

    def is_idle(self):
        return not any(thread.is_alive() for thread in self._threads)

    def _spawn(self, connection, request, defaults):
        """Run a program that the host sends to the tools drive's Python, with this machine's."""
        argv = [sys.executable, "-ISB", *request["argv"][len(protocol.PYTHON) :]]
        with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as program:
            self._programs[request["id"]] = program
            connection.send({"pid": program.pid})
            for number, line in enumerate(program.stdout):
                header = protocol.OUTPUT_HEADER.pack(number, Channel.STDOUT)
                connection.socket.sendall(protocol.frame(Kind.OUTPUT, header + line))
        connection.send({"code": program.returncode, "timed_out": False})

    def _input(self, connection, request, defaults):
        stdin = self._programs[request["process"]["id"]].stdin
        data = b"".join(iter(connection.receive_data, b""))
        if stdin.closed:
            raise RefusedError(Code.NOT_FOUND, "the process has ended")
        os.write(stdin.fileno(), data)
        connection.send({})

    def _close_stdin(self, connection, request, defaults):
        self._programs[request["process"]["id"]].stdin.close()
        connection.send({})

    def _serve(self, guest_end):
        with guest_end, suppress(ConnectionError):
            connection = Connection(guest_end)
            request = connection.receive()
            try:
                self._operations[request["op"]](connection, request, DEFAULTS)
            except (OSError, RefusedError) as error:
                guest_end.sendall(error_frame(error))
