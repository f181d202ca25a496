"""Takes one build through its steps."""

import asyncio
import hashlib
import json
from collections.abc import AsyncIterator, Awaitable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import astuple, dataclass, replace
from typing import TypeVar

from hullbox.agent import scripts
from hullbox.agent.client import Agent
from hullbox.config.settings import Settings
from hullbox.domain.errors import BuildError, UnusableSnapshotError
from hullbox.domain.image import ImageReference
from hullbox.domain.machine import BLANK_DISK, Machine, Startup
from hullbox.domain.recipe import Copy, Recipe, Run, SetEnv, SetUser, SetWorkdir, Step, describe, expanded, needs_disk
from hullbox.domain.sandbox import Sandbox
from hullbox.domain.template import Build, Context, Layer, Origin, Template
from hullbox.engine import limits
from hullbox.engine.building.journal import Journal
from hullbox.engine.building.site import Sites
from hullbox.engine.building.uploads import Uploads
from hullbox.engine.built_in import BASE
from hullbox.engine.nodes import Nodes
from hullbox.engine.saved import SavedVms
from hullbox.engine.templates import Templates
from hullbox.guest.protocol import DEFAULT_PATH
from hullbox.store.builds import BuildStore

T = TypeVar("T")
# Raise it when a step comes to mean something else, so that old layers are not used.
_LAYER_VERSION = 2
_ROOTS_VARIABLES = {"PATH": DEFAULT_PATH, "HOME": "/root", "USER": "root", "LOGNAME": "root"}


@dataclass(frozen=True)
class Workshop:
    """What all builds share."""

    settings: Settings
    store: BuildStore
    templates: Templates
    saved: SavedVms
    sites: Sites
    uploads: Uploads
    nodes: Nodes


