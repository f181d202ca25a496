"""Gives a build its disks. Each is a chain of cached layers, with a VM that starts only when a step needs one."""

import asyncio
import hashlib
import json
from collections.abc import AsyncIterator, Awaitable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import astuple, dataclass, field, replace
from typing import TypeVar

from hullbox.agent_client.client import Agent
from hullbox.domain.errors import BuildError, UnusableSnapshotError
from hullbox.domain.sandboxes.machine import BLANK_DISK, Machine
from hullbox.domain.sandboxes.sandbox import Sandbox
from hullbox.domain.templates.image import ImageConfig, ImageReference
from hullbox.domain.templates.recipe import Recipe
from hullbox.domain.templates.template import Build, CommandDefaults, Layer, SandboxSource, Template
from hullbox.engine.builds.dependencies import BuildDependencies
from hullbox.engine.builds.log import BuildLog

T = TypeVar("T")
# Raise it when a step comes to mean something else, so that old layers are not used.
_LAYER_VERSION = 2


@dataclass(frozen=True)
class BuildJob:
    """Holds one running build, with the pins and VMs that it needs until it ends."""

    services: BuildDependencies
    template: Template
    build: Build
    recipe: Recipe
    log: BuildLog
    pins: AsyncExitStack = field(default_factory=AsyncExitStack)
    """This keeps the layers that the build uses from being collected."""
    vms: AsyncExitStack = field(default_factory=AsyncExitStack)
    """This stops the VMs of the build's disks."""

    async def disk_from_template(self, parent: SandboxSource) -> "BuildDisk":
        """Start a disk from a template, which may be a built-in one."""
        team_id = self.template.team_id
        if parent.tagged:
            build = parent.tagged.build
            layer = Layer(_key(team_id, build.id), build.disk_id, build.machine.disk, build.disk_mib, build.context)
            return BuildDisk(self, await self.pin(layer))
        worker = await self.services.workers.any()
        disk = await worker.prepare(Machine(parent.machine.disk, self.build.machine.size), memory=False)
        key = _key(team_id, disk.version)
        return BuildDisk(self, Layer(key, None, parent.machine.disk, disk.size_mib, parent.context))

    async def blank_disk(self, image: ImageReference | None) -> "BuildDisk":
        """Start an empty disk, whose layers are cached under the image that will be loaded onto it."""
        team_id = self.template.team_id
        worker = await self.services.workers.any()
        blank = await worker.prepare(Machine(BLANK_DISK, self.build.machine.size), memory=False)
        key = _key(team_id, "scratch")
        if image:
            # What one login has pulled is no use to another. It is hashed slowly, since the key is stored.
            secret = json.dumps(astuple(self.recipe.login) if self.recipe.login else None).encode()
            login = await asyncio.to_thread(hashlib.scrypt, secret, salt=team_id.encode(), n=2**14, r=8, p=1)
            rewritten = image.rewritten(self.services.settings.image_rewrites)
            key = _key(team_id, str(rewritten), await worker.client.import_id(image), login.hex())
        return BuildDisk(self, Layer(key, None, BLANK_DISK, blank.size_mib, CommandDefaults()))

    def may_use_cache(self, step_number: int) -> bool:
        """Say whether the recipe lets this step come from the cache."""
        return self.recipe.fresh_from is None or step_number < self.recipe.fresh_from

    async def pin(self, layer: Layer) -> Layer:
        """Keep a layer until the build ends."""
        if layer.snapshot_id:
            await self.pins.enter_async_context(self.services.snapshots.pin(layer.snapshot_id))
        return layer

    async def start_from(self, layer: Layer, starting: Awaitable[T]) -> T:
        """Wait for a VM to start from a layer, and drop the layer if it is damaged."""
        try:
            return await starting
        except UnusableSnapshotError as error:
            await self.services.store.remove_layers(snapshot_id=layer.snapshot_id)
            raise BuildError(f"A cached layer was damaged, and is dropped. Build again. ({error})") from None

    @asynccontextmanager
    async def deadline(self, title: str) -> AsyncIterator[None]:
        """Fail the build if the block takes longer than one step may."""
        seconds = self.services.settings.build_step_timeout_seconds
        try:
            async with asyncio.timeout(seconds):
                yield
        except TimeoutError:
            raise BuildError(
                f"{title[:500]} did not finish in {seconds} s. A process that it leaves running must not keep its "
                "output open. HULLBOX_BUILD_STEP_TIMEOUT_SECONDS on the server sets the limit."
            ) from None


class BuildDisk:
    """Tracks a disk that steps change. For each step, try `reuse`, or else work through `agent` and then `save`."""

    def __init__(self, job: BuildJob, layer: Layer) -> None:
        self.layer = layer
        self._job = job
        self._sandbox: Sandbox | None = None
        self._vm = AsyncExitStack()

    @property
    def is_running(self) -> bool:
        return self._sandbox is not None

    def key(self, *step: object) -> str:
        """Name the layer that a step would add. Making a layer anew changes the names of all that are above it."""
        return _key(self.layer.key, self.layer.snapshot_id, *step)

    async def reuse(self, key: str, step_number: int) -> bool:
        """Move on to a cached layer, if there is one. Once the VM runs, the cache is no longer asked."""
        if self.is_running or not self._job.may_use_cache(step_number):
            return False
        cached = await self._job.services.store.use_layer(self._job.template.id, key)
        if cached is None:
            return False
        self.layer = await self._job.pin(cached)
        return True

    async def agent(self) -> Agent:
        """Return the VM's agent, starting the VM if necessary."""
        return self._job.services.sandboxes.agent((await self._running_sandbox()).id)

    async def load_image(self, image: ImageReference) -> ImageConfig:
        """Make an image the root filesystem of a blank disk."""
        job = self._job
        sandbox = await self._running_sandbox()
        worker = await job.services.sandboxes.worker_of(sandbox)
        return await worker.client.load_image(sandbox.id, image, job.recipe.login, job.log.output)

    async def grow(self, disk_mib: int) -> None:
        """Make the disk larger."""
        await self._job.services.sandboxes.grow_disk(await self._running_sandbox(), disk_mib)
        self.layer = replace(self.layer, disk_mib=disk_mib)

    async def save(self, key: str, context: CommandDefaults) -> None:
        """Add the disk as it is now to the cache."""
        job = self._job
        sandbox = await self._running_sandbox()
        async with job.services.snapshots.take(None, sandbox.id, memory=False, flush=True) as (_, snapshot_id):
            layer = replace(self.layer, key=key, snapshot_id=snapshot_id, context=context)
            await job.services.store.put_layer(job.template.id, layer)
            self.layer = await job.pin(layer)

    async def stop(self) -> None:
        """Stop the VM, if it runs. The next step that needs one boots from the last saved layer."""
        await self._vm.aclose()
        self._sandbox = None

    async def _running_sandbox(self) -> Sandbox:
        if self._sandbox is None:
            job = self._job
            job.vms.push_async_callback(self.stop)
            sandbox = job.services.sandboxes.open(job.template, job.build, self.layer, CommandDefaults("root"))
            self._sandbox = await job.start_from(self.layer, self._vm.enter_async_context(sandbox))
            job.log.write(f"Building in sandbox {self._sandbox.id}")
        return self._sandbox


def _key(*parts: object) -> str:
    return hashlib.sha256(json.dumps([_LAYER_VERSION, *parts]).encode()).hexdigest()
