"""One kernel, and the running of one cell at a time in it."""

import asyncio
import contextlib
import os
import queue
import socket
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

import zmq
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager

from hullbox.interpreter import languages, variables
from hullbox.interpreter.lines import Line, error_line, line_of

_RUNTIME = "/dev/shm/.code-interpreter"
_START_SECONDS = 300
_LOOK_SECONDS = 0.2
_INTERRUPT_AGAIN_SECONDS = 3
_MAX_WAITING_MESSAGES = 100_000


class RefusalError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@dataclass
class Cell:
    code: str
    env: dict[str, str]
    sandbox_env: dict[str, str] = field(default_factory=dict)
    is_silent: bool = False
    is_abandoned: bool = False
    """Its caller has hung up."""


class _Specs(KernelSpecManager):  # type: ignore[misc]
    def get_kernel_spec(self, kernel_name: str) -> Any:
        return languages.kernel_for(kernel_name.removeprefix("for-"))


class Context:
    """Its kernel starts at the first need, and again after it has died."""

    def __init__(self, context_id: str, language: str, cwd: str) -> None:
        self.id, self.language, self.cwd = context_id, language, cwd
        self._manager: Any = None
        self._client: Any = None
        self._turn = asyncio.Lock()
        self._is_closed = False
        self._sandbox_env: dict[str, str] = {}
        """What a kernel that is not ours has been given."""

    def describe(self) -> dict[str, str]:
        return {"id": self.id, "language": self.language, "cwd": self.cwd}

    async def restart(self) -> None:
        await self._kill()
        async with self._turn:
            await self._stop()
            await self._start({})

    async def close(self) -> None:
        self._is_closed = True
        await self.reset()

    async def reset(self) -> None:
        """End the kernel. The next cell starts another."""
        await self._kill()
        async with self._turn:
            await self._stop()

    async def run(self, cell: Cell, send: Callable[[Line], Awaitable[None]]) -> None:
        async with self._turn:
            try:
                if self._manager and not await self._manager.is_alive():
                    await self._stop()
                if not self._manager:
                    await self._start(cell.sandbox_env)
                if self.language in variables.LANGUAGES:
                    await self._run_with_variables(cell, send)
                elif not cell.is_abandoned:
                    await self._follow(self._submit(cell), cell, send)
            except RefusalError as error:
                await send(error_line("KernelError", str(error)))

    async def _run_with_variables(self, cell: Cell, send: Callable[[Line], Awaitable[None]]) -> None:
        """Set the variables with a silent cell before it, and take back its own with one after it."""

        async def run_silently(code: str) -> None:
            async def send_errors(line: Line) -> None:
                if line["type"] == "error":
                    await send(line)

            silent = Cell(code, {}, is_silent=True)
            await self._follow(self._submit(silent), silent, send_errors)

        changed = cell.sandbox_env if cell.sandbox_env != self._sandbox_env else {}
        if changed or cell.env:
            await run_silently(variables.setting(self.language, changed, cell.env))
            self._sandbox_env = cell.sandbox_env
        if not cell.is_abandoned:
            await self._follow(self._submit(cell), cell, send)
        if cell.env:
            await run_silently(variables.restoring(self.language))

    def _submit(self, cell: Cell) -> str:
        options = {"silent": cell.is_silent, "store_history": not cell.is_silent, "user_expressions": {}}
        content = {"code": cell.code, "allow_stdin": False, "stop_on_error": False} | options
        ours = {"sandbox": socket.gethostname(), "sandbox_env": cell.sandbox_env, "env": cell.env}
        message = self._client.session.msg("execute_request", content, metadata={"hullbox": ours})
        self._client.shell_channel.send(message)
        return str(message["header"]["msg_id"])

    async def _follow(self, request_id: str, cell: Cell, send: Callable[[Line], Awaitable[None]]) -> None:
        has_failed, interrupt_at = False, 0.0
        while True:
            # A kernel ignores an interrupt until the cell has begun, and a cell may catch one.
            if cell.is_abandoned and time.monotonic() >= interrupt_at:
                interrupt_at = time.monotonic() + _INTERRUPT_AGAIN_SECONDS
                await self._manager.interrupt_kernel()
            try:
                message = await self._client.get_iopub_msg(timeout=_LOOK_SECONDS)
            except queue.Empty:
                if not await self._manager.is_alive():
                    raise RefusalError(
                        500, "The kernel ended or ran out of memory. The next cell starts afresh."
                    ) from None
                continue
            if message["parent_header"].get("msg_id") != request_id:
                continue
            if message["content"].get("execution_state") == "idle":
                break
            if (line := line_of(message)) and not (has_failed and line["type"] == "error"):
                has_failed |= line["type"] == "error"
                await send(line)
        while await self._client.shell_channel.msg_ready():
            await self._client.get_shell_msg()

    async def _start(self, env: dict[str, str]) -> None:
        if self._is_closed:
            raise RefusalError(404, "The context was removed")
        self._sandbox_env = {}
        os.makedirs(_RUNTIME, 0o700, exist_ok=True)
        place = os.path.join(_RUNTIME, self.id)
        # The kernels of R and Java cannot use Jupyter's Unix sockets.
        address = {"transport": "ipc", "ip": place} if self.language in languages.OWN else {"ip": "127.0.0.1"}
        self._manager = AsyncKernelManager(
            kernel_name=f"for-{self.language}",
            kernel_spec_manager=_Specs(),
            connection_file=f"{place}.json",
            **address,
        )
        try:
            await self._manager.start_kernel(cwd=self.cwd, env=os.environ | env)
            self._client = self._manager.client()
            self._client.context.setsockopt(zmq.RCVHWM, _MAX_WAITING_MESSAGES)
            self._client.start_channels(stdin=False, hb=False, control=False)
            await self._client.wait_for_ready(timeout=_START_SECONDS)
        except (RuntimeError, OSError) as error:
            await self._stop()
            raise RefusalError(500, f"The {self.language} kernel did not start: {error}") from None

    async def _kill(self) -> None:
        """Ends a cell that is running, so that the turn is free."""
        if self._manager and self._manager.has_kernel:
            with contextlib.suppress(OSError, RuntimeError):
                await self._manager.provisioner.kill()

    async def _stop(self) -> None:
        manager, client, self._manager, self._client = self._manager, self._client, None, None
        if client:
            for channel in (client.shell_channel, client.iopub_channel):
                channel.stop()
            client.context.destroy(linger=0)
        if manager and manager.has_kernel:
            await manager.shutdown_kernel(now=True)
