"""Keeps the table of processes that the host has started, implements the operations on them, and reaps every child."""

import contextlib
import os
import re
import signal
import threading
import time

from hullbox.guest.agent.history import History
from hullbox.guest.boot.systemd import Systemd
from hullbox.guest.connection import Connection
from hullbox.guest.defaults import Defaults
from hullbox.guest.processes.memory import CommandMemory
from hullbox.guest.processes.process import Process
from hullbox.guest.processes.spawn import find_program, spawn
from hullbox.guest.processes.stdio import open_stdio
from hullbox.guest.protocol import DEFAULT_PATH, Code, Message, RefusedError

MAX_RUNNING = 1024
# An ended process is remembered briefly, for a host that attaches again after a broken connection.
_REMEMBER_ENDED_SECONDS = 30
_MAX_ENDED = 256
_MAX_ENDED_OUTPUT_BYTES = 2 * 1024 * 1024
# A kept process, which `launch` starts, is remembered with no limit in time.
_MAX_KEPT = 1000
_MAX_KEPT_OUTPUT_BYTES = 4 * 1024 * 1024
# E2B's clients pass the API keys of MCP servers in this argument, which must stay out of the sandbox's log.
_MCP_OPTIONS = re.compile(r"(?<=mcp-gateway --config ).*", re.DOTALL)


