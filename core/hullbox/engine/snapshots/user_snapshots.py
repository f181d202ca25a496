"""Creates and lists the snapshots that users take of their sandboxes."""

import uuid
from datetime import UTC, datetime

from hullbox.domain.sandboxes.lifecycle import State
from hullbox.domain.templates.template import (
    DEFAULT_TAG,
    Build,
    BuildStatus,
    CommandDefaults,
    Page,
    TaggedBuild,
    TemplateReference,
)
from hullbox.engine.actions.notes import note
from hullbox.engine.snapshots.service import SnapshotService
from hullbox.engine.templates.service import TemplateService
from hullbox.store.templates import TemplateStore
from hullbox.tasks.background import BackgroundTasks


class UserSnapshots:
    """Records a user's snapshot as a build of a template, so that it has a name and sandboxes can start from it."""

    def __init__(
        self, store: TemplateStore, templates: TemplateService, snapshots: SnapshotService, tasks: BackgroundTasks
    ) -> None:
        self._store = store
        self._templates = templates
        self._snapshots = snapshots
        self._tasks = tasks

    async def create(
        self,
        team_id: str,
        sandbox_id: str,
        name: str | None,
        *,
        memory: bool,
        allow_paused: bool = False,
        key_id: str | None = None,
    ) -> TaggedBuild:
        """Take a snapshot. If its name and tag are taken, they move to the new snapshot.

        Without `allow_paused`, a sandbox that its owner has paused or suspended is refused.
        """
        reference = await self._templates.check_new_name(team_id, name) if name else None
        return await self._tasks.finish(self._create(team_id, sandbox_id, reference, memory, allow_paused, key_id))

    async def find(
        self, team_id: str, page: Page, source_id: str | None, named: TemplateReference | None
    ) -> list[TaggedBuild]:
        """List the team's snapshots, or only those of one sandbox or of one name."""
        if named is None:
            return await self._store.snapshots(team_id, page, source_id, None, None)
        template = await self._store.get(team_id, named)
        if template is None:
            return []
        return await self._store.snapshots(team_id, page, source_id, template.id, named.tag)

    async def _create(
        self,
        team_id: str,
        sandbox_id: str,
        reference: TemplateReference | None,
        memory: bool,
        allow_paused: bool,
        key_id: str | None,
    ) -> TaggedBuild:
        name = reference.name if reference else None
        tag = reference.tag if reference and reference.tag else DEFAULT_TAG
        taking = self._snapshots.take(team_id, sandbox_id, memory=memory, flush=True, allow_paused=allow_paused)
        async with taking as (sandbox, snapshot_id):
            now = datetime.now(UTC)
            build = Build(
                # In a cluster, several builds can refer to the one snapshot of a suspended sandbox.
                id=str(uuid.uuid4()) if sandbox.state == State.SUSPENDED else snapshot_id,
                template_id="",  # The store finds or creates the template.
                status=BuildStatus.READY,
                machine=sandbox.machine,
                wanted_tags=(tag,),
                created_at=now,
                finished_at=now,
                is_snapshot=True,
                source_id=sandbox.id,
                disk_mib=sandbox.disk_mib,
                context=CommandDefaults(sandbox.user, sandbox.workdir, sandbox.env),
                startup=sandbox.startup,
                size_range=sandbox.size_range,
                source_network=sandbox.network.destinations_only(),
                disk_id=snapshot_id,
                memory_id=snapshot_id if memory and sandbox.has_memory else None,
                key_id=key_id,
            )
            template, build = await self._store.add_build(team_id, name, build)
            note("template", id=template.id, name=template.name, tag=tag)
            return TaggedBuild(template, build, tag, now)
