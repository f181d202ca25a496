"""Keeps the index of the snapshots in a cluster's bucket, and of the workers that have each in their cache."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC

from hullbox.domain.cluster import RemoteSnapshot
from hullbox.domain.storage import Kind, StorageItem
from hullbox.store.cluster.database import SharedDatabase

BATCH = 200
"""One call of `remove_unreferenced` removes at most this many snapshots."""

# $1 to $4 are the snapshot's id, fit, size and packs. $5 is the worker that has it in its cache, or NULL.
# $6 to $8 are the features that it needs.
_ADD = """
    WITH added AS (
        INSERT INTO saved (id, fit, size_bytes, host_kernel, cpu_flags, agent_version, created_at)
        VALUES ($1, $2, $3, $6, $7, $8, localtimestamp) ON CONFLICT DO NOTHING
    ), needed AS (
        INSERT INTO packs (saved_id, pack) SELECT $1, unnest($4::text[]) ON CONFLICT DO NOTHING
    )
    INSERT INTO cached (worker, saved_id, shuffle) SELECT id, $1, random() FROM workers WHERE id = $5
    ON CONFLICT DO NOTHING
"""
# No replica or backup has pinned the snapshot, and no sandbox is being saved under its id.
_NOT_IN_PROGRESS = """
    NOT EXISTS (SELECT FROM holds WHERE pin = {id}) AND NOT EXISTS (SELECT FROM sandboxes WHERE saving_id = {id})
    AND NOT EXISTS (SELECT FROM backup_pins WHERE snapshot_id IN ({id}, '*'))
"""
# This must be a single statement, which sees the database at a single moment. A replica writes the record that refers
# to a snapshot before it releases its pin, so at every moment one of the two protects the snapshot.
_DELETE_UNREFERENCED = f"""
    WITH unreferenced AS (
        SELECT id FROM saved WHERE {_NOT_IN_PROGRESS.format(id="saved.id")}
            AND NOT EXISTS (SELECT FROM sandboxes WHERE saved_id = saved.id)
            AND NOT EXISTS (SELECT FROM builds WHERE disk_id = saved.id)
            AND NOT EXISTS (SELECT FROM builds WHERE memory_id = saved.id)
            AND NOT EXISTS (SELECT FROM layers WHERE saved_id = saved.id)
            AND NOT EXISTS (SELECT FROM size_snapshots WHERE saved_id = saved.id)
            AND NOT EXISTS (SELECT FROM checkpoints WHERE snapshot_id = saved.id)
        LIMIT {BATCH} FOR UPDATE SKIP LOCKED
    )
    DELETE FROM saved WHERE id IN (SELECT id FROM unreferenced) RETURNING
        id,
        ARRAY(SELECT pack FROM packs WHERE saved_id = saved.id),
        ARRAY(SELECT worker FROM cached WHERE saved_id = saved.id)
"""
_FIND_UNRECORDED = f"""
    SELECT given.id, EXISTS (SELECT FROM packs WHERE pack = given.id) FROM unnest($1::text[]) given (id)
    WHERE {_NOT_IN_PROGRESS.format(id="given.id")} AND NOT EXISTS (SELECT FROM saved WHERE saved.id = given.id)
"""
# $1 is the worker, and $2 are the ids of all the snapshots in its cache.
_SET_CACHED = """
    WITH evicted AS (DELETE FROM cached WHERE worker = $1 AND saved_id <> ALL($2::text[]))
    INSERT INTO cached (worker, saved_id, shuffle) SELECT $1, id, random() FROM saved WHERE id = ANY($2::text[])
    ON CONFLICT DO NOTHING
"""
# The last column is the sandbox that the snapshot counts for, or NULL.
_LIST_WITH_SANDBOXES = """
    SELECT id, size_bytes, created_at, (
        SELECT min(id) FROM sandboxes WHERE saved_id = saved.id AND saved_at IS NOT NULL
            AND saved.id NOT IN (SELECT disk_id FROM builds WHERE disk_id IS NOT NULL)
            AND saved.id NOT IN (SELECT snapshot_id FROM checkpoints)
    ) FROM saved
"""


@dataclass(frozen=True)
class RemovedSnapshot:
    """Describes a snapshot that has left the index, and whose objects and cached copies the caller now deletes."""

    id: str
    packs: list[str]
    """These are the packs that it needed. Other snapshots may still need some of them."""
    workers: list[int]
    """These workers have it in their cache."""


class RemoteSnapshotIndex:
    """Records which snapshots the bucket holds, and finds those that nothing needs. It never touches the bucket."""

    def __init__(self, database: SharedDatabase) -> None:
        self._database = database

    async def add(self, snapshot: RemoteSnapshot, worker: int | None) -> None:
        """Record an uploaded snapshot, and that this worker has it in its cache. It is safe to repeat."""
        await self._database.execute(
            _ADD,
            snapshot.id,
            snapshot.fit,
            snapshot.size_bytes,
            snapshot.packs,
            worker,
            snapshot.features.kernel,
            " ".join(snapshot.features.cpu_flags),
            snapshot.features.agent_version,
        )

    async def has_memory(self, snapshot_id: str | None) -> bool:
        """Say whether the snapshot exists, and holds memory as well as a disk."""
        return bool(await self._database.fetch_value("SELECT fit FROM saved WHERE id = $1", snapshot_id))

    async def remove_unreferenced(self) -> list[RemovedSnapshot]:
        """Remove up to BATCH snapshots that no record and no pin refers to, and return them."""
        rows = await self._database.fetch_rows(_DELETE_UNREFERENCED)
        return [RemovedSnapshot(snapshot_id, packs, workers) for snapshot_id, packs, workers in rows]

    async def find_unrecorded(self, snapshot_ids: Collection[str]) -> dict[str, bool]:
        """Return those of the ids that are not in the index and are not about to be.

        Each maps to whether another snapshot still needs the pack of that name.
        """
        return dict(await self._database.fetch_rows(_FIND_UNRECORDED, list(snapshot_ids)))

    async def set_cached(self, worker: int | None, snapshot_ids: Collection[str]) -> None:
        """Record that the worker's cache holds these snapshots and no others."""
        await self._database.execute(_SET_CACHED, worker, list(snapshot_ids))

    async def items(self) -> list[StorageItem]:
        """List every snapshot with its size. A sandbox's latest counts for that sandbox, unless it has another use."""
        rows = await self._database.fetch_rows(_LIST_WITH_SANDBOXES)
        return [
            StorageItem(
                kind=Kind.SANDBOXES if sandbox_id else Kind.SNAPSHOTS,
                name=sandbox_id or snapshot_id,
                size_bytes=size_bytes,
                used_at=created_at.replace(tzinfo=UTC),
            )
            for snapshot_id, size_bytes, created_at, sandbox_id in rows
        ]
