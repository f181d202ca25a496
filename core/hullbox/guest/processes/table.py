"""The table of processes that the host started, its operations, and the reaping of every child."""

import contextlib
import fcntl
import os
import signal
import struct
import threading
import time

from hullbox.guest.accounts import Account
from hullbox.guest.agent.history import History
from hullbox.guest.boot.systemd import Systemd
from hullbox.guest.connection import Connection
from hullbox.guest.defaults import Defaults
from hullbox.guest.processes.process import Process, set_terminal_size
from hullbox.guest.processes.spawn import spawn
from hullbox.guest.protocol import DEFAULT_PATH, Channel, Code, Message, RefusedError

MAX_RUNNING = 1024
_KEEP_ENDED_SECONDS = 30
_MAX_ENDED = 256
_MAX_ENDED_OUTPUT_BYTES = 2 * 1024 * 1024
_MAX_KEPT = 1000
_MAX_KEPT_OUTPUT_BYTES = 4 * 1024 * 1024
_TTY_GROUP = 5
_GET_TERMINAL_NUMBER = 0x80045430


class Processes:
    def __init__(self, cgroup: int, history: History, systemd: Systemd | None) -> None:
        self._systemd = systemd
        self._history = history
        self._cgroup = cgroup
        # Held while spawning and while reaping, so that no child ends before the table knows it.
        self._lock = threading.Lock()
        self._by_id: dict[str, Process] = {}
        self._unreaped: dict[int, Process] = {}

    def reap_forever(self) -> None:
        """SIGCHLD must be blocked in every thread."""
        while True:
            signal.sigwait([signal.SIGCHLD])
            with self._lock, contextlib.suppress(ChildProcessError):
                while (child := os.waitpid(-1, os.WNOHANG))[0]:
                    self._note_end(*child)

    def _note_end(self, pid: int, status: int) -> None:
        if self._systemd and pid == self._systemd.pid:
            self._systemd.stop_machine(status)
        code = os.waitstatus_to_exitcode(status)
        # When the machine goes down, the host tells a command's readers why.
        if self._systemd and code <= 0 and self._systemd.is_stopping():
            return
        if process := self._unreaped.pop(pid, None):
            self._history.record("Process ended", pid=process.pid, exit_code=code)
            process.reaped(status)

    def spawn(self, link: Connection, request: Message, defaults: Defaults) -> None:
        """Repeating a request's id follows the same process again, and starts nothing."""
        process, is_new = self._start_once(request, defaults)
        try:
            process.follow(link, request.get("position", 0), request["ping_seconds"], is_first=is_new)
        finally:
            self._tidy()

    def launch(self, link: Connection, request: Message, defaults: Defaults) -> None:
        """As `spawn`, without following it."""
        process, is_new = self._start_once(request, defaults)
        if is_new:
            process.pump_on_own_thread()
        elif process.kept != request["kept"]:
            raise RefusedError(Code.EXISTS, "another command has this id")
        link.send({"pid": process.pid})

    def attach(self, link: Connection, request: Message, defaults: Defaults) -> None:
        process = self._select(request, ended_too=True)
        process.follow(link, request.get("position"), request["ping_seconds"], with_gaps="position" in request)

    def list_running(self, link: Connection, request: Message, defaults: Defaults) -> None:
        with self._lock:
            running = [dict(process.summary) for process in self._running()]
        link.send({"processes": [summary for summary in running if summary["argv"]]})

    def send_signal(self, link: Connection, request: Message, defaults: Defaults) -> None:
        self._select(request).send_signal(request["signal"], whole_group=request["whole_group"])
        link.send({})

    def send_input(self, link: Connection, request: Message, defaults: Defaults) -> None:
        data = b"".join(iter(link.receive_data, b""))
        self._select(request).write_input(link, data, request["terminal"])
        link.send({})

    def close_stdin(self, link: Connection, request: Message, defaults: Defaults) -> None:
        self._select(request).close_stdin()
        link.send({})

    def resize(self, link: Connection, request: Message, defaults: Defaults) -> None:
        self._select(request).resize(request["size"])
        link.send({})

    def _start_once(self, request: Message, defaults: Defaults) -> tuple[Process, bool]:
        with self._lock:
            if process := self._by_id.get(request["id"]):
                return process, False
            if len(self._by_id) >= MAX_RUNNING and len(self._running()) >= MAX_RUNNING:
                raise RefusedError(Code.EXHAUSTED, f"this sandbox already runs {MAX_RUNNING} commands")
            process = self._start(request, defaults)
            self._by_id[process.id] = self._unreaped[process.own_pid] = process
            process.on_end = self._tidy
            return process, True

    def _running(self) -> list[Process]:
        return [process for process in self._by_id.values() if process.ended_at is None]

    def _select(self, request: Message, *, ended_too: bool = False) -> Process:
        ((field, value),) = request["process"].items()
        with self._lock:
            if field == "id":
                matches = [self._by_id[value]] if value in self._by_id else []
            else:
                self._forget_ended()
                known = (one for one in self._by_id.values() if not (one.kept and one.ended_at))
                matches = [process for process in known if process.summary[field] == value]
        running = [process for process in matches if process.ended_at is None]
        if found := running or (matches if ended_too else []):
            return found[-1]
        raise RefusedError(Code.NOT_FOUND, f"process with {field} {value} not found")

    def _tidy(self) -> None:
        with self._lock:
            self._forget_ended()

    def _forget_ended(self) -> None:
        """The oldest go first. Of one that is kept, the output goes long before its end is forgotten."""
        ended = sorted(((one.ended_at, key) for key, one in self._by_id.items() if one.ended_at), reverse=True)
        oldest = time.monotonic() - _KEEP_ENDED_SECONDS
        count = output_bytes = kept_count = kept_bytes = 0
        for ended_at, key in ended:
            if (process := self._by_id[key]).kept:
                kept_count, kept_bytes = kept_count + 1, kept_bytes + process.log.size
                if kept_count > _MAX_KEPT:
                    del self._by_id[key]
                elif kept_count > 1 and kept_bytes > _MAX_KEPT_OUTPUT_BYTES and process.log.size:
                    process.drop_output()
            else:
                count, output_bytes = count + 1, output_bytes + process.log.size
                if ended_at < oldest or count > _MAX_ENDED or (count > 1 and output_bytes > _MAX_ENDED_OUTPUT_BYTES):
                    del self._by_id[key]

    def _start(self, request: Message, defaults: Defaults) -> Process:
        account, cwd = defaults.locate(request, "cwd")
        if not os.path.isdir(cwd):
            if request.get("cwd") or defaults.workdir:
                raise RefusedError(Code.INVALID, f"cwd '{cwd}' does not exist or is not a directory")
            cwd = "/"  # Accounts such as `nobody` have no home.
        own = {"PATH": DEFAULT_PATH, "HOME": account.home, "USER": account.name, "LOGNAME": account.name}
        env = own | {"SHELL": "/bin/bash"} | defaults.env | request["env"]
        argv = request["argv"]
        with contextlib.ExitStack() as childs_ends, contextlib.ExitStack() as our_ends:
            stdio, outputs, input_fd = _connect(request, account, childs_ends, our_ends)
            try:
                with self._systemd.spawning() if self._systemd else contextlib.nullcontext():
                    pid = spawn(_find_program(argv[0], env["PATH"]), argv, env, cwd, account, self._cgroup, stdio)
            except OSError as error:
                if self._systemd and self._systemd.is_stopping():
                    raise RefusedError(Code.FAILED, "the sandbox is shutting down") from None
                code = Code.EXHAUSTED if isinstance(error, BlockingIOError) else Code.INVALID
                raise RefusedError(code, f"cannot start '{argv[0]}' in '{cwd}': {error.strerror}") from None
            our_ends.pop_all()
        visible_pid = self._systemd.visible_pid(pid) if self._systemd else pid
        self._history.record("Process started", pid=visible_pid, user=account.name, command=" ".join(argv))
        return Process(request, pid, visible_pid, outputs, input_fd)


