"""One process that the host started: its pipes, its deadline and its end. It outlives every connection."""

import contextlib
import fcntl
import os
import select
import signal
import struct
import termios
import threading
import time
from collections.abc import Callable

from hullbox.guest import protocol
from hullbox.guest.connection import Connection, readable
from hullbox.guest.processes.output import FellBehindError, OutputLog, split_utf8
from hullbox.guest.protocol import Channel, Code, Kind, Message, RefusedError

_READ_BYTES = {Channel.STDOUT: 32 * 1024 - 3, Channel.STDERR: 32 * 1024 - 3, Channel.PTY: 16 * 1024 - 3}
KEPT_BYTES = 1024 * 1024
_FIRST_READER_SECONDS = 10
_RECHECK_SECONDS = 1.0
# What is read once a killed process is gone: enough for its full pipes, though its children write on.
_READS_AFTER_KILL = 40
# Most commands are brief and say little, and a thread of their own would be much of their cost.
# So the first reader pumps, while its sends surely fit the socket's buffer and its host need not be pinged.
_BRIEF_SECONDS, _BRIEF_BYTES = 0.5, 8 * 1024


class Process:
    def __init__(
        self, request: Message, pid: int, visible_pid: int, outputs: dict[int, Channel], input_fd: int | None
    ) -> None:
        self.id: str = request["id"]
        self.own_pid = pid
        """Its number for the agent."""
        self.pid = visible_pid
        """Its number for commands and for the host, which differs under systemd."""
        self.tag: str | None = request.get("tag")
        self.summary = {name: request.get(name) for name in ("id", "tag", "argv", "env", "cwd")} | {"pid": visible_pid}
        self.has_terminal = Channel.PTY in outputs.values()
        self.ended_at: float | None = None
        self.on_end: Callable[[], None] = lambda: None
        """Not called if its first reader has seen it to its end."""
        self.kept: str | None = request.get("kept")
        """Set if it is read by its id, maybe long after: a digest of its request."""
        self.log = OutputLog(KEPT_BYTES, time.monotonic() + _FIRST_READER_SECONDS) if self.kept else OutputLog()
        timeout_ms = request.get("timeout_ms")
        self._deadline = time.monotonic() + timeout_ms / 1000 if timeout_ms else None
        self._outputs = outputs
        self._tails = dict.fromkeys(outputs, b"")
        """For each output that is open, the start of a character that is not complete yet."""
        self._reads_left = _READS_AFTER_KILL
        self._input = input_fd
        self._status: int | None = None
        self._signalled = False
        self._timed_out = False
        self._lock = threading.Lock()
        self._input_turn = threading.Lock()
        self._pump_wakeup = os.eventfd(0, os.EFD_CLOEXEC)
        self._pump_waits_for_room = False
        self._reader_wakeups: set[int] = set()

    def drop_output(self) -> None:
        with self._lock:
            self.log.drop()

    def reaped(self, status: int) -> None:
        with self._lock:
            self._status = status
            os.eventfd_write(self._pump_wakeup, 1)

    def send_signal(self, number: int, *, whole_group: bool) -> None:
        with self._lock:
            if self._status is None or (whole_group and self.ended_at is None):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(-self.own_pid if whole_group else self.own_pid, number)
            if self.ended_at is None:
                self._signalled = True
                os.eventfd_write(self._pump_wakeup, 1)

    def pump_on_own_thread(self) -> None:
        def pump() -> None:
            while self.ended_at is None:
                self._pump(None)
            self.on_end()

        threading.Thread(target=pump, daemon=True).start()

    def _pump(self, until: float | None) -> None:
        """Wait once, and collect output. It ends when the process is gone, and its pipes closed or it was signalled."""
        now, tails = time.monotonic(), self._tails
        if self._deadline is not None and now >= self._deadline:
            self._deadline, self._timed_out = None, True
            self.send_signal(signal.SIGKILL, whole_group=bool(self.kept))
        with self._lock:
            finishing = self._status is not None and (self._signalled or os.WIFSIGNALED(self._status))
            room = self.log.make_room(now) or finishing
            self._pump_waits_for_room = not room
        moments = [moment for moment in (self._deadline, until, None if room else now + _RECHECK_SECONDS) if moment]
        timeout = 0 if finishing else min(moments) - now if moments else None
        ready = readable([self._pump_wakeup, *(tails if room else ())], timeout)
        for descriptor in ready:
            if descriptor == self._pump_wakeup:
                os.eventfd_read(descriptor)
            else:
                self._collect(descriptor, tails)
        self._reads_left -= finishing
        if (self._status is not None and not tails) or (finishing and not (ready and self._reads_left)):
            self._finish(tails)

    def _collect(self, descriptor: int, tails: dict[int, bytes]) -> None:
        channel = self._outputs[descriptor]
        try:
            data = os.read(descriptor, _READ_BYTES[channel])
        except BlockingIOError:
            return
        except OSError:
            data = b""  # A terminal reports its end as EIO.
        if data:
            whole, tails[descriptor] = split_utf8(tails[descriptor] + data)
            self._publish(channel, whole)
        else:
            self._publish(channel, tails.pop(descriptor))

    def _publish(self, channel: Channel, data: bytes) -> None:
        if data:
            with self._lock:
                self.log.append(protocol.frame(Kind.OUTPUT, protocol.OUTPUT_HEADER.pack(self.log.end, channel) + data))
                self._wake_readers()

    def _finish(self, tails: dict[int, bytes]) -> None:
        for descriptor, tail in tails.items():
            self._publish(self._outputs[descriptor], tail)
        with self._lock:
            self.ended_at = time.monotonic()
            self._pump_waits_for_room = False
            self._wake_readers()
            for descriptor in (self._pump_wakeup, *self._outputs):
                os.close(descriptor)
            self._close_input()
            self.summary |= {"argv": None, "env": None}  # They may be large, and it may be remembered for long.

    def _wake_readers(self) -> None:
        for wakeup in self._reader_wakeups:
            os.eventfd_write(wakeup, 1)

    def follow(
        self,
        link: Connection,
        position: int | None,
        ping_seconds: float,
        *,
        is_first: bool = False,
        with_gaps: bool = False,
    ) -> None:
        """Send the pid, the output from `position` on, and the end, unless the host hangs up first."""
        wakeup = os.eventfd(0, os.EFD_CLOEXEC)
        with self._lock:
            reader = self.log.attach(position, time.monotonic())
            self._reader_wakeups.add(wakeup)
        pumps, until = is_first, time.monotonic() + min(_BRIEF_SECONDS, ping_seconds / 2)
        try:
            link.send({"pid": self.pid})
            while True:
                if pumps and (self.log.size > _BRIEF_BYTES or time.monotonic() >= until):
                    self.pump_on_own_thread()
                    pumps = False
                with self._lock:
                    if with_gaps:
                        self.log.catch_up(reader)
                    chunk = self.log.read(reader, time.monotonic())
                    ended = self.ended_at is not None
                    self._offer_room()
                if chunk is not None:
                    link.socket.sendall(chunk)
                elif ended:
                    code = os.waitstatus_to_exitcode(self._status or 0)
                    return link.send({"code": code, "timed_out": self._timed_out, "chunks": self.log.end})
                elif pumps:
                    self._pump(until)
                elif not (ready := readable([wakeup, link.socket.fileno()], ping_seconds)):
                    link.socket.sendall(protocol.frame(Kind.PING))
                elif ready == [wakeup]:
                    os.eventfd_read(wakeup)
                else:
                    return None
        except FellBehindError:
            raise RefusedError(Code.EXHAUSTED, "this reader fell too far behind the process's output") from None
        finally:
            with self._lock:
                self.log.detach(reader)
                self._reader_wakeups.remove(wakeup)
                self._offer_room()
            os.close(wakeup)
            if pumps and self.ended_at is None:
                self.pump_on_own_thread()

    def _offer_room(self) -> None:
        if self._pump_waits_for_room:
            self._pump_waits_for_room = False
            os.eventfd_write(self._pump_wakeup, 1)

    def write_input(self, link: Connection, data: bytes, terminal: bool | None) -> None:
        """Wait until the process has taken it all, or the host hangs up."""
        if terminal not in (None, self.has_terminal):
            kinds = "has no terminal; use stdin" if terminal else "has a terminal; send input to that"
            raise RefusedError(Code.FAILED, f"process {self.pid} {kinds}")
        while not self._input_turn.acquire(timeout=protocol.PING_INTERVAL_SECONDS):
            link.ping_if_due()
        try:
            rest = memoryview(data)
            while True:
                with self._lock:
                    if self._input is None:
                        raise RefusedError(Code.FAILED, f"stdin of process {self.pid} is not enabled or is closed")
                    poller = select.poll()
                    poller.register(self._input, select.POLLOUT)
                    try:
                        rest = rest[os.write(self._input, rest) :]
                    except BlockingIOError:
                        pass
                    except OSError:
                        raise RefusedError(Code.FAILED, f"process {self.pid} has closed its input") from None
                if not rest:
                    return
                poller.poll(_RECHECK_SECONDS * 1000)
                link.ping_if_due()
        finally:
            self._input_turn.release()

    def close_stdin(self) -> None:
        if self.has_terminal:
            raise RefusedError(Code.FAILED, "a terminal's input cannot be closed; send Ctrl+D (0x04) instead")
        with self._lock:
            self._close_input()

    def _close_input(self) -> None:
        if self._input is not None:
            os.close(self._input)
            self._input = None

    def resize(self, size: Message) -> None:
        with self._lock:
            if not self.has_terminal or self._input is None:
                raise RefusedError(Code.FAILED, f"process {self.pid} has no terminal")
            set_terminal_size(self._input, size)


def set_terminal_size(terminal: int, size: Message) -> None:
    rows, columns = (min(size[name], 0xFFFF) for name in ("rows", "columns"))
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))
