"""Accepts the host's connections and runs one operation on each."""

import contextlib
import errno
import gc
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable

from hullbox.guest import protocol, trust
from hullbox.guest.agent import identity, port_forwarding
from hullbox.guest.agent.env_endpoint import VariablesEndpoint
from hullbox.guest.agent.events_endpoint import EventsEndpoint
from hullbox.guest.agent.history import History
from hullbox.guest.agent.volumes import Volumes
from hullbox.guest.boot.systemd import Systemd
from hullbox.guest.connection import Connection
from hullbox.guest.defaults import Defaults
from hullbox.guest.files import filesystem, transfer
from hullbox.guest.files.watchers import Watchers
from hullbox.guest.processes.table import Processes
from hullbox.guest.protocol import Code, Kind, Message, ProtocolError, RefusedError

Operation = Callable[[Connection, Message, Defaults], None]

_MAX_CONNECTIONS = 2048
_SPARE_THREADS = 4
_THREAD_STACK_BYTES = 512 * 1024
_CODE_OF_ERRNO = {
    errno.ENOENT: Code.NOT_FOUND,
    errno.ENOTDIR: Code.NOT_FOUND,
    errno.EEXIST: Code.EXISTS,
    **dict.fromkeys(
        (
            errno.EISDIR,
            errno.EINVAL,
            errno.ENAMETOOLONG,
            errno.ELOOP,
            errno.ENXIO,
            errno.ENOTEMPTY,
            errno.EXDEV,
            errno.ENOTSUP,
        ),
        Code.INVALID,
    ),
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT, errno.EFBIG), Code.NO_SPACE),
    **dict.fromkeys((errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EAGAIN), Code.EXHAUSTED),
}