def _find_program(name: str, path: str) -> str:
    candidates = [] if "/" in name else [os.path.join(folder, name) for folder in path.split(":")]
    return next((found for found in candidates if os.path.isfile(found) and os.access(found, os.X_OK)), name)


def _connect(
    request: Message, account: Account, childs_ends: contextlib.ExitStack, our_ends: contextlib.ExitStack
) -> tuple[list[int] | str, dict[int, Channel], int | None]:
    """Make the pipes or the terminal. Return the child's stdio, our outputs and our input."""

    def share(ours: int, childs: int, gid: int = account.gid) -> tuple[int, int]:
        our_ends.callback(os.close, ours)
        childs_ends.callback(os.close, childs)
        os.set_blocking(ours, False)
        # Opening /dev/stdout again, as shells do, needs permission on the pipe itself.
        os.fchown(childs, account.uid, gid)
        return ours, childs

    if request.get("terminal"):
        master, _ = share(*os.openpty(), _TTY_GROUP)
        set_terminal_size(master, request["terminal"])
        input_fd = os.dup(master)
        our_ends.callback(os.close, input_fd)
        (number,) = struct.unpack("I", fcntl.ioctl(master, _GET_TERMINAL_NUMBER, bytes(4)))
        return f"/dev/pts/{number}", {master: Channel.PTY}, input_fd

    (stdout, childs_stdout), (stderr, childs_stderr) = share(*os.pipe()), share(*os.pipe())
    stdin: int | None = None
    if request["stdin"]:
        reading, writing = os.pipe()
        stdin, childs_stdin = share(writing, reading)
    else:
        childs_stdin = os.open("/dev/null", os.O_RDONLY)
        childs_ends.callback(os.close, childs_stdin)
    return ([childs_stdin, childs_stdout, childs_stderr], {stdout: Channel.STDOUT, stderr: Channel.STDERR}, stdin)
