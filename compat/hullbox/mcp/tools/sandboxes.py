"""Defines the tools that create, list and delete sandboxes, and the one that gives a port's URL."""

from typing import Literal

from pydantic import Field

from hullbox.mcp.api import Api, ApiError, Json
from hullbox.mcp.text import Excerpt
from hullbox.mcp.tool import ADDS, READS, REPLACES, Result, Tool, as_json
from hullbox.mcp.tools.checkpoints import list_checkpoints
from hullbox.mcp.tools.lookup import TIMEOUT_METADATA, SandboxTool, extend_timeout, find_sandbox, path_of

_MAX_LISTED = 50
_MAX_COMMAND_CHARACTERS = 200


class CreateSandbox(Tool):
    """Create a Linux sandbox, and return its id. Commands run in it as `user`, who has sudo, in /home/user.

    The sandbox and all its files are deleted when no tool has used it for `timeout_seconds`.
    """

    tool_name = "create_sandbox"
    hints = ADDS

    template: str = "base"
    """`base` is Debian with Python, Node.js, git and a compiler. `code-interpreter-v1` adds pandas and matplotlib, and
    lets run_code keep variables and return charts. The name of one of the team's templates or snapshots also works.
    """
    name: str | None = None
    """A name that is unique in the team, which then works wherever the id does."""
    if_exists: Literal["fail", "reuse"] = "fail"
    """With `reuse`, a sandbox that already has the name is returned as it is, and the other arguments are ignored."""
    timeout_seconds: int = Field(default=3600, ge=60, le=86400)
    """How long the sandbox may go unused before it is deleted."""
    env: dict[str, str] | None = None
    """Environment variables for everything that runs in the sandbox."""
    allowed_hosts: list[str] | None = None
    """The only hosts that the sandbox may connect to, such as `pypi.org` or `*.github.com`. An empty list allows none.
    Leave this out to allow the internet.
    """
    private_ports: bool | None = None
    """If true, the sandbox's ports need a token in a header, so a browser cannot open them.
    Leave this out for the team's default.
    """
    memory_mib: int | None = None
    """The sandbox's memory, if it needs more than the template's own. `base` has 512 MiB."""

    async def run(self, api: Api) -> Result:
        body = self.model_dump(exclude={"allowed_hosts", "if_exists", "private_ports"})
        if self.private_ports is not None:
            body["private_ports"] = self.private_ports
        body["metadata"] = {TIMEOUT_METADATA: str(self.timeout_seconds)}
        if self.name is not None:
            body["if_exists"] = self.if_exists
        if self.allowed_hosts is not None:
            body["network"] = {"default": "deny", "allow": self.allowed_hosts}
        try:
            sandbox = await api.call("POST", "/v1/sandboxes", body=body)
        except ApiError as error:
            if error.status == 404:
                page = await api.call("GET", "/v1/templates", query={"limit": _MAX_LISTED})
                names = [template["name"] for template in page["templates"] if template["name"]]
                raise error.with_advice(f"The team's own are: {', '.join(names) or 'none'}.") from None
            if error.status == 409 and self.name and self.if_exists == "fail":
                raise error.with_advice('Choose another name, or pass if_exists="reuse".') from None
            raise
        return Result(as_json(_summary(await extend_timeout(api, sandbox))))


class ListSandboxes(Tool):
    """List the team's sandboxes, newest first, including those that others created.

    With `sandbox`, show only that one, with its checkpoints and its running commands.
    """

    tool_name = "list_sandboxes"
    hints = READS

    sandbox: str | None = Field(default=None, max_length=256)
    """The id or name of the one sandbox to show."""

    async def run(self, api: Api) -> Result:
        if self.sandbox is not None:
            return Result(await _details(api, await find_sandbox(api, self.sandbox)))
        page = await api.call("GET", "/v1/sandboxes", query={"limit": _MAX_LISTED})
        lines = [as_json(_summary(sandbox)) for sandbox in page["sandboxes"]]
        if page["next"]:
            lines.append(f"[Only the newest {_MAX_LISTED} are listed. Pass `sandbox` to see an older one.]")
        return Result("\n".join(lines) or "There are no sandboxes. create_sandbox makes one.")


class DeleteSandbox(SandboxTool):
    """Delete a sandbox with its files, processes and checkpoints. This cannot be undone.

    Delete only sandboxes that you created, unless the user asks otherwise.
    """

    tool_name = "delete_sandbox"
    hints = REPLACES

    async def run(self, api: Api) -> Result:
        sandbox = await find_sandbox(api, self.sandbox)
        await api.call("DELETE", path_of(sandbox))
        return Result(f"Deleted the sandbox {sandbox['id']}.")


class GetPortUrl(SandboxTool):
    """Get the URL at which the user can reach an HTTP or WebSocket server in a sandbox.

    Start the server with run_command. The URL answers 502 until the server listens. Inside the sandbox, use localhost.
    """

    tool_name = "get_port_url"
    hints = READS

    port: int = Field(ge=1, le=65535)
    """The port on which the server listens."""

    async def run(self, api: Api) -> Result:
        sandbox = await self.use_sandbox(api)
        domain = sandbox["domain"]
        # A browser does not trust the certificate of a name under localhost, whose traffic never leaves the machine.
        scheme = "http" if domain.partition(":")[0].endswith(".localhost") else "https"
        lines = [
            f"{scheme}://{self.port}-{sandbox['id']}.{domain}",
            "If that name does not resolve, send requests to the Hullbox server's own URL with the headers "
            f"`E2b-Sandbox-Id: {sandbox['id']}` and `E2b-Sandbox-Port: {self.port}`.",
        ]
        if token := sandbox["ports_token"]:
            lines.append(f"The port is private. Every request needs the header `E2b-Traffic-Access-Token: {token}`.")
        return Result("\n".join(lines))


def _summary(sandbox: Json) -> Json:
    return {
        "id": sandbox["id"],
        "name": sandbox.get("name"),
        "template": sandbox["template_name"] or sandbox["template_id"],
        # A sandbox that the server has suspended by itself wakes at its next use.
        "state": "running" if sandbox["wakes_on_use"] else sandbox["state"],
        "timeout_at": sandbox["timeout_at"],
        "created_by_mcp": TIMEOUT_METADATA in sandbox["metadata"],
    }


async def _details(api: Api, sandbox: Json) -> str:
    details = Excerpt()
    details.add_line(as_json(_summary(sandbox)))
    details.add_line(await list_checkpoints(api, sandbox))
    if sandbox["wakes_on_use"]:
        commands = (await api.call("GET", f"{path_of(sandbox)}/commands"))["commands"]
        details.add_line("Running commands:" if commands else "No command is running.")
        for command in commands:
            start = command["command"][:_MAX_COMMAND_CHARACTERS]
            details.add_line(as_json({"command_id": command["id"], "pid": command["pid"], "command": start}))
    return str(details).rstrip("\n")
