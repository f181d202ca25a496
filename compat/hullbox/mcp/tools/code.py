"""Defines the tool that runs code: as a cell of the code interpreter if the sandbox has one, or else as a program."""

import asyncio
import base64
import json
import shlex

from mcp import types
from pydantic import Field

from hullbox.domain.sandboxes.machine import BASE_DISK
from hullbox.mcp.api import Api, ApiError, ConnectionFailedError, Json, ToolError
from hullbox.mcp.images import MAX_IMAGE_BYTES, MAX_IMAGES, image_content, image_type
from hullbox.mcp.text import Excerpt, split_lines, without_terminal_codes
from hullbox.mcp.tool import RUNS_CODE, Result
from hullbox.mcp.tools.commands import DEFAULT_WAIT_SECONDS, MAX_WAIT_SECONDS, Command
from hullbox.mcp.tools.lookup import SandboxTool

_INTERPRETER_PORT = 49999
_PORT_CLOSED = "port is not open"
"""These words are E2B's, so they do not change."""
_MAX_LINE_BYTES = 8 * 1024 * 1024
_PROGRAMS = {"python": "python3 -u -c", "javascript": "node -e", "js": "node -e", "bash": "bash -c"}
_EXIT_SECONDS = 15
_USE_INTERPRETER = 'create a sandbox with template="code-interpreter-v1"'


class RunCode(SandboxTool):
    """Run a piece of code in a sandbox, and return its output.

    In a sandbox of the template `code-interpreter-v1` this works as a notebook does: variables last from call to call,
    the last expression's value is returned, and charts come back as images. In any other sandbox the code runs as a
    program of its own, and only what it prints is returned.
    """

    tool_name = "run_code"
    hints = RUNS_CODE

    code: str = Field(min_length=1)
    """The code to run."""
    language: str = Field(default="python", max_length=100)
    """`python`, `javascript` or `bash`. The code interpreter also has `typescript`, and may have `r` and `java`."""
    timeout_seconds: int = Field(default=DEFAULT_WAIT_SECONDS, ge=1, le=MAX_WAIT_SECONDS)
    """The code is stopped after this long. For a server or a longer job, use run_command."""

    async def run(self, api: Api) -> Result:
        sandbox = await self.use_sandbox(api, busy_seconds=self.timeout_seconds)
        # Any template may be built on the interpreter's, so only the port can tell. A closed one takes a second.
        if sandbox["template_name"] != BASE_DISK:
            try:
                return await self._run_as_cell(api, sandbox)
            except ApiError as error:
                if error.status != 502 or _PORT_CLOSED not in error.message:
                    raise
        return await self._run_as_program(api, sandbox)

    async def _run_as_cell(self, api: Api, sandbox: Json) -> Result:
        headers = await _access_headers(api, sandbox)
        body = {"code": self.code, "language": self.language}
        cell = CellOutput()
        notes = [] if headers else ["The cell may lack the sandbox's environment variables. Commands have them."]
        problem = "The connection to the interpreter broke before the code ended."
        try:
            async with (
                asyncio.timeout(self.timeout_seconds),
                api.post_to_port(sandbox, _INTERPRETER_PORT, "/execute", body, headers) as chunks,
            ):
                async for line in split_lines(chunks, _MAX_LINE_BYTES):
                    cell.take(line)
        except TimeoutError:  # The interpreter interrupts a cell whose caller has gone.
            problem = f"The code was interrupted after {self.timeout_seconds} s. Raise timeout_seconds for more time."
        except ConnectionFailedError:
            pass
        return cell.to_result(notes if cell.has_ended else [problem, *notes])

    async def _run_as_program(self, api: Api, sandbox: Json) -> Result:
        program = _PROGRAMS.get(self.language.lower())
        if program is None:
            raise ToolError(
                f"This sandbox has no code interpreter, so it runs only python, javascript and bash. For "
                f"{self.language!r}, use write_file and run_command, or {_USE_INTERPRETER}."
            )
        # Node would take code that starts with a dash for an option.
        code = f" {self.code}" if self.code.startswith("-") else self.code
        fields = {"command": f"exec {program} {shlex.quote(code)}", "timeout_seconds": self.timeout_seconds}
        command = await Command.start(api, sandbox, fields)
        report = await command.wait(self.timeout_seconds + _EXIT_SECONDS)
        note = f"This ran as a program of its own. To keep variables and see values and charts, {_USE_INTERPRETER}."
        return Result(f"{report}\n[{note}]")


async def _access_headers(api: Api, sandbox: Json) -> dict[str, str]:
    """Return the header with which the interpreter reads the sandbox's variables.

    Only E2B's API gives out that token. In an earlier release, it ignores that an admin acts as another team.
    """
    try:
        return {"X-Access-Token": (await api.call("GET", f"/sandboxes/{sandbox['id']}"))["envdAccessToken"]}
    except ApiError as error:
        if error.status != 404:
            raise
        return {}


class CellOutput:
    """Collects the JSON lines in which the interpreter reports a cell. The guest may have sent anything."""

    def __init__(self) -> None:
        self.has_ended = False
        self._text = Excerpt()
        self._images: list[types.ImageContent] = []
        self._image_bytes = 0
        self._error_name = ""

    def take(self, line: bytes | None) -> None:
        if line is None:
            self._text.add_line("[An output was too large to read. Print a smaller part of it.]")
            return
        try:
            fields = {name: value for name, value in json.loads(line).items() if isinstance(value, str)}
        except (ValueError, AttributeError, RecursionError):
            self._text.add_line("[The interpreter sent a line that is not a JSON object.]")
            return
        match fields.get("type"):
            case "stdout" | "stderr":
                self._text.add(fields.get("text", ""))
            case "result":
                self._take_result(fields)
            case "error":
                self._error_name = fields.get("name", "")[:100] or "an error"
                self._text.add_line(fields.get("traceback") or f"{self._error_name}: {fields.get('value', '')}")
            case "end_of_execution":
                self.has_ended = True

    def _take_result(self, formats: dict[str, str]) -> None:
        text = formats.get("markdown") or formats.get("text") or formats.get("html")
        if text:
            self._text.add_line(text)
        if encoded_image := formats.get("png") or formats.get("jpeg"):
            self._text.add_line(self._take_image(encoded_image))

    def _take_image(self, encoded: str) -> str:
        """Keep an image if it fits, and return the text that stands in its place."""
        try:
            data = base64.b64decode(encoded)
        except ValueError:
            data = b""
        media_type = image_type(data)
        if media_type is None:
            return "[An image was left out, because it is damaged.]"
        if len(self._images) == MAX_IMAGES or self._image_bytes + len(data) > MAX_IMAGE_BYTES:
            return (
                f"[An image of {len(data)} bytes was left out. A result holds {MAX_IMAGES} images of "
                f"{MAX_IMAGE_BYTES} bytes in all, so draw fewer or smaller ones.]"
            )
        self._image_bytes += len(data)
        self._images.append(image_content(data, media_type))
        return f"[Image {len(self._images)}]"

    def to_result(self, notes: list[str]) -> Result:
        lines = [f"The code raised {self._error_name}."] if self._error_name else []
        lines += notes
        if self._text.cut_characters:
            lines.append("The output was cut. Print less, or write it to a file.")
        lines.append(str(self._text).removesuffix("\n") or "[There was no output.]")
        return Result(without_terminal_codes("\n".join(lines)), self._images)