class Builder:
    def __init__(self, shop: Workshop, template: Template, build: Build, recipe: Recipe, journal: Journal) -> None:
        self._shop = shop
        self._template = template
        self._build = build
        self._recipe = recipe
        self._journal = journal
        self._site: Sandbox | None = None
        self._sited = AsyncExitStack()
        self._pins = AsyncExitStack()

    @asynccontextmanager
    async def built(self) -> AsyncIterator[Build]:
        """Yields the finished build, for the block to record."""
        parent = await self._parent()
        async with self._pins:
            async with self._sited:
                layer = await self._layers(parent)
            startup = self._startup(parent)
            self._journal.step = "finalize"
            self._journal.say(f"Starting {startup.start}" if startup.start else "Starting the template")
            build = replace(
                self._build,
                machine=replace(self._build.machine, disk=layer.disk),
                disk_mib=layer.disk_mib,
                disk_id=layer.saved_id,
                context=layer.context,
                startup=startup,
            )
            started = self._shop.sites.started(self._template, build, self._journal.output)
            yield await self._start_from(layer, self._pins.enter_async_context(started))

    async def _parent(self) -> Origin | None:
        """Find the template that the build starts from. A build from a container image has none."""
        if self._recipe.template is not None:
            return await self._shop.templates.resolve(self._template.team_id, self._recipe.template)
        return BASE if ImageReference.parse(self._recipe.image or "").is_base else None

    def _startup(self, parent: Origin | None) -> Startup:
        own = self._recipe.startup
        return own if own.start or parent is None else replace(parent.startup, ready=own.ready or parent.startup.ready)

    async def _layers(self, parent: Origin | None) -> Layer:
        steps, image = self._recipe.steps, None if parent else ImageReference.parse(self._recipe.image or "")
        layer = await self._pinned(await self._foundation(parent or BASE, image))
        origin = f"FROM {image or self._recipe.template or self._recipe.image}"
        for number, step in enumerate([None, *steps]):
            title = describe(step) if step else origin
            # With the disk that it was made on, so that making a layer anew outdates all that were above it.
            key = _key(layer.key, layer.saved_id, type(step).__name__, step and astuple(step))
            needs_vm = needs_disk(step) if step else image is not None
            cached = await self._cached(key, number) if needs_vm else None
            self._journal.step = str(number or "base")
            is_reused = cached or (not needs_vm and self._may_reuse(number))
            self._journal.say(f"{'CACHED ' if is_reused else ''}[{number}/{len(steps)}] {title}")
            if cached:
                layer = cached
            elif step or image:
                async with self._deadline(title):
                    context = await (self._take(step, layer) if step else self._load(image, layer))
                layer = await self._save(layer, key, context) if needs_vm else replace(layer, key=key, context=context)
                if not step:
                    await self._stop_vm()  # The next boot uses the systemd that provisioning has installed.
        return await self._finalized(layer)

    async def _finalized(self, layer: Layer) -> Layer:
        """Add the last layer, which gives `user` its home and lets it install programs."""
        self._journal.step = "finalize"
        key = _key(layer.key, layer.saved_id, "finalize")
        if cached := await self._cached(key, len(self._recipe.steps)):
            return cached
        async with self._deadline("Finalizing the template"):
            await scripts.step(await self._agent(layer), "finalize", self._journal.output)
        return await self._save(layer, key, layer.context)

    async def _stop_vm(self) -> None:
        await self._sited.aclose()
        self._site = None

    def _may_reuse(self, number: int) -> bool:
        return self._site is None and (self._recipe.fresh_from is None or number < self._recipe.fresh_from)

    async def _cached(self, key: str, number: int) -> Layer | None:
        found = await self._shop.store.use_layer(self._template.id, key) if self._may_reuse(number) else None
        return found and await self._pinned(found)

    async def _foundation(self, parent: Origin, image: ImageReference | None) -> Layer:
        team_id, size = self._template.team_id, self._build.machine.size
        node = await self._shop.nodes.any()
        if image:
            blank = await node.prepare(Machine(BLANK_DISK, size), memory=False)
            # What one login has pulled is no use to another. It is hashed slowly, since the key is stored.
            secret = json.dumps(self._recipe.login and astuple(self._recipe.login)).encode()
            login = await asyncio.to_thread(hashlib.scrypt, secret, salt=team_id.encode(), n=2**14, r=8, p=1)
            rewritten = image.rewritten(self._shop.settings.image_rewrites)
            key = _key(team_id, str(rewritten), await node.worker.import_id(image), login.hex())
            return Layer(key, None, BLANK_DISK, blank.size_mib, Context())
        if parent.tagged:
            build = parent.tagged.build
            return Layer(_key(team_id, build.id), build.disk_id, build.machine.disk, build.disk_mib, build.context)
        disk = await node.prepare(Machine(parent.machine.disk, size), memory=False)
        return Layer(_key(team_id, disk.version), None, parent.machine.disk, disk.size_mib, parent.context)

    async def _load(self, image: ImageReference | None, layer: Layer) -> Context:
        assert image
        agent = await self._agent(layer)
        assert self._site
        node = await self._shop.sites.node_of(self._site)
        env = await node.worker.load_image(self._site.id, image, self._recipe.login, self._journal.output)
        # These follow the user who runs a command, and in an image they are most often root's.
        env = {name: value for name, value in env.items() if name not in ("HOME", "USER", "LOGNAME")}
        limits.check_env(env)
        await scripts.step(agent, "provision", self._journal.output)
        if "PATH" in env:
            await scripts.step(agent, "path", value=env["PATH"])
        return Context(env=env)

    async def _take(self, step: Step, layer: Layer) -> Context:
        """Returns the context after it."""
        context = layer.context
        step = expanded(step, _ROOTS_VARIABLES | context.env, limits.MAX_VARIABLE_BYTES)
        match step:
            case SetEnv():
                limits.check_env((context := replace(context, env=context.env | dict(step.variables))).env)
                if needs_disk(step):
                    await scripts.step(await self._agent(layer), "path", value=context.env["PATH"])
            case Run():
                user = step.user or context.user
                command = replace(scripts.shell(step.command), env=context.env, user=user, cwd=context.workdir)
                await scripts.run(await self._agent(layer), command, self._journal.output)
            case SetUser():
                context = replace(context, user=await scripts.step(await self._agent(layer), "user", name=step.name))
            case SetWorkdir():
                context = replace(context, workdir=step.after(context.workdir))
                await scripts.step(await self._agent(layer), "workdir", path=context.workdir, user=context.user)
            case Copy():
                await self._copy(await self._agent(layer), step, context)
        return context

    async def _copy(self, agent: Agent, step: Copy, context: Context) -> None:
        uploads, team_id = self._shop.uploads, self._template.team_id
        how = {"source": step.source, "target": step.target, "owner": step.owner, "mode": step.mode}
        where = {"user": context.user, "workdir": context.workdir, "max_bytes": uploads.max_bytes}
        try:
            await scripts.step(agent, "copy", None, uploads.read(team_id, step.upload), **how, **where)
        except BuildError as error:
            raise BuildError(f"Cannot copy {step.source!r}: {error}") from None

    async def _agent(self, layer: Layer) -> Agent:
        """No VM starts until a step needs one."""
        if self._site is None:
            site = self._shop.sites.open(self._template, self._build, layer, Context("root"))
            self._site = await self._start_from(layer, self._sited.enter_async_context(site))
            self._journal.say(f"Building in sandbox {self._site.id}")
        return self._shop.sites.agent(self._site.id)

    async def _start_from(self, layer: Layer, starting: Awaitable[T]) -> T:
        try:
            return await starting
        except UnusableSnapshotError as error:
            await self._shop.store.drop_layers(saved_id=layer.saved_id)
            raise BuildError(f"A cached layer was damaged, and is dropped. Build again. ({error})") from None

    async def _save(self, layer: Layer, key: str, context: Context) -> Layer:
        await self._agent(layer)
        assert self._site
        async with self._shop.saved.passing(None, self._site.id, memory=False, flush=True) as (_, saved_id):
            await self._shop.store.keep_layer(
                self._template.id, layer := replace(layer, key=key, saved_id=saved_id, context=context)
            )
            return await self._pinned(layer)

    async def _pinned(self, layer: Layer) -> Layer:
        if layer.saved_id:
            await self._pins.enter_async_context(self._shop.saved.keeping(layer.saved_id))
        return layer

    @asynccontextmanager
    async def _deadline(self, title: str) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(seconds := self._shop.settings.build_step_timeout_seconds):
                yield
        except TimeoutError:
            raise BuildError(
                f"{title[:500]} did not finish in {seconds} s. A process that it leaves running must not keep its "
                "output open. HULLBOX_BUILD_STEP_TIMEOUT_SECONDS on the server sets the limit."
            ) from None


def _key(*parts: object) -> str:
    return hashlib.sha256(json.dumps([_LAYER_VERSION, *parts]).encode()).hexdigest()
