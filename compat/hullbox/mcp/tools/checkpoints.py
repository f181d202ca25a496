"""Defines the tools that take a checkpoint, roll back to one, and show what has changed since."""

import codecs

from pydantic import Field

from hullbox.mcp.api import Api, ApiError, Json
from hullbox.mcp.text import Excerpt
from hullbox.mcp.tool import ADDS, READS, REPLACES, Result, as_json
from hullbox.mcp.tools.lookup import SandboxTool, path_of

_MAX_LISTED = 30
_NARROW_DOWN = "Pass `paths` to see fewer files."


class CreateCheckpoint(SandboxTool):
    """Save a sandbox's files, memory and running processes, so that rollback can return to them.

    Take one before a risky step. It is quick, and the sandbox keeps running.
    """

    tool_name = "create_checkpoint"
    hints = ADDS

    name: str | None = None
    """A name without spaces, such as `before-upgrade`. It must be unique in the sandbox, and then works as its id."""

    async def run(self, api: Api) -> Result:
        sandbox = await self.use_sandbox(api, must_run=False)
        try:
            checkpoint = await api.call("POST", f"{path_of(sandbox)}/checkpoints", body={"name": self.name})
        except ApiError as error:
            if error.status == 429:
                raise error.with_advice("Nothing was saved. Ask the user to delete checkpoints.") from None
            raise
        return Result(as_json(_summary(checkpoint)))


class Rollback(SandboxTool):
    """Put a sandbox's files, memory and processes back as they were at a checkpoint. Its id and URLs stay the same.

    What happened since is lost, unless you take a checkpoint first. Later checkpoints are kept. Volumes, and anything
    that the sandbox did over the network, are not undone.
    """

    tool_name = "rollback"
    hints = REPLACES

    checkpoint: str = Field(max_length=256)
    """The checkpoint's id or name."""

    async def run(self, api: Api) -> Result:
        sandbox = await self.use_sandbox(api)
        try:
            await api.call("POST", f"{path_of(sandbox)}/rollback", body={"checkpoint": self.checkpoint})
        except ApiError as error:
            if error.status == 404:
                raise error.with_advice(await list_checkpoints(api, sandbox)) from None
            raise
        return Result(f"The sandbox is back at the checkpoint {as_json(self.checkpoint)}.")


class ShowChanges(SandboxTool):
    """List the files in a sandbox that were added, changed or removed since a checkpoint, or show them as a diff."""

    tool_name = "show_changes"
    hints = READS

    since: str | None = Field(default=None, max_length=256)
    """The id or name of the checkpoint to compare with. Leave this out to compare with the sandbox's template."""
    paths: list[str] | None = Field(default=None, max_length=100)
    """The only files and directories to compare, such as `/home/user/project`, without wildcards. This is quicker."""
    diff: bool = False
    """If true, return a unified diff of the text files instead of a list."""

    async def run(self, api: Api) -> Result:
        sandbox = await self.use_sandbox(api)
        path = f"{path_of(sandbox)}/changes"
        query = {"since": self.since, "path": self.paths}
        try:
            text = await (_read_diff if self.diff else _read_list)(api, path, query)
        except ApiError as error:
            if error.status == 404 and "has no checkpoint" in str(error):
                raise error.with_advice(await list_checkpoints(api, sandbox)) from None
            raise
        if text.cut_characters:
            return Result(f"The result was cut. {_NARROW_DOWN}\n{text}")
        return Result(str(text) or "Nothing has changed.")


async def _read_list(api: Api, path: str, query: Json) -> Excerpt:
    reply = await api.call("GET", path, query=query | {"format": "json"})
    text = Excerpt()
    for change in reply["changes"]:
        has_size = change["type"] == "file" and change["size_bytes"] is not None
        detail = f"{change['size_bytes']} bytes" if has_size else change["type"]
        text.add_line(f"{change['change']} {as_json(change['path'])} ({detail})")
    if reply["truncated"]:
        text.add_line(f"[There are more changes than the server lists. {_NARROW_DOWN}]")
    return text


async def _read_diff(api: Api, path: str, query: Json) -> Excerpt:
    text = Excerpt()
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    async with api.stream("GET", path, query=query | {"format": "diff"}) as chunks:
        async for chunk in chunks:
            text.add(decoder.decode(chunk))
    text.add(decoder.decode(b"", final=True))
    return text


async def list_checkpoints(api: Api, sandbox: Json) -> str:
    """Describe the sandbox's latest checkpoints, one on each line."""
    checkpoints = (await api.call("GET", f"{path_of(sandbox)}/checkpoints"))["checkpoints"]
    if not checkpoints:
        return "The sandbox has no checkpoints."
    shown = checkpoints[-_MAX_LISTED:]
    which = "Checkpoints" if shown == checkpoints else f"The last {len(shown)} of {len(checkpoints)} checkpoints"
    return "\n".join([f"{which}, oldest first:", *(as_json(_summary(checkpoint)) for checkpoint in shown)])


def _summary(checkpoint: Json) -> Json:
    return {name: checkpoint[name] for name in ("id", "name", "created_at")}
