"""Builds a project on a server."""

import hashlib
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import IO, Any

from hullbox.client.api import ApiClient, ApiError, path_segment
from hullbox.client.archives import read_chunks
from hullbox.domain.dockerfile import parsing
from hullbox.domain.errors import BuildError, InvalidError
from hullbox.domain.template import TemplateReference
from hullbox.guest.dockerfile.sources import Match
from hullbox.migrate import step_plan
from hullbox.migrate.docker_context import DockerContext
from hullbox.migrate.projects import Project, read_text
from hullbox.migrate.step_context import StepContext

Json = dict[str, Any]
Say = Callable[[str], None]
_POLL_SECONDS = 0.3
_SETTINGS = ("name", "template_id", "start_command", "ready_command", "start_user", "vcpus", "memory_mib")


def request_for(project: Project, arguments: Mapping[str, str]) -> Json:
    """Describe a build with Docker's meaning, and check all that can be checked without a server."""
    request, _, files = _docker_plan(project, arguments)
    names = {str(line): [match.name or "." for match in matches] for line, matches in files.items()}
    # Scripts read these two fields. They are empty for a file that an SDK's steps cannot express.
    as_steps: Json = {"image": None, "steps": []}
    with suppress(InvalidError):
        plan = step_plan.parse(read_text(project.dockerfile), arguments)
        as_steps = {"image": plan.image, "steps": _with_sources(plan, StepContext(project.folder))}
    return request | as_steps | {"files": names}


def build(remote: ApiClient, project: Project, arguments: Mapping[str, str], say: Say, *, cache: bool = True) -> Json:
    """Build a project's Dockerfile as Docker would, and return the finished build."""
    request, context, files = _docker_plan(project, arguments)
    request["dockerfile"]["uploads"] = {
        str(line): _upload(remote, partial(context.pack, matches), f"the files of line {line}", say)
        for line, matches in files.items()
    }
    return _start_and_follow(remote, request | {"cache": cache}, say)


def build_as_steps(
    remote: ApiClient, project: Project, arguments: Mapping[str, str], say: Say, *, cache: bool = True
) -> Json:
    """Build a Dockerfile as the steps of an SDK's template, or as Docker would if steps cannot express it."""
    text = read_text(project.dockerfile)
    try:
        plan = step_plan.parse(text, arguments)
    except InvalidError as reason:
        request_for(project, arguments)  # A file that Docker would refuse too gets that error alone.
        say(f"Building it as Docker would, because of {reason}")
        return build(remote, project, arguments, say, cache=cache)
    request, context = _settings_of(project), StepContext(project.folder)
    try:
        steps = _with_sources(plan, context)
    except InvalidError as error:
        raise InvalidError(f"{project.dockerfile}: {error}") from None
    for step in steps:
        if step["type"] == "copy":
            step["upload"] = _upload(remote, partial(context.pack, step["source"]), step["source"], say)
    request |= {"image": plan.image, "steps": steps, "start_command": project.start_command or plan.start_command}
    return _start_and_follow(remote, request | {"cache": cache}, say)


def unused_settings(project: Project, arguments: Mapping[str, str]) -> list[str]:
    """Say what a project asks for that its template will not have."""
    notes = list(project.notes)
    if project.has_config and not project.start_command:
        with suppress(InvalidError):  # The build reports it.
            last_stage = parsing.parse(read_text(project.dockerfile), arguments).stages[-1]
            for name in sorted({one.name for one in last_stage.instructions if one.args} & {"CMD", "ENTRYPOINT"}):
                notes.append(f"As on E2B, the Dockerfile's {name} is not run. To run it, set start_cmd.")
    return notes


def follow(remote: ApiClient, started: Json, say: Say) -> Json:
    """Pass on a build's log. Return the finished build, or raise why it failed."""
    path, offset = f"/v1/templates/{started['template_id']}/builds/{started['id']}", 0
    while True:
        found: Json = remote.call_with_retries("GET", path, query={"offset": offset}, is_idempotent=True)
        for line in (lines := found.pop("log")):
            say(line["message"])
        offset += len(lines)
        if not lines and found["error"]:
            raise BuildError(f"The build failed: {found['error']}")
        if not lines and found["finished_at"]:
            return found
        time.sleep(0 if found["finished_at"] else _POLL_SECONDS)


def _with_sources(plan: step_plan.Plan, context: StepContext) -> list[Json]:
    """Return the plan's steps, with one copy for each source that a pattern stands for."""
    steps: list[Json] = []
    for step in plan.steps:
        steps += [step | {"source": one} for one in context.sources(step["source"])] if "source" in step else [step]
    return steps


def _settings_of(project: Project) -> Json:
    TemplateReference.parse(project.name)
    return {name: getattr(project, name) for name in _SETTINGS}


def _docker_plan(project: Project, arguments: Mapping[str, str]) -> tuple[Json, DockerContext, dict[int, list[Match]]]:
    """Return the request without its uploads, the project's folder, and the files that each line takes from it."""
    request, text = _settings_of(project), read_text(project.dockerfile)
    context = DockerContext(project.folder, project.dockerfile)
    try:
        files = context.files_by_line(parsing.parse(text, arguments))
    except InvalidError as error:
        raise InvalidError(f"{project.dockerfile}: {error}") from None
    request["dockerfile"] = {"text": text, "arguments": dict(arguments), "sets_defaults": not project.has_config}
    return request, context, files


def _start_and_follow(remote: ApiClient, request: Json, say: Say) -> Json:
    body = {name: value for name, value in request.items() if name != "name"}
    return follow(remote, remote.call("POST", f"/v1/templates/{path_segment(request['name'])}/builds", body), say)


def _upload(remote: ApiClient, pack: Callable[[IO[bytes]], None], what: str, say: Say) -> str:
    """Upload what `pack` writes, unless the server has it. Return its hash."""
    with tempfile.TemporaryFile(dir="/var/tmp") as file:
        pack(file)
        size = file.tell()
        file.seek(0)
        digest = hashlib.file_digest(file, "sha256").hexdigest()
        try:
            remote.get(f"/v1/uploads/{digest}")
        except ApiError:
            say(f"Uploading {what} ({size >> 10} KiB)")
            remote.call("PUT", f"/v1/uploads/{digest}", content=read_chunks(file))
    return digest
