"""Follows one process that the host has started, from its start to its end, whatever happens to connections.

Three kinds of thread share a `Process`:

- The pump reads the process's pipes into its `OutputLog`, enforces its timeout, and decides when it has ended.
- Each reader serves one connection, and sends it the chunks of the log.
- The agent's main thread reaps the process, and reports its status.

They wake each other through eventfds, which can be polled together with pipes and sockets.
"""

import contextlib
import os
import select
import signal
import threading
import time
from collections.abc import Callable

from hullbox.guest import protocol, threads
from hullbox.guest.connection import Connection, wait_readable
from hullbox.guest.processes.output import FellBehindError, OutputLog, make_chunk, read_chunk
from hullbox.guest.processes.stdio import Stdio, set_terminal_size
from hullbox.guest.protocol import Channel, Code, Kind, Message, RefusedError

# Each leaves room for the 3 bytes of an incomplete character from the read before.
_READ_BYTES = {Channel.STDOUT: 32 * 1024 - 3, Channel.STDERR: 32 * 1024 - 3, Channel.PTY: 16 * 1024 - 3}
_KEPT_LOG_BYTES = 1024 * 1024
_FIRST_READER_SECONDS = 10
_RECHECK_SECONDS = 1.0
# Once a killed process is gone, this many reads empty its full pipes, even though its children may write on.
_READS_AFTER_KILL = 40
# Most commands are brief and say little, and a thread of their own would be much of their cost. So the first reader
# also runs the pump, for as long as its sends surely fit the socket's buffer and its host need not be pinged.
_INLINE_PUMP_SECONDS = 0.5
_INLINE_PUMP_BYTES = 8 * 1024


