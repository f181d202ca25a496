"""Defines the tools that run a shell command and wait for it."""

import asyncio
import json
import signal
from contextlib import suppress
from typing import Literal

from pydantic import Field

from hullbox.mcp.api import Api, ApiError, ConnectionFailedError, Json, ToolError, path_segment
from hullbox.mcp.text import MAX_CHARACTERS, Excerpt, split_lines, without_terminal_codes
from hullbox.mcp.tool import RUNS_CODE, Result
from hullbox.mcp.tools.lookup import SandboxTool, path_of

DEFAULT_WAIT_SECONDS = 30
"""Many clients give up on a call after 60 s."""
MAX_WAIT_SECONDS = 600
_MAX_COMMAND_BYTES = 128 * 1024 - 1
"""Linux takes no longer argument."""
_MAX_EVENT_BYTES = 8 * 1024 * 1024


class RunCommand(SandboxTool):
    """Run a bash command in a sandbox, and return its exit code and the start and end of its output.

    A command that has not ended after `wait_seconds` keeps running, and you get an id for wait_for_command. To start a
    server, run it in the foreground with a `wait_seconds` of 2 or 3, and then check that it answers. Each command has a
    new shell and no input, so `cd` and `export` do not carry over.
    """

    tool_name = "run_command"
    hints = RUNS_CODE

    command: str = Field(min_length=1)
    """The command, which may be a script of several lines."""
    cwd: str | None = None
    """The working directory. The default is the template's, which is usually /home/user."""
    env: dict[str, str] | None = None
    """Additional environment variables. Pass secrets here rather than in the command."""
    wait_seconds: int = Field(default=DEFAULT_WAIT_SECONDS, ge=1, le=MAX_WAIT_SECONDS)
    """How long to wait for the command to end."""

    async def run(self, api: Api) -> Result:
        sandbox = await self.use_sandbox(api, busy_seconds=self.wait_seconds)
        command = await Command.start(api, sandbox, self.model_dump(include={"command", "cwd", "env"}))
        return Result(await command.wait(self.wait_seconds))


class WaitForCommand(SandboxTool):
    """Wait for a command that run_command left running, and return its new output. This can also stop the command."""

    tool_name = "wait_for_command"
    hints = RUNS_CODE.model_copy(update={"open_world_hint": False})

    command_id: str = Field(max_length=100)
    """The id that run_command gave."""
    after: int = Field(default=0, ge=0, le=10**15)
    """The `after` of the previous result, which skips the output that you have seen. 0 is the start."""
    wait_seconds: int = Field(default=DEFAULT_WAIT_SECONDS, ge=1, le=MAX_WAIT_SECONDS)
    """How long to wait for the command to end. Use 1 to look at a server's output."""
    signal: Literal["SIGINT", "SIGTERM", "SIGKILL"] | None = None
    """A signal to send first, to the command and the processes that it started."""

    async def run(self, api: Api) -> Result:
        sandbox = await self.use_sandbox(api, busy_seconds=self.wait_seconds)
        command = Command(api, sandbox, self.command_id, self.after)
        if self.signal:
            await command.send_signal(signal.Signals[self.signal])
        return Result(await command.wait(self.wait_seconds))


class Command:
    """Reads one command's output from the position `after`, and describes it for a model."""

    def __init__(self, api: Api, sandbox: Json, command_id: str, after: int = 0) -> None:
        self._api = api
        self._id = command_id
        self._path = f"{path_of(sandbox)}/commands/{path_segment(command_id)}"
        self._after = after
        self._outputs = {"stdout": Excerpt(MAX_CHARACTERS // 2), "stderr": Excerpt(MAX_CHARACTERS // 2)}
        self._has_gap = False
        self._exit: Json | None = None

    @classmethod
    async def start(cls, api: Api, sandbox: Json, fields: Json) -> "Command":
        if len(fields["command"].encode()) > _MAX_COMMAND_BYTES:
            raise ToolError(
                "That is over 128 KiB, which is too long to run. Save it with write_file, and run the file."
            )
        started = await api.call("POST", f"{path_of(sandbox)}/commands", body=fields)
        return cls(api, sandbox, started["id"])

    async def send_signal(self, number: int) -> None:
        try:
            await self._api.call("POST", f"{self._path}/signal", body={"signal": number})
        except ApiError as error:
            if error.status != 404:  # A command that has just ended still has its output and its exit code.
                raise

    async def wait(self, seconds: int) -> str:
        """Read until the command ends or the time has passed. Return how it stands, and its output."""
        status = f"Still running after {seconds} s."
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._read_events()
        except ConnectionFailedError as error:
            status = f"The output was interrupted, and the command may still be running. ({error})"
        except ApiError as error:
            if error.status == 404:
                raise error.with_advice("list_sandboxes with `sandbox` shows the commands that are running.") from None
            raise error.with_advice(f"The command may still be running. {self._how_to_go_on()}") from None
        lines = [_describe_exit(self._exit) if self._exit else f"{status} {self._how_to_go_on()}"]
        if self._has_gap:
            lines.append("Some output was lost, because a sandbox keeps only the last 1 MiB that nobody has read.")
        if any(output.cut_characters for output in self._outputs.values()):
            lines.append("The output was cut. For the rest, redirect it to a file, and use grep or read_file.")
        for name, output in self._outputs.items():
            if output:
                lines += [f"[{name}]", without_terminal_codes(str(output)).removesuffix("\n")]
        return "\n".join(lines)

    def _how_to_go_on(self) -> str:
        return f'To wait for it or stop it, call wait_for_command with command_id="{self._id}" and after={self._after}.'

    async def _read_events(self) -> None:
        fields: dict[str, str] = {}
        async with self._api.stream("GET", f"{self._path}/events", query={"after": self._after}) as chunks:
            async for line in split_lines(chunks, _MAX_EVENT_BYTES):
                if line is None:
                    raise ConnectionFailedError("An event was too large to read.")
                if line:
                    name, _, value = line.decode().partition(": ")
                    fields[name] = value
                    continue
                if "event" in fields:
                    self._take_event(fields["event"], json.loads(fields["data"]))
                if not self._exit:
                    self._after = int(fields.get("id", self._after))
                fields = {}
        if not self._exit:
            raise ConnectionFailedError("The server ended the stream.")

    def _take_event(self, name: str, data: Json) -> None:
        if name in self._outputs:
            self._outputs[name].add(data["data"])
        elif name == "gap":
            self._has_gap = True
        elif name == "exit":
            self._exit = data
        elif name == "interrupted":
            raise ConnectionFailedError(data["message"][:1000])


def _describe_exit(end: Json) -> str:
    if end["timed_out"]:
        return f"Exit code {end['code']}: it was killed at its timeout."
    if end["signal"]:
        return f"Exit code {end['code']}: it was ended by signal {end['signal']}."
    return f"Exit code {end['code']}."
