"""Starts the server's processes, restarts one that dies, and stops them in order."""

import asyncio
import logging
import os
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress

from hullbox.domain.errors import HostError
from hullbox.server.child import READY, ChildConfig

log = logging.getLogger(__name__)
_STOP_TIMEOUT_SECONDS = 60
"""Beyond the grace for requests, or the time for a drain."""
_RESTART_DELAYS_SECONDS = (0, 1, 2, 5, 10)
_MAX_REPORT_BYTES = 64 * 1024


class Child:
    def __init__(self, role: str, orders: ChildConfig, descriptors: Sequence[int]) -> None:
        self.role = role
        self._orders = orders
        self._descriptors = descriptors
        self._hidden = ("HULLBOX_DATABASE_URL", *(() if role == "worker" else ("AWS_",)))
        self._process: asyncio.subprocess.Process | None = None

    async def start(self) -> None:
        """Returns when the process is ready. Raises with its own explanation if it exits first."""
        self._process = process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "hullbox.server.child", self.role),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            pass_fds=self._descriptors,
            cwd="/",
            # Its settings are in its orders. Only the front end may know the database, and the worker the bucket.
            env={name: value for name, value in os.environ.items() if not name.startswith(self._hidden)},
            # Ctrl+C reaches us alone, so that we decide the order of stopping.
            start_new_session=True,
        )
        assert process.stdin
        assert process.stdout
        process.stdin.write(self._orders.model_dump_json().encode() + b"\n")
        if (report := await process.stdout.readline()) != READY:
            await process.wait()
            report += await process.stdout.read(_MAX_REPORT_BYTES)
            cause = report.decode(errors="replace").strip().removeprefix("Error: ")
            raise HostError(cause or f"The {self.role} process exited with status {process.returncode} as it started.")

    async def keep_running(self) -> None:
        while True:
            assert self._process
            log.error("The %s process exited with status %d. Restarting it.", self.role, await self._process.wait())
            for attempt in range(sys.maxsize):
                await asyncio.sleep(_RESTART_DELAYS_SECONDS[min(attempt, len(_RESTART_DELAYS_SECONDS) - 1)])
                try:
                    await self.start()
                    break
                except (HostError, OSError) as error:
                    log.error("%s", error)

    async def stop(self) -> None:
        if self._process:
            with suppress(ProcessLookupError):
                self._process.terminate()
            grace = self._orders.settings["drain_timeout_seconds" if self.role == "relay" else "shutdown_grace_seconds"]
            try:
                await asyncio.wait_for(self._process.wait(), _STOP_TIMEOUT_SECONDS + grace)
            except TimeoutError:
                self._process.kill()
                await self._process.wait()


async def supervise(children: Sequence[Child], on_ready: Callable[[], None]) -> None:
    """Run until a signal arrives. A process that fails at the first start is fatal."""
    starting: list[asyncio.Task[None]] = []

    async def run() -> None:
        starting.extend(asyncio.create_task(child.start()) for child in children)
        await asyncio.gather(*starting)
        on_ready()
        await asyncio.gather(*(child.keep_running() for child in children))

    running = asyncio.create_task(run())
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
            asyncio.get_running_loop().add_signal_handler(number, running.cancel)
    try:
        with suppress(asyncio.CancelledError):
            await running
        log.info("Stopping")
    finally:
        for task in starting:
            task.cancel()
        for child in reversed(children):
            await child.stop()
