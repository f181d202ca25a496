"""Deletes a sandbox whose MCP gateway has failed to start.

`Sandbox.create(mcp=...)` creates a sandbox, and then runs the gateway's command in it. If that fails, the call raises
without telling its caller the sandbox's id. Newer clients kill the sandbox first, and older ones leave it running.
"""

import logging
from datetime import UTC, datetime, timedelta

from hullbox.agent_client.processes import Command
from hullbox.domain.errors import HullboxError
from hullbox.domain.ids import UUID
from hullbox.domain.sandboxes.sandbox import Sandbox
from hullbox.e2b.envd.call import Call
from hullbox.engine.sandboxes.service import SandboxService

log = logging.getLogger(__name__)

_COMMAND = "mcp-gateway --config "
_LONGEST_DELAY = timedelta(minutes=1)
"""A client sends the command within this time after the create."""


def is_part_of_create(command: Command, sandbox: Sandbox) -> bool:
    """Say whether this is the command with which a client starts the gateway, in a sandbox that is new."""
    return (
        command.argv[-1].startswith(_COMMAND)
        and command.user == "root"
        and UUID.fullmatch(command.env.get("GATEWAY_ACCESS_TOKEN", "")) is not None
        and sandbox.started_at == sandbox.created_at
        and datetime.now(UTC) - sandbox.created_at < _LONGEST_DELAY
    )


async def delete_unless_used(sandboxes: SandboxService, call: Call) -> None:
    """Delete the sandbox if its create asked for MCP servers, and this was the first start of its gateway.

    Otherwise someone has the sandbox's id, and has run the command by hand.
    """
    try:
        events = await sandboxes.log(call.sandbox.team_id, call.sandbox.id)
        was_asked_for = any(event.kind == "created" and "mcp_servers" in event.fields for event in events)
        starts = [event for event in events if _COMMAND in event.fields.get("command", "")]
        if was_asked_for and len(starts) == 1:
            await sandboxes.kill(call.sandbox.team_id, call.sandbox.id)
    except HullboxError as error:
        # The client must still hear why the command failed. The sandbox ends at its timeout.
        log.warning("Cannot delete %s, whose MCP gateway did not start: %s", call.sandbox.id, error)
