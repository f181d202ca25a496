"""Builds a project's template on a server: uploads its files, starts the build, and follows its log."""

import hashlib
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import IO

from hullbox.client import archives
from hullbox.client.api import ApiClient, ApiError, Json, path_segment
from hullbox.domain.dockerfile import parsing
from hullbox.domain.errors import BuildError, InvalidError
from hullbox.domain.templates.template import TemplateReference
from hullbox.guest.dockerfile.sources import Match
from hullbox.migrate import step_plan
from hullbox.migrate.docker_context import DockerContext
from hullbox.migrate.projects import Project, read_text
from hullbox.migrate.step_context import StepContext

Log = Callable[[str], None]
"""Takes a line of a build's log, or a note on its progress, to show to the user."""
_POLL_SECONDS = 0.3
_TEMPLATE_FIELDS = ("name", "template_id", "start_command", "ready_command", "start_user", "vcpus", "memory_mib")
_OPTIONAL_TEMPLATE_FIELDS = ("max_vcpus", "max_memory_mib", "min_free_disk_mib")


@dataclass(frozen=True)
class _DockerPlan:
    """Holds the request for a build with Docker's meaning, and the local files that still have to be uploaded."""

    request: Json
    context: DockerContext
    files_by_line: dict[int, list[Match]]


def build(client: ApiClient, project: Project, arguments: Mapping[str, str], log: Log, *, cache: bool = True) -> Json:
    """Build a project's Dockerfile as Docker would, and return the finished build."""
    plan = _plan_as_docker(project, arguments)
    plan.request["dockerfile"]["uploads"] = {
        str(line): _upload(client, partial(plan.context.pack, matches), f"the files of line {line}", log)
        for line, matches in plan.files_by_line.items()
    }
    return _start_and_follow(client, plan.request | {"cache": cache}, log)


def build_as_steps(
    client: ApiClient, project: Project, arguments: Mapping[str, str], log: Log, *, cache: bool = True
) -> Json:
    """Build a Dockerfile as the steps of an SDK's template, or as Docker would if steps cannot express it."""
    text = read_text(project.dockerfile)
    try:
        plan = step_plan.parse(text, arguments)
    except InvalidError as reason:
        request_for(project, arguments)  # If Docker would refuse the file too, the user sees only that error.
        log(f"Building it as Docker would, because of {reason}")
        return build(client, project, arguments, log, cache=cache)
    request = _template_fields(project)
    context = StepContext(project.directory)
    try:
        steps = _expand_sources(plan, context)
    except InvalidError as error:
        raise InvalidError(f"{project.dockerfile}: {error}") from None
    for step in steps:
        if step["type"] == "copy":
            step["upload"] = _upload(client, partial(context.pack, step["source"]), step["source"], log)
    request |= {"image": plan.image, "steps": steps, "start_command": project.start_command or plan.start_command}
    return _start_and_follow(client, request | {"cache": cache}, log)


def request_for(project: Project, arguments: Mapping[str, str]) -> Json:
    """Describe what `build` would ask for, and check all that can be checked without a server."""
    docker_plan = _plan_as_docker(project, arguments)
    file_names = {
        str(line): [match.name or "." for match in matches] for line, matches in docker_plan.files_by_line.items()
    }
    # Scripts read these two fields. They are empty for a file that an SDK's steps cannot express.
    as_steps: Json = {"image": None, "steps": []}
    with suppress(InvalidError):
        plan = step_plan.parse(read_text(project.dockerfile), arguments)
        as_steps = {"image": plan.image, "steps": _expand_sources(plan, StepContext(project.directory))}
    return docker_plan.request | as_steps | {"files": file_names}


def unused_settings(project: Project, arguments: Mapping[str, str]) -> list[str]:
    """Return a sentence for each thing that a project asks for and its template will not have."""
    notes = list(project.notes)
    if project.has_config and not project.start_command:
        with suppress(InvalidError):  # The build reports it.
            last_stage = parsing.parse(read_text(project.dockerfile), arguments).stages[-1]
            used = {instruction.name for instruction in last_stage.instructions if instruction.args}
            for name in sorted(used & {"CMD", "ENTRYPOINT"}):
                notes.append(f"As on E2B, the Dockerfile's {name} is not run. To run it, set start_cmd.")
    return notes


def follow(client: ApiClient, started_build: Json, log: Log) -> Json:
    """Pass a build's log to `log` until it ends. Return the finished build, or raise the reason why it failed."""
    route = f"/v1/templates/{started_build['template_id']}/builds/{started_build['id']}"
    offset = 0
    while True:
        status: Json = client.call_with_retries("GET", route, query={"offset": offset}, is_idempotent=True)
        lines = status.pop("log")
        for line in lines:
            log(line["message"])
        offset += len(lines)
        # A reply holds only a part of a long log, so the outcome counts once there are no more lines.
        if not lines and status["error"]:
            raise BuildError(f"The build failed: {status['error']}")
        if not lines and status["finished_at"]:
            return status
        if not status["finished_at"]:
            time.sleep(_POLL_SECONDS)


def _expand_sources(plan: step_plan.Plan, context: StepContext) -> list[Json]:
    """Return the plan's steps, with one copy step for each source that a pattern stands for."""
    steps = []
    for step in plan.steps:
        if step["type"] == "copy":
            steps += [step | {"source": source} for source in context.sources(step["source"])]
        else:
            steps.append(step)
    return steps


def _template_fields(project: Project) -> Json:
    TemplateReference.parse(project.name)  # This refuses a bad name before anything is uploaded.
    given = [name for name in _OPTIONAL_TEMPLATE_FIELDS if getattr(project, name) is not None]
    return {name: getattr(project, name) for name in (*_TEMPLATE_FIELDS, *given)}


def _plan_as_docker(project: Project, arguments: Mapping[str, str]) -> _DockerPlan:
    request = _template_fields(project)
    text = read_text(project.dockerfile)
    context = DockerContext(project.directory, project.dockerfile)
    try:
        files_by_line = context.files_by_line(parsing.parse(text, arguments))
    except InvalidError as error:
        raise InvalidError(f"{project.dockerfile}: {error}") from None
    request["dockerfile"] = {"text": text, "arguments": dict(arguments), "sets_defaults": not project.has_config}
    return _DockerPlan(request, context, files_by_line)


def _start_and_follow(client: ApiClient, request: Json, log: Log) -> Json:
    body = {name: value for name, value in request.items() if name != "name"}
    started_build = client.call("POST", f"/v1/templates/{path_segment(request['name'])}/builds", body)
    return follow(client, started_build, log)


def _upload(client: ApiClient, pack: Callable[[IO[bytes]], None], description: str, log: Log) -> str:
    """Upload what `pack` writes, unless the server already has it, and return its hash."""
    with archives.temporary_file() as file:
        pack(file)
        size_bytes = file.tell()
        file.seek(0)
        digest = hashlib.file_digest(file, "sha256").hexdigest()
        try:
            client.get(f"/v1/uploads/{digest}")
        except ApiError:
            log(f"Uploading {description} ({size_bytes >> 10} KiB)")
            client.call("PUT", f"/v1/uploads/{digest}", content=archives.read_chunks(file))
    return digest
