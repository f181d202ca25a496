"""Runs a standalone server's front-end processes as one child of the supervisor. See `hullbox.siblings`."""

import asyncio
import secrets
from collections.abc import Coroutine, Iterable
from typing import Any, TypeVar

from hullbox.domain.errors import HostError
from hullbox.server.children.protocol import ChildConfig
from hullbox.server.children.supervisor import Child, ChildProcess
from hullbox.siblings.mailbox import MailboxAddress, new_mailboxes
from hullbox.tasks.background import BackgroundTasks

T = TypeVar("T")


class FrontEnds(Child):
    """Starts that many siblings, and kills them all when one dies. They accept from the same listening sockets."""

    def __init__(self, config: ChildConfig, count: int) -> None:
        super().__init__("front")
        self._config = config
        self._count = count
        self._processes: list[ChildProcess] = []

    async def start(self) -> None:
        run_id = secrets.token_hex(4)
        with new_mailboxes(self._count) as mailboxes:
            self._processes = [self._process_for(mailbox, run_id) for mailbox in mailboxes]
            try:
                for process in self._processes:
                    await process.spawn()
            except OSError:
                await self._kill_all()
                raise
        try:
            await self._wait_until_all_are_ready()
        except Exception:
            await self._kill_all()
            raise

    async def wait(self) -> int:
        status = await _earliest(process.wait() for process in self._processes)
        # One that has stopped in order holds nothing, so the others can finish their requests.
        await (self._kill_all() if status else self.stop())
        return status

    async def stop(self) -> int:
        async def stop_one(process: ChildProcess) -> int:
            status = await process.stop()
            if status:  # The others may be waiting for it.
                await self._kill_all()
            return status

        return max(await asyncio.gather(*map(stop_one, self._processes)), key=abs, default=0)

    async def _wait_until_all_are_ready(self) -> None:
        """Raise as soon as any process exits, since the others may be waiting for it."""
        starting = set(self._processes)

        async def watch(process: ChildProcess) -> None:
            await process.wait_until_ready()
            starting.remove(process)
            if starting:
                status = await process.wait()
                raise HostError(f"A front process exited with status {status} while the others started.")

        await _earliest(map(watch, self._processes))

    async def _kill_all(self) -> None:
        await asyncio.gather(*(process.kill() for process in self._processes))

    def _process_for(self, mailbox: MailboxAddress, run_id: str) -> ChildProcess:
        config = self._config.model_copy(update={"number": mailbox.number, "run_id": run_id})
        if mailbox.number:
            config.metrics_listeners = []
        descriptors = [*config.listeners, *config.metrics_listeners, config.certificate_file]
        if self._count > 1:
            config.mailbox = mailbox
            descriptors += mailbox.descriptors
        return ChildProcess("front", config, descriptors)


async def _earliest(waits: Iterable[Coroutine[Any, Any, T]]) -> T:
    """Return the outcome of the wait that ends first, and cancel the others."""
    tasks = BackgroundTasks()
    try:
        ended, _ = await asyncio.wait(
            [tasks.start_awaited(wait) for wait in waits], return_when=asyncio.FIRST_COMPLETED
        )
        return ended.pop().result()
    finally:
        await tasks.cancel_all()
