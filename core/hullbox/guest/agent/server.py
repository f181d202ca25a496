"""Puts the agent together, and runs the operation that each of the host's connections asks for."""

import gc
import os
import signal
import socket
import threading
from collections.abc import Callable
from functools import partial

from hullbox.guest import protocol, threads, trust
from hullbox.guest.agent import identity, port_forwarding, socket_owners
from hullbox.guest.agent.env_endpoint import EnvEndpoint
from hullbox.guest.agent.errors import error_frame
from hullbox.guest.agent.events_endpoint import EventsEndpoint
from hullbox.guest.agent.history import History
from hullbox.guest.agent.listener import HostListener
from hullbox.guest.agent.volumes import Volumes
from hullbox.guest.boot.systemd import Systemd
from hullbox.guest.connection import Connection
from hullbox.guest.defaults import Defaults
from hullbox.guest.files import compose, filesystem, transfer
from hullbox.guest.files.watchers import Watchers
from hullbox.guest.processes.memory import CommandMemory
from hullbox.guest.processes.table import ProcessTable
from hullbox.guest.protocol import Code, Message, ProtocolError, RefusedError

Operation = Callable[[Connection, Message, Defaults], None]
"""An operation takes the connection, the request and the sandbox's defaults, and sends its own replies."""

_THREAD_STACK_BYTES = 512 * 1024


class Agent:
    """Holds the agent's state and its table of operations, and implements those that concern the whole VM."""

    def __init__(
        self, limited_cgroup: int, command_cgroup: int, events_listener: socket.socket | None, systemd: Systemd | None
    ) -> None:
        self._systemd = systemd
        self._defaults = Defaults(user="root", workdir="", env={})
        self._host_name = ""
        self._trusted_certificate = ""
        self._is_warm_vm = False
        self._history = History()
        self._env_endpoint = EnvEndpoint()
        self._events_endpoint = EventsEndpoint(events_listener, self._history) if events_listener else None
        memory = CommandMemory(limited_cgroup, command_cgroup)
        self._processes = ProcessTable(command_cgroup, memory, self._history, systemd)
        self._volumes = Volumes()
        watchers = Watchers()
        self._operations: dict[str, Operation] = {
            "hello": self._hello,
            "identify": self._identify,
            "set_clock": self._set_clock,
            "flush": self._flush,
            "await_boot": self._await_boot,
            "spawn": self._processes.spawn,
            "launch": self._processes.launch,
            "attach": self._processes.attach,
            "list_processes": self._processes.list_running,
            "signal": self._processes.send_signal,
            "input": self._processes.send_input,
            "close_stdin": self._processes.close_stdin,
            "close_stdout": self._processes.close_stdout,
            "resize": self._processes.resize,
            "read_file": transfer.read_file,
            "write_file": partial(transfer.write_file, memory=memory),
            "replace_file": partial(transfer.replace_file, memory=memory),
            "compose": partial(compose.compose, memory=memory),
            "describe": filesystem.describe,
            "make_directory": filesystem.make_directory,
            "move": filesystem.move,
            "remove": filesystem.remove,
            "list_directory": filesystem.list_directory,
            "watch": watchers.stream,
            "create_watcher": watchers.create,
            "poll_watcher": watchers.poll,
            "remove_watcher": watchers.remove,
            "dial": self._dial,
            "socket_owners": socket_owners.socket_owners,
            "mount_volume": self._volumes.serve,
            "metrics": self._history.send_metrics,
            "events": self._history.send_events,
        }
        self._listener = HostListener(self._serve)

    def run(self) -> None:
        """Start the agent's threads, and reap children on this one. If this raises, the kernel stops the VM."""
        # Process 1 gets only the signals that it handles, and Python handles this one by default.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
        threading.stack_size(_THREAD_STACK_BYTES)
        gc.freeze()
        self._listener.start()
        threads.start_until_done(self._history.sample_forever)
        threads.start_until_done(self._env_endpoint.serve_forever)
        if self._events_endpoint:
            threads.start_until_done(self._events_endpoint.serve_forever)
        self._processes.reap_forever()

    def _serve(self, connection: Connection) -> None:
        try:
            request = connection.receive()
            operation = self._operations.get(request["op"])
            if operation is None:
                raise ProtocolError(f"unknown operation {request['op']!r}")
            operation(connection, request, self._defaults)
        except ConnectionError:
            return
        except Exception as error:
            connection.socket.sendall(error_frame(error))
        # The host resets the connection once it has read the answer, which leaves no TIME_WAIT here.
        while connection.socket.recv(protocol.MAX_DATA_BYTES):
            pass

    def _hello(self, connection: Connection, request: Message, defaults: Defaults) -> None:
        connection.send({"version": protocol.VERSION, "kernel": os.uname().release})

    def _set_clock(self, connection: Connection, request: Message, defaults: Defaults) -> None:
        identity.set_clock(request["unix_nanoseconds"])
        connection.send({})

    def _await_boot(self, connection: Connection, request: Message, defaults: Defaults) -> None:
        has_booted = self._systemd is None or self._systemd.await_boot(connection, request["timeout_seconds"])
        connection.send({"has_booted": has_booted})

    def _dial(self, connection: Connection, request: Message, defaults: Defaults) -> None:
        if self._systemd and request["port"] == protocol.SSH_PORT:
            raise RefusedError(Code.NOT_FOUND, "sshd takes empty passwords, so its port is closed to the outside")
        port_forwarding.dial(connection, request, defaults)

    def _flush(self, connection: Connection, request: Message, defaults: Defaults) -> None:
        """Write everything that the guest has cached to its disk and its volumes."""
        if self._systemd:
            self._systemd.run_directory.save()
        os.sync()
        self._volumes.flush()
        connection.send({})

    def _identify(self, connection: Connection, request: Message, defaults: Defaults) -> None:
        """Tell the VM which sandbox it is. This is the host's first request after a boot or a restore."""
        identity.set_clock(request["unix_nanoseconds"])
        identity.reseed(bytes.fromhex(request["entropy"]))
        self._volumes.keep_only(request["volumes"])

        # A new sandbox does not inherit the history of its source, or of its time as a warm VM.
        if self._host_name != request["host_name"]:
            self._host_name = request["host_name"]
            identity.set_host_name(self._host_name)
            self._history.clear()
        elif self._is_warm_vm:
            self._history.clear()
        self._is_warm_vm = not request["token_sha256"]

        if self._trusted_certificate != request["trusted_certificate"]:
            self._trusted_certificate = request["trusted_certificate"]
            trust.install(self._trusted_certificate)

        env = dict(trust.VARIABLES) if self._trusted_certificate else {}
        if self._events_endpoint:
            self._events_endpoint.sandbox_id = self._host_name
            env["E2B_EVENTS_ADDRESS"] = f"http://{protocol.EVENTS_ADDRESS}"
        env |= request["env"]
        identity.publish_variables(env)
        self._defaults = Defaults(user=request["user"], workdir=request["workdir"], env=env)
        self._env_endpoint.update(request["env"], request["token_sha256"])

        # The host's ends of earlier connections are in a network namespace that is gone.
        self._listener.disconnect_all_except(connection)
        if self._systemd:
            self._systemd.start()
        self._hello(connection, request, defaults)
