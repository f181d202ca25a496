"""Makes copies of a sandbox, as it is now or as it was at a checkpoint."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace

from hullbox.domain.errors import HullboxError
from hullbox.domain.sandboxes.sandbox import Sandbox, SandboxRequest
from hullbox.domain.templates.template import CommandDefaults, SandboxSource
from hullbox.engine.checkpoints.service import CheckpointService
from hullbox.engine.egress.service import EgressService
from hullbox.engine.sandboxes.operations.create import SandboxCreator
from hullbox.engine.sandboxes.records import SandboxRecords
from hullbox.engine.snapshots.service import SnapshotService


class SandboxForker:
    """Creates each copy from one snapshot of a sandbox, which is a checkpoint's or is taken for the purpose."""

    def __init__(
        self,
        records: SandboxRecords,
        snapshots: SnapshotService,
        checkpoints: CheckpointService,
        creator: SandboxCreator,
        egress: EgressService,
    ) -> None:
        self._records = records
        self._snapshots = snapshots
        self._checkpoints = checkpoints
        self._creator = creator
        self._egress = egress

    async def fork(
        self,
        team_id: str,
        sandbox_id: str,
        count: int,
        lifetime_seconds: int | None,
        checkpoint: str | None,
        key_id: str | None,
    ) -> list[Sandbox | HullboxError]:
        """Return each copy or its error. All start from the same moment, and each succeeds or fails alone."""
        async with self._source(team_id, sandbox_id, checkpoint) as (original, source):
            request = SandboxRequest(
                template=original.template_id,
                policy=replace(original.policy, lifetime_seconds=lifetime_seconds),
                metadata=original.metadata,
                env=original.env,
                ingress=original.ingress,
                network=original.network,
                inherited_credentials=await self._egress.sandbox_credential_ids(original),
                from_pool=False,
                key_id=key_id,
            )
            return await asyncio.gather(*(self._copy(original, request, source) for _ in range(count)))

    @asynccontextmanager
    async def _source(
        self, team_id: str, sandbox_id: str, id_or_name: str | None
    ) -> AsyncIterator[tuple[Sandbox, SandboxSource]]:
        if id_or_name is None:
            async with self._snapshots.take(team_id, sandbox_id, memory=True, flush=False) as (original, snapshot_id):
                yield original, _source_of(original, snapshot_id)
            return
        original = await self._records.get(team_id, sandbox_id)
        async with self._checkpoints.use(original, id_or_name) as checkpoint:
            source = replace(
                _source_of(original, checkpoint.snapshot_id),
                machine=replace(original.machine, size=checkpoint.size),
                disk_mib=checkpoint.disk_mib,
                must_boot=not checkpoint.has_memory,
            )
            yield original, source

    async def _copy(self, original: Sandbox, request: SandboxRequest, source: SandboxSource) -> Sandbox | HullboxError:
        if request.ingress.token:  # Each copy gets a traffic token of its own.
            request = replace(request, ingress=replace(request.ingress, token=secrets.token_hex(32)))
        try:
            return await self._creator.create(
                original.team_id, request, source, mounts=original.mounts, forked_from=original.id
            )
        except HullboxError as error:
            return error


def _source_of(original: Sandbox, snapshot_id: str) -> SandboxSource:
    return SandboxSource(
        template_id=original.template_id,
        name=original.template_name,
        machine=original.machine,
        context=CommandDefaults(original.user, original.workdir),
        startup=original.startup,
        snapshot_id=snapshot_id,
        disk_mib=original.disk_mib,
        source_id=original.id,
        size_range=original.size_range,
        template_build_id=original.template_build_id,
    )
