"""Keeps the end of what a VMM and its guest have printed, and finds the guest kernel's shutdown messages in it.

The guest controls this output, so both the amount that is kept and the rate at which it is read are bounded.
"""

import asyncio
import os
import re
import time
from contextlib import suppress
from pathlib import Path

MAX_BYTES = 64 * 1024
# A flood gets one read in this time. Past that the pipe fills, and the VMM drops or delays the rest.
_READ_INTERVAL_SECONDS = 0.1
_QUOTED_LINES = 12
_QUOTED_LINE_CHARACTERS = 200
_SHUTDOWN_MESSAGE = re.compile(rb"Kernel panic|reboot: (Restarting|Power down|Power off|System halted)")
PANICKED = "its kernel panicked"
# The key is the pattern's group, which a panic does not have.
_SHUTDOWN_CAUSES = {
    None: PANICKED,
    b"Restarting": "it rebooted",
    b"Power down": "it powered off",
    b"Power off": "it powered off",
    b"System halted": "it halted",
}
# A shutdown message counts only this near to the end, which leaves room for a panic's stack trace.
_SHUTDOWN_MESSAGE_WITHIN_BYTES = 16 * 1024
_LONGEST_SHUTDOWN_MESSAGE_BYTES = 32


class Console:
    """Reads a VM's console from a named pipe, and copies the end of it to `console.log`.

    The VMM holds both ends of the pipe, so the pipe survives the worker, and a new worker reads on.
    """

    def __init__(self, vm_directory: Path) -> None:
        self.pipe = vm_directory / "console.pipe"
        self._log_path = vm_directory / "console.log"
        if not self.pipe.exists():
            os.mkfifo(self.pipe, 0o600)
        self._tail = self._log_path.read_bytes() if self._log_path.exists() else b""
        self._descriptor = os.open(self.pipe, os.O_RDWR | os.O_NONBLOCK)
        self._loop = asyncio.get_running_loop()
        self._next_read_timer: asyncio.TimerHandle | None = None
        self._shutdown_message_at = time.monotonic()
        self.announced_shutdown = asyncio.Event()
        """This is set when the guest prints that its kernel stops. A guest that halts does not end its VMM."""
        if self.shutdown_cause():
            self.announced_shutdown.set()
        self._wait_for_output()

    def shutdown_cause(self) -> str | None:
        """Return why the guest says that it stopped. The words are ours, since root in the guest can print anything."""
        self._read()
        matches = list(_SHUTDOWN_MESSAGE.finditer(self._tail[-_SHUTDOWN_MESSAGE_WITHIN_BYTES:]))
        if not matches:
            return None
        return _SHUTDOWN_CAUSES[matches[-1].group(1)]

    def ignore_shutdown_messages(self, unless_within_seconds: float) -> None:
        """Strike out the shutdown messages of a guest that has proved to be alive, unless one is that recent."""
        self._read()
        if time.monotonic() - self._shutdown_message_at > unless_within_seconds:
            self._tail = _SHUTDOWN_MESSAGE.sub(b"(a false alarm)", self._tail)
            self.announced_shutdown.clear()

    def last_lines(self) -> str:
        """Return the last lines of output, indented, and safe to print on a terminal."""
        self._read()
        lines = []
        for line in self._tail.decode(errors="replace").splitlines():
            if line.strip():
                lines.append(line)
            if "Kernel panic" in line:
                break  # A panic's cause comes before this line, and only a long stack trace after it.
        return "\n".join("  " + _printable(line[:_QUOTED_LINE_CHARACTERS]) for line in lines[-_QUOTED_LINES:])

    def close(self) -> None:
        if self._next_read_timer:
            self._next_read_timer.cancel()
        self._loop.remove_reader(self._descriptor)
        os.close(self._descriptor)

    def _wait_for_output(self) -> None:
        self._loop.add_reader(self._descriptor, self._on_output)

    def _on_output(self) -> None:
        self._loop.remove_reader(self._descriptor)
        self._next_read_timer = self._loop.call_later(_READ_INTERVAL_SECONDS, self._wait_for_output)
        self._read()
        if self.shutdown_cause():
            self.announced_shutdown.set()
        # A full disk must not disturb the VM.
        with suppress(OSError), open(os.open(self._log_path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as log_file:
            log_file.write(self._tail)

    def _read(self) -> None:
        with suppress(BlockingIOError):
            output = os.read(self._descriptor, MAX_BYTES)
            # A message may be split between two reads.
            overlap = self._tail[-_LONGEST_SHUTDOWN_MESSAGE_BYTES:]
            if any(match.end() > len(overlap) for match in _SHUTDOWN_MESSAGE.finditer(overlap + output)):
                self._shutdown_message_at = time.monotonic()
            self._tail = (self._tail + output)[-MAX_BYTES:]


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else "?" for character in text)
