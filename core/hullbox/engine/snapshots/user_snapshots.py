"""Snapshots of sandboxes, which are builds of a template."""

from datetime import UTC, datetime

from hullbox.domain.template import (
    DEFAULT_TAG,
    Build,
    BuildStatus,
    CommandDefaults,
    Page,
    TaggedBuild,
    TemplateReference,
)
from hullbox.engine.snapshots.service import SnapshotService
from hullbox.engine.templates.service import TemplateService
from hullbox.store.templates import TemplateStore
from hullbox.tasks.background import BackgroundTasks


class UserSnapshots:
    def __init__(
        self, store: TemplateStore, templates: TemplateService, saved: SnapshotService, tasks: BackgroundTasks
    ) -> None:
        self._store = store
        self._templates = templates
        self._saved = saved
        self._tasks = tasks

    async def create(self, team_id: str, sandbox_id: str, name: str | None, *, memory: bool) -> TaggedBuild:
        """A name and tag that are taken move to the new snapshot."""
        reference = await self._templates.own_name(team_id, name) if name else None
        tag = (reference and reference.tag) or DEFAULT_TAG

        async def create() -> TaggedBuild:
            async with self._saved.passing(team_id, sandbox_id, memory=memory, flush=True) as (source, saved_id):
                now = datetime.now(UTC)
                build = Build(
                    *(saved_id, "", BuildStatus.READY, source.machine, (tag,), now, now),
                    is_snapshot=True,
                    source_id=source.id,
                    disk_mib=source.disk_mib,
                    context=CommandDefaults(source.user, source.workdir, source.env),
                    startup=source.startup,
                    disk_id=saved_id,
                    memory_id=saved_id if memory else None,
                )
                template, build = await self._store.add_build(team_id, reference.name if reference else None, build)
                return TaggedBuild(template, build, tag, now)

        return await self._tasks.finish(create())

    async def find(
        self, team_id: str, page: Page, source_id: str | None, named: TemplateReference | None
    ) -> list[TaggedBuild]:
        if named is None:
            return await self._store.snapshots(team_id, page, source_id, None, None)
        template = await self._store.get(team_id, named)
        return await self._store.snapshots(team_id, page, source_id, template.id, named.tag) if template else []
