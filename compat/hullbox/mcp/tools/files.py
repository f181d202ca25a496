"""Defines the tools that read and write a sandbox's files."""

from collections.abc import AsyncIterator

from pydantic import Field

from hullbox.mcp.api import Api, ApiError, ToolError, read_start
from hullbox.mcp.images import MAX_IMAGE_BYTES, image_content, image_type
from hullbox.mcp.text import MAX_CHARACTERS
from hullbox.mcp.tool import READS, REPLACES, Result, as_json
from hullbox.mcp.tools.lookup import SandboxTool, path_of

_MAX_SKIPPED_BYTES = 256 * 1024 * 1024
_MAX_CHARACTER_BYTES = 4


class FileTool(SandboxTool):
    """Is the base class of the tools that act on one file."""

    path: str = Field(min_length=1, max_length=4096)
    """The file's path in the sandbox. A relative path starts in the user's home directory."""


class ReadFile(FileTool):
    """Read a text file in a sandbox, or look at a PNG, JPEG, GIF or WebP image.

    A long file comes in parts, each of which says where the next one starts. To list or search, use run_command.
    """

    tool_name = "read_file"
    hints = READS

    start_line: int = Field(default=1, ge=1)
    """The number of the first line to return."""
    max_lines: int | None = Field(default=None, ge=1)
    """The most lines to return."""

    async def run(self, api: Api) -> Result:
        sandbox = await self.use_sandbox(api)
        try:
            async with api.stream("GET", f"{path_of(sandbox)}/files", query={"path": self.path}) as chunks:
                data = await read_start(_from_line(chunks, self.start_line), MAX_IMAGE_BYTES + 1)
        except ApiError as error:
            if error.status in (400, 404):
                raise error.with_advice("To see what is there, run `ls -la` with run_command.") from None
            raise
        media_type = image_type(data) if self.start_line == 1 else None
        if media_type is None:
            return Result(self._page(data))
        if len(data) > MAX_IMAGE_BYTES:
            raise ToolError(f"The image is over {MAX_IMAGE_BYTES} bytes. Make a smaller copy, and read that.")
        return Result(f"[An image of {len(data)} bytes]", [image_content(data, media_type)])

    def _page(self, data: bytes) -> str:
        """Return the whole lines that fit, unchanged, and say where the rest starts."""
        if not data:
            return "[The file is empty.]" if self.start_line == 1 else f"[The file has no line {self.start_line}.]"
        text = data[: (MAX_CHARACTERS + 1) * _MAX_CHARACTER_BYTES].decode(errors="replace")
        page = text[:MAX_CHARACTERS]
        if "\0" in page:
            raise ToolError("The file is not text. Look at it with run_command, using `file` or `od -c`.")
        lines = page.split("\n")[:-1][: self.max_lines]
        if page == text and len(lines) != self.max_lines:
            return text
        if not lines:
            return (
                f"{page}\n[Line {self.start_line} was cut after {MAX_CHARACTERS} characters. For the rest of it, use "
                f"`cut -c` with run_command. For any later lines, pass start_line={self.start_line + 1}.]"
            )
        page = "\n".join(lines) + "\n"
        if page == text:
            return text
        next_line = self.start_line + len(lines)
        return f"{page}[These are lines {self.start_line} to {next_line - 1}. For more, pass start_line={next_line}.]"


async def _from_line(chunks: AsyncIterator[bytes], number: int) -> AsyncIterator[bytes]:
    """Yield a stream from the start of the line with that number."""
    lines_to_skip = number - 1
    skipped_bytes = 0
    async for chunk in chunks:
        line_ends = chunk.count(b"\n") if lines_to_skip else 0
        if line_ends >= lines_to_skip:
            yield chunk.split(b"\n", lines_to_skip)[-1]
            lines_to_skip = 0
            continue
        lines_to_skip -= line_ends
        skipped_bytes += len(chunk)
        if skipped_bytes > _MAX_SKIPPED_BYTES:
            raise ToolError(f"Line {number} is not in the file's first 256 MiB. Use `sed` or `tail` with run_command.")


class WriteFile(FileTool):
    """Write a text file in a sandbox. It replaces any file at that path, and makes the directories that are missing."""

    tool_name = "write_file"
    hints = REPLACES

    content: str
    """The file's whole text."""

    async def run(self, api: Api) -> Result:
        sandbox = await self.use_sandbox(api)
        data = self.content.encode()
        entry = await api.call("PUT", f"{path_of(sandbox)}/files", query={"path": self.path}, content=data)
        return Result(f"Wrote {len(data)} bytes to {as_json(entry['path'][:4096])}.")
