"""Finds the sandbox that a tool names, and extends its timeout if it was created through MCP."""

import re
from datetime import datetime

from pydantic import Field

from hullbox.mcp.api import Api, ApiError, Json, ToolError, path_segment
from hullbox.mcp.tool import Tool

TIMEOUT_METADATA = "mcp_timeout_seconds"
"""This entry of a sandbox's metadata holds the timeout that each use restarts. Other sandboxes' timeouts are left."""
_SLACK_SECONDS = 60


class SandboxTool(Tool):
    """Is the base class of the tools that act on one sandbox."""

    sandbox: str = Field(max_length=256)
    """The sandbox's id or name."""

    async def use_sandbox(self, api: Api, *, busy_seconds: int = 0, must_run: bool = True) -> Json:
        """Return the sandbox's record, once its timeout leaves room for a call that takes `busy_seconds`."""
        sandbox = await find_sandbox(api, self.sandbox)
        if must_run and not sandbox["wakes_on_use"]:
            # Someone may have stopped it on purpose, so no tool wakes it in passing.
            raise ToolError(
                f"The sandbox is {sandbox['state']}. Ask the user to run `hullbox wake {sandbox['id']}`, "
                "or create another sandbox."
            )
        return await extend_timeout(api, sandbox, busy_seconds)


def path_of(sandbox: Json) -> str:
    return f"/v1/sandboxes/{sandbox['id']}"


async def find_sandbox(api: Api, id_or_name: str) -> Json:
    try:
        sandbox: Json = await api.call("GET", f"/v1/sandboxes/{path_segment(id_or_name)}")
    except ApiError as error:
        if error.status != 404:
            raise
        raise error.with_advice(
            "It may have reached its timeout. list_sandboxes shows those that exist, and create_sandbox makes one."
        ) from None
    return sandbox


async def extend_timeout(api: Api, sandbox: Json, busy_seconds: int = 0) -> Json:
    """Restart the sandbox's timeout, unless that would shorten it or gain little. Return its record as it then is."""
    setting = sandbox["metadata"].get(TIMEOUT_METADATA, "")
    if sandbox["timeout_at"] is None or not re.fullmatch(r"[1-9][0-9]{0,8}", setting):
        return sandbox
    timeout_seconds = int(setting)
    remaining_seconds = (datetime.fromisoformat(sandbox["timeout_at"]) - api.server_time).total_seconds()
    choices = {timeout_seconds, max(timeout_seconds, busy_seconds + 2 * _SLACK_SECONDS if busy_seconds else 0)}
    for seconds in sorted(choices, reverse=True):
        # Each change is a commit and an event, so a quick series of calls makes only one.
        if remaining_seconds >= seconds - min(_SLACK_SECONDS, seconds / 10):
            break
        try:
            changed: Json = await api.call("PATCH", path_of(sandbox), body={"timeout_seconds": seconds})
        except ApiError as error:
            if error.status != 400:  # That status means that the server allows no timeout so long.
                raise
        else:
            return changed
    return sandbox
