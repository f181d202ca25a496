"""Builds a Dockerfile's stages as Docker would, and then prepares the last one as E2B prepares an image.

Each stage is a disk of its own. Files move between stages as a tar stream from one VM to another.
"""

import asyncio
import hashlib
import json
import re
import shlex
import uuid
from dataclasses import asdict, dataclass, replace

from hullbox.agent_client import scripts
from hullbox.agent_client.client import Agent
from hullbox.domain.dockerfile import operations as ops
from hullbox.domain.dockerfile.evaluation import StageEvaluator, StageState
from hullbox.domain.dockerfile.parsing import Instruction, Origin, located
from hullbox.domain.errors import BuildError
from hullbox.domain.sandboxes.machine import Startup
from hullbox.domain.templates.built_in import BuiltInTemplate, template_for_image
from hullbox.domain.templates.image import ImageConfig, ImageReference
from hullbox.domain.templates.recipe import DockerBuild
from hullbox.domain.templates.template import CommandDefaults, Layer
from hullbox.engine import limits
from hullbox.engine.builds import steps
from hullbox.engine.builds.docker_operations import OperationRunner
from hullbox.engine.builds.layers import BuildDisk, BuildJob
from hullbox.engine.templates.built_in import BUILT_IN

_HOME = "/home/user"
# An image's layer keeps the image's settings as JSON, under this name in its context. No command runs in that context.
_IMAGE_CONFIG = "image configuration"
_MAX_TITLE_CHARACTERS = 2000


@dataclass(frozen=True)
class _FinishedStage:
    """Describes a stage or an image that later stages can start from or copy from."""

    layer: Layer
    settings: StageState | ImageConfig