class ProcessTable:
    """Holds the running processes and those that have recently ended, by the ids that the host gave them."""

    def __init__(self, cgroup: int, memory: CommandMemory, history: History, systemd: Systemd | None) -> None:
        self._systemd = systemd
        self._history = history
        self._cgroup = cgroup
        self._memory = memory
        # This is held while spawning and while reaping, so that no child ends before the table knows it.
        self._lock = threading.Lock()
        self._by_id: dict[str, Process] = {}
        self._unreaped_by_pid: dict[int, Process] = {}

    def reap_forever(self) -> None:
        """Reap every child of the agent's, including orphans. SIGCHLD must be blocked in every thread."""
        while True:
            signal.sigwait([signal.SIGCHLD])
            with self._lock, contextlib.suppress(ChildProcessError):
                while True:
                    pid, wait_status = os.waitpid(-1, os.WNOHANG)
                    if not pid:
                        break
                    self._handle_exit(pid, wait_status)

    def spawn(self, connection: Connection, request: Message, defaults: Defaults) -> None:
        """Start a process and follow it. A request with a known id follows that process again, and starts nothing."""
        process, is_new = self._find_or_start(request, defaults)
        position = request.get("position", 0)
        exact = request.get("exact", False)
        try:
            process.follow(connection, position, request["ping_seconds"], is_first_reader=is_new, exact=exact)
        finally:
            if request.get("ends_with_request"):
                process.send_signal(signal.SIGKILL, whole_group=True)
            elif request.get("is_session"):
                process.hang_up()
            self._prune()

    def launch(self, connection: Connection, request: Message, defaults: Defaults) -> None:
        """Start a process whose output is kept for later, and send its pid. A repeated request starts nothing."""
        process, is_new = self._find_or_start(request, defaults)
        if is_new:
            process.start_pump_thread()
        elif process.request_digest != request["kept"]:
            raise RefusedError(Code.EXISTS, "another command has this id")
        connection.send({"pid": process.pid})

    def attach(self, connection: Connection, request: Message, defaults: Defaults) -> None:
        """Follow a process from the request's position, or else from now on."""
        process = self._select(request, include_ended=True)
        position = request.get("position")
        exact = request.get("exact", False)
        process.follow(connection, position, request["ping_seconds"], skip_dropped="position" in request, exact=exact)

    def list_running(self, connection: Connection, request: Message, defaults: Defaults) -> None:
        with self._lock:
            summaries = [dict(process.summary) for process in self._running()]
        # A process that has ended in the meantime has no argv.
        connection.send({"processes": [summary for summary in summaries if summary["argv"]]})

    def send_signal(self, connection: Connection, request: Message, defaults: Defaults) -> None:
        self._select(request).send_signal(request["signal"], whole_group=request["whole_group"])
        connection.send({})

    def send_input(self, connection: Connection, request: Message, defaults: Defaults) -> None:
        data = b"".join(iter(connection.receive_data, b""))
        self._select(request).write_input(connection, data, request["terminal"])
        connection.send({})

    def close_stdin(self, connection: Connection, request: Message, defaults: Defaults) -> None:
        self._select(request).close_stdin()
        connection.send({})

    def close_stdout(self, connection: Connection, request: Message, defaults: Defaults) -> None:
        self._select(request).close_stdout()
        connection.send({})

    def resize(self, connection: Connection, request: Message, defaults: Defaults) -> None:
        self._select(request).resize(request["size"])
        connection.send({})

    def _find_or_start(self, request: Message, defaults: Defaults) -> tuple[Process, bool]:
        """Return the process with the request's id, and whether it has only now been started."""
        with self._lock:
            if process := self._by_id.get(request["id"]):
                return process, False
            if len(self._by_id) >= MAX_RUNNING and len(self._running()) >= MAX_RUNNING:
                raise RefusedError(Code.EXHAUSTED, f"this sandbox already runs {MAX_RUNNING} commands")
            self._memory.require_room_for_command()
            process = self._start(request, defaults)
            self._by_id[process.id] = process
            self._unreaped_by_pid[process.agent_pid] = process
            process.on_end = self._prune
            return process, True

    def _select(self, request: Message, *, include_ended: bool = False) -> Process:
        """Return the latest process with the request's id, pid or tag. A running one is preferred."""
        ((field, value),) = request["process"].items()
        with self._lock:
            if field == "id":
                matches = [self._by_id[value]] if value in self._by_id else []
            else:
                self._forget_old_processes()
                # Once a kept process has ended, only its id finds it.
                candidates = (process for process in self._by_id.values() if not (process.is_kept and process.ended_at))
                matches = [process for process in candidates if process.summary[field] == value]
        running_matches = [process for process in matches if process.ended_at is None]
        if running_matches:
            return running_matches[-1]
        if include_ended and matches:
            return matches[-1]
        raise RefusedError(Code.NOT_FOUND, f"process with {field} {value} not found")

    def _prune(self) -> None:
        with self._lock:
            self._forget_old_processes()

    # The caller of each method below holds `_lock`.

    def _running(self) -> list[Process]:
        return [process for process in self._by_id.values() if process.ended_at is None]

    def _handle_exit(self, pid: int, wait_status: int) -> None:
        if self._systemd and pid == self._systemd.pid:
            self._systemd.stop_machine(wait_status)
        code = os.waitstatus_to_exitcode(wait_status)
        # When the machine goes down, the host tells a command's readers why.
        if self._systemd and code <= 0 and self._systemd.is_stopping():
            return
        if process := self._unreaped_by_pid.pop(pid, None):
            self._history.record("Process ended", pid=process.pid, exit_code=code)
            process.set_wait_status(wait_status)

    def _forget_old_processes(self) -> None:
        """Apply the limits on ended processes, from the newest to the oldest. The newest may have any size.

        A kept process loses its output long before its exit status is forgotten.
        """
        ended = [(process.ended_at, process.id) for process in self._by_id.values() if process.ended_at]
        expired_before = time.monotonic() - _REMEMBER_ENDED_SECONDS
        ended_count = 0
        ended_bytes = 0
        kept_count = 0
        kept_bytes = 0
        for ended_at, process_id in sorted(ended, reverse=True):
            process = self._by_id[process_id]
            if process.is_kept:
                kept_count += 1
                kept_bytes += process.log.size_bytes
                if kept_count > _MAX_KEPT:
                    del self._by_id[process_id]
                elif kept_count > 1 and kept_bytes > _MAX_KEPT_OUTPUT_BYTES and process.log.size_bytes:
                    process.drop_output()
            else:
                ended_count += 1
                ended_bytes += process.log.size_bytes
                is_over_size = ended_count > 1 and ended_bytes > _MAX_ENDED_OUTPUT_BYTES
                if ended_at < expired_before or ended_count > _MAX_ENDED or is_over_size:
                    del self._by_id[process_id]

    def _start(self, request: Message, defaults: Defaults) -> Process:
        account, cwd = defaults.locate(request, "cwd")
        if not os.path.isdir(cwd):
            if request.get("cwd") or defaults.workdir:
                raise RefusedError(Code.INVALID, f"cwd '{cwd}' does not exist or is not a directory")
            cwd = "/"  # Accounts such as `nobody` have no home.
        login_env = {
            "PATH": DEFAULT_PATH,
            "HOME": account.home,
            "USER": account.name,
            "LOGNAME": account.name,
            "SHELL": "/bin/bash",
        }
        env = login_env | defaults.env | request["env"]
        argv = request["argv"]

        # The child's ends are closed in any case, and the agent's only if the start fails.
        with contextlib.ExitStack() as child_ends, contextlib.ExitStack() as agent_ends:
            stdio = open_stdio(request, account, child_ends, agent_ends)
            try:
                with self._systemd.enter_namespace() if self._systemd else contextlib.nullcontext():
                    program = find_program(argv[0], env["PATH"])
                    pid = spawn(program, argv, env, cwd, account, self._cgroup, stdio.for_child)
            except OSError as error:
                if self._systemd and self._systemd.is_stopping():
                    raise RefusedError(Code.FAILED, "the sandbox is shutting down") from None
                code = Code.EXHAUSTED if isinstance(error, BlockingIOError) else Code.INVALID
                raise RefusedError(code, f"cannot start '{argv[0]}' in '{cwd}': {error.strerror}") from None
            agent_ends.pop_all()

        visible_pid = self._systemd.visible_pid(pid) if self._systemd else pid
        command = _MCP_OPTIONS.sub("...", " ".join(argv), count=1)
        self._history.record("Process started", pid=visible_pid, user=account.name, command=command)
        return Process(request, agent_pid=pid, visible_pid=visible_pid, stdio=stdio)
