"""What the bucket holds, and what of it each worker has in its cache."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC

from hullbox.domain.cluster import RemoteSnapshot
from hullbox.domain.storage import Kind, StorageItem
from hullbox.store.cluster.database import SharedDatabase

BATCH = 200
_ADD = """
    WITH added AS (
        INSERT INTO saved (id, fit, size_bytes, created_at) VALUES ($1, $2, $3, localtimestamp) ON CONFLICT DO NOTHING
    ), needed AS (
        INSERT INTO packs (saved_id, pack) SELECT $1, unnest($4::text[]) ON CONFLICT DO NOTHING
    )
    INSERT INTO cached (worker, saved_id, shuffle) SELECT id, $1, random() FROM workers WHERE id = $5
    ON CONFLICT DO NOTHING
"""
_NOT_COMING = """
    NOT EXISTS (SELECT FROM holds WHERE pin = {0}) AND NOT EXISTS (SELECT FROM sandboxes WHERE saving_id = {0})
"""
# One statement sees one moment, and a name passes from a pin to a record without a gap.
_DROP_UNNAMED = f"""
    WITH doomed AS (
        SELECT id FROM saved WHERE {_NOT_COMING.format("saved.id")}
            AND NOT EXISTS (SELECT FROM sandboxes WHERE saved_id = saved.id)
            AND NOT EXISTS (SELECT FROM builds WHERE disk_id = saved.id)
            AND NOT EXISTS (SELECT FROM builds WHERE memory_id = saved.id)
            AND NOT EXISTS (SELECT FROM layers WHERE saved_id = saved.id)
        LIMIT {BATCH} FOR UPDATE SKIP LOCKED
    )
    DELETE FROM saved WHERE id IN (SELECT id FROM doomed) RETURNING
        id,
        ARRAY(SELECT pack FROM packs WHERE saved_id = saved.id),
        ARRAY(SELECT worker FROM cached WHERE saved_id = saved.id)
"""
_UNKNOWN = f"""
    SELECT name, EXISTS (SELECT FROM packs WHERE pack = name) FROM unnest($1::text[]) name
    WHERE {_NOT_COMING.format("name")} AND NOT EXISTS (SELECT FROM saved WHERE id = name)
"""
_NOTE_CACHED = """
    WITH evicted AS (DELETE FROM cached WHERE worker = $1 AND saved_id <> ALL($2::text[]))
    INSERT INTO cached (worker, saved_id, shuffle) SELECT $1, id, random() FROM saved WHERE id = ANY($2::text[])
    ON CONFLICT DO NOTHING
"""
_ITEMS = """
    SELECT id, size_bytes, created_at, (
        SELECT min(id) FROM sandboxes WHERE saved_id = saved.id AND saved_at IS NOT NULL
            AND saved.id NOT IN (SELECT disk_id FROM builds WHERE disk_id IS NOT NULL)
    ) FROM saved
"""


@dataclass(frozen=True)
class Dropped:
    id: str
    packs: list[str]
    workers: list[int]
    """Those that have it in their cache."""


class RemoteSnapshotIndex:
    def __init__(self, database: SharedDatabase) -> None:
        self._database = database

    async def add(self, stored: RemoteSnapshot, worker: int | None) -> None:
        await self._database.rows(_ADD, stored.id, stored.fit, stored.size_bytes, stored.packs, worker)

    async def has_memory(self, saved_id: str | None) -> bool:
        return bool(await self._database.value("SELECT fit FROM saved WHERE id = $1", saved_id))

    async def drop_unnamed(self) -> list[Dropped]:
        """Up to BATCH of them."""
        return [Dropped(*row) for row in await self._database.rows(_DROP_UNNAMED)]

    async def unknown(self, saved_ids: Collection[str]) -> dict[str, bool]:
        """Those that have no record and will get none, each with whether its pack is still needed."""
        return dict(await self._database.rows(_UNKNOWN, list(saved_ids)))

    async def note_cached(self, worker: int | None, saved_ids: Collection[str]) -> None:
        await self._database.rows(_NOTE_CACHED, worker, list(saved_ids))

    async def items(self) -> list[StorageItem]:
        """What a sandbox was last saved as counts for it, unless that is a snapshot too."""
        return [
            StorageItem(
                Kind.SANDBOXES if sandbox_id else Kind.SNAPSHOTS, sandbox_id or name, size, at.replace(tzinfo=UTC)
            )
            for name, size, at, sandbox_id in await self._database.rows(_ITEMS)
        ]
