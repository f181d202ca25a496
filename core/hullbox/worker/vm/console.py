"""The end of what a VMM and its guest have printed. The guest controls it, so it is bounded twice over."""

import asyncio
import os
import re
from contextlib import suppress
from pathlib import Path

MAX_BYTES = 64 * 1024
# A flood gets one read in this time. Past that the pipe fills, and the VMM drops or delays the rest.
_REST_SECONDS = 0.1
_QUOTED_LINES = 12
_QUOTED_LINE_CHARACTERS = 200
_FAREWELL = re.compile(rb"Kernel panic|reboot: (Restarting|Power down|Power off|System halted)")
_MEANING = {
    None: "its kernel panicked",
    b"Restarting": "it rebooted",
    b"Power down": "it powered off",
    b"Power off": "it powered off",
    b"System halted": "it halted",
}
# Room for a panic's stack trace.
_FAREWELL_WITHIN_BYTES = 16 * 1024


class Console:
    """The VMM holds both ends of a named pipe, so it survives the worker, and a new worker reads on."""

    def __init__(self, folder: Path) -> None:
        self.pipe = folder / "console.pipe"
        self._log = folder / "console.log"
        if not self.pipe.exists():
            os.mkfifo(self.pipe, 0o600)
        self._tail = self._log.read_bytes() if self._log.exists() else b""
        self._descriptor = os.open(self.pipe, os.O_RDWR | os.O_NONBLOCK)
        self._loop = asyncio.get_running_loop()
        self._resting: asyncio.TimerHandle | None = None
        self.said_farewell = asyncio.Event()
        """Set when the guest prints that its kernel stops. A guest that halts does not end its VMM."""
        if self.farewell():
            self.said_farewell.set()
        self._listen()

    def _listen(self) -> None:
        self._loop.add_reader(self._descriptor, self._read_and_rest)

    def _read_and_rest(self) -> None:
        self._loop.remove_reader(self._descriptor)
        self._resting = self._loop.call_later(_REST_SECONDS, self._listen)
        self._read()
        if self.farewell():
            self.said_farewell.set()
        # A full disk must not disturb the VM.
        with suppress(OSError), open(os.open(self._log, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as log:
            log.write(self._tail)

    def _read(self) -> None:
        with suppress(BlockingIOError):
            self._tail = (self._tail + os.read(self._descriptor, MAX_BYTES))[-MAX_BYTES:]

    def farewell(self) -> str | None:
        """Why the guest says that it stopped, in our own words. Root in the guest can print anything."""
        self._read()
        said = list(_FAREWELL.finditer(self._tail[-_FAREWELL_WITHIN_BYTES:]))
        return _MEANING[said[-1][1]] if said else None

    def disregard_farewell(self) -> None:
        self._tail = _FAREWELL.sub(b"(a false alarm)", self._tail)
        self.said_farewell.clear()

    def last_words(self) -> str:
        """The last lines, indented, and safe to print on a terminal."""
        self._read()
        lines = [line for line in self._tail.decode(errors="replace").splitlines() if line.strip()]
        # A panic's cause comes before a long stack trace.
        panic = next((number for number, line in enumerate(lines) if "Kernel panic" in line), len(lines))
        return "\n".join(
            "  " + "".join(c if c.isprintable() else "?" for c in line[:_QUOTED_LINE_CHARACTERS])
            for line in lines[: panic + 1][-_QUOTED_LINES:]
        )

    def close(self) -> None:
        if self._resting:
            self._resting.cancel()
        self._loop.remove_reader(self._descriptor)
        os.close(self._descriptor)
