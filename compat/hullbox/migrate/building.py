"""Builds a project on a server."""

import hashlib
import tempfile
import time
from collections.abc import Callable, Mapping
from typing import Any

from hullbox.client.archives import pieces
from hullbox.client.remote import RefusalError, Remote, part
from hullbox.domain.errors import BuildError, InvalidError
from hullbox.domain.template import Reference
from hullbox.migrate import dockerfile
from hullbox.migrate.context import Context
from hullbox.migrate.projects import Project, read_text

Json = dict[str, Any]
_POLL_SECONDS = 0.3


def request_for(project: Project, arguments: Mapping[str, str]) -> Json:
    """Checks all that can be checked without a server."""
    Reference.parse(project.name)
    text, context = read_text(project.dockerfile), Context(project.folder)
    try:
        plan = dockerfile.parse(text, arguments)
        steps: list[Json] = []
        for step in plan.steps:
            steps += [step | {"source": one} for one in context.sources(step["source"])] if "source" in step else [step]
    except InvalidError as error:
        raise InvalidError(f"{project.dockerfile}: {error}") from None
    own = {name: value for name, value in vars(project).items() if name not in ("folder", "dockerfile")}
    return own | {
        "image": plan.image,
        "steps": steps,
        "start_command": project.start_command or plan.start_command,
    }


def build(
    remote: Remote, project: Project, arguments: Mapping[str, str], say: Callable[[str], None], *, cache: bool = True
) -> Json:
    request, context = request_for(project, arguments), Context(project.folder)
    for step in request["steps"]:
        if step["type"] == "copy":
            step["upload"] = _upload(remote, context, step["source"], say)
    return follow(
        remote,
        remote.call("POST", f"/v1/templates/{part(request.pop('name'))}/builds", request | {"cache": cache}),
        say,
    )


def follow(remote: Remote, started: Json, say: Callable[[str], None]) -> Json:
    """Returns the finished build, or raises why it failed."""
    path, offset = f"/v1/templates/{started['template_id']}/builds/{started['id']}", 0
    while True:
        found: Json = remote.insist("GET", path, query={"offset": offset}, repeatable=True)
        for line in (lines := found.pop("log")):
            say(line["message"])
        offset += len(lines)
        if not lines and found["error"]:
            raise BuildError(f"The build failed: {found['error']}")
        if not lines and found["finished_at"]:
            return found
        time.sleep(0 if found["finished_at"] else _POLL_SECONDS)


def _upload(remote: Remote, context: Context, source: str, say: Callable[[str], None]) -> str:
    with tempfile.TemporaryFile(dir="/var/tmp") as file:
        context.pack(source, file)
        size = file.tell()
        file.seek(0)
        digest = hashlib.file_digest(file, "sha256").hexdigest()
        try:
            remote.get(f"/v1/uploads/{digest}")
        except RefusalError:
            say(f"Uploading {source} ({size >> 10} KiB)")
            remote.call("PUT", f"/v1/uploads/{digest}", content=pieces(file))
    return digest