class Process:
    """Holds the pipes, the output, the deadline and the exit status of one process."""

    def __init__(self, request: Message, agent_pid: int, visible_pid: int, stdio: Stdio) -> None:
        self.id: str = request["id"]
        self.agent_pid = agent_pid
        """The agent knows the process by this pid."""
        self.pid = visible_pid
        """Commands and the host know the process by this pid, which differs from `agent_pid` under systemd."""
        self.summary = {name: request.get(name) for name in ("id", "tag", "argv", "env", "cwd")} | {"pid": visible_pid}
        """The host gets this when it lists processes."""
        self.has_terminal = Channel.PTY in stdio.outputs.values()
        self.ended_at: float | None = None
        self.on_end: Callable[[], None] = lambda: None
        """The pump's thread calls this at the end. It is not called if the first reader ran the pump to the end."""
        self.request_digest: str | None = request.get("kept")
        self.is_kept = bool(self.request_digest)
        """A kept process is read by its id, maybe long after its end. Its digest tells a retry from a reused id."""
        if self.is_kept:
            self.log = OutputLog(_KEPT_LOG_BYTES, awaits_reader_until=time.monotonic() + _FIRST_READER_SECONDS)
        else:
            self.log = OutputLog()

        timeout_ms = request.get("timeout_ms")
        self._deadline = time.monotonic() + timeout_ms / 1000 if timeout_ms else None
        self._outputs = stdio.outputs
        self._open_outputs = dict.fromkeys(stdio.outputs, b"")
        """This maps each output that is still open to the start of a character that is not complete yet."""
        self._is_stdout_unwanted = False
        self._reads_left_after_kill = _READS_AFTER_KILL
        self._input = stdio.input
        self._wait_status: int | None = None
        self._ends_when_reaped = self.has_terminal and bool(request.get("is_session"))
        """The process does not wait for its children to close its output. Any signal sets this."""
        self._timed_out = False
        self._lock = threading.Lock()
        self._input_lock = threading.Lock()
        self._pump_wakeup = os.eventfd(0, os.EFD_CLOEXEC)
        self._pump_waits_for_room = False
        self._reader_wakeups: set[int] = set()

    def drop_output(self) -> None:
        """Free the log's memory, unless a reader is attached."""
        with self._lock:
            self.log.clear_unless_attached()

    def set_wait_status(self, wait_status: int) -> None:
        """Record that the process has been reaped. It ends once the pump has read the rest of its output."""
        with self._lock:
            self._wait_status = wait_status
            os.eventfd_write(self._pump_wakeup, 1)

    def send_signal(self, number: int, *, whole_group: bool) -> None:
        """Signal the process or its process group. Its group can be signalled until its output has ended."""
        with self._lock:
            if self._wait_status is None or (whole_group and self.ended_at is None):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(-self.agent_pid if whole_group else self.agent_pid, number)
            if self.ended_at is None:
                self._ends_when_reaped = True
                os.eventfd_write(self._pump_wakeup, 1)

    def hang_up(self) -> None:
        """Tell the process and its group that whoever used them has gone."""
        self.send_signal(signal.SIGHUP, whole_group=True)
        if not self.has_terminal:
            self.close_stdin()

    def start_pump_thread(self) -> None:
        threads.start_until_done(self._pump_to_end)

    def follow(
        self,
        connection: Connection,
        position: int | None,
        ping_seconds: float,
        *,
        is_first_reader: bool = False,
        skip_dropped: bool = False,
        exact: bool = False,
    ) -> None:
        """Send the pid, the output from `position` on, and the exit status, unless the host hangs up first.

        Output that has been dropped is an error, unless `skip_dropped` is set. Unless `exact` is set, the start of a
        UTF-8 character is sent with the chunk that completes it.
        """
        wakeup = os.eventfd(0, os.EFD_CLOEXEC)
        with self._lock:
            reader = self.log.attach(position, time.monotonic())
            self._reader_wakeups.add(wakeup)
        runs_pump = is_first_reader
        hand_over_at = time.monotonic() + min(_INLINE_PUMP_SECONDS, ping_seconds / 2)
        try:
            connection.send({"pid": self.pid})
            while True:
                if runs_pump and (self.log.size_bytes > _INLINE_PUMP_BYTES or time.monotonic() >= hand_over_at):
                    self.start_pump_thread()
                    runs_pump = False
                with self._lock:
                    if skip_dropped:
                        self.log.skip_dropped(reader)
                    chunk = self.log.read(reader, time.monotonic())
                    has_ended = self.ended_at is not None
                    self._wake_waiting_pump()
                if chunk is not None:
                    channel, data = read_chunk(chunk, exact=exact)
                    header = protocol.OUTPUT_HEADER.pack(reader.position - 1, channel)
                    connection.socket.sendall(protocol.frame(Kind.OUTPUT, header + data))
                elif has_ended:
                    code = os.waitstatus_to_exitcode(self._wait_status or 0)
                    connection.send({"code": code, "timed_out": self._timed_out, "chunks": self.log.end})
                    return
                elif runs_pump:
                    self._pump_once(return_by=hand_over_at)
                elif not _wait_for_output(connection, wakeup, ping_seconds):
                    return
        except FellBehindError:
            raise RefusedError(Code.EXHAUSTED, "this reader fell too far behind the process's output") from None
        finally:
            with self._lock:
                self.log.detach(reader)
                self._reader_wakeups.remove(wakeup)
                self._wake_waiting_pump()
            os.close(wakeup)
            if runs_pump and self.ended_at is None:
                self.start_pump_thread()

    def write_input(self, connection: Connection, data: bytes, terminal: bool | None) -> None:
        """Write to the process's input, and wait until it has taken all the data or the host hangs up.

        `terminal` says whether the host means a terminal or stdin. None means whichever the process has.
        """
        if terminal not in (None, self.has_terminal):
            problem = "has no terminal; use stdin" if terminal else "has a terminal; send input to that"
            raise RefusedError(Code.FAILED, f"process {self.pid} {problem}")
        while not self._input_lock.acquire(timeout=protocol.PING_INTERVAL_SECONDS):
            connection.ping_if_due()
        try:
            unwritten = memoryview(data)
            while True:
                with self._lock:
                    if self._input is None:
                        raise RefusedError(Code.FAILED, f"stdin of process {self.pid} is not enabled or is closed")
                    poller = select.poll()
                    poller.register(self._input, select.POLLOUT)
                    try:
                        written_bytes = os.write(self._input, unwritten)
                        unwritten = unwritten[written_bytes:]
                    except BlockingIOError:
                        pass
                    except OSError:
                        raise RefusedError(Code.FAILED, f"process {self.pid} has closed its input") from None
                if not unwritten:
                    return
                poller.poll(_RECHECK_SECONDS * 1000)
                connection.ping_if_due()
        finally:
            self._input_lock.release()

    def close_stdin(self) -> None:
        if self.has_terminal:
            raise RefusedError(Code.FAILED, "a terminal's input cannot be closed; send Ctrl+D (0x04) instead")
        with self._lock:
            self._close_input()

    def close_stdout(self) -> None:
        """Have the pump close its end of the standard output, so that the next write to it gets SIGPIPE."""
        with self._lock:
            self._is_stdout_unwanted = True
            if self.ended_at is None:
                os.eventfd_write(self._pump_wakeup, 1)

    def resize(self, size: Message) -> None:
        with self._lock:
            if not self.has_terminal or self._input is None:
                raise RefusedError(Code.FAILED, f"process {self.pid} has no terminal")
            set_terminal_size(self._input, size)

    def _pump_to_end(self) -> None:
        while self.ended_at is None:
            self._pump_once(return_by=None)
        self.on_end()

    def _pump_once(self, return_by: float | None) -> None:
        """Wait for one event, collect the output that is there, and end the process if it is over.

        A process is over when it has been reaped and its pipes have closed. Its children may hold those open, so a
        process that was signalled is also over once it has been reaped and its pipes are empty.
        """
        now = time.monotonic()
        if self._deadline is not None and now >= self._deadline:
            self._deadline = None
            self._timed_out = True
            self.send_signal(signal.SIGKILL, whole_group=self.is_kept)
        with self._lock:
            status = self._wait_status
            was_killed = status is not None and (self._ends_when_reaped or os.WIFSIGNALED(status))
            has_room = self.log.make_room(now) or was_killed
            self._pump_waits_for_room = not has_room

        descriptors = [self._pump_wakeup]
        wake_times = [moment for moment in (self._deadline, return_by) if moment]
        if has_room:
            descriptors += self._open_outputs
        else:
            wake_times.append(now + _RECHECK_SECONDS)
        if was_killed:
            wake_times.append(now)
        ready = wait_readable(descriptors, min(wake_times) - now if wake_times else None)
        for descriptor in ready:
            if descriptor == self._pump_wakeup:
                os.eventfd_read(descriptor)
            else:
                self._collect_output(descriptor)
        if self._is_stdout_unwanted:
            self._close_output(Channel.STDOUT)

        is_over = self._wait_status is not None and not self._open_outputs
        if was_killed:
            self._reads_left_after_kill -= 1
            if not ready or not self._reads_left_after_kill:
                is_over = True
        if is_over:
            self._finish()

    def _collect_output(self, descriptor: int) -> None:
        channel = self._outputs[descriptor]
        try:
            data = os.read(descriptor, _READ_BYTES[channel])
        except BlockingIOError:
            return
        except OSError:
            data = b""  # A terminal reports its end as EIO.
        self._append_to_log(descriptor, data)

    def _close_output(self, channel: Channel) -> None:
        for descriptor in [descriptor for descriptor in self._outputs if self._outputs[descriptor] == channel]:
            del self._outputs[descriptor]
            self._open_outputs.pop(descriptor, None)
            os.close(descriptor)

    def _append_to_log(self, descriptor: int, data: bytes) -> None:
        """Log what was read from an output. Empty data ends that output."""
        incomplete = self._open_outputs[descriptor]
        if data or incomplete:
            chunk, self._open_outputs[descriptor] = make_chunk(self._outputs[descriptor], incomplete, data)
            with self._lock:
                self.log.append(chunk)
                self._wake_readers()
        if not data:
            del self._open_outputs[descriptor]

    def _finish(self) -> None:
        for descriptor in list(self._open_outputs):
            self._append_to_log(descriptor, b"")
        with self._lock:
            self.ended_at = time.monotonic()
            self._pump_waits_for_room = False
            self._wake_readers()
            for descriptor in (self._pump_wakeup, *self._outputs):
                os.close(descriptor)
            self._close_input()
            # These may be large, and the table may remember the process for a long time.
            self.summary |= {"argv": None, "env": None}

    # The caller of each method below holds `_lock`.

    def _wake_readers(self) -> None:
        for wakeup in self._reader_wakeups:
            os.eventfd_write(wakeup, 1)

    def _wake_waiting_pump(self) -> None:
        if self._pump_waits_for_room:
            self._pump_waits_for_room = False
            os.eventfd_write(self._pump_wakeup, 1)

    def _close_input(self) -> None:
        if self._input is not None:
            os.close(self._input)
            self._input = None


def _wait_for_output(connection: Connection, wakeup: int, ping_seconds: float) -> bool:
    """Wait until a reader is woken, or else ping its host. Return False if the host has hung up."""
    ready = wait_readable([wakeup, connection.socket.fileno()], ping_seconds)
    if not ready:
        connection.socket.sendall(protocol.frame(Kind.PING))
        return True
    if ready == [wakeup]:
        os.eventfd_read(wakeup)
        return True
    return False
