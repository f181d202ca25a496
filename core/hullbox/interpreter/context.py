"""Owns one Jupyter kernel, and runs one cell at a time in it."""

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

_RUNTIME_DIRECTORY = "/dev/shm/.code-interpreter"
_START_SECONDS = 300
_POLL_SECONDS = 0.2
_INTERRUPT_AGAIN_SECONDS = 3
_MAX_WAITING_MESSAGES = 100_000


class RequestError(Exception):
    """A request cannot be served. The client gets the message, with this HTTP status."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@dataclass
class Cell:
    """Holds one piece of code to run, with its environment variables."""

    code: str
    env: dict[str, str]
    """These variables apply to this cell alone."""
    sandbox_env: dict[str, str] = field(default_factory=dict)
    """These variables are the sandbox's own, and stay set after the cell."""
    is_silent: bool = False
    """A silent cell is neither counted nor kept in the kernel's history."""
    is_abandoned: bool = False
    """The client has hung up, so the cell is interrupted or never starts."""


class _KernelSpecs(KernelSpecManager):  # type: ignore[misc]
    """Makes Jupyter start the kernel that `languages` chooses, for a kernel name of the form `for-LANGUAGE`."""

    def get_kernel_spec(self, kernel_name: str) -> Any:
        return languages.kernel_for(kernel_name.removeprefix("for-"))


class Context:
    """Runs cells that share their state. Its kernel starts when it is first needed, and again after it has died."""

    def __init__(self, context_id: str, language: str, cwd: str) -> None:
        self.id = context_id
        self.language = language
        self.cwd = cwd
        self._manager: Any = None
        self._client: Any = None
        self._lock = asyncio.Lock()
        self._is_closed = False
        self._sandbox_env: dict[str, str] = {}
        """A kernel of R or Java has been given these variables of the sandbox."""

    def describe(self) -> dict[str, str]:
        return {"id": self.id, "language": self.language, "cwd": self.cwd}

    async def restart(self) -> None:
        """Replace the kernel with a new one, even while a cell runs."""
        await self._kill()
        async with self._lock:
            await self._stop()
            await self._start({})

    async def close(self) -> None:
        """End the kernel for good."""
        self._is_closed = True
        await self.reset()

    async def reset(self) -> None:
        """End the kernel. The next cell starts another."""
        await self._kill()
        async with self._lock:
            await self._stop()

    async def run(self, cell: Cell, send: Callable[[Line], Awaitable[None]]) -> None:
        """Run a cell after those before it, and send each line of its output. A kernel's failure is an error line."""
        async with self._lock:
            try:
                if self._manager and not await self._manager.is_alive():
                    await self._stop()
                if not self._manager:
                    await self._start(cell.sandbox_env)
                if self.language in variables.LANGUAGES:
                    await self._run_with_variables(cell, send)
                elif not cell.is_abandoned:
                    await self._forward_output(self._submit(cell), cell, send)
            except RequestError as error:
                await send(error_line("KernelError", str(error)))

    async def _run_with_variables(self, cell: Cell, send: Callable[[Line], Awaitable[None]]) -> None:
        """Run a cell between two silent ones, which set its variables and then restore what they replaced."""

        async def run_silently(code: str) -> None:
            async def send_errors(line: Line) -> None:
                if line["type"] == "error":
                    await send(line)

            silent = Cell(code, {}, is_silent=True)
            await self._forward_output(self._submit(silent), silent, send_errors)

        changed = cell.sandbox_env if cell.sandbox_env != self._sandbox_env else {}
        if changed or cell.env:
            await run_silently(variables.code_to_set(self.language, changed, cell.env))
            self._sandbox_env = cell.sandbox_env
        if not cell.is_abandoned:
            await self._forward_output(self._submit(cell), cell, send)
        if cell.env:
            await run_silently(variables.code_to_restore(self.language))

    def _submit(self, cell: Cell) -> str:
        """Send a cell to the kernel, and return the id of the request."""
        content = {
            "code": cell.code,
            "allow_stdin": False,
            "stop_on_error": False,
            "silent": cell.is_silent,
            "store_history": not cell.is_silent,
            "user_expressions": {},
        }
        # The built-in kernels read this. The host name tells them when they have been copied to another sandbox.
        metadata = {"sandbox": socket.gethostname(), "sandbox_env": cell.sandbox_env, "env": cell.env}
        message = self._client.session.msg("execute_request", content, metadata={"hullbox": metadata})
        self._client.shell_channel.send(message)
        return str(message["header"]["msg_id"])

    async def _forward_output(self, request_id: str, cell: Cell, send: Callable[[Line], Awaitable[None]]) -> None:
        """Send the lines of a submitted cell until the kernel is idle. Only its first error is sent."""
        has_failed = False
        interrupt_at = 0.0
        while True:
            # A kernel ignores an interrupt until the cell has begun, and a cell may catch one.
            if cell.is_abandoned and time.monotonic() >= interrupt_at:
                interrupt_at = time.monotonic() + _INTERRUPT_AGAIN_SECONDS
                await self._manager.interrupt_kernel()
            try:
                message = await self._client.get_iopub_msg(timeout=_POLL_SECONDS)
            except queue.Empty:
                if not await self._manager.is_alive():
                    raise RequestError(
                        500, "The kernel ended or ran out of memory. The next cell starts afresh."
                    ) from None
                continue
            if message["parent_header"].get("msg_id") != request_id:
                continue
            if message["content"].get("execution_state") == "idle":
                break
            line = line_of(message)
            if line is None:
                continue
            if line["type"] == "error":
                if has_failed:
                    continue
                has_failed = True
            await send(line)
        # The replies on the shell channel say nothing new, but they would pile up.
        while await self._client.shell_channel.msg_ready():
            await self._client.get_shell_msg()

    async def _start(self, env: dict[str, str]) -> None:
        if self._is_closed:
            raise RequestError(404, "The context was removed")
        self._sandbox_env = {}
        os.makedirs(_RUNTIME_DIRECTORY, 0o700, exist_ok=True)
        socket_path = os.path.join(_RUNTIME_DIRECTORY, self.id)
        # The kernels of R and Java cannot use Jupyter's Unix sockets.
        address = (
            {"transport": "ipc", "ip": socket_path} if self.language in languages.BUILT_IN else {"ip": "127.0.0.1"}
        )
        self._manager = AsyncKernelManager(
            kernel_name=f"for-{self.language}",
            kernel_spec_manager=_KernelSpecs(),
            connection_file=f"{socket_path}.json",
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
            raise RequestError(500, f"The {self.language} kernel did not start: {error}") from None

    async def _kill(self) -> None:
        """Kill the kernel's process, so that a cell that is running ends and releases the lock."""
        if self._manager and self._manager.has_kernel:
            with contextlib.suppress(OSError, RuntimeError):
                await self._manager.provisioner.kill()

    async def _stop(self) -> None:
        manager = self._manager
        client = self._client
        self._manager = None
        self._client = None
        if client:
            for channel in (client.shell_channel, client.iopub_channel):
                channel.stop()
            client.context.destroy(linger=0)
        if manager and manager.has_kernel:
            await manager.shutdown_kernel(now=True)