class StageBuilder:
    """Builds one Dockerfile. Besides the current stage's VM, it keeps only the last one that files were read from."""

    def __init__(self, job: BuildJob, docker: DockerBuild) -> None:
        self._job = job
        self._docker = docker
        self._dockerfile = docker.dockerfile
        self._finished: dict[Origin, _FinishedStage] = {}
        self._source: BuildDisk | None = None
        self._step_number = 0

    async def build(self) -> tuple[BuildDisk, Startup]:
        """Return the prepared disk of the last stage, and the commands that start it."""
        *earlier, last = await asyncio.to_thread(self._dockerfile.needed_stages)
        for index in earlier:
            disk, state = await self._build_stage(index)
            self._finished[index] = _FinishedStage(disk.layer, state)
            await self._keep_as_source(disk)
        disk, state = await self._build_stage(last)
        await self._keep_as_source(None)
        await self._prepare(disk, state)
        return disk, self._startup(state, last)

    async def _build_stage(self, index: int) -> tuple[BuildDisk, StageState]:
        stage = self._dockerfile.stages[index]
        self._job.log.begin_step("base")
        self._job.log.write(_title(stage.header))
        disk = await self._open(stage.base, stage.header)
        inherited = self._finished[stage.base].settings
        evaluator = await asyncio.to_thread(StageEvaluator, self._dockerfile, index, inherited)
        for instruction in evaluator.instructions:
            self._step_number += 1
            if self._step_number > limits.MAX_STEPS:
                raise BuildError(f"A build may have {limits.MAX_STEPS} instructions, with those of ONBUILD")
            self._job.log.begin_step(str(self._step_number), _text(instruction))
            operations = await asyncio.to_thread(evaluator.evaluate, instruction)
            if operations:
                await self._add_layer(disk, instruction, operations)
            else:
                self._job.log.write(_title(instruction))
        return disk, evaluator.state

    async def _add_layer(self, disk: BuildDisk, instruction: Instruction, operations: list[ops.Operation]) -> None:
        job = self._job
        title = _title(instruction)
        upload = self._docker.uploads.get(instruction.start_line, self._docker.context)
        versions = [await self._version(source, upload, instruction) for source in ops.sources_of(operations)]
        key = disk.key("docker", hashlib.sha256(repr(operations).encode()).hexdigest(), versions)
        if await disk.reuse(key, 0):
            job.log.write(f"CACHED {title}")
            return
        job.log.write(title)
        for operation in operations:
            if isinstance(operation, ops.RunCommand):
                with located(instruction):
                    limits.check_env(operation.env)
        async with job.deadline(title):
            runner = OperationRunner(job, await disk.agent(), upload, self._agent_of)
            try:
                for operation in operations:
                    await runner.run(operation)
            except BuildError as error:
                raise BuildError(f"{title[:500]} failed: {error}") from None
        await disk.save(key, CommandDefaults())

    async def _version(self, source: ops.Source, upload: str, instruction: Instruction) -> object:
        """Return a value for the cache's key that changes whenever the source's content may have changed."""
        match source:
            case ops.ContextFiles():
                return upload
            case ops.StageFiles():
                if source.origin not in self._finished:
                    await self._keep_as_source(None)
                    await self._keep_as_source(await self._open(source.origin, instruction))
                layer = self._finished[source.origin].layer
                return layer.key, layer.snapshot_id
            case ops.Download() | ops.GitCheckout() if not source.checksum:
                return uuid.uuid4().hex
        return None

    async def _open(self, origin: Origin, instruction: Instruction) -> BuildDisk:
        """Return a disk that holds an earlier stage or an image. Its VM may be running already."""
        if origin not in self._finished:
            assert not isinstance(origin, int), "Stages are built in order"
            async with self._job.deadline(_title(instruction)):
                return await self._load(origin)
        layer = self._finished[origin].layer
        source = self._source
        if source and source.layer == layer:
            self._source = None
            return source
        return BuildDisk(self._job, layer)

    async def _load(self, image: ImageReference | None) -> BuildDisk:
        """Put an image on a new disk, unless the cache has it. None is `scratch`."""
        template = _built_in(image)
        built_in = BUILT_IN[template.name] if template else None
        disk = await steps.built_in_disk(self._job, built_in) if built_in else await self._job.blank_disk(image)
        keeps_user = built_in is not None and self._dockerfile.assumes_default_user()
        key = disk.key("docker image with user" if keeps_user else "docker image")
        if not await disk.reuse(key, 0):
            if built_in:
                await scripts.step(await disk.agent(), "docker-unprepare", keeps_user=keeps_user)
                config = ImageConfig(built_in.context.env)
            elif image:
                config = await disk.load_image(image)
            else:
                await scripts.step(await disk.agent(), "adopt")
                config = ImageConfig()
            await disk.save(key, CommandDefaults(env={_IMAGE_CONFIG: json.dumps(asdict(config))}))
        stored = ImageConfig(**json.loads(disk.layer.context.env[_IMAGE_CONFIG]))
        config = replace(stored, shell=tuple(stored.shell), triggers=tuple(stored.triggers))
        self._finished[image] = _FinishedStage(disk.layer, config)
        return disk

    async def _agent_of(self, origin: Origin) -> Agent:
        layer = self._finished[origin].layer
        disk = self._source if self._source and self._source.layer == layer else BuildDisk(self._job, layer)
        await self._keep_as_source(disk)
        return await disk.agent()

    async def _keep_as_source(self, disk: BuildDisk | None) -> None:
        if self._source and self._source is not disk:
            await self._source.stop()
        self._source = disk

    async def _prepare(self, disk: BuildDisk, state: StageState) -> None:
        """Do to the finished image what E2B does, and choose the user and directory of its sandboxes."""
        job = self._job
        user = "user"
        workdir = _HOME
        if self._docker.sets_defaults:
            user = state.user or user
            workdir = state.workdir or workdir
        key = disk.key("docker provision", state.image_env, user, workdir)
        title = "Preparing the image for sandboxes"
        job.log.begin_step("finalize")
        if await disk.reuse(key, 0):
            job.log.write(f"CACHED {title}")
            return
        job.log.write(title)
        async with job.deadline(title):
            agent = await disk.agent()
            if await scripts.step(agent, "docker-finish", workdir=workdir) != "exists":
                workdir = _HOME
            env = await steps.provision(job, disk, state.image_env)
            if user != "user":
                user = await scripts.step(agent, "user", name=user)
        await disk.save(key, CommandDefaults(user, workdir, env))

    def _startup(self, state: StageState, index: int) -> Startup:
        startup = self._job.recipe.startup
        if not startup.start and self._docker.sets_defaults:
            startup = replace(startup, start=state.start_command)
        base: Origin = index
        while isinstance(base, int):
            base = self._dockerfile.stages[base].base
        template = _built_in(base)
        if template and template.startup.start:
            ready = startup.ready or template.startup.ready
            if not startup.start:
                return replace(template.startup, ready=ready)
            if template.start_pattern and re.search(template.start_pattern, startup.start):
                startup = replace(startup, ready=ready)
        # Other commands take these variables from their account, and the start command takes the Dockerfile's.
        exports = [f"export {n}={shlex.quote(state.env[n])}; " for n in steps.ACCOUNT_VARIABLES if n in state.env]
        return replace(startup, start="".join(exports) + startup.start) if startup.start else startup


def _built_in(origin: Origin) -> BuiltInTemplate | None:
    """Return the built-in template that stands for one of E2B's images."""
    return template_for_image(origin, in_dockerfile=True) if isinstance(origin, ImageReference) else None


def _title(instruction: Instruction) -> str:
    """Name an instruction for the log."""
    return f"[line {instruction.start_line}] {_text(instruction)}"


def _text(instruction: Instruction) -> str:
    """Return an instruction as it was written, without the values of variables or a URL's password."""
    text = instruction.original.strip()[:_MAX_TITLE_CHARACTERS]
    if instruction.name in ("ENV", "ARG"):
        names = instruction.args[::3] if instruction.name == "ENV" else instruction.args
        text = " ".join([instruction.name, *(name.partition("=")[0] for name in names)])[:_MAX_TITLE_CHARACTERS]
    return re.sub(r"://[^/ ]*@", "://", text)
