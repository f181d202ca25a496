"""Builds a recipe's steps with the meaning that E2B gives them: the image is prepared first, and RUN uses bash."""

import asyncio
from collections.abc import Mapping
from dataclasses import astuple, replace

from hullbox.agent_client import scripts
from hullbox.domain.errors import BuildError, UnavailableError
from hullbox.domain.templates.image import ImageReference
from hullbox.domain.templates.recipe import Copy, Run, SetEnv, SetUser, SetWorkdir, Step, describe, expanded, needs_disk
from hullbox.domain.templates.template import CommandDefaults, SandboxSource
from hullbox.engine import limits
from hullbox.engine.builds.layers import BuildDisk, BuildJob
from hullbox.engine.templates.built_in import BASE
from hullbox.guest.protocol import DEFAULT_PATH

_RETRY_SECONDS = 2
_ROOTS_VARIABLES = {"PATH": DEFAULT_PATH, "HOME": "/root", "USER": "root", "LOGNAME": "root"}
ACCOUNT_VARIABLES = ("HOME", "USER", "LOGNAME")
"""These follow the user who runs a command, and in an image they are most often root's."""


async def build_steps(job: BuildJob, parent: SandboxSource | None) -> BuildDisk:
    """Run the recipe's steps on a template, or on the recipe's image if there is no parent."""
    job.log.begin_step("base")
    disk = await _from_template(job, parent) if parent else await _from_image(job)
    for number, step in enumerate(job.recipe.steps, 1):
        title = describe(step)
        job.log.begin_step(str(number), title)
        key = disk.key(type(step).__name__, astuple(step))
        is_cached = needs_disk(step) and await disk.reuse(key, number)
        is_unchanged = not needs_disk(step) and not disk.is_running and job.may_use_cache(number)
        _log_step(job, number, title, is_cached or is_unchanged)
        if is_cached:
            continue
        async with job.deadline(title):
            context = await _run_step(job, disk, step)
        if needs_disk(step):
            await disk.save(key, context)
        else:
            disk.layer = replace(disk.layer, key=key, context=context)
    return disk


async def provision(job: BuildJob, disk: BuildDisk, image_env: Mapping[str, str]) -> dict[str, str]:
    """Prepare an image as E2B does. Return those of its variables that sandboxes get."""
    env = {name: value for name, value in image_env.items() if name not in ACCOUNT_VARIABLES}
    limits.check_env(env)
    await scripts.step(await disk.agent(), "provision", job.log.output)
    if "PATH" in env:
        await scripts.step(await disk.agent(), "path", value=env["PATH"])
    return env


async def built_in_disk(job: BuildJob, built_in: SandboxSource) -> BuildDisk:
    """Wait for a built-in template's disk, which the worker may still be making. The caller sets the deadline."""
    has_said_why = False
    while True:
        try:
            return await job.disk_from_template(built_in)
        except UnavailableError as error:
            if not has_said_why:
                job.log.write(f"Waiting for {built_in.name}. {error}")
            has_said_why = True
            await asyncio.sleep(_RETRY_SECONDS)


async def _from_template(job: BuildJob, parent: SandboxSource) -> BuildDisk:
    title = f"FROM {job.recipe.template or job.recipe.image}"
    if parent.tagged or parent is BASE:
        disk = await job.disk_from_template(parent)
    else:
        async with job.deadline(title):
            disk = await built_in_disk(job, parent)
    _log_step(job, 0, title, job.may_use_cache(0))
    return disk


async def _from_image(job: BuildJob) -> BuildDisk:
    image = ImageReference.parse(job.recipe.image or "")
    disk = await job.blank_disk(image)
    key = disk.key("image")
    title = f"FROM {image}"
    is_cached = await disk.reuse(key, 0)
    _log_step(job, 0, title, is_cached)
    if not is_cached:
        async with job.deadline(title):
            config = await disk.load_image(image)
            env = await provision(job, disk, config.env)
        await disk.save(key, CommandDefaults(env=env))
        await disk.stop()  # The next boot uses the systemd that provisioning has installed.
    return disk


def _log_step(job: BuildJob, number: int, title: str, is_cached: bool) -> None:
    job.log.write(f"{'CACHED ' if is_cached else ''}[{number}/{len(job.recipe.steps)}] {title}")


async def _run_step(job: BuildJob, disk: BuildDisk, step: Step) -> CommandDefaults:
    """Do one step, and return the context after it."""
    context = disk.layer.context
    step = expanded(step, _ROOTS_VARIABLES | context.env, limits.MAX_VARIABLE_BYTES)
    match step:
        case SetEnv():
            context = replace(context, env=context.env | dict(step.variables))
            limits.check_env(context.env)
            if needs_disk(step):
                await scripts.step(await disk.agent(), "path", value=context.env["PATH"])
        case Run():
            user = step.user or context.user
            command = replace(scripts.shell(step.command), env=context.env, user=user, cwd=context.workdir)
            await scripts.run(await disk.agent(), command, job.log.output)
        case SetUser():
            context = replace(context, user=await scripts.step(await disk.agent(), "user", name=step.name))
        case SetWorkdir():
            context = replace(context, workdir=step.after(context.workdir))
            await scripts.step(await disk.agent(), "workdir", path=context.workdir, user=context.user)
        case Copy():
            await _copy(job, disk, step, context)
    return context


async def _copy(job: BuildJob, disk: BuildDisk, step: Copy, context: CommandDefaults) -> None:
    agent = await disk.agent()
    uploads = job.services.uploads
    archive = uploads.read(job.template.team_id, step.upload)
    try:
        await scripts.step(
            agent,
            "copy",
            None,
            archive,
            source=step.source,
            target=step.target,
            owner=step.owner,
            mode=step.mode,
            user=context.user,
            workdir=context.workdir,
            max_bytes=uploads.max_bytes,
        )
    except BuildError as error:
        raise BuildError(f"Cannot copy {step.source!r}: {error}") from None
