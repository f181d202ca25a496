"""Runs host programs to completion, with a deadline and an error that quotes the end of their output."""

import os
import shutil
import subprocess
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path

from hullbox.domain.errors import HostError

_SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_QUOTED_LINES = 12
_KEPT_LINES = 10_000
_MAX_LINE_CHARACTERS = 4096


class ProgramGroup:
    """Holds the programs that `run` starts for one piece of work, so that another thread can stop that work."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._processes: set[subprocess.Popen[str]] = set()
        self._is_killed = False

    def enter(self) -> None:
        """Add the programs that the current context runs from now on. They also stay in its earlier groups."""
        _current_groups.set((*_current_groups.get(), self))

    def kill(self) -> None:
        """Kill the programs that are running, and any that start later."""
        with self._lock:
            self._is_killed = True
            for process in self._processes:
                process.kill()

    @contextmanager
    def holding(self, process: subprocess.Popen[str]) -> Iterator[None]:
        with self._lock:
            self._processes.add(process)
            if self._is_killed:
                process.kill()
        try:
            yield
        finally:
            with self._lock:
                self._processes.remove(process)


_current_groups: ContextVar[tuple[ProgramGroup, ...]] = ContextVar("program_groups", default=())


def search_path() -> str:
    """Return PATH with the sbin directories added, which a user's own PATH often lacks."""
    return f"{os.environ.get('PATH') or _SYSTEM_PATH}:{_SYSTEM_PATH}"


def find(name: str) -> Path | None:
    found = shutil.which(name, path=search_path())
    return Path(found) if found else None


def require(name: str) -> Path:
    found = find(name)
    if found is None:
        raise HostError(f"The program {name} is missing. Run `sudo hullbox setup` to install it.")
    return found


def run(
    *command: str | Path,
    timeout_seconds: float = 120,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    on_line: Callable[[str], None] | None = None,
    label: str | None = None,
) -> str:
    """Run a program and return its output, both streams together, or raise `HostError` if it fails.

    The program is killed if the calling thread ends. `label` names it in the error.
    """
    label = label or Path(command[0]).name
    lines: deque[str] = deque(maxlen=_KEPT_LINES)
    with subprocess.Popen(
        [require("setpriv"), "--pdeathsig", "KILL", require(str(command[0])), *command[1:]],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env={**os.environ, "PATH": search_path(), "LC_ALL": "C", **(env or {})},
        cwd=cwd,
        text=True,
        errors="replace",
    ) as process:
        assert process.stdout is not None
        deadline = threading.Timer(timeout_seconds, process.kill)
        deadline.start()
        memberships = ExitStack()
        try:
            for group in _current_groups.get():
                memberships.enter_context(group.holding(process))
            while line := process.stdout.readline(_MAX_LINE_CHARACTERS):
                lines.append(line)
                if on_line and line.strip():
                    on_line(line.strip())
            process.wait()
            timed_out = deadline.finished.is_set()
        finally:
            deadline.cancel()
            process.kill()
            memberships.close()
    if process.returncode != 0:
        outcome = f"did not finish in {timeout_seconds:g} s" if timed_out else "failed"
        quoted = "".join("  " + line for line in list(lines)[-_QUOTED_LINES:]).rstrip()
        raise HostError(f"{label} {outcome}:\n{quoted}")
    return "".join(lines)
