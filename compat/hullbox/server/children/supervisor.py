"""Starts a server's child processes, restarts any that dies, and stops them in order."""

import asyncio
import json
import logging
import os
import signal
import sys
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from hullbox.domain.errors import HostError
from hullbox.host import files
from hullbox.server.children.protocol import READY, ChildConfig, Role
from hullbox.server.tracing.switch import SERVICE_BY_ROLE
from hullbox.tasks.background import BackgroundTasks

log = logging.getLogger(__name__)
_STOP_TIMEOUT_SECONDS = 60
"""A child has this long to exit, on top of the time that the settings give it for its requests or for a drain."""
_RESTART_DELAYS_SECONDS = (0, 1, 2, 5, 10)
"""The supervisor waits this long before each attempt to restart a child. The last delay repeats."""
_STABLE_SECONDS = 5
"""A child that exits sooner than this after it was ready counts as a failed attempt."""
_MAX_ERROR_BYTES = 64 * 1024


class Child(ABC):
    """Stands for one or more processes that the supervisor starts, restarts and stops together."""

    def __init__(self, role: Role) -> None:
        self.role = role
        self._attempts = 0
        self.restarts = 0

    @abstractmethod
    async def start(self) -> None:
        """Start, and return when ready. If a process exits first, raise the reason that it gave."""

    @abstractmethod
    async def wait(self) -> int:
        """Return the exit status, once no process is left."""

    @abstractmethod
    async def stop(self) -> int:
        """Ask each process to exit, and kill it if it takes too long. Return the exit status."""

    async def keep_running(self, on_exit: Callable[[], None]) -> None:
        """Call `on_exit` and restart the process whenever it exits. This runs until it is cancelled."""
        while True:
            ready_at = time.monotonic()
            status = await self.wait()
            if time.monotonic() - ready_at >= _STABLE_SECONDS:
                self._attempts = 0
            log.error("The %s process exited with status %d. Restarting it.", self.role, status)
            self.restarts += 1
            on_exit()
            await self._restart()

    async def _restart(self) -> None:
        while True:
            delay = _RESTART_DELAYS_SECONDS[min(self._attempts, len(_RESTART_DELAYS_SECONDS) - 1)]
            self._attempts += 1
            if delay:
                log.warning("The %s process keeps failing. The next attempt is in %g s.", self.role, delay)
            await asyncio.sleep(delay)
            try:
                await self.start()
            except (HostError, OSError) as error:
                log.error("%s", error)
            else:
                return


class ChildProcess(Child):
    """Runs one role in a process of its own.

    The process inherits `descriptors` under the same numbers, so its configuration can refer to them.
    """

    def __init__(self, role: Role, config: ChildConfig, descriptors: Sequence[int] = ()) -> None:
        super().__init__(role)
        self._config = config
        self._descriptors = descriptors
        self._process: asyncio.subprocess.Process | None = None

    async def start(self) -> None:
        await self.spawn()
        await self.wait_until_ready()

    async def spawn(self) -> None:
        command = [sys.executable, "-P", "-m", "hullbox.server.child", self.role]
        process = await asyncio.create_subprocess_exec(
            *command,
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            pass_fds=self._descriptors,
            cwd="/",
            env=self._environment(),
            # Ctrl+C then reaches only the supervisor, which decides the order of stopping.
            start_new_session=True,
        )
        self._process = process
        assert process.stdin
        process.stdin.write(self._config.model_dump_json().encode() + b"\n")

    async def wait_until_ready(self) -> None:
        process = self._process
        assert process
        assert process.stdout
        output = await process.stdout.readline()
        if output == READY:
            return
        await process.wait()
        output += await process.stdout.read(_MAX_ERROR_BYTES)
        reason = output.decode(errors="replace").strip()
        raise HostError(reason or f"The {self.role} process exited with status {process.returncode} as it started.")

    async def wait(self) -> int:
        assert self._process
        return await self._process.wait()

    async def kill(self) -> None:
        if self._process:
            with suppress(ProcessLookupError):
                self._process.kill()
            await self._process.wait()

    async def stop(self) -> int:
        if not self._process:
            return 0
        with suppress(ProcessLookupError):
            self._process.terminate()
        grace_setting = "drain_timeout_seconds" if self.role == "relay" else "shutdown_grace_seconds"
        try:
            await asyncio.wait_for(self._process.wait(), _STOP_TIMEOUT_SECONDS + self._config.settings[grace_setting])
        except TimeoutError:
            await self.kill()
        return await self.wait()

    def _environment(self) -> dict[str, str]:
        """Return our environment without the secrets that this role does not need.

        Only the front end may know the database, and it gets the URL in its configuration. Only the worker may know
        the credentials for the bucket. Only a process that sends traces may know the collector's token.
        """
        hidden_prefixes: tuple[str, ...] = ("HULLBOX_DATABASE_URL",)
        if self.role != "worker":
            hidden_prefixes += ("AWS_",)
        if self.role not in SERVICE_BY_ROLE or not self._config.settings.get("tracing_endpoint"):
            hidden_prefixes += ("OTEL_",)
        return {name: value for name, value in os.environ.items() if not name.startswith(hidden_prefixes)}


async def supervise(children: Sequence[Child], on_ready: Callable[[], None], restart_counts: Path) -> None:
    """Start the children together, keep them running until a signal arrives, and stop them in reverse order.

    If a child fails at its first start, or supervising it fails, this stops the others and raises that error. The
    file `restart_counts` says how often each child has died.
    """
    tasks = BackgroundTasks()

    def write_restart_counts() -> None:
        counts = Counter[str]()
        for child in children:
            counts[child.role] += child.restarts
        with suppress(OSError):  # Only the metrics need the file.
            files.write_atomically(restart_counts, json.dumps(counts))

    async def run_children() -> None:
        write_restart_counts()
        await asyncio.gather(*(tasks.start_awaited(child.start()) for child in children))
        on_ready()
        await asyncio.gather(*(tasks.start_awaited(child.keep_running(write_restart_counts)) for child in children))

    # A signal cancels this task and not the current one, so that a second signal cannot interrupt the stopping.
    supervision = asyncio.create_task(run_children())
    for signal_number in _stop_signals():
        asyncio.get_running_loop().add_signal_handler(signal_number, supervision.cancel)
    try:
        with suppress(asyncio.CancelledError):
            await supervision
        log.info("Stopping")
    finally:
        await tasks.cancel_all()
        for child in reversed(children):
            await child.stop()


def _stop_signals() -> list[signal.Signals]:
    if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:  # The server was started with nohup.
        return [signal.SIGINT, signal.SIGTERM]
    return [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]