class Agent:
    def __init__(self, command_cgroup: int, events_listener: socket.socket | None, systemd: Systemd | None) -> None:
        self._systemd = systemd
        self._defaults = Defaults(user="root", workdir="", env={})
        self._name = self._trusted = ""
        self._is_spare = False
        self._history = History()
        self._variables = VariablesEndpoint()
        self._events = EventsEndpoint(events_listener, self._history) if events_listener else None
        self._processes = processes = Processes(command_cgroup, self._history, systemd)
        self._volumes = Volumes()
        watchers = Watchers()
        self._operations: dict[str, Operation] = {
            "hello": self._hello,
            "identify": self._identify,
            "set_clock": self._set_clock,
            "flush": self._flush,
            "await_boot": self._await_boot,
            "spawn": processes.spawn,
            "launch": processes.launch,
            "attach": processes.attach,
            "list_processes": processes.list_running,
            "signal": processes.send_signal,
            "input": processes.send_input,
            "close_stdin": processes.close_stdin,
            "resize": processes.resize,
            "read_file": transfer.read_file,
            "write_file": transfer.write_file,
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
            "mount_volume": self._volumes.serve,
            "metrics": self._history.send_metrics,
            "events": self._history.send_events,
        }
        self._lock = threading.Lock()
        self._connections: set[socket.socket] = set()
        self._waiting_threads = 0
        self._listener = socket.create_server((protocol.GUEST_ADDRESS, protocol.PORT), backlog=1024)
        self._listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def run(self) -> None:
        # Process 1 gets only the signals that it handles, and Python handles this one by default.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
        threading.stack_size(_THREAD_STACK_BYTES)
        gc.freeze()
        for _ in range(_SPARE_THREADS):
            self._add_thread()
        for chore in (self._history.sample_forever, self._variables.serve_forever):
            threading.Thread(target=chore, daemon=True).start()
        if self._events:
            threading.Thread(target=self._events.serve_forever, daemon=True).start()
        self._processes.reap_forever()

    def _add_thread(self) -> None:
        # Without a new thread, connections wait in the backlog for one that finishes.
        with contextlib.suppress(RuntimeError, MemoryError):
            threading.Thread(target=self._accept_and_serve, daemon=True).start()

    def _accept_and_serve(self) -> None:
        """The thread that accepts also serves, so that no request waits for a hand-over."""
        while True:
            with self._lock:
                if self._waiting_threads >= _SPARE_THREADS:
                    return
                self._waiting_threads += 1
            connection = self._accept()
            with self._lock:
                self._waiting_threads -= 1
                self._connections.add(connection)
                was_last = self._waiting_threads == 0 and len(self._connections) < _MAX_CONNECTIONS
            if was_last:
                self._add_thread()
            with contextlib.suppress(OSError, MemoryError):
                self._serve(Connection(connection))
            with self._lock:
                self._connections.discard(connection)
            connection.close()

    def _accept(self) -> socket.socket:
        while True:
            try:
                connection, (address, _) = self._listener.accept()
            except (OSError, MemoryError):
                time.sleep(0.05)
                continue
            if address == protocol.HOST_ADDRESS:
                return connection
            connection.close()

    def _serve(self, link: Connection) -> None:
        try:
            request = link.receive()
            operation = self._operations.get(request["op"])
            if operation is None:
                raise ProtocolError(f"unknown operation {request['op']!r}")
            operation(link, request, self._defaults)
        except ConnectionError:
            return
        except Exception as error:
            code, message = _explain(error)
            link.socket.sendall(protocol.message_frame({"code": code, "message": message}, Kind.ERROR))
        # The host resets the connection once it has read the answer, which leaves no TIME_WAIT here.
        while link.socket.recv(protocol.MAX_DATA_BYTES):
            pass

    def _hello(self, link: Connection, request: Message, defaults: Defaults) -> None:
        link.send({"version": protocol.VERSION, "kernel": os.uname().release})

    def _set_clock(self, link: Connection, request: Message, defaults: Defaults) -> None:
        identity.set_clock(request["unix_nanoseconds"])
        link.send({})

    def _await_boot(self, link: Connection, request: Message, defaults: Defaults) -> None:
        link.send({"has_booted": not self._systemd or self._systemd.await_boot(link, request["timeout_seconds"])})

    def _dial(self, link: Connection, request: Message, defaults: Defaults) -> None:
        if self._systemd and request["port"] == protocol.SSH_PORT:
            raise RefusedError(Code.NOT_FOUND, "sshd takes empty passwords, so its port is closed to visitors")
        port_forwarding.dial(link, request, defaults)

    def _flush(self, link: Connection, request: Message, defaults: Defaults) -> None:
        if self._systemd:
            self._systemd.run_directory.save()
        os.sync()
        self._volumes.flush()
        link.send({})

    def _identify(self, link: Connection, request: Message, defaults: Defaults) -> None:
        """The host's first request after a boot or a restore."""
        identity.set_clock(request["unix_nanoseconds"])
        identity.reseed(bytes.fromhex(request["entropy"]))
        self._volumes.keep_only(request["volumes"])
        if self._name != request["host_name"]:
            self._name = request["host_name"]
            identity.set_host_name(self._name)
            self._history.clear()
        elif self._is_spare:
            self._history.clear()
        self._is_spare = not request["token_sha256"]
        if self._trusted != request["trusted_certificate"]:
            self._trusted = request["trusted_certificate"]
            trust.install(self._trusted)
        env = dict(trust.VARIABLES) if self._trusted else {}
        if self._events:
            self._events.sandbox_id = self._name
            env["E2B_EVENTS_ADDRESS"] = f"http://{protocol.EVENTS_ADDRESS}"
        env |= request["env"]
        identity.publish_variables(env)
        self._defaults = Defaults(request["user"], request["workdir"], env)
        self._variables.offer(request["env"], request["token_sha256"])
        with self._lock:
            # Their other ends are in a network namespace that is gone.
            for stale in self._connections - {link.socket}:
                with contextlib.suppress(OSError):
                    stale.shutdown(socket.SHUT_RDWR)
        if self._systemd:
            self._systemd.start()
        self._hello(link, request, defaults)


def _explain(error: Exception) -> tuple[Code, str]:
    if isinstance(error, RefusedError):
        return error.code, str(error)
    if isinstance(error, OSError):
        code = _CODE_OF_ERRNO.get(error.errno or 0, Code.FAILED)
        if error.filename is None:
            return code, str(error.strerror)
        reason = " does not exist" if code == Code.NOT_FOUND else f": {error.strerror}"
        return code, f"path '{error.filename}'{reason}"
    if isinstance(error, ValueError | ProtocolError):
        return Code.INVALID, str(error)
    sys.excepthook(type(error), error, error.__traceback__)
    return Code.FAILED, f"the agent failed: {error!r}"
